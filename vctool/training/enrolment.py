"""Adding a speaker to a trained model, without changing the other speakers' parameters."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from vctool.alignment.parallel_corpus import ParallelCorpus, compute_duration_ratio
from vctool.backends.base import SupportsEnrolment
from vctool.backends.mapping import Route
from vctool.conversion.model import Model
from vctool.training.trainer import ValidationResults, create_folds, estimate_postfilter_gains


def enrol_speaker(model: Model[SupportsEnrolment], corpus: ParallelCorpus) -> Model[SupportsEnrolment]:
    """Return `model` with a new last speaker, who is the one source of `corpus`.

    `corpus` aligns the new speaker to the model's enrolment utterances. Their postfilter gains are cross-validated.
    """
    speaker_count = len(model.speakers) + 1
    speaker_indices = speaker_count - 1, model.target_index
    results: ValidationResults = defaultdict(list)
    for training_split, validation_split in create_folds(corpus):
        parameters = model.parameters.add_speaker(training_split.get_pairs(0), model.target_index)
        for source, target in ((0, 1), (1, 0)):
            route = Route(speaker_indices[source], np.eye(speaker_count)[speaker_indices[target]])
            pairs = validation_split.get_pairs(source, target)
            results[speaker_indices[source], speaker_indices[target]] += [
                (pair, parameters.convert(pair.source, route)) for pair in pairs
            ]
    gains = estimate_postfilter_gains(results, speaker_count, model.analysis.order)
    gains[:-1, :-1] = model.variance_gains
    gains[-1, :-1] = gains[speaker_indices]
    return replace(
        model,
        speakers=[*model.speakers, corpus.speakers[0]],
        parameters=model.parameters.add_speaker(corpus.get_pairs(0), model.target_index),
        variance_gains=gains,
        duration_ratios=[*model.duration_ratios, compute_duration_ratio(corpus.get_pairs(0))],
    )
