"""Converting one segment through features: analyse, map, adjust, synthesise."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vctool.alignment.iterative_dtw import find_matching_positions
from vctool.arrays import Array
from vctool.audio.waveform import Audio, limit_peaks
from vctool.backends.mapping import MappedSegment, SourceSegment, apply_controls
from vctool.backends.source_estimate import SourceEstimate
from vctool.backends.source_notes import describe_song_shift, list_input_warnings, list_speaker_warnings
from vctool.conversion.plan import FeaturePlan
from vctool.conversion.tasks import SegmentTask
from vctool.dsp.decibels import compute_speech_level_db
from vctool.dsp.trajectory import interpolate_frames
from vctool.errors import VctoolError
from vctool.features.analysis import analyse_audio
from vctool.features.bandwidth import extract_upper_band, resample_features
from vctool.features.f0 import interpolate_f0_contour, interpolate_log_f0
from vctool.features.segments import Segment
from vctool.features.types import (
    Features,
    Profile,
    SegmentFeatures,
    compute_stretch_positions,
    remove_reference_level,
    stretch_features,
)
from vctool.speakers.diarisation import diarise_audio
from vctool.speakers.profile import matches_profile, override_feature_profile
from vctool.synthesis.vocoder import get_waveform


class TargetSegment(NamedTuple):
    """The features to synthesise, and their (frames, dimensions) content embeddings if the mapper has any."""

    features: Features
    embeddings: Array | None


def convert_segment(plan: FeaturePlan, task: SegmentTask) -> Segment:
    """Return the converted audio or features of `task`, at its position in the output."""
    if task.is_music:
        return task.segment
    source = analyse_source(plan, task)
    mapped = plan.mapper.map_segment(source)
    target = adjust_target(plan, task, mapped, source)
    output = synthesise_output(plan, task, target, source)
    return replace(task.segment.replace_content(output, plan.duration_ratio), notes=_list_notes(plan, task, source))


def extract_source_features(plan: FeaturePlan, content: Audio | Features) -> Features:
    """Return the source's `content` as features at the model's analysis settings, measuring only what `plan` uses."""
    context = plan.context
    requirements = plan.requirements
    if not context.profile_overrides.electrolarynx and not matches_profile(content, requirements.profile):
        raise VctoolError(
            f"this is a natural voice, and the model is for {context.source_speaker.name}: {requirements.profile}"
        )
    output_needs_excitation = plan.synthesiser is None or plan.synthesiser.needs_excitation
    features = _extract_features(
        plan,
        content,
        requirements.profile,
        keep_envelope=requirements.needs_envelope,
        excitation=requirements.needs_excitation and output_needs_excitation,
        detail=context.options.keep_pitch,  # a converted F0 contour is smoothed
    )
    return override_feature_profile(features, context.profile_overrides)


def estimate_source(plan: FeaturePlan, features: Features, speaker_indices: Array) -> SourceEstimate:
    """Estimate the voices of `features`, a recording or excerpts of one, from their (steps,) diarisation."""
    if not plan.requirements.is_natural_speech:
        return SourceEstimate.from_speaker(plan.mapper.estimate_source_speaker(features), is_song=False)
    return SourceEstimate.measure(
        features, speaker_indices, plan.mapper.estimate_source_speaker, plan.context.options.song
    )


def estimate_whole_source(plan: FeaturePlan, content: Audio | Features, features: Features) -> SourceEstimate:
    """Diarise the whole recording `content`, and estimate its voices from its analysed `features`."""
    if not plan.requirements.is_natural_speech:  # it has one speaker, so diarisation would be discarded
        return estimate_source(plan, features, np.zeros(1, int))
    audio = content if isinstance(content, Audio) else get_waveform(content)
    return estimate_source(plan, features, diarise_audio(audio).speaker_indices)


def analyse_source(plan: FeaturePlan, task: SegmentTask) -> SourceSegment:
    """Analyse the segment and its parallel utterances. Levels are relative to the whole recording's speech."""
    content = task.segment.content
    features = extract_source_features(plan, content)
    features = SegmentFeatures.from_features(
        features, compute_speech_level_db(features.power_db) + task.level_offset_db
    )
    return SourceSegment(
        features=features,
        estimate=task.estimate or estimate_whole_source(plan, content, features),
        audio=content if isinstance(content, Audio) else None,
        parallel_utterances={
            index: _extract_features(plan, utterance, plan.context.speakers[index].profile)
            for index, utterance in task.auxiliary.parallel_utterances.items()
        },
    )


def transfer_prosody(converted: Features, reference: Features, frame_positions: Array) -> Features:
    """Return the spectra and speech level of `converted` with the timing, F0, aperiodicity and energy of `reference`.

    `frame_positions` (reference frames,) has the fractional frame index in `converted` of each frame of `reference`.
    """
    gain_db = np.float32(compute_speech_level_db(converted.power_db) - compute_speech_level_db(reference.power_db))
    return replace(
        reference.replace_mcep(
            interpolate_frames(converted.mcep_without_c0, frame_positions), reference.power_db + gain_db
        ),
        recording_rate=converted.recording_rate,
        recording_samples=round(reference.seconds * converted.recording_rate),
    )


def adjust_target(plan: FeaturePlan, task: SegmentTask, mapped: MappedSegment, source: SourceSegment) -> TargetSegment:
    """Apply the controls, then the requested F0 contour or a song's melody, then the prosody reference or the tempo."""
    auxiliary = task.auxiliary
    features = apply_controls(plan.context, mapped)
    if task.f0_contour is not None:
        f0_hz = interpolate_f0_contour(task.f0_contour, features) * plan.context.controls.f0_ratio
        features = replace(features, f0_hz=f0_hz * features.voiced)
    elif source.estimate.is_song:
        log_f0_mean = source.estimate.speakers[0].log_f0_mean
        melody_hz = np.exp(interpolate_log_f0(source.features.f0_hz, log_f0_mean)) * features.voiced
        f0_hz = plan.context.controls.transpose_song(melody_hz, plan.context.output_pitch.log_mean - log_f0_mean)
        features = replace(features, f0_hz=f0_hz.astype(np.float32))
    if auxiliary.prosody_reference is not None:
        reference = _extract_features(plan, auxiliary.prosody_reference, features.profile)
        frame_positions = find_matching_positions(features, reference)
        features = transfer_prosody(features, reference, frame_positions)
    elif plan.duration_ratio != 1:
        frame_positions = compute_stretch_positions(len(features.f0_hz), plan.duration_ratio)
        features = stretch_features(features, plan.duration_ratio)
    else:
        return TargetSegment(features, mapped.embeddings)
    embeddings = None if mapped.embeddings is None else mapped.embeddings[frame_positions.round().astype(int)]
    return TargetSegment(features, embeddings)


def synthesise_output(
    plan: FeaturePlan, task: SegmentTask, target: TargetSegment, source: SourceSegment
) -> Audio | Features:
    """Return `target` as peak-limited audio at the recording's rate, or as features if `plan` has no synthesiser."""
    if plan.synthesiser is None:
        return remove_reference_level(target.features)
    audio = plan.synthesiser.synthesise_audio(target.features, source, target.embeddings)
    has_source_timing = plan.duration_ratio == 1 and task.auxiliary.prosody_reference is None
    has_upper_band = audio.rate > plan.context.analysis.sample_rate
    if source.audio and has_source_timing and has_upper_band and plan.requirements.keeps_upper_band:
        audio.samples += extract_upper_band(source.audio, source.features, target.features)
    return limit_peaks(audio)


def _extract_features(
    plan: FeaturePlan, content: Audio | Features, profile: Profile, **analysis_options: bool
) -> Features:
    if isinstance(content, Features):
        return resample_features(content, plan.context.analysis)
    return analyse_audio(content, plan.context.analysis, profile, **analysis_options)


def _list_notes(plan: FeaturePlan, task: SegmentTask, source: SourceSegment) -> tuple[str, ...]:
    if not plan.requirements.is_natural_speech:
        return ()
    context = plan.context
    notes = list_input_warnings(source.audio, source.features)
    if not plan.model.parameters.is_speaker_independent:
        notes += list_speaker_warnings(source.estimate, context.source_speaker.name)
    if source.estimate.is_song and task.f0_contour is None and task.auxiliary.prosody_reference is None:
        notes.append(describe_song_shift(source.estimate, context.controls, context.output_pitch.log_mean))
    return tuple(notes)
