"""`selection.top`: the cells that are traded together, best first."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.scoring.sweep import Pick
from wfo_dist.search.selector import NO_CELL, select
from wfo_dist.study.selection import SelectionSettings


def select_top(selection: SelectionSettings, scores: Floats, neighbourhood: Floats, eligible: Bools) -> Ints:
    """By [rank, split]: the cell that would be chosen without those ranked before it, or NO_CELL."""
    ranks = [select(selection.pick, scores, neighbourhood, eligible)]
    left = eligible.copy() if selection.top > 1 else eligible
    while len(ranks) < min(selection.top, scores.shape[1]):
        (choosing,) = np.nonzero(ranks[-1] != NO_CELL)
        left[choosing, ranks[-1][choosing]] = False
        ranks.append(select(selection.pick, scores, neighbourhood, left))
    return np.array(ranks)


def together(ranked: Sequence[Pick]) -> Sequence[Any]:
    """One split's picks as the fields of one `Choice`. Its training return is the mean of theirs."""
    best, *others = [ranked[0], *(pick for pick in ranked[1:] if pick.parameters is not None)]
    if not others:
        return best
    earned = fmean(pick.total_return or 0.0 for pick in (best, *others))
    return [*best._replace(total_return=earned), [[pick.parameters, pick.score] for pick in others]]
