"""What earlier looks at results cost a study: how many they are worth, and what picking from them gains.

A score is a standard normal statistic, such as a mean over its standard error.
"""

import math

import numpy as np

from wfo_dist.arrays import Array, Days, Floats
from wfo_dist.evidence.sharpe import NORMAL, SMALLEST_DENOMINATOR, expected_maximum
from wfo_dist.hashing import scramble

FIRST_LOOK = 0.02  # The chance of a false pass that a study has when it stands alone
_LATER_LOOKS = 0.0085  # It keeps that chance under 5% over a whole line of research, however long.
# Ledgers hold sketches, so neither this size nor the signs can change. It is prime, to use every weekday.
_SKETCH_SIZE = 251
_DRAWS, _FEWEST_DRAWS, _PRODUCTS = 2048, 512, 2**22


def tail(score: float) -> float:
    """The chance that a standard normal draw is higher."""
    return math.erfc(score / math.sqrt(2)) / 2


def sketch(sessions: Days, returns: Floats) -> Array:
    """A few bytes for a series. The cosine between two sketches estimates the correlation of their means.

    Each centred return is added, with a sign, to one of 251 sums. Its date alone decides both, so series of
    any periods can be compared. The error is about `(1 - rho^2) / sqrt(251)`: least for near-copies, where it
    matters. This is the count sketch of Charikar, Chen and Farach-Colton (2002).
    """
    days = sessions.astype("M8[D]").astype(np.int64)
    signs = 1.0 - 2.0 * (scramble(days.view(np.uint64)) >> np.uint64(63))
    sums = np.bincount(days % _SKETCH_SIZE, signs * (returns - returns.mean()), _SKETCH_SIZE)
    largest = np.abs(sums).max()
    return np.rint(sums * (127 / largest if largest >= SMALLEST_DENOMINATOR else 0)).astype(np.int8)


def effective_looks(vectors: Array, score: float) -> float:
    """How many independent looks the rows are worth: `P(highest Z >= score) / P(one Z >= score)`.

    The `Z` are normal, and correlated as the cosines between the rows. The numerator is the p-value of White's
    reality check. Each draw makes one `Z` exceed the score, and counts the `S` that then do; the ratio
    is `rows * mean(1 / S)`. Owen, Maximov and Chertkov (2019), "Importance sampling the union of rare events".
    Rows of zeros are ignored.
    """
    units = vectors[vectors.any(axis=1)].astype(np.float32)
    if (count := len(units)) < 2:
        return float(count)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    if count < units.shape[1]:  # The same cosines in fewer dimensions
        units = np.linalg.qr(units.T).R.T
    draws, rng = min(_DRAWS, max(_FEWEST_DRAWS, _PRODUCTS // count)), np.random.default_rng(0)
    evenly = (np.arange(draws) + 0.5) / draws
    made = units[(evenly * count).astype(int)]
    heights = np.array([-NORMAL.inv_cdf(share) for share in (evenly * tail(score)).tolist()], np.float32)
    points = rng.standard_normal(made.shape, np.float32)
    points += made * (rng.permutation(heights) - (points * made).sum(axis=1))[:, None]
    exceeding = np.count_nonzero(points @ units.T >= score, axis=1)
    return max(1.0, count * float(np.mean(1 / np.maximum(exceeding, 1))))


def chance_by_luck(score: float, looks: float = 1) -> float:
    """That the highest of so many independent scores reaches this one: Šidák's `1 - Phi(score)^looks`."""
    one = tail(score)
    return 1.0 if one == 1 else -math.expm1(looks * math.log1p(-one))


def allowed_chance(looks: float) -> float:
    """The most that `chance_by_luck` may be in a pass: `min(1 - 0.98^looks, 0.0085 / ln(looks)^2)`.

    Research stops at the first pass, so every look is another chance of a false one. Look `n` is allowed
    `allowed_chance(n) / n` of its own. That is 2% up to 1.66 looks, so near-copies are free, and all the looks
    after those share the rest of 5%: `0.02 * 1.66 + 0.0085 / ln 1.66`. This is alpha spending for an endless
    stream of tests, as in the R package onlineFDR, with a schedule of our own.
    """
    as_alone = 1 - (1 - FIRST_LOOK) ** looks
    return min(as_alone, _LATER_LOOKS / math.log(looks) ** 2) if looks > 1 else FIRST_LOOK


def needed_score(looks: float) -> float:
    """The lowest that passes."""
    return -NORMAL.inv_cdf(-math.expm1(math.log1p(-allowed_chance(looks)) / looks))


def mean_of_best(kept: float, count: float) -> float:
    """Roughly the expected mean of the `kept` highest of `count` independent standard normal draws.

    It is the mean of the normal's tail beyond the cut, less the bias of a finite sample to second order.
    """
    if kept >= count:
        return 0.0
    if 2 * kept > count:  # All of them add up to nothing.
        return mean_of_best(count - kept, count) * (count - kept) / kept
    if kept <= 1:
        return expected_maximum(count)
    share = (kept + 0.125) / (count + 0.25)
    cut = -NORMAL.inv_cdf(share)
    return NORMAL.pdf(cut) / share - (1 - share) / (2 * (count + 2) * NORMAL.pdf(cut))


def gain_from_instruments(kept: int, count: int, traded: int, correlation: float) -> float:
    """What a portfolio's score gains, without an edge, if `kept` of its `traded` were the best of `count`.

        kept * mean_of_best * sqrt((1 - rho) / (traded * (1 + (traded - 1) * rho)))

    Assumes instruments of equal risk, whose results all have the correlation `rho`.
    """
    rho = min(max(correlation, 0.0), 1.0)
    return kept * mean_of_best(kept, count) * math.sqrt((1 - rho) / (traded * (1 + (traded - 1) * rho)))


def gain_from_cells(kept: float, count: float, correlation: float) -> float:
    """The same for a grid cut down to its best cells, which trade one at a time: `mean_of_best * sqrt(1 - rho)`."""
    return mean_of_best(kept, count) * math.sqrt(1 - min(max(correlation, 0.0), 1.0))


def mean_correlation(returns: Floats) -> float:
    """Between different rows, of those that vary. 0 if fewer than two do."""
    varied = returns[returns.std(axis=1) >= SMALLEST_DENOMINATOR]
    rows = len(varied)
    return float((np.corrcoef(varied).sum() - rows) / (rows * (rows - 1))) if rows > 1 else 0.0
