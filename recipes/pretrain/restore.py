"""Make checkpoints from exported ONNX files, so that the decoder's training can continue from released weights."""

import shutil
from pathlib import Path

import click
import onnx
import torch

from recipes.pretrain.config import StageName, load_config
from recipes.pretrain.decoder_training import Generator
from recipes.pretrain.encoder import Encoder
from recipes.pretrain.export import TRANSPOSED_SUFFIX, describe_graphs
from recipes.pretrain.loop import save_atomically
from recipes.pretrain.quantisation import read_weights
from vctool.pretrained.network_constants import PROJECTION_FILE_NAME


@click.command()
@click.argument("config_path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("weights_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("checkpoint_directory", type=click.Path(file_okay=False, path_type=Path))
def restore_checkpoints(config_path: Path, weights_directory: Path, checkpoint_directory: Path) -> None:
    """Write WEIGHTS_DIRECTORY to the new CHECKPOINT_DIRECTORY as complete encoder and spectral stages."""
    if checkpoint_directory.exists():
        raise click.BadParameter(f"{checkpoint_directory} already exists", param_hint="CHECKPOINT_DIRECTORY")
    config = load_config(config_path)
    encoder = Encoder(config.encoder)
    generator = Generator(config.decoder)
    for graph_name, graph in describe_graphs(encoder, generator).items():
        weights = read_weights(onnx.load(weights_directory / f"{graph_name}.onnx"))
        state = {
            name: torch.tensor(weights[name] if name in weights else weights[name + TRANSPOSED_SUFFIX].T)
            for name in graph.module.state_dict()
        }
        graph.module.load_state_dict(state)
    states: dict[StageName, object] = {
        "encoder": encoder.state_dict(prefix="encoder."),
        "spectral": generator.state_dict(prefix="generator.") | generator.state_dict(prefix="average."),
    }
    checkpoint_directory.mkdir(parents=True)
    shutil.copyfile(weights_directory / PROJECTION_FILE_NAME, checkpoint_directory / PROJECTION_FILE_NAME)
    for name, state in states.items():
        save_atomically({"step": config.stages[name].step_count, "state": state}, checkpoint_directory / f"{name}.pt")


if __name__ == "__main__":
    restore_checkpoints()
