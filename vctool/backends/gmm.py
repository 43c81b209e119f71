"""The `gmm` back-end: a joint GMM from each source's spectrum to the target's."""

from dataclasses import dataclass
from typing import ClassVar, Self

from vctool.alignment.parallel_corpus import ParallelCorpus, stack_aligned_frames
from vctool.arrays import Array
from vctool.backends.joint_gmm import JointMapping, select_mixture_count
from vctool.backends.mapping import Route
from vctool.backends.natural_speech.backend import NaturalSpeechBackend
from vctool.backends.natural_speech.representation import Representation
from vctool.backends.natural_speech.warping import Warping
from vctool.config.schema import Config
from vctool.features.types import Features

MAX_ROW_COUNT = 60_000
INPUT_NOISE = 0.35  # this and the next are multiplied by the corpus's regularisation scale
WARPING_WEIGHT = 0.2


@dataclass
class Gmm(NaturalSpeechBackend):
    """A joint GMM for each source, blended with a frequency warping. Each list has an entry for each source.

    Attributes:
        representation: The inputs and outputs of the mappings.
        mappings: The joint GMMs.
        warpings: The frequency warpings.
        warping_weights: Weight of each warping in the output.
    """

    config_sections: ClassVar[tuple[str, ...]] = ("spectrum", "gmm")

    representation: Representation
    mappings: list[JointMapping]
    warpings: list[Warping]
    warping_weights: list[float]

    @classmethod
    def fit(cls, corpus: ParallelCorpus, config: Config, *, max_averaging_seconds: float = 0) -> Self:
        """Fit each source. One with less than `max_averaging_seconds` of speech gets the average of two mixtures."""
        gmm = cls(Representation.from_config(config, corpus.analysis, has_deltas=config.gmm.trajectory), [], [], [])
        for source in corpus.sources:
            source_corpus = corpus.select_speaker_utterances(source)
            pairs = corpus.get_pairs(source)
            representation = gmm.representation
            rows = stack_aligned_frames(
                representation.filter_pairs(pairs),
                representation.extract_inputs,
                representation.extract_outputs,
                stride=2,
                max_row_count=MAX_ROW_COUNT,
            )
            component_count = select_mixture_count(source_corpus.seconds)
            member_count = 1 + (source_corpus.seconds < max_averaging_seconds)
            noise = INPUT_NOISE * source_corpus.regularisation_scale
            gmm.mappings.append(
                JointMapping.fit(
                    *rows, config, component_count=component_count, input_noise=noise, member_count=member_count
                )
            )
            gmm.warpings.append(Warping.fit(pairs))
            gmm.warping_weights.append(WARPING_WEIGHT * source_corpus.regularisation_scale * config.gmm.regularised)
        return gmm

    def map_mcep(self, features: Features, route: Route) -> Array:
        """Return the target's (frames, order) mel-cepstra without c0 for `features`."""
        mapped = self.representation.convert_to_mcep(
            self.mappings[route.source].predict(self.representation.extract_inputs(features)), features
        )
        return self.warpings[route.source].blend_mcep(mapped, features, self.warping_weights[route.source])

    def convert(self, features: Features, route: Route) -> Features:
        return self.representation.apply(self.map_mcep(features, route), features)

    def describe(self) -> str:
        return f"a joint GMM of {self.mappings[0].component_count} mixtures"
