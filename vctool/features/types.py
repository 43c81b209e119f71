"""The features of a recording, their analysis settings and speaker profile, and the frame vector of a mapping."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from vctool.arrays import Array
from vctool.dsp.cepstrum import build_mcep_matrix, build_spectrum_matrix
from vctool.dsp.decibels import DB_PER_NEPER, compute_speech_level_db
from vctool.dsp.native_imports import pyworld
from vctool.dsp.trajectory import interpolate_frames

WORLD_MINIMUM_RATE = 16000  # below this, WORLD turns voiced frames into noise or aborts
MIN_F0_HZ = 50.0
ENVELOPE_STEP_DB = 0.5  # quantisation step of `envelope_code`
LEVEL_FLOOR_DB = -60.0  # this and the next two are relative to the speech level
SPEECH_PEAK_DB = -10.0  # frames with a lower peak level contain no speech
ACTIVE_VOICED_DB = -15.0  # in quieter frames the F0 may be that of mains hum
NOISE_RATIO_BANDS_HZ = np.arange(0, 8001, 500)  # band centres of `Features.noisiness`


@dataclass(frozen=True)
class Analysis:
    """The settings that two sets of features must share to be comparable.

    Attributes:
        sample_rate: In Hz. Recordings are resampled to it.
        frame_period_ms: Time between frames.
        order: Order of the mel-cepstrum, which has one more coefficient than this.
        alpha: All-pass constant of the mel-cepstrum's frequency warping.
        tracker: Name of the F0 tracker.
    """

    sample_rate: int
    frame_period_ms: float
    order: int
    alpha: float
    tracker: str

    @property
    def oversampling(self) -> int:
        """The factor that brings `sample_rate` up to WORLD's minimum."""
        return 1 if self.sample_rate >= WORLD_MINIMUM_RATE else 2

    @property
    def world_rate(self) -> int:
        """The sample rate of WORLD's input, in Hz."""
        return self.sample_rate * self.oversampling

    @property
    def samples_per_frame(self) -> float:
        return self.sample_rate * self.frame_period_ms / 1000

    @property
    def fft_size(self) -> int:
        """CheapTrick's FFT size at `world_rate`, which holds three periods of the minimum F0."""
        return int(2 ** math.ceil(math.log2(3 * self.world_rate / MIN_F0_HZ + 1)))

    @property
    def bins(self) -> int:
        """The number of envelope bins from 0 Hz to half of `sample_rate`."""
        return self.fft_size // (2 * self.oversampling) + 1

    @property
    def frequencies_hz(self) -> Array:
        return np.linspace(0, self.sample_rate / 2, self.bins)

    @property
    def aperiodicity_bands(self) -> int:
        return int(pyworld.get_num_aperiodicities(self.world_rate))

    def count_frames(self, milliseconds: float) -> int:
        """Return the number of frames in `milliseconds`, and at least 1."""
        return max(1, round(milliseconds / self.frame_period_ms))

    def compute_mcep(self, log_spectrum: Array) -> Array:
        """Convert (frames, bins) natural-log power spectra to (frames, order + 1) mel-cepstra."""
        return log_spectrum @ build_mcep_matrix(self.bins, self.order, self.alpha)

    def compute_log_spectrum(self, mcep: Array, bin_count: int | None = None) -> Array:
        """Convert (frames, order + 1) mel-cepstra to (frames, `bin_count`) natural-log power spectra."""
        return mcep @ build_spectrum_matrix(bin_count or self.bins, self.order, self.alpha)

    def compute_power_db(self, mcep: Array) -> Array:
        """Return the (frames,) mean power over frequency of the (frames, order + 1) `mcep`."""
        coarse = self.compute_log_spectrum(mcep, self.bins // 4 + 1)
        peak = coarse.max(axis=1)
        return DB_PER_NEPER * (peak + np.log(np.exp(coarse - peak[:, None]).mean(axis=1)))


@dataclass(frozen=True)
class Profile:
    """The analysis settings that depend on the speaker.

    Attributes:
        f0_floor_hz: Lower limit of the F0 search.
        f0_ceiling_hz: Upper limit of the F0 search.
        silence_db: Level below which a frame is silence, relative to the recording's speech level.
        electrolarynx_f0_hz: The electrolarynx's F0, or None for natural speech.
        given: The keys that the user set. SwiftF0 applies an F0 limit only if it is one of them.
    """

    f0_floor_hz: float
    f0_ceiling_hz: float
    silence_db: float
    electrolarynx_f0_hz: float | None = None
    given: tuple[str, ...] = ()

    def __str__(self) -> str:
        pitch = f"pitch {self.f0_floor_hz:.0f} to {self.f0_ceiling_hz:.0f} Hz"
        if self.electrolarynx_f0_hz:
            pitch = f"electrolarynx at {self.electrolarynx_f0_hz:.0f} Hz"
        return f"{pitch}, silence under {self.silence_db:.0f} dB"


@dataclass
class Features:
    """The frames of one recording. The fields are those of a feature file.

    Attributes:
        analysis: The analysis settings.
        profile: The speaker's profile.
        f0_hz: (frames,) 0 in unvoiced frames.
        mcep: (frames, order + 1) mel-cepstrum of the spectral envelope.
        power_db: (frames,) mean power of the envelope.
        aperiodicity_db: (frames, bands) WORLD's coded aperiodicity, or None if it was not measured.
        recording_rate: The recording's sample rate in Hz.
        recording_samples: The recording's length at that rate.
        bandwidth_hz: The recording's bandwidth. The envelope is constant above it.
        envelope_code: (frames, bins) uint8 full-resolution envelope, in steps of ENVELOPE_STEP_DB below the peak.
        sound: (samples,) float16 waveform at the analysis rate. Modified features have none.
        noisiness: (frames, noise ratio bands) fraction of the power that is noise, for electrolarynx speech.
    """

    analysis: Analysis
    profile: Profile
    f0_hz: Array
    mcep: Array
    power_db: Array
    aperiodicity_db: Array | None
    recording_rate: int
    recording_samples: int
    bandwidth_hz: float
    envelope_code: Array | None = None
    sound: Array | None = None
    noisiness: Array | None = None

    def __post_init__(self) -> None:
        frame_count = len(self.f0_hz)
        analysis = self.analysis
        widths = (
            (),
            (analysis.order + 1,),
            (),
            (analysis.aperiodicity_bands,),
            (analysis.bins,),
            NOISE_RATIO_BANDS_HZ.shape,
        )
        for (name, track), width in zip(self.get_tracks().items(), widths, strict=True):
            if track is not None and track.shape != (frame_count, *width):
                raise ValueError(
                    f"{name} has the shape {track.shape}, but the analysis settings need {(frame_count, *width)}"
                )

    def get_tracks(self) -> dict[str, Any]:
        """Return, by field name, the arrays that have a row for each frame."""
        names = "f0_hz", "mcep", "power_db", "aperiodicity_db", "envelope_code", "noisiness"
        return {name: getattr(self, name) for name in names}

    @property
    def mcep_without_c0(self) -> Array:
        """The (frames, order) coefficients from c1, which do not depend on the frame's power."""
        return self.mcep[:, 1:]

    @property
    def voiced(self) -> Array:
        """The (frames,) mask of frames with an F0."""
        return self.f0_hz > 0

    @property
    def seconds(self) -> float:
        return self.recording_samples / self.recording_rate

    @property
    def speech_db(self) -> float:
        """The speech level: the mean power outside pauses."""
        return compute_speech_level_db(self.power_db)

    @property
    def level_db(self) -> Array:
        """The (frames,) power relative to the speech level."""
        return np.maximum(self.power_db - self.speech_db, LEVEL_FLOOR_DB)

    @property
    def speech(self) -> Array:
        """The (frames,) mask of frames above the profile's silence level."""
        return self.level_db > self.profile.silence_db

    @property
    def active_voiced(self) -> Array:
        """The (frames,) mask of voiced frames above ACTIVE_VOICED_DB."""
        return self.voiced & (self.level_db > ACTIVE_VOICED_DB)

    def match_level(self, power_db: Array) -> Array:
        """Offset the (frames,) `power_db` to the speech level of these frames, unless these contain no speech."""
        if self.level_db.max() < SPEECH_PEAK_DB:
            return power_db
        return power_db + (compute_speech_level_db(self.power_db) - compute_speech_level_db(power_db))

    def apply_gain(self, gain_db: Array) -> Features:
        """Return a copy amplified by the (frames,) `gain_db`."""
        mcep = self.mcep.copy()
        mcep[:, 0] += gain_db / (2 * DB_PER_NEPER)
        return replace(self, mcep=mcep, power_db=(self.power_db + gain_db).astype(np.float32), sound=None)

    def compute_log_envelope(self) -> Array:
        """Return the (frames, bins) natural-log power envelope, from `envelope_code` if present, else from `mcep`."""
        if self.envelope_code is None:
            return self.analysis.compute_log_spectrum(self.mcep)
        relative_log_power = self.envelope_code * np.float32(-ENVELOPE_STEP_DB / DB_PER_NEPER)
        log_peak = self.power_db / DB_PER_NEPER - np.log(np.exp(relative_log_power).mean(axis=1))
        return relative_log_power + log_peak[:, None]

    def replace_mcep(self, mcep_without_c0: Array, power_db: Array | None = None) -> Features:
        """Return a copy with the (frames, order) `mcep_without_c0`, and c0 set to give the (frames,) `power_db`.

        By default each frame keeps its power.
        """
        power_db = (self.power_db if power_db is None else power_db).astype(np.float32)
        mcep = np.pad(mcep_without_c0.astype(np.float32), ((0, 0), (1, 0)))
        mcep[:, 0] = (power_db - self.analysis.compute_power_db(mcep)) / (2 * DB_PER_NEPER)
        return replace(self, mcep=mcep, power_db=power_db, envelope_code=None, sound=None)

    def select_frames(self, frames: Array | slice) -> Features:
        """Return `frames` as a recording of their length. Only a slice keeps the waveform."""
        tracks: dict[str, Any] = {name: track[frames] for name, track in self.get_tracks().items() if track is not None}
        seconds = len(tracks["f0_hz"]) * self.analysis.frame_period_ms / 1000
        waveform = None
        if self.sound is not None and isinstance(frames, slice):
            first = round((frames.start or 0) * self.analysis.samples_per_frame)
            waveform = self.sound[first : first + round(seconds * self.analysis.sample_rate)]
        return replace(self, recording_samples=round(seconds * self.recording_rate), sound=waveform, **tracks)


@dataclass(kw_only=True)
class SegmentFeatures(Features):
    """A segment in conversion, whose levels are relative to `reference_db`, the whole recording's speech level.

    It is never stored. Features derived from it by `dataclasses.replace` keep the reference.
    """

    reference_db: float

    @classmethod
    def from_features(cls, features: Features, reference_db: float) -> Self:
        """Return `features`, with their arrays shared, as a segment of a recording at `reference_db`."""
        return cls(**_get_stored_fields(features), reference_db=reference_db)

    @property
    def speech_db(self) -> float:
        return self.reference_db


def remove_reference_level(features: Features) -> Features:
    """Return `features` as a recording of their own, which can be stored."""
    return Features(**_get_stored_fields(features))


def _get_stored_fields(features: Features) -> dict[str, Any]:
    return {field.name: getattr(features, field.name) for field in fields(Features)}


def get_mcep_without_c0(features: Features) -> Array:
    """Return the (frames, order) coefficients from c1, as a frame extractor for training."""
    return features.mcep_without_c0


def encode_envelope(log_spectrum: Array) -> Array:
    """Quantise (frames, bins) natural-log power spectra to the uint8 `Features.envelope_code`."""
    depth = (log_spectrum.max(axis=1, keepdims=True) - log_spectrum) * (DB_PER_NEPER / ENVELOPE_STEP_DB)
    return np.minimum(depth + 0.5, 255).astype(np.uint8)


def concatenate_features(parts: list[Features]) -> Features:
    """Concatenate `parts` in time. The result has no waveform, and lacks any array that one part lacks."""
    tracks = {name: [getattr(part, name) for part in parts] for name in parts[0].get_tracks()}
    joined: dict[str, Any] = {
        name: None if any(array is None for array in arrays) else np.concatenate(arrays)
        for name, arrays in tracks.items()
    }
    return replace(parts[0], recording_samples=sum(part.recording_samples for part in parts), sound=None, **joined)


def compute_stretch_positions(frame_count: int, factor: float) -> Array:
    """Return the fractional input frame index of each output frame, for an output `factor` times as long."""
    return np.minimum(np.arange(int(frame_count * factor) + 1) / factor, frame_count - 1)


def stretch_features(features: Features, factor: float) -> Features:
    """Return `features` time-stretched to `factor` times their duration."""
    frame_positions = compute_stretch_positions(len(features.f0_hz), factor)
    nearest = features.select_frames(frame_positions.round().astype(int))
    sample_count = max(1, round(features.recording_samples * factor))
    return replace(nearest, mcep=interpolate_frames(features.mcep, frame_positions), recording_samples=sample_count)


@dataclass(frozen=True)
class FrameVector:
    """The definition of a gain-independent vector for each frame: mel-cepstrum, level and optionally voicing.

    Attributes:
        order: Number of mel-cepstral coefficients, from c1.
        level_weight: Factor that brings the level in dB to the scale of the cepstrum.
        level_floor_db: Lower limit of the level, relative to the speech level.
        voicing_weight: Value of the last column in voiced frames. With None there is no such column.
    """

    order: int
    level_weight: float = 0.05
    level_floor_db: float = -40.0
    voicing_weight: float | None = 0.3

    def extract_vectors(self, features: Features) -> Array:
        """Return the (frames, dimensions) float32 vectors of `features`."""
        return self.stack_columns(features.mcep_without_c0, features.level_db, features.voiced)

    def stack_columns(self, mcep_without_c0: Array, level_db: Array, voiced: Array) -> Array:
        """Return the vectors for the (frames, order) `mcep_without_c0` and the (frames,) `level_db` and `voiced`."""
        level = np.maximum(level_db, self.level_floor_db) * self.level_weight
        voicing = [] if self.voicing_weight is None else [self.voicing_weight * voiced]
        return np.column_stack([mcep_without_c0[:, : self.order], level, *voicing]).astype(np.float32)
