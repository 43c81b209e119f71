from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import LJ, ROOT, UTTERANCE, read_samples
from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio
from vctool.evaluation.transcription import compute_character_error_rate
from vctool.pretrained.recogniser import Recogniser, load_recogniser
from vctool.pretrained.whisper import Encoder


@pytest.mark.parametrize(("eight_bit", "tolerance"), [(False, 0.002), (True, 0.25)])
def test_encoder_matches_transformers(eight_bit, tolerance):
    """The file has every tenth row of WhisperModel's hidden states 2 and 3 for these two seconds, by transformers."""
    expected = np.load(Path(__file__).with_name("transformers-layers.npy")).astype(float)
    padded = np.pad(read_samples(UTTERANCE)[:32000], (0, 28 * 16000))
    actual = Encoder("openai/whisper-tiny", (2, 3), eight_bit=eight_bit).encode_samples(padded)[:100:10]
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected - expected.mean(axis=0))


def test_recogniser_transcribes_a_known_utterance():
    text, language, _ = load_recogniser("tiny").transcribe(read_audio(LJ / "s01.flac"), None)
    reference_text = (ROOT / "recipes/demo/sentences.txt").read_text().splitlines()[0]
    assert language == "en" and compute_character_error_rate(text, reference_text) < 0.1


def test_character_error_rate_ignores_case_and_punctuation():
    assert compute_character_error_rate("Kitten!", "sitting") == pytest.approx(3 / 7)
    assert compute_character_error_rate("今天 很好。", "今天很好") == 0 and np.isnan(
        compute_character_error_rate("a", "...")
    )


def test_threads_that_share_a_recogniser_get_the_sequential_transcripts():
    recogniser = load_recogniser("tiny")
    recordings = [read_audio(LJ / f"{name}.flac") for name in ("s01", "s02")]
    expected = [recogniser.transcribe(audio, "en") for audio in recordings]
    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(recogniser.transcribe, recordings, ["en", "en"])) == expected


class ScriptedDecoder:
    """Emits `tokens` once for each second of input, and then the end token."""

    PROMPT_LENGTH = 4
    END_TOKEN = 50257

    def __init__(self, tokens):
        self.tokens = tokens

    def create_state(self, samples):
        seconds = round(np.count_nonzero(samples) / 12000)
        return iter([0] * (self.PROMPT_LENGTH - 1) + self.tokens * seconds)

    def decode_step(self, state, _token):
        logits = np.zeros(51865)
        logits[next(state, self.END_TOKEN)] = 1
        return logits


@pytest.fixture(scope="module")
def transcribe_scripted():
    recogniser = Recogniser("tiny")
    recogniser._encoder = SimpleNamespace(encode_samples=np.asarray)

    def transcribe(text_per_second, seconds):
        recogniser._decoder = ScriptedDecoder(
            list(recogniser._tokenizer.encode(text_per_second, add_special_tokens=False).ids)
        )
        samples = np.tile(np.pad(np.ones(12000), 2000), seconds)
        return recogniser.transcribe(Audio(samples, 16000), "bn")[0]

    return transcribe


@pytest.mark.parametrize("seconds", [3, 22])
@pytest.mark.parametrize("text_per_second", ["আমি বাংলায় গাই ", "आज मौसम अच्छा है "], ids=["bengali", "hindi"])
def test_scripts_with_many_tokens_per_second_are_transcribed_completely(transcribe_scripted, text_per_second, seconds):
    assert transcribe_scripted(text_per_second, seconds) == (text_per_second * seconds).strip()


def test_repetition_loop_is_truncated(transcribe_scripted):
    assert 100 < len(transcribe_scripted(" again" * 100, 3)) < 170
