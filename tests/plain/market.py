"""Frames of bars as lists of plain records on one calendar."""

import math
from typing import NamedTuple

from tests.plain.costs import with_gaps


class Quote(NamedTuple):
    """One leg's bar. `open` is None where there is no usable one."""

    open: float | None
    high: float
    low: float
    close: float
    volume: float
    roll_gap: float
    # Whether the file really gives them.
    has_high: bool = False
    has_low: bool = False
    row: dict | None = None  # All its columns
    rolled_from: float | None = None  # The old contract's close, on the second side of a roll


class Bar(NamedTuple):
    number: int
    session: int
    after_missed_session: bool
    ends_session: bool
    legs: list[Quote]
    # What the closing value is multiplied by: other than 1 only on the day of a delisting.
    recovery: float = 1.0
    # False on the bar that stands for a delisting after the last real one.
    takes_orders: bool = True
    pays_funding: bool = True  # Not on the bar of a delisting


def calendar_of(frames):
    return sorted({day for frame in frames for day in frame.index.date})


def quotes_of(frame, roll_column):
    """Highs and lows are copies if they are equal, or from the fifth bar in a row that moves without a wick."""
    straight = 0
    for row in with_gaps(frame).to_dict("records"):
        high, low = row.get("high", math.nan), row.get("low", math.nan)
        ends = [price for price in (row.get("open", math.nan), row["close"]) if not math.isnan(price)]
        straight = 0 if high > max(ends) or low < min(ends) else straight + (max(ends) > min(ends))
        real = straight < 5 and high != low
        yield quote_of(row, roll_column)._replace(
            has_high=real and not math.isnan(high), has_low=real and not math.isnan(low)
        )


def quote_of(row, roll_column):
    opened, close = row.get("open", math.nan), row["close"]
    known = [price for price in (opened, close) if not math.isnan(price)]
    return Quote(
        open=None if math.isnan(opened) else opened,
        high=max(*known, row.get("high", close)),
        low=min(*known, row.get("low", close)),
        close=close,
        volume=row.get("volume", math.nan),
        roll_gap=row.get(roll_column, 0.0),
        row=row,
    )


def bars_of(legs, calendar, roll_column=None):
    """`legs` are frames on the same times."""
    numbers = {day: number for number, day in enumerate(calendar)}
    sessions = [numbers[day] for day in legs[0].index.date]
    return [
        Bar(
            number=t,
            session=sessions[t],
            after_missed_session=t > 0 and sessions[t] - sessions[t - 1] > 1,
            ends_session=sessions[t + 1 : t + 2] != [sessions[t]],
            legs=list(quotes),
        )
        for t, quotes in enumerate(zip(*(quotes_of(leg, roll_column) for leg in legs), strict=True))
    ]
