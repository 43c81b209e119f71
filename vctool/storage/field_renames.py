"""The stored fields that were renamed between format versions, as tables that mirror the content tree.

A table maps a field's old name to its new name, to the table of its children, or to a pair of both. A table for a list
applies to each item. A table's suffix is the format version that has the old names.
"""

from typing import Any

type Renames = dict[str, str | Renames | tuple[str, Renames]]

_FRAME_VECTOR_2: Renames = {"orders": "order", "quietest_db": "level_floor_db"}
_REPRESENTATION_2: Renames = {
    "dynamic": "has_deltas",
    "frame": ("frame_vector", _FRAME_VECTOR_2),
    "input_orders": "input_order",
}
_JOINT_MAPPING_2: Renames = {"members": {"slopes": "coefficients"}}
_GMM_2: Renames = {
    "coding": ("representation", _REPRESENTATION_2),
    "mappings": _JOINT_MAPPING_2,
    "warping_shares": "warping_weights",
}
_GPLVM_2: Renames = {
    "coding": ("representation", _REPRESENTATION_2),
    "model": {"points": "inducing_points", "to_basis": "basis_projection", "explained": "explained_variance"},
    "averaging": {"warping_share": "warping_weight", "prototypes": "prototype_count"},
    "scarcities": "regularisation_scales",
    "script": (
        "enrolment_utterances",
        {"reading": "features", "frames": "frame_indices", "first_content": "first_content_index"},
    ),
}
_CONTEXT_2: Renames = {"own": ("centre", _FRAME_VECTOR_2), "broad": ("neighbour", _FRAME_VECTOR_2)}
_PROSODY_EXTRACTOR_2: Renames = {
    "sounds": ("frame_vector", _FRAME_VECTOR_2),
    "sound_context": "spectral_context",
    "tune_context": "f0_context",
    "source_weight": "excitation_weight",
    "tune_weight": "f0_weight",
    "quietest_db": "level_floor_db",
}
_PROSODY_PARAMETERS_2: Renames = {
    "slow_ms": "smoothing_ms",
    "reach_ms": "voicing_radius_ms",
    "own_voicing": "source_voicing_weight",
    "voiced": "voicing_threshold",
    "audible_db": "min_level_db",
    "hush_levels_db": "pause_levels_db",
    "hush_db": "pause_gain_db",
}
_SOURCE_MODELS_2: Renames = {
    "context_gmm": {"context": _CONTEXT_2, "mapping": _JOINT_MAPPING_2},
    "context_gmm_share": "context_gmm_weight",
    "gplvm_share": "gplvm_weight",
    "network": {"context": _CONTEXT_2},
    "network_share": "network_weight",
    "prosody": {
        "share": "contour_weight",
        "view": ("feature_extractor", _PROSODY_EXTRACTOR_2),
        "rules": ("parameters", _PROSODY_PARAMETERS_2),
    },
}
_KNN_2: Renames = {
    "listener": "content_encoder",
    "space": "content_space",
    "tracks": "trajectories",
    "matching": {
        "neighbours": "neighbour_count",
        "reach_ms": "radius_ms",
        "slow_ms": "smoothing_ms",
        "quietest_db": "level_floor_db",
        "level_share": "level_weight",
        "own_voicing": "source_voicing_weight",
        "voiced": "voicing_threshold",
        "tune_share": "f0_weight",
        "tune_ms": "f0_smoothing_ms",
        "own_shares": "residual_weights",
        "own_orders": "residual_order",
        "voice_ms": "mean_radius_ms",
    },
}
_REGRESSION_2: Renames = {"mixture": _JOINT_MAPPING_2, "kernel_share": "kernel_weight"}
_ELECTROLARYNX_EXTRACTOR_2: Renames = {
    "phrasing": {
        "longest": "max_sentence_frames",
        "longest_gap": "max_gap_frames",
        "pauses": ("pause_detector", {"running_db": "min_active_db", "above_buzz": "noise_margin_ratio"}),
    },
    "frame": ("frame_vector", _FRAME_VECTOR_2),
    "bands": {
        "count": "band_count",
        "lowest_hz": "min_frequency_hz",
        "highest_hz": "max_frequency_hz",
        "equalising": "equalisation_exponent",
        "compression": "compression_exponent",
    },
}
_EXCITATION_PARAMETERS_2: Renames = {
    "most_gain_db": "max_gain_db",
    "level_unit_db": "level_scale_db",
    "aperiodicity_unit_db": "aperiodicity_scale_db",
    "level_stretch": "level_expansion",
    "quiet_db": "dip_level_db",
    "quiet_stretch": "dip_expansion",
}
_NMF_GMM_2: Renames = {
    "view": ("feature_extractor", _ELECTROLARYNX_EXTRACTOR_2),
    "spectrum": _REGRESSION_2,
    "excitation": {"regression": _REGRESSION_2, "rules": ("parameters", _EXCITATION_PARAMETERS_2)},
    "intonation": {
        "tones": ("f0_residual", _REGRESSION_2),
        "tone_share": "residual_weight",
        "pitch_unit": "log_f0_scale",
    },
    "nmf_share": "nmf_weight",
}

BACKEND_RENAMES_2: dict[str, Renames] = {
    "enhancer": {},
    "ensemble": {"gmm": _GMM_2, "gplvm": _GPLVM_2, "sources": _SOURCE_MODELS_2},
    "gmm": _GMM_2,
    "gplvm": _GPLVM_2,
    "knn": _KNN_2,
    "nmf-gmm": _NMF_GMM_2,
}
MODEL_RENAMES_2: Renames = {
    "target": "target_index",
    "durations": "duration_ratios",
    "compensation": {"pitch_limits_hz": "f0_limits_hz", "movement_ms": "smoothing_ms"},
    "bank": {"sound": "waveform", "timbre": "mcep_without_c0", "marks": "pitch_marks"},
    "causal": ("causal_network", {"timbre_gains": "variance_gains", "source_slopes": "source_coefficients"}),
}


def rename_fields(node: Any, renames: Renames) -> Any:
    """Return a copy of `node`, a dict, a list of dicts or None, under `renames`. A missing field raises KeyError.

    `node` is not modified, because an earlier migration step may have put one dict at several places in the tree.
    """
    if node is None or not renames:
        return node
    if isinstance(node, list):
        return [rename_fields(item, renames) for item in node]
    renamed = dict(node)
    for old_name, entry in renames.items():
        value = renamed.pop(old_name)
        if isinstance(entry, str):
            renamed[entry] = value
        elif isinstance(entry, tuple):
            renamed[entry[0]] = rename_fields(value, entry[1])
        else:
            renamed[old_name] = rename_fields(value, entry)
    return renamed
