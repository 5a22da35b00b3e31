"""A shortcut for rules that are either fully invested or flat.

Such an account has no memory: a bar's return depends only on whether it stayed flat, entered, held or
left. So the account is asked once for those four series, and each candidate only looks them up.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.jit import inline, kernel, lean_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.changes import find_orders
from wfo_dist.simulation.stretches import ADDITIVE, FILL_COUNT, LOG_GROWTH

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
            filled = _U(orders[index])
            out[_U(session[filled])] = ways[_U(LEAVE + wanted[filled - one]), filled]
        for edge in range(len(edges) - 1):
            while done < count and orders[done] < edges[edge]:
                done += 1
            tallies[cell, edge, FILLS], tallies[cell, edge, HELD], tallies[cell, edge, RUINS] = (
                done,
                done & 1,
                0,
            )


@kernel
def tabulate(
    ways: Floats, rate: float, extra: int, edges: Ints, missed: Ints
) -> tuple[Floats, Floats, Ints, Floats]:
    """What a trade on each bar adds to its stretch's sums, and what holding through it or staying flat does.

    Holding from bar a to bar b adds a running sum at b less the same at a, so an entry and an exit each
    carry their end of it, and a position held at the stretch's end adds the stretch's total. Running sums
    restart with each stretch, which keeps small sums exact. `missed` has each stretch's sessions without a bar.
    """
    bars, stretches = ways.shape[1], len(edges) - 1
    trades, stretch_of = np.zeros((bars, 2, ADDITIVE)), np.zeros(bars, np.int64)  # Others add 0.
    totals, base = np.zeros((stretches, ADDITIVE)), np.zeros((stretches, ADDITIVE))
    for stretch in range(stretches):
        for term in range(FILL_COUNT):
            base[stretch, term] = missed[stretch] * _terms(0.0, rate, extra)[term]
        for bar in range(_U(edges[stretch]), _U(edges[stretch + 1])):
            stretch_of[bar] = stretch
            flat, hold = _terms(ways[STAY_FLAT, bar], rate, extra), _terms(ways[HOLD, bar], rate, extra)
            leave, enter = _terms(ways[LEAVE, bar], rate, extra), _terms(ways[ENTER, bar], rate, extra)
            for term in range(FILL_COUNT):
                base[stretch, term] += flat[term]
                trades[bar, 0, term] = totals[stretch, term] + (leave[term] - flat[term])
                totals[stretch, term] += hold[term] - flat[term]
                trades[bar, 1, term] = (enter[term] - flat[term]) - totals[stretch, term]
            trades[bar, 0, FILL_COUNT] = trades[bar, 1, FILL_COUNT] = 1.0
    return trades.ravel(), totals, stretch_of, base


@inline
def _terms(session_return: float, rate: float, extra: int) -> tuple[float, float, float]:
    """What a return adds to a stretch's SUM, SQUARES and EXTRA."""
    excess = session_return - rate
    return excess, excess * excess, np.log1p(session_return) if extra == LOG_GROWTH else min(excess, 0.0) ** 2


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
    bars, cells, stretches, one = len(stretch_of), len(targets), len(edges) - 1, _U(1)
    width = _U(ADDITIVE)
    for cell in range(cells):
        wanted, own = targets[cell, 0], sums[cell]
        for index in range(len(own)):
            own[index] = 0.0
        for index in range(_U(find_orders(targets[cell], 1, bars, orders))):
            bar = _U(orders[index])
            _add_four(own, _U(stretch_of[bar]) * width, trades, (bar + bar + (~index & one)) * width)
        for edge in range(len(edges)):
            held[edge, cell] = wanted[_U(edges[edge] - 2)] if edges[edge] > 1 else 0
    for stretch in range(stretches):
        for term in range(ADDITIVE):
            total, flat, at = totals[stretch, term], base[stretch, term], _U(stretch * ADDITIVE + term)
            for cell in range(cells):
                slots[stretch, term, cell] = sums[cell, at] + held[stretch + 1, cell] * total + flat


@intrinsic
def _add_four(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """`target[at : at + 4] += source[start : start + 4]` in one instruction, which numba would not find."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        four = ir.VectorType(ir.DoubleType(), 4).as_pointer()
        into, added = (
            builder.bitcast(
                builder.gep(context.make_array(kind)(context, builder, array).data, [index]), four
            )
            for kind, array, index in ((target, *arguments[:2]), (source, *arguments[2:]))
        )
        builder.store(builder.fadd(builder.load(into, align=8), builder.load(added, align=8)), into, align=8)

    return types.void(target, types.uint64, source, types.uint64), generate
