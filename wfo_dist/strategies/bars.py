"""An instrument as a strategy sees it."""

from functools import cached_property, lru_cache
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from wfo_dist.arrays import Days, Floats, Times
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import suggestion
from wfo_dist.indicators.decorators import frozen
from wfo_dist.indicators.memo import Memo, is_pandas

if TYPE_CHECKING:
    import pandas as pd

PRICE_COLUMNS = ("open", "high", "low", "close", "volume")
_FRAMES_AT_ONCE = 16


@lru_cache(maxsize=16)
def _labels(names: tuple[str, ...]) -> "pd.Index[str]":
    import pandas as pd

    return pd.Index(names)


class Bars:
    """Read-only arrays with one value per bar. `bars["name"]` is any column or outside series.

    An instrument of several legs shows its first leg's columns, and each leg's in `legs`.
    """

    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats
    time: Times
    session: Days
    symbol: str
    legs: tuple["Bars", ...]
    _columns: dict[str, Floats]
    _longer: "Bars | None"  # Bars that begin with these
    _spare: list["pd.DataFrame"]  # Copies of the frame that no call has had yet
    _batches = 0  # Of frames, so far
    _index: Any = None  # Of the latest frame

    def __init__(self, instrument: Instrument, memo: Memo, longer: "Bars | None" = None) -> None:
        columns = {name: memo.own(frozen(values)) for name, values in instrument.columns.items()}
        vars(self).update(
            {name: columns[name] for name in PRICE_COLUMNS if name in columns},
            _columns=columns,
            _longer=longer,
            _spare=[],
            time=memo.own(frozen(instrument.time)),
            session=memo.own(frozen(instrument.session)),
            symbol=instrument.symbol,
            legs=tuple(
                map(Bars, instrument.legs, repeat(memo), repeat(None) if longer is None else longer.legs)
            ),
        )
        memo.own(self)

    def __len__(self) -> int:
        return len(self.time)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Floats:
        if name not in self._columns:
            raise KeyError(self._no_column(name))
        return self._columns[name]

    def __getattr__(self, name: str) -> Floats:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._columns:
            raise AttributeError(f"write bars[{name!r}] for a column other than prices and volume")
        raise AttributeError(self._no_column(name))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("bars are read-only: keep your own series in variables")

    @property
    def frame(self) -> "pd.DataFrame":
        """Every column, indexed by time. Changing it changes nothing else."""
        # A rerun for look-ahead has new bars, and to cut a frame takes a third of the time of making one.
        frame = self._copy() if self._longer is None else self._longer._frame.iloc[: len(self)]
        vars(self)["_index"] = frame.index
        return frame

    def _copy(self) -> "pd.DataFrame":
        """A sweep's copies are made several in a row, while pandas' code is in the CPU's cache."""
        try:
            return self._spare.pop()
        except IndexError:
            vars(self)["_batches"] = self._batches + 1
        count = _FRAMES_AT_ONCE if self._batches > _FRAMES_AT_ONCE else 1
        frame, *others = [self._frame.copy(deep=False) for _ in range(count)]
        self._spare.extend(others)
        return frame

    @cached_property
    def _frame(self) -> "pd.DataFrame":
        import pandas as pd
        from pandas.api.internals import create_dataframe_from_blocks

        values = np.array(list(self._columns.values()))
        values.setflags(write=False)  # Every cell shares them, and a write to `.array` makes no copy.
        block = values, np.arange(len(values))  # This way takes half the time of the constructor.
        index = pd.DatetimeIndex(self.time, name="time", copy=False)
        return create_dataframe_from_blocks([block], index, _labels(tuple(self._columns)))

    def _no_column(self, name: str) -> str:
        return f"{self.symbol} has no column {name!r}. {suggestion(str(name), self._columns)}"


def is_plainly_aligned(value: Any, bars: Bars) -> bool:
    """A quick test for a Series that lines up with the bars: its index is 0, 1, 2... or that of `bars.frame`."""
    if not (is_pandas(value) and value.ndim == 1):
        return False
    if type(index := value.index).__name__ == "RangeIndex":
        return bool(index.start == 0 and index.step == 1)
    return bars._index is not None and index.is_(bars._index)
