"""The `vctool` command group, and the exit status of every subcommand."""

import io
import os
import signal
import sys
from typing import Any

import click

from vctool import __version__
from vctool.cli import conversion_commands, evaluate, listening, live_commands, training_commands
from vctool.errors import UsageError, VctoolError, format_error
from vctool.runtime.signals import SIGNAL_EXIT_STATUS_BASE, register_termination_handler


def _reopen_closed_streams() -> None:
    """Reserve closed standard descriptors, which the next `open` would reuse. Writes to stdout must still fail."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name may contain undecodable bytes


def _discard_stdout() -> None:
    """Redirect standard output to the null device, or Python reports the unflushed buffer at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class CommandGroup(click.Group):
    """Lists commands in the order they were added, and turns exceptions into messages and exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        # vctool parallelises whole tasks. Setting these before numpy loads also avoids starting BLAS's threads.
        for variable in ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
            os.environ.setdefault(variable, "1")
        _reopen_closed_streams()
        register_termination_handler(sys.exit)
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except BrokenPipeError:
            _discard_stdout()
            sys.exit(SIGNAL_EXIT_STATUS_BASE + 13)
        except KeyboardInterrupt:
            sys.exit(SIGNAL_EXIT_STATUS_BASE + signal.SIGINT)
        except (VctoolError, OSError, MemoryError) as error:
            click.echo(f"error: {format_error(error)}", err=True)
            _discard_stdout()
            sys.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="vctool")
def main() -> None:
    """Convert speech to another voice, with a model trained on a few recordings.

    \b
    Example:
      vctool train ben/ -o ben.npz
      vctool convert ben.npz hello.wav -o hello-as-ben.wav
    """


for command in (
    training_commands.run_extract,
    training_commands.run_align,
    training_commands.run_train,
    conversion_commands.run_convert,
    evaluate.command,
    live_commands.run_live,
    live_commands.run_record,
    training_commands.run_diarize,
    training_commands.run_enrol,
    conversion_commands.run_resynthesise,
    conversion_commands.run_simulate,
    training_commands.run_info,
    training_commands.run_config,
    listening.build_test,
    listening.score_results,
):
    main.add_command(command)
