"""Model-based compensation for a channel's frequency response, stationary noise and reverberation.

Moreno, Raj and Stern, "A Vector Taylor Series Approach for Environment-Independent Speech Recognition". Reverberation
is modelled as additive noise that is proportional to the delayed speech. Each distortion is included only if it clearly
increases the likelihood of the recording under the speaker's prior.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vctool.arrays import Array, select_even_indices, softmax
from vctool.dsp.trajectory import interpolate_frames, shift_frames, smooth_frames
from vctool.features.phrases import find_long_pauses
from vctool.features.types import Features
from vctool.speakers.spectral_prior import SpectralPrior, build_band_bases


@dataclass(frozen=True)
class ChannelOptions:
    """Tuned values of channel compensation.

    Attributes:
        period_ms: Time between the frames that are compensated. The correction is interpolated between them.
        max_frame_count: Maximum number of frames that the distortion is estimated from.
        noise_variance: Variance of the noise's natural-log band powers.
        reverberation_delay_ms: Delay of the reverberation term.
        reverberation_ratios: Candidate ratios of the reverberation's power to the delayed signal's.
        response_term_count: Number of polynomial terms, in log band index, of the channel response.
        min_response_deviation: Deviation of the log response over bands, below which phonetic content can explain it.
        min_likelihood_gain: Increase in log likelihood per frame that is needed to include a distortion.
        temperature: Divisor of the log likelihoods, because neighbouring bands are strongly correlated.
        min_seconds: Minimum duration of a recording that is compensated.
        min_band_deviation: Minimum mean deviation over time of the speech's natural-log band powers.
        pause_level_db: Level that long pauses are attenuated to, relative to the speech level.
    """

    period_ms: float = 10
    max_frame_count: int = 80
    noise_variance: float = 0.3
    reverberation_delay_ms: float = 50
    reverberation_ratios: tuple[float, float] = 0.04, 0.08
    response_term_count: int = 3
    min_response_deviation: float = 0.3
    min_likelihood_gain: float = 1.0
    temperature: float = 2.0
    min_seconds: float = 0.8
    min_band_deviation: float = 0.6
    pause_level_db: float = -52.0


OPTIONS = ChannelOptions()


class ChannelDistortion(NamedTuple):
    """The parameters of a recording channel.

    Attributes:
        log_response: (bands,) natural-log power gain.
        log_noise: (bands,) natural-log power of the additive noise.
        reverberation_ratio: Power of the reverberation relative to the delayed signal.
    """

    log_response: Array
    log_noise: Array
    reverberation_ratio: float


class ChannelPosterior(NamedTuple):
    """The prior's posterior for distorted frames.

    Attributes:
        log_likelihood: Mean per frame, tempered.
        posteriors: (frames, components) probabilities.
        speech_ratio: (frames or 1, components, bands) fraction of the power that is speech.
        precisions: Inverse variances of the distorted log powers, in the same shape.
        weighted_residuals: (frames, components, bands) residuals times precisions.
    """

    log_likelihood: float
    posteriors: Array
    speech_ratio: Array
    precisions: Array
    weighted_residuals: Array


def _compute_posterior(prior: SpectralPrior, frames: Array, distortion: ChannelDistortion) -> ChannelPosterior:
    """Score `frames`, the (2, frames, bands) current and delayed log band powers, under the distorted `prior`."""
    speech = np.exp(prior.means + distortion.log_response)
    noise = np.exp(distortion.log_noise)[None]
    if distortion.reverberation_ratio:
        noise = noise + distortion.reverberation_ratio * np.exp(frames[1])
    total = speech + noise[:, None]
    speech_ratio = speech / total
    precisions = 1 / (speech_ratio**2 * prior.variances + (1 - speech_ratio) * OPTIONS.noise_variance)
    residuals = frames[0][:, None] - np.log(total)
    weighted_residuals = residuals * precisions
    scores = np.log(precisions).sum(axis=2) - np.einsum("tkb,tkb->tk", residuals, weighted_residuals)
    scores = prior.log_weights + scores / (2 * OPTIONS.temperature)
    posteriors = softmax(scores)
    log_likelihood = np.mean(scores.max(axis=1) - np.log(posteriors.max(axis=1)))
    return ChannelPosterior(float(log_likelihood), posteriors, speech_ratio, precisions, weighted_residuals)


def _refine_distortion(
    prior: SpectralPrior, frames: Array, distortion: ChannelDistortion, step_count: int
) -> tuple[float, ChannelDistortion]:
    """Take `step_count` Gauss-Newton steps on the response and noise. Return the log likelihood and the estimate."""
    basis = np.vander(np.log(np.arange(frames.shape[2]) + 1.0), OPTIONS.response_term_count)
    for _ in range(step_count):
        log_response, log_noise, reverberation_ratio = distortion
        posterior = _compute_posterior(prior, frames, distortion)
        noise_ratio = posterior.speech_ratio * np.exp(log_noise - prior.means - log_response)
        gradient, curvature = _compute_derivatives(posterior, posterior.speech_ratio)
        log_response = log_response + basis @ np.linalg.solve(basis.T * curvature @ basis, basis.T @ gradient)
        gradient, curvature = _compute_derivatives(posterior, noise_ratio)
        log_noise = log_noise + np.clip(gradient / curvature, -2, 2)
        distortion = ChannelDistortion(
            log_response.astype(np.float32), log_noise.astype(np.float32), reverberation_ratio
        )
    return _compute_posterior(prior, frames, distortion).log_likelihood, distortion


def _estimate_distortion(prior: SpectralPrior, frames: Array) -> ChannelDistortion | None:
    """Return the distortion of the (2, frames, bands) `frames`, or None if none is significant."""
    subset = frames[:, select_even_indices(frames.shape[1], OPTIONS.max_frame_count)]
    noise_floor = np.sort(frames[0], axis=0)[frames.shape[1] // 12]
    initial = ChannelDistortion(np.zeros_like(noise_floor), np.full_like(noise_floor, 2 * prior.floor), 0.0)
    best_likelihood, distortion = _refine_distortion(prior, subset, initial, 1)

    def compute_likelihood(candidate: ChannelDistortion) -> float:
        return _compute_posterior(prior, subset, candidate).log_likelihood

    # Most recordings are undistorted, which one step is enough to establish.
    candidates = (
        distortion._replace(log_noise=noise_floor),
        distortion._replace(reverberation_ratio=OPTIONS.reverberation_ratios[0]),
    )
    is_flat = distortion.log_response.std() < OPTIONS.min_response_deviation / 2
    if is_flat and all(compute_likelihood(candidate) < best_likelihood for candidate in candidates):
        return None

    best_likelihood, distortion = _refine_distortion(prior, subset, distortion, 3)
    noisy_likelihood, noisy = _refine_distortion(prior, subset, distortion._replace(log_noise=noise_floor), 4)
    has_noise = noisy_likelihood > best_likelihood + OPTIONS.min_likelihood_gain
    if has_noise:
        best_likelihood = noisy_likelihood
        distortion = noisy
    reverberant = [distortion._replace(reverberation_ratio=ratio) for ratio in OPTIONS.reverberation_ratios]
    likelihoods = [compute_likelihood(candidate) for candidate in reverberant]
    if max(likelihoods) > best_likelihood + OPTIONS.min_likelihood_gain:
        return _refine_distortion(prior, subset, reverberant[int(np.argmax(likelihoods))], 1)[1]
    return distortion if has_noise or distortion.log_response.std() > OPTIONS.min_response_deviation else None


def compensate_channel(prior: SpectralPrior, features: Features) -> Features:
    """Remove the estimated channel distortion from `features`, keeping their speech level.

    The clean log band powers are the posterior mean under `prior`, the spectral prior of the recording's speaker.
    """
    analysis = features.analysis
    bands = prior.compute_band_powers(features)
    step = analysis.count_frames(OPTIONS.period_ms)
    frames = np.array([bands, shift_frames(bands, -analysis.count_frames(OPTIONS.reverberation_delay_ms))])[:, ::step]
    # A sustained sound is not representative of the speaker, and would be fitted as noise or as a channel response.
    is_varied = features.seconds > OPTIONS.min_seconds and features.speech.any()
    is_varied = is_varied and bands[features.speech].std(axis=0).mean() > OPTIONS.min_band_deviation
    if not is_varied or not (distortion := _estimate_distortion(prior, frames)):
        return features
    _, posteriors, speech_ratio, _, weighted_residuals = _compute_posterior(prior, frames, distortion)
    deviations = speech_ratio * prior.variances * weighted_residuals
    clean = posteriors @ prior.means + np.einsum("tk,tkb->tb", posteriors, deviations)
    retained_ratio = min(1, (OPTIONS.min_response_deviation / (distortion.log_response.std() + 1e-9)) ** 2)
    clean = clean + distortion.log_response * retained_ratio
    change = interpolate_frames(clean - frames[0], np.arange(len(bands)) / step)
    mcep = features.mcep + change @ build_band_bases(analysis.order, bands.shape[1])[1]
    return features.replace_mcep(mcep[:, 1:], features.match_level(analysis.compute_power_db(mcep)))


def attenuate_pauses(compensated: Features, original: Features) -> Features:
    """Replace the long pauses of `compensated` by those of `original`, attenuated.

    A pause can fill a whole segment, which then has no speech to estimate the distortion from.
    """
    pause_weight = smooth_frames(find_long_pauses(original).astype(np.float32), original.analysis.count_frames(100))
    if not pause_weight.any():
        return compensated
    attenuated = original.apply_gain(np.minimum(OPTIONS.pause_level_db - original.level_db, 0))
    mcep_change = pause_weight[:, None] * (attenuated.mcep_without_c0 - compensated.mcep_without_c0)
    gain_db = pause_weight * (attenuated.power_db - compensated.power_db)
    return compensated.replace_mcep(compensated.mcep_without_c0 + mcep_change, compensated.power_db + gain_db)


def _compute_derivatives(posterior: ChannelPosterior, jacobian: Array) -> tuple[Array, Array]:
    """Return the (bands,) gradient and damped curvature for a parameter whose effect on the means is `jacobian`."""
    gradient = _sum_over_posteriors(posterior.posteriors, jacobian * posterior.weighted_residuals)
    return gradient, _sum_over_posteriors(posterior.posteriors, jacobian**2 * posterior.precisions) + 1


def _sum_over_posteriors(posteriors: Array, values: Array) -> Array:
    """Return the (bands,) posterior-weighted sum of `values`, which are (frames or 1, components, bands)."""
    weights = posteriors.sum(axis=0) if len(values) == 1 else posteriors.ravel()
    return weights @ values.reshape(-1, values.shape[-1])
