"""Simulated ways of speaking that the corpora lack: song, whisper, an electrolarynx, trills, clicks and silence."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from recipes.pretrain.augmentation import compute_log_envelope, match_power
from recipes.pretrain.sampling import draw_curve, draw_mask, draw_uniform
from recipes.pretrain.spectra import add_overlapping_frames
from recipes.pretrain.synthesis import accumulate_phase, generate_pulses
from vctool.pretrained.network_constants import BIN_COUNT, FFT_SIZE, HOP, MAX_F0_HZ, MIN_F0_HZ, SAMPLE_RATE

STYLE_SLOT_COUNT = 4  # one row in this many may change its style, which keeps shapes static and the cost low
FILTER_HOP = FFT_SIZE // 4


class Speech(NamedTuple):
    samples: Tensor  # (batch, T * HOP)
    f0_hz: Tensor  # (batch, T, 1)
    voicing: Tensor  # (batch, T, 1), 0 or 1


def select_speech(mask: Tensor, selected: Speech, default: Speech) -> Speech:
    """Take the rows of `selected` where the (batch, 1, 1) `mask` is true."""
    return Speech(
        torch.where(mask[:, 0], selected.samples, default.samples),
        torch.where(mask, selected.f0_hz, default.f0_hz),
        torch.where(mask, selected.voicing, default.voicing),
    )


def upsample_frames(values: Tensor) -> Tensor:
    """Interpolate (batch, T, 1) to (batch, T * HOP), with frame t at sample t * HOP."""
    extended = torch.cat([values, values[:, -1:]], 1).mT
    return functional.interpolate(extended, values.shape[1] * HOP + 1, mode="linear", align_corners=True)[:, 0, :-1]


def replace_excitation(samples: Tensor, excitation: Tensor, cutoff_bin: Tensor, compression: Tensor) -> Tensor:
    """Filter the white `excitation` with the spectral envelope of `samples`.

    The band under `cutoff_bin` is attenuated. `compression`, from 0 to 1, flattens the level over time.
    """
    window = torch.hann_window(FFT_SIZE, device=samples.device)
    padded = functional.pad(torch.stack([samples, excitation]), (FFT_SIZE, FFT_SIZE))
    speech_spectra, excitation_spectra = torch.fft.rfft(padded.unfold(-1, FFT_SIZE, FILTER_HOP) * window)
    power = speech_spectra.abs().square() + 1e-10
    bins = torch.arange(BIN_COUNT, device=samples.device)
    envelope = compute_log_envelope(power.log()).exp() * torch.sigmoid((bins - cutoff_bin) / 2)
    frame_power = envelope.mean(-1, keepdim=True)
    envelope = envelope * (frame_power / frame_power.mean(1, keepdim=True) + 1e-3) ** -compression
    frames = torch.fft.irfft(excitation_spectra * envelope.sqrt()) * window
    return match_power(add_overlapping_frames(frames, FILTER_HOP)[:, FFT_SIZE : FFT_SIZE + samples.shape[1]], samples)


def generate_voice_source(f0_hz: Tensor) -> Tensor:
    """Return pulses with slight aspiration noise for (batch, T, 1) F0."""
    sample_f0_hz = upsample_frames(f0_hz)
    pulses = generate_pulses(sample_f0_hz, accumulate_phase(sample_f0_hz))
    return pulses + torch.randn_like(pulses) * draw_uniform(pulses, 0.01, 0.15)[:, 0]


def simulate_song(speech: Speech) -> Speech:
    """Voice the speech on eight notes with vibrato, anywhere from 80 Hz to MAX_F0_HZ."""
    samples = speech.samples
    frame_count = speech.f0_hz.shape[1]
    notes = functional.interpolate(0.25 * torch.randn(len(samples), 1, 8, device=samples.device), frame_count)
    notes = functional.avg_pool1d(notes, 7, 1, 3, count_include_pad=False)
    seconds = torch.arange(frame_count, device=samples.device) * HOP / SAMPLE_RATE
    vibrato = draw_uniform(samples, 0, 0.07) * torch.sin(2 * math.pi * draw_uniform(samples, 4, 7) * seconds)
    f0_hz = (110 * 2 ** (draw_uniform(samples, 0, 3.1) + notes + vibrato)).clamp(80, MAX_F0_HZ).mT
    zeros = torch.zeros_like(f0_hz[:, :1])
    sung = replace_excitation(samples, generate_voice_source(f0_hz), zeros - 10, zeros)
    return Speech(torch.lerp(samples, sung, upsample_frames(speech.voicing)), f0_hz, speech.voicing)


def simulate_whisper(speech: Speech) -> Speech:
    """Excite the speech with noise, and attenuate its low band."""
    samples = speech.samples
    cutoff_bin = draw_uniform(samples, 8, 24)
    whisper = replace_excitation(samples, torch.randn_like(samples), cutoff_bin, draw_uniform(samples, 0, 0.2))
    return Speech(whisper * draw_uniform(samples, 0.2, 0.8)[:, 0], speech.f0_hz, torch.zeros_like(speech.voicing))


def simulate_electrolarynx(speech: Speech) -> Speech:
    """Excite the speech at a constant F0, with a weak low band and radiated noise. The voicing label stays natural."""
    samples = speech.samples
    f0_hz = draw_uniform(samples, MIN_F0_HZ + 10, 160).expand_as(speech.f0_hz)
    source = generate_voice_source(f0_hz)
    voice = replace_excitation(samples, source, draw_uniform(samples, 6, 22), draw_uniform(samples, 0, 0.6))
    spectrum = torch.fft.rfft(source)
    radiated = torch.fft.irfft(spectrum * draw_curve(samples, 16, spectrum.shape[1])[:, 0].exp(), samples.shape[1])
    radiated = match_power(radiated, samples) * draw_uniform(samples, -3, -0.7).exp()[:, 0]
    return Speech(voice + radiated, f0_hz, speech.voicing)


def add_trill(speech: Speech) -> Speech:
    """Modulate the amplitude at 18 to 35 Hz in about half of the speech."""
    samples = speech.samples
    seconds = torch.arange(samples.shape[1], device=samples.device) / SAMPLE_RATE
    depth = draw_uniform(samples, 0.5, 0.95) * (3 * draw_curve(samples, 8, samples.shape[1])).sigmoid()
    modulation = 1 - depth * torch.sin(math.pi * draw_uniform(samples, 18, 35) * seconds).square()
    return speech._replace(samples=samples * modulation[:, 0])


def add_clicks(speech: Speech) -> Speech:
    """Add two bursts a second that decay in 2 to 6 ms and are louder than the speech, as click consonants are."""
    samples = speech.samples
    has_click = torch.rand_like(speech.voicing) < 0.02
    decay = torch.exp(-torch.arange(HOP, device=samples.device) / draw_uniform(samples, 30, 100))
    noise = torch.randn_like(samples)
    noise = noise + draw_uniform(samples, -0.9, 0.9)[:, 0] * noise.roll(1, 1) - 0.7 * noise.roll(3, 1)
    clicks = (has_click * decay * draw_uniform(samples, 0.1, 0.3)).flatten(1) * noise
    return speech._replace(samples=samples + clicks)


def mute_speech(speech: Speech) -> Speech:
    """Replace the speech with faint noise, 80 to 110 dB under full scale."""
    floor = torch.randn_like(speech.samples) * draw_uniform(speech.samples, -12.7, -9.2).exp()[:, 0]
    return Speech(floor, speech.f0_hz, torch.zeros_like(speech.voicing))


STYLES = {
    "song": simulate_song,
    "whisper": simulate_whisper,
    "electrolarynx": simulate_electrolarynx,
    "trill": add_trill,
    "clicks": add_clicks,
    "silence": mute_speech,
}


def apply_styles(speech: Speech, probabilities: dict[str, float]) -> Speech:
    """Give each row one of STYLES with its probability. The probabilities sum to at most 1 / STYLE_SLOT_COUNT."""
    row_count = -(-len(speech.samples) // STYLE_SLOT_COUNT)
    original = Speech(*(field[:row_count] for field in speech))
    styled = original
    remaining_probability = row_count / len(speech.samples)
    is_assigned = torch.zeros_like(original.voicing[:, :1], dtype=torch.bool)
    for name, probability in probabilities.items():
        mask = draw_mask(original.samples, probability / remaining_probability) & ~is_assigned
        styled = select_speech(mask, STYLES[name](original), styled)
        is_assigned = is_assigned | mask
        remaining_probability -= probability
    return Speech(*(torch.cat([first, field[row_count:]]) for first, field in zip(styled, speech, strict=True)))
