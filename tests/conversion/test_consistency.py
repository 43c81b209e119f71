"""A model whose arrays have inconsistent shapes is rejected when it is loaded."""

import re

import numpy as np
import pytest

import vctool
from tests.support import ROOT
from vctool.errors import VctoolError

RELEASED = ROOT / "tests/storage/released/version-2"
# Axes whose length no other array depends on, and one that broadcasts when truncated.
FREE_AXES = re.compile(r"(marks|decline|frames|contents):0|styles:1|tones.*slopes:2")


@pytest.mark.parametrize("backend", ["enhancer", "ensemble", "gplvm", "knn", "nmf-gmm"])
def test_model_with_a_truncated_array_is_rejected(tmp_path, backend):
    with np.load(RELEASED / f"{backend}.npz") as stored:
        members = dict(stored)
    path = tmp_path / "model.npz"
    accepted = []
    for name, array in members.items():
        for axis in range(array.ndim):
            np.savez(path, **members | {name: np.delete(array, -1, axis)})
            try:
                vctool.load_model(path)
            except VctoolError as error:
                assert f"{path}: damaged" in str(error)
            else:
                accepted.append(f"{name}:{axis}")
    assert [name for name in accepted if not FREE_AXES.search(name)] == []
    np.savez(path, **members)
    assert vctool.load_model(path).backend == backend
