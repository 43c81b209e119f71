"""Causal decoding of the source's frames to samples in the target's voice."""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.backends.neural.bank import Bank
from vctool.backends.neural.encoder import Frames
from vctool.backends.neural.framing import (
    CHUNK_FRAME_COUNT,
    Framing,
    build_mel_interpolation,
    compute_log_band_power,
)
from vctool.backends.neural.synthesis import StreamingSynthesiser
from vctool.backends.neural.upper_band import extend_filters
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.pretrained.network_constants import (
    BIN_COUNT,
    MAX_F0_HZ,
    MIN_F0_HZ,
    MIN_LEVEL,
    SAMPLE_RATE,
    SPEECH_LEVEL_DB,
    SUBFRAME_COUNT,
)
from vctool.pretrained.voice_networks import Network


@dataclass(frozen=True)
class DecoderOptions:
    """Tuned values of decoding.

    Attributes:
        quality: The decoder's conditioning: 1 for studio speech, 0 for clean and -1 for noisy speech.
        max_level_db: The highest frame level that the network receives. The excess is applied as a gain.
        max_gain_db: The maximum level of an output frame over the input's, so that silence stays silent.
        envelope_band_count: The number of mel bands in which `strength` moves the spectral envelope.
        formant_band_counts: The formants are the difference of the envelope at these two numbers of mel bands.
        formant_gain: The fraction of that difference that a postfilter of 1 adds.
    """

    quality: float = 1.0
    max_level_db: float = -8.0
    max_gain_db: float = 15.0
    envelope_band_count: int = 24
    formant_band_counts: tuple[int, int] = 36, 10
    formant_gain: float = 0.15


OPTIONS = DecoderOptions()


def _compute_envelope_difference(source_power: Array, log_gains: Array) -> Array:
    """Return the (frames, BIN_COUNT) log gain that gives `log_gains` the coarse shape of the source's spectrum."""
    filters = build_mel_interpolation(OPTIONS.envelope_band_count)
    output_power = np.exp(2 * log_gains).sum(axis=2).mean(axis=1)
    source_shape, output_shape = (
        compute_log_band_power(power / (power.mean(axis=1, keepdims=True) + 1e-30), filters)
        for power in (source_power[:, :BIN_COUNT], output_power)
    )
    return (source_shape - output_shape) @ filters.T / 2


def _compute_formant_emphasis(log_gains: Array, gain: float) -> Array:
    """Return the (frames, subframes, BIN_COUNT) log gain that deepens the valleys between formants at equal power."""
    power = np.exp(2 * log_gains).sum(axis=2).reshape(-1, BIN_COUNT)
    log_power = np.log(power)
    fine, coarse = (
        log_power @ filters / filters.sum(axis=0) @ filters.T
        for filters in map(build_mel_interpolation, OPTIONS.formant_band_counts)
    )
    emphasis = gain * (fine - coarse)
    emphasis -= np.log((power * np.exp(emphasis)).sum(axis=1, keepdims=True) / power.sum(axis=1, keepdims=True))
    return emphasis.reshape(len(log_gains), -1, BIN_COUNT) / 2


class StreamingDecoder:
    """Decodes frames in blocks of any size. Output sample n corresponds to input sample n, and lags by one hop.

    Args:
        bank: The target's frames.
        framing: The output's sample rate.
        strength: The weight of the target's spectral envelope against the source's.
        postfilter: The factor on the formant emphasis, which offsets the network's averaging of spectra.
    """

    def __init__(self, bank: Bank, framing: Framing, strength: float, postfilter: float) -> None:
        self._bank = bank
        self._strength = strength
        self._formant_gain = postfilter * OPTIONS.formant_gain
        self._upper_band = bank.upper_band if framing.sample_rate > SAMPLE_RATE else None
        self._network = Network("decoder")
        self._conditioning = {"speaker": bank.embeddings.speaker, "quality": np.full(1, OPTIONS.quality, np.float32)}
        self._synthesiser = StreamingSynthesiser(framing)
        self._discard_count = framing.hop_length

    def _decode_chunk(self, frames: Frames, levelling_gain_db: Array) -> Array:
        f0_hz = frames.f0_hz.clip(MIN_F0_HZ, MAX_F0_HZ).astype(np.float32)
        input_level_db = 10 * np.log10(frames.power[:, :BIN_COUNT].sum(axis=1) / BIN_COUNT + 1e-30)
        level_db = np.minimum(frames.level_db, input_level_db + OPTIONS.max_gain_db)
        network_level_db = (level_db + levelling_gain_db).clip(MIN_LEVEL * DB_PER_NEPER, OPTIONS.max_level_db)
        similarities, indices = self._bank.find_neighbours(frames.content)
        log_gains, pulse_phase = self._network.compute_outputs(
            content=frames.content,
            f0_hz=f0_hz[:, None],
            voicing=frames.voicing[:, None],
            level=(network_level_db[:, None] / DB_PER_NEPER).astype(np.float32),
            entries=self._bank.embeddings.entries[indices],
            similarities=similarities,
            **self._conditioning,
        )
        log_gains = log_gains.reshape(len(f0_hz), SUBFRAME_COUNT, -1, BIN_COUNT)
        pulse_phase = pulse_phase.reshape(len(f0_hz), SUBFRAME_COUNT, BIN_COUNT)
        log_gains += _compute_formant_emphasis(log_gains, self._formant_gain)[:, :, None]
        if self._strength != 1:
            log_gains += (1 - self._strength) * _compute_envelope_difference(frames.power, log_gains)[:, None, None]
        if self._upper_band is not None:
            log_gains, pulse_phase = extend_filters(log_gains, pulse_phase, self._upper_band[indices], similarities)
        log_gains += ((level_db - network_level_db) / (2 * DB_PER_NEPER)).astype(np.float32)[:, None, None, None]
        return self._synthesiser.synthesise_frames(log_gains, pulse_phase, f0_hz)

    def decode_frames(self, frames: Frames, speech_level_db: Array) -> Array:
        """Return the float32 samples that `frames`, which have the output's F0, complete.

        `speech_level_db` (frames,) is the level of the source's speech around each frame.
        """
        chunks = [slice(start, start + CHUNK_FRAME_COUNT) for start in range(0, len(frames.f0_hz), CHUNK_FRAME_COUNT)]
        blocks = [
            self._decode_chunk(frames.select_frames(chunk), SPEECH_LEVEL_DB - speech_level_db[chunk])
            for chunk in chunks
        ]
        samples = np.concatenate([np.zeros(0, np.float32), *blocks])
        output = samples[self._discard_count :]
        self._discard_count -= len(samples) - len(output)
        return output
