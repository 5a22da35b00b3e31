"""Runs one portfolio strategy on one market."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import cached_property
from typing import Any

import numpy as np

from wfo_dist import activity
from wfo_dist.arrays import Array, Floats
from wfo_dist.data.dataset import BarsLost
from wfo_dist.errors import StrategyError
from wfo_dist.indicators.memo import Memo, active_memo, is_pandas
from wfo_dist.machine import without_collection
from wfo_dist.strategies.definition import FITTED, Strategy
from wfo_dist.strategies.portfolios.definition import Learner
from wfo_dist.strategies.portfolios.market import MarketBars, MarketData
from wfo_dist.strategies.portfolios.tracing import Replay, Step, Trace, Untraceable, traced
from wfo_dist.strategies.portfolios.weights import Weights, listed
from wfo_dist.strategies.targets import name_bar
from wfo_dist.study.cells import Cells, Parameters

_TRACED_AT_ONCE, _GROUPED_CELLS = 1 << 14, 1 << 12


class PortfolioEvaluator:
    """`training` is the bars that a fitted strategy's `fit` may see."""

    def __init__(
        self, strategy: Strategy, data: MarketData, training: slice = slice(None), memo: Memo | None = None
    ) -> None:
        self.strategy, self.data, self.training, self.memo = strategy, data, training, memo or data.memo()
        self.market = MarketBars(data, self.memo)
        self.fits: dict[tuple[Any, ...], Any] = {}
        # Inside this context indicators use the memo, and NaN arithmetic raises no warning.
        self._context = copy_context()
        self._context.run(active_memo.set, self.memo)
        self._context.run(np.seterr, divide="ignore", invalid="ignore", over="ignore")

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.data)

    @cached_property
    def _fitting(self) -> "PortfolioEvaluator":
        is_learner = isinstance(self.strategy.declared.fit, Learner)
        return PortfolioEvaluator(
            self.strategy, self.data.take(slice(self.training.stop) if is_learner else self.training)
        )

    def weights(self, cells: Cells) -> Iterator[tuple[int, Weights]]:
        """Each cell's row and its weights, in whatever order lets them share most. Equal cells are worked out once."""
        for first in range(0, len(cells), _TRACED_AT_ONCE):
            rows: dict[tuple[Any, ...], list[int]] = {}
            for row, parameters in enumerate(cells.take(slice(first, first + _TRACED_AT_ONCE)), first):
                rows.setdefault(tuple(parameters.items()), []).append(row)
            trace = self._replay.begin()
            # A trace is many small objects. A strategy that cannot be traced may leave large ones behind.
            with nullcontext() if traced(self.strategy, trace, parameters) is None else without_collection():
                results = {key: traced(self.strategy, trace, dict(key)) for key in rows}
            for key, result in sorted(results.items(), key=lambda each: getattr(each[1], "rests_on", 0)):
                found = self._replayed(result) or self._called(dict(key))
                yield from ((row, found) for row in rows[key])

    def sharing(self, cells: Cells) -> list[list[int]]:
        """The rows of the first cells, in groups that share a ranking, a fit or a call."""
        groups, trace = dict[Any, list[int]](), Trace()
        names = self.strategy.fit_parameters if self.strategy.is_fitted else cells.names
        for row, cell in enumerate(cells.take(slice(_GROUPED_CELLS))):
            result = traced(self.strategy, trace, cell)
            key = tuple(cell.get(name) for name in names) if result is None else result.rests_on
            groups.setdefault(key, []).append(row)
        return list(groups.values())

    def table(self, parameters: Parameters) -> Floats:
        """One cell's weights on every bar, from a plain call, with 0 for NaN and for what is not live."""
        values = self._wanted(parameters)
        weights = np.where(self.data.live & (values == values), values, 0.0)
        if (infinite := np.isinf(weights)).any():
            raise self._infinite(parameters, *np.argwhere(infinite)[0])
        return weights

    def call(self, parameters: Parameters) -> Any:
        """What the function returns for a cell, whatever that is."""
        function = self.strategy.declared.function
        if not self.strategy.is_fitted:
            return self.run(parameters, function, self.market, **parameters)
        own = self.strategy.own_arguments(parameters) | {FITTED: self.fitted(parameters)}
        return self.run(parameters, function, self.market, **own)

    def fitted(self, parameters: Parameters) -> Any:
        """The result of the strategy's `fit` on the training bars."""
        known = self.strategy.defaults | parameters
        chosen = {name: known[name] for name in self.strategy.fit_parameters if name in known}
        if (key := tuple(chosen.items())) not in self.fits:
            fit, fitting = self.strategy.declared.fit, self._fitting
            told = [self.training.indices(len(self.data))[0]] if isinstance(fit, Learner) else []
            self.fits[key] = fitting.run(parameters, fit, fitting.market, *told, **chosen)
        return self.fits[key]

    def lacks_samples(self, parameters: Parameters) -> bool:
        """Whether the strategy has a learner that could not be fitted."""
        return isinstance(self.strategy.declared.fit, Learner) and self.fitted(parameters).lacks_samples

    def run(self, parameters: Parameters, function: Any, /, *arguments: Any, **named: Any) -> Any:
        """Call some of the strategy's code for a cell."""
        try:
            with activity.calling(self.strategy.name, "", parameters):
                return self._context.run(function, *arguments, **named)
        except BarsLost:  # The market reads a column when it is first wanted.
            raise
        except (Exception, SystemExit) as error:
            failure = self.strategy.source.explain(error)
            if "boolean subtract" in str(error):  # NumPy's own advice would buy both sides.
                failure += "\nFor a long and a short side, divide each first: top / count - bottom / count."
            raise StrategyError(f"{self._describe(parameters)} failed: {failure}") from error

    def locate(self, parameters: Parameters) -> str:
        return f"{self.strategy.source.place}: {self._describe(parameters)}"

    def _describe(self, parameters: Parameters) -> str:
        return f"{self.strategy.name}({', '.join(f'{name}={value!r}' for name, value in parameters.items())})"

    def _replayed(self, result: Step | None) -> Weights | None:
        if result is not None:
            with suppress(Exception, Untraceable):
                found: Weights = self._context.run(self._replay.weights, result)
                return None if np.isinf(found.weights[: 1 if found.are_equal else None]).any() else found
        return None

    def _wanted(self, parameters: Parameters) -> Array:
        if self.lacks_samples(parameters):  # The function might take missing forecasts for a signal.
            return np.zeros(self.data.live.shape)
        return self._as_table(self.call(parameters), parameters)

    def _called(self, parameters: Parameters) -> Weights:
        values = self._wanted(parameters)
        found = listed(values[self._replay.bars], self._replay.section.live)
        if (infinite := np.isinf(found.weights)).any():
            at = infinite.argmax()
            bar = np.flatnonzero(self.data.rebalances)[np.searchsorted(found.bounds, at, "right") - 1]
            raise self._infinite(parameters, bar, found.symbols[at])
        return found

    def _infinite(self, parameters: Parameters, bar: int, symbol: int) -> StrategyError:
        return StrategyError(
            f"{self.locate(parameters)} returned an infinite weight for {self.data.symbols[symbol]} at "
            f"{name_bar(self.data, bar)}. Look for a division by zero."  # type: ignore[arg-type]
        )

    def _as_table(self, result: Any, parameters: Parameters) -> Array:
        bars, symbols = shape = self.data.live.shape
        try:
            if is_pandas(result) and result.ndim == 2:
                return self.data.aligned(result)
            if np.shape(result) != shape:
                got = (
                    "nothing" if result is None else f"a {type(result).__name__} of shape {np.shape(result)}"
                )
                turn = " Transpose it with .T" if np.shape(result) == shape[::-1] else ""
                raise ValueError(
                    f"{got}.{turn or ' Return an array or a DataFrame'}: weights have a row for each of the "
                    f"{bars:,} bars and a column for each of the {symbols:,} symbols"
                )
            values = (
                np.ma.filled(result.astype(float), np.nan) if hasattr(result, "mask") else np.asarray(result)
            )
            if values.dtype.kind not in "biufO":
                raise ValueError(f"values such as {values[-1, -1]!r}. Weights are numbers")
            return values.astype(float) if values.dtype.hasobject else values
        except (TypeError, ValueError) as problem:
            raise StrategyError(f"{self.locate(parameters)} returned {problem}.") from None
