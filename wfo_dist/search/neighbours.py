"""Neighbourhoods among sampled points, most of whose neighbours were never tried."""

from itertools import product

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.parameters.space import Space, first_of_each, rows_of
from wfo_dist.search.selector import best_first

LEADERS = 5
MOST_AXES_WITH_DIAGONALS = 6  # A point has 728 neighbours on six axes, and half a million on twelve.
_LOOKED_UP_AT_ONCE = 2**18


def has_diagonals(space: Space) -> bool:
    return len(space.numeric) <= MOST_AXES_WITH_DIAGONALS


def most_neighbours(space: Space, top: int = 1) -> int:
    return max(LEADERS, top) * (len(_steps(len(space.numeric), has_diagonals(space))) - 1)


def neighbours_of_leaders(space: Space, points: Floats, scores: Floats, top: int = 1) -> Floats:
    """The neighbours of the best-scoring points that are not among `points`. NaN never leads."""
    around, _ = _around(space, points[best_first(scores, max(LEADERS, top))], has_diagonals(space))
    around = around[first_of_each(around)]
    return around[rows_of(around, points) < 0]


def neighbourhood_means(space: Space, points: Floats, scores: Floats) -> Floats:
    """The mean defined score of each point and its neighbours; NaN unless all of them are among `points`."""
    means, rows = np.full(len(points), np.nan), np.arange(len(points))
    # The few neighbours along the axes rule out most points, before the many diagonal ones are sought.
    for diagonals in sorted({False, has_diagonals(space)}):
        complete = np.zeros(len(points), bool)
        size = max(_LOOKED_UP_AT_ONCE // len(_steps(len(space.numeric), diagonals)), 1)
        for some in np.split(rows, range(size, len(rows), size)):
            complete[some], means[some] = _means(space, points[some], diagonals, points, scores)
        rows = np.flatnonzero(complete)
    return np.where(complete, means, np.nan)


def _means(
    space: Space, centres: Floats, diagonals: bool, points: Floats, scores: Floats
) -> tuple[Bools, Floats]:
    around, centre = _around(space, centres, diagonals)
    rows = rows_of(around, points)
    defined = (rows >= 0) & ~np.isnan(scores[rows])
    missing, count, total = (
        np.bincount(centre, weights, len(centres))
        for weights in (rows < 0, defined, np.where(defined, scores[rows], 0))
    )
    return missing == 0, total / np.where(count > 0, count, np.nan)


def _around(space: Space, centres: Floats, diagonals: bool) -> tuple[Floats, Ints]:
    """Each centre and its allowed neighbours, with the row of the centre that each belongs to."""
    steps = _steps(len(space.numeric), diagonals)
    around = np.repeat(centres[:, None], len(steps), axis=1)
    for axis, step in zip(space.numeric, steps.T, strict=True):
        scale, here = space.scales[axis], centres[:, axis]
        around[:, :, axis] = np.column_stack([scale.beside(here, -1), here, scale.beside(here, 1)])[
            :, step + 1
        ]
    centre, step = np.nonzero(~np.isnan(around).any(axis=2))
    inside = around[centre, step]
    allowed = space.allows(inside)
    return inside[allowed], centre[allowed]


def _steps(axes: int, diagonals: bool) -> Ints:
    if diagonals:
        return np.array(list(product((-1, 0, 1), repeat=axes)), np.int64)
    along = np.eye(axes, dtype=np.int64)
    return np.vstack([-along, np.zeros((1, axes), np.int64), along])
