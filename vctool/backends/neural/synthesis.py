"""Source-filter synthesis at any sample rate: minimum-phase filters on a pulse train and two kinds of noise.

At 16 kHz it equals the differentiable synthesis that the decoder was trained with, in `recipes/pretrain`.
"""

import numpy as np

from vctool.arrays import Array
from vctool.backends.neural.framing import Framing, build_fade_in, resize_bins
from vctool.dsp.filtering import compute_minimum_phase, compute_spectra
from vctool.pretrained.network_constants import EXCITATION_COUNT, SUBFRAME_COUNT

TAPER_RATIOS = 1 / 32, 3 / 16  # of a response, at its start and its end; they suppress the circular convolution
ROLL_OFF_BIN_COUNT = 8  # at the top of a filter that ends below half the sample rate


def generate_pulses(harmonic_count: Array, phase: Array) -> Array:
    """Return the sum of `harmonic_count` equal cosine harmonics of `phase`, at unit power: a Dirichlet kernel.

    A fractional count fades the highest harmonic in, so that a change of F0 causes no click.
    """
    whole_count = np.floor(harmonic_count)
    phase = np.where(np.abs(phase) < 1e-5, np.float32(1e-5), phase)
    harmonics = np.sin((whole_count + 0.5) * phase) / (2 * np.sin(phase / 2)) - 0.5
    highest = (harmonic_count - whole_count) * np.cos((whole_count + 1) * phase)
    return (harmonics + highest) * np.sqrt(2 / harmonic_count)


class StreamingSynthesiser:
    """Synthesises a hop for each frame, starting a hop before the signal. The block sizes do not affect the result."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        hop_length = framing.hop_length
        self._half_hop = hop_length // 2
        first_fade = build_fade_in(self._half_hop)
        second_fade = build_fade_in(hop_length - self._half_hop)
        windows = np.stack([np.append(first_fade, 1 - second_fade), np.append(second_fade, 1 - first_fade)])
        self._windows = windows * np.float32(framing.density_ratio**0.5)
        self._f0_ramp = np.minimum(np.arange(1, hop_length + 1) / len(second_fade), 1)
        start_length, end_length = (round(ratio * framing.fft_size) for ratio in TAPER_RATIOS)
        self._taper = np.ones(framing.fft_size, np.float32)
        self._taper[:start_length] = build_fade_in(start_length)
        self._taper[-end_length:] = 1 - build_fade_in(end_length)
        self._roll_off = 1 - build_fade_in(ROLL_OFF_BIN_COUNT)
        self._rng = np.random.default_rng(0)
        self._f0_hz: Array | None = None
        self._cycle = 0.0
        self._excitation_history = np.zeros((EXCITATION_COUNT, self._half_hop), np.float32)
        self._overlap = np.zeros(framing.fft_size, np.float32)

    def _generate_excitations(self, f0_hz: Array) -> Array:
        """Return (EXCITATION_COUNT, samples) with a hop for each of the (frames,) `f0_hz`."""
        sample_rate = self._framing.sample_rate
        previous_hz = np.append(f0_hz[0] if self._f0_hz is None else self._f0_hz, f0_hz[:-1])
        increments = (previous_hz[:, None] + self._f0_ramp * (f0_hz - previous_hz)[:, None]).ravel() / sample_rate
        cycles = self._cycle + np.cumsum(increments)
        self._f0_hz = f0_hz[-1]
        self._cycle = cycles[-1] % 1
        phase = (2 * np.pi * (cycles - np.round(cycles))).astype(np.float32)
        noise = self._rng.standard_normal((len(phase), 2), np.float32)
        modulation = 1 + np.cos(phase)
        pulses = generate_pulses((0.5 / increments - 1).astype(np.float32), phase)
        return np.stack([pulses, noise[:, 0], noise[:, 1] * np.square(modulation) * modulation / 4])

    def _compute_excitation_spectra(self, f0_hz: Array) -> Array:
        """Return (frames, SUBFRAME_COUNT, EXCITATION_COUNT, bins) spectra of the windowed excitations."""
        framing = self._framing
        excitations = np.hstack([self._excitation_history, self._generate_excitations(f0_hz)])
        sample_count = len(f0_hz) * framing.hop_length
        self._excitation_history = excitations[:, sample_count:]
        # The rest of the hop after the frame's centre lets a response start before its excitation.
        pre_delay = framing.hop_length - framing.lookahead_length
        segments = np.zeros((len(f0_hz), SUBFRAME_COUNT, EXCITATION_COUNT, pre_delay + framing.hop_length), np.float32)
        for subframe, start in enumerate((0, self._half_hop)):
            hops = excitations[:, start : start + sample_count].reshape(EXCITATION_COUNT, len(f0_hz), -1)
            segments[:, subframe, :, pre_delay:] = hops.swapaxes(0, 1) * self._windows[subframe]
        return compute_spectra(segments, framing.fft_size)

    def synthesise_frames(self, log_gains: Array, pulse_phase: Array, f0_hz: Array) -> Array:
        """Return (frames * hop length,) samples. Bins above those of the filters are silent.

        Args:
            log_gains: (frames, SUBFRAME_COUNT, EXCITATION_COUNT, bins) natural-log amplitudes.
            pulse_phase: (frames, SUBFRAME_COUNT, bins) radians, added to the minimum phase of the pulses' filter.
            f0_hz: (frames,) F0.
        """
        framing = self._framing
        angles = compute_minimum_phase(log_gains.reshape(-1, log_gains.shape[-1])).reshape(log_gains.shape)
        angles[:, :, 0] += pulse_phase
        gains = np.exp(log_gains)
        filters = np.empty(gains.shape, np.complex64)
        filters.real = gains * np.cos(angles)
        filters.imag = gains * np.sin(angles)
        spectra = self._compute_excitation_spectra(f0_hz.astype(float))
        bin_count = min(spectra.shape[-1], filters.shape[-1])
        mixed = (spectra[..., :bin_count] * filters[..., :bin_count]).sum(axis=2)
        if bin_count < spectra.shape[-1]:
            mixed[..., -ROLL_OFF_BIN_COUNT:] *= self._roll_off
        responses = np.fft.irfft(resize_bins(mixed, spectra.shape[-1])) * self._taper

        sample_count = len(f0_hz) * framing.hop_length
        output = np.concatenate([self._overlap, np.zeros(sample_count, np.float32)])
        for start, (first, second) in zip(range(0, sample_count, framing.hop_length), responses, strict=True):
            output[start : start + framing.fft_size] += first
            output[start + self._half_hop : start + self._half_hop + framing.fft_size] += second
        self._overlap = output[sample_count:]
        return output[:sample_count]
