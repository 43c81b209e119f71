"""Folds, gains, routing and the postfilter."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import JOHN, LJ, ROOT, analyse_file, copy_speaker, read_samples
from vctool.alignment.parallel_corpus import Pair, ParallelCorpus
from vctool.backends.gv_postfilter import scale_variance
from vctool.errors import UsageError
from vctool.speakers.statistics import compute_utterance_variance, select_active_mcep
from vctool.storage import archive
from vctool.training.trainer import create_folds, estimate_postfilter_gains


@pytest.fixture(scope="module")
def corpus(alignment_path):
    return archive.load(alignment_path, "alignment", ParallelCorpus)


def get_path_steps(corpus):
    return {(item.name, *step) for item in corpus.sentences for step in item.paths[0].T.tolist()}


@pytest.mark.parametrize(("utterance_count", "seconds", "fold_count"), [(4, 10, 3), (4, 100, 1), (1, 3, 3)])
def test_folds_partition_the_paths_and_hold_out_disjoint_speech(corpus, utterance_count, seconds, fold_count):
    corpus = replace(corpus, sentences=corpus.sentences[:utterance_count], seconds=seconds)
    splits = create_folds(corpus)
    for train_split, held_out in splits:
        assert get_path_steps(train_split) | get_path_steps(held_out) == get_path_steps(corpus) and not get_path_steps(
            train_split
        ) & get_path_steps(held_out)
        assert len(get_path_steps(train_split)) > len(get_path_steps(held_out)) > 0 and train_split.seconds == seconds
    held_out_steps = [step for _, held_out in splits for step in get_path_steps(held_out)]
    assert len(splits) == fold_count and len(held_out_steps) == len(set(held_out_steps))


def test_gains_invert_a_known_shrinkage_and_unvalidated_routes_use_the_mean():
    target = analyse_file()
    pair = Pair(target, target, np.tile(np.arange(len(target.f0_hz)), (2, 1)))
    validation_results = {
        route: [(pair, target.replace_mcep(target.mcep_without_c0 / gain))]
        for route, gain in (((0, 2), 2), ((2, 0), 3))
    }
    gains = estimate_postfilter_gains(validation_results, 3, target.analysis.order)
    assert gains.mean(axis=2) == pytest.approx(np.tile([3, 2.5, 2], (3, 1)), rel=1e-3)


@pytest.mark.parametrize(("amount", "ratio"), [(0, 0.25), (0.5, 0.5), (1, 1)])
def test_postfilter_restores_variance_and_preserves_mean_and_power(amount, ratio):
    target = analyse_file()
    oversmoothed = target.replace_mcep(target.mcep_without_c0 / 2)
    result = scale_variance(oversmoothed, np.full(39, 2.0), compute_utterance_variance([target]), 1.0, amount)
    assert compute_utterance_variance([result]) == pytest.approx(ratio * compute_utterance_variance([target]), rel=1e-3)
    assert select_active_mcep(result).mean(axis=0) == pytest.approx(
        select_active_mcep(oversmoothed).mean(axis=0), abs=1e-4
    )
    assert result.analysis.compute_power_db(result.mcep) == pytest.approx(target.power_db, abs=1e-3)


def load_released_model(name):
    return vctool.load_model(ROOT / f"tests/storage/released/version-1/{name}.npz")


@pytest.mark.parametrize(
    ("source", "target", "expected_source", "expected_blend"),
    [
        (None, None, 0, [0, 1]),
        ("ljspeech", None, 1, [1, 0]),
        (None, "john", 1, [1, 0]),
        ("john", {"john": 1, "ljspeech": 3}, 0, [0.25, 0.75]),
    ],
)
def test_routes_between_two_speakers(source, target, expected_source, expected_blend):
    route = load_released_model("gplvm").resolve_route(source, target)
    assert (route.source, route.blend.tolist()) == (expected_source, expected_blend)


@pytest.mark.parametrize(
    ("name", "source", "target", "cause"),
    [
        ("gmm", "ljspeech", None, "converts only to ljspeech"),
        ("gmm", "anna", None, "no speaker anna"),
        ("gplvm", None, {"john": -1}, "positive"),
        ("ensemble-network", None, None, "--from"),
    ],
)
def test_invalid_routes_are_rejected(name, source, target, cause):
    with pytest.raises(UsageError, match=cause):
        load_released_model(name).resolve_route(source, target)


def test_duplicate_recordings_do_not_leak_across_folds(tmp_path):
    for speaker in (JOHN, LJ):
        directory = copy_speaker(speaker, tmp_path / speaker.name, 6)
        for path in list(directory.iterdir()):
            samples = read_samples(path)
            soundfile.write(directory / f"t{path.stem}.wav", np.pad(samples[1:] - 0.2 * samples[:-1], 900), 16000)
    vctool.align([tmp_path / "john", tmp_path / "ljspeech"], tmp_path / "aligned.npz")
    for train_split, held_out in create_folds(archive.load(tmp_path / "aligned.npz", "alignment", ParallelCorpus)):
        train_ids, held_out_ids = ({item.name[-3:] for item in split.sentences} for split in (train_split, held_out))
        assert held_out_ids and not train_ids & held_out_ids and len(held_out.sentences) == 2 * len(held_out_ids)
