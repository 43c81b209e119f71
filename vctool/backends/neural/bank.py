"""The bank: the target's frames, which a model stores and the decoder retrieves by content."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from vctool.arrays import Array, normalise_rows, require_shape, select_even_indices
from vctool.backends.neural.encoder import Frames, concatenate_frames, encode_audio
from vctool.backends.neural.framing import build_mel_interpolation, compute_log_band_power
from vctool.backends.neural.upper_band import count_upper_bands, measure_upper_band
from vctool.features.types import Features
from vctool.pretrained.network_constants import (
    ACOUSTIC_SIZE,
    BANK_STRIDE,
    CONTENT_SIZE,
    CONTEXT_OFFSETS,
    MEL_COUNT,
    NEIGHBOUR_COUNT,
    REFERENCE_F0_HZ,
    SPEECH_LEVEL_DB,
)
from vctool.pretrained.voice_networks import Network
from vctool.runtime.threads import thread_map
from vctool.synthesis.vocoder import get_waveform


@dataclass(frozen=True)
class BankOptions:
    """Tuned values of the selection and the search of keys.

    Attributes:
        max_key_count: The size of the largest banks in pretraining. It bounds the cost of a search.
        max_encoded_seconds: Recordings beyond this duration are sampled, as most of their keys would be dropped.
        pause_level_db: Frames under this level, relative to the speech level, are pauses.
        max_pause_ratio: The maximum number of keys in pauses over the number in speech.
        muted_level_db: Frames under this level were muted, as music or as digital silence, and are never keys.
        group_size: The number of keys whose maximum similarity stands for them in a search's first pass.
    """

    max_key_count: int = 8192
    max_encoded_seconds: float = 400
    pause_level_db: float = -28
    max_pause_ratio: float = 0.2
    muted_level_db: float = -100
    group_size: int = 16


OPTIONS = BankOptions()


class Embeddings(NamedTuple):
    """The bank network's outputs: (keys, entry size) `entries`, and the (speaker size,) `speaker`."""

    entries: Array
    speaker: Array


def _encode_recording(features: Features) -> Frames:
    """Return the frames of `features` at a speech level of SPEECH_LEVEL_DB. Muted frames have a level of -inf."""
    frames = encode_audio(get_waveform(features), features.speech_db)
    gain_db = np.float32(SPEECH_LEVEL_DB - features.speech_db)
    positions = np.linspace(0, len(features.power_db) - 1, len(frames.level_db))
    power_db = features.power_db[positions.astype(int)]
    level_db = np.where(power_db > features.speech_db + OPTIONS.muted_level_db, frames.level_db + gain_db, -np.inf)
    return frames._replace(power=frames.power * 10 ** (gain_db / 10), level_db=level_db)


def _select_key_indices(frames: Frames) -> Array:
    """Return evenly spaced frame indices with few pauses, in an order that does not reveal the order of the words."""
    indices = np.arange(0, len(frames.level_db), BANK_STRIDE)
    indices = indices[np.isfinite(frames.level_db[indices])]
    is_pause = frames.level_db[indices] < SPEECH_LEVEL_DB + OPTIONS.pause_level_db
    pauses = indices[is_pause]
    pauses = pauses[select_even_indices(len(pauses), round(OPTIONS.max_pause_ratio * np.sum(~is_pause)))]
    indices = np.union1d(indices[~is_pause], pauses)
    indices = indices[select_even_indices(len(indices), OPTIONS.max_key_count)]
    return indices[np.argsort(frames.content[indices, -1], kind="stable")]


@dataclass
class Bank:
    """Measurements of the target's speech. Only the space of `content` depends on the networks.

    Attributes:
        content: (keys, CONTENT_SIZE) content vectors.
        acoustics: (keys, len(CONTEXT_OFFSETS), ACOUSTIC_SIZE) log-mel spectrum, voicing and F0 around each key.
        upper_band: (keys, bands) result of `measure_upper_band`. None if the target has nothing above 8 kHz.
    """

    content: Array
    acoustics: Array
    upper_band: Array | None

    def __post_init__(self) -> None:
        require_shape("the bank's content", self.content, max(len(self.content), NEIGHBOUR_COUNT), CONTENT_SIZE)
        require_shape("the bank's acoustics", self.acoustics, len(self.content), len(CONTEXT_OFFSETS), ACOUSTIC_SIZE)
        if self.upper_band is not None:
            require_shape("the bank's upper band", self.upper_band, len(self.content), None)

    @classmethod
    def from_recordings(cls, recordings: Sequence[Features], bandwidth_hz: float) -> Self | None:
        """Return the bank of `recordings`, which have `bandwidth_hz`, or None if they contain too little speech."""
        ratio = OPTIONS.max_encoded_seconds / sum(features.seconds for features in recordings)
        selected = [
            recordings[index] for index in select_even_indices(len(recordings), 1 + int(ratio * len(recordings)))
        ]
        frames = concatenate_frames(thread_map(_encode_recording, selected))
        indices = _select_key_indices(frames)
        if len(indices) < NEIGHBOUR_COUNT:
            return None
        log_mel = compute_log_band_power(frames.power, build_mel_interpolation(MEL_COUNT))
        acoustics = np.column_stack([log_mel, frames.voicing, np.log2(frames.f0_hz / REFERENCE_F0_HZ)])
        context_indices = np.clip(indices[:, None] + CONTEXT_OFFSETS, 0, len(acoustics) - 1)
        band_count = count_upper_bands(bandwidth_hz)
        return cls(
            frames.content[indices].astype(np.float16),
            acoustics[context_indices].astype(np.float16),
            measure_upper_band(frames.power[indices], band_count).astype(np.float16) if band_count else None,
        )

    @cached_property
    def embeddings(self) -> Embeddings:
        """The keys as the installed weights embed them."""
        inputs = {"context": self.acoustics.astype(np.float32), "content": self.content.astype(np.float32)}
        return Embeddings(*Network("bank").compute_outputs(**inputs))

    @cached_property
    def _unit_keys(self) -> Array:
        return normalise_rows(self.content.astype(np.float32)).T.copy()

    @cached_property
    def median_log_f0(self) -> float:
        """The natural log of the median F0 of the voiced keys, or of all keys if none is voiced."""
        voicing, octaves = self.acoustics[:, CONTEXT_OFFSETS.index(0), MEL_COUNT:].astype(float).T
        return float(np.log(REFERENCE_F0_HZ * 2 ** np.median(octaves[voicing >= min(0.5, voicing.max())])))

    def find_neighbours(self, content: Array) -> tuple[Array, Array]:
        """Return the (frames, NEIGHBOUR_COUNT) cosine similarities, in descending order, and the keys' indices.

        The search is exact: the nearest keys are in the groups with the highest maxima.
        """
        key_count = len(self.content)
        group_size = min(OPTIONS.group_size, key_count // NEIGHBOUR_COUNT)
        group_count = -(-key_count // group_size)
        similarities = np.empty((len(content), group_size * group_count), np.float32)
        similarities[:, key_count:] = -2
        np.matmul(normalise_rows(content), self._unit_keys, out=similarities[:, :key_count])
        maxima = similarities.reshape(len(content), group_size, group_count).max(axis=1)
        groups = np.argpartition(maxima, -NEIGHBOUR_COUNT, axis=1)[:, -NEIGHBOUR_COUNT:]
        candidates = (groups[:, :, None] + group_count * np.arange(group_size)).reshape(len(content), -1)
        rows = np.arange(len(content))[:, None]
        indices = candidates[rows, np.argsort(-similarities[rows, candidates], axis=1)[:, :NEIGHBOUR_COUNT]]
        return similarities[rows, indices], indices
