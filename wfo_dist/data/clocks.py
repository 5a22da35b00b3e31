"""Time as whole microseconds since 1970, on a wall clock or in UTC."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np

from wfo_dist.arrays import Ints
from wfo_dist.errors import DataError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NO_TIME = np.iinfo(np.int64).min
MONDAY, TUESDAY, FRIDAY, SATURDAY, SUNDAY = 0, 1, 4, 5, 6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPAN = 384 * 86400  # Seconds of a zone's history that are looked up at a time.


def weekday(days: Ints) -> Ints:
    return (days + 3) % 7


def month_of(days: Ints) -> Ints:
    """Months since January 1970."""
    return days.astype("M8[D]").astype("M8[M]").view(np.int64)


def first_day(months: Ints) -> Ints:
    return months.astype("M8[M]").astype("M8[D]").view(np.int64)


def wall_clock(utc: Ints, zone: str) -> Ints:
    """What clocks in the zone showed at these instants."""
    if zone.upper() == "UTC" or not len(utc):
        return utc
    changes, offsets = _offsets(zone, utc)
    return utc + offsets[changes.searchsorted(utc, "right")]


def instants(wall: Ints, zone: str) -> Ints:
    """When clocks in the zone showed these times. The order of the rows settles autumn's repeated hour."""
    if zone == "UTC" or not len(wall):
        return wall
    changes, offsets = _offsets(zone, wall)
    edges = np.concatenate(([NO_TIME], changes))
    # A time in the hour that spring skips is taken as the moment of the change.
    early, late = (
        np.maximum(wall - offsets[at], edges[at])
        for at in ((changes + side).searchsorted(wall, "right") for side in (offsets[:-1], offsets[1:]))
    )
    twice = np.flatnonzero(late - early >= MINUTE)
    if wall[0] > wall[-1]:
        twice = twice[::-1]
    utc, seen = np.maximum(early, late), set()
    for row in twice:
        if wall[row] not in seen:
            utc[row] = early[row]
            seen.add(wall[row])
    return utc


def _offsets(zone: str, times: Ints) -> tuple[Ints, Ints]:
    """When the zone's clocks changed around these times, and its offsets from UTC before and after each.

    Arrow's own conversions know only the system's zones, which often lack names such as US/Eastern.
    """
    if fixed := re.fullmatch(r"([-+])(\d\d):?(\d\d)", zone):
        offset = (int(fixed[2]) * HOUR + int(fixed[3]) * MINUTE) * (-1 if fixed[1] == "-" else 1)
        return np.empty(0, np.int64), np.array([offset])
    first, last = (int(time) // SECOND // _SPAN for time in (times.min() - DAY, times.max() + DAY))
    changes = [change for span in range(first, last + 1) for change in _changes(zone, span)]
    offsets = [_offset(zone, second) for second in (first * _SPAN, *changes)]
    return np.array(changes, np.int64) * SECOND, np.array(offsets)


@lru_cache(maxsize=4096)
def _changes(zone: str, span: int) -> list[int]:
    """The seconds in a span at which the offset changed. No zone has changed it and back within six days."""
    found = []
    probes = range(span * _SPAN, (span + 1) * _SPAN + 1, _SPAN // 64)
    for (start, before), (stop, after) in pairwise((second, _offset(zone, second)) for second in probes):
        if before != after:
            seconds = range(start, stop + 1)
            found.append(start + bisect_left(seconds, True, key=lambda at: _offset(zone, at) != before))
    return found


def _offset(zone: str, second: int) -> int:
    try:
        local = (_EPOCH + timedelta(seconds=second)).astimezone(ZoneInfo(zone))
    except (KeyError, ValueError, OSError):
        raise DataError(f"The data's time zone {zone!r} is unknown. Convert its times to UTC.") from None
    return (local.utcoffset() or timedelta()) // timedelta(microseconds=1)


def shown(time: int) -> str:
    """A time as a message shows it."""
    return str(np.datetime64(int(time) // SECOND, "s")).replace("T", " ").removesuffix(" 00:00:00")


def new_years_days(first: int, last: int) -> Ints:
    """Those from one day to another, inclusive."""
    since, until = np.array([first - 1, last]).view("M8[D]").astype("M8[Y]") + np.timedelta64(1, "Y")
    return np.arange(since, until).astype("M8[D]").view(np.int64)
