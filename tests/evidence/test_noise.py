from dataclasses import replace

import numpy as np
from pytest import approx

from tests.bars import daily_bars, intraday_bars
from wfo_dist.data.instrument import Instrument
from wfo_dist.evidence import shuffle_sessions


def instrument(frame, symbol="A"):
    times = frame.index.to_numpy()
    columns = {name: frame[name].to_numpy() for name in frame}
    return Instrument(symbol, times, times.astype("datetime64[D]"), columns, columns["open"])


def shuffled(*instruments, seed=0, **options):
    return shuffle_sessions(instruments, np.random.default_rng(seed), **options)


def returns(bars):
    close = bars.columns["close"]
    return close[1:] / (close[:-1] + bars.columns.get("roll_gap", 0 * close)[1:]) - 1


def moves(bars):
    shapes = [
        bars.columns[name][1:] / bars.columns["close"][:-1] for name in ("close", "open", "high", "low")
    ]
    return np.c_[(*shapes, bars.columns["volume"][1:])][np.argsort(shapes[0])]


def test_every_move_is_used_once_in_a_new_order():
    real = instrument(daily_bars(500).assign(rate=np.arange(500.0)))
    (noise,) = shuffled(real)
    assert moves(noise) == approx(moves(real))
    assert abs(np.corrcoef(returns(noise), returns(real))[0, 1]) < 0.15
    assert noise.columns["close"][[0, -1]] == approx(real.columns["close"][[0, -1]])
    assert np.array_equal(noise.fill_open, noise.columns["open"])
    assert np.array_equal(noise.columns["rate"], real.columns["rate"])


def test_drift_can_be_removed():
    (noise,) = shuffled(instrument(daily_bars(500, drift=0.5)), keep_drift=False)
    assert returns(noise).mean() == approx(0, abs=1e-12)


def test_momentum_within_the_day_is_lost_and_overnight_gaps_stay_overnight():
    frame = intraday_bars(200, minutes=65)
    steps = np.random.default_rng(0).normal(0, 0.002, (200, 1)) * [10, 1, 1, 1, 1, 1]
    (noise,) = shuffled(instrument(frame.assign(close=np.cumprod(1 + steps))))
    by_session = np.append(0, returns(noise)).reshape(200, 6)
    assert abs(np.corrcoef(by_session[:, 1], by_session[:, 2])[0, 1]) < 0.2
    assert by_session.std(axis=0) == approx(steps.std(axis=0), rel=0.02)


def test_instruments_and_legs_are_shuffled_together():
    frame = daily_bars(1000)
    whole, late = instrument(frame), instrument(frame[100:] * 2, "B")
    first, second, pair = shuffled(whole, late, replace(whole, legs=(whole, instrument(frame * 3))))
    assert np.corrcoef(returns(first)[100:], returns(second))[0, 1] > 0.8
    assert moves(second) == approx(moves(late))
    assert returns(pair.legs[1]) == approx(returns(first))


def test_prices_at_or_below_zero_are_shuffled_as_differences():
    real = instrument(daily_bars(300) - 100)
    (noise,) = shuffled(real)
    assert np.sort(np.diff(noise.columns["close"])) == approx(np.sort(np.diff(real.columns["close"])))
    assert (noise.columns["high"] >= noise.columns["close"]).all()


def test_a_roll_gap_goes_with_its_bar():
    real = instrument(daily_bars(300).assign(roll_gap=np.where(np.arange(300) % 60 == 59, 4.0, 0.0)))
    assert np.sort(returns(shuffled(real)[0])) == approx(np.sort(returns(real)))
