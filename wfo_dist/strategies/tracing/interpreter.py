"""The kernel that runs a program of elementwise steps for a tile of cells, one segment of bars at a time.

Operands are raw addresses, which `TracedSweep` keeps alive and of the right type and length. Conditions are kept
as bits, 64 bars to a word.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, from_dtype, types
from numba.extending import intrinsic

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.bits import WORD
from wfo_dist.jit import inline, kernel, trailing_zeros

# The operations, by what they take and give. Floats to bits.
GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL = range(4)
# Bits to bits.
AND, OR, XOR, SELECT_BITS, HOLD, LAG = range(4, 10)
# To bytes.
SPREAD, ADD_BYTES, SUBTRACT_BYTES, MULTIPLY_BYTES, SELECT_BYTES = range(LAG + 1, LAG + 6)
# To floats.
ADD, SUBTRACT, MULTIPLY, DIVIDE, ABSOLUTE, SELECT, WIDEN, FINISH = range(SELECT_BYTES + 1, SELECT_BYTES + 9)

SEGMENT = 8192
LONGEST_SEGMENT = SEGMENT + WORD
NO_ADDRESS = -(1 << 62)
Sides = tuple[int, int]
_U = np.uint64
_LARGEST_CODE, _NAN_CODE = 32_000.0, -32_768.0
_CODED_AT_ONCE = 1024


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
    """The same as `array.ctypes.data`, in a fifth of the time."""
    return array.ctypes.data


@kernel
def run_program(
    program: Ints, steps: Ints, shared: Ints, leaves: Ints, rows: Ints, stride: int, legs: int, bars: int
) -> int:
    """Write the targets of some cells, and return how many are infinite. There are at least WORD bars.

    An instruction is (operation, result slot, four operand slots, whether each of the first and last is a series).
    The slots are the legs' targets, then the leaves, then the rest. A slot starts at `shared[slot]`, plus
    `rows[cell] * stride` for a target or `leaves[cell]` for a leaf, and advances `steps[slot]` bytes every WORD bars.
    """
    at = np.empty(len(shared), np.int64)
    held = np.zeros((len(rows), len(program)), np.uint64)
    infinite = start = 0
    # Segments are outermost, so that intermediate results, and operands that cells share, stay in cache.
    while start < bars:
        count = SEGMENT if bars - start >= LONGEST_SEGMENT else bars - start
        words = (count + WORD - 1) // WORD
        for cell in range(len(rows)):
            for slot in range(len(at)):
                at[slot] = shared[slot] + start // WORD * steps[slot]
            for leg in range(legs):
                at[leg] += rows[cell] * stride
            for leaf in range(leaves.shape[1]):
                at[legs + leaf] += leaves[cell, leaf]
            for line in range(len(program)):
                operation, out = program[line, 0], at[program[line, 1]]
                a, b, c = at[program[line, 2]], at[program[line, 3]], at[program[line, 4]]
                if operation <= NOT_EQUAL:
                    codes = (c if program[line, 4] else 0), at[program[line, 5]]
                    _compare(operation, out, (a, b), (program[line, 6], program[line, 7]), codes, count)
                elif operation < HOLD:
                    _bit_logic(operation, out, a, b, c, words)
                elif operation == HOLD:
                    held[cell, line] = _hold(out, a, b, words, held[cell, line])
                elif operation == LAG:
                    held[cell, line] = _lag(out, a, _U(bytes_at(b, 1)[0]), words, held[cell, line])
                elif operation == SPREAD:
                    _bits_to_bytes(out, a, count)
                elif operation <= SELECT_BYTES:
                    _byte_arithmetic(
                        operation, bytes_at(out, count), bytes_at(a, count), bytes_at(b, count), c
                    )
                else:
                    infinite += _float_arithmetic(operation, floats_at(out, count), a, b, c)
        start += count
    return infinite


@inline
def _byte_arithmetic(operation: int, out: Array, a: Array, b: Array, third: int) -> None:
    if operation == ADD_BYTES:
        for bar in range(len(out)):
            out[bar] = a[bar] + b[bar]
    elif operation == SUBTRACT_BYTES:
        for bar in range(len(out)):
            out[bar] = a[bar] - b[bar]
    elif operation == MULTIPLY_BYTES:
        for bar in range(len(out)):
            out[bar] = a[bar] * b[bar]
    else:
        c = bytes_at(third, len(out))
        for bar in range(len(out)):
            if_true, if_false = b[bar], c[bar]
            out[bar] = if_true if a[bar] else if_false


@inline
def _float_arithmetic(operation: int, out: Array, first: int, second: int, third: int) -> int:
    a, b, c = floats_at(first, len(out)), floats_at(second, len(out)), floats_at(third, len(out))
    flags = bytes_at(first, len(out))
    infinite = 0
    if operation == ADD:
        for bar in range(len(out)):
            out[bar] = a[bar] + b[bar]
    elif operation == SUBTRACT:
        for bar in range(len(out)):
            out[bar] = a[bar] - b[bar]
    elif operation == MULTIPLY:
        for bar in range(len(out)):
            out[bar] = a[bar] * b[bar]
    elif operation == DIVIDE:
        for bar in range(len(out)):
            out[bar] = a[bar] / b[bar]
    elif operation == ABSOLUTE:
        for bar in range(len(out)):
            out[bar] = abs(a[bar])
    elif operation == SELECT:
        for bar in range(len(out)):
            if_true, if_false = b[bar], c[bar]
            out[bar] = if_true if flags[bar] else if_false
    elif operation == WIDEN:
        for bar in range(len(out)):
            out[bar] = flags[bar]
    else:
        for bar in range(len(out)):
            value = a[bar]
            out[bar] = value if abs(value) > 0 else 0.0
            infinite += abs(value) == np.inf
    return infinite


def _load(builder: Any, address: Any, element: Any, count: int = WORD) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(element, count).as_pointer()), align=1)


def _word_comparer(relation: str) -> Any:
    """Compares 64 floats into one word of bits. LLVM does not generate this from a plain loop."""

    @intrinsic
    def compare(_context: Any, a: Any, b: Any) -> Any:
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

    return compare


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


@intrinsic
def _spread_word(_context: Any, out: Any, word: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        flags = builder.bitcast(values[1], ir.VectorType(ir.IntType(1), WORD))
        octets = builder.zext(flags, ir.VectorType(ir.IntType(8), WORD))
        builder.store(octets, builder.inttoptr(values[0], octets.type.as_pointer()), align=1)

    return types.void(types.int64, types.uint64), generate


@kernel
def encode(sources: Ints, moves: Ints, copies: Ints, sampled: Ints, bars: int) -> None:
    """Copy the sides of a comparison as 16-bit codes, which keep each bar's order but for some new ties.

    A source that never `moves` is a constant. The `sampled` ones set the scale.
    """
    middle, scale = np.empty(_CODED_AT_ONCE), np.empty(_CODED_AT_ONCE)
    for start in range(0, bars, _CODED_AT_ONCE):
        count = min(_CODED_AT_ONCE, bars - start)
        _fit_scales(sources, moves, sampled, start, middle[:count], scale[:count])
        for row in range(len(sources)):
            values = floats_at(sources[row] + 8 * start * moves[row], count)
            codes = codes_at(copies[row] + 2 * start, count)
            for bar in range(count):
                code = (values[bar] - middle[bar]) * scale[bar]
                code = -_LARGEST_CODE if code < -_LARGEST_CODE else code
                code = _LARGEST_CODE if code > _LARGEST_CODE else code
                codes[bar] = np.int32(code if code > _NAN_CODE else _NAN_CODE)


@inline
def _fit_scales(sources: Ints, moves: Ints, sampled: Ints, start: int, middle: Floats, scale: Floats) -> None:
    """Scale each bar's codes to its range in a few sources. Values outside it get equal codes, which is safe."""
    low, high = middle, scale
    low[:], high[:] = np.inf, -np.inf
    for row in sampled:
        values = floats_at(sources[row] + 8 * start * moves[row], len(low))
        for bar in range(len(low)):
            value, least, most = values[bar], low[bar], high[bar]
            low[bar], high[bar] = value if value < least else least, value if value > most else most
    for bar in range(len(low)):
        ratio = _LARGEST_CODE / (high[bar] - low[bar])
        usable = (ratio > 0) & (ratio < np.inf)
        middle[bar], scale[bar] = low[bar] / 2 + high[bar] / 2 if usable else 0.0, ratio if usable else 1.0


@inline
def _compare(operation: int, result: int, sides: Sides, moves: Sides, codes: Sides, count: int) -> None:
    """Compares the 16-bit codes if there are any, and reads the floats only where two tie."""
    whole = count // WORD
    out = words_at(result, whole + 1)
    if codes[0] > 0:
        for word in range(whole):
            out[word], tied = _greater_codes(codes[0] + 2 * WORD * word, codes[1] + 2 * WORD * word)
            if not tied:
                continue
            if tied & (tied - _U(1)):
                out[word] = _compare_word(operation, sides, moves, WORD * word)
            else:  # The floats are seldom in the cache, so one pair comes much sooner than a word's.
                bar = WORD * word + np.int64(trailing_zeros(tied))
                a = floats_at(sides[0] + 8 * bar * moves[0], 1)[0]
                b = floats_at(sides[1] + 8 * bar * moves[1], 1)[0]
                out[word] ^= tied * _U((a < b) | ((a == b) & (operation == GREATER)))
    else:
        for word in range(whole):
            out[word] = _compare_word(operation, sides, moves, WORD * word)
    if count % WORD:  # Compare the last 64 bars, and drop those already done.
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
def _bit_logic(operation: int, result: int, first: int, second: int, third: int, words: int) -> None:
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
def _hold(result: int, enter: int, leave: int, words: int, held: Any) -> Any:
    """The `hold` indicator on bits. Adding an entry's bit carries it through the following bars without an exit."""
    out, entries, exits = words_at(result, words), words_at(enter, words), words_at(leave, words)
    for word in range(words):
        staying = ~exits[word]
        opening = entries[word] & staying
        state = out[word] = opening | (staying & ~(staying + opening + held))
        held = state >> _U(WORD - 1)
    return held


@inline
def _lag(result: int, source: int, back: Any, words: int, earlier: Any) -> Any:
    """The `lag` indicator on bits, by fewer than WORD bars. `earlier` is the word before the first."""
    out, flags = words_at(result, words), words_at(source, words)
    for word in range(words):
        out[word], earlier = (flags[word] << back) | (earlier >> (_U(WORD) - back)), flags[word]
    return earlier


@inline
def _bits_to_bytes(result: int, source: int, count: int) -> None:
    whole = count // WORD
    words, out = words_at(source, whole + 1), bytes_at(result, count)
    for word in range(whole):
        _spread_word(result + WORD * word, words[word])
    for bar in range(_U(count % WORD)):
        out[_U(WORD * whole) + bar] = (words[whole] >> bar) & _U(1)
