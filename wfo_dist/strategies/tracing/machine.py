"""The kernel that runs a program of elementwise steps for a tile of cells, one block of bars at a time.

Operands are raw addresses, which `Sweep` keeps alive and of the right type and length.
"""

import numpy as np

from wfo_dist.arrays import Array, Ints
from wfo_dist.jit import inline, kernel
from wfo_dist.strategies.tracing.addresses import LANES, bytes_at, floats_at, greater_singles, words_at

BLOCK = 8192
NO_ADDRESS = -(1 << 62)

# Floats to bytes.
GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL = range(4)
# Bytes to bytes.
AND, OR, XOR, ADD_BYTES, SUBTRACT_BYTES, MULTIPLY_BYTES, SELECT_BYTES, HOLD = range(4, 12)
# To floats.
ADD, SUBTRACT, MULTIPLY, DIVIDE, ABSOLUTE, SELECT, WIDEN, FINISH = range(12, 20)

_EACH_BYTE = np.uint64(0x0101010101010101)


@kernel
def run_program(
    program: Ints, steps: Ints, shared: Ints, leaves: Ints, rows: Ints, stride: int, legs: int, bars: int
) -> int:
    """Write the targets of some cells, and return how many are infinite.

    An instruction is (operation, result slot, four operand slots). The slots are the legs' targets, then
    the leaves, then the rest. A slot starts at `shared[slot]`, plus `rows[cell] * stride` for a target or
    `leaves[cell]` for a leaf, and advances `steps[slot]` bytes a bar.
    """
    at = np.empty(len(shared), np.int64)
    held = np.zeros((len(rows), len(program)), np.uint8)
    infinite = 0
    # Blocks are outermost, so that intermediate results, and operands that cells share, stay in cache.
    for start in range(0, bars, BLOCK):
        count = min(BLOCK, bars - start)
        for cell in range(len(rows)):
            for slot in range(len(at)):
                at[slot] = shared[slot] + start * steps[slot]
            for leg in range(legs):
                at[leg] += rows[cell] * stride
            for leaf in range(leaves.shape[1]):
                at[legs + leaf] += leaves[cell, leaf]
            for line in range(len(program)):
                operation, out = program[line, 0], at[program[line, 1]]
                a, b, c = at[program[line, 2]], at[program[line, 3]], at[program[line, 4]]
                if operation <= GREATER_EQUAL and program[line, 5]:
                    _order(operation, out, a, b, c, at[program[line, 5]], count)
                elif operation <= NOT_EQUAL:
                    _compare(operation, out, a, b, count)
                elif operation == HOLD:
                    held[cell, line] = _hold(out, a, b, count, held[cell, line])
                elif operation < HOLD:
                    _combine(operation, bytes_at(out, count), bytes_at(a, count), bytes_at(b, count), c)
                else:
                    infinite += _calculate(operation, floats_at(out, count), a, b, c)
    return infinite


@inline
def _order(operation: int, out: int, a: int, b: int, rough_a: int, rough_b: int, count: int) -> None:
    """Rounding keeps order, so single precision settles all but ties, in half the memory traffic."""
    done = count - count % LANES if rough_a > 0 and rough_b > 0 else 0
    for bar in range(0, done, LANES):
        if greater_singles(out + bar, rough_a + 4 * bar, rough_b + 4 * bar):
            _compare(operation, out + bar, a + 8 * bar, b + 8 * bar, LANES)
    _compare(operation, out + done, a + 8 * done, b + 8 * done, count - done)


@inline
def _compare(operation: int, result: int, first: int, second: int, count: int) -> None:
    out, a, b = bytes_at(result, count), floats_at(first, count), floats_at(second, count)
    if operation == GREATER:
        for bar in range(count):
            out[bar] = a[bar] > b[bar]
    elif operation == GREATER_EQUAL:
        for bar in range(count):
            out[bar] = a[bar] >= b[bar]
    else:
        for bar in range(count):
            out[bar] = (a[bar] == b[bar]) == (operation == EQUAL)


@inline
def _combine(operation: int, out: Array, a: Array, b: Array, third: int) -> None:
    if operation == AND:
        for bar in range(len(out)):
            out[bar] = a[bar] & b[bar]
    elif operation == OR:
        for bar in range(len(out)):
            out[bar] = a[bar] | b[bar]
    elif operation == XOR:
        for bar in range(len(out)):
            out[bar] = a[bar] ^ b[bar]
    elif operation == ADD_BYTES:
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
def _hold(out: int, enter: int, leave: int, count: int, held: int) -> int:
    """Eight bars at a time: a position runs through the bars without an exit as a carry does through 0xFF."""
    words = count // 8
    results = words_at(out, words)
    entries, exits = words_at(enter, words), words_at(leave, words)
    carry = np.uint64(held)
    for word in range(words):
        staying = exits[word] ^ _EACH_BYTE
        opening = entries[word] & staying
        state = results[word] = opening | (staying & ~(staying * np.uint64(0xFF) + opening + carry))
        carry = state >> np.uint64(56)
    state_now = np.int64(carry)
    for bar in range(8 * words, count):
        state_now = (state_now | bytes_at(enter, count)[bar]) & (bytes_at(leave, count)[bar] ^ 1)
        bytes_at(out, count)[bar] = state_now
    return int(state_now)


@inline
def _calculate(operation: int, out: Array, first: int, second: int, third: int) -> int:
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
