"""What kernels can do with raw addresses."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, from_dtype, types
from numba.extending import intrinsic

from wfo_dist.arrays import Array, Ints
from wfo_dist.jit import inline, kernel

LANES = 32


def _array_at(dtype: type) -> Any:
    pointer = types.CPointer(from_dtype(np.dtype(dtype)))

    @intrinsic
    def cast(_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(pointer))

        return pointer(types.int64), generate

    return inline(lambda address, count: carray(cast(address), count))


floats_at, singles_at, bytes_at, words_at = map(_array_at, (np.float64, np.float32, np.int8, np.uint64))


@kernel
def address_of(array: Array) -> int:
    """In a fifth of the time that `array.ctypes` takes from Python."""
    return array.ctypes.data


@kernel
def round_to_single(sources: Ints, copies: Ints, length: int) -> None:
    for row in range(len(sources)):
        exact, rough = floats_at(sources[row], length), singles_at(copies[row], length)
        for bar in range(length):
            rough[bar] = exact[bar]


@intrinsic
def greater_singles(_context: Any, out: Any, a: Any, b: Any) -> Any:
    """Write `a > b` as bytes for LANES single-precision floats, and return whether any pair is equal."""

    def generate(_: Any, builder: Any, __: Any, addresses: Any) -> Any:
        singles, flags = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(8), LANES)
        left, right = (
            builder.load(builder.inttoptr(at, singles.as_pointer()), align=1) for at in addresses[1:]
        )
        greater = builder.zext(builder.fcmp_ordered(">", left, right), flags)
        builder.store(greater, builder.inttoptr(addresses[0], flags.as_pointer()), align=1)
        equal = builder.bitcast(builder.fcmp_ordered("==", left, right), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", equal, equal.type(0))

    return types.boolean(types.int64, types.int64, types.int64), generate
