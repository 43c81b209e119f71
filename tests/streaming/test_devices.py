"""`live` and `record`, through a real sound server.

On a loaded machine the server drops audio at any point. So these tests play speech until enough of it has arrived, and
measure only its median F0, which dropouts do not change. `test_stream.py` measures quality without a real-time clock.
"""

import signal
import subprocess

import numpy as np
import psutil
import pytest
import soundfile

from tests.sound_server import start_sound_server
from tests.support import (
    LJ,
    TIMEOUT_SECONDS,
    UTTERANCE,
    compute_median_f0_hz,
    estimate_voiced_f0_hz,
    make_vowel,
    read_samples,
    require_programs,
    run_cli_process,
    start_cli,
    wait_until,
)
from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio
from vctool.streaming.recorder import compute_prompt_id, find_recording_faults, save_recording

pytestmark = require_programs("pulseaudio", "pactl")
MIN_VOICED_FRAME_COUNT = 40


@pytest.fixture
def sound_server():
    with start_sound_server() as started:
        yield started


@pytest.fixture(scope="module")
def phrase_path(tmp_path_factory):
    """UTTERANCE, followed by enough silence to end a phrase."""
    path = tmp_path_factory.mktemp("phrase") / "phrase.wav"
    soundfile.write(path, np.pad(read_samples(UTTERANCE), (0, 12000)), 16000)
    return path


def play_to_microphone(path, environment):
    subprocess.run(["paplay", "--device=mic", path], env=environment, check=True, timeout=TIMEOUT_SECONDS)


def assert_f0_is_nearer(f0_hz, expected_path, other_path):
    expected_hz, other_hz = (compute_median_f0_hz(read_samples(path)) for path in (expected_path, other_path))
    assert abs(np.log(np.median(f0_hz) / expected_hz)) < abs(np.log(np.median(f0_hz) / other_hz))


def read_until(process, *suffixes):
    """Read the standard error of `process` up to and including the first of `suffixes`."""
    text = ""
    while not text.endswith(suffixes):
        text += (character := process.stderr.read(1))
        assert character, text
    return text


def answer_prompt(process, suffix, reply=""):
    """Wait for the prompt that ends with `suffix`, send `reply`, and return the text that was read."""
    text = read_until(process, suffix)
    print(reply, file=process.stdin, flush=True)
    return text


@pytest.mark.parametrize("options", [[], ["--by-phrase"]])
def test_microphone_input_is_converted_to_the_output_device(model_path, sound_server, phrase_path, tmp_path, options):
    _, environment = sound_server
    output_path = tmp_path / "output.raw"
    output_path.touch()
    output_format = "--rate=16000", "--channels=1", "--format=float32le", "--raw"
    record_command = "parec", "--device=out.monitor", "--latency-msec=50", *output_format, output_path

    def estimate_output_f0_hz():
        return estimate_voiced_f0_hz(Audio(np.pad(np.fromfile(output_path, "<f4"), 1600), 16000))

    def play_and_check_output():
        assert live.poll() is None, live.stderr.read()
        play_to_microphone(phrase_path, environment)
        return len(estimate_output_f0_hz()) >= MIN_VOICED_FRAME_COUNT

    with (
        subprocess.Popen(record_command, env=environment) as recorder,
        start_cli("live", model_path, "--input=pulse", "--output=pulse", *options, env=environment) as live,
    ):
        try:
            read_until(live, "Ctrl-C stops.")
            wait_until(play_and_check_output)
        finally:
            live.send_signal(signal.SIGINT)
            recorder.kill()
        messages = live.stderr.read()
        assert "dropouts" in messages and "Traceback" not in messages and live.wait() == 130
    assert_f0_is_nearer(estimate_output_f0_hz(), LJ / UTTERANCE.name, UTTERANCE)


def test_list_shows_the_sound_server(sound_server):
    _, environment = sound_server
    assert b"pulse" in run_cli_process("live", "--list", env=environment).stdout


def test_missing_or_disconnected_device_is_reported(model_path, sound_server):
    process, environment = sound_server
    assert "--list" in run_cli_process("live", model_path, "--input=no such thing", env=environment, status=2).stderr
    with start_cli("live", model_path, env=environment) as live:
        read_until(live, "Ctrl-C stops.")
        process.kill()
        assert (
            "error: the sound device was lost" in live.communicate(timeout=TIMEOUT_SECONDS)[1] and live.returncode == 1
        )


@pytest.mark.parametrize(("signal_number", "status"), [(None, 1), (signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_live_exits_when_the_sound_server_is_unresponsive(model_path, sound_server, signal_number, status):
    process, environment = sound_server
    with start_cli("live", model_path, env=environment) as live:
        try:
            read_until(live, "Ctrl-C stops.")
            process.send_signal(signal.SIGSTOP)
            if signal_number:
                live.send_signal(signal_number)
            assert "Traceback" not in live.communicate(timeout=TIMEOUT_SECONDS)[1] and live.returncode == status
        finally:
            live.kill()


def test_signal_interrupts_start_up_with_an_unresponsive_sound_server(sound_server):
    process, environment = sound_server
    process.send_signal(signal.SIGSTOP)
    with start_cli("live", "--list", env=environment) as live:
        try:
            wait_until(lambda: any("libpulse" in mapping.path for mapping in psutil.Process(live.pid).memory_maps()))
            live.terminate()
            assert live.wait(TIMEOUT_SECONDS) == -signal.SIGTERM
        finally:
            live.kill()


def test_record_keeps_another_process_recordings_and_reports_ctrl_c(sound_server, tmp_path):
    _, environment = sound_server
    prompts = ["#1 is my favourite.", "Second.", "Third."]
    (tmp_path / "prompts.txt").write_text("\n".join(["# A comment", *prompts]))
    (directory := tmp_path / "anna").mkdir()
    prompt_ids = list(map(compute_prompt_id, prompts))
    (directory / f"{prompt_ids[0]}.txt").write_text(prompts[0])
    command = "record", directory, "--prompts", tmp_path / "prompts.txt"
    with start_cli(*command, env=environment, stdin=subprocess.PIPE) as record:
        assert "0 of 3 are done.\n\n1/3  #1 is my favourite." in read_until(record, "q stops:")
        paths = [save_recording(directory, prompt, make_vowel()) for prompt in prompts[:2]]
        expected = [path.read_bytes() for path in paths]
        print(file=record.stdin, flush=True)
        # A recording with no samples cannot be kept, and starts again.
        while (text := read_until(record, "Enter stops:", "q stops:")).endswith("Enter stops:"):
            print("\nk", file=record.stdin, flush=True)
        assert "3/3  Third." in text
        record.send_signal(signal.SIGINT)
        assert record.wait(TIMEOUT_SECONDS) == 130
    assert [path.read_bytes() for path in paths] == expected
    assert soundfile.info(directory / f"{prompt_ids[0]}-2.wav").samplerate == 44100


def test_record_offers_a_retry_saves_the_accepted_recording_and_resumes(sound_server, phrase_path, tmp_path):
    _, environment = sound_server
    (tmp_path / "prompts.txt").write_text("今天天气很好。\r\nZweiter Satz.\r\n", "utf-16")
    command = "record", tmp_path / "anna", "--prompts", tmp_path / "prompts.txt"
    with start_cli(*command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as record:
        assert "今天天气很好" in answer_prompt(record, "q stops:")
        answer_prompt(record, "Enter stops:")
        assert "No speech was detected" in read_until(record, "s skips:")

        def retry_and_check_for_speech():
            print("r", file=record.stdin, flush=True)
            read_until(record, "Enter stops:")
            play_to_microphone(phrase_path, environment)
            print(file=record.stdin, flush=True)
            return "No speech was detected" not in read_until(record, "s skips:")

        wait_until(retry_and_check_for_speech)
        print("k", file=record.stdin, flush=True)
        answer_prompt(record, "q stops:", "q")
    (path,) = (tmp_path / "anna").iterdir()
    recording = read_audio(path)
    assert recording.rate == 44100
    assert_f0_is_nearer(estimate_voiced_f0_hz(recording), UTTERANCE, LJ / UTTERANCE.name)
    messages = run_cli_process(*command, env=environment, input=b"").stderr
    assert "1 of 2 are done" in messages and "Zweiter" in messages and "今天" not in messages


@pytest.mark.parametrize(
    ("gain", "noise_std", "fault"), [(1, 1e-4, None), (9, 1e-4, "clips"), (1, 0.02, "noisy"), (0, 0.02, "no speech")]
)
def test_recording_faults_are_detected(gain, noise_std, fault):
    samples = np.pad(gain * read_samples(UTTERANCE), 8000)
    faults = find_recording_faults(
        Audio((samples + np.random.default_rng(0).normal(0, noise_std, len(samples))).clip(-1, 1), 16000)
    )
    assert len(faults) == bool(fault) and all(fault in text for text in faults)
