"""Resolving and validating a conversion's options once, for files, arrays and streams."""

from dataclasses import dataclass

from vctool.backends.base import WaveformBackend
from vctool.backends.mapping import FeatureMapper, MappingContext, SignalRequirements, WaveformConverter
from vctool.config.loader import Settings, load_config, require_matching_settings
from vctool.conversion.model import Model
from vctool.conversion.synthesisers import Synthesiser, select_synthesiser
from vctool.corpus.speaker_names import resolve_profile_overrides
from vctool.errors import UsageError

INCOMPATIBLE_OPTIONS = {
    "--differential": ["--prosody-from", "--contour", "--semitones", "--match-tempo", "npz output"],
    "--prosody-from": ["--contour", "--keep-pitch", "--semitones", "--match-tempo", "--song"],
    "--contour": ["--keep-pitch", "--song"],
    "--match-tempo": ["a model trained --unpaired", "a model of one speaker"],
    # Copied samples and streams need the input's timing, and auxiliary inputs describe the whole recording.
    "--segments": ["--match-tempo", "--prosody-from", "npz output", "--reading", "--contour"],
    "--channel": ["--match-tempo", "--prosody-from", "npz output"],
    "video output": ["--match-tempo", "--prosody-from"],
}


@dataclass(frozen=True)
class FeaturePlan:
    """Every decision about a conversion through features that does not depend on the recording.

    Attributes:
        model: The trained model.
        context: The model's speakers and statistics, the route and the settings.
        mapper: The model's back-end, bound to `context`.
        requirements: What `mapper` requires of analysis and synthesis.
        synthesiser: What turns the converted features into audio. None if the output is features.
        duration_ratio: The output's duration over the input's.
    """

    model: Model
    context: MappingContext
    mapper: FeatureMapper
    requirements: SignalRequirements
    synthesiser: Synthesiser | None
    duration_ratio: float


@dataclass(frozen=True)
class WaveformPlan:
    """The same for a back-end that converts samples to samples. With `outputs_features`, its output is analysed."""

    model: Model
    context: MappingContext
    converter: WaveformConverter
    outputs_features: bool


def create_conversion_plan(
    model: Model,
    config: Settings = None,
    source: str | None = None,
    target: str | dict[str, float] | None = None,
    *,
    has_prosody_reference: bool = False,
    has_f0_contour: bool = False,
    outputs_features: bool = False,
) -> FeaturePlan | WaveformPlan:
    """Resolve a request against `model`.

    Args:
        model: The trained model. Its recorded `conversion` settings are the defaults.
        config: Settings that override those defaults.
        source: The source speaker's name.
        target: The output voice: a speaker's name, or a weight for each of several names.
        has_prosody_reference: Whether each recording comes with the target's utterance of the same sentence.
        has_f0_contour: Whether each recording comes with an F0 contour.
        outputs_features: Whether the output is features, and not audio.

    Raises:
        UsageError: If the options contradict each other or the model.
    """
    training_settings = model.training.settings
    model_defaults = {"conversion": training_settings["conversion"]}
    settings = load_config(config, base=model_defaults)
    options = settings.conversion
    require_matching_settings("analysis", settings.analysis, model.analysis, "the model")
    route = model.resolve_route(source, target)
    overrides = resolve_profile_overrides(
        settings, [(speaker.name, None) for speaker in model.speakers], training_settings["speakers"]
    )
    context = model.create_context(route, options, overrides[route.source])
    model.parameters.check_options(context, load_config(base=model_defaults).conversion)
    reject_incompatible_options(
        {
            "--differential": options.differential,
            "--prosody-from": has_prosody_reference,
            "--contour": has_f0_contour,
            "--keep-pitch": options.keep_pitch,
            "--semitones": bool(options.semitones),
            "--song": bool(options.song),
            "--match-tempo": options.match_tempo,
            "npz output": outputs_features,
            "a model trained --unpaired": model.training.unpaired,
            "a model of one speaker": len(model.speakers) == 1,
        }
    )
    if isinstance(model.parameters, WaveformBackend):
        if has_prosody_reference:
            raise UsageError(f"--prosody-from cannot be used with a {model.backend} model; train with --backend knn")
        return WaveformPlan(model, context, model.parameters.create_converter(context), outputs_features)
    mapper = model.parameters.create_mapper(context)
    requirements = mapper.requirements
    # Selected for feature output too, so that an impossible `conversion.synthesis` is always an error.
    synthesiser = select_synthesiser(model, context, requirements)
    duration_ratio = model.compute_duration_ratio(route) if options.match_tempo else 1.0
    return FeaturePlan(model, context, mapper, requirements, None if outputs_features else synthesiser, duration_ratio)


def reject_incompatible_options(is_set: dict[str, bool]) -> None:
    """Raise UsageError if two options of INCOMPATIBLE_OPTIONS are set. One that `is_set` lacks is not set."""
    for option, incompatible_options in INCOMPATIBLE_OPTIONS.items():
        if is_set.get(option) and (conflict := next(filter(is_set.get, incompatible_options), None)):
            raise UsageError(f"{option} cannot be used with {conflict}")
