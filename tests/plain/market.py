"""Frames of bars as lists of plain records on one calendar."""

import math
from typing import NamedTuple


class Bar(NamedTuple):
    number: int
    session: int
    after_missed_session: bool
    ends_session: bool
    open: float | None
    high: float
    low: float
    close: float
    row: dict


def calendar_of(frames):
    return sorted({day for frame in frames.values() for day in frame.index.date})


def bars_of(frame, calendar):
    numbers = {day: number for number, day in enumerate(calendar)}
    sessions = [numbers[day] for day in frame.index.date]
    bars = []
    for t, row in enumerate(frame.to_dict("records")):
        opened, close = row.get("open", math.nan), row["close"]
        bars.append(
            Bar(
                number=t,
                session=sessions[t],
                after_missed_session=t > 0 and sessions[t] - sessions[t - 1] > 1,
                ends_session=sessions[t + 1 : t + 2] != [sessions[t]],
                open=None if math.isnan(opened) else opened,
                high=row.get("high", close),
                low=row.get("low", close),
                close=close,
                row=row,
            )
        )
    return bars
