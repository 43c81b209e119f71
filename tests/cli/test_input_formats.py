"""Common sample rates, encodings and containers give the same result as a clean file."""

import shutil

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import (
    JOHN,
    LJ,
    UTTERANCE,
    compute_level_db,
    compute_metrics,
    copy_speaker,
    read_samples,
    run_cli,
)
from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio
from vctool.storage.audio_writing import write_audio
from vctool.storage.name_digests import digest_basename

CLEAN = read_audio(UTTERANCE)
SAMPLES = CLEAN.samples.astype(float)
# name: (samples, rate, soundfile's format and subtype, the maximum MCD in dB from the clean file's conversion)
VARIANTS = {
    "stereo.WAV": (np.column_stack([SAMPLES, SAMPLES]), 16000, ("PCM_16", None, "WAV"), 0.01),
    "one side.wav": (np.column_stack([SAMPLES, 0 * SAMPLES]), 16000, ("PCM_16",), 1.0),
    "24.bit.wav": (SAMPLES, 16000, ("PCM_24",), 0.01),
    "32 bit.aiff": (SAMPLES, 16000, ("PCM_32",), 0.01),
    "flottant é.wav": (SAMPLES, 16000, ("FLOAT",), 0.01),
    "中文.sph": (SAMPLES, 16000, ("PCM_16", None, "NIST"), 0.01),
    "8 bit.wav": (SAMPLES, 16000, ("PCM_U8",), 5.5),
    "mpeg.mp3": (SAMPLES, 16000, (), 3.5),
    "vorbis.ogg": (SAMPLES, 16000, (), 3.5),
    "opus.opus": (SAMPLES, 16000, ("OPUS", None, "OGG"), 3.5),
    "quiet.wav": (SAMPLES / 1000, 16000, ("FLOAT",), 1.0),
    "offset.wav": (SAMPLES / 2 + 0.2, 16000, ("FLOAT",), 1.0),
    "clipped.wav": (np.clip(SAMPLES / np.abs(SAMPLES).max() * 2, -1, 1), 16000, ("PCM_16",), 3.5),
    "silences.wav": (np.pad(SAMPLES, 5 * 16000), 16000, ("PCM_16",), 2.3),  # A delay shifts the vocoder's noise.
    **{
        f"{sample_rate}.flac": (CLEAN.resample_to(sample_rate), sample_rate, (), 3.0)
        for sample_rate in (22050, 44100, 48000, 96000)
    },
    **{f"{sample_rate}.flac": (CLEAN.resample_to(sample_rate), sample_rate, (), 4.5) for sample_rate in (8000, 11025)},
}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory, model_path):
    directory = tmp_path_factory.mktemp("variants")
    for name, (samples, sample_rate, file_format, _) in VARIANTS.items():
        soundfile.write(directory / name, samples, sample_rate, *file_format)
    for name in (".DS_Store", "._stereo.WAV", "notes.txt"):
        (directory / name).write_bytes(b"\0\5\26\7")
    output = tmp_path_factory.mktemp("converted")
    options = "--encoding", "float", "--set", "conversion.synthesis=vocoder"  # Unit selection is discontinuous.
    assert (
        f"{len(VARIANTS) + 1} converted"
        in run_cli("convert", model_path, directory, UTTERANCE, "-o", output, *options).stderr
    )
    return output


@pytest.mark.parametrize("name", VARIANTS)
def test_each_encoding_converts_like_the_clean_file(output_directory, name):
    clean_path = output_directory / "s13.wav"
    samples, sample_rate, _, max_mcd_db = VARIANTS[name]
    result = read_audio(output_directory / f"{name.rpartition('.')[0]}.wav")
    assert (result.rate, len(result.samples)) == (sample_rate, len(samples))
    # Quantise to 16 bits at the clean level, so that both signals have the same noise floor.
    scaled = result.samples * 10 ** (
        (compute_level_db(read_samples(clean_path)) - compute_level_db(result.samples)) / 20
    )
    actual = Audio(np.round(scaled * 32768) / 32768, sample_rate)
    expected = Audio(np.round(read_samples(clean_path) * 32768) / 32768, 16000)
    assert compute_metrics(actual, Audio(expected.resample_to(sample_rate), sample_rate))["mcd_db"] < max_mcd_db + 0.3


def test_band_above_the_model_bandwidth_is_preserved(tmp_path, model_path):
    def compute_high_band_db(samples):
        return compute_level_db(np.abs(np.fft.rfft(samples))[len(samples) // 4 :])

    wideband = CLEAN.resample_to(48000)
    wideband += np.abs(wideband) * np.random.default_rng(0).normal(0, 0.03, len(wideband))
    soundfile.write(tmp_path / "in.wav", wideband, 48000)
    vctool.convert(model_path, tmp_path / "in.wav", tmp_path / "out.wav")
    assert compute_high_band_db(read_samples(tmp_path / "out.wav")) == pytest.approx(
        compute_high_band_db(wideband), abs=8
    )


@pytest.mark.parametrize("length", [1, 70, 16000])
def test_silent_input_gives_silent_output(tmp_path, model_path, length):
    soundfile.write(tmp_path / "in.wav", np.zeros(length), 16000)
    run_cli("convert", model_path, tmp_path / "in.wav", "-o", tmp_path / "out.wav")
    assert np.array_equal(read_samples(tmp_path / "out.wav"), np.zeros(length))


def test_corpus_with_mixed_sample_rates_and_prefixed_names_trains(tmp_path):
    for speaker, prefix in ((JOHN, "EL01"), (LJ, "NL01")):
        (tmp_path / prefix).mkdir()
        for index, sample_rate in enumerate((8000, 16000, 44100, 48000), 1):
            samples = read_audio(speaker / f"s0{index}.flac").resample_to(sample_rate)
            soundfile.write(tmp_path / prefix / f"{prefix}_28{index}.wav", samples, sample_rate)
    assert (
        "aligned 4 sentences"
        in run_cli("train", tmp_path / "EL01", tmp_path / "NL01", "--backend=ensemble", "-o", tmp_path / "m.npz").stderr
    )
    vctool.convert(tmp_path / "m.npz", UTTERANCE, tmp_path / "out.wav")
    before, after = (compute_metrics(path, LJ / UTTERANCE.name)["mcd_db"] for path in (UTTERANCE, tmp_path / "out.wav"))
    assert after < before - 0.5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lists_and_configs_with_windows_encodings_are_read(tmp_path, gmm_model_path, encoding):
    target = copy_speaker(LJ, tmp_path / "ljspeech", 5, lambda name: f"take {9 - int(name[1:3])}.flac")
    texts = {
        "pairs.csv": "".join(f"s0{index}.flac,take {9 - index}\r\n" for index in range(1, 6)),
        "ids.txt": "s01\r\ns02 \r\n\r\ns03.flac\r\ns04",
        "c.yaml": "backend: gmm\r\nconversion:\r\n  postfilter: 1e0\r\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode(encoding))
    run_cli(
        "train", JOHN, target, "--pairs", "pairs.csv", "--ids", "ids.txt", "-c", "c.yaml", "-o", "m.npz", cwd=tmp_path
    )
    actual = vctool.load_model(tmp_path / "m.npz").training
    expected = vctool.load_model(gmm_model_path).training
    assert actual.settings == expected.settings
    assert actual.sentences == sorted(digest_basename(f"take {index}") for index in range(5, 9))
    assert actual.converted_mcd_db == pytest.approx(expected.converted_mcd_db, abs=0.4)


def test_matching_ids_with_different_text_are_rejected(tmp_path):
    target = copy_speaker(LJ, tmp_path / "b", 8, lambda name: f"s0{int(name[1:3]) % 8 + 1}.flac")
    assert (
        "do not seem to be the same sentence"
        in run_cli("align", JOHN, target, "-o", tmp_path / "x.npz", status=1).stderr
    )


@pytest.mark.parametrize("container", ["wav", "flac", "ogg", "mp3", "aiff", "npz"])
def test_rerun_detects_an_up_to_date_output_in_every_format(tmp_path, model_path, container):
    shutil.copy(UTTERANCE, tmp_path)
    first, second = (
        vctool.convert(model_path, tmp_path / UTTERANCE.name, tmp_path / f"x.{container}") for _ in range(2)
    )
    assert (first.written, second.up_to_date) == (1, 1)


def test_long_signal_is_written_to_ogg(tmp_path):
    write_audio(tmp_path / "x.ogg", [np.resize(SAMPLES, 2_300_000)], 16000, container="ogg")
    assert soundfile.info(tmp_path / "x.ogg").frames == 2_300_000
