"""The commands that turn recordings into other recordings."""

from typing import Any

import click

from vctool.cli import options

ENCODINGS = click.Choice(["pcm16", "pcm24", "pcm32", "float"])


def _parse_readings(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text}: write it as NAME=PATH")
    return dict(text.split("=", 1) for text in texts)


@click.command("convert", short_help="Convert recordings with a model.")
@click.argument("model", type=options.PATH)
@options.batch
@options.settings
@options.output("A file, a directory, or - for standard output.")
@options.voice
@click.option(
    "--reading",
    "readings",
    multiple=True,
    metavar="NAME=PATH",
    callback=_parse_readings,
    help="Another speaker's utterances of the same sentences, as extra input to a gplvm model.",
)
@click.option(
    "--prosody-from", "prosody", type=options.PATH, help="Take timing and pitch from these utterances by the target."
)
@click.option("--contour", type=options.PATH, help="Follow this file of seconds and Hz, or a directory of such files.")
@options.shortcut(
    "--likeness",
    setting="conversion.likeness",
    type=float,
    help="Electrolarynx: 0 only enhances, 1 is the learned voice.",
)
@options.shortcut(
    "--differential", setting="conversion.differential", is_flag=True, help="Filter the waveform; no vocoder."
)
@options.shortcut("--match-tempo", setting="conversion.match_tempo", is_flag=True, help="Speak at the target's tempo.")
@options.shortcut(
    "--song/--no-song", setting="conversion.song", help="Treat it as singing, which stays in key. [default: detected]"
)
@options.segments
@click.option(
    "--channel",
    metavar="N|each",
    callback=lambda _context, _option, text: int(text) if text and text.isdecimal() else text,
    help="Convert channel N, from 1, and copy the others, or convert each alone. [default: mix to mono]",
)
@click.option(
    "--format",
    type=click.Choice(["wav", "flac", "ogg", "mp3", "aiff", "raw", "m4a", "opus", "mp4", "mov", "mkv", "webm", "npz"]),
    help="[default: by the output's name, else wav]",
)
@click.option(
    "--encoding",
    type=ENCODINGS,
    help="The output's sample encoding. [default: pcm16, or the input's with --segments or --channel]",
)
@click.option(
    "--raw-rate", type=click.IntRange(4000, 384000), metavar="HZ", help="The input is headerless mono PCM at this rate."
)
@click.option("--raw-encoding", type=ENCODINGS, default="pcm16", show_default=True, help="Its little-endian encoding.")
@options.ids
@options.speaker
@options.id_prefix
@options.jobs
@options.scheduler
@options.messages
def run_convert(raw_rate: int | None, raw_encoding: str, **arguments: Any) -> None:
    """Convert AUDIO with MODEL. AUDIO is files or directories, of audio or features, or - for standard input.

    MODEL is a model file, or a recording or a directory of the target speaker.

    \b
    Examples:
      vctool convert ben.wav hello.wav -o as-ben.wav
      vctool convert anna-to-ben.npz corpus/anna -o converted
      vctool convert ben.npz talk.mp4 --segments talk.rttm --label speaker1 -o out.mp4
      sox in.mp3 -t wav - | vctool convert anna-to-ben.npz - -o - | play -
    """
    from vctool.api.convert import convert
    from vctool.audio.reader import RawFormat

    options.print_report(convert(raw=RawFormat(raw_rate, raw_encoding) if raw_rate else None, **arguments), "converted")


@click.command("resynthesise", short_help="Pass speech through the vocoder unchanged.")
@options.batch
@options.settings
@options.output("A file, a directory, or - for standard output.")
@options.ids
@options.speaker
@options.id_prefix
@options.jobs
@options.messages
def run_resynthesise(**arguments: Any) -> None:
    """Analyse and synthesise AUDIO, or synthesise features, with no model: an anchor for listening tests.

    \b
    Example:
      vctool resynthesise corpus/ben -o anchors
    """
    from vctool.api.resynthesis import resynthesise

    options.print_report(resynthesise(**arguments), "written")


@click.command("simulate", short_help="Simulate electrolarynx speech, for demos and tests.")
@options.batch
@options.settings
@options.output("A file, a directory, or - for standard output.")
@options.ids
@options.speaker
@options.id_prefix
@options.jobs
@options.messages
def run_simulate(**arguments: Any) -> None:
    """Turn natural AUDIO into simulated electrolarynx speech. Results on it say little about real devices.

    \b
    Example:
      vctool simulate corpus/anna -o simulated --set simulation.f0_hz=120
    """
    from vctool.api.resynthesis import simulate

    options.print_report(simulate(**arguments), "simulated")
