"""Listing the bars that follow a change of conditions, against NumPy."""

import numba
import numpy as np
import pytest

from wfo_dist.bits import packed
from wfo_dist.simulation.changes import find_flips, room_for_changes


@numba.njit
def listed(rows, opening, bars, changes):
    return find_flips(rows, len(rows), opening, bars, changes)


@pytest.mark.parametrize("bars", [1, 2, 64, 65, 4095, 4096, 4097, 9000])
def test_every_flip_is_listed_once_and_in_order(bars):
    rng = np.random.default_rng(bars)
    for chance in (0, 0.002, 0.1, 1):
        for conditions, opening in ((1, False), (3, True)):
            flips = rng.random((conditions, bars)) < chance
            expected = flips.any(axis=0)
            expected[0] |= opening
            changes = room_for_changes(bars)
            changes[:] = -1  # Whatever an earlier cell left there.
            count = listed(packed(flips.cumsum(axis=1) % 2 == 1), opening, bars, changes)
            assert changes[:count].tolist() == (np.flatnonzero(expected[:-1]) + 1).tolist()
