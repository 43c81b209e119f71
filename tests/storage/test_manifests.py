from pathlib import Path

import pytest

from vctool.errors import UsageError
from vctool.storage.f0_contours import read_contour
from vctool.storage.manifests import read_paths

PITCH_TIER_HEADER = 'File type = "ooTextFile"\nObject class = "PitchTier"\n\n'


@pytest.mark.parametrize(
    "text",
    [
        "0,2 130\n1,5 145,5",
        "0.2, 130\n1.5, 145.5",
        "Time (s) Pitch (Hz)\n0.2 130\n1.5 145.5",
        "My contour\nTime in seconds,Pitch in Hz\n0.2,130\n0.9,\n1.5,145.5\n,",
        "0,2;130\n0,9;\n1,5;145,5",
        '"0,2","130"\n"1,5","145,5"',
        "time,frequency,confidence\n0.2,130,0.9\n1.5,145.5,0.8",
        "time\tconfidence\tf0\n0.2\t0.9\t130\n1\t0.1\tNaN\n1.5\t0.8\t145.5",
        "Time_s   F0_Hz\n0.2   130\n0.9   --undefined--\n1.5   145.5",
        PITCH_TIER_HEADER + "xmin = 0 \nxmax = 2 \npoints: size = 2 \npoints [1]:\n number = 0.2 \n value = 130 \n"
        "points [2]:\n number = 1.5 \n value = 145.5 \n",
        PITCH_TIER_HEADER + "0\n2\n2\n0.2\n130\n1.5\n145.5\n",
        '"ooTextFile"\n"PitchTier"\n0 2 2\n0.2\t130\n1.5\t145.5\n',
    ],
)
def test_each_contour_export_format_gives_the_same_points(tmp_path, text):
    (tmp_path / "c.txt").write_text(text)
    assert read_contour(tmp_path / "c.txt") == [(0.2, 130), (1.5, 145.5)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Time_s   F0_mel\n0.2   130", "says mel"),
        ("Time_s   F0_semitones re 1 Hz\n0.2   84", "says semitones"),
        ("time (ms),Hz\n200,130", "says ms"),
        ("time,f0\nn/a,130\n0.9,150", "found: n/a,130"),
        ("0,2,130", "40 to 1600 Hz"),
        (PITCH_TIER_HEADER + "0\n2\n2\n0.2\n130\n", "complete PitchTier"),
    ],
)
def test_contour_that_is_not_in_seconds_and_hz_is_rejected(tmp_path, text, cause):
    (tmp_path / "c.txt").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_contour(tmp_path / "c.txt")


def test_file_list_keeps_names_that_start_with_a_hash_or_are_not_utf_8(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("#1.wav").touch()
    Path("list").write_bytes(b"# a comment\n#1.wav\ncaf\xe9.wav\n")
    assert list(map(bytes, read_paths(Path("list")))) == [b"#1.wav", b"caf\xe9.wav"]
