"""A private PulseAudio server, with a virtual microphone and virtual speakers."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager


@contextmanager
def start_sound_server():
    """Yield the server's process and a client's environment, with the sink `mic` as input and `out` as output."""
    with tempfile.TemporaryDirectory() as home:
        variables = {"HOME": home, "XDG_RUNTIME_DIR": home, "PULSE_SERVER": f"unix:{home}/socket"}
        environment = os.environ | variables | {"PULSE_SOURCE": "mic.monitor", "PULSE_SINK": "out"}
        modules = [f"module-null-sink sink_name={name} rate=44100 norewinds=1" for name in ("mic", "out")]
        modules.append(f"module-native-protocol-unix socket={home}/socket auth-anonymous=1")
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no"]
        command += [f"--load={module}" for module in modules]
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                while subprocess.run(["pactl", "info"], env=environment, capture_output=True).returncode:
                    assert server.poll() is None, "the sound server did not start"
                    time.sleep(0.05)
                yield server, environment
            finally:
                server.kill()
