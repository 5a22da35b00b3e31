"""Opens that copy the close before, exactly or nearly, are not filled at. True ones are."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, intraday_bars
from tests.data.files import BAR, assert_same, bars_at, daily, market


def with_opens(frame, opens):
    opens = opens.fillna(frame.open)
    return frame.assign(open=opens, high=np.maximum(frame.high, opens), low=np.minimum(frame.low, opens))


def copying(frame, share=0.0):
    """Opens that show only a share of the true gap."""
    before = frame.close.shift()
    return with_opens(frame, before + share * (frame.open - before))


def waits(desk, frame, **settings):
    return np.isnan(desk.load(frame, **settings).fill_open)


def test_copied_opens_wait_as_a_plain_loop_says(desk):
    frame = daily_bars(300)
    copied = np.random.default_rng(0).random(300) < np.where(np.arange(300) < 200, 0.93, 0.2)
    frame["open"] = np.where(copied, copying(frame).open, frame.open)
    same = (frame.open == frame.close.shift()).tolist()
    expected = [same[t] and sum(same[max(0, t - 19) : t + 1]) >= 18 for t in range(300)]
    assert 100 < sum(expected) < 200
    assert waits(desk, frame, adjustment="none").tolist() == expected  # Futures are spared the other tests.
    assert waits(desk, frame)[expected].all()
    assert "only copies the close" in desk.dataset(frame).notes[0]


def test_opens_may_equal_the_last_close_while_a_market_stays_open(desk):
    for times in (
        pd.date_range("2021-01-01", periods=99),
        pd.date_range("2021-01-01", periods=999, freq="h"),
    ):
        assert not waits(desk, copying(bars_at(times))).any()
        assert not waits(desk, copying(bars_at(times), 0.01)).any()
    frame = copying(market(pd.bdate_range("2021-01-04", periods=30), 9.5, 6.5)[0])
    assert np.flatnonzero(waits(desk, frame)).tolist() == list(range(18 * 13, 30 * 13, 13))


@pytest.mark.parametrize(("share", "judged_by"), [(0.001, 21), (0.05, 21), (0.2, 300)])
def test_opens_with_a_sliver_of_the_gap_wait(desk, share, judged_by):
    frame = copying(daily_bars(1000, 1), share)
    assert waits(desk, frame)[judged_by:].mean() > 0.85
    assert not waits(desk, frame, trust_opens=True).any()


def test_opens_that_are_the_close_with_noise_wait(desk):
    frame = daily_bars(600)
    noisy = with_opens(frame, frame.close.shift() * (1 + np.random.default_rng(0).normal(0, 3e-4, 600)))
    noisy.iloc[300:, :4] /= 2  # One large gap does not make the others true.
    assert np.flatnonzero(~waits(desk, noisy)).tolist() == list(range(21))


def test_weekly_and_intraday_near_copies_wait(desk):
    weekly = (
        daily_bars(2000)
        .resample("W-FRI")
        .agg({"open": "first", "high": "max", "low": "min", "close": "last"})
    )
    assert not waits(desk, weekly).any()
    assert waits(desk, copying(weekly, 0.02))[21:].all()
    found = waits(desk, copying(intraday_bars(60), 0.02))
    assert np.flatnonzero(found).tolist() == list(range(21 * 26, 60 * 26, 26))


def test_true_opens_are_filled_at(desk):
    for seed in range(10):
        assert not waits(desk, daily_bars(2500, seed)).any()
        assert not waits(desk, daily(2500, seed)).any()  # Gaps of a fifth of the day's move.


def test_a_market_that_shuts_only_at_weekends_keeps_its_opens(desk):
    frame = daily_bars(500)
    gaps = np.random.default_rng(0).normal(0, np.where(frame.index.day_of_week == 0, 3e-3, 1e-4))
    assert not waits(desk, with_opens(frame, frame.close.shift() * (1 + gaps))).any()
    assert not waits(desk, copying(frame, 0.05), adjustment="none").any()


def test_no_later_bar_changes_which_opens_wait(desk):
    frame = copying(daily_bars(900, 2), np.repeat([1, 0.2, 0.2, 0.02, 0, 1], 150))
    whole = waits(desk, frame)
    assert 200 < whole.sum() < 700
    for count in range(10, 900, 23):
        np.testing.assert_array_equal(waits(desk, frame[:count]), whole[:count])


@wfo_dist.strategy(warmup=1)
def fade(bars):
    return -np.sign(np.diff(bars.close, prepend=np.nan))


def test_fading_the_index_earns_no_more_than_fading_its_fund(market_data, tmp_path):
    def sharpe(path, **settings):
        data = {"start": "2006-01-01", "end": "2013-12-31", **settings}
        study = {"strategy": {"use": fade}, "data": data, "execution": {"cost_bps": 0}}
        return wfo_dist.backtest(study, data=market_data / path, store=tmp_path).summary["oos"]["sharpe"]

    assert (
        sharpe("sp500_index.csv") < sharpe("etfs/SPY.csv") + 0.1 < sharpe("sp500_index.csv", trust_opens=True)
    )


def filled_forward(frame, days, how):
    whole = frame.reindex(days)
    if how == "whole bars":
        return whole.ffill()
    if how == "whole bars, no volume":
        return whole.fillna({"volume": 0}).ffill()
    flat = whole.fillna(dict.fromkeys(["open", "high", "low", "close"], whole.close.ffill()))
    return flat.fillna({"volume": 0}) if how == "last close" else flat


@pytest.mark.parametrize("how", ["whole bars, no volume", "last close", "last close, blank volume"])
@pytest.mark.parametrize("rhythm", ["B", "D"])
def test_holidays_and_halts_filled_forward_are_no_bars(desk, how, rhythm):
    frame = daily(300).drop(daily(300).index[[7, 40, *range(100, 115), 200]])
    padded = filled_forward(frame, pd.date_range(*frame.index[[0, -1]], freq=rhythm, name="date"), how)
    assert_same(desk.load(padded), desk.load(frame))
    assert "filler" in {suspect.kind for suspect in desk.dataset(padded).suspects}


@pytest.mark.parametrize("columns", [BAR, BAR[:4]])
def test_bars_that_keep_repeating_the_one_before_are_left_out_from_the_second(desk, columns):
    frame = daily(300)[columns]
    padded = filled_forward(frame, pd.date_range(*frame.index[[0, -1]], name="date"), "whole bars")
    read = desk.load(padded)
    np.testing.assert_array_equal(np.delete(read.session, 5), frame.index.to_numpy("M8[D]"))
    assert_same(
        desk.load(padded[:200]),
        read.take(slice(np.searchsorted(read.session, padded.index.to_numpy("M8[D]")[200]))),
    )


def test_unchanged_prices_that_may_be_real_stay(desk):
    frame = daily(100)
    quiet = frame.copy()
    quiet.iloc[[20, 50], :4] = frame.close.to_numpy()[[19, 49], None].repeat(4, axis=1)
    for kept in (quiet, quiet[BAR[:4]], quiet.assign(volume=0), quiet[["close"]]):
        assert len(desk.load(kept)) == len(kept)
    paying = quiet[["close"]].assign(dividend=np.where(np.arange(100) == 50, 1.0, 0))
    assert len(desk.load(paying, prices="raw", filled_forward=True)) == 99


def test_small_true_gaps_before_an_intraday_session_are_no_copies():
    # Each gap is about half of the first bar's move, and so a tenth of the session's.
    study = {"strategy": {"use": "momentum"}, "execution": {"cost_bps": 0}}
    result = wfo_dist.backtest(study, {"lookback": 5}, {"A": intraday_bars(2000, seed=(0, 0))})
    assert not [note for note in result.summary["notes"] if "copies" in note]
