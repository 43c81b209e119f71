"""Applying a `SegmentProcessor` to many recordings, and writing the outputs.

This process reads and writes every file. Workers receive only segments of about 20 seconds, so one long recording
and many short ones use the cores equally well, and memory use is constant.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, groupby, starmap
from operator import itemgetter
from pathlib import Path

from vctool.audio.reader import AUDIO_SUFFIXES, RawFormat, get_display_name
from vctool.batch.inputs import Inputs, OpenedRecording
from vctool.batch.outputs import Destination
from vctool.batch.report import PathLike, Report, normalise_paths, select_shard, show_progress
from vctool.batch.workers import Workers
from vctool.conversion.routing import TrackRouter
from vctool.conversion.tasks import SegmentProcessor, SegmentTask
from vctool.corpus.discovery import Recording, filter_by_ids, find_recordings
from vctool.corpus.speaker_selection import SpeakerNames, filter_by_speaker
from vctool.errors import ClusterError, UsageError, VctoolError, format_names, wrap_error
from vctool.features.segments import Segment, get_log_level
from vctool.runtime.atomic_files import is_file, update_mtime
from vctool.storage.fingerprints import compute_fingerprint, make_stamp
from vctool.storage.kaldi import INVALID_ID_CHARACTER, Utterance, find_table, list_table_paths
from vctool.storage.kaldi_writing import TableWriter
from vctool.storage.provenance import RAW_SUFFIXES, STREAM_STAMP, OutputProvenance, check_overwrite

log = logging.getLogger(__name__)


@dataclass(eq=False)
class OutputJob:
    """One recording and its output file. The last two fields are set before the recording's first task."""

    recording: Recording
    output: Path
    provenance: OutputProvenance
    opened_recording: OpenedRecording = field(init=False)
    router: TrackRouter = field(init=False)


@dataclass
class BatchRunner:
    """The recordings of one command, their auxiliary inputs and their destination."""

    recordings: Sequence[Recording]
    inputs: Inputs
    destination: Destination
    input_tables: list[Path]  # the Kaldi tables among the inputs
    all_recordings: Sequence[Recording]  # before filtering by `ids` and `speaker`

    @classmethod
    def from_paths(
        cls,
        audio: PathLike | Iterable[PathLike],
        output: PathLike,
        *,
        ids: Sequence[str] | None,
        speaker: SpeakerNames,
        id_prefix: str | None,
        root: PathLike | None,
        raw: RawFormat | None = None,
        format: str | None = None,
        encoding: str | None = None,
    ) -> BatchRunner:
        """Find and filter the recordings, and resolve the destination. The arguments are as for `vctool.convert`."""
        paths = normalise_paths(audio)
        suffixes = RAW_SUFFIXES if raw else AUDIO_SUFFIXES
        all_recordings = find_recordings(paths, suffixes=suffixes, root=None if root is None else Path(root))
        recordings = filter_by_ids(filter_by_speaker(all_recordings, speaker), ids)
        destination = Destination.resolve(Path(output), format, encoding, is_single_recording=len(recordings) <= 1)
        if id_prefix is not None and not destination.is_directory:
            raise UsageError(f"{output}: --id-prefix needs a directory as the output")
        if INVALID_ID_CHARACTER.search(id_prefix or ""):
            raise UsageError(f"--id-prefix {id_prefix!r}: an id has no whitespace, /, \\ or :, and no leading . or #")
        if destination.is_directory and (
            id_prefix is not None or any(recording.is_listed or recording.speaker for recording in all_recordings)
        ):
            destination.id_prefix = id_prefix or ""
        input_tables = [path for table in filter(None, map(find_table, paths)) for path in list_table_paths(table)]
        return cls(
            destination.exclude_own_outputs(recordings, paths), Inputs(raw), destination, input_tables, all_recordings
        )

    def _prepare_tables(self, force: bool) -> TableWriter | None:
        destination = self.destination
        if destination.id_prefix is None:
            return None
        has_text = any(recording.text is not None for recording in self.all_recordings)
        writer = TableWriter(destination.path, f".{destination.format}", has_text, self.input_tables, force)
        writer.check_output()
        if writer.has_audio and (destination.format, destination.encoding or "pcm16") != ("wav", "pcm16"):
            log.warning("Kaldi itself reads only 16-bit PCM WAV, not these %s files", destination.format)
        return writer

    def _write_tables(self, writer: TableWriter, kind: str, report: Report) -> None:
        utterances = []
        for recording in [*self.all_recordings, *self.recordings]:  # if two have one id, the selected one is used
            speaker = f"{self.destination.id_prefix}{recording.speaker}" if recording.speaker else None
            path = self.destination.get_output_path(recording)
            utterances.append(
                Utterance(self.destination.get_output_name(recording), path, None, speaker, recording.text)
            )
        failed_recordings = (recording for recording in self.recordings if recording.location in report.failures)
        writer.write_tables(utterances, kind, set(map(self.destination.get_output_name, failed_recordings)))

    def process_recordings(
        self,
        processor: SegmentProcessor,
        kind: str,
        workers: Workers,
        *,
        shard: tuple[int, int] | None,
        force: bool,
        shared_inputs: Sequence[Path] = (),
        matches_loudness: bool = False,
    ) -> Report:
        """Write each output of `kind` that is missing or out of date.

        `shared_inputs` are files that every output depends on, such as the model. With `matches_loudness`, each
        audio output gets the integrated loudness of its input.
        """
        inputs = self.inputs
        destination = self.destination
        report = Report()
        input_recordings = [
            *self.recordings,
            *(recording for group in inputs.auxiliary_groups for recording in group.paired_recordings.values()),
        ]
        recordings = select_shard(self.recordings, shard)
        input_paths = [*shared_inputs, *(recording.path for recording in input_recordings)]
        check_overwrite(kind, map(destination.get_output_path, recordings), inputs=input_paths, force=force)
        table_writer = self._prepare_tables(force)
        settings_stamp = make_stamp(
            processor.fingerprint_inputs,
            list(inputs.parallel_utterances),
            bool(inputs.prosody_references),
            inputs.raw,
            destination.encoding,
        )

        def iterate_tasks(pipe_copies: ExitStack) -> Iterator[tuple[OutputJob, SegmentTask | VctoolError]]:
            for recording in show_progress(recordings, len(recordings), "convert"):
                job = OutputJob(recording, destination.get_output_path(recording), OutputProvenance(kind, STREAM_STAMP))
                try:
                    selection = inputs.get_selection(recording)
                    dependencies = inputs.get_dependencies(recording)
                    dependency_paths = [dependency.path for dependency in dependencies]
                    if all(map(is_file, dependency_paths)):
                        digests = [dependency.compute_digest() for dependency in dependencies]
                        job.provenance = OutputProvenance(kind, compute_fingerprint(settings_stamp, digests, selection))
                        if destination.is_up_to_date(job.output, job.provenance):
                            update_mtime(job.output, [*dependency_paths, *shared_inputs])
                            report.up_to_date += 1
                            continue
                    auxiliary = inputs.read_auxiliary_inputs(recording)
                    job.opened_recording = inputs.open_recording(recording, pipe_copies)
                    job.router = TrackRouter(job.opened_recording.content, selection, matches_loudness)
                    for task in job.router.create_tasks(processor, auxiliary):
                        yield job, task
                except Exception as error:
                    yield job, wrap_error(error)

        names_by_warning: dict[str, dict[str, None]] = defaultdict(dict)  # the values are ordered sets

        def add_warnings(job: OutputJob, warnings: Iterable[str]) -> None:
            for warning in warnings:
                names_by_warning[warning][get_display_name(job.recording.location)] = None

        def unwrap_result(job: OutputJob, result: Segment | VctoolError) -> Segment:
            if isinstance(result, VctoolError):
                raise result
            add_warnings(job, result.notes)
            return result

        with ExitStack() as pipe_copies:
            for job, results in groupby(workers.map(processor.process_task, iterate_tasks(pipe_copies)), itemgetter(0)):
                try:
                    segments = starmap(unwrap_result, results)
                    segments = chain([next(segments)], segments)  # raises if the recording could not be opened
                    destination.write_output(job.output, segments, job.provenance, job.opened_recording, job.router)
                    add_warnings(job, job.router.warnings)
                    log.debug("wrote %s", job.output)
                    report.written += 1
                except ClusterError:
                    raise
                except VctoolError as error:
                    report.add_failure(job.recording.location, error)
        if table_writer:
            self._write_tables(table_writer, kind, report)
        for warning, names in names_by_warning.items():
            log.log(get_log_level(warning), "%s: %s", format_names(names, 3), warning)
        return report
