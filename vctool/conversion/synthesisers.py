"""The synthesisers, which turn converted features into audio, and the selection among them."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.backends.mapping import MappingContext, SignalRequirements, SourceSegment
from vctool.conversion.model import Model
from vctool.errors import UsageError, VctoolError
from vctool.features.types import Features
from vctool.synthesis.differential import apply_differential_filter
from vctool.synthesis.exemplars import synthesise_from_units
from vctool.synthesis.postprocessing import Compensation, compute_formant_sharpening, smooth_power
from vctool.synthesis.unit_selection import Units
from vctool.synthesis.vocoder import synthesise_audio

MIN_UNIT_SELECTION_STRENGTH = 0.75  # below this, the target's waveform gives more speaker similarity than requested
VOCODER_SHARPNESS_RATIO = 0.5  # the vocoder's envelope is the mapping's, which the postfilter has sharpened already


class Synthesiser(Protocol):
    """A waveform generator. `needs_excitation` is whether it reads the refined F0 and the aperiodicity."""

    needs_excitation: ClassVar[bool]

    def synthesise_audio(self, target: Features, source: SourceSegment, embeddings: Array | None) -> Audio:
        """Return `target` as audio at the recording's rate. `embeddings` is (target frames, dimensions), if given."""


@dataclass(frozen=True)
class VocoderSynthesiser:
    """Source-filter synthesis, after formant sharpening by `sharpness` (0 is none) and the model's `compensation`."""

    needs_excitation: ClassVar[bool] = True
    compensation: Compensation | None
    sharpness: float

    def compute_vocoder_input(self, target: Features) -> Features:
        """Return the features from which the vocoder's output is nearest to the sharpened `target`."""
        if self.sharpness:
            target = smooth_power(
                target.replace_mcep(
                    target.mcep_without_c0 + compute_formant_sharpening(target.mcep_without_c0, self.sharpness)
                )
            )
        return self.compensation.apply(target) if self.compensation else target

    def synthesise_audio(self, target: Features, source: SourceSegment, embeddings: Array | None) -> Audio:
        return synthesise_audio(self.compute_vocoder_input(target))


@dataclass(frozen=True)
class UnitSelectionSynthesiser:
    """Concatenation of `units` of the target's waveform, with formant sharpening by `sharpness` (0 is none)."""

    needs_excitation: ClassVar[bool] = False
    units: Units
    sharpness: float

    def synthesise_audio(self, target: Features, source: SourceSegment, embeddings: Array | None) -> Audio:
        return synthesise_from_units(self.units, target, self.sharpness, embeddings, source.estimate.is_song)


class DifferentialSynthesiser:
    """Filtering of the source waveform by the difference between the target's and the source's envelopes."""

    needs_excitation: ClassVar[bool] = False

    def synthesise_audio(self, target: Features, source: SourceSegment, embeddings: Array | None) -> Audio:
        if source.audio is None:
            raise VctoolError("differential conversion filters a waveform, so it needs audio and not features")
        return apply_differential_filter(source.audio, source.features, target)


def _compute_sharpness(context: MappingContext, requirements: SignalRequirements) -> float:
    return min(context.options.postfilter, 1) * min(context.options.strength, 1) * requirements.allows_sharpening


def create_vocoder_synthesiser(
    model: Model, context: MappingContext, requirements: SignalRequirements
) -> VocoderSynthesiser:
    """Return the vocoder, with the compensation and sharpening that the mapper's `requirements` allow."""
    compensation = model.compensation if requirements.allows_compensation else None
    return VocoderSynthesiser(compensation, VOCODER_SHARPNESS_RATIO * _compute_sharpness(context, requirements))


def select_synthesiser(model: Model, context: MappingContext, requirements: SignalRequirements) -> Synthesiser:
    """Return the synthesiser for `context.options`. Raise UsageError if `model` lacks the requested exemplars."""
    options = context.options
    if options.differential:
        return DifferentialSynthesiser()
    is_target_voice = context.route.blend[model.target_index] == 1
    if options.synthesis == "exemplars" and not (model.bank and is_target_voice):
        raise UsageError(
            f"conversion.synthesis=exemplars: this model has units of {model.speakers[model.target_index].name} only"
            if model.bank
            else "conversion.synthesis=exemplars: this model has no unit inventory; train it with that setting"
        )
    prefers_units = options.synthesis == "auto" and is_target_voice and options.strength >= MIN_UNIT_SELECTION_STRENGTH
    if (prefers_units or options.synthesis == "exemplars") and model.units:
        return UnitSelectionSynthesiser(model.units, _compute_sharpness(context, requirements))
    return create_vocoder_synthesiser(model, context, requirements)
