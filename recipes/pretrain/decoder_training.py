"""One training step of the decoder and the bank encoder, with spectral, teacher and adversarial losses."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from recipes.pretrain.bank import BankEncoder
from recipes.pretrain.config import Config, StackConfig, StageConfig
from recipes.pretrain.decoder import Decoder, DecoderInputs
from recipes.pretrain.decoder_batches import DecoderBatch, DecoderBatchSampler
from recipes.pretrain.discriminators import compute_spectrogram, create_discriminators
from recipes.pretrain.layers import enable_mixed_precision
from recipes.pretrain.optimiser import Optimiser
from recipes.pretrain.spectra import build_mel_filterbank, create_constant
from recipes.pretrain.synthesis import Synthesiser
from recipes.pretrain.teacher import Teacher
from vctool.pretrained.network_constants import HOP, POWER_FLOOR

SCORED_SAMPLES = slice(14 * HOP, -2 * HOP)  # the decoder lacks history before them, and the next frame after them
MEL_LOSS_SIZES = ((64, 10), (128, 20), (256, 40), (512, 80), (1024, 128))  # FFT size and band count
AVERAGING_FRACTION = 1 / 60  # of a stage: the time constant of the exponential moving average of the weights


class Generator(nn.Module):
    """The networks that the decoder's stages train."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.bank_encoder = BankEncoder()
        self.decoder = Decoder(config)
        self.synthesiser = Synthesiser()

    def forward(self, batch: DecoderBatch) -> Tensor:
        """Return (batch, T * HOP) samples."""
        with enable_mixed_precision(batch.content):
            inputs = DecoderInputs(
                batch.content,
                batch.f0_hz,
                batch.voicing,
                batch.level,
                functional.embedding(batch.neighbour_indices, self.bank_encoder.compute_entries(*batch.neighbours)),
                batch.similarities,
                self.bank_encoder.compute_speaker(*batch.speaker_frames),
                batch.quality,
            )
            log_gains, pulse_phase, _ = self.decoder(inputs)
        return self.synthesiser(log_gains, pulse_phase, batch.f0_hz)


class MelLoss(nn.Module):
    """The mean absolute difference of log-mel amplitudes at one resolution."""

    def __init__(self, fft_size: int, band_count: int) -> None:
        super().__init__()
        self.window = create_constant(torch.hann_window(fft_size))
        self.filterbank = create_constant(build_mel_filterbank(band_count, fft_size // 2 + 1))

    def forward(self, actual: Tensor, expected: Tensor) -> Tensor:
        power = compute_spectrogram(torch.cat([actual, expected]), self.window)
        actual_mel, expected_mel = ((power @ self.filterbank + POWER_FLOOR).log() / 2).chunk(2)
        return functional.l1_loss(actual_mel, expected_mel)


def compute_teacher_loss(teacher: Teacher, actual: Tensor, expected: Tensor) -> Tensor:
    """Return the mean absolute difference of the teacher's features, each relative to its deviation in the batch."""
    expected_features = teacher.compute_features(teacher.compute_power(expected))
    deviation = (expected_features - expected_features.mean((0, 1))).abs().mean((0, 1)) + 1e-3
    return ((teacher.compute_features(teacher.compute_power(actual)) - expected_features).abs() / deviation).mean()


class DecoderTrainer(nn.Module):
    """Its state dictionary holds the weights, their moving average, the discriminators and the optimisers' state."""

    metric_names = ("spectral", "teacher", "adversarial", "feature_matching", "discriminator")

    def __init__(
        self,
        config: Config,
        stage: StageConfig,
        sampler: DecoderBatchSampler,
        teacher: Teacher,
        *,
        is_adversarial: bool,
    ) -> None:
        super().__init__()
        self.stage = stage
        self.loss_weights = config.losses
        self.sampler = sampler
        self.teacher = teacher
        self.teacher_rows = slice(-config.teacher.loss_batch_size, None)
        self.is_adversarial = is_adversarial
        self.mel_losses = nn.ModuleList(MelLoss(*sizes) for sizes in MEL_LOSS_SIZES)
        self.generator = Generator(config.decoder)
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        if config.is_compiled:
            self.generator.decoder.compile(dynamic=False)
        self.discriminators = create_discriminators(config.discriminators)
        self.optimiser = Optimiser(self.generator, momentum=0.9, max_gradient_norm=100.0)
        self.discriminator_optimiser = Optimiser(self.discriminators, momentum=0.8, max_gradient_norm=10.0)

    def compute_adversarial_losses(self, actual: Tensor, expected: Tensor) -> list[Tensor]:
        """Return the least-squares generator loss, the feature-matching loss and the discriminators' loss."""
        losses = []
        for discriminator in self.discriminators:
            with parametrize.cached():
                actual_scores, actual_features = discriminator(actual)
                expected_scores, expected_features = discriminator(expected)
            matching_loss = actual.new_zeros(())
            if discriminator.has_aligned_features:
                for generated, real in zip(actual_features, expected_features, strict=True):
                    matching_loss = matching_loss + (generated - real.detach()).abs().mean(dtype=torch.float32)
            discriminator_loss = actual_scores.square().mean() + (expected_scores - 1).square().mean()
            losses.append(((actual_scores - 1).square().mean(), matching_loss, discriminator_loss))
        return [torch.stack(terms).sum() for terms in zip(*losses, strict=True)]

    def forward(self, learning_rate: Tensor) -> Tensor:
        """Take one step, and return the metrics."""
        batch = self.sampler.draw_batch(self.stage.batch_size, self.stage.frame_count)
        actual = self.generator(batch)[:, SCORED_SAMPLES]
        expected = batch.expected_samples[:, SCORED_SAMPLES]
        spectral_loss = torch.stack([mel_loss(actual, expected) for mel_loss in self.mel_losses]).mean()
        teacher_loss = compute_teacher_loss(self.teacher, actual[self.teacher_rows], expected[self.teacher_rows])
        adversarial_losses = [actual.new_zeros(())] * 3
        if self.is_adversarial:
            adversarial_losses = self.compute_adversarial_losses(actual, expected)
        adversarial_loss, matching_loss, discriminator_loss = adversarial_losses

        weights = self.loss_weights
        loss = weights.spectral * spectral_loss + weights.teacher * teacher_loss
        loss = loss + adversarial_loss + weights.feature_matching * matching_loss
        # The generator's pass comes last, as a compiled backward function frees its graph. It needs the discriminators'
        # weights, so they are updated after it.
        discriminator_gradients = None
        if self.is_adversarial:
            discriminator_gradients = self.discriminator_optimiser.compute_gradients(
                discriminator_loss, retain_graph=True
            )
        self.optimiser.apply_gradients(self.optimiser.compute_gradients(loss), learning_rate)
        if discriminator_gradients:
            self.discriminator_optimiser.apply_gradients(discriminator_gradients, learning_rate)
        averaging_rate = min(1.0, 1 / (AVERAGING_FRACTION * self.stage.step_count))
        with torch.no_grad():
            torch._foreach_lerp_(list(self.average.parameters()), list(self.generator.parameters()), averaging_rate)
        return torch.stack([spectral_loss, teacher_loss, *adversarial_losses]).detach()
