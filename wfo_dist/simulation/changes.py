"""Finding the bars at which a target changes, 64 bars at a time."""

from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from wfo_dist.arrays import Array, Ints, Words
from wfo_dist.bits import WORD
from wfo_dist.jit import inline
from wfo_dist.simulation.vectors import changed_bits, count_bits

SLACK = 8  # Room that the list of changes needs beyond one entry a bar
_U = np.uint64


def find_orders(targets: Array, legs: int, bars: int, orders: Ints) -> int:
    """List the bars below `bars` that follow a change in any leg of `targets[leg, bar]`. Returns how many.

    For kernels alone. Targets may be packed.
    """
    raise NotImplementedError


def target_at(targets: Array, leg: int, bar: Any) -> float:
    """For kernels alone. Targets may be packed."""
    raise NotImplementedError


@overload(find_orders, jit_options={"forceinline": True})
def _choose_finder(targets, legs, bars, orders):  # type: ignore[no-untyped-def]
    finder = _orders_of_bits if targets.dtype == types.uint64 else _orders_of_numbers
    return lambda targets, legs, bars, orders: finder(targets, legs, bars, orders)


@overload(target_at, jit_options={"forceinline": True})
def _choose_reader(targets, leg, bar):  # type: ignore[no-untyped-def]
    if targets.dtype == types.uint64:
        return lambda targets, leg, bar: np.float64(
            np.int64(targets[leg, bar >> _U(6)] >> (bar & _U(63))) & 1
        )
    return lambda targets, leg, bar: np.float64(targets[leg, bar])


@inline
def _orders_of_bits(targets: Words, legs: int, bars: int, orders: Ints) -> int:
    count, last = _U(0), (bars - 1) // WORD
    for word in range(last + 1):
        bits = _U(0)
        for leg in range(legs):
            here = targets[leg, _U(word)]
            before = targets[leg, _U(word - 1)] if word else _U(0)
            bits |= here ^ (here << _U(1) | before >> _U(WORD - 1))
        if word == last:
            bits &= (_U(1) << _U((bars - 1) % WORD)) - _U(1)
        count = _list_bits(bits, word * WORD + 1, orders, count)
    return np.int64(count)  # type: ignore[return-value]


@inline
def _orders_of_numbers(targets: Array, legs: int, bars: int, orders: Ints) -> int:
    opening = False
    for leg in range(legs):
        opening |= targets[leg, 0] != 0
    orders[0], count = 1, _U(opening and bars > 1)
    start = 1
    while start < bars - 1 and bars > WORD + 1:
        # The last step goes back to fit, and drops the bars that it has seen.
        at, bits = min(start, bars - 1 - WORD), _U(0)
        for leg in range(legs):
            bits |= changed_bits(targets[leg], at)
        count = _list_bits(bits >> _U(start - at), start + 1, orders, count)
        start += WORD
    for bar in range(_U(start), _U(max(start, bars - 1))):
        changed = False
        for leg in range(legs):
            changed |= targets[leg, bar] != targets[leg, bar - _U(1)]
        orders[count] = bar + _U(1)
        count += _U(changed)
    return np.int64(count)  # type: ignore[return-value]


@inline
def _list_bits(bits: Any, first: int, orders: Ints, count: Any) -> Any:
    """Writing two entries blindly costs less than the branch that would guess their number."""
    slot, count = count, count + count_bits(bits)
    while True:
        for _ in range(2):
            orders[slot] = first + np.int64(trailing_zeros(bits))
            bits &= bits - _U(1)
            slot += _U(1)
        if not bits:
            return count
