"""The Sharpe ratio as an estimate: how sure it is, and what trying many things does to it.

Ratios here are per period, not yearly, and kurtosis is raw (3 for a normal distribution).
Undefined is NaN.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats

SMALLEST_DENOMINATOR = 1e-12
NORMAL = NormalDist()


class Moments(NamedTuple):
    sharpe: float
    skew: float
    kurtosis: float


def moments(excess: Floats) -> Moments:
    """Mean over sample deviation, and the third and fourth standardised moments."""
    if len(excess) < 2 or not (deviation := excess.std(ddof=1)) >= SMALLEST_DENOMINATOR:
        return Moments(math.nan, math.nan, math.nan)
    standard = (excess - excess.mean()) / excess.std()
    squares = standard * standard
    return Moments(
        float(excess.mean() / deviation), float((squares * standard).mean()), float((squares**2).mean())
    )


def sharpe_from_sums(count: Array | float, total: Floats, squares: Floats) -> Floats:
    """Sharpe ratios from sums of returns and of their squares."""
    with np.errstate(all="ignore"):
        spread = squares - total * total / count
        deviation = np.sqrt(spread / (count - np.float64(1)))
        # Of equal returns the subtraction leaves only rounding error, and sums may come in 32 bits.
        defined = (deviation >= SMALLEST_DENOMINATOR) & (spread > 1e-6 * squares) & (count > 1)
        return np.where(defined, total / count / deviation, np.nan)


def probabilistic_sharpe(
    sharpe: float, periods: float, benchmark: float = 0.0, skew: float = 0.0, kurtosis: float = 3.0
) -> float:
    """Confidence that the true ratio exceeds `benchmark`.

        Phi((SR - benchmark) sqrt(T - 1) / sqrt(1 - skew SR + (kurtosis - 1) SR^2 / 4))

    Assumes many independent returns: for dependent ones pass the effective number.
    Bailey and López de Prado (2012), "The Sharpe ratio efficient frontier".
    """
    variance = _variance(sharpe, skew, kurtosis)
    if not (periods > 1 and variance > 0):
        return math.nan
    return NORMAL.cdf((sharpe - benchmark) * math.sqrt((periods - 1) / variance))


def minimum_track_record(
    sharpe: float, benchmark: float = 0.0, skew: float = 0.0, kurtosis: float = 3.0, confidence: float = 0.95
) -> float:
    """The number of periods at which `probabilistic_sharpe` reaches `confidence`. Same source.

        1 + (1 - skew SR + (kurtosis - 1) SR^2 / 4) (Phi^-1(confidence) / (SR - benchmark))^2

    Undefined unless the ratio is above the benchmark.
    """
    if not sharpe > benchmark:
        return math.nan
    return 1 + _variance(sharpe, skew, kurtosis) * (NORMAL.inv_cdf(confidence) / (sharpe - benchmark)) ** 2


def expected_maximum(trials: float) -> float:
    """Roughly the expected highest of `trials` independent standard normal draws, and 0 for one.

        (1 - g) Phi^-1(1 - 1 / N) + g Phi^-1(1 - 1 / (N e)),  g being Euler's constant

    Bailey and López de Prado (2014), "The deflated Sharpe ratio".
    """
    if trials <= 1:
        return 0.0
    # By symmetry, since 1 - 1 / N rounds to 1 for a huge N.
    near, far = -NORMAL.inv_cdf(1 / trials), -NORMAL.inv_cdf(1 / (trials * math.e))
    return max(0.0, (1 - np.euler_gamma) * near + np.euler_gamma * far)


def deflated_sharpe(
    sharpe: float, periods: float, trials: float, variance: float, skew: float = 0.0, kurtosis: float = 3.0
) -> float:
    """Confidence that the best of `trials` has a true ratio above zero.

    It is `probabilistic_sharpe` against `sqrt(variance) * expected_maximum(trials)`, where `variance` is that
    of the trials' ratios. Assumes independent trials, so it is harsh on a grid of similar ones.
    Bailey and López de Prado (2014).
    """
    threshold = math.sqrt(variance) * expected_maximum(trials)
    return probabilistic_sharpe(sharpe, periods, threshold, skew, kurtosis)


def deflated_under_null(
    sharpe: float, periods: float, trials: float, skew: float = 0.0, kurtosis: float = 3.0
) -> float:
    """`deflated_sharpe` with the variance that a ratio has when there is no edge, `1 / (T - 1)`.

    The spread across a few unlike runs says nothing about luck. Skew may widen the standard error but never
    narrows it: otherwise a single winning session among flat ones would be significant.
    """
    if not periods > 1:
        return math.nan
    if _variance(sharpe, skew, kurtosis) < 1:
        skew, kurtosis = 0.0, 1.0
    return deflated_sharpe(sharpe, periods, trials, 1 / (periods - 1), skew, kurtosis)


def effective_trials(returns: Floats, population: int | None = None) -> float:
    """How many independent trials the rows of `returns` are worth.

        N / (1 + (N - 1) * mean squared correlation between different rows)

    This is the participation ratio of their correlation matrix, (sum of eigenvalues)^2 / sum of their
    squares, less the `1 / T` that chance adds to each squared correlation. If the rows are a random sample of
    the trials, `population` is N. Rows that never vary are ignored.
    """
    varied = returns[returns.std(axis=1) >= SMALLEST_DENOMINATOR]
    rows, periods = varied.shape
    if rows < 2 or periods < 3:
        return float(min(rows, 1)) or math.nan
    squared = (np.square(np.corrcoef(varied)).sum() - rows) / (rows * (rows - 1))
    squared = max(0.0, squared - (1 - squared) / (periods - 2))
    trials = population or rows
    return float(trials / (1 + (trials - 1) * squared))


def _variance(sharpe: float, skew: float, kurtosis: float) -> float:
    return 1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe * sharpe
