"""A modified output is treated as a user file, regardless of its provenance tag."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import JOHN, LJ, UTTERANCE, copy_speaker, read_directory, read_samples, require_programs
from vctool.audio.muxer import MUXED_FORMATS
from vctool.audio.reader import read_audio
from vctool.audio.writer import CONTAINERS, MAX_TAG_LENGTH
from vctool.corpus.discovery import find_recordings
from vctool.storage.audio_writing import write_audio
from vctool.storage.provenance import OutputProvenance, read_declared_provenance, read_provenance

PROVENANCE = OutputProvenance("converted speech", "a" * 32)


def edit_with_ffmpeg(path):
    edited = path.with_stem("edited")
    subprocess.run(["ffmpeg", "-v", "error", "-i", path, "-af", "volume=0.5", edited], check=True)
    edited.replace(path)


@pytest.mark.parametrize("container", CONTAINERS)
def test_checksum_covers_every_part_of_a_file(tmp_path, container):
    path = tmp_path / f"x.{container}"
    tags = dict.fromkeys(("title", "artist"), "𝄞" * MAX_TAG_LENGTH if container == "ogg" else "text")
    write_audio(path, [read_samples(UTTERANCE)], 16000, container=container, tags=tags, provenance=PROVENANCE)
    assert read_provenance(path) == PROVENANCE
    if container != "raw":
        assert read_audio(path).seconds == pytest.approx(soundfile.info(UTTERANCE).duration, abs=0.1)
        assert container in MUXED_FORMATS or soundfile.info(path).samplerate == 16000
    data = path.read_bytes()
    for offset in (30, 5000, len(data) - 1):
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
        assert read_provenance(path) == OutputProvenance()
    path.write_bytes(data + b"appended")
    assert read_provenance(path) == OutputProvenance()


@require_programs("ffmpeg")
@pytest.mark.parametrize("container", ["wav", "flac", "ogg", "mp3"])
def test_edited_output_is_treated_as_a_user_file(tmp_path, container):
    directory = copy_speaker(JOHN, tmp_path / "in", 1)
    output = directory / f"mix.{container}"
    vctool.resynthesise(UTTERANCE, output)
    assert [item.name for item in find_recordings([directory])] == ["s01"]
    edit_with_ffmpeg(output)
    assert read_declared_provenance(output).kind == "resynthesised speech"
    before = output.read_bytes()
    for source in (UTTERANCE, JOHN / "s14.flac"):
        with pytest.raises(vctool.VctoolError, match=r"modified.*--force"):
            vctool.resynthesise(source, output)
    assert output.read_bytes() == before
    assert [item.name for item in find_recordings([directory])] == ["mix", "s01"]
    assert vctool.resynthesise(UTTERANCE, output, force=True).written == 1


def test_one_edited_output_does_not_exclude_the_others_from_discovery(tmp_path, converted_directory):
    directory = copy_speaker(converted_directory, tmp_path / "in")
    with (directory / "s02.wav").open("r+b") as handle:
        handle.seek(20_000)
        handle.write(b"edit")
    assert [item.name for item in find_recordings([directory])] == ["s01", "s02", "s03"]


def test_edited_features_are_not_overwritten(tmp_path):
    path = tmp_path / "x.npz"
    vctool.extract(UTTERANCE, path)
    with np.load(path) as stored:
        members = dict(stored)
    np.savez(path, **members | {"f0_hz": 2 * members["f0_hz"]})
    with pytest.raises(vctool.VctoolError, match="modified"):
        vctool.extract(UTTERANCE, path)
    assert np.array_equal(vctool.load_features(path).f0_hz, 2 * members["f0_hz"])


@pytest.mark.parametrize(
    ("option", "name", "old", "new"),
    [
        ("per_file", "x.csv", b"\r\n", b",notes\r\n"),
        ("per_file", "x.json", b"\n }", b',\n  "notes": ""\n }'),
        ("report", "x.html", b"</body>", b"<p>My notes</body>"),
    ],
)
def test_edited_table_or_report_is_not_overwritten(tmp_path, option, name, old, new):
    path = tmp_path / name
    vctool.evaluate(UTTERANCE, UTTERANCE, **{option: path})
    path.write_bytes(edited := path.read_bytes().replace(old, new))
    with pytest.raises(vctool.VctoolError, match=r"modified.*--force"):
        vctool.evaluate(UTTERANCE, UTTERANCE, **{option: path})
    assert path.read_bytes() == edited


def test_edited_listening_clip_is_not_overwritten(tmp_path):
    for _ in range(2):
        vctool.listening_test([JOHN, LJ], tmp_path / "test", sentences=1)
    shutil.copy(UTTERANCE, next((tmp_path / "test/audio").iterdir()))
    before = read_directory(tmp_path)
    with pytest.raises(vctool.VctoolError, match="--force"):
        vctool.listening_test([JOHN, LJ], tmp_path / "test", sentences=1)
    assert read_directory(tmp_path) == before


def test_raw_output_provenance_does_not_depend_on_the_cache(tmp_path, monkeypatch):
    path = tmp_path / "out/x.raw"
    vctool.resynthesise(JOHN / "s01.flac", path)
    monkeypatch.setenv("VCTOOL_CACHE", os.fspath(tmp_path / "empty"))
    assert vctool.resynthesise(UTTERANCE, path).written == vctool.resynthesise(UTTERANCE, path).up_to_date == 1
    assert len(list((tmp_path / "out/.vctool").iterdir())) == 1
