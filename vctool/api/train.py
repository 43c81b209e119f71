"""The `train` stage: an alignment, or speakers' directories, to a model file."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from vctool.alignment.parallel_corpus import ParallelCorpus, compute_speech_seconds
from vctool.batch.corpus_loading import build_alignment
from vctool.batch.pipes import buffer_pipes
from vctool.batch.report import PathLike, Report, normalise_paths
from vctool.batch.workers import Workers
from vctool.config.loader import Settings, load_config, merge_settings, read_settings, require_matching_settings
from vctool.config.schema import Config
from vctool.conversion.model import Model
from vctool.corpus.discovery import PART_SEPARATOR, Recording, select_groups
from vctool.corpus.pairing import Selection
from vctool.corpus.speaker_names import resolve_profile_overrides
from vctool.corpus.speaker_selection import SpeakerNames
from vctool.errors import UsageError
from vctool.runtime.threads import use_thread_count
from vctool.speakers.profile import override_profile
from vctool.storage import archive
from vctool.storage.provenance import check_overwrite, read_declared_provenance
from vctool.training.trainer import train_model

log = logging.getLogger(__name__)


def train(
    data: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    backend: str | None = None,
    config: Settings = None,
    ids: Sequence[str] | None = None,
    speaker: SpeakerNames = None,
    pairs: Sequence[tuple[str, str]] | None = None,
    unpaired: bool = False,
    segments: PathLike | None = None,
    label: str | Sequence[str] | None = None,
    force: bool = False,
    jobs: int | None = None,
) -> Report:
    """Fit a model and write it to `output`.

    Args:
        data: A file from `align`, or speakers' directories of audio or features with the target's last. One directory
            or recording alone gives a model that converts any speaker to that voice.
        output: The model file to write.
        backend: The back-end's name, which overrides the one in `config`.
        config: As for `align`.
        ids: As for `align`.
        speaker: As for `align`.
        pairs: As for `align`.
        unpaired: As for `align`.
        segments: As for `align`.
        label: As for `align`.
        force: Whether to replace a file that is not a model.
        jobs: The number of cores to use. By default, all.
    """
    settings = load_config(merge_settings(read_settings(config), {"backend": backend} if backend else {}))
    input_paths = normalise_paths(data)
    workers = Workers(jobs)
    report = Report()
    check_overwrite("model", [Path(output)], inputs=input_paths, force=force)
    with buffer_pipes(input_paths, report) as paths, use_thread_count(workers.count):
        if len(paths) == 1 and _is_alignment(paths[0]):
            corpus = _load_alignment(paths[0], ids)
            _reject_conflicting_settings(corpus, settings, str(paths[0]))
            if pairs is not None or speaker or segments or label or (unpaired and not corpus.unpaired):
                raise UsageError(
                    f"{paths[0]} is aligned already; give --pairs, --speaker, --segments or --unpaired "
                    "to `vctool align`"
                )
        else:
            selection = Selection(ids, pairs, unpaired, speaker, None if segments is None else Path(segments), label)
            corpus = build_alignment(paths, Path(output), settings, selection, workers, report)
        model = train_model(corpus, settings)
    quality = model.estimate_quality()
    archive.save(Path(output), "model", model)
    log.info("%s: %s", model.backend, model.parameters.describe())
    if stored_speech := model.describe_stored_speech():
        log.info("the model holds %s: share it as you would their recordings", stored_speech)
    if model.training.converted_mcd_db is not None:
        log.info("%s", model.training.describe_error())
    log.log(logging.WARNING if quality.is_poor else logging.INFO, "%s", quality.text)
    if quality.advice:
        log.info("%s", quality.advice)
    return Report(written=1, failures=report.failures)


def train_on_reference(path: Path, config: Settings, jobs: int | None, report: Report) -> Model:
    """Return a model of the one speaker in the recording or directory `path`. Unreadable files go into `report`."""
    settings = load_config(config)
    workers = Workers(jobs)
    with use_thread_count(workers.count):
        corpus = build_alignment([path], None, settings, Selection(), workers, report)
        if corpus.speakers[-1].profile.electrolarynx_f0_hz:
            raise UsageError(f"{path} is electrolarynx speech; give a model, or a recording of a natural voice")
        model = train_model(corpus, settings)
    if (quality := model.estimate_quality()).is_poor:
        log.warning("%s: %s", path, quality.text)
    return model


def _is_alignment(path: Path) -> bool:
    """Any `.npz` file besides features counts, so that loading it reports its actual kind."""
    kind = read_declared_provenance(path).kind
    return kind == "alignment" or (path.suffix.lower() == ".npz" and kind != "features" and not path.is_dir())


def _reject_conflicting_settings(corpus: ParallelCorpus, config: Config, name: str) -> None:
    """Raise UsageError if `config` contradicts the settings that the alignment file `name` was made with."""
    require_matching_settings("analysis", config.analysis, corpus.analysis, name)
    require_matching_settings("alignment", config.alignment, corpus.settings or config.alignment, name)
    overrides = resolve_profile_overrides(
        config, [(speaker.name, None) for speaker in corpus.speakers], corpus.other_speakers
    )
    for speaker, speaker_overrides in zip(corpus.speakers, overrides, strict=True):
        if (
            replace(override_profile(speaker.profile, speaker_overrides), given=speaker.profile.given)
            != speaker.profile
        ):
            raise UsageError(
                f"{name}: {speaker.name} is aligned with {speaker.profile}; change that in `vctool extract`"
            )


def _load_alignment(path: Path, ids: Sequence[str] | None) -> ParallelCorpus:
    corpus = archive.load(path, "alignment", ParallelCorpus)
    selected_indices = select_groups(
        [
            [Recording(path, name) for name in (item.name, item.name.rpartition(PART_SEPARATOR)[0])]
            for item in corpus.sentences
        ],
        ids,
    )
    corpus.sentences = [corpus.sentences[index] for index in selected_indices]
    corpus.seconds = compute_speech_seconds(corpus.sentences)
    for source in corpus.sources:
        if not corpus.get_pairs(source):
            raise UsageError(f"{path}: {corpus.speakers[source].name} has none of the utterances in --ids")
    return corpus
