"""Converting one speaker or channel of a recording, with the input's loudness."""

import tracemalloc

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import (
    CORI,
    JOHN,
    UTTERANCE,
    compute_level_db,
    compute_median_f0_hz,
    make_vowel,
    read_samples,
    run_cli,
    run_cli_process,
)
from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio
from vctool.batch.runner import BatchRunner
from vctool.batch.workers import Workers
from vctool.conversion.tasks import SegmentProcessor, SegmentTask
from vctool.features.segments import split_blocks

RATE = 16000
FIRST = read_samples(UTTERANCE)[: 2 * RATE]
SECOND = read_audio(CORI / "s14.flac").resample_to(RATE)[: 2 * RATE]
CONVERSATION = np.concatenate([FIRST, SECOND, read_samples(JOHN / "s15.flac")[: 2 * RATE]])
LABELS = "0\t2\tjohn\n2\t4\tcori\n4\t6\tjohn\n"
CORI_RANGE = slice(2 * RATE, 4 * RATE)


@pytest.fixture(scope="module")
def model(gmm_model_path):
    return vctool.load_model(gmm_model_path)


@pytest.fixture
def conversation_path(tmp_path):
    soundfile.write(tmp_path / "talk.wav", CONVERSATION, RATE)
    (tmp_path / "talk.txt").write_text(LABELS)
    return tmp_path / "talk.wav"


def test_each_run_converts_one_speaker_and_copies_the_other(tmp_path, gmm_model_path, conversation_path):
    options = "--segments", tmp_path / "talk.txt", "--label"
    run_cli("convert", gmm_model_path, conversation_path, *options, "john", "-o", tmp_path / "one.wav")
    run_cli("convert", gmm_model_path, tmp_path / "one.wav", *options, "cori", "-o", tmp_path / "two.wav")
    source, one, two = (read_samples(tmp_path / f"{name}.wav") for name in ("talk", "one", "two"))
    assert np.array_equal(one[CORI_RANGE], source[CORI_RANGE])
    assert np.array_equal(np.delete(two, CORI_RANGE), np.delete(one, CORI_RANGE))
    assert np.mean(two[CORI_RANGE] == source[CORI_RANGE]) < 0.2
    for start in (0, 4 * RATE):
        turn = slice(start, start + 2 * RATE)
        assert compute_median_f0_hz(one[turn]) > 1.4 * compute_median_f0_hz(source[turn])
        envelopes = [np.std(samples[turn].reshape(-1, 320), axis=1) for samples in (source, one)]
        assert np.corrcoef(envelopes)[0, 1] > 0.9


def test_changed_ranges_make_the_output_out_of_date(tmp_path, model, conversation_path):
    def count_written(label):
        output_path = tmp_path / "out.wav"
        return vctool.convert(
            model, conversation_path, output_path, segments=tmp_path / "talk.txt", label=label
        ).written

    assert [count_written(label) for label in ("cori", "cori", "john")] == [1, 0, 1]


def test_edges_inside_a_vowel_do_not_click(model):
    samples = make_vowel(110, 2).samples
    ranges = [(0.3 * index + 0.1, 0.3 * index + 0.27) for index in range(6)]
    converted = vctool.convert_samples(model, samples, RATE, segments=ranges)
    steps = np.abs(np.diff(converted - samples))
    edge_indices = np.round(np.ravel(ranges) * RATE).astype(int)
    assert steps[edge_indices[:, None] + [-2, -1, 0]].max() < 0.01 * steps.max()


@pytest.mark.parametrize(
    ("subtype", "suffix", "expected_subtype"),
    [
        ("PCM_16", "aiff", "PCM_16"),
        ("PCM_24", "flac", "PCM_24"),
        ("PCM_24", "wav", "PCM_24"),
        ("FLOAT", "wav", "FLOAT"),
    ],
)
def test_stereo_ranges_keep_depth_and_position(tmp_path, model, subtype, suffix, expected_subtype):
    soundfile.write(tmp_path / "in.wav", np.outer(CONVERSATION[: 3 * RATE], [0.9, -0.3]), RATE, subtype)
    (tmp_path / "in.txt").write_text("0\t2\n")
    output_path = tmp_path / f"out.{suffix}"
    assert not vctool.convert(model, tmp_path / "in.wav", output_path, segments=tmp_path / "in.txt").failures
    source, converted = map(read_samples, (tmp_path / "in.wav", output_path))
    assert soundfile.info(output_path).subtype == expected_subtype
    assert np.array_equal(converted[2 * RATE :], source[2 * RATE :])
    assert np.allclose(converted[:, 0], -3 * converted[:, 1], atol=1e-3)
    assert compute_level_db(converted[: 2 * RATE]) == pytest.approx(compute_level_db(source[: 2 * RATE]), abs=1.5)


def test_batch_copies_a_recording_without_the_speaker_and_reports_one_without_ranges(tmp_path, model):
    for name in "abc":
        soundfile.write(tmp_path / f"{name}.wav", FIRST, RATE)
    (tmp_path / "all.rttm").write_text("SPEAKER a 1 0 1 <NA> <NA> john\nSPEAKER b 1 0 1 <NA> <NA> cori\n")
    report = vctool.convert(model, tmp_path, tmp_path / "out", segments=tmp_path / "all.rttm", label="john", jobs=1)
    assert report.written == 2 and "no time ranges" in report.failures[tmp_path / "c.wav"]
    assert np.array_equal(read_samples(tmp_path / "out/b.wav"), FIRST)


def test_channels_are_converted_alone(tmp_path, gmm_model_path, model):
    soundfile.write(tmp_path / "in.wav", np.column_stack([FIRST, SECOND]), RATE)
    source = read_samples(tmp_path / "in.wav")
    expected = np.column_stack([vctool.convert_samples(model, channel, RATE) for channel in source.T])
    arguments = "convert", gmm_model_path, tmp_path / "in.wav", "-o", tmp_path / "out.wav"
    assert not run_cli(*arguments, "--channel=each", "--encoding=float").stderr.count("mono")
    assert np.allclose(read_samples(tmp_path / "out.wav"), expected, atol=1e-6)
    run_cli_process(*arguments[:2], "-", *arguments[3:], "--channel=2", input=(tmp_path / "in.wav").read_bytes())
    converted = read_samples(tmp_path / "out.wav")
    assert np.array_equal(converted[:, 0], source[:, 0]) and np.allclose(converted[:, 1], expected[:, 1], atol=1e-4)
    assert np.allclose(vctool.convert_samples(model, source, RATE, channel=2), converted, atol=1e-4)


@pytest.mark.parametrize(("second_channel", "line_count"), [(SECOND, 1), (-0.5 * FIRST, 0), (0 * FIRST, 0)])
def test_downmix_is_reported_only_for_distinct_channels(tmp_path, gmm_model_path, second_channel, line_count):
    soundfile.write(tmp_path / "in.wav", np.column_stack([FIRST, second_channel]), RATE)
    result = run_cli("convert", gmm_model_path, tmp_path / "in.wav", "-o", tmp_path / "out.wav")
    assert result.stderr.count("mixed to mono") == line_count and soundfile.info(tmp_path / "out.wav").channels == 1


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--label john", 2, "--label needs --segments"),
        ("--segments talk.txt", 2, "choose with --label from 'john', 'cori'"),
        ("--segments late.txt", 1, "starts at 7.00 s, but the recording ends at 6.00 s"),
        ("--segments talk.txt --label john --match-tempo", 2, "--segments cannot be used with --match-tempo"),
        ("--segments talk.wav", 2, "not "),
        ("--channel 0", 2, "counting from 1"),
        ("--channel left", 2, "counting from 1"),
        ("--channel 2", 1, "its channel count is 1"),
        ("--channel 1 --format npz", 2, "--channel cannot be used with npz output"),
        ("--format mp4 --match-tempo", 2, "video output cannot be used with --match-tempo"),
    ],
)
def test_invalid_selection_writes_nothing(tmp_path, gmm_model_path, conversation_path, options, status, message):
    (tmp_path / "late.txt").write_text("1\t2\n7\t8\n")
    result = run_cli("convert", gmm_model_path, "talk.wav", "-o", "out", *options.split(), status=status, cwd=tmp_path)
    assert message in result.stderr and not list(tmp_path.glob("out/*"))


def halve_amplitude(task):
    return task.segment.replace_content(Audio(task.segment.audio.samples / 2, task.segment.rate))


def create_plain_tasks(recording, _auxiliary):
    return map(SegmentTask, split_blocks(recording.blocks(), recording.rate))


def test_long_selection_stays_aligned_in_constant_memory(tmp_path, monkeypatch):
    """Loudness matching undoes the processor's gain, so any difference from the input is an error of position."""
    monkeypatch.setattr("vctool.batch.outputs.MAX_SPOOL_MEMORY_BYTES", 2**16)
    peak_bytes = []
    for seconds in (150, 450):
        source = np.random.default_rng(0).integers(-3000, 3000, (seconds * 4000, 2), np.int16)
        soundfile.write(tmp_path / "in.wav", source, 4000)
        runner = BatchRunner.from_paths(
            tmp_path / "in.wav", tmp_path / "out.wav", ids=None, speaker=None, id_prefix=None, root=None
        )
        runner.inputs.channel = "each"
        runner.inputs.time_ranges = {
            "in": [(start + 0.1 * (start % 7), start + 9.95) for start in range(0, seconds, 10)]
        }
        processor = SegmentProcessor(create_plain_tasks, halve_amplitude, ())
        with monkeypatch.context() as patch:
            patch.setattr("vctool.batch.workers._may_have_children", lambda: False)
            tracemalloc.start()
            runner.process_recordings(processor, "test", Workers(1), shard=None, force=True, matches_loudness=True)
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert np.allclose(soundfile.read(tmp_path / "out.wav", dtype="int16")[0], source, atol=2)
    assert peak_bytes[1] < peak_bytes[0] + 2**21
