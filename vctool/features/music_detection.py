"""Detection of music that contains no voice.

Music has sustained spectral peaks, no deep dips in level, and none of the F0 glides of speech. Uncertain spans are not
classed as music, but a whisper or a quiet voice under music is missed, so conversion copies music only on request.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vctool.arrays import Array, normalise_rows
from vctool.audio.waveform import Audio, compute_block_power
from vctool.dsp.decibels import compute_speech_level_db
from vctool.dsp.trajectory import dilate_mask, find_runs, shift_frames, smooth_frames
from vctool.features.swift_f0 import compute_glide_semitones, estimate_f0_and_confidence

SAMPLE_RATE = 8000
WINDOW_LENGTH = 512
HOP_LENGTH = 256
TAPER = np.sin(np.linspace(0, np.pi, WINDOW_LENGTH, endpoint=False))
STEP_SECONDS = HOP_LENGTH / SAMPLE_RATE
PEAK_BINS = slice(4, 160)  # 60 to 2500 Hz


@dataclass(frozen=True)
class MusicOptions:
    """Tuned values of music detection. Peak similarity is the cosine similarity of spectra 130 ms apart.

    Attributes:
        min_seconds: Minimum duration of a span of music.
        dip_level_db: Level of a dip, relative to the local mean power.
        max_dip_ratio: Maximum fraction of steps that are dips.
        min_level_db: Level below which a span is hum in a pause, relative to the recording's active level.
        min_local_similarity: Minimum mean peak similarity in every second.
        min_span_similarity: Minimum mean peak similarity of a span.
        glide_semitones: Range of the F0 change in 64 ms that counts as a glide.
        min_glide_count: Number of gliding steps in 1.5 s that indicates a voice.
        max_solo_ratio: Maximum fraction of steps with one confident F0, as of a singer or an electrolarynx.
        voice_margin_seconds: Minimum distance of music from a glide.
        break_level_db: Level of a break that ends a span, relative to the span's mean power.
    """

    min_seconds: float = 4.0
    dip_level_db: float = -22.0
    max_dip_ratio: float = 0.04
    min_level_db: float = -28.0
    min_local_similarity: float = 0.15
    min_span_similarity: float = 0.28
    glide_semitones: tuple[float, float] = 0.35, 4.0
    min_glide_count: int = 4
    max_solo_ratio: float = 0.6
    voice_margin_seconds: float = 0.25
    break_level_db: float = -22.0


OPTIONS = MusicOptions()


def count_steps(seconds: float) -> int:
    """Return the number of steps in `seconds`."""
    return round(seconds / STEP_SECONDS)


class MusicCues(NamedTuple):
    """The (steps,) measurements that music is detected from.

    Attributes:
        power: Mean square of the samples.
        peak_similarity: Cosine similarity of the spectral peaks before and after the step.
        gliding: Whether the F0 glides as in speech.
        solo: Whether there is one confident F0.
    """

    power: Array
    peak_similarity: Array
    gliding: Array
    solo: Array


def _compute_stft(samples: Array) -> Array:
    frames = sliding_window_view(np.pad(samples, (HOP_LENGTH, WINDOW_LENGTH)), WINDOW_LENGTH)[::HOP_LENGTH]
    return np.fft.rfft(frames * TAPER)


def _compute_voice_cues(samples: Array, step_count: int) -> tuple[Array, Array]:
    """Return the `gliding` and `solo` masks for `step_count` steps of `samples`."""
    f0_hz, confidence = estimate_f0_and_confidence(Audio(samples, SAMPLE_RATE))
    change = compute_glide_semitones(f0_hz)
    discontinuous = (confidence < 0.5) | (12 * np.abs(np.log2(shift_frames(f0_hz, 1) / f0_hz)) > 1.5)
    min_semitones, max_semitones = OPTIONS.glide_semitones
    gliding = ~dilate_mask(discontinuous, 2) & (change > min_semitones) & (change < max_semitones)
    indices = np.minimum(2 * np.arange(step_count), len(f0_hz) - 1)  # the tracker's steps are half as long
    return gliding[indices], confidence[indices] > 0.9


def _suppress_music(spectra: Array) -> Iterator[Array]:
    """Yield two waveforms in which a voice is less masked: without sustained partials, and whitened without bass."""
    magnitudes = np.abs(spectra) + 1e-12
    sustained = np.median(sliding_window_view(np.pad(magnitudes, ((6, 6), (0, 0)), "edge"), 13, axis=0), axis=2)
    long_term_spectrum = np.sqrt(np.abs(smooth_frames(magnitudes**2, count_steps(2))))
    high_pass = np.minimum(np.fft.rfftfreq(WINDOW_LENGTH, 1 / SAMPLE_RATE) / 310, 1) ** 4
    for gains in (
        np.clip(1 - sustained / magnitudes, 0.03, 1),
        high_pass / (long_term_spectrum + 0.03 * long_term_spectrum.max() + 1e-12),
    ):
        frames = np.fft.irfft(spectra * gains) * TAPER
        yield (frames[:-1, HOP_LENGTH:] + frames[1:, :HOP_LENGTH]).ravel()


def _find_dip_free_steps(power: Array) -> Array:
    """Return a mask of the steps on which a minimum-length span with few dips can be centred."""
    radius = count_steps(OPTIONS.min_seconds / 2)
    dips = power < smooth_frames(power, radius) * 10 ** (OPTIONS.dip_level_db / 10)
    return (smooth_frames(dips * 1.0, radius) < OPTIONS.max_dip_ratio) & (len(power) > 2 * radius)


def _find_voice_steps(gliding: Array) -> Array:
    """Return a mask of dense glides, and of sparse ones within 1.5 s of them, which are partly masked speech."""
    glide_counts = smooth_frames(gliding * 1.0, count_steps(0.75)) * count_steps(1.5)
    dense = gliding & (glide_counts > OPTIONS.min_glide_count - 0.5)
    voice = np.zeros_like(gliding)
    for start, stop in find_runs(dilate_mask(gliding, count_steps(0.75))):
        voice[start:stop] = gliding[start:stop] & dense[start:stop].any()
    return voice


def compute_music_cues(audio: Audio, *, detect_music: bool = True) -> MusicCues:
    """Return the cues of `audio`. Only the power is measured without `detect_music`, or if music is ruled out early."""
    power = compute_block_power(audio, STEP_SECONDS)
    step_count = len(power)
    empty_mask = np.zeros(len(power), bool)
    if not (detect_music and (dip_free := _find_dip_free_steps(power)).any()):
        return MusicCues(power, empty_mask * 0.0, empty_mask, empty_mask)
    samples = audio.resample_to(SAMPLE_RATE)
    spectra = _compute_stft(samples)
    magnitudes = np.abs(spectra[np.minimum(np.arange(step_count), len(spectra) - 1), PEAK_BINS])
    peaks = np.log(magnitudes + magnitudes.max(axis=1, keepdims=True) / 100 + 1e-12)
    peaks = normalise_rows(peaks - smooth_frames(peaks.T, 5).T)
    peak_similarity = (shift_frames(peaks, -2) * shift_frames(peaks, 2)).sum(axis=1)
    if _smooth_by_amplitude(peak_similarity, power, OPTIONS.min_seconds)[dip_free].max() < OPTIONS.min_span_similarity:
        return MusicCues(power, empty_mask * 0.0, empty_mask, empty_mask)
    gliding, solo = _compute_voice_cues(samples, step_count)
    # Suppression is slow, and unnecessary if a voice is already detected throughout.
    if np.ptp(find_runs(~_find_voice_steps(gliding)), axis=1).max(initial=0) >= count_steps(OPTIONS.min_seconds):
        for unmasked in _suppress_music(spectra):
            gliding |= _compute_voice_cues(unmasked, step_count)[0]
    return MusicCues(power, peak_similarity, gliding, solo)


def _smooth_by_amplitude(values: Array, power: Array, seconds: float) -> Array:
    weights = np.sqrt(power)
    radius = count_steps(seconds / 2)
    return smooth_frames(values * weights, radius) / (smooth_frames(weights, radius) + 1e-20)


def find_music_spans(cues: MusicCues) -> list[tuple[float, float]]:
    """Return the start and end of each span of music, in seconds."""
    power, peak_similarity, gliding, solo = cues
    radius = count_steps(0.5)
    active_level_db = compute_speech_level_db(10 * np.log10(power + 1e-20))
    voice = _find_voice_steps(gliding)
    audible = smooth_frames(power, radius) > 10 ** ((active_level_db + OPTIONS.min_level_db) / 10)
    candidates = (
        audible
        & (_smooth_by_amplitude(peak_similarity, power, 1) > OPTIONS.min_local_similarity)
        & ~dilate_mask(voice, count_steps(OPTIONS.voice_margin_seconds))
    )
    spans = []
    for start, stop in find_runs(candidates):
        weights = np.sqrt(power[start:stop]) + 1e-20
        is_long_enough = stop - start >= count_steps(OPTIONS.min_seconds)
        mean_similarity = np.average(peak_similarity[start:stop], weights=weights)
        solo_ratio = np.average(solo[start:stop], weights=weights)
        if is_long_enough and mean_similarity > OPTIONS.min_span_similarity and solo_ratio < OPTIONS.max_solo_ratio:
            break_power = power[start:stop].mean() * 10 ** (OPTIONS.break_level_db / 10)
            first = len(power) - _find_span_end(power[::-1], voice[::-1], len(power) - start, break_power)
            spans.append(
                (float(first * STEP_SECONDS), float(_find_span_end(power, voice, stop, break_power) * STEP_SECONDS))
            )
    return spans


def _find_span_end(power: Array, voice: Array, stop: int, break_power: float) -> int:
    """Return the first break near `stop` that precedes any voice, or else the quietest step just before `stop`."""
    if stop >= len(power):
        return stop
    first = stop - count_steps(0.5)
    window = slice(first, stop + count_steps(1))
    breaks = np.flatnonzero((power[window] < break_power) & (np.cumsum(voice[window]) == 0))
    return first + int(breaks[0] if len(breaks) else power[first:stop].argmin())
