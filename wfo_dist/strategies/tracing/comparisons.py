"""Comparing two series into bits, on 16-bit codes wherever those settle the order."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wfo_dist.arrays import Floats, Ints
from wfo_dist.bits import WORD
from wfo_dist.jit import inline, kernel, trailing_zeros
from wfo_dist.strategies.tracing.addresses import codes_at, floats_at, stored_at, words_at

GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL = range(4)
Sides = tuple[int, int]
_U = np.uint64
_LARGEST_CODE, _NAN_CODE = 32_000.0, -32_768.0
_CODED_AT_ONCE = 1024
SCRATCH_FLOATS = 2 * _CODED_AT_ONCE  # Half for each side


@kernel
def encode(
    sources: Ints, moves: Ints, copies: Ints, sampled: Ints, unstored: int, scratch: int, bars: int
) -> None:
    """Copy the sides of a comparison as 16-bit codes, which keep each bar's order but for some new ties.

    A source that never `moves` is a constant. The `sampled` ones set the scale. Codes of NaN fill the last word.
    """
    middle, scale = np.empty(_CODED_AT_ONCE), np.empty(_CODED_AT_ONCE)
    for start in range(0, bars, _CODED_AT_ONCE):
        count = min(_CODED_AT_ONCE, bars - start)
        for bar in range(count):
            middle[bar], scale[bar] = np.inf, -np.inf
        for row in sampled:
            source = stored_at(sources[row] + 8 * start * moves[row], count, unstored, scratch)
            _widen(floats_at(source, count), middle, scale)
        _fit_scales(middle[:count], scale)
        for row in range(len(sources)):
            source = stored_at(sources[row] + 8 * start * moves[row], count, unstored, scratch)
            values, codes = floats_at(source, count), codes_at(copies[row] + 2 * start, count)
            for bar in range(count):
                code = (values[bar] - middle[bar]) * scale[bar]
                code = -_LARGEST_CODE if code < -_LARGEST_CODE else code
                code = _LARGEST_CODE if code > _LARGEST_CODE else code
                codes[bar] = np.int32(code if code > _NAN_CODE else _NAN_CODE)
    for copy in copies:
        codes_at(copy + 2 * bars, -bars % WORD)[:] = _NAN_CODE


@inline
def _widen(values: Floats, low: Floats, high: Floats) -> None:
    for bar in range(len(values)):
        value, least, most = values[bar], low[bar], high[bar]
        low[bar], high[bar] = value if value < least else least, value if value > most else most


@inline
def _fit_scales(low: Floats, high: Floats) -> None:
    """Turn each bar's range into a middle and a scale. Values far outside it get equal codes, which is safe."""
    for bar in range(len(low)):
        ratio = _LARGEST_CODE / (high[bar] - low[bar])
        usable = (ratio > 0) & (ratio < np.inf)
        low[bar], high[bar] = low[bar] / 2 + high[bar] / 2 if usable else 0.0, ratio if usable else 1.0


@inline
def compare(
    operation: int,
    result: int,
    sides: Sides,
    moves: Sides,
    codes: Sides,
    count: int,
    unstored: int,
    scratch: int,
) -> None:
    """Compares the codes if there are any, and reads the floats only where two tie. There are at least WORD bars."""
    words, word = (count + WORD - 1) // WORD, 0
    out, tied, other = words_at(result, words), ~_U(0), scratch + 8 * SCRATCH_FLOATS // 2
    while codes[0] <= 0 and word < count // WORD:
        run, step = min(count // WORD - word, SCRATCH_FLOATS // 2 // WORD), 8 * WORD * word
        a = stored_at(sides[0] + step * moves[0], WORD * run, unstored, scratch)
        b = stored_at(sides[1] + step * moves[1], WORD * run, unstored, other)
        for _ in range(run):
            out[_U(word)] = _compare_word(operation, a, b)
            a, b, word = a + 8 * WORD * moves[0], b + 8 * WORD * moves[1], word + 1
    while word < words:
        while codes[0] > 0 and word < words:
            out[_U(word)], tied = _greater_codes(codes[0] + 2 * WORD * word, codes[1] + 2 * WORD * word)
            if tied:
                break
            word += 1
        if not tied:
            return
        # The last word goes back to fit, and drops the bars already done.
        bar, width = min(WORD * word, count - WORD), WORD
        if not tied & (tied - _U(1)):
            bar, width = WORD * word + np.int64(trailing_zeros(tied)), 1  # type: ignore[assignment]
        a = stored_at(sides[0] + 8 * bar * moves[0], width, unstored, scratch)
        b = stored_at(sides[1] + 8 * bar * moves[1], width, unstored, other)
        if width == WORD:
            out[word] = _compare_word(operation, a, b) >> _U(WORD * word - bar)
        else:
            left, right = floats_at(a, 1)[0], floats_at(b, 1)[0]
            out[word] ^= tied * _U((left < right) | ((left == right) & (operation == GREATER)))
        word += 1


@inline
def _compare_word(operation: int, a: int, b: int) -> Any:
    if operation == GREATER:
        return _greater(a, b)
    if operation == GREATER_EQUAL:
        return _at_least(a, b)
    return _equal(a, b) if operation == EQUAL else ~_equal(a, b)


def _load(builder: Any, address: Any, element: Any, count: int = WORD) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(element, count).as_pointer()), align=1)


def _word_comparer(relation: str) -> Any:
    """Compares 64 floats into one word of bits. LLVM does not generate this from a plain loop."""

    @intrinsic
    def compare_word(_context: Any, a: Any, b: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, addresses: Any) -> Any:
            whole = ir.IntType(WORD)
            word = whole(0)
            # Eight at a time: 64 do not fit in the registers, and take 50% longer.
            for first in range(0, WORD, 8):
                left, right = (
                    _load(builder, builder.add(at, whole(8 * first)), ir.DoubleType(), 8) for at in addresses
                )
                octet = builder.bitcast(builder.fcmp_ordered(relation, left, right), ir.IntType(8))
                word = builder.or_(word, builder.shl(builder.zext(octet, whole), whole(first)))
            return word

        return types.uint64(types.int64, types.int64), generate

    return compare_word


_greater, _at_least, _equal = map(_word_comparer, (">", ">=", "=="))


@intrinsic
def _greater_codes(_context: Any, a: Any, b: Any) -> Any:
    """A word of `a >= b`, which is false for NaN, and a word of the pairs among those that tie.

    NaN has the lowest code, which becomes the highest when 1 is taken from it.
    """
    result = types.UniTuple(types.uint64, 2)

    def generate(context: Any, builder: Any, _: Any, addresses: Any) -> Any:
        left, right = (_load(builder, address, ir.IntType(16)) for address in addresses)
        at_least = builder.icmp_signed(">", left, builder.sub(right, right.type([1] * WORD)))
        tied = builder.and_(at_least, builder.icmp_signed("==", left, right))
        words = [builder.bitcast(flags, ir.IntType(WORD)) for flags in (at_least, tied)]
        return context.make_tuple(builder, result, words)

    return result(types.int64, types.int64), generate
