"""Rules as tutorials and forums write them in pandas. Each has a twin of the same name in `twins.py`."""

import numpy as np
import pandas as pd

from wfo_dist import portfolio, strategy


@strategy
def mean_cross(bars, fast: int, slow: int):
    close = bars.frame["close"]
    return close.rolling(fast).mean() > close.rolling(slow).mean()


@strategy
def exponential_cross(bars, fast: int, slow: int):
    df = bars.frame.copy()
    df["fast"] = df["close"].ewm(span=fast, adjust=False).mean()
    df["slow"] = df["close"].ewm(span=slow, adjust=False).mean()
    df["signal"] = np.where(df["fast"] > df["slow"], 1, -1)
    return df["signal"]


@strategy
def zscore_reversion(bars, window: int, entry: float, exit: float):
    price = pd.Series(bars.close)
    z = (price - price.rolling(window).mean()) / price.rolling(window).std()
    signal = pd.Series(np.nan, index=price.index)
    signal[z < -entry] = 1
    signal[z > entry] = -1
    signal[z.abs() < exit] = 0
    return signal.ffill().fillna(0)


def relative_strength(close, period):
    delta = close.diff()
    gain = delta.where(delta > 0, 0.0)
    loss = -delta.where(delta < 0, 0.0)
    average_gain = gain.ewm(alpha=1 / period, min_periods=period, adjust=False).mean()
    average_loss = loss.ewm(alpha=1 / period, min_periods=period, adjust=False).mean()
    return 100 - 100 / (1 + average_gain / average_loss)


@strategy
def rsi_by_hand(bars, period: int, oversold: float, overbought: float):
    df = bars.frame.copy()
    df["rsi"] = relative_strength(df["close"], period)
    df.loc[df["rsi"] < oversold, "position"] = 1
    df.loc[df["rsi"] > overbought, "position"] = 0
    return df["position"].ffill().fillna(0)


@strategy
def macd_signal(bars, fast: int, slow: int, signal: int):
    close = bars.frame.close
    macd = close.ewm(span=fast, adjust=False).mean() - close.ewm(span=slow, adjust=False).mean()
    signal_line = macd.ewm(span=signal, adjust=False).mean()
    return (macd > signal_line).astype(int)


@strategy
def bollinger_bands(bars, window: int, width: float):
    df = bars.frame.copy()
    df["middle"] = df.close.rolling(window=window).mean()
    df["deviation"] = df.close.rolling(window=window).std()
    df["lower"] = df.middle - width * df.deviation
    df["position"] = np.where(df.close < df.lower, 1, np.nan)
    df["position"] = np.where(df.close >= df.middle, 0, df["position"])
    return df["position"].ffill().fillna(0)


@strategy
def donchian(bars, entry: int, exit: int):
    df = bars.frame
    upper = df["high"].rolling(entry).max().shift(1)
    lower = df["low"].rolling(exit).min().shift(1)
    position = pd.Series(np.nan, index=df.index)
    position[df["close"] > upper] = 1
    position[df["close"] < lower] = 0
    return position.ffill().fillna(0)


@strategy
def scaled_momentum(bars, lookback: int, window: int):
    close = bars.frame["close"]
    direction = np.sign(close.pct_change(lookback))
    volatility = close.pct_change().rolling(window).std() * np.sqrt(252)
    return (direction * 0.1 / volatility).clip(-1, 1)


@strategy
def golden_cross(bars, fast: int, slow: int):
    df = bars.frame.copy()
    above = df["close"].rolling(fast).mean() > df["close"].rolling(slow).mean()
    df["signal"] = 0
    df.loc[above & (above.shift(1) == False), "signal"] = 1  # noqa: E712
    df.loc[~above & above.shift(1), "signal"] = -1
    return df["signal"].replace(0, np.nan).ffill().clip(lower=0)


@strategy
def keltner(bars, window: int, atr_window: int, width: float):
    df = bars.frame
    previous = df["close"].shift()
    ranges = [df["high"] - df["low"], (df["high"] - previous).abs(), (df["low"] - previous).abs()]
    atr = pd.concat(ranges, axis=1).max(axis=1).rolling(atr_window).mean()
    middle = df["close"].ewm(span=window).mean()
    return np.select([df["close"] > middle + width * atr, df["close"] < middle - width * atr], [1, -1], 0)


@strategy
def stochastic(bars, window: int, smoothing: int, ceiling: float):
    df = bars.frame.copy()
    low, high = df["low"].rolling(window).min(), df["high"].rolling(window).max()
    df["k"] = 100 * (df["close"] - low) / (high - low)
    df["d"] = df["k"].rolling(smoothing).mean()
    df["signal"] = 0
    df.loc[(df["k"] > df["d"]) & (df["d"] < ceiling), "signal"] = 1
    return df["signal"]


@strategy
def smoothed_spread(bars, fast: int, slow: int, smoothing: int):
    close = pd.Series(bars.close)
    spread = close.rolling(fast).mean() - close.rolling(slow).mean()
    return np.where(spread.rolling(smoothing).mean() > 0, 1.0, 0.0)


@strategy
def looped_bands(bars, window: int, band: float):
    close = bars.frame["close"]
    mean, prices = close.rolling(window).mean().to_numpy(), close.to_numpy()
    position, held = np.zeros(len(prices)), 0
    for i in range(len(prices)):
        if prices[i] > mean[i] * (1 + band):
            held = 1
        elif prices[i] < mean[i] * (1 - band):
            held = 0
        position[i] = held
    return position


@strategy
def applied_weights(bars, window: int):
    close, weights = bars.frame["close"], np.arange(1, window + 1)
    return close > close.rolling(window).apply(lambda prices: prices @ weights / weights.sum(), raw=True)


@portfolio
def top_momentum(market, lookback: int, count: int):
    momentum = market.frame("close").pct_change(lookback)
    return (momentum.rank(axis=1, ascending=False) <= count) / count


@portfolio
def calm_and_rising(market, window: int, trend: int, count: int):
    prices = market.frame("close")
    volatility = prices.pct_change().rolling(window).std()
    chosen = (volatility.rank(axis=1) <= count) & (prices > prices.rolling(trend).mean())
    return chosen.div(chosen.sum(axis=1), axis=0).fillna(0)
