"""The `extract` stage: audio to cached features."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from vctool.batch.extraction import Extraction, run_extractions
from vctool.batch.pipes import buffer_pipes
from vctool.batch.profile_estimation import (
    PROFILE_NAME,
    ProfileLocation,
    estimate_profiles,
    report_profile_failures,
    resolve_profile,
)
from vctool.batch.report import PathLike, Report, normalise_paths, select_shard
from vctool.batch.workers import Workers
from vctool.config.loader import Settings, load_config
from vctool.corpus.discovery import Recording, filter_by_ids, find_recordings, list_audio_files, require_distinct
from vctool.corpus.speaker_names import get_recording_speaker, resolve_profile_overrides
from vctool.corpus.speaker_selection import SpeakerNames, filter_by_speaker, list_speakers
from vctool.errors import VctoolError
from vctool.runtime.atomic_files import is_file, is_stream
from vctool.speakers.profile import choose_analysis
from vctool.storage.kaldi import Utterance
from vctool.storage.kaldi_writing import TableWriter
from vctool.storage.provenance import check_overwrite


def extract(
    audio: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    config: Settings = None,
    ids: Sequence[str] | None = None,
    speaker: SpeakerNames = None,
    root: PathLike | None = None,
    new_profile: bool = False,
    shard: tuple[int, int] | None = None,
    force: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    """Analyse audio into `output`/<relative path>.npz, skipping the files that are up to date.

    Each directory is one speaker, unless `utt2spk` names several. A speaker's profile is estimated once, and stored
    beside their features.

    Args:
        audio: Audio files and directories.
        output: A directory, or one `.npz` file for one recording.
        config: Nested settings, or the path of a YAML file.
        ids: The names of the utterances to use. By default, all.
        speaker: The speaker or speakers to use from `utt2spk`. By default, all.
        root: The directory that output paths are relative to.
        new_profile: Whether to estimate each profile again.
        shard: (i, n), to process only the ith of n subsets, counting from 1.
        force: Whether to replace files that are not extracted features.
        jobs: The number of cores to use. By default, all.
        scheduler: The address of a Dask cluster, whose workers must see the files at the same paths.
    """
    settings = load_config(config)
    input_paths = normalise_paths(audio)
    workers = Workers(jobs, scheduler)
    report = Report()
    has_piped_input = any(map(is_stream, input_paths))
    output = Path(output)
    if has_piped_input or is_stream(output):
        workers = Workers(jobs)  # a cluster cannot see this process's pipes
    elif scheduler:  # its workers have their own working directories
        input_paths = [path.absolute() for path in input_paths]
        output = output.absolute()
    with buffer_pipes(input_paths, report) as paths, tempfile.TemporaryDirectory() as temporary_directory:
        all_recordings = find_recordings(paths, root=None if root is None else Path(root))
        if workers.scheduler:
            all_recordings = [replace(recording, path=recording.path.absolute()) for recording in all_recordings]
        recordings = filter_by_ids(
            [recording for recording in filter_by_speaker(all_recordings, speaker) if not recording.is_features], ids
        )
        if not recordings:
            raise VctoolError(f"{paths[0]}: no audio to analyse" if paths else "no audio to analyse")
        require_distinct(recordings)
        is_single_output = (
            len(paths) == len(recordings) == 1
            and not paths[0].is_dir()
            and (output.suffix == ".npz" or is_stream(output))
        )
        output_paths = {
            recording: output if is_single_output else output / f"{recording.name}.npz" for recording in recordings
        }
        check_overwrite(
            "features", output_paths.values(), inputs=[recording.path for recording in all_recordings], force=force
        )
        # Kaldi tables preserve the speaker labels for `train`.
        labelled_recordings = [recording for recording in recordings if recording.known_speaker]
        table_writer = (
            TableWriter(output, ".npz", False, [], force) if labelled_recordings and not is_single_output else None
        )
        if table_writer:
            table_writer.check_output()

        recordings_by_profile: dict[ProfileLocation, list[Recording]] = {}
        for recording, path in output_paths.items():
            profile_directory = Path(temporary_directory) if has_piped_input or is_stream(path) else path.parent
            recordings_by_profile.setdefault(_get_profile_location(profile_directory, recording), []).append(recording)
        names = [get_recording_speaker(group[0]) for group in recordings_by_profile.values()]
        overrides = resolve_profile_overrides(settings, names, list_speakers(all_recordings))
        estimates = estimate_profiles(
            {location: _list_profile_recordings(group) for location, group in recordings_by_profile.items()},
            workers,
            renew=new_profile,
        )

        shard_recordings = set(select_shard(recordings, shard))
        extractions = []
        for (location, group), (name, _), speaker_overrides in zip(
            recordings_by_profile.items(), names, overrides, strict=True
        ):
            group = [recording for recording in group if recording in shard_recordings]
            estimate = estimates[location]
            if isinstance(estimate, VctoolError):
                report_profile_failures(group, estimate, report)
                continue
            analysis = choose_analysis(settings.analysis, estimate.sample_rate)
            profile = resolve_profile(name, estimate, speaker_overrides, analysis)
            extractions += [Extraction(recording, output_paths[recording], analysis, profile) for recording in group]
        run_extractions(extractions, workers, report)
        if table_writer:
            utterances = [
                Utterance(recording.name, output_paths[recording], None, recording.speaker, None)
                for recording in labelled_recordings
            ]
            table_writer.write_tables(utterances, "features", failed_ids=())
    return report


def _get_profile_location(feature_directory: Path, recording: Recording) -> ProfileLocation:
    """The key is the speaker in `utt2spk`, or else the audio's relative path, which survives moving both together."""
    if recording.known_speaker:
        return ProfileLocation(feature_directory / PROFILE_NAME, f"utt2spk:{recording.known_speaker}")
    start = feature_directory.resolve()
    audio_directory = recording.path.parent.resolve()
    return ProfileLocation(
        feature_directory / PROFILE_NAME,
        os.path.relpath(audio_directory, start) if start.drive == audio_directory.drive else str(audio_directory),
    )


def _list_profile_recordings(recordings: list[Recording]) -> Sequence[Recording]:
    """A file given by name uses its whole directory's profile, so that per-file make rules agree in any order."""
    first = recordings[0]
    paths = list_audio_files(first.path.parent) if first.is_explicit_path and is_file(first.path) else []
    return [Recording(path, path.stem) for path in paths] or recordings
