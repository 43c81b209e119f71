"""Conversion of whole segments, whose F0 and level are normalised with knowledge of the whole recording."""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio, compute_audio_level_db
from vctool.backends.controls import ConversionControls
from vctool.backends.mapping import WaveformSegment
from vctool.backends.neural.bank import Bank
from vctool.backends.neural.decoder import StreamingDecoder
from vctool.backends.neural.encoder import Frames, encode_audio
from vctool.backends.neural.framing import Framing
from vctool.backends.source_estimate import SourceEstimate, SourceSpeakerEstimate, compute_median_log_f0
from vctool.backends.source_notes import describe_song_shift, list_input_warnings
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.features.f0 import SEMITONE, interpolate_f0_contour
from vctool.features.phrases import compute_levelling_gain_db
from vctool.features.singing import compute_singing_weight
from vctool.features.types import Analysis, Features, SegmentFeatures
from vctool.speakers.diarisation import diarise_audio
from vctool.speakers.profile import GENERIC_PROFILE


def create_prosody_features(frames: Frames, audio: Audio, speech_level_db: float) -> Features:
    """Return the F0 and level of `frames`, which encode `audio`, as features with a mel-cepstrum of order 0."""
    frame_period_ms = 1000 * Framing(audio.rate).hop_length / audio.rate
    return SegmentFeatures(
        analysis=Analysis(audio.rate, frame_period_ms, order=0, alpha=0, tracker="neural"),
        profile=GENERIC_PROFILE,
        f0_hz=frames.f0_hz * (frames.voicing > 0.5),
        mcep=frames.level_db[:, None] / (2 * DB_PER_NEPER),
        power_db=frames.level_db,
        aperiodicity_db=None,
        recording_rate=audio.rate,
        recording_samples=len(audio.samples),
        bandwidth_hz=audio.rate / 2,
        reference_db=speech_level_db,
    )


@dataclass(frozen=True)
class NeuralConverter:
    """The `WaveformConverter` to the voice of `bank`. `weights_digest` identifies the networks that it runs."""

    bank: Bank
    controls: ConversionControls
    postfilter: float
    weights_digest: str

    def _measure_source(self, prosody: Features, speaker_indices: Array) -> SourceEstimate:
        def estimate_speaker(features: Features) -> SourceSpeakerEstimate:
            return SourceSpeakerEstimate(compute_median_log_f0(features, self.bank.median_log_f0))

        return SourceEstimate.measure(prosody, speaker_indices, estimate_speaker, self.controls.is_song)

    def estimate_source(self, excerpts: Audio, speaker_indices: Array) -> SourceEstimate:
        level_db = compute_audio_level_db(excerpts)
        prosody = create_prosody_features(encode_audio(excerpts, level_db), excerpts, level_db)
        return self._measure_source(prosody, speaker_indices)

    def _convert_f0(self, f0_hz: Array, prosody: Features, estimate: SourceEstimate) -> Array:
        """Shift the (frames,) `f0_hz` to the target's median: by speaker, and by whole semitones in a sung passage."""
        if estimate.is_song:
            return self.controls.transpose_song(f0_hz, self.bank.median_log_f0 - estimate.speakers[0].log_f0_mean)
        shift = self.bank.median_log_f0 - estimate.compute_log_f0_means(prosody)
        shift += compute_singing_weight(prosody, estimate.is_song) * (np.round(shift / SEMITONE) * SEMITONE - shift)
        return self.controls.shift_f0(f0_hz, shift)

    def convert_segment(self, segment: WaveformSegment) -> tuple[Audio, list[str]]:
        audio = segment.audio
        frames = encode_audio(audio, segment.speech_level_db)
        prosody = create_prosody_features(frames, audio, segment.speech_level_db)
        notes = list_input_warnings(audio, prosody)
        if segment.f0_contour is None:
            estimate = segment.estimate or self._measure_source(prosody, diarise_audio(audio).speaker_indices)
            f0_hz = self._convert_f0(frames.f0_hz, prosody, estimate)
            if estimate.is_song:
                notes.append(describe_song_shift(estimate, self.controls, self.bank.median_log_f0))
        else:
            f0_hz = interpolate_f0_contour(segment.f0_contour, prosody) * self.controls.f0_ratio
        decoder = StreamingDecoder(self.bank, Framing(audio.rate), self.controls.strength, self.postfilter)
        speech_level_db = segment.speech_level_db - compute_levelling_gain_db(prosody)
        samples = decoder.decode_frames(frames._replace(f0_hz=f0_hz), speech_level_db)
        return Audio(samples[: len(audio.samples)], audio.rate), notes
