"""The commands that use sound devices."""

import sys
from pathlib import Path
from typing import Any

import click

from vctool.cli import options
from vctool.runtime.signals import use_default_signal_actions


def start_sound_system() -> None:
    """Initialise PortAudio under default signal actions, as an unresponsive server blocks Python's handlers."""
    from vctool.streaming.devices import load_portaudio

    with use_default_signal_actions():
        load_portaudio()


def _list_devices(context: click.Context, _option: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        from vctool.streaming.devices import list_devices

        start_sound_system()
        click.echo(list_devices())
        context.exit()


@click.command("live", short_help="Convert from a microphone or a pipe, in real time.")
@click.argument("model", type=options.PATH)
@click.option("--input", metavar="NAME", help="A device's index or part of its name, or - for standard input.")
@click.option("--output", metavar="NAME", help="As --input, or - for standard output. [default: the system's devices]")
@click.option(
    "--list", is_flag=True, is_eager=True, expose_value=False, callback=_list_devices, help="Show the devices."
)
@click.option("--by-phrase", is_flag=True, help="Convert at each pause, at offline quality.")
@options.settings
@options.voice
@options.shortcut(
    "--latency",
    setting="conversion.latency_ms",
    type=float,
    metavar="MS",
    help="The most delay to accept. A neural model uses 30, 50 or 140 ms. [default: 30]",
)
@click.option("--raw-rate", type=int, metavar="HZ", help="The pipes carry headerless mono PCM at this rate.")
@click.option(
    "--raw-encoding",
    type=click.Choice(["pcm16", "pcm32", "float"]),
    default="pcm16",
    show_default=True,
    help="Their little-endian sample encoding.",
)
@options.messages
def run_live(raw_rate: int | None, raw_encoding: str, **arguments: Any) -> None:
    """Convert with MODEL from a microphone to the speakers, until Ctrl-C. Wear headphones.

    MODEL is a model file, or a recording or a directory of the target speaker.

    \b
    Examples:
      vctool live model.npz
      arecord -t raw -f S16_LE -r 16000 | vctool live model.npz --input - --output - --raw-rate 16000 > out.raw
    """
    from vctool.api.live import live
    from vctool.audio.reader import RawFormat

    if arguments["output"] == "-" and sys.stdout.isatty():
        raise click.UsageError("standard output is a terminal; pipe it")
    if raw_rate is None and "-" not in (arguments["input"], arguments["output"]):
        start_sound_system()
    live(raw=None if raw_rate is None else RawFormat(raw_rate, raw_encoding), **arguments)


@click.command("record", short_help="Record sentences to train on.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), metavar="DIRECTORY")
@click.option(
    "--prompts", type=click.Path(path_type=Path), help="Your own sentences, one on each line, in any language."
)
@click.option("--input", metavar="NAME", help="The microphone, as `vctool live --list` shows it.")
@options.messages
def run_record(folder: Path, prompts: Path | None, input: str | None) -> None:
    """Show sentences one by one, and record each into DIRECTORY. Run it again to resume.

    \b
    Example:
      vctool record anna/
    """
    from vctool.api.record import record
    from vctool.streaming.recorder import read_prompts

    texts = read_prompts(prompts) if prompts else None
    start_sound_system()
    options.print_report(record(folder, prompts=texts, input=input), "recorded")
