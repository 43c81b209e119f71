"""A model stores its recordings' names only as digests, which are enough for `evaluate` and `enrol`."""

from pathlib import Path

import pytest

import vctool
from tests.support import COARSE_CONFIG, JOHN, LJ, copy_speaker
from vctool.api.info import format_model_info
from vctool.corpus.discovery import Recording
from vctool.corpus.enrolment_pairing import pair_with_enrolment_utterances
from vctool.corpus.pairing import Selection
from vctool.errors import VctoolError
from vctool.storage.name_digests import digest_basename, digest_name_variants

TRAINING_NAMES = ["anna_day1/Café_01", "anna_day1/Café_02", "anna_day1/Café_03"]


def pair_names(names, **selection):
    """Return the index in TRAINING_NAMES for each of `names` that is paired."""
    training_utterances = [(digests, index) for index, digests in enumerate(digest_name_variants(TRAINING_NAMES))]
    recordings = [Recording(Path(f"dev/{name}.wav"), name) for name in names]
    pairs, indices = pair_with_enrolment_utterances(
        "dev", recordings, training_utterances, Path("model.npz"), Selection(**selection)
    )
    return {recording.name: indices[paired_recording] for recording, paired_recording in pairs.items()}


@pytest.mark.parametrize("prefix", ["anna_day1/café_", "dev_day1/CAFE\u0301_", "café_", "dev-", "dev", ""])
def test_recordings_pair_with_training_utterances_without_either_prefix(prefix):
    assert pair_names([f"{prefix}01", f"{prefix}03", f"{prefix}04"]) == {f"{prefix}01": 0, f"{prefix}03": 2}


@pytest.mark.parametrize("target_name", ["anna_day1/Café_02", "café_02.wav", ".\\anna_day1\\Café_02.flac"])
def test_pairs_may_name_a_training_recording(target_name):
    assert pair_names(["01", "x"], pairs=[("x", target_name)]) == {"x": 1}


@pytest.mark.parametrize("identifier", ["dev-02", "02", "Café_02", "Café_02.wav"])
def test_ids_may_name_either_recording(identifier):
    assert pair_names(["dev-01", "dev-02"], ids=[identifier]) == {"dev-02": 1}


def test_names_that_match_no_digest_are_rejected():
    with pytest.raises(VctoolError, match="was trained on none of x, y"):
        pair_names(["x", "y"])


def test_stored_digest_is_stable():
    assert digest_basename("day1/ABC@0012.50") == "ba7816bf8f01cfea"  # the start of SHA-256("abc")


def test_model_has_no_recording_names_and_evaluate_recognises_them(tmp_path):
    directories = [
        copy_speaker(speaker, tmp_path / speaker.name, 2, rename=lambda name: f"diagnosis-{name}")
        for speaker in (JOHN, LJ)
    ]
    path = tmp_path / "model.npz"
    vctool.train(directories, path, backend="gplvm", ids=["s01"], config=COARSE_CONFIG)
    model_info = vctool.info(path)
    assert b"diagnosis" not in path.read_bytes()
    assert "diagnosis" not in f"{model_info}{format_model_info(model_info)}"
    scores = vctool.evaluate(*directories, model=path).systems[0].files
    assert {name: score.trained_on for name, score in scores.items()} == {"diagnosis-s01": True, "diagnosis-s02": False}
