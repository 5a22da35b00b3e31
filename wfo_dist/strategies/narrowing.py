"""Stores the targets of a plain call in a tile, as bits or bytes where they fit. NaN is flat."""

import numpy as np

from wfo_dist.arrays import Array, Floats, Words
from wfo_dist.bits import WORD
from wfo_dist.jit import inline, kernel

_BOOL, _SMALL, _WHOLE, _FLOAT = map(np.dtype, (bool, np.int8, np.int64, np.float64))
_U = np.uint64


def store_small(rows: Array, tile: Array, cell: int) -> int:
    """Store a cell's targets as bytes, and give all the bits that they use. -1 unless they are small whole numbers.

    A loop mostly gives its 0s and 1s as floats, and sweeps have a shortcut for them only once that is known.
    """
    if rows.dtype == _BOOL:
        tile[cell] = rows.view(_SMALL)
        return 1
    return _write_small(_for_kernel(rows), tile, cell)


def store_bits(rows: Array, tile: Words, cell: int) -> bool:
    """Store one leg's targets as bits, and say whether they are all long or flat."""
    if rows.dtype == _BOOL:
        octets = np.packbits(rows, bitorder="little")
        tile[cell, 0].view(np.uint8)[: len(octets)] = octets
        return True
    return _write_bits(_for_kernel(rows), tile, cell)


def _for_kernel(rows: Array) -> Array:
    """Another type, or a read-only array, would compile a kernel again."""
    is_usual = rows.ndim == 1 and rows.flags.carray and rows.dtype in (_FLOAT, _WHOLE)
    return rows if is_usual else rows.astype(_FLOAT).ravel()


@inline
def _is_held(target: float) -> bool:
    """Not by `abs`, which leaves negative the whole number that NaN is cast to."""
    return (target > 0) | (target < 0)


@kernel
def _write_bits(targets: Array, tile: Words, cell: int) -> bool:
    others, whole = _U(0), len(targets) // WORD
    for word in range(whole):  # Of a fixed length, so that it vectorises.
        ones = held = _U(0)
        for bit in range(WORD):
            value = targets[_U(word * WORD + bit)]
            ones, held = ones | _U(value == 1) << _U(bit), held | _U(_is_held(value)) << _U(bit)
        tile[cell, 0, word], others = ones, others | ones ^ held
    if whole < tile.shape[2]:
        ones = _U(0)
        for bar in range(whole * WORD, len(targets)):
            ones |= _U(targets[bar] == 1) << _U(bar % WORD)
            others |= _U(targets[bar] != 1 and _is_held(targets[bar]))
        tile[cell, 0, whole] = ones
    return bool(others == 0)


@kernel
def _write_small(targets: Array, tile: Array, cell: int) -> int:
    small = tile[cell].reshape(-1)
    misfits = bits = np.int32(0)
    for bar in range(len(targets)):
        value = targets[bar]
        whole = np.int32(value if abs(value) <= 127 else 0)
        small[bar], bits = whole, np.int32(bits | whole)
        misfits = np.int32(misfits | ((whole != value) & (value == value)))
    return -1 if misfits else int(bits) & 0xFF


@kernel
def zero_missing(targets: Floats) -> int:
    """Turn NaN and -0.0 into 0, and count the infinities."""
    infinite = 0
    for bar in range(len(targets)):
        value = targets[bar]
        targets[bar] = value if abs(value) > 0 else 0.0
        infinite += abs(value) == np.inf
    return infinite
