"""Any format that FFmpeg decodes is read completely, and a corrupt file is reported by name."""

import os
import struct

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

import vctool
from tests.support import UTTERANCE, require_programs, run_cli_process, run_shell
from vctool.audio.reader import read_audio
from vctool.errors import VctoolError

pytestmark = require_programs("ffmpeg")
CLEAN = read_audio(UTTERANCE)
FFMPEG = f"ffmpeg -nostdin -v error -i {UTTERANCE}"


def generate_file(tmp_path, script):
    """Run `script`, in which FF stands for FFMPEG. It must write x.wav, in any format."""
    run_shell(script.replace("FF", FFMPEG), cwd=tmp_path)
    return tmp_path / "x.wav"


@pytest.mark.parametrize(
    ("script", "duration_ratio"),
    [
        ("FF -ar 44100 -q:a 2 -f mp3 - > x.wav", 1),
        ("FF -af apad=pad_dur=3.01,areverse -ar 44100 -q:a 2 -f mp3 - > x.wav", 1 + 3 / CLEAN.seconds),
        ("FF -write_id3v1 1 -metadata title=a a.mp3; cat a.mp3 a.mp3 > x.wav", 2),
        ("FF a.mp3; FF -ar 44100 -ac 2 b.mp3; cat a.mp3 b.mp3 > x.wav", 2),
        (
            "FF -f lavfi -i color=s=300x300:d=0.04,noise=alls=99 -map 0 -map 1 a.mp3; cat a.mp3 a.mp3 > x.wav",
            2,
        ),
        (
            "FF -f lavfi -i 'nullsrc=s=300x300:d=0.04,geq=lum=random(1)*255:threads=1' -map 0 -map 1 a.mp3; "
            "cat a.mp3 a.mp3 > x.wav",
            2,
        ),
        ("FF a.ogg; FF b.ogg; cat a.ogg b.ogg > x.wav", 2),
        ("FF a.opus; FF b.opus; cat a.opus b.opus > x.wav", 2),
        ("FF a.ts; cat a.ts a.ts > x.wav", 2),
        ("FF a.ts; FF -output_ts_offset 900 b.ts; cat a.ts b.ts > x.wav", 2),
        ("FF a.wav; FF -ar 44100 -ac 2 -c:a pcm_s24le b.wav; cat a.wav b.wav a.wav > x.wav", 3),
        ("FF -output_ts_offset 8 -f opus x.wav", 1),
        ("FF -output_ts_offset 8 -c:a libvorbis -f ogg x.wav", 1),
        ("FF -output_ts_offset 8 -c:a flac -f ogg x.wav", 1),
        ("FF -output_ts_offset 9000 -f matroska x.wav", 1),
        ("FF -f ogg x.wav; printf 'TAG%125s' title >> x.wav", 1),
        ("FF -f flac - | cat > x.wav", 1),
        ("FF -f wav - | cat > x.wav", 1),
        ("FF -c:a libopus -f webm - | cat > x.wav", 1),
        ("FF -f ipod x.wav", 1),
        ("FF -ac 8 -c:a pcm_s24le -f w64 x.wav", 1),
        ("FF -f lavfi -i color=size=64x64:duration=9 -f mp4 x.wav", 1),
        ("FF -f lavfi -i color=size=64x64:duration=9 -f matroska x.wav", 1),
        ("FF -metadata title=\"$(printf 'caf\\351')\" x.wav", 1),
    ],
)
def test_recording_is_read_completely(tmp_path, script, duration_ratio):
    assert read_audio(generate_file(tmp_path, script)).seconds == pytest.approx(duration_ratio * CLEAN.seconds, abs=0.2)


@pytest.mark.parametrize(
    "options", ["-f webm", "-f ipod", "-f ipod -movflags faststart", "-f adts", "-f wv", "-f opus"]
)
def test_truncated_file_is_reported_by_name(tmp_path, options):
    path = generate_file(tmp_path, f"FF {options} x.wav")
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(VctoolError, match=r"x\.wav: .*truncated"):
        read_audio(path)


@pytest.mark.parametrize("container", ["flac", "ogg", "mp3"])
def test_zeroed_span_is_reported_by_name(tmp_path, container):
    path = generate_file(tmp_path, f"FF -af aloop=4:48000 -f {container} x.wav")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(4000) + data[len(data) // 2 + 4000 :])
    with pytest.raises(VctoolError, match=r"x\.wav: .*damaged"):
        read_audio(path)


def test_ogg_without_an_end_of_stream_flag_is_complete(tmp_path):
    path = generate_file(tmp_path, "FF -f opus x.wav")
    data = bytearray(path.read_bytes())
    page = data.rfind(b"OggS")
    checksum = 0
    data[page + 5] = 0
    data[page + 22 : page + 26] = bytes(4)
    for byte in data[page:]:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = (checksum << 1 ^ 0x04C11DB7 * (checksum >> 31)) & 0xFFFFFFFF
    data[page + 22 : page + 26] = checksum.to_bytes(4, "little")
    path.write_bytes(data)
    assert read_audio(path).seconds == pytest.approx(CLEAN.seconds, abs=0.03)


@pytest.mark.parametrize(
    ("gains", "expected_gain"), [([1, -1], 1), ([1, -0.5], 0.75), ([0, 1], 0.5), ([0, 1, -1], 2 / 3)]
)
def test_channels_in_opposite_polarity_do_not_cancel(tmp_path, gains, expected_gain):
    soundfile.write(tmp_path / "x.wav", np.outer(CLEAN.samples, gains), 16000, "FLOAT")
    assert read_audio(tmp_path / "x.wav").samples == pytest.approx(expected_gain * CLEAN.samples, abs=1e-6)


@pytest.mark.parametrize(("suffix", "min_kbps"), [("mp3", 185), ("ogg", 80), ("flac", 0), ("wav", 0)])
def test_output_keeps_title_and_artist_and_reaches_a_minimum_bit_rate(tmp_path, model_path, suffix, min_kbps):
    source = generate_file(tmp_path, "FF -ar 44100 -metadata title='Zoë 中文' -metadata artist=Bjørk -f ipod x.wav")
    vctool.convert(model_path, source, output := tmp_path / f"out.{suffix}")
    probed = run_shell(f"ffprobe -v error -show_entries format_tags:stream_tags -of default=nw=1 {output}").stdout
    assert "=Zoë 中文\n" in probed and "=Bjørk\n" in probed
    assert output.stat().st_size * 8 / CLEAN.seconds > 1000 * min_kbps


def test_extract_reads_pipes(tmp_path):
    run_shell(
        f"vctool extract <({FFMPEG} -f flac -) -o a.npz; {FFMPEG} -f flac - | vctool extract - -o - > b.npz",
        cwd=tmp_path,
    )
    for name in ("a.npz", "b.npz"):
        assert vctool.load_features(tmp_path / name).recording_samples == len(CLEAN.samples)
    assert (
        "standard input: empty file"
        in run_cli_process("extract", "-", "-o", tmp_path / "c.npz", input=b"", status=1).stderr
    )


def find_offset_seconds(audio, start_seconds, end_seconds):
    """Return the delay in `audio` of the excerpt of CLEAN from `start_seconds` to `end_seconds`."""
    excerpt = CLEAN.samples[round(start_seconds * CLEAN.rate) : round(end_seconds * CLEAN.rate)]
    return correlate(audio.resample_to(CLEAN.rate), excerpt, "valid").argmax() / CLEAN.rate - start_seconds


@pytest.mark.parametrize("options", ["-f mp4", "-f matroska", "-f mpegts", "-c:a libvorbis -f ogv"])
def test_audio_that_starts_late_in_a_video_keeps_its_offset(tmp_path, options):
    video = "-f lavfi -i color=size=64x64:duration=6"
    audio = read_audio(generate_file(tmp_path, f"FF {video} -af asetpts=PTS+1.5/TB {options} x.wav"))
    assert find_offset_seconds(audio, 0, 0.8) == pytest.approx(1.5, abs=0.03)
    assert find_offset_seconds(audio, 2, 3) == pytest.approx(1.5, abs=0.03)


@pytest.mark.parametrize("options", ["-c:a libopus -f webm", "-f mp4", "-page_duration 20000 -f opus"])
def test_timestamp_gap_is_read_as_silence(tmp_path, options):
    audio = read_audio(generate_file(tmp_path, f"FF -af \"asetpts='PTS+gte(T,1.5)*2/TB'\" {options} x.wav"))
    assert find_offset_seconds(audio, 0, 1.4) == pytest.approx(0, abs=0.02)
    assert find_offset_seconds(audio, 2, 3) == pytest.approx(2, abs=0.02)
    assert not audio.resample_to(16000)[round(1.7 * 16000) : round(3.4 * 16000)].round(4).any()


def test_timestamp_gap_of_hours_is_reported_by_name(tmp_path):
    with pytest.raises(VctoolError, match=r"x\.wav: damaged at 1\.\d s: its timestamps jump by 9000 s"):
        read_audio(generate_file(tmp_path, "FF -af \"asetpts='PTS+gte(T,1.5)*9000/TB'\" -f matroska x.wav"))


@pytest.fixture
def wav_bytes(tmp_path):
    """CLEAN with a 44-byte header."""
    soundfile.write(tmp_path / "clean.wav", CLEAN.samples, CLEAN.rate, "PCM_16")
    return (tmp_path / "clean.wav").read_bytes()


def read_wav_bytes(tmp_path, data):
    (tmp_path / "x.wav").write_bytes(data)
    return read_audio(tmp_path / "x.wav").samples


@pytest.mark.parametrize("stated_bytes", [0, 32000])
def test_wav_with_a_stale_size_is_read_to_its_end(tmp_path, wav_bytes, stated_bytes):
    data = bytearray(wav_bytes)
    struct.pack_into("<I", data, 4, stated_bytes + 36)
    struct.pack_into("<I", data, 40, stated_bytes)
    assert np.array_equal(read_wav_bytes(tmp_path, data), CLEAN.samples)


@pytest.mark.parametrize(
    "trailer",
    [b"JUNK" + struct.pack("<I", 2001) + b"x" * 2001, b"ID3\4\0\0\0\0\x10\0" + bytes(2048), bytes(300)],
    ids=["chunk", "id3", "padding"],
)
def test_metadata_after_wav_samples_is_not_read_as_audio(tmp_path, wav_bytes, trailer):
    assert np.array_equal(read_wav_bytes(tmp_path, wav_bytes + trailer), CLEAN.samples)


def test_concatenated_wavs_are_exact_and_a_truncated_one_is_reported_by_name(tmp_path, wav_bytes):
    assert np.array_equal(read_wav_bytes(tmp_path, wav_bytes * 2), np.tile(CLEAN.samples, 2))
    with pytest.raises(VctoolError, match=r"x\.wav: truncated"):
        read_wav_bytes(tmp_path, wav_bytes + wav_bytes[:9000])


def test_default_audio_track_is_read_and_reported_once(tmp_path, caplog):
    tracks = "-f lavfi -i sine=d=1 -map 1 -map 0 -disposition:a:0 0 -disposition:a:1 default"
    path = generate_file(tmp_path, f"FF {tracks} -f matroska x.wav")
    for _ in range(2):
        assert read_audio(path).seconds == pytest.approx(CLEAN.seconds, abs=0.1)
    (message,) = caplog.messages
    assert "x.wav: reading only audio track 2 of 2" in message


@pytest.mark.parametrize(("value", "subtype"), [(1e39, "DOUBLE"), (1e30, "FLOAT")])
def test_out_of_range_sample_is_reported_by_name(tmp_path, value, subtype):
    samples = np.zeros((32000, 2))
    samples[20000, 1] = value
    soundfile.write(tmp_path / "x.wav", samples, 16000, subtype)
    with pytest.raises(VctoolError, match=r"x\.wav: .* at 1\.25 s is out of range"):
        read_audio(tmp_path / "x.wav")
