"""Exchange calendars, and the session that comes next."""

from dataclasses import dataclass
from functools import lru_cache
from threading import Lock

import numpy as np

from wfo_dist.arrays import ONE_DAY, ONE_MONTH, Bools, Days, Ints
from wfo_dist.data.clocks import DAY, weekday
from wfo_dist.errors import StudyError, suggestion
from wfo_dist.study.data import DataSettings

_building = Lock()


@dataclass(frozen=True)
class ExchangeHours:
    """An exchange's sessions (days), and their hours (microseconds in UTC)."""

    zone: str
    sessions: Ints
    opens: Ints
    closes: Ints
    lunch_starts: Ints
    lunch_ends: Ints
    bounds: tuple[int, int]  # The first and last days of which the calendar knows anything.

    def nearest(self, utc: Ints) -> Ints:
        """The position of each instant's session. Closed hours are shared out at their middle."""
        closed = self.opens[1:] - self.closes[:-1]
        # Some markets trade on after their exchange's early close, so that does not bring the next day forward.
        usual = np.where(closed < DAY, np.minimum(closed, int(np.median(closed))), closed)
        edges = self.opens[1:] - usual // 2
        return np.repeat(
            np.arange(len(self.sessions)), np.diff(np.searchsorted(utc, edges), prepend=0, append=len(utc))
        )

    def is_open(self, utc: Ints) -> Bools:
        at = self.nearest(utc)
        lunch = (utc >= self.lunch_starts[at]) & (utc < self.lunch_ends[at])
        return (utc >= self.opens[at]) & (utc < self.closes[at]) & ~lunch


def schedule(name: str, first_day: int, last_day: int) -> ExchangeHours:
    """The named calendar, from a little before one day to a little after another."""
    first, last = (np.datetime64(int(day), "D").item().year for day in (first_day - 10, last_day + 15))
    with _building:
        return _schedule(name, first, last)


@lru_cache(maxsize=32)
def _schedule(name: str, first_year: int, last_year: int) -> ExchangeHours:
    import exchange_calendars
    import pandas as pd

    if name not in (names := exchange_calendars.get_calendar_names()):
        raise StudyError(f"data.calendar: unknown calendar {name!r}. {suggestion(name.upper(), names)}")
    start, end = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
    try:
        calendar = exchange_calendars.get_calendar(name, start=start, end=end)
    except ValueError:  # Some calendars know their holidays for a range of years only.
        known = type(exchange_calendars.get_calendar(name))
        start, end = max(start, known.bound_min() or start), min(end, known.bound_max() or end)
        if start >= end:
            early = start.year > first_year
            problem = f"{name} {'begins' if early else 'ends'} on {(start if early else end).date()}"
            raise StudyError(f"data.calendar: {problem}. Use timezone and session_start instead.") from None
        calendar = exchange_calendars.get_calendar(name, start=start, end=end)
    hours = (
        calendar.opens_nanos,
        calendar.closes_nanos,
        calendar.break_starts_nanos,
        calendar.break_ends_nanos,
    )
    days = calendar.sessions.to_numpy().astype("M8[D]").view(np.int64)
    opens, closes, lunch_starts, lunch_ends = (nanoseconds // 1000 for nanoseconds in hours)
    first, last = (int(np.datetime64(day, "D").astype(np.int64)) for day in (start, end))
    return ExchangeHours(str(calendar.tz), days, opens, closes, lunch_starts, lunch_ends, (first, last))


def next_session(settings: DataSettings, sessions: Days) -> np.datetime64:
    """The session expected after the last: by the study's calendar, else by the rhythm of the recent ones."""
    days = sessions[-30:].astype("M8[D]").view(np.int64)
    step = int(np.median(np.diff(days))) if len(days) > 1 else 1
    last = np.datetime64(int(days[-1]), "D")
    if step >= 26:
        month = last.astype("M8[M]") + round(step / 30.4) * ONE_MONTH
        into_month = last - last.astype("M8[M]")
        if into_month >= 25 * ONE_DAY:
            return (month + ONE_MONTH).astype("M8[D]") - ONE_DAY
        return month.astype("M8[D]") + into_month
    if step >= 5:
        usual = np.bincount(weekday(days)).argmax()
        return last + (7 * round(step / 7) + (usual - weekday(days)[-1] + 3) % 7 - 3) * ONE_DAY
    return np.datetime64(next_trading_day(settings.calendar, days), "D")


def next_trading_day(calendar: str | None, days: Ints) -> int:
    """The trading day after the last of these."""
    if calendar:
        listed = schedule(calendar, days[-1], days[-1]).sessions
        if listed[-1] > days[-1]:
            return int(listed[np.searchsorted(listed, days[-1], "right")])
    recent = days[-30:]
    seen = np.bincount(weekday(recent), minlength=7)
    traded = 3 * seen > seen.max() if len(recent) >= 10 else (seen > 0) | (np.arange(7) < 5)
    following = days[-1] + np.arange(1, 8)
    return int(following[traded[weekday(following)]][0])
