"""The summary describes the account that was traded, and not those that would trade each instrument alone."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import market
from tests.studies import small_study
from wfo_dist import Orders, strategy
from wfo_dist.evidence.verdict import score_beyond_holding

BARS = market(3, 700)
REVERSION = {"strategy": {"use": "limit_reversion"}, "params": {"trend": 20, "entry": 60, "dip": 0.1}}
ACCOUNTS = {
    "funding": small_study(execution={"funding_long": 0.2}),
    "weights": small_study(execution={"weights": {"S000": 0.05, "S001": 0.95, "S002": 0}}),
    "whole units": small_study(execution={"whole_units": True, "capital": 300}),
    "places": small_study(execution={"max_positions": 1, "max_bars": 2}) | REVERSION,
    "target volatility": small_study(execution={"target_volatility": 0.3}),
}


@pytest.mark.parametrize("study", ACCOUNTS.values(), ids=ACCOUNTS)
def test_trade_statistics_are_those_of_the_tables(study):
    result = wfo_dist.run(study, BARS, ray="off")
    trips, found = result.round_trips, result.summary["trades"]
    before = (1 + result.oos).cumprod().shift(fill_value=1)
    returns = trips["profit"] / before[trips["entry_time"]].to_numpy()
    assert (found["count"], found["hit_rate"]) == (len(trips), (returns > 0).mean())
    assert found["profit_factor"] == pytest.approx(returns[returns > 0].sum() / -returns[returns < 0].sum())
    assert found["holding_bars"] == pytest.approx(trips["bars_held"].mean())
    assert result.summary["evidence"]["effective_sample"]["holdings"] == len(trips)


def test_the_legs_of_a_pair_make_one_holding():
    pair = {"strategy": {"use": "pair_spread"}, "params": {"window": 20, "entry": 1, "exit": 0}}
    result = wfo_dist.run(small_study(data={"legs": {"pair": ["S000", "S001"]}}) | pair, BARS, ray="off")
    trips, found = result.round_trips, result.summary["trades"]
    entries = trips["entry_time"][trips["leg"] == "S000"]  # A new fit may reverse the other leg alone.
    profits = trips["profit"].groupby(entries.searchsorted(trips["entry_time"], "right")).sum()
    assert found["count"] == len(entries) > 20 and found["hit_rate"] == (profits > 0).mean()


def test_a_target_volatility_scales_the_regimes():
    def earned(volatility):
        result = wfo_dist.run(small_study(execution={"target_volatility": volatility}), BARS, ray="off")
        return result.summary["evidence"]["regimes"]["trending"]["annual_return"]

    assert earned(0.1) == pytest.approx(2 * earned(0.05))


def test_an_edge_in_the_priority_is_tested_and_other_priorities_are_other_looks():
    random, days, bars = np.random.default_rng(0), pd.bdate_range("2010-01-04", periods=900), {}
    for symbol in "ABCDEF":
        hint = random.normal(size=len(days))
        moves = random.normal(0, 0.01, len(days)) + 0.002 * np.append(0, hint[:-1])
        close = 100 * np.exp(np.cumsum(moves + random.normal(0, 0.001, len(days))))
        bars[symbol] = pd.DataFrame({"open": close / np.exp(moves), "close": close, "hint": hint}, days)

    @strategy(warmup=1)
    def ranked(bars, sign):
        return Orders(buy=bars.close > 0, priority=sign * bars["hint"])

    def tested(sign):
        execution = {"cost_bps": 0, "max_positions": 2, "max_bars": 1}
        study = small_study(strategy={"use": ranked}, data={"known_at_close": ["hint"]}, execution=execution)
        return wfo_dist.run(study | {"params": {"sign": sign}}, bars, ray="off")

    result = tested(1)
    whole = score_beyond_holding(result.oos.to_numpy(), result.tables["oos"]["buy_and_hold"].to_numpy())
    assert result.summary["evidence"]["tests"]["scores"]["holding"] == pytest.approx(whole, rel=0.1)
    assert result.summary["verdict"] == "pass"
    assert tested(-1).summary["evidence"]["tests"]["effective_looks"] > 1.9


def test_each_side_of_a_portfolio_pays_its_own_funding():
    study = small_study(strategy={"use": "rotation"}, execution={"funding_long": 0.1})
    summary = wfo_dist.run(study | {"params": {"lookback": 20, "count": 1}}, BARS, ray="off").summary
    assert summary["portfolio"]["long_profit"] == pytest.approx(summary["account"]["equity"] - 1)
    assert summary["portfolio"]["short_profit"] == 0


def test_the_cost_that_breaks_even_is_the_same_wherever_the_cost_is_given():
    by_symbol = {"cost_bps": 0, "instruments": {symbol: {"cost_bps": 50} for symbol in BARS}}
    one, other = (
        wfo_dist.run(small_study(execution=execution), BARS, ray="off").summary["trades"]
        for execution in ({"cost_bps": 50}, by_symbol)
    )
    assert one["break_even_cost_bps"] == pytest.approx(other["break_even_cost_bps"])


def test_each_fold_breaks_even_at_the_costs_that_it_paid():
    bars = {"S000": BARS["S000"], "S001": BARS["S001"][300:]}
    plain, dear = (
        wfo_dist.run(small_study(execution={"instruments": terms}), bars, ray="off").summary["trades"]
        for terms in ({}, {"S001": {"cost_bps": 200}})
    )
    assert dear["by_fold"][0] == plain["by_fold"][0] and dear["by_fold"][-1] != plain["by_fold"][-1]


def test_a_holding_that_is_ruined_has_no_sharpe_ratio():
    crashed = BARS["S000"].mul(np.where(np.arange(700) < 600, 1, 0.6), axis=0)
    study = small_study(execution={"size": 3, "resize": "1w"}, data={"bad_prices": "accept"})
    summary = wfo_dist.run(study, {"S000": crashed}, ray="off").summary
    assert summary["buy_and_hold"]["total_return"] == -1
    assert summary["evidence"]["instruments"][0]["buy_and_hold_sharpe"] is None


@pytest.mark.parametrize("name", ["places", "target volatility"])
def test_a_matrix_trades_the_same_account(name):
    found = wfo_dist.matrix(ACCOUNTS[name], BARS, train=[200], test=[100], ray="off")
    validation = ACCOUNTS[name]["validation"] | {"first_test": found.summary["first_session"]}
    result = wfo_dist.run(ACCOUNTS[name] | {"validation": validation}, BARS, ray="off")
    np.testing.assert_allclose(found.returns[200, 100], result.oos, atol=1e-14)
    assert result.summary["evidence"]["tests"]["looks"] == 1


def test_a_backtest_of_a_portfolio_allows_for_a_warm_up_that_ends_with_the_data():
    study = small_study(strategy={"use": "rotation"}) | {"params": {"lookback": 20, "count": 1}}
    earlier = {symbol: BARS[symbol] for symbol in ("S000", "S001")}
    with_new, without = (
        wfo_dist.backtest(study, {}, bars) for bars in (earlier | {"S002": BARS["S002"][-30:]}, earlier)
    )
    assert with_new.oos.equals(without.oos)
