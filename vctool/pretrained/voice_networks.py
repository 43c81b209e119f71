"""The networks of `recipes/pretrain`, which ship in this package and run in onnxruntime."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from vctool.arrays import Array
from vctool.errors import VctoolError
from vctool.pretrained.network_constants import HEAD_DELAYS, PROJECTION_FILE_NAME
from vctool.pretrained.onnx_graph import create_session
from vctool.storage.fingerprints import compute_file_digest, compute_fingerprint

NETWORK_NAMES = "encoder", "bank", "decoder", *(f"head-{delay}" for delay in HEAD_DELAYS)


def get_weights_directory() -> Path:
    """Return the directory that VCTOOL_NETWORKS names, or else the package's own."""
    return Path(os.environ.get("VCTOOL_NETWORKS") or Path(__file__).with_name("weights"))


@cache
def _compute_digest(directory: Path, *file_names: str) -> str:
    try:
        return compute_fingerprint([compute_file_digest(directory / name) for name in file_names])
    except OSError as error:
        raise VctoolError(f"{error.filename}: {error.strerror}; check VCTOOL_NETWORKS, or reinstall vctool") from error


def compute_weights_digest() -> str:
    """Return a digest of all the networks."""
    return _compute_digest(get_weights_directory(), *(f"{name}.onnx" for name in NETWORK_NAMES))


def compute_content_space_digest() -> str:
    """Return a digest that is equal for all encoders whose content vectors are interchangeable."""
    return _compute_digest(get_weights_directory(), PROJECTION_FILE_NAME)


@cache
def _load_session(path: Path) -> Any:
    return create_session(path)


class Network:
    """One of NETWORK_NAMES. A causal network keeps its state, so consecutive calls continue one signal."""

    def __init__(self, name: str) -> None:
        self._session = _load_session(get_weights_directory() / f"{name}.onnx")
        self._state = {
            description.name: np.zeros(description.shape, np.float32)
            for description in self._session.get_inputs()
            if description.name == "state"
        }

    def compute_outputs(self, **inputs: Array) -> list[Array]:
        """Return the outputs for the float32 `inputs`. Neither has a batch axis, and neither includes the state."""
        outputs = self._session.run(None, {name: value[None] for name, value in inputs.items()} | self._state)
        if self._state:
            self._state["state"] = outputs.pop()
        return [output[0] for output in outputs]
