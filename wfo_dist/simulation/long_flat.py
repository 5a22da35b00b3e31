"""A shortcut for rules that are either fully invested or flat.

Such an account has no memory: a bar's return depends only on whether it stayed flat, entered, held or
left. So the account is asked once for those four series, and each candidate only looks them up.
"""

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.jit import kernel, lean_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.changes import find_orders
from wfo_dist.simulation.stretches import ADDITIVE, FILL_COUNT

STAY_FLAT, HOLD, LEAVE, ENTER = range(4)
_U = np.uint64


def probing_targets(bars: int) -> Array:
    """Targets that between them meet every bar in each of the four ways."""
    odd = np.arange(bars) % 2
    return np.array([np.zeros(bars), np.ones(bars), odd, 1 - odd], np.int8)[:, None]


def outcomes(probed: Floats) -> Floats:
    """Returns by [way, bar], from the returns of the probing targets by bar."""
    odd = np.arange(probed.shape[1]) % 2 == 1
    return np.array([*probed[:2], np.where(odd, probed[2], probed[3]), np.where(odd, probed[3], probed[2])])


@lean_kernel
def look_up_returns(
    ways: Floats, session: Ints, targets: Array, edges: Ints, orders: Ints, returns: Floats, tallies: Floats
) -> None:
    """What `run_accounts` would give."""
    bars, one = len(session), _U(1)
    flat, hold = ways[STAY_FLAT], ways[HOLD]
    for cell in range(len(targets)):
        wanted, out = targets[cell, 0], returns[cell]
        if bars == len(out):
            for bar in range(one, _U(bars)):
                held, idle = hold[bar], flat[bar]
                out[bar] = held if wanted[bar - one] else idle
        else:
            out[:] = 0.0
            for bar in range(one, _U(bars)):
                out[_U(session[bar])] = ways[_U(wanted[bar - one]), bar]
        out[0] = flat[0]
        count, done = find_orders(targets[cell], 1, bars, orders), 0
        for index in range(count):
            bar = _U(orders[index])
            out[_U(session[bar])] = ways[_U(LEAVE + wanted[bar - one]), bar]
        for edge in range(len(edges) - 1):
            while done < count and orders[done] < edges[edge]:
                done += 1
            tallies[cell, edge, FILLS], tallies[cell, edge, HELD], tallies[cell, edge, RUINS] = (
                done,
                done & 1,
                0,
            )


@kernel
def tabulate(terms: Floats, edges: Ints, base: Floats) -> tuple[Floats, Floats, Ints]:
    """Turn each way's `terms[way, bar, statistic]` into what a trade adds to its stretch's sums.

    Holding from bar a to bar b adds a running sum at b less the same at a, so an entry and an exit each
    carry their end of it, and a position held at the stretch's end adds the stretch's total. Running sums
    restart with each stretch, which keeps small sums exact. `base` gains the sums of staying flat.
    """
    bars, stretches = terms.shape[1], len(edges) - 1
    trades, totals = np.zeros((bars, 2, ADDITIVE)), np.zeros((stretches, ADDITIVE))
    stretch_of = np.full(bars, stretches)
    for stretch in range(stretches):
        running = totals[stretch]
        for bar in range(edges[stretch], edges[stretch + 1]):
            stretch_of[bar] = stretch
            for term in range(FILL_COUNT):
                flat = terms[STAY_FLAT, bar, term]
                base[stretch, term] += flat
                trades[bar, 0, term] = running[term] + (terms[LEAVE, bar, term] - flat)
                running[term] += terms[HOLD, bar, term] - flat
                trades[bar, 1, term] = (terms[ENTER, bar, term] - flat) - running[term]
            trades[bar, :, FILL_COUNT] = 1.0
    return trades, totals, stretch_of


@lean_kernel
def sum_trades(
    trades: Floats,
    totals: Floats,
    stretch_of: Ints,
    base: Floats,
    edges: Ints,
    targets: Array,
    orders: Ints,
    sums: Floats,
    slots: Floats,
    held: Floats,
) -> None:
    """Fill `slots[stretch, statistic, cell]` and `held[edge, cell]` in time that grows with the trades alone."""
    bars = len(stretch_of)
    for cell in range(len(targets)):
        wanted = targets[cell, 0]
        sums[:] = 0.0
        for index in range(_U(find_orders(targets[cell], 1, bars, orders))):
            bar = _U(orders[index])
            stretch, entering = _U(stretch_of[bar]), ~index & _U(1)
            for term in range(ADDITIVE):
                sums[stretch, term] += trades[bar, entering, term]
        held[0, cell] = wanted[edges[0] - 2] if edges[0] > 1 else 0
        for stretch in range(_U(len(totals))):
            end = edges[stretch + _U(1)]
            held[stretch + _U(1), cell] = holding = wanted[_U(end - 2)] if end > 1 else 0
            for term in range(ADDITIVE):
                added = sums[stretch, term] + holding * totals[stretch, term]
                slots[stretch, term, cell] = base[stretch, term] + added
