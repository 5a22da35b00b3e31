"""What a portfolio strategy needs, found by running it on a made-up market with the study's symbols."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from types import FrameType
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Floats, Times
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError, StudyError
from wfo_dist.indicators.memo import is_pandas
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.portfolios.evaluator import PortfolioEvaluator
from wfo_dist.strategies.portfolios.market import MarketData
from wfo_dist.strategies.portfolios.tracing import Trace, traced
from wfo_dist.strategies.tracing.library_steps import stated_window
from wfo_dist.strategies.user_code.watching import is_users, watching
from wfo_dist.strategies.warmup import NeedsRecorder, largest
from wfo_dist.study.cells import Cells, Parameters

_FIRST_LENGTH, _TRACED_CELLS, _CALLED_CELLS = 512, 64, 8
_LONGEST_GUESS = 4096  # Bars. A series that is still empty after so many is meant to be.


class _OwnWindows:
    """The bars needed by the windows that a strategy works out for itself, with pandas, NumPy or a loop.

    The made-up market has no gaps, so a window shows as a series that is missing at first and never again.
    """

    def __init__(self, time: Times, may_grow: bool, parameters: Collection[Any]) -> None:
        self.time, self.may_grow, self.parameters = time, may_grow, parameters
        self.needed, self.picks_bars = 0, False

    def see(self, frame: FrameType, values: dict[str, Any]) -> None:
        self.picks_bars |= is_users(frame) and "rebalances" in frame.f_code.co_names
        for value in values.values():
            self.needed = max(self.needed, stated_window(value), self._dated_window(value))
            # An array that comes straight from a library may have yet to be filled.
            is_series = is_pandas(value) or (isinstance(value, np.ndarray) and is_users(frame))
            if is_series and value.shape[:1] == self.time.shape and value.size:
                self.needed = max(self.needed, self._until_first_value(np.asarray(value)))

    def _until_first_value(self, values: Array) -> int:
        if values.dtype.kind != "f":
            return 0
        values, bars = values.reshape(len(values), -1), len(values)
        missing = np.asarray(np.isnan(values).all(axis=1))
        if missing.all():
            return bars * self.may_grow
        if not missing[
            0
        ]:  # A loop may leave zeros before it starts. So may chance, but not for just a window.
            missing = np.asarray(~values.any(axis=1))
            if not any(int(missing.argmin()) + step in self.parameters for step in (-1, 0, 1)):
                return 0
        first = int(missing.argmin())
        return first + 1 if first < bars - 1 and not missing[first:].any() else 0

    def _dated_window(self, value: Any) -> int:
        """For pandas' `rolling("90D")`, which has values from the first bar."""
        if type(value).__name__ != "Rolling" or not getattr(value, "_win_freq_i8", None):
            return 0
        import pandas as pd

        return int(self.time.searchsorted(self.time[0] + pd.Timedelta(value.window).to_timedelta64()))


class Probe:
    """Every made-up instrument has the times of the `model`, and none misses a bar."""

    def __init__(
        self,
        strategy: Strategy,
        model: Instrument,
        symbols: Sequence[str],
        names: Collection[str],
        sector_of: Mapping[str, str],
    ) -> None:
        self.strategy, self.model, self.symbols, self.sector_of = strategy, model, tuple(symbols), sector_of
        self.names, self._read = {*names, *model.columns}, set[str]()

    def warmup_bars(self, cells: Cells) -> int | None:
        """The bars that the grid's slowest indicator needs before it has a value, or None if it uses none.

        Beside a library indicator, the strategy's own windows count too.
        """
        length = _FIRST_LENGTH
        try:
            while length <= (needed := self._needed(cells, length)) and length < len(self.model):
                length = 2 * needed
        except StrategyError as error:
            raise StrategyError(
                f"{error}\nThat was on made-up bars, to find the warm-up. If it works only on the real ones, give "
                "validation.warmup or @portfolio(warmup=...)."
            ) from error
        return needed or None

    def columns_read(self, cells: Cells) -> set[str]:
        """All of them, if it cannot be told."""
        evaluator = PortfolioEvaluator(self.strategy, self._market(_FIRST_LENGTH, self.symbols))
        try:
            for cell in cells:
                evaluator.call(cell)
        except StrategyError:
            return self.names
        return self._read

    def _needed(self, cells: Cells, length: int) -> int:
        @cache
        def evaluator(symbols: tuple[str, ...]) -> PortfolioEvaluator:
            data = self._market(length, symbols)
            recorder = NeedsRecorder(len(data))
            recorder.has_bar, recorder.symbols = data.has_bar, symbols
            return PortfolioEvaluator(self.strategy, data, memo=recorder)

        def is_traced(cell: Parameters) -> bool:
            """And has no windows but those of library indicators."""
            return traced(self.strategy, trace := Trace(), cell) is not None and not trace.has_frames

        def needed(cell: Parameters) -> int:
            # A trace suits any market.
            own = evaluator(self.symbols[:1] if is_traced(cell) else self.symbols)
            assert isinstance(own.memo, NeedsRecorder)
            windows = _OwnWindows(own.data.time, may_grow, (self.strategy.defaults | cell).values())
            own.memo.needed = 0
            with watching(windows.see):
                own.call(cell)
            if is_traced(cell) or not own.memo.needed:
                return own.memo.needed
            if windows.picks_bars:
                raise StudyError(
                    f"validation.warmup is missing, and {self.strategy.name} reads market.rebalances, so its windows "
                    "cannot be measured. Give the sessions it needs before its weights mean anything, there or as "
                    "@portfolio(warmup=...)."
                )
            return max(own.memo.needed, windows.needed)

        may_grow = length < min(len(self.model), _LONGEST_GUESS)
        return largest(cells, needed, _TRACED_CELLS if is_traced(cells[0]) else _CALLED_CELLS)

    def _market(self, length: int, symbols: tuple[str, ...]) -> MarketData:
        model = self.model.take(slice(length))
        every = np.ones((len(model), len(symbols)), bool)
        last = np.arange(len(model)) == len(model) - 1  # So that an optimiser solves only once.

        @cache
        def column(name: str) -> Floats:
            self._read.add(name)
            moves = np.random.default_rng(0).normal(0, 0.01, every.shape[::-1])
            return 100 * np.exp(moves.cumsum(axis=1)).T * {"high": 1.01, "low": 0.99}.get(name, 1)

        return MarketData(
            symbols,
            model.time,
            model.session,
            every,
            every,
            self.names,
            column,
            last,
            last,
            self.sector_of,
            self.symbols,
        )
