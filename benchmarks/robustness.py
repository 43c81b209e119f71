"""What another microphone, a room or noise costs, beside sprocket; then unusual speech, and training on one take.

python benchmarks/robustness.py arctic:bdl:slt --sentences 20 --peer PYTHON --recordings hard
"""

from pathlib import Path

import numpy as np
import soundfile
from common import SpeakerPair, create_parser, create_temporary_directory, print_header, print_row, run_peer
from hard_speech import RATE, InputConditions, read_samples
from scipy.signal import fftconvolve

import vctool


def apply_tilt(samples: np.ndarray, rate: int, db_per_octave: float) -> np.ndarray:
    octaves = np.log2(np.maximum(np.fft.rfftfreq(len(samples), 1 / rate), 100) / 1000)
    return np.fft.irfft(np.fft.rfft(samples) * 10 ** (db_per_octave * octaves / 20), len(samples))


def add_reverberation(samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """A reverberation time of 0.3 s, with the echoes 5 dB under the direct sound."""
    times = np.arange(int(0.3 * rate)) / rate
    response = rng.standard_normal(len(times)) * 10 ** (-3 * times / 0.3) * (times > 0.003)
    response *= 10 ** (-5 / 20) / np.linalg.norm(response)
    response[0] = 1
    return fftconvolve(samples, response)[: len(samples)]


def add_noise(samples: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return samples + noise * samples.std() / noise.std() / 10


CONDITIONS = {
    "clean": lambda samples, rate, rng: samples,
    "brighter": lambda samples, rate, rng: apply_tilt(samples, rate, 3),
    "darker": lambda samples, rate, rng: apply_tilt(samples, rate, -3),
    "room": add_reverberation,
    "white noise": lambda samples, rate, rng: add_noise(samples, rng.standard_normal(len(samples))),
    "pink noise": lambda samples, rate, rng: add_noise(
        samples, apply_tilt(rng.standard_normal(len(samples)), rate, -3)
    ),
}


def build_degraded_corpus(pair: SpeakerPair, directory: Path) -> SpeakerPair:
    """The clean training sentences, and each test sentence once for each condition."""
    source = directory / pair.source
    rng = np.random.default_rng(0)
    names = []
    source.mkdir(parents=True)
    (directory / pair.target).symlink_to(pair.directories[1].resolve())
    (directory / "train.txt").symlink_to((pair.corpus / "train.txt").resolve())
    for path in sorted(pair.directories[0].iterdir()):
        (source / path.name).symlink_to(path.resolve())
        for index, degrade in enumerate(CONDITIONS.values() if path.stem in pair.read_ids("test") else ()):
            samples, rate = soundfile.read(path)
            samples = degrade(samples, rate, rng)
            names.append(f"{index}-{path.stem}")
            soundfile.write(source / f"{names[-1]}.wav", samples / max(1, 1.1 * np.abs(samples).max()), rate)
    (directory / "test.txt").write_text("\n".join(names))
    return SpeakerPair(directory, pair.source, pair.target)


def measure_long_form_training(pair: SpeakerPair, directory: Path) -> None:
    """The source reads its tenth sentence twice, and the target skips its twentieth."""
    ids = pair.read_ids("train")
    recording_paths = [directory / f"{name}.wav" for name in (pair.source, pair.target)]
    for recording_path, speaker_directory, names in zip(
        recording_paths, pair.directories, (ids[:10] + ids[9:], ids[:19] + ids[20:]), strict=True
    ):
        soundfile.write(
            recording_path,
            np.concatenate([read_samples(next(speaker_directory.glob(f"{name}.*"))) for name in names]),
            RATE,
        )
    print_header(["Trained on", "MCD"])
    for name, data, training_ids in (
        ("Separate files", pair.directories, ids[:19] + ids[20:]),
        ("One take each", recording_paths, None),
    ):
        vctool.train(data, directory / "take.npz", ids=training_ids)
        vctool.convert(directory / "take.npz", pair.directories[0], directory / name, ids=pair.read_ids("test"))
        print_row(name, vctool.evaluate(directory / name, pair.directories[1]).systems[0].figure("mcd_db"))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pair", type=SpeakerPair.parse, metavar="CORPUS:SOURCE:TARGET")
    parser.add_argument("--sentences", type=int, default=20)
    parser.add_argument("--peer", metavar="PYTHON", help="add sprocket, run by this interpreter")
    parser.add_argument("--recordings", type=Path, help="a directory of singing, held-note, whisper, laugh and music")
    options = parser.parse_args()

    print_header(["System", "Clean MCD", *(f"Loss: {name}" for name in list(CONDITIONS)[1:])])
    with create_temporary_directory() as directory:
        pair = build_degraded_corpus(options.pair, directory / "corpus")
        for system in ["vctool"] + ["sprocket"] * bool(options.peer):
            if system == "sprocket":
                run_peer(options.peer, pair, options.sentences, directory / system)
            else:
                vctool.train(
                    options.pair.directories, directory / "model.npz", ids=pair.read_ids("train")[: options.sentences]
                )
                vctool.convert(
                    directory / "model.npz", pair.directories[0], directory / system, ids=pair.read_ids("test")
                )
            pairings = (
                [(f"{k}-{name}", name) for name in options.pair.read_ids("test")] for k in range(len(CONDITIONS))
            )
            results = (vctool.evaluate(directory / system, pair.directories[1], pairs=pairs) for pairs in pairings)
            clean, *others = (result.systems[0].figure("mcd_db") for result in results)
            print_row(system, clean, *(mcd_db - clean for mcd_db in others))
        source, target = (
            [read_samples(next(speaker_directory.glob(f"{name}.*"))) for name in options.pair.read_ids("test")]
            for speaker_directory in options.pair.directories
        )
        print_header(["Input", "Result"])
        for cells in InputConditions(directory / "model.npz", source).measure_all(target[0], options.recordings):
            print_row(*cells)
        measure_long_form_training(options.pair, directory)


if __name__ == "__main__":
    main()
