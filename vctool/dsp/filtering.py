"""Time-varying minimum-phase filtering and overlap-add."""

import numpy as np

from vctool.arrays import Array
from vctool.dsp.trajectory import interpolate_frames


def compute_spectra(rows: Array, fft_size: int) -> Array:
    """Return the real FFT of the last axis of `rows`, zero-padded to `fft_size`.

    Padding and scaling are done here because numpy's own take twice as long in single precision.
    """
    padded = np.zeros((*rows.shape[:-1], fft_size), np.result_type(rows, np.float32))
    np.multiply(rows, fft_size, out=padded[..., : rows.shape[-1]])
    return np.fft.rfft(padded, norm="forward")


def compute_cepstra(log_spectra: Array) -> Array:
    """Return the first `bins` cepstral coefficients of each of the (frames, bins) `log_spectra`.

    The input is cast to complex, for which numpy's inverse FFT is several times faster.
    """
    return np.fft.irfft(log_spectra.astype(np.complex64))[:, : log_spectra.shape[1]]


def compute_minimum_phase(log_amplitude: Array) -> Array:
    """Return the minimum phase, in radians, for the (frames, bins) natural-log amplitudes `log_amplitude`."""
    return 2 * compute_spectra(compute_cepstra(log_amplitude), 2 * (log_amplitude.shape[1] - 1)).imag


def apply_fractional_delay(rows: Array, fractions: Array) -> Array:
    """Delay each of the (rows, samples) `rows` by its entry in `fractions`, in samples.

    Rows must taper to zero at both ends. The result is padded to a multiple of 32 samples.
    """
    fft_size = 32 * -(-rows.shape[1] // 32)
    phase = np.linspace(0, -np.pi, fft_size // 2 + 1, dtype=np.float32) * fractions.astype(np.float32)[:, None]
    return np.fft.irfft(compute_spectra(rows, fft_size) * (np.cos(phase) + 1j * np.sin(phase)))


def sum_responses(amplitude: Array, phase: Array, times: Array, length: int, excitations: Array | None = None) -> Array:
    """Overlap-add the responses of a sequence of filters into a (`length`,) signal.

    Args:
        amplitude: (filters, bins) amplitude spectra.
        phase: (filters, bins) in radians.
        times: (filters,) fractional sample index of each response.
        length: Number of output samples.
        excitations: (filters, samples) input of each filter. The default is a unit impulse.
    """
    bin_count = amplitude.shape[1]
    fft_size = 2 * (bin_count - 1)
    lead_length = fft_size // 4  # samples of pre-ringing before the pulse
    delays = (times % 1 + lead_length).astype(np.float32)
    phase = phase - np.linspace(0, np.pi, bin_count, dtype=np.float32) * delays[:, None]
    spectra = np.empty(phase.shape, np.complex64)  # several times faster than a complex exponential
    spectra.real = amplitude * np.cos(phase)
    spectra.imag = amplitude * np.sin(phase)
    if excitations is not None:
        spectra *= compute_spectra(excitations, fft_size)
    # Without a taper, truncation would leak power into the valleys of the spectrum.
    edge_distance = np.minimum(np.arange(fft_size), np.arange(fft_size)[::-1]) / (fft_size / 8)
    responses = np.fft.irfft(spectra) * np.square(np.sin(np.pi / 2 * np.minimum(edge_distance, 1))).astype(np.float32)
    output = np.zeros(length + 3 * fft_size, np.float32)
    for start, response in zip((np.floor(times).astype(int) + fft_size - lead_length).tolist(), responses, strict=True):
        output[start : start + fft_size] += response
    return output[fft_size : fft_size + length]


def filter_samples(samples: Array, amplitude: Array, phase: Array, samples_per_frame: float) -> Array:
    """Filter `samples` by the (frames, bins) `amplitude` and `phase`, cross-fading every `samples_per_frame`."""
    hop_length = min(round(samples_per_frame), (amplitude.shape[1] - 1) // 3)
    if hop_length != samples_per_frame:
        positions = np.arange(len(samples) // hop_length + 2) * hop_length / samples_per_frame
        amplitude = interpolate_frames(amplitude, positions)
        phase = interpolate_frames(phase, positions)
    frame_count = min(len(amplitude), len(samples) // hop_length + 2)
    padded = np.pad(samples.astype(np.float32), (hop_length, 3 * hop_length))
    frames = np.lib.stride_tricks.sliding_window_view(padded, 2 * hop_length)[::hop_length][:frame_count]
    window = np.hanning(2 * hop_length + 1)[:-1].astype(np.float32)
    return sum_responses(
        amplitude[:frame_count],
        phase[:frame_count],
        (np.arange(frame_count) - 1.0) * hop_length,
        len(samples),
        frames * window,
    )
