import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from vctool.dsp import dtw as module
from vctool.dsp.dtw import compute_dtw_path, compute_frame_positions


def compute_reference_cost(cost, penalty):
    total = np.full((len(cost) + 1, cost.shape[1] + 1), np.inf)
    total[0, 0] = 0
    for (i, j), value in np.ndenumerate(cost):
        total[i + 1, j + 1] = value + min(total[i, j], total[i, j + 1] + penalty, total[i + 1, j] + penalty)
    return total[-1, -1]


def assert_valid_path(path, row_count, column_count):
    assert path[:, 0].tolist() == [0, 0]
    assert path[:, -1].tolist() == [row_count - 1, column_count - 1]
    assert {tuple(step) for step in np.diff(path).T} <= {(0, 1), (1, 0), (1, 1)}


@given(st.integers(1, 25), st.integers(1, 25), st.sampled_from([0.0, 0.4]), st.integers(0, 999))
def test_path_cost_matches_the_reference_recursion(row_count, column_count, penalty, seed):
    rng = np.random.default_rng(seed)
    cost = cdist(rng.normal(size=(row_count, 3)).round(), rng.normal(size=(column_count, 3)).round())
    path = module.find_min_cost_path(cost.copy(), penalty)
    assert_valid_path(path, row_count, column_count)
    off_diagonal = (np.diff(path).sum(axis=0) == 1).sum()
    assert cost[path[0], path[1]].sum() + penalty * off_diagonal == pytest.approx(compute_reference_cost(cost, penalty))


@pytest.mark.parametrize("exact_cells", [module.MAX_EXACT_CELL_COUNT, 100], ids=["exact", "fastdtw"])
def test_known_time_warp_is_recovered(monkeypatch, exact_cells):
    monkeypatch.setattr(module, "MAX_EXACT_CELL_COUNT", exact_cells)
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(80, 4)).cumsum(axis=0)
    source_indices = np.repeat(np.arange(80), rng.integers(1, 4, 80))
    path = compute_dtw_path(frames, frames[source_indices])
    assert_valid_path(path, 80, len(source_indices))
    assert np.array_equal(compute_frame_positions(path, len(source_indices)), source_indices)
