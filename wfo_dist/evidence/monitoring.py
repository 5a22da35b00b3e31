"""Whether a series has stopped behaving as its earlier record did, asked after every session.

Two tests share the false alarms. Both use only earlier sessions, so an alarm's date never moves as bars arrive.
Assumes that returns are uncorrelated; their volatility may cluster and their tails be fat.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.evidence.sharpe import SMALLEST_DENOMINATOR

# The share of the window over which weights fade out. An abrupt end would raise alarms as good days leave it.
_FADING = 1 / 3
_FEWEST_EARLIER = 60
_LARGEST_STEP = 3.0
_BEYOND_WORST = 1.5


class Watch(NamedTuple):
    """By session. `level` is NaN until there is a record to compare with, and an alarm is a level over 1."""

    level: Floats
    alarms: Ints
    window: int


def watch_returns(excess: Floats, year: float, limit: float) -> Watch:
    """The last year's weighted shortfall from the mean of the `m` sessions before, against `limit` standard errors.

        sum(w (mean - step)) / (deviation sqrt((sum(w^2) + sum(w)^2 / m) (1 + v)))

    Only sessions in the market count. Returns are first scaled by their recent volatility. That is the less
    exact the more volatility has swung, and `v`, the variance of its logarithm so far, allows for it.
    A negative skewness raises the limit by Cornish and Fisher's first term. After an alarm the sum starts afresh.
    """
    window, (steps, swings) = max(round(year), 2), _steadied(excess, year)
    weights = np.minimum(np.arange(window, 0, -1) / (_FADING * window), 1)
    active, earlier = (steps != 0).astype(float), np.maximum(np.arange(1, len(steps) + 1) - window, 1)

    def recent(values: Floats, power: int = 1) -> Floats:
        return np.convolve(np.append(np.zeros(window), values), weights**power, "valid")[1:]

    counted = np.maximum(np.cumsum(active)[earlier - 1], 1)
    mean, deviation = _record(steps, earlier, counted, year)
    cubes = np.cumsum(steps * steps * steps)[earlier - 1] / counted
    skewness = (cubes - mean * (3 * deviation * deviation + mean * mean)) / deviation**3
    weight, squares = recent(active), np.maximum(recent(active, 2), 1)
    errors = limit - np.minimum(skewness, 0) / np.sqrt(squares) * max(limit * limit - 1, 0) / 6
    allowed = errors * deviation * np.sqrt((squares + weight * weight / counted) * (1 + swings))
    level = (weight * mean - recent(steps)) / allowed
    alarms: list[int] = []
    fresh = 0
    while len(beyond := np.flatnonzero(level[fresh:] > 1)):
        alarms.append(fresh + int(beyond[0]))
        fresh = alarms[-1] + 1
        since = slice(fresh, fresh + window)
        level[since] = (recent(active[since]) * mean[since] - recent(steps[since])) / allowed[since]
    return Watch(level, np.array(alarms, np.int64), window)


def watch_drawdown(returns: Floats, year: float, limit: float) -> Watch:
    """The fall in log equity from its peak of the last quarter, which catches a crash too sudden for the sum.

    It must exceed both `limit` deviations of an earlier quarter, and the worst earlier fall by half.
    Sessions within a quarter of an alarm raise no other.
    """
    window, steps = max(round(year / 4), 2), np.log(np.maximum(1 + returns, SMALLEST_DENOMINATOR))
    equity = np.append(np.zeros(window), np.cumsum(steps))
    fall = sliding_window_view(equity, window + 1).max(axis=1) - equity[window:]
    earlier = np.maximum(np.arange(1, len(steps) + 1) - window, 1)
    mean, deviation = _record(steps, earlier, earlier, year)
    usual = limit * deviation * math.sqrt(window) - np.minimum(mean, 0) * window
    level = fall / np.maximum(usual, _BEYOND_WORST * np.maximum.accumulate(fall)[earlier - 1])
    alarms: list[int] = []
    for session in np.flatnonzero(level > 1).tolist():
        if not alarms or session - alarms[-1] > window:
            alarms.append(session)
    return Watch(level, np.array(alarms, np.int64), window)


def _record(steps: Floats, ends: Ints, counts: Array, year: float) -> tuple[Floats, Floats]:
    """The mean and deviation of the `counts` steps that count before `ends`: NaN if too few or alike."""
    mean = np.cumsum(steps)[ends - 1] / counts
    deviation = np.sqrt(np.maximum(np.cumsum(steps * steps)[ends - 1] / counts - mean * mean, 0))
    enough = (ends >= year) & (counts >= _FEWEST_EARLIER) & (deviation > SMALLEST_DENOMINATOR)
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
