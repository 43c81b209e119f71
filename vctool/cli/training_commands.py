"""The commands that build and inspect a model, and `config`."""

from pathlib import Path
from typing import Any

import click

from vctool.cli import options


@click.command("extract", short_help="Analyse audio into cached features.")
@options.batch
@options.settings
@options.output("A directory for the features, or one .npz for one file.")
@options.ids
@options.speaker
@click.option("--new-profile", is_flag=True, help="Re-estimate each speaker's F0 range and silence level.")
@options.jobs
@options.scheduler
@options.messages
def run_extract(**arguments: Any) -> None:
    """Analyse AUDIO files and directories into one .npz per recording. Up-to-date files are skipped.

    \b
    Example:
      vctool extract corpus/anna -o features/anna
    """
    from vctool.api.extract import extract

    options.print_report(extract(**arguments), "analysed")


@click.command("align", short_help="Time-align speakers' utterances frame by frame.")
@click.argument("folders", nargs=-1, required=True, type=options.PATH, metavar="SOURCE... TARGET")
@options.settings
@options.output("The alignment file, an .npz.")
@options.ids
@options.speaker
@options.pairs
@options.unpaired
@options.segments
@options.jobs
@options.messages
def run_align(**arguments: Any) -> None:
    """Align each SOURCE speaker's directory, of features or audio, to the TARGET's. Utterances pair by name.

    \b
    Example:
      vctool align features/anna features/ben -o aligned.npz
    """
    from vctool.api.align import align

    options.print_report(align(**arguments))


@click.command("train", short_help="Fit a model to an alignment or to audio.")
@click.argument("data", nargs=-1, required=True, type=options.PATH, metavar="ALIGNED.npz | [SOURCE...] TARGET")
@options.settings
@options.output("The model file, an .npz.")
@click.option(
    "--backend",
    metavar="NAME",
    help="enhancer, ensemble, gmm, gplvm, knn or nmf-gmm. [default: auto, the best for the recordings]",
)
@options.ids
@options.speaker
@options.pairs
@options.unpaired
@options.segments
@options.jobs
@options.messages
def run_train(**arguments: Any) -> None:
    """Fit a model to an alignment, or to speakers' directories, which are first analysed and aligned.

    The target alone, as a directory or one long recording, gives a model that converts any speaker to that voice.

    \b
    Examples:
      vctool train corpus/ben -o ben.npz
      vctool train corpus/anna corpus/ben -o anna-to-ben.npz
    """
    from vctool.api.train import train

    options.print_report(train(**arguments))


@click.command("diarize", short_help="Find who speaks when in a recording.")
@click.argument("audio", type=options.PATH)
@options.output("The RTTM file.")
@click.option("--speakers", type=click.IntRange(1, 100), metavar="N", help="Number of speakers. [default: estimated]")
@options.messages
def run_diarize(**arguments: Any) -> None:
    """Write the time ranges of each speaker of AUDIO, for the --segments and --label of convert and train.

    \b
    Example:
      vctool diarize talk.wav -o talk.rttm --speakers 2
    """
    from vctool.api.diarize import diarize

    for activity in diarize(**arguments):
        start_seconds, end_seconds = activity.example
        click.echo(
            f"{activity.label}: {activity.seconds:.1f} s, for example from {start_seconds:.1f} to {end_seconds:.1f} s",
            err=str(arguments["output"]) == "-",
        )


@click.command("enrol", short_help="Add a speaker to a trained gplvm model.")
@click.argument("model", type=options.PATH)
@click.argument("folder", type=options.PATH, metavar="DIRECTORY")
@options.settings
@options.output("The new model file.")
@options.ids
@click.option("--speaker", metavar="NAME", help="Use this speaker of a Kaldi data directory's utt2spk.")
@options.pairs
@options.jobs
@options.messages
def run_enrol(**arguments: Any) -> None:
    """Add the speaker of DIRECTORY, who has read one or more of the sentences that MODEL was trained on.

    \b
    Example:
      vctool enrol voices.npz corpus/cleo -o more-voices.npz
    """
    from vctool.api.enrol import enrol

    options.print_report(enrol(**arguments))


@click.command("info", short_help="Show a model's contents and training record.")
@click.argument("model", type=options.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON, with every setting.")
def run_info(model: Path, as_json: bool) -> None:
    """Show the back-end, speakers, settings and training record of MODEL.

    \b
    Example:
      vctool info anna-to-ben.npz
    """
    import json

    from vctool.api.info import format_model_info, info

    model_info = info(model)
    click.echo(json.dumps(model_info) if as_json else format_model_info(model_info))


@click.command("config", short_help="Print every setting as commented YAML.")
@options.settings
def run_config(config: dict[str, Any]) -> None:
    """Print the defaults as commented YAML, with any changes from -c and --set.

    \b
    Example:
      vctool config > my-settings.yaml
    """
    from vctool.config.loader import format_commented_yaml, load_config

    click.echo(format_commented_yaml(load_config(config)), nl=False)
