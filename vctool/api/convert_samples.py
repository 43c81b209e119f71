"""Conversion from an array to an array, in this process and without files."""

import io
import logging

import numpy as np
from numpy.typing import ArrayLike

from vctool.arrays import Array
from vctool.audio.channels import MultichannelSource
from vctool.audio.reader import check_sample_rate
from vctool.audio.waveform import validate_samples
from vctool.config.loader import Settings
from vctool.conversion.model import Model
from vctool.conversion.plan import create_conversion_plan, reject_incompatible_options
from vctool.conversion.routing import Channel, Selection, TrackRouter, validate_channel
from vctool.conversion.segmentation import create_segment_processor
from vctool.conversion.tasks import AuxiliaryInputs
from vctool.errors import UsageError
from vctool.features.segments import get_log_level
from vctool.runtime.threads import limit_blas_threads
from vctool.storage.f0_contours import validate_contour
from vctool.storage.speaker_segments import TimeRange, check_time_range, merge_ranges

log = logging.getLogger(__name__)


def convert_samples(
    model: Model,
    samples: ArrayLike,
    rate: int,
    *,
    config: Settings = None,
    source: str | None = None,
    target: str | dict[str, float] | None = None,
    contour: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    channel: Channel = None,
) -> Array:
    """Return the float32 output at `rate`, which equals what `convert` writes with float encoding.

    Its shape is (samples,), or that of `samples` if `segments` or `channel` is given.

    Args:
        model: The result of `load_model`.
        samples: (samples,) or (samples, channels), as floats with a full scale of 1, or as 8-, 16- or 32-bit integers.
        rate: The sample rate in Hz.
        config: As for `convert`.
        source: As for `convert`.
        target: As for `convert`.
        contour: (points, 2) rows of seconds and Hz for the output to follow.
        segments: (ranges, 2) rows of start and end in seconds. Only these are converted, and the rest is copied.
        channel: As for `convert`.
    """
    if not isinstance(model, Model):
        raise UsageError(f"model must come from vctool.load_model, but its type is {type(model).__name__}")
    plan = create_conversion_plan(model, config, source, target, has_f0_contour=contour is not None)
    check_sample_rate("the samples", rate)
    reject_incompatible_options(
        {
            "--segments": segments is not None,
            "--channel": channel is not None,
            "--match-tempo": plan.context.options.match_tempo,
            "--contour": contour is not None,
        }
    )
    selection = Selection(validate_channel(channel), None if segments is None else _parse_time_ranges(segments))
    scaled = validate_samples(np.asarray(samples))
    f0_contour = None if contour is None else np.array(validate_contour("the contour", _parse_contour_rows(contour)))
    output_shape = scaled.shape[1:] if selection.keeps_layout else ()
    if not len(scaled):
        return np.zeros((0, *output_shape), np.float32)
    router = TrackRouter(MultichannelSource.from_samples(scaled, int(rate)), selection, matches_loudness=True)
    processor = create_segment_processor(plan)
    with limit_blas_threads():
        results = list(
            map(processor.process_task, router.create_tasks(processor, AuxiliaryInputs(f0_contour=f0_contour)))
        )
        converted = np.concatenate(list(router.assemble_output(results, io.BytesIO)))
    for warning in dict.fromkeys([*(note for result in results for note in result.notes), *router.warnings]):
        log.log(get_log_level(warning), "the samples: %s", warning)
    return converted.reshape(-1, *output_shape)


def _parse_time_ranges(segments: ArrayLike) -> list[TimeRange]:
    rows = np.asarray(segments, float)
    if rows.size and rows.shape[1:] != (2,):
        raise UsageError(f"the segments: expected rows of (start, end) in seconds, but their shape is {rows.shape}")
    for start_seconds, end_seconds in rows:
        check_time_range("the segments", start_seconds, end_seconds)
    return merge_ranges((start, end) for start, end in rows.tolist() if end > start)


def _parse_contour_rows(contour: ArrayLike) -> list[tuple[float, float]]:
    rows = np.asarray(contour, float)
    if rows.shape[1:] != (2,):
        raise UsageError(f"the contour: expected rows of (seconds, Hz), but its shape is {rows.shape}")
    return [(seconds, f0_hz) for seconds, f0_hz in rows.tolist()]
