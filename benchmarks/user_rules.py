"""Strategies as a user would write them in a file of their own."""

import numba
import numpy as np

from wfo_dist import portfolio, strategy
from wfo_dist.indicators import lag, returns, rsi, sma


@strategy
def copied_cross(bars, fast: int, slow: int):
    return sma(bars.close, fast) > sma(bars.close, slow)


def crossing(frame, fast, slow):
    close = frame["close"]
    return close.rolling(fast).mean() > close.rolling(slow).mean()


@strategy
def pandas_cross(bars, fast: int, slow: int):
    return crossing(bars.frame, fast, slow)


@numba.njit(cache=True)
def crossing_loop(fast_means, slow_means):
    targets = np.zeros(len(fast_means))
    for bar in range(len(targets)):
        if fast_means[bar] > slow_means[bar]:
            targets[bar] = 1.0
    return targets


@strategy
def looped_cross(bars, fast: int, slow: int):
    return crossing_loop(sma(bars.close, fast), sma(bars.close, slow))


@strategy
def every_bar(bars, fast: int, slow: int):
    return sma(bars.close, fast) / sma(bars.close, slow) - 1


@strategy
def in_steps(bars, fast: int, slow: int):
    slow_mean = sma(bars.close, slow)
    return 0.5 * (sma(bars.close, fast) > slow_mean) + 0.25 * (bars.close > slow_mean)


@strategy
def filtered_cross(bars, fast: int, slow: int, trend: int, period: int, ceiling: float):
    close = bars.close
    rising = (sma(close, fast) > sma(close, slow)) & (close > sma(close, trend))
    return rising & (rsi(close, period) < ceiling)


@portfolio
def own_rotation(market, lookback: int, count: int, skip: int):
    return market.top(lag(returns(market.close, lookback), skip), count) / count


def mean_over_deviation(returns):
    return returns.mean() / returns.std()


def gain_to_pain(returns):
    pain = -returns[returns < 0].sum()
    return returns.sum() / pain if pain else None


def mean_over_size(returns, axis):
    return returns.mean(axis) / abs(returns).mean(axis)
