"""Moving averages."""

from typing import Any, NamedTuple

import numpy as np
from numba import float64
from numba.extending import intrinsic

from wfo_dist.arrays import Floats
from wfo_dist.indicators.decorators import Series, frozen, indicator, primitive, window
from wfo_dist.indicators.memo import active_memo
from wfo_dist.jit import inline, kernel

_U = np.uint64
_DECIMALS = 1e8
_LARGEST_DECIMAL = 1e7  # Beyond it, eight places no longer fit in a float.


class Macd(NamedTuple):
    line: Series
    signal: Series
    histogram: Series


@primitive(series=1, needs=window)
def sma(x: Series, n: int) -> Series:
    """The mean of the last `n` values, rounded once: means that are equal on paper compare equal.

    Args:
        x: A series, with one value per bar.
        n: The length of the window, in bars.
    """
    means = np.empty(len(x))
    _window_means(running_sums(x), window(n), means)
    return means


@primitive(series=1, needs=window)
def ema(x: Series, n: int) -> Series:
    """The exponential average with weight 2 / (n + 1), started from the mean of the first `n` values.

    Args:
        x: A series, with one value per bar.
        n: The length of the average, in bars.
    """
    return smooth(x, window(n), 2 / (n + 1))


@primitive(series=1, needs=window)
def wma(x: Series, n: int) -> Series:
    """The mean of the last `n` values with weights 1 (oldest) to `n` (newest).

    Args:
        x: A series, with one value per bar.
        n: The length of the window, in bars.
    """
    return _weighted_means(x, window(n))


@indicator
def macd(x: Series, fast: int = 12, slow: int = 26, signal: int = 9) -> Macd:
    """The fast exponential average less the slow one, that line's own average, and their difference.

    Args:
        x: A series, with one value per bar.
        fast: The length of the fast average, in bars.
        slow: The length of the slow average, in bars.
        signal: The length of the line's own average, in bars.
    """
    line = ema(x, fast) - ema(x, slow)
    average = ema(line, signal)
    return Macd(line, average, line - average)


def running_sums(x: Floats) -> Floats:
    """What all the means of a read-only series are taken from."""
    memo = active_memo.get()
    return frozen(_running_sums(x)) if memo is None else memo.call(_running_sums, (x,))


@kernel
def smooth(x: Floats, n: int, weight: float) -> Floats:
    result = np.full(len(x), np.nan)
    if n <= len(x):
        level = result[n - 1] = x[0] + (x[:n] - x[0]).sum() / n
        for bar in range(n, len(x)):
            level = result[bar] = level + weight * (x[bar] - level) if n > 1 else x[bar]
    return result


@intrinsic
def _fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, on every CPU."""
    return float64(float64, float64, float64), lambda _, builder, __, values: builder.fma(*values)


@inline
def _two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@kernel
def _running_sums(x: Floats) -> Floats:
    """Sums of the first 0, 1, 2... values in twice the usual precision, as a high and a low row."""
    sums = np.zeros((2, len(x) + 1))
    high = low = 0.0
    for bar in range(len(x)):
        value = x[bar]
        high, lost = _two_sum(high, value)
        # A quote such as 10.01 is added as that decimal, not as the nearest float to it.
        ticks = np.rint(value * _DECIMALS)
        if abs(value) < _LARGEST_DECIMAL and ticks / _DECIMALS == value:
            lost += _fma(-value, _DECIMALS, ticks) / _DECIMALS
        high, low = _two_sum(high, low + lost)
        sums[0, bar + 1], sums[1, bar + 1] = high, low
    return sums


@kernel
def _window_means(sums: Floats, n: int, means: Floats) -> None:
    write_means(sums, n, 0, means)


@inline
def write_means(sums: Floats, n: int, start: int, means: Floats) -> None:
    """The values of `sma` from bar `start` on."""
    early = _U(min(max(n - 1 - start, 0), len(means)))
    for place in range(early):
        means[place] = np.nan
    count, share = float(n), 1 / n
    for place in range(early, _U(len(means))):
        end = _U(start + 1) + place
        total, lost = _two_sum(sums[0, end], -sums[0, end - _U(n)])
        rough = total * share
        remainder = _fma(-rough, count, total) + (lost + (sums[1, end] - sums[1, end - _U(n)]))
        means[place] = _fma(remainder, share, rough)


@kernel
def _weighted_means(x: Floats, n: int) -> Floats:
    # Each window is the end of one segment of n bars and the start of the next, so that nothing
    # is ever subtracted from a running sum and no error outlives its window.
    result = np.full(len(x), np.nan)
    before = np.zeros((min(n, len(x)), 2))
    for start in range(n - 1, len(x), n):
        for back in range(1, n):
            step = x[start - back] - x[start]
            before[back, 0], before[back, 1] = before[back - 1, 0] + step, before[back - 1, 1] - back * step
        total = moment = 0.0
        for ahead in range(min(n, len(x) - start)):
            step = x[start + ahead] - x[start]
            total, moment = total + step, moment + ahead * step
            back = n - 1 - ahead
            weighted = (n - ahead) * (total + before[back, 0]) + moment + before[back, 1]
            result[start + ahead] = x[start] + weighted / (n * (n + 1) / 2)
    return result
