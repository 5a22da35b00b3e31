"""Stand-ins for the bars, and for DataFrames with a row for each bar."""

from collections.abc import Callable
from functools import partialmethod
from typing import Any

import numpy as np

from wfo_dist.strategies.bars import PRICE_COLUMNS, Bars
from wfo_dist.strategies.tracing.accessors import BY_NUMBER, BY_TIME, IndexSymbol
from wfo_dist.strategies.tracing.graph import Trace
from wfo_dist.strategies.tracing.library_steps import RowStep
from wfo_dist.strategies.tracing.series import SeriesSymbol
from wfo_dist.strategies.tracing.symbols import (
    Labelled,
    Length,
    StandIn,
    Symbol,
    everywhere,
    is_a,
    node_of,
)

UNNAMED = "\0"  # Starts the name of a column whose real name is not known


class SymbolicBars(StandIn):
    """Bars of no particular instrument or length."""

    __class__ = Bars

    def __init__(self, trace: Trace, legs: int, leg: int | None = None) -> None:
        self._trace, self._leg, self._read = trace, leg, dict[str, Symbol]()
        self.legs = tuple(SymbolicBars(trace, 0, number) for number in range(legs))
        self.time, self.session = self._column("time", "M8[us]"), self._column("session", "M8[D]")

    def __getitem__(self, name: str) -> Symbol:
        if type(name) is not str:
            raise self._untraceable()
        if name not in self._read:
            self._read[name] = self._column(name, "f8")
            self._trace.given.append(self._read[name]._node)
        return self._read[name]

    def __getattr__(self, name: str) -> Any:
        return self[name] if name in PRICE_COLUMNS else super().__getattr__(name)

    @property
    def frame(self) -> "FrameSymbol":
        return FrameSymbol(self._trace, BY_TIME, {}, self)

    def _column(self, name: str, dtype: str) -> Symbol:
        return Symbol(self._trace, self._trace.column(self._leg, name, dtype))


class FrameSymbol(StandIn):
    """It has `columns` and, if it came from `bars.frame`, all those of the `bars`, whatever they may be."""

    __slots__ = ("_bars", "_columns", "_index")
    ndim = 2

    def __init__(
        self, trace: Trace, index: str | None, columns: dict[Any, Any], bars: SymbolicBars | None = None
    ) -> None:
        self._trace, self._index, self._bars, trace.uses_libraries = trace, index, bars, True
        self._columns: dict[Any, SeriesSymbol] = {}
        # A Series among the columns gives its index to the arrays.
        self._index = index or next((each._index for each in columns.values() if is_a(each, Labelled)), None)
        for name, values in columns.items():
            self[name] = values

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        import pandas as pd

        return pd.DataFrame

    @property
    def index(self) -> IndexSymbol:
        if self._index is None:
            raise self._untraceable()
        return IndexSymbol(self._trace, self._index)

    @property
    def shape(self) -> tuple[Length, "FrameSymbol"]:
        return Length(self.index._trace), self  # The second refuses to be a number.

    @property
    def loc(self) -> "_Locator":
        return _Locator(self)

    def copy(self, deep: bool = True) -> "FrameSymbol":
        return FrameSymbol(self._trace, self._index, self._columns, self._bars)

    def assign(self, **columns: Any) -> "FrameSymbol":
        result = self.copy()
        for name, values in columns.items():
            result[name] = self._trace.call(values, result) if callable(values) else values
        return result

    def pipe(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        return self._trace.call(function, self.copy(), *arguments, **named)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is list and len(set(key)) == len(key):
            return FrameSymbol(self._trace, self._index, {name: self._column(name) for name in key})
        return self._column(key).copy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(self.__class__, name):
            raise self._untraceable()
        return self[name]

    def __setitem__(self, name: Any, values: Any) -> None:
        trace = self._trace
        may_replace_unnamed = f"{UNNAMED}0" in self._columns and not str(name).startswith(UNNAMED)
        if type(name) not in (str, int) or may_replace_unnamed:
            raise self._untraceable()
        if not is_a(values, Labelled):
            if not node_of(trace, values).is_series:
                values = everywhere(self.index._trace, values)
            values = SeriesSymbol(trace, values._node, self._index or BY_NUMBER)
        self._index = self._index or values._index
        if values._index != self._index:
            raise self._untraceable()
        self._columns[name] = values.copy()

    def _column(self, name: Any) -> SeriesSymbol:
        if type(name) in (str, int) and name in self._columns:
            return self._columns[name]
        if self._bars is None:
            raise self._untraceable()
        return SeriesSymbol(self._trace, self._bars[name]._node, BY_TIME)

    def _across(self, method: str, axis: Any = 0) -> SeriesSymbol:
        columns = list(self._columns.values())
        if axis not in (1, "columns") or self._bars is not None or not columns:
            raise self._untraceable()
        if any(column._node.dtype != np.float64 for column in columns):
            raise self._untraceable()
        return columns[0].record(RowStep(method), columns)

    max, min = partialmethod(_across, "max"), partialmethod(_across, "min")


class _Locator(StandIn):
    """`frame.loc[mask, name]` and `frame.loc[:, name]`."""

    __slots__ = ("_frame",)

    def __init__(self, frame: FrameSymbol) -> None:
        self._trace, self._frame = frame._trace, frame

    def __getitem__(self, key: Any) -> Any:
        rows, name = self._parts(key)
        return self._frame[name] if type(rows) is slice else self._frame[name][rows]

    def __setitem__(self, key: Any, value: Any) -> None:
        frame, (rows, name) = self._frame, self._parts(key)
        if name not in frame._columns and not (frame._bars is not None and name in PRICE_COLUMNS):
            self._trace.new_columns |= {name} if frame._bars is not None else set()
            if type(rows) is slice:
                frame[name] = value
                return
            frame[name] = np.nan
        column = frame[name]
        column[rows] = value
        frame[name] = column

    def _parts(self, key: Any) -> tuple[Any, str]:
        if type(key) is not tuple or len(key) != 2 or type(key[1]) is not str:
            raise self._untraceable()
        if type(key[0]) is slice and not (key[0].start is key[0].stop is key[0].step is None):
            raise self._untraceable()
        return key
