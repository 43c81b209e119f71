"""Live conversion: its delay, its speed, an hour through a pipe, and a virtual sound device.

python -m benchmarks.live MODEL.npz SOURCE_DIRECTORY [--keep DIRECTORY --ids LIST]
Run it in the checkout, on Linux.
"""

import argparse
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile
import soxr

import vctool
from tests.sound_server import start_sound_server

VCTOOL = Path(sys.executable).with_name("vctool")
RATE = 16000


def estimate_lag_seconds(input_samples: np.ndarray, output_samples: np.ndarray, rate: int) -> float:
    """Return the lag at which the cross-correlation of the two amplitude envelopes peaks."""
    step = rate // 1000
    output_envelope, input_envelope = (
        np.abs(signal_samples[: len(signal_samples) // step * step]).reshape(-1, step).mean(axis=1)
        for signal_samples in (output_samples, input_samples)
    )
    output_envelope, input_envelope = (
        np.sqrt(np.convolve(signal_samples, np.hanning(21), "same"))
        for signal_samples in (output_envelope, input_envelope)
    )
    correlation = np.correlate(output_envelope - output_envelope.mean(), input_envelope - input_envelope.mean(), "full")
    return (correlation.argmax() - len(input_envelope) + 1) * step / rate


def measure_blocks(model: Path, speech: np.ndarray, rate: int) -> None:
    """Simulate a device: each block's output starts to play when its input block has ended."""
    stream = vctool.Stream(vctool.load_model(model), rate)
    samples = soxr.resample(speech, RATE, rate)
    hop = rate // 100
    output_samples = [np.zeros(hop)]
    seconds = []
    for block in samples[: len(samples) // hop * hop].reshape(-1, hop):
        start = time.perf_counter()
        output_block = stream.process(block)
        seconds.append(time.perf_counter() - start)
        output_samples.append(np.pad(output_block, (hop - len(output_block), 0)))
    delay = estimate_lag_seconds(samples, np.concatenate(output_samples), rate)
    print(
        f"{rate} Hz: delay {1000 * delay:.0f} ms (stated {1000 * stream.delay:.0f}); "
        f"{0.01 / np.mean(seconds):.1f} times real time; {np.mean(np.array(seconds) < 0.01):.2%} of blocks in time"
    )


def measure_pipe(model: Path, speech: np.ndarray, minutes: float) -> None:
    data = speech.astype("<f4").tobytes()
    repeat_count = max(2, round(60 * minutes * RATE / len(speech)))
    command = [VCTOOL, "live", model, "--input=-", "--output=-", f"--raw-rate={RATE}", "--raw-encoding=float"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as live:

        def write_input() -> None:
            with live.stdin:
                live.stdin.writelines([data] * repeat_count)

        threading.Thread(target=write_input).start()
        lags = []
        sizes_mb = []
        total = 0
        for _ in range(repeat_count):
            sizes_mb.append(psutil.Process(live.pid).memory_info().rss >> 20)
            total += len(part := live.stdout.read(len(data)))
            lags.append(1000 * estimate_lag_seconds(speech, np.frombuffer(part, "<f4"), RATE))
    print(
        f"{minutes:g} minutes of pipe: lag {lags[0]:.0f} then {lags[-1]:.0f} ms; "
        f"{sizes_mb[1]} then {sizes_mb[-1]} MB; {(total - repeat_count * len(data)) // 4} samples over"
    )


def measure_device(model: Path, speech: np.ndarray, minutes: float) -> None:
    """The microphone and the speakers are two channels of one sink, so one recording shows the round trip."""
    with start_sound_server() as (_, environment):
        remap = "module-remap-sink sink_name={0} master=both channels=1 channel_map=mono master_channel_map=front-{0}"
        for module in ("module-null-sink sink_name=both norewinds=1", *map(remap.format, ("left", "right"))):
            subprocess.run(["pactl", "load-module", *module.split()], env=environment, check=True, capture_output=True)
        environment |= {"PULSE_SOURCE": "left.monitor", "PULSE_SINK": "right"}
        format_options = ["--raw", f"--rate={RATE}", "--format=float32le", "--latency-msec=30"]
        live = subprocess.Popen([VCTOOL, "live", model], env=environment)
        time.sleep(4)
        recorder = subprocess.Popen(
            ["parec", "--device=both.monitor", *format_options], env=environment, stdout=subprocess.PIPE
        )
        player = subprocess.Popen(
            ["pacat", "--device=left", "--channels=1", *format_options], env=environment, stdin=subprocess.PIPE
        )
        samples = np.resize(speech, round(60 * minutes) * RATE).astype("<f4")
        threading.Thread(target=player.communicate, args=[samples.tobytes()]).start()
        recorded = np.frombuffer(recorder.stdout.read(8 * len(samples)), "<f4").reshape(-1, 2)
        live.send_signal(signal.SIGINT)
        live.wait()
        recorder.kill()
    round_trips = [estimate_lag_seconds(*part.T, RATE) for part in np.array_split(recorded, max(2, round(2 * minutes)))]
    print(
        f"{minutes:g} minutes of device: round trips of {[round(1000 * round_trip) for round_trip in round_trips]} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("--ids", type=Path, help="use only these sentences")
    parser.add_argument("--keep", type=Path, help="only stream each sentence into this directory, for the judges")
    parser.add_argument("--pipe-minutes", type=float, default=60)
    parser.add_argument("--device-minutes", type=float, default=10)
    options = parser.parse_args()
    names = options.ids and options.ids.read_text().split()
    sentences = {
        path.stem: soundfile.read(path) for path in sorted(options.source.iterdir()) if not names or path.stem in names
    }
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        for name, (samples, rate) in sentences.items():
            stream = vctool.Stream(vctool.load_model(options.model), rate)
            soundfile.write(
                options.keep / f"{name}.wav", np.concatenate([stream.process(samples), stream.flush()]), rate
            )
        return
    speech = np.concatenate([soxr.resample(samples, rate, RATE) for samples, rate in sentences.values()])[: 60 * RATE]
    for rate in (16000, 48000):
        measure_blocks(options.model, speech, rate)
    for run, minutes in ((measure_pipe, options.pipe_minutes), (measure_device, options.device_minutes)):
        if minutes:
            run(options.model, speech, minutes)


if __name__ == "__main__":
    main()
