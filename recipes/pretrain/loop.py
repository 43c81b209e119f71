"""The loop of one training stage: learning-rate schedule, CUDA graph, checkpoints and log."""

import copy
import json
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from recipes.pretrain.config import Config
from recipes.pretrain.decoder_training import DecoderTrainer
from recipes.pretrain.encoder_training import EncoderTrainer

WARM_UP_STEP_COUNT = 200
DECAY_FRACTION = 0.7  # of a stage, over which the learning rate falls linearly to zero


def seed_generators(config: Config, label: str) -> None:
    """Seed torch from the configured seed and `label`, so that no generator state needs saving."""
    torch.manual_seed(zlib.crc32(f"{config.seed} {label}".encode()))


def save_atomically(value: object, path: Path) -> None:
    partial_path = path.with_suffix(".partial")
    torch.save(value, partial_path)
    partial_path.replace(path)


def load_checkpoint(directory: Path, stage_name: str) -> dict[str, Any]:
    """Return the stage's step and state, which are 0 and empty before its first checkpoint."""
    path = directory / f"{stage_name}.pt"
    return torch.load(path, "cpu") if path.exists() else {"step": 0, "state": {}}


def select_state(state: dict[str, Tensor], module_name: str) -> dict[str, Tensor]:
    """Return the state dictionary of the submodule `module_name`."""
    prefix = f"{module_name}."
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def capture_step(trainer: EncoderTrainer | DecoderTrainer, learning_rate: Tensor) -> Callable[[], Tensor]:
    """Return a function that takes one step. On a GPU it replays a CUDA graph, as the kernels are many and short."""
    if not learning_rate.is_cuda:
        return lambda: trainer(learning_rate)
    initial_state = copy.deepcopy(trainer.state_dict())
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            trainer(learning_rate)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        metrics = trainer(learning_rate)
    trainer.load_state_dict(initial_state)

    def replay_graph() -> Tensor:
        graph.replay()
        return metrics

    return replay_graph


def run_stage(
    trainer: EncoderTrainer | DecoderTrainer, name: str, config: Config, directory: Path, deadline: float
) -> bool:
    """Train from the stage's checkpoint, and return whether the stage is complete.

    It stops at the first checkpoint after `deadline`, a value of time.monotonic.
    """
    stage = trainer.stage
    checkpoint = load_checkpoint(directory, name)
    if checkpoint["state"]:
        trainer.load_state_dict(checkpoint["state"])
    learning_rate = next(trainer.parameters()).new_zeros(())
    take_step = capture_step(trainer, learning_rate)
    for first_step in range(checkpoint["step"], stage.step_count, config.checkpoint_interval):
        steps = range(first_step, min(first_step + config.checkpoint_interval, stage.step_count))
        start_time = time.monotonic()
        totals = learning_rate.new_zeros(len(trainer.metric_names))
        seed_generators(config, f"{name} {first_step}")
        for step in steps:
            decay = (1 - step / stage.step_count) / DECAY_FRACTION
            learning_rate.fill_(stage.learning_rate * min((step + 1) / WARM_UP_STEP_COUNT, 1, decay))
            totals += take_step()
        means = [round(total / len(steps), 4) for total in totals.tolist()]
        record = {"stage": name, "step": steps.stop, "seconds": round(time.monotonic() - start_time, 2)}
        line = json.dumps(record | dict(zip(trainer.metric_names, means, strict=True)))
        save_atomically({"step": steps.stop, "state": trainer.state_dict()}, directory / f"{name}.pt")
        with (directory / "log.jsonl").open("a") as log_file:
            print(line, file=log_file)
        print(line, flush=True)
        if time.monotonic() > deadline:
            return False
    return True
