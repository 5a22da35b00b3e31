"""Intraday bars are lined up so that no order knows of a time after its fill."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests import bars
from wfo_dist.errors import DataError, StudyError

A, B = (bars.intraday_bars(30, seed, minutes=5) for seed in (1, 2))


@wfo_dist.portfolio(warmup=0)
def follow(market):
    """Holds A in the direction of B's latest bar."""
    moves = market.frame(market.close - market.open).ffill().fillna(0)
    return np.sign(moves.to_numpy()[:, ::-1]) * [1, 0]


@wfo_dist.strategy(warmup=0)
def spread(bars):
    return np.tile([1, -1], (len(bars.close), 1))


def backtest(a, b, use=follow, **data):
    study = {"data": {"trust_opens": True, **data}, "strategy": {"use": use}, "execution": {"cost_bps": 0}}
    return wfo_dist.backtest(study, {}, {"A": a, "B": b})


@pytest.mark.parametrize("moved", ["A", "B"])
def test_bars_stamped_at_their_end_meet_those_stamped_at_their_start(moved):
    frames = {"A": A, "B": B}
    frames[moved] = frames[moved].shift(freq="5min")
    np.testing.assert_array_equal(backtest(*frames.values(), stamped="mixed").oos, backtest(A, B).oos)


@pytest.mark.parametrize("data", [{}, {"resample": "15m"}, {"legs": {"pair": ["A", "B"]}}])
def test_a_market_without_breaks_is_not_taken_to_be_stamped_unlike_its_partner(data):
    coin = A[:2000].set_axis(pd.date_range("2021-01-04 00:05", periods=2000, freq="5min"))
    with pytest.raises(DataError, match="times of B seem to mark the end of each bar, and those of A do not"):
        backtest(coin, coin.between_time("09:35", "16:00"), spread if "legs" in data else follow, **data)


@pytest.mark.parametrize(("zone", "problem"), [("America/New_York", "different zones"), (None, "have none")])
def test_unlike_clocks_need_a_timezone(zone, problem):
    a, b = A.tz_localize("UTC"), B.tz_localize("UTC").tz_convert(zone)
    with pytest.raises(StudyError, match=f"needs one clock.*{problem}"):
        backtest(a, b)
    np.testing.assert_array_equal(backtest(a, b, timezone="UTC").oos, backtest(A, B).oos)


def test_one_zone_that_changes_its_clocks_is_one_clock():
    times = pd.date_range("2021-03-01", "2021-03-28", freq="h", tz="America/New_York")
    a, b = (frame[: len(times)].set_axis(times) for frame in (A, B))
    assert len(backtest(a, b.drop(b["2021-03-14 00:00":"2021-03-14 05:00"].index)).trades)


def test_a_bar_that_opened_before_the_order_fills_at_its_close():
    a, b = (bars.intraday_bars(30, seed, minutes=60) for seed in (1, 2))
    fills = backtest(a, b.shift(freq="30min")).trades.query("reason == 'signal'")
    overnight = fills["time"].dt.hour == 9
    expected = np.where(overnight, a["open"][fills["time"]], a["close"][fills["time"]])
    np.testing.assert_array_equal(fills["price"], expected)
