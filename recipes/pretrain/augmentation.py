"""Random changes of speaker, room, channel and noise, which the networks learn to ignore."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from recipes.pretrain.sampling import draw_curve, draw_mask, draw_uniform
from recipes.pretrain.spectra import Analyser
from vctool.pretrained.network_constants import BIN_COUNT, FFT_SIZE, MEL_COUNT, SAMPLE_RATE

REVERBERATION_LENGTH = 8000  # samples


class PerturbedSpeech(NamedTuple):
    power: Tensor  # (batch, T, BIN_COUNT), the encoder's input
    f0_ratio: Tensor  # (batch, 1, 1)
    log_gain: Tensor  # (batch, 1, 1), of power


def get_fft_size(sample_count: int) -> int:
    return 1 << math.ceil(math.log2(sample_count))


def match_power(samples: Tensor, reference: Tensor) -> Tensor:
    """Scale each row of (batch, samples) to the mean power of that row of `reference`."""
    return (
        samples * (reference.square().mean(1, keepdim=True) / (samples.square().mean(1, keepdim=True) + 1e-14)).sqrt()
    )


def compute_log_envelope(log_power: Tensor) -> Tensor:
    """Smooth (..., BIN_COUNT) log power by keeping quefrencies under about 2 ms."""
    indices = torch.arange(FFT_SIZE, device=log_power.device)
    lifter = ((40 - torch.minimum(indices, FFT_SIZE - indices)) / 16).clamp(0, 1)
    return torch.fft.rfft(torch.fft.irfft(log_power) * lifter).real


def warp_frequency(spectra: Tensor, ratio: Tensor) -> Tensor:
    """Multiply the frequencies of (batch, T, BIN_COUNT) by `ratio`, mirroring at the Nyquist frequency."""
    last_bin = BIN_COUNT - 1
    positions = torch.arange(BIN_COUNT, device=spectra.device) / ratio
    positions = (last_bin - (positions - last_bin).abs()).clamp(0, last_bin - 1e-3)
    lower_bins = positions.long().expand_as(spectra)
    return torch.lerp(spectra.gather(-1, lower_bins), spectra.gather(-1, lower_bins + 1), positions.frac())


def add_reverberation(samples: Tensor, probability: float) -> Tensor:
    """Add a decaying noise tail with sparse early reflections: T60 of 0.1 to 0.9 s, at -20 to +2 dB."""
    seconds = torch.arange(REVERBERATION_LENGTH, device=samples.device) / SAMPLE_RATE
    tail = torch.randn(len(samples), 1, REVERBERATION_LENGTH, device=samples.device)
    density = (0.01 + (seconds / 0.06) ** 2).clamp(max=1)
    tail = tail * (torch.rand_like(tail) < density) / density.sqrt() * (seconds > 0.002)
    tail = functional.normalize(tail * torch.exp(-6.9 * seconds / draw_uniform(samples, 0.1, 0.9)), dim=-1)
    tail = (tail * draw_uniform(samples, 0.1, 1.25) * draw_mask(samples, probability))[:, 0]
    size = get_fft_size(samples.shape[1] + REVERBERATION_LENGTH)
    reflections = torch.fft.irfft(torch.fft.rfft(samples, size) * torch.fft.rfft(tail, size))[:, : samples.shape[1]]
    return match_power(samples + reflections, samples)


def limit_band(power: Tensor, probability: float) -> Tensor:
    """Apply a band-pass filter, from a telephone's up to a slight loss at either end."""
    bins = torch.arange(BIN_COUNT, device=power.device)
    upper_bin = torch.where(draw_mask(power, 0.5), draw_uniform(power, 105, 128), draw_uniform(power, 128, 256))
    response = torch.sigmoid(upper_bin - bins) * torch.sigmoid(bins - draw_uniform(power, -4, 11))
    return power * torch.where(draw_mask(power, probability), response + 1e-7, 1.0)


def add_noise(analyser: Analyser, power: Tensor, probability: float) -> Tensor:
    """Add coloured noise 7 to 35 dB under the speech level. Some has tones, key strokes or a distant talker."""
    bins = torch.arange(BIN_COUNT, device=power.device)
    colour = (1.5 * draw_curve(power, 12, MEL_COUNT) @ analyser.mel_interpolation).exp()
    tones = (torch.rand_like(colour) < 0.03) * draw_mask(power, 0.15) * 30
    colour = colour * (1 + tones) / (bins + 3.0) ** draw_uniform(power, 0, 2)
    strokes = (torch.rand_like(power[..., :1]) < 0.05) * draw_mask(power, 0.2) * 8.0
    strokes = strokes + 0.3 * strokes.roll(1, 1) + 0.1 * strokes.roll(2, 1)
    drift = (draw_uniform(power) ** 2 * draw_curve(power, 12, power.shape[1])).exp().mT
    modulation = drift * draw_uniform(power) ** 0.5 + strokes
    noise = colour / colour.mean(-1, keepdim=True) * modulation * torch.empty_like(power).exponential_()
    talker = power.roll(1, 0) * draw_mask(power, 0.1) * draw_uniform(power, -7, -4).exp()
    noise = (noise * draw_uniform(power, -13.5, -7).exp() + talker) * draw_mask(power, probability)
    interference = 2 * (power * noise).sqrt() * torch.cos(2 * math.pi * torch.rand_like(power))
    return (power + noise + interference).clamp(min=0)


def change_speaker(analyser: Analyser, power: Tensor) -> tuple[Tensor, Tensor]:
    """Shift formants and harmonics separately, and equalise. Return power of the same mean, and the F0 ratio."""
    log_power = (power + 1e-12).log()
    envelope = compute_log_envelope(log_power)
    formant_ratio = (draw_uniform(power, -0.2, 0.2) * draw_mask(power, 0.8)).exp()
    f0_ratio = formant_ratio * (draw_uniform(power, -0.35, 0.5) * draw_mask(power, 0.4)).exp()
    equaliser = 1.3 * draw_uniform(power) * draw_curve(power, 9, MEL_COUNT) @ analyser.mel_interpolation
    changed = warp_frequency(envelope, formant_ratio) + warp_frequency(log_power - envelope, f0_ratio) + equaliser
    changed = changed.exp()
    return changed * power.mean((1, 2), keepdim=True) / changed.mean((1, 2), keepdim=True), f0_ratio


def perturb_speech(analyser: Analyser, samples: Tensor, severity: float) -> PerturbedSpeech:
    """Return the encoder's input for (batch, samples). `severity` scales the probability of each degradation."""
    power = analyser.compute_causal_power(add_reverberation(samples, 0.25 * severity))
    power, f0_ratio = change_speaker(analyser, power)
    power = limit_band(add_noise(analyser, power, 0.6 * severity), 0.15 * severity)
    log_gain = draw_uniform(power, -4.5, 2.5)
    return PerturbedSpeech(power * log_gain.exp(), f0_ratio, log_gain)
