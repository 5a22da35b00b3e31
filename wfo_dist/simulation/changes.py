"""Finding the bars at which a target changes, 64 bars to an instruction or two."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from wfo_dist.arrays import Array, Ints
from wfo_dist.jit import inline

WIDTH = 64
SLACK = 8  # Room that the list of changes needs beyond one entry a bar


@intrinsic
def _changed_bits(_: Any, row: Any, start: Any) -> Any:
    """Bit `i` says whether `row[start + i]` differs from the element before. LLVM will not find this itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(row)(context, builder, arguments[0]).data
        vector = ir.VectorType(context.get_data_type(row.dtype), WIDTH)
        here, before = (
            builder.load(builder.bitcast(builder.gep(data, [index]), vector.as_pointer()), align=1)
            for index in (arguments[1], builder.sub(arguments[1], arguments[1].type(1)))
        )
        compare = builder.fcmp_unordered if isinstance(row.dtype, types.Float) else builder.icmp_unsigned
        return builder.bitcast(compare("!=", here, before), ir.IntType(WIDTH))

    return types.uint64(row, types.int64), generate


@intrinsic
def _count_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.uint64(types.uint64), generate


@inline
def find_orders(targets: Array, legs: int, bars: int, orders: Ints) -> int:
    """List the bars below `bars` that follow a change in any leg of `targets[leg, bar]`. Returns how many."""
    one, count = np.uint64(1), np.uint64(0)
    opening = False
    for leg in range(legs):
        opening |= targets[leg, 0] != 0
    orders[0] = 1
    count += np.uint64(opening and bars > 1)
    start = 1
    while start < bars - 1 and bars > WIDTH + 1:
        # The last step goes back to fit, and drops the bars that it has seen.
        at, bits = min(start, bars - 1 - WIDTH), np.uint64(0)
        for leg in range(legs):
            bits |= _changed_bits(targets[leg], at)
        bits >>= np.uint64(start - at)
        # Writing four entries blindly costs less than the branch that would guess their number.
        slot = count
        count += _count_bits(bits)
        while True:
            for _ in range(4):
                orders[slot] = start + 1 + np.int64(trailing_zeros(bits))
                bits &= bits - one
                slot += one
            if not bits:
                break
        start += WIDTH
    for bar in range(np.uint64(start), np.uint64(max(start, bars - 1))):
        changed = False
        for leg in range(legs):
            changed |= targets[leg, bar] != targets[leg, bar - one]
        orders[count] = bar + one
        count += np.uint64(changed)
    return np.int64(count)  # type: ignore[return-value]
