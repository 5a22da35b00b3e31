"""A user's own objective, called for one cell or, where that gives the same scores, for many at once."""

import inspect
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numba
import numpy as np

from wfo_dist.activity import calling
from wfo_dist.arrays import Floats
from wfo_dist.errors import StrategyError
from wfo_dist.strategies.user_code import UserCode

# With fewer cells than this over all instruments, calling a function takes less time than compiling it.
FEWEST_COMPILED = 20_000
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc"}, "boundscheck": True}


@dataclass(frozen=True)
class OwnObjective:
    """A function of a window's session returns and, if it has such an argument, of its `trades`."""

    source: UserCode
    is_worth_compiling: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def takes_trades(self) -> bool:
        return "trades" in self._arguments

    def __call__(self, returns: Floats, trades: Floats | None = None) -> float:
        return self.each(returns[None], None if trades is None else [trades])[0]

    def each(self, rows: Floats, trades: list[Floats] | None = None) -> list[float]:
        """By one call for each row of `rows[cell, session]`, which the function may change."""
        function, named = self.source.value, {"axis": -1} if "axis" in self._arguments else {}
        try:
            with np.errstate(all="ignore"), calling(f"the objective {self.source.name}"):
                if trades is None:
                    scores = [function(row, **named) for row in rows]
                else:
                    scores = [
                        function(row, trades=own, **named) for row, own in zip(rows, trades, strict=True)
                    ]
            return [math.nan if score is None else float(score) for score in scores]
        except Exception as error:
            failure = self.source.explain(error)
            raise StrategyError(f"The objective {self.source.name} gave no number: {failure}") from error

    def of_cells(self, returns: Floats) -> Any:
        """The scores of `returns[cell, session]`. A quicker way is dropped once it fails or is found to differ."""
        while len(returns) > 1 and self._at_once:
            with suppress(Exception), np.errstate(all="ignore"), calling(f"the objective {self.source.name}"):
                scores = np.asarray(self._at_once[0](returns.copy()), float)
                if scores.shape == (len(returns),) and all(
                    _agree(scores[row], self(returns[row].copy())) for row in self._checked_rows(scores)
                ):
                    return scores
            del self._at_once[0]
        return self.each(returns.copy())

    def _checked_rows(self, scores: Floats) -> list[int]:
        """Where the score is furthest from zero and, for a function with an `axis`, where it is next furthest.

        One that forgets the axis in a `max` is right for the most extreme cell, and for no other.
        """
        sizes = np.where(np.isfinite(scores), np.abs(scores), -1)
        first = int(sizes.argmax())
        if "axis" not in self._arguments:
            return [first]
        return [first, int(np.where(sizes < sizes[first], sizes, -2).argmax())]

    @cached_property
    def _arguments(self) -> list[str]:
        try:
            return list(inspect.signature(self.source.value).parameters)[1:]
        except (TypeError, ValueError):  # A compiled function need have no signature.
            return []

    @cached_property
    def _at_once(self) -> list[Callable[[Floats], Any]]:
        if "axis" in self._arguments:
            return [partial(self.source.value, axis=-1)]
        return [_compiled_loop(self.source.value)] if self.is_worth_compiling else []


def _agree(score: float, expected: float) -> bool:
    """Far within the tolerance of a tie. Nothing that is not finite can be chosen."""
    if not (math.isfinite(score) or math.isfinite(expected)):
        return True
    return math.isclose(score, expected, rel_tol=1e-10, abs_tol=1e-11)


def _compiled_loop(function: Any) -> Callable[[Floats], Floats]:
    """Nothing is compiled until it is called, which fails if numba does not understand the function."""
    if inspect.isfunction(function):
        function = numba.njit(function, **_OPTIONS)

    @numba.njit(**_OPTIONS)
    def score_each(returns: Floats) -> Floats:
        scores = np.full(len(returns), np.nan)
        for cell in range(len(returns)):
            score = function(returns[cell])
            if score is not None:
                scores[cell] = score
        return scores

    def quietly(returns: Floats) -> Floats:
        if score_each.signatures:
            return score_each(returns)
        with warnings.catch_warnings(action="ignore"):
            return score_each(returns)

    return quietly
