"""The account's arithmetic for one fill: its size, its price, and whether an exit triggers."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from wfo_dist.arrays import Floats
from wfo_dist.jit import inline
from wfo_dist.simulation.market import FEE_RATE, FIXED_SLIP, RANGE_SLIP, UNIT_FEE, Market

REASONS = ("signal", "stop", "take_profit", "time", "session_end", "roll", "ruin", "carry")
SIGNAL, STOP, TAKE_PROFIT, TIME, SESSION_END, ROLL, RUIN, CARRY = range(len(REASONS))
NO_EXIT = -1
# One number for each leg. A tuple, so that it stays in registers.
PerLeg = tuple[float, ...]


@inline
def deal(market: Market, leg: int, bar: Any, price: float, buying: bool) -> tuple[float, float]:
    """The price got for an order at `price` after slippage, and the fee for each unit."""
    costs = market.costs
    worst = market.high[leg, bar] if buying else market.low[leg, bar]
    fixed = costs[leg, FIXED_SLIP]
    got = price + costs[leg, RANGE_SLIP] * (worst - price) + (fixed if buying else -fixed)
    return got, costs[leg, FEE_RATE] * abs(got) + costs[leg, UNIT_FEE]


@inline
def equity_after_costs(
    market: Market, bar: Any, prices: PerLeg, equity: float, units: PerLeg, per_equity: PerLeg
) -> float:
    """Solve for the equity left once each leg holds `per_equity` times it. A NaN leg does not trade."""
    left = equity
    for _ in range(len(units)):  # One leg's costs can turn another's small purchase into a sale.
        above, below = equity, 1.0
        for leg in range(len(units)):
            if not np.isnan(per_equity[leg]):
                got, fee = deal(market, leg, bar, prices[leg], per_equity[leg] * left > units[leg])
                cost = got - prices[leg] + (fee if per_equity[leg] * left > units[leg] else -fee)
                above += cost * units[leg]
                below += cost * per_equity[leg]
        left = above / below
    return left


@inline
def prices_at(prices: Floats, bar: Any, like: PerLeg) -> PerLeg:
    for leg in range(len(like)):
        like = tuple_setitem(like, leg, prices[leg, bar])
    return like


@inline
def worth(cash: float, units: PerLeg, prices: PerLeg) -> float:
    for leg in range(len(units)):
        cash += units[leg] * prices[leg]
    return cash


@inline
def holds(units: PerLeg) -> bool:
    holding = False
    for leg in range(len(units)):
        holding |= units[leg] != 0
    return holding


@inline
def extremes(market: Market, bar: Any, side: float) -> tuple[float, float]:
    """The bar's worst and best prices for a position. Here, as for levels, a short's prices are negated."""
    high, low = market.high[0, bar], market.low[0, bar]
    return (low, high) if side > 0 else (-high, -low)


@inline
def trailed(stop: float, best: float, trail: float) -> float:
    return max(stop, best - trail * abs(best)) if trail else stop


@inline
def triggered_exit(market: Market, bar: Any, side: float, stop: float, profit: float) -> tuple[int, float]:
    """Why and at what price the bar takes a position out, or NO_EXIT."""
    opening = side * market.open[0, bar]
    worst, best = extremes(market, bar, side)
    if opening <= stop or opening >= profit:
        return (STOP if opening <= stop else TAKE_PROFIT), side * opening
    # Without an open, a bar may lie wholly beyond a level, which then never traded.
    if worst <= stop:
        return STOP, side * min(stop, best)
    if best > profit:
        return TAKE_PROFIT, side * max(profit, worst)
    return NO_EXIT, np.nan
