"""Converting one segment with a back-end that goes from samples to samples."""

from dataclasses import replace

from vctool.audio.waveform import compute_audio_level_db, limit_peaks
from vctool.backends.mapping import WaveformSegment
from vctool.conversion.plan import WaveformPlan
from vctool.conversion.tasks import SegmentTask
from vctool.features.analysis import analyse_audio
from vctool.features.segments import Segment


def convert_waveform_segment(plan: WaveformPlan, task: SegmentTask) -> Segment:
    """Return the converted audio of `task`, or its features, at its position in the output."""
    if task.is_music:
        return task.segment
    audio = task.segment.audio
    speech_level_db = compute_audio_level_db(audio) + task.level_offset_db
    source = WaveformSegment(audio, speech_level_db, task.estimate, task.f0_contour)
    converted, notes = plan.converter.convert_segment(source)
    output = limit_peaks(converted)
    if plan.outputs_features:
        output = analyse_audio(output, plan.context.analysis, plan.context.output_profile)
    return replace(task.segment.replace_content(output), notes=tuple(notes))
