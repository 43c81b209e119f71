"""The user's controls over a mapping's output: strength, keeping the source's F0, and the F0 shift."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vctool.arrays import Array
from vctool.config.schema import ConversionConfig
from vctool.features.f0 import interpolate_log_f0
from vctool.features.types import Features


@dataclass(frozen=True)
class ConversionControls:
    """The controls that files, arrays and streams share.

    Attributes:
        strength: Interpolation weight from the source (0) to the mapping's output (1). Above 1 it extrapolates.
        keep_pitch: Whether the output has the source's F0.
        is_differential: Whether the source waveform is filtered, which cannot change its F0.
        semitones: The shift of the output's F0.
        is_song: Whether the input is a song. With None, that is detected.
    """

    strength: float
    keep_pitch: bool
    is_differential: bool
    semitones: float
    is_song: bool | None

    @classmethod
    def from_options(cls, options: ConversionConfig) -> Self:
        """Resolve the `conversion` settings."""
        return cls(options.strength, options.keep_pitch, options.differential, options.semitones, options.song)

    @property
    def f0_ratio(self) -> float:
        """The factor on the output's F0."""
        return 2 ** (self.semitones / 12)

    @property
    def f0_weight(self) -> float:
        """The interpolation weight from the source's log F0 (0) to the mapped log F0 (1)."""
        return 0.0 if self.keep_pitch or self.is_differential else self.strength

    def shift_f0(self, f0_hz: Array, log_f0_shift: Array | float) -> Array:
        """Return the source's `f0_hz` under these controls, for a mapping that adds `log_f0_shift` to its log."""
        return f0_hz * np.exp(self.f0_weight * log_f0_shift) * self.f0_ratio

    def count_song_octaves(self, log_f0_shift: float) -> int:
        """Return the whole octaves that are nearest to a mapping's `log_f0_shift` under these controls."""
        return round(self.f0_weight * log_f0_shift / np.log(2))

    def transpose_song(self, f0_hz: Array, log_f0_shift: float) -> Array:
        """Return a song's `f0_hz` shifted by whole octaves, so that it stays in key, and then by `semitones`."""
        return f0_hz * 2.0 ** self.count_song_octaves(log_f0_shift) * self.f0_ratio

    def apply_to_features(self, mapped: Features, source: Features) -> Features:
        """Return `mapped` under these controls. `source` is the mapping's input, with the same frames."""
        if self.strength != 1:
            mapped = interpolate_features(source, mapped, self.strength)
        f0_hz = source.f0_hz if self.keep_pitch or self.is_differential else mapped.f0_hz
        return replace(mapped, f0_hz=f0_hz * np.float32(self.f0_ratio))


def interpolate_features(start: Features, end: Features, weight: float) -> Features:
    """Interpolate the mel-cepstrum, power and log F0 linearly from `start` (`weight` 0) to `end` (`weight` 1).

    Both have the same frames. Voicing and aperiodicity are those of the nearer one.
    """

    def interpolate_values(start_values: Array, end_values: Array) -> Array:
        return (start_values + weight * (end_values - start_values)).astype(np.float32)

    nearer = start if weight < 0.5 else end
    default_log_f0 = float(interpolate_log_f0(nearer.f0_hz).mean())
    log_f0 = interpolate_values(
        interpolate_log_f0(start.f0_hz, default_log_f0), interpolate_log_f0(end.f0_hz, default_log_f0)
    )
    mcep = interpolate_values(start.mcep, end.mcep)
    power_db = interpolate_values(start.power_db, end.power_db)
    return replace(nearer.replace_mcep(mcep[:, 1:], power_db), f0_hz=np.exp(log_f0) * nearer.voiced)
