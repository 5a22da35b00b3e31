"""Rows that were filled forward are no bars, so no order fills at their stale prices."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.data.files import BAR, assert_same, bars_at, daily, market

DAYS = pd.bdate_range("2021-01-04", periods=12)


def on_a_grid(frame, step, how):
    padded = frame.asfreq(step)
    if how == "copies":
        return padded.ffill()
    flat = padded.fillna(dict.fromkeys(BAR[:3], padded.close.ffill()) | {"close": padded.close.ffill()})
    return flat.fillna(0)


@wfo_dist.strategy(warmup=1)
def alternate(bars):
    return np.sign(np.diff(bars.close, prepend=np.nan))


@pytest.mark.parametrize("columns", [BAR, ["close", "volume"]], ids=len)
def test_nights_and_halts_without_volume_give_the_result_of_the_real_bars(columns, tmp_path):
    frame = market(DAYS, 9.5, 6.5)[0]
    frame = frame.drop(frame.index[70:75])
    study = {"strategy": {"use": alternate}, "execution": {"cost_bps": 1}}
    padded, real = (
        wfo_dist.backtest(study, {}, {"X": bars[columns]}, tmp_path)
        for bars in (on_a_grid(frame, "30min", "flat"), frame)
    )
    pd.testing.assert_frame_equal(padded.trades, real.trades)
    pd.testing.assert_series_equal(padded.oos, real.oos)


@pytest.mark.parametrize("how", ["copies", "flat"])
@pytest.mark.parametrize("columns", [BAR, BAR[:4], ["close"], ["close", "volume"]], ids=len)
def test_filled_nights_are_left_out_once_they_show(desk, columns, how):
    frame, _ = market(DAYS, 9.5, 6.5, step="5min")
    padded = on_a_grid(frame, "5min", how)[columns]
    read, times = desk.load(padded), frame.index.tz_localize(None).to_numpy("M8[us]")
    assert read.time[~np.isin(read.time, times)].max(initial=times[0]) < times[78]
    assert np.isin(times, read.time).mean() > 0.995
    np.testing.assert_array_equal(np.unique(read.session), DAYS.to_numpy("M8[D]"))
    cut = desk.load(padded[:"2021-01-12"])
    assert_same(cut, read.take(slice(len(cut))))


@pytest.mark.parametrize(("rhythm", "settled"), [("D", "2021-01-17"), ("B", "2022-01-01")])
def test_daily_closes_filled_over_weekends_and_holidays(desk, rhythm, settled):
    frame = bars_at(pd.bdate_range("2020-12-01" if rhythm == "B" else "2021-01-04", periods=700))[["close"]]
    frame = frame[~frame.index.strftime("%m%d").isin(["0101", "0704", "0901", "1225"])]
    padded = frame.asfreq(rhythm).ffill()
    read = desk.load(padded)
    days = read.session[read.session > np.datetime64(settled)]
    np.testing.assert_array_equal(days, frame[frame.index > settled].index.to_numpy("M8[D]"))
    for rows in (9, 30, 400):
        cut = desk.load(padded[:rows])
        assert_same(cut, read.take(slice(len(cut))))
    assert_same(desk.load(padded, filled_forward=True), desk.load(frame))
    assert len(desk.load(padded, filled_forward=False)) == len(padded)


def test_a_filled_row_added_to_a_file_is_judged_as_in_the_whole_file(desk):
    frame = daily(800, start="2018-12-03")[["close"]]
    frame.loc[frame.index.isin(pd.to_datetime(["2018-12-25", "2019-01-01"]))] = np.nan
    frame = frame.ffill()[:"2019-12-20"]
    frame = pd.concat([daily(100, seed=1, start="2018-07-16")[["close"]], frame])
    frame.iloc[-1] = frame.iloc[-2]
    before = desk.read(frame[:-1])
    assert_same(desk.read(frame), before)


@pytest.mark.parametrize("step", ["1min", "D"])
def test_closes_that_a_coarse_tick_leaves_unchanged_stay(desk, step):
    frame = bars_at(pd.date_range("2021-01-04", periods=1500, freq=step))
    closes = (frame[["close"]] / 25).round()
    assert (closes.close.diff() == 0).mean() > 0.3
    for kept in (closes, closes.assign(volume=frame.volume), closes.assign(volume=100)):
        assert len(desk.load(kept)) == len(kept)


def test_the_move_after_a_halt_that_closes_alone_cannot_prove_is_doubtful(tmp_path):
    frame = daily(300)[["close"]]
    frame.iloc[200:] *= 1.15
    frame.iloc[190:200] = frame.iloc[189]
    study = {"strategy": {"use": alternate}, "execution": {"cost_bps": 0}}
    summary = wfo_dist.backtest(study, {}, {"X": frame}, tmp_path).summary
    assert summary["without_doubtful"]["left_out"] == [str(frame.index[200].date())]
