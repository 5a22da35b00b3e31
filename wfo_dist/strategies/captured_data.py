"""Dated data that a strategy reaches other than through its bars, such as a notebook's global DataFrame.

The look-ahead check cuts it along with the bars. That alone would miss a column that was worked out from later
bars before the strategy was called, such as a centred mean. Such a column foretells later returns far better
than any real signal, which shows how many rows ahead it knows. A cut blanks that many of its last rows too.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.data.instrument import Instrument
from wfo_dist.indicators.memo import is_pandas
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.foresight import FEWEST_BARS, Foresight
from wfo_dist.strategies.user_code.captures import Captures

_FEWEST_ROWS = 20
_LEAST_CORRELATION = 0.15


class CapturedData:
    """What one strategy captures, lined up with one instrument's bars."""

    def __init__(self, strategy: Strategy, instrument: Instrument) -> None:
        self._strategy = strategy
        self._captures = Captures(strategy.source.value, _may_be_dated)
        tables = [_CapturedTable.of(name, value) for name, value in self._captures.found]
        own = [table.bars_of_rows(instrument) for table in tables]
        # An array without dates goes with whatever dated object has its length, or else with the bars.
        by_length = {len(bars): bars for bars in own if bars is not None}
        by_length.setdefault(len(instrument), np.arange(len(instrument)))
        undated = {len(table.frame) for table, bars in zip(tables, own, strict=True) if bars is None}
        self.tables: list[_CapturedTable] = []
        for table, bars in zip(tables, own, strict=True):
            rows = len(table.frame)
            known = by_length.get(rows) if bars is None else bars
            # Dates alone are a calendar, which is known in advance, unless they label an array.
            if not (table.numbers or rows in undated) or (known is None and rows <= len(instrument)):
                continue
            table.bars = np.arange(rows) if known is None else known
            table.leads = dict(_leads(table, instrument))
            # A longer array may be a lookup table. Only foresight shows that it starts with the bars.
            if known is not None or table.leads:
                self.tables.append(table)

    def until(self, bar: int, jump: int = 0, blank: bool = True) -> Strategy:
        """The strategy with only what was known at that bar. With a `jump`, later numbers are scaled instead."""
        cut = {id(table.value): table.until(bar, jump, blank) for table in self.tables}
        source = replace(self._strategy.source, value=self._captures.replaced(cut))
        return replace(self._strategy, source=source)

    @property
    def names(self) -> list[str]:
        return [f"`{table.name}`" for table in self.tables]

    @property
    def foresight(self) -> list[str]:
        """The columns that foretell later returns."""
        return [
            f"`{table.name}`" if table.frame.shape[1] == 1 else f"`{table.name}[{table.frame.columns[at]!r}]`"
            for table in self.tables
            for at in table.leads
        ]


@dataclass
class _CapturedTable:
    """A captured object seen as a DataFrame, with the bar by which each row is known."""

    name: str
    value: Any
    frame: Any
    numbers: list[int]  # The positions of its columns of numbers
    bars: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    leads: dict[int, int] = field(default_factory=dict)  # How many rows ahead a column knows, by position

    @classmethod
    def of(cls, name: str, value: Any) -> "_CapturedTable":
        import pandas as pd

        if isinstance(value, Mapping | list | tuple):
            frame = pd.Series(value).to_frame()
        else:
            frame = pd.DataFrame(value.to_pandas() if hasattr(value, "to_pandas") else _by_rows(value))
        return cls(name, value, frame, [at for at, kind in enumerate(frame.dtypes) if kind.kind in "biuf"])

    def column(self, at: int) -> Floats:
        return np.asarray(self.frame.iloc[:, at].to_numpy(float, na_value=np.nan))

    def labels_and_columns(self) -> Iterator[Any]:
        yield from map(self.frame.index.get_level_values, range(self.frame.index.nlevels))
        yield from (column for _, column in self.frame.items())

    def bars_of_rows(self, instrument: Instrument) -> Ints | None:
        """By the closes if it holds them, which needs no guess at its time zone. Else by its dates, if any."""
        close, times = instrument.columns["close"], self._times()
        # Where times repeat, the other rows are other symbols'.
        is_in_order = times is None or (times[1:] > times[:-1]).all()
        for values in map(self.column, self.numbers if is_in_order and len(self.frame) >= len(close) else ()):
            for first in np.flatnonzero(values[: len(values) - len(close) + 1] == close[0])[:8]:
                if np.array_equal(values[first : first + len(close)], close):
                    return np.arange(len(values)) - first
        if times is None:
            return None
        if len(np.unique(instrument.session)) == len(instrument):
            own, times = instrument.time.astype("M8[D]"), times.astype("M8[D]")
        else:
            own = instrument.time
        # A row is kept until the next bar. One pace after the last bar, it is later than all of them.
        end = own[-1] + (np.diff(own).min() if len(own) > 1 else 1)
        return np.searchsorted(np.append(own, end), times, "right") - 1

    def _times(self) -> Array | None:
        """On the wall clock, from the first index level or column that holds dates."""
        import pandas as pd

        for values in self.labels_and_columns():
            if isinstance(values.dtype, pd.PeriodDtype):
                return np.asarray(pd.PeriodIndex(values).to_timestamp(), "M8[us]")
            if values.dtype.kind == "M" or (values.dtype.kind in "OUT" and _is_date(values.array[0])):
                times = pd.DatetimeIndex(
                    pd.to_datetime(values, errors="coerce", format="ISO8601", utc=values.dtype.kind != "M")
                )
                return np.asarray(times.tz_localize(None), "M8[us]")
        return None

    def until(self, bar: int, jump: int, blank: bool) -> Any:
        frame, later = self.frame.copy(deep=False), self.bars > bar
        if jump:
            if floats := [at for at, kind in enumerate(frame.dtypes) if kind.kind == "f"]:
                frame.isetitem(floats, frame.iloc[:, floats].mul(np.where(later, 2.0**jump, 1), axis=0))
            return self._like_value(frame, later | True)
        if blank and self.leads:
            steps = np.unique(self.bars[~later])
            for at, lead in self.leads.items():
                unknown = self.bars >= steps[-lead:].min(initial=bar + 1)
                filling = {"b": False, "f": np.nan}.get(frame.dtypes.iloc[at].kind, 0)
                frame.isetitem(at, frame.iloc[:, at].mask(unknown, filling))
        return self._like_value(frame[~later], ~later)

    def _like_value(self, frame: Any, kept: Bools) -> Any:
        value = self.value
        if is_pandas(value):
            return frame if value.ndim == 2 else frame.iloc[:, 0].rename(value.name)
        if isinstance(value, Mapping):
            return dict(zip(compress(value, kept), frame.iloc[:, 0], strict=True))
        if isinstance(value, np.ndarray):
            rows = frame.to_numpy(value.dtype, copy=True)
            return rows[:, 0] if value.ndim == 1 else (rows.T if _by_rows(value) is not value else rows)
        if isinstance(value, list | tuple):
            return type(value)(frame.iloc[:, 0].tolist() if self.numbers else compress(value, kept))
        if _is_index(value):
            return value[kept]
        if hasattr(value, "from_pandas"):  # Arrow
            return value.from_pandas(frame)
        return type(value)(frame if len(value.shape) == 2 else frame.iloc[:, 0])  # polars


def _may_be_dated(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim in (1, 2) and value.dtype.kind in "biufM" and max(value.shape) >= _FEWEST_ROWS
    if is_pandas(value) or _is_index(value):
        return len(value) > 1
    if type(value) in (list, tuple):
        kinds = (Real | np.bool_, date) if len(value) >= _FEWEST_ROWS else ()
        return any(all(isinstance(item, kind) for item in value) for kind in kinds)
    if type(value) is dict:
        dated = (_is_date(key) and isinstance(item, Real | np.bool_) for key, item in value.items())
        return len(value) >= _FEWEST_ROWS and all(dated)
    library, kind = str(type(value).__module__).partition(".")[0], type(value).__name__
    return (library, kind) in (("polars", "DataFrame"), ("polars", "Series"), ("pyarrow", "Table"))


def _is_index(value: Any) -> bool:
    return str(type(value).__module__).startswith("pandas") and type(value).__name__.endswith("Index")


def _is_date(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) >= 10 and value[4] == value[7] == "-" and value[:4].isdigit()
    return isinstance(value, date | np.datetime64)


def _by_rows(value: Any) -> Any:
    """An array's longer axis is taken for time."""
    is_wide = isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] > value.shape[0]
    return value.T if is_wide else value


def _leads(table: _CapturedTable, instrument: Instrument) -> Iterator[tuple[int, int]]:
    """The position of each column that foretells returns, and the most rows ahead that it does so."""
    rows = np.flatnonzero((table.bars >= 0) & (table.bars < len(instrument)) & _own_rows(table, instrument))
    steps, last = np.unique(table.bars[rows][::-1], return_index=True)
    if len(steps) < FEWEST_BARS:
        return
    foresight = Foresight(instrument.columns["close"][steps], _LEAST_CORRELATION)
    for at in table.numbers:
        if lead := foresight.lead(table.column(at)[rows[::-1][last]]):
            yield at, lead


def _own_rows(table: _CapturedTable, instrument: Instrument) -> Any:
    """Of a table with several symbols' rows, the instrument's."""
    for values in table.labels_and_columns():
        if values.dtype.kind in "OUT" and (own := np.asarray(values.isin([instrument.symbol]))).any():
            return own
    return True
