"""What every batch shares: its report, its progress bar and its sharding."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vctool.audio.reader import get_display_name
from vctool.errors import UsageError, VctoolError, format_error
from vctool.runtime.threads import preserve_start_method

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


@dataclass
class Report:
    """The outcome of a stage. A file that fails does not stop the others, and has its message in `failures`."""

    written: int = 0
    up_to_date: int = 0
    failures: dict[Path, str] = field(default_factory=dict)

    def add_failure(self, path: Path, error: BaseException) -> None:
        """Record `error` for `path`, with the path at the start of the message."""
        message = format_error(error)
        for traceback in getattr(error, "__notes__", []):
            log.debug("%s: %s", path, traceback)
        has_path = message.startswith(f"{get_display_name(path)}:")
        self.failures[path] = message if has_path else f"{path}: {message}"

    def raise_if_empty(self, results: object, default_message: str) -> None:
        """Raise VctoolError if `results` is empty, with the first failure's message or else `default_message`."""
        if not results:
            raise VctoolError(next(iter(self.failures.values()), default_message))


def normalise_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return one path or several as a list of `Path`."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def show_progress[T](items: Iterable[T], total: int, label: str) -> Iterable[T]:
    """Wrap `items` in a progress bar if standard error is a terminal."""
    if total < 2 or not (sys.stderr and sys.stderr.isatty()) or not log.isEnabledFor(logging.INFO):
        return items
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its monitor thread would be running when workers fork
    with preserve_start_method():  # creating tqdm's lock would set it
        return tqdm(items, total=total, desc=label, leave=False)


def select_shard[T](items: Sequence[T], shard: tuple[int, int] | None) -> Sequence[T]:
    """Return every nth item from the ith, for `shard` = (i, n) with i counted from 1."""
    if shard is None:
        return items
    index, shard_count = shard
    if not 1 <= index <= shard_count:
        raise UsageError(f"--shard {index}/{shard_count}: shards are numbered from 1 to {shard_count}")
    return items[index - 1 :: shard_count]
