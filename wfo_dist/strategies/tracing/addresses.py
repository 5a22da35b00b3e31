"""What kernels can do with raw addresses."""

from typing import Any

import numpy as np
from numba import carray, from_dtype, types
from numba.extending import intrinsic

from wfo_dist.arrays import Array
from wfo_dist.jit import inline, kernel


def _array_at(dtype: type) -> Any:
    pointer = types.CPointer(from_dtype(np.dtype(dtype)))

    @intrinsic
    def cast(_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(pointer))

        return pointer(types.int64), generate

    return inline(lambda address, count: carray(cast(address), count))


floats_at, codes_at, bytes_at, words_at = map(_array_at, (np.float64, np.int16, np.int8, np.uint64))


@kernel
def address_of(array: Array) -> int:
    """In a fifth of the time that `array.ctypes` takes from Python."""
    return array.ctypes.data
