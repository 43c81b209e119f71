"""The `align` stage: speakers' features to one file of time-aligned frames."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from vctool.batch.corpus_loading import build_alignment
from vctool.batch.pipes import buffer_pipes
from vctool.batch.report import PathLike, Report, normalise_paths
from vctool.batch.workers import Workers
from vctool.config.loader import Settings, load_config
from vctool.corpus.pairing import Selection
from vctool.corpus.speaker_selection import SpeakerNames
from vctool.runtime.threads import use_thread_count
from vctool.storage import archive
from vctool.storage.provenance import check_overwrite


def align(
    folders: Iterable[PathLike],
    output: PathLike,
    *,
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
    """Align each source speaker's utterances to the target's, and write the alignment file `output`.

    Args:
        folders: Each speaker's directory of audio or features, with the target's last.
        output: The `.npz` file to write.
        config: Nested settings, or the path of a YAML file.
        ids: The names of the utterances to use. By default, all.
        speaker: The speaker to use from each Kaldi data directory that has several, in order. One directory may
            supply them all.
        pairs: (source name, target name) pairs. By default, utterances are paired by name.
        unpaired: Whether the speakers read different text.
        segments: An RTTM, Audacity label or TextGrid file, or a directory of them, that selects the target's speech.
        label: The label or labels of the ranges in `segments` to use.
        force: Whether to replace a file that is not an alignment.
        jobs: The number of cores to use. By default, all.
    """
    settings = load_config(config)
    workers = Workers(jobs)
    report = Report()
    input_paths = normalise_paths(folders)
    check_overwrite("alignment", [Path(output)], inputs=input_paths, force=force)
    with buffer_pipes(input_paths, report) as paths, use_thread_count(workers.count):
        selection = Selection(ids, pairs, unpaired, speaker, None if segments is None else Path(segments), label)
        corpus = build_alignment(paths, Path(output), settings, selection, workers, report)
    archive.save(Path(output), "alignment", corpus)
    return Report(written=1, failures=report.failures)
