import json
import re

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import wfo_dist
from benchmarks.markets import bars_of, cash_fund, walk
from tests.assessment.studies import follow_hint, hinted_bars, hinted_market, study
from wfo_dist import evidence, strategy
from wfo_dist.evidence.timing import is_cash


@strategy(warmup=0)
def constant(bars, target: float):
    return np.full(len(bars.close), target)


@strategy(warmup=0)
def long_on_hint(bars, threshold: float):
    return bars["hint"] > threshold


def built_in(name, **params):
    return study(execution={"fill": "close"}) | {"strategy": {"use": name}, "params": params}


def holding(target, **tables):
    return study(**tables) | {"strategy": {"use": constant}, "params": {"target": target}}


def test_an_edge_passes_and_the_ledger_records_it():
    summary = wfo_dist.run(study(), hinted_market()).summary
    assert summary["verdict"] == "pass"
    low, high = summary["evidence"]["sharpe_interval"]
    assert 0 < low < summary["oos"]["sharpe"] < high
    assert summary["evidence"]["neighbourhood"]["shape"] == "plateau"
    assert summary["evidence"]["walk_forward_efficiency"] == approx(1, abs=0.25)
    assert wfo_dist.trials()["strategies"][0]["specifications"][0]["verdict"] == "pass"


def test_costs_that_eat_the_edge_fail():
    summary = wfo_dist.run(study(execution={"cost_bps": 60}), hinted_market()).summary
    assert summary["verdict"] == "fail"
    assert summary["evidence"]["walk_forward_efficiency"] is None


def test_holding_a_rising_market_is_only_the_market():
    summary = wfo_dist.run(holding(1.0), hinted_market(sharpe=0, drift=0.4)).summary
    assert summary["evidence"]["deflated_sharpe"] > 0.99
    assert summary["evidence"]["market"]["beta"] == approx(1, abs=0.01)
    assert summary["verdict"] == "inconclusive"


def test_a_strategy_that_never_trades_has_undefined_evidence():
    summary = wfo_dist.run(holding([0.0], evidence={"noise_paths": 2}), hinted_bars()).summary
    found = json.loads(json.dumps(summary["evidence"], allow_nan=False))
    assert [found[name] for name in ("sharpe_interval", "deflated_sharpe", "pbo")] == [None] * 3
    assert (summary["verdict"], found["noise"]["best_sharpes"]) == ("inconclusive", [None, None])


def test_a_ruin_fails_at_once():
    bars = hinted_bars(950, sharpe=0, drift=0.4)
    bars.iloc[-5:, :2] *= 0.4
    summary = wfo_dist.run(holding(20.0), bars).summary
    assert (summary["verdict"], summary["evidence"]["sharpe_interval"]) == ("fail", None)
    assert "ruined" in summary["reasons"][0]


@pytest.mark.parametrize("sessions", [201, 202, 225])
def test_a_few_sessions_cannot_pass(sessions):
    assert wfo_dist.run(study(), hinted_bars(sessions, sharpe=60)).summary["verdict"] == "inconclusive"


def test_the_two_deflations_use_their_own_counts_and_excess_returns():
    paying = study(execution={"risk_free": 0.05})
    for seed in (1, 2):
        wfo_dist.run(paying, {f"other{seed}": hinted_bars(seed=seed)})
    result = wfo_dist.run(paying, hinted_bars(sharpe=1.5))
    found, excess = result.summary["evidence"], result.oos.to_numpy() - 0.05 / 252
    assert (found["tests"]["looks"], found["in_sample"]["trials"]) == (3, 12)
    score = stats.ttest_1samp(excess, 0).statistic * np.sqrt(
        evidence.effective_sessions(excess) / len(excess)
    )
    assert found["deflated_sharpe"] == approx(stats.norm.cdf(score) ** 3, abs=0.005)
    assert np.mean(found["sharpe_interval"]) == approx(result.summary["oos"]["sharpe"], abs=0.15)


def test_noise_and_pbo_wait_for_a_fold_to_complete_and_the_verdict_does_not():
    def judged(sessions):
        summary = wfo_dist.run(study(evidence={"noise_paths": 3}), hinted_bars(sessions, sharpe=1)).summary
        assert summary["evidence"]["tests"]["sharpe"] == approx(summary["oos"]["sharpe"])
        assert summary["evidence"]["tests"]["last_session"] == summary["oos"]["last_session"]
        return [summary["evidence"][name] for name in ("pbo", "noise")]

    assert judged(900) == judged(901) == judged(999) != judged(1000)


def test_a_collapse_in_an_unfinished_fold_takes_the_pass_away():
    bars = hinted_bars(1290, sharpe=8)
    assert wfo_dist.run(study(), bars[:1200]).summary["verdict"] == "pass"
    against = 1 - 0.015 * np.sign(bars.hint.to_numpy()[1199:-1])
    bars.loc[bars.index[1200:], "close"] = bars.close.iloc[1199] * against.cumprod()
    summary = wfo_dist.run(study(), bars.assign(open=bars.close.shift().fillna(100))).summary
    assert summary["evidence"]["deflated_sharpe"] > summary["evidence"]["tests"]["needed"]
    assert (summary["verdict"], "broken down" in summary["reasons"][0]) == ("inconclusive", True)


def said(summary):
    return " ".join(summary["reasons"])


def test_the_reasons_give_one_sharpe_ratio_and_doubt_a_huge_one():
    summary = wfo_dist.run(study(), hinted_bars(950, sharpe=12)).summary
    assert set(re.findall(r"\d+\.\d\d\b(?!%)", said(summary))) == {f"{summary['oos']['sharpe']:.2f}"}
    assert "too good to be believed" in said(summary)
    assert "too good" not in said(wfo_dist.run(study(), {"A": hinted_bars(seed=1, sharpe=2)}).summary)


def test_what_is_clearly_worse_than_holding_is_called_so():
    bars = hinted_bars(1500, sharpe=0, drift=0.6)
    rule = study() | {"strategy": {"use": long_on_hint}, "execution": {"cost_bps": 10}}
    summary = wfo_dist.run(rule, bars).summary
    assert summary["oos"]["sharpe"] > 0
    assert "clearly worse than simply holding" in said(summary)
    assert "could be luck" not in summary["reasons"][2] and "never" in summary["reasons"][-1]


def test_an_inconclusive_result_says_what_would_settle_it():
    bars = hinted_bars(1400, seed=3, sharpe=0.1)
    summary = wfo_dist.run(
        study(params={"threshold": 0.0}, validation={"holdout_from": "2004-01-01"}), bars
    ).summary
    tests = summary["evidence"]["tests"]
    grown = min(tests["scores"].values()) * np.sqrt(1 + tests["years_to_pass"] / (tests["sessions"] / 252))
    assert summary["verdict"] == "inconclusive"
    assert stats.norm.cdf(grown) ** 2 == approx(1 - 0.0085 / np.log(2) ** 2), "the next look is a second one"
    assert "would settle it" in said(summary) and "`wfo holdout`" in said(summary)


def test_a_fund_that_earns_only_interest_has_no_edge():
    fund = bars_of(cash_fund(np.random.default_rng(1)))
    summary = wfo_dist.run(built_in("momentum", lookback=[5, 20]), fund).summary
    assert summary["oos"]["sharpe"] > 2
    assert (summary["verdict"], "only earns interest" in said(summary)) == ("inconclusive", True)


def test_a_fund_is_cash_after_years_of_rates_near_zero_but_a_pegged_currency_is_not():
    rng, rates = np.random.default_rng(0), np.repeat([0, 0.02], [2200, 320]) / 252
    quoted = np.cumprod(1 + rates) * (1 + 0.0002 * rng.standard_normal(len(rates)))
    pegged = 1 + 0.004 * np.sin(np.cumsum(0.1 * rng.standard_normal(len(rates))))
    assert (is_cash(quoted, 252), is_cash(pegged, 252)) == (True, False)


def test_leaning_towards_the_instruments_that_rise_is_holding():
    rng = np.random.default_rng(0)
    bars = {f"S{n}": bars_of(walk(rng, sharpe=sharpe)) for n, sharpe in enumerate([3, 3, -3, -3])}
    summary = wfo_dist.run(built_in("sma_cross", fast=20, slow=200), bars).summary
    assert summary["evidence"]["market"]["alpha_interval"][0] > 0
    assert (summary["verdict"], "leaning towards" in said(summary)) == ("inconclusive", True)


def test_only_the_instrument_with_an_edge_is_a_find():
    bars = hinted_market(7, sharpe=0) | {"S3": hinted_bars(seed=3)}
    rows = wfo_dist.run(study(), bars).summary["evidence"]["instruments"]
    assert [row["symbol"] for row in rows if row["significant"]] == ["S3"]


def test_a_lone_good_cell_is_a_spike():
    @strategy(warmup=0)
    def lagged(bars, lag: int):
        return np.sign(np.r_[np.zeros(abs(lag)), bars["hint"]][: len(bars.close)]) * (-1 if lag < 0 else 1)

    spiky = study(selection={"pick": "best"}) | {
        "strategy": {"use": lagged},
        "params": {"lag": [-2, -1, 0, 1, 2]},
    }
    found = wfo_dist.run(spiky, hinted_bars(sharpe=8)).summary["evidence"]
    assert (found["neighbourhood"]["shape"], found["neighbourhood"]["on_edge"]) == ("spike", {"lag": 0})
    assert (found["stability"]["changed"], found["pbo"]) == (0, 0)
    assert not found["in_sample"]["grid_too_fine"]


def test_a_needlessly_fine_grid_is_worth_one_trial():
    fine = study(
        strategy={"use": follow_hint}, params={"threshold": {"from": 0.1, "to": 0.11, "step": 0.0001}}
    )
    summary = wfo_dist.run(fine, hinted_bars()).summary
    assert summary["evidence"]["in_sample"]["effective_trials"] == approx(1, abs=0.05)
    assert any("finer than the data" in caution for caution in summary["cautions"])
