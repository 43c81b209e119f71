"""Short-time spectra. Power is scaled so that white noise of unit variance gives 1 in every bin and band."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vctool.pretrained.network_constants import (
    BIN_COUNT,
    FFT_SIZE,
    HOP,
    MEL_COUNT,
    POWER_FLOOR,
    SAMPLE_RATE,
    WINDOW_LOOKAHEAD,
)

MEL_WINDOW_LENGTH = 400


def create_constant(value: Tensor) -> Tensor:
    """Return a buffer that moves with its module and is not saved in checkpoints."""
    return nn.Buffer(value.contiguous(), persistent=False)


def build_mel_interpolation(band_count: int, bin_count: int) -> Tensor:
    """Return (bands, bins) triangles on the mel scale that sum to 1 in each bin, to interpolate bands to bins."""
    mel = torch.log1p(torch.linspace(0, SAMPLE_RATE / 2, bin_count) / 700)
    band_positions = mel / mel[-1] * (band_count - 1)
    return (1 - (band_positions - torch.arange(band_count)[:, None]).abs()).clamp(min=0)


def build_mel_filterbank(band_count: int, bin_count: int) -> Tensor:
    """Return the (bins, bands) matrix that averages power over each mel band."""
    return functional.normalize(build_mel_interpolation(band_count, bin_count), p=1).T


def compute_power(frames: Tensor, window: Tensor, fft_size: int | None = None) -> Tensor:
    """Return the squared magnitude of the FFT of the windowed `frames`, along the last axis."""
    spectrum = torch.view_as_real(torch.fft.rfft(frames * window, fft_size))
    return spectrum.square().sum(-1)


def extract_centred_frames(samples: Tensor) -> Tensor:
    """Return (batch, T, MEL_WINDOW_LENGTH) frames of (batch, T * HOP) samples, centred on each hop."""
    padded = functional.pad(samples, (MEL_WINDOW_LENGTH // 2, MEL_WINDOW_LENGTH // 2 - 1))
    return padded.unfold(-1, MEL_WINDOW_LENGTH, HOP)


def add_overlapping_frames(frames: Tensor, hop: int) -> Tensor:
    """Overlap-add (batch, frames, length) into (batch, samples), with frame t starting at sample t * hop."""
    frame_count, length = frames.shape[1:]
    return functional.fold(frames.mT, (1, (frame_count - 1) * hop + length), (1, length), stride=(1, hop))[:, 0, 0]


class Analyser(nn.Module):
    """Spectra of (batch, frames * HOP) samples, as (batch, frames, bins or bands)."""

    def __init__(self) -> None:
        super().__init__()
        rise_length = FFT_SIZE - WINDOW_LOOKAHEAD
        rise = torch.hann_window(2 * rise_length)[:rise_length]
        fall = torch.hann_window(2 * WINDOW_LOOKAHEAD)[WINDOW_LOOKAHEAD:]
        self.causal_window = create_constant(functional.normalize(torch.cat([rise, fall]), dim=0))
        self.mel_window = create_constant(functional.normalize(torch.hann_window(MEL_WINDOW_LENGTH), dim=0))
        self.mel_interpolation = create_constant(build_mel_interpolation(MEL_COUNT, BIN_COUNT))
        self.mel_filterbank = create_constant(build_mel_filterbank(MEL_COUNT, BIN_COUNT))
        self.log_band_widths = create_constant(self.mel_interpolation.mean(1).log())

    def compute_causal_power(self, samples: Tensor) -> Tensor:
        """Return the encoder's input. The window is asymmetric, and ends WINDOW_LOOKAHEAD after the frame's centre."""
        padded = functional.pad(samples, (FFT_SIZE - WINDOW_LOOKAHEAD, WINDOW_LOOKAHEAD - 1))
        return compute_power(padded.unfold(-1, FFT_SIZE, HOP), self.causal_window)

    def compute_centred_power(self, samples: Tensor) -> Tensor:
        """Return the power spectrum under a symmetric 25 ms window."""
        return compute_power(extract_centred_frames(samples), self.mel_window, FFT_SIZE)

    def compute_log_mel(self, power: Tensor) -> Tensor:
        """Return the natural log of the mean `power` in each of MEL_COUNT bands."""
        return (power @ self.mel_filterbank + POWER_FLOOR).log()

    def compute_level(self, log_mel: Tensor) -> Tensor:
        """Return the natural log of each frame's mean power, with a last axis of size 1."""
        return (log_mel + self.log_band_widths).logsumexp(-1, keepdim=True)
