"""Costs, exits and scores that can be worked out on paper, and that other tools have got wrong."""

import numpy as np
import pytest

from tests.bars import intraday_bars
from tests.simulation.scripts import backtest, frame_of

FLAT = (100, 100, 100, 100)


def fills(result):
    return list(result.trades[["reason", "price"]].itertuples(index=False, name=None))


def test_the_first_loss_counts_in_a_drawdown():
    result = backtest(frame_of([100, 90, 75], [1, 1, 1]), fill="close")
    assert result.summary["oos"]["max_drawdown"] == pytest.approx(0.25)


def test_equal_returns_have_no_sharpe():
    frame = frame_of(list(100 * 1.001 ** np.arange(251)), [1] * 251)
    result = backtest(frame, warmup=1, fill="close")
    np.testing.assert_allclose(result.oos, [0.001] * 250)
    assert result.summary["oos"]["sharpe"] is None
    assert result.summary["score"] is None


def test_intraday_bars_are_annualised_by_sessions():
    frame = intraday_bars(80, minutes=15).assign(script0=1.0)
    result = backtest(frame, warmup=1, fill="close")
    daily = frame["close"].groupby(frame.index.date).last().pct_change().dropna()
    assert len(frame) == 80 * 26
    assert result.summary["oos"]["sharpe"] == pytest.approx(daily.mean() / daily.std() * 252**0.5, rel=1e-9)


def test_both_sides_of_a_trade_pay():
    # 1,500 * (0.2183 - 0.2166) = 2.55 is less than 1,500 * (0.2183 + 0.2166) * 0.004 = 2.6094.
    result = backtest(frame_of([0.2166, 0.2183, 0.2183], [1, 0, 0]), cost_bps=40, fill="close")
    capital = 1500 / result.trades["units"].iloc[0]
    assert result.summary["oos"]["total_return"] * capital == pytest.approx(-0.0594, abs=1e-9)


def test_a_gap_through_the_stop_fills_at_the_open_though_the_profit_level_follows():
    frame = frame_of([FLAT, (100, 101, 99, 101), (85, 120, 85, 118)], [1, 1, 1])
    result = backtest(frame, stop_loss=0.025, take_profit=0.1)
    assert fills(result) == [("signal", 100), ("stop", 85)]
    assert result.summary["oos"]["total_return"] == pytest.approx(-0.15)


def test_the_bar_of_entry_can_stop_out():
    frame = frame_of([FLAT, (100, 101, 90, 99), (101, 111, 101, 110)], [1, 1, 1])
    result = backtest(frame, stop_loss=0.025)
    assert fills(result) == [("signal", 100), ("stop", 97.5)]
    assert result.oos.tolist() == pytest.approx([0, -0.025, 0])


@pytest.mark.parametrize(
    ("bar", "exits"),
    [
        ((101, 110, 75, 100), [("stop", 75)]),
        ((101, 125, 80, 100), []),
        ((101, 126, 80, 100), [("take_profit", 125)]),
        ((101, 126, 75, 100), [("stop", 75)]),
        ((125, 125, 60, 100), [("take_profit", 125)]),
    ],
)
def test_a_stop_needs_a_touch_and_a_profit_level_more(bar, exits):
    result = backtest(frame_of([(99, 99, 99, 99), FLAT, bar], [1, 1, 1]), stop_loss=0.25, take_profit=0.25)
    assert fills(result) == [("signal", 100), *exits]


def test_a_short_through_a_doubling_is_ruin_for_good():
    result = backtest(frame_of([100, 150, 210, 100, 50], [-1, -1, -1, 1, 1]), fill="close")
    assert result.oos.tolist() == pytest.approx([0, -0.5, -1, 0, 0])
    assert result.summary["oos"]["ruined"] == {"X": "2021-01-06"}


def test_cash_earns_the_risk_free_rate_and_the_sharpe_leaves_it_out():
    closes = list(100 + np.random.default_rng(0).normal(size=60).cumsum())
    idle = backtest(frame_of(closes, [0] * 60), risk_free=0.0504)
    np.testing.assert_allclose(idle.oos, 0.0002)
    assert idle.summary["oos"]["sharpe"] is None
    held = backtest(frame_of(closes, [1] * 60), risk_free=0.0504)
    excess = held.oos - 0.0002
    assert held.summary["oos"]["sharpe"] == pytest.approx(excess.mean() / excess.std() * 252**0.5)


def test_a_roll_gap_is_no_profit_but_both_its_sides_pay():
    frame = frame_of([100, 100, 120], [1, 1, 1]).assign(gap=[0, 0, 20])
    result = backtest(frame, data={"roll_column": "gap"}, cost_bps=10, fill="close")
    assert fills(result) == [("signal", 100), ("roll", 100), ("roll", 120)]
    assert result.oos.iloc[-1] == pytest.approx(-0.001 * (100 + 120) / 100)


def test_atr_sizing_works_below_zero():
    closes = [3, 1, -1, -3, -5, -7]
    settings = {"sizing": "atr", "size": 0.01, "atr_bars": 2, "fill": "close"}
    result = backtest(frame_of(closes, [-1] * 6), data={"adjustment": "difference"}, **settings)
    # Short 0.01 / 2 units from the third close, which then falls by 6.
    assert result.summary["oos"]["total_return"] == pytest.approx(0.03)


def test_a_delisting_return_is_in_the_returns_and_in_the_trades(tmp_path):
    universe = tmp_path / "universe.csv"
    universe.write_text("symbol,start,end,delisting_return\nX,2021-01-04,2021-01-06,-0.4\n")
    result = backtest(frame_of([100, 100, 110], [1, 1, 1]), data={"universe": universe}, fill="close")
    assert result.oos.tolist() == pytest.approx([0, 0, 1.1 * 0.6 - 1])
    trades = result.trades
    assert 1 + (trades["units"] * (110 - trades["price"]) - trades["cost"]).sum() == pytest.approx(1.1 * 0.6)
