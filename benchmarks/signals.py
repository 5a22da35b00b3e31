"""Each benchmarked rule again, as a step that a single-purpose loop inlines.

`inputs(**cell)` names the series that a cell reads, as (function, settings...), and gives two numbers.
`decide(series, rows, x, y, t, held)` is the target at bar `t`, given the one before.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from wfo_dist import indicators
from wfo_dist.arrays import Floats

Legs = list[dict[str, Floats]]
step = numba.njit(error_model="numpy", inline="always")
BAR_MINUTES = 15
BARS_PER_SESSION = 390 // BAR_MINUTES


class Signal(NamedTuple):
    inputs: Callable[..., tuple[list[tuple[Any, ...]], float, float]]
    decide: Callable[..., float]
    # Each leg's share of the target, from the training bars.
    weights: Callable[[Legs], tuple[float, ...]] = lambda training: (1.0,)
    fitted: bool = False


@numba.njit
def _running_mean(values: Floats, length: int) -> Floats:
    means, total = np.full(len(values), np.nan), values[: length - 1].sum()
    for t in range(length - 1, len(values)):
        total += values[t]
        means[t] = total / length
        total -= values[t - length + 1]
    return means


def close(legs: Legs, weights: Any) -> Floats:
    return legs[0]["close"]


def mean(legs: Legs, weights: Any, length: int) -> Floats:
    return _running_mean(legs[0]["close"], length)


def library(legs: Legs, weights: Any, lag: int, indicator: Any, *settings: Any) -> Floats:
    return indicators.lag(indicator(legs[0]["close"], *settings), lag)


@numba.njit
def _extreme_so_far(prices: Floats, sign: float) -> Floats:
    levels = np.empty(len(prices))
    for first in range(0, len(prices), BARS_PER_SESSION):
        own, into, level = prices[first:], levels[first:], -np.inf
        for bar in range(BARS_PER_SESSION):
            level = max(level, sign * own[bar])
            into[bar] = sign * level
    return levels


def session_extreme(legs: Legs, weights: Any, column: str) -> Floats:
    return _extreme_so_far(legs[0][column], 1.0 if column == "high" else -1.0)


def flow_ratio(legs: Legs, weights: Any, length: int) -> Floats:
    return _running_mean(legs[0]["buyers"], length) / _running_mean(legs[0]["sellers"], length)


def stretch(legs: Legs, weights: Any, length: int) -> Floats:
    spread = np.log(legs[0]["close"]) + weights[1] / weights[0] * np.log(legs[1]["close"])
    return indicators.zscore(spread, length)


def _hedge(training: Legs) -> tuple[float, float]:
    covariance = np.cov(np.log(training[0]["close"]), np.log(training[1]["close"]))
    slope = covariance[0, 1] / covariance[1, 1]
    return 1 / (1 + abs(slope)), -slope / (1 + abs(slope))


@step
def _above(series, rows, x, y, t, held):
    return 1.0 if series[rows[0], t] > series[rows[1], t] else 0.0


@step
def _above_or_short(series, rows, x, y, t, held):
    fast, slow = series[rows[0], t], series[rows[1], t]
    return 1.0 if fast > slow else -1.0 if fast <= slow else 0.0


@step
def _distance(series, rows, x, y, t, held):
    target = series[rows[0], t] / series[rows[1], t] - 1
    return target if target == target else 0.0


@step
def _steps(series, rows, x, y, t, held):
    slow = series[rows[1], t]
    return (0.5 if series[rows[0], t] > slow else 0.0) + (0.25 if series[rows[2], t] > slow else 0.0)


@step
def _filtered(series, rows, x, y, t, held):
    rising = (series[rows[0], t] > series[rows[1], t]) & (series[rows[2], t] > series[rows[3], t])
    return 1.0 if rising & (series[rows[4], t] < x) else 0.0


@step
def _breakout(series, rows, x, y, t, held):
    if held:
        return 0.0 if series[rows[0], t] < series[rows[2], t] else 1.0
    return 1.0 if series[rows[0], t] > series[rows[1], t] else 0.0


@step
def _session_breakout(series, rows, x, y, t, held):
    bar, early = t % np.uint64(BARS_PER_SESSION), np.uint64(x)
    if bar < early:
        return 0.0
    closed = t - bar + early - np.uint64(1)
    if held:
        return 1.0 if series[rows[0], t] >= series[rows[2], closed] else 0.0
    return 1.0 if series[rows[0], t] > series[rows[1], closed] else 0.0


@step
def _risen(series, rows, x, y, t, held):
    lookback = np.uint64(x)
    return 1.0 if series[0, t] > series[0, t - lookback if t >= lookback else t] else 0.0


@step
def _oversold(series, rows, x, y, t, held):
    return 1.0 if (series[rows[0], t] <= y if held else series[rows[0], t] < x) else 0.0


@step
def _below_band(series, rows, x, y, t, held):
    level = series[rows[1], t] if held else series[rows[1], t] - x * series[rows[2], t]
    return 1.0 if series[rows[0], t] < level else 0.0


@step
def _beyond(series, rows, x, y, t, held):
    return 1.0 if series[rows[0], t] > x else -1.0 if series[rows[0], t] < y else 0.0


@step
def _reverting(series, rows, x, y, t, held):
    score = series[rows[0], t]
    if held * score < -y:
        return held
    return 1.0 if score < -x else -1.0 if score > x else 0.0


def _means(fast: int, slow: int, **_: Any) -> Any:
    return [(mean, fast), (mean, slow), (close,)], 0, 0


def _channel(entry: int, exit: int) -> Any:
    return [(close,), (library, 1, indicators.highest, entry), (library, 1, indicators.lowest, exit)], 0, 0


def _filters(fast: int, slow: int, trend: int, period: int, ceiling: float) -> Any:
    strength = (library, 0, indicators.rsi, period)
    return [(mean, fast), (mean, slow), (close,), (mean, trend), strength], ceiling, 0


def _bands(window: int, width: float) -> Any:
    return [(close,), (mean, window), (library, 0, indicators.rolling_std, window, 0)], width, 0


CROSS = Signal(_means, _above)
CROSS_OR_SHORT = Signal(_means, _above_or_short)
EVERY_BAR = Signal(_means, _distance)
IN_STEPS = Signal(_means, _steps)
FILTERED = Signal(_filters, _filtered)
CHANNEL = Signal(_channel, _breakout)
MOMENTUM = Signal(lambda lookback: ([(close,)], lookback, 0), _risen)
RSI = Signal(lambda period, entry, exit: ([(library, 0, indicators.rsi, period)], entry, exit), _oversold)
BOLLINGER = Signal(_bands, _below_band)
OPENING_RANGE = Signal(
    lambda minutes: (
        [(close,), (session_extreme, "high"), (session_extreme, "low")],
        minutes // BAR_MINUTES,
        0,
    ),
    _session_breakout,
)
RATIO_PAIR = Signal(
    lambda threshold, window, **_: ([(flow_ratio, window)], threshold, 1 / threshold),
    _beyond,
    lambda training: (0.5, -0.5),
)
PAIR_SPREAD = Signal(lambda window, entry, exit: ([(stretch, window)], entry, exit), _reverting, _hedge, True)
