"""The decoder's training examples: perturbed speech, a bank of other speech of its speaker, and the clean waveform."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from recipes.pretrain.augmentation import (
    add_noise,
    add_reverberation,
    get_fft_size,
    limit_band,
    match_power,
    perturb_speech,
)
from recipes.pretrain.bank import find_neighbours, gather_context, stack_acoustics
from recipes.pretrain.config import Config
from recipes.pretrain.corpus import Corpus
from recipes.pretrain.encoder import Encoder, Encoding, decode_f0
from recipes.pretrain.layers import enable_mixed_precision
from recipes.pretrain.sampling import draw_curve, draw_mask, draw_uniform
from recipes.pretrain.spectra import Analyser
from recipes.pretrain.styles import apply_styles
from vctool.pretrained.network_constants import (
    ACOUSTIC_SIZE,
    BANK_STRIDE,
    CONTENT_SIZE,
    HEAD_DELAYS,
    HOP,
    MAX_F0_HZ,
    MEL_COUNT,
    MIN_F0_HZ,
)

STYLE_PROBABILITIES = {"song": 0.015, "whisper": 0.015, "trill": 0.015, "clicks": 0.015, "silence": 0.005}
SEVERITY = 0.35
DEGRADED_BANK_PROBABILITY = 0.2
CONTEXT_FRAME_COUNT = 64  # that the encoder reads before a crop
GAP_FRAME_COUNT = 20  # between a crop and its bank
MIN_BANK_SIZE = 80  # keys
TABLE_WINDOW_FRAME_COUNT = 3000  # a degraded table has one room, channel and noise for each window


class BankFrames(NamedTuple):
    """The arguments of BankEncoder's methods."""

    context: Tensor
    content: Tensor


class DecoderBatch(NamedTuple):
    content: Tensor
    f0_hz: Tensor
    voicing: Tensor
    level: Tensor
    neighbours: BankFrames  # with no batch axis
    neighbour_indices: Tensor  # (batch, T, NEIGHBOUR_COUNT), into `neighbours`
    similarities: Tensor
    speaker_frames: BankFrames
    quality: Tensor
    expected_samples: Tensor


def deduplicate_indices(indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct `indices`, and where each is among them. A CUDA graph needs fixed shapes, so it keeps all."""
    if indices.is_cuda:
        return indices.flatten(), torch.arange(indices.numel(), device=indices.device).view_as(indices)
    return indices.unique(return_inverse=True)


class DecoderBatchSampler:
    """Holds every frame of the corpus as a bank frame: first clean, then with noise, reverberation or a narrow band."""

    @torch.no_grad()
    def __init__(self, corpus: Corpus, encoder: Encoder, config: Config, table_batch_size: int) -> None:
        self.corpus = corpus
        self.encoder = encoder
        self.max_bank_size = config.max_bank_size
        self.speaker_key_count = config.speaker_key_count
        self.analyser = Analyser().to(corpus.audio.device)
        window_indices = corpus.get_window_indices(TABLE_WINDOW_FRAME_COUNT)
        self.table_length = len(window_indices) * TABLE_WINDOW_FRAME_COUNT
        self.acoustics = corpus.audio.new_empty(2 * self.table_length, ACOUSTIC_SIZE)
        self.keys = corpus.audio.new_empty(2 * self.table_length // BANK_STRIDE, CONTENT_SIZE)
        for version, is_degraded in enumerate((False, True)):
            for batch in window_indices.split(table_batch_size):
                acoustics, keys = self.analyse_windows(batch, is_degraded=is_degraded)
                rows = batch + version * len(window_indices)
                self.acoustics.view(-1, *acoustics.shape[1:])[rows] = acoustics.half()
                self.keys.view(-1, *keys.shape[1:])[rows] = keys.half()

    def analyse_windows(self, window_indices: Tensor, *, is_degraded: bool) -> tuple[Tensor, Tensor]:
        """Return the windows' acoustic frames, and their content every BANK_STRIDE frames."""
        analyser = self.analyser
        delay = max(HEAD_DELAYS)
        samples = self.corpus.get_windows(window_indices, TABLE_WINDOW_FRAME_COUNT, CONTEXT_FRAME_COUNT, delay)
        power = analyser.compute_causal_power(add_reverberation(samples, 0.45) if is_degraded else samples)
        if is_degraded:
            power = limit_band(add_noise(analyser, power, 0.7), 0.2)
        with enable_mixed_precision(power):
            encoding = Encoding(*(field[:, -1, CONTEXT_FRAME_COUNT:] for field in self.encoder(power)))
        log_mel = analyser.compute_log_mel(power[:, CONTEXT_FRAME_COUNT:-delay])
        acoustics = stack_acoustics(log_mel, encoding.voicing_logit.sigmoid(), decode_f0(encoding.pitch_logits))
        return acoustics, encoding.content[:, ::BANK_STRIDE]

    def draw_banks(self, groups: Tensor, offsets: Tensor, frame_count: int) -> tuple[Tensor, Tensor]:
        """Return (batch, max_bank_size) indices of keys outside each crop, and how many of each row are valid."""
        lengths = self.corpus.group_lengths[groups]
        available = (lengths - frame_count - 2 * GAP_FRAME_COUNT) // BANK_STRIDE
        requested = (MIN_BANK_SIZE * 1.5 * 2 ** (7 * draw_uniform(groups))).long().flatten()
        sizes = torch.minimum(requested.clamp(max=self.max_bank_size), available)
        skipped = (draw_uniform(groups).flatten() * (available - sizes)).long()
        first = offsets + frame_count + GAP_FRAME_COUNT + BANK_STRIDE * skipped
        positions = first[:, None] + BANK_STRIDE * torch.arange(self.max_bank_size, device=groups.device)
        table_starts = self.table_length * draw_mask(groups, DEGRADED_BANK_PROBABILITY).flatten()
        frames = (table_starts + self.corpus.group_starts[groups])[:, None] + positions % lengths[:, None]
        return frames // BANK_STRIDE, sizes

    def gather_frames(self, key_indices: Tensor, equaliser: Tensor) -> BankFrames:
        """Return the bank frames of (batch, ...) `key_indices`, through the (batch, 1, MEL_COUNT) `equaliser`."""
        context = gather_context(self.acoustics, key_indices * BANK_STRIDE)
        offset = functional.pad(equaliser, (0, ACOUSTIC_SIZE - MEL_COUNT))
        context = context + offset.view(len(offset), *[1] * key_indices.ndim, ACOUSTIC_SIZE)
        return BankFrames(context, self.keys[key_indices].float())

    def apply_equaliser(self, samples: Tensor, equaliser: Tensor) -> Tensor:
        """Filter (batch, samples) by the log power gains of `equaliser`, and keep their mean power."""
        size = get_fft_size(samples.shape[1])
        response = equaliser @ self.analyser.mel_interpolation
        response = functional.interpolate(response, size // 2 + 1, mode="linear", align_corners=True)[:, 0]
        filtered = torch.fft.irfft(torch.fft.rfft(samples, size) * (response / 2).exp())
        return match_power(filtered[:, : samples.shape[1]], samples)

    @torch.no_grad()
    def draw_batch(self, batch_size: int, frame_count: int) -> DecoderBatch:
        corpus = self.corpus
        min_group_length = frame_count + 2 * GAP_FRAME_COUNT + BANK_STRIDE * MIN_BANK_SIZE
        weights = corpus.decoder_weights * (corpus.group_lengths >= min_group_length)
        groups, offsets = corpus.draw_crops(weights, batch_size, frame_count)
        starts = corpus.group_starts[groups] + offsets - CONTEXT_FRAME_COUNT
        indices = corpus.get_frame_indices(starts, CONTEXT_FRAME_COUNT + frame_count + max(HEAD_DELAYS))
        speech = apply_styles(corpus.get_speech(indices), STYLE_PROBABILITIES)
        crop = slice(CONTEXT_FRAME_COUNT, CONTEXT_FRAME_COUNT + frame_count)

        perturbed = perturb_speech(self.analyser, speech.samples, SEVERITY)
        rows = torch.arange(batch_size, device=groups.device)
        heads = (draw_uniform(groups).flatten() * (len(HEAD_DELAYS) + 1.5)).long().clamp(max=len(HEAD_DELAYS) - 1)
        with enable_mixed_precision(speech.samples):
            encoding = Encoding(*(field[rows, heads, crop] for field in self.encoder(perturbed.power)))
        predicted_f0_hz = (decode_f0(encoding.pitch_logits) / perturbed.f0_ratio).clamp(MIN_F0_HZ, MAX_F0_HZ)

        # A slow offset stands for the accent and habits that make another speaker's content differ.
        points = torch.randn(batch_size, CONTENT_SIZE, 12, device=groups.device)
        interpolation = functional.interpolate(torch.eye(11, device=groups.device)[None], frame_count, mode="linear")
        drift = points[..., 1:] @ interpolation[0] + points[..., :1]
        content = encoding.content + draw_uniform(groups, 0, 0.25) * drift.mT

        bank, sizes = self.draw_banks(groups, offsets, frame_count)
        is_valid = torch.arange(self.max_bank_size, device=groups.device) < sizes[:, None]
        similarities, neighbours = find_neighbours(content, self.keys[bank].float(), is_valid)
        positions, neighbour_indices = deduplicate_indices(neighbours + self.max_bank_size * rows[:, None, None])
        pooled = (torch.arange(self.speaker_key_count, device=groups.device) * sizes[:, None]) // self.speaker_key_count

        # The same equaliser on the bank and on the expected output makes a new voice.
        equaliser = draw_uniform(groups, 0, 0.8) * draw_curve(groups, 9, MEL_COUNT)
        equaliser = equaliser - equaliser[..., : MEL_COUNT // 3].mean(-1, keepdim=True)
        log_gain = draw_uniform(groups, -1.5, 1)
        expected_samples = self.apply_equaliser(speech.samples, equaliser) * (log_gain[:, 0] / 2).exp()
        level_noise = draw_uniform(groups, 0, 0.3) * draw_curve(groups, 24, frame_count).mT
        return DecoderBatch(
            content=content,
            f0_hz=torch.where(speech.voicing[:, crop] > 0, speech.f0_hz[:, crop], predicted_f0_hz),
            voicing=encoding.voicing_logit.sigmoid(),
            level=encoding.level - perturbed.log_gain + log_gain + level_noise,
            neighbours=self.gather_frames(bank.flatten()[positions], equaliser[positions // self.max_bank_size]),
            neighbour_indices=neighbour_indices,
            similarities=similarities,
            speaker_frames=self.gather_frames(bank.gather(1, pooled), equaliser),
            quality=corpus.qualities[groups][:, None],
            expected_samples=expected_samples[:, crop.start * HOP : crop.stop * HOP],
        )
