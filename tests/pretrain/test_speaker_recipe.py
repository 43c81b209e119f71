"""The speaker network's recipe, and its agreement with the numpy network that vctool runs."""

import numpy as np
import pytest
import torch

from recipes.speakers.train import BatchSampler, find_speaker_files, load_speaker, train_network
from tests.support import CORI, CORPUS, JOHN
from vctool.speakers.embedding import run_network


def test_exported_weights_give_the_trained_embedding():
    rng = np.random.default_rng(0)
    speaker_files = find_speaker_files([CORPUS], ["ljspeech"])
    assert [paths[0].parent for paths in speaker_files] == [CORI, JOHN]
    sampler = BatchSampler([load_speaker(paths[:2], rng) for paths in speaker_files], rng)
    network = train_network(sampler, 2)
    inputs = sampler.draw_batch()[0][:1]
    with torch.no_grad():
        expected = network(inputs)[0].numpy()
    weights = {name: array.astype(np.float32) for name, array in network.export_weights().items()}
    assert run_network(weights, inputs[0].numpy())[1:-1].mean(axis=0) == pytest.approx(expected, abs=2e-3)
