"""A shortcut for accounts on proportional terms, whatever their targets.

An order that sizes every leg afresh leaves nothing of the past but the equity. Rebased to 1 at each order,
the orders do not wait for one another, so they are priced together, and only sessions' closes are marked.
Cash is held as units of a deposit, whose price grows with the interest.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from wfo_dist.arrays import Floats, Ints
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.changes import (
    SLACK,
    Targets,
    find_orders,
    orders_before,
    room_for_orders,
    targets_at,
)
from wfo_dist.simulation.exits import has_exits
from wfo_dist.simulation.fills import SIZE, PerLeg, differ, equity_after_costs, prices_at, worth
from wfo_dist.simulation.market import PREVIOUS_CLOSE, Market, fill_prices
from wfo_dist.simulation.vectors import BURST, write_worth

_U = np.uint64
_NEVER = np.iinfo(np.int64).max


class Sheets(NamedTuple):
    """What a pass needs beside the market and the targets. Position 0 is the flat one before any order."""

    quotes: Floats  # [leg, bar]: where an order would fill
    deposit: Floats  # Its price before each bar, and after the last
    closes: Floats  # [leg, session], then a row for the deposit, with room to spare
    # Scratch, by order
    orders: Ints
    # Scratch, by position
    shares: Floats  # [leg, position]: of equity, when it was taken
    prices: Floats  # [leg, position], then a row for the deposit
    units: Floats  # [leg, position]
    cash: Floats  # In units of the deposit
    growth: Floats  # Of equity, from the position before
    # Scratch, by session
    values: Floats  # Of the position at the close
    gains: Floats  # The growth of the positions that were left in it


def open_sheets(market: Market) -> Sheets:
    (legs, bars), sessions = market.close.shape, len(market.last_bar)
    closes, deposit = np.ones((legs + 1, sessions + 2 * BURST)), np.ones(bars + 1)
    closes[:legs, :sessions] = market.mark if market.dense else market.mark[:, market.last_bar]
    if market.interest:
        deposit[market.last_bar + 1] = 1 + market.interest
        closes[legs, :sessions] = np.cumprod(deposit, out=deposit)[market.last_bar + 1]
    (shares, units), prices = np.empty((2, legs, bars + SLACK)), np.empty((legs + 1, bars + SLACK))
    cash, growth = np.empty((2, bars + SLACK))
    shares[:, 0], prices[:, 0], prices[legs], growth[0] = 0.0, 1.0, 1.0, 1.0
    values, gains, orders = np.empty(closes.shape[1]), np.ones(sessions + 1), room_for_orders(bars)
    return Sheets(
        fill_prices(market), deposit, closes, orders, shares, prices, units, cash, growth, values, gains
    )


@lean_kernel
def run_rebased(
    market: Market,
    sheets: Sheets,
    flat: PerLeg,
    targets: Targets,
    rules: Floats,
    edges: Ints,
    returns: Floats,
    tallies: Floats,
    sound: Ints,
) -> bool:
    """What `run_accounts` would give, for each cell's first `sound[cell]` sessions. Returns whether that is all.

    It knows no exits, and stops being sound at a ruin or at an order that leaves a leg as it is.
    """
    bars, orders, complete = len(market.session), sheets.orders, True
    for cell in range(len(returns)):
        if has_exits(rules[cell]):
            sound[cell], complete = 0, False
            continue
        count, doubtful = _read_orders(sheets, flat, targets, cell, bars)
        doubtful = min(doubtful, _price_orders(market, sheets, flat, count, rules[cell, SIZE]))
        if market.intraday:
            doubtful = min(doubtful, _first_ruin(market, sheets, flat, count))
        _mark_closes(market, sheets, flat, count)
        sound[cell] = _session_returns(sheets, returns[cell])
        if doubtful < bars:
            sound[cell] = min(sound[cell], market.session[doubtful])
        complete &= sound[cell] == _NEVER
        for edge in range(len(edges) - 1):
            done = orders_before(orders, count, edges[edge])
            held = differ(prices_at(sheets.shares, _U(done), flat), flat)
            tallies[cell, edge, FILLS], tallies[cell, edge, HELD], tallies[cell, edge, RUINS] = done, held, 0
    return complete


@inline
def _read_orders(sheets: Sheets, flat: PerLeg, targets: Targets, cell: int, bars: int) -> tuple[int, int]:
    """Returns their number, and the bar of the first that keeps a leg's units."""
    orders, shares, one = sheets.orders, sheets.shares, _U(1)
    count, before, idle, first = _U(find_orders(targets, cell, len(flat), bars, orders)), flat, False, _NEVER
    for order in range(count):
        wanted, kept = targets_at(targets, cell, _U(orders[order]) - one, flat), False
        for leg in range(len(flat)):
            shares[leg, order + one] = wanted[leg]
            kept |= (wanted[leg] == before[leg]) & (wanted[leg] != 0)
        if len(flat) > 1 and kept & differ(wanted, before):
            first = min(first, orders[order])
        idle, before = idle | (not differ(wanted, before)), wanted
    if idle:  # A condition has changed but not the targets.
        listed, count, before = count, _U(0), flat
        for order in range(listed):
            wanted, orders[count] = prices_at(shares, order + one, flat), orders[order]
            for leg in range(len(flat)):
                shares[leg, count + one] = wanted[leg]
            count, before = count + _U(differ(wanted, before)), wanted
    orders[count] = bars
    return int(np.int64(count)), first


@inline
def _price_orders(market: Market, sheets: Sheets, flat: PerLeg, count: int, size: float) -> int:
    """Returns the bar of the first order that finds no equity."""
    every_leg, units, cash, growth = flat, sheets.units, sheets.cash, sheets.growth
    cash[: count + 1] = 1.0
    for leg in range(len(flat)):
        every_leg = tuple_setitem(every_leg, leg, 1.0)
        shares, prices, own = sheets.shares[leg], sheets.prices[leg], units[leg]
        for order in range(_U(count)):
            prices[order + _U(1)] = sheets.quotes[leg, _U(sheets.orders[order])]
        for position in range(count + 1):
            share = shares[position] * size
            own[position], cash[position] = share / prices[position], cash[position] - share
    deposit = sheets.prices[len(flat)]
    for order in range(_U(count if market.interest else 0)):
        deposit[order + _U(1)] = sheets.deposit[_U(sheets.orders[order])]
    for position in range(count + 1 if market.interest else 0):
        cash[position] /= deposit[position]
    if market.fee_only:  # This loop is vectorised.
        for order in range(_U(count)):
            growth[order + _U(1)] = _growth(market, False, sheets, every_leg, order, order)
    else:
        for order in range(_U(count)):
            bar = _U(sheets.orders[order])
            quoted = bar - _U(market.timing[bar] == PREVIOUS_CLOSE)
            growth[order + _U(1)] = _growth(market, True, sheets, every_leg, order, quoted)
    insolvent = False
    for position in range(count + 1):
        insolvent |= not growth[position] > 0
    for order in range(count if insolvent else 0):
        if not growth[order + 1] > 0:
            return int(sheets.orders[order])
    return _NEVER


@inline
def _growth(
    market: Market, extras: bool, sheets: Sheets, every_leg: PerLeg, order: Any, quoted: Any
) -> float:
    after = order + _U(1)
    held, wanted = prices_at(sheets.units, order, every_leg), prices_at(sheets.units, after, every_leg)
    prices = prices_at(sheets.prices, after, every_leg)
    cash = sheets.cash[order] * sheets.prices[len(every_leg), after]
    return equity_after_costs(market, extras, quoted, prices, cash, held, wanted, every_leg)


@inline
def _first_ruin(market: Market, sheets: Sheets, flat: PerLeg, count: int) -> int:
    """The first bar that closes without equity."""
    for order in range(count):
        cash, units = sheets.cash[order + 1], prices_at(sheets.units, order + 1, flat)
        owes, ruined = cash < 0, False
        for leg in range(len(flat)):
            owes |= units[leg] < 0
        start, end = _U(sheets.orders[order]), _U(sheets.orders[order + 1])
        for bar in range(start, end if owes else start):
            ruined |= worth(cash * sheets.deposit[bar + _U(1)], units, prices_at(market.mark, bar, flat)) <= 0
        for bar in range(start, end if ruined else start):
            if worth(cash * sheets.deposit[bar + _U(1)], units, prices_at(market.mark, bar, flat)) <= 0:
                return int(np.int64(bar))
    return _NEVER


@inline
def _mark_closes(market: Market, sheets: Sheets, flat: PerLeg, count: int) -> None:
    values, gains, orders, one = sheets.values, sheets.gains, sheets.orders, _U(1)
    sessions, run = _U(len(market.last_bar)), _U(2 * BURST)
    brief, position, start = _U(3 * count) > sessions, _U(0), _U(0)
    while position <= _U(count):
        may_run = brief and not market.intraday and position > 0 and position + run <= _U(count)
        if may_run and _U(market.session[_U(orders[position + run - one])]) == start + run:
            for step in range(run):  # An order on every session.
                values[start + step] = _worth_at(sheets, flat, position + step, start + step)
                gains[start + step] = sheets.growth[position + step]
            position, start = position + run, start + run
            continue
        end = _U(market.session[_U(orders[position])]) if position < _U(count) else sessions
        gains[start] *= sheets.growth[position]
        if brief and end <= start + one:
            values[start] = _worth_at(sheets, flat, position, start)
        else:
            _fill_blindly(sheets, flat, position, np.int64(start), np.int64(end), market.interest != 0)
        position, start = position + one, end


@inline
def _worth_at(sheets: Sheets, flat: PerLeg, position: Any, session: Any) -> float:
    cash = sheets.cash[position] * sheets.closes[len(flat), session]
    return worth(cash, prices_at(sheets.units, position, flat), prices_at(sheets.closes, session, flat))


@inline
def _fill_blindly(sheets: Sheets, flat: PerLeg, position: Any, start: Any, end: Any, accrues: bool) -> None:
    """Mark sessions `start` to `end`, and up to 2 * BURST more: a loop's exit is hard to predict."""
    cash, units, closes = sheets.cash[position], prices_at(sheets.units, position, flat), sheets.closes
    while True:
        for _ in range(2):
            write_worth(sheets.values, start, cash, accrues, units, closes, closes.shape[1])
            start += BURST
        if start >= end:
            return


@inline
def _session_returns(sheets: Sheets, out: Floats) -> int:
    """Returns the first session that closes without equity."""
    values, later, gains, later_gains = sheets.values, sheets.values[1:], sheets.gains, sheets.gains[1:]
    out[0], ruined, later_out = values[0] * gains[0] - 1, not values[0] > 0, out[1:]
    gains[0] = 1.0
    for session in range(len(later_out)):
        later_out[session] = later[session] * later_gains[session] / values[session] - 1
        later_gains[session] = 1.0
        ruined |= not later[session] > 0
    for session in range(len(out) if ruined else 0):
        if not values[session] > 0:
            return session
    return _NEVER
