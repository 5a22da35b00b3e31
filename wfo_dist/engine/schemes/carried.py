"""The trade that each cell carries into each stretch of sessions, so that one from a test can be left out.

A trade lasts from the order that a change of target causes to the next such order, whose session is its last.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.bits import Packed, Tile, as_numbers, unpacked
from wfo_dist.engine.rig import Rig
from wfo_dist.engine.schemes.block_merges import OPENS, SLOT, STRETCH
from wfo_dist.engine.schemes.runs import is_flat, run_around
from wfo_dist.jit import kernel, lean_kernel
from wfo_dist.simulation.account import FILLS, HELD
from wfo_dist.simulation.market import tradable

# The group in which it was opened (-1 for no trade, or none of them), the session after its last, and whether
# it ends flat.
GROUP, UNTIL, ENDS_FLAT = range(3)
_NEVER = np.iinfo(np.int32).max
_U = np.uint64


def watching(rig: Rig, tiles: Iterable[Tile], edges: Ints, groups: Ints, carried: Array) -> Iterator[Tile]:
    """Pass the tiles on, having filled their rows of `carried[cell, stretch]`.

    The `edges` of stretches and of `groups` are sessions of the calendar.
    """
    allowed, sessions = tradable(rig.market), rig.market.session + rig.member.origin
    bars, first = np.searchsorted(sessions, edges[:-1]), 0
    for tile in tiles:
        own = carried[first : first + len(tile)]
        if isinstance(tile, Packed) and allowed is None:
            _find(tile.bits, tile.levels, bars, sessions, groups, own)
        else:
            targets = unpacked(tile, len(sessions))
            targets = targets if allowed is None else targets * allowed
            _find(as_numbers(targets), None, bars, sessions, groups, own)
        first += len(tile)
        yield tile


@lean_kernel
def _find(
    targets: Array, levels: Floats | None, starts: Ints, sessions: Ints, groups: Ints, carried: Array
) -> None:
    bars = len(sessions)
    for cell in range(len(targets)):
        wanted, own_levels, closed = targets[cell], None if levels is None else levels[cell], 0
        for stretch in range(len(starts)):
            row, signal = carried[cell, stretch], starts[stretch] - 2
            if signal < 0 or starts[stretch] >= bars or is_flat(wanted, own_levels, signal):
                row[GROUP], row[UNTIL], row[ENDS_FLAT] = -1, 0, 0
            elif signal < closed:
                for column in range(3):
                    row[column] = carried[cell, stretch - 1, column]
            else:
                opened, closed = run_around(wanted, own_levels, signal, bars - 1)
                group = np.searchsorted(groups, sessions[opened + 1], "right") - 1
                row[GROUP] = group if group < len(groups) - 1 else -1
                row[UNTIL] = sessions[closed + 1] + 1 if closed + 1 < bars else _NEVER
                row[ENDS_FLAT] = is_flat(wanted, own_levels, closed)


@lean_kernel
def leave_out(returns: Floats, edges: Ints, origin: int, carried: Array, rate: float) -> None:
    """Give each stretch's carried trade the return of staying flat. `returns` start at session `origin`."""
    for cell in range(len(returns)):
        for stretch in range(len(edges) - 1):
            until = min(carried[cell, stretch, UNTIL], edges[stretch + 1])
            if carried[cell, stretch, GROUP] >= 0:
                returns[cell, edges[stretch] - origin : until - origin] = rate


def carried_counts(carried: Array, edges: Ints, tallies: Floats) -> Floats:
    """By [kind, stretch, cell]: the positions held at its start, and the fills that only close the carried trade."""
    counts = np.empty((2, carried.shape[1], len(carried)))
    _count(carried, edges, tallies, FILLS, HELD, counts)
    return counts


@lean_kernel
def _count(carried: Array, edges: Ints, tallies: Floats, fills: int, held: int, counts: Floats) -> None:
    for cell in range(len(carried)):
        for stretch in range(carried.shape[1]):
            row, before, after = carried[cell, stretch], tallies[cell, stretch], tallies[cell, stretch + 1]
            only_closes = (row[ENDS_FLAT] != 0) | (row[UNTIL] > edges[stretch + 1])
            counts[0, stretch, cell] = before[held]
            counts[1, stretch, cell] = only_closes * min(after[fills] - before[fills], before[held])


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
    """Fill the steps' slots for one instrument, which has the `counts` of `carried_counts`.

    The first slots hold the stretches as they are, and the next without their carried trades. Each cell gets the
    latter if `tested[step]` has its trade's group.
    """
    cells, stretches = carried.shape[0], carried.shape[1]
    groups, spoilt = carried[:, :, GROUP].T.copy(), np.empty(cells, np.int64)
    for step in range(len(steps)):
        into, stretch, opens = steps[step, SLOT], _U(steps[step, STRETCH]), steps[step, OPENS]
        spoilt[:] = 0
        for group in range(tested.shape[1]):
            for cell in range(cells * tested[step, group]):
                spoilt[cell] |= groups[stretch, cell] == group
        for statistic in range(statistics):
            for cell in range(cells):
                kept, left = slots[stretch, statistic, cell], slots[_U(stretches) + stretch, statistic, cell]
                slots[_U(into), _U(statistic), cell] = left if spoilt[cell] else kept
        for cell in range(cells):
            held, closing = counts[0, stretch, cell], counts[1, stretch, cell]
            slots[_U(into), _U(slot_of_fills), cell] += -closing if spoilt[cell] else opens * held
