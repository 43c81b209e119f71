"""Converting samples as they arrive."""

import logging

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from vctool.arrays import Array
from vctool.audio.waveform import validate_samples
from vctool.backends.mapping import MappingContext, StreamProcessor
from vctool.config.loader import Settings
from vctool.config.schema import ConversionConfig
from vctool.conversion.model import Model
from vctool.conversion.plan import create_conversion_plan
from vctool.conversion.segmentation import create_segment_processor
from vctool.errors import UsageError
from vctool.features.causal_analysis import get_hop_length
from vctool.streaming.phrases import PhraseStreamProcessor

log = logging.getLogger(__name__)
SAMPLE_RATE_LIMITS = 8000, 192000
LATENCY_TOLERANCE = 1.02  # a hop is a whole number of samples
LIVE_SETTINGS = "semitones", "strength", "keep_pitch", "latency_ms"


def _reject_offline_options(context: MappingContext) -> None:
    """Raise UsageError for a setting that differs from the model's default and has no effect hop by hop."""
    model_defaults = context.training.settings["conversion"]
    for name, value in msgspec.structs.asdict(context.options).items():
        if name not in LIVE_SETTINGS and value != model_defaults.get(name, getattr(ConversionConfig(), name)):
            raise UsageError(f"conversion.{name}={value} needs --by-phrase")


class Stream:
    """Converts mono samples at `rate` Hz, in blocks of any size. The result does not depend on the block sizes.

    The output is aligned with the input: output sample n corresponds to input sample n. It is returned at most `delay`
    seconds of input later, which includes a hop of 10 ms. `by_phrase` waits for each pause, and converts at offline
    quality. `model`, `config`, `source` and `target` are as for `convert_samples`.
    """

    def __init__(
        self,
        model: Model,
        rate: int,
        *,
        config: Settings = None,
        by_phrase: bool = False,
        source: str | None = None,
        target: str | dict[str, float] | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise UsageError(f"model must come from vctool.load_model, but its type is {type(model).__name__}")
        if not SAMPLE_RATE_LIMITS[0] <= rate <= SAMPLE_RATE_LIMITS[1]:
            raise UsageError(f"a stream runs at {SAMPLE_RATE_LIMITS[0]} to {SAMPLE_RATE_LIMITS[1]} Hz, not {rate}")
        plan = create_conversion_plan(model, config, source, target)
        if not by_phrase and (limitation := model.parameters.get_stream_limitation(plan.context)):
            log.warning("converting at each pause: %s", limitation)
            by_phrase = True
        if plan.context.options.match_tempo:
            raise UsageError("conversion.match_tempo changes the length, so a stream cannot use it")
        self.rate = int(rate)
        self.by_phrase = by_phrase
        self._processor: StreamProcessor
        if by_phrase:
            self._processor = PhraseStreamProcessor(create_segment_processor(plan), self.rate)
        else:
            _reject_offline_options(plan.context)
            self._processor = model.parameters.create_stream_processor(plan.context, self.rate)
        self.delay: float = self._processor.delay_seconds
        latency_ms = plan.context.options.latency_ms
        if latency_ms and self.delay > LATENCY_TOLERANCE * latency_ms / 1000:
            raise UsageError(
                f"--latency {latency_ms:g} cannot be met: this stream's delay is {1000 * self.delay:.0f} ms"
            )
        self._buffer = np.zeros(0, np.float32)  # less than a hop of input
        self._pending_sample_count = 0  # input samples whose output has not been returned
        self._is_flushed = False

    def process(self, samples: ArrayLike) -> Array:
        """Take (samples,) of input, and return the float32 output that is ready, which may be longer or shorter."""
        if self._is_flushed:
            raise UsageError("this stream was flushed; create a new one")
        block = validate_samples(np.asarray(samples), max_dimension_count=1)
        hop_length = get_hop_length(self.rate)
        buffer = np.concatenate([self._buffer, block])
        output_blocks = [
            self._processor.process_hop(buffer[start : start + hop_length])
            for start in range(0, len(buffer) - hop_length + 1, hop_length)
        ]
        self._buffer = buffer[len(output_blocks) * hop_length :]
        self._pending_sample_count += len(block) - sum(map(len, output_blocks))
        return np.concatenate([block[:0], *output_blocks])

    def flush(self) -> Array:
        """End the stream, and return the remaining output. The total output then has the input's length."""
        pending_sample_count = self._pending_sample_count
        last_block = self.process(np.zeros(-len(self._buffer) % get_hop_length(self.rate), np.float32))
        self._is_flushed = True
        return np.concatenate([last_block, self._processor.flush()])[:pending_sample_count]
