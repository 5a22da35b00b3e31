"""Vector instructions that LLVM does not find for itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wfo_dist.bits import WORD

BURST = 16


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), length)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


@intrinsic
def changed_bits(_: Any, row: Any, start: Any) -> Any:
    """Bit `i` says whether `row[start + i]` differs from the element before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        here, before = (
            builder.load(_pointer(context, builder, row, arguments[0], index, WORD), align=1)
            for index in (arguments[1], builder.sub(arguments[1], arguments[1].type(1)))
        )
        compare = builder.fcmp_unordered if isinstance(row.dtype, types.Float) else builder.icmp_unsigned
        return builder.bitcast(compare("!=", here, before), ir.IntType(WORD))

    return types.uint64(row, types.int64), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.uint64(types.uint64), generate


@intrinsic
def write_worth(_: Any, out: Any, start: Any, cash: Any, units: Any, prices: Any, stride: Any) -> Any:
    """`out[i] = cash + units[leg] * prices.flat[leg * stride + i] + ...` for BURST places from `start`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, places = ir.VectorType(ir.DoubleType(), BURST), ir.VectorType(ir.IntType(32), BURST)

        def repeated(number: Any) -> Any:
            first = builder.insert_element(vector(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, places(None))

        total, index = repeated(arguments[2]), arguments[1]
        for leg in range(len(units)):
            row = builder.load(_pointer(context, builder, prices, arguments[4], index, BURST), align=8)
            total = builder.fadd(total, builder.fmul(repeated(builder.extract_value(arguments[3], leg)), row))
            index = builder.add(index, arguments[5])
        builder.store(total, _pointer(context, builder, out, arguments[0], arguments[1], BURST), align=8)

    return types.void(out, types.int64, types.float64, units, prices, types.int64), generate
