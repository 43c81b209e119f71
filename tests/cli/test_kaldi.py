"""Kaldi data directories as inputs and outputs."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import (
    COARSE_CONFIG,
    COARSE_OPTION,
    JOHN,
    LJ,
    TIMEOUT_SECONDS,
    UTTERANCE,
    copy_speaker,
    read_directory,
    read_samples,
    run_cli,
    run_cli_process,
)
from vctool.corpus.discovery import find_recordings
from vctool.storage.kaldi import read_mapping

UTTERANCE_IDS = "s01", "s02", "s03"
SPEAKERS = {"anna": JOHN, "ben": LJ}
TABLE_NAMES = "wav.scp", "utt2spk", "spk2utt", "text"
LHOTSE_IMPORT_SCRIPT = """
import json, multiprocessing, sys
from lhotse import validate_recordings_and_supervisions
from lhotse.kaldi import load_kaldi_data_dir

multiprocessing.set_start_method("fork")  # so that its worker does not import torch again
recordings, supervisions, _ = load_kaldi_data_dir(sys.argv[1], 16000)
validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
print(json.dumps({item.id: item.to_dict() for item in supervisions}))
"""


@pytest.fixture
def wav_scp_path(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data/wav.scp"


@pytest.fixture(scope="module")
def dialogue_directory(tmp_path_factory):
    """A data directory with one recording, in which two speakers alternate."""
    directory = tmp_path_factory.mktemp("dialogue")
    clips = {
        f"{name}-{key}": read_samples(path / f"{key}.flac") for key in UTTERANCE_IDS for name, path in SPEAKERS.items()
    }
    soundfile.write(directory / "session.wav", np.concatenate(list(clips.values())), 16000)
    edges = np.cumsum([0, *map(len, clips.values())]) / 16000
    tables = {
        "wav.scp": [f"session {directory}/session.wav"],
        "segments": [f"{key} session {edges[index]} {edges[index + 1]}" for index, key in enumerate(clips)],
        "utt2spk": [f"{key} {key.partition('-')[0]}" for key in clips],
        "text": [f"{key} 文本 of {key}" for key in clips],
    }
    for name, lines in tables.items():
        (directory / name).write_text("\n".join(sorted(lines)) + "\n")
    return directory


@pytest.fixture(scope="module")
def augmented_directory(tmp_path_factory, model_path, dialogue_directory):
    directory = tmp_path_factory.mktemp("augmented") / "with space"
    run_cli("convert", model_path, dialogue_directory, "--id-prefix", "vc1-", "-o", directory)
    return directory


def import_with_lhotse(directory):
    """Import `directory` in a subprocess, which keeps torch's threads and lhotse's pool out of other tests."""
    return json.loads(
        subprocess.check_output([sys.executable, "-c", LHOTSE_IMPORT_SCRIPT, directory], timeout=TIMEOUT_SECONDS)
    )


def test_shards_write_one_sorted_table_of_successful_outputs(model_path, tmp_path, wav_scp_path):
    shutil.copy(UTTERANCE, tmp_path / "with space.flac")
    wav_scp_path.write_bytes(f"\ufeffb.1\twith space.flac \r\n\r\nB {JOHN}/s14.flac\r\ngone gone.wav\r\n".encode())
    assert (
        "gone.wav" in run_cli("convert", model_path, "data", "-o", "out", "--shard=1/2", cwd=tmp_path, status=1).stderr
    )
    run_cli("convert", model_path, "data", "-o", "out", "--shard=2/2", cwd=tmp_path)
    assert (tmp_path / "out/wav.scp").read_text() == f"B {tmp_path}/out/B.wav\nb.1 {tmp_path}/out/b.1.wav\n"
    assert (tmp_path / "out/utt2spk").read_text() == (tmp_path / "out/spk2utt").read_text() == "B B\nb.1 b.1\n"


def test_concurrent_shards_write_complete_tables(tmp_path, dialogue_directory):
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda index: run_cli_process("resynthesise", dialogue_directory, "-o", tmp_path, f"--shard={index}/3"),
                (1, 2, 3),
            )
        )
    for name in ("utt2spk", "text"):
        assert (tmp_path / name).read_bytes() == (dialogue_directory / name).read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("wav.scp", "a touch ran |", "never runs"),
        ("wav.scp", "../a x.wav", "file's name"),
        ("wav.scp", "a x\na y", "twice"),
        ("segments", "../u a 0 1", "file's name"),
        ("segments", "u a 0,5 1,5", "times such as 1.25"),
        ("segments", "u a 0 1 0", "expected UTTERANCE RECORDING START END"),
        ("segments", "u a 2 1", "START < END"),
        ("segments", "u a nan 1", "START < END"),
        ("segments", "u b 0 1", "recording b, which wav.scp lacks"),
        ("utt2spk", "b anna", "no speaker for a"),
        ("utt2spk", "", "no speaker for a"),
        ("utt2spk", "a anna smith", "expected UTTERANCE SPEAKER"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, wav_scp_path, name, content, cause):
    wav_scp_path.write_text(f"a {UTTERANCE}\n")
    wav_scp_path.with_name(name).write_text(content)
    with pytest.raises(vctool.UsageError, match=f"{name}: .*{cause}"):
        vctool.resynthesise(wav_scp_path.parent, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_user_table_is_not_overwritten(model_path, tmp_path, wav_scp_path):
    wav_scp_path.write_text(f"a {UTTERANCE}\n")
    shutil.copytree(wav_scp_path.parent, tmp_path / "other")
    assert "overwrite the input" in run_cli("convert", model_path, "data", "-o", "data", cwd=tmp_path, status=1).stderr
    assert "did not make" in run_cli("convert", model_path, "data", "-o", "other", cwd=tmp_path, status=1).stderr
    (wav_scp_path.parent / "text").write_text("a hello\n")
    (tmp_path / "other/text").symlink_to(wav_scp_path.parent / "text")
    with pytest.raises(vctool.VctoolError, match="overwrite the input"):
        vctool.convert(model_path, wav_scp_path, tmp_path / "other", force=True)


@pytest.mark.parametrize("name", [*TABLE_NAMES, "segments"])
def test_table_with_added_lines_is_not_overwritten(tmp_path, model_path, dialogue_directory, augmented_directory, name):
    output = shutil.copytree(augmented_directory, tmp_path / "out")
    with (output / name).open("a") as handle:
        handle.write(f"mine {UTTERANCE}\n")
    before = read_directory(output)
    with pytest.raises(vctool.VctoolError, match=f"{name}: .*--force"):
        vctool.convert(model_path, dialogue_directory, output, id_prefix="vc2-")
    assert read_directory(output) == before


def test_segment_converts_identically_to_a_separate_file(augmented_directory, converted_directory):
    for key in UTTERANCE_IDS:
        expected = read_samples(converted_directory / f"{key}.wav")
        assert np.array_equal(read_samples(augmented_directory / f"vc1-anna-{key}.wav"), expected)


def test_out_of_range_segment_does_not_fail_other_segments(tmp_path, wav_scp_path):
    duration = soundfile.info(UTTERANCE).duration
    wav_scp_path.write_text(f"a {UTTERANCE}\n")
    segments = f"tail a 1 -1\nover a 1 {duration + 0.2}\nlate a 90 91\nlong a 1 {duration + 5}\n"
    wav_scp_path.with_name("segments").write_text(segments)
    report = vctool.resynthesise(wav_scp_path, tmp_path / "out", jobs=1)
    assert {path.name for path in report.failures} == {"s13.flac#late", "s13.flac#long"}
    paths = read_mapping(tmp_path / "out/wav.scp")
    assert {key: soundfile.info(path).duration for key, path in paths.items()} == pytest.approx(
        {"over": duration - 1, "tail": duration - 1}
    )
    wav_scp_path.with_name("segments").write_text("tail a 0.5 -1\n")
    assert vctool.resynthesise(wav_scp_path, tmp_path / "out").written == 1


def test_lhotse_imports_merged_copies(tmp_path, model_path, dialogue_directory, augmented_directory):
    output = shutil.copytree(augmented_directory, tmp_path / "moved directory")
    vctool.convert(model_path, dialogue_directory, output, id_prefix="vc2-", speaker="ben", ids=["s01"])
    supervisions = import_with_lhotse(output)
    assert len(supervisions) == 7 and not (output / "segments").exists()
    item = supervisions["vc2-ben-s01"]
    assert (item["speaker"], item["text"]) == ("vc2-ben", "文本 of ben-s01")
    assert item["duration"] == pytest.approx(soundfile.info(LJ / "s01.flac").duration, abs=0.001)
    assert read_mapping(output / "wav.scp")["vc1-anna-s01"] == str(output / "vc1-anna-s01.wav")
    assert (output / "spk2utt").read_text() == (
        "vc1-anna vc1-anna-s01 vc1-anna-s02 vc1-anna-s03\nvc1-ben vc1-ben-s01 vc1-ben-s02 vc1-ben-s03\n"
        "vc2-ben vc2-ben-s01\n"
    )


def test_lhotse_imports_empty_transcripts(tmp_path, wav_scp_path):
    wav_scp_path.write_text(f"a {UTTERANCE}\nb {UTTERANCE}\nc {UTTERANCE}\n")
    wav_scp_path.with_name("text").write_text("a hello\nb\n")
    vctool.resynthesise(wav_scp_path, tmp_path / "out", jobs=1)
    actual = {key: item["text"] for key, item in import_with_lhotse(tmp_path / "out").items()}
    assert actual == {"a": "hello", "b": "", "c": ""}


def test_reruns_with_ids_or_root_keep_the_tables(tmp_path, model_path, dialogue_directory, augmented_directory):
    output = shutil.copytree(augmented_directory, tmp_path / "out")
    assert vctool.convert(model_path, dialogue_directory, output, id_prefix="vc1-").up_to_date == 6
    before = read_directory(output)
    assert vctool.convert(model_path, dialogue_directory, output, id_prefix="vc1-", ids=["ben-s02"]).up_to_date == 1
    assert (
        vctool.convert(
            model_path, dialogue_directory, output, id_prefix="vc1-", root=dialogue_directory.parent
        ).up_to_date
        == 6
    )
    assert read_directory(output) == before


def test_whitespace_in_file_names_is_never_written_to_a_table(tmp_path, wav_scp_path):
    wav_scp_path.write_text(f"a {UTTERANCE}\n")
    copy_speaker(JOHN, tmp_path / "in/sub", 1, lambda name: "x y touch ran |\nz.flac")
    vctool.resynthesise([wav_scp_path, tmp_path / "in"], tmp_path / "out", jobs=1)
    expected = "".join(f"{key} {tmp_path}/out/{key}.wav\n" for key in ("a", "sub_x_y_touch_ran_|_z"))
    assert (tmp_path / "out/wav.scp").read_text() == expected
    for output, options, cause in [
        ("touch ran |\nout", {}, "line break"),
        ("new", {"id_prefix": "a b"}, "no whitespace"),
        ("new", {"id_prefix": "../"}, "no whitespace"),
        ("new.wav", {"id_prefix": "a"}, "needs a directory"),
    ]:
        with pytest.raises(vctool.UsageError, match=cause):
            vctool.resynthesise(wav_scp_path, tmp_path / output, **options)
        assert not (tmp_path / output).exists()


def test_id_prefix_creates_a_data_directory_from_plain_files(tmp_path):
    vctool.resynthesise(copy_speaker(JOHN, tmp_path / "in", 1), tmp_path / "out", id_prefix="vc-")
    assert (tmp_path / "out/wav.scp").read_text() == f"vc-s01 {tmp_path}/out/vc-s01.wav\n"


@pytest.mark.parametrize(
    ("speaker", "cause"),
    [(None, r"several speakers \(anna, ben\).*--speaker"), ("cleo", "no speaker cleo: utt2spk has only anna, ben")],
)
def test_training_requires_an_unambiguous_speaker(tmp_path, dialogue_directory, speaker, cause):
    with pytest.raises(vctool.UsageError, match=cause):
        vctool.train(dialogue_directory, tmp_path / "model.npz", speaker=speaker)


def test_enrolment_requires_an_unambiguous_speaker(tmp_path, model_path, dialogue_directory):
    command = "enrol", model_path, dialogue_directory, "-o", tmp_path / "model.npz"
    assert "several speakers" in run_cli(*command, status=2).stderr
    assert "no speaker cleo" in run_cli(*command, "--speaker=cleo", status=2).stderr


def test_training_on_segments_or_their_features_matches_training_on_files(tmp_path, dialogue_directory):
    directories = [copy_speaker(path, tmp_path / name) for name, path in SPEAKERS.items()]
    vctool.train(directories, tmp_path / "expected.npz", backend="gmm", config=COARSE_CONFIG)
    expected = vctool.convert_samples(vctool.load_model(tmp_path / "expected.npz"), read_samples(UTTERANCE), 16000)
    vctool.extract(dialogue_directory, tmp_path / "features", config=COARSE_CONFIG)
    for data in (dialogue_directory, tmp_path / "features"):
        run_cli(
            "train",
            data,
            "--speaker=anna",
            "--speaker=ben",
            "--backend=gmm",
            COARSE_OPTION,
            "-o",
            tmp_path / "actual.npz",
        )
        actual = vctool.load_model(tmp_path / "actual.npz")
        assert [speaker.name for speaker in actual.speakers] == ["anna", "ben"]
        assert np.array_equal(vctool.convert_samples(actual, read_samples(UTTERANCE), 16000), expected)


def test_evaluation_reads_the_selected_speakers_segments(
    tmp_path, dialogue_directory, augmented_directory, converted_directory
):
    with pytest.raises(vctool.UsageError, match="--speaker"):
        vctool.evaluate(augmented_directory, dialogue_directory)
    actual = vctool.evaluate(
        augmented_directory, dialogue_directory, source=dialogue_directory, speaker=["anna", "ben"]
    )
    expected = vctool.evaluate(converted_directory, LJ, source=JOHN, ids=UTTERANCE_IDS)
    assert not actual.failures and not actual.systems[0].missing
    assert [row.figure("mcd_db") for row in actual.rows] == [row.figure("mcd_db") for row in expected.rows]


def test_listening_test_uses_the_selected_speakers_segments(tmp_path, dialogue_directory, augmented_directory):
    options = {"source": dialogue_directory, "target": dialogue_directory, "speaker": ["anna", "ben"], "kinds": ["abx"]}
    vctool.listening_test(augmented_directory, tmp_path / "test", **options)
    expected = {soundfile.info(path / f"{key}.flac").frames for key in UTTERANCE_IDS for path in SPEAKERS.values()}
    assert {soundfile.info(path).frames for path in (tmp_path / "test/audio").iterdir()} == expected


def test_table_with_another_name_ignores_segments(tmp_path, dialogue_directory):
    directory = shutil.copytree(dialogue_directory, tmp_path / "data")
    (recording,) = find_recordings([shutil.copy(directory / "wav.scp", directory / "recordings.scp")])
    assert (recording.name, recording.span) == ("session", None)
