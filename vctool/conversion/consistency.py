"""Checking that a loaded model's arrays are consistent, by running each of its mappings on a few synthetic frames."""

from typing import TYPE_CHECKING

import numpy as np

from vctool.arrays import require_shape
from vctool.backends.base import FeatureBackend
from vctool.backends.mapping import Route
from vctool.features.causal_analysis import frame_samples
from vctool.features.types import NOISE_RATIO_BANDS_HZ, Analysis, Features
from vctool.speakers.statistics import Speaker

if TYPE_CHECKING:
    from vctool.conversion.model import Model

PROBE_FRAME_COUNT = (
    7  # less than any mel-cepstral order, so that a frame axis cannot broadcast against a coefficient axis
)


def _make_probe(analysis: Analysis, speaker: Speaker) -> Features:
    """Return PROBE_FRAME_COUNT voiced frames near the mean mel-cepstrum of `speaker`."""
    mcep_without_c0 = speaker.mean + np.random.default_rng(0).normal(0, 0.1, (PROBE_FRAME_COUNT, analysis.order))
    mcep = np.pad(mcep_without_c0, ((0, 0), (1, 0))).astype(np.float32)
    return Features(
        analysis=analysis,
        profile=speaker.profile,
        f0_hz=np.full(PROBE_FRAME_COUNT, np.exp(speaker.pitch.log_mean), np.float32),
        mcep=mcep,
        power_db=analysis.compute_power_db(mcep).astype(np.float32),
        aperiodicity_db=np.full((PROBE_FRAME_COUNT, analysis.aperiodicity_bands), -10, np.float32),
        recording_rate=analysis.sample_rate,
        recording_samples=round(PROBE_FRAME_COUNT * analysis.samples_per_frame),
        bandwidth_hz=speaker.bandwidth_hz,
        noisiness=np.zeros((PROBE_FRAME_COUNT, len(NOISE_RATIO_BANDS_HZ)), np.float32),
    )


def _run_mappings(model: Model) -> None:
    backend = model.parameters
    speaker_count = len(model.speakers)
    sources = [index for index in range(speaker_count) if index != model.target_index or speaker_count == 1]
    # The speakers of an any-direction back-end share its arrays.
    for source in sources[-1:] if model.any_direction else sources:
        probe = _make_probe(model.analysis, model.speakers[source])
        mapped = backend.convert_probe(probe, Route(source, np.eye(speaker_count)[model.target_index]))
    if model.compensation:
        model.compensation.apply(mapped)
    if model.causal_network:
        sample_rate = model.analysis.sample_rate
        extractor = model.causal_network.create_extractor(sample_rate, model.speakers[0])
        inputs = extractor.extract_features(frame_samples(np.zeros(sample_rate // 10, np.float32), sample_rate)[:1])
        frames = model.causal_network.predict(inputs)
        require_shape("causal mel-cepstrum", frames.mcep_without_c0, 2, model.analysis.order)
        require_shape("causal aperiodicity", frames.aperiodicity_db, 2, model.analysis.aperiodicity_bands)
        require_shape(
            "causal source mel-cepstrum", model.causal_network.predict_source_mcep(inputs), 2, model.analysis.order
        )


def check_consistency(model: Model) -> None:
    """Raise ValueError if a feature mapping cannot run. This fills the back-end's caches."""
    if not isinstance(model.parameters, FeatureBackend):
        return
    try:
        with np.errstate(all="ignore"):
            _run_mappings(model)
    except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"its arrays have inconsistent shapes: {error}") from error
