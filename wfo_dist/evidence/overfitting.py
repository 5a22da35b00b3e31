"""Whether the best cell of a sweep stays good on sessions that it was not chosen on."""

import math
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from wfo_dist.arrays import CACHE_LINE, Array, Floats, Ints, aligned
from wfo_dist.evidence.sharpe import SMALLEST_DENOMINATOR, sharpe_from_sums
from wfo_dist.jit import inline, kernel, tuple_setitem

BLOCKS = 10
# Bins are closed on the right, so those up to 0 add up to the PBO. The outer two take all beyond them.
LOGIT_EDGES = tuple(range(-6, 7))
_UNDEFINED = np.int32(-(2**31))
_FLAT = np.float32(SMALLEST_DENOMINATOR**2)


def probability_of_overfitting(excess: Floats, blocks: int = BLOCKS) -> float:
    """The share of `cscv_logits` at or below 0, for a row per session and a column per candidate.

    Without an edge it averages one half, but a single estimate often lies a quarter either side.
    """
    parts = np.array_split(excess, blocks)
    sums = np.array([part.sum(axis=0) for part in parts])
    logits = cscv_logits(sums, np.array([np.square(part).sum(axis=0) for part in parts]))
    return float((logits <= 0).mean()) if len(logits) else math.nan


def cscv_logits(sums: Floats, squares: Floats) -> Floats:
    """Combinatorially symmetric cross-validation, from each block's sums of excess returns and of squares.

    For every way to train on half of the blocks, take the cell with the highest Sharpe ratio there, and its
    rank among the N cells on the other half (1 is worst; ties share their mean rank):

        logit = ln(w / (1 - w)),  w = rank / (N + 1)

    Cells that are ruined or never trade are left out. One that is flat in a half cannot win there, and ranks
    as a ratio of 0. Assumes that blocks are exchangeable. Bailey, Borwein, López de Prado and Zhu (2015),
    "The probability of backtest overfitting".
    """
    usable = np.isfinite(sums.sum(axis=0)) & (squares.sum(axis=0) > SMALLEST_DENOMINATOR**2)
    if not usable.all():
        sums, squares = sums[:, usable], squares[:, usable]
    if (cells := sums.shape[1]) < 2:
        return np.empty(0)
    halves = _halves(len(sums))
    # Whole cache lines for each block. The cells that fill the last are flat, and are not ranked.
    width = cells + -cells % (CACHE_LINE // 4)
    single, order = aligned((2, len(sums), width), np.float32), aligned((2, width), np.int32)
    single[0, :, :cells], single[1, :, :cells], ranks = sums, squares, np.empty((len(halves), 2))
    _rank_winners(single[0], single[1], halves, (0,) * halves.shape[2], order, cells, ranks)
    found = ranks[ranks > 0]
    return np.log(found / (cells + 1 - found))


def summarise_sweep(counts: Ints, sums: Floats, squares: Floats) -> dict[str, Any]:
    """What is kept of one subject's sweep. `counts` has each block's sessions; NaN sums mark a ruin.

    Sharpe ratios are per session, over all the blocks, and `cells` counts those that have one.
    """
    sessions = int(counts.sum())
    sharpes = sharpe_from_sums(sessions, sums.sum(axis=0, dtype=float), squares.sum(axis=0, dtype=float))
    rows = np.flatnonzero(np.isfinite(sharpes))
    summary: dict[str, Any] = dict.fromkeys(
        ("best_sharpe", "best_row", "mean_sharpe", "sharpe_variance", "pbo")
    )
    logits = cscv_logits(sums, squares) if len(rows) > 1 and counts.all() else np.empty(0)
    if len(rows):
        defined = sharpes[rows]
        summary |= {"best_sharpe": float(defined.max()), "best_row": int(rows[defined.argmax()])}
        summary |= {"mean_sharpe": float(defined.mean()), "sharpe_variance": float(defined.var())}
    if len(logits):
        summary["pbo"] = float((logits <= 0).mean())
    histogram = np.bincount(np.searchsorted(LOGIT_EDGES[1:-1], logits), minlength=len(LOGIT_EDGES) - 1)
    return summary | {"sessions": sessions, "cells": len(rows), "logit_counts": histogram.tolist()}


def walk_forward_efficiency(in_sample: Floats, out_of_sample: Floats) -> float:
    """The folds' mean out-of-sample return over their mean in-sample return, both per session.

    Undefined unless the in-sample return is positive. Pardo (2008), "The evaluation and optimization of
    trading strategies".
    """
    if not len(in_sample) or not in_sample.mean() >= SMALLEST_DENOMINATOR:
        return math.nan
    return float(out_of_sample.mean() / in_sample.mean())


@cache
def _halves(blocks: int) -> Ints:
    """Each way to part the blocks in two, once: `[way, side, member]`."""
    if blocks % 2 or not 2 <= blocks <= 20:
        raise ValueError(f"CSCV needs an even number of blocks from 2 to 20, not {blocks}.")
    sides = list(combinations(range(blocks), blocks // 2))
    return np.array(list(zip(sides, reversed(sides), strict=True))[: len(sides) // 2], np.int64)


@kernel
def _rank_winners(
    sums: Array,
    squares: Array,
    halves: Ints,
    blocks: tuple[int, ...],
    order: Array,
    cells: int,
    ranks: Floats,
) -> None:
    """Over equal sessions, `sum * |sum| / squares` orders cells as the Sharpe ratio does, without a root.

    It is compared as an integer, because the maximum of integers vectorises and that of floats does not.
    `blocks` holds a half: a tuple's length is known when compiling, so the sum over blocks unrolls.
    """
    for way in range(len(halves)):
        for side in range(2):
            for member in range(len(blocks)):
                blocks = tuple_setitem(blocks, member, halves[way, side, member])
            keys = order[side]
            for cell in range(len(keys)):
                total = spread = np.float32(0)
                for member in range(len(blocks)):
                    total += sums[np.uint64(blocks[member]), cell]
                    spread += squares[np.uint64(blocks[member]), cell]
                size = np.float32(total * total / spread).view(np.int32)
                signed = size if total > 0 else np.int32(-size)
                keys[cell] = signed if spread > _FLAT else _UNDEFINED
        for side in range(2):
            ranks[way, side] = _rank_of_winner(order[side, :cells], order[1 - side, :cells])


@inline
def _rank_of_winner(trained: Array, tested: Array) -> float:
    """The tested rank of the first cell with the highest trained key, or 0 if no cell has one."""
    highest, cells = _UNDEFINED, np.int32(len(trained))
    for cell in range(len(trained)):
        highest = max(highest, trained[cell])
    if highest == _UNDEFINED:
        return 0.0
    winner = cells
    for cell in range(len(trained)):
        winner = min(winner, np.int32(cell) if trained[cell] == highest else cells)
    own = np.int32(0) if tested[winner] == _UNDEFINED else tested[winner]
    twice_below = np.int32(0)
    for cell in range(len(tested)):
        other = np.int32(0) if tested[cell] == _UNDEFINED else tested[cell]
        twice_below = np.int32(twice_below + np.int32(other < own) + np.int32(other <= own))
    return (twice_below + 1) / 2
