"""Vector instructions that LLVM does not find for itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from wfo_dist.bits import WORD

BURST = 16
LANES = 24  # A month of sessions


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), length)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _repeated(builder: Any, number: Any, length: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, length)(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), length)(None))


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
def nonzero_bits(_: Any, row: Any, start: Any) -> Any:
    """Bit `i` says whether the whole number `row[start + i]` is not 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = builder.load(_pointer(context, builder, row, arguments[0], arguments[1], WORD), align=8)
        return builder.bitcast(builder.icmp_unsigned("!=", numbers, numbers.type(None)), ir.IntType(WORD))

    return types.uint64(row, types.uint64), generate


@intrinsic
def bits_outside(_: Any, lows: Any, highs: Any, start: Any, lowest: Any, highest: Any) -> Any:
    """Bit `i` of BURST says whether `lows.flat[start + i] <= lowest` or `highs.flat[start + i] >= highest`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        below, above = (
            builder.fcmp_ordered(
                comparison,
                builder.load(
                    _pointer(context, builder, kind, arguments[place], arguments[2], BURST), align=8
                ),
                _repeated(builder, arguments[3 + place], BURST),
            )
            for place, (kind, comparison) in enumerate([(lows, "<="), (highs, ">=")])
        )
        return builder.zext(builder.bitcast(builder.or_(below, above), ir.IntType(BURST)), ir.IntType(WORD))

    return types.uint64(lows, highs, types.int64, types.float64, types.float64), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.uint64(types.uint64), generate


@intrinsic
def add_four(_: Any, sums: Any, start: Any, terms: Any, first: Any) -> Any:
    """`sums.flat[start + i] += terms.flat[first + i]` for four places."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, added = (
            _pointer(context, builder, signature.args[place], arguments[place], arguments[place + 1], 4)
            for place in (0, 2)
        )
        builder.store(builder.fadd(builder.load(into, align=8), builder.load(added, align=8)), into, align=8)

    return types.void(sums, types.uint64, terms, types.uint64), generate


@intrinsic
def write_worth(
    _: Any, out: Any, start: Any, cash: Any, accrues: Any, units: Any, prices: Any, width: Any
) -> Any:
    """`out[i] = cash + units[0] * prices[0, i] + ...` for BURST places from `start`.

    If the cash `accrues`, the row of `prices` after the legs' multiplies it.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, first, money, grows, held, table, stride = arguments

        def times_row(number: Any, row: int) -> Any:
            index = builder.add(first, builder.mul(stride, stride.type(row)))
            vector = builder.load(_pointer(context, builder, prices, table, index, BURST), align=8)
            return builder.fmul(_repeated(builder, number, BURST), vector)

        with builder.if_else(grows) as branches:
            for branch, is_grown in zip(branches, (True, False), strict=True):
                with branch:
                    total = times_row(money, len(units)) if is_grown else _repeated(builder, money, BURST)
                    for leg in range(len(units)):
                        total = builder.fadd(total, times_row(builder.extract_value(held, leg), leg))
                    builder.store(total, _pointer(context, builder, out, into, first, BURST), align=8)

    return types.void(out, types.int64, types.float64, types.boolean, units, prices, types.int64), generate


@intrinsic
def write_either(_: Any, out: Any, start: Any, bits: Any, if_set: Any, if_clear: Any) -> Any:
    """`out[start + i] = (if_set if bits >> i & 1 else if_clear)[start + i]` for the WORD bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = _repeated(builder, arguments[2], 4)
        for first in range(0, WORD, 4):
            index = builder.add(arguments[1], arguments[1].type(first))
            into, one, other = (
                _pointer(context, builder, signature.args[place], arguments[place], index, 4)
                for place in (0, 3, 4)
            )
            on_top = builder.shl(word, word.type([WORD - 1 - first - lane for lane in range(4)]))
            is_set = builder.icmp_signed("<", on_top, word.type(None))
            builder.store(
                builder.select(is_set, builder.load(one, align=8), builder.load(other, align=8)),
                into,
                align=8,
            )

    return types.void(out, types.int64, types.uint64, if_set, if_clear), generate


@intrinsic
def write_values(
    _: Any, out: Any, start: Any, positions: Any, symbols: Any, prices: Any, stride: Any, first: Any
) -> Any:
    """`out[start + i]` is the sum of `positions[s].units * prices.flat[s * stride + first + i]` over the symbols.

    It covers LANES places, whose sums stay in registers, and adds in the symbols' order.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, offset, held, listed, table, width, bar = arguments
        held, listed = (
            context.make_array(kind)(context, builder, array)
            for kind, array in ((positions, held), (symbols, listed))
        )
        # LLVM would keep one long vector in pieces.
        zeros = ir.VectorType(ir.DoubleType(), 4)(None)
        totals = {width.type(lane): cgutils.alloca_once_value(builder, zeros) for lane in range(0, LANES, 4)}
        with cgutils.for_range(builder, listed.nitems) as loop:
            symbol = builder.zext(builder.load(builder.gep(listed.data, [loop.index])), width.type)
            record, place = builder.gep(held.data, [symbol]), positions.dtype.offset("units")
            units = builder.load(cgutils.get_record_member(builder, record, place, ir.DoubleType()))
            units, index = _repeated(builder, units, 4), builder.add(builder.mul(symbol, width), bar)
            for lane, total in totals.items():
                own = _pointer(context, builder, prices, table, builder.add(index, lane), 4)
                product = builder.fmul(units, builder.load(own, align=8))
                builder.store(builder.fadd(builder.load(total), product), total)
        for lane, total in totals.items():
            own = _pointer(context, builder, out, into, builder.add(offset, lane), 4)
            builder.store(builder.load(total), own, align=8)

    return types.void(out, types.uint64, positions, symbols, prices, types.uint64, types.uint64), generate
