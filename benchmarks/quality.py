"""MCD (variance ratio) on the test sentences, for each back-end, amount of training speech and pair.

python benchmarks/quality.py arctic:bdl:slt vcc2016:SM1:TF1 --sentences 3 20 --backends gmm --peer PYTHON
"""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import SpeakerPair, create_parser, create_temporary_directory, print_header, print_row, run_peer

import vctool


def copy_unpaired_recordings(pair: SpeakerPair, ids: list[str], count: int, temporary_directory: Path) -> list[Path]:
    directories = [temporary_directory / f"{pair}, {count}" / name for name in (pair.source, pair.target)]
    for directory, speaker_directory, names in zip(
        directories, pair.directories, (ids[:count], ids[count : 2 * count]), strict=True
    ):
        directory.mkdir(parents=True, exist_ok=True)
        for path in (path for path in speaker_directory.iterdir() if path.stem in names):
            shutil.copy(path, directory)
    return directories


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pairs", nargs="+", type=SpeakerPair.parse, metavar="CORPUS:SOURCE:TARGET")
    parser.add_argument("--sentences", nargs="+", type=int, default=[3, 20, 81])
    parser.add_argument("--skip", type=int, default=0, help="start this far into train.txt")
    parser.add_argument("--backends", nargs="+", default=["auto"])
    parser.add_argument("--config", help="YAML settings for training")
    parser.add_argument("--synthesis", nargs="+", default=["auto"], help="convert with each of these")
    parser.add_argument("--unpaired", action="store_true", help="give the target the next sentences, not the same")
    parser.add_argument("--peer", metavar="PYTHON", help="add sprocket, run by this interpreter")
    parser.add_argument("--keep", type=Path, help="keep the converted audio here, for judge.py")
    options = parser.parse_args()

    print_header(["System", "Sentences", *map(str, options.pairs), "Mean"])
    with create_temporary_directory() as directory:
        for system in options.backends + ["sprocket"] * bool(options.peer):
            for count in options.sentences:
                metrics = defaultdict(list)
                for pair in options.pairs:
                    if system != "sprocket":
                        ids = pair.read_ids("train")[options.skip :]
                        model = directory / "model.npz"
                        settings = {"backend": system, "config": options.config, "unpaired": options.unpaired}
                        directories = (
                            copy_unpaired_recordings(pair, ids, count, directory)
                            if options.unpaired
                            else pair.directories
                        )
                        vctool.train(directories, model, ids=None if options.unpaired else ids[:count], **settings)
                    for synthesis in ["auto"] if system == "sprocket" else options.synthesis:
                        name = system if synthesis == "auto" else f"{system}+{synthesis}"
                        output = (options.keep or directory) / f"{name}-{count}-{pair.source}-{pair.target}"
                        if system == "sprocket":
                            run_peer(options.peer, pair, count, output)
                        else:
                            config = {"conversion": {"synthesis": synthesis}}
                            vctool.convert(model, pair.directories[0], output, ids=pair.read_ids("test"), config=config)
                        scores = vctool.evaluate(output, pair.directories[1]).systems[0]
                        metrics[name].append([scores.figure("mcd_db"), scores.figure("gv_ratio")])
                for name, cells in metrics.items():
                    print_row(
                        name, count, *(f"{mcd:.2f} ({ratio:.2f})" for mcd, ratio in [*cells, np.mean(cells, axis=0)])
                    )


if __name__ == "__main__":
    main()
