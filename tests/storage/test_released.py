"""Files of each released format version load completely and reproduce their outputs.

They contain the demo corpus's first utterances, analysed at a low order to keep them small. `outputs` has the results
that the release computed from them. Never regenerate them.
"""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vctool
from tests.support import CORI, JOHN, LJ, compute_metrics, copy_speaker
from vctool.config.loader import load_config
from vctool.errors import VctoolError
from vctool.features.causal_analysis import frame_samples
from vctool.speakers.channel_compensation import compensate_channel
from vctool.storage.name_digests import digest_basename

VERSIONS = sorted(Path(__file__).with_name("released").iterdir())
MODELS = [
    path
    for directory in VERSIONS
    for path in sorted(directory.glob("*.npz"))
    if not re.search("features|aligned", path.stem)
]
each_version = pytest.mark.parametrize("directory", VERSIONS, ids=lambda directory: directory.name)
each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")


def compute_mcd_reduction_db(converted):
    return (
        compute_metrics(JOHN / "s01.flac", LJ / "s01.flac")["mcd_db"]
        - compute_metrics(converted, LJ / "s01.flac")["mcd_db"]
    )


def get_features_path(model_path):
    electrolarynx = vctool.load_model(model_path).speakers[0].profile.electrolarynx_f0_hz
    return model_path.with_name("device-features.npz" if "nmf" in model_path.stem or electrolarynx else "features.npz")


def get_source_name(model):
    return model.speakers[0].name if len(model.speakers) > 1 else None


def load_expected_output(directory, name):
    return np.load(directory / "outputs/mappings.npz")[name]


@each_model
def test_each_mapping_reproduces_its_released_output(path):
    model = vctool.load_model(path)
    features = vctool.load_features(get_features_path(path))
    mapped = model.parameters.convert(features, model.resolve_route(get_source_name(model)))
    trajectories = np.column_stack([np.log(np.maximum(mapped.f0_hz, 1)), mapped.power_db / 10, mapped.mcep])
    errors = np.abs(trajectories - load_expected_output(path.parent, path.stem))
    trajectory_errors = np.percentile(errors, 75, axis=0)
    if model.backend == "knn":  # its 8-bit sums differ between processors
        assert trajectory_errors.max() < 0.04
    elif "lsf" in path.stem:  # a search for the best content magnifies rounding in a few frames
        assert trajectory_errors.max() < 0.01
    else:
        assert errors.max() < 1e-3


@each_model
def test_migration_digests_names_and_converts_music(path):
    training = vctool.load_model(path).training
    assert digest_basename("s01") in training.sentences
    assert "s01" not in str(vctool.info(path))
    assert training.settings["conversion"]["keep_music"] is False


@each_version
def test_enrolment_pairs_with_migrated_training_names(tmp_path, directory):
    recordings = copy_speaker(CORI, tmp_path / "cori", 1, rename=lambda name: f"cori_{name}")
    vctool.enrol(directory / "gplvm.npz", recordings, tmp_path / "model.npz")
    assert vctool.load_model(tmp_path / "model.npz").speakers[-1].name == "cori"
    assert b'"s01"' not in (tmp_path / "model.npz").read_bytes()


def test_causal_network_reproduces_its_released_output():
    directory = VERSIONS[1]
    model = vctool.load_model(directory / "ensemble.npz")
    features = vctool.load_features(directory / "features.npz")
    extractor = model.causal_network.create_extractor(16000, model.speakers[0])
    windows = frame_samples(features.sound, 16000)
    frames = [
        np.column_stack(model.causal_network.predict(extractor.extract_features(window[None])))
        for window in windows[:100]
    ]
    assert np.vstack(frames) == pytest.approx(load_expected_output(directory, "live"), abs=0.02)
    assert not vctool.Stream(model, 16000).by_phrase and model.bank.seconds > 1


@each_model
def test_each_released_model_converts(tmp_path, path):
    model = vctool.load_model(path)
    assert vctool.convert(path, get_features_path(path), tmp_path / "x.wav", source=get_source_name(model)).written
    assert path.stem.startswith(vctool.info(path)["backend"])
    if path.stem in ("ensemble", "gmm", "gplvm", "knn"):
        vctool.convert(path, JOHN / "s01.flac", tmp_path / "out.wav")
        assert compute_mcd_reduction_db(tmp_path / "out.wav") > 0.5


@each_version
def test_alignments_train_and_features_convert(tmp_path, directory):
    vctool.train(directory / "aligned.npz", tmp_path / "model.npz", backend="ensemble")
    assert vctool.convert(tmp_path / "model.npz", directory / "features.npz", tmp_path / "part.wav").written == 1
    vctool.convert(tmp_path / "model.npz", JOHN / "s01.flac", tmp_path / "out.wav")
    assert compute_mcd_reduction_db(tmp_path / "out.wav") > 0.5
    assert vctool.load_features(directory / "features.npz").envelope_code.shape == (177, 513)


def test_vocoder_and_channel_compensation_reproduce_their_released_outputs():
    directory = VERSIONS[0]
    model = vctool.load_model(directory / "ensemble.npz")
    features = vctool.load_features(directory / "features.npz")
    correction = (
        model.compensation.apply(replace(features, envelope_code=None)).mcep_without_c0 - features.mcep_without_c0
    )
    assert correction == pytest.approx(load_expected_output(directory, "compensation"), abs=1e-4)
    tilted = features.replace_mcep(features.mcep_without_c0 - 0.8 * np.eye(12)[0])
    assert compensate_channel(model.speakers[0].prior, tilted).mcep == pytest.approx(
        load_expected_output(directory, "restoration"), abs=2e-3
    )


def test_renamed_fields_and_stored_settings_keep_their_values():
    assert vctool.load_features(VERSIONS[0] / "device-features.npz").profile.electrolarynx_f0_hz == pytest.approx(
        105, abs=1
    )
    settings = load_config(vctool.load_model(VERSIONS[0] / "nmf-gmm-paper.npz").training.settings)
    assert (settings.electrolarynx.atoms, settings.analysis.order) == (6, 12)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff", "npz"])
def test_released_audio_has_no_checksum_and_needs_force_to_overwrite(tmp_path, suffix):
    original = VERSIONS[0] / f"outputs/converted.{suffix}"
    output = Path(shutil.copy(original, tmp_path))
    arguments = VERSIONS[0] / "gmm.npz", JOHN / "s01.flac", output
    with pytest.raises(VctoolError, match="--force"):
        vctool.convert(*arguments)
    assert output.read_bytes() == original.read_bytes()
    assert vctool.convert(*arguments, force=True).written == 1


@pytest.mark.parametrize(
    ("option", "name"), [("per_file", "scores.csv"), ("per_file", "scores.json"), ("report", "report.html")]
)
def test_released_tables_and_reports_need_force_to_overwrite(tmp_path, option, name):
    original = VERSIONS[0] / "outputs" / name
    output = Path(shutil.copy(original, tmp_path))
    with pytest.raises(VctoolError, match="--force"):
        vctool.evaluate(LJ / "s01.flac", LJ / "s01.flac", **{option: output})
    assert output.read_bytes() == original.read_bytes()


def test_released_features_alignments_and_models_are_overwritten_without_force(tmp_path):
    directory = Path(shutil.copytree(VERSIONS[0], tmp_path / "old"))
    pair = [JOHN / "s01.flac", LJ / "s01.flac"]
    vctool.extract(pair[0], directory / "features.npz")
    vctool.align(pair, directory / "aligned.npz")
    vctool.train(pair, directory / "gmm.npz", backend="gmm")
    for name in ("features.npz", "aligned.npz", "gmm.npz"):
        assert (directory / name).read_bytes() != (VERSIONS[0] / name).read_bytes()
