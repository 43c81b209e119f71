"""The gplvm back-end, which has several speakers in one model."""

import json

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import COARSE_OPTION, CORI, JOHN, LJ, ROOT, compute_metrics, copy_speaker, read_samples, run_cli

FILE_NAME = "s14.flac"


@pytest.fixture(scope="module")
def multi_speaker_model_path(tmp_path_factory, training_ids_path):
    """Three speakers, of whom cori has only two of the four utterances."""
    directory = tmp_path_factory.mktemp("voices")
    cori = copy_speaker(CORI, directory / "cori", 2)
    run_cli("train", JOHN, cori, LJ, "--ids", training_ids_path, "--backend", "gplvm", "-o", directory / "m.npz")
    return directory / "m.npz"


def compute_mcd_db(path, speaker):
    return compute_metrics(path, speaker / FILE_NAME)["mcd_db"]


@pytest.mark.parametrize(("source", "target"), [(JOHN, LJ), (LJ, JOHN), (JOHN, CORI), (CORI, JOHN)])
def test_any_speaker_converts_to_any_other(tmp_path, multi_speaker_model_path, source, target):
    run_cli(
        "convert",
        multi_speaker_model_path,
        source / FILE_NAME,
        "--from",
        source.name,
        "--to",
        target.name,
        "-o",
        tmp_path / "x.wav",
    )
    assert compute_mcd_db(tmp_path / "x.wav", target) < compute_mcd_db(source / FILE_NAME, target) - 1


def test_speaker_blend_interpolates_f0_and_spectrum(tmp_path, multi_speaker_model_path):
    outputs = []
    for target in ("john", "john=1,ljspeech=1", "ljspeech"):
        run_cli(
            "convert",
            multi_speaker_model_path,
            CORI / FILE_NAME,
            "--from",
            "cori",
            "--to",
            target,
            "-o",
            tmp_path / "x.npz",
        )
        outputs.append(vctool.load_features(tmp_path / "x.npz"))
    low, middle, high = (np.median(item.f0_hz[item.voiced]) for item in outputs)
    assert low + 10 < middle < high - 10
    first, blend, last = (item.mcep[:, 1:] for item in outputs)
    assert np.abs(blend - (first + last) / 2).mean() < 0.3 * np.abs(first - last).mean()


def test_auxiliary_utterance_compensates_for_a_noisy_source(tmp_path, multi_speaker_model_path):
    samples = read_samples(JOHN / FILE_NAME)
    soundfile.write(tmp_path / FILE_NAME, samples + np.random.default_rng(0).normal(0, 0.01, len(samples)), 16000)
    command = "convert", multi_speaker_model_path, tmp_path / FILE_NAME, "--from", "john"
    run_cli(*command, "-o", tmp_path / "one.wav")
    run_cli(*command, "--reading", f"cori={CORI}", "-o", tmp_path / "two.wav")
    assert compute_mcd_db(tmp_path / "two.wav", LJ) < compute_mcd_db(tmp_path / "one.wav", LJ)


def test_prosody_reference_sets_duration_and_f0(tmp_path, multi_speaker_model_path):
    run_cli(
        "convert",
        multi_speaker_model_path,
        JOHN / FILE_NAME,
        "--from",
        "john",
        "--prosody-from",
        LJ,
        "-o",
        tmp_path / "x.wav",
    )
    assert len(read_samples(tmp_path / "x.wav")) == len(read_samples(LJ / FILE_NAME))
    assert compute_metrics(tmp_path / "x.wav", LJ / FILE_NAME)["f0_corr"] > 0.8


def test_enrolment_adds_a_speaker_and_leaves_the_others_unchanged(tmp_path, alignment_path):
    before = tmp_path / "two.npz"
    after = tmp_path / "three.npz"
    run_cli("train", alignment_path, "--backend", "gplvm", "-o", before)
    run_cli("enrol", before, copy_speaker(CORI, tmp_path / "cori", 2), "-o", after)
    for path in (before, after):
        run_cli("convert", path, JOHN / FILE_NAME, "--from", "john", "-o", path.with_suffix(".wav"))
    np.testing.assert_allclose(read_samples(tmp_path / "two.wav"), read_samples(tmp_path / "three.wav"), atol=1e-3)
    run_cli("convert", after, JOHN / FILE_NAME, "--from", "john", "--to", "cori", "-o", tmp_path / "x.wav")
    assert compute_mcd_db(tmp_path / "x.wav", CORI) < compute_mcd_db(JOHN / FILE_NAME, CORI) - 1


def test_unknown_speaker_error_lists_the_known_speakers(tmp_path, multi_speaker_model_path):
    result = run_cli(
        "convert", multi_speaker_model_path, JOHN / FILE_NAME, "--from", "jon", "-o", tmp_path / "x.wav", status=2
    )
    assert "it has john, cori, ljspeech" in result.stderr


@pytest.mark.parametrize(
    ("preset", "options"),
    # The unregularised baseline overfits the fewer frames of COARSE_OPTION.
    [*((kernel, [COARSE_OPTION]) for kernel in ("bilinear", "linear-rbf", "dual-rbf")), ("gmm-baseline", [])],
)
def test_paper_presets_lower_log_spectral_distortion(tmp_path, preset, options):
    config = "-c", ROOT / "configs" / "gplvm-paper" / f"{preset}.yaml", "--set", "gplvm.rounds=1", *options
    run_cli("train", JOHN / "s01.flac", LJ / "s01.flac", *config, "-o", tmp_path / "m.npz")
    run_cli("convert", tmp_path / "m.npz", JOHN / FILE_NAME, "-o", tmp_path / "x.npz")
    # The baseline is features too, because mel-cepstral smoothing alone lowers the distortion.
    vctool.convert(
        tmp_path / "m.npz", JOHN / FILE_NAME, tmp_path / "source.npz", config={"conversion": {"strength": 0}}
    )
    converted_db, source_db = (
        json.loads(run_cli("evaluate", tmp_path / name, LJ / FILE_NAME, "--json").stdout)["lsd_db"]
        for name in ("x.npz", "source.npz")
    )
    assert converted_db < source_db - 0.5
