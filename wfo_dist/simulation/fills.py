"""The account's arithmetic for one order: its size, its price and its cost."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from wfo_dist.arrays import Array, Floats
from wfo_dist.jit import inline
from wfo_dist.simulation.market import FEE_RATE, FIXED_SLIP, RANGE_SLIP, UNIT_FEE, Market

# Columns of `rules`.
STOP_LOSS, TAKE_PROFIT, TRAILING_STOP, ATR_STOP, MAX_BARS, FLAT_AT_CLOSE, SIZE, MAX_LEVERAGE = range(8)
LOG_COLUMNS = ("bar", "leg", "units", "price", "cost", "reason", "position")
REASONS = ("signal", "stop", "take_profit", "time", "session_end", "roll", "ruin", "carry")
SIGNAL, STOP, PROFIT, TIME, SESSION_END, ROLL, RUIN, CARRY = range(len(REASONS))
# One number for each leg. A tuple, so that it stays in registers.
PerLeg = tuple[float, ...]


@inline
def prices_at(prices: Array, bar: Any, like: PerLeg) -> PerLeg:
    for leg in range(len(like)):
        like = tuple_setitem(like, leg, np.float64(prices[leg, bar]))
    return like


@inline
def worth(cash: float, units: PerLeg, prices: PerLeg) -> float:
    for leg in range(len(units)):
        cash += units[leg] * prices[leg]
    return cash


@inline
def differ(one: PerLeg, other: PerLeg) -> bool:
    different = False
    for leg in range(len(one)):
        different |= one[leg] != other[leg]
    return different


@inline
def units_per_equity(market: Market, bar: Any, rule: Floats, targets: PerLeg, prices: PerLeg) -> PerLeg:
    """What the targets of `bar` ask for."""
    for leg in range(len(targets)):
        wanted = targets[leg] * rule[SIZE]
        if market.exposure.size and wanted != 0:
            wanted = max(-rule[MAX_LEVERAGE], min(wanted * market.exposure[leg, bar], rule[MAX_LEVERAGE]))
        targets = tuple_setitem(targets, leg, wanted / prices[leg] if market.by_value else wanted)
    return targets


@inline
def deal(market: Market, extras: bool, leg: int, bar: Any, price: float, buying: bool) -> tuple[float, float]:
    """The price got for an order at `price` after slippage, and the fee for each unit.

    `extras` is a constant. Without it the fee rate is the only cost, and the rest is compiled away.
    """
    costs = market.costs
    if not extras:
        return price, costs[leg, FEE_RATE] * price
    worst = market.high[leg, bar] if buying else market.low[leg, bar]
    fixed = costs[leg, FIXED_SLIP]
    got = price + costs[leg, RANGE_SLIP] * (worst - price) + (fixed if buying else -fixed)
    return got, costs[leg, FEE_RATE] * abs(got) + costs[leg, UNIT_FEE]


@inline
def equity_after_costs(
    market: Market,
    extras: bool,
    bar: Any,
    prices: PerLeg,
    cash: float,
    units: PerLeg,
    per_equity: PerLeg,
    trading: PerLeg,
) -> float:
    """The equity left once each leg that is `trading` holds `per_equity` times that very equity.

    It is linear once the direction of each leg's trade is known. A wrong guess would turn a cost into
    a gain, so the truth is the least over all directions, which takes no branch to find.
    """
    least = np.inf
    for directions in range(1 << len(units)):
        above, below = cash, 1.0
        for leg in range(len(units)):
            buying = directions >> leg & 1 == 1
            got, fee = deal(market, extras, leg, bar, prices[leg], buying)
            cost = (got - prices[leg] if extras else -0.0) + (fee if buying else -fee)
            cost = cost if len(units) == 1 or trading[leg] else 0.0
            above += (prices[leg] + cost) * units[leg]
            below += cost * per_equity[leg]
        left = above * (1 / below)  # The division need not wait for the previous trade.
        least = left if left < least and below > 0 else least
    return least


@inline
def capped(market: Market, bar: Any, units: PerLeg, trading: PerLeg, scale: float) -> PerLeg:
    for leg in range(len(units)):
        most = market.cap[leg, bar] * scale if trading[leg] else np.inf
        units = tuple_setitem(units, leg, max(-most, min(units[leg], most)))
    return units


@inline
def trade(
    market: Market,
    bar: Any,
    quoted: Any,
    prices: PerLeg,
    cash: float,
    units: PerLeg,
    wanted: PerLeg,
    reason: int,
    log: Floats,
    logged: int,
) -> tuple[float, int, float]:
    """Go from `units` to `wanted` at bar `quoted`'s prices. Returns the cash, the log's length and the price got."""
    got = np.nan
    for leg in range(len(units)):
        bought = wanted[leg] - units[leg]
        if bought != 0:
            got, fee = deal(market, True, leg, quoted, prices[leg], bought > 0)
            cash -= bought * got + abs(bought) * fee
            logged = _record(log, logged, (bar, leg, bought, got, abs(bought) * fee, reason, wanted[leg]))
    return cash, logged, got


@inline
def roll_over(
    market: Market, bar: Any, cash: float, units: PerLeg, log: Floats, logged: int
) -> tuple[float, int]:
    """Close the old contract at the last close, and open the new one the gap away. Both sides pay."""
    before = bar - np.uint64(1)
    for leg in range(len(units)):
        if units[leg] != 0 and market.roll_gap[leg, bar] != 0:
            sides = ((-units[leg], 0.0, 0.0), (units[leg], market.roll_gap[leg, bar], units[leg]))
            for bought, gap, held in sides:
                got, fee = deal(market, True, leg, before, market.close[leg, before], bought > 0)
                fee += market.costs[leg, FEE_RATE] * (abs(got + gap) - abs(got))
                cash -= bought * (got + gap) + abs(bought) * fee
                logged = _record(log, logged, (bar, leg, bought, got + gap, abs(bought) * fee, ROLL, held))
    return cash, logged


@inline
def write_off(bar: int, prices: PerLeg, units: PerLeg, log: Floats, logged: int) -> int:
    for leg in range(len(units)):
        if units[leg] != 0:
            logged = _record(log, logged, (bar, leg, -units[leg], prices[leg], 0.0, RUIN, 0.0))
    return logged


@inline
def _record(log: Floats, row: int, fill: tuple[Any, ...]) -> int:
    if not len(log):
        return row
    log[row, 0], log[row, 1], log[row, 2], log[row, 3], log[row, 4], log[row, 5], log[row, 6] = fill
    return row + 1
