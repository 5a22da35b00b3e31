"""The kernel that runs a program of elementwise steps for a tile of cells, one segment of bars at a time.

Operands are raw addresses, which `TracedSweep` keeps alive and of the right type and length. Conditions are kept
as bits, 64 bars to a word.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wfo_dist.arrays import Array, Ints
from wfo_dist.bits import WORD
from wfo_dist.jit import inline, kernel
from wfo_dist.strategies.tracing.addresses import bytes_at, floats_at, words_at
from wfo_dist.strategies.tracing.comparisons import NOT_EQUAL, compare

# The operations, by what they take and give. The comparisons, from floats to bits, come first.
# Bits to bits.
AND, OR, XOR, SELECT_BITS, HOLD, LAG = range(NOT_EQUAL + 1, NOT_EQUAL + 7)
# To bytes.
SPREAD, ADD_BYTES, SUBTRACT_BYTES, MULTIPLY_BYTES, SELECT_BYTES = range(LAG + 1, LAG + 6)
# To floats.
ADD, SUBTRACT, MULTIPLY, DIVIDE, ABSOLUTE, SELECT, WIDEN, FINISH = range(SELECT_BYTES + 1, SELECT_BYTES + 9)

SEGMENT = 8192
LONGEST_SEGMENT = SEGMENT + WORD
NO_ADDRESS = -(1 << 62)
_U = np.uint64


@kernel
def run_program(
    program: Ints,
    steps: Ints,
    shared: Ints,
    leaves: Ints,
    unstored: int,
    scratch: int,
    rows: Ints,
    stride: int,
    legs: int,
    bars: int,
) -> int:
    """Write the targets of some cells, and return how many are infinite. There are at least WORD bars.

    An instruction is (operation, result slot, four operand slots, whether each of the first and last is a series).
    The slots are the legs' targets, then the leaves, then the rest. A slot starts at `shared[slot]`, plus
    `rows[cell] * stride` for a target or `leaves[cell]` for a leaf, and advances `steps[slot]` bytes every WORD bars.
    A leaf that is only compared may be `unstored`, as `addresses.py` describes.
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
                    moves = program[line, 6], program[line, 7]
                    compare(operation, out, (a, b), moves, codes, count, unstored, scratch)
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


@intrinsic
def _spread_word(_context: Any, out: Any, word: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        flags = builder.bitcast(values[1], ir.VectorType(ir.IntType(1), WORD))
        octets = builder.zext(flags, ir.VectorType(ir.IntType(8), WORD))
        builder.store(octets, builder.inttoptr(values[0], octets.type.as_pointer()), align=1)

    return types.void(types.int64, types.uint64), generate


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
