"""Unit selection: a Viterbi search of the inventory that minimises the sum of target costs and join costs.

Hunt and Black, "Unit Selection in a Concatenative Speech Synthesis System Using a Large Speech Database".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from vctool.arrays import Array, compute_squared_distances
from vctool.features.types import Analysis, Features, FrameVector
from vctool.synthesis.unit_inventory import UnitInventory

FRAME_VECTOR = FrameVector(24, level_weight=0.03, voicing_weight=0.6)
BLOCK_STEPS = 64


@dataclass(frozen=True)
class SelectionOptions:
    """Tuned values of the search. Costs are in units of Euclidean distance between frame vectors.

    Attributes:
        context_ms: Offset of the neighbouring frames in a unit's key.
        context_weight: Factor on those frames.
        f0_weight: Cost for each unit of difference in natural-log F0.
        unvoiced_costs: Target levels in dB, and the costs of an unvoiced unit for a voiced target at them.
        join_cost: Cost of a join between units that are not consecutive.
        candidate_count: Number of new candidates at each step.
        beam_width: Number of best paths whose consecutive units are also candidates.
        content_weight: Factor on the cosine similarity of phonetic content.
        preselection_content_scale: Further factor in preselection, whose squared distances are steeper.
    """

    context_ms: float = 25
    context_weight: float = 0.7
    f0_weight: float = 4.0
    unvoiced_costs: tuple[tuple[float, float], tuple[float, float]] = (-25, -10), (0.3, 2.0)
    join_cost: float = 0.5
    candidate_count: int = 40
    beam_width: int = 20
    content_weight: float = 10.0
    preselection_content_scale: float = 4.0


OPTIONS = SelectionOptions()


def _stack_keys(rows: Array, get_indices: Callable[[int], Array], radius: int) -> Array:
    """Concatenate each of `rows` with its neighbours at `radius`. `get_indices` returns the indices at an offset."""
    return np.hstack(
        [rows[get_indices(0)], *(OPTIONS.context_weight * rows[get_indices(sign * radius)] for sign in (-1, 1))]
    )


@dataclass(frozen=True)
class UnitGrid:
    """The spacing of units. A model with a row for each unit stores the grid that those rows are on.

    Attributes:
        step_ms: Time between units, in the inventory and in the output.
        edge_ms: Margin at each end of a fragment, in which no unit is centred.
        dense_under_seconds: An inventory shorter than this has a unit at every half step.
    """

    step_ms: float = 20
    edge_ms: float = 10
    dense_under_seconds: float = 120


class UnitEmbeddings(NamedTuple):
    """The (units, dimensions) phonetic content `vectors` of the units on `grid`."""

    grid: UnitGrid
    vectors: Array


class UnitLayout:
    """The frame indices of the unit `centres` on `grid`, in fragments with the (fragments + 1,) boundaries `starts`."""

    def __init__(self, starts: Array, analysis: Analysis, grid: UnitGrid) -> None:
        frames = np.arange(starts[-1])
        fragment_indices = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        self.step = analysis.count_frames(grid.step_ms)
        self.first_frames = starts[fragment_indices]
        self.last_frames = starts[fragment_indices + 1] - 1
        edge = analysis.count_frames(grid.edge_ms)
        is_dense = len(frames) < analysis.count_frames(1000 * grid.dense_under_seconds) and self.step % 2 == 0
        is_on_grid = (frames - self.first_frames - edge) % (self.step // 2 if is_dense else self.step) == 0
        self.centres = frames[is_on_grid & (frames >= self.first_frames + edge) & (frames <= self.last_frames - edge)]

    def clip_to_fragment(self, frames: Array, offset: int | Array) -> Array:
        """Return the indices `frames` + `offset`, clipped to each frame's fragment."""
        return np.clip(frames + offset, self.first_frames[frames], self.last_frames[frames])


class Units(UnitLayout):
    """An inventory indexed for search. With `embeddings`, units are on their grid and are also matched by content."""

    def __init__(self, inventory: UnitInventory, embeddings: UnitEmbeddings | None = None) -> None:
        super().__init__(inventory.starts, inventory.analysis, embeddings.grid if embeddings else UnitGrid())
        analysis = inventory.analysis
        frames = np.arange(len(inventory.f0_hz))
        voiced = inventory.f0_hz > 0
        self.inventory = inventory
        # Units are interleaved into groups. The best of each group approximates the top candidates at a lower cost.
        group_size = -(-len(self.centres) // OPTIONS.candidate_count)
        interleaved = np.resize(np.arange(len(self.centres)), (group_size, OPTIONS.candidate_count)).T.ravel()
        self.frames = self.centres[interleaved]
        self.contents = embeddings.vectors[interleaved] if embeddings else np.zeros((len(interleaved), 0), np.float32)
        unit_indices = np.full(len(frames) + self.step, -1)
        unit_indices[self.frames] = np.arange(len(self.frames))
        self.successors = np.where(
            self.frames + self.step <= self.last_frames[self.frames], unit_indices[self.frames + self.step], -1
        )

        rows = FRAME_VECTOR.stack_columns(inventory.mcep_without_c0, inventory.level_db.astype(np.float32), voiced)
        rows[:, :-2] = sum(rows[self.clip_to_fragment(frames, offset), :-2] for offset in (-1, 0, 1)) / 3
        self.keys = _stack_keys(
            rows, partial(self.clip_to_fragment, self.frames), analysis.count_frames(OPTIONS.context_ms)
        )
        self.ends = rows[self.clip_to_fragment(self.frames, self.step // 2), :-2]
        self.beginnings = rows[self.clip_to_fragment(self.frames, -self.step // 2), :-2]
        self.voiced = voiced[self.frames]
        log_f0 = np.log(np.maximum(inventory.f0_hz[self.frames], 1), dtype=np.float32)
        self.mean_log_f0 = float(np.log(inventory.f0_hz[voiced], dtype=np.float32).mean())
        self.scaled_log_f0 = OPTIONS.f0_weight * (log_f0 - self.mean_log_f0) * self.voiced
        self.f0_range_hz = np.percentile(inventory.f0_hz[voiced].astype(np.float32), [10, 90])
        preselection_keys = np.column_stack([self.keys, self.scaled_log_f0])
        self._score_weights = np.vstack(
            [
                -2 * preselection_keys.T,
                np.square(preselection_keys).sum(axis=1),
                -OPTIONS.preselection_content_scale * self.contents.T,
            ]
        )

    def _preselect_units(self, keys: Array, scaled_log_f0: Array, contents: Array) -> Array:
        """Return the (steps, candidates) index of the nearest unit in each group."""
        queries = np.column_stack([keys, scaled_log_f0, np.ones_like(scaled_log_f0), contents])
        group_size = len(self.frames) // OPTIONS.candidate_count
        blocks = np.split(queries, range(BLOCK_STEPS, len(queries), BLOCK_STEPS))
        best = [
            (block @ self._score_weights).reshape(-1, OPTIONS.candidate_count, group_size).argmin(axis=2)
            for block in blocks
        ]
        return np.vstack(best) + group_size * np.arange(OPTIONS.candidate_count)

    def select_units(self, target: Features, embeddings: Array | None = None) -> tuple[Array, Array]:
        """Select a unit for every `step`th frame of `target`, by Viterbi beam search.

        `embeddings` (frames, dimensions) adds phonetic content to the target cost.

        Returns:
            The (steps,) inventory frame index of each unit, and the (steps,) distance of its key from the target's.
        """
        last_frame = len(target.f0_hz) - 1
        frame_indices = np.arange(0, last_frame + self.step + 1, self.step).clip(max=last_frame)
        keys = _stack_keys(
            FRAME_VECTOR.extract_vectors(target),
            lambda offset: np.clip(frame_indices + offset, 0, last_frame),
            target.analysis.count_frames(OPTIONS.context_ms),
        )
        voiced = target.voiced[frame_indices]
        log_f0 = np.log(np.maximum(target.f0_hz[frame_indices], 1), dtype=np.float32)
        scaled_log_f0 = OPTIONS.f0_weight * (log_f0 - self.mean_log_f0) * voiced
        active = np.zeros(0, int)
        total_costs = np.zeros(0)
        history = []
        # Without this cost an unvoiced unit, which has no F0 cost, would be selected wherever the F0 is rare.
        penalties = np.interp(target.level_db[frame_indices], *OPTIONS.unvoiced_costs)
        contents = keys[:, :0] if embeddings is None else OPTIONS.content_weight * embeddings[frame_indices]
        for key, content, step_log_f0, is_voiced, unvoiced_cost, preselected in zip(
            keys,
            contents,
            scaled_log_f0,
            voiced,
            penalties,
            self._preselect_units(keys, scaled_log_f0, contents),
            strict=True,
        ):
            successors = self.successors[active]
            candidates = np.concatenate([preselected, successors[total_costs.argsort()[: OPTIONS.beam_width]]])
            candidates = np.fromiter(set(candidates.tolist()) - {-1}, int)
            errors = self.keys[candidates] - key
            cost = np.sqrt(np.einsum("ij,ij->i", errors, errors)) - self.contents[candidates] @ content
            if is_voiced:
                cost += np.where(
                    self.voiced[candidates], np.abs(self.scaled_log_f0[candidates] - step_log_f0), unvoiced_cost
                )
            if len(active):
                path_costs = np.sqrt(compute_squared_distances(self.ends[active], self.beginnings[candidates]))
                path_costs = path_costs + total_costs[:, None] + OPTIONS.join_cost * (candidates != successors[:, None])
                history.append((active, path_costs.argmin(axis=0)))
                cost = cost + path_costs.min(axis=0)
            active = candidates
            total_costs = cost
        choice = total_costs.argmin()
        path = [active[choice]]
        for earlier, backpointers in reversed(history):
            choice = backpointers[choice]
            path.append(earlier[choice])
        return self.frames[path[::-1]], np.linalg.norm(self.keys[path[::-1]] - keys, axis=1)
