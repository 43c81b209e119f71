"""`info`: a model's contents and training record."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from vctool.backends.mapping import TrainingRecord
from vctool.batch.report import PathLike
from vctool.config.loader import find_changed_settings
from vctool.config.schema import Config
from vctool.conversion.model import load_model
from vctool.features.types import Profile
from vctool.storage import archive


def info(model: PathLike) -> dict[str, Any]:
    """Return the back-end, speakers, analysis settings and training record of the file `model`, as JSON values."""
    loaded_model = load_model(Path(model))
    with archive.open_archive(Path(model), "model") as model_file:
        versions = {
            "format_version": model_file.header.format_version,
            "vctool_version": model_file.header.vctool_version,
        }
    speakers = [
        {
            "name": speaker.name,
            "mean_f0_hz": round(math.exp(speaker.pitch.log_mean)),
            "profile": asdict(speaker.profile),
        }
        for speaker in loaded_model.speakers
    ]
    return {
        "backend": loaded_model.backend,
        "description": loaded_model.parameters.describe(),
        "speakers": speakers,
        "target": loaded_model.speakers[loaded_model.target_index].name,
        "any_direction": loaded_model.any_direction,
        "sound": loaded_model.describe_stored_speech(),
        "analysis": asdict(loaded_model.analysis),
        "training": asdict(loaded_model.training),
        "outlook": loaded_model.estimate_quality().text,
        **versions,
    }


def format_model_info(model_info: dict[str, Any]) -> str:
    """Return the result of `info` as a two-column table."""
    training = TrainingRecord(**model_info["training"])
    training_size = (
        f"{len(training.sentences)} {'unpaired ' * training.unpaired}sentences, {training.seconds} s of speech"
    )
    settings = find_changed_settings(training.settings | {"analysis": {}}, msgspec.to_builtins(Config()))
    rows = [
        ("Back-end", f"{model_info['backend']}: {model_info['description']}"),
        ("Converts", "between any two speakers" if model_info["any_direction"] else f"to {model_info['target']}"),
        *(
            ("Speaker", f"{speaker['name']}: about {speaker['mean_f0_hz']} Hz; {Profile(**speaker['profile'])}")
            for speaker in model_info["speakers"]
        ),
        (
            "Analysis",
            "{sample_rate} Hz, {frame_period_ms:g} ms, order {order}, alpha {alpha}, {tracker}".format(
                **model_info["analysis"]
            ),
        ),
        ("Trained on", training_size),
        ("Holds", model_info["sound"] or "no recorded sound"),
        ("Result", training.describe_error()),
        ("Outlook", model_info["outlook"]),
        ("Settings", ", ".join(f"{key}={value}" for key, value in settings.items()) or "the defaults"),
        ("Made by", "vctool {vctool_version}, format {format_version}".format(**model_info)),
    ]
    return "\n".join(f"{title:12}{text}" for title, text in rows if text)
