"""The stationary bootstrap of Politis and Romano (1994), and the test of many series that rests on it.

A resample is made of blocks that start at random sessions, have geometric lengths and wrap around the end.
It assumes a stationary series whose dependence is short beside its length.
"""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Floats, Hashes
from wfo_dist.evidence.sharpe import SMALLEST_DENOMINATOR, sharpe_from_sums
from wfo_dist.jit import kernel

# Resamples are counted this many sessions at a time, so that the counts stay in the processor's cache.
_CHUNK = 1 << 18


class Resamples(NamedTuple):
    """A row per resample: the mean of each series, and the growth and largest drawdown of the returns."""

    means: Floats
    growth: Floats
    drawdown: Floats


class ResampledPerformance(NamedTuple):
    """A value per resample. The Sharpe ratio is per session."""

    sharpe: Floats
    total_return: Floats
    max_drawdown: Floats


def resample(
    series: Floats, block: float, resamples: int = 1000, seed: int = 0, returns: Floats | None = None
) -> Resamples:
    """Draw the same sessions from every row of `series`, and from `returns` if given.

    A mean depends only on how often each session is drawn, so all rows cost one matrix product.
    """
    sessions = series.shape[1]
    factors = np.ones(sessions) if returns is None else 1.0 + returns
    seeds = np.random.SeedSequence(seed % 2**64).generate_state(resamples, np.uint64).astype(np.uint64)
    drawn = Resamples(np.empty((resamples, len(series))), np.empty(resamples), np.empty(resamples))
    step = max(32, _CHUNK // sessions)
    for first in range(0, resamples, step):
        rows = slice(first, first + step)
        counts = np.zeros((len(seeds[rows]), sessions))
        _draw(factors, 1 / block, seeds[rows], counts, drawn.growth[rows], drawn.drawdown[rows])
        drawn.means[rows] = counts.astype(series.dtype, copy=False) @ series.T / sessions
    return drawn


def resample_performance(
    returns: Floats, block: float, resamples: int = 1000, seed: int = 0, risk_free: float | Floats = 0.0
) -> ResampledPerformance:
    """Each resample's Sharpe ratio over `risk_free` a session, total return and largest drawdown."""
    excess, sessions = returns - risk_free, len(returns)
    drawn = resample(np.stack([excess, excess * excess]), block, resamples, seed, returns)
    total, squares = drawn.means.T * sessions
    return ResampledPerformance(sharpe_from_sums(sessions, total, squares), drawn.growth - 1, drawn.drawdown)


def interval(values: Floats, level: float = 0.95) -> tuple[float, float] | None:
    """The central percentile interval of the values that are defined, or None if most are not."""
    defined = np.sort(values[np.isfinite(values)])
    if 2 * len(defined) <= len(values):
        return None
    # The k-th of B ordered draws leaves k / (B + 1) of the distribution below it.
    ranks = np.array([1 - level, 1 + level]) / 2 * (len(defined) + 1)
    low, high = np.interp(ranks, np.arange(1, len(defined) + 1), defined)
    return float(low), float(high)


@kernel
def _draw(
    factors: Floats, restart: float, seeds: Hashes, counts: Floats, growth: Floats, drawdown: Floats
) -> None:
    """One SplitMix64 draw a session: its low half decides whether a block starts, its high half where."""
    sessions, one, half = np.uint64(len(factors)), np.uint64(1), np.uint64(32)
    restart_below = np.uint64(restart * 2.0**32)
    for row in range(len(seeds)):
        state, session, drawn = seeds[row], np.uint64(0), counts[row]
        equity = peak = lowest = 1.0
        for step in range(len(factors)):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            # Blocks are short, so a branch here would often be mispredicted.
            fresh = np.uint64(((bits & np.uint64(0xFFFFFFFF)) < restart_below) | (step == 0))
            following = (session + one) * np.uint64(session + one < sessions)
            session = following ^ (
                (following ^ (((bits >> half) * sessions) >> half)) & (np.uint64(0) - fresh)
            )
            drawn[session] += 1.0
            equity *= factors[session]
            peak = max(peak, equity)
            lowest = min(lowest, equity / peak)
        growth[row], drawdown[row] = equity, 1.0 - lowest


def stepm(excess: Floats, block: float, resamples: int = 1000, seed: int = 0) -> Floats:
    """A corrected p-value for each row's mean being above zero; NaN for a row that never varies.

    Calling every row at or below `alpha` a find gives at most that chance of any false find. Rows are ordered
    by mean over bootstrap standard error. Each is compared with the largest centred statistic that it or any
    weaker row reaches in a resample, and no row gets a lower p-value than a stronger one. All rows are
    resampled together, so correlated ones count for less. Assumes stationary series. Romano and Wolf (2005),
    "Stepwise multiple testing as formalized data snooping"; the p-values follow Romano and Wolf (2016).
    """
    means = excess.mean(axis=1)
    # Single precision halves the matrix product, and errs by a millionth of a standard error.
    deviations = np.subtract(excess, means[:, None], out=np.empty(excess.shape, np.float32))
    centred = resample(deviations, block, resamples, seed).means
    del deviations
    errors = np.sqrt(np.square(centred).mean(axis=0))
    tested = np.flatnonzero(errors * np.sqrt(excess.shape[1]) >= SMALLEST_DENOMINATOR)
    weakest_first = tested[np.argsort(means[tested] / errors[tested], kind="stable")]
    errors = errors[weakest_first]
    by_chance = np.maximum.accumulate(centred[:, weakest_first] / errors, axis=1)
    matched = (by_chance >= means[weakest_first] / errors).sum(axis=0)
    p_values = np.full(len(excess), np.nan)
    p_values[weakest_first[::-1]] = np.maximum.accumulate((matched[::-1] + 1) / (resamples + 1))
    return p_values
