"""The kernel that runs a program of elementwise steps for a tile of cells, one block of bars at a time.

Operands are raw addresses, which `Sweep` keeps alive and of the right type and length.
"""

import numpy as np

from wfo_dist.arrays import Array, Ints
from wfo_dist.bits import WORD
from wfo_dist.jit import inline, kernel
from wfo_dist.strategies.tracing.addresses import bytes_at, floats_at
from wfo_dist.strategies.tracing.conditions import HOLD, NOT_EQUAL, combine, compare, hold, spread

BLOCK = 8192
LONGEST_BLOCK = BLOCK + WORD
NO_ADDRESS = -(1 << 62)

# To bytes. The steps that give bits come before these.
SPREAD, ADD_BYTES, SUBTRACT_BYTES, MULTIPLY_BYTES, SELECT_BYTES = range(HOLD + 1, HOLD + 6)
# To floats.
ADD, SUBTRACT, MULTIPLY, DIVIDE, ABSOLUTE, SELECT, WIDEN, FINISH = range(SELECT_BYTES + 1, SELECT_BYTES + 9)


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
    # Blocks are outermost, so that intermediate results, and operands that cells share, stay in cache.
    while start < bars:
        count = BLOCK if bars - start >= LONGEST_BLOCK else bars - start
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
                    compare(operation, out, (a, b), (program[line, 6], program[line, 7]), codes, count)
                elif operation < HOLD:
                    combine(operation, out, a, b, c, words)
                elif operation == HOLD:
                    held[cell, line] = hold(out, a, b, words, held[cell, line])
                elif operation == SPREAD:
                    spread(out, a, count)
                elif operation <= SELECT_BYTES:
                    _count(operation, bytes_at(out, count), bytes_at(a, count), bytes_at(b, count), c)
                else:
                    infinite += _calculate(operation, floats_at(out, count), a, b, c)
        start += count
    return infinite


@inline
def _count(operation: int, out: Array, a: Array, b: Array, third: int) -> None:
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
