"""A causal, rule-based F0 contour. Its range is narrow, as a wider one is perceived as unintended tones and accents."""

import math
import random
from dataclasses import dataclass


@dataclass(frozen=True)
class ContourOptions:
    """Tuned values of the contour, which is the sum of declination, accent, vibrato and jitter.

    Attributes:
        declination_semitones: Total fall over a phrase.
        declination_seconds: Time constant of that fall.
        pause_level_db: Level below which a frame is part of a pause, relative to the speech level.
        min_pause_seconds: Duration of a pause that starts a new phrase.
        accent_semitones: Rise in F0 for a rise in level of `accent_range_db`.
        accent_seconds: Time constant of that rise.
        accent_range_db: Range of levels below the speech level that affect the F0.
        vibratos: Frequency in Hz and amplitude in semitones of each sinusoid.
        jitter_semitones: Standard deviation of the random component.
        jitter_seconds: Its correlation time.
    """

    declination_semitones: float = 1.0
    declination_seconds: float = 1.5
    pause_level_db: float = -22.0
    min_pause_seconds: float = 0.35
    accent_semitones: float = 0.8
    accent_seconds: float = 0.04
    accent_range_db: float = 15.0
    vibratos: tuple[tuple[float, float], tuple[float, float]] = (1.6, 0.3), (3.9, 0.18)
    jitter_semitones: float = 0.12
    jitter_seconds: float = 0.012


OPTIONS = ContourOptions()


class F0Generator:
    """A stateful, deterministic generator of one contour value every `step_seconds`."""

    def __init__(self, step_seconds: float) -> None:
        self._step_seconds = step_seconds
        self._random = random.Random(0)
        self._elapsed_seconds = 0.0
        self._phrase_seconds = 0.0
        self._pause_seconds = 0.0
        self._accent = 0.0
        self._jitter = 0.0

    def generate_semitones(self, level_db: float) -> float:
        """Return the next frame's offset from the mean F0. `level_db` is its level relative to the speech level."""
        step = self._step_seconds
        self._elapsed_seconds += step
        self._pause_seconds = self._pause_seconds + step if level_db < OPTIONS.pause_level_db else 0.0
        self._phrase_seconds = 0.0 if self._pause_seconds > OPTIONS.min_pause_seconds else self._phrase_seconds + step
        accent = (min(max(level_db, -OPTIONS.accent_range_db), 6) + 4) / OPTIONS.accent_range_db
        self._accent += (accent - self._accent) * -math.expm1(-step / OPTIONS.accent_seconds)
        correlation = math.exp(-step / OPTIONS.jitter_seconds)
        self._jitter = correlation * self._jitter + math.sqrt(1 - correlation**2) * self._random.gauss()
        declination = math.exp(-self._phrase_seconds / OPTIONS.declination_seconds) - 0.4
        vibrato = sum(
            amplitude * math.sin(math.tau * frequency_hz * self._elapsed_seconds)
            for frequency_hz, amplitude in OPTIONS.vibratos
        )
        return (
            OPTIONS.declination_semitones * declination
            + OPTIONS.accent_semitones * self._accent
            + OPTIONS.jitter_semitones * self._jitter
            + vibrato
        )
