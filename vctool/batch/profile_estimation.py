"""Estimating a speaker's sample rate and profile from a sample of their recordings, and storing the result."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from vctool.arrays import select_even_indices
from vctool.audio.waveform import Audio
from vctool.batch.report import Report
from vctool.batch.workers import Workers, capture_error
from vctool.config.schema import ProfileConfig
from vctool.corpus.discovery import Recording
from vctool.errors import VctoolError
from vctool.features.types import Analysis, Profile
from vctool.speakers.profile import find_profile, override_profile, select_corpus_rate
from vctool.storage import archive
from vctool.storage.cache import Cache

log = logging.getLogger(__name__)
PROFILE_NAME = ".profile.npz"
MAX_SAMPLED_FILE_COUNT = 12
MAX_SAMPLED_SECONDS = 120


@dataclass
class ProfileEstimate:
    """A speaker's analysis sample rate in Hz, and their profile before any overrides."""

    sample_rate: int
    profile: Profile


@dataclass
class Profiles:
    """The content of a profile file: an estimate for each `ProfileLocation.key`."""

    estimates: dict[str, ProfileEstimate]


@dataclass(frozen=True)
class ProfileLocation:
    """The profile file that stores an estimate, and the estimate's key in it."""

    file: Path
    key: str = ""

    def load_estimates(self) -> dict[str, ProfileEstimate]:
        with suppress(VctoolError):
            return archive.load(self.file, "profile", Profiles).estimates
        return {}

    def store_estimate(self, estimate: ProfileEstimate) -> None:
        archive.save(self.file, "profile", Profiles(self.load_estimates() | {self.key: estimate}))


class CachedProfileLocation(ProfileLocation):
    """A location in the cache, where a failed write costs only the time to estimate again."""

    def store_estimate(self, estimate: ProfileEstimate) -> None:
        Cache().store_entry(self.file, "profile", Profiles({self.key: estimate}))


def sample_recordings(recordings: Sequence[Recording]) -> list[Recording]:
    """Return up to MAX_SAMPLED_FILE_COUNT evenly spaced recordings."""
    return [recordings[index] for index in select_even_indices(len(recordings), MAX_SAMPLED_FILE_COUNT)]


def _estimate_profile(recordings: Sequence[Recording]) -> ProfileEstimate:
    seconds = MAX_SAMPLED_SECONDS / min(len(recordings), MAX_SAMPLED_FILE_COUNT)
    for candidates in (sample_recordings(recordings), recordings):
        results = (
            capture_error(lambda recording: recording.read_audio(seconds), recording) for recording in candidates
        )
        if clips := list(islice((audio for audio in results if isinstance(audio, Audio)), MAX_SAMPLED_FILE_COUNT)):
            return ProfileEstimate(select_corpus_rate([audio.rate for audio in clips]), find_profile(clips))
    raise VctoolError("no recording of this speaker can be read")


def estimate_profiles(
    speakers: Mapping[ProfileLocation, Sequence[Recording]], workers: Workers, *, renew: bool = False
) -> dict[ProfileLocation, ProfileEstimate | VctoolError]:
    """Return the estimate at each location. If it is missing, or with `renew`, it is computed and stored there."""
    estimates: dict[ProfileLocation, ProfileEstimate | VctoolError] = {
        location: estimate
        for location in speakers
        if not renew and (estimate := location.load_estimates().get(location.key))
    }
    for location, result in workers.map(
        _estimate_profile, [item for item in speakers.items() if item[0] not in estimates]
    ):
        if isinstance(result, ProfileEstimate):
            location.store_estimate(result)
        estimates[location] = result
    return estimates


def report_profile_failures(recordings: Iterable[Recording], error: VctoolError, report: Report) -> None:
    """Add a failure for each recording: its own read error if it has one, and otherwise `error`."""
    for recording in recordings:
        read_result = capture_error(Recording.read_audio, recording)
        report.add_failure(recording.location, read_result if isinstance(read_result, VctoolError) else error)


def resolve_profile(name: str, estimate: ProfileEstimate, overrides: ProfileConfig, analysis: Analysis) -> Profile:
    """Return the estimated profile of the speaker `name` with `overrides` applied, and log it."""
    profile = override_profile(estimate.profile, overrides)
    log.info("%s: %s; analysed at %d Hz", name, profile, analysis.sample_rate)
    return profile
