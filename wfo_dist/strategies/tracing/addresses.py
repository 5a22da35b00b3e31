"""The raw addresses by which the interpreter's kernels read series.

A negative one stands for a bar of an indicator that is never stored. Any bar of `sma` or `momentum` takes a few
operations on one series that all windows share, which is quicker than reading it back from memory. `unstored` is the
address of a table with a row for each: its kind, the address and length of that series, and its window.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray, from_dtype, types
from numba.extending import intrinsic

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.indicators.averages import running_sums, sma, write_means
from wfo_dist.indicators.movement import momentum, write_changes
from wfo_dist.jit import inline, kernel

_MEAN, _CHANGE = range(2)
# The kind of each such indicator, and what gives the series that it is taken from.
UNSTORED: dict[Any, tuple[int, Callable[[Floats], Floats]]] = {
    sma: (_MEAN, running_sums),
    momentum: (_CHANGE, np.asarray),
}
# The low bits of its address count bytes, as a stored series' would. The rest give its row.
_BYTE_BITS = 40


def _array_at(dtype: type) -> Any:
    pointer = types.CPointer(from_dtype(np.dtype(dtype)))

    @intrinsic
    def cast(_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(pointer))

        return pointer(types.int64), generate

    return inline(lambda address, count: carray(cast(address), count))


floats_at, codes_at, bytes_at, words_at = map(_array_at, (np.float64, np.int16, np.int8, np.uint64))
_ints_at = _array_at(np.int64)


@kernel
def address_of(array: Array) -> int:
    """The same as `array.ctypes.data`, in a fifth of the time."""
    return array.ctypes.data


def address_of_unstored(row: Ints) -> Ints:
    return ~row << _BYTE_BITS


@kernel
def stored_at(address: int, count: int, unstored: int, scratch: int) -> int:
    """Where so many floats from an address can be read. Those that are not stored are written at `scratch`."""
    if address >= 0:
        return address
    row, bar = ~(address >> _BYTE_BITS), (address & (1 << _BYTE_BITS) - 1) >> 3
    own = _ints_at(unstored + 4 * 8 * row, 4)
    kind, source, length, n = own[0], own[1], own[2], own[3]
    if kind == _MEAN:
        write_means(floats_at(source, (2, length)), n, bar, floats_at(scratch, count))
    else:
        write_changes(floats_at(source, length), n, bar, floats_at(scratch, count))
    return scratch
