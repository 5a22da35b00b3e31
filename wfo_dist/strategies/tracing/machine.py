"""The kernel that runs a program of elementwise steps for a tile of cells, one block of bars at a time.

Operands are raw addresses, which `Sweep` keeps alive and of the right type and length.
"""

from typing import Any

import numpy as np
from numba import carray, from_dtype, types
from numba.extending import intrinsic

from wfo_dist.arrays import Array, Ints
from wfo_dist.jit import inline, kernel

BLOCK = 1024

# Floats to bytes.
GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL = range(4)
# Bytes to bytes.
AND, OR, XOR, ADD_BYTES, SUBTRACT_BYTES, MULTIPLY_BYTES, SELECT_BYTES, HOLD = range(4, 12)
# To floats.
ADD, SUBTRACT, MULTIPLY, DIVIDE, ABSOLUTE, SELECT, WIDEN, FINISH = range(12, 20)

_EACH_BYTE = np.uint64(0x0101010101010101)


@kernel
def run_program(
    program: Ints, steps: Ints, shared: Ints, leaves: Ints, rows: Ints, row_bytes: int, legs: int, bars: int
) -> int:
    """Write the targets of some cells, and return how many are infinite.

    An instruction is (operation, result slot, three operand slots). The slots are the legs' targets, then
    the leaves, then the rest. A slot starts at `shared[slot]`, plus `rows[cell] * row_bytes` for a target or
    `leaves[cell]` for a leaf, and advances `steps[slot]` bytes a bar.
    """
    at = np.empty(len(shared), np.int64)
    held = np.zeros((len(rows), len(program)), np.uint8)
    infinite = 0
    # Blocks are outermost, so that an operand which neighbouring cells share stays in the L1 cache.
    for start in range(0, bars, BLOCK):
        count = min(BLOCK, bars - start)
        for cell in range(len(rows)):
            for slot in range(len(at)):
                at[slot] = shared[slot] + start * steps[slot]
            for leg in range(legs):
                at[leg] += rows[cell] * row_bytes
            for leaf in range(leaves.shape[1]):
                at[legs + leaf] += leaves[cell, leaf]
            for line in range(len(program)):
                operation, out = program[line, 0], at[program[line, 1]]
                a, b, c = at[program[line, 2]], at[program[line, 3]], at[program[line, 4]]
                if operation <= NOT_EQUAL:
                    _compare(operation, _bytes(out, count), _floats(a, count), _floats(b, count))
                elif operation == HOLD:
                    held[cell, line] = _hold(out, a, b, count, held[cell, line])
                elif operation < HOLD:
                    _combine(operation, _bytes(out, count), _bytes(a, count), _bytes(b, count), c)
                else:
                    infinite += _calculate(operation, _floats(out, count), a, b, c)
    return infinite


def _pointer_to(dtype: type) -> Any:
    pointer = types.CPointer(from_dtype(np.dtype(dtype)))

    @intrinsic
    def cast(_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(pointer))

        return pointer(types.int64), generate

    return cast


_float_pointer, _byte_pointer, _word_pointer = map(_pointer_to, (np.float64, np.int8, np.uint64))


@inline
def _floats(address: int, count: int) -> Array:
    return carray(_float_pointer(address), count)


@inline
def _bytes(address: int, count: int) -> Array:
    return carray(_byte_pointer(address), count)


@inline
def _compare(operation: int, out: Array, a: Array, b: Array) -> None:
    if operation == GREATER:
        for bar in range(len(out)):
            out[bar] = a[bar] > b[bar]
    elif operation == GREATER_EQUAL:
        for bar in range(len(out)):
            out[bar] = a[bar] >= b[bar]
    else:
        for bar in range(len(out)):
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
        c = _bytes(third, len(out))
        for bar in range(len(out)):
            if_true, if_false = b[bar], c[bar]
            out[bar] = if_true if a[bar] else if_false


@inline
def _hold(out: int, enter: int, leave: int, count: int, held: int) -> int:
    """Eight bars at a time: a position runs through the bars without an exit as a carry does through 0xFF."""
    words = count // 8
    results = carray(_word_pointer(out), words)
    entries, exits = carray(_word_pointer(enter), words), carray(_word_pointer(leave), words)
    carry = np.uint64(held)
    for word in range(words):
        staying = exits[word] ^ _EACH_BYTE
        opening = entries[word] & staying
        state = results[word] = opening | (staying & ~(staying * np.uint64(0xFF) + opening + carry))
        carry = state >> np.uint64(56)
    state_now = np.int64(carry)
    for bar in range(8 * words, count):
        state_now = (state_now | _bytes(enter, count)[bar]) & (_bytes(leave, count)[bar] ^ 1)
        _bytes(out, count)[bar] = state_now
    return int(state_now)


@inline
def _calculate(operation: int, out: Array, first: int, second: int, third: int) -> int:
    a, b, c = _floats(first, len(out)), _floats(second, len(out)), _floats(third, len(out))
    flags = _bytes(first, len(out))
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
