"""The `nmf-gmm` back-end: electrolarynx speech to natural speech.

Li, Wang, Xu and Cai, "Mandarin Electrolaryngeal Voice Conversion with Combination of Gaussian Mixture
Model and Non-negative Matrix Factorization". Dictionaries or a GMM, or by default both, give the spectrum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from vctool.alignment.parallel_corpus import ParallelCorpus
from vctool.arrays import Array
from vctool.backends.electrolarynx.backend import ElectrolarynxBackend
from vctool.backends.electrolarynx.dictionaries import Dictionaries, compute_amplitudes
from vctool.backends.electrolarynx.excitation import Excitation, Intonation
from vctool.backends.electrolarynx.features import ElectrolarynxFeatureExtractor
from vctool.backends.electrolarynx.phrasing import PauseDetector
from vctool.backends.electrolarynx.regression import Regression, TrainingFrames
from vctool.backends.mapping import Route
from vctool.config.schema import Config, ConversionConfig
from vctool.dsp.trajectory import dilate_mask
from vctool.errors import UsageError
from vctool.features.types import Features, Profile, encode_envelope, get_mcep_without_c0

CLOSURE_MS = 60  # radius by which the aligned frames extend into closures and pauses


@dataclass
class NmfGmm(ElectrolarynxBackend):
    """The mappings from electrolarynx speech. At least one of `dictionaries` and `spectrum` is present.

    Attributes:
        feature_extractor: The input features.
        dictionaries: The NMF mapping of the spectrum.
        spectrum: The regression of the mel-cepstrum without c0.
        excitation: The predictor of level, voicing and aperiodicity.
        intonation: The predictor of F0.
        nmf_weight: Weight of the NMF mapping, if there are both.
    """

    config_sections: ClassVar[tuple[str, ...]] = ("gmm", "electrolarynx")
    variance_share: ClassVar[float] = 0.9

    feature_extractor: ElectrolarynxFeatureExtractor
    dictionaries: Dictionaries | None
    spectrum: Regression | None
    excitation: Excitation
    intonation: Intonation
    nmf_weight: float = 0.3

    @classmethod
    def get_priority(cls, profiles: Sequence[Profile], options: ConversionConfig) -> int:
        return 2 * bool(profiles[0].electrolarynx_f0_hz and not profiles[-1].electrolarynx_f0_hz)

    @classmethod
    def select_alignment_frames(cls, source: Features, target: Features) -> tuple[Array, Array]:
        """Include closures and short pauses on both sides, because an electrolarynx stays audible through them."""
        radius = source.analysis.count_frames(CLOSURE_MS)
        speech = ~PauseDetector().find_pauses(source) & source.speech
        source_mask = speech if speech.any() else source.speech
        return np.flatnonzero(dilate_mask(source_mask, radius)), np.flatnonzero(dilate_mask(target.speech, radius))

    @classmethod
    def fit(cls, corpus: ParallelCorpus, config: Config) -> Self:
        if len(corpus.sources) > 1:
            raise UsageError("nmf-gmm takes two directories: the electrolarynx speech, then the natural speech")
        settings = config.electrolarynx
        pairs = corpus.get_pairs(0)
        extractor = ElectrolarynxFeatureExtractor.fit(
            [pair.source for pair in pairs], corpus.seconds, context=settings.context
        )
        rows = TrainingFrames(pairs, extractor, corpus.seconds, config)
        dictionaries = None
        if settings.spectrum != "gmm":
            aligned_rows = rows.source.spectral, rows.extract_natural_frames(compute_amplitudes)
            dictionaries = Dictionaries.fit(
                *aligned_rows, atom_count=settings.atoms, exemplars=settings.dictionary == "exemplars"
            )
        spectrum = None
        if settings.spectrum != "nmf":
            spectrum = rows.fit_regression(rows.extract_targets(get_mcep_without_c0))
        intonation = Intonation.fit(rows, *(speaker.pitch for speaker in corpus.speakers))
        return cls(extractor, dictionaries, spectrum, Excitation.fit(rows), intonation)

    def convert(self, features: Features, route: Route) -> Features:
        frames = self.feature_extractor.extract_frames(features)
        f0_hz = self.intonation.predict_f0(features, frames)
        pauses = self.feature_extractor.phrasing.pause_detector.find_pauses(features)
        excited = self.excitation.apply(features, frames, f0_hz, pauses)
        if not self.dictionaries:
            assert self.spectrum
            return excited.replace_mcep(self.spectrum.predict(frames.inputs))
        log_envelope = self.dictionaries.compute_log_envelope(frames.spectral, features)
        nmf_mcep = features.analysis.compute_mcep(log_envelope)[:, 1:]
        if not self.spectrum:
            return replace(excited.replace_mcep(nmf_mcep), envelope_code=encode_envelope(log_envelope))
        return excited.replace_mcep(
            self.nmf_weight * nmf_mcep + (1 - self.nmf_weight) * self.spectrum.predict(frames.inputs)
        )

    def describe(self) -> str:
        parts = [f"NMF dictionaries of {len(self.dictionaries.source)} atoms"] if self.dictionaries else []
        parts += [f"a joint GMM of {self.spectrum.mixture.component_count} mixtures"] if self.spectrum else []
        return f"{' and '.join(parts)}, for electrolarynx speech"
