"""The bars' own columns of splits, dividends and factors, whose events must outlive the rows that are left out."""

import re
from functools import lru_cache

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.data.clocks import DAY, HOUR
from wfo_dist.data.reading.names import plain

SPLIT = re.compile(r"(stock|share)?splits?(ratio|factor|coefficient|coef|coeff)?")
DIVIDEND = re.compile(r"(ex|cash)?div(idends?|s)?(amount|amt|cash|pershare)?")
FACTOR = re.compile(
    r"(sdq|cum|cumulative|accum|back|fore|price)?(adj|adjust|adjusted|adjusting|adjustment|hfq|qfq)"
    r"(factor|fac|ratio|coef|coefficient|multiplier)|cum(ulative)?(split|price)?factor|pricefactor"
    r"|cfacpr|dlycumfacpr|ajexdi|ajexm|[前后]?复权因子|調整係数"
)
_AFTER_HOURS = 4 * HOUR


@lru_cache(maxsize=4096)
def kind_of(name: str) -> re.Pattern[str] | None:
    return next((kind for kind in (SPLIT, DIVIDEND, FACTOR) if kind.fullmatch(plain(name))), None)


def is_event(name: str, values: Floats) -> Bools:
    """Zero stands for none, and so does a ratio of one."""
    return np.asarray((values > 0) & ((values != 1) | (kind_of(name) is DIVIDEND)))


def carried_actions(columns: dict[str, Floats], wall: Ints, kept: Ints) -> dict[str, Floats]:
    """Such columns for the kept rows. An event of another row goes to the next one, or stays within its day."""
    found = {}
    for name in filter(kind_of, columns if len(kept) else ()):
        values, is_dividend = columns[name], kind_of(name) is DIVIDEND
        given, own = is_event(name, values), values[kept]
        # A value that repeats the one before was filled forward, unless it is a month's payment.
        new = np.append(False, (values[1:] != values[:-1]) | (is_dividend & (np.diff(wall) >= 28 * DAY)))
        lost = given & new
        lost[kept] = lost[: kept[0]] = False
        events: dict[int, set[tuple[float, int]]] = {}
        for row in np.flatnonzero(lost).tolist():
            at = int(kept.searchsorted(row))
            last, day = kept[at - 1], wall[row] // DAY
            if not is_dividend and given[kept[at - 1 : at + 1]].any():  # A running factor loses nothing.
                continue
            ends_day = wall[last] // DAY == day and (at == len(kept) or wall[kept[at]] // DAY > day)
            at -= bool(ends_day and (wall[last] % DAY == 0 or wall[row] - wall[last] <= _AFTER_HOURS))
            if at < len(kept):  # The same value on several rows of a day is one event.
                its = (row, kept[at]) if given[kept[at]] and new[kept[at]] else (row,)
                events.setdefault(at, set()).update((values[each], wall[each] // DAY) for each in its)
        for at, its_events in events.items():
            own[at] = (np.sum if is_dividend else np.prod)([value for value, _ in sorted(its_events)])
        found[name] = own
    return found
