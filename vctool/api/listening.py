"""Building a listening test from directories of audio, and reading its results."""

import json
import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from vctool.arrays import select_even_indices
from vctool.audio.waveform import normalise_level
from vctool.batch.inputs import read_excerpt
from vctool.batch.report import PathLike, normalise_paths, show_progress
from vctool.corpus.discovery import Recording, filter_by_ids, find_recordings, pair_by_name
from vctool.corpus.speaker_names import derive_speaker_names
from vctool.corpus.speaker_selection import (
    SpeakerNames,
    normalise_speaker_names,
    prefer_speaker,
    require_speakers,
    select_one_speaker,
)
from vctool.errors import UsageError, VctoolError, format_names
from vctool.evaluation import render_template
from vctool.evaluation.listening import KINDS, AnswerKey, ListenerResults, aggregate_responses, design_trials
from vctool.runtime.atomic_files import write_text
from vctool.storage.audio_writing import write_audio
from vctool.storage.fingerprints import compute_fingerprint
from vctool.storage.provenance import OutputProvenance, check_overwrite, write_page

log = logging.getLogger(__name__)
MAX_TRIAL_COUNT = 2000
JSON_LIMIT_BYTES = 2**22
DESIGN_SALT = "0.1.0"  # never changes, so that every release builds the same test from the same clips
CLIP_PROVENANCE = OutputProvenance("listening clip", "0" * 32)


def _find_inputs(
    system_paths: list[Path],
    source: PathLike | None,
    target: PathLike | None,
    speaker: SpeakerNames,
    ids: Sequence[str] | None,
) -> list[list[Recording]]:
    """Each system's recordings, and then those of `source` and `target` if they are given."""
    names = normalise_speaker_names(speaker)
    if len(names) > 1 + (target is not None):
        raise UsageError(f"--speaker: expected the source's name and then the target's, but got {format_names(names)}")
    target_name = names[-1] if names and target is not None else None
    source_name = names[0] if len(names) > (target is not None) else None
    speaker_paths = [
        (Path(path), name) for path, name in ((source, source_name), (target, target_name)) if path is not None
    ]
    recordings_by_path = {
        path: find_recordings([path], outputs=True) for path in [*system_paths, *(path for path, _ in speaker_paths)]
    }
    require_speakers(names, (item for recordings in recordings_by_path.values() for item in recordings))
    systems = [prefer_speaker(recordings_by_path[directory], source_name) for directory in system_paths]
    return systems + [select_one_speaker(path, recordings_by_path[path], name, ids) for path, name in speaker_paths]


def _select_shared_sentences(
    system_paths: list[Path], recordings: list[list[Recording]], ids: Sequence[str] | None, max_count: int
) -> tuple[list[str], list[list[Recording]]]:
    """Return the names of sentences that all directories have, and each one's recordings of them."""
    first = recordings[0]
    partners = [pair_by_name(first, items) for items in recordings]
    shared = [item for item in filter_by_ids(first, ids) if all(item in pairs for pairs in partners)]
    if not shared:
        raise VctoolError(f"no sentence is in all of {', '.join(map(str, system_paths))}")
    selected = [shared[index] for index in select_even_indices(len(shared), max_count)]
    log.info("using %d of the %d sentences that every directory has", len(selected), len(shared))
    return [item.name for item in selected], [[pairs[item] for item in selected] for pairs in partners]


def _read_json[T](path: Path, schema: type[T], description: str) -> T:
    if path.stat().st_size > JSON_LIMIT_BYTES:
        raise VctoolError(f"{path}: too large to be {description}")
    try:
        return msgspec.convert(json.loads(path.read_bytes()), schema)
    except (ValueError, RecursionError) as error:
        raise VctoolError(f"{path}: not {description} ({error})") from error


def _contains_key(path: Path, key: AnswerKey) -> bool:
    """Whether the file is that key, or empty."""
    with suppress(VctoolError):
        return not path.stat().st_size or _read_json(path, AnswerKey, "a key") == key
    return False


def listening_test(
    systems: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    kinds: Sequence[str] = (),
    source: PathLike | None = None,
    target: PathLike | None = None,
    ids: Sequence[str] | None = None,
    speaker: SpeakerNames = None,
    sentences: int = 10,
    force: bool = False,
) -> Path:
    """Write a page to the directory `output`, and return the path of its key, which is kept beside that directory.

    `kinds` are naturalness, intelligibility, similarity (which needs `target`) and abx (and `source` too).
    By default they are naturalness and whichever of the last two the directories allow. Only `force` writes over
    another test, or into a directory of other files. `speaker` is as for `evaluate`.
    """
    system_paths = normalise_paths(systems)
    speaker_paths = [Path(path) for path in (source, target) if path is not None]
    default_kinds = ["naturalness", *["similarity"] * (target is not None), *["abx"] * (len(speaker_paths) == 2)]
    kinds = list(dict.fromkeys(kinds or default_kinds))
    if unsupported_kinds := [kind for kind in kinds if kind not in [*default_kinds, "intelligibility"]]:
        raise UsageError(
            f"--kind {unsupported_kinds[0]}: similarity needs --target, and abx needs --source and --target"
        )
    recordings = _find_inputs(system_paths, source, target, speaker, ids)
    names, files = _select_shared_sentences([*system_paths, *speaker_paths], recordings, ids, sentences)
    if len(names) < 2 and (paired_kinds := [kind for kind in kinds if kind in ("similarity", "abx")]):
        raise UsageError(
            f"--kind {paired_kinds[0]} compares clips of different sentences, so it needs at least two; "
            "add a sentence, or use --kind naturalness"
        )
    if len(names) * len(system_paths) * len(kinds) > MAX_TRIAL_COUNT:
        raise UsageError(f"more than {MAX_TRIAL_COUNT} trials; lower --sentences")

    labels = derive_speaker_names(system_paths)
    digests = [[item.compute_digest() for item in items] for items in files]
    seed = compute_fingerprint(DESIGN_SALT, [labels, names, kinds, digests])
    rng = random.Random(seed)
    trials = design_trials(
        dict(zip(labels, files, strict=False)), names, (files[-len(speaker_paths)], files[-1]), kinds, rng
    )
    key = AnswerKey(rng.randbytes(8).hex(), {rng.randbytes(6).hex(): trial_key for trial_key, _ in trials})
    directory = Path(output).resolve()
    key_path = directory.with_name(f"{directory.name}.key.json")
    if not force and not (_contains_key(key_path, key) if key_path.exists() else not any(directory.glob("*"))):
        raise VctoolError(
            f"{key_path if key_path.exists() else output}: it holds another test or other files, which would be lost; "
            "choose a new directory, or add --force"
        )
    page_path = directory / "index.html"
    check_overwrite("listening page", [page_path], inputs=[], force=force)
    aliases = [{rng.randbytes(6).hex(): clip for clip in clips} for _, clips in trials]
    clip_paths = {alias: directory / "audio" / f"{alias}.wav" for clips in aliases for alias in clips}
    check_overwrite(CLIP_PROVENANCE.kind, clip_paths.values(), inputs=[], force=force)

    clip_audio = {item: normalise_level(read_excerpt(item)) for items in files for item in items}
    write_text(key_path, json.dumps(msgspec.to_builtins(key), indent=2))
    page_trials = []
    for (trial, trial_key), clips in show_progress(zip(key.trials.items(), aliases, strict=True), len(trials), "write"):
        page_trials.append({"id": trial, "kind": trial_key.kind, "clips": list(clips)})
        for alias, clip in clips.items():
            write_audio(
                clip_paths[alias], [clip_audio[clip].samples], clip_audio[clip].rate, provenance=CLIP_PROVENANCE
            )
    test = {
        "id": key.test,
        "blocks": kinds,
        "kinds": {kind: asdict(KINDS[kind]) for kind in kinds},
        "trials": page_trials,
    }
    write_page(page_path, "listening page", render_template("listening.html", test=test))
    log.info("%d trials. Give listeners %s, and keep %s to yourself", len(trials), output, key_path.name)
    return key_path


def listening_results(key: PathLike, results: PathLike | Iterable[PathLike]) -> list[dict[str, Any]]:
    """Return mean scores and ABX rates with 95% intervals, from listeners' files or directories of them."""
    answer_key = _read_json(Path(key), AnswerKey, "a listening test's key")
    paths = [
        file
        for path in normalise_paths(results)
        for file in (sorted(path.glob("[!.]*.json")) if path.is_dir() else [path])
    ]
    sittings: dict[str, ListenerResults] = {}
    for path in (path for path in paths if not path.samefile(key)):
        sitting = _read_json(path, ListenerResults, "a listener's results")
        if sitting.test != answer_key.test:
            raise VctoolError(f"{path}: these are answers to another test than {key}")
        for trial, choice in sitting.answers.items():
            if trial not in answer_key.trials or not 1 <= choice <= len(KINDS[answer_key.trials[trial].kind].choices):
                raise VctoolError(f"{path}: {choice} is no answer to trial {trial}")
        if other := sittings.get(sitting.sitting):
            log.warning("%s: %s saved more than once; only the latest counts", path, sitting.listener)
            ranks = [(item.revision, len(item.answers)) for item in (sitting, other)]
            if ranks[0] == ranks[1] and sitting.answers != other.answers:
                raise VctoolError(f"{path}: nothing tells which of {sitting.listener}'s saves is later; remove one")
            sitting = sitting if ranks[0] > ranks[1] else other
        sittings[sitting.sitting] = sitting
    for listener_key, count in Counter(item.listener_key for item in sittings.values()).items():
        if count > 1:
            log.warning(
                "%d sittings have the name %s; they count as one listener, with all their answers", count, listener_key
            )
    if not sittings:
        raise VctoolError("no listeners' results in the files given")
    return aggregate_responses(answer_key, list(sittings.values()))
