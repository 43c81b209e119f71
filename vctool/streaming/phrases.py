"""Converting a stream phrase by phrase, with the offline pipeline at each pause."""

import logging
from collections import deque
from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.conversion.tasks import SegmentProcessor
from vctool.features.causal_analysis import HOP_SECONDS, MIN_SPEECH_LEVEL_DB
from vctool.features.segments import get_log_level

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PhraseDetectionOptions:
    """Tuned values of the energy-based detection of phrases.

    Attributes:
        min_pause_seconds: The duration of silence that ends a phrase.
        lead_seconds: The input that is kept before a phrase's onset.
        max_phrase_seconds: The duration at which a phrase is converted without a pause.
        min_speech_level_db: The minimum power of a speech hop, relative to the phrase's level.
        min_snr_db: The minimum power of a speech hop, relative to the noise floor.
        initial_noise_floor_db: The noise floor before any input, relative to full scale.
        noise_floor_rise_db: The increase of the noise floor in each hop.
        sustain_hop_count: A shorter sound, such as a knock, does not set a phrase's level.
    """

    min_pause_seconds: float = 0.35
    lead_seconds: float = 0.2
    max_phrase_seconds: float = 15.0
    min_speech_level_db: float = -30.0
    min_snr_db: float = 9.0
    initial_noise_floor_db: float = -50.0
    noise_floor_rise_db: float = 0.02
    sustain_hop_count: int = 8


OPTIONS = PhraseDetectionOptions()


class PhraseStreamProcessor:
    """A `StreamProcessor` that passes each phrase to `processor`, and returns silence between phrases.

    A pause is detected against the level of the current phrase only, so a loud sound cannot mute later phrases.
    """

    delay_seconds = OPTIONS.max_phrase_seconds

    def __init__(self, processor: SegmentProcessor, sample_rate: int) -> None:
        self._processor = processor
        self._sample_rate = sample_rate
        self._level_db = MIN_SPEECH_LEVEL_DB
        self._noise_floor_db = OPTIONS.initial_noise_floor_db
        self._recent_powers_db: deque[float] = deque([-np.inf], OPTIONS.sustain_hop_count)
        self._has_started = False
        self._logged_warnings: set[str] = set()
        self._hops: list[Array] = []
        self._has_speech = False
        self._silent_hop_count = 0

    def _detect_speech(self, samples: Array) -> bool:
        power_db = float(10 * np.log10(samples.var() + 1e-10))
        self._has_started = self._has_started or bool(samples.any())
        if self._has_started:  # a device may start with zeros, which are not its noise floor
            self._noise_floor_db = min(self._noise_floor_db + OPTIONS.noise_floor_rise_db, power_db)
        self._recent_powers_db.append(power_db)
        self._level_db = max(self._level_db, min(self._recent_powers_db))
        return power_db > max(self._level_db + OPTIONS.min_speech_level_db, self._noise_floor_db + OPTIONS.min_snr_db)

    def process_hop(self, samples: Array) -> Array:
        """Buffer one hop. Return a converted phrase if it ends one, silence between phrases, and else no samples."""
        self._hops.append(samples)
        is_speech = self._detect_speech(samples)
        self._has_speech = self._has_speech or is_speech
        self._silent_hop_count = 0 if is_speech else self._silent_hop_count + 1
        buffered_seconds = len(self._hops) * HOP_SECONDS
        if not self._has_speech:
            return 0 * self._hops.pop(0) if buffered_seconds > OPTIONS.lead_seconds else samples[:0]
        is_pause = self._silent_hop_count * HOP_SECONDS >= OPTIONS.min_pause_seconds
        return self.flush() if is_pause or buffered_seconds >= OPTIONS.max_phrase_seconds else samples[:0]

    def flush(self) -> Array:
        """Convert the buffered samples, and start a new phrase."""
        samples = np.concatenate([np.zeros(0, np.float32), *self._hops])
        has_speech = self._has_speech
        self._hops = []
        self._has_speech = False
        self._level_db = MIN_SPEECH_LEVEL_DB
        if not has_speech:
            return 0 * samples
        converted, warnings = self._processor.process_audio(Audio(samples, self._sample_rate))
        for warning in warnings:
            if warning not in self._logged_warnings:
                self._logged_warnings.add(warning)
                log.log(get_log_level(warning), "%s", warning)
        return converted
