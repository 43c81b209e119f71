"""A causal form of the vocoder, which synthesises one hop at a time."""

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import StreamingLimiter
from vctool.dsp.filtering import compute_minimum_phase, sum_responses
from vctool.features.causal_analysis import FRAME_LAGS_SECONDS, get_hop_length
from vctool.features.f0 import F0_LIMITS_HZ
from vctool.synthesis.vocoder import compute_pulse_gains, generate_flat_spectrum_noise

RESPONSE_SECONDS = 0.03  # minimum length of an impulse response
GUARD_SECONDS = 0.002  # for the pre-ringing of a pulse
LAG_SECONDS = FRAME_LAGS_SECONDS[1] + GUARD_SECONDS  # from the end of a hop's output to the end of its input


class StreamingVocoder:
    """A stateful pulse-and-noise synthesiser at `rate` Hz. Its input spectra are on `frequencies_hz` (bins,)."""

    def __init__(self, rate: int) -> None:
        fft_size = 2 ** int(RESPONSE_SECONDS * rate).bit_length()
        self.rate = rate
        self.frequencies_hz = np.fft.rfftfreq(fft_size, 1 / rate).astype(np.float32)
        self._hop_length = get_hop_length(rate)
        self._guard_length = GUARD_SECONDS * rate
        self._noise = generate_flat_spectrum_noise(rate)
        self._taper = np.hanning(self._hop_length + 1)[:-1].astype(np.float32)
        self._overlap = np.zeros(2 * self._hop_length + fft_size, np.float32)
        self._previous_periodic = np.zeros(fft_size // 2 + 1, np.float32)
        self._noise_index = 0
        self._phase_cycles = 0.0
        self._f0_hz = 100.0
        self._limiter = StreamingLimiter()

    def synthesise_hop(self, periodic: Array, aperiodic: Array, f0_hz: float) -> Array:
        """Return one hop of samples.

        Args:
            periodic: (2, bins) amplitude spectra of the periodic component, at the hop's middle and end.
            aperiodic: (2, bins) the same for the aperiodic component.
            f0_hz: F0 at the hop's end.
        """
        hop_length = self._hop_length
        f0_hz = min(max(f0_hz, F0_LIMITS_HZ[0]), F0_LIMITS_HZ[1])
        half_hop_f0_hz = np.array([3 * self._f0_hz + f0_hz, self._f0_hz + 3 * f0_hz]) / 4
        cycles = self._phase_cycles + np.append(0, half_hop_f0_hz.cumsum()) * hop_length / 2 / self.rate
        positions = np.interp(np.arange(1, int(cycles[-1]) + 1), cycles, (0, 1, 2))
        weights = np.maximum(1 - np.abs(positions[:, None] - (0, 1, 2)), 0).astype(np.float32)
        pulses = weights @ np.vstack([self._previous_periodic, periodic])
        pulses *= compute_pulse_gains(
            self.frequencies_hz, half_hop_f0_hz.mean(dtype=np.float32, keepdims=True), self.rate
        )

        starts = np.array([0, hop_length // 2])
        excitations = np.zeros((2 + len(positions), hop_length), np.float32)
        noise_indices = self._noise_index + starts[:, None] + np.arange(hop_length)
        excitations[:2] = self._noise.take(noise_indices, mode="wrap") * self._taper
        excitations[2:, 0] = 1
        amplitude = np.vstack([aperiodic, pulses])
        phase = compute_minimum_phase(np.log(amplitude + (1e-4 * amplitude.max(axis=1, keepdims=True) + 1e-20)))
        times = np.append(starts, positions * hop_length / 2) + self._guard_length
        output = self._overlap + sum_responses(amplitude, phase, times, len(self._overlap), excitations)
        self._overlap[:-hop_length] = output[hop_length:]
        self._noise_index = (self._noise_index + hop_length) % len(self._noise)
        self._previous_periodic = periodic[1]
        self._phase_cycles = cycles[-1] % 1
        self._f0_hz = f0_hz
        return self._limiter.limit_hop(output[:hop_length], float(np.abs(output).max()))
