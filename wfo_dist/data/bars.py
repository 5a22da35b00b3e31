"""One symbol's bars while they are being prepared."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, SupportsInt

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.data.action_columns import carried_actions
from wfo_dist.data.clocks import DAY

ROLL_GAP = "roll_gap"
PAID = ": total paid"  # Ends the name of a series' running total of payments, which only the accounts see.


class Events(NamedTuple):
    """Things of one kind that were seen in the bars. They are dated so that a holdout can hide them."""

    days: Ints
    kind: str
    values: Array

    @classmethod
    def one(cls, day: SupportsInt, kind: str, value: float = 0.0) -> "Events":
        return cls(np.array([int(day)]), kind, np.array([value], float))

    def since(self, day: int) -> "Events":
        return Events(self.days[self.days >= day], self.kind, self.values[self.days >= day])


@dataclass(frozen=True)
class SymbolBars:
    """Times are microseconds and sessions are days, both since 1970."""

    time: Ints  # On the wall clock, and strictly increasing.
    utc: Ints | None  # None if the zone is unknown; `time` itself if it is UTC.
    sessions: Ints  # Each once.
    ends: Ints  # How many bars there are up to the end of each session.
    columns: dict[str, Floats]
    fill_open: Floats
    size: int  # 0 if there are too few bars to tell.
    unfinished: bool = False
    end_stamped: bool = False
    notes: tuple[str, ...] = ()
    events: list[Events] = field(default_factory=list)

    @property
    def intraday(self) -> bool:
        return 0 < self.size < DAY

    @property
    def starts(self) -> Ints:
        """The first bar of each session."""
        return self.ends - 1 if len(self.ends) == len(self.time) else np.concatenate(([0], self.ends[:-1]))

    @property
    def session(self) -> Ints:
        """The session of each bar."""
        return per_bar(self.sessions, self.ends)

    def take(self, rows: Ints) -> "SymbolBars":
        """These bars only. A roll, split or dividend in a bar left out is carried to the next one kept."""
        time = self.time[rows]
        columns = {name: values[rows] for name, values in self.columns.items()}
        columns |= carried_actions(self.columns, self.time, rows)
        if ROLL_GAP in columns:
            columns[ROLL_GAP] = carried(self.columns[ROLL_GAP], rows)
        sessions, ends = runs(self.session[rows])
        utc = None if self.utc is None else time if self.utc is self.time else self.utc[rows]
        return replace(
            self,
            time=time,
            utc=utc,
            sessions=sessions,
            ends=ends,
            columns=columns,
            fill_open=self.fill_open[rows],
        )


def runs(values: Ints) -> tuple[Ints, Ints]:
    """The value of each run of equal values, and the position just past it."""
    ends = np.concatenate((np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]))[: len(values)]
    return (values if len(ends) == len(values) else values[ends - 1]), ends


def per_bar(per_session: Array, ends: Ints) -> Array:
    if not len(ends) or ends[-1] == len(ends):
        return per_session
    return np.repeat(per_session, np.diff(ends, prepend=0))


def carried(amounts: Floats, kept: Ints) -> Floats:
    """The total for each kept row of its own amount and those of the rows dropped just before it."""
    if not len(kept):
        return amounts[:0]
    return np.add.reduceat(amounts[: kept[-1] + 1], np.concatenate(([0], kept[:-1] + 1)))


def recent_sum(values: Array, window: int) -> Array:
    """The sum of each value and those just before it, `window` in all."""
    total = values.cumsum()
    total[window:] = total[window:] - total[:-window]
    return total


def events_on(days: Ints, kind: str) -> list[Events]:
    """One event for each distinct day, whose value is how often the day appears."""
    distinct, ends = runs(np.sort(days))
    return [Events(distinct, kind, np.diff(ends, prepend=0))] if len(days) else []
