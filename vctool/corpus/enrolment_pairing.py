"""Pairing a new speaker's recordings with a model's enrolment utterances, whose names are stored as digests."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from vctool.corpus.discovery import Recording, normalise_name
from vctool.corpus.pairing import FeaturesByRecording, RecordingPairs, Selection
from vctool.errors import VctoolError, format_names
from vctool.features.types import Features
from vctool.storage.name_digests import digest_name


def _index_suffixes(names: Iterable[str]) -> dict[str, str]:
    """Return every suffix of each name, with and without its extension, by digest."""
    keys = [normalise_name(name).replace("\\", "/") for name in names]
    keys += [key.rpartition(".")[0] for key in keys]
    return {digest_name(key[offset:]): key[offset:] for key in keys for offset in range(len(key))}


def pair_with_enrolment_utterances(
    speaker_name: str,
    recordings: list[Recording],
    enrolment_utterances: Sequence[tuple[list[str], Features]],
    model_path: Path,
    selection: Selection,
) -> tuple[RecordingPairs, FeaturesByRecording]:
    """Return each selected recording's enrolment utterance, and those utterances' features.

    `enrolment_utterances` has each one's name digests and features. Names are recovered from those in
    `selection.pairs` or else in `recordings`, and then pair by the usual rules.
    """
    names = [item.name for item in recordings] if selection.pairs is None else [pair[1] for pair in selection.pairs]
    suffixes = _index_suffixes(names)
    features_by_recording: FeaturesByRecording = {}
    names_by_digest: dict[str, str] = {}
    for digests, features in enrolment_utterances:
        name = next((suffixes[digest] for digest in digests if digest in suffixes), None)
        if name is None and len(enrolment_utterances) == 1 and recordings[0].is_explicit_path:
            name = recordings[0].name
        if name is not None:
            features_by_recording[Recording(model_path, name)] = features
            names_by_digest |= dict.fromkeys(digests, name)
    if not features_by_recording:
        raise VctoolError(
            f"no pairs: {model_path} was trained on none of {format_names(names, 3)}; "
            "name the recordings as the training recordings were named, or list both names with --pairs"
        )

    def resolve_id(identifier: str) -> str:
        """An id may be the training recording's name, with a prefix that the recovered name lacks."""
        variants = identifier, identifier.rpartition(".")[0]
        return next(filter(None, (names_by_digest.get(digest_name(variant)) for variant in variants)), identifier)

    selection = replace(selection, ids=selection.ids and [resolve_id(identifier) for identifier in selection.ids])
    speaker_names = speaker_name, "the model's sentences"
    return selection.pair_recordings(
        speaker_names, recordings, list(features_by_recording), reports_unpaired_targets=False
    ), features_by_recording
