"""Analysing recordings into feature files, unless those are up to date."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vctool.batch.report import Report, show_progress
from vctool.batch.workers import Workers, capture_error
from vctool.corpus.discovery import Recording
from vctool.features.analysis import analyse_long_audio
from vctool.features.types import Analysis, Features, Profile
from vctool.runtime.atomic_files import update_mtime
from vctool.storage import archive
from vctool.storage.fingerprints import make_stamp
from vctool.storage.provenance import read_provenance

log = logging.getLogger(__name__)


@dataclass
class Extraction:
    """One recording to analyse into `output`."""

    recording: Recording
    output: Path
    analysis: Analysis
    profile: Profile

    def compute_stamp(self) -> str:
        """Return the fingerprint of the recording, the settings and the code."""
        return make_stamp(self.recording.compute_digest(), self.analysis, self.profile)

    def is_up_to_date(self) -> bool:
        """Return whether `output` is complete and has the current stamp."""
        provenance = read_provenance(self.output)
        return (
            provenance.kind == "features"
            and provenance.stamp == self.compute_stamp()
            and archive.is_intact(self.output, "features")
        )

    def compute_features(self) -> Features:
        return analyse_long_audio(self.recording.read_audio(), self.analysis, self.profile)

    def write_features(self) -> None:
        stamp = self.compute_stamp()
        archive.save(self.output, "features", self.compute_features(), stamp)


def run_extractions(extractions: Sequence[Extraction], workers: Workers, report: Report) -> None:
    """Write each feature file that is missing or out of date, and count the outcomes in `report`."""

    def iterate_outdated() -> Iterable[tuple[Path, Extraction]]:
        for extraction in show_progress(extractions, len(extractions), "extract"):
            if capture_error(Extraction.is_up_to_date, extraction) is True:
                update_mtime(extraction.output, [extraction.recording.path])
                report.up_to_date += 1
            else:
                yield extraction.recording.location, extraction

    for path, error in workers.map(Extraction.write_features, iterate_outdated()):
        if error:
            report.add_failure(path, error)
        else:
            log.debug("analysed %s", path)
            report.written += 1
