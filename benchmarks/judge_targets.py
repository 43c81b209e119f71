"""Judge the output of pretrained.py as judge.py does.

    python -m benchmarks.judge_targets OUTPUT_DIRECTORY SYSTEM...

Prints one JSON object for each system: the mean over the targets, and each target's naturalness.
"""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.judge import judge_directory


def judge_system(output_directory: Path, system: str) -> dict[str, object]:
    targets = sorted(output_directory.iterdir())
    scores = [judge_directory(target / "source", target / "reference", target / system) for target in targets]
    metrics = ("naturalness", "similarity", "cer", "dnsmos")
    means = {metric: round(float(np.mean([score[metric] for score in scores])), 4) for metric in metrics}
    by_target = {target.name: score["naturalness"] for target, score in zip(targets, scores, strict=True)}
    return {"system": system, **means, "naturalness_by_target": by_target}


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for system in sys.argv[2:]:
        print(json.dumps(judge_system(Path(sys.argv[1]), system)), flush=True)
