"""Estimation of a speaker's F0 range and silence level, and selection of analysis settings for a sample rate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.config.schema import AnalysisConfig, ProfileConfig
from vctool.dsp.decibels import compute_speech_level_db
from vctool.dsp.native_imports import pysptk
from vctool.errors import UsageError, VctoolError
from vctool.features.analysis import prepare_samples
from vctool.features.constant_f0 import estimate_constant_f0, is_natural_speech
from vctool.features.f0_tracking import track_pitch
from vctool.features.types import ACTIVE_VOICED_DB, MIN_F0_HZ, WORLD_MINIMUM_RATE, Analysis, Features, Profile

ESTIMATION_RATE = 16000
ESTIMATION_PERIOD_MS = 10
ESTIMATION_ANALYSIS = Analysis(ESTIMATION_RATE, ESTIMATION_PERIOD_MS, 24, 0.41, "swift")
GENERIC_PROFILE = Profile(MIN_F0_HZ, 700.0, -30.0)  # for an unknown speaker
DEFAULT_FRAME_PERIOD_MS = 5.0
MAX_SAMPLE_RATE = 48000
CONSTANT_F0_TEST_SECONDS = 5  # of each recording
DEFAULT_ELECTROLARYNX_F0_HZ = 100.0


def select_corpus_rate(sample_rates: Sequence[int]) -> int:
    """Return the lowest of `sample_rates` in Hz. Narrowband rates count only if there is no wideband rate."""
    wideband = [sample_rate for sample_rate in sample_rates if sample_rate >= WORLD_MINIMUM_RATE]
    return int(np.clip(min(wideband or sample_rates), 8000, MAX_SAMPLE_RATE))


@cache  # the search for alpha is slow, and resynthesis calls this for every segment
def choose_analysis(config: AnalysisConfig, sample_rate: int) -> Analysis:
    """Return the settings in `config`, with defaults for recordings at `sample_rate` Hz where it has none."""
    sample_rate = config.sample_rate or sample_rate
    order = config.order or round(np.interp(np.log(sample_rate), np.log([8000, 16000, 48000]), [29, 39, 59]))
    alpha = (
        config.alpha
        if config.alpha is not None
        else round(float(pysptk.util.mcepalpha(sample_rate, 0.2, 0.7, 0.005)), 3)
    )
    return Analysis(
        sample_rate, config.frame_period_ms or DEFAULT_FRAME_PERIOD_MS, order, alpha, config.tracker or "swift"
    )


def find_profile(recordings: Sequence[Audio]) -> Profile:
    """Estimate a speaker's F0 range, silence level and electrolarynx F0, if any, from their `recordings`."""
    contours = []
    levels = []
    waveforms = [prepare_samples(audio, ESTIMATION_RATE)[0] for audio in recordings]
    for samples in waveforms:
        level_db = _compute_level_db(samples)
        f0_hz = track_pitch(samples, ESTIMATION_ANALYSIS, GENERIC_PROFILE, refine=False)[: len(level_db)]
        contours.append(f0_hz[(f0_hz > 0) & (level_db > ACTIVE_VOICED_DB)])
        levels.append(level_db)
    f0_hz = np.concatenate(contours)
    level_db = np.concatenate(levels)
    # Quartiles, because the extremes are mostly octave errors.
    lower_quartile_hz, upper_quartile_hz = np.percentile(f0_hz, [25, 75]) if len(f0_hz) >= 20 else (100, 280)
    noise_db = np.percentile(level_db[level_db > -100], 3) if (level_db > -100).any() else -100
    return Profile(
        f0_floor_hz=float(round(max(MIN_F0_HZ, 0.62 * lower_quartile_hz))),
        f0_ceiling_hz=float(round(1.8 * upper_quartile_hz)),
        silence_db=float(round(np.clip(noise_db + 8, -30, -12))),
        electrolarynx_f0_hz=estimate_constant_f0(
            [samples[: CONSTANT_F0_TEST_SECONDS * ESTIMATION_RATE] for samples in waveforms], ESTIMATION_RATE
        ),
    )


def _compute_level_db(samples: Array) -> Array:
    """Return the (frames,) power of `samples`, which are at ESTIMATION_RATE, in dB relative to their speech level."""
    hop_length = ESTIMATION_RATE * ESTIMATION_PERIOD_MS // 1000
    power = np.square(samples[: len(samples) // hop_length * hop_length]).reshape(-1, hop_length).mean(axis=1)
    power_db = 10 * np.log10(np.convolve(power, np.ones(3) / 3, "same") + 1e-20)
    return power_db - max(compute_speech_level_db(power_db), -100)


def matches_profile(content: Audio | Features, profile: Profile) -> bool:
    """Return False if `content` is natural speech and `profile` was estimated to be a constant-F0 electrolarynx's."""
    if not profile.electrolarynx_f0_hz or "electrolarynx" in profile.given:
        return True
    return not is_natural_speech(content) if isinstance(content, Audio) else bool(content.profile.electrolarynx_f0_hz)


def override_profile(profile: Profile, config: ProfileConfig) -> Profile:
    """Return `profile` with each value that `config` sets. Raise UsageError if the F0 range is empty."""
    values = vars(profile).copy()
    overrides = {name: value for name in values if (value := getattr(config, name, None)) is not None}
    forced_keys = ["electrolarynx"] * bool(config.electrolarynx and not profile.electrolarynx_f0_hz)
    values |= overrides | {"given": tuple(sorted({*profile.given, *overrides, *forced_keys}))}
    if config.electrolarynx is not None:
        f0_hz = profile.electrolarynx_f0_hz or DEFAULT_ELECTROLARYNX_F0_HZ
        values["electrolarynx_f0_hz"] = f0_hz if config.electrolarynx else None
    if values["f0_floor_hz"] >= values["f0_ceiling_hz"]:
        raise UsageError(
            "f0_floor_hz ({f0_floor_hz:g}) must be under f0_ceiling_hz ({f0_ceiling_hz:g}); set both".format(**values)
        )
    return Profile(**values)


def override_feature_profile(features: Features, config: ProfileConfig) -> Features:
    """Apply `config` to the profile of `features`. Their F0 is already tracked, so changing its range is an error."""
    for name in ("f0_floor_hz", "f0_ceiling_hz"):
        extracted_hz = getattr(features.profile, name)
        requested_hz = getattr(config, name)
        if requested_hz not in (None, extracted_hz):
            raise VctoolError(
                f"features from other settings ({name} is {extracted_hz:g}, not {requested_hz:g}); extract them again"
            )
    return replace(features, profile=override_profile(features.profile, config))
