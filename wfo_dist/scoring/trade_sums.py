"""A long-or-flat candidate's sums over stretches of sessions, in time that grows with its trades alone."""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints, Words, aligned
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.scoring.stretches import (
    ADDITIVE,
    EXTRA,
    FILL_COUNT,
    LOG_GROWTH,
    LOSSES,
    NO_EXTRA,
    SQUARES,
    SUM,
)
from wfo_dist.simulation.changes import changes_before
from wfo_dist.simulation.long_flat import ENTER, HOLD, LEAVE, STAY_FLAT, TransitionReturns, list_trades
from wfo_dist.simulation.market import Market
from wfo_dist.simulation.vectors import add_four

Terms = tuple[float, float, float]
_U = np.uint64


class Tables(NamedTuple):
    """Holding from bar a to bar b adds a running sum at b less the same at a.

    So an entry and an exit each carry their end of it, and a position held at the stretch's end adds the
    stretch's total. Running sums restart with each stretch, which keeps small sums exact.
    """

    trades: Floats  # [bar, entry or exit, term]: what a trade adds to its stretch's sums
    slot_of: Array  # By bar: where its stretch starts in the flattened `sums`
    totals: Floats  # [stretch, term]: what holding throughout adds
    base: Floats  # [stretch, term]: of staying flat
    floors: Floats  # By stretch: a sum of squares under this is what rounding left of 0
    edges: Ints  # Bars
    rate: float
    extra: int
    sums: Floats  # Scratch, by [stretch, cell, term], so that a trade is one addition of vectors


def tabulate(
    returns: Floats, session: Ints, rate: float, extra: int, edges: Ints, lengths: Ints, lanes: int
) -> Tables:
    """For `lanes` cells at once. `edges` are bars. Trades before the first, or from the last on, add nothing."""
    stretches = len(edges) - 1
    trades, slot_of = aligned((len(session), 2, ADDITIVE)), np.zeros(len(session), np.uint32)
    (totals, base), sums = np.zeros((2, stretches, ADDITIVE)), aligned((stretches, lanes, ADDITIVE))
    tables = Tables(trades, slot_of, totals, base, np.zeros(stretches), edges, rate, extra, sums)
    _fill_tables(tables, returns, session, lengths)
    return tables


@lean_kernel
def _fill_tables(tables: Tables, returns: Floats, session: Ints, lengths: Ints) -> None:
    trades, slot_of, totals, base, floors, edges, rate, extra, sums = tables
    for stretch in range(len(sums)):
        missed = _scaled(_terms(0.0, rate, extra), lengths[stretch] - (edges[stretch + 1] - edges[stretch]))
        idle, running, size = missed, (0.0, 0.0, 0.0), 0.0
        for bar in range(_U(edges[stretch]), _U(edges[stretch + 1])):
            at = _U(session[bar])
            flat = _terms(returns[STAY_FLAT, at], rate, extra)
            leaving = _plus(running, _less(_terms(returns[LEAVE, at], rate, extra), flat))
            running = _plus(running, _less(_terms(returns[HOLD, at], rate, extra), flat))
            entering = _less(_less(_terms(returns[ENTER, at], rate, extra), flat), running)
            idle = _plus(idle, flat)
            size += 1e-14 * (returns[LEAVE, at] ** 2 + returns[HOLD, at] ** 2 + returns[ENTER, at] ** 2)
            _write(trades[bar, 0], entering, 1.0)
            _write(trades[bar, 1], leaving, 1.0)
            slot_of[bar] = stretch * sums.shape[1] * ADDITIVE
        _write(totals[stretch], running, 0.0)
        _write(base[stretch], idle, 0.0)
        floors[stretch] = size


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
    transitions: TransitionReturns,
    tables: Tables,
    targets: Words,
    account_params: Floats,
    slots: Floats,
    held: Floats,
) -> None:
    """Fill `slots[stretch, statistic, cell]` and `held[edge, cell]`."""
    orders, sums, cells = transitions.orders, tables.sums, _U(len(targets))
    for index in range(_U(sums.size)):
        sums.flat[index] = 0.0
    for cell in range(cells):
        count, stopped = list_trades(market, transitions, targets[cell], account_params[cell])
        held[0, cell] = changes_before(orders, count, tables.edges[0]) & 1
        for index in range(_U(count)):
            bar = _U(orders[index])
            row = (bar + bar + (index & _U(1))) * _U(ADDITIVE)
            add_four(sums, tables.slot_of[bar] + cell * _U(ADDITIVE), tables.trades, row)
        for index in range(stopped):
            _correct_exit(market, transitions, tables, index, cell)
    for stretch in range(len(sums)):
        before, after, own, slot = held[stretch], held[stretch + 1], sums[stretch].flat, slots[stretch]
        for cell in range(cells):
            for term in range(ADDITIVE):
                slot[term, cell] = own[cell * _U(ADDITIVE) + _U(term)]
        for cell in range(cells):
            after[cell] = np.int32(np.int32(before[cell] + slot[FILL_COUNT, cell]) & np.int32(1))
        for term in (SUM, SQUARES, EXTRA):
            total, flat, row = tables.totals[stretch, term], tables.base[stretch, term], slot[term]
            is_square = term == SQUARES or (term == EXTRA and tables.extra == LOSSES)
            floor = tables.floors[stretch] if is_square else -np.inf
            if term != EXTRA or tables.extra != NO_EXTRA:
                for cell in range(cells):
                    value = row[cell] + (after[cell] * total + flat)
                    row[cell] = 0.0 if value < floor else value


@inline
def _correct_exit(
    market: Market, transitions: TransitionReturns, tables: Tables, index: int, cell: int
) -> None:
    """The tables took a stopped exit for a signalled one, on a later bar than its entry."""
    place, rate, extra = _U(transitions.stopped[index]), tables.rate, tables.extra
    bar = _U(transitions.orders[place])
    at = _U(market.session[bar])
    change = _less(
        _terms(transitions.stopped_returns[index], rate, extra),
        _terms(transitions.returns[LEAVE, at], rate, extra),
    )
    if transitions.orders[place - _U(1)] == transitions.orders[place]:
        entered = _less(
            _terms(transitions.returns[ENTER, at], rate, extra),
            _terms(transitions.returns[HOLD, at], rate, extra),
        )
        change = _less(change, entered)
    if tables.trades[bar, 0, FILL_COUNT]:
        for term, amount in ((SUM, change[0]), (SQUARES, change[1]), (EXTRA, change[2])):
            tables.sums.flat[tables.slot_of[bar] + _U(cell) * _U(ADDITIVE) + _U(term)] += amount
