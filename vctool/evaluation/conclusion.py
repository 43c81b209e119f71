"""Which system is best, if the difference is statistically significant."""

import math
from collections.abc import Sequence

import numpy as np

from vctool.evaluation.scores import METRICS, Evaluation, System
from vctool.evaluation.significance import SIGNIFICANCE_LEVEL, format_p_value

MUFFLED_GV_RATIO = 0.85


def rank_systems(systems: Sequence[System], metric: str) -> list[System]:
    """Sort `systems` from best to worst, on the utterances that they all have if there are any."""
    shared_names = set.intersection(*(set(system.files) for system in systems))

    def compute_loss(system: System) -> float:
        subset = System(system.name, {name: system.files[name] for name in sorted(shared_names or system.files)})
        return float(np.nan_to_num(METRICS[metric].loss_sign * subset.figure(metric), nan=math.inf))

    return sorted(systems, key=compute_loss)


def _is_significantly_worse(system: System, leader: System, metric: str) -> bool:
    difference = system.minus(leader, metric)
    return difference.p < SIGNIFICANCE_LEVEL and METRICS[metric].loss_sign * difference.mean > 0


def _describe_winner(evaluation: Evaluation) -> str:
    """Each ranking metric in turn eliminates the systems that are significantly worse than its leader."""
    candidates = evaluation.systems
    titles: list[str] = []
    for metric in evaluation.ranking_metrics:
        leader = rank_systems(candidates, metric)[0]
        candidates = [system for system in candidates if not _is_significantly_worse(system, leader, metric)]
        titles.append("MCD" if metric == "mcd_db" else METRICS[metric].title.lower())
        if len(candidates) == 1:
            preamble = f"No system won on {' or '.join(titles[:-1])}. " if len(titles) > 1 else ""
            return f"{preamble}{leader.name} is best, by {titles[-1]}."
    names = " and ".join(system.name for system in candidates)
    return f"There is no winner: {names} do not differ significantly in {' or '.join(titles)}."


def _describe_difference(leader: System, other: System, metric: str) -> str:
    difference = other.minus(leader, metric)
    if math.isnan(difference.p):
        return f"It shares too few sentences with {other.name} to test the difference."
    size = f"{abs(difference.mean):.{METRICS[metric].digits}f}"
    if not float(size):
        return f"It is level with {other.name}."
    direction = "better" if METRICS[metric].loss_sign * difference.mean > 0 else "worse"
    significance = "which is significant" if difference.p < SIGNIFICANCE_LEVEL else "which could be chance"
    return (
        f"It is {size} {direction} than {other.name}, {significance} "
        f"(p {format_p_value(difference.p, '= ')}, {difference.files} sentences)."
    )


def _describe_metric(evaluation: Evaluation, metric: str) -> str:
    leader, *others = rank_systems(evaluation.systems, metric)
    if math.isnan(value := leader.figure(metric)):
        return f"{METRICS[metric].title}: undefined for every file."
    baselines = others[:1]
    if evaluation.source and metric in evaluation.source.metrics:
        baselines.append(evaluation.source)
    sentences = [f"{METRICS[metric].title}: {leader.name} has {value:.{METRICS[metric].digits}f}."]
    sentences += [_describe_difference(leader, baseline, metric) for baseline in baselines]
    if metric == "mcd_db" and leader.figure("gv_ratio") < MUFFLED_GV_RATIO:
        sentences.append("But its variance ratio is low, and muffled speech wins on MCD.")
    return " ".join(sentences)


def draw_conclusions(evaluation: Evaluation) -> list[str]:
    """Return paragraphs that name the winner among several systems, and describe each ranking metric."""
    if not (metrics := evaluation.ranking_metrics):
        return ["None of these metrics can rank systems. Add --perceptual, --transcripts, or --words with --source."]
    paragraphs = [_describe_metric(evaluation, metric) for metric in metrics]
    return [_describe_winner(evaluation), *paragraphs] if len(evaluation.systems) > 1 else paragraphs
