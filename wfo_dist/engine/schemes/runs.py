"""How far a cell's target stays as it is at some bar.

Targets are by [leg, bar] and have no `levels`, or are the bits and the levels of a packed tile's cell.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from wfo_dist.arrays import Array, Floats, Words
from wfo_dist.bits import WORD
from wfo_dist.jit import inline

_U = np.uint64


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
