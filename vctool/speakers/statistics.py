"""A speaker's statistics: F0, mel-cepstral moments, bandwidth and spectral prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array, require_shape
from vctool.features.bandwidth import extend_bandwidth
from vctool.features.f0 import PitchStatistics
from vctool.features.types import Features, Profile
from vctool.speakers.spectral_prior import BAND_COUNT, SpectralPrior, build_band_bases

DISTANCE_BANDS = slice(5, 23)  # above the lowest harmonics, which depend on the F0
CHANNEL_TERM_COUNT = 3  # polynomial terms of a channel response, which the distance ignores
SAME_BAND_RATIO = 0.9  # under the passband of a resampler, so that a resampled recording counts as having the full band
ACTIVE_LEVEL_DB = -20.0  # variance is measured on frames above this level


def select_active_mcep(features: Features) -> Array:
    """Return the (active frames, order) mel-cepstra without c0 of the frames above ACTIVE_LEVEL_DB."""
    return features.mcep_without_c0[features.level_db > ACTIVE_LEVEL_DB]


def compute_utterance_variance(recordings: Sequence[Features]) -> Array:
    """Return the (order,) global variance: the within-utterance variance of c1 and up, averaged over `recordings`."""
    frames = [select_active_mcep(features) for features in recordings]
    return np.average([rows.var(axis=0) for rows in frames], axis=0, weights=[len(rows) for rows in frames]) + 1e-8


def _choose_bandwidth_hz(recordings: Sequence[Features]) -> float:
    """Return the largest bandwidth that at least half of the speech frames have, to within SAME_BAND_RATIO."""
    bandwidths_hz = np.array([features.bandwidth_hz for features in recordings])
    frame_counts = np.array([features.speech.sum() for features in recordings])
    return max(
        candidate
        for candidate in set(bandwidths_hz.tolist())
        if 2 * frame_counts[bandwidths_hz > SAME_BAND_RATIO * candidate].sum() >= frame_counts.sum()
    )


@dataclass
class Speaker:
    """The statistics of one speaker. Spectral statistics are of the mel-cepstrum without c0.

    Attributes:
        name: The name that the user selects the speaker by.
        profile: The most frequent profile among the recordings.
        pitch: Log-F0 statistics.
        mean: (order,) over speech frames.
        covariance: (order, order) over speech frames.
        utterance_variance: (order,) global variance.
        bandwidth_hz: Bandwidth of the recordings that the spectral statistics are from.
        prior: The mixture for channel compensation.
    """

    name: str
    profile: Profile
    pitch: PitchStatistics
    mean: Array
    covariance: Array
    utterance_variance: Array
    bandwidth_hz: float
    prior: SpectralPrior

    def check_shapes(self, order: int) -> None:
        """Raise ValueError unless the arrays match the mel-cepstral `order`."""
        require_shape(f"{self.name}'s mean", self.mean, order)
        require_shape(f"{self.name}'s covariance", self.covariance, order, order)
        require_shape(f"{self.name}'s utterance_variance", self.utterance_variance, order)

    @classmethod
    def measure(cls, name: str, recordings: Sequence[Features]) -> Speaker:
        """Compute the statistics of `recordings`. Narrowband ones contribute only to the F0 statistics and profile."""
        bandwidth_hz = _choose_bandwidth_hz(recordings)
        full_band_recordings = [
            features for features in recordings if features.bandwidth_hz > SAME_BAND_RATIO * bandwidth_hz
        ]
        frames = np.vstack([features.mcep_without_c0[features.speech] for features in full_band_recordings])
        pitch = PitchStatistics.measure([features.f0_hz[features.speech] for features in recordings])
        profiles = [features.profile for features in recordings]
        profile = max(profiles, key=profiles.count)
        moments = frames.mean(axis=0), np.cov(frames.T, bias=True), compute_utterance_variance(full_band_recordings)
        return cls(name, profile, pitch, *moments, bandwidth_hz, SpectralPrior.measure(full_band_recordings))

    def is_narrowband(self, features: Features) -> bool:
        """Return whether `features` have clearly less bandwidth than this speaker's recordings."""
        return features.bandwidth_hz <= SAME_BAND_RATIO * self.bandwidth_hz

    def extend_bandwidth(self, features: Features) -> Features:
        """Return `features` with a prediction of any band that they lack and this speaker's recordings have."""
        if features.bandwidth_hz >= self.bandwidth_hz:
            return features
        extended = extend_bandwidth(features, self.mean, self.covariance)
        return extended if self.is_narrowband(features) else replace(extended, sound=features.sound)

    def compute_mahalanobis_distance(self, voiced: Features) -> float:
        """Return the RMS Mahalanobis distance of the mean spectrum of `voiced` from this speaker's.

        A smooth channel response is projected out first, so that a change of microphone has little effect.
        """
        band_basis = build_band_bases(voiced.analysis.order, BAND_COUNT)[0][1:, DISTANCE_BANDS]
        channel_basis = np.linalg.qr(np.vander(np.linspace(0, 1, band_basis.shape[1]), CHANNEL_TERM_COUNT))[0]
        band_basis = band_basis - band_basis @ channel_basis @ channel_basis.T
        difference = (voiced.mcep_without_c0.mean(axis=0) - self.mean) @ band_basis
        covariance = band_basis.T @ self.covariance @ band_basis + 0.05 * np.eye(len(difference))
        return float(np.sqrt(difference @ np.linalg.solve(covariance, difference) / len(difference)))
