"""The per-file metrics of several systems, and their summaries."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vctool.arrays import Array
from vctool.corpus.discovery import Recording
from vctool.errors import format_names
from vctool.evaluation.significance import compute_half_width, compute_p_value, round_for_json

MEDIAN_ERROR_RATIO = 1.253  # the standard error of a median divided by that of a mean, for normal data
FULL_BAND_HZ = 8000
JUDGED_METRICS = ("word_errors", "character_errors", "naturalness", "similarity")  # in the order that ranks systems


class Metric(NamedTuple):
    title: str
    description: str
    optimum: str
    digits: int = 2

    @property
    def loss_sign(self) -> int:
        """The factor that makes a lower value better."""
        return -1 if self.optimum == "Higher" else 1


METRICS = {
    "word_errors": Metric(
        "Word errors", "The fraction of words that a recogniser gets wrong; model-judged", "Lower", 3
    ),
    "character_errors": Metric(
        "Character errors", "The fraction of characters that a recogniser gets wrong; model-judged", "Lower", 3
    ),
    "naturalness": Metric("Naturalness", "A predicted mean opinion score, from 1 to 5; model-judged", "Higher"),
    "similarity": Metric("Similarity", "The cosine to the target's speaker embedding; model-judged", "Higher", 3),
    "mcd_db": Metric("MCD, dB", "Distance from the target's spectrum. Muffled speech lowers it too", "Lower"),
    "gv_ratio": Metric("Variance ratio", "Spectral variance divided by the target's. Under 1 is muffled", "Near 1"),
    "margin_db": Metric("Content margin, dB", "MCD to a different sentence minus MCD to the same one", "Higher"),
    "lsd_db": Metric("LSD, dB", "Distance from the target's spectrum, in voiced frames up to 4 kHz", "Lower"),
    "c0_corr": Metric("c0 correlation", "How well loudness follows the target's", "Higher"),
    "f0_corr": Metric("F0 correlation", "How well pitch follows the target's", "Higher"),
    "tone_corr": Metric("Tone correlation", "F0 correlation without each sentence's overall rise or fall", "Higher"),
    "f0_rmse_cents": Metric("F0 RMSE, cents", "Distance from the target's pitch; 100 is a semitone", "Lower", 0),
    "vuv_error": Metric("Voicing error", "The fraction of frames that are voiced in only one of the two", "Lower"),
    "pause_db": Metric("Pause level, dB", "The quietest frames' level, relative to the speech", "Near the target's"),
}


class Difference(NamedTuple):
    files: int
    mean: float
    half_width: float
    p: float


@dataclass
class FileScore:
    recording: Recording
    reference_recording: Recording | None = None  # the target's recording of the same sentence
    source_recording: Recording | None = None
    figures: dict[str, float] = field(default_factory=dict)  # by the metric's key
    band_hz: int = FULL_BAND_HZ  # the bandwidth that was compared
    dtw_cost_ratio: float = np.nan  # against the reference; it is high if their texts differ
    mismatched_cost_ratio: float = np.inf  # the same, against the reference of a different sentence
    hypothesis: str | None = None  # the recogniser's transcript
    reference_text: str | None = None
    trained_on: bool = False

    @property
    def converted(self) -> Path:
        return self.recording.location

    @property
    def reference(self) -> Path | None:
        return self.reference_recording.location if self.reference_recording else None

    def get_value(self, metric: str) -> float:
        return self.figures.get(metric, np.nan)


@dataclass
class System:
    """One row of the results. `figure`, `half_width`, `minus` and `summary` are the public API."""

    name: str
    files: dict[str, FileScore] = field(default_factory=dict)  # by the utterance's name
    missing: list[str] = field(default_factory=list)  # the expected utterances for which it has no file

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in METRICS if any(metric in file.figures for file in self.files.values())]

    def get_values(self, metric: str) -> Array:
        """Return the metric's value for each file where it is defined."""
        values = np.array([file.get_value(metric) for file in self.files.values()])
        return values[np.isfinite(values)]

    def figure(self, measure: str) -> float:
        """Return the mean of the metric `measure` over files, or the median for `pause_db`; NaN if it is undefined."""
        values = self.get_values(measure)
        if not len(values):
            return np.nan
        return float(np.median(values) if measure == "pause_db" else values.mean())

    def half_width(self, measure: str) -> float:
        """Return the half-width of the 95% confidence interval of `figure(measure)`."""
        return compute_half_width(self.get_values(measure)) * (MEDIAN_ERROR_RATIO if measure == "pause_db" else 1)

    def minus(self, other: System, measure: str) -> Difference:
        """Return the paired difference from `other`, over the utterances for which both have the metric."""
        names = [name for name in self.files if name in other.files]
        values = np.array(
            [self.files[name].get_value(measure) - other.files[name].get_value(measure) for name in names]
        )
        values = values[np.isfinite(values)]
        mean = float(values.mean()) if len(values) else np.nan
        return Difference(len(values), mean, compute_half_width(values), compute_p_value(values))

    def summary(self) -> dict[str, Any]:
        metrics = self.metrics
        return {
            "system": self.name,
            "files": len(self.files),
            **{metric: round_for_json(self.figure(metric)) for metric in metrics},
            "ci95": {metric: round_for_json(self.half_width(metric)) for metric in metrics},
            "missing_files": len(self.missing),
            "training_files": sum(file.trained_on for file in self.files.values()),
            "band_hz": min(file.band_hz for file in self.files.values()),
        }


@dataclass
class Evaluation:
    systems: list[System]
    source: System | None  # the unconverted speech
    target: System | None  # the target speaker's own recordings
    notes: list[str]  # on how to interpret the metrics
    failures: dict[Path, str]

    @property
    def metrics(self) -> list[str]:
        available = {metric for system in self.systems for metric in system.metrics}
        return [metric for metric in METRICS if metric in available]

    @property
    def ranking_metrics(self) -> list[str]:
        """The metrics that decide between systems, in order. MCD decides only if no model judged the speech."""
        available = self.metrics
        if "word_errors" in available:
            available = [metric for metric in available if metric != "character_errors"]
        return [metric for metric in JUDGED_METRICS if metric in available] or ["mcd_db"] * ("mcd_db" in available)

    @property
    def compared_rows(self) -> list[System]:
        return [self.source, *self.systems] if self.source else self.systems

    @property
    def rows(self) -> list[System]:
        return [*self.compared_rows, self.target] if self.target else self.compared_rows

    def summarise_system(self, system: System) -> dict[str, Any]:
        """Return the summary of `system`, with the source's, the target's, and its paired differences."""

        def summarise_difference(other: System, metric: str) -> dict[str, float | None]:
            difference = system.minus(other, metric)
            return {
                "difference": round_for_json(difference.mean),
                "ci95": round_for_json(difference.half_width),
                "p": round_for_json(difference.p, 6),
            }

        metrics = self.metrics
        optional_items = {
            "unconverted": self.source and self.source.summary(),
            "target": self.target and self.target.summary(),
            "against": {
                row.name: {metric: summarise_difference(row, metric) for metric in metrics}
                for row in self.compared_rows
                if row is not system
            },
        }
        return system.summary() | {key: value for key, value in optional_items.items() if value}

    def list_limit_violations(self, maxima: dict[str, float], minima: dict[str, float]) -> list[str]:
        """Return a message for each violated limit. An undefined metric or a missing output violates any limit."""
        limits = [(1, "at most", *item) for item in maxima.items()]
        limits += [(-1, "at least", *item) for item in minima.items()]
        incomplete = [
            f"{system.name}: no output for {format_names(system.missing, 5)}; a limit needs every expected utterance, "
            "so convert those or list the test set with --ids"
            for system in self.systems
            if limits and system.missing
        ]
        return incomplete + [
            f"{system.name}: {metric} is {'not measured' if np.isnan(value) else f'{value:.3f}'}, "
            f"and must be {relation} {limit:g}"
            for system in self.systems
            for sign, relation, metric, limit in limits
            if not sign * (value := system.figure(metric)) <= sign * limit
        ]
