"""One bar of a portfolio's account: its rolls, its order, its exits and its delistings.

An order is sized on the equity that its own costs leave, with every instrument at its latest price. That equity is
linear in itself once each trade's direction is known, so the directions are guessed and then corrected.
"""

from typing import Any

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.jit import inline
from wfo_dist.simulation.exits import NO_EXIT, Trail, has_rested, levels, triggered
from wfo_dist.simulation.fills import (
    DELISTING,
    DUST,
    FLAT_AT_CLOSE,
    MAX_BARS,
    MOST_GUESSES,
    NARROWEST_BAND,
    REBALANCE,
    RESIZE,
    SESSION_END,
    SIGNAL,
    TIME,
    TRAILING_STOP,
    FillTerms,
    Quote,
    cost_of_trade,
    in_lots,
    price_and_fee,
    quote_at,
    roll_over,
    trade,
    write_off,
)
from wfo_dist.simulation.market import CLOSE, LOT, MIN_FEE, OPEN, PREVIOUS_CLOSE
from wfo_dist.simulation.portfolio.prices import BARRED, ENDS_SESSION, HAS_BAR, ILLIQUID, TIMING, Prices
from wfo_dist.simulation.portfolio.state import SETTLED, TO_FOLLOW, Accounts, Run, Scratch, Targets

_U = np.uint64


@inline
def _weight(targets: Targets, cell: Any, place: Any) -> float:
    return float(targets.weights[cell if targets.are_equal else place])


@inline
def has_changed(targets: Targets, accounts: Accounts, cell: Any, order: Any, size: float) -> bool:
    first, end = _U(targets.bounds[cell, order]), _U(targets.bounds[cell, order + _U(1)])
    positions, changed = accounts.positions[cell], np.int64(end - first) != accounts.totals[cell].wanted
    for place in range(first, end):
        changed |= positions[targets.symbols[place]].weight != _weight(targets, cell, place) * size
    return bool(changed)


@inline
def take_up(
    targets: Targets, accounts: Accounts, scratch: Scratch, cell: Any, order: Any, size: float
) -> int:
    """List the instruments with a weight in this order, then the others that are held. Returns how many changed."""
    account, positions, listed = accounts.totals[cell], accounts.positions[cell], accounts.listed[cell]
    first = _U(targets.bounds[cell, order])
    count = wanted = _U(targets.bounds[cell, order + _U(1)]) - first
    stamp = scratch.orders[0] = scratch.orders[0] + 1
    changes = 0
    for place in range(wanted):
        symbol, weight = targets.symbols[first + place], _weight(targets, cell, first + place) * size
        changed = positions[symbol].weight != weight
        scratch.symbols[place], scratch.changed[place], scratch.seen[symbol] = symbol, changed, stamp
        positions[symbol].weight, changes = weight, changes + changed
    for place in range(_U(account.count)):  # Without a branch, which could not be foreseen.
        scratch.symbols[count] = listed[place]
        count += _U(scratch.seen[listed[place]] != stamp)
    for place in range(wanted, count):
        position = positions[scratch.symbols[place]]
        scratch.changed[place], position.weight = True, 0.0
        changes += position.units != 0
    for place in range(count):
        listed[place] = scratch.symbols[place]
    account.count, account.wanted = count, wanted
    return changes


@inline
def trade_at_once(prices: Prices, accounts: Accounts, scratch: Scratch, cell: Any, bar: Any) -> bool:
    """The order just taken up, for fee rates alone. Does nothing unless every instrument has its usual price."""
    account, positions, listed = accounts.totals[cell], accounts.positions[cell], accounts.listed[cell]
    count, stride, equity = _U(account.count), _U(prices.stride), account.cash
    values, weights, rates, paid = scratch.values, scratch.amounts, scratch.rates, scratch.prices
    for place in range(count):
        symbol = listed[place]
        price = paid[place] = prices.usual[0, symbol * stride + bar]
        value = values[place] = positions[symbol].units * price
        weights[place], rates[place] = positions[symbol].weight, prices.fee_rates[symbol]
        equity += value
    above, below, invested = equity, 1.0, 0.0
    for place in range(count):
        rate = rates[place] = np.copysign(rates[place], weights[place] * equity - values[place])
        above, below = above + rate * values[place], below + rate * weights[place]
        invested += weights[place]
    left = above / below
    for _ in range(MOST_GUESSES):
        wrong = 0
        for place in range(count):
            wrong += rates[place] * (weights[place] * left - values[place]) < 0
        if not wrong:
            break
        for place in range(count):
            rate = rates[place]
            if rate * (weights[place] * left - values[place]) < 0:
                above, below = above - 2 * rate * values[place], below - 2 * rate * weights[place]
                rates[place] = -rate
        left = above / below
    if not (left > DUST * account.equity and below > 0):
        return False
    for place in range(count):
        values[place] = weights[place] * left / paid[place]
    for place in range(count):
        positions[listed[place]].units = values[place]
    account.cash, account.count = (1 - invested) * left if abs(1 - invested) > DUST else 0.0, account.wanted
    return True


@inline
def await_fills(accounts: Accounts, scratch: Scratch, cell: Any, with_exits: bool) -> None:
    """Each instrument of the order just taken up is to trade at its next price."""
    account, waiting = accounts.totals[cell], accounts.waiting[cell]
    count, account.waiting = 0, 0
    for place in range(account.count):
        symbol = accounts.listed[cell, place]
        position = accounts.positions[cell, symbol]
        if with_exits and accounts.exits[cell, symbol].left * position.weight <= 0:
            accounts.exits[cell, symbol].left = accounts.exits[cell, symbol].overnight = 0.0
        if place < account.wanted or position.units:
            waiting[symbol] = max(waiting[symbol], 1 + scratch.changed[place])
            accounts.listed[cell, count], count = symbol, count + 1
        else:
            waiting[symbol] = SETTLED
    account.count = account.waiting = count


@inline
def trade_bar(
    prices: Prices, params: Floats, run: Run, accounts: Accounts, scratch: Scratch, cell: Any, bar: int
) -> int:
    """All that happens on a bar before it is marked. Returns the timing of an order that found no equity, or -1.

    As for one instrument, the stops come after the orders at the open and before those at the close.
    """
    account, is_event = accounts.totals[cell], prices.next_event[bar] == bar
    if is_event:
        _roll_and_leave(prices, run, accounts, cell, bar)
    for timing in range(CLOSE + 1):
        if timing == CLOSE and run.with_exits:
            _watch_levels(prices, run, accounts, cell, bar)
        if account.waiting and not _fill(prices, params, run, accounts, scratch, cell, bar, timing):
            return timing
    for place in range(account.count * (is_event or run.with_exits)):
        symbol = accounts.listed[cell, place]
        position, at = accounts.positions[cell, symbol], symbol * prices.stride + bar
        if run.with_exits and prices.flags[at] & HAS_BAR:
            _watch_clock(prices, params, run, accounts, cell, symbol, at)
        if prices.delisted_at[symbol] == bar:
            worth, units = (prices.last_prices[symbol],), (position.units,)
            account.cash, position.units = (
                write_off(worth, account.cash, units, (run.log, at), DELISTING),
                0.0,
            )
    return -1


@inline
def latest_price(prices: Prices, at: int, timing: int) -> float:
    if timing == CLOSE:
        return float(prices.close[0, _U(at)])
    if timing == OPEN and not np.isnan(prices.open[0, _U(at)]):
        return float(prices.open[0, _U(at)])
    return float(prices.close[0, _U(at - 1)] + (prices.roll_gap[0, at] if prices.roll_gap.size else 0.0))


@inline
def _roll_and_leave(prices: Prices, run: Run, accounts: Accounts, cell: Any, bar: int) -> None:
    account = accounts.totals[cell]
    for place in range(account.count):
        symbol = accounts.listed[cell, place]
        units, at = accounts.positions[cell, symbol].units, symbol * prices.stride + bar
        gap = prices.roll_gap[0, at] if prices.roll_gap.size else 0.0
        if units and gap:
            before = at - 1
            while not prices.flags[before] & HAS_BAR:
                before -= 1
            quote = _quote(prices, before, prices.close[0, before])
            account.cash = roll_over(
                _terms(prices, symbol, account.scale), quote, account.cash, (units,), (gap,), (run.log, at)
            )
            if run.with_exits:
                accounts.exits[cell, symbol].stop += np.sign(units) * gap
                accounts.exits[cell, symbol].profit += np.sign(units) * gap
        if units and prices.flags[at] & BARRED:
            account.waiting += accounts.waiting[cell, symbol] == SETTLED
            accounts.waiting[cell, symbol] = TO_FOLLOW


@inline
def _fill(
    prices: Prices,
    params: Floats,
    run: Run,
    accounts: Accounts,
    scratch: Scratch,
    cell: Any,
    bar: int,
    timing: int,
) -> bool:
    """Trade the waiting instruments whose orders fill at this time of the bar. False if there is no equity."""
    account, positions, waiting = accounts.totals[cell], accounts.positions[cell], accounts.waiting[cell]
    due, overnight = 0, params[FLAT_AT_CLOSE] != 0 and prices.session[bar] != prices.session[bar - 1]
    for place in range(_U(account.count)):
        symbol = accounts.listed[cell, place]
        at = _U(symbol * prices.stride + bar)
        when = prices.flags[at] & TIMING
        if overnight and when == PREVIOUS_CLOSE:
            when = CLOSE if np.isnan(prices.open[0, at]) else OPEN
        scratch.symbols[_U(due)] = symbol
        due += (when == timing) & (waiting[symbol] != SETTLED)
    if not due:
        return True
    equity, gross = account.cash, 0.0
    for place in range(_U(account.count)):
        symbol = accounts.listed[cell, place]
        equity += positions[symbol].units * latest_price(prices, symbol * prices.stride + bar, timing)
        gross += abs(positions[symbol].weight)
    if not equity > DUST * account.equity:
        return False
    scale = min(run.scales[cell, prices.session[bar]], run.max_leverage / gross) if len(run.scales) else 1.0

    count, account.waiting = _U(0), account.waiting - due
    for place in range(_U(due)):
        symbol = scratch.symbols[place]
        at = symbol * prices.stride + bar
        price, flags = latest_price(prices, at, timing), prices.flags[_U(at)]
        is_shut = flags & (BARRED | ILLIQUID) or (run.with_exits and accounts.exits[cell, symbol].left)
        is_too_late = timing == CLOSE and params[FLAT_AT_CLOSE] and flags & ENDS_SESSION
        amount = 0.0 if is_shut or is_too_late else positions[symbol].weight * scale / price
        wanted = _limited(prices, at, amount * equity, account.scale)
        scratch.symbols[count], scratch.prices[count], scratch.amounts[count] = symbol, price, amount
        scratch.changed[count], waiting[symbol] = waiting[symbol], SETTLED
        count += _U(abs(positions[symbol].units - wanted) > max(run.band, NARROWEST_BAND) * abs(wanted))
    left = _equity_left(prices, accounts, scratch, cell, bar, timing, count, equity)
    if not left > DUST * account.equity:
        has_minimum = False
        for place in range(count):
            has_minimum |= prices.costs[scratch.symbols[place], 0, MIN_FEE] != 0
        if not has_minimum:
            return False
        left = 0.0  # An order that cannot pay its minimums only closes what is held.

    for place in range(count):
        symbol = scratch.symbols[place]
        at, costs, was = symbol * prices.stride + bar, prices.costs[symbol], positions[symbol].units
        size = _limited(prices, at, scratch.amounts[place] * left, account.scale)
        units = positions[symbol].units = in_lots(size, costs[0, LOT] * account.scale)
        quote = _quote(prices, at - (timing == PREVIOUS_CLOSE), scratch.prices[place])
        reason = SIGNAL if scratch.changed[place] == TO_FOLLOW else RESIZE
        account.cash = trade(
            _terms(prices, symbol, account.scale),
            quote,
            account.cash,
            (was,),
            (units,),
            (run.log, at),
            reason,
        )
        account.fills += (reason == SIGNAL) & (units != was)
        run.too_dear[symbol] += (size != 0) & (units == 0)
        if run.with_exits and units and units * was <= 0:
            exits, entry = accounts.exits[cell, symbol], price_and_fee(costs, True, quote, 0, units > 0)[0]
            exits.stop, exits.profit = levels(prices, at, params, np.sign(units) * entry)  # type: ignore[arg-type]
            exits.trail, exits.at_close = params[TRAILING_STOP], params[FLAT_AT_CLOSE]
            exits.bars = params[MAX_BARS] + (timing == CLOSE) if params[MAX_BARS] else np.inf
    if abs(account.cash) <= DUST * left:
        account.cash = 0.0
    return True


@inline
def _equity_left(
    prices: Prices,
    accounts: Accounts,
    scratch: Scratch,
    cell: Any,
    bar: int,
    timing: int,
    count: Any,
    equity: float,
) -> float:
    """After the costs of the first `count` trades in the scratch. One at its volume limit has a known size."""
    left = equity
    for _ in range(MOST_GUESSES):
        above, below = equity, 1.0
        for place in range(count):
            symbol, amount, price = scratch.symbols[place], scratch.amounts[place], scratch.prices[place]
            at, units = symbol * prices.stride + bar, accounts.positions[cell, symbol].units
            wanted = _limited(prices, at, amount * left, accounts.totals[cell].scale)
            quote = _quote(prices, at - (timing == PREVIOUS_CLOSE), price)
            terms, is_free = _terms(prices, symbol, accounts.totals[cell].scale), wanted == amount * left
            cost, fixed = cost_of_trade(terms, quote, 0, wanted - units)
            above += cost * (units if is_free else units - wanted) - fixed
            below += cost * amount * is_free
        guess, left = left, above / below if below > 0 else 0.0
        if left == guess or not left > 0:
            break
    return left


@inline
def _watch_levels(prices: Prices, run: Run, accounts: Accounts, cell: Any, bar: int) -> None:
    for place in range(accounts.totals[cell].count if prices.has_extreme.size else 0):
        symbol = accounts.listed[cell, place]
        units, at = accounts.positions[cell, symbol].units, symbol * prices.stride + bar
        exits = accounts.exits[cell, symbol]
        if units and prices.flags[_U(at)] & HAS_BAR and (exits.stop > -np.inf or exits.profit < np.inf):
            trail = Trail(exits.trail, 0.0)
            reason, level = triggered(prices, _U(at), np.sign(units), exits.stop, exits.profit, trail)  # type: ignore[arg-type]
            if reason == NO_EXIT:
                exits.stop = level
            else:
                _leave(prices, run, accounts, cell, symbol, at, level, reason)


@inline
def _watch_clock(
    prices: Prices, params: Floats, run: Run, accounts: Accounts, cell: Any, symbol: Any, at: int
) -> None:
    """A position that is closed with its session is opened again once the next one's first bar has closed.

    With one bar a session there is nothing to wait for, and with `rebalance` the next order opens it.
    """
    exits, position = accounts.exits[cell, symbol], accounts.positions[cell, symbol]
    reopens = exits.overnight != 0
    if position.units:
        exits.bars -= 1
        if not exits.bars or (exits.at_close and prices.flags[at] & ENDS_SESSION):
            _leave(
                prices,
                run,
                accounts,
                cell,
                symbol,
                at,
                prices.close[0, at],
                SESSION_END if exits.bars else TIME,
            )
            if exits.bars and params[REBALANCE]:
                exits.left = 0.0
            exits.overnight = exits.left * (exits.bars != 0)
            reopens = exits.overnight != 0 and prices.session[-1] == len(prices.session) - 1
    if reopens:
        exits.left = exits.overnight = 0.0
        accounts.totals[cell].waiting += accounts.waiting[cell, symbol] == SETTLED
        accounts.waiting[cell, symbol] = TO_FOLLOW


@inline
def _leave(
    prices: Prices, run: Run, accounts: Accounts, cell: Any, symbol: Any, at: int, price: float, reason: int
) -> None:
    account, position = accounts.totals[cell], accounts.positions[cell, symbol]
    quote, units, side = _quote(prices, at, price), (position.units,), np.sign(position.units)
    is_maker = has_rested(prices, _U(at), reason, price, side * accounts.exits[cell, symbol].profit)  # type: ignore[arg-type]
    quote = Quote(quote.prices, quote.lows, quote.highs, quote.half_spreads, is_maker)
    account.cash = trade(
        _terms(prices, symbol, account.scale), quote, account.cash, units, (0.0,), (run.log, at), reason
    )
    accounts.exits[cell, symbol].left = side if side * position.weight > 0 else 0.0
    position.units, account.fills = 0.0, account.fills + 1


@inline
def _quote(prices: Prices, at: int, price: float) -> Quote:
    return quote_at(prices, _U(at), (price,))  # type: ignore[arg-type]


@inline
def _limited(prices: Prices, at: int, units: float, scale: float) -> float:
    most = prices.cap[0, _U(at)] * scale if prices.cap.size else np.inf
    return float(max(-most, min(units, most)))


@inline
def _terms(prices: Prices, symbol: Any, scale: float) -> FillTerms:
    """For a trade whose size is settled."""
    return FillTerms(costs=prices.costs[symbol], extras=True, band=0.0, scale=scale, share_shrank=False)
