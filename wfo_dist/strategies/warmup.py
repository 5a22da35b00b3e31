"""How much history a grid needs before every cell's targets mean something."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from inspect import signature
from math import ceil
from numbers import Real
from typing import Any

import numpy as np

from wfo_dist.arrays import Ints
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError
from wfo_dist.indicators.memo import Memo, is_pandas, parts_of
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.evaluator import Evaluator
from wfo_dist.strategies.own_windows import Needs, own_windows, unknown_warmup
from wfo_dist.strategies.tracing import STEP_ERRORS, bars_needed, trace_of
from wfo_dist.study.cells import Cells, Parameters

_PROBE_BARS = 8192
_PROBED_CELLS = 256
_MEASURED_CELLS = 8
_DECLARED_CELLS = 20_000


def warmup_bars(strategy: Strategy, instrument: Instrument, cells: Cells) -> int | None:
    """The bars that the grid's slowest indicator needs before it has a value, or None if it uses none.

    Beside a library indicator, the rule's own windows count too.
    """
    length = _PROBE_BARS
    while True:
        needed = _probe(strategy, _without_gaps(instrument.take(slice(length))), cells)
        if needed < length or length >= len(instrument):
            break
        length = 2 * needed
    if not needed or strategy.declared.warmup is not None:
        return needed or None
    return _with_own_windows(strategy, instrument, cells, needed)


def _with_own_windows(strategy: Strategy, instrument: Instrument, cells: Cells, library: int) -> int:
    found = [Needs(library, 0)]

    def longest(parameters: Parameters) -> int:
        trace = trace_of(strategy, parameters, len(instrument.legs))
        if not (trace.failure or trace.uses_libraries):
            return library
        found.append(own_windows(strategy, instrument, parameters, library))
        return max(found[-1])

    largest(cells, longest, _MEASURED_CELLS)
    exact, rough = map(max, zip(*found, strict=True))
    if rough > exact:
        raise unknown_warmup(strategy, f"needs about {rough:,} bars")
    return exact


def traced_warmup(strategy: Strategy, cells: Cells, legs: int) -> int | None:
    """For a rule without library indicators: the bars that the pandas and TA-Lib windows in its trace need.

    None if it has none, or cannot be traced.
    """

    def needed(parameters: Parameters) -> int:
        if (trace := trace_of(strategy, parameters, legs)).failure:
            raise ValueError(trace.failure.reason)
        return bars_needed(trace, strategy.defaults | parameters)

    try:
        return largest(cells, needed, _PROBED_CELLS) or None
    except STEP_ERRORS:
        return None


def declared_warmup(strategy: Strategy, cells: Cells) -> int | None:
    """The most sessions that `@strategy(warmup=...)` asks for in any cell, or None if it is not given."""
    declared = strategy.declared.warmup
    if declared is None:
        return None
    if not callable(declared):
        return _sessions(strategy, declared)
    wanted = signature(declared).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())

    def sessions(parameters: Parameters) -> int:
        known = strategy.defaults | parameters
        try:
            answer = declared(**{name: known[name] for name in known if takes_all or name in wanted})
        except Exception as error:
            failure = strategy.source.explain(error)
            raise StrategyError(
                f"The warmup of {strategy.name} failed for {parameters}: {failure}"
            ) from error
        return _sessions(strategy, answer)

    return largest(cells, sessions, _DECLARED_CELLS)


class NeedsRecorder(Memo):
    """A memo that notes how many bars each indicator needed, those of its inputs included."""

    def __init__(self, bars: int) -> None:
        super().__init__(bars)
        self.needed = 0

    def of_symbols(self, names: Sequence[Any]) -> Memo:
        """A market is probed without gaps, so any part of it is alike."""
        return self

    def call(self, function: Callable[..., Any], arguments: Sequence[Any], needs: Any = None) -> Any:
        if needs is None:
            return super().call(function, arguments)
        before = self.needed
        result = function(*arguments)
        own = needs(*arguments)
        if own is not None:
            self.needed = before  # What it declares covers the indicators that it calls.
            waits = [self._wait(part) for argument in arguments for part in parts_of(argument)]
            self.needed = max(before, ceil(own) + max(waits, default=0))
        return result

    @contextmanager
    def in_periods(self, first_bars: Callable[[], Ints]) -> Iterator[None]:
        """A value that needs so many periods is known on the first bar of the next."""
        before, self.needed = self.needed, 0
        yield
        starts, periods = first_bars(), max(self.needed, 1)
        pace = starts[-1] // (len(starts) - 1) + 1 if len(starts) > 1 else _PROBE_BARS
        bar = starts[periods] if periods < len(starts) else (periods + 1) * pace
        self.needed = max(before, int(bar) + 1)

    def _wait(self, series: Any) -> int:
        """The bars before an input's first value."""
        values = series.to_numpy() if is_pandas(series) else series
        if isinstance(values, np.ndarray) and values.ndim == 2 and self.has_bar is not None:
            values = values[:, 0]
        if not isinstance(values, np.ndarray) or values.dtype.kind != "f" or values.ndim != 1:
            return 0
        if not len(values) or not np.isnan(values[0]):
            return 0
        first = int(np.isnan(values).argmin())
        return first or max(self.needed - 1, 0)


def _probe(strategy: Strategy, instrument: Instrument, cells: Cells) -> int:
    recorder = NeedsRecorder(len(instrument))
    evaluator = Evaluator(strategy, instrument, training=slice(None), memo=recorder)

    def needed(parameters: Parameters) -> int:
        recorder.needed = 0
        evaluator.call(parameters)
        return recorder.needed

    return largest(cells, needed, _PROBED_CELLS)


def _without_gaps(instrument: Instrument) -> Instrument:
    """The same bars with missing values filled, since a series that starts late is no indicator's doing."""
    columns = dict(instrument.columns)
    for name, values in columns.items():
        present = np.isfinite(values)
        if not present.all():
            columns[name] = np.resize(values[present] if present.any() else 1.0, len(values))
    return replace(instrument, columns=columns, legs=tuple(map(_without_gaps, instrument.legs)))


def largest(cells: Cells, measure: Callable[[Parameters], int], effort: int) -> int:
    """The largest measure of any cell. Beyond `effort` cells: of a sample, improved one axis at a time."""
    at = cache(lambda row: measure(cells[row]))
    if len(cells) <= effort:
        return max(map(at, range(len(cells))), default=0)
    columns = np.ascontiguousarray(cells.positions.T)
    rows = np.random.default_rng(0).integers(len(cells), size=effort // 4).tolist()
    for values, column in zip(cells.values, columns, strict=True):
        # The first and last cell with each value reach the edges that `where` has cut.
        for order in (np.arange(len(cells)), np.arange(len(cells))[::-1]):
            row_with = np.full(len(values), -1)
            row_with[column[order]] = order
            rows += _spread(row_with[row_with >= 0], values, column, effort // 4)
    best, previous = max(rows, key=at), -1
    while best != previous:
        previous = best
        for values, column in zip(cells.values, columns, strict=True):
            differences = (columns != columns[:, best, None]).sum(axis=0, dtype=np.int16)
            line = np.flatnonzero(differences == (column != column[best]))
            best = max([best, *_spread(line, values, column, effort)], key=at)
    return at(best)


def _spread(rows: Ints, values: Sequence[Any], column: Ints, most: int) -> list[int]:
    """At most `most` rows, evenly spaced from the smallest value on an axis to the largest."""
    if len(rows) > most:
        order = np.argsort([values[position] for position in column[rows].tolist()])
        rows = rows[order[np.linspace(0, len(rows) - 1, most).round().astype(int)]]
    return rows.tolist()


def _sessions(strategy: Strategy, answer: Any) -> int:
    if not isinstance(answer, Real) or not 0 <= float(answer) < np.inf:
        raise StrategyError(f"The warmup of {strategy.name} must be 0 or more sessions, not {answer!r}.")
    return ceil(float(answer))
