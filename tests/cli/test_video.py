"""Outputs that FFmpeg writes: video with copied streams, m4a and Opus."""

import json
import subprocess

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import UTTERANCE, make_vowel, require_programs, run_cli, run_cli_process, run_shell
from vctool.audio.reader import read_audio
from vctool.storage.audio_writing import write_audio

pytestmark = require_programs("ffmpeg", "ffprobe")
FFMPEG = "ffmpeg -nostdin -v error"
PICTURE = "-f lavfi -i testsrc=size=64x48:rate=10:duration=3"
# Only the end of the audio is converted, so that its start shows the timing of the samples.
LABELS = "2\t2.4\n"


@pytest.fixture(scope="module")
def model(gmm_model_path):
    return vctool.load_model(gmm_model_path)


def probe_file(path, *options):
    return json.loads(subprocess.check_output(["ffprobe", "-v", "error", "-of", "json", *options, path]))


def decode_audio(path):
    """Return samples at 16 kHz from the first picture on, as a player would align them."""
    video = probe_file(path, "-show_streams", "-select_streams", "v")["streams"]
    start_seconds = video[0]["start_time"] if video else 0
    filters = f"asetpts=PTS-({start_seconds})/TB,aresample=16000:async=1:first_pts=0"
    command = [*FFMPEG.split(), "-copyts", "-i", path, "-map", "0:a:0", "-af", filters, "-ac", "1", "-f", "f32le", "-"]
    return np.frombuffer(subprocess.check_output(command), np.float32)


def measure_lag_seconds(actual, expected):
    spectra = [np.fft.rfft(samples[:32000], 2**16) for samples in (actual, expected)]
    return (np.fft.fftshift(np.fft.irfft(spectra[0] * spectra[1].conj())).argmax() - 2**15) / 16000


def hash_pictures(path):
    return subprocess.check_output([*FFMPEG.split(), "-i", path, "-map", "0:v", "-vsync", "0", "-f", "md5", "-"])


@pytest.mark.parametrize(
    ("input_name", "options", "output_name"),
    [
        ("in.mp4", "-ar 44100", "out.mp4"),
        ("in.mov", "-ar 48000 -ac 2", "out.mkv"),
        ("in.mkv", "-c:a libopus", "out.mp4"),
        ("in.ts", "-c:v libx264 -output_ts_offset 900", "out.mov"),
        ("in.webm", "-c:v libvpx -c:a libvorbis -ar 44100", "out.webm"),
    ],
)
def test_video_is_copied_and_stays_in_sync(tmp_path, model, input_name, options, output_name):
    run_shell(f"{FFMPEG} {PICTURE} -itsoffset 0.5 -t 2.5 -i {UTTERANCE} {options} {input_name}", cwd=tmp_path)
    (tmp_path / "labels.txt").write_text(LABELS)
    input_path = tmp_path / input_name
    output_path = tmp_path / output_name
    assert not vctool.convert(model, input_path, output_path, segments=tmp_path / "labels.txt").failures
    assert hash_pictures(output_path) == hash_pictures(input_path)
    assert abs(measure_lag_seconds(decode_audio(output_path), decode_audio(input_path))) < 0.01
    assert vctool.convert(model, input_path, output_path, segments=tmp_path / "labels.txt").up_to_date == 1


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_other_tracks_subtitles_and_chapters_are_copied(tmp_path, gmm_model_path, suffix):
    (tmp_path / "text.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
    (tmp_path / "chapters").write_text(";FFMETADATA1\ntitle=Talk\n[CHAPTER]\nTIMEBASE=1/1\nSTART=0\nEND=2\ntitle=One\n")
    run_shell(
        f"{FFMPEG} {PICTURE} -t 2 -i {UTTERANCE} -i text.srt -i chapters -map 0 -map 1 -map 1 -map 2 -map_metadata 3 "
        f"-c:a aac -c:s {'mov_text' if suffix == 'mp4' else 'srt'} -metadata:s:a:0 language=eng "
        f"-metadata:s:a:1 language=fra -disposition:a:0 default in.{suffix}",
        cwd=tmp_path,
    )
    input_path = tmp_path / f"in.{suffix}"
    output_path = tmp_path / f"out.{suffix}"
    run_cli_process("convert", gmm_model_path, "-", "-o", output_path, "--channel=1", input=input_path.read_bytes())
    entries = "stream=codec_type:stream_tags=language:stream_disposition=default:chapter_tags:format_tags=title"
    assert probe_file(output_path, "-show_entries", entries) == probe_file(input_path, "-show_entries", entries)
    for options in ("-map 0:a:1 -c copy -f md5", "-map 0:s -f srt"):
        actual, expected = (run_shell(f"{FFMPEG} -i {path} {options} -").stdout for path in (output_path, input_path))
        assert actual == expected


def test_phone_video_keeps_its_rotation_and_codec_tag(tmp_path, model):
    run_shell(
        f"{FFMPEG} {PICTURE} -i {UTTERANCE} -t 1 -c:v libx265 -x265-params pools=none -tag:v hvc1 plain.mov; "
        f"{FFMPEG} -i plain.mov -c copy -metadata:s:v rotate=90 -metadata location=+1+2/ in.mov",
        cwd=tmp_path,
    )
    vctool.convert(model, tmp_path / "in.mov", tmp_path / "out.mp4")
    entries = "-show_entries", "stream=codec_tag_string:stream_side_data=rotation"
    assert probe_file(tmp_path / "out.mp4", *entries) == probe_file(tmp_path / "in.mov", *entries)
    assert "location" not in probe_file(tmp_path / "out.mp4", "-show_format")["format"]["tags"]


def test_container_that_cannot_hold_the_picture_is_an_error(tmp_path, gmm_model_path):
    run_shell(f"{FFMPEG} {PICTURE} -t 1 -i {UTTERANCE} in.mp4", cwd=tmp_path)
    result = run_cli("convert", gmm_model_path, "in.mp4", "-o", "out.webm", status=1, cwd=tmp_path)
    assert "webm cannot hold the h264 video stream of in.mp4" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.mp4"]


@pytest.mark.parametrize("container", ["m4a", "opus", "mkv", "webm"])
@pytest.mark.parametrize("rate", [16000, 44100])
def test_audio_keeps_its_timing(tmp_path, container, rate):
    source = read_audio(UTTERANCE)
    write_audio(tmp_path / "out", [source.resample_to(rate).astype(np.float32)], rate, container=container)
    result = read_audio(tmp_path / "out")
    assert result.seconds == pytest.approx(source.seconds, abs=0.065)  # AAC pads its last frame
    assert abs(measure_lag_seconds(result.resample_to(16000), source.samples)) < 0.001


@pytest.mark.parametrize("container", ["ogg", "opus", "m4a", "mkv"])
def test_surround_channels_keep_their_order(tmp_path, container):
    levels = np.array([1, 0.7, 0.5, 0, 0.35, 0.25])
    samples = np.column_stack([make_vowel(100 + 30 * index, 0.5, 48000).samples for index in range(6)]) * levels
    write_audio(tmp_path / "out", [samples], 48000, channel_count=6, container=container)
    run_shell(f"{FFMPEG} -i out out.wav", cwd=tmp_path)
    assert soundfile.read(tmp_path / "out.wav")[0].std(axis=0) == pytest.approx(samples.std(axis=0), abs=0.01)


def test_aac_encoder_terminates_on_sound_after_digital_silence(tmp_path, gmm_model_path):
    """A subprocess has a timeout, which a loop inside the encoder cannot block."""
    samples = np.pad(0.3 * np.sin(np.arange(24000)), 12000)
    soundfile.write(tmp_path / "in.wav", samples, 48000, "FLOAT")
    (tmp_path / "labels.txt").write_text("0.9\t1\n")
    run_cli_process("convert", gmm_model_path, "in.wav", "--segments=labels.txt", "-o", "out.m4a", cwd=tmp_path)
    assert read_audio(tmp_path / "out.m4a").samples[:48000].std() == pytest.approx(samples.std(), rel=0.05)
