"""One instrument's bars, in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from wfo_dist.arrays import Array, Days, Floats, Times


@dataclass(frozen=True, eq=False)
class Instrument:
    """Bars in time order. Every array is read-only, contiguous and one value per bar.

    `time` is strictly increasing and on the wall clock: the study's time zone or calendar, else the file's.
    `columns` always has a finite `close`. It has `open`, `high`, `low` and `volume` where the source
    does (NaN where one is missing), then any other column and outside series by name.
    `fill_open` is the open where an order could have been filled at it, else NaN.
    An instrument of several legs has them in `legs`, on the same times, and shows the first leg's columns.
    """

    symbol: str
    time: Times
    session: Days
    columns: Mapping[str, Floats]
    fill_open: Floats
    legs: tuple["Instrument", ...] = ()
    until_end: int = 0  # Microseconds from an intraday bar's `time` to its end

    def __len__(self) -> int:
        return len(self.time)

    def session_closes(self) -> tuple[Days, Floats]:
        last_bars = np.append(self.session[1:] != self.session[:-1], True)
        return self.session[last_bars], self.columns["close"][last_bars]

    def take(self, rows: slice | Array) -> "Instrument":
        """The given bars only."""

        def taken(values: Array) -> Array:
            chosen = values[rows]
            chosen.flags.writeable = False
            return chosen

        return replace(
            self,
            time=taken(self.time),
            session=taken(self.session),
            columns={name: taken(values) for name, values in self.columns.items()},
            fill_open=taken(self.fill_open),
            legs=tuple(leg.take(rows) for leg in self.legs),
        )
