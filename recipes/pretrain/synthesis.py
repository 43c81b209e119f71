"""Differentiable source-filter synthesis: minimum-phase filters on a pulse train and two kinds of noise."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.pretrain.spectra import add_overlapping_frames, create_constant
from vctool.pretrained.network_constants import BIN_COUNT, EXCITATION_COUNT, FFT_SIZE, HOP, SAMPLE_RATE, SUBFRAME_COUNT

SUBFRAME_HOP = HOP // SUBFRAME_COUNT
PRE_DELAY = 32  # samples of a filter's response that may precede the excitation


def accumulate_phase(f0_hz: Tensor) -> Tensor:
    """Return the fundamental's phase in [-pi, pi) from (batch, samples) F0."""
    cycles = torch.cumsum(f0_hz.double() / SAMPLE_RATE, 1)
    return (2 * math.pi * ((cycles + 0.5) % 1 - 0.5)).float()


def generate_pulses(f0_hz: Tensor, phase: Tensor) -> Tensor:
    """Return the sum of equal cosine harmonics below the Nyquist frequency, at unit power.

    The sum is a Dirichlet kernel. The highest harmonic fades in, so that a change of F0 causes no click.
    """
    harmonic_count = SAMPLE_RATE / 2 / f0_hz - 1
    whole_count = harmonic_count.floor()
    phase = torch.where(phase.abs() < 1e-5, 1e-5, phase)
    harmonics = torch.sin((whole_count + 0.5) * phase) / (2 * torch.sin(phase / 2)) - 0.5
    highest = (harmonic_count - whole_count) * torch.cos((whole_count + 1) * phase)
    return (harmonics + highest) * (2 / harmonic_count).sqrt()


def upsample_f0(f0_hz: Tensor) -> Tensor:
    """Return (batch, T * HOP) F0 from (batch, T, 1), starting at sample -SUBFRAME_HOP. It uses no future frame."""
    previous_hz = torch.cat([f0_hz[:, :1], f0_hz[:, :-1]], 1)
    ramp = (torch.arange(1, HOP + 1, device=f0_hz.device) / SUBFRAME_HOP).clamp(max=1)
    return (previous_hz + ramp * (f0_hz - previous_hz)).flatten(1)


class Synthesiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        lifter = torch.zeros(FFT_SIZE)
        lifter[1 : FFT_SIZE // 2] = 2
        self.minimum_phase = create_constant(torch.fft.rfft(torch.fft.irfft(torch.eye(BIN_COUNT)) * lifter).imag)
        self.window = create_constant(torch.hann_window(2 * SUBFRAME_HOP))
        taper = [torch.hann_window(32)[:16], torch.ones(FFT_SIZE - 112), torch.hann_window(192)[96:]]
        self.taper = create_constant(torch.cat(taper))  # suppresses the ends of the circular convolution

    def forward(self, log_gains: Tensor, pulse_phase: Tensor, f0_hz: Tensor) -> Tensor:
        """Return (batch, T * HOP) samples, of which the last HOP + PRE_DELAY lack the next frame's contribution.

        `log_gains` is (batch, T * SUBFRAME_COUNT, EXCITATION_COUNT, BIN_COUNT) natural-log amplitudes. `pulse_phase`
        is (batch, T * SUBFRAME_COUNT, BIN_COUNT) radians, added to the minimum phase of the pulses' filter.
        """
        sample_f0_hz = upsample_f0(f0_hz)
        phase = accumulate_phase(sample_f0_hz)
        modulated_noise = torch.randn_like(phase) * (1 + phase.cos()) ** 3 / 4
        excitations = torch.stack([generate_pulses(sample_f0_hz, phase), torch.randn_like(phase), modulated_noise], 1)
        segments = functional.pad(excitations, (SUBFRAME_HOP, 0)).unfold(-1, len(self.window), SUBFRAME_HOP)
        spectra = torch.fft.rfft(functional.pad(segments * self.window, (PRE_DELAY, 0)), FFT_SIZE).transpose(1, 2)

        extra_phase = functional.pad(pulse_phase[:, :, None], (0, 0, 0, EXCITATION_COUNT - 1))
        angles = log_gains @ self.minimum_phase + extra_phase
        gains = log_gains.exp()
        filters = torch.complex(gains * angles.cos(), gains * angles.sin())
        responses = torch.fft.irfft((spectra * filters).sum(2)) * self.taper
        start = HOP + PRE_DELAY
        return add_overlapping_frames(responses, SUBFRAME_HOP)[:, start : start + phase.shape[1]]
