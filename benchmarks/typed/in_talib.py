"""Rules as tutorials and forums write them with TA-Lib. Each has a twin of the same name in `twins.py`."""

import numpy as np
import pandas as pd
import talib
from talib import ADX, EMA

from wfo_dist import strategy


@strategy
def talib_cross(bars, fast: int, slow: int):
    return talib.SMA(bars.close, fast) > talib.SMA(bars.close, slow)


@strategy
def talib_macd(bars, fast: int, slow: int, signal: int):
    df = bars.frame.copy()
    df["macd"], df["signal"], df["histogram"] = talib.MACD(
        df["close"], fastperiod=fast, slowperiod=slow, signalperiod=signal
    )
    return np.where(df["macd"] > df["signal"], 1, 0)


@strategy
def talib_bands(bars, window: int, width: float, oversold: float):
    _upper, middle, lower = talib.BBANDS(bars.close, timeperiod=window, nbdevup=width, nbdevdn=width)
    rsi = talib.RSI(bars.close, timeperiod=14)
    signal = np.full(len(bars), np.nan)
    signal[(bars.close < lower) & (rsi < oversold)] = 1
    signal[bars.close > middle] = 0
    return pd.Series(signal).ffill()


@strategy
def talib_trend(bars, fast: int, slow: int, strength: float):
    df = bars.frame
    trending = ADX(df.high, df.low, df.close, timeperiod=14) > strength
    side = np.where(EMA(df.close.values, fast) > EMA(df.close.values, slow), 1, -1)
    return side * trending
