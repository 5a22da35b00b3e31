"""Adjustment, placeholders, opens that cannot be filled at, and what is called suspect."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from tests.data.files import assert_holds, bars_at, daily, market
from wfo_dist.errors import DataError

PRICES = ["open", "high", "low", "close"]


def test_an_adjusted_close_adjusts_the_whole_bar(desk):
    raw = daily()
    factor = np.where(np.arange(60) < 30, 0.25, 1.0)
    instrument = desk.read(raw.assign(**{"Adj Close": raw.close * factor}))
    for name in PRICES:
        np.testing.assert_allclose(instrument.columns[name], raw[name] * factor, rtol=1e-14)
    np.testing.assert_array_equal(instrument.fill_open, instrument.columns["open"])
    assert_holds(desk.read(raw.assign(adj_close=np.nan)), raw)
    assert_holds(desk.read(raw.assign(adj_close=raw.close / 2), columns={"close": "close"}), raw)


def test_adjusted_and_raw_prices_are_never_mixed(desk):
    raw = daily()
    assert len(desk.read(raw.assign(adj_close=raw.close[:-1] / 2))) == 59
    with pytest.raises(DataError, match="most rows have no adjusted close"):
        desk.read(raw.assign(adj_close=raw.close[:5] / 2))


def test_placeholders(desk):
    frame = daily()
    frame.iloc[10, 0], frame.iloc[11, 0], frame.iloc[30, :4], frame.iloc[40, 3] = 0, np.nan, 0, np.nan
    instrument = desk.read(frame)
    assert_holds(instrument, frame.drop(frame.index[[30, 40]]), ["close"])
    assert np.flatnonzero(np.isnan(instrument.fill_open)).tolist() == [10, 11]
    assert np.isnan(instrument.columns["open"][10])
    assert "open is zero or missing: X (2 bars" in desk.dataset().notes[0]


def test_back_adjusted_closes_pass_through_zero(desk):
    frame = pd.DataFrame({"close": np.abs(np.arange(60.0) - 40) - 10}, daily().index)
    assert_holds(desk.read(frame), frame, ["close"])
    assert desk.dataset().entries["X"].lowest_price == -10
    assert desk.dataset(before=date(2021, 1, 9)).entries["X"].lowest_price == 26


def copying(frame):
    return frame.assign(open=frame.close.shift().fillna(frame.open))


def test_copied_opens_wait_as_a_plain_loop_says(desk):
    frame = daily(300)
    copied = np.random.default_rng(0).random(300) < np.where(np.arange(300) < 200, 0.93, 0.2)
    frame["open"] = np.where(copied, copying(frame).open, frame.open)
    same = (frame.open == frame.close.shift()).tolist()
    expected = [same[t] and sum(same[max(0, t - 19) : t + 1]) >= 18 for t in range(300)]
    assert 100 < sum(expected) < 200
    assert np.isnan(desk.read(frame).fill_open).tolist() == expected
    assert "only copies the close" in desk.dataset().notes[0]


def test_opens_may_equal_the_last_close_while_a_market_stays_open(desk):
    for times in (
        pd.date_range("2021-01-01", periods=99),
        pd.date_range("2021-01-01", periods=999, freq="h"),
    ):
        assert not np.isnan(desk.load(copying(bars_at(times))).fill_open).any()
    instrument = desk.load(copying(market(pd.bdate_range("2021-01-04", periods=30), 9.5, 6.5)[0]))
    assert np.flatnonzero(np.isnan(instrument.fill_open)).tolist() == list(range(18 * 13, 30 * 13, 13))


def test_suspects_and_the_holdout(desk):
    frame = daily(500)
    frame.iloc[50:, :4] /= 2
    frame.iloc[100, 1] = 1
    frame.iloc[150:156, :4] = frame.iloc[150, :4]
    frame = frame.drop(frame.index[200:220]).drop(frame.index[300:400])
    desk.write("X.csv", frame)
    days = daily(500).index.strftime("%Y-%m-%d")
    expected = {
        "split": days[50],
        "range": days[100],
        "stale": days[154],
        "gap": days[220],
        "reused": days[400],
    }
    assert {suspect.kind: suspect.when for suspect in desk.dataset().suspects} == expected
    assert [suspect.kind for suspect in desk.dataset(before=date.fromisoformat(days[100])).suspects] == [
        "split"
    ]


def test_a_roll_column_must_be_named_or_dismissed(desk):
    frame = daily().assign(RINFO=np.nan)
    frame.iloc[[5, 20], -1], frame.iloc[20, 3] = [3.0, 4.0], np.nan
    with pytest.raises(DataError, match='roll_column = "RINFO"'):
        desk.read(frame)
    gaps = desk.load(roll_column="rinfo").columns["roll_gap"]
    assert {row: gaps[row] for row in np.flatnonzero(gaps)} == {5: 3, 20: 4}
    assert desk.load(roll_column="RINFO", resample="1w").columns["roll_gap"].sum() == 7
    assert "roll_gap" not in desk.load(roll_column=False).columns
    with pytest.raises(DataError, match="Did you mean 'RINFO'"):
        desk.load(roll_column="RINF")
