from pathlib import Path
from typing import Any

import click

from vctool.cli import options


def _parse_limits(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    from vctool.evaluation.scores import METRICS

    limits = {}
    for text in texts:
        metric, _, value = text.partition("=")
        if metric not in METRICS:
            raise click.BadParameter(f"{text}: expected METRIC=NUMBER, with one of {', '.join(METRICS)}")
        limits[metric] = click.FLOAT(value)
    return limits


LIMIT_OPTION: dict[str, Any] = {"multiple": True, "metavar": "METRIC=NUMBER", "callback": _parse_limits}


@click.command("evaluate", short_help="Score converted speech against the target's.")
@click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="CONVERTED... REFERENCE")
@click.option("--source", type=options.PATH, help="The source speaker's recordings, for an unconverted row.")
@click.option("--perceptual", is_flag=True, help="Add naturalness and speaker similarity, as models judge them.")
@click.option(
    "--transcripts",
    type=options.PATH,
    help="Add word and character errors against this true text: a table, or a directory of .txt files.",
)
@click.option("--words", is_flag=True, help="Add character errors against Whisper's transcript of the reference.")
@click.option("--whisper", default="base", show_default=True, metavar="SIZE", help="tiny, base, small or medium.")
@click.option("--language", metavar="CODE", help="Such as en or zh. [default: detected in each reference]")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each CONVERTED.")
@click.option("--per-file", type=options.PATH, help="Write each file's scores to this .csv or .json.")
@click.option("--report", type=options.PATH, help="Write a page with the table, players and plots to this .html.")
@click.option("--model", type=options.PATH, help="Mark this model's training sentences, and describe it in the report.")
@click.option("--max", "maxima", help="Exit with 1 if a metric exceeds this, or an output is missing.", **LIMIT_OPTION)
@click.option("--min", "minima", help="Exit with 1 if a metric is below this, or an output is missing.", **LIMIT_OPTION)
@options.force
@options.ids
@options.speaker
@options.pairs
@options.jobs
@options.messages
def command(
    paths: tuple[Path, ...], as_json: bool, maxima: dict[str, float], minima: dict[str, float], **arguments: Any
) -> None:
    """Score each CONVERTED directory against the target speaker's recordings in REFERENCE.

    If the target recorded other sentences, the metrics that still apply are reported. One directory needs no
    REFERENCE with --perceptual, --transcripts, or --words and --source.

    \b
    Examples:
      vctool evaluate converted corpus/ben --source corpus/anna --perceptual --transcripts text
      vctool evaluate gmm/ gplvm/ corpus/ben --source corpus/anna --report report.html
      vctool evaluate converted corpus/ben --ids test.txt --max mcd_db=6.5 --min gv_ratio=0.9
      vctool evaluate converted --source corpus/anna --words
    """
    import json

    from vctool.api.evaluate import evaluate
    from vctool.evaluation.tables import format_evaluation

    options.check_option_file_collision(arguments["per_file"], arguments["report"])
    result = evaluate(paths[:-1] or paths, paths[-1] if len(paths) > 1 else None, **arguments)
    click.echo(
        "\n".join(json.dumps(result.summarise_system(row)) for row in result.systems)
        if as_json
        else format_evaluation(result)
    )
    options.exit_on_errors([*result.failures.values(), *result.list_limit_violations(maxima, minima)])
