"""Long recordings, many files and large training sets, all made by repeating one pair's speech.

python benchmarks/scale.py arctic:bdl:slt
"""

from itertools import cycle, islice
from pathlib import Path

import soundfile
import soxr
from common import (
    SpeakerPair,
    create_parser,
    create_temporary_directory,
    print_header,
    read_speech,
    write_long_recording,
)
from speed import COLUMNS, measure_vctool, print_usage


def measure_long_recordings(pair: SpeakerPair, directory: Path, model: Path) -> None:
    for minutes, jobs in ((30, 2), (60, 1), (60, 2), (180, 2)):
        audio = write_long_recording(directory / "long.wav", pair.directories[:1], 60 * minutes)
        print_usage(
            f"One recording of {minutes} minutes, -j {jobs}",
            measure_vctool("convert", model, audio, "-o", "/dev/null", "-j", jobs),
        )


def measure_many_files(pair: SpeakerPair, directory: Path, model: Path) -> None:
    for count in (1000, 10_000):
        tree = directory / f"tree-{count}"
        for index, path in enumerate(islice(cycle(sorted(pair.directories[0].resolve().iterdir())), count)):
            (tree / str(index // 100)).mkdir(parents=True, exist_ok=True)
            (tree / str(index // 100) / f"{index}{path.suffix}").symlink_to(path)
        for run in ("first run", "nothing to do"):
            print_usage(
                f"{count} files, {run}", measure_vctool("convert", model, tree, "-o", directory / f"out-{count}")
            )


def measure_large_training_sets(pair: SpeakerPair, directory: Path) -> None:
    for count in (100, 1000):
        speaker_directories = [directory / f"set-{count}" / name for name in (pair.source, pair.target)]
        for speaker_directory, recordings in zip(speaker_directories, pair.directories, strict=True):
            speaker_directory.mkdir(parents=True)
            for index, (samples, rate) in enumerate(islice(cycle(read_speech([recordings])), count)):
                # Each at its own speed, so that none is a copy that the cache could serve.
                soundfile.write(
                    speaker_directory / f"{index}.wav", soxr.resample(samples, rate, rate + 1 + index / 3), rate
                )
        print_usage(
            f"Training on {count} sentences, cold",
            measure_vctool("train", *speaker_directories, "-o", directory / "large.npz"),
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pair", type=SpeakerPair.parse, metavar="CORPUS:SOURCE:TARGET")
    pair = parser.parse_args().pair
    print_header(COLUMNS)
    with create_temporary_directory() as directory:
        measure_vctool("train", *pair.directories, "--ids", pair.corpus / "train.txt", "-o", directory / "model.npz")
        measure_large_training_sets(pair, directory)
        measure_long_recordings(pair, directory, directory / "model.npz")
        measure_many_files(pair, directory, directory / "model.npz")


if __name__ == "__main__":
    main()
