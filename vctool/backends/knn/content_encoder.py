"""Phonetic content embeddings from Whisper's encoder, and their projection to the target's principal subspace."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vctool.arrays import Array, compute_principal_axes, normalise_rows, require_shape, select_even_indices
from vctool.audio.waveform import Audio, fix_length
from vctool.dsp.trajectory import interpolate_frames
from vctool.errors import VctoolError
from vctool.features.segments import find_split_points
from vctool.features.types import Features
from vctool.pretrained import whisper
from vctool.synthesis.vocoder import get_waveform

CHUNK_SECONDS = 2.5, 6.0  # the range of a sentence, so that long and short recordings are encoded alike
MARGIN_STEPS = 15  # of context on each side of a chunk
LEVEL_DB = -24.0  # speech level of the encoder's input
AXIS_COUNT = 128
MAX_ROW_COUNT = 8000  # that the projection is fitted to


@dataclass(frozen=True)
class ContentEncoder:
    """The `layers` of the Whisper encoder in `repository`, and the `digest` of the weights that a model used."""

    repository: str
    layers: tuple[int, ...]
    digest: str  # of the weights

    @classmethod
    def from_repository(cls, repository: str, layers: tuple[int, ...]) -> ContentEncoder:
        """Load the weights, downloading them if necessary, and record their digest."""
        return cls(repository, layers, whisper.load_encoder(repository, layers).digest)

    def load_encoder(self) -> whisper.Encoder:
        """Return the cached encoder. Raise VctoolError if its weights do not match `digest`."""
        encoder = whisper.load_encoder(self.repository, self.layers)
        if encoder.digest != self.digest:
            raise VctoolError(
                f"these weights of {self.repository} ({encoder.digest[:12]}) are not those that the model was "
                f"trained with ({self.digest[:12]}); use those, or train again"
            )
        return encoder

    def encode_utterance(self, features: Features, audio: Audio | None = None) -> Array:
        """Return (steps, dimensions) float16 layer outputs, every whisper.STEP_MS, for `audio` or else `features`."""
        hop_length = whisper.RATE * whisper.STEP_MS // 1000
        steps_per_second = 1000 // whisper.STEP_MS
        step_count = int(features.seconds * steps_per_second) + 2
        samples = (audio or get_waveform(features)).resample_to(whisper.RATE)
        gain = 10 ** ((LEVEL_DB - features.speech_db) / 20)
        samples = fix_length(samples - samples.mean(), step_count * hop_length) * gain
        split_points = find_split_points(
            np.square(samples).reshape(step_count, hop_length).mean(axis=1), steps_per_second, *CHUNK_SECONDS
        )
        rows = []
        encoder = self.load_encoder()
        for start, stop in pairwise([*split_points, step_count]):
            first = max(0, start - MARGIN_STEPS)
            encodings = encoder.encode_samples(samples[first * hop_length : (stop + MARGIN_STEPS) * hop_length])
            rows.append(encodings[start - first : stop - first])
        return np.vstack(rows).astype(np.float16)


@dataclass
class ContentSpace:
    """A projection of encoder outputs, by their (dimensions,) `mean` and the (dimensions, axes) `axes`."""

    mean: Array
    axes: Array

    def __post_init__(self) -> None:
        require_shape("content axes", self.axes, None, None)
        require_shape("content mean", self.mean, len(self.axes))

    @classmethod
    def fit(cls, encodings: list[Array]) -> ContentSpace:
        """Fit principal axes to the standardised rows of the target's `encodings`."""
        ratio = MAX_ROW_COUNT / sum(map(len, encodings))
        rows = np.vstack(
            [encoding[select_even_indices(len(encoding), 1 + int(ratio * len(encoding)))] for encoding in encodings]
        )
        rows = rows.astype(np.float32)
        deviation = rows.std(axis=0) + 1e-3
        return cls(rows.mean(axis=0), compute_principal_axes(rows / deviation, AXIS_COUNT) / deviation[:, None])

    def project_encodings(self, encodings: Array, features: Features) -> Array:
        """Return (frames, axes) unit vectors: the (steps, dimensions) `encodings` at the frames of `features`."""
        positions = np.arange(len(features.f0_hz)) * features.analysis.frame_period_ms / whisper.STEP_MS
        return normalise_rows(interpolate_frames((encodings - self.mean) @ self.axes, positions))
