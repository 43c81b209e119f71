"""Hop-by-hop mapping of natural speech through the model's causal network."""

import math
from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array
from vctool.backends.mapping import MappingContext
from vctool.backends.vocoder_stream import VocoderFrame
from vctool.synthesis.vocoder import build_aperiodicity_basis, decode_aperiodicity


@dataclass(frozen=True)
class StreamSmoothingOptions:
    """Tuned values of the network's post-processing. A smoothing coefficient is the weight of the newest hop in an
    exponential moving average.

    Attributes:
        f0_smoothing_coefficient: For log F0.
        power_smoothing_coefficient: For the power in dB.
        max_power_correction_db: Limit of that smoothing, as a larger step is an onset and must stay abrupt.
        mcep_smoothing_coefficient: For the mel-cepstrum's moving average.
        sharpening_gain: Gain on the deviation from that average, as the causal network blurs transitions.
    """

    f0_smoothing_coefficient: float = 0.5
    power_smoothing_coefficient: float = 0.5
    max_power_correction_db: float = 1.5
    mcep_smoothing_coefficient: float = 0.42
    sharpening_gain: float = 0.55


OPTIONS = StreamSmoothingOptions()


class CausalNetworkMapper:
    """The `StreamMapper` for `context.causal_network`, with output spectra on `frequencies_hz` (bins,)."""

    def __init__(self, context: MappingContext, sample_rate: int, frequencies_hz: Array) -> None:
        assert context.causal_network
        analysis = context.analysis
        speaker = replace(context.source_speaker, profile=context.source_profile)
        self._network = context.causal_network
        self._controls = context.controls
        self._extractor = self._network.create_extractor(sample_rate, speaker)
        log_amplitude_basis = analysis.compute_log_spectrum(np.eye(analysis.order + 1, dtype=np.float32))[1:] / 2
        self._mcep_basis = np.array(
            [np.interp(frequencies_hz, analysis.frequencies_hz, row) for row in log_amplitude_basis], np.float32
        )
        self._passband = (frequencies_hz <= analysis.sample_rate / 2).astype(np.float32)
        self._aperiodicity_basis = build_aperiodicity_basis(analysis, frequencies_hz)
        self._previous_log_f0: float | None = None
        self._previous_power_db = -200.0
        self._average_mcep = self._network.output_mean[: analysis.order].copy()

    def _smooth_power(self, power_db: Array) -> Array:
        mean_db = float(power_db.mean())
        correction_db = (1 - OPTIONS.power_smoothing_coefficient) * (self._previous_power_db - mean_db)
        self._previous_power_db = mean_db + min(
            max(correction_db, -OPTIONS.max_power_correction_db), OPTIONS.max_power_correction_db
        )
        return power_db + (self._previous_power_db - mean_db)

    def _sharpen_mcep(self, mcep: Array) -> Array:
        self._average_mcep += OPTIONS.mcep_smoothing_coefficient * (mcep.mean(axis=0) - self._average_mcep)
        return mcep + OPTIONS.sharpening_gain * (mcep - self._average_mcep)

    def _smooth_log_f0(self, log_f0: float, *, is_voiced: bool) -> float:
        if self._previous_log_f0 is not None:
            log_f0 += (1 - OPTIONS.f0_smoothing_coefficient) * (self._previous_log_f0 - log_f0)
        self._previous_log_f0 = log_f0 if is_voiced else None
        return log_f0

    def map_window(self, window: Array) -> VocoderFrame:
        """Map the (samples,) analysis window that ends with the latest hop."""
        strength = self._controls.strength
        source = self._extractor.extract_features(window[None])
        mcep, gain_db, voicing, log_f0_delta, aperiodicity_db = self._network.predict(source)
        if strength != 1:
            mcep = mcep + (1 - strength) * (self._network.predict_source_mcep(source) - mcep)
        power = 10 ** (self._smooth_power(source.power_db + strength * gain_db) / 10)
        amplitude = np.exp((self._sharpen_mcep(mcep) @ self._mcep_basis).clip(-20, 20)) * self._passband
        amplitude *= np.sqrt(power / np.square(amplitude).mean(axis=1))[:, None]
        voiced_mask = voicing > 0.5
        aperiodicity = decode_aperiodicity(aperiodicity_db, voiced_mask, self._aperiodicity_basis)
        log_f0 = float(source.log_f0[0] + self._controls.f0_weight * log_f0_delta[1])
        f0_hz = math.exp(self._smooth_log_f0(log_f0, is_voiced=bool(voiced_mask.any())))
        return VocoderFrame(amplitude * np.sqrt(np.maximum(1 - aperiodicity**2, 0)), amplitude * aperiodicity, f0_hz)
