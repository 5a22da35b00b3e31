"""The trade that each cell carries into each stretch of sessions, so that one from a test can be left out.

A trade lasts from the order that a change of target causes to the next such order, whose session is its last.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.engine.rig import Rig
from wfo_dist.jit import inline, kernel
from wfo_dist.simulation.market import tradable

# The group in which it was opened (-1 for no trade, or none of them), the session after its last, and whether
# it ends flat.
GROUP, UNTIL, ENDS_FLAT = range(3)
_NEVER = np.iinfo(np.int32).max


def watching(rig: Rig, tiles: Iterable[Array], edges: Ints, groups: Ints, carried: Array) -> Iterator[Array]:
    """Pass the tiles on, having filled their rows of `carried[cell, stretch]`.

    The `edges` of stretches and of `groups` are sessions of the calendar.
    """
    allowed, sessions = tradable(rig.market), rig.market.session + rig.member.origin
    bars, first = np.searchsorted(sessions, edges[:-1]), 0
    for tile in tiles:
        targets = tile if allowed is None else tile * allowed
        targets = targets.view(np.int8) if targets.dtype == np.uint8 else targets
        _find(targets, bars, sessions, groups, carried[first : first + len(tile)])
        first += len(tile)
        yield tile


@kernel
def _find(targets: Array, starts: Ints, sessions: Ints, groups: Ints, carried: Array) -> None:
    bars = len(sessions)
    for cell in range(len(targets)):
        wanted, closed = targets[cell], 0
        for stretch in range(len(starts)):
            row, signal = carried[cell, stretch], starts[stretch] - 2
            if signal < 0 or starts[stretch] >= bars or _is_flat(wanted, signal):
                row[GROUP], row[UNTIL], row[ENDS_FLAT] = -1, 0, 0
            elif signal < closed:
                for column in range(3):
                    row[column] = carried[cell, stretch - 1, column]
            else:
                opened, closed = 0, bars - 1
                for leg in range(len(wanted)):
                    opened, closed = _run_around(wanted[leg], signal, opened, closed)
                group = np.searchsorted(groups, sessions[opened + 1], "right") - 1
                row[GROUP] = group if group < len(groups) - 1 else -1
                row[UNTIL] = sessions[closed + 1] + 1 if closed + 1 < bars else _NEVER
                row[ENDS_FLAT] = _is_flat(wanted, closed)


@inline
def _run_around(row: Array, at: int, lowest: int, highest: int) -> tuple[int, int]:
    """Where the value at `at` begins, and where the next one does, as far as the two limits."""
    value, first, end = row[at], at, at + 1
    while first > lowest and row[np.uint64(first - 1)] == value:
        first -= 1
    while end < highest and row[np.uint64(end)] == value:
        end += 1
    return first, end


@inline
def _is_flat(wanted: Array, bar: int) -> bool:
    flat = True
    for leg in range(len(wanted)):
        flat &= wanted[leg, bar] == 0
    return flat


@kernel
def leave_out(returns: Floats, edges: Ints, origin: int, carried: Array, rate: float) -> None:
    """Give each stretch's carried trade the return of staying flat. `returns` start at session `origin`."""
    for cell in range(len(returns)):
        for stretch in range(len(edges) - 1):
            until = min(carried[cell, stretch, UNTIL], edges[stretch + 1])
            if carried[cell, stretch, GROUP] >= 0:
                returns[cell, edges[stretch] - origin : until - origin] = rate


@kernel
def set_aside(returns: Floats, flat: Floats, edges: Ints, carried: Array, aside: Floats, reach: Ints) -> None:
    """Add what carried trades earn beyond `flat` to `aside[group, cell, :reach[group, cell]]`."""
    for cell in range(len(returns)):
        for stretch in range(len(edges) - 1):
            group = carried[cell, stretch, GROUP]
            if group >= 0:
                until = min(carried[cell, stretch, UNTIL], edges[stretch + 1])
                into, own = aside[group, cell], returns[cell]
                for session in range(np.uint64(edges[stretch]), np.uint64(until)):
                    into[session] += own[session] - flat[session]
                reach[group, cell] = max(reach[group, cell], until)


@kernel
def join(
    returns: Floats, aside: Floats, reach: Ints, spans: Ints, tests: Ints, first: int, joined: Floats
) -> None:
    """For the cells from `first` on, the spans end to end, less what was set aside from the tested groups.

    Each row of `tests` has a group and its first session.
    """
    for row in range(len(joined)):
        cell, at = first + row, 0
        for start, end in spans:
            into, own = joined[row, at:], returns[cell, start:end]
            for session in range(len(own)):
                into[session] = own[session]
            for group, opens in tests:
                spoilt = aside[group, cell, start : min(end, reach[group, cell]) * (opens < start)]
                for session in range(len(spoilt)):
                    into[session] -= spoilt[session]
            at += end - start


@kernel
def closing_fills(carried: Array, edges: Ints, fills: Floats, held: Floats) -> Floats:
    """By [cell, stretch], the fills that do nothing but close the carried trade, from all of `fills`."""
    closing = np.zeros(fills.shape)
    for cell in range(len(fills)):
        for stretch in range(fills.shape[1]):
            row = carried[cell, stretch]
            if row[ENDS_FLAT] or row[UNTIL] > edges[stretch + 1]:
                closing[cell, stretch] = min(fills[cell, stretch], held[cell, stretch])
    return closing


@kernel
def pick_stretches(
    steps: Ints,
    tested: Bools,
    carried: Array,
    statistics: int,
    counts: Floats,
    slot_of_fills: int,
    slots: Floats,
) -> None:
    """Each of `steps` names a slot to fill, a stretch, and whether a training span starts with it.

    The first slots hold the stretches as they are, and the next without their carried trades. Each cell gets the
    latter if `tested[step]` has its trade's group. `counts` has the positions held and the closing fills.
    """
    cells, stretches = carried.shape[0], carried.shape[1]
    spoilt = np.empty(cells, np.bool_)
    for step in range(len(steps)):
        into, stretch, opens = slots[steps[step, 0]], steps[step, 1], steps[step, 2]
        whole, without = slots[stretch], slots[stretches + stretch]
        for cell in range(cells):
            spoilt[cell] = tested[step, carried[cell, stretch, GROUP]]
        for statistic in range(statistics):
            for cell in range(cells):
                kept, left = whole[statistic, cell], without[statistic, cell]
                into[statistic, cell] = left if spoilt[cell] else kept
        for cell in range(cells):
            held, closing = counts[0, cell, stretch], counts[1, cell, stretch]
            into[slot_of_fills, cell] += -closing if spoilt[cell] else opens * held
