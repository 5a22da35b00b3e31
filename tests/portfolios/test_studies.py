"""A portfolio strategy in each kind of study."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression, Ridge

import wfo_dist
from tests import bars
from tests.nightly.desk import Desk, kinds
from tests.plain import portfolio as plain
from tests.portfolios.cases import WARMUP, random_case, study_of
from tests.studies import write_study
from wfo_dist import forecaster, portfolio

GRID = {"lookback": [4, 9], "count": [2, 3]}
FRAMES = bars.ragged_market(8, 300, 4)


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_cutting_the_data_changes_nothing_earlier(seed, tmp_path):
    case = random_case(seed, tmp_path)
    study = case.study | {"execution": case.execution | ({"target_volatility": 0.1} if seed == 2 else {})}
    whole = wfo_dist.run(study, case.frames, ray="off").oos
    for day in whole.index[[7, 39, -30]]:
        frames = {symbol: frame[: f"{day:%Y-%m-%d}"] for symbol, frame in case.frames.items()}
        frames = {symbol: frame for symbol, frame in frames.items() if len(frame)}
        cut = wfo_dist.run(study, frames, store=tmp_path / str(day.date()), ray="off").oos
        np.testing.assert_array_equal(cut, whole[:day])


def test_a_sampler_that_covers_the_grid_chooses_as_it_does():
    grid = wfo_dist.run(study_of(GRID), FRAMES, ray="off")
    study = study_of(GRID, search={"sampler": "random", "trials": 4}, evidence={"noise_paths": 1})
    np.testing.assert_array_equal(wfo_dist.run(study, FRAMES, ray="off").oos, grid.oos)


def test_cpcv_leaves_out_the_weights_that_a_test_chose():
    frames, cell = bars.market(5, 252, 1), {"lookback": 5, "count": 2}
    validation = {"scheme": "cpcv", "groups": 4, "test_groups": 1, "embargo": 0, "warmup": WARMUP}
    execution = {"cost_bps": 10, "rebalance": 25}
    study = study_of(cell, execution, validation=validation, selection={"objective": "total_return"})
    result, market = wfo_dist.run(study, frames, ray="off"), plain.Market(frames, WARMUP)
    growth = np.append(
        np.ones(WARMUP),
        np.add(1, plain.simulate(market, plain.rotation(market, **cell), execution, WARMUP)[0]),
    )
    # The groups start on sessions 12, 72, 132 and 192, and the orders on every 25th.
    kept = [np.r_[75:252], np.r_[12:72, 150:252], np.r_[12:132, 200:252], np.r_[12:192]]
    np.testing.assert_allclose(result.surface["train_score"], [growth[each].prod() - 1 for each in kept])
    np.testing.assert_allclose(result.oos, growth[WARMUP:] - 1, atol=1e-13)


def test_cpcv_measures_its_embargo_on_the_weights():
    def embargo(lookback):
        study = study_of(
            {"lookback": lookback, "count": 2}, validation={"scheme": "cpcv", "groups": 4, "warmup": 40}
        )
        return wfo_dist.run(study, bars.market(6, 900, 1), ray="off").summary["cpcv"]["embargo"]["sessions"]

    assert embargo(30) > embargo(3) > 0


def test_between_events_the_account_is_flat(tmp_path):
    days = FRAMES["S000"].index
    (tmp_path / "events.csv").write_text("\n".join(["date", *days[[20, 150]].strftime("%Y-%m-%d")]))
    validation = {"scheme": "events", "events": str(tmp_path / "events.csv"), "train": 40, "warmup": WARMUP}
    oos = wfo_dist.run(study_of(GRID, validation=validation), bars.market(5, 300, 1), ray="off").oos
    assert oos[days[61] : days[150]].all()
    assert not oos[days[153] : days[190]].any()
    assert oos[days[191] :].all()


def test_the_holdout_and_the_coming_weights():
    frames, cell = bars.market(6, 300, 2), {"lookback": 5, "count": 2}
    result = wfo_dist.run(study_of(cell), frames, ray="off")
    past = pd.Series({symbol: frame["close"].pct_change(5).iloc[-1] for symbol, frame in frames.items()})
    assert {s: own["target"] for s, own in result.next.items() if own["target"]} == dict.fromkeys(
        past.nlargest(2).index, 0.5
    )
    study = study_of(cell)
    study["validation"] |= {"holdout_from": (day := result.oos.index[-50].date())}
    np.testing.assert_array_equal(wfo_dist.holdout(study, frames, ray="off").oos, result.oos[str(day) :])


def test_target_volatility_scales_the_whole_account():
    study = study_of({"lookback": 5, "count": 3}, {"target_volatility": 0.05, "rebalance": "1w"})
    oos = wfo_dist.run(study, bars.market(6, 700, 2), ray="off").oos
    assert oos.iloc[40:].std() * 252**0.5 == pytest.approx(0.05, rel=0.12)


def test_one_instrument_with_rolls_trades_as_a_rule_does():
    frame = bars.daily_bars(300, 3)
    frame["gap"] = np.where(np.arange(300) % 20 == 7, 0.8, 0.0)
    tables = {"data": {"roll_column": "gap"}, "selection": {"objective": "total_return"}}
    execution = {"risk_free": 0.03, "atr_stop": 1.5, "cost_per_unit": 0.01}

    def rule(bars):
        return np.sign(wfo_dist.indicators.momentum(bars.close, 7)) * (
            np.arange(len(bars))[:, None] > 40
        ).reshape(-1, *[1] * (bars.close.ndim - 1))

    one, other = (
        wfo_dist.run(study_of({}, execution, mark(rule), **tables), {"F": frame}, ray="off")
        for mark in (wfo_dist.strategy, portfolio)
    )
    assert {"roll", "stop"} <= set(other.trades["reason"])
    np.testing.assert_allclose(other.oos, one.oos, rtol=0, atol=1e-13)
    np.testing.assert_allclose(other.surface["train_score"], one.surface["train_score"], atol=1e-12)


def hinted_market():
    """Each instrument's hint foretells a part of its next return."""
    frames, rng = bars.market(12, 400, 6), np.random.default_rng(0)
    for frame in frames.values():
        frame["hint"] = frame["close"].pct_change().shift(-1).fillna(0) + rng.normal(0, 0.05, len(frame))
    return frames


def hint(market):
    return [market.zscore(market["hint"])]


@pytest.mark.parametrize(
    ("estimator", "params"), [(Ridge(), {"alpha": [0.1, 10.0]}), (LogisticRegression(), {})]
)
def test_a_model_ranks_instruments_and_reports_its_rank_correlation(estimator, params):
    @portfolio(fit=forecaster(hint, estimator, horizon=1))
    def sized(market, fitted):
        return market.normalise(market.demean(fitted.forecast(market)))

    frames = hinted_market()
    validation = {"train": 200, "test": 100, "warmup": 0}
    study = study_of(params, {"cost_bps": 0}, sized, validation=validation, data={"known_at_close": ["hint"]})
    result = wfo_dist.run(study, frames, ray="off")
    hints, close = (
        pd.DataFrame({s: frame[name] for s, frame in frames.items()}) for name in ("hint", "close")
    )
    each = [spearmanr(hints.iloc[bar], close.pct_change().iloc[bar + 1])[0] for bar in range(199, 299)]
    first = result.summary["forecasts"]["by_fold"][0]
    assert first == {"fold": 0, "rank_correlation": pytest.approx(np.mean(each)), "bars": 100}
    assert result.summary["oos"]["sharpe"] > 5
    # The hint is as good out of sample as on the withheld end of the training.
    assert result.summary["evidence"]["walk_forward_efficiency"] == pytest.approx(1, abs=0.3)


def test_a_model_that_learns_its_window_by_heart_scores_no_better_for_it():
    from sklearn.tree import DecisionTreeRegressor

    @portfolio(fit=forecaster(lambda market: market.volume, DecisionTreeRegressor(), horizon=1))
    def learnt(market, fitted):
        return market.top(fitted.forecast(market), 1) - 1.0 * market.bottom(fitted.forecast(market), 1)

    study = study_of({}, {"cost_bps": 0}, learnt, validation={"train": 400, "test": 100, "warmup": 0})
    scores = wfo_dist.run(study, bars.market(6, 700, 6), ray="off").surface["train_score"]
    assert abs(scores.mean()) < 3  # On the bars that it was fitted to, it would be above 20.


def test_forecasts_can_be_smoothed_between_rebalances_and_use_a_feature_of_the_whole_market():
    def features(market):
        return [market["hint"], market.total(market["hint"]), market.frame("hint")["S000"]]

    @portfolio(fit=forecaster(features, Ridge(), horizon=1))
    def smoothed(market, fitted):
        return market.top(market.frame(fitted.forecast(market)).rolling(3).mean(), 1)

    frames, validation = hinted_market(), {"train": 300, "test": 100, "warmup": 0}
    study = study_of({}, {"rebalance": 10}, smoothed, validation=validation)
    held = wfo_dist.run(study, frames, ray="off").positions.sort_values("session")
    hints = pd.DataFrame({symbol: frame["hint"] for symbol, frame in frames.items()})
    assert list(held["symbol"][::10]) == list(hints.rolling(3).mean().iloc[299:399:10].idxmax(axis=1))
    with pytest.raises(wfo_dist.WfoError, match="cannot be tested on the bars that it was fitted to"):
        wfo_dist.backtest(study, data=frames)


def test_noise_keeps_the_market_and_destroys_what_ranks_could_know():
    from benchmarks.portfolio_calibration import factor_market

    study = study_of(
        {"lookback": [10, 20], "count": 3, "short": True}, {"cost_bps": 0}, evidence={"noise_paths": 5}
    )
    study["validation"] = {"train": 500, "test": 250, "warmup": 30}
    frames = factor_market(np.random.default_rng(0), sessions=1100, instruments=12, persistence=0.25)
    noise = wfo_dist.run(study, frames, ray="off").summary["evidence"]["noise"]
    assert noise["real_best_sharpe"] > 2 + max(noise["best_sharpes"])
    assert len(set(noise["best_sharpes"])) == 5


def test_the_report_shows_the_sides_the_sectors_and_the_holdings():
    frames = bars.market(3, 200, 1)

    @portfolio
    def spread(market):
        return market.only("S000", "S001") * 0.4 - market.only("S002") * 0.3

    execution = {"sectors": {"a": ["S000"], "b": ["S001", "S002"]}, "borrow_rate": 0.1, "risk_free": 0.02}
    result = wfo_dist.run(study_of({}, execution, spread), frames, ray="off")
    one, two, three = (own["profit"] for own in result.summary["instruments"].values())
    found = result.summary["portfolio"]
    assert (found["long_profit"], found["short_profit"]) == pytest.approx((one + two, three))
    assert found["sector_profits"] == pytest.approx({"a": one, "b": two + three})
    assert result.summary["tracing"]["traced"]
    held = result.figure("holdings").data[0]
    assert dict(zip(held.y, np.mean(held.z, axis=1), strict=True)) == pytest.approx(
        {"S000": 0.4, "S001": 0.4, "S002": -0.3}, abs=0.03
    )
    assert {"sides", "turnover", "profit_by_side", "profit_by_sector", "profits"} <= set(result.figures)
    assert b"Profit by sector" in result.html()


def test_a_strategy_that_falls_back_for_a_missing_column_is_not_reported_as_traced():
    @portfolio
    def by_size(market):
        try:
            return market.top(market["size"], 2)
        except Exception:
            return market.top(market.close, 2)

    assert not wfo_dist.run(study_of({}, {}, by_size), FRAMES, ray="off").summary["tracing"]["traced"]


def test_with_no_cell_to_choose_the_account_stays_flat():
    result = wfo_dist.run(study_of(GRID, selection={"min_fills": 10**6}), FRAMES, ray="off")
    assert not result.oos.any()
    assert "holdings" not in result.figures
    assert any("flat in 6 of 6 folds" in note for note in result.summary["notes"])


def test_nights_extend_the_series_as_a_cold_run_does(tmp_path):
    frames = bars.market(5, 200, 1)
    frames["NEW"] = bars.daily_bars(200, 9).iloc[151:]
    desk = Desk(tmp_path, frames)
    write_study(desk.study, study_of(GRID, {"rebalance": "1w"}, data={"path": "bars"}))
    for sessions in (150, 151, 152, 170):
        assert not {"restated", "folds"} & set(kinds(desk.deliver(sessions).night()))
    cold = desk.cold("cold")
    np.testing.assert_array_equal(wfo_dist.load(desk.out).oos, cold.oos)
    assert sum(desk.targets().values()) == pytest.approx(1)
