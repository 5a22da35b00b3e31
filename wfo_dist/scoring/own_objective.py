"""A user's own objective, called for one cell or, where that gives the same scores, for many at once."""

import inspect
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from wfo_dist.activity import calling
from wfo_dist.arrays import Floats, Ints
from wfo_dist.errors import StrategyError
from wfo_dist.strategies.user_code import UserCode
from wfo_dist.strategies.user_code.syntax import line_of_handler

# With fewer cells than this over all instruments, calling a function takes less time than compiling it.
FEWEST_COMPILED = 20_000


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

    def each(self, rows: Iterable[Floats], trades: list[Floats] | None = None) -> list[float]:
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

    def of_windows(self, returns: Floats, starts: Ints, ends: Ints) -> Floats:
        """The scores of `returns[cell, session]`, by [window, cell].

        A quicker way is dropped once it fails or is found to differ.
        """
        windows = [*map(slice, starts.tolist(), ends.tolist())]
        while len(returns) > 1 and self._at_once:
            with suppress(Exception), np.errstate(all="ignore"), calling(f"the objective {self.source.name}"):
                scores = self._at_once[0](returns, starts, ends)
                cells = self._checked_cells(scores)
                rows = (returns[cell, windows[at]].copy() for (at, _), cell in np.ndenumerate(cells))
                if _agree(np.take_along_axis(scores, cells, 1).ravel(), np.array(self.each(rows))):
                    return scores
            del self._at_once[0]
        scores = np.array(self.each(row[own].copy() for own in windows for row in returns))
        return scores.reshape(len(windows), len(returns))

    def _checked_cells(self, scores: Floats) -> Ints:
        """By window: where the score is furthest from zero and, for a function with an `axis`, next furthest.

        One that forgets the axis in a `max` is right for the most extreme cell, and for no other.
        """
        sizes = np.where(np.isfinite(scores), np.abs(scores), -1)
        found = [sizes.argmax(1)]
        if "axis" in self._arguments:
            found.append(np.where(sizes < sizes.max(1, keepdims=True), sizes, -2).argmax(1))
        return np.column_stack(found)

    @cached_property
    def _arguments(self) -> list[str]:
        try:
            return list(inspect.signature(self.source.value).parameters)[1:]
        except (TypeError, ValueError):  # A compiled function need have no signature.
            return []

    @cached_property
    def _at_once(self) -> list[Callable[[Floats, Ints, Ints], Floats]]:
        if "axis" in self._arguments:
            return [partial(_along_axis, self.source.value)]
        # Compiled code does not raise where Python does, so it would miss a handler.
        if self.is_worth_compiling and not any(map(line_of_handler, self.source.reached)):
            with suppress(ImportError):  # It extends numba's compiler, which a later numba may have changed.
                from wfo_dist.scoring.compiled_objective import compiled_loop

                return [compiled_loop(self.source.value)]
        return []


def _along_axis(function: Any, returns: Floats, starts: Ints, ends: Ints) -> Floats:
    """The function may change its argument. A new copy for each window would cost page faults."""
    scores, room = np.empty((len(starts), len(returns))), np.empty(len(returns) * (ends - starts).max())
    for window, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        given = room[: len(returns) * (end - start)].reshape(len(returns), -1)
        given[:] = returns[:, start:end]
        scores[window] = found = np.asarray(function(given, axis=-1), float)
        if found.shape != (len(returns),):
            raise ValueError("it must give a score for each row")
    return scores


def _agree(scores: Floats, expected: Floats) -> bool:
    """Far within the tolerance of a tie. Nothing that is not finite can be chosen."""
    are_close = np.abs(scores - expected) <= np.maximum(1e-10 * np.abs(expected), 1e-11)
    return bool(np.where(np.isfinite(expected), are_close, ~np.isfinite(scores)).all())
