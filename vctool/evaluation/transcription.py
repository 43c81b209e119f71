"""Word and character error rates of a speech recogniser's transcripts."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vctool.audio.waveform import Audio
from vctool.errors import UsageError
from vctool.pretrained.recogniser import Transcript, load_recogniser

WHISPER_SIZES = ("tiny", "base", "small", "medium")
APOSTROPHE = re.compile("['\u2019\u02bc]")
# Thai, Lao, Myanmar, Khmer, kana and Han, which are written without spaces between words.
UNSPACED_CHARACTER = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def split_words(text: str) -> list[str]:
    """Return the words of `text`, without case or punctuation. In an unspaced script, each character is a word.

    Combining marks are kept, because many scripts write their vowels with them.
    """
    text = APOSTROPHE.sub("", unicodedata.normalize("NFKC", text).casefold())
    text = "".join(character if unicodedata.category(character)[0] in "LMN" else " " for character in text)
    return UNSPACED_CHARACTER.sub(r" \g<0> ", text).split()


def _compute_error_rate(hypothesis: Sequence[str], reference: Sequence[str]) -> float:
    """Return the edits for each token of `reference`, or NaN if it is empty. A cap of 1 limits repetition loops."""
    from rapidfuzz.distance import Levenshtein

    return min(Levenshtein.distance(hypothesis, reference) / len(reference), 1.0) if reference else np.nan


def compute_word_error_rate(hypothesis: str, reference_text: str) -> float:
    return _compute_error_rate(split_words(hypothesis), split_words(reference_text))


def compute_character_error_rate(hypothesis: str, reference_text: str) -> float:
    """Spaces, case and punctuation are ignored."""
    return _compute_error_rate("".join(split_words(hypothesis)), "".join(split_words(reference_text)))


@dataclass(frozen=True)
class Transcriber:
    """The choice of Whisper model and language. Each process loads the model once."""

    size: str
    language: str | None

    def load_model(self) -> None:
        """Validate the choice and load the model, so that an error comes before any file is scored."""
        if self.size not in WHISPER_SIZES:
            raise UsageError(f"--whisper {self.size}: expected one of {', '.join(WHISPER_SIZES)}")
        languages = load_recogniser(self.size).languages
        if self.language is not None and self.language not in languages:
            raise UsageError(
                f"--language: Whisper has no language {self.language}; it has {', '.join(sorted(languages))}"
            )

    def transcribe(self, audio: Audio, detected_language: str | None = None) -> Transcript:
        return load_recogniser(self.size).transcribe(audio, self.language or detected_language)
