"""Causal encoding of samples to content vectors, F0, voicing and level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vctool.arrays import Array
from vctool.audio.waveform import Audio, fix_length
from vctool.backends.neural.framing import CHUNK_FRAME_COUNT, Framing, resize_bins
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.dsp.filtering import compute_spectra
from vctool.pretrained.network_constants import BIN_COUNT, HEAD_DELAYS, SPEECH_LEVEL_DB
from vctool.pretrained.voice_networks import Network

OFFLINE_DELAY = max(HEAD_DELAYS)


class Frames(NamedTuple):
    """Encoded frames, one every 10 ms. Power and level are at the input's own scale.

    Attributes:
        power: (frames, bins) power spectra, up to half the input's sample rate.
        content: (frames, CONTENT_SIZE) phonetic content.
        f0_hz: (frames,) F0, which is also defined in unvoiced frames.
        voicing: (frames,) probability of voicing.
        level_db: (frames,) power of the speech alone, without noise or reverberation.
    """

    power: Array
    content: Array
    f0_hz: Array
    voicing: Array
    level_db: Array

    def select_frames(self, indices: slice | Array) -> Frames:
        return Frames(*(field[indices] for field in self))


def concatenate_frames(parts: Sequence[Frames]) -> Frames:
    """Concatenate one or more `parts` in time."""
    return Frames(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class InputOptions:
    """Tuned values of the conditioning that keeps the input within the range that the encoder was trained on.

    Attributes:
        dc_rate: The weight of each hop in the running mean that is subtracted.
        peak_decay_db: The fall of the peak follower in each frame.
        floor_rise_db: The rise of the noise-floor follower in each frame.
        crest_db: The usual peak frame power over the speech level.
        min_snr_db: The estimated speech level is at least this far above the noise floor.
        min_level_db: The minimum of the estimated speech level, relative to the expected one.
        tolerance_db: The speech level may differ from the expected one by this much before the gain changes.
    """

    dc_rate: float = 0.01
    peak_decay_db: float = 0.06
    floor_rise_db: float = 0.03
    crest_db: float = 7.0
    min_snr_db: float = 15.0
    min_level_db: float = -45.0
    tolerance_db: float = 8.0


OPTIONS = InputOptions()


class GainControl:
    """A causal automatic gain control for speech that is expected at `expected_level_db`."""

    def __init__(self, expected_level_db: float) -> None:
        self._expected_level_db = expected_level_db
        self._peak_db = -math.inf
        self._floor_db = expected_level_db + OPTIONS.min_level_db

    def compute_gain_db(self, power_db: float) -> float:
        """Take the next frame's power, and return the gain that brings its speech near SPEECH_LEVEL_DB."""
        min_level_db = self._expected_level_db + OPTIONS.min_level_db
        self._peak_db = max(power_db, self._peak_db - OPTIONS.peak_decay_db)
        self._floor_db = min(max(power_db, min_level_db - OPTIONS.min_snr_db), self._floor_db + OPTIONS.floor_rise_db)
        level_db = max(self._peak_db - OPTIONS.crest_db, self._floor_db + OPTIONS.min_snr_db)
        tolerated_db = min(max(level_db - self._expected_level_db, -OPTIONS.tolerance_db), OPTIONS.tolerance_db)
        return SPEECH_LEVEL_DB - level_db + tolerated_db


class StreamingEncoder:
    """Encodes a signal in blocks of whole hops. The result does not depend on the block sizes.

    Args:
        framing: The signal's sample rate.
        delay: The frames of lookahead, one of HEAD_DELAYS.
        expected_level_db: The signal's speech level if it is known, or else a typical one.
    """

    def __init__(self, framing: Framing, delay: int, expected_level_db: float) -> None:
        self._framing = framing
        self._trunk = Network("encoder")
        self._head = Network(f"head-{delay}")
        self._window = framing.build_analysis_window()
        self._gain_control = GainControl(expected_level_db)
        self._history = np.zeros(framing.fft_size - framing.hop_length, np.float32)
        self._hop_count = 0
        self._dc_offset = 0.0
        self._delay = delay
        self._pending_power = np.zeros((0, framing.fft_size // 2 + 1), np.float32)
        self._pending_gain_db = np.zeros(0, np.float32)

    def _remove_dc(self, samples: Array) -> Array:
        hops = samples.reshape(-1, self._framing.hop_length)
        offsets = np.empty((len(hops), 1), np.float32)
        for index, mean in enumerate(hops.mean(axis=1).tolist()):
            self._hop_count += 1
            self._dc_offset += (mean - self._dc_offset) * max(OPTIONS.dc_rate, 1 / self._hop_count)
            offsets[index] = self._dc_offset
        return ((hops - offsets) * (np.ptp(hops, axis=1, keepdims=True) > 0)).ravel()  # digital silence stays zero

    def _compute_power(self, samples: Array) -> Array:
        extended = np.concatenate([self._history, self._remove_dc(samples)])
        self._history = extended[len(samples) :]
        windows = sliding_window_view(extended, self._framing.fft_size)[:: self._framing.hop_length]
        spectra = compute_spectra(windows * self._window, self._framing.fft_size)
        return np.square(spectra.real) + np.square(spectra.imag)

    def encode_hops(self, samples: Array) -> Frames:
        """Take float32 `samples` of one or more whole hops. Return the frames whose lookahead they complete."""
        power = self._compute_power(samples)
        network_power = resize_bins(power, BIN_COUNT)
        power_db = 10 * np.log10(network_power.mean(axis=1) + 1e-30)
        gain_db = np.array(list(map(self._gain_control.compute_gain_db, power_db.tolist())), np.float32)
        (hidden,) = self._trunk.compute_outputs(power=network_power * 10 ** (gain_db[:, None] / 10))
        outputs = self._head.compute_outputs(hidden=hidden)

        power = np.concatenate([self._pending_power, power])
        gain_db = np.concatenate([self._pending_gain_db, gain_db])
        ready_count = max(0, len(power) - self._delay)
        self._pending_power = power[ready_count:]
        self._pending_gain_db = gain_db[ready_count:]
        content, f0_hz, voicing, level = (output[len(output) - ready_count :] for output in outputs)
        level_db = np.float32(DB_PER_NEPER) * level[:, 0] - gain_db[:ready_count]
        return Frames(
            power[:ready_count], content, f0_hz[:, 0] * self._framing.frequency_ratio, voicing[:, 0], level_db
        )


def encode_audio(audio: Audio, speech_level_db: float) -> Frames:
    """Encode all of `audio` with the longest lookahead. The frames are enough to synthesise every sample."""
    framing = Framing(audio.rate)
    encoder = StreamingEncoder(framing, OFFLINE_DELAY, speech_level_db)
    hop_count = -(-len(audio.samples) // framing.hop_length) + 1 + OFFLINE_DELAY
    samples = fix_length(audio.samples.astype(np.float32), hop_count * framing.hop_length)
    step = CHUNK_FRAME_COUNT * framing.hop_length
    return concatenate_frames(
        [encoder.encode_hops(samples[start : start + step]) for start in range(0, len(samples), step)]
    )
