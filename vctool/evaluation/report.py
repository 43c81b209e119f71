"""The self-contained HTML report. It has three examples for each system, so its size does not grow with the corpus."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import soundfile

from vctool.audio.waveform import Audio, normalise_level
from vctool.conversion.model import Model
from vctool.corpus.discovery import Recording
from vctool.errors import format_names
from vctool.evaluation import encode_data_url, render_template
from vctool.evaluation.conclusion import draw_conclusions
from vctool.evaluation.metrics import PROTOCOL
from vctool.evaluation.plots import plot_latents, plot_pitch_and_alignment, plot_spectrogram
from vctool.evaluation.scores import METRICS, Evaluation, System
from vctool.evaluation.tables import build_metrics_table, build_paired_table, format_with_interval
from vctool.runtime.signals import defer_signals

CLIP_SECONDS = 15
PLAYER_SAMPLE_RATE = 32000
MAX_LISTED_FAILURES = 50


def _encode_clip(audio: Audio) -> str:
    buffer = io.BytesIO()
    samples = normalise_level(audio).resample_to(PLAYER_SAMPLE_RATE)
    with defer_signals():
        soundfile.write(buffer, samples, PLAYER_SAMPLE_RATE, format="MP3")
    return encode_data_url(buffer.getvalue(), "audio/mpeg")


def _select_examples(system: System, metrics: list[str]) -> dict[str, str]:
    """Return a label for the best, median and worst file by `metrics`; for the first file if none can be ranked."""
    names = [name for name, file in system.files.items() if metrics and np.isfinite(file.get_value(metrics[0]))]
    if len(names) < 2:
        return {next(iter(names or system.files)): "Example"}
    names.sort(key=lambda name: [METRICS[key].loss_sign * system.files[name].get_value(key) for key in metrics])
    labels = {names[len(names) // 2]: "Median", names[-1]: "Worst", names[0]: "Best"}
    return {name: labels[name] for name in sorted(labels, key=names.index)}


def _build_examples(
    system: System, metrics: list[str], read_excerpt: Callable[[Recording], Audio]
) -> list[dict[str, Any]]:
    examples = []
    for name, label in _select_examples(system, metrics).items():
        file = system.files[name]
        recordings = {"Source": file.source_recording, "Converted": file.recording, "Target": file.reference_recording}
        excerpts = {role: read_excerpt(recording) for role, recording in recordings.items() if recording}
        clips = {role: Audio(item.samples[: CLIP_SECONDS * item.rate], item.rate) for role, item in excerpts.items()}
        values = {key: format_with_interval(file.get_value(key), np.nan, METRICS[key].digits) for key in metrics}
        examples.append(
            {
                "label": label,
                "name": name,
                "file": file,
                "summary": "; ".join(f"{METRICS[key].title}: {value}" for key, value in values.items()),
                "clips": [(role, _encode_clip(audio), plot_spectrogram(audio)) for role, audio in clips.items()],
                "plots": plot_pitch_and_alignment(clips),
            }
        )
    return examples


def render_report(evaluation: Evaluation, model: Model | None, read_excerpt: Callable[[Recording], Audio]) -> str:
    """Return the report's HTML. It describes `model` if there is one, and gets its clips from `read_excerpt`."""
    latents = model.parameters.get_latents() if model else None
    ranking_metrics = evaluation.ranking_metrics
    return render_template(
        "report.html",
        conclusions=draw_conclusions(evaluation),
        notes=evaluation.notes,
        failures=list(evaluation.failures.values()),
        max_listed_failures=MAX_LISTED_FAILURES,
        has_naturalness="naturalness" in evaluation.metrics,
        differences=build_paired_table(evaluation),
        metrics=[(METRICS[key], build_metrics_table(evaluation, [key])[1:]) for key in evaluation.metrics],
        ranking_titles=[METRICS[key].title for key in ranking_metrics],
        protocol=PROTOCOL if "mcd_db" in evaluation.metrics else None,
        clip_seconds=CLIP_SECONDS,
        systems=[(system, _build_examples(system, ranking_metrics, read_excerpt)) for system in evaluation.systems],
        format_names=format_names,
        model=model,
        quality_estimate=model.estimate_quality().text if model else None,
        latents=plot_latents(latents) if latents else {},
    )
