"""Acoustic metrics of converted speech against the target speaker's recording of the same sentence.

The protocol is fixed and independent of any model's settings, so every system is scored in the same way.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vctool.alignment.long_form import LONG_SECONDS, LongRecording, Span, match_long_recordings
from vctool.arrays import Array
from vctool.audio.waveform import Audio, fix_length
from vctool.dsp.cepstrum import compute_distortion_db
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.dsp.dtw import compute_dtw_path
from vctool.dsp.native_imports import pyworld
from vctool.dsp.trajectory import interpolate_frames
from vctool.features.segments import Segment, split_audio, split_features
from vctool.features.types import Analysis, Features

PROTOCOL = (
    "16 kHz, 5 ms frames, DIO and StoneMask (50 to 500 Hz), CheapTrick, mel-cepstrum of order 24 (alpha 0.41). "
    "Frames more than 20 dB under the file's mean power are dropped. Exact DTW on c1 to c24. "
    "MCD is mel-cepstral distortion. LSD, log-spectral distortion, is the RMS over 0 to 4 kHz, less each "
    "frame's gain, on frames voiced in both. Figures are means over files (the pause level is the median), with 95% "
    "intervals; p is from a paired t-test."
)
ANALYSIS = Analysis(sample_rate=16000, frame_period_ms=5.0, order=24, alpha=0.41, tracker="dio")
FRAME_RATE = 1000 / ANALYSIS.frame_period_ms
MISMATCH_EXCERPT_SECONDS = 5  # how much of a long recording is compared with a different sentence
PASSBAND_RATIO = 0.85  # of a narrowband file's Nyquist frequency; its anti-aliasing filter is flat below this
EDGE_BIN_COUNT = 8  # the bins below the passband's edge whose mean replaces those above it
LSD_MAX_HZ = 4000
PAUSE_FLOOR_DB = -45.0  # so that gating pauses to digital silence does not improve the metric


@dataclass
class SpeechFrames:
    """The speech frames of one recording under the protocol. Each array has one row for each frame."""

    times: Array  # seconds
    f0_hz: Array
    mcep: Array  # (frames, order + 1)
    level_db: Array  # relative to the mean power of the speech
    low_band_db: Array  # (frames, bins): the envelope up to LSD_MAX_HZ, minus each frame's mean
    pause_db: float
    is_long: bool  # a long recording may repeat or skip sentences

    @classmethod
    def from_envelopes(cls, segments: Iterable[tuple[Array, Array]], band_rate: int) -> SpeechFrames:
        """Analyse consecutive `segments` of (F0, power envelope), flattened above the band of `band_rate` Hz."""
        trajectories = []
        edge = int(np.searchsorted(ANALYSIS.frequencies_hz, PASSBAND_RATIO * band_rate / 2))
        for f0_hz, envelope in segments:
            if band_rate < ANALYSIS.sample_rate:
                envelope[:, edge:] = envelope[:, edge - EDGE_BIN_COUNT : edge].mean(axis=1, keepdims=True)
            log_envelope = np.log(envelope)
            low_band_db = DB_PER_NEPER * log_envelope[:, ANALYSIS.frequencies_hz <= LSD_MAX_HZ]
            low_band_db -= low_band_db.mean(axis=1, keepdims=True)
            trajectories.append(
                (f0_hz, ANALYSIS.compute_mcep(log_envelope), low_band_db.astype(np.float16), envelope.mean(axis=1))
            )
        f0_hz, mcep, low_band_db, power = map(np.concatenate, zip(*trajectories, strict=True))
        speech_mask = power > power.mean() / 100
        sorted_power = np.sort(power)
        pause_ratio = sorted_power[: max(1, len(power) // 10)].mean() / sorted_power[len(power) // 2 :].mean()
        return cls(
            times=np.flatnonzero(speech_mask) / FRAME_RATE,
            f0_hz=f0_hz[speech_mask],
            mcep=mcep[speech_mask],
            level_db=10 * np.log10(power[speech_mask] / power[speech_mask].mean()),
            low_band_db=low_band_db[speech_mask],
            pause_db=max(float(10 * np.log10(pause_ratio)), PAUSE_FLOOR_DB),
            is_long=len(power) / FRAME_RATE > LONG_SECONDS,
        )

    @classmethod
    def from_audio(cls, audio: Audio, band_rate: int = ANALYSIS.sample_rate) -> SpeechFrames:
        sample_rate = ANALYSIS.sample_rate
        samples = audio.samples
        if audio.rate != sample_rate:
            from scipy.signal import resample_poly  # the protocol's own filter; slow to import

            samples = resample_poly(samples, sample_rate, audio.rate)
        # WORLD adds noise at a fixed level, so without normalisation the metrics would depend on gain.
        samples = fix_length(samples / (np.abs(samples).max() or 1), max(len(samples), sample_rate // 10))

        def analyse_segment(segment: Segment) -> tuple[Array, Array]:
            samples = segment.audio.resample_to(sample_rate)
            f0_hz, times = pyworld.dio(samples, sample_rate, f0_floor=50.0, f0_ceil=500.0)
            f0_hz = pyworld.stonemask(samples, f0_hz, times, sample_rate)
            envelope = pyworld.cheaptrick(samples, f0_hz, times, sample_rate, fft_size=ANALYSIS.fft_size)
            return _trim_overlap(segment, f0_hz, envelope)

        normalised = Audio(samples, sample_rate)
        segments = split_audio(normalised) if normalised.seconds > LONG_SECONDS else [Segment(normalised)]
        return cls.from_envelopes(map(analyse_segment, segments), band_rate)

    @classmethod
    def from_features(cls, features: Features, band_rate: int = ANALYSIS.sample_rate) -> SpeechFrames:
        """Use the F0 and the envelope that `features` store, without synthesis."""

        def resample_segment(segment: Segment) -> tuple[Array, Array]:
            stored = segment.features
            frame_step = ANALYSIS.frame_period_ms / stored.analysis.frame_period_ms
            frame_positions = np.arange(0, len(stored.f0_hz), frame_step)
            bin_positions = ANALYSIS.frequencies_hz / stored.analysis.frequencies_hz[1]
            log_envelope = interpolate_frames(stored.compute_log_envelope().T, bin_positions).T
            envelope = np.exp(interpolate_frames(log_envelope.astype(np.float64), frame_positions))
            return _trim_overlap(segment, stored.f0_hz[frame_positions.astype(int)].astype(np.float64), envelope)

        return cls.from_envelopes(map(resample_segment, split_features(features)), band_rate)

    def compute_log_variance(self) -> float:
        """Return the mean over c1 to c24 of the log variance, whose difference between files is the log `gv_ratio`."""
        return float(np.log(self.mcep[:, 1:].var(axis=0) + 1e-20).mean())


def _trim_overlap(segment: Segment, f0_hz: Array, envelope: Array) -> tuple[Array, Array]:
    """Drop the frames that `segment` shares with its neighbours."""
    lead_count, tail_count = (round(length / segment.rate * FRAME_RATE) for length in (segment.lead, segment.tail))
    frames = slice(lead_count, round(segment.content.seconds * FRAME_RATE) - tail_count if tail_count else None)
    return f0_hz[frames], envelope[frames]


def compute_correlation(a: Array, b: Array) -> float:
    """Return Pearson's correlation, or 0 if either sequence is constant or has fewer than three values."""
    return float(np.corrcoef(a, b)[0, 1]) if len(a) > 2 and min(a.std(), b.std()) > 1e-9 else 0.0


def remove_trend(times: Array, values: Array) -> Array:
    """Subtract the least-squares line from `values`."""
    return values - np.polyval(np.polyfit(times, values, 1), times) if len(np.unique(times)) > 2 else values * 0


def compute_alignment(
    converted: SpeechFrames, reference: SpeechFrames, spans: Iterable[tuple[Span, Span]] = ()
) -> Array:
    """Return the (2, steps) DTW path within each pair of `spans`, in seconds, or by default over both whole files."""
    paths = []
    for converted_span, reference_span in spans or [((0, np.inf), (0, np.inf))]:
        converted_start, converted_stop = np.searchsorted(converted.times, converted_span)
        reference_start, reference_stop = np.searchsorted(reference.times, reference_span)
        path = compute_dtw_path(
            converted.mcep[converted_start:converted_stop, 1:], reference.mcep[reference_start:reference_stop, 1:]
        )
        paths.append(path + np.array([[converted_start], [reference_start]]))
    return np.hstack(paths)


def compute_mcd_db(converted: SpeechFrames, reference: SpeechFrames, path: Array) -> float:
    """Return the mean mel-cepstral distortion over c1 to c24 along the (2, steps) `path`."""
    return float(compute_distortion_db(converted.mcep[path[0], 1:], reference.mcep[path[1], 1:]).mean())


def _compute_mismatched_mcd_db(converted: SpeechFrames, mismatched: SpeechFrames) -> float:
    converted_span, mismatched_span = (
        (frames.times[0], frames.times[0] + MISMATCH_EXCERPT_SECONDS) for frames in (converted, mismatched)
    )
    spans = [(converted_span, mismatched_span)] if converted.is_long or mismatched.is_long else []
    return compute_mcd_db(converted, mismatched, compute_alignment(converted, mismatched, spans))


def compute_acoustic_metrics(
    converted: SpeechFrames,
    reference: SpeechFrames,
    mismatched: SpeechFrames | None = None,
    names: tuple[Path, Path] = (Path("converted"), Path("reference")),
) -> dict[str, float]:
    """Return every acoustic metric of one file by its key, with NaN for one that is undefined.

    `mismatched` is the reference of a different sentence, for `margin_db`. `names` appear in error messages.
    """
    recordings = (
        LongRecording.from_speech_frames(frames.times, frames.mcep[:, 1:]) for frames in (converted, reference)
    )
    spans = match_long_recordings(names, *recordings) if converted.is_long or reference.is_long else []
    path = compute_alignment(converted, reference, spans)
    converted_voiced_mask = converted.f0_hz[path[0]] > 0
    reference_voiced_mask = reference.f0_hz[path[1]] > 0
    converted_indices, reference_indices = path[:, converted_voiced_mask & reference_voiced_mask]
    cents = 1200 * np.log2(converted.f0_hz[converted_indices])
    reference_cents = 1200 * np.log2(reference.f0_hz[reference_indices])
    errors_db = converted.low_band_db[converted_indices] - reference.low_band_db[reference_indices]
    frame_lsd_db = np.sqrt(np.einsum("ij,ij->i", errors_db, errors_db, dtype=np.float32) / errors_db.shape[1])
    mcd_db = compute_mcd_db(converted, reference, path)
    return {
        "mcd_db": mcd_db,
        "gv_ratio": float(np.exp(converted.compute_log_variance() - reference.compute_log_variance())),
        "f0_corr": compute_correlation(cents, reference_cents),
        "tone_corr": compute_correlation(
            remove_trend(converted.times[converted_indices], cents),
            remove_trend(reference.times[reference_indices], reference_cents),
        ),
        "f0_rmse_cents": float(np.sqrt(np.mean((cents - reference_cents) ** 2))) if len(cents) else np.nan,
        "vuv_error": float(np.mean(converted_voiced_mask != reference_voiced_mask)),
        "c0_corr": compute_correlation(converted.mcep[path[0], 0], reference.mcep[path[1], 0]),
        "lsd_db": float(frame_lsd_db.mean()) if len(cents) else np.nan,
        "pause_db": converted.pause_db,
        "margin_db": _compute_mismatched_mcd_db(converted, mismatched) - mcd_db if mismatched else np.nan,
    }
