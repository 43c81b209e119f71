"""Fitting a model, with cross-validation that estimates its error and its postfilter gains."""

import logging
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from itertools import compress, islice
from typing import Any

import msgspec
import numpy as np

from vctool.alignment.parallel_corpus import Pair, ParallelCorpus, ParallelUtterance, compute_duration_ratio
from vctool.alignment.verification import find_repeated_texts
from vctool.arrays import Array, select_even_indices
from vctool.backends.base import Backend, FeatureBackend
from vctool.backends.causal_network import CausalNetwork
from vctool.backends.gv_postfilter import estimate_variance_gains
from vctool.backends.mapping import Route, TrainingRecord, convert_features
from vctool.backends.registry import load_backend_class, select_backend_name
from vctool.config.loader import find_changed_settings
from vctool.config.schema import BACKENDS, Config, ConversionConfig
from vctool.conversion.model import Model
from vctool.conversion.synthesisers import create_vocoder_synthesiser
from vctool.dsp.cepstrum import compute_distortion_db
from vctool.errors import UsageError, VctoolError
from vctool.features.types import Features
from vctool.runtime.threads import thread_map
from vctool.storage.name_digests import digest_basename
from vctool.synthesis.postprocessing import Compensation
from vctool.synthesis.unit_inventory import UnitInventory, build_unit_inventory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingOptions:
    """Tuned values of cross-validation, and of the stages that follow the back-end's fit.

    Attributes:
        fold_count: The number of folds for a small corpus.
        single_fold_seconds: The duration of speech above which one fold is enough.
        single_fold_divisor: A single fold holds out one text in this many.
        max_held_out_text_count: The maximum number of distinct texts that a fold holds out.
        max_validated_source_count: Per target of an any-direction back-end. Other sources use the mean gains.
        mcd_order: The highest mel-cepstral coefficient in the reported distortion.
        compensation_utterance_count: The number of held-out utterances that the vocoder compensation is fitted to.
        max_causal_utterance_count: The maximum number of utterances that the causal network is distilled from.
    """

    fold_count: int = 3
    single_fold_seconds: float = 25
    single_fold_divisor: int = 4
    max_held_out_text_count: int = 12
    max_validated_source_count: int = 4
    mcd_order: int = 24
    compensation_utterance_count: int = 8
    max_causal_utterance_count: int = 60


OPTIONS = TrainingOptions()

ValidationResult = tuple[Pair, Features]  # a held-out pair, and its source converted
ValidationResults = dict[tuple[int, int], list[ValidationResult]]  # by (source index, target index)


def create_folds(corpus: ParallelCorpus) -> list[tuple[ParallelCorpus, ParallelCorpus]]:
    """Return (training, validation) splits of `corpus`. Every source has speech in each training split."""
    utterances = corpus.sentences
    # Grouped by text: a second recording of a held-out sentence would leak it into training.
    text_ids = (
        np.arange(len(utterances)) if corpus.unpaired else find_repeated_texts([item.target for item in utterances])
    )
    texts = np.unique(text_ids)
    fold_count = 1 if corpus.seconds > OPTIONS.single_fold_seconds else OPTIONS.fold_count
    divisor = fold_count if fold_count > 1 else OPTIONS.single_fold_divisor
    held_out_count = min(OPTIONS.max_held_out_text_count, max(1, len(texts) // divisor))
    splits = []
    for fold in range(fold_count):
        is_held_out = np.zeros(len(utterances), bool)
        if len(texts) >= OPTIONS.fold_count:
            text_indices = select_even_indices(len(texts) - fold_count + 1, held_out_count) + fold
            is_held_out = np.isin(text_ids, texts[text_indices])
        training = replace(corpus, sentences=list(compress(utterances, ~is_held_out)))
        validation = replace(corpus, sentences=list(compress(utterances, is_held_out)))
        if not is_held_out.any() or not all(training.get_pairs(source) for source in corpus.sources):
            training_parts, validation_parts = zip(*(_split_utterance(item, fold) for item in utterances), strict=True)
            training = replace(corpus, sentences=list(training_parts))
            validation = replace(corpus, sentences=list(validation_parts))
        splits.append((training, validation))
    return splits


def _split_utterance(utterance: ParallelUtterance, fold: int) -> tuple[ParallelUtterance, ParallelUtterance]:
    """Return the (training, validation) frames of `utterance`, for a corpus too small to hold out whole utterances."""
    speech_mask = utterance.target.speech
    held_out_mask = (np.cumsum(speech_mask) - 1) * OPTIONS.fold_count // speech_mask.sum() == fold
    return utterance.restrict_paths(~held_out_mask), utterance.restrict_paths(held_out_mask)


def validate_backend(parameters: FeatureBackend, validation_split: ParallelCorpus) -> ValidationResults:
    """Convert the sources of `validation_split` with `parameters`, which were fitted without them."""
    speaker_count = len(validation_split.speakers)
    any_direction = parameters.converts_any_direction
    validation_results: ValidationResults = {}
    for target in range(speaker_count) if any_direction else [speaker_count - 1]:
        sources = ((target + step) % speaker_count for step in range(1, speaker_count))
        paired_sources = (
            (source, pairs) for source in sources if (pairs := validation_split.get_pairs(source, target))
        )
        for source, pairs in islice(paired_sources, OPTIONS.max_validated_source_count if any_direction else None):
            route = Route(source, np.eye(speaker_count)[target])
            validation_results[source, target] = [(pair, parameters.convert(pair.source, route)) for pair in pairs]
    return validation_results


def estimate_postfilter_gains(validation_results: ValidationResults, speaker_count: int, order: int) -> Array:
    """Return the (speakers, speakers, order) gains that restore the target's variance, by source and then target.

    A route without results gets the mean gains of the routes to the same target, or else of all routes.
    """
    gains_by_route = {
        route: estimate_variance_gains(
            [converted.select_frames(np.unique(pair.path[0])) for pair, converted in results],
            [pair.target.select_frames(np.unique(pair.path[1])) for pair, _ in results],
        )
        for route, results in validation_results.items()
        if results
    }
    gains = np.ones((speaker_count, speaker_count, order), np.float32)
    for target in range(speaker_count):
        comparable_gains = [value for route, value in gains_by_route.items() if route[1] == target] or list(
            gains_by_route.values()
        )
        for source in range(speaker_count) if comparable_gains else ():
            gains[source, target] = gains_by_route.get((source, target), np.mean(comparable_gains, axis=0))
    return gains


def _measure_errors(
    model: Model[FeatureBackend], validation_results: ValidationResults, options: ConversionConfig
) -> TrainingRecord:
    """Return the training record with the mean MCD before and after conversion, along the training alignment."""
    orders = slice(1, OPTIONS.mcd_order + 1)
    errors = []
    for (source, target), results in validation_results.items():
        if target != model.target_index:
            continue
        context = model.create_context(Route(source, np.eye(len(model.speakers))[target]), options)
        for pair, converted in results:
            sides = pair.source, model.parameters.blend_output(context, pair.source, converted)
            reference = pair.target.mcep[pair.path[1], orders]
            errors.append([compute_distortion_db(side.mcep[pair.path[0], orders], reference) for side in sides])
    if not errors:
        return model.training
    unconverted_db, converted_db = (round(float(value), 2) for value in np.hstack(errors).mean(axis=1))
    return replace(model.training, unconverted_mcd_db=unconverted_db, converted_mcd_db=converted_db)


def collect_used_settings(corpus: ParallelCorpus, config: Config, name: str) -> dict[str, Any]:
    """Return `config` as plain values, with the corpus's actual settings, and defaults for back-ends besides `name`."""
    settings = msgspec.to_builtins(config)
    defaults = msgspec.to_builtins(Config())
    backend_sections = {
        section for backend_name in BACKENDS for section in load_backend_class(backend_name).config_sections
    }
    for section in sorted(backend_sections.difference(load_backend_class(name).config_sections)):
        for key in find_changed_settings(settings[section], defaults[section], f"{section}."):
            log.warning("%s is not a setting of the %s back-end, so the model does not record it", key, name)
        settings[section] = defaults[section]
    alignment = msgspec.to_builtins(corpus.settings or config.alignment)
    return settings | {"analysis": asdict(corpus.analysis), "alignment": alignment}


def create_unit_inventory(corpus: ParallelCorpus, config: Config, backend: type[Backend]) -> UnitInventory | None:
    """Return the inventory of the target's waveform units, or None if the model will use the vocoder."""
    synthesis = config.conversion.synthesis
    recordings = corpus.get_target_recordings()
    if synthesis == "vocoder" or (synthesis == "auto" and not backend.prefers_exemplars):
        return None
    if inventory := build_unit_inventory(recordings):
        return inventory
    reason = "the target's features contain too little voiced waveform, or none if release 0.1 made them"
    if synthesis == "exemplars":
        raise VctoolError(f"conversion.synthesis=exemplars cannot apply: {reason}")
    log.info("using the vocoder: %s", reason)
    return None


def _create_training_record(corpus: ParallelCorpus, settings: dict[str, Any]) -> TrainingRecord:
    digests = sorted(digest_basename(utterance.name) for utterance in corpus.sentences)
    return TrainingRecord(digests, round(float(corpus.seconds), 1), corpus.unpaired, settings, None, None)


def _create_single_speaker_model(
    name: str, parameters: Backend, corpus: ParallelCorpus, settings: dict[str, Any], inventory: UnitInventory | None
) -> Model:
    gains = np.full((1, 1, corpus.analysis.order), parameters.default_variance_gain, np.float32)
    training = replace(_create_training_record(corpus, settings), unpaired=False)
    return Model(name, corpus.analysis, corpus.speakers[-1:], 0, parameters, gains, [1.0], training, bank=inventory)


def train_model(corpus: ParallelCorpus, config: Config) -> Model:
    """Fit the back-end that `config` selects, then its postfilter gains, vocoder compensation and causal network."""
    name = select_backend_name(config.backend, [speaker.profile for speaker in corpus.speakers], config.conversion)
    backend = load_backend_class(name)
    settings = collect_used_settings(corpus, config, name)

    if len(corpus.speakers) < backend.min_speaker_count:
        raise UsageError(f"{name} needs at least two directories: a source speaker's, then the target's")
    backend.check_training_options(config.conversion, len(corpus.speakers))
    inventory = create_unit_inventory(corpus, config, backend)
    if backend.min_speaker_count == 1:
        return _create_single_speaker_model(name, backend.fit(corpus, config), corpus, settings, inventory)
    assert issubclass(backend, FeatureBackend)
    source_recordings = corpus.get_source_recordings()
    corpus = corpus.remove_waveforms()

    def fit_split(split: tuple[ParallelCorpus, ParallelCorpus | None]) -> FeatureBackend | ValidationResults:
        parameters = backend.fit(split[0], config)
        return parameters if split[1] is None else validate_backend(parameters, split[1])

    parameters, *fold_results = thread_map(fit_split, [(corpus, None), *create_folds(corpus)])
    validation_results: ValidationResults = defaultdict(list)
    for fold_result in fold_results:
        assert isinstance(fold_result, dict)
        for route, results in fold_result.items():
            validation_results[route] += results
    target = len(corpus.speakers) - 1
    assert isinstance(parameters, FeatureBackend)
    model = Model(
        backend=name,
        analysis=corpus.analysis,
        speakers=corpus.speakers,
        target_index=target,
        parameters=parameters,
        variance_gains=estimate_postfilter_gains(validation_results, len(corpus.speakers), corpus.analysis.order),
        duration_ratios=[*(compute_duration_ratio(corpus.get_pairs(source)) for source in corpus.sources), 1.0],
        training=_create_training_record(corpus, settings),
    )
    if not corpus.unpaired:  # otherwise there is no reference utterance to measure against
        model = replace(model, training=_measure_errors(model, validation_results, config.conversion))
    model = replace(model, compensation=_fit_compensation(model, validation_results))
    if len(corpus.speakers) == 2 and backend.uses_causal_network:
        model = replace(model, causal_network=_fit_causal_network(model, source_recordings, config))
    return replace(model, bank=inventory)


def _fit_compensation(model: Model[FeatureBackend], validation_results: ValidationResults) -> Compensation | None:
    """Fit the vocoder compensation to the full mapping's output for a sample of the held-out utterances."""
    utterances = [(direction, pair.source) for direction, results in validation_results.items() for pair, _ in results]
    examples = []
    for index in select_even_indices(len(utterances), OPTIONS.compensation_utterance_count):
        (source, target), features = utterances[index]
        route = Route(source, np.eye(len(model.speakers))[target])
        context = model.create_context(route, model.parameters.full_mapping_options)
        examples.append(convert_features(context, model.parameters.create_mapper(context), features))
    return Compensation.fit(examples) if examples else None


def _fit_causal_network(
    model: Model[FeatureBackend], source_recordings: list[Features], config: Config
) -> CausalNetwork:
    """Distil the offline conversion of `source_recordings` into a causal network."""
    context = model.create_context(
        model.resolve_route(), ConversionConfig(postfilter=config.conversion.postfilter, restore=False)
    )
    mapper = model.parameters.create_mapper(context)
    vocoder = create_vocoder_synthesiser(model, context, mapper.requirements)

    def create_example(index: int) -> tuple[Features, Features]:
        source = source_recordings[index]
        return source, vocoder.compute_vocoder_input(convert_features(context, mapper, source))

    examples = thread_map(
        create_example, list(select_even_indices(len(source_recordings), OPTIONS.max_causal_utterance_count))
    )
    return CausalNetwork.fit(examples, context.source_speaker, config.seed)
