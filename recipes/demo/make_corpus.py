"""Generate the synthetic demo corpus: sentences.txt, spoken by three Piper voices.

pip install piper-tts huggingface_hub soundfile soxr
python make_corpus.py
"""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

RECIPE_DIRECTORY = Path(__file__).parent
VOICES = ["en_US-john-medium", "en_US-ljspeech-medium", "en_GB-cori-high"]
SAMPLE_RATE = 16000
TEST_SENTENCE_COUNT = 4


def main() -> None:
    lines = (RECIPE_DIRECTORY / "sentences.txt").read_text().splitlines()
    sentences = {f"s{index:02d}": line for index, line in enumerate(lines, 1)}
    for name in VOICES:
        locale, speaker, quality = name.split("-")
        model, config = (
            hf_hub_download("rhasspy/piper-voices", f"en/{locale}/{speaker}/{quality}/{name}{suffix}")
            for suffix in (".onnx", ".onnx.json")
        )
        voice = PiperVoice.load(model, config)
        directory = RECIPE_DIRECTORY / "corpus" / speaker
        directory.mkdir(parents=True, exist_ok=True)
        for sentence_id, text in sentences.items():
            samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
            samples = np.pad(soxr.resample(samples, voice.config.sample_rate, SAMPLE_RATE), SAMPLE_RATE // 10)
            soundfile.write(directory / f"{sentence_id}.flac", 0.7 * samples / np.abs(samples).max(), SAMPLE_RATE)
    sentence_ids = list(sentences)
    for name, split_ids in (
        ("train", sentence_ids[:-TEST_SENTENCE_COUNT]),
        ("test", sentence_ids[-TEST_SENTENCE_COUNT:]),
    ):
        (RECIPE_DIRECTORY / "corpus" / f"{name}.txt").write_text("\n".join(split_ids) + "\n")


if __name__ == "__main__":
    main()
