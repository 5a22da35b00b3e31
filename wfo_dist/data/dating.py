"""The market's date of a daily or coarser row, whichever clock its stamp is on.

Midnight in London is 23:00 the day before in UTC all summer, and a close in New York is the next morning in
Tokyo. The first rows show how stamps relate to dates. Later rows follow them through changes of the clocks.
"""

from typing import NamedTuple, get_args

import numpy as np

from wfo_dist.arrays import Bools, Ints
from wfo_dist.data.clocks import (
    DAY,
    FRIDAY,
    HOUR,
    MINUTE,
    MONDAY,
    SATURDAY,
    SUNDAY,
    first_day,
    month_of,
    new_years_days,
    shown,
    wall_clock,
    weekday,
)
from wfo_dist.study.data import Weekday

MONTH = 30 * DAY
_JUDGED_ON = 10  # Rows.
_WEEK_OF_ROWS = 5
_YEAR_OF_ROWS = 400
_HALF_HOUR = 30 * MINUTE
_EASTERN_MIDNIGHTS = [hour * HOUR for hour in (14, 15, 16, 17, 18, 18.5)]  # In UTC, from Brisbane to Mumbai.
_CLOSES_OR_MIDNIGHTS = _EASTERN_MIDNIGHTS[:3]  # These are also late afternoon in the Middle East.
# A zone for each pattern of clock changes that markets have.
_CHANGING_ZONES = (
    *(f"Europe/{city}" for city in ("London", "Berlin", "Athens", "Moscow", "Istanbul")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Sao_Paulo")),
    *("America/Mexico_City", "America/Santiago", "Asia/Jerusalem", "Africa/Cairo"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
)


class UnclearDates(Exception):
    """The stamps could be times of their own dates, or midnights of the dates after."""

    def __init__(self, stamp: int, has_zone: bool = True, from_sunday: bool = False) -> None:
        self.from_sunday = from_sunday
        super().__init__(
            f"{shown(stamp)}{' UTC' * has_zone} could be a time of that day, or the next day's midnight in a "
            "market to the east"
        )


class Dated(NamedTuple):
    days: Ints
    wall: Ints  # The stamps, on the clock by which they were judged.


def market_dates(wall: Ints, utc: Ints | None, size: int, zone: str | None) -> Dated:
    """Sorted stamps that are `size` apart. `zone` is the market's, if the study names it."""
    if ((days := wall // DAY) * DAY == wall).all():  # A remainder takes several times as long.
        return Dated(days, wall)
    written = wall
    if zone and utc is not None:  # A stamp at midnight is a date, in any zone.
        wall = np.where(wall % DAY == 0, wall, wall_clock(utc, zone))
    judged = written if written[0] % DAY == 0 or not zone or utc is None else wall_clock(utc, zone)
    return Dated(_dates(judged, utc, size, named=bool(zone)), wall)


def listed_dates(wall: Ints, utc: Ints | None, zone: str | None) -> Ints:
    """The dates of stamps that follow no rhythm, as those of events."""
    if not (wall % DAY).any():
        return wall // DAY
    if (days := midnight_dates(wall, utc)) is not None and not (zone and _is_constant(wall)):
        if utc is not None and _could_be_closes(utc):
            raise UnclearDates(int(utc[0]))
        return days
    if zone and utc is not None:
        wall = np.where(wall % DAY == 0, wall, wall_clock(utc, zone))
    return wall // DAY


def midnight_dates(wall: Ints, utc: Ints | None) -> Ints | None:
    """The dates, if these stamps are the midnights of some zone. Those without a zone may be in UTC."""
    time = wall if utc is None else utc
    first = time[:_YEAR_OF_ROWS]
    if (first % _HALF_HOUR).any():
        return None
    if _is_constant(first):
        # Only in UTC itself: 15:00 on Tokyo's own clock is its close, and 15:00 in UTC is its midnight.
        east = np.array_equal(wall, time) and int(first[0] % DAY) in _EASTERN_MIDNIGHTS
        fits = first[0] % DAY == 0 or (east and weekday(first // DAY).max() != FRIDAY)
        return (time + DAY // 2) // DAY if fits and utc is not None else None
    if len(np.unique(first % DAY)) <= 3:
        for zone in _CHANGING_ZONES:
            if not (wall_clock(first, zone) % DAY).any():
                return (wall_clock(time, zone) + 3 * HOUR) // DAY
    return None


def opens_period(days: Ints, size: int) -> Bools:
    """Whether each date is one on which weeks or months begin: Sunday or Monday, or a month's first workdays."""
    if size < MONTH:
        return (weekday(days) == MONDAY) | (weekday(days) == SUNDAY)
    return np.busday_count(first_day(month_of(days)).view("M8[D]"), days.view("M8[D]")) <= 1


def is_dated_by_start(days: Ints, size: int, week_ends: Weekday) -> bool:
    """Whether weekly or monthly bars with these dates begin on them."""
    first = days[:12]
    ends_week = (size < MONTH) & (weekday(first) == get_args(Weekday).index(week_ends))
    return bool((opens_period(first, size) & ~ends_week).mean() > 0.5)


def _dates(wall: Ints, utc: Ints | None, size: int, named: bool) -> Ints:
    days, usual = wall // DAY, int(wall[0] % DAY)
    drift = (wall - usual + DAY // 2) % DAY - DAY // 2
    alike = np.abs(drift) <= 2 * HOUR
    if not usual:
        # Among plain dates, only 23:00 can be the next midnight. From Monday to Friday it is a close.
        alike = (drift == 0) | ((drift == -HOUR) & (np.diff(wall, prepend=wall[0]) > 20 * HOUR))
        if size == DAY and _is_workweek(days[drift == -HOUR]):
            alike = drift == 0
    steady = ((wall - drift) // DAY)[alike]
    ahead = _days_ahead(steady, wall[alike], None if utc is None else utc[alike], size, named) if usual else 0
    days = np.where(alike, (wall - drift) // DAY + ahead, (wall + DAY // 2) // DAY if ahead > 0 else days)
    # A history may go on in another vendor's stamps.
    rest = np.flatnonzero(~alike)
    week = rest[:_WEEK_OF_ROWS]
    if len(week) == _WEEK_OF_ROWS and week[-1] - week[0] < _WEEK_OF_ROWS and _is_constant(wall[week]):
        try:
            days[rest] = _dates(wall[rest], None if utc is None else utc[rest], size, named)
        except UnclearDates:
            if size != DAY or not _is_workweek(days):
                raise
            days[rest] = wall[rest] // DAY + 1  # The earlier rows show that its weeks begin on Monday.
    return np.maximum.accumulate(days)


def _days_ahead(days: Ints, wall: Ints, utc: Ints | None, size: int, named: bool) -> int:
    """How far the market's dates are ahead of `days`, which are those of stamps at about one time of day."""
    seen = set(weekday(days[:_JUDGED_ON]).tolist())
    clock = int(wall[0] % DAY)
    offset = 0 if utc is None else int(wall[0] - utc[0])
    in_utc = (clock - offset) % DAY
    if (size < MONTH and _is_workweek(days)) or clock >= DAY - MINUTE:  # 23:59 ends its own date.
        return 0
    if size == DAY and clock < DAY // 2 and SATURDAY in seen and not seen & {SUNDAY, MONDAY}:
        return -1
    if SUNDAY in seen and not seen & {FRIDAY, SATURDAY} and size < MONTH:
        # Markets from Cairo to Dhaka really trade from Sunday to Thursday, and close by 18:00.
        if 2 * HOUR <= offset <= 6 * HOUR and (
            clock < 18 * HOUR or (named and in_utc in _CLOSES_OR_MIDNIGHTS)
        ):
            return 0
        if size == DAY and utc is not None and _could_be_closes(utc):
            if not _skips_new_year(utc // DAY + 1):
                raise UnclearDates(int(utc[0]), from_sunday=True)
            return int(utc[0] // DAY + 1 - days[0])
        if clock == 17 * HOUR or clock >= (17 if utc is not None else 18) * HOUR:
            return 1
        if in_utc >= 13 * HOUR and (in_utc % _HALF_HOUR == 0 or clock > 17 * HOUR):
            if midnight_dates(wall if utc is None else utc, utc) is not None:
                return 1
            if not named:
                raise UnclearDates(int(wall[0]), has_zone=utc is not None)
    on_weekdays = size >= MONTH and weekday(days[:_YEAR_OF_ROWS]).max() == FRIDAY
    if on_weekdays or (named and in_utc):
        return 0
    if not _is_constant(wall[:_YEAR_OF_ROWS]) or (utc is not None and (wall != utc).any()):
        if (found := midnight_dates(wall, utc)) is not None:
            return int(found[0] - days[0])
    elif utc is not None and in_utc >= 11 * HOUR and in_utc % _HALF_HOUR == 0 and len(days) >= _WEEK_OF_ROWS:
        raise UnclearDates(int(wall[0]))
    return 0


def _could_be_closes(utc: Ints) -> bool:
    return int(utc[0] % DAY) in _CLOSES_OR_MIDNIGHTS and _is_constant(utc[:_YEAR_OF_ROWS])


def _skips_new_year(days: Ints) -> bool:
    """Whether the first two New Year's Days among these weekdays have no bar.

    East Asia is shut then. A market in the Middle East trades on the day before, which has the same stamp.
    """
    years = new_years_days(days[0], days[-1])
    firsts = years[weekday(years) <= FRIDAY][:2]
    return len(firsts) > 0 and not np.isin(firsts, days).any()


def _is_workweek(days: Ints) -> bool:
    """Whether the first dates include a Friday and no weekend, which would not be so if they were a day early."""
    seen = weekday(days[:_JUDGED_ON])
    return FRIDAY in seen and seen.max() == FRIDAY


def _is_constant(time: Ints) -> bool:
    return bool((time % DAY == time[0] % DAY).all())
