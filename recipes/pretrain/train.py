"""Train the encoder, then the decoder, on packed shards. A rerun resumes from the last checkpoint."""

import math
import time
from pathlib import Path

import click
import numpy as np
import torch

from recipes.pretrain.config import Config, StageName, load_config
from recipes.pretrain.corpus import Corpus, load_corpus
from recipes.pretrain.decoder_batches import DecoderBatchSampler
from recipes.pretrain.decoder_training import DecoderTrainer
from recipes.pretrain.encoder import Encoder
from recipes.pretrain.encoder_training import EncoderTrainer
from recipes.pretrain.loop import load_checkpoint, run_stage, seed_generators, select_state
from recipes.pretrain.teacher import Teacher, estimate_projection, label_content
from vctool.pretrained.network_constants import HOP, PROJECTION_FILE_NAME, SAMPLE_RATE, TEACHER_FILE_NAME


def get_window_batch_size(corpus: Corpus) -> int:
    """Return how many 30-second windows are analysed at once."""
    return 32 if corpus.audio.is_cuda else 1


def is_stage_complete(config: Config, directory: Path, name: StageName) -> bool:
    return load_checkpoint(directory, name)["step"] >= config.stages[name].step_count


def train_encoder(config: Config, corpus: Corpus, teacher: Teacher, directory: Path, deadline: float) -> bool:
    """Run the encoder's stage, and return whether it is complete."""
    if is_stage_complete(config, directory, "encoder"):
        return True
    batch_size = get_window_batch_size(corpus)
    projection_path = directory / PROJECTION_FILE_NAME
    if not projection_path.exists():
        seed_generators(config, "projection")
        projection = estimate_projection(teacher, corpus, config.teacher.projection_window_count, batch_size)
        np.save(projection_path, projection.half().cpu().numpy())
    projection = torch.from_numpy(np.load(projection_path)).to(corpus.audio.device, torch.float32)
    content = label_content(teacher, corpus, projection, batch_size)
    seed_generators(config, "encoder")
    trainer = EncoderTrainer(config, corpus, content).to(corpus.audio.device)
    return run_stage(trainer, "encoder", config, directory, deadline)


def train_decoder(config: Config, corpus: Corpus, teacher: Teacher, directory: Path, deadline: float) -> bool:
    """Run the decoder's two stages, and return whether both are complete."""
    encoder = Encoder(config.encoder).to(corpus.audio.device)
    encoder.load_state_dict(select_state(load_checkpoint(directory, "encoder")["state"], "encoder"))
    seed_generators(config, "banks")
    sampler = DecoderBatchSampler(corpus, encoder, config, get_window_batch_size(corpus))
    if config.is_compiled:  # after the tables, whose inputs have another shape
        encoder.compile(dynamic=False)
    for name in ("spectral", "adversarial"):
        if is_stage_complete(config, directory, name):
            continue
        seed_generators(config, name)
        trainer = DecoderTrainer(config, config.stages[name], sampler, teacher, is_adversarial=name == "adversarial")
        if trainer.is_adversarial:  # a restored checkpoint has no discriminators and no optimiser state
            trainer.load_state_dict(load_checkpoint(directory, "spectral")["state"], strict=False)
        if not run_stage(trainer.to(corpus.audio.device), name, config, directory, deadline):
            return False
    return True


@click.command()
@click.argument("config_path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("shard_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("checkpoint_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--max-seconds", default=math.inf, help="Stop at the first checkpoint after this time, with status 3.")
def train_networks(config_path: Path, shard_directory: Path, checkpoint_directory: Path, max_seconds: float) -> None:
    """Train on SHARD_DIRECTORY, on a GPU if there is one, and write checkpoints to CHECKPOINT_DIRECTORY."""
    deadline = time.monotonic() + max_seconds
    config = load_config(config_path)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.benchmark = True
    checkpoint_directory.mkdir(parents=True, exist_ok=True)
    corpus = load_corpus(shard_directory, config, device)
    hours = len(corpus.audio) * HOP / SAMPLE_RATE / 3600
    print(f"{hours:.2f} hours in {len(corpus.group_starts)} groups, on {device}", flush=True)
    teacher = Teacher(shard_directory / TEACHER_FILE_NAME, config.teacher.layers, device)
    for train_network in (train_encoder, train_decoder):
        if not train_network(config, corpus, teacher, checkpoint_directory, deadline):
            click.get_current_context().exit(3)


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # subnormal numbers are very slow on a CPU; this affects the whole process
    train_networks()
