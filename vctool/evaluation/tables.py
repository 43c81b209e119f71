"""An evaluation as tables: for a terminal, a web page, CSV or JSON."""

import csv
import io
import json
import math
import re
import textwrap
from collections.abc import Sequence
from itertools import batched, combinations
from typing import Any

from vctool.evaluation.conclusion import draw_conclusions, rank_systems
from vctool.evaluation.metrics import PROTOCOL
from vctool.evaluation.scores import JUDGED_METRICS, METRICS, Evaluation, System
from vctool.evaluation.significance import format_p_value, round_for_json

type Table = list[list[str]]  # the first row is the header
MAX_ROWS_FOR_ALL_PAIRS = 4
METRICS_PER_TABLE = 5
# A spreadsheet would read a cell that matches as a formula, a number, a date or a Boolean.
SPREADSHEET_VALUE = re.compile(r"[\s=+\-@'].*|[\d\s.,:/%eE+\-()$]*\d[\s%)]*|true|false", re.DOTALL | re.IGNORECASE)


def format_with_interval(value: float, half_width: float, digits: int = 2, sign: str = "") -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:{sign}.{digits}f}" + ("" if math.isnan(half_width) else f" ± {half_width:.{digits}f}")


def build_metrics_table(evaluation: Evaluation, metrics: Sequence[str]) -> Table:
    """Tabulate `metrics` for each row that has any of them."""
    table = [["System", "Files", *(METRICS[metric].title for metric in metrics)]]
    for row in evaluation.rows:
        if not set(metrics).isdisjoint(row.metrics):
            cells = (format_with_interval(row.figure(key), row.half_width(key), METRICS[key].digits) for key in metrics)
            table.append([row.name, str(len(row.files)), *cells])
    return table


def build_paired_table(evaluation: Evaluation) -> Table:
    """Tabulate the first ranking metric's difference for every pair of rows; with many rows, only from its leader."""
    if not evaluation.ranking_metrics:
        return []
    metric = evaluation.ranking_metrics[0]
    rows = [row for row in evaluation.compared_rows if metric in row.metrics]
    pairs = list(combinations(rows, 2))
    if len(rows) > MAX_ROWS_FOR_ALL_PAIRS:
        leader, *others = rank_systems(evaluation.systems, metric)
        pairs = [(leader, row) for row in [*others, *(row for row in rows if row is evaluation.source)]]
    table = [["Paired difference", "Files", METRICS[metric].title, "p"]]
    for first, second in pairs:
        difference = second.minus(first, metric)
        size = format_with_interval(difference.mean, difference.half_width, METRICS[metric].digits, "+")
        table.append([f"{second.name} minus {first.name}", str(difference.files), size, format_p_value(difference.p)])
    return table if pairs else []


def format_table(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]).rstrip()
        for row in table
    )


def format_evaluation(evaluation: Evaluation) -> str:
    """Return the tables, the conclusion and the notes, for a terminal."""
    metrics = evaluation.metrics
    judged_metrics = [metric for metric in metrics if metric in JUDGED_METRICS]
    groups = [judged_metrics, *batched(metrics[len(judged_metrics) :], METRICS_PER_TABLE, strict=False)]
    tables = [*(build_metrics_table(evaluation, group) for group in groups if group), build_paired_table(evaluation)]
    paragraphs = [*draw_conclusions(evaluation), *evaluation.notes]
    if "mcd_db" in metrics:
        paragraphs.append(f"Protocol: {PROTOCOL}")
    return "\n\n".join([*map(format_table, filter(None, tables)), *(textwrap.fill(text, 100) for text in paragraphs)])


def _list_per_file_rows(evaluation: Evaluation) -> list[System]:
    """The target's recordings are listed only if a model scored them."""
    is_target_judged = evaluation.target and not set(JUDGED_METRICS).isdisjoint(evaluation.target.metrics)
    return evaluation.rows if is_target_judged else evaluation.compared_rows


def list_per_file_scores(evaluation: Evaluation) -> list[dict[str, Any]]:
    metrics = evaluation.metrics
    attributes = ["hypothesis", "reference_text"] if "character_errors" in metrics else []
    if any(file.trained_on for system in evaluation.systems for file in system.files.values()):
        attributes.append("trained_on")
    return [
        {
            "system": row.name,
            "file": name + file.recording.path.suffix,
            **{metric: round_for_json(file.get_value(metric)) for metric in metrics},
            **{attribute: getattr(file, attribute) for attribute in attributes},
        }
        for row in _list_per_file_rows(evaluation)
        for name, file in row.files.items()
    ]


def format_per_file_json(evaluation: Evaluation) -> str:
    return json.dumps(list_per_file_scores(evaluation), indent=1) + "\n"


def format_per_file_csv(evaluation: Evaluation) -> str:
    rows = list_per_file_scores(evaluation)
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and SPREADSHEET_VALUE.fullmatch(cell) else cell for cell in row.values()
        )
    # Without a byte-order mark, Excel decodes non-ASCII text in the system's legacy encoding.
    return "\ufeff" * (not buffer.getvalue().isascii()) + buffer.getvalue()
