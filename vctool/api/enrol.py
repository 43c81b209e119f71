"""`enrol`: adding a speaker to a trained GP-LVM, from a few of its training sentences."""

import logging
from collections.abc import Sequence
from pathlib import Path

from vctool.alignment.parallel_corpus import ParallelCorpus, compute_speech_seconds
from vctool.backends.base import SupportsEnrolment
from vctool.batch.corpus_loading import SpeakerFiles, load_speakers, select_frame_selector
from vctool.batch.report import PathLike, Report
from vctool.batch.workers import Workers
from vctool.config.loader import Settings, load_config, require_matching_settings
from vctool.conversion.model import load_model
from vctool.corpus.builder import align_utterances, select_usable_speech
from vctool.corpus.enrolment_pairing import pair_with_enrolment_utterances
from vctool.corpus.pairing import Selection
from vctool.corpus.speaker_names import resolve_profile_overrides
from vctool.corpus.speaker_selection import find_speaker_inputs
from vctool.errors import UsageError
from vctool.runtime.threads import use_thread_count
from vctool.storage import archive
from vctool.storage.provenance import check_overwrite
from vctool.training.enrolment import enrol_speaker

log = logging.getLogger(__name__)


def enrol(
    model: PathLike,
    folder: PathLike,
    output: PathLike,
    *,
    config: Settings = None,
    ids: Sequence[str] | None = None,
    pairs: Sequence[tuple[str, str]] | None = None,
    speaker: str | None = None,
    force: bool = False,
    jobs: int | None = None,
) -> Report:
    """Add a speaker to a gplvm model, and write the new model to `output`.

    Args:
        model: The model file.
        folder: The new speaker's directory, which names them. Its files pair by name with the training sentences.
        output: The model file to write.
        config: As for `align`.
        ids: As for `align`.
        pairs: As for `align`.
        speaker: The speaker to use from a Kaldi data directory that has several. It is then their name.
        force: Whether to replace a file that is not a model.
        jobs: The number of cores to use. By default, all.
    """
    loaded_model = load_model(Path(model))
    settings = load_config(config)
    workers = Workers(jobs)
    report = Report()
    (speaker_input,) = find_speaker_inputs([Path(folder)], speaker, ids)
    name = speaker_input.name
    recordings = speaker_input.recordings
    check_overwrite("model", [Path(output)], inputs=[Path(model), *(item.path for item in recordings)], force=force)
    if not isinstance(loaded_model.parameters, SupportsEnrolment):
        raise UsageError(f"{model}: only a model trained with --backend gplvm can take a new speaker")
    if name in (existing_names := [item.name for item in loaded_model.speakers]):
        raise UsageError(f"{model} already has a speaker {name}; rename the directory")
    require_matching_settings("analysis", settings.analysis, loaded_model.analysis, str(model))
    other_names = [*existing_names, *loaded_model.training.settings["speakers"], *speaker_input.available_speakers]
    (overrides,) = resolve_profile_overrides(settings, [(name, Path(folder))], other_names)

    paired_recordings, enrolment_utterances = pair_with_enrolment_utterances(
        name, recordings, loaded_model.parameters.get_enrolment_utterances(), Path(model), Selection(ids, pairs)
    )
    with use_thread_count(workers.count):
        speaker_files = SpeakerFiles(name, list(paired_recordings), overrides)
        new_speaker, features_by_recording = select_usable_speech(
            name, load_speakers([speaker_files], settings, workers, report, loaded_model.analysis)[name]
        )
        speakers = [new_speaker, loaded_model.speakers[loaded_model.target_index]]
        utterances = align_utterances(
            [(paired_recordings, features_by_recording, select_frame_selector(*speakers))],
            enrolment_utterances,
            settings,
        )
        enrolled_model = enrol_speaker(
            loaded_model,
            ParallelCorpus(loaded_model.analysis, speakers, utterances, compute_speech_seconds(utterances)),
        )
    archive.save(Path(output), "model", enrolled_model)
    log.info("enrolled %s from %d sentences", name, len(utterances))
    return Report(written=1, failures=report.failures)
