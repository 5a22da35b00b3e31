"""A shortcut for rules that are either fully invested or flat, on a bar a session.

Such an account has no memory: a bar's return depends only on whether it stayed flat, entered, held or
left. So the account is asked once for those four series, and each candidate only looks them up.
"""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints, Words
from wfo_dist.bits import WORD, words_for
from wfo_dist.jit import inline, kernel, lean_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.changes import find_flips
from wfo_dist.simulation.exits import NO_EXIT, deadline_of, first_touch, has_exits, levels, triggered
from wfo_dist.simulation.fills import TRAILING_STOP, deal
from wfo_dist.simulation.market import CLOSE, PREVIOUS_CLOSE, Market
from wfo_dist.simulation.rebased import orders_before
from wfo_dist.simulation.stretches import (
    ADDITIVE,
    EXTRA,
    FILL_COUNT,
    LOG_GROWTH,
    LOSSES,
    NO_EXTRA,
    SQUARES,
    SUM,
)
from wfo_dist.simulation.vectors import write_either

STAY_FLAT, HOLD, LEAVE, ENTER = range(4)
_U = np.uint64


class Ways(NamedTuple):
    returns: Floats  # [way, session]
    quotes: Floats  # By bar: where an order would fill
    # Scratch
    orders: Ints
    stopped: Ints  # The places among the orders of exits that no signal asked for
    stopped_returns: Floats
    flips: Words  # By session


class Tables(NamedTuple):
    """Holding from bar a to bar b adds a running sum at b less the same at a.

    So an entry and an exit each carry their end of it, and a position held at the stretch's end adds the
    stretch's total. Running sums restart with each stretch, which keeps small sums exact.
    """

    trades: Floats  # [bar, entry or exit, term]: what a trade adds to its stretch's sums
    slot_of: Array  # By bar: where its stretch starts in the flattened slots
    totals: Floats  # [stretch, term]: what holding throughout adds
    base: Floats  # [stretch, term]: of staying flat
    floors: Floats  # By stretch: a sum of squares under this is what rounding left of 0
    edges: Ints  # Bars
    rate: float
    extra: int


def probing_targets(bars: int) -> Array:
    """Targets that between them meet every bar in each of the four ways."""
    targets = np.zeros((4, 1, bars), np.int8)
    targets[1] = targets[2, :, 1::2] = targets[3, :, ::2] = 1
    return targets


def ways_from(probed: Floats, session: Ints, quotes: Floats, orders: Ints) -> Ways:
    """From the session returns of the probing targets."""
    returns, even = probed.copy(), session[::2]
    returns[LEAVE, even], returns[ENTER, even] = probed[ENTER, even], probed[LEAVE, even]
    flips = np.empty(words_for(probed.shape[1]), np.uint64)
    return Ways(returns, quotes, orders, np.empty_like(orders), np.empty(len(orders)), flips)


@inline
def _list_trades(market: Market, ways: Ways, targets: Words, rule: Floats) -> tuple[int, int]:
    """The numbers of orders, which enter and leave in turn, and of those that are `stopped`."""
    bars, orders = len(market.session), ways.orders
    count, stopped = find_flips(targets, 1, False, bars, orders), 0
    orders[count] = bars
    for entry in range(0, count if has_exits(rule) else 0, 2):
        opened, signalled = _U(orders[_U(entry)]), orders[_U(entry + 1)]
        bar, price = _forced_exit(market, rule, opened, signalled, ways.quotes[opened])
        if bar < bars:
            got, fee = deal(market, True, 0, _U(bar), price, False)
            cost = market.close[0, _U(bar - 1)]
            if _U(bar) == opened:
                quoted = opened - _U(market.timing[opened] == PREVIOUS_CLOSE)
                cost, entry_fee = deal(market, True, 0, quoted, ways.quotes[opened], True)
                cost += entry_fee
            ways.stopped_returns[_U(stopped)] = (got - fee) / cost * (1 + market.interest) - 1
            orders[_U(entry + 1)], ways.stopped[_U(stopped)] = bar, entry + 1
            count, stopped = max(count, entry + 2), stopped + 1
    return count, stopped


@inline
def _forced_exit(
    market: Market, rule: Floats, opened: np.uint64, signalled: int, quote: float
) -> tuple[int, float]:
    """The bar and price of an exit that comes before the one `signalled`; else the number of bars."""
    bars, timing, before = len(market.session), market.timing[opened], opened - _U(1)
    got, _ = deal(market, True, 0, before if timing == PREVIOUS_CLOSE else opened, quote, True)
    stop, profit = levels(market, before, rule, got)
    deadline, _ = deadline_of(market, int(np.int64(opened)), rule, int(timing == CLOSE))
    # Exits come after a fill at the open, and before one at the close.
    bar, trail = np.int64(opened) + (timing == CLOSE), rule[TRAILING_STOP]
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
    market: Market, ways: Ways, targets: Words, rules: Floats, edges: Ints, returns: Floats, tallies: Floats
) -> None:
    """What `run_accounts` would give."""
    orders, flips, one = ways.orders, ways.flips, _U(1)
    flat, hold = ways.returns[STAY_FLAT], ways.returns[HOLD]
    for cell in range(len(targets)):
        count, stopped = _list_trades(market, ways, targets[cell], rules[cell])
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
            out[session] = ways.returns[_U(ENTER) - (index & one), session]
        for index in range(stopped):
            out[market.session[orders[ways.stopped[index]]]] = ways.stopped_returns[index]
        for edge in range(len(edges) - 1):
            done = orders_before(orders, count, edges[edge])
            tallies[cell, edge, FILLS], tallies[cell, edge, HELD], tallies[cell, edge, RUINS] = (
                done,
                done & 1,
                0,
            )


@kernel
def tabulate(
    returns: Floats, session: Ints, rate: float, extra: int, edges: Ints, lengths: Ints, slot_size: int
) -> Tables:
    """`edges` are bars. Trades before the first, or from the last on, add nothing."""
    stretches = len(edges) - 1
    trades, floors = np.zeros((len(session), 2, ADDITIVE)), np.zeros(stretches)
    slot_of = np.zeros(len(session), np.uint32)
    totals, base = np.zeros((stretches, ADDITIVE)), np.zeros((stretches, ADDITIVE))
    for stretch in range(stretches):
        missed = _scaled(_terms(0.0, rate, extra), lengths[stretch] - (edges[stretch + 1] - edges[stretch]))
        idle, running = missed, (0.0, 0.0, 0.0)
        for bar in range(_U(edges[stretch]), _U(edges[stretch + 1])):
            at = _U(session[bar])
            flat = _terms(returns[STAY_FLAT, at], rate, extra)
            leaving = _plus(running, _less(_terms(returns[LEAVE, at], rate, extra), flat))
            running = _plus(running, _less(_terms(returns[HOLD, at], rate, extra), flat))
            entering = _less(_less(_terms(returns[ENTER, at], rate, extra), flat), running)
            idle = _plus(idle, flat)
            floors[stretch] += 1e-14 * (
                returns[LEAVE, at] ** 2 + returns[HOLD, at] ** 2 + returns[ENTER, at] ** 2
            )
            _write(trades[bar, 0], entering, 1.0)
            _write(trades[bar, 1], leaving, 1.0)
            slot_of[bar] = stretch * slot_size
        _write(totals[stretch], running, 0.0)
        _write(base[stretch], idle, 0.0)
    return Tables(trades, slot_of, totals, base, floors, edges, rate, extra)


Terms = tuple[float, float, float]


@inline
def _terms(session_return: float, rate: float, extra: int) -> Terms:
    """What a return adds to a stretch's SUM, SQUARES and EXTRA."""
    excess = session_return - rate
    return excess, excess * excess, np.log1p(session_return) if extra == LOG_GROWTH else min(excess, 0.0) ** 2


@inline
def _plus(a: Terms, b: Terms) -> Terms:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def _scaled(a: Terms, factor: float) -> Terms:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def _less(a: Terms, b: Terms) -> Terms:
    return _plus(a, _scaled(b, -1.0))


@inline
def _write(row: Floats, terms: Terms, fills: float) -> None:
    row[SUM], row[SQUARES], row[EXTRA] = terms
    row[FILL_COUNT] = fills


@inline
def sum_trades(
    market: Market,
    ways: Ways,
    tables: Tables,
    targets: Words,
    rules: Floats,
    slots: Floats,
    held: Floats,
) -> None:
    """Fill `slots[stretch, statistic, cell]` and `held[edge, cell]` in time that grows with the trades alone."""
    orders, trades, flat_slots = ways.orders, tables.trades.flat, slots.flat
    cells, stretches, lanes = len(targets), len(tables.edges) - 1, _U(slots.shape[2])
    statistics = ADDITIVE - (tables.extra == NO_EXTRA)
    for stretch in range(stretches):
        sums = slots[stretch].flat
        for index in range(_U(statistics) * lanes):
            sums[index] = 0.0
    for cell in range(_U(cells)):
        count, stopped = _list_trades(market, ways, targets[cell], rules[cell])
        held[0, cell] = orders_before(orders, count, tables.edges[0]) & 1
        for index in range(_U(count)):
            bar = _U(orders[index])
            row, slot = (bar + bar + (index & _U(1))) * _U(ADDITIVE), tables.slot_of[bar] + cell
            for term in range(ADDITIVE):
                if term < ADDITIVE - 1 or statistics == ADDITIVE:
                    flat_slots[slot + _U(term) * lanes] += trades[row + _U(term)]
        for index in range(stopped):
            _correct_exit(market, ways, tables, index, slots, cell)
    for stretch in range(stretches):
        before, after, fills = held[stretch], held[stretch + 1], slots[stretch, FILL_COUNT]
        for cell in range(cells):
            after[cell] = np.int32(np.int32(before[cell] + fills[cell]) & np.int32(1))
        for term in (SUM, SQUARES, EXTRA):
            total, flat, sums = tables.totals[stretch, term], tables.base[stretch, term], slots[stretch, term]
            is_square = term == SQUARES or (term == EXTRA and tables.extra == LOSSES)
            floor = tables.floors[stretch] if is_square else -np.inf
            for cell in range(cells if term < statistics else 0):
                value = sums[cell] + (after[cell] * total + flat)
                sums[cell] = 0.0 if value < floor else value


@inline
def _correct_exit(market: Market, ways: Ways, tables: Tables, index: int, slots: Floats, cell: int) -> None:
    """The tables took a stopped exit for a signalled one, on a later bar than its entry."""
    place, rate, extra = _U(ways.stopped[index]), tables.rate, tables.extra
    bar = _U(ways.orders[place])
    at = _U(market.session[bar])
    change = _less(
        _terms(ways.stopped_returns[index], rate, extra), _terms(ways.returns[LEAVE, at], rate, extra)
    )
    if ways.orders[place - _U(1)] == ways.orders[place]:
        entered = _less(
            _terms(ways.returns[ENTER, at], rate, extra), _terms(ways.returns[HOLD, at], rate, extra)
        )
        change = _less(change, entered)
    if tables.trades[bar, 0, FILL_COUNT]:
        for term, amount in ((SUM, change[0]), (SQUARES, change[1]), (EXTRA, change[2])):
            slots.flat[tables.slot_of[bar] + _U(cell) + _U(term * slots.shape[2])] += amount
