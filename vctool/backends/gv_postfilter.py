"""The global-variance (GV) postfilter, which restores the spectral variance that a statistical mapping loses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.backends.mapping import MappingContext
from vctool.dsp.trajectory import smooth_frames
from vctool.features.types import Features
from vctool.speakers.statistics import compute_utterance_variance, select_active_mcep


@dataclass(frozen=True)
class PostfilterOptions:
    """Tuned values of the postfilter. The trim is one factor on all gains, for each utterance.

    Attributes:
        variance_ratios: F0s in Hz, and the fractions of the target's variance to restore at them. Synthesis adds the
            remainder, and adds more at a high F0.
        bias_seconds: The variance of t seconds of speech is an underestimate, by about this divided by t.
        gain_limits: Range of a coefficient's gain.
        trim_limits: Range of the trim, so that a sustained vowel is not given the variance of a sentence.
        half_trim_seconds: Duration of speech at which half of the log trim is applied.
        trim_order: Number of coefficients that the trim is estimated from.
    """

    variance_ratios: tuple[tuple[float, float], tuple[float, float]] = (110, 200), (0.935, 0.895)
    bias_seconds: float = 0.2
    gain_limits: tuple[float, float] = 0.5, 4.0
    trim_limits: tuple[float, float] = 0.85, 1.2
    half_trim_seconds: float = 0.5
    trim_order: int = 24


OPTIONS = PostfilterOptions()


def estimate_variance_gains(converted: Sequence[Features], targets: Sequence[Features]) -> Array:
    """Return the (order,) gains on c1 and up that give `converted` the global variance of `targets`.

    `converted` must be conversions of held-out speech, which have less variance than those of the training data.
    """
    log_gains = np.log(compute_utterance_variance(targets) / compute_utterance_variance(converted)) / 2
    # Neighbouring coefficients lose similar variance, so smoothing reduces the error of an estimate from little speech.
    return np.clip(np.exp((log_gains + smooth_frames(log_gains, 2)) / 2), *OPTIONS.gain_limits).astype(np.float32)


def compute_variance_ratio(mean_f0_hz: float, training_seconds: float) -> float:
    """Return the factor on the variance of `training_seconds` of speech that features at `mean_f0_hz` should have."""
    bias_correction = 1 + OPTIONS.bias_seconds / max(training_seconds, 3)
    return float(np.interp(mean_f0_hz, *OPTIONS.variance_ratios)) * bias_correction


def scale_variance(
    features: Features, gains: Array, target_variance: Array, variance_ratio: float, amount: float
) -> Features:
    """Scale each coefficient about its mean in this utterance, keeping each frame's power.

    Args:
        features: The mapping's output.
        gains: (order,) from `estimate_variance_gains`. They can be 20% in error, which the trim corrects.
        target_variance: (order,) global variance of the output voice.
        variance_ratio: Fraction of that variance to restore.
        amount: Exponent on the resulting gains. At 0 the postfilter has no effect.
    """
    active_mcep = select_active_mcep(features)
    if not len(active_mcep):  # a pause
        return features
    seconds = len(active_mcep) * features.analysis.frame_period_ms / 1000
    shortfall = np.log(target_variance / (active_mcep.var(axis=0) * gains**2 + 1e-8))[: OPTIONS.trim_order].mean() / 2
    trim = np.clip(np.exp(shortfall * seconds / (seconds + OPTIONS.half_trim_seconds)), *OPTIONS.trim_limits)
    mean = active_mcep.mean(axis=0)
    return features.replace_mcep(
        mean + (features.mcep_without_c0 - mean) * (gains * trim * variance_ratio**0.5) ** amount
    )


def apply_gv_postfilter(context: MappingContext, mapped: Features, variance_share: float) -> Features:
    """Restore `variance_share` of the output voice's global variance in `mapped`, under `conversion.postfilter`."""
    if not context.options.postfilter:
        return mapped
    blend = context.route.blend
    gains = blend @ context.variance_gains[context.route.source]
    target_variance = blend @ [speaker.utterance_variance for speaker in context.speakers]
    ratio = variance_share * compute_variance_ratio(np.exp(context.output_pitch.log_mean), context.training.seconds)
    return scale_variance(mapped, gains, target_variance, ratio, context.options.postfilter)
