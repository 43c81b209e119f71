import io
import json
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from vctool.errors import VctoolError
from vctool.storage import archive


@dataclass
class Tree:
    name: str
    rows: list[np.ndarray | None]


TREE = Tree("x", [np.arange(50.0)])


@given(
    st.text(),
    st.lists(st.none() | arrays(np.float32, array_shapes(min_side=0), elements=st.floats(-9, 9, width=32)), max_size=3),
)
def test_any_tree_round_trips_without_pickles(tmp_path_factory, name, rows):
    path = tmp_path_factory.getbasetemp() / "tree.npz"
    archive.save(path, "model", Tree(name, rows))
    loaded = archive.load(path, "model", Tree)
    assert loaded.name == name
    assert all(np.array_equal(expected, actual) for expected, actual in zip(rows, loaded.rows, strict=True))
    with np.load(path, allow_pickle=False) as members:
        assert json.loads(members["header"].item())["format_version"] == 3


@given(st.floats(0, 0.999), st.integers(1, 255), st.booleans())
def test_corruption_raises_or_leaves_the_data_intact(tmp_path_factory, relative_position, xor_mask, truncate):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    archive.save(path, "model", TREE)
    data = bytearray(path.read_bytes())
    data[int(relative_position * len(data))] ^= xor_mask
    path.write_bytes(data[: int(relative_position * len(data))] if truncate else data)
    try:
        assert np.array_equal(archive.load(path, "model", Tree).rows[0], TREE.rows[0])
    except VctoolError as error:
        assert str(path) in str(error)


def test_newer_format_or_wrong_kind_is_reported(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 4)
        archive.save(tmp_path / "new.npz", "model", TREE)
    with pytest.raises(VctoolError, match="version 4 is newer"):
        archive.load(tmp_path / "new.npz", "model", Tree)
    archive.save(tmp_path / "other.npz", "features", TREE)
    with pytest.raises(VctoolError, match="vctool features file"):
        archive.load(tmp_path / "other.npz", "model", Tree)


def test_decompression_bomb_is_rejected(tmp_path):
    np.savez_compressed(tmp_path / "bomb.npz", header=np.zeros(2**25, np.uint8))
    with pytest.raises(VctoolError, match="would unpack"):
        archive.load(tmp_path / "bomb.npz", "model", Tree)
    oversized_header = io.BytesIO()
    np.lib.format.write_array_header_1_0(oversized_header, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)})
    with zipfile.ZipFile(tmp_path / "oversized.npz", "w") as members:
        members.writestr("header.npy", oversized_header.getvalue())
    with pytest.raises(VctoolError, match="declares more data"):
        archive.load(tmp_path / "oversized.npz", "model", Tree)


@dataclass
class Renamed:
    name: str
    renamed_rows: list[np.ndarray] | None = None


def test_renamed_field_does_not_load_as_its_default(tmp_path):
    archive.save(tmp_path / "x.npz", "model", TREE)
    with pytest.raises(VctoolError, match="missing or unknown fields: renamed_rows, rows"):
        archive.load(tmp_path / "x.npz", "model", Renamed)
