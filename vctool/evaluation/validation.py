"""Conditions that make scores misleading: mismatched sentences, training sentences, and a narrow band."""

from collections.abc import Iterator, Sequence

import numpy as np

from vctool.errors import format_names
from vctool.evaluation.scores import FULL_BAND_HZ, Evaluation, FileScore, System
from vctool.storage.name_digests import digest_basename

# Thresholds on the DTW cost ratio. Electrolarynx speech can be as far from its own text as natural speech is from a
# different one, so between the first two, the test is whether files are nearer their own references than another.
UNCERTAIN_COST_RATIO = 0.77
MISMATCH_COST_RATIO = 0.9
MIN_COST_MARGIN = 0.12  # for one file; it shrinks with the square root of the file count
OUTLIER_COST_MARGIN = 0.25  # of one file above the median


def _list_checked_files(row: System) -> list[FileScore]:
    return [file for file in row.files.values() if not np.isnan(file.dtw_cost_ratio)]


def _compute_median_cost_ratio(row: System) -> float:
    return float(np.median([file.dtw_cost_ratio for file in _list_checked_files(row)] or [0]))


def find_overall_mismatch(row: System) -> FileScore | None:
    """If most files of `row` have a different text from their references, return the clearest example."""
    median = _compute_median_cost_ratio(row)
    if median <= UNCERTAIN_COST_RATIO:
        return None
    files = _list_checked_files(row)
    margin = np.mean([file.mismatched_cost_ratio - file.dtw_cost_ratio for file in files])
    if median > MISMATCH_COST_RATIO or margin < MIN_COST_MARGIN / np.sqrt(len(files)):
        return max(files, key=lambda file: file.dtw_cost_ratio)
    return None


def have_other_text(rows: Sequence[System]) -> bool:
    """Return whether the references are of other sentences: some row mismatches them, and none clearly matches.

    Long recordings of other text fail to align, and so leave their row empty.
    """
    scored_rows = [row for row in rows if row.files]
    has_match = any(_compute_median_cost_ratio(row) <= UNCERTAIN_COST_RATIO for row in scored_rows)
    return not scored_rows or (not has_match and any(map(find_overall_mismatch, scored_rows)))


def find_mismatched_files(row: System) -> list[str]:
    """Return the names of the isolated files of `row` whose text differs from their references'."""
    threshold = max(UNCERTAIN_COST_RATIO, _compute_median_cost_ratio(row) + OUTLIER_COST_MARGIN)
    return [name for name, file in row.files.items() if file.dtw_cost_ratio > threshold]


def flag_training_files(evaluation: Evaluation, training_digests: Sequence[str]) -> None:
    """Set `trained_on` for each converted file whose name's digest is among `training_digests`."""
    digests = set(training_digests)
    for system in evaluation.systems:
        for name, file in system.files.items():
            file.trained_on = digest_basename(name) in digests


def list_warnings(evaluation: Evaluation) -> Iterator[str]:
    for row in evaluation.compared_rows:
        if names := [name for name, file in row.files.items() if file.trained_on]:
            count = f"{len(names)} of {len(row.files)} sentences ({format_names(names, 3)})"
            yield f"{row.name}: {count} were used in training, so its figures are too good."
        if _compute_median_cost_ratio(row) > UNCERTAIN_COST_RATIO:
            # With several files, `find_overall_mismatch` has already confirmed the pairs.
            is_confirmed = len(_list_checked_files(row)) > 1
            advice = "its time alignment is less exact" if is_confirmed else "check that it is the same sentence"
            yield f"{row.name}: far from its references, as electrolarynx or noisy speech is; {advice}."
        if (band_hz := min(file.band_hz for file in row.files.values())) < FULL_BAND_HZ:
            yield f"{row.name}: compared only up to {band_hz} Hz, which lowers distortion."
        names = [name for name, file in row.files.items() if not file.reference_recording]
        if 0 < len(names) < len(row.files):
            yield f"{row.name}: the acoustic metrics omit {format_names(names, 3)}, which the target did not record."
