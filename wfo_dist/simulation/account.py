"""The account: the one place where targets become fills, equity and session returns.

It goes from event to event (an order, an exit, a roll), and marks the quiet bars between them
in one vectorised loop.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from wfo_dist.arrays import Floats, Ints
from wfo_dist.bits import Tile
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.changes import Targets, find_orders, for_kernels, room_for_orders, targets_at
from wfo_dist.simulation.exits import NO_EXIT, deadline_of, first_touch, levels, triggered
from wfo_dist.simulation.fills import (
    FLAT_AT_CLOSE,
    SIGNAL,
    TIME,
    TRAILING_STOP,
    PerLeg,
    capped,
    differ,
    equity_after_costs,
    prices_at,
    roll_over,
    trade,
    units_per_equity,
    worth,
    write_off,
)
from wfo_dist.simulation.market import CLOSE, OPEN, PREVIOUS_CLOSE, Market
from wfo_dist.simulation.marking import compound, ends_session, mark

FILLS, HELD, RUINS = range(3)  # Columns of a tally
_U = np.uint64
_RESCALE = 2.0**300
# Of equity: the cash that rounding leaves beside a full position, which would outlive a total loss.
_DUST = 1e-14
_NO_LOG, _NO_ROWS = np.empty((0, 0)), np.empty(0, np.int64)


class Books(NamedTuple):
    """What a pass needs beside the market and the targets."""

    by_bar: Floats  # Scratch: the bars' returns, where they are not the sessions'
    orders: Ints  # Scratch
    log: Floats  # Empty for candidates. With a log the account is a real one: ruin is final
    rule_of_bar: Ints  # Empty for candidates. Else the row of `rules` that each bar's target comes with
    start: int  # The first bar


def open_books(market: Market, log: Floats = _NO_LOG, rule_of_bar: Ints = _NO_ROWS, start: int = 0) -> Books:
    bars = len(market.session)
    return Books(np.empty(bars), room_for_orders(bars), log, rule_of_bar, start)


def run_accounts(
    market: Market, books: Books, targets: Tile, rules: Floats, edges: Ints, returns: Floats, tallies: Floats
) -> int:
    """Run an account for each of `targets[cell, leg, bar]`, and fill `returns[cell, session]`.

    `edges` are ascending bars, then one beyond them all. `tallies[cell, edge]` gets the fills and ruins before
    each, and whether a position is carried over it. Returns the rows that the last account logged.
    """
    flat = (0.0,) * len(market.close)  # The kernel is compiled for each length.
    return _run_each(market, books, flat, for_kernels(targets), rules, edges, returns, tallies)


@lean_kernel
def _run_each(
    market: Market,
    books: Books,
    flat: PerLeg,
    targets: Targets,
    rules: Floats,
    edges: Ints,
    returns: Floats,
    tallies: Floats,
) -> int:
    logged = 0
    for cell in range(len(returns)):
        out = returns[cell] if market.dense else books.by_bar
        logged = _run(market, books, flat, targets, rules, cell, edges, out, tallies[cell])
        if not market.dense:
            compound(market, out, returns[cell])
    return logged


@inline
def _run(
    market: Market,
    books: Books,
    flat: PerLeg,
    targets: Targets,
    rules: Floats,
    cell: int,
    edges: Ints,
    out: Floats,
    tally: Floats,
) -> int:
    bars, legs, log, orders, rule = len(market.session), len(flat), books.log, books.orders, rules[cell]
    orders[find_orders(targets, cell, legs, bars, orders)] = bars
    cash, equity, units, acted, scale = 1.0, 1.0, flat, flat, 1.0
    watching, side, stop, profit, trail, deadline, timed = False, 0.0, -np.inf, np.inf, 0.0, bars, TIME
    fills = ruins = logged = edge = order = roll = 0
    bar = books.start
    out[:bar] = 0.0

    while bar < bars:
        edge = _tally(tally, edges, edge, bar, fills, differ(units, flat), ruins)
        now, before = _U(bar), _U(max(bar - 1, 0))
        while orders[_U(order)] <= bar:
            order += 1
        wished = targets_at(targets, cell, before, flat) if bar else flat
        ordered, timing, solvent = differ(wished, acted), market.timing[now], True

        if len(books.rule_of_bar):
            rule = rules[books.rule_of_bar[before]]
        while market.rolls[_U(roll)] < bar:
            roll += 1
        rolling = market.rolls[_U(roll)] == bar
        overnight = rule[FLAT_AT_CLOSE] != 0 and market.session[now] != market.session[before]
        if timing == PREVIOUS_CLOSE and (rolling or overnight):
            timing = CLOSE if np.isnan(worth(0.0, flat, prices_at(market.open, now, flat))) else OPEN
        if rolling:
            cash, logged = roll_over(market, now, cash, units, log, logged)
            stop, profit = stop + side * market.roll_gap[0, now], profit + side * market.roll_gap[0, now]
            roll += 1

        # Exits come after a fill at the open, and before one at the close.
        for late in range(2):
            if ordered and solvent and late == (timing == CLOSE):
                quoted = before if timing == PREVIOUS_CLOSE else now
                prices = prices_at(market.open if timing == OPEN else market.close, quoted, flat)
                per_equity, trading = units_per_equity(market, before, rule, wished, prices), flat
                for leg in range(legs):
                    trading = tuple_setitem(trading, leg, np.float64(wished[leg] != acted[leg]))
                if late and rule[FLAT_AT_CLOSE] and ends_session(market, now):
                    per_equity = flat
                left = equity_after_costs(market, True, quoted, prices, cash, units, per_equity, trading)
                was, acted, solvent = units, wished, left > 0
                if not solvent:
                    logged = write_off(bar, prices, units, log, logged)
                    break
                for leg in range(legs):
                    if legs == 1 or trading[leg]:
                        units = tuple_setitem(units, leg, per_equity[leg] * left)
                units = capped(market, before, units, trading, scale) if market.cap.size else units
                cash, logged, got = trade(market, now, quoted, prices, cash, was, units, SIGNAL, log, logged)
                cash = cash if abs(cash) > _DUST * left else 0.0
                if not differ(units, flat):
                    watching, deadline = False, bars
                elif not differ(was, flat) or units[0] * was[0] < 0:
                    side, trail = 1.0 if units[0] > 0 else -1.0, rule[TRAILING_STOP]
                    stop, profit = levels(market, before, rule, side * got)
                    watching = stop > -np.inf or profit < np.inf
                    deadline, timed = deadline_of(market, bar, rule, late)
                fills += differ(units, was)
            if watching and not late:
                reason, level = triggered(market, now, side, stop, profit, trail)
                if reason == NO_EXIT:
                    stop = level
                else:
                    prices = tuple_setitem(flat, 0, level)
                    cash, logged, _ = trade(market, now, now, prices, cash, units, flat, reason, log, logged)
                    units, watching, deadline, solvent, fills = flat, False, bars, cash > 0, fills + 1
        if solvent and deadline == bar:
            prices = prices_at(market.close, now, flat)
            cash, logged, _ = trade(market, now, now, prices, cash, units, flat, timed, log, logged)
            units, watching, deadline, fills = flat, False, bars, fills + 1

        until, ruin = orders[_U(order)], bar
        if solvent:
            until = min(until, market.rolls[_U(roll)], deadline)
            if watching:
                until, stop = first_touch(market, bar + 1, until, side, stop, profit, trail)
            cash, equity, ruin = mark(market, bar, until, cash, units, flat, equity, out)
            if ruin < until:
                logged = write_off(ruin, prices_at(market.mark, ruin, flat), units, log, logged)
        if ruin < until:
            edge = _tally(tally, edges, edge, ruin, fills, differ(units, flat), ruins)
            until = bars if len(log) else market.last_bar[market.session[ruin]] + 1
            out[ruin:until] = 0.0
            out[ruin], ruins = -1.0, ruins + 1
            cash, equity, units, acted, scale, watching, deadline = 1.0, 1.0, flat, flat, 1.0, False, bars
        elif not (1 / _RESCALE < equity < _RESCALE) and not len(log):
            # Years of churning minute bars would underflow to a false ruin. Powers of two change no return.
            factor = _RESCALE if equity < 1 else 1 / _RESCALE
            for leg in range(legs):
                units = tuple_setitem(units, leg, units[leg] * factor)
            cash, equity, scale = cash * factor, equity * factor, scale * factor
        bar = until

    _tally(tally, edges, edge, bars, fills, differ(units, flat), ruins)
    return logged


@inline
def _tally(tally: Floats, edges: Ints, edge: int, bar: int, fills: int, held: bool, ruins: int) -> int:
    """Record the state at every edge up to `bar`. Returns the next edge."""
    while edges[_U(edge)] <= bar:
        tally[_U(edge), FILLS], tally[_U(edge), HELD], tally[_U(edge), RUINS] = fills, held, ruins
        edge += 1
    return edge
