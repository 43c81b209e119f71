"""Enhancement and the nmf-gmm back-end, on simulated electrolarynx speech."""

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import (
    COARSE_CONFIG,
    COARSE_OPTION,
    CORI,
    JOHN,
    LJ,
    ROOT,
    UTTERANCE,
    analyse_file,
    compute_level_db,
    compute_metrics,
    copy_speaker,
    make_vowel,
    read_samples,
    require_programs,
    run_cli,
    run_shell,
)
from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio
from vctool.errors import UsageError
from vctool.speakers.profile import find_profile

FRAME_PERIOD_OPTION = "--set=analysis.frame_period_ms=10"  # Twice the default, which halves the training time.
PRESETS = {
    **{path.stem: path for path in sorted(ROOT.glob("configs/electrolarynx-paper/*.yaml"))},
    **{name: ROOT / f"configs/electrolarynx-{name}.yaml" for name in ("decline", "nmf", "full")},
}


def simulate_electrolarynx(source, output, **settings):
    run_cli("simulate", source, "-o", output, *(f"--set=simulation.{key}={value}" for key, value in settings.items()))
    return output


@pytest.fixture(scope="module")
def electrolarynx_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    return simulate_electrolarynx(copy_speaker(JOHN, directory / "john", 6), directory / "device", slowdown=2)


@pytest.fixture(scope="module")
def held_out_path(electrolarynx_directory):
    return simulate_electrolarynx(UTTERANCE, electrolarynx_directory.with_name("held-out.wav"), slowdown=2)


@pytest.fixture(scope="module")
def nmf_gmm_path(electrolarynx_directory):
    path = electrolarynx_directory.with_name("nmf-gmm.npz")
    options = "--backend=nmf-gmm", FRAME_PERIOD_OPTION
    messages = run_cli("train", electrolarynx_directory, JOHN, *options, "-o", path).stderr
    assert "electrolarynx at 105 Hz" in messages and "nmf-gmm" in messages and "do not seem" not in messages
    return path


@pytest.fixture(scope="module")
def one_pair_alignment_path(electrolarynx_directory):
    path = electrolarynx_directory.with_name("one-pair.npz")
    vctool.align([electrolarynx_directory, JOHN], path, ids=["s02"], config=COARSE_CONFIG)
    return path


@pytest.mark.parametrize("f0_hz", [90, 180])
def test_electrolarynx_is_detected_by_its_constant_f0(tmp_path, f0_hz):
    input_audio = read_audio(simulate_electrolarynx(LJ / "s02.flac", tmp_path / "x.wav", f0_hz=f0_hz))
    assert find_profile([input_audio]).electrolarynx_f0_hz == pytest.approx(f0_hz, rel=0.01)


@pytest.mark.parametrize("speaker", [JOHN, LJ, CORI])
def test_natural_speech_is_not_detected_as_electrolarynx(speaker):
    assert find_profile([read_audio(speaker / "s02.flac")]).electrolarynx_f0_hz is None


@pytest.mark.parametrize(
    ("sample_rate", "settings"), [(16000, {}), (44100, {"f0_hz": 130}), (8000, {"switched_off": True, "slowdown": 1.3})]
)
def test_conversion_restores_the_spectrum_energy_and_pauses(tmp_path, nmf_gmm_path, sample_rate, settings):
    input_audio = read_audio(simulate_electrolarynx(UTTERANCE, tmp_path / "in.wav", **{"slowdown": 2} | settings))
    soundfile.write(tmp_path / "in.wav", input_audio.resample_to(sample_rate), sample_rate)
    run_cli("convert", nmf_gmm_path, tmp_path / "in.wav", "--likeness=1", "-o", tmp_path / "out.wav")
    reference = Audio(read_audio(UTTERANCE).resample_to(sample_rate), sample_rate)
    before = compute_metrics(tmp_path / "in.wav", reference)
    after = compute_metrics(tmp_path / "out.wav", reference)
    assert after["mcd_db"] < before["mcd_db"] - 1.5
    assert after["c0_corr"] > 0.6 and after["pause_db"] < -28
    assert soundfile.info(tmp_path / "out.wav").frames == soundfile.info(tmp_path / "in.wav").frames


@pytest.mark.parametrize("switched_off", [False, True])
def test_each_phrase_gets_f0_declination_and_a_silent_pause(tmp_path, nmf_gmm_path, switched_off):
    soundfile.write(tmp_path / "many.wav", np.tile(np.pad(read_samples(UTTERANCE), (0, 12000)), 3), 16000)
    simulate_electrolarynx(tmp_path / "many.wav", tmp_path / "in.wav", switched_off=switched_off)
    vctool.convert(nmf_gmm_path, tmp_path / "in.wav", tmp_path / "out.npz", config={"conversion": {"likeness": 1}})
    result = vctool.load_features(tmp_path / "out.npz")
    for frames in np.array_split(np.arange(len(result.f0_hz)), 3):
        start, _, end = np.array_split(result.f0_hz[frames][result.voiced[frames]], 3)
        assert start.mean() > 1.03 * end.mean()
        assert result.level_db[frames[-65:-30]].max() < -35


def test_match_tempo_restores_the_target_duration(tmp_path, nmf_gmm_path, held_out_path):
    soundfile.write(tmp_path / "long.wav", np.tile(read_samples(held_out_path), 5), 16000)
    run_cli("convert", nmf_gmm_path, tmp_path / "long.wav", "--match-tempo", "--likeness=1", "-o", tmp_path / "out.wav")
    samples = read_samples(tmp_path / "out.wav")
    assert len(samples) == pytest.approx(5 * len(read_samples(UTTERANCE)), rel=0.06)
    assert compute_metrics(Audio(samples[-len(samples) // 5 :], 16000), UTTERANCE)["mcd_db"] < 8


def test_silent_input_gives_silent_output(tmp_path, nmf_gmm_path):
    soundfile.write(tmp_path / "in.wav", np.zeros(16000), 16000)
    run_cli("convert", nmf_gmm_path, tmp_path / "in.wav", "-o", tmp_path / "out.wav")
    assert compute_level_db(read_samples(tmp_path / "out.wav")) < -85


def test_separate_stages_convert_to_a_different_target_speaker(tmp_path, electrolarynx_directory, held_out_path):
    options = {"ids": ["s01", "s02", "s03", "s04"], "config": {"analysis": {"frame_period_ms": 10}}}
    vctool.extract(electrolarynx_directory, tmp_path / "device", **options)
    vctool.align([tmp_path / "device", LJ], tmp_path / "aligned.npz", **options)
    run_cli("train", tmp_path / "aligned.npz", "--backend", "nmf-gmm", "-o", tmp_path / "m.npz")
    run_cli("convert", tmp_path / "m.npz", held_out_path, "--likeness=1", "-o", tmp_path / "out.wav")
    before, after = (compute_metrics(path, LJ / UTTERANCE.name) for path in (held_out_path, tmp_path / "out.wav"))
    assert after["mcd_db"] < before["mcd_db"] - 1.5 and after["f0_rmse_cents"] < before["f0_rmse_cents"]


@require_programs("make")
def test_recipe_tabulates_its_systems_and_is_then_up_to_date(tmp_path, electrolarynx_directory):
    device = copy_speaker(electrolarynx_directory, tmp_path / "device", 2)
    natural = copy_speaker(JOHN, tmp_path / "natural", 2)
    make = f"make -j2 -C {ROOT}/recipes/electrolarynx DEVICE={device} NATURAL={natural} FOLDS=2 OUT={tmp_path}/out"
    run_shell(f"{make} SYSTEMS=gmm-f0")
    table = (tmp_path / "out/results.txt").read_text()
    assert "gmm-f0" in table and "unconverted" in table
    for name in ("s01", "s02"):
        before, after = (
            compute_metrics(directory / f"{name}.wav", JOHN / f"{name}.flac")["mcd_db"]
            for directory in (device, tmp_path / "out/converted/gmm-f0")
        )
        assert after < before
    assert "is up to date" in run_shell(f"{make} SYSTEMS=gmm-f0").stdout

    commands = run_shell(f"{make} --dry-run --always-make").stdout
    options = {name: f"-c ../../{path.relative_to(ROOT)}" for name, path in PRESETS.items()} | {"default": ""}
    for name, option in options.items():
        for fold in (1, 2):
            assert (
                f"aligned/{fold}.npz --backend nmf-gmm {option} -q -o {tmp_path}/out/runs/{name}.{fold}.npz" in commands
            )
        assert f"{tmp_path}/out/converted/{name} " in commands.partition("vctool evaluate")[2]


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_defaults_to_likeness_1_and_lowers_mcd(
    tmp_path, electrolarynx_directory, one_pair_alignment_path, preset
):
    messages = run_cli("train", one_pair_alignment_path, "-c", PRESETS[preset], "-o", tmp_path / "m.npz").stderr
    assert "likeness 1: " in messages
    source = electrolarynx_directory / "s01.wav"
    vctool.convert(tmp_path / "m.npz", source, tmp_path / "out.wav")
    before, after = (compute_metrics(path, JOHN / "s01.flac")["mcd_db"] for path in (source, tmp_path / "out.wav"))
    assert after < before


@pytest.mark.parametrize("options", [["--prosody-from", UTTERANCE], ["--strength", 0.3]])
def test_output_is_voiced_with_a_prosody_reference_or_partial_strength(tmp_path, nmf_gmm_path, held_out_path, options):
    run_cli("convert", nmf_gmm_path, held_out_path, *options, "-o", tmp_path / "out.wav")
    result = analyse_file(tmp_path / "out.wav")
    assert result.voiced[result.level_db > -10].mean() > 0.7


def test_natural_speech_input_is_rejected_by_name(tmp_path, nmf_gmm_path):
    assert (
        "s13.flac: this is a natural voice"
        in run_cli("convert", nmf_gmm_path, UTTERANCE, "-o", tmp_path / "x.wav", status=1).stderr
    )


@pytest.fixture(scope="module")
def enhancer_path(electrolarynx_directory):
    path = electrolarynx_directory.with_name("enhancer.npz")
    assert (
        "enhancer:"
        in run_cli("train", electrolarynx_directory, "--backend=enhancer", FRAME_PERIOD_OPTION, "-o", path).stderr
    )
    return path


@pytest.mark.parametrize("switched_off", [False, True])
def test_enhancer_attenuates_pauses_and_restores_low_frequencies(tmp_path, enhancer_path, switched_off):
    soundfile.write(tmp_path / "two.wav", np.tile(np.pad(read_samples(UTTERANCE), (0, 12000)), 2), 16000)
    input_path = simulate_electrolarynx(tmp_path / "two.wav", tmp_path / "in.wav", switched_off=switched_off)
    run_cli("convert", enhancer_path, input_path, "-o", tmp_path / "out.wav")
    before, after = (compute_metrics(path, tmp_path / "two.wav") for path in (input_path, tmp_path / "out.wav"))
    assert after["pause_db"] < -30 and after["c0_corr"] > before["c0_corr"]
    assert find_profile([read_audio(tmp_path / "out.wav")]).electrolarynx_f0_hz is None
    powers = [np.abs(np.fft.rfft(read_samples(path))) ** 2 for path in (input_path, tmp_path / "out.wav")]
    low_before, low_after = (power[: len(power) // 50].sum() / power.sum() for power in powers)  # under 160 Hz
    assert low_after > 1.2 * low_before


def test_enhancer_preserves_frication(enhancer_path, held_out_path):
    samples = read_samples(held_out_path)
    span = slice(32000, 34400)
    samples[span] += np.diff(np.random.default_rng(0).normal(0, samples.std() / 2, 2402), 2) / 2
    frication = np.diff(vctool.convert_samples(vctool.load_model(enhancer_path), samples, 16000)[span], 2)
    assert abs(compute_level_db(frication) - compute_level_db(np.diff(samples[span], 2))) < 4
    assert np.abs(np.correlate(frication, frication, "full")[len(frication) + 50 :]).max() < 0.3 * (
        frication @ frication
    )


def test_small_corpus_defaults_to_enhancement_and_likeness_lowers_mcd(nmf_gmm_path, enhancer_path, held_out_path):
    assert vctool.info(nmf_gmm_path)["outlook"].startswith("likeness 0: ")
    samples = read_samples(held_out_path)
    model = vctool.load_model(nmf_gmm_path)
    default, *steps = (
        vctool.convert_samples(model, samples, 16000, config={"conversion": {"likeness": value}})
        for value in (None, 0.5, 1)
    )
    assert np.allclose(default, vctool.convert_samples(vctool.load_model(enhancer_path), samples, 16000), atol=1e-3)
    errors = [compute_metrics(Audio(item, 16000), UTTERANCE)["mcd_db"] for item in (default, *steps)]
    assert errors == sorted(errors, reverse=True)


def test_released_model_defaults_to_likeness_0():
    assert vctool.info(ROOT / "tests/storage/released/version-1/nmf-gmm.npz")["outlook"].startswith("likeness 0: ")


def test_unpaired_target_sets_the_output_f0(tmp_path, electrolarynx_directory, held_out_path):
    source = copy_speaker(electrolarynx_directory, tmp_path / "source", 2)
    target = copy_speaker(CORI, tmp_path / "target")
    run_cli("train", source, target, "--unpaired", "--backend=nmf-gmm", COARSE_OPTION, "-o", tmp_path / "m.npz")
    vctool.convert(tmp_path / "m.npz", held_out_path, tmp_path / "out.npz")
    actual = vctool.load_features(tmp_path / "out.npz")
    expected = analyse_file(CORI / "s01.flac")
    assert np.median(actual.f0_hz[actual.voiced]) == pytest.approx(np.median(expected.f0_hz[expected.voiced]), rel=0.15)


def test_electrolarynx_target_and_likeness_without_a_mapping_are_rejected(
    tmp_path, electrolarynx_directory, enhancer_path, model_path, held_out_path
):
    assert (
        "cannot be a knn target"
        in run_cli("train", electrolarynx_directory, "--backend", "knn", "-o", tmp_path / "m.npz", status=2).stderr
    )
    for path in (enhancer_path, model_path):
        assert (
            "likeness"
            in run_cli("convert", path, held_out_path, "--likeness=1", "-o", tmp_path / "x.wav", status=2).stderr
        )


@pytest.mark.parametrize("setting", [{"postfilter": 0.5}, {"restore": False}, {"keep_music": True}])
def test_setting_that_enhancement_does_not_use_is_rejected(
    tmp_path, electrolarynx_directory, enhancer_path, nmf_gmm_path, setting
):
    config = {"conversion": setting}
    message = f"conversion.{next(iter(setting))} cannot apply"
    for path in (enhancer_path, nmf_gmm_path):
        with pytest.raises(UsageError, match=message):
            vctool.convert_samples(vctool.load_model(path), np.zeros(100), 16000, config=config)
    with pytest.raises(UsageError, match=message):
        vctool.train(electrolarynx_directory / "s01.wav", tmp_path / "m.npz", backend="enhancer", config=config)


def test_postfilter_applies_to_the_learned_mapping(nmf_gmm_path, held_out_path):
    model = vctool.load_model(nmf_gmm_path)
    samples = read_samples(held_out_path)[:16000]
    unfiltered, filtered = (
        vctool.convert_samples(model, samples, 16000, config={"conversion": {"likeness": 1, "postfilter": amount}})
        for amount in (0, 1)
    )
    assert not np.allclose(unfiltered, filtered, atol=1e-3)


def test_model_with_an_unused_stored_setting_still_converts(enhancer_path, held_out_path):
    model = vctool.load_model(enhancer_path)
    samples = read_samples(held_out_path)[:16000]
    expected = vctool.convert_samples(model, samples, 16000)
    model.training.settings["conversion"] |= {"postfilter": 0.0, "restore": False}
    assert np.array_equal(vctool.convert_samples(model, samples, 16000), expected)


def test_mismatched_electrolarynx_pairs_are_rejected(tmp_path, electrolarynx_directory):
    (tmp_path / "pairs.txt").write_text("".join(f"s0{index} s0{index + 1}\n" for index in range(1, 7)))
    result = run_cli(
        "align", electrolarynx_directory, JOHN, "--pairs", tmp_path / "pairs.txt", "-o", tmp_path / "a.npz", status=1
    )
    assert "do not seem" in result.stderr


def test_reported_error_is_that_of_the_default_likeness(one_pair_alignment_path, tmp_path):
    errors_db = []
    for likeness in (None, 0, 1):
        vctool.train(one_pair_alignment_path, tmp_path / "m.npz", config={"conversion": {"likeness": likeness}})
        errors_db.append(vctool.info(tmp_path / "m.npz")["training"]["converted_mcd_db"])
    assert errors_db[0] == errors_db[1] > errors_db[2]


def test_likeness_above_the_default_warns_about_the_words(nmf_gmm_path, held_out_path, tmp_path):
    for options, has_warning in (([], False), (["--likeness=1"], True)):
        messages = run_cli("convert", nmf_gmm_path, held_out_path, "-o", tmp_path / "x.wav", *options).stderr
        assert ("hard to understand" in messages) == has_warning


@pytest.mark.parametrize("model_fixture", ["gmm_model_path", "neural_model_path"])
def test_model_of_natural_speech_warns_about_electrolarynx_input(request, model_fixture, held_out_path, tmp_path):
    model_path = request.getfixturevalue(model_fixture)
    for path, has_warning in ((held_out_path, True), (UTTERANCE, False)):
        messages = run_cli("convert", model_path, path, "-o", tmp_path / "x.wav").stderr
        assert ("electrolarynx speech" in messages) == has_warning


def test_high_sustained_note_is_not_an_electrolarynx(gmm_model_path, caplog):
    vctool.convert_samples(vctool.load_model(gmm_model_path), make_vowel(415, seconds=2).samples, 16000)
    assert "electrolarynx" not in caplog.text
