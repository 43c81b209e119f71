import errno
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import vctool
from tests.support import JOHN, LJ


def test_least_recently_used_entries_are_evicted_first(tmp_path, monkeypatch):
    monkeypatch.setenv("VCTOOL_CACHE", str(tmp_path))

    def find_used_entries(file_name):
        start_time = time.time() - 1
        vctool.align([JOHN / file_name, LJ / file_name], tmp_path / "aligned.npz", jobs=1)
        return {path for path in tmp_path.glob("features/*/*.npz") if path.stat().st_mtime > start_time}

    def set_age_hours(paths, hours):
        for path in paths:
            os.utime(path, (0, time.time() - 3600 * hours))

    set_age_hours(first := find_used_entries("s01.flac"), 4)
    set_age_hours(second := find_used_entries("s02.flac"), 3)
    monkeypatch.setenv("VCTOOL_CACHE_GB", str(1.01e-9 * sum(path.stat().st_size for path in first)))
    assert find_used_entries("s01.flac") == first
    assert set(tmp_path.glob("features/*/*.npz")) == first and len(second) == 2


def align_utterance(output):
    assert not vctool.align([JOHN / "s01.flac", LJ / "s01.flac"], output, jobs=1).failures
    return output.read_bytes()


def get_modes(directory):
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in [directory, *directory.rglob("*")]}


def test_full_cache_disk_does_not_change_the_result(tmp_path, monkeypatch, caplog):
    def align_utterances(name):
        monkeypatch.setenv("VCTOOL_CACHE", str(tmp_path / name))
        assert not vctool.align([JOHN, LJ], tmp_path / "aligned.npz", ids=["s01", "s02"], jobs=1).failures
        return (tmp_path / "aligned.npz").read_bytes()

    def replace_until_full(path, target, replace=Path.replace):
        if "full" in target.parts and len(list((tmp_path / "full").rglob("*.npz"))) >= 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_until_full)
    assert align_utterances("full") == align_utterances("spacious")
    assert caplog.text.count("No space left on device; working without the cache") == 1


def test_cache_leaves_disk_space_for_the_output(tmp_path, monkeypatch):
    monkeypatch.setenv("VCTOOL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**8))
    assert align_utterance(tmp_path / "aligned.npz")
    assert not list((tmp_path / "cache").rglob("*.npz"))


def test_new_and_existing_caches_are_private(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("VCTOOL_CACHE", str(cache))
    align_utterance(tmp_path / "aligned.npz")
    assert get_modes(cache) == {(True, 0o700), (False, 0o600)}
    (cache / "features/00").mkdir(exist_ok=True)
    (cache / "features/00" / f"{'0' * 32}.npz").write_bytes(b"an entry that this run does not use")
    for path in [cache, *cache.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    align_utterance(tmp_path / "aligned.npz")
    assert get_modes(cache) == {(True, 0o700), (False, 0o600)}


def test_user_files_in_the_cache_directory_are_not_modified(tmp_path, monkeypatch):
    monkeypatch.setenv("VCTOOL_CACHE", str(tmp_path))
    monkeypatch.setenv("VCTOOL_CACHE_GB", "0")
    paths = [tmp_path / "features/anna/s01.npz", tmp_path / "features/ab" / f"{'ab' * 16}.npz"]
    for path in paths:
        vctool.extract(JOHN / "s01.flac", path)
        os.utime(path, (0, 0))
    (tmp_path / "features").chmod(0o755)
    modes = get_modes(paths[0].parent)
    align_utterance(tmp_path / "aligned.npz")
    assert all(path.exists() for path in paths)
    assert get_modes(paths[0].parent) == modes and (tmp_path / "features").stat().st_mode & 0o777 == 0o755
