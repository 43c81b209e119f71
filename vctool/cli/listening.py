from pathlib import Path
from typing import Any

import click

from vctool.cli import options


@click.command("listening-test", short_help="Build a page for opinion scores and ABX.")
@click.argument("systems", nargs=-1, required=True, type=options.PATH)
@options.output("A new directory for the page. Its key goes beside it.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice(["naturalness", "intelligibility", "similarity", "abx"]),
    help="What to ask; repeat it for more. [default: naturalness, and what --source and --target allow]",
)
@click.option("--source", type=options.PATH, help="The source speaker's recordings, for abx.")
@click.option("--target", type=options.PATH, help="The target speaker's recordings, for similarity and abx.")
@click.option("--sentences", type=click.IntRange(1), default=10, show_default=True, help="The maximum number to use.")
@options.ids
@options.speaker
@options.messages
def build_test(**arguments: Any) -> None:
    """Build a blind listening test from SYSTEMS, one directory of audio each. It needs no server.

    \b
    Example:
      vctool listening-test gmm/ gplvm/ --source corpus/anna --target corpus/ben -o test
    """
    from vctool.api.listening import listening_test

    listening_test(**arguments)


@click.command("listening-results", short_help="Turn listeners' files into scores.")
@click.argument("key", type=options.PATH)
@click.argument("results", nargs=-1, required=True, type=options.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.messages
def score_results(key: Path, results: tuple[Path, ...], as_json: bool) -> None:
    """Give mean opinion scores, and the fraction of ABX answers for the target, with 95% intervals.

    \b
    Example:
      vctool listening-results test.key.json answers/
    """
    import json

    from vctool.api.listening import listening_results
    from vctool.evaluation.tables import format_table

    rows = listening_results(key, results)
    tables: dict[str, list[list[str]]] = {}
    for row in rows:
        title, number_format = ("Chose the target", ".0%") if row["kind"] == "abx" else ("Mean, 1 to 5", ".2f")
        mean, low, high = (
            "n/a" if row[name] is None else f"{row[name]:{number_format}}" for name in ("mean", "low", "high")
        )
        table = tables.setdefault(title, [["System", "Question", "Listeners", "Answers", title, "95% interval"]])
        table.append([row["system"], row["kind"], str(row["listeners"]), str(row["answers"]), mean, f"{low} to {high}"])
    click.echo(json.dumps(rows) if as_json else "\n\n".join(map(format_table, tables.values())))
