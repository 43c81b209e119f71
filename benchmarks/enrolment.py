"""MCD to a new speaker who joins a trained gplvm, against a gplvm trained on the new speaker's sentences alone.

python benchmarks/enrolment.py CORPUS SPEAKER SPEAKER SPEAKER...    Each speaker is the new speaker in turn.
"""

from pathlib import Path

import numpy as np
from common import SpeakerPair, create_parser, create_temporary_directory, print_header, print_row

import vctool


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("speakers", nargs="+")
    parser.add_argument("--script", type=int, default=20, help="sentences that the others have read")
    options = parser.parse_args()

    metrics: dict[int, list[list[float]]] = {1: [], 2: []}
    with create_temporary_directory() as directory:
        for new_speaker in options.speakers:
            others = [options.corpus / name for name in options.speakers if name != new_speaker]
            pair = SpeakerPair(options.corpus, others[0].name, new_speaker)
            (source, target) = pair.directories
            ids = pair.read_ids("train")
            vctool.train(others, directory / "base.npz", backend="gplvm", ids=ids[: options.script])
            for count, rows in metrics.items():
                vctool.enrol(directory / "base.npz", target, directory / "joined.npz", ids=ids[:count])
                vctool.train(pair.directories, directory / "alone.npz", backend="gplvm", ids=ids[:count])
                outputs = [directory / "joined", directory / "alone"]
                for output in outputs:
                    names = {"source": pair.source, "target": new_speaker}
                    vctool.convert(output.with_suffix(".npz"), source, output, ids=pair.read_ids("test"), **names)
                systems = vctool.evaluate(outputs, target).systems
                rows.append([system.figure(name) for system in systems for name in ("mcd_db", "gv_ratio")])
    print_header(["Sentences", "Joined", "Its variance ratio", "Alone", "Its variance ratio"])
    for count, rows in metrics.items():
        print_row(count, *np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
