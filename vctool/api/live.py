"""`live`: conversion between sound devices, or between pipes."""

import logging
from functools import partial

from vctool.api.references import resolve_model
from vctool.audio.reader import RawFormat
from vctool.batch.report import PathLike
from vctool.config.loader import Settings
from vctool.conversion.model import Model
from vctool.errors import UsageError
from vctool.runtime.threads import limit_blas_threads
from vctool.streaming.stream import Stream
from vctool.streaming.transports import PIPE_DTYPES, run_device_stream, run_pipe_stream

log = logging.getLogger(__name__)


def live(
    model: PathLike | Model,
    *,
    input: str | None = None,
    output: str | None = None,
    raw: RawFormat | None = None,
    config: Settings = None,
    by_phrase: bool = False,
    source: str | None = None,
    target: str | dict[str, float] | None = None,
) -> None:
    """Convert from the `input` device to the `output` device until interrupted.

    Each is a device's index or partial name, or None for the default. If both are "-", headerless samples in the format
    `raw` are converted from standard input to standard output. `model` is as for `convert`, and the other arguments are
    as for `Stream`.
    """
    if len({input == "-", output == "-", raw is not None}) > 1:
        raise UsageError("for a pipe, give all of --input -, --output - and --raw-rate; for devices, none")
    if raw and raw.encoding not in PIPE_DTYPES:
        raise UsageError(f"--raw-encoding {raw.encoding}: a live pipe supports only {', '.join(PIPE_DTYPES)}")
    loaded_model, _, training_report = resolve_model(model, config)
    for message in training_report.failures.values():
        log.warning("%s", message)
    create_stream = partial(Stream, loaded_model, config=config, by_phrase=by_phrase, source=source, target=target)
    with limit_blas_threads():
        if raw:
            run_pipe_stream(create_stream(raw.rate), raw.encoding)
        else:
            run_device_stream(create_stream, input, output)
