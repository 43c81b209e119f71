"""A parallel corpus: the speakers, their utterances of each sentence, and the alignment paths between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vctool.arrays import Array
from vctool.config.schema import AlignmentConfig
from vctool.dsp.dtw import compute_frame_positions
from vctool.features.types import Analysis, Features
from vctool.speakers.statistics import Speaker

FrameExtractor = Callable[[Features], Array]  # returns a (frames, dimensions) array


@dataclass
class Pair:
    """Two utterances and their (2, steps) alignment `path`: frame indices in `source`, then in `target`."""

    source: Features
    target: Features
    path: Array


@dataclass
class ParallelUtterance:
    """The recordings of one sentence.

    Attributes:
        name: The sentence's name.
        readings: Each speaker's features, or None if they did not record it. The target's are last.
        paths: For each source, the (2, steps) alignment path to the target, or None.
    """

    name: str
    readings: list[Features | None]
    paths: list[Array | None]

    @classmethod
    def from_target(cls, name: str, target: Features, source_count: int) -> ParallelUtterance:
        """Return an utterance with only the `target`'s features, and empty entries for `source_count` sources."""
        return cls(name, [*[None] * source_count, target], [None] * source_count)

    def add(self, source: int, pair: Pair) -> None:
        """Store the source features and the path of `pair` as those of the speaker with index `source`."""
        self.readings[source] = pair.source
        self.paths[source] = pair.path

    @property
    def target(self) -> Features:
        assert self.readings[-1] is not None
        return self.readings[-1]

    def get_matching_frames(self, speaker: int) -> Array:
        """Return the (target frames,) index of the frame of `speaker` that is aligned with each target frame."""
        frame_count = len(self.target.f0_hz)
        path = None if self.readings[speaker] is self.target else self.paths[speaker]
        if path is None or not path.size:
            return np.arange(frame_count)
        return compute_frame_positions(path, frame_count).round().astype(int)

    def get_coverage_mask(self, speaker: int) -> Array:
        """Return a (target frames,) mask of the frames that are aligned with a frame of `speaker`."""
        mask = np.zeros(len(self.target.f0_hz), bool)
        for path in self.paths if self.readings[speaker] is self.target else [self.paths[speaker]]:
            if path is not None:
                mask[path[1]] = True
        return mask

    def get_pair(self, source: int, target: int = -1) -> Pair | None:
        """Return the aligned pair of two speakers by index, or None if either has no recording.

        Two sources are aligned through their paths to the corpus's target.
        """
        source_features = self.readings[source]
        target_features = self.readings[target]
        if source_features is None or target_features is None:
            return None
        if target_features is self.target and (path := self.paths[source]) is not None:
            return Pair(source_features, target_features, path)
        frames = np.flatnonzero(self.get_coverage_mask(source) & self.get_coverage_mask(target))
        return Pair(
            source_features,
            target_features,
            np.array([self.get_matching_frames(source)[frames], self.get_matching_frames(target)[frames]]),
        )

    def restrict_paths(self, target_mask: Array) -> ParallelUtterance:
        """Return a copy whose paths have only the steps on the frames in the (target frames,) `target_mask`."""
        return replace(self, paths=[path if path is None else path[:, target_mask[path[1]]] for path in self.paths])


@dataclass
class ParallelCorpus:
    """The content of an alignment file.

    Attributes:
        analysis: The analysis settings of all features.
        speakers: The sources, then the target.
        sentences: The utterances of each sentence.
        seconds: Duration of the target's speech. It sets model sizes, so a cross-validation fold keeps the full value.
        unpaired: Whether the speakers read different sentences.
        settings: The alignment settings, or None if they were not recorded.
        other_speakers: Further speakers that the config of `align` named, and that the config of `train` may name.
    """

    analysis: Analysis
    speakers: list[Speaker]
    sentences: list[ParallelUtterance]
    seconds: float
    unpaired: bool = False
    settings: AlignmentConfig | None = None
    other_speakers: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for speaker in self.speakers:
            speaker.check_shapes(self.analysis.order)
        for sentence in self.sentences:
            if not len(sentence.readings) == len(sentence.paths) + 1 == len(self.speakers):
                raise ValueError(
                    f"{sentence.name} does not have an entry for each of the {len(self.speakers)} speakers"
                )

    @property
    def sources(self) -> range:
        """The indices of the source speakers."""
        return range(len(self.speakers) - 1)

    @property
    def regularisation_scale(self) -> float:
        """A factor on regularisation: about 1 for three sentences, and falling with the square root of the duration."""
        return min(1.3, float(np.sqrt(7.5 / self.seconds)))

    def _get_recordings(self, speaker: int) -> list[Features]:
        """Return each recording of `speaker` once. If any has its waveform, return only those that do."""
        named_recordings = [(entry.name, features) for entry in self.sentences if (features := entry.readings[speaker])]
        return list(
            dict([entry for entry in named_recordings if entry[1].sound is not None] or named_recordings).values()
        )

    def get_source_recordings(self) -> list[Features]:
        """Return the recordings of the first source."""
        return self._get_recordings(0)

    def get_target_recordings(self) -> list[Features]:
        """Return the recordings of the target."""
        return self._get_recordings(-1)

    def remove_waveforms(self) -> ParallelCorpus:
        """Return a copy without waveforms, so that a back-end cannot store one unintentionally."""
        sentences = [
            replace(utterance, readings=[features and replace(features, sound=None) for features in utterance.readings])
            for utterance in self.sentences
        ]
        return replace(self, sentences=sentences)

    def select_speaker_utterances(self, source: int) -> ParallelCorpus:
        """Return the sentences that the speaker with index `source` recorded, with `seconds` scaled to match."""
        sentences = [sentence for sentence in self.sentences if sentence.readings[source] is not None]
        return replace(
            self,
            sentences=sentences,
            seconds=self.seconds * (compute_speech_seconds(sentences) / compute_speech_seconds(self.sentences)),
        )

    def get_pairs(self, source: int, target: int = -1) -> list[Pair]:
        """Return the pairs of two speakers, by index, that have a non-empty path."""
        return [pair for sentence in self.sentences if (pair := sentence.get_pair(source, target)) and pair.path.size]


def compute_speech_seconds(sentences: Sequence[ParallelUtterance]) -> float:
    """Return the duration of the target's speech frames in `sentences`."""
    return float(
        sum(utterance.target.speech.sum() * utterance.target.analysis.frame_period_ms for utterance in sentences) / 1000
    )


def select_aligned_frames(pairs: Sequence[Pair], *, stride: int, max_row_count: int) -> list[Array]:
    """Return every `stride`th step of each path, with a larger stride if the total would exceed `max_row_count`."""
    stride = max(stride, -(-sum(pair.path.shape[1] for pair in pairs) // max_row_count))
    return [pair.path[:, ::stride] for pair in pairs]


def stack_aligned_frames(
    pairs: Sequence[Pair], inputs: FrameExtractor, outputs: FrameExtractor, *, stride: int = 1, max_row_count: int
) -> tuple[Array, Array]:
    """Return the (rows, dimensions) arrays `inputs(source)` and `outputs(target)` at the aligned frames of `pairs`.

    `stride` and `max_row_count` subsample the paths as in `select_aligned_frames`.
    """
    selected = zip(pairs, select_aligned_frames(pairs, stride=stride, max_row_count=max_row_count), strict=True)
    rows = [(inputs(pair.source)[frames[0]], outputs(pair.target)[frames[1]]) for pair, frames in selected]
    return np.concatenate([row[0] for row in rows]), np.concatenate([row[1] for row in rows])


def compute_duration_ratio(pairs: Sequence[Pair]) -> float:
    """Return the source's duration divided by the target's, each from the first to the last aligned frame."""
    source_frame_count, target_frame_count = np.sum([np.ptp(pair.path, axis=1) + 1 for pair in pairs], axis=0)
    return float(source_frame_count / target_frame_count)
