"""Walk-forward folds, as ranges of session numbers."""

from bisect import bisect_left
from calendar import monthrange
from datetime import date, timedelta
from itertools import count
from typing import NamedTuple

MONTHS_AND_DAYS = {"y": (12, 0), "m": (1, 0), "w": (0, 7), "d": (0, 1)}


class Fold(NamedTuple):
    train: range
    test: range


def shifted(day, *terms):
    """`day` plus the sum of (multiple, length) terms, in one step: months first, then days."""
    months, days = (
        sum(multiple * int(length[:-1]) * MONTHS_AND_DAYS[length[-1]][part] for multiple, length in terms)
        for part in (0, 1)
    )
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1])) + timedelta(days)


def folds_of(calendar, validation):
    train, test, warmup = validation["train"], validation["test"], validation["warmup"]
    pinned = validation.get("first_test")
    origin = pinned or calendar[warmup]

    def boundary(trains, tests):
        """The session that many training and test lengths after the first training session."""
        trains -= bool(pinned)
        if isinstance(train, str):
            return bisect_left(calendar, shifted(origin, (trains, train), (tests, test)))
        return bisect_left(calendar, origin) + trains * train + tests * test

    folds = []
    for k in count():
        start, end = boundary(1, k), min(boundary(1, k + 1), len(calendar))
        if start >= len(calendar):
            return folds
        first = warmup if validation.get("scheme") == "anchored" else boundary(0, k)
        if start < end:
            folds.append(Fold(range(first, start - validation.get("purge", 0)), range(start, end)))
