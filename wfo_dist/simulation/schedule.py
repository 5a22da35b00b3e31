"""What is due on each of an instrument's bars whatever its targets are: rolls, resizes, and spells without trading."""

from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import ONE_MONTH, Array, Bools, Floats, Ints
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.fills import REBALANCE
from wfo_dist.simulation.market import Market, tradable
from wfo_dist.study.execution import MONTHLY, NEVER, WEEKLY

# Bits of `BarSchedule.flags`.
ROLLS = 1
UNTRADABLE = 2  # The target counts as 0
BARRED = 4  # The position must go at once
FROZEN = 8  # No order can fill
NEW_PERIOD = 16  # Resize
NEW_MEMBER = 32  # Resize, if that has made the instrument's share of the account smaller
_CELLS_OWN_ROW = np.empty(0, np.int64)


class BarSchedule(NamedTuple):
    start: int  # The account's first bar
    flags: Array  # By bar
    next_due: Array  # [flat or holding, bar]: the next bar that needs a look, else the number of bars
    next_period: Array  # [month or week, session]: the next one's first session. Empty unless cells rebalance
    row_of_bar: (
        Ints  # The row of `account_params` that each bar's target comes with. Empty if it is the cell's
    )


def build_schedule(
    market: Market,
    account_params: Floats,
    start: int = 0,
    row_of_bar: Ints = _CELLS_OWN_ROW,
    barred: Bools | None = None,
    resizes: Array | None = None,
) -> BarSchedule:
    """`barred` is by bar. `resizes` has NEW_PERIOD and NEW_MEMBER by session, in place of the market's own."""
    bars, rebalances = len(market.session), bool(account_params[:, REBALANCE].any())
    flags, due = np.zeros(bars, np.uint8), np.zeros(bars, bool)
    if (allowed := tradable(market)) is not None:
        flags[1:][~allowed[:-1]] = UNTRADABLE
    if barred is not None:
        flags |= barred * np.uint8(BARRED)
    if (unfollowed := row_of_bar < 0).any():
        flags[1:] |= unfollowed[:-1] * np.uint8(BARRED)
        row_of_bar = np.maximum(row_of_bar, 0)
    due[1:] = flags[1:] != flags[:-1]
    if market.roll_gap.size:
        rolls = market.roll_gap.any(axis=0)
        flags[rolls], due[rolls] = flags[rolls] | ROLLS, True
    if rebalances and len(row_of_bar):  # The period may change from one bar to the next.
        due[:] = True

    if resizes is None and market.resize != NEVER:
        resizes = period_starts(market.days, market.origin, market.resize) * np.uint8(NEW_PERIOD)
    if resizes is not None:
        sessions = np.flatnonzero(resizes[1 : market.session[-1] + 1] != 0) + 1
        np.bitwise_or.at(flags, market.last_bar[sessions - 1] + 1, resizes[sessions])
    flags[-1] |= FROZEN * market.final_bar
    periods = _next_of(*(period_starts(market.days, 0, code) for code in (MONTHLY, WEEKLY) if rebalances))
    return BarSchedule(start, flags, _next_of(due, due | (flags >= NEW_PERIOD)), periods, row_of_bar)


def period_starts(days: Ints, origin: int, period: int) -> Bools:
    """Whether each session, numbered from `origin`, is the first of its period. Weeks start on Monday."""
    starts = np.zeros(len(days) + 1, bool)
    if period > 0:
        starts[-origin % period :: period] = True
    elif period == WEEKLY:
        starts[1:-1] = np.diff((days + 3) // 7) > 0
    elif period == MONTHLY:
        first, last = days[[0, -1]].view("M8[D]").astype("M8[M]")
        starts[np.searchsorted(days, np.arange(first, last + ONE_MONTH).astype("M8[D]").view(np.int64))] = (
            True
        )
    return starts[:-1]


def bars_acted_on(market: Market, period: int) -> Ints:
    """For each bar, the bar whose target the next one holds if it rebalances by `period`. The last keeps its own."""
    bars = np.arange(len(market.session))
    if period == NEVER:
        return bars
    periods = np.cumsum(period_starts(market.days, market.origin, period)).take(market.session, mode="clip")
    return np.maximum.accumulate(bars * (np.diff(periods, append=-1) != 0))


@inline
def next_period(market: Market, schedule: BarSchedule, period: float, bar: Any) -> int:
    """The first bar of a later period than this bar's, else the number of bars."""
    session, code = market.session[bar], int(period)
    if code == NEVER or session >= len(market.last_bar):
        return len(market.session)
    if code > 0:
        following = session + code - (session + market.origin) % code
    else:
        following = schedule.next_period[int(code == WEEKLY), session]
    return market.last_bar[following - 1] + 1 if following < len(market.last_bar) else len(market.session)


def _next_of(*due: Bools) -> Array:
    """By [row, place]: the next later place that is due, else their number."""
    following = np.empty((len(due), len(due[0]) if due else 0), np.int32)
    for own, row in zip(due, following, strict=True):
        _find_following(own, row)
    return following


@lean_kernel
def _find_following(due: Bools, following: Array) -> None:
    later = len(due)
    for place in range(len(due) - 1, -1, -1):
        following[np.uint64(place)], later = later, place if due[np.uint64(place)] else later
