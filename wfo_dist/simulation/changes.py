"""Finding the bars at which a target changes, 64 bars at a time."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from wfo_dist.arrays import Array, Floats, Ints, Words
from wfo_dist.bits import MOST_CONDITIONS, WORD, Packed, Tile, as_numbers, words_for
from wfo_dist.jit import inline, trailing_zeros, tuple_setitem
from wfo_dist.simulation.fills import PerLeg, prices_at
from wfo_dist.simulation.vectors import changed_bits, count_bits, nonzero_bits

SLACK = 8  # Room that the list of changes needs beyond one entry a bar
Targets = Array | tuple[Words, Floats]  # A tile, as kernels take it
_U = np.uint64
_INLINE = {"forceinline": True}


def room_for_changes(bars: int) -> Ints:
    """The list, and scratch space after it."""
    return np.empty(bars + SLACK + words_for(bars) + WORD, np.int64)


def for_kernels(tile: Tile) -> Targets:
    if isinstance(tile, Packed):
        return tile.bits, tile.levels
    assert isinstance(tile, np.ndarray)
    return as_numbers(tile)  # One type fewer to compile for.


def find_changes(targets: Targets, cell: int, legs: int, bars: int, changes: Ints) -> int:
    """List in `changes` the bars below `bars` that may follow a change in a cell's targets. Returns how many."""
    raise NotImplementedError("for kernels alone")


def targets_at(targets: Targets, cell: int, bar: Any, like: PerLeg) -> PerLeg:
    raise NotImplementedError("for kernels alone")


@overload(find_changes, jit_options=_INLINE)
def _typed_find_changes(targets, cell, legs, bars, changes):  # type: ignore[no-untyped-def]
    if isinstance(targets, types.Array):
        return lambda targets, cell, legs, bars, changes: _find_differences(
            targets[cell], legs, bars, changes
        )
    return lambda targets, cell, legs, bars, changes: _find_levels(
        targets[0][cell], targets[1][cell], bars, changes
    )


@overload(targets_at, jit_options=_INLINE)
def _typed_targets_at(targets, cell, bar, like):  # type: ignore[no-untyped-def]
    if isinstance(targets, types.Array):
        return lambda targets, cell, bar, like: prices_at(targets[_U(cell)], bar, like)
    return lambda targets, cell, bar, like: _level_at(targets[0][_U(cell)], targets[1][_U(cell)], bar, like)


@inline
def changes_before(changes: Ints, count: int, bar: int) -> int:
    """How many of the changes come before `bar`. A binary search without branches, so that several overlap."""
    low, width = _U(0), _U(count)
    while width > 1:
        half = width >> _U(1)
        low += half * _U(changes[low + half - _U(1)] < bar)
        width -= half
    return int(np.int64(low + (width & _U(changes[low] < bar))))


@inline
def _find_levels(bits: Words, levels: Floats, bars: int, changes: Ints) -> int:
    opening = False
    for leg in range(levels.shape[1]):
        opening |= levels[0, leg] != 0
    return find_flips(bits, len(bits), opening, bars, changes)


@inline
def _level_at(bits: Words, levels: Floats, bar: Any, like: PerLeg) -> PerLeg:
    level = _U(0)
    # Unrolled. A loop to `len(bits)` would be set up as a vector one.
    for condition in range(_U(MOST_CONDITIONS)):
        level |= (bits[condition, bar // _U(WORD)] >> bar % _U(WORD) & _U(1)) << condition
        if condition + _U(1) == len(bits):
            break
    for leg in range(len(like)):
        like = tuple_setitem(like, leg, levels[level, leg])
    return like


@inline
def find_flips(rows: Words, conditions: int, opening: bool, bars: int, changes: Ints) -> int:
    """The bars that follow a change in a cell's conditions, which start false; with `opening`, bar 1 too."""
    words, one = _U((bars - 1) // WORD + 1), _U(1)
    flips = changes[bars + SLACK :]
    row = rows[0]
    flips[0] = (row[0] ^ row[0] << one) | _U(opening)
    for word in range(one, words):
        flips[word] = _flips_in(row, word)
    for condition in range(1, conditions):
        row = rows[condition]
        flips[0] |= row[0] ^ row[0] << one
        for word in range(one, words):
            flips[word] |= _flips_in(row, word)
    flips[words - one] &= (one << _U((bars - 1) % WORD)) - one
    count = _U(0)
    for first in range(_U(0), words, _U(WORD)):  # Most words have no flip, so only the others are visited.
        waiting = nonzero_bits(flips, first) & ~_U(0) >> _U(WORD) - min(words - first, _U(WORD))
        while waiting:
            word = first + trailing_zeros(waiting)
            count = _list_bits(_U(flips[word]), np.int64(word) * WORD + 1, changes, count)
            waiting &= waiting - one
    return np.int64(count)  # type: ignore[return-value]


@inline
def _flips_in(row: Words, word: Any) -> Any:
    return row[word] ^ (row[word] << _U(1) | row[word - _U(1)] >> _U(WORD - 1))


@inline
def _find_differences(targets: Array, legs: int, bars: int, changes: Ints) -> int:
    opening = False
    for leg in range(legs):
        opening |= targets[leg, 0] != 0
    changes[0], count = 1, _U(opening and bars > 1)
    start = 1
    while start < bars - 1 and bars > WORD + 1:
        # The last step goes back to fit, and drops the bars that it has seen.
        at, bits = min(start, bars - 1 - WORD), _U(0)
        for leg in range(legs):
            bits |= changed_bits(targets[leg], at)
        count = _list_bits(bits >> _U(start - at), start + 1, changes, count)
        start += WORD
    for bar in range(_U(start), _U(max(start, bars - 1))):
        changed = False
        for leg in range(legs):
            changed |= targets[leg, bar] != targets[leg, bar - _U(1)]
        changes[count] = bar + _U(1)
        count += _U(changed)
    return np.int64(count)  # type: ignore[return-value]


@inline
def _list_bits(bits: Any, first: Any, changes: Ints, count: Any) -> Any:
    """Append the bars of the set bits. Writing four entries at a time, needed or not, saves mispredicted branches."""
    slot, count = count, count + count_bits(bits)
    if not ~bits:
        for step in range(WORD):
            changes[slot + _U(step)] = first + step
        return count
    while True:
        for _ in range(4):
            changes[slot] = first + np.int64(trailing_zeros(bits))
            bits &= bits - _U(1)
            slot += _U(1)
        if not bits:
            return count
