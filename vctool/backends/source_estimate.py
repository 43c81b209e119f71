"""What conversion knows about a whole recording: its speakers, the F0 of each, and whether it is a song."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from vctool.arrays import Array
from vctool.features.f0 import SEMITONE
from vctool.features.segments import Segment
from vctool.features.singing import detect_song
from vctool.features.types import Features, remove_reference_level
from vctool.speakers.diarisation import count_steps
from vctool.speakers.embedding import STEP_SECONDS

MAX_GLIDE_SEMITONES = 2.0  # between consecutive frames of one voiced run
# A voiced run stays with its diarised speaker unless another speaker's mean is this much nearer to its F0.
REASSIGNMENT_SEMITONES = 7.0


@dataclass(frozen=True)
class SourceSpeakerEstimate:
    """The natural-log F0 that conversion moves to the target's, and whether the speaker is not the model's source."""

    log_f0_mean: float
    is_mismatch: bool = False


def compute_median_log_f0(features: Features, default: float) -> float:
    """Return the median natural-log F0 of the active voiced frames, or `default` if there is none."""
    f0_hz = features.f0_hz[features.active_voiced]
    return float(np.median(np.log(f0_hz))) if len(f0_hz) else default


def _get_frame_speakers(speaker_indices: Array, features: Features) -> Array:
    """Return the (frames,) speakers of `features`, from the (steps,) `speaker_indices`."""
    steps = np.arange(len(features.f0_hz)) * features.analysis.frame_period_ms / 1000 // STEP_SECONDS
    return speaker_indices.take(steps.astype(int), mode="clip")


@dataclass(frozen=True)
class SourceEstimate:
    """The voices of a recording.

    Attributes:
        speakers: The estimate for each speaker. A song has one, whoever sings.
        speaker_indices: (steps,) index in `speakers` for each step of diarisation. The last continues to the end.
        is_song: Whether all of it is treated as singing. With None, only the passages with held notes are.
    """

    speakers: tuple[SourceSpeakerEstimate, ...]
    speaker_indices: Array
    is_song: bool | None = None

    @classmethod
    def from_speaker(cls, speaker: SourceSpeakerEstimate, is_song: bool | None = None) -> Self:
        """Return the estimate for a recording of one speaker."""
        return cls((speaker,), np.zeros(1, int), is_song)

    @classmethod
    def measure(
        cls,
        features: Features,
        speaker_indices: Array,
        estimate_speaker: Callable[[Features], SourceSpeakerEstimate],
        is_song: bool | None,
    ) -> Self:
        """Estimate each speaker of `features`, which are a whole recording or excerpts from throughout it.

        Args:
            features: The analysed speech.
            speaker_indices: Its (steps,) diarisation.
            estimate_speaker: The back-end's estimate from the frames of one speaker.
            is_song: The setting `conversion.song`.
        """
        if is_song is None and detect_song(features):
            is_song = True
        whole_estimate = estimate_speaker(features)
        if is_song or not speaker_indices.any():
            return cls.from_speaker(whole_estimate, is_song)
        frame_speakers = _get_frame_speakers(speaker_indices, features)
        speakers = []
        for speaker_index in range(speaker_indices.max() + 1):
            # Levels are relative to this speaker's own, as one may be much quieter than another.
            own_features = remove_reference_level(features.select_frames(frame_speakers == speaker_index))
            log_f0_mean = compute_median_log_f0(own_features, whole_estimate.log_f0_mean)
            speakers.append(replace(estimate_speaker(own_features), log_f0_mean=log_f0_mean))
        return cls(tuple(speakers), speaker_indices, is_song)

    def select_segment(self, segment: Segment) -> Self:
        """Return the estimate for one `segment` of the recording."""
        steps = count_steps(segment.start / segment.rate) + np.arange(count_steps(segment.content.seconds) + 1)
        return replace(self, speaker_indices=self.speaker_indices.take(steps, mode="clip"))

    def compute_log_f0_means(self, features: Features) -> Array:
        """Return the (frames,) `log_f0_mean` of the speaker of each frame. It never changes within a voiced run."""
        means = np.array([speaker.log_f0_mean for speaker in self.speakers])
        frame_speakers = _get_frame_speakers(self.speaker_indices, features)
        voiced_frames = np.flatnonzero(features.voiced)
        if len(means) == 1 or not len(voiced_frames):
            return means[frame_speakers]
        log_f0 = np.log(features.f0_hz[voiced_frames])
        is_break = (np.diff(voiced_frames) > 1) | (np.abs(np.diff(log_f0)) > MAX_GLIDE_SEMITONES * SEMITONE)
        voiced_means = np.empty(len(voiced_frames))
        for start, stop in pairwise([0, *np.flatnonzero(is_break) + 1, len(voiced_frames)]):
            shares = np.bincount(frame_speakers[voiced_frames[start:stop]], minlength=len(means)) / (stop - start)
            distances = np.abs(np.median(log_f0[start:stop]) - means) / SEMITONE
            voiced_means[start:stop] = means[(distances - REASSIGNMENT_SEMITONES * shares).argmin()]
        # Unvoiced frames are interpolated as the log F0 is, so that the difference of the two stays continuous.
        return np.interp(np.arange(len(frame_speakers)), voiced_frames, voiced_means)
