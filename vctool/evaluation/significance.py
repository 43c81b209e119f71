"""95% confidence intervals and paired significance tests."""

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit  # importing scipy.stats takes longer than scoring an utterance

from vctool.arrays import Array

SIGNIFICANCE_LEVEL = 0.05
UPPER_QUANTILE = 1 - SIGNIFICANCE_LEVEL / 2


def round_for_json(value: float, digits: int = 3) -> float | None:
    """Round `value`, or return None if it is not finite, because JSON has no NaN."""
    return round(float(value), digits) + 0.0 if np.isfinite(value) else None


def compute_half_width(values: Array) -> float:
    """Return the half-width of Student's t interval for the mean of `values`, or NaN for fewer than two."""
    count = len(values)
    return float(stdtrit(count - 1, UPPER_QUANTILE) * np.std(values, ddof=1) / np.sqrt(count)) if count > 1 else np.nan


def compute_p_value(differences: Array) -> float:
    """Return the p-value of the two-sided paired t-test on `differences`, or NaN for fewer than two."""
    count = len(differences)
    if count < 2:
        return np.nan
    standard_error = np.std(differences, ddof=1) / np.sqrt(count)
    if not standard_error:
        return float(not differences.any())
    return float(2 * stdtr(count - 1, -abs(differences.mean()) / standard_error))


def format_p_value(p_value: float, equals_sign: str = "") -> str:
    """Format `p_value`, after `equals_sign` unless it is shown as an upper bound."""
    return "n/a" if np.isnan(p_value) else "< 0.001" if p_value < 0.001 else f"{equals_sign}{p_value:.3f}"


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the bounds of Wilson's score interval for a proportion, which lie between 0 and 1."""
    z = ndtri(UPPER_QUANTILE)
    centre = success_count + z * z / 2
    half_width = z * np.sqrt(success_count * (1 - success_count / trial_count) + z * z / 4)
    return float((centre - half_width) / (trial_count + z * z)), float((centre + half_width) / (trial_count + z * z))
