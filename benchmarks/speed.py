"""Every command and back-end, through the command line and the Python API, as ratios to sprocket in one run.

python benchmarks/speed.py arctic:bdl:slt --peer PYTHON      Run it on an idle Linux machine.
"""

import shutil
import sys
import time
from functools import partial
from pathlib import Path

import soundfile
import soxr
from common import (
    VCTOOL,
    ResourceUsage,
    SpeakerPair,
    create_parser,
    create_temporary_directory,
    measure_best_seconds,
    measure_command,
    print_header,
    print_row,
    read_speech,
    run_peer,
    write_long_recording,
)

import vctool
from vctool.dsp.native_imports import pyworld

COLUMNS = ["Work", "Wall, s", "CPU, s", "Peak, MB"]


def print_usage(operation: str, usage: ResourceUsage, *extra_cells: object) -> None:
    print_row(operation, usage.wall_s, usage.cpu_s, round(usage.peak_mb), *extra_cells)


def measure_vctool(*arguments: object, prefix: tuple[str, ...] = ()) -> ResourceUsage:
    return measure_command(*prefix, VCTOOL, *arguments, "-q")


def write_id_file(directory: Path, ids: list[str]) -> Path:
    path = directory / f"ids-{len(ids)}.txt"
    path.write_text("\n".join(ids))
    return path


def measure_pipeline(pair: SpeakerPair, directory: Path, peer: ResourceUsage) -> None:
    print_header([*COLUMNS, "Times faster than sprocket"])
    print_usage("sprocket's whole job", peer, 1)
    for backend, cores, prefix in (
        ("auto", "all cores", ()),
        ("auto", "one core", ("taskset", "-c", "0")),
        ("gmm", "all cores", ()),
    ):
        for stale in ("cache", "job"):
            shutil.rmtree(directory / stale, ignore_errors=True)
        model = directory / "job" / "model.npz"
        lists = [pair.corpus / f"{name}.txt" for name in ("train", "test")]
        usage = measure_vctool(
            "train", *pair.directories, "--ids", lists[0], "--backend", backend, "-o", model, prefix=prefix
        )
        usage += measure_vctool(
            "convert", model, pair.directories[0], "--ids", lists[1], "-o", directory / "job", prefix=prefix
        )
        print_usage(f"The whole job, cold: {backend}, {cores}", usage, peer.wall_s / usage.wall_s)


def measure_stages(pair: SpeakerPair, directory: Path, peer: dict[str, float], small_peer: dict[str, float]) -> None:
    print_header([*COLUMNS, "Times faster than sprocket's stage"])
    ids = pair.read_ids("train")
    features = [directory / "features" / name for name in (pair.source, pair.target)]
    all_ids = ("--ids", write_id_file(directory, ids))
    three_ids = ("--ids", write_id_file(directory, ids[:3]))
    first, second = (
        measure_vctool("extract", audio, *all_ids, "-o", out)
        for audio, out in zip(pair.directories, features, strict=True)
    )
    print_usage("extract, both speakers", first + second, peer["extract_s"] / (first + second).wall_s)
    print_usage("align", measure_vctool("align", *features, "-o", directory / "aligned.npz"), "")
    for backend in ("ensemble", "gmm", "gplvm"):
        usage = measure_vctool(
            "train", directory / "aligned.npz", "--backend", backend, "-o", directory / f"{backend}.npz"
        )
        print_usage(f"train {backend}", usage, peer["align_train_s"] / usage.wall_s)
    measure_vctool("align", *features, *three_ids, "-o", directory / "three.npz")
    usage = measure_vctool("train", directory / "three.npz", "--backend", "gplvm", "-o", directory / "x.npz")
    print_usage(
        "train gplvm, 3 sentences (against extract, align and train)",
        usage,
        (small_peer["extract_s"] + small_peer["align_train_s"]) / usage.wall_s,
    )
    usage = measure_vctool("train", pair.directories[1], *all_ids, "-o", directory / "knn.npz")
    print_usage(
        "train knn, from audio (against all three)", usage, (peer["extract_s"] + peer["align_train_s"]) / usage.wall_s
    )
    print_usage("simulate", measure_vctool("simulate", pair.directories[0], "-o", directory / "device"), "")
    ninety_ids = write_id_file(directory, (ids + pair.read_ids("test"))[:90])
    usage = measure_vctool(
        "train", directory / "device", pair.directories[0], "--ids", ninety_ids, "-o", directory / "nmf-gmm.npz"
    )
    print_usage("train nmf-gmm, 90 simulated sentences, from audio", usage, peer["align_train_s"] / usage.wall_s)
    print_usage(
        "align --unpaired", measure_vctool("align", *features, "--unpaired", "-o", directory / "unpaired.npz"), ""
    )
    print_usage(
        "enrol",
        measure_vctool(
            "enrol",
            directory / "gplvm.npz",
            shutil.copytree(features[0], directory / "new"),
            *three_ids,
            "-o",
            directory / "x.npz",
        ),
        "",
    )
    print_usage("evaluate, every sentence", measure_vctool("evaluate", *pair.directories), "")
    print_usage(
        "evaluate --report", measure_vctool("evaluate", *pair.directories, "--report", directory / "report.html"), ""
    )
    print_usage(
        "evaluate --words, 3 sentences", measure_vctool("evaluate", *pair.directories, *three_ids, "--words"), ""
    )
    print_usage(
        "listening-test", measure_vctool("listening-test", *pair.directories, "-o", directory / "listening"), ""
    )
    print_usage("info", measure_command(VCTOOL, "info", directory / "ensemble.npz"), "")


def measure_world_round_trip(corpus: Path) -> float:
    """Times real time, on one core."""
    start = time.perf_counter()
    seconds = 0.0
    for samples, rate in list(read_speech([corpus]))[:20]:
        pyworld.synthesize(*pyworld.wav2world(samples, rate), rate)
        seconds += len(samples) / rate
    return seconds / (time.perf_counter() - start)


def measure_conversions(pair: SpeakerPair, directory: Path, peer_speed: float) -> None:
    corpus = directory / "corpus"
    wideband_corpus = directory / "48k"
    model = directory / "ensemble.npz"
    for speaker in pair.directories:
        shutil.copytree(speaker, corpus / speaker.name)
        (wideband_corpus / speaker.name).mkdir(parents=True)
        for index, (samples, rate) in enumerate(list(read_speech([speaker]))[:40]):
            soundfile.write(wideband_corpus / speaker.name / f"{index}.wav", soxr.resample(samples, rate, 48000), 48000)
    measure_vctool("train", wideband_corpus / pair.source, wideband_corpus / pair.target, "-o", directory / "48k.npz")
    long = write_long_recording(directory / "long.wav", pair.directories[:1], 600)
    cases = {
        "The corpus: ensemble": (corpus, "convert", model),
        "The corpus: ensemble, by vocoder": (corpus, "convert", model, "--set=conversion.synthesis=vocoder"),
        "The corpus: knn": (corpus, "convert", directory / "knn.npz"),
        "The corpus: gmm": (corpus, "convert", directory / "gmm.npz"),
        "The corpus: gplvm": (corpus, "convert", directory / "gplvm.npz"),
        "The corpus: differential": (corpus, "convert", model, "--differential"),
        "The corpus: resynthesise": (corpus, "resynthesise"),
        "Simulated device corpus: nmf-gmm": (directory / "device", "convert", directory / "nmf-gmm.npz"),
        "One 10-minute recording": (long, "convert", model),
        "48 kHz audio, 16 kHz model": (wideband_corpus, "convert", model),
        "48 kHz audio and model": (wideband_corpus, "convert", directory / "48k.npz"),
    }
    print_header([*COLUMNS, "Times real time", "Times faster than sprocket"])
    print_row("sprocket's conversion", "", "", "", peer_speed, 1)
    print_row(
        "A bare WORLD round trip, one core",
        "",
        "",
        "",
        speed := measure_world_round_trip(pair.directories[0]),
        speed / peer_speed,
    )
    for index, (operation, (audio, *arguments)) in enumerate(cases.items()):
        seconds = sum(soundfile.info(path).duration for path in [audio, *audio.rglob("*")] if path.is_file())
        usage = measure_vctool(*arguments, audio, "-o", directory / f"out-{index}")
        print_usage(operation, usage, seconds / usage.wall_s, seconds / usage.wall_s / peer_speed)
        if arguments == ["convert", model] and audio == corpus:
            usage = measure_command(
                sys.executable,
                "-c",
                "import sys, vctool; vctool.convert(*sys.argv[1:])",
                model,
                audio,
                directory / "api",
            )
            print_usage(
                "The same, by the Python API", usage, seconds / usage.wall_s, seconds / usage.wall_s / peer_speed
            )


def measure_start_up(pair: SpeakerPair, directory: Path) -> None:
    def measure_fastest_run(*arguments: object) -> ResourceUsage:
        return min((measure_command(*arguments) for _ in range(9)), key=lambda usage: usage.wall_s)

    print_header([*COLUMNS, "Times as long as the bare imports"])
    usage = measure_fastest_run(VCTOOL, "--help")
    print_usage("vctool --help", usage, usage.wall_s / measure_fastest_run(sys.executable, "-c", "import click").wall_s)
    short = write_long_recording(directory / "short.wav", pair.directories[:1], 3)
    imports = "import numpy, scipy.linalg, soundfile"
    for backend in ("ensemble", "gmm", "gplvm", "knn"):
        usage = measure_fastest_run(VCTOOL, "convert", directory / f"{backend}.npz", short, "-o", "/dev/null")
        print_usage(
            f"One 3-second file: {backend}",
            usage,
            usage.wall_s / measure_fastest_run(sys.executable, "-c", imports).wall_s,
        )
    call = partial(vctool.convert, directory / "ensemble.npz", short, "/dev/null")
    print_row("The same, by a warm Python API: ensemble", measure_best_seconds(call), "", "", "")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pair", type=SpeakerPair.parse, metavar="CORPUS:SOURCE:TARGET")
    parser.add_argument("--peer", metavar="PYTHON", required=True, help="the interpreter that has sprocket")
    options = parser.parse_args()
    pair = options.pair
    with create_temporary_directory() as directory:
        small_peer = run_peer(options.peer, pair, 3, directory / "peer")[1]
        peer_usage, peer = run_peer(options.peer, pair, len(pair.read_ids("train")), directory / "peer")
        test_seconds = sum(soundfile.info(path).duration for path in (directory / "peer").iterdir())
        print(f"sprocket's stages: {peer}; at 3 sentences: {small_peer}")
        measure_pipeline(pair, directory, peer_usage)
        measure_stages(pair, directory, peer, small_peer)
        measure_conversions(pair, directory, test_seconds / peer["convert_s"])
        measure_start_up(pair, directory)


if __name__ == "__main__":
    main()
