"""A user's own objective, compiled by numba into a loop over cells and windows."""

import warnings
from collections.abc import Callable
from inspect import isfunction
from typing import Any

import numba
import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.jit.masks import MaskCompiler

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc"}, "boundscheck": True}


def compiled_loop(function: Any) -> Callable[[Floats, Ints, Ints], Floats]:
    """Nothing is compiled until it is called, which fails if numba does not understand the function."""
    if isfunction(function):
        function = numba.njit(function, pipeline_class=MaskCompiler, **_OPTIONS)

    @numba.njit(error_model="numpy", boundscheck=False)
    def score_each(returns: Floats, starts: Ints, ends: Ints) -> Floats:
        scores, room = np.empty((len(starts), len(returns))), np.empty(returns.shape[1])
        for cell in range(len(returns)):
            for window in range(len(starts)):
                given = returns[cell, starts[window] : ends[window]]
                for session in range(len(given)):  # The function may change its argument.
                    room[session] = given[session]
                score = function(room[: len(given)])
                scores[window, cell] = np.nan
                if score is not None:
                    scores[window, cell] = score
        return scores

    def quietly(*arguments: Any) -> Floats:
        if score_each.signatures:
            return score_each(*arguments)
        with warnings.catch_warnings(action="ignore"):
            return score_each(*arguments)

    return quietly
