"""A shortcut for accounts that trade only when their targets change and have no exits, whatever those targets.

An order that sizes every leg afresh leaves nothing of the past but the equity. Rebased to 1 at each order,
the orders do not wait for one another, so they are priced together, and only sessions' closes are marked.
Cash is held as units of a deposit, whose price grows with the interest.
"""

from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.changes import (
    SLACK,
    Targets,
    changes_before,
    find_changes,
    room_for_changes,
    targets_at,
)
from wfo_dist.simulation.features import Feature, Shortcut
from wfo_dist.simulation.fills import (
    EVERY_LEG,
    SIZE,
    FillLog,
    FillTerms,
    PerLeg,
    differ,
    equity_after_costs,
    prices_at,
    quote_at,
    roll_over,
    worth,
)
from wfo_dist.simulation.market import PREVIOUS_CLOSE, Market, fill_prices, tradable
from wfo_dist.simulation.orders import sized
from wfo_dist.simulation.vectors import BURST, write_worth

REBASED = Shortcut(
    supports=frozenset({Feature.EXTRA_COSTS, Feature.INTEREST, Feature.SIZE, Feature.LEGS, Feature.INTRADAY})
    | {Feature.RISK_SIZING, Feature.ROLLS}
    | {Feature.MAKER_FEES}  # Without exits or Orders, nothing rests.
)
_U = np.uint64
_NEVER = np.iinfo(np.int64).max


class RebaseBuffers(NamedTuple):
    """What a pass needs beside the market and the targets. Position 0 is the flat one before any order."""

    quotes: Floats  # [leg, bar]: where an order would fill
    deposit: Floats  # Its price before each bar, and after the last
    closes: Floats  # [leg, session], then a row for the deposit, with room to spare
    first: int  # The first bar on which an order can be sized
    unsized: int  # The first later one on which it cannot
    rolls: Ints  # Their bars
    # Scratch, by roll
    rolled: Ints  # The position that is carried into it
    roll_cash: Floats  # What it brings that position
    # Scratch, by order
    orders: Ints
    # Scratch, by position
    shares: Floats  # [leg, position]: of equity, when it was taken
    prices: Floats  # [leg, position], then a row for the deposit
    units: Floats  # [leg, position]
    cash: Floats  # In units of the deposit
    last_cash: Floats  # When it is left, after its rolls. Without rolls it is the array `cash`
    growth: Floats  # Of equity, from the position before
    # Scratch, by session
    values: Floats  # Of the position at the close
    gains: Floats  # The growth of the positions that were left in it


def rebase_buffers(market: Market) -> RebaseBuffers:
    (legs, bars), sessions = market.close.shape, len(market.last_bar)
    closes, deposit = np.ones((legs + 1, sessions + 2 * BURST)), np.ones(bars + 1)
    closes[:legs, :sessions] = market.mark if market.dense else market.mark[:, market.last_bar]
    if len(market.interest):
        # A session without a bar earns nothing, so each last bar takes its own session's rate.
        deposit[market.last_bar + 1] = 1 + market.interest[market.origin + market.session[market.last_bar]]
        closes[legs, :sessions] = np.cumprod(deposit, out=deposit)[market.last_bar + 1]
    (shares, units), prices = np.empty((2, legs, bars + SLACK)), np.empty((legs + 1, bars + SLACK))
    cash, growth = np.empty((2, bars + SLACK))
    shares[:, 0], prices[:, 0], prices[legs], growth[0] = 0.0, 1.0, 1.0, 1.0
    values, gains, orders = np.empty(closes.shape[1]), np.ones(sessions + 1), room_for_changes(bars)
    first, unsized = 0, _NEVER
    if (allowed := tradable(market)) is not None:
        first = int(np.append(allowed, True).argmax())
        unsized = first + int(np.append(allowed[first:], False).argmin()) + 1
    rolls = np.flatnonzero(market.roll_gap.any(axis=0))
    return RebaseBuffers(
        quotes=fill_prices(market),
        deposit=deposit,
        closes=closes,
        first=first + 1,
        unsized=unsized,
        rolls=rolls,
        rolled=np.empty_like(rolls),
        roll_cash=np.empty(len(rolls)),
        orders=orders,
        shares=shares,
        prices=prices,
        units=units,
        cash=cash,
        last_cash=np.empty_like(cash) if len(rolls) else cash,
        growth=growth,
        values=values,
        gains=gains,
    )


@lean_kernel
def run_rebased(
    market: Market,
    buffers: RebaseBuffers,
    flat: PerLeg,
    targets: Targets,
    account_params: Floats,
    covered: Bools,
    edges: Ints,
    returns: Floats,
    tallies: Floats,
    valid: Ints,
) -> bool:
    """What `run_accounts` would give, for each cell's first `valid[cell]` sessions. Returns whether that is all.

    It skips cells that are not `covered`. It stops being valid at a ruin, at an order that leaves a leg as it is,
    and where an order could no longer be sized.
    """
    bars, orders, complete = len(market.session), buffers.orders, True
    for cell in range(len(returns)):
        if not covered[cell]:
            valid[cell], complete = 0, False
            continue
        count, doubtful = _read_orders(buffers, flat, targets, cell, bars)
        _size_positions(market, buffers, flat, count, account_params[cell])
        _pay_rolls(market, buffers, flat, count)
        doubtful = min(doubtful, buffers.unsized, _price_orders(market, buffers, flat, count))
        if market.intraday:
            doubtful = min(doubtful, _first_ruin(market, buffers, flat, count))
        _mark_closes(market, buffers, flat, count)
        _mark_rolls(market, buffers, count)
        valid[cell] = _session_returns(buffers, returns[cell])
        if doubtful < bars:
            valid[cell] = min(valid[cell], market.session[doubtful])
        complete &= valid[cell] == _NEVER
        for edge in range(len(edges) - 1):
            done = changes_before(orders, count, edges[edge])
            held = differ(prices_at(buffers.shares, _U(done), flat), flat)
            tallies[cell, edge, FILLS], tallies[cell, edge, HELD], tallies[cell, edge, RUINS] = done, held, 0
    return complete


@inline
def _read_orders(
    buffers: RebaseBuffers, flat: PerLeg, targets: Targets, cell: int, bars: int
) -> tuple[int, int]:
    """Returns their number, and the bar of the first that keeps a leg's units."""
    orders, shares, one = buffers.orders, buffers.shares, _U(1)
    count, before, idle, first = _U(find_changes(targets, cell, len(flat), bars, orders)), flat, False, _NEVER
    for order in range(count):
        if orders[order] >= buffers.first:
            break
        orders[order] = buffers.first  # Those that wait for it repeat one target, and are dropped below.
    count *= _U(buffers.first < bars)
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
def _size_positions(market: Market, buffers: RebaseBuffers, flat: PerLeg, count: int, params: Floats) -> None:
    """Fill `prices`, `units` and `cash`."""
    units, cash, size = buffers.units, buffers.cash, params[SIZE]
    cash[: count + 1] = 1.0
    for leg in range(len(flat)):
        shares, prices, own = buffers.shares[leg], buffers.prices[leg], units[leg]
        for order in range(_U(count)):
            prices[order + _U(1)] = buffers.quotes[leg, _U(buffers.orders[order])]
        own[0] = 0.0
        for order in range(_U(count if market.exposure.size else 0)):
            after, signal = order + _U(1), _U(buffers.orders[order] - 1)
            own[after] = sized(market, leg, signal, params, shares[after], prices[after])
            cash[after] -= own[after] * prices[after]
        for position in range(0 if market.exposure.size else count + 1):
            share = shares[position] * size
            own[position], cash[position] = share / prices[position], cash[position] - share
    if len(market.interest):
        deposit = buffers.prices[len(flat)]
        for order in range(_U(count)):
            deposit[order + _U(1)] = buffers.deposit[_U(buffers.orders[order])]
        for position in range(count + 1):
            cash[position] /= deposit[position]


@inline
def _pay_rolls(market: Market, buffers: RebaseBuffers, flat: PerLeg, count: int) -> None:
    """Fill `rolled`, `roll_cash` and `last_cash`."""
    terms, log = FillTerms(market.costs, 0.0, 1.0, False, True), FillLog(buffers.units[:0], buffers.rolled)
    for position in range(count + 1 if len(buffers.rolls) else 0):
        buffers.last_cash[position] = buffers.cash[position]
    for roll in range(len(buffers.rolls)):
        bar = buffers.rolls[roll]
        position = buffers.rolled[roll] = changes_before(buffers.orders, count, bar)
        quote = quote_at(market, _U(max(bar - 1, 0)), prices_at(market.close, _U(max(bar - 1, 0)), flat))
        units, gaps = prices_at(buffers.units, _U(position), flat), prices_at(market.roll_gap, _U(bar), flat)
        buffers.roll_cash[roll] = roll_over(terms, quote, 0.0, units, gaps, (log, 0))
        buffers.last_cash[position] += buffers.roll_cash[roll]


@inline
def _mark_rolls(market: Market, buffers: RebaseBuffers, count: int) -> None:
    for roll in range(len(buffers.rolls)):
        position, end = buffers.rolled[roll], len(market.last_bar)
        if position < count:
            end = market.session[buffers.orders[position]]
        for session in range(_U(market.session[buffers.rolls[roll]]), _U(end)):
            buffers.values[session] += buffers.roll_cash[roll]


@inline
def _price_orders(market: Market, buffers: RebaseBuffers, flat: PerLeg, count: int) -> int:
    """Fill `growth`. Returns the bar of the first order that finds no equity."""
    growth = buffers.growth
    if market.fee_only:  # This loop is vectorised.
        for order in range(_U(count)):
            growth[order + _U(1)] = _growth(market, False, buffers, flat, order, order)
    else:
        for order in range(_U(count)):
            bar = _U(buffers.orders[order])
            quoted = bar - _U(market.timing[bar] == PREVIOUS_CLOSE)
            growth[order + _U(1)] = _growth(market, True, buffers, flat, order, quoted)
    insolvent = False
    for position in range(count + 1):
        insolvent |= not growth[position] > 0
    if insolvent:
        for order in range(count):
            if not growth[order + 1] > 0:
                return int(buffers.orders[order])
    return _NEVER


@inline
def _growth(
    market: Market, extras: bool, buffers: RebaseBuffers, flat: PerLeg, order: Any, quoted: Any
) -> float:
    after = order + _U(1)
    held, wanted = prices_at(buffers.units, order, flat), prices_at(buffers.units, after, flat)
    prices = prices_at(buffers.prices, after, flat)
    cash = buffers.last_cash[order] * buffers.prices[len(flat), after]
    return equity_after_costs(
        market.costs, extras, quote_at(market, quoted, prices), cash, held, wanted, EVERY_LEG
    )


@inline
def _first_ruin(market: Market, buffers: RebaseBuffers, flat: PerLeg, count: int) -> int:
    """The first bar that closes without equity."""
    for order in range(count):
        cash, units = buffers.cash[order + 1], prices_at(buffers.units, order + 1, flat)
        owes, ruined = cash < 0 or not market.by_value, False  # Sized in points, prices may be below zero.
        for leg in range(len(flat)):
            owes |= units[leg] < 0
        start, end = _U(buffers.orders[order]), _U(buffers.orders[order + 1])
        if owes:  # This loop is vectorised, and the one that finds the bar is not.
            for bar in range(start, end):
                ruined |= _is_ruined(market, buffers, cash, units, bar)
        if ruined:
            for bar in range(start, end):
                if _is_ruined(market, buffers, cash, units, bar):
                    return int(np.int64(bar))
    return _NEVER


@inline
def _is_ruined(market: Market, buffers: RebaseBuffers, cash: float, units: PerLeg, bar: Any) -> bool:
    return worth(cash * buffers.deposit[bar + _U(1)], units, prices_at(market.mark, bar, units)) <= 0


@inline
def _mark_closes(market: Market, buffers: RebaseBuffers, flat: PerLeg, count: int) -> None:
    """Fill `values` and `gains`. Positions that are brief on average are marked one session at a time."""
    values, gains, orders, one = buffers.values, buffers.gains, buffers.orders, _U(1)
    sessions, run = _U(len(market.last_bar)), _U(2 * BURST)
    brief, position, start = _U(3 * count) > sessions, _U(0), _U(0)
    while position <= _U(count):
        may_run = brief and not market.intraday and position > 0 and position + run <= _U(count)
        if may_run and _U(market.session[_U(orders[position + run - one])]) == start + run:
            for step in range(run):  # An order on every session.
                values[start + step] = _worth_at(buffers, flat, position + step, start + step)
                gains[start + step] = buffers.growth[position + step]
            position, start = position + run, start + run
            continue
        end = _U(market.session[_U(orders[position])]) if position < _U(count) else sessions
        gains[start] *= buffers.growth[position]
        if brief and end <= start + one:
            values[start] = _worth_at(buffers, flat, position, start)
        else:
            _mark_in_bursts(buffers, flat, position, np.int64(start), np.int64(end), len(market.interest) > 0)
        position, start = position + one, end


@inline
def _worth_at(buffers: RebaseBuffers, flat: PerLeg, position: Any, session: Any) -> float:
    cash = buffers.cash[position] * buffers.closes[len(flat), session]
    return worth(cash, prices_at(buffers.units, position, flat), prices_at(buffers.closes, session, flat))


@inline
def _mark_in_bursts(
    buffers: RebaseBuffers, flat: PerLeg, position: Any, start: Any, end: Any, accrues: bool
) -> None:
    """Mark sessions `start` to `end`, and up to 2 * BURST more, which saves mispredicted branches."""
    cash, units, closes = buffers.cash[position], prices_at(buffers.units, position, flat), buffers.closes
    while True:
        for _ in range(2):
            write_worth(buffers.values, start, cash, accrues, units, closes, closes.shape[1])
            start += BURST
        if start >= end:
            return


@inline
def _session_returns(buffers: RebaseBuffers, out: Floats) -> int:
    """Returns the first session that closes without equity."""
    values, later, gains, later_gains = buffers.values, buffers.values[1:], buffers.gains, buffers.gains[1:]
    out[0], ruined, later_out = values[0] * gains[0] - 1, not values[0] > 0, out[1:]
    gains[0] = 1.0
    for session in range(len(later_out)):
        later_out[session] = later[session] * later_gains[session] / values[session] - 1
        later_gains[session] = 1.0
        ruined |= not later[session] > 0
    if ruined:
        for session in range(len(out)):
            if not values[session] > 0:
                return session
    return _NEVER
