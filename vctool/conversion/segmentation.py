"""Splitting a recording into conversion tasks, each with the speaker estimate and level of the whole recording."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio, compute_audio_level_db, fix_length
from vctool.backends.source_estimate import SourceEstimate
from vctool.conversion.pipeline import convert_segment, estimate_source, estimate_whole_source, extract_source_features
from vctool.conversion.plan import FeaturePlan, WaveformPlan
from vctool.conversion.recording_summary import summarise_recording
from vctool.conversion.source_estimation import estimate_recording
from vctool.conversion.tasks import AuxiliaryInputs, SegmentProcessor, SegmentTask
from vctool.conversion.waveform_pipeline import convert_waveform_segment
from vctool.dsp.decibels import compute_speech_level_db
from vctool.errors import VctoolError
from vctool.features.bandwidth import resample_features
from vctool.features.segments import AudioSource, Segment, iterate_blocks, split_blocks, split_features
from vctool.features.types import Features
from vctool.synthesis.vocoder import get_waveform

MAX_ALIGNED_SECONDS = 60  # of a recording that is time-aligned with another in one piece


def create_segment_processor(plan: FeaturePlan | WaveformPlan) -> SegmentProcessor:
    """Return the processor that converts recordings under `plan`."""
    context = plan.context
    request = plan.model, context.route, context.options, context.profile_overrides
    if isinstance(plan, WaveformPlan):
        return SegmentProcessor(
            partial(_create_waveform_plan_tasks, plan),
            partial(convert_waveform_segment, plan),
            (*request, plan.outputs_features, plan.converter),
        )
    return SegmentProcessor(
        partial(_create_feature_plan_tasks, plan), partial(convert_segment, plan), (*request, plan.synthesiser is None)
    )


def _create_waveform_plan_tasks(
    plan: WaveformPlan, recording: AudioSource | Features, auxiliary: AuxiliaryInputs
) -> Iterator[SegmentTask]:
    if isinstance(recording, Features):
        samples = fix_length(get_waveform(recording).resample_to(recording.recording_rate), recording.recording_samples)
        audio = Audio(samples.astype(np.float32), recording.recording_rate)
        recording = AudioSource(partial(iterate_blocks, audio), audio.rate)
    keeps_music = plan.context.options.keep_music and not plan.outputs_features
    return _create_audio_tasks(recording, auxiliary, keeps_music, plan.converter.estimate_source)


def _create_feature_plan_tasks(
    plan: FeaturePlan, recording: AudioSource | Features, auxiliary: AuxiliaryInputs
) -> Iterator[SegmentTask]:
    if isinstance(recording, Features):
        return _create_feature_tasks(plan, recording, auxiliary)

    def estimate_excerpts(excerpts: Audio, speaker_indices: Array) -> SourceEstimate:
        return estimate_source(plan, extract_source_features(plan, excerpts), speaker_indices)

    keeps_music = (
        plan.context.options.keep_music and plan.requirements.is_natural_speech and plan.synthesiser is not None
    )
    return _create_audio_tasks(recording, auxiliary, keeps_music, estimate_excerpts)


def check_aligned_duration(seconds: float, name: str) -> None:
    """Raise VctoolError if the recording `name` is too long to be time-aligned in one piece."""
    if seconds > MAX_ALIGNED_SECONDS:
        raise VctoolError(f"{name}: utterances can be aligned only up to {MAX_ALIGNED_SECONDS} s; split it")


def _create_feature_tasks(plan: FeaturePlan, recording: Features, auxiliary: AuxiliaryInputs) -> Iterator[SegmentTask]:
    if auxiliary.needs_alignment:
        check_aligned_duration(recording.seconds, "the source")
        yield SegmentTask(Segment(recording), auxiliary)
        return
    estimate = estimate_whole_source(plan, recording, resample_features(recording, plan.context.analysis))
    level_db = recording.speech_db
    for segment in split_features(recording):
        level_offset_db = level_db - compute_speech_level_db(segment.features.power_db)
        yield SegmentTask(segment, auxiliary, estimate.select_segment(segment), level_offset_db)


def _create_audio_tasks(
    recording: AudioSource,
    auxiliary: AuxiliaryInputs,
    keeps_music: bool,
    estimate_excerpts: Callable[[Audio, Array], SourceEstimate],
) -> Iterator[SegmentTask]:
    """Yield the tasks of `recording` in order. There is one if it must be aligned with an `auxiliary` utterance."""
    summary = summarise_recording(recording, find_music=keeps_music)
    music_warnings = tuple(
        f"music from {start:.1f} s to {stop:.1f} s is left as it is, with any voice under it"
        for start, stop in summary.music_spans
    )
    estimate = None
    for segment in _split_audio(recording, summary.music_spans, auxiliary):
        if summary.is_music(segment.start / recording.rate + segment.audio.seconds / 2):
            yield SegmentTask(replace(segment, notes=music_warnings), is_music=True)
        elif segment.start == segment.tail == 0 and not summary.music_spans:
            yield SegmentTask(segment, auxiliary)
        else:
            estimate = estimate or estimate_recording(recording, summary.music_spans, estimate_excerpts)
            level_offset_db = summary.level_db - compute_audio_level_db(segment.audio)
            yield SegmentTask(segment, auxiliary, estimate.select_segment(segment), level_offset_db)


def _split_audio(
    recording: AudioSource, music_spans: list[tuple[float, float]], auxiliary: AuxiliaryInputs
) -> Iterator[Segment]:
    """Yield segments that also end at each boundary of `music_spans` (start and stop, in seconds)."""
    if not auxiliary.needs_alignment:
        boundaries = [round(seconds * recording.rate) for span in music_spans for seconds in span]
        yield from split_blocks(recording.blocks(), recording.rate, boundaries)
        return
    samples = np.zeros(0, np.float32)
    for block in recording.blocks():
        samples = np.concatenate([samples, block])
        check_aligned_duration(len(samples) / recording.rate, "the source")
    if music_spans:
        start, stop = music_spans[0]
        raise VctoolError(
            f"conversion.keep_music=true cannot keep the music from {start:.1f} s to {stop:.1f} s, because the whole "
            "recording is aligned with another utterance; remove the music or the setting"
        )
    yield Segment(Audio(samples, recording.rate))
