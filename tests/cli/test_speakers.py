"""Recordings of several speakers: `diarize`, conversion of each speaker's F0, and training on one of them."""

import re

import numpy as np
import pytest
import soundfile

import vctool
from benchmarks.diarisation import SAMPLE_RATE, build_conversation, measure_errors
from benchmarks.hard_speech import track_semitones
from tests.support import CORI, JOHN, LJ, UTTERANCE, copy_speaker, run_cli
from vctool.audio.waveform import Audio
from vctool.features.segments import iterate_blocks
from vctool.speakers.embedding import compute_recording_vectors, compute_speaker_vectors
from vctool.storage.speaker_segments import read_speaker_segments


def make_conversation(directories, seconds):
    return build_conversation(directories, seconds, np.random.default_rng(0))


def write_conversation(path, directories, seconds=40):
    conversation = make_conversation(directories, seconds)
    soundfile.write(path, conversation.samples, SAMPLE_RATE)
    return conversation.labels


def get_target_semitones(model):
    return model.speakers[-1].pitch.log_mean * 12 / np.log(2)


@pytest.mark.parametrize(
    "directories", [[JOHN], [LJ], [CORI], [JOHN, LJ], [LJ, CORI], [CORI, JOHN, LJ]], ids=lambda items: f"{len(items)}"
)
def test_diarize_finds_each_speaker(tmp_path, directories):
    labels = write_conversation(tmp_path / "talk.wav", directories)
    activities = vctool.diarize(tmp_path / "talk.wav")
    assert [item.label for item in activities] == [f"speaker{index + 1}" for index in range(len(directories))]
    confusion, missed = measure_errors(labels, [item.ranges for item in activities])
    assert confusion < 0.05 and missed < 0.01
    for index, activity in enumerate(activities):
        example_labels = labels[slice(*(round(100 * seconds) for seconds in activity.example))]
        assert np.mean(example_labels[example_labels >= 0] == index) > 0.95


def test_diarize_writes_rttm_and_prints_each_speaker(tmp_path):
    write_conversation(tmp_path / "my talk.wav", [JOHN, LJ], 20)
    arguments = "diarize", tmp_path / "my talk.wav", "-o"
    output = run_cli(*arguments, tmp_path / "talk.rttm", "--speakers", 2).stdout.decode()
    segments = read_speaker_segments(tmp_path / "talk.rttm")
    assert {item.recording_id for item in segments} == {"my_talk"}
    assert segments[-1].end_seconds <= soundfile.info(tmp_path / "my talk.wav").duration + 1e-9
    printed = re.findall(r"^(speaker\d): ([\d.]+) s, for example", output, re.MULTILINE)
    assert len(printed) == 2
    for label, seconds in printed:
        durations = [item.end_seconds - item.start_seconds for item in segments if item.label == label]
        assert sum(durations) == pytest.approx(float(seconds), abs=0.06)
    assert run_cli(*arguments, tmp_path / "talk.rttm", "--speakers", 1).stdout.count(b"\n") == 1
    (tmp_path / "talk.rttm").write_text("edited by the user")
    assert "--force" in run_cli(*arguments, tmp_path / "talk.rttm", status=1).stderr


def test_diarize_rejects_silence_and_a_wrong_output_suffix(tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    assert "no speech" in run_cli("diarize", tmp_path / "silence.wav", "-o", tmp_path / "a.rttm", status=1).stderr
    assert ".rttm" in run_cli("diarize", UTTERANCE, "-o", tmp_path / "a.wav", status=2).stderr


def test_vectors_do_not_depend_on_segmentation_or_gain():
    samples = Audio(make_conversation([JOHN, LJ], 50).samples, SAMPLE_RATE).resample_to(22050).astype(np.float32)
    expected = compute_speaker_vectors(Audio(samples, 22050)).vectors.astype(float)
    actual = compute_recording_vectors(iterate_blocks(Audio(samples / 100, 22050)), 22050).vectors.astype(float)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize(("model_name", "seconds"), [("model_path", 12), ("gmm_model_path", 30)])
def test_every_speaker_gets_the_target_f0(request, caplog, model_name, seconds):
    model = vctool.load_model(request.getfixturevalue(model_name))
    conversation = make_conversation([JOHN, CORI], seconds)
    semitones = track_semitones(vctool.convert_samples(model, conversation.samples, SAMPLE_RATE))
    for speaker_index in range(2):
        median = np.nanmedian(semitones[conversation.labels == speaker_index])
        assert median == pytest.approx(get_target_semitones(model), abs=2)
    assert "2 speakers, and the model is for john" in caplog.text


def test_train_reports_several_speakers_and_uses_the_labelled_one(tmp_path):
    write_conversation(tmp_path / "talk.wav", [LJ, JOHN])
    arguments = tmp_path / "talk.wav", "-o", tmp_path / "aligned.npz"
    assert re.search("2 speakers in similar proportions.*--segments", run_cli("align", *arguments, status=1).stderr)
    vctool.diarize(tmp_path / "talk.wav", tmp_path / "talk.rttm")
    arguments = "train", tmp_path / "talk.wav", "-o", tmp_path / "model.npz", "--backend=knn"
    assert "--label needs --segments" in run_cli(*arguments, "--label=speaker2", status=2).stderr
    assert "'speaker2'" in run_cli(*arguments, "--segments", tmp_path / "talk.rttm", status=2).stderr
    assert "speakers" not in run_cli(*arguments, "--segments", tmp_path / "talk.rttm", "--label=speaker2").stderr
    expected = np.nanmedian(track_semitones(make_conversation([JOHN], 20).samples))
    assert get_target_semitones(vctool.load_model(tmp_path / "model.npz")) == pytest.approx(expected, abs=1)


def test_paired_training_warns_about_a_second_speaker(tmp_path):
    target = copy_speaker(LJ, tmp_path / "target", 4)
    for name in ("s03.flac", "s04.flac"):
        (target / name).write_bytes((CORI / name).read_bytes())
    messages = run_cli("align", copy_speaker(JOHN, tmp_path / "source", 4), target, "-o", tmp_path / "a.npz").stderr
    assert "target: there seem to be 2 speakers" in messages and "source: there seem" not in messages
