"""The `gplvm` back-end: each speaker is a style, and each aligned frame is a content.

The paper converts by finding the most likely content for each frame. By default this back-end averages over a tempered
posterior on the training contents instead. It also models the noise covariance between styles, so that the source's
residual informs the target's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from vctool.alignment.parallel_corpus import Pair, ParallelCorpus
from vctool.arrays import Array, require_shape, select_even_indices
from vctool.backends.base import SupportsEnrolment
from vctool.backends.mapping import Route
from vctool.backends.natural_speech.backend import NaturalSpeechBackend
from vctool.backends.natural_speech.representation import NO_VOICED_FRAMES, Representation
from vctool.backends.natural_speech.warping import Warping
from vctool.config.schema import Config
from vctool.dsp.dtw import compute_frame_positions
from vctool.dsp.trajectory import generate_trajectory
from vctool.errors import UsageError, VctoolError
from vctool.features.types import Features
from vctool.learning.gplvm import GpLvm, fit_gplvm
from vctool.learning.kronecker import Latents
from vctool.learning.regression import PrototypeRegression, fit_ridge
from vctool.storage.name_digests import digest_name_variants

MAX_SPEAKER_COUNT = 32
MAX_CONTENT_COUNT = 20_000  # above this, frames are subsampled further
MAX_EXACT_CONTENT_COUNT = 6000
MAX_ENROLMENT_UTTERANCE_COUNT = 100
CONTENT_PERIOD_MS = 10


@dataclass(frozen=True)
class Averaging:
    """The parameters of averaging a frame's content over the training contents.

    Attributes:
        bandwidth: Covariance of each prototype's neighbourhood, as a fraction of the prototypes' covariance.
        temperature: Divisor of the log posterior.
        input_noise: Regularising noise, as a fraction of the inputs' mean variance, at regularisation scale 1.
        warping_weight: Weight of the frequency-warped source in the output, at regularisation scale 1.
        prototype_count: Maximum number of training contents that are used.
    """

    bandwidth: float = 0.15
    temperature: float = 1.5
    input_noise: float = 0.4
    warping_weight: float = 0.2
    prototype_count: int = 1500


@dataclass
class EnrolmentUtterance:
    """One of the target's training utterances, stored so that a new speaker can be aligned to it.

    Attributes:
        name_digests: Digests of the variants of its name.
        features: The target's features.
        frame_indices: The frames that became contents.
        first_content_index: Index of the first of those contents in the model.
    """

    name_digests: list[str]
    features: Features
    frame_indices: Array
    first_content_index: int


@dataclass
class GplvmBackend(NaturalSpeechBackend, SupportsEnrolment):
    """A two-factor GP-LVM of all speakers' observations.

    Attributes:
        representation: The observations.
        model: The fitted GP-LVM.
        averaging: The inference parameters, or None to take the most likely content.
        regularisation_scales: For each speaker, from the duration of their speech.
        residual_covariance: Of all styles' concatenated residuals, with a side of styles * dimensions.
        warpings: From each speaker to the target.
        enrolment_utterances: What `enrol` aligns a new speaker to.
    """

    config_sections: ClassVar[tuple[str, ...]] = ("spectrum", "gplvm")
    converts_any_direction: ClassVar[bool] = True

    representation: Representation
    model: GpLvm
    averaging: Averaging | None
    regularisation_scales: list[float]
    residual_covariance: Array
    warpings: list[Warping]
    enrolment_utterances: list[EnrolmentUtterance]

    def __post_init__(self) -> None:
        """Check the arrays that only enrolment or other speakers' routes read."""
        model = self.model
        style_count = len(self.warpings)
        point_count = len(model.inducing_points)
        require_shape("gplvm styles", model.latents.styles, style_count, None)
        require_shape("gplvm contents", model.latents.contents, None, None)
        require_shape("gplvm inducing_points", model.inducing_points, None, model.latents.contents.shape[1])
        require_shape("gplvm basis_projection", model.basis_projection, point_count, None)
        require_shape(
            "gplvm explained_variance", model.explained_variance, style_count, model.basis_projection.shape[1]
        )
        require_shape("gplvm residual_covariance", self.residual_covariance, model.means.size, model.means.size)
        for utterance in self.enrolment_utterances:
            require_shape("gplvm frame_indices", utterance.frame_indices, utterance.frame_indices.size)
            if utterance.first_content_index + len(utterance.frame_indices) > len(model.latents.contents):
                raise ValueError("the gplvm enrolment_utterances have more frames than the model has contents")

    @classmethod
    def fit(cls, corpus: ParallelCorpus, config: Config) -> Self:
        settings = config.gplvm
        speaker_count = len(corpus.speakers)
        _check_speaker_count(speaker_count)
        representation = Representation.from_config(config, corpus.analysis, has_deltas=settings.trajectory)
        observations, present, utterances = _collect_observations(corpus, representation)
        if settings.inducing_points is None and present.shape[1] > MAX_EXACT_CONTENT_COUNT:
            raise VctoolError("exact inference supports at most a minute of speech; set gplvm.inducing_points")
        model = fit_gplvm(
            observations,
            present,
            kernel=settings.kernel,
            style_dimensions=settings.style_dimensions or speaker_count,
            content_dimensions=settings.content_dimensions,
            inducing_points=settings.inducing_points,
            rounds=settings.rounds,
            steps=settings.steps,
        )
        residuals = np.hstack(
            [
                (rows - model.reconstruct(model.latents.contents, blend)) * (mask / np.sqrt(mask.sum()))[:, None]
                for rows, mask, blend in zip(observations, present, np.eye(speaker_count), strict=True)
            ]
        )
        warpings = [Warping.fit(corpus.get_pairs(source)) for source in corpus.sources]
        warpings.append(Warping(0.0, warpings[0].target_mean, warpings[0].target_mean))
        averaging = Averaging() if settings.inference == "average" else None
        regularisation_scales = [
            corpus.select_speaker_utterances(speaker).regularisation_scale for speaker in range(speaker_count)
        ]
        return cls(
            representation,
            model,
            averaging,
            regularisation_scales,
            residuals.T @ residuals,
            warpings,
            utterances[:MAX_ENROLMENT_UTTERANCE_COUNT],
        )

    def map_mcep(self, utterances: dict[int, Features], route: Route) -> Array:
        """Return the output voice's (frames, order) mel-cepstra without c0, from aligned `utterances` by speaker."""
        features = utterances[route.source]
        regularisation_scale = max(
            self.regularisation_scales[route.source], float(route.blend @ self.regularisation_scales)
        )
        observed = {
            style: self.representation.extract_observations(utterance)
            for style, utterance in sorted(utterances.items())
        }
        inputs, outputs = self.representation.get_column_indices(len(self.model.scales))
        if self.averaging:
            regression = self._get_regression(tuple(observed), route.blend, regularisation_scale, self.averaging)
            means = regression.predict(np.hstack([rows[:, inputs] for rows in observed.values()]))
            variances = regression.variances
        else:
            means = self.model.reconstruct(self.model.infer_contents(observed), route.blend)[:, outputs]
            variances = self.model.scales[outputs] ** -2
        mapped = self.representation.convert_to_mcep(
            generate_trajectory(means, variances) if self.representation.has_deltas else means, features
        )
        if self.averaging:
            warping_weight = self.averaging.warping_weight * regularisation_scale
            mapped = self._blend_warpings(route).blend_mcep(mapped, features, warping_weight)
        return mapped

    def convert(self, features: Features, route: Route) -> Features:
        return self.convert_parallel_utterances({route.source: features}, route)

    def convert_parallel_utterances(self, utterances: dict[int, Features], route: Route) -> Features:
        return self.representation.apply(self.map_mcep(utterances, route), utterances[route.source])

    def _blend_warpings(self, route: Route) -> Warping:
        """Return the warping from the source to the output voice of `route`."""
        source = self.warpings[route.source]
        alpha = source.alpha - route.blend @ [warping.alpha for warping in self.warpings]
        # Offsets from the target, because speakers who read different sentences have different means.
        offset = route.blend @ [warping.source_mean - warping.target_mean for warping in self.warpings]
        return replace(source, alpha=float(alpha), target_mean=source.target_mean + offset)

    @cached_property
    def _regressions(self) -> dict[tuple, PrototypeRegression]:
        return {}

    def _get_regression(
        self, sources: tuple[int, ...], blend: Array, regularisation_scale: float, averaging: Averaging
    ) -> PrototypeRegression:
        """Return the cached regression from the observations of the speakers `sources` to those of `blend`."""
        key = sources, blend.tobytes(), regularisation_scale
        if key not in self._regressions:
            contents = self.model.latents.contents
            dimension_count = len(self.model.scales)
            contents = contents[select_even_indices(len(contents), averaging.prototype_count)]
            styles = np.eye(len(blend))
            inputs, outputs = self.representation.get_column_indices(dimension_count)
            prototype_inputs = np.hstack(
                [self.model.reconstruct(contents, styles[source])[:, inputs] for source in sources]
            )
            prototype_outputs = self.model.reconstruct(contents, blend)[:, outputs]
            selection = np.vstack(
                [
                    np.kron(styles[list(sources)], np.eye(dimension_count)[inputs]),
                    np.kron(blend, np.eye(dimension_count)[outputs]),
                ]
            )
            residual = selection @ self.residual_covariance @ selection.T
            signal = np.cov(np.hstack([prototype_inputs, prototype_outputs]).T, bias=True)
            covariance = residual + averaging.bandwidth * signal
            input_count = prototype_inputs.shape[1]
            noise = averaging.input_noise * regularisation_scale * (residual + signal).diagonal()[:input_count].mean()
            covariance[:input_count, :input_count] += (noise + 1e-9) * np.eye(input_count)
            self._regressions[key] = PrototypeRegression.from_prototypes(
                prototype_inputs, prototype_outputs, covariance, averaging.temperature
            )
        return self._regressions[key]

    def get_enrolment_utterances(self) -> list[tuple[list[str], Features]]:
        return [(utterance.name_digests, utterance.features) for utterance in self.enrolment_utterances]

    def get_latents(self) -> Latents:
        return self.model.latents

    def add_speaker(self, pairs: Sequence[Pair], target: int) -> Self:
        _check_speaker_count(len(self.warpings) + 1)
        utterances = {id(utterance.features): utterance for utterance in self.enrolment_utterances}
        content_indices = []
        rows = []
        target_rows = []
        for pair in self.representation.filter_pairs(pairs):
            utterance = utterances[id(pair.target)]
            if (covered := np.flatnonzero(np.isin(utterance.frame_indices, pair.path[1]))).size:
                positions = compute_frame_positions(pair.path, len(pair.target.f0_hz))[utterance.frame_indices[covered]]
                content_indices.append(utterance.first_content_index + covered)
                rows.append(self.representation.extract_observations(pair.source)[positions.round().astype(int)])
                target_rows.append(
                    self.representation.extract_observations(pair.target)[utterance.frame_indices[covered]]
                )
        contents = self.model.latents.contents[np.concatenate(content_indices)]
        observed = np.vstack(rows)
        model = self.model.add_style(contents, observed)
        styles = np.eye(len(model.means))
        dimension_count = len(model.scales)
        # The new speaker's residual is a regression on the target's, plus an independent component.
        residuals = observed - model.reconstruct(contents, styles[-1])
        target_residuals = np.vstack(target_rows) - model.reconstruct(contents, styles[target])
        coefficients = fit_ridge(target_residuals, residuals, relative_penalty=1)
        block = slice(target * dimension_count, (target + 1) * dimension_count)
        cross = self.residual_covariance[:, block] @ coefficients
        # A few rows underestimate the independent component, so its covariance is averaged with the target's.
        independent = np.cov((residuals - target_residuals @ coefficients).T)
        independent = (independent + self.residual_covariance[block, block]) / 2
        new_covariance = coefficients.T @ cross[block] + independent
        covariance = np.block([[self.residual_covariance, cross], [cross.T, new_covariance]])
        warpings = [*self.warpings, Warping.fit(pairs)]
        regularisation_scales = [*self.regularisation_scales, self.regularisation_scales[target]]
        return replace(
            self,
            model=model,
            residual_covariance=covariance,
            warpings=warpings,
            regularisation_scales=regularisation_scales,
        )

    def describe(self) -> str:
        latents = self.model.latents
        return (
            f"a two-factor GP-LVM of {len(latents.styles)} styles and {len(latents.contents)} contents, "
            f"with {len(self.model.inducing_points)} inducing points"
        )


def _check_speaker_count(speaker_count: int) -> None:
    if speaker_count > MAX_SPEAKER_COUNT:
        raise UsageError(f"a gplvm model supports at most {MAX_SPEAKER_COUNT} speakers, not {speaker_count}")


def _collect_observations(
    corpus: ParallelCorpus, representation: Representation
) -> tuple[Array, Array, list[EnrolmentUtterance]]:
    """Return the (speakers, contents, dimensions) observations, a mask of those that exist, and their utterances."""
    speakers = range(len(corpus.speakers))
    stride = max(
        corpus.analysis.count_frames(CONTENT_PERIOD_MS),
        corpus.analysis.count_frames(1000 * corpus.seconds / MAX_CONTENT_COUNT),
    )
    blocks = []
    masks = []
    utterances = []
    content_count = 0
    name_digests = digest_name_variants([sentence.name for sentence in corpus.sentences])
    for sentence, digests in zip(corpus.sentences, name_digests, strict=True):
        matching_frames = [sentence.get_matching_frames(speaker) for speaker in speakers]
        present = np.array([sentence.get_coverage_mask(speaker) for speaker in speakers])
        for speaker, features in enumerate(sentence.readings):
            if features and representation.voiced_only:
                present[speaker] &= features.voiced[matching_frames[speaker]]
        frames = np.flatnonzero(present[-1] & present[:-1].any(axis=0))[::stride]
        # An absent speaker's cells hold the target's values, which are never read.
        rows = (representation.extract_observations(features or sentence.target) for features in sentence.readings)
        blocks.append([observed[indices[frames]] for observed, indices in zip(rows, matching_frames, strict=True)])
        masks.append(present[:, frames])
        utterances.append(EnrolmentUtterance(digests, sentence.target, frames, content_count))
        content_count += len(frames)
    if np.hstack(masks).sum(axis=1).min() < 3:
        raise VctoolError(NO_VOICED_FRAMES if representation.voiced_only else "too little speech to fit a gplvm")
    return np.concatenate(blocks, axis=1).astype(np.float64), np.hstack(masks), utterances
