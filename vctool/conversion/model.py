"""A trained model: a back-end's parameters, its speakers and its training record."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vctool.arrays import Array, require_shape
from vctool.backends.base import Backend
from vctool.backends.causal_network import CausalNetwork
from vctool.backends.mapping import MappingContext, QualityEstimate, Route, TrainingRecord
from vctool.backends.registry import load_backend_class
from vctool.config.schema import BACKENDS, ConversionConfig, ProfileConfig
from vctool.conversion.consistency import check_consistency
from vctool.corpus.discovery import normalise_name
from vctool.errors import UsageError, VctoolError
from vctool.features.types import Analysis
from vctool.speakers.statistics import Speaker
from vctool.storage import archive
from vctool.synthesis.postprocessing import Compensation
from vctool.synthesis.unit_inventory import UnitInventory
from vctool.synthesis.unit_selection import Units

DURATION_RATIO_LIMITS = 0.25, 4.0


@dataclass
class Model[B: Backend]:
    """A fitted back-end, and everything else that conversion needs.

    Attributes:
        backend: The back-end's name in `BACKENDS`.
        analysis: The analysis settings of the training features.
        speakers: Each speaker's profile and statistics.
        target_index: The index of the speaker that the others were aligned to.
        parameters: The fitted back-end.
        variance_gains: (speakers, speakers, order) postfilter gains, indexed by source and then target.
        duration_ratios: Each speaker's sentence duration, relative to the target's.
        training: The training data's size, the settings and the validation error.
        compensation: The vocoder correction, which is fitted to the mapping's output.
        bank: The inventory of the target's waveform units, for unit selection.
        causal_network: The network for hop-by-hop conversion.
    """

    backend: str
    analysis: Analysis
    speakers: list[Speaker]
    target_index: int
    parameters: B
    variance_gains: Array
    duration_ratios: list[float]
    training: TrainingRecord
    compensation: Compensation | None = None
    bank: UnitInventory | None = None
    causal_network: CausalNetwork | None = None

    def __post_init__(self) -> None:
        speaker_count = len(self.speakers)
        if not 0 <= self.target_index < speaker_count or len(self.duration_ratios) != speaker_count:
            raise ValueError(
                f"its target index {self.target_index} and {len(self.duration_ratios)} durations "
                f"do not fit its {speaker_count} speakers"
            )
        require_shape("variance_gains", self.variance_gains, speaker_count, speaker_count, self.analysis.order)
        for speaker in self.speakers:
            speaker.check_shapes(self.analysis.order)

    @property
    def any_direction(self) -> bool:
        """Whether the model converts between any two of its speakers."""
        return self.parameters.converts_any_direction

    @cached_property
    def units(self) -> Units | None:
        """The searchable form of the unit inventory, if the model has one."""
        return Units(self.bank, self.parameters.unit_embeddings) if self.bank else None

    def create_context(
        self, route: Route, options: ConversionConfig, profile_overrides: ProfileConfig | None = None
    ) -> MappingContext:
        """Return what the back-end needs to convert along `route`. The `options` are not validated here."""
        return MappingContext(
            analysis=self.analysis,
            speakers=self.speakers,
            target=self.target_index,
            variance_gains=self.variance_gains,
            training=self.training,
            causal_network=self.causal_network,
            route=route,
            options=options,
            profile_overrides=profile_overrides or ProfileConfig(),
        )

    def estimate_quality(self) -> QualityEstimate:
        """Return the back-end's estimate of this model's output quality."""
        return self.parameters.estimate_quality(self.training, len(self.speakers))

    def describe_stored_speech(self) -> str | None:
        """Return what the model holds from which the target's speech could be reconstructed, if anything."""
        return self.bank.describe() if self.bank else self.parameters.describe_stored_speech()

    def get_speaker_index(self, name: str) -> int:
        """Return the index of the speaker `name`. An exact match takes precedence over a normalised one."""
        names = [speaker.name for speaker in self.speakers]
        matching_names = [candidate for candidate in names if normalise_name(candidate) == normalise_name(name)]
        if name not in names and len(matching_names) != 1:
            raise UsageError(f"this model has no speaker {name}; it has {', '.join(names)}")
        return names.index(name if name in names else matching_names[0])

    def resolve_route(self, source: str | None = None, target: str | dict[str, float] | None = None) -> Route:
        """Return the source index and the normalised output weights for speakers given by name.

        `target` is a name, or a weight for each of several names. With two speakers, either or both may be omitted.
        """
        speaker_count = len(self.speakers)
        if speaker_count == 1:
            if source is not None or (target is not None and not isinstance(target, str)):
                raise UsageError(f"this model has one voice, {self.speakers[0].name}; omit --from and --to")
            return Route(0 if target is None else self.get_speaker_index(target), np.ones(1))
        source_index = None if source is None else self.get_speaker_index(source)
        blend = np.zeros(speaker_count)
        if target is None:
            blend[1 - source_index if speaker_count == 2 and source_index is not None else self.target_index] = 1
        for name, weight in ({target: 1.0} if isinstance(target, str) else target or {}).items():
            blend[self.get_speaker_index(name)] += weight
        if not np.isfinite(blend).all() or (blend < 0).any() or not blend.any():
            raise UsageError(f"--to {target}: the weights of a blend must be positive numbers")
        if source_index is None and speaker_count > 2:
            names = ", ".join(speaker.name for speaker in self.speakers)
            raise UsageError(f"this model has several speakers ({names}); name the source speaker with --from")
        source_index = int(blend[1] == 0) if source_index is None else source_index
        if not self.any_direction and (source_index == self.target_index or blend[self.target_index] != blend.sum()):
            raise UsageError(
                f"this {self.backend} model converts only to {self.speakers[self.target_index].name}; "
                "train with --backend gplvm for any direction and for blends"
            )
        return Route(source_index, blend / blend.sum())

    def compute_duration_ratio(self, route: Route) -> float:
        """Return the factor on durations that gives the source the tempo of the output voice."""
        return float(
            np.clip(route.blend @ self.duration_ratios / self.duration_ratios[route.source], *DURATION_RATIO_LIMITS)
        )


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read and validate the model file at `path`, which `train` or `enrol` wrote."""
    with archive.open_archive(Path(path), "model") as model_file:
        name = model_file.tree["backend"]
        if name not in BACKENDS:
            raise VctoolError(f"{path}: this vctool has no back-end {name}; upgrade vctool")
        model_type: Any = Model[load_backend_class(name)]  # ty: ignore[invalid-type-form]
        # On a separate instance: caches filled here, with the caller's BLAS threads, would change results.
        check_consistency(model_file.content(model_type))
        return model_file.content(model_type)
