"""Export the trained networks as ONNX graphs with 8-bit weights, for onnxruntime."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import click
import onnx
import torch
from torch import Tensor, nn

from recipes.pretrain.bank import ENTRY_SIZES, SPEAKER_SIZE, BankEncoder
from recipes.pretrain.config import Config, load_config
from recipes.pretrain.decoder import Decoder, DecoderInputs
from recipes.pretrain.decoder_training import Generator
from recipes.pretrain.encoder import Encoder, Head, decode_f0
from recipes.pretrain.loop import load_checkpoint, select_state
from recipes.pretrain.quantisation import quantise_weights
from vctool.pretrained.network_constants import (
    ACOUSTIC_SIZE,
    BIN_COUNT,
    CONTENT_SIZE,
    CONTEXT_OFFSETS,
    HEAD_DELAYS,
    NEIGHBOUR_COUNT,
    PROJECTION_FILE_NAME,
)

EXAMPLE_FRAME_COUNT = 40
TRANSPOSED_SUFFIX = ".transposed"
UNTIMED_INPUTS = ("state", "speaker", "quality")  # every other input has frames on its second axis


class HeadGraph(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, hidden: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        encoding, state = self.head(hidden, state)
        f0_hz = decode_f0(encoding.pitch_logits)
        return encoding.content, f0_hz, encoding.voicing_logit.sigmoid(), encoding.level, state


class BankGraph(nn.Module):
    def __init__(self, bank_encoder: BankEncoder) -> None:
        super().__init__()
        self.bank_encoder = bank_encoder

    def forward(self, context: Tensor, content: Tensor) -> tuple[Tensor, Tensor]:
        return self.bank_encoder.compute_entries(context, content), self.bank_encoder.compute_speaker(context, content)


class DecoderGraph(nn.Module):
    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.decoder(DecoderInputs(*inputs[:-1]), inputs[-1])


class Graph(NamedTuple):
    module: nn.Module
    input_shapes: Mapping[str, tuple[int, ...]]  # without the batch axis, and without the frame axis if there is one
    output_names: Sequence[str]


def load_networks(config: Config, checkpoint_directory: Path) -> tuple[Encoder, Generator]:
    """Return the encoder and the moving average of the generator, from their last checkpoints."""
    encoder = Encoder(config.encoder)
    generator = Generator(config.decoder)
    for module, stage_name, module_name in ((encoder, "encoder", "encoder"), (generator, "adversarial", "average")):
        state = load_checkpoint(checkpoint_directory, stage_name)["state"]
        if not state:
            raise click.ClickException(f"{checkpoint_directory} has no checkpoint of the {stage_name} stage")
        module.load_state_dict(select_state(state, module_name))
    return encoder, generator


def describe_graphs(encoder: Encoder, generator: Generator) -> dict[str, Graph]:
    """Return the graphs by file stem."""
    state_shape = encoder.trunk.stack.state_shape
    graphs = {"encoder": Graph(encoder.trunk, {"power": (BIN_COUNT,), "state": state_shape}, ["hidden", "next_state"])}
    for delay, head in zip(HEAD_DELAYS, cast(Sequence[Head], encoder.heads), strict=True):
        shapes = {"hidden": state_shape[1:], "state": head.stack.state_shape}
        graphs[f"head-{delay}"] = Graph(HeadGraph(head), shapes, ["content", "f0_hz", "voicing", "level", "next_state"])
    shapes = {"context": (len(CONTEXT_OFFSETS), ACOUSTIC_SIZE), "content": (CONTENT_SIZE,)}
    graphs["bank"] = Graph(BankGraph(generator.bank_encoder), shapes, ["entries", "speaker"])
    shapes = {
        "content": (CONTENT_SIZE,),
        "f0_hz": (1,),
        "voicing": (1,),
        "level": (1,),
        "entries": (NEIGHBOUR_COUNT, sum(ENTRY_SIZES)),
        "similarities": (NEIGHBOUR_COUNT,),
        "speaker": (SPEAKER_SIZE,),
        "quality": (1,),
        "state": generator.decoder.stack.state_shape,
    }
    graphs["decoder"] = Graph(DecoderGraph(generator.decoder), shapes, ["log_gains", "pulse_phase", "next_state"])
    return graphs


def name_transposed_weights(model: onnx.ModelProto, module: nn.Module) -> None:
    """Name each matrix that the exporter transposed after its parameter, so that restore.py can find it."""
    names = {
        parameter.detach().T.numpy().tobytes(): name + TRANSPOSED_SUFFIX
        for name, parameter in module.named_parameters()
        if parameter.ndim == 2
    }
    renamed = {}
    for initializer in model.graph.initializer:
        renamed[initializer.name] = names.get(initializer.raw_data, initializer.name)
        initializer.name = renamed[initializer.name]
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]


def trace_graph(graph: Graph) -> onnx.ModelProto:
    """Return the float32 ONNX model, with a batch of one and any number of frames."""
    examples = tuple(
        torch.ones(1, *shape) if name in UNTIMED_INPUTS else torch.ones(1, EXAMPLE_FRAME_COUNT, *shape)
        for name, shape in graph.input_shapes.items()
    )
    dynamic_shapes = torch.export.ShapesCollection()
    for name, example in zip(graph.input_shapes, examples, strict=True):
        if name not in UNTIMED_INPUTS:
            dynamic_shapes[example] = {1: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(graph.module.eval(), examples, dynamic_shapes=dynamic_shapes)
    program = torch.onnx.export(
        exported, input_names=list(graph.input_shapes), output_names=graph.output_names, verbose=False
    )
    assert program is not None
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        part.ClearField("metadata_props")  # stack traces, which hold local paths
    model.graph.ClearField("value_info")
    name_transposed_weights(model, graph.module)
    return model


@click.command()
@click.argument("config_path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("checkpoint_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def export_networks(config_path: Path, checkpoint_directory: Path, output_directory: Path) -> None:
    """Write the networks of CHECKPOINT_DIRECTORY to OUTPUT_DIRECTORY as ONNX files, with their content projection."""
    graphs = describe_graphs(*load_networks(load_config(config_path), checkpoint_directory))
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, graph in graphs.items():
        model = trace_graph(graph)
        quantise_weights(model)
        onnx.save(model, output_directory / f"{name}.onnx")
    shutil.copyfile(checkpoint_directory / PROJECTION_FILE_NAME, output_directory / PROJECTION_FILE_NAME)


if __name__ == "__main__":
    export_networks()
