"""Unit selection from the target's waveform."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import correlate

import vctool
from benchmarks.hard_speech import track_semitones
from tests.support import (
    ANALYSIS,
    COARSE_OPTION,
    JOHN,
    LJ,
    PROFILE,
    ROOT,
    UTTERANCE,
    analyse_file,
    compute_level_db,
    compute_metrics,
    make_vowel,
    read_samples,
    run_cli,
)
from vctool.alignment.parallel_corpus import ParallelCorpus
from vctool.errors import VctoolError
from vctool.features.analysis import analyse_audio
from vctool.storage import archive
from vctool.synthesis import unit_inventory
from vctool.synthesis.exemplars import compute_fallback_weight, synthesise_from_units
from vctool.synthesis.pitch_marks import find_pitch_marks
from vctool.synthesis.unit_inventory import build_unit_inventory
from vctool.synthesis.unit_selection import Units


@pytest.fixture(scope="module")
def recordings(alignment_path):
    return archive.load(alignment_path, "alignment", ParallelCorpus).get_target_recordings()


@pytest.fixture(scope="module")
def units(recordings):
    return Units(build_unit_inventory(recordings))


def test_training_utterance_is_reconstructed_from_its_own_units(recordings, units):
    path, distances = units.select_units(recordings[0])
    assert np.mean(np.diff(path) == units.step) > 0.75 and np.median(distances) < 0.7
    assert compute_metrics(synthesise_from_units(units, recordings[0], 0), LJ / "s01.flac")["mcd_db"] < 3.5


@pytest.mark.parametrize(("ratio", "uses_vocoder"), [(0.8, False), (1.3, False), (0.35, True), (3.5, True)])
def test_output_follows_f0_and_falls_back_to_the_vocoder_for_large_shifts(units, ratio, uses_vocoder):
    target = analyse_file(LJ / "s13.flac")
    target = replace(target, f0_hz=target.f0_hz * ratio)
    result = synthesise_from_units(units, target, 0).samples
    active_mask = target.voiced & (target.level_db > -10)
    output_semitones = track_semitones(result, 45, 1400)
    errors = (output_semitones - 12 * np.log2(np.maximum(target.f0_hz[::2], 1))[: len(output_semitones)])[
        active_mask[::2][: len(output_semitones)]
    ]
    assert np.mean(np.abs(errors) < 1) > 0.7  # The tracker's window smooths this speaker's fast F0 changes.
    assert compute_fallback_weight(units, *units.select_units(target), target)[active_mask].mean() == pytest.approx(
        float(uses_vocoder), abs=0.25
    )
    assert compute_level_db(result) == pytest.approx(compute_level_db(read_samples(LJ / "s13.flac")), abs=1.5)


def test_pitch_marks_are_one_period_apart():
    audio = make_vowel(125.0)
    marks = find_pitch_marks([audio.samples], [analyse_audio(audio, ANALYSIS, PROFILE)])[0][5:-5]
    assert np.diff(marks) == pytest.approx(128, abs=0.2)


def test_inventory_contains_no_contiguous_utterance(recordings, units):
    inventory = units.inventory
    waveform = np.concatenate([item.sound.astype(float) for item in recordings])
    segments = np.split(inventory.waveform.astype(float), 80 * inventory.starts[1:-1])
    energy = np.cumsum(np.append(0, waveform**2))
    correlations = (
        correlate(waveform, segment, "valid") / np.sqrt(energy[len(segment) :] - energy[: -len(segment)] + 1e-9)
        for segment in segments
    )
    offsets = np.array([row.argmax() for row in correlations])
    gaps = np.diff(offsets) - [len(segment) for segment in segments[:-1]]
    assert max(map(len, segments)) <= 0.32 * 16000 and np.mean(np.abs(gaps) < 800) < 0.1


def test_full_inventory_keeps_rare_units(recordings, monkeypatch):
    monkeypatch.setattr(unit_inventory, "OPTIONS", unit_inventory.InventoryOptions(max_seconds=5, class_count=128))
    inventory = build_unit_inventory([recordings[0]] * 30 + [recordings[1]])
    rare = {row.tobytes() for row in recordings[1].mcep_without_c0[:, :24].astype(np.float16)}
    assert inventory.seconds < 8 and np.mean([row.tobytes() in rare for row in inventory.mcep_without_c0]) > 0.25


@pytest.mark.parametrize(
    ("backend", "synthesis", "has_waveform"),
    [("ensemble", "auto", True), ("ensemble", "vocoder", False), ("gplvm", "auto", False), ("gmm", "exemplars", True)],
)
def test_model_stores_a_waveform_only_for_exemplars_and_reports_it(tmp_path, backend, synthesis, has_waveform):
    path = tmp_path / "m.npz"
    setting = "--set=conversion.synthesis="
    pair = JOHN / "s01.flac", LJ / "s01.flac"
    messages = run_cli("train", *pair, COARSE_OPTION, "--backend", backend, setting + synthesis, "-o", path).stderr
    assert ("target's audio" in messages) == (b"target's audio" in run_cli("info", path).stdout) == has_waveform
    assert any(name.endswith(".waveform") for name in np.load(path)) == has_waveform
    run_cli(
        "convert", path, UTTERANCE, setting + "exemplars", "-o", tmp_path / "x.wav", status=0 if has_waveform else 2
    )


def test_converted_features_contain_no_source_waveform(tmp_path, model_path):
    vctool.extract(UTTERANCE, tmp_path / "in.npz")
    vctool.convert(model_path, tmp_path / "in.npz", tmp_path / "out.npz", config={"conversion": {"strength": 0}})
    assert "sound" in np.load(tmp_path / "in.npz") and "sound" not in np.load(tmp_path / "out.npz")


def test_released_alignment_without_waveforms_uses_the_vocoder(tmp_path):
    released_path = ROOT / "tests/storage/released/version-1/aligned.npz"
    assert "using the vocoder" in run_cli("train", released_path, "--backend=ensemble", "-o", tmp_path / "m.npz").stderr
    with pytest.raises(VctoolError, match="cannot apply"):
        vctool.train(
            released_path, tmp_path / "m.npz", backend="ensemble", config={"conversion": {"synthesis": "exemplars"}}
        )
