"""Exemplar synthesis: select units of the target's waveform, overlap-add them, and correct their envelope."""

from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio, fix_length
from vctool.dsp.filtering import compute_minimum_phase, filter_samples
from vctool.dsp.trajectory import dilate_mask, find_runs, shift_frames, smooth_frames
from vctool.features.cheaptrick import estimate_power_envelope
from vctool.features.f0 import F0_LIMITS_HZ
from vctool.features.singing import compute_singing_weight
from vctool.features.types import Features
from vctool.synthesis.postprocessing import compute_formant_sharpening, smooth_power
from vctool.synthesis.psola import overlap_add_units
from vctool.synthesis.unit_selection import Units
from vctool.synthesis.vocoder import resample_to_recording, synthesise_audio


@dataclass(frozen=True)
class ExemplarOptions:
    """Tuned values of the vocoder fallback and of the envelope correction.

    Attributes:
        max_distance: Distance of a unit's key from the target's, above which the unit is a mismatch.
        f0_ratio_limits: Range of the target F0 divided by the unit's.
        f0_range_ratios: Factors on the inventory's 10th and 90th percentile of F0 that give its usable range.
        min_level_db: Level below which a mismatch is ignored, relative to the speech level.
        mismatch_radius_ms: Radius over which a mismatch must persist. Shorter ones are normal at phone boundaries.
        fade_ms: Radius of the cross-fade to the vocoder.
        correction_period_ms: Time between the correction filters.
        correction_weights: Coefficient indices and the weights of their correction. The low orders carry the phonetic
            content, and the high orders the speaker's identity.
        content_correction_weights: The same for units that were matched by content, which need less.
        max_log_gain: Maximum natural-log amplitude gain of the correction.
        pause_levels_db: Levels at which a frame is fully and not at all a pause. Pauses are not corrected.
        max_pause_excess_db: Maximum level of a pause above the target's.
    """

    max_distance: float = 4.5
    f0_ratio_limits: tuple[float, float] = 0.55, 1.6
    f0_range_ratios: tuple[float, float] = 0.68, 1.5
    min_level_db: float = -25.0
    mismatch_radius_ms: float = 50
    fade_ms: float = 15
    correction_period_ms: float = 10
    correction_weights: tuple[tuple[float, float], tuple[float, float]] = (14, 28), (1.0, 0.0)
    content_correction_weights: tuple[tuple[float, float], tuple[float, float]] = (10, 20), (1.0, 0.0)
    max_log_gain: float = 2.5
    pause_levels_db: tuple[float, float] = -42.0, -30.0
    max_pause_excess_db: float = 6.0


OPTIONS = ExemplarOptions()


def compute_fallback_weight(
    units: Units, path: Array, distances: Array, target: Features, is_song: bool | None = None
) -> Array:
    """Return the (frames,) weight of the vocoder: 1 where no unit matches the target's spectrum, voicing or F0.

    `path` and `distances` are the result of `units.select_units(target)`. A song is all vocoded.
    """
    count_frames = target.analysis.count_frames
    steps = (np.arange(len(target.f0_hz)) / units.step).round().astype(int)
    unit_f0_hz = units.inventory.f0_hz[path[steps]].astype(np.float32)
    ratio = np.where(target.voiced & (unit_f0_hz > 0), target.f0_hz / np.maximum(unit_f0_hz, 1), 1)
    mismatch = (target.voiced != (unit_f0_hz > 0)) | (distances[steps] > OPTIONS.max_distance)
    # Far outside the inventory's F0 range, the only near units are creak and tracking errors.
    low_hz, high_hz = units.f0_range_hz * OPTIONS.f0_range_ratios
    mismatch |= target.voiced & ((target.f0_hz < low_hz) | (target.f0_hz > high_hz))
    mismatch |= (ratio < OPTIONS.f0_ratio_limits[0]) | (ratio > OPTIONS.f0_ratio_limits[1])
    mismatch &= target.level_db > OPTIONS.min_level_db
    fallback = dilate_mask(
        smooth_frames(mismatch * 1.0, count_frames(OPTIONS.mismatch_radius_ms)) > 0.6,
        count_frames(OPTIONS.mismatch_radius_ms),
    )
    # A voiced unit in whispered speech is an error at any duration.
    fallback |= dilate_mask(
        mismatch & (unit_f0_hz > 0) & ~dilate_mask(target.voiced, count_frames(OPTIONS.mismatch_radius_ms)),
        count_frames(OPTIONS.mismatch_radius_ms),
    )
    fallback |= compute_singing_weight(target, is_song) > 0.5  # concatenated units cannot sustain a note
    return smooth_frames(fallback * 1.0, count_frames(OPTIONS.fade_ms))


def _correct_envelope(samples: Array, target: Features, sharpness: float, *, has_embeddings: bool) -> Array:
    """Filter `samples` towards the envelope and level of `target`. The filter is smooth in time, to preserve detail."""
    analysis = target.analysis
    step = target.analysis.count_frames(OPTIONS.correction_period_ms)
    target_frames = target.select_frames(np.arange(0, len(target.f0_hz) + step, step).clip(max=len(target.f0_hz) - 1))
    times = np.arange(len(target_frames.f0_hz)) * step * analysis.frame_period_ms / 1000
    sample_rate = analysis.world_rate
    resampled = fix_length(
        Audio(samples, analysis.sample_rate).resample_to(sample_rate), int(times[-1] * sample_rate) + sample_rate // 10
    )
    envelope = estimate_power_envelope(resampled, target_frames.f0_hz.clip(max=F0_LIMITS_HZ[1]), times, analysis)
    measured = target_frames.replace_mcep(
        analysis.compute_mcep(np.log(envelope))[:, 1:], 10 * np.log10(envelope.mean(axis=1))
    )

    def smooth_track(track: Array) -> Array:
        return (track + (shift_frames(track, -1) + shift_frames(track, 1)) / 2) / 2

    knots = OPTIONS.content_correction_weights if has_embeddings else OPTIONS.correction_weights
    weights = np.interp(np.arange(analysis.order), *knots).astype(np.float32)
    mcep = measured.mcep_without_c0 + weights * smooth_track(target_frames.mcep_without_c0 - measured.mcep_without_c0)
    mcep += compute_formant_sharpening(smooth_track(mcep), sharpness)
    power_db = measured.power_db + smooth_track(target_frames.power_db - target.speech_db - measured.power_db)
    pause_weight = np.interp(smooth_track(target_frames.level_db), OPTIONS.pause_levels_db, [1, 0]).astype(np.float32)
    mcep += pause_weight[:, None] * (measured.mcep_without_c0 - mcep)
    power_db += pause_weight * np.minimum(measured.power_db - power_db, OPTIONS.max_pause_excess_db)
    mcep_change = measured.replace_mcep(mcep, power_db).mcep - measured.mcep
    log_gain = analysis.compute_log_spectrum(mcep_change, analysis.bins // 2 + 1) / 2
    log_gain = log_gain.clip(-12, OPTIONS.max_log_gain)
    return filter_samples(samples, np.exp(log_gain), compute_minimum_phase(log_gain), step * analysis.samples_per_frame)


def synthesise_from_units(
    units: Units, target: Features, sharpness: float, embeddings: Array | None = None, is_song: bool | None = None
) -> Audio:
    """Return a waveform for `target`, with the sample rate and exact length of its recording.

    Args:
        units: The indexed inventory.
        target: The features to synthesise.
        sharpness: Amount of formant sharpening, from 0 to 1.
        embeddings: (frames, dimensions) phonetic content for the target cost. `units` must then have embeddings too.
        is_song: Whether all of `target` is singing. By default, sung passages are detected.
    """
    analysis = target.analysis
    gain = 10 ** (target.speech_db / 20)
    length = int(np.ceil(target.seconds * analysis.sample_rate))
    path, distances = units.select_units(target, embeddings)
    samples = overlap_add_units(units, path, target, length)
    fallback_weight = compute_fallback_weight(units, path, distances, target, is_song)
    # The vocoder is mixed in before the correction filter, which then smooths the transition.
    for start, stop in find_runs(dilate_mask(fallback_weight > 0, 2)):
        part = target.select_frames(slice(start, stop))
        aperiodicity_db = np.tile(units.inventory.aperiodicity_db, (stop - start, 1))
        part = replace(part, aperiodicity_db=aperiodicity_db, recording_rate=analysis.sample_rate)
        first = round(start * analysis.samples_per_frame)
        unit_samples = samples[first : round(stop * analysis.samples_per_frame)]
        vocoded = synthesise_audio(replace(part, recording_samples=len(unit_samples) + 1)).samples[:-1] / gain
        weights = np.interp(
            start + np.arange(len(unit_samples)) / analysis.samples_per_frame,
            np.arange(len(fallback_weight)),
            fallback_weight,
        )
        unit_samples[:] = np.sqrt(1 - weights.clip(0, 1)) * unit_samples + np.sqrt(weights.clip(0, 1)) * vocoded
    samples = _correct_envelope(samples, smooth_power(target), sharpness, has_embeddings=embeddings is not None)
    return resample_to_recording(samples * gain, target)
