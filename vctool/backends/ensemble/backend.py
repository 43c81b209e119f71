"""The `ensemble` back-end: the average of spectral mappings with different errors, and learned prosody."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from vctool.alignment.parallel_corpus import ParallelCorpus
from vctool.backends.ensemble.context_models import ContextGmm, ContextNetwork
from vctool.backends.ensemble.prosody import LearnedProsody
from vctool.backends.gmm import Gmm
from vctool.backends.gplvm import GplvmBackend
from vctool.backends.mapping import Route
from vctool.backends.natural_speech.backend import NaturalSpeechBackend
from vctool.config.schema import Config, ConversionConfig
from vctool.dsp.trajectory import smooth_frames
from vctool.features.types import Features, Profile
from vctool.learning.kronecker import Latents


@dataclass(frozen=True)
class EnsembleOptions:
    """Which mappings are fitted for a duration of speech, and their weights.

    Attributes:
        max_gplvm_seconds: Duration above which the GP-LVM adds time and no accuracy.
        max_gplvm_speakers: Maximum number of speakers for the GP-LVM.
        gplvm_weight: Its weight against the GMMs.
        max_extra_gmm_seconds: Duration below which more GMMs are averaged, to reduce the variance.
        context_gmm_weight: Weight of the context GMM against the plain one.
        network_weights: Durations in seconds, and the network's weights against the other mappings at them.
    """

    max_gplvm_seconds: float = 40
    max_gplvm_speakers: int = 4
    gplvm_weight: float = 0.3
    max_extra_gmm_seconds: float = 100
    context_gmm_weight: float = 0.45
    network_weights: tuple[tuple[float, ...], tuple[float, ...]] = (12, 25, 150), (0.0, 0.25, 0.5)


OPTIONS = EnsembleOptions()


@dataclass
class SourceModels:
    """The models of one source speaker. Each weight interpolates from the average of the preceding mappings."""

    context_gmm: ContextGmm | None
    context_gmm_weight: float
    gplvm_weight: float
    network: ContextNetwork | None
    network_weight: float
    prosody: LearnedProsody

    @classmethod
    def fit(cls, corpus: ParallelCorpus, source: int, config: Config) -> SourceModels:
        """Fit the models that suit the duration of speech of the speaker with index `source`."""
        source_corpus = corpus.select_speaker_utterances(source)
        pairs = corpus.get_pairs(source)
        sizes = (source_corpus.seconds, source_corpus.regularisation_scale)
        network_weight = float(np.interp(source_corpus.seconds, *OPTIONS.network_weights))
        statistics = corpus.speakers[source].pitch, corpus.speakers[-1].pitch
        uses_gplvm = (
            source_corpus.seconds < OPTIONS.max_gplvm_seconds and len(corpus.speakers) <= OPTIONS.max_gplvm_speakers
        )
        uses_context_gmm = source_corpus.seconds < OPTIONS.max_extra_gmm_seconds
        return cls(
            context_gmm=ContextGmm.fit(pairs, *sizes, config) if uses_context_gmm else None,
            context_gmm_weight=OPTIONS.context_gmm_weight,
            gplvm_weight=OPTIONS.gplvm_weight * uses_gplvm,
            network=ContextNetwork.fit(pairs, *sizes, config) if network_weight else None,
            network_weight=network_weight,
            prosody=LearnedProsody.fit(pairs, *statistics, contour=not corpus.unpaired),
        )


@dataclass
class Ensemble(NaturalSpeechBackend):
    """The spectral mappings and prosody models.

    Attributes:
        gmm: The joint GMMs of all sources.
        gplvm: The GP-LVM of all speakers, if any source uses it.
        sources: Each source's own models and weights.
        sharpening: Gain on the fast spectral movements, which analysis, averaging and synthesis each blur.
        sharpening_ms: Radius of the moving average that separates slow movements from fast ones.
    """

    config_sections: ClassVar[tuple[str, ...]] = ("spectrum", "gmm", "gplvm")
    predicts_f0: ClassVar[bool] = True
    prefers_exemplars: ClassVar[bool] = True
    variance_share: ClassVar[float] = 0.96

    gmm: Gmm
    gplvm: GplvmBackend | None
    sources: list[SourceModels]
    sharpening: float = 1.2
    sharpening_ms: float = 10

    @classmethod
    def get_priority(cls, profiles: Sequence[Profile], options: ConversionConfig) -> int:
        return 1

    @classmethod
    def fit(cls, corpus: ParallelCorpus, config: Config) -> Self:
        sources = [SourceModels.fit(corpus, source, config) for source in corpus.sources]
        gplvm = None
        if any(models.gplvm_weight for models in sources):
            gplvm = replace(GplvmBackend.fit(corpus, config), enrolment_utterances=[])
        return cls(Gmm.fit(corpus, config, max_averaging_seconds=OPTIONS.max_extra_gmm_seconds), gplvm, sources)

    def convert(self, features: Features, route: Route) -> Features:
        mapped = self.gmm.map_mcep(features, route)
        models = self.sources[route.source]
        if models.context_gmm:
            mapped += models.context_gmm_weight * (models.context_gmm.predict(features) - mapped)
        if self.gplvm and models.gplvm_weight:
            mapped += models.gplvm_weight * (self.gplvm.map_mcep({route.source: features}, route) - mapped)
        if models.network:
            mapped += models.network_weight * (models.network.predict(features) - mapped)
        mapped += self.sharpening * (mapped - smooth_frames(mapped, features.analysis.count_frames(self.sharpening_ms)))
        return self.gmm.representation.apply(mapped, models.prosody.apply(features))

    def get_latents(self) -> Latents | None:
        return self.gplvm.get_latents() if self.gplvm else None

    def describe(self) -> str:
        models = self.sources[0]
        gmms = "joint GMMs" if models.context_gmm else "a joint GMM"
        parts = [f"{gmms} of {self.gmm.mappings[0].component_count} mixtures"]
        parts += ["a two-factor GP-LVM"] * bool(models.gplvm_weight) + ["a small network"] * bool(models.network)
        spectrum = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
        return f"the average of {spectrum}; learned voicing, pitch and stress"
