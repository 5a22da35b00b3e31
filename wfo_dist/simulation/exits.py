"""Stops, profit levels and timed exits. A short's prices and levels are negated, so that both sides read alike."""

from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.jit import inline, trailing_zeros
from wfo_dist.simulation.fills import (
    ATR_STOP,
    ATR_TAKE_PROFIT,
    ATR_TRAILING_STOP,
    FLAT_AT_CLOSE,
    MAX_BARS,
    NO_DEADLINE,
    PROFIT,
    REBALANCE,
    SESSION_END,
    STOP,
    STOP_LOSS,
    TAKE_PROFIT,
    TIME,
    TRAILING_STOP,
)
from wfo_dist.simulation.market import REACH, Market
from wfo_dist.simulation.vectors import bits_outside

NO_EXIT = -1
_U = np.uint64
# In binary, 10% below 10.10 is not quite 9.09, so prices are compared with levels to within these errors.
_UNROUNDED, ROUNDED, _UNDER_HALF_A_CENT = 1e-11, 4e-7, 0.004


class Trail(NamedTuple):
    """How far a stop follows behind the best price. Zero is not at all."""

    fraction: float
    atrs: float


@inline
def trail_of(params: Floats) -> Trail:
    return Trail(params[TRAILING_STOP], params[ATR_TRAILING_STOP])


@inline
def trailed(market: Market, bar: Any, stop: float, best: float, trail: Trail) -> float:
    """The stop once a bar has closed, in which the position's best price was `best`."""
    if trail.atrs and not np.isnan(market.atr[0, bar]):
        stop = max(stop, best - trail.atrs * market.atr[0, bar])
    return _below(stop, best, trail.fraction)


@inline
def has_exits(params: Floats) -> bool:
    found = False
    for column in range(REBALANCE):
        found |= params[column] != 0
    return found


@inline
def levels(market: Market, signal: Any, params: Floats, entry: float) -> tuple[float, float]:
    """The stop and profit levels that an entry sets."""
    stop, profit = _below(-np.inf, entry, params[STOP_LOSS]), np.inf
    if params[TAKE_PROFIT]:
        profit = entry + params[TAKE_PROFIT] * abs(entry)
    if params[ATR_STOP] and not np.isnan(market.atr[0, signal]):
        stop = max(stop, entry - params[ATR_STOP] * market.atr[0, signal])
    if params[ATR_TAKE_PROFIT] and not np.isnan(market.atr[0, signal]):
        profit = min(profit, entry + params[ATR_TAKE_PROFIT] * market.atr[0, signal])
    return trailed(market, signal, stop, entry, trail_of(params)), profit


@inline
def deadline_of(market: Market, bar: int, params: Floats, at_close: int) -> tuple[int, int]:
    """The bar at whose close a position opened on `bar` must go, and why."""
    deadline = NO_DEADLINE
    if params[MAX_BARS]:
        deadline = min(deadline, bar + at_close + int(params[MAX_BARS]) - 1)
    if params[FLAT_AT_CLOSE] and market.last_bar[market.session[bar]] < deadline:
        return market.last_bar[market.session[bar]], SESSION_END
    return deadline, TIME


@inline
def triggered(
    market: Market, bar: Any, side: float, stop: float, profit: float, trail: Trail
) -> tuple[int, float]:
    """Why and at what price the bar takes a position out. Otherwise NO_EXIT, and where the stop has trailed to."""
    opening, closing = side * market.open[0, bar], side * market.close[0, bar]
    worst, best = _extremes(market, bar, side)
    precision = precision_of(closing)
    floor, margin = stop + margin_of(stop, precision), margin_of(profit, precision)
    if opening <= floor or opening >= profit - margin:
        return (STOP if opening <= floor else PROFIT), side * opening
    # The close stands in when the bar has no open and lies wholly beyond the level, or when the file lacks the
    # extreme. There, filling at the level would keep the touches that came back and cut short the rest.
    if worst <= floor:
        at_level = market.has_extreme[_U(side < 0), bar] and best >= stop - margin_of(stop, precision)
        return STOP, side * (stop if at_level else closing)
    if best > profit + margin:
        at_level = market.has_extreme[_U(side > 0), bar] and worst <= profit + margin
        return PROFIT, side * (profit if at_level else closing)
    return NO_EXIT, trailed(market, bar, stop, best, trail)


@inline
def has_rested(market: Market, bar: Any, reason: int, price: float, profit: float) -> bool:
    """Whether an exit that was `triggered` filled at the `profit` level, and not at the bar's open or close."""
    return (reason == PROFIT) & (price == profit) & (price != market.open[0, bar])


@inline
def first_touch(
    market: Market, start: int, end: int, side: float, stop: float, profit: float, trail: Trail
) -> tuple[int, float]:
    """The first bar that may reach a level, else `end`, and where the stop has trailed to by then."""
    floor, ceiling = stop + margin_of(stop, ROUNDED), profit - margin_of(profit, ROUNDED)
    trails = (trail.fraction != 0) | (trail.atrs != 0)
    if not trails and market.reach.size:
        lowest, highest = (floor, ceiling) if side > 0 else (-ceiling, -floor)
        while start < end and (market.reach[_U(start), 0] > lowest) & (market.reach[_U(start), 1] < highest):
            start += REACH
        if start < end and start + REACH <= len(market.session):
            reached = bits_outside(market.low, market.high, start, lowest, highest)
            return min(start + int(np.int64(trailing_zeros(reached))), end), stop
    for bar in range(_U(start), _U(end)):
        worst, best = _extremes(market, bar, side)
        if worst <= floor or best >= ceiling:
            return int(np.int64(bar)), stop
        if trails:
            stop = trailed(market, bar, stop, best, trail)
            floor = stop + margin_of(stop, ROUNDED)
    return end, stop


@inline
def precision_of(close: float) -> float:
    """The relative error of a bar's prices. A close in single precision, or of six decimals at most, was rounded."""
    is_rounded = np.float64(np.float32(close)) == close or np.rint(close * 1e6) / 1e6 == close
    return ROUNDED if is_rounded else _UNROUNDED


@inline
def margin_of(level: float, precision: float) -> float:
    """A price this near a level is at the level."""
    return min(abs(level) * precision, _UNDER_HALF_A_CENT)


@inline
def _extremes(market: Market, bar: Any, side: float) -> tuple[float, float]:
    """The bar's worst and best prices for a position."""
    high, low = market.high[0, bar], market.low[0, bar]
    return (low, high) if side > 0 else (-high, -low)


@inline
def _below(stop: float, price: float, fraction: float) -> float:
    """The tighter of `stop` and one a fraction below `price`. A fraction of 0 is none."""
    return max(stop, price - fraction * abs(price)) if fraction else stop
