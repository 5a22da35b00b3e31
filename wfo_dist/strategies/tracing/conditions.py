"""The kernel's steps that make or use conditions, which it keeps as bits. Operands are addresses."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wfo_dist.arrays import Floats, Ints
from wfo_dist.bits import WORD
from wfo_dist.jit import inline, kernel
from wfo_dist.strategies.tracing.addresses import bytes_at, codes_at, floats_at, words_at

# Floats to bits.
GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL = range(4)
# Bits to bits.
AND, OR, XOR, SELECT_BITS, HOLD = range(4, 9)

Sides = tuple[int, int]
_U = np.uint64
_LARGEST_CODE = 32_000.0
_CODED_AT_ONCE, _SAMPLED_ROWS = 1024, 8


def _load(builder: Any, address: Any, element: Any, count: int = WORD) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(element, count).as_pointer()), align=1)


def _word_comparer(relation: str) -> Any:
    """LLVM does not find for itself that a comparison of vectors is a word of bits."""

    @intrinsic
    def compare(_context: Any, a: Any, b: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, addresses: Any) -> Any:
            whole = ir.IntType(WORD)
            word = whole(0)
            # All 64 at once spill from the registers, and take half as long again.
            for first in range(0, WORD, 8):
                left, right = (
                    _load(builder, builder.add(at, whole(8 * first)), ir.DoubleType(), 8) for at in addresses
                )
                octet = builder.bitcast(builder.fcmp_ordered(relation, left, right), ir.IntType(8))
                word = builder.or_(word, builder.shl(builder.zext(octet, whole), whole(first)))
            return word

        return types.uint64(types.int64, types.int64), generate

    return compare


_greater, _at_least, _equal = map(_word_comparer, (">", ">=", "=="))


@intrinsic
def _greater_codes(_context: Any, a: Any, b: Any) -> Any:
    """A word of `a > b`, and whether any pair is equal."""
    result = types.Tuple([types.uint64, types.boolean])

    def generate(context: Any, builder: Any, _: Any, addresses: Any) -> Any:
        left, right = (_load(builder, address, ir.IntType(16)) for address in addresses)
        greater, equal = (
            builder.bitcast(builder.icmp_signed(relation, left, right), ir.IntType(WORD))
            for relation in (">", "==")
        )
        return context.make_tuple(
            builder, result, [greater, builder.icmp_unsigned("!=", equal, equal.type(0))]
        )

    return result(types.int64, types.int64), generate


@intrinsic
def _spread_word(_context: Any, out: Any, word: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        flags = builder.bitcast(values[1], ir.VectorType(ir.IntType(1), WORD))
        octets = builder.zext(flags, ir.VectorType(ir.IntType(8), WORD))
        builder.store(octets, builder.inttoptr(values[0], octets.type.as_pointer()), align=1)

    return types.void(types.int64, types.uint64), generate


@kernel
def encode(sources: Ints, moves: Ints, copies: Ints, order: Ints, lefts: int, bars: int) -> None:
    """Copy both sides of a comparison as 16-bit codes, which keep each bar's order but for some new ties.

    The first `lefts` sources are its left side. A source that never `moves` is a constant. NaN gets the code
    that never wins the comparison. Rows are read in `order`, which brings a source that is on both sides together.
    """
    middle, scale = np.empty(_CODED_AT_ONCE), np.empty(_CODED_AT_ONCE)
    for start in range(0, bars, _CODED_AT_ONCE):
        count = min(_CODED_AT_ONCE, bars - start)
        _fit_scales(sources, moves, lefts, start, middle[:count], scale[:count])
        for row in order:
            values = floats_at(sources[row] + 8 * start * moves[row], count)
            codes = codes_at(copies[row] + 2 * start, count)
            # NaN takes the value of whichever limit is tested first.
            for bar in range(count if row < lefts else 0):
                code = (values[bar] - middle[bar]) * scale[bar]
                code = code if code > -_LARGEST_CODE else -_LARGEST_CODE
                codes[bar] = np.int32(code if code < _LARGEST_CODE else _LARGEST_CODE)
            for bar in range(count if row >= lefts else 0):
                code = (values[bar] - middle[bar]) * scale[bar]
                code = code if code < _LARGEST_CODE else _LARGEST_CODE
                codes[bar] = np.int32(code if code > -_LARGEST_CODE else -_LARGEST_CODE)


@inline
def _fit_scales(sources: Ints, moves: Ints, lefts: int, start: int, middle: Floats, scale: Floats) -> None:
    """To each bar's range among a few sources. Any scale keeps the order: values beyond it only tie."""
    low, high, step = middle, scale, max(len(sources) // _SAMPLED_ROWS, 1)
    low[:], high[:] = np.inf, -np.inf
    for row in range(len(sources)):
        if row % step == 0 or lefts - 1 <= row <= lefts or row == len(sources) - 1:
            values = floats_at(sources[row] + 8 * start * moves[row], len(low))
            for bar in range(len(low)):
                value, least, most = values[bar], low[bar], high[bar]
                low[bar], high[bar] = value if value < least else least, value if value > most else most
    for bar in range(len(low)):
        ratio = _LARGEST_CODE / (high[bar] - low[bar])
        usable = (ratio > 0) & (ratio < np.inf)
        middle[bar], scale[bar] = low[bar] / 2 + high[bar] / 2 if usable else 0.0, ratio if usable else 1.0


@inline
def compare(operation: int, result: int, sides: Sides, moves: Sides, codes: Sides, count: int) -> None:
    """Codes, if there are any, settle nearly every word in a quarter of the memory traffic."""
    whole = count // WORD
    out = words_at(result, whole + 1)
    if codes[0] > 0:
        for word in range(whole):
            out[word], tied = _greater_codes(codes[0] + 2 * WORD * word, codes[1] + 2 * WORD * word)
            if tied:
                out[word] = _compare_word(operation, sides, moves, WORD * word)
    else:
        for word in range(whole):
            out[word] = _compare_word(operation, sides, moves, WORD * word)
    if count % WORD:  # The last word goes back to fit. No block is shorter than one.
        out[whole] = _compare_word(operation, sides, moves, count - WORD) >> _U(WORD - count % WORD)


@inline
def _compare_word(operation: int, sides: Sides, moves: Sides, bar: int) -> Any:
    a, b = sides[0] + 8 * bar * moves[0], sides[1] + 8 * bar * moves[1]
    if operation == GREATER:
        return _greater(a, b)
    if operation == GREATER_EQUAL:
        return _at_least(a, b)
    return _equal(a, b) if operation == EQUAL else ~_equal(a, b)


@inline
def combine(operation: int, result: int, first: int, second: int, third: int, words: int) -> None:
    out, a, b = words_at(result, words), words_at(first, words), words_at(second, words)
    if operation == AND:
        for word in range(words):
            out[word] = a[word] & b[word]
    elif operation == OR:
        for word in range(words):
            out[word] = a[word] | b[word]
    elif operation == XOR:
        for word in range(words):
            out[word] = a[word] ^ b[word]
    else:
        c = words_at(third, words)
        for word in range(words):
            out[word] = (a[word] & b[word]) | (~a[word] & c[word])


@inline
def hold(result: int, enter: int, leave: int, words: int, held: Any) -> Any:
    """A position runs through the bars without an exit as a carry does through ones."""
    out, entries, exits = words_at(result, words), words_at(enter, words), words_at(leave, words)
    for word in range(words):
        staying = ~exits[word]
        opening = entries[word] & staying
        state = out[word] = opening | (staying & ~(staying + opening + held))
        held = state >> _U(WORD - 1)
    return held


@inline
def spread(result: int, source: int, count: int) -> None:
    """Bits to bytes."""
    whole = count // WORD
    words, out = words_at(source, whole + 1), bytes_at(result, count)
    for word in range(whole):
        _spread_word(result + WORD * word, words[word])
    for bar in range(_U(count % WORD)):
        out[_U(WORD * whole) + bar] = (words[whole] >> bar) & _U(1)
