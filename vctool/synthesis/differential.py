"""Differential conversion: the source waveform, filtered by the ratio of the converted envelope to its own.

Kobayashi, Toda and Nakamura, "Intra-gender Statistical Singing Voice Conversion with Direct Waveform
Modification Using Log-spectral Differential".
"""

import numpy as np

from vctool.audio.waveform import Audio
from vctool.dsp.filtering import compute_minimum_phase, filter_samples
from vctool.dsp.trajectory import smooth_frames
from vctool.features.types import Features
from vctool.synthesis.vocoder import resample_to_recording

FILTER_PERIOD_MS = 10


def apply_differential_filter(audio: Audio, source: Features, converted: Features) -> Audio:
    """Filter `audio` by the minimum-phase ratio of the `converted` envelopes to its own, which are in `source`."""
    analysis = source.analysis
    change = converted.mcep - source.replace_mcep(source.mcep_without_c0).mcep
    step = analysis.count_frames(FILTER_PERIOD_MS)
    change = smooth_frames(change, 1)[np.minimum(np.arange(0, len(change) + step, step), len(change) - 1)]
    log_gain = analysis.compute_log_spectrum(change, analysis.bins // 2 + 1) / 2
    samples = audio.resample_to(analysis.sample_rate) - audio.samples.mean()
    samples = filter_samples(
        samples, np.exp(log_gain), compute_minimum_phase(log_gain), step * analysis.samples_per_frame
    )
    return resample_to_recording(samples, source)
