import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter1d

from vctool.dsp.trajectory import append_deltas, generate_trajectory, smooth_frames

random_shapes = given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 999))


@random_shapes
def test_mlpg_solves_the_dense_normal_equations(frame_count, dimension_count, seed):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(frame_count, 2 * dimension_count))
    variances = rng.uniform(0.05, 3, (frame_count, 2 * dimension_count))
    window = np.vstack([np.eye(frame_count), ((np.eye(frame_count, k=1) - np.eye(frame_count, k=-1)) / 2)[1:-1]])
    for column, actual in enumerate(generate_trajectory(means, variances).T):
        mean, variance = (
            np.r_[moments[:, column], moments[1:-1, dimension_count + column]] for moments in (means, variances)
        )
        weighted = window.T / variance
        assert np.allclose(actual, np.linalg.solve(weighted @ window, weighted @ mean))


@random_shapes
def test_mlpg_recovers_a_trajectory_from_its_deltas(frame_count, dimension_count, seed):
    rng = np.random.default_rng(seed)
    for trajectory in (np.full((frame_count, dimension_count), 7.0), rng.normal(size=(frame_count, dimension_count))):
        assert np.allclose(
            generate_trajectory(append_deltas(trajectory), rng.uniform(0.01, 3, (frame_count, 2 * dimension_count))),
            trajectory,
        )


@random_shapes
def test_smoothing_is_a_moving_average(frame_count, radius, seed):
    trajectory = np.random.default_rng(seed).normal(size=(frame_count, 2))
    assert np.allclose(
        smooth_frames(trajectory, radius), uniform_filter1d(trajectory, 2 * radius + 1, axis=0, mode="nearest")
    )
