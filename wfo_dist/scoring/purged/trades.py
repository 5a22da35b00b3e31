"""The trade that each cell carries into each stretch of sessions, so that one from a test can be left out.

A trade lasts from the order that a change of target causes to the next such order, whose session is its last.
"""

from collections.abc import Iterable, Iterator
from functools import cache, partial

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints, Words
from wfo_dist.bits import WORD, Packed, Tile, as_numbers, unpacked
from wfo_dist.jit import inline, kernel, leading_zeros, lean_kernel, trailing_zeros
from wfo_dist.order_rows import OrderTile
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.purged.merges import OPENS, SLOT, STRETCH
from wfo_dist.simulation.account import FILLS, HELD
from wfo_dist.simulation.fills import REBALANCE
from wfo_dist.simulation.market import tradable
from wfo_dist.simulation.resting import sides_held
from wfo_dist.simulation.schedule import bars_acted_on

# The group in which it was opened (-1 for no trade, or none of them), the session after its last, and whether
# it ends flat.
GROUP, UNTIL, ENDS_FLAT = range(3)
_NEVER = np.iinfo(np.int32).max
_U = np.uint64
_UNPACKED_BARS = 1 << 21


def watching(
    loaded: LoadedInstrument,
    tiles: Iterable[Tile],
    account_params: Floats,
    joins: int,
    edges: Ints,
    groups: Ints,
    carried: Array,
) -> Iterator[Tile]:
    """Pass the tiles on, having filled their rows of `carried[cell, stretch]`.

    No trade opens before the session `joins`. That and the `edges`
    of stretches and of `groups` are sessions of the calendar.
    """
    market, periods = loaded.market, account_params[:, REBALANCE].astype(np.int64)
    allowed, sessions = tradable(market), market.session + loaded.member.origin
    bars, first = np.searchsorted(sessions, edges[:-1]), 0
    sessions, acted_on = np.maximum(sessions, joins), cache(partial(bars_acted_on, market))
    if allowed is not None or periods.any():  # Unpacked, a large tile of bits would be far too large.
        step = _UNPACKED_BARS // len(sessions) + 1
        tiles = (tile[start : start + step] for tile in tiles for start in range(0, len(tile), step))
    for tile in tiles:
        own, own_periods = carried[first : first + len(tile)], periods[first : first + len(tile)]
        if isinstance(tile, OrderTile):
            held = sides_held(market, tile, account_params[first : first + len(tile)], loaded.bar(joins))
            _find(held, None, bars, sessions, groups, own)
        elif isinstance(tile, Packed) and allowed is None and not own_periods.any():
            _find(tile.bits, tile.levels, bars, sessions, groups, own)
        else:
            targets = unpacked(tile, len(sessions))
            targets = targets if allowed is None else targets * allowed
            if own_periods.any():
                each = zip(targets, own_periods.tolist(), strict=True)
                targets = np.array([wanted.take(acted_on(period), axis=1) for wanted, period in each])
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
def leave_out(returns: Floats, edges: Ints, origin: int, carried: Array, rates: Floats) -> None:
    """Give each stretch's carried trade the return of staying flat. `returns` start at session `origin`."""
    for cell in range(len(returns)):
        for stretch in range(len(edges) - 1):
            until = min(carried[cell, stretch, UNTIL], edges[stretch + 1])
            if carried[cell, stretch, GROUP] >= 0:
                for session in range(max(edges[stretch], origin), until):
                    returns[cell, _U(session - origin)] = rates[_U(session)]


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


# Below, a cell's targets are by [leg, bar] and have no `levels`, or are the bits and levels of a packed tile.


@inline
def is_flat(targets: Array, levels: Floats | None, bar: int) -> bool:
    flat = True
    if levels is None:
        for leg in range(len(targets)):
            flat &= targets[leg, bar] == 0
    else:
        for leg in range(levels.shape[1]):
            flat &= levels[_level_at(targets, bar), leg] == 0
    return flat


@inline
def run_around(targets: Array, levels: Floats | None, at: int, last: int) -> tuple[int, int]:
    """The bar at which the target at `at` begins, and that at which the next one does, or else `last`."""
    first, end = 0, last
    if levels is None:
        for leg in range(len(targets)):
            first, end = _run_of_numbers(targets[leg], at, first, end)
    else:
        first, end = _run_of_bits(targets, levels, at, last)
    return first, end


@inline
def _run_of_numbers(row: Array, at: int, lowest: int, highest: int) -> tuple[int, int]:
    value, first, end = row[at], at, at + 1
    while first > lowest and row[_U(first - 1)] == value:
        first -= 1
    while end < highest and row[_U(end)] == value:
        end += 1
    return first, end


@inline
def _run_of_bits(bits: Words, levels: Floats, at: int, last: int) -> tuple[int, int]:
    level, back, on = _level_at(bits, at), at // WORD, at // WORD
    here, earlier = _others(bits, levels, level, on), (_U(1) << _U(at % WORD)) - _U(1)
    before, after = here & earlier, here & ~earlier
    while not before and back:
        back -= 1
        before = _others(bits, levels, level, back)
    while not after and on < last // WORD:
        on += 1
        after = _others(bits, levels, level, on)
    first = (back + 1) * WORD - int(np.int64(leading_zeros(before)))
    return first, min(on * WORD + int(np.int64(trailing_zeros(after))), last)


@inline
def _level_at(bits: Words, bar: int) -> int:
    level = 0
    for condition in range(len(bits)):
        level |= int(np.int64(bits[condition, _U(bar // WORD)] >> _U(bar % WORD)) & 1) << condition
    return level


@inline
def _others(bits: Words, levels: Floats, level: int, word: int) -> np.uint64:
    """The word's bars that have another target than `level`'s. Two levels may be one target."""
    others = _U(0)
    for other in range(1 << len(bits)):
        differs = False
        for leg in range(levels.shape[1]):
            differs |= levels[other, leg] != levels[level, leg]
        selected = ~_U(0) if differs else _U(0)
        for condition in range(len(bits)):
            holds = bits[condition, _U(word)]
            selected &= holds if other >> condition & 1 else ~holds
        others |= selected
    return others
