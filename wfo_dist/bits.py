"""Conditions packed 64 bars to a word, the earliest bar in the lowest bit. Bits past the last bar mean nothing."""

import numpy as np

from wfo_dist.arrays import Array, Words

WORD = 64


def words_for(bars: int) -> int:
    return -(-bars // WORD)


def packed(flags: Array) -> Words:
    """Along the last axis."""
    octets = np.packbits(flags, axis=-1, bitorder="little")
    words = np.zeros((*flags.shape[:-1], words_for(flags.shape[-1])), np.uint64)
    words.view(np.uint8)[..., : octets.shape[-1]] = octets
    return words


def unpacked(tile: Array, bars: int) -> Array:
    """Packed targets as a byte for each bar. Any others are left as they are."""
    if tile.dtype != np.uint64:
        return tile
    return np.unpackbits(tile.view(np.uint8), axis=-1, count=bars, bitorder="little")
