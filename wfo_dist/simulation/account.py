"""The reference account of one instrument, where orders become fills, equity and session returns.

It goes from order to order, and marks the quiet bars between them in one vectorised loop.
"""

from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.bits import Tile
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.changes import Targets, changes_before, room_for_changes
from wfo_dist.simulation.costs import LONG, SHORT
from wfo_dist.simulation.fills import (
    RUIN,
    FillLog,
    FillTerms,
    Orders,
    PerLeg,
    carry,
    differ,
    fill_order,
    funding_due,
    interest_on,
    is_in_range,
    open_log,
    prices_at,
    read_order,
    rescaling,
    scaled,
    worth,
    write_off,
)
from wfo_dist.simulation.market import LOT, Market
from wfo_dist.simulation.orders import (
    MOST_ORDERS_A_BAR,
    ends_session,
    flat_from,
    room_for_orders,
)
from wfo_dist.simulation.resting import for_listing, list_any, start_listing
from wfo_dist.simulation.schedule import BarSchedule
from wfo_dist.simulation.turns import TurnLog, finish_cell, open_turns, write_turn

FILLS, HELD, RUINS = range(3)  # Columns of a tally
_U = np.uint64  # Unsigned indices skip numba's check for negative ones, which blocks vectorising.
# Rows of orders listed at once. A ruin wastes those beyond it, so after one the room starts small and grows.
_LEAST_ROOM, _MOST_ROOM = MOST_ORDERS_A_BAR + 1, 128


class AccountBuffers(NamedTuple):
    """What a pass needs beside the market and the targets."""

    schedule: BarSchedule
    log: FillLog  # Empty for candidates. An account with a log is a real one, whose ruin is final
    turns: TurnLog  # Empty unless the trades are scored
    by_bar: Floats  # Scratch: the bars' returns, where they are not the sessions'
    changes: Ints  # Scratch
    orders: Orders  # Scratch


def account_buffers(market: Market, schedule: BarSchedule, log_rows: int = 0) -> AccountBuffers:
    bars = len(market.session)
    return AccountBuffers(
        schedule=schedule,
        log=open_log(log_rows),
        turns=open_turns(0),
        by_bar=np.empty(bars),
        changes=room_for_changes(bars),
        orders=room_for_orders(market, _MOST_ROOM),
    )


def run_accounts(
    market: Market,
    buffers: AccountBuffers,
    targets: Tile,
    account_params: Floats,
    edges: Ints,
    returns: Floats,
    tallies: Floats,
) -> None:
    """Run an account for each of `targets[cell, leg, bar]`, and fill `returns[cell, session]`.

    `edges` are ascending bars, then one beyond them all. `tallies[cell, edge]` gets the fills and ruins before
    each, and whether a position is carried over it.
    """
    flat = (0.0,) * len(market.close)
    _run_each(market, buffers, flat, for_listing(targets), account_params, edges, returns, tallies)


@lean_kernel
def _run_each(
    market: Market,
    buffers: AccountBuffers,
    flat: PerLeg,
    targets: Targets,
    account_params: Floats,
    edges: Ints,
    returns: Floats,
    tallies: Floats,
) -> None:
    for cell in range(len(returns)):
        out, turns = returns[cell] if market.dense else buffers.by_bar, buffers.turns.counts[0]
        _run(market, buffers, flat, targets, account_params, cell, edges, out, tallies[cell])
        if len(buffers.turns.rows):
            finish_cell(buffers.turns, turns, market.session, out)
        if not market.dense:
            _compound(market, out, returns[cell])


@inline
def _run(
    market: Market,
    buffers: AccountBuffers,
    flat: PerLeg,
    targets: Targets,
    account_params: Floats,
    cell: int,
    edges: Ints,
    out: Floats,
    tally: Floats,
) -> None:
    """Write each bar's return for one cell.

    Each turn of the loop fills one bar's orders, and then marks every bar up to the next order. After a ruin
    a candidate starts afresh on the next session.
    """
    bars, schedule, changes, orders = len(market.session), buffers.schedule, buffers.changes, buffers.orders
    count = start_listing(targets, cell, len(flat), bars, changes)
    changes[count] = bars
    bar, log, is_real = schedule.start, buffers.log, len(buffers.log.rows) > 0
    listed, room = flat_from(bar, 0, flat), _MOST_ROOM
    cash, equity, units, scale = 1.0, 1.0, flat, 1.0
    fills = ruins = edge = row = 0
    is_plain = market.fee_only and not (is_real or market.cap.size or market.costs[0, LOT])
    out[:bar] = 0.0

    while bar < bars:
        if bar == listed.bar:
            row, listed = list_any(
                market, schedule, targets, account_params, cell, changes, listed, orders, 0, room
            )
            orders.tags[row].when, row, room = listed.bar, 0, min(room + 1, _MOST_ROOM)
        edge = _tally(tally, edges, edge, bar, fills, differ(units, flat), ruins)

        solvent = True
        while solvent and orders.tags[_U(row)].when == bar:
            tag, was, had = orders.tags[_U(row)], units, cash
            if is_plain:
                cash, units, solvent = _fill(market, False, buffers, _U(row), cash, units, scale)
            else:
                cash, units, solvent = _fill(market, True, buffers, _U(row), cash, units, scale)
            if len(buffers.turns.rows):
                _note_turn(buffers, _U(row), (had, was), (cash, units), equity)
            fills, row = fills + (differ(units, was) & (tag.legs != 0)), row + 1

        ruin, until = bar, bar + 1
        if solvent:
            until = orders.tags[_U(row)].when
            cash, equity, ruin = _mark(market, bar, until, cash, units, flat, equity, out)
            if ruin < until:
                write_off(prices_at(market.mark, ruin, flat), cash, units, (log, ruin), RUIN)

        if ruin < until:
            edge = _tally(tally, edges, edge, ruin, fills, differ(units, flat), ruins)
            until = bars if is_real else market.last_bar[market.session[ruin]] + 1
            out[ruin:until] = 0.0
            out[ruin], ruins = -1.0, ruins + 1
            cash, equity, units, scale = 1.0, 1.0, flat, 1.0
            listed, room = flat_from(until, changes_before(changes, count, until), flat), _LEAST_ROOM
        elif not is_real and not is_in_range(equity):
            factor = rescaling(equity)
            cash, equity, units, scale = cash * factor, equity * factor, scaled(units, factor), scale * factor
        bar = until

    _tally(tally, edges, edge, bars, fills, differ(units, flat), ruins)


@inline
def _fill(
    market: Market, extras: bool, buffers: AccountBuffers, row: Any, cash: float, units: PerLeg, scale: float
) -> tuple[float, PerLeg, bool]:
    """The cash and the units after an order, and whether there was any equity to size it on."""
    tag, terms = buffers.orders.tags[row], FillTerms(market.costs, market.band, scale, False, extras)
    quote, amounts, most = read_order(buffers.orders, extras, row, units)
    cash, units, solvent = fill_order(terms, tag, quote, amounts, most, cash, units, (buffers.log, tag.when))
    if not solvent:
        write_off(quote.prices, cash, units, (buffers.log, tag.when), RUIN)
    return cash, units, solvent


@inline
def _note_turn(
    buffers: AccountBuffers,
    row: Any,
    before: tuple[float, PerLeg],
    after: tuple[float, PerLeg],
    equity: float,
) -> None:
    quote, _, _ = read_order(buffers.orders, False, row, after[1])
    turn = buffers.turns.rows[buffers.turns.counts[0]]
    turn.session = buffers.orders.tags[row].when
    buffers.turns.counts[0] += write_turn(turn, quote.prices, before, after, equity)


@inline
def _mark(
    market: Market, start: int, end: int, cash: float, units: PerLeg, flat: PerLeg, equity: float, out: Floats
) -> tuple[float, float, int]:
    """Write the returns of bars on which nothing more is traded, given the `equity` before them.

    Returns the cash and the equity after them, and the bar of a ruin or else `end`.
    """
    one, first, last = _U(1), _U(start), _U(end - 1)
    if not market.accrues:  # The cash is constant, so no bar waits for the one before.
        closing = worth(cash, units, prices_at(market.mark, first, flat))
        out[first] = closing / equity - 1
        ruined = closing <= 0
        if first < last and differ(units, flat):
            for bar in range(first, last):
                closing = worth(cash, units, prices_at(market.mark, bar + one, flat))
                out[bar + one] = closing / worth(cash, units, prices_at(market.mark, bar, flat)) - 1
                ruined |= closing <= 0
            closing = worth(cash, units, prices_at(market.mark, last, flat))
        elif first < last:
            for bar in range(first, last):
                out[bar + one] = 0.0
        if not ruined:
            return cash, closing, end
    if len(market.funding):
        return _accrue(market, True, start, end, cash, units, flat, equity, out)
    return _accrue(market, False, start, end, cash, units, flat, equity, out)


@inline
def _accrue(
    market: Market,
    with_funding: bool,
    start: int,
    end: int,
    cash: float,
    units: PerLeg,
    flat: PerLeg,
    equity: float,
    out: Floats,
) -> tuple[float, float, int]:
    """As `_mark`, one bar at a time. `with_funding` is a constant, so that other accounts never look for it."""
    for bar in range(_U(start), _U(end)):
        prices = prices_at(market.mark, bar, flat)
        for leg in range(len(units) if with_funding else 0):
            cash -= funding_due(units[leg], market.funding[LONG, leg, bar], market.funding[SHORT, leg, bar])
        if market.dense or ends_session(market, bar):
            session = np.int64(bar) if market.dense else market.session[bar]
            earned, rate = 0.0, interest_on(market.interest, market.origin + session)
            for leg in range(len(units)):  # Futures are not paid for, so their value earns interest too.
                earned += carry(market.costs, leg, units[leg] * prices[leg], rate * (1 - market.financed))
            cash = cash * (1 + rate) + earned
        previous, equity = equity, worth(cash, units, prices)
        out[bar] = equity / previous - 1
        if equity <= 0:
            return cash, equity, int(np.int64(bar))
    return cash, equity, end


@inline
def _tally(tally: Floats, edges: Ints, edge: int, bar: int, fills: int, held: bool, ruins: int) -> int:
    """Record the state at every edge up to `bar`. Returns the next edge."""
    while edges[_U(edge)] <= bar:
        tally[_U(edge), FILLS], tally[_U(edge), HELD], tally[_U(edge), RUINS] = fills, held, ruins
        edge += 1
    return edge


@inline
def _compound(market: Market, by_bar: Floats, out: Floats) -> None:
    """Each session's return from its bars', in a fixed order."""
    start = _U(0)
    for session in range(len(out)):
        end = _U(market.last_bar[session] + 1)
        out[session] = by_bar[start] if end == start + _U(1) else total_return(by_bar[start:end])
        start = end


@lean_kernel
def total_return(returns: Floats) -> float:
    a = b = c = d = 1.0  # Four separate products run side by side in the CPU.
    whole = _U(len(returns) - len(returns) % 4)
    for at in range(_U(0), whole, _U(4)):
        a, b = a * (1 + returns[at]), b * (1 + returns[at + _U(1)])
        c, d = c * (1 + returns[at + _U(2)]), d * (1 + returns[at + _U(3)])
    for at in range(whole, _U(len(returns))):
        a *= 1 + returns[at]
    return (a * b) * (c * d) - 1
