"""Selecting the training recordings, and pairing those that are utterances of the same sentence."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vctool.alignment.verification import verify_pairs
from vctool.config.schema import Config
from vctool.corpus.discovery import Recording, filter_by_ids, pair_by_name, select_groups
from vctool.corpus.speaker_selection import SpeakerNames
from vctool.errors import UsageError, VctoolError, format_names
from vctool.features.types import Features
from vctool.storage.audio_spans import TimeSpan
from vctool.storage.speaker_segments import read_selected_ranges

log = logging.getLogger(__name__)
UNPAIRED_HINT = "or, if the speakers read different text, give the target's directory alone or use --unpaired"
MIN_RANGE_SECONDS = 0.3
RecordingPairs = dict[Recording, Recording]
FeaturesByRecording = dict[Recording, Features]


@dataclass
class Selection:
    """Which of the speakers' recordings to use, and how they pair. The fields are as for `vctool.align`."""

    ids: Sequence[str] | None = None
    pairs: Sequence[tuple[str, str]] | None = None
    unpaired: bool = False
    speaker: SpeakerNames = None
    segments: Path | None = None
    label: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.label and self.segments is None:
            raise UsageError("--label needs --segments")

    def select_ranges(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Return a recording for each range of `segments` that has `label`, or `recordings` if there is no file."""
        if self.segments is None:
            return list(recordings)
        if unsupported := [str(item) for item in recordings if item.is_features or item.span]:
            raise UsageError(f"--segments needs whole audio files, not features or Kaldi segments: {unsupported[0]}")
        ranges = read_selected_ranges(self.segments, self.label, [item.name for item in recordings])
        if missing := [str(item) for item in recordings if item.name not in ranges]:
            log.warning("%s has no ranges for %s; excluded", self.segments, format_names(missing, 3))
        parts = [
            replace(item.name_part(start), span=TimeSpan(start, end))
            for item in recordings
            for start, end in ranges.get(item.name, [])
            if end - start >= MIN_RANGE_SECONDS
        ]
        if not parts:
            raise UsageError(f"{self.segments}: none of the selected ranges lasts {MIN_RANGE_SECONDS} s")
        return parts

    def pair_recordings(
        self,
        speaker_names: tuple[str, str],
        sources: list[Recording],
        targets: list[Recording],
        *,
        reports_unpaired_targets: bool = True,
    ) -> RecordingPairs:
        """Return the selected pairs, and warn about the selected recordings that have no pair."""
        source_name, target_name = speaker_names
        recording_pairs = pair_by_name(sources, targets, self.pairs)
        if not recording_pairs:
            raise VctoolError(
                f"no pairs: no name in {source_name} ({format_names((item.name for item in sources), 3)}) "
                f"matches one in {target_name} ({format_names((item.name for item in targets), 3)}); "
                f"list them with --pairs, {UNPAIRED_HINT}"
            )
        paired_targets = set(recording_pairs.values())
        groups: list[tuple[Recording, ...]] = [*recording_pairs.items()]
        groups += [(item,) for item in sources if item not in recording_pairs] + [
            (item,) for item in targets if reports_unpaired_targets and item not in paired_targets
        ]
        groups = [groups[index] for index in select_groups(groups, self.ids)]
        if unpaired_names := [str(group[0]) for group in groups if len(group) == 1]:
            log.warning("%s and %s: no partner for %s", *speaker_names, format_names(unpaired_names))
        if len(unpaired_names) == len(groups):
            raise VctoolError(
                f"no pairs: none of the ids is in both {source_name} and {target_name}; change them, {UNPAIRED_HINT}"
            )
        return {group[0]: group[1] for group in groups if len(group) == 2}

    def select_unpaired_recordings(
        self, recordings_by_speaker: dict[str, list[Recording]]
    ) -> dict[str, list[Recording]]:
        """Return each speaker's recordings that `ids` selects. Every speaker must have some."""
        if self.pairs is not None:
            raise UsageError("--pairs and --unpaired contradict each other")
        selected = set(filter_by_ids([item for items in recordings_by_speaker.values() for item in items], self.ids))
        selected_by_speaker = {
            name: [item for item in items if item in selected] for name, items in recordings_by_speaker.items()
        }
        if missing := [name for name, items in selected_by_speaker.items() if not items]:
            raise VctoolError(f"none of the ids names a recording of {format_names(missing)}")
        return selected_by_speaker


def filter_valid_pairs(
    recording_pairs: RecordingPairs, sources: FeaturesByRecording, targets: FeaturesByRecording, config: Config
) -> RecordingPairs:
    """Return the pairs that have features for both recordings and pass the same-sentence check."""
    recording_pairs = {
        source: target for source, target in recording_pairs.items() if source in sources and target in targets
    }
    if not recording_pairs:
        raise VctoolError("no pairs: no sentence has usable speech from both speakers")
    if not config.alignment.check_pairs:
        return recording_pairs
    match_flags = verify_pairs([(sources[source], targets[target]) for source, target in recording_pairs.items()])
    mismatches = [item for item, is_match in zip(recording_pairs, match_flags, strict=True) if not is_match]
    if 2 * len(mismatches) > len(recording_pairs):
        raise VctoolError(
            f"{mismatches[0].path.parent}: {len(mismatches)} of {len(recording_pairs)} pairs "
            f"do not seem to be the same sentence ({format_names((item.name for item in mismatches), 5)}); "
            f"match them with --pairs, {UNPAIRED_HINT}; if they are right, --set alignment.check_pairs=false"
        )
    for item in mismatches:
        log.warning("%s and %s do not seem to be the same sentence; excluded", item, recording_pairs.pop(item))
    return recording_pairs
