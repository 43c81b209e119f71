"""Options that several commands share. Each parses its argument into the value that the Python API takes."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from vctool.batch.report import Report

Command = Callable[..., None]
PATH = click.Path(path_type=Path, allow_dash=True, readable=False)
OPTION_FILES_KEY = "vctool.option_files"


def _register_option_file(path: Path) -> Path:
    """Record an input that an option names, so that no output replaces it and standard input is read only once."""
    files = click.get_current_context().meta.setdefault(OPTION_FILES_KEY, [])
    if str(path) == "-" and path in files:
        raise click.UsageError("standard input can be read only once")
    files.append(path)
    return path


def check_option_file_collision(*outputs: Path | None) -> None:
    """Raise UsageError if one of `outputs` is a file that an option has read."""
    from vctool.storage.provenance import check_input_collision

    check_input_collision(click.get_current_context().meta.get(OPTION_FILES_KEY, []), filter(None, outputs))


force = click.option("--force", is_flag=True, help="Replace files that are not earlier outputs of this kind.")


def output(help_text: str) -> Callable[[Command], Command]:
    """Add -o and --force."""

    def decorate(command: Command) -> Command:
        @click.option("-o", "--output", type=PATH, required=True, help=help_text)
        @force
        @wraps(command)
        def wrapper(**arguments: Any) -> None:
            check_option_file_collision(arguments["output"])
            if str(arguments["output"]) == "-" and sys.stdout.isatty():
                raise click.UsageError("standard output is a terminal; pipe it, or give -o a name")
            command(**arguments)

        return wrapper

    return decorate


def settings(command: Command) -> Command:
    """Add -c and --set, and pass their merged values as `config`."""

    @click.option("-c", "--config", "files", type=PATH, multiple=True, help="YAML settings; later files override.")
    @click.option("--set", "assignments", multiple=True, metavar="SECTION.KEY=VALUE", help="Override one setting.")
    @wraps(command)
    def wrapper(files: Sequence[Path], assignments: Sequence[str], **arguments: Any) -> None:
        from vctool.config.loader import merge_settings, parse_assignment, read_settings

        values: dict[str, Any] = {}
        for changes in [
            *(read_settings(_register_option_file(path)) for path in files),
            *map(parse_assignment, assignments),
        ]:
            values = merge_settings(values, changes)
        command(config=values, **arguments)

    return wrapper


def shortcut(*names: str, setting: str, **option_arguments: Any) -> Callable[[Command], Command]:
    """Add an option that overrides `setting`, even after -c and --set. Apply it below the `settings` decorator."""
    section, key = setting.split(".")

    def decorate(command: Command) -> Command:
        @click.option(*names, key, default=None, **option_arguments)
        @wraps(command)
        def wrapper(config: dict[str, Any], **arguments: Any) -> None:
            from vctool.config.loader import merge_settings

            value = arguments.pop(key)
            command(config=config if value is None else merge_settings(config, {section: {key: value}}), **arguments)

        return wrapper

    return decorate


def _parse_target(_context: click.Context, _option: click.Parameter, text: str | None) -> str | dict[str, float] | None:
    if text is None or "=" not in text:
        return text
    try:
        return {name.strip(): float(weight) for name, weight in (part.split("=") for part in text.split(","))}
    except ValueError:
        raise click.BadParameter(f"{text}: write a blend as anna=0.7,ben=0.3") from None


def voice(command: Command) -> Command:
    """Add the speaker and pitch options. Apply it below the `settings` decorator."""
    for option in (
        shortcut("--strength", setting="conversion.strength", type=float, help="0 is the source, 1 the target."),
        shortcut("--semitones", setting="conversion.semitones", type=float, help="Shift the output's pitch."),
        shortcut("--keep-pitch", setting="conversion.keep_pitch", is_flag=True, help="Keep the source's pitch."),
        click.option(
            "--to",
            "target",
            metavar="NAME",
            callback=_parse_target,
            help="The target speaker, or a blend: anna=0.7,ben=0.3.",
        ),
        click.option("--from", "source", metavar="NAME", help="The source speaker, if the model has more than two."),
    ):
        command = option(command)
    return command


def _read_ids(_context: click.Context, _option: click.Parameter, path: Path | None) -> list[str] | None:
    from vctool.storage.manifests import read_names

    return None if path is None else read_names(_register_option_file(path))


def _read_pairs(_context: click.Context, _option: click.Parameter, path: Path | None) -> list[tuple[str, str]] | None:
    from vctool.storage.manifests import read_pairs

    return None if path is None else read_pairs(_register_option_file(path))


def _parse_shard(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise click.BadParameter(f"{text}: write it as I/N, with I from 1 to N")
    return int(index), int(count)


ids = click.option("--ids", type=PATH, callback=_read_ids, help="Use only the utterances named in this file.")
speaker = click.option(
    "--speaker",
    multiple=True,
    metavar="NAME",
    help="Use this speaker of a Kaldi data directory's utt2spk. Repeat it for more, with the target last.",
)
id_prefix = click.option(
    "--id-prefix", metavar="TEXT", help="Write a Kaldi data directory whose utterance and speaker ids start with this."
)
pairs = click.option("--pairs", type=PATH, callback=_read_pairs, help="Pair by this file of SOURCE TARGET names.")
unpaired = click.option(
    "--unpaired",
    is_flag=True,
    help="The speakers read different text. The target's directory alone usually sounds better.",
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
jobs = click.option("-j", "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Number of cores. [default: all]")


def segments(command: Command) -> Command:
    """Add --segments and --label."""
    command = click.option(
        "--label", multiple=True, metavar="NAME", help="Use the ranges with this label or tier. Repeat it for more."
    )(command)
    return click.option(
        "--segments",
        type=PATH,
        callback=lambda _context, _option, path: path and _register_option_file(path),
        help="Use only the time ranges in this RTTM, Audacity label or TextGrid file, or a directory of them.",
    )(command)


def batch(command: Command) -> Command:
    """Add the AUDIO arguments, and the options for large batches."""

    @click.argument("audio", nargs=-1, type=PATH)
    @click.option("--files-from", type=PATH, help="Read more paths, one on each line; - is standard input.")
    @click.option("-0", "--null", is_flag=True, help="That list is NUL-separated, as from find -print0.")
    @click.option("--root", type=PATH, help="Mirror each file's path under this directory in the output.")
    @click.option(
        "--shard", metavar="I/N", callback=_parse_shard, help="Process the Ith of N subsets, counting from 1."
    )
    @wraps(command)
    def wrapper(audio: Sequence[Path], files_from: Path | None, null: bool, **arguments: Any) -> None:
        from vctool.storage.manifests import read_paths

        if not audio and not files_from:
            raise click.UsageError("Missing argument 'AUDIO...'.")
        paths = [_register_option_file(path) if str(path) == "-" else path for path in audio]
        listed_paths = read_paths(_register_option_file(files_from), null=null) if files_from else []
        if not paths and not listed_paths:
            click.echo(f"warning: {files_from}: the list is empty, so there is nothing to do", err=True)
            return
        command(audio=[*paths, *listed_paths], **arguments)

    return wrapper


def messages(command: Command) -> Command:
    """Add -q and -v, and log to standard error."""

    @click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
    @click.option("-v", "--verbose", is_flag=True, help="Log each processed file, and show tracebacks.")
    @wraps(command)
    def wrapper(quiet: bool, verbose: bool, **arguments: Any) -> None:
        import logging

        class Formatter(logging.Formatter):
            def format(self, record: logging.LogRecord) -> str:
                erase_line = "\r\x1b[K" * sys.stderr.isatty()
                return erase_line + "warning: " * (record.levelno >= logging.WARNING) + record.getMessage()

        handler = logging.StreamHandler()
        handler.setFormatter(Formatter())
        log = logging.getLogger("vctool")
        log.handlers = [handler]
        log.propagate = False
        log.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)
        command(**arguments)

    return wrapper


def exit_on_errors(errors: Sequence[str], summary: str = "") -> None:
    """Print `errors` and then `summary`. Exit with status 1 if there are any errors."""
    import logging

    for message in errors:
        click.echo(f"error: {message}", err=True)
    if summary:
        logging.getLogger("vctool").info(summary)
    if errors:
        sys.exit(1)


def print_report(report: Report, verb: str | None = None) -> None:
    """Print the failures, and a batch's counts if `verb` is given. Exit with status 1 if anything failed."""
    counts = {verb: report.written, "up to date": report.up_to_date, "failed": len(report.failures)}
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
    exit_on_errors(
        list(report.failures.values()), summary if verb and (sum(counts.values()) > 1 or report.up_to_date) else ""
    )
