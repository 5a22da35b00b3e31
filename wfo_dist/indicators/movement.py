"""How far and how steadily prices have moved. RSI, ATR and ADX follow Wilder's definitions."""

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.indicators.averages import smooth
from wfo_dist.indicators.decorators import Series, frozen, primitive, window
from wfo_dist.indicators.signals import shifted
from wfo_dist.jit import inline, kernel

_U = np.uint64


@primitive(series=1, needs=lambda n: window(n) + 1)
def momentum(x: Series, n: int) -> Series:
    """The change over `n` bars, in the series' own units.

    Args:
        x: A series, with one value per bar.
        n: How many bars to look back.
    """
    changes = np.empty(len(x))  # A kernel takes longer to return an array than to fill this one.
    _changes(x, window(n), changes)
    return changes


@primitive(series=1, needs=lambda n=1: window(n) + 1)
def returns(x: Series, n: int = 1) -> Series:
    """The change over `n` bars as a fraction of the earlier value; NaN where that is 0.

    Args:
        x: A series, with one value per bar.
        n: How many bars to look back.
    """
    earlier = shifted(x, window(n))
    return np.divide(x, earlier, out=np.full(len(x), np.nan), where=earlier != 0) - 1


@primitive(series=1, needs=lambda n=14: window(n) + 1)
def rsi(x: Series, n: int = 14) -> Series:
    """The relative strength index, from 0 to 100; 50 while the series has never moved.

    Args:
        x: A series, with one value per bar.
        n: The length of Wilder's average, in bars.
    """
    change = x - shifted(x, 1)
    gain, movement = _wilder(np.maximum(change, 0), n), _wilder(np.abs(change), n)
    return 100 * np.divide(gain, movement, out=np.full(len(x), 0.5), where=movement != 0)


@primitive(series=3, needs=lambda n=14: window(n) + 1)
def atr(high: Series, low: Series, close: Series, n: int = 14) -> Series:
    """The average true range.

    Args:
        high: The highs.
        low: The lows.
        close: The closes.
        n: The length of Wilder's average, in bars.
    """
    previous = shifted(close, 1)
    return _wilder(np.maximum(high, previous) - np.minimum(low, previous), n)


@primitive(series=3, needs=lambda n=14: 2 * window(n))
def adx(high: Series, low: Series, close: Series, n: int = 14) -> Series:
    """The average directional index, from 0 to 100.

    Args:
        high: The highs.
        low: The lows.
        close: The closes.
        n: The length of Wilder's average, in bars.
    """
    # The true range divides both directional indicators, so it cancels and `close` only marks the gaps.
    return _directional_index(high, low, window(n, least=2))


def _wilder(changes: Floats, n: int) -> Floats:
    """Wilder's average of a series that starts on the second bar."""
    result = np.full(len(changes), np.nan)
    result[1:] = smooth(frozen(changes[1:]), window(n), 1 / n)
    return result


@kernel
def _changes(x: Floats, n: int, changes: Floats) -> None:
    write_changes(x, n, 0, changes)


@inline
def write_changes(x: Floats, n: int, start: int, changes: Floats) -> None:
    """The values of `momentum` from bar `start` on."""
    early = _U(min(max(n - start, 0), len(changes)))
    for place in range(early):
        changes[place] = np.nan
    for place in range(early, _U(len(changes))):
        changes[place] = x[_U(start) + place] - x[_U(start) + place - _U(n)]


@kernel
def _directional_index(high: Floats, low: Floats, n: int) -> Floats:
    result = np.full(len(high), np.nan)
    rises = falls = average = 0.0
    for bar in range(1, len(high)):
        up, down = high[bar] - high[bar - 1], low[bar - 1] - low[bar]
        if bar >= n:
            rises, falls = rises - rises / n, falls - falls / n
        rises += up if up > max(down, 0.0) else 0.0
        falls += down if down > max(up, 0.0) else 0.0
        if bar >= n and rises + falls > 0:
            index = 100 * abs(rises - falls) / (rises + falls)
            average += (index if bar < 2 * n else index - average) / n
        if bar >= 2 * n - 1:
            result[bar] = average
    return result
