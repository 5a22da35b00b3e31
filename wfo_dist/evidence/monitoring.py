"""Whether a series has stopped behaving as its earlier record did, asked after every session.

Two tests share the false alarms. Both use only earlier sessions, so an alarm's date never moves as bars arrive.
Assumes that returns are uncorrelated; their volatility may cluster and their tails be fat.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wfo_dist.arrays import Floats, Ints
from wfo_dist.evidence.sharpe import SMALLEST_DENOMINATOR

# Of the windows from half a year to a year, this one caught the most falls of two in the Sharpe ratio.
_RECENT_YEARS = 0.8
_FEWEST_EARLIER = 60
_LARGEST_STEP = 3.0
_BEYOND_WORST = 1.5


class Watch(NamedTuple):
    """By session. `level` is NaN until there is a record to compare with, and an alarm is a level over 1."""

    level: Floats
    alarms: Ints
    window: int


def watch_returns(excess: Floats, year: float, limit: float) -> Watch:
    """The last `w` sessions' shortfall from the mean of the `m` before them, against `limit` standard errors.

        (w mean - sum) / (deviation sqrt(w (1 + w / m) (1 + v)))

    Returns are first scaled by their recent volatility. That is the less exact the more volatility has swung,
    and `v`, the variance of its logarithm so far, allows for it. After an alarm the sum starts afresh.
    """
    window, (steps, swings) = max(round(_RECENT_YEARS * year), 2), _steadied(excess, year)
    totals, ends = np.append(0.0, np.cumsum(steps)), np.arange(1, len(steps) + 1)
    earlier = np.maximum(ends - window, 1)
    mean, deviation = _record(steps, earlier, year)
    allowed = limit * deviation * np.sqrt(window * (1 + window / earlier) * (1 + swings))
    alarms: list[int] = []
    level, fresh = np.empty(len(steps)), 0
    while True:
        starts = np.maximum(earlier[fresh:], fresh)
        shortfall = (ends[fresh:] - starts) * mean[fresh:] - (totals[fresh + 1 :] - totals[starts])
        level[fresh:] = shortfall / allowed[fresh:]
        if not len(beyond := np.flatnonzero(level[fresh:] > 1)):
            return Watch(level, np.array(alarms, np.int64), window)
        alarms.append(fresh + int(beyond[0]))
        fresh = alarms[-1] + 1


def watch_drawdown(returns: Floats, year: float, limit: float) -> Watch:
    """The fall in log equity from its peak of the last quarter, which catches a crash too sudden for the sum.

    It must exceed both `limit` deviations of an earlier quarter, and the worst earlier fall by half.
    Sessions within a quarter of an alarm raise no other.
    """
    window, steps = max(round(year / 4), 2), np.log(np.maximum(1 + returns, SMALLEST_DENOMINATOR))
    equity = np.append(np.zeros(window), np.cumsum(steps))
    fall = sliding_window_view(equity, window + 1).max(axis=1) - equity[window:]
    earlier = np.maximum(np.arange(1, len(steps) + 1) - window, 1)
    mean, deviation = _record(steps, earlier, year)
    usual = limit * deviation * math.sqrt(window) - np.minimum(mean, 0) * window
    level = fall / np.maximum(usual, _BEYOND_WORST * np.maximum.accumulate(fall)[earlier - 1])
    alarms: list[int] = []
    for session in np.flatnonzero(level > 1).tolist():
        if not alarms or session - alarms[-1] > window:
            alarms.append(session)
    return Watch(level, np.array(alarms, np.int64), window)


def _record(steps: Floats, counts: Ints, year: float) -> tuple[Floats, Floats]:
    """The mean and deviation of the first so many steps. The deviation is NaN if they are too few or alike."""
    mean = np.cumsum(steps)[counts - 1] / counts
    deviation = np.sqrt(np.maximum(np.cumsum(steps * steps)[counts - 1] / counts - mean * mean, 0))
    enough = (counts >= max(year, _FEWEST_EARLIER)) & (deviation > SMALLEST_DENOMINATOR)
    return mean, np.where(enough, deviation, np.nan)


def _steadied(excess: Floats, year: float) -> tuple[Floats, Floats]:
    """Each return over a volatility drawn mostly from the six weeks before it, and clipped; and `v`.

    Flat sessions are passed over, or the first returns after a long wait would look huge.
    """
    active = np.flatnonzero(np.abs(excess) > SMALLEST_DENOMINATOR)
    squares, seen = np.append(0.0, np.cumsum(excess[active] ** 2)), np.arange(1, len(active))
    recent = np.minimum(seen, max(round(year / 8), 20))
    variance = 0.25 * squares[seen] / seen + 0.75 * (squares[seen] - squares[seen - recent]) / recent
    steps = np.zeros(len(excess))
    steps[active[1:]] = np.clip(excess[active[1:]] / np.sqrt(variance), -_LARGEST_STEP, _LARGEST_STEP)
    logs = np.log(np.maximum(variance, SMALLEST_DENOMINATOR**2)) / 2
    swings = np.append([0.0, 0.0], np.cumsum(logs**2) / seen - (np.cumsum(logs) / seen) ** 2)
    return steps, swings[np.searchsorted(active, np.arange(len(excess)), "right")]
