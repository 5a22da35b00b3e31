"""Fold scores from an equity curve, one tuned loop per objective. The peers and the loops share them.

Folds are rolling, and training is a whole number of test lengths, so windows are runs of equal blocks.
`equity[t]` is the equity at the close of session `t`.
"""

import numba
import numpy as np

from wfo_dist.arrays import Floats

WARMUP, TRAIN, TEST, YEAR = 200, 756, 126, 252
BLOCKS = TRAIN // TEST
PART = TEST // 3  # Short enough that a product of running products stays in range.

tuned = numba.njit(error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
# Without NaN to respect, a running minimum is one instruction.
finite = numba.njit(error_model="numpy", fastmath=True)


def fold_count(sessions: int) -> int:
    return -((WARMUP + TRAIN - sessions) // TEST)


@tuned
def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator >= 1e-12 else np.nan


@tuned
def _block(equity: Floats, number: int, length: int) -> Floats:
    """The equity before the block's first session, then after each of `length` sessions."""
    start = WARMUP + number * TEST
    return equity[start - 1 : start + length]


@tuned
def _moments(equity: Floats, folds: int, ceiling: float) -> Floats:
    """Running totals, by block, of returns and of the squares of returns capped at `ceiling`."""
    totals = np.zeros((folds + BLOCKS, 2))
    for number in range(folds + BLOCKS - 1):
        block = _block(equity, number, TEST)
        total = squares = 0.0
        for t in range(TEST):
            change = block[t + 1] / block[t] - 1
            capped = change if change < ceiling else ceiling
            total += change
            squares += capped * capped
        totals[number + 1, 0] = totals[number, 0] + total
        totals[number + 1, 1] = totals[number, 1] + squares
    return totals


@tuned
def sharpe_of(total: float, squares: float, sessions: float) -> float:
    mean = total / sessions
    return _ratio(mean * np.sqrt(YEAR), np.sqrt((squares - total * mean) / (sessions - 1)))


@tuned
def sharpe(equity: Floats, scores: Floats) -> None:
    totals = _moments(equity, len(scores), np.inf)
    for fold in range(len(scores)):
        total, squares = (
            totals[fold + BLOCKS, 0] - totals[fold, 0],
            totals[fold + BLOCKS, 1] - totals[fold, 1],
        )
        scores[fold] = sharpe_of(total, squares, TRAIN)


@tuned
def sortino(equity: Floats, scores: Floats) -> None:
    totals = _moments(equity, len(scores), 0.0)
    for fold in range(len(scores)):
        mean = (totals[fold + BLOCKS, 0] - totals[fold, 0]) / TRAIN
        downside = np.sqrt((totals[fold + BLOCKS, 1] - totals[fold, 1]) / TRAIN)
        scores[fold] = _ratio(mean * np.sqrt(YEAR), downside)


@tuned
def _growth(equity: Floats, fold: int) -> float:
    window = _block(equity, fold, TRAIN)
    return window[TRAIN] / window[0]


@tuned
def total_return(equity: Floats, scores: Floats) -> None:
    for fold in range(len(scores)):
        scores[fold] = _growth(equity, fold) - 1


@finite
def _largest_depths(equity: Floats, depths: Floats) -> None:
    blocks = np.empty((len(depths) + BLOCKS - 1, 3))
    for number in range(len(blocks)):
        block = _block(equity, number, TEST)
        peak, trough, kept = block[0], block[0], 1.0
        for t in range(TEST):
            peak, trough = max(peak, block[t + 1]), min(trough, block[t + 1])
            kept = min(kept, block[t + 1] / peak)
        blocks[number, 0], blocks[number, 1], blocks[number, 2] = peak, trough, kept
    for fold in range(len(depths)):
        peak, kept = blocks[fold, 0], blocks[fold, 2]
        for number in range(fold + 1, fold + BLOCKS):
            kept = min(kept, blocks[number, 2], blocks[number, 1] / peak)
            peak = max(peak, blocks[number, 0])
        depths[fold] = 1 - kept


@tuned
def calmar(equity: Floats, scores: Floats) -> None:
    _largest_depths(equity, scores)
    for fold in range(len(scores)):
        scores[fold] = _ratio(_growth(equity, fold) ** (YEAR / TRAIN) - 1, scores[fold])


@finite
def _mean_depths(equity: Floats, depths: Floats) -> None:
    # Within a block, a window's peak is the larger of the block's own and the one it brought in.
    inverse_peaks = np.empty(TEST)
    brought = np.full(len(depths), 1e300)
    depths[:] = 1
    for number in range(len(depths) + BLOCKS - 1):
        block = _block(equity, number, TEST)
        peak = block[0]
        for t in range(TEST):
            peak = max(peak, block[t + 1])
            inverse_peaks[t] = peak
        for t in range(TEST):
            inverse_peaks[t] = 1 / inverse_peaks[t]
        for fold in range(max(0, number - BLOCKS + 1), min(number + 1, len(depths))):
            kept, earlier = 0.0, brought[fold]
            for t in range(TEST):
                kept += block[t + 1] * min(earlier, inverse_peaks[t])
            depths[fold] -= kept / TRAIN
            brought[fold] = min(earlier, inverse_peaks[TEST - 1])


@tuned
def return_over_avg_drawdown(equity: Floats, scores: Floats) -> None:
    _mean_depths(equity, scores)
    for fold in range(len(scores)):
        scores[fold] = _ratio(_growth(equity, fold) ** (YEAR / TRAIN) - 1, scores[fold])


@numba.njit(error_model="numpy")  # Reassociating these products made it twice as slow.
def robust_mar(equity: Floats, scores: Floats) -> None:
    # A sum of logs is the log of a product, and a weighted one that of a product of running products.
    blocks = np.empty((len(scores) + BLOCKS - 1, 2))
    for number in range(len(blocks)):
        block = _block(equity, number, TEST)
        logs = falling = 0.0
        for part in range(0, TEST, PART):
            scale, product, products = 1 / block[part], 1.0, 1.0
            for t in range(PART):
                product *= block[part + t + 1] * scale
                products *= product
            base = np.log(block[part])
            falling += PART * logs + np.log(products) + PART * (PART + 1) / 2 * base
            logs += np.log(product) + PART * base
        blocks[number, 0], blocks[number, 1] = logs, TEST * logs - falling
    _largest_depths(equity, scores)
    for fold in range(len(scores)):
        moment = 0.0
        for number in range(BLOCKS):
            moment += blocks[fold + number, 1] + (number * TEST - (TRAIN - 1) / 2) * blocks[fold + number, 0]
        slope = moment / (TRAIN * (TRAIN * TRAIN - 1) / 12)
        scores[fold] = _ratio(np.exp(YEAR * slope) - 1, scores[fold])


OBJECTIVES = {
    objective.__name__: objective
    for objective in (sharpe, sortino, total_return, calmar, return_over_avg_drawdown, robust_mar)
}
