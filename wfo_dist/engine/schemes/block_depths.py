"""Each split's mean drawdown. Depths do not merge, but splits that begin alike share their steps."""

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.engine.schemes.block_merges import PREVIOUS, SLOT, Merges
from wfo_dist.jit import inline, lean_kernel


class Depths:
    def __init__(self, plan: Merges, cells: int) -> None:
        # After each slot's step: equity over its peak, and the sum of depths. The last is before any step.
        self._plan, self._states = plan, np.empty((len(plan.lengths) + 1, 2, cells))
        self._states[-1] = [[1.0], [0.0]]

    def extend(self, steps: Ints, returns: Floats, row_of: Ints) -> None:
        """Take the steps of the next stretch, in which a cell earns `returns[row_of[step, cell]]`."""
        _deepen(returns, row_of, steps, self._states)

    def means(self) -> Floats:
        """By [fold, cell]."""
        return self._states[self._plan.last, 1] / self._plan.lengths[self._plan.slot, None]


@lean_kernel
def _deepen(returns: Floats, row_of: Ints, steps: Ints, depths: Floats) -> None:
    """Four cells go together, since each session has to wait for the last."""
    last = row_of.shape[1] - 1
    for step in range(len(steps)):
        before, after = depths[steps[step, PREVIOUS]], depths[steps[step, SLOT]]
        for first in range(0, last + 1, 4):
            a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
            row = row_of[step]
            one, two, three, four = returns[row[a]], returns[row[b]], returns[row[c]], returns[row[d]]
            w, x, y, z = _taken(before, a), _taken(before, b), _taken(before, c), _taken(before, d)
            for session in range(len(one)):
                w, x = _after(w, one[session]), _after(x, two[session])
                y, z = _after(y, three[session]), _after(z, four[session])
            for cell, (of_peak, total) in ((a, w), (b, x), (c, y), (d, z)):
                after[0, cell], after[1, cell] = of_peak, total


@inline
def _taken(depths: Floats, cell: int) -> tuple[float, float]:
    return depths[0, cell], depths[1, cell]


@inline
def _after(state: tuple[float, float], session_return: float) -> tuple[float, float]:
    of_peak = state[0] * (1 + session_return)
    of_peak = of_peak if of_peak < 1.0 else 1.0
    return of_peak, state[1] + (1 - of_peak)
