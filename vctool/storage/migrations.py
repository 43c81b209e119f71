"""Migration of an older file's content tree to the current format, before it is validated.

A function's suffix is the format version that it reads. The numbers here are the constants of each release, which its
stored models depend on, so they must not change.
"""

from collections.abc import Callable
from typing import Any

from vctool.storage.field_renames import BACKEND_RENAMES_2, MODEL_RENAMES_2, rename_fields
from vctool.storage.name_digests import digest_basename, digest_name_variants

Tree = dict[str, Any]


def _create_frame_vector_1(orders: int, voicing_weight: float | None = 0.3) -> Tree:
    return {"orders": orders, "level_weight": 0.05, "quietest_db": -40.0, "voicing_weight": voicing_weight}


def _migrate_profile_1(profile: Tree) -> None:
    f0_hz = profile.pop("device_f0_hz")
    profile["electrolarynx_f0_hz"] = f0_hz
    profile["given"] = ["electrolarynx"] * (f0_hz == 100.0)  # the default where no constant F0 was detected


def _migrate_features_1(features: Tree) -> None:
    _migrate_profile_1(features["profile"])
    features |= {"sound": None, "reference_db": None, "noisiness": None, "content": None}


def _migrate_speaker_1(speaker: Tree) -> None:
    _migrate_profile_1(speaker["profile"])
    speaker["prior"]["floor"] = -16.0


def _migrate_alignment_1(corpus: Tree) -> None:
    corpus |= {"settings": None, "other_speakers": []}
    for speaker in corpus["speakers"]:
        _migrate_speaker_1(speaker)
    for sentence in corpus["sentences"]:
        for utterance in filter(None, sentence["readings"]):
            _migrate_features_1(utterance)


def _drop_declarations_1(parameters: Tree) -> None:
    """Remove the back-end's class attributes, which version 1 stored and never read."""
    for name in ("any_direction", "predicts_pitch", "for_device", "variance_share"):
        parameters.pop(name, None)


def _migrate_coding_and_warpings_1(parameters: Tree, order: int) -> None:
    _drop_declarations_1(parameters)
    parameters["coding"] |= {"frame": _create_frame_vector_1(order), "input_orders": max(28, order * 7 // 10)}
    for warping in parameters["warpings"]:
        warping |= {"shrinkage": 0.7, "smoothing_ms": 10}


def _migrate_gmm_1(gmm: Tree, order: int) -> None:
    _migrate_coding_and_warpings_1(gmm, order)
    gmm["warping_shares"] = [gmm.pop("warping_share")] * len(gmm["mappings"])


def _migrate_gplvm_1(gplvm: Tree, order: int) -> None:
    _migrate_coding_and_warpings_1(gplvm, order)
    averaging = {"bandwidth": 0.15, "temperature": 1.5, "input_noise": 0.4, "warping_share": 0.2, "prototypes": 1500}
    gplvm["averaging"] = averaging if gplvm["averaging"] else None
    gplvm["scarcities"] = [gplvm.pop("scarcity")] * len(gplvm["warpings"])
    for utterance in gplvm["script"]:
        _migrate_features_1(utterance["reading"])


def _migrate_ensemble_1(ensemble: Tree, order: int) -> None:
    _migrate_gmm_1(ensemble["gmm"], order)
    if ensemble["gplvm"]:
        _migrate_gplvm_1(ensemble["gplvm"], order)
    context = {"own": _create_frame_vector_1(30), "broad": _create_frame_vector_1(12), "offsets_ms": [20, 50]}
    view: Tree = {"sounds": _create_frame_vector_1(12), "sound_context": [20, 2, 0.6], "tune_context": [60, 3, 0.8]}
    view |= {"source_weight": 2.0, "tune_weight": 0.4, "quietest_db": -40.0}
    rules: Tree = {"period_ms": 10, "slow_ms": 10, "reach_ms": 100, "own_voicing": 0.3, "voiced": 0.6}
    rules |= {"audible_db": -35.0, "hush_levels_db": [-39.0, -29.0], "hush_db": -8.0}
    gmms, networks, network_share = (ensemble.pop(name) for name in ("context_gmms", "networks", "network_share"))
    ensemble |= {"sharpening": 1.2, "sharpening_ms": 10}
    ensemble["sources"] = [
        {
            "context_gmm": gmms[source] | {"context": context} if gmms else None,
            "context_gmm_share": 0.45,
            "gplvm_share": 0.3 if ensemble["gplvm"] else 0.0,
            "network": networks[source] | {"context": context, "period_ms": 10} if networks else None,
            "network_share": network_share,
            "prosody": prosody | {"view": view, "rules": rules},
        }
        for source, prosody in enumerate(ensemble.pop("deliveries"))
    ]


def _migrate_nmf_gmm_1(parameters: Tree, _order: int) -> None:
    view, excitation, intonation = (parameters[name] for name in ("view", "excitation", "intonation"))
    view["phrasing"]["pauses"] = {"running_db": -35.0, "above_buzz": 0.3, "pause_ms": 300, "consonant_ms": 100}
    view["frame"] = _create_frame_vector_1(24, None)
    view["bands"] = {"count": 36, "lowest_hz": 150, "highest_hz": 6000, "equalising": 0.5, "compression": 0.2}
    view |= {"context_steps": 5, "context_decay": 0.7, "floor": 1e-3}
    excitation["rules"] = {"pause_db": -45.0, "most_gain_db": 20.0, "level_unit_db": 10.0, "aperiodicity_unit_db": 30.0}
    excitation["rules"] |= {"level_stretch": 1.3, "quiet_db": -15.0, "quiet_stretch": 0.7}
    intonation |= {"electrolarynx": intonation.pop("device"), "pitch_unit": 0.1, "smoothing_ms": 20}
    parameters["nmf_share"] = 0.3
    if parameters["dictionaries"]:
        parameters["dictionaries"] |= {"iterations": 12, "period_ms": 15}
    for regression in filter(None, [parameters["spectrum"], excitation["regression"], intonation["tones"]]):
        regression["kernel_share"] = 0.7


def _migrate_model_1(model: Tree) -> None:
    for speaker in model["speakers"]:
        _migrate_speaker_1(speaker)
    _drop_declarations_1(model["parameters"])
    backends = {
        "ensemble": _migrate_ensemble_1,
        "gmm": _migrate_gmm_1,
        "gplvm": _migrate_gplvm_1,
        "nmf-gmm": _migrate_nmf_gmm_1,
    }
    backends[model["backend"]](model["parameters"], model["analysis"]["order"])
    model |= {"bank": None, "causal": None}
    if model["compensation"]:
        model["compensation"] |= {"movement_ms": 10, "bias_weight": 10.0}
    # Version 1 recorded the requested analysis settings, which training on feature files ignored.
    model["training"]["settings"]["analysis"] = dict(model["analysis"])


def _migrate_profiles_1(profiles: Tree) -> None:
    """Version 1 did not record the profile's speaker, so the profile is dropped and estimated again."""
    profiles.clear()
    profiles["folders"] = {}


def _migrate_features_2(features: Tree) -> None:
    """Remove two fields of conversion state, which were always null in a file."""
    del features["reference_db"], features["content"]


def _migrate_alignment_2(corpus: Tree) -> None:
    for sentence in corpus["sentences"]:
        for utterance in filter(None, sentence["readings"]):
            _migrate_features_2(utterance)


def _create_causal_parameters_2() -> Tree:
    return {
        "framing": {"hop_seconds": 0.01, "window_seconds": 0.042, "frame_ages_seconds": [0.018, 0.013]},
        "cepstrum": {
            "window_seconds": 0.024,
            "band_count": 48,
            "coefficient_count": 30,
            "min_frequency_hz": 60.0,
            "max_frequency_hz": 7300.0,
            "filter_half_width": 1.5,
        },
        "f0_tracker": {
            "rolloff_hz": 600.0,
            "max_frequency_hz": 1500.0,
            "steps_per_octave": 96,
            "periodicity_range": [0.45, 0.75],
            "octave_cost": 0.03,
            "jump_cost": 0.2,
            "deviation_cost": 0.08,
            "confidence_attack": 0.3,
            "confidence_release": 0.1,
        },
        "level_tracker": {"initial_peak_db": -60.0, "decay_db": 0.01, "max_decay_db": 15.0},
        "context_hops": [2, 3, 4, 6, 9],
        "context_dimension_count": 16,
        "level_floor_db": -60.0,
        "max_power_delta_db": 20.0,
        "level_scale_db": 20.0,
        "log_f0_scale": 0.5,
        "aperiodicity_scale_db": 60.0,
        "gain_limits_db": [-25.0, 10.0],
    }


def _migrate_model_2(model: Tree) -> None:
    training = model["training"]
    training["sentences"] = sorted(map(digest_basename, training["sentences"]))
    # True was recorded by default, and lets speech under music through unconverted.
    training["settings"]["conversion"]["keep_music"] = False
    gplvm = model["parameters"] if model["backend"] == "gplvm" else model["parameters"].get("gplvm")
    script = gplvm["script"] if gplvm else []
    for utterance, digests in zip(
        script, digest_name_variants([utterance.pop("name") for utterance in script]), strict=True
    ):
        utterance["name_digests"] = digests
        _migrate_features_2(utterance["reading"])
    if model["causal"]:
        model["causal"]["parameters"] = _create_causal_parameters_2()
    for network in [model["causal"], *(source["network"] for source in model["parameters"].get("sources", []))]:
        if network:
            network["input_scaling"] = {"mean": network.pop("input_mean"), "scale": network.pop("input_scale")}
    if model["backend"] == "knn":
        model["parameters"]["grid"] = {"step_ms": 20, "edge_ms": 10, "dense_under_seconds": 120}
    renamed = rename_fields(model, MODEL_RENAMES_2 | {"parameters": BACKEND_RENAMES_2[model["backend"]]})
    model.clear()
    model |= renamed


def _migrate_profiles_2(profiles: Tree) -> None:
    profiles["estimates"] = profiles.pop("folders")


# STEPS[n] takes each kind from version n to version n + 1, in place. A kind that is absent did not change.
STEPS: dict[int, dict[str, Callable[[Tree], None]]] = {
    1: {
        "features": _migrate_features_1,
        "alignment": _migrate_alignment_1,
        "model": _migrate_model_1,
        "profile": _migrate_profiles_1,
    },
    2: {
        "features": _migrate_features_2,
        "alignment": _migrate_alignment_2,
        "model": _migrate_model_2,
        "profile": _migrate_profiles_2,
    },
}


def migrate_tree(tree: Tree, kind: str, version: int) -> Tree:
    """Migrate `tree`, the content of a file of `kind` in format `version`, in place, and return it."""
    for step_version in range(version, len(STEPS) + 1):
        if migrate := STEPS[step_version].get(kind):
            migrate(tree)
    return tree
