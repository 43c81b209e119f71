"""Listening tests: their design, and the scores from listeners' answers."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct

from vctool.corpus.discovery import Recording, normalise_name
from vctool.evaluation.significance import compute_half_width, compute_wilson_interval, round_for_json


@dataclass(frozen=True)
class TrialKind:
    question: str
    clips: list[tuple[str, str]]  # each one's key and label
    choices: list[str]


KINDS = {
    "naturalness": TrialKind(
        "How natural does this speech sound?", [("Space", "Play")], ["Bad", "Poor", "Fair", "Good", "Excellent"]
    ),
    "intelligibility": TrialKind(
        "How easy are the words to understand?",
        [("Space", "Play")],
        ["Impossible", "Hard", "With some effort", "Easy", "Effortless"],
    ),
    "similarity": TrialKind(
        "How much does the sample sound like the reference's speaker?",
        [("R", "Play the reference"), ("Space", "Play the sample")],
        ["Surely another person", "Probably another person", "Cannot tell", "Probably the same", "Surely the same"],
    ),
    "abx": TrialKind(
        "Does the speaker in X sound more like A or B?",
        [("A", "Play A"), ("B", "Play B"), ("X", "Play X")],
        ["More like A", "More like B"],
    ),
}


class TrialKey(Struct):
    """The facts about a trial that the page must not reveal."""

    kind: str
    system: str
    sentence: str
    target_choice: int | None = None  # in ABX


class AnswerKey(Struct):
    test: str
    trials: dict[str, TrialKey]


class ListenerResults(Struct):
    """One listener's file."""

    test: str
    listener: str
    sitting: str
    answers: dict[str, int]
    revision: int = 0  # counts the answers given, so it tells the later of two saves

    @property
    def listener_key(self) -> str:
        return normalise_name(" ".join(self.listener.split()))


def design_trials(
    systems: dict[str, list[Recording]],
    sentences: Sequence[str],
    speaker_recordings: tuple[list[Recording], list[Recording]],
    kinds: Sequence[str],
    rng: random.Random,
) -> list[tuple[TrialKey, list[Recording]]]:
    """Return the shuffled trials, each with its clips.

    Every list of recordings is in the order of `sentences`. `speaker_recordings` has the source's and the target's.
    """
    trials = []
    for kind in kinds:
        for system, recordings in systems.items():
            for index, recording in enumerate(recordings):
                # The reference clips are of another sentence, so that timing does not reveal the answer.
                reference_index = (index + 1) % len(recordings)
                trial_key = TrialKey(kind, system, sentences[index])
                clips = [recording]
                if kind == "similarity":
                    clips = [speaker_recordings[1][reference_index], recording]
                elif kind == "abx":
                    order = rng.sample([0, 1], 2)
                    clips = [
                        *(speaker_recordings[speaker_index][reference_index] for speaker_index in order),
                        recording,
                    ]
                    trial_key.target_choice = order.index(1) + 1
                trials.append((trial_key, clips))
    return rng.sample(trials, len(trials))


def aggregate_responses(key: AnswerKey, sittings: Sequence[ListenerResults]) -> list[dict[str, Any]]:
    """Return each kind and system's mean opinion score or ABX rate, with its 95% confidence interval."""
    responses = defaultdict(list)
    listeners = defaultdict(set)
    for sitting in sittings:
        for trial, choice in sitting.answers.items():
            trial_key = key.trials[trial]
            responses[trial_key.kind, trial_key.system].append(
                choice == trial_key.target_choice if trial_key.kind == "abx" else choice
            )
            listeners[trial_key.kind, trial_key.system].add(sitting.listener_key)
    rows = []
    for (kind, system), values in sorted(responses.items()):
        mean = float(np.mean(values))
        half_width = compute_half_width(np.array(values, float))
        low, high = (
            compute_wilson_interval(sum(values), len(values))
            if kind == "abx"
            else np.clip([mean - half_width, mean + half_width], 1, 5)
        )
        counts = {"listeners": len(listeners[kind, system]), "answers": len(values)}
        rows.append(
            {
                "kind": kind,
                "system": system,
                **counts,
                "mean": round_for_json(mean),
                "low": round_for_json(low),
                "high": round_for_json(high),
            }
        )
    return rows
