"""A shortcut for rules that are either fully invested or flat, on a bar a session.

Such an account has no memory: a bar's return depends only on whether it stayed flat, entered, held or
left. So the account is asked once for those four series, and each candidate only looks them up.
"""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints, Words
from wfo_dist.bits import WORD, words_for
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.changes import changes_before, find_flips, room_for_changes
from wfo_dist.simulation.exits import (
    NO_EXIT,
    deadline_of,
    first_touch,
    has_exits,
    levels,
    trail_of,
    triggered,
)
from wfo_dist.simulation.features import Feature, Shortcut
from wfo_dist.simulation.fills import interest_on, price_and_fee, quote_at
from wfo_dist.simulation.market import CLOSE, PREVIOUS_CLOSE, Market, fill_prices
from wfo_dist.simulation.vectors import write_either

LONG_FLAT = Shortcut(
    supports=frozenset(
        {Feature.EXTRA_COSTS, Feature.INTEREST, Feature.BORROWING, Feature.PRICE_EXITS, Feature.TIME_EXITS}
        | {Feature.RESIZING}  # A position that holds all the equity never drifts from its weight.
    )
)
STAY_FLAT, HOLD, LEAVE, ENTER = range(4)
_U = np.uint64


class TransitionReturns(NamedTuple):
    returns: Floats  # [transition, session]
    quotes: Floats  # By bar: where an order would fill
    # Scratch
    orders: Ints
    stopped: Ints  # The places among the orders of exits that no signal asked for
    stopped_returns: Floats
    flips: Words  # By session


def probing_targets(bars: int) -> Array:
    """Targets that between them meet every bar in each of the four transitions."""
    targets = np.zeros((4, 1, bars), np.int8)
    targets[1] = targets[2, :, 1::2] = targets[3, :, ::2] = 1
    return targets


def transition_returns(market: Market, probed: Floats) -> TransitionReturns:
    """From the session returns of the probing targets."""
    returns, even = probed.copy(), market.session[::2]
    returns[LEAVE, even], returns[ENTER, even] = probed[ENTER, even], probed[LEAVE, even]
    flips, orders = np.empty(words_for(probed.shape[1]), np.uint64), room_for_changes(len(market.session))
    return TransitionReturns(
        returns, fill_prices(market)[0], orders, np.empty_like(orders), np.empty(len(orders)), flips
    )


@inline
def list_trades(
    market: Market, transitions: TransitionReturns, targets: Words, params: Floats
) -> tuple[int, int]:
    """The numbers of orders, which enter and leave in turn, and of those that are `stopped`."""
    bars, orders = len(market.session), transitions.orders
    count, stopped = find_flips(targets, 1, False, bars, orders), 0
    orders[count] = bars
    if not has_exits(params):
        return count, stopped
    for entry in range(0, count, 2):
        opened, signalled = _U(orders[_U(entry)]), orders[_U(entry + 1)]
        bar, price = _forced_exit(market, params, opened, signalled, transitions.quotes[opened])
        if bar < bars:
            got, fee = price_and_fee(market.costs, True, quote_at(market, _U(bar), (price,)), 0, False)
            cost = market.close[0, _U(bar - 1)]
            if _U(bar) == opened:
                cost, entry_fee = _entry(market, opened, transitions.quotes[opened])
                cost += entry_fee
            rate = interest_on(market.interest, market.origin + market.session[_U(bar)])
            transitions.stopped_returns[_U(stopped)] = (got - fee) / cost * (1 + rate) - 1
            orders[_U(entry + 1)], transitions.stopped[_U(stopped)] = bar, entry + 1
            count, stopped = max(count, entry + 2), stopped + 1
    return count, stopped


@inline
def _entry(market: Market, bar: np.uint64, price: float) -> tuple[float, float]:
    quoted = bar - _U(market.timing[bar] == PREVIOUS_CLOSE)
    return price_and_fee(market.costs, True, quote_at(market, quoted, (price,)), 0, True)


@inline
def _forced_exit(
    market: Market, params: Floats, opened: np.uint64, signalled: int, quote: float
) -> tuple[int, float]:
    """The bar and price of an exit that comes before the one `signalled`; else the number of bars."""
    bars, timing, before = len(market.session), market.timing[opened], opened - _U(1)
    got, _ = _entry(market, opened, quote)
    stop, profit = levels(market, before, params, got)
    deadline, _ = deadline_of(market, int(np.int64(opened)), params, int(timing == CLOSE))
    # Exits come after a fill at the open, and before one at the close.
    bar, trail = np.int64(opened) + (timing == CLOSE), trail_of(params)
    end = min(signalled + (signalled < bars and market.timing[_U(signalled)] == CLOSE), deadline + 1)
    while True:
        bar, stop = first_touch(market, bar, end, 1.0, stop, profit, trail)
        if bar >= end:
            return (deadline, market.close[0, _U(deadline)]) if deadline < signalled else (bars, 0.0)
        reason, level = triggered(market, _U(bar), 1.0, stop, profit, trail)
        if reason != NO_EXIT:
            return bar, level
        bar, stop = bar + 1, level


@lean_kernel
def look_up_returns(
    market: Market,
    transitions: TransitionReturns,
    targets: Words,
    account_params: Floats,
    edges: Ints,
    returns: Floats,
    tallies: Floats,
) -> None:
    """What `run_accounts` would give."""
    orders, flips, one = transitions.orders, transitions.flips, _U(1)
    flat, hold = transitions.returns[STAY_FLAT], transitions.returns[HOLD]
    for cell in range(len(targets)):
        count, stopped = list_trades(market, transitions, targets[cell], account_params[cell])
        out, held = returns[cell], _U(0)
        flips[:] = 0
        for index in range(count):
            session = _U(market.session[_U(orders[index])])
            flips[session // _U(WORD)] ^= one << session % _U(WORD)
        for word in range(len(flips)):
            held = flips[word] ^ held >> _U(WORD - 1)
            for shift in (1, 2, 4, 8, 16, 32):  # Each bit becomes the parity of the flips up to it.
                held ^= held << _U(shift)
            first = _U(word * WORD)
            if first + _U(WORD) <= len(out):
                write_either(out, word * WORD, held, hold, flat)
            else:
                for last in range(first, _U(len(out))):
                    out[last] = hold[last] if held >> (last - first) & one else flat[last]
        for index in range(_U(count)):
            session = _U(market.session[_U(orders[index])])
            out[session] = transitions.returns[_U(ENTER) - (index & one), session]
        for index in range(stopped):
            out[market.session[orders[transitions.stopped[index]]]] = transitions.stopped_returns[index]
        for edge in range(len(edges) - 1):
            done = changes_before(orders, count, edges[edge])
            tally = tallies[cell, edge]
            tally[FILLS], tally[HELD], tally[RUINS] = done, done & 1, 0
