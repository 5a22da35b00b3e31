"""The hills of a surface of scores."""

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.search.grid import Grid

_DECIMALS = 9  # Scores that agree this far tie, and the first cell is the higher.


def summits(grid: Grid, scores: Floats) -> Ints:
    """For each cell, the local maximum that always stepping to the highest neighbour leads to."""
    order = np.argsort(-np.nan_to_num(scores.round(_DECIMALS), nan=-np.inf), kind="stable")
    best = np.full(grid.combinations, len(grid))
    best[grid.places[order]] = np.arange(len(grid))
    for length, stride in grid.numeric_axes:
        ranks = best.reshape(-1, length, stride)
        before = ranks.copy()
        np.minimum(ranks[:, 1:], before[:, :-1], out=ranks[:, 1:])
        np.minimum(ranks[:, :-1], before[:, 1:], out=ranks[:, :-1])
    reached = order[best[grid.places]]
    while not np.array_equal(further := reached[reached], reached):
        reached = further
    return reached


def local_maxima(grid: Grid, scores: Floats) -> Ints:
    """The cells with a score that no neighbour beats, the highest first."""
    tops = np.unique(summits(grid, scores))
    tops = tops[np.isfinite(scores[tops])]
    return tops[np.argsort(-scores[tops].round(_DECIMALS), kind="stable")]
