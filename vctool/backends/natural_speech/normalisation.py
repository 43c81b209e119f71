"""Estimating and normalising the source speaker's F0, and constraining the mapped excitation by the source's."""

from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array
from vctool.backends.source_estimate import SourceSpeakerEstimate, compute_median_log_f0
from vctool.dsp.trajectory import dilate_mask, smooth_frames
from vctool.features.f0 import SEMITONE, interpolate_log_f0
from vctool.features.singing import compute_singing_weight
from vctool.features.types import Features
from vctool.speakers.statistics import Speaker


@dataclass(frozen=True)
class NormalisationOptions:
    """Tuned values of speaker mismatch detection, F0 normalisation and the excitation constraints.

    Attributes:
        min_voiced_ms: Voiced duration that is needed to detect a mismatch.
        min_correction_semitones: Minimum distance from the source speaker's F0 at which another's is corrected.
        min_mismatch_semitones: Minimum distance at which the user is also warned.
        mismatch_distances: F0 differences in semitones, and the Mahalanobis distances that a mismatch exceeds at them.
            The threshold is lowest for a low F0, as few speakers can go far below their usual range.
        keep_voiced_db: Level above which a voiced source frame stays voiced.
        voicing_radius_ms: Maximum distance of an output's voiced frame from one of the source's.
        f0_smoothing_ms: Radius of F0 smoothing. Faster movements of the source sound rough in another voice.
        max_gain_db: Maximum power of an output frame above the source's.
    """

    min_voiced_ms: float = 500
    min_correction_semitones: float = 1.5
    min_mismatch_semitones: float = 3.5
    mismatch_distances: tuple[tuple[float, ...], tuple[float, ...]] = (-9, -5, 5, 10), (0.3, 0.48, 0.48, 0.45)
    keep_voiced_db: float = -20.0
    voicing_radius_ms: float = 30
    f0_smoothing_ms: float = 15
    max_gain_db: float = 6.0


OPTIONS = NormalisationOptions()


def estimate_known_speaker(speaker: Speaker, features: Features) -> SourceSpeakerEstimate:
    """Return the mean log F0 of `speaker`, unless `features` are far from them in both F0 and mean spectrum."""
    trained_estimate = SourceSpeakerEstimate(speaker.pitch.log_mean)
    frame_indices = np.flatnonzero(features.active_voiced)
    if len(frame_indices) < features.analysis.count_frames(OPTIONS.min_voiced_ms):
        return trained_estimate
    log_f0_mean = compute_median_log_f0(features, speaker.pitch.log_mean)
    semitones = (log_f0_mean - speaker.pitch.log_mean) / SEMITONE
    if abs(semitones) < OPTIONS.min_correction_semitones:
        return trained_estimate
    distance = speaker.compute_mahalanobis_distance(speaker.extend_bandwidth(features.select_frames(frame_indices)))
    if distance < np.interp(semitones, *OPTIONS.mismatch_distances):
        return trained_estimate
    return SourceSpeakerEstimate(log_f0_mean, is_mismatch=abs(semitones) >= OPTIONS.min_mismatch_semitones)


def constrain_excitation(
    mapped: Features, source: Features, excess_log_f0: Array, log_f0_shift: Array, is_song: bool | None
) -> Features:
    """Constrain the voicing, F0 and power of `mapped` by those of `source`, which has the same frames.

    Clearly voiced frames stay voiced and pauses stay unvoiced. The (frames,) `excess_log_f0` from `clamp_f0_range` is
    added back. Singing keeps its melody and dynamics, transposed by the (frames,) `log_f0_shift` in whole
    semitones. `is_song` is as for `compute_singing_weight`.
    """
    count_frames = source.analysis.count_frames
    singing_weight = compute_singing_weight(source, is_song)
    active = source.level_db > OPTIONS.keep_voiced_db
    voiced = np.where(
        source.voiced,
        mapped.voiced | active,
        mapped.voiced & dilate_mask(source.voiced, count_frames(OPTIONS.voicing_radius_ms)),
    )
    source_log_f0 = interpolate_log_f0(source.f0_hz)
    if mapped.voiced.any():
        speech_log_f0 = interpolate_log_f0(mapped.f0_hz) + excess_log_f0
    else:
        speech_log_f0 = source_log_f0 + log_f0_shift
    speech_log_f0 = smooth_frames(
        smooth_frames(speech_log_f0, count_frames(OPTIONS.f0_smoothing_ms)), count_frames(OPTIONS.f0_smoothing_ms)
    )
    singing_log_f0 = source_log_f0 + np.round(log_f0_shift / SEMITONE) * SEMITONE
    log_f0 = speech_log_f0 + singing_weight * (singing_log_f0 - speech_log_f0)
    gain_db = mapped.power_db - source.power_db
    limited = mapped.apply_gain(np.minimum(gain_db, OPTIONS.max_gain_db) * (1 - singing_weight * active) - gain_db)
    return replace(limited, f0_hz=(np.exp(log_f0) * voiced).astype(np.float32))
