"""Tabulate and plot the log-spectral distortion of each run: results.py OUTPUT_DIRECTORY RUN.json..."""

import json
import math
import sys
from pathlib import Path

from matplotlib.figure import Figure

DIRECTIONS = {"M to F": "m1-f2-3", "F to M": "f1-m2-3", "M to M": "m1-m2-3", "F to F": "f1-f2-3"}
SOURCES = {"1": "m1-f2-3", "2": "m1+m2-f2-3", "3": "m1+m2+f1-f2-3"}


def main(output_directory: Path, run_paths: list[Path]) -> None:
    distortion_db: dict[str, dict[str, float]] = {}
    for run_path in run_paths:
        condition, system = run_path.stem.split(".")
        # The GMM baseline reports its best mixture count for each condition.
        by_condition = distortion_db.setdefault("GMM" if system.startswith("gmm") else system, {})
        by_condition[condition] = min(by_condition.get(condition, math.inf), json.loads(run_path.read_text())["lsd_db"])
    systems = [name for name in ("GMM", "bilinear", "linear-rbf", "dual-rbf", "default") if name in distortion_db]
    for by_condition in distortion_db.values():
        by_condition["mean"] = sum(by_condition[condition] for condition in DIRECTIONS.values()) / len(DIRECTIONS)
    sentence_counts = sorted(int(name.split("-")[2]) for name in distortion_db["default"] if name.startswith("m1-f2-"))
    tables = {
        "Direction": DIRECTIONS | {"Mean": "mean"},
        "Sentences": {str(count): f"m1-f2-{count}" for count in sentence_counts},
        "Source speakers": SOURCES,
    }

    lines = ["Log-spectral distortion in dB."]
    for title, rows in tables.items():
        lines += ["", f"| {title} | {' | '.join(systems)} |", "|---" * (len(systems) + 1) + "|"]
        for label, condition in rows.items():
            cells = (
                f"{distortion_db[name][condition]:.2f}" if condition in distortion_db[name] else "" for name in systems
            )
            lines.append(f"| {label} | {' | '.join(cells)} |")

    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, title in zip(figure.subplots(1, 2), ("Sentences", "Source speakers"), strict=True):
        x_values = list(map(int, tables[title]))
        for name in systems:
            values = [distortion_db[name].get(condition, math.nan) for condition in tables[title].values()]
            axes.plot(x_values, values, "o-", label=name)
        axes.set(xlabel=title, ylabel="Log-spectral distortion, dB", xticks=x_values)
    figure.axes[0].legend()
    figure.savefig(output_directory / "distortion.png")
    (output_directory / "results.md").write_text("\n".join([*lines, "", "![Distortion](distortion.png)", ""]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
