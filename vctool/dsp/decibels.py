"""Levels in decibels."""

import numpy as np

from vctool.arrays import Array

DB_PER_NEPER = 10 / np.log(10)  # converts a natural-log power to dB


def compute_speech_level_db(power_db: Array) -> float:
    """Return the mean power, in dB, of the frames of the (frames,) `power_db` that are not pauses.

    A pause is a frame below 1/30 of the overall mean power, so long silences hardly change the result.
    """
    power = 10 ** (power_db.astype(np.float64) / 10)
    return float(10 * np.log10(power[power >= power.mean() / 30].mean()))
