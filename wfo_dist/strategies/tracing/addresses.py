"""The raw addresses by which the interpreter's kernels read series.

A negative one stands for a bar of a simple moving average that is never stored. Any of its bars takes a few
operations on the running sums, which is sooner than reading it back from memory. `means` is the address of a table with
a row for each: the address of the sums, their length, and the window.
"""

from typing import Any

import numpy as np
from numba import carray, from_dtype, types
from numba.extending import intrinsic

from wfo_dist.arrays import Array, Ints
from wfo_dist.indicators.averages import write_means
from wfo_dist.jit import inline, kernel

_BYTE_BITS = (
    40  # The low bits of a mean's address count bytes, as a stored series' would. The rest give its row.
)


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


def address_of_mean(row: Ints) -> Ints:
    return ~row << _BYTE_BITS


@kernel
def stored_at(address: int, count: int, means: int, scratch: int) -> int:
    """Where so many floats from an address can be read. Those of a mean are written at `scratch`."""
    if address >= 0:
        return address
    row, bar = ~(address >> _BYTE_BITS), (address & (1 << _BYTE_BITS) - 1) >> 3
    mean = _ints_at(means + 3 * 8 * row, 3)
    write_means(floats_at(mean[0], (2, mean[1])), mean[2], bar, floats_at(scratch, count))
    return scratch
