import io
import os
import pty
import subprocess
import termios

import numpy as np
import pytest
import soundfile

from tests.support import (
    JOHN,
    UTTERANCE,
    VCTOOL,
    copy_speaker,
    read_samples,
    require_programs,
    run_cli,
    run_cli_process,
    run_shell,
)


@require_programs("sox", "ffmpeg")
@pytest.mark.parametrize(
    ("producer", "consumer"),
    [
        ("sox {} -t raw - | sox -V1 -t raw -r 16000 -e signed -b 16 - -t wav -", "sox -t wav - {}"),
        ("ffmpeg -v error -i {} -f wav -", "ffmpeg -v error -i - {}"),
        ("ffmpeg -v error -i {} -f flac -", "cat > {}"),
    ],
)
def test_piped_conversion_matches_file_conversion(tmp_path, model_path, converted_path, producer, consumer):
    run_shell(
        f"{producer.format(UTTERANCE)} | vctool convert {model_path} - -o - | {consumer.format(tmp_path / 'out.wav')}"
    )
    assert np.array_equal(read_samples(tmp_path / "out.wav"), read_samples(converted_path))


def test_raw_pcm_requires_a_sample_rate_and_matches_file_conversion(model_path, converted_path):
    pcm = soundfile.read(UTTERANCE, dtype="int16")[0].tobytes()
    assert "--raw-rate" in run_cli_process("convert", model_path, "-", "-o", "-", input=pcm, status=1).stderr
    result = run_cli_process("convert", model_path, "-", "--raw-rate", 16000, "--format", "raw", "-o", "-", input=pcm)
    assert result.stdout == soundfile.read(converted_path, dtype="int16")[0].tobytes()


def test_named_pipes_and_device_files_work_as_paths(model_path, converted_path):
    output = subprocess.check_output(["bash", "-c", f"{VCTOOL} convert {model_path} <(cat {UTTERANCE}) -o /dev/stdout"])
    assert np.array_equal(read_samples(io.BytesIO(output)), read_samples(converted_path))


@pytest.mark.parametrize(("separator", "options"), [("\r\n", []), ("\0", ["-0"])])
def test_file_list_is_read_from_standard_input(tmp_path, model_path, separator, options):
    directory = copy_speaker(JOHN, tmp_path / "in" / "a b", 2, lambda name: f"é 中 {name}")
    names = "".join(f"{path}{separator}" for path in directory.iterdir()).encode()
    run_cli_process(
        "convert",
        model_path,
        "--files-from",
        "-",
        *options,
        "--root",
        directory.parent,
        "-o",
        tmp_path / "out",
        input=names,
    )
    assert sorted(path.name for path in (tmp_path / "out" / "a b").iterdir()) == ["é 中 s01.wav", "é 中 s02.wav"]


@pytest.mark.parametrize("command", [["config"], ["convert", "{model}", UTTERANCE, "-o", "-"]])
def test_closed_pipe_exits_with_141_and_no_message(model_path, command):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [str(part).format(model=model_path) for part in command]
    result = subprocess.run([VCTOOL, *arguments], stdout=writer, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_progress_bar_is_drawn_only_on_a_terminal(tmp_path):
    directory = copy_speaker(JOHN, tmp_path / "in")
    assert "\r" not in run_cli("extract", directory, "-o", tmp_path / "piped").stderr
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 80))
    subprocess.run([VCTOOL, "extract", directory, "-o", tmp_path / "shown"], stderr=slave_fd, check=True)
    assert b"0/3" in os.read(master_fd, 10000)
