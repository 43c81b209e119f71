"""The recipe runs from directories of audio to ONNX files, which agree with torch."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from click.testing import CliRunner

from recipes.pretrain.config import load_config
from recipes.pretrain.corpus import read_shard
from recipes.pretrain.export import UNTIMED_INPUTS, describe_graphs, load_networks
from recipes.pretrain.pack import read_normalised_samples
from recipes.pretrain.restore import restore_checkpoints
from recipes.pretrain.train import train_networks
from tests.support import CORPUS, JOHN, LJ, ROOT, UTTERANCE, require_programs, run_cli, run_shell
from vctool.pretrained.network_constants import HOP
from vctool.pretrained.onnx_graph import create_session

CONFIG_PATH = Path(__file__).with_name("config.yaml")
FRAME_COUNT = 60

pytestmark = require_programs("make")
torch.set_num_threads(1)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pretrain")
    variables = f"CONFIG={CONFIG_PATH} CORPORA={CORPUS.parent} OUT={directory} PYTHON=$(which python)"
    run_shell(f"OMP_NUM_THREADS=1 make -C {ROOT}/recipes/pretrain {variables}")
    return directory


def test_shard_holds_aligned_audio_without_the_excluded_speaker(output_directory):
    shard = read_shard(output_directory / "shards/demo-0000.npz")
    assert len(shard.group_ends) == 2
    for start, speaker, f0_range_hz in ((0, JOHN, (80, 140)), (shard.group_ends[0], LJ, (170, 270))):
        expected = read_normalised_samples(speaker / "s01.flac")
        actual = shard.samples[start * HOP :][: len(expected)].numpy()
        assert np.corrcoef(actual, expected)[0, 1] > 0.98
        frames = slice(start, start + len(expected) // HOP)
        assert f0_range_hz[0] < shard.f0_hz[frames][shard.voicing[frames] > 0].median() < f0_range_hz[1]


def test_training_resumes_exactly(output_directory, tmp_path):
    arguments = [str(CONFIG_PATH), str(output_directory / "shards"), str(tmp_path)]
    statuses = [CliRunner().invoke(train_networks, [*arguments, "--max-seconds", "0"]).exit_code for _ in range(5)]
    assert statuses == [3] * 5
    for name in ("encoder.pt", "adversarial.pt"):
        expected = torch.load(output_directory / "checkpoints" / name)
        torch.testing.assert_close(torch.load(tmp_path / name), expected, rtol=0, atol=0)


def test_training_continues_from_the_onnx_files(output_directory, tmp_path):
    directory = tmp_path / "checkpoints"
    arguments = [str(CONFIG_PATH), str(output_directory / "weights"), str(directory)]
    assert CliRunner().invoke(restore_checkpoints, arguments).exit_code == 0
    for restored_name, original_name, prefix in (
        ("encoder", "encoder", "encoder."),
        ("spectral", "adversarial", "average."),
    ):
        restored = torch.load(directory / f"{restored_name}.pt")["state"]
        for name, expected in torch.load(output_directory / f"checkpoints/{original_name}.pt")["state"].items():
            if name.startswith(prefix):
                assert (restored[name] - expected).norm() <= 0.015 * expected.norm()
    arguments[1] = str(output_directory / "shards")
    result = CliRunner().invoke(train_networks, arguments)
    assert result.exit_code == 0
    assert result.output.count('"stage"') == result.output.count('"stage": "adversarial"') == 2


def run_session(session, inputs):
    outputs = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    return [torch.from_numpy(output) for output in outputs]


def draw_inputs(graph):
    torch.manual_seed(0)
    inputs = {
        name: torch.randn(1, *shape) if name in UNTIMED_INPUTS else torch.randn(1, FRAME_COUNT, *shape)
        for name, shape in graph.input_shapes.items()
    }
    scales = {"power": 1e-3, "f0_hz": 150, "voicing": 0.2, "similarities": 0.1}
    inputs |= {name: scale * (inputs[name] / 2).exp() for name, scale in scales.items() if name in inputs}
    if "power" in inputs:
        inputs["power"][:, 20:30] = 0  # digital silence
    return inputs


@pytest.mark.parametrize("name", ["encoder", "head-1", "head-3", "head-12", "bank", "decoder"])
def test_onnx_file_matches_torch_whole_and_in_blocks(output_directory, name):
    graph = describe_graphs(*load_networks(load_config(CONFIG_PATH), output_directory / "checkpoints"))[name]
    path = output_directory / "weights" / f"{name}.onnx"
    assert str(ROOT).encode() not in path.read_bytes()
    session = create_session(path)
    inputs = draw_inputs(graph)
    whole = run_session(session, inputs)
    with torch.no_grad():
        for actual, expected in zip(whole, graph.module(*inputs.values()), strict=True):
            assert actual.shape == expected.shape
            assert (actual - expected).norm() < 0.02 * (expected - expected.mean()).norm()  # 8-bit rounding
    if "state" not in inputs:
        return

    blocks = []
    state = inputs["state"]
    for frames in (slice(0, 1), slice(1, 2), slice(2, 9), slice(9, FRAME_COUNT)):
        block_inputs = {key: value if key in UNTIMED_INPUTS else value[:, frames] for key, value in inputs.items()}
        *outputs, state = run_session(session, block_inputs | {"state": state})
        blocks.append(outputs)
    streamed = [*(torch.cat(parts, 1) for parts in zip(*blocks, strict=True)), state]
    torch.testing.assert_close(streamed, whole, rtol=1e-3, atol=1e-3)


def test_vctool_converts_with_the_exported_weights_and_refuses_them_for_another_model(
    output_directory, neural_model_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("VCTOOL_NETWORKS", str(output_directory / "weights"))
    output_path = tmp_path / "converted.wav"
    run_cli("convert", LJ / "s01.flac", UTTERANCE, "-o", output_path)
    assert soundfile.info(output_path).frames == soundfile.info(UTTERANCE).frames
    assert 1e-4 < soundfile.read(output_path)[0].std() < 0.5  # NaN would be written as a constant
    assert "content space" in run_cli("convert", neural_model_path, UTTERANCE, "-o", output_path, status=1).stderr
