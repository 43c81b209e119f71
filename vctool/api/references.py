"""The MODEL argument of `convert` and `live`: a model, or recordings of the target to train one on in memory."""

from pathlib import Path
from typing import NamedTuple

from vctool.audio.reader import AUDIO_SUFFIXES
from vctool.batch.report import PathLike, Report
from vctool.config.loader import Settings
from vctool.conversion.model import Model, load_model
from vctool.corpus.discovery import find_recordings
from vctool.storage.provenance import read_declared_provenance


class ResolvedModel(NamedTuple):
    """A model, the files that it came from, and the `report` of the recordings that could not be read."""

    model: Model
    paths: list[Path]
    report: Report


def _is_reference(path: Path) -> bool:
    kind = read_declared_provenance(path).kind
    is_audio = path.suffix.lower() in AUDIO_SUFFIXES - {".npz"} and kind != "model"
    return path.is_dir() or is_audio or kind == "features"


def resolve_model(model: PathLike | Model, config: Settings, jobs: int | None = None) -> ResolvedModel:
    """Return `model` loaded, or trained as `train` would with `config` on `jobs` cores if it names recordings."""
    if isinstance(model, Model):
        return ResolvedModel(model, [], Report())
    path = Path(model)
    if not _is_reference(path):
        return ResolvedModel(load_model(path), [path], Report())
    from vctool.api.train import train_on_reference  # conversion with a model file starts faster without it

    report = Report()
    trained_model = train_on_reference(path, config, jobs, report)
    return ResolvedModel(trained_model, [recording.path for recording in find_recordings([path])], report)
