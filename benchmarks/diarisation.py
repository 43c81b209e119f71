"""Speaker confusion of `diarize` on conversations that are built from single speakers' sentences.

    python -m benchmarks.diarisation --female DIRECTORY... --male DIRECTORY...

Each directory is one speaker. A conversation has two or three speakers, who are of one sex in half of them. Its turns
last from 1 to 10 s, with gaps of 0 to 0.5 s. Confusion is the fraction of the reference speech that has a wrong label
under the best one-to-one mapping of labels, with no collar. The reference speech is each turn without its pauses.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment

import vctool
from benchmarks.common import create_parser, create_temporary_directory, print_header, print_row
from vctool.audio.reader import read_audio

SAMPLE_RATE = 16000
FRAME_LENGTH = 160
MIN_SPEECH_LEVEL_DB = -35  # relative to a sentence's loudest frame


@dataclass
class Conversation:
    samples: np.ndarray
    labels: np.ndarray  # (frames,) speaker index, or -1 in a pause


def read_sentence(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the (frames, FRAME_LENGTH) samples without leading and trailing silence, and the mask of speech."""
    samples = read_audio(path).resample_to(SAMPLE_RATE)
    frames = samples[: len(samples) // FRAME_LENGTH * FRAME_LENGTH].reshape(-1, FRAME_LENGTH)
    power = frames.var(axis=1)
    is_speech = power > power.max() * 10 ** (MIN_SPEECH_LEVEL_DB / 10)
    first, last = np.flatnonzero(is_speech)[[0, -1]]
    return frames[first : last + 1] / np.sqrt(power[is_speech].mean()), is_speech[first : last + 1]


@cache
def list_sentences(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".flac", ".wav"))


def build_conversation(directories: list[Path], seconds: float, rng: np.random.Generator) -> Conversation:
    """Return turns of the speakers in `directories`, over one noise floor and within 3 dB of one level."""
    # A speaker's sentences are consecutive, as one recording session would give.
    positions = [rng.integers(len(list_sentences(directory))) for directory in directories]
    gains = 0.04 * 10 ** (rng.uniform(-3, 3, len(directories)) / 20)
    frames = []
    labels = []
    turn_count = 0
    speaker_index = 0
    while len(labels) * FRAME_LENGTH < seconds * SAMPLE_RATE:
        sentences = list_sentences(directories[speaker_index])
        positions[speaker_index] += 1
        sentence, is_speech = read_sentence(sentences[positions[speaker_index] % len(sentences)])
        length = round(100 * 10 ** rng.uniform(0, 1))
        gap_length = rng.integers(51)
        frames += [gains[speaker_index] * sentence[:length], np.zeros((gap_length, FRAME_LENGTH))]
        labels += [*np.where(is_speech[:length], speaker_index, -1), *[-1] * gap_length]
        turn_count += 1
        step = 1 if turn_count < len(directories) else rng.integers(1, max(2, len(directories)))
        speaker_index = (speaker_index + step) % len(directories)
    samples = np.concatenate(frames).ravel()
    return Conversation(samples + rng.normal(0, 2e-4, len(samples)), np.array(labels))


def draw_speakers(groups: list[list[Path]], count: int, is_one_sex: bool, rng: np.random.Generator) -> list[Path]:
    """Return `count` directories, from one of the two `groups` or from both."""
    first, second = (list(rng.permutation(groups[index])) for index in rng.permutation(2))
    return first[:count] if is_one_sex else [*first[: count - 1], second[0]]


def measure_errors(labels: np.ndarray, speaker_ranges: list[list[tuple[float, float]]]) -> tuple[float, float]:
    """Return the fractions of the reference speech in `labels` that have a wrong label, and that have none."""
    times = (np.arange(len(labels)) + 0.5) * FRAME_LENGTH / SAMPLE_RATE
    masks = [np.any([(times >= start) & (times < end) for start, end in ranges], axis=0) for ranges in speaker_ranges]
    overlaps = np.array([[np.sum(mask & (labels == label)) for mask in masks] for label in range(labels.max() + 1)])
    correct_count = overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()
    speech_count = np.sum(labels >= 0)
    return (overlaps.sum() - correct_count) / speech_count, 1 - overlaps.sum() / speech_count


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--female", nargs="+", type=Path, required=True)
    parser.add_argument("--male", nargs="+", type=Path, required=True)
    parser.add_argument("--count", type=int, default=10, help="conversations in each row")
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    print_header(["Speakers", "Confusion, %", "With --speakers, %", "Missed speech, %", "Right count, %"])
    rows = {"2, both sexes": (2, False), "2, one sex": (2, True), "3, both sexes": (3, False), "3, one sex": (3, True)}
    results = {}
    with create_temporary_directory() as directory:
        for name, (count, is_one_sex) in (rows | {"1": (1, True)}).items():
            results[name] = []
            for _ in range(arguments.count):
                speakers = draw_speakers([arguments.female, arguments.male], count, is_one_sex, rng)
                conversation = build_conversation(speakers, arguments.seconds, rng)
                soundfile.write(directory / "talk.wav", conversation.samples, SAMPLE_RATE, "FLOAT")
                estimated, given = (
                    [activity.ranges for activity in vctool.diarize(directory / "talk.wav", speakers=speaker_count)]
                    for speaker_count in (None, count)
                )
                confusion, missed = measure_errors(conversation.labels, estimated)
                given_confusion, _ = measure_errors(conversation.labels, given)
                results[name].append([confusion, given_confusion, missed, len(estimated) == count])
            print_row(name, *100 * np.mean(results[name], axis=0))
    print_row("2 and 3", *100 * np.mean([results[name] for name in rows], axis=(0, 1)))


if __name__ == "__main__":
    main()
