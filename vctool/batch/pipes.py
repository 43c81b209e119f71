"""Pipes as inputs to the stages that read a recording more than once."""

import shutil
import sys
import tempfile
from collections.abc import Generator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from vctool.audio.reader import get_display_name
from vctool.batch.report import Report
from vctool.errors import VctoolError
from vctool.runtime.atomic_files import STREAM, is_stream


@contextmanager
def buffer_pipes(paths: Sequence[Path], report: Report) -> Generator[list[Path]]:
    """Yield `paths` with each pipe replaced by a temporary copy. Errors and `report` still name the pipe."""
    pipes = dict.fromkeys(filter(is_stream, paths))
    if not pipes:
        yield list(paths)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        copies = {}
        for number, pipe in enumerate(pipes, 1):
            copies[pipe] = Path(temporary_directory, f"pipe{number}", "stdin" if pipe == STREAM else pipe.name)
            copies[pipe].parent.mkdir()
            with (
                nullcontext(sys.stdin.buffer) if pipe == STREAM else pipe.open("rb") as source,
                copies[pipe].open("wb") as copy,
            ):
                shutil.copyfileobj(source, copy)

        def restore_pipe_names(message: str) -> str:
            for pipe, copy in copies.items():
                message = message.replace(str(copy), get_display_name(pipe))
            return message

        try:
            yield [copies.get(path, path) for path in paths]
        except VctoolError as error:
            raise type(error)(restore_pipe_names(str(error))) from error
        originals = {copy: pipe for pipe, copy in copies.items()}
        report.failures = {
            originals.get(path, path): restore_pipe_names(message) for path, message in report.failures.items()
        }
