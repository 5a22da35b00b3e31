"""Time as whole microseconds since 1970, on a wall clock or in UTC."""

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Ints
from wfo_dist.arrow import column, values_of

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NO_TIME = np.iinfo(np.int64).min
MONDAY, FRIDAY, SATURDAY, SUNDAY = 0, 4, 5, 6


def weekday(days: Ints) -> Ints:
    return (days + 3) % 7


def wall_clock(utc: Ints, zone: str) -> Ints:
    """What clocks in the zone showed at these instants."""
    if zone == "UTC":
        return utc
    import pyarrow.compute as pc

    return values_of(pc.local_timestamp(column(utc, kind=pa.timestamp("us", zone))), np.int64)


def instants(wall: Ints, zone: str) -> Ints:
    """When clocks in the zone showed these times. The order of the rows settles autumn's repeated hour."""
    if zone == "UTC" or not len(wall):
        return wall
    import pyarrow.compute as pc

    naive = column(wall, kind=pa.timestamp("us"))
    early, late = (
        values_of(pc.assume_timezone(naive, zone, ambiguous=side, nonexistent=side), np.int64)
        for side in ("earliest", "latest")
    )
    twice = np.flatnonzero(late - early >= MINUTE)
    if wall[0] > wall[-1]:
        twice = twice[::-1]
    utc, seen = late.copy(), set()
    for row in twice:
        if wall[row] not in seen:
            utc[row] = early[row]
            seen.add(wall[row])
    return utc


def shown(time: int) -> str:
    """A time as a message shows it."""
    return str(np.datetime64(int(time) // SECOND, "s")).replace("T", " ").removesuffix(" 00:00:00")
