"""The drawdowns that the same trades could have given in another order, or in another mix."""

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.jit import kernel

_DRAWN_AT_ONCE = 1 << 18


def resampled_drawdowns(returns: Floats, exits: Ints, resamples: int = 1000, seed: int = 0) -> Floats:
    """The largest drawdown of each of some histories that are drawn from the real one's trades, with replacement.

    The returns are cut after each of the sessions `exits`. A piece keeps its own path, so a loss that a trade
    recovered before it closed still counts, and so do trades that lost together. Assumes independent pieces.
    """
    pieces = trade_pieces(returns, exits)
    random, drawdowns = np.random.default_rng(seed % 2**64), np.empty(resamples)
    step = max(_DRAWN_AT_ONCE // len(pieces), 1)
    for first in range(0, resamples, step):
        own = drawdowns[first : first + step]
        join_pieces(pieces, random.integers(len(pieces), size=(len(own), len(pieces)), dtype=np.uint32), own)
    return drawdowns


def trade_pieces(returns: Floats, exits: Ints) -> Floats:
    """A row for each piece, whose equity starts at 1: its end, peak, trough and lowest ratio to its peak so far."""
    ends = np.zeros(len(returns), bool)
    ends[exits] = ends[-1] = True
    pieces = np.empty((np.count_nonzero(ends), 4))
    _describe_pieces(np.maximum(1 + returns, 0.0), ends, pieces)
    return pieces


@kernel
def _describe_pieces(growth: Floats, ends: Array, pieces: Floats) -> None:
    piece, equity, peak, trough, kept = 0, 1.0, 1.0, 1.0, 1.0
    for session in range(len(growth)):
        equity *= growth[session]
        peak, trough = max(peak, equity), min(trough, equity)
        kept = min(kept, equity / peak)
        if ends[session]:
            pieces[piece, 0], pieces[piece, 1], pieces[piece, 2], pieces[piece, 3] = (
                equity,
                peak,
                trough,
                kept,
            )
            piece, equity, peak, trough, kept = piece + 1, 1.0, 1.0, 1.0, 1.0


@kernel
def join_pieces(pieces: Floats, orders: Array, drawdowns: Floats) -> None:
    """The largest drawdown of the pieces in each row's order."""
    for row in range(len(orders)):
        of_peak = kept = 1.0
        for step in range(orders.shape[1]):
            piece = orders[row, step]
            kept = min(kept, min(pieces[piece, 3], of_peak * pieces[piece, 2]))
            of_peak = min(of_peak * pieces[piece, 0], pieces[piece, 0] / pieces[piece, 1])
        drawdowns[row] = 1 - kept
