"""Indicators against TA-Lib, pandas and exact arithmetic."""

import statistics
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.strategies.made_up import walk
from wfo_dist import indicators as ind
from wfo_dist.indicators.memo import Memo
from wfo_dist.strategies import Bars

BARS = walk(700).columns
HIGH, LOW, CLOSE = BARS["high"], BARS["low"], BARS["close"]
OF_ONE_SERIES = ["sma", "ema", "wma", "rolling_std", "zscore", "highest", "lowest", "rsi", "momentum"]
OF_ONE_SERIES += ["returns", "realised_volatility"]


def every_indicator(high, low, close, n):
    found = {name: getattr(ind, name)(close, n) for name in OF_ONE_SERIES}
    found |= {"atr": ind.atr(high, low, close, n), "adx": ind.adx(high, low, close, n)}
    return found | ind.macd(close, n, 2 * n, 3)._asdict() | ind.bollinger(close, n)._asdict()


def assert_as_talib(high, low, close, n):
    talib = pytest.importorskip("talib")
    ours = every_indicator(high, low, close, n)
    theirs = {
        "sma": talib.SMA(close, n),
        "ema": talib.EMA(close, n),
        "wma": talib.WMA(close, n),
        "highest": talib.MAX(close, n),
        "lowest": talib.MIN(close, n),
        "rsi": talib.RSI(close, n),
        "momentum": talib.MOM(close, n),
        "returns": talib.ROCP(close, n),
        "atr": talib.ATR(high, low, close, n),
        "adx": talib.ADX(high, low, close, n),
    }
    for name, values in theirs.items():
        assert_allclose(ours[name], values, rtol=1e-8, atol=1e-9, err_msg=name)
    assert_allclose(ind.bollinger(close, n), talib.BBANDS(close, n, 2, 2), rtol=1e-6)
    # TA-Lib starts its fast average later, a difference that dies away.
    assert_allclose(np.array(ind.macd(close))[:, 300:], np.array(talib.MACD(close))[:, 300:], atol=1e-9)


@pytest.mark.parametrize("n", [2, 14, 200])
def test_agrees_with_talib(n):
    assert_as_talib(HIGH, LOW, CLOSE, n)


def test_agrees_with_talib_on_real_bars(market_data):
    for path in sorted((market_data / "etfs").iterdir())[:5]:
        frame = pd.read_csv(path).rename(columns=str.lower)
        assert_as_talib(*(frame[name].to_numpy() for name in ("high", "low", "close")), 14)


@pytest.mark.parametrize("n", [5, 63])
def test_agrees_with_pandas(n):
    close = pd.Series(CLOSE)
    window = close.rolling(n)
    assert_allclose(ind.rolling_std(CLOSE, n), window.std(), rtol=1e-7)
    assert_allclose(ind.zscore(CLOSE, n), (close - window.mean()) / window.std(), atol=1e-6)
    assert_allclose(ind.realised_volatility(CLOSE, n), close.pct_change().rolling(n).std(), rtol=1e-7)
    assert_array_equal(ind.lag(CLOSE, n), close.shift(n))


@pytest.mark.parametrize("n", [1, 3, 4, 50])
def test_sma_of_quotes_is_the_exact_decimal_mean_rounded_once(n):
    cents = 1000 + np.cumsum(np.random.default_rng(0).integers(-1, 2, 3000))
    exact = [float(Fraction(int(cents[end - n : end].sum()), 100 * n)) for end in range(n, 3001)]
    assert_array_equal(ind.sma(cents / 100, n)[n - 1 :], exact)


def test_sma_of_any_floats_is_their_exact_mean_rounded_once():
    x = np.exp(np.random.default_rng(0).normal(0, 3, 1000))
    exact = [float(sum(map(Fraction, x[end - 7 : end])) / 7) for end in range(7, 1001)]
    assert_array_equal(ind.sma(x, 7)[6:], exact)


@pytest.mark.parametrize("level", [0.0, 0.1, 1 / 3, 1234.56, 1e8 + 0.1])
def test_a_flat_stretch_has_exactly_its_level_and_no_deviation(level):
    x = np.concatenate([CLOSE * np.pi, np.full(50, level)])
    for n in (2, 5, 7, 49):
        assert ind.sma(x, n)[-1] == ind.wma(x, n)[-1] == level
        assert ind.rolling_std(x, n)[-1] == ind.zscore(x, n)[-1] == 0


def test_deviation_of_small_moves_around_a_large_price():
    x = 1e8 + np.random.default_rng(0).normal(0, 1e-3, 300)
    exact = [statistics.stdev(x[end - 20 : end]) for end in range(20, 301)]
    assert_allclose(ind.rolling_std(x, 20)[19:], exact, rtol=1e-10)


@pytest.mark.parametrize("n", [2, 9])
def test_later_bars_change_no_bit(n):
    close = np.where(np.arange(700) % 97 == 40, np.nan, CLOSE * np.pi)
    whole = every_indicator(HIGH, LOW, close, n)
    for end in [*range(45), 333, 699]:
        for name, values in every_indicator(HIGH[:end], LOW[:end], close[:end], n).items():
            assert_array_equal(values, whole[name][:end], err_msg=name)


def test_missing_values_are_skipped():
    gappy = CLOSE.copy()
    gappy[[0, 1, 100, 101, 350]] = [np.nan, np.nan, np.nan, np.inf, np.nan]
    kept = np.isfinite(gappy)
    without = every_indicator(HIGH[kept], LOW[kept], CLOSE[kept], 10)
    for name, values in every_indicator(HIGH, LOW, gappy, 10).items():
        assert np.isnan(values[~kept]).all()
        assert_array_equal(values[kept], without[name], err_msg=name)


def test_a_window_longer_than_the_data_gives_no_values():
    assert all(np.isnan(values).all() for values in every_indicator(HIGH, LOW, CLOSE, 10**12).values())


@pytest.mark.parametrize("n", [0, -3, 2.5, np.nan])
def test_impossible_windows_are_refused(n):
    for name in OF_ONE_SERIES:
        with pytest.raises(ValueError, match="whole number of bars"):
            getattr(ind, name)(CLOSE, n)


def test_a_series_gives_a_series():
    close = pd.Series(CLOSE, pd.date_range("2020", periods=700))
    mean = ind.sma(close, n=5.0)
    assert mean.index.equals(close.index)
    assert_array_equal(mean, ind.sma(CLOSE, 5))
    assert_array_equal(ind.crosses_above(close, mean), ind.crosses_above(CLOSE, mean.to_numpy()))


def test_signals():
    x = np.array([np.nan, 3, 1, 2, 3, 3, 2, 1])
    assert np.flatnonzero(ind.crosses_above(x, 2)).tolist() == [4]
    assert np.flatnonzero(ind.crosses_below(x, 2)).tolist() == [2, 7]
    assert ind.hold([0, 1, 0, 1, 0, np.nan, 1], [0, 0, 0, 1, 0, 0, 0]).tolist() == [0, 1, 1, 0, 0, 0, 1]
    assert ind.lag(np.array([True, False])).tolist() == [False, True]
    with pytest.raises(ValueError, match="look ahead"):
        ind.lag(x, -1)


def test_sessions_agree_with_pandas():
    bars = Bars(walk(200, per_session=12), Memo(200))
    frame, day = bars.frame, bars.session
    value = (frame.high + frame.low + frame.close) / 3 * frame.volume
    assert_allclose(ind.session_vwap(bars), value.groupby(day).cumsum() / frame.volume.groupby(day).cumsum())
    number = frame.groupby(day).cumcount()
    assert_array_equal(ind.bar_of_session(bars), number)
    assert_array_equal(ind.minutes_into_session(bars), 5 * number)
    high, low = ind.opening_range(bars, 15)
    assert_array_equal(high, frame.high.where(number < 3).groupby(day).transform("max").where(number >= 3))
    assert_array_equal(low, frame.low.where(number < 3).groupby(day).transform("min").where(number >= 3))
