"""The same rules on the library's indicators."""

import numpy as np

from wfo_dist import portfolio, strategy
from wfo_dist.indicators import (
    adx,
    atr,
    bollinger,
    crosses_above,
    crosses_below,
    ema,
    highest,
    hold,
    lag,
    lowest,
    macd,
    realised_volatility,
    returns,
    rsi,
    sma,
    wma,
    zscore,
)


@strategy
def mean_cross(bars, fast: int, slow: int):
    return sma(bars.close, fast) > sma(bars.close, slow)


@strategy
def exponential_cross(bars, fast: int, slow: int):
    return np.where(ema(bars.close, fast) > ema(bars.close, slow), 1, -1)


@strategy
def zscore_reversion(bars, window: int, entry: float, exit: float):
    z = zscore(bars.close, window)
    low, high, near = z < -entry, z > entry, abs(z) < exit
    return hold(low, high | near) * 1 - hold(high, low | near)


@strategy
def rsi_by_hand(bars, period: int, oversold: float, overbought: float):
    strength = rsi(bars.close, period)
    return hold(strength < oversold, strength > overbought)


@strategy
def macd_signal(bars, fast: int, slow: int, signal: int):
    line, average, _ = macd(bars.close, fast, slow, signal)
    return line > average


@strategy
def bollinger_bands(bars, window: int, width: float):
    _, middle, lower = bollinger(bars.close, window, width)
    return hold(bars.close < lower, bars.close >= middle)


@strategy
def donchian(bars, entry: int, exit: int):
    return hold(bars.close > lag(highest(bars.high, entry)), bars.close < lag(lowest(bars.low, exit)))


@strategy
def scaled_momentum(bars, lookback: int, window: int):
    volatility = realised_volatility(bars.close, window) * np.sqrt(252)
    return np.clip(np.sign(returns(bars.close, lookback)) * 0.1 / volatility, -1, 1)


@strategy
def golden_cross(bars, fast: int, slow: int):
    quick, steady = sma(bars.close, fast), sma(bars.close, slow)
    return hold(crosses_above(quick, steady), crosses_below(quick, steady))


@strategy
def keltner(bars, window: int, atr_window: int, width: float):
    middle, reach = ema(bars.close, window), width * atr(bars.high, bars.low, bars.close, atr_window)
    return np.where(bars.close > middle + reach, 1, np.where(bars.close < middle - reach, -1, 0))


@strategy
def stochastic(bars, window: int, smoothing: int, ceiling: float):
    low, high = lowest(bars.low, window), highest(bars.high, window)
    k = 100 * (bars.close - low) / (high - low)
    d = sma(k, smoothing)
    return (k > d) & (d < ceiling)


@strategy
def smoothed_spread(bars, fast: int, slow: int, smoothing: int):
    return sma(sma(bars.close, fast) - sma(bars.close, slow), smoothing) > 0


@strategy
def looped_bands(bars, window: int, band: float):
    mean = sma(bars.close, window)
    return hold(bars.close > mean * (1 + band), bars.close < mean * (1 - band))


@strategy
def applied_weights(bars, window: int):
    return bars.close > wma(bars.close, window)


@portfolio
def top_momentum(market, lookback: int, count: int):
    return market.top(returns(market.close, lookback), count) / count


@portfolio
def calm_and_rising(market, window: int, trend: int, count: int):
    calm = market.bottom(realised_volatility(market.close, window), count)
    return market.equal_weights(calm & (market.close > sma(market.close, trend)))


talib_cross, talib_macd = mean_cross, macd_signal


@strategy
def talib_bands(bars, window: int, width: float, oversold: float):
    _, middle, lower = bollinger(bars.close, window, width)
    return hold((bars.close < lower) & (rsi(bars.close, 14) < oversold), bars.close > middle)


@strategy
def talib_trend(bars, fast: int, slow: int, strength: float):
    side = np.where(ema(bars.close, fast) > ema(bars.close, slow), 1, -1)
    return side * (adx(bars.high, bars.low, bars.close, 14) > strength)
