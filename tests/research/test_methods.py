"""Excluded periods, resampled trades, regimes by market, labels of one sign and the table of every trial."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import wfo_dist
from tests.bars import daily_bars, market, write_bars
from tests.models.studies import ridge
from tests.report.test_schemas import mismatches
from tests.studies import small_study, wfo, write_study
from tests.walk_forward.cases import random_case
from tests.walk_forward.comparing import assert_same_series, assert_same_surface
from tests.walk_forward.test_cutting import check_cuts
from wfo_dist import schemas
from wfo_dist.assessment.series import Series, describe
from wfo_dist.errors import StrategyError, StudyError
from wfo_dist.evidence.drawdowns import join_pieces, resampled_drawdowns, trade_pieces
from wfo_dist.evidence.timing import Traded


def excluding(seed):
    case = random_case(seed, 130)
    days = case.frames["S000"].index.normalize().unique().date
    case.study["validation"]["exclude"] = [[days[45], days[50]], [days[90], days[92]]]
    if seed % 3 == 0:
        case.study["selection"]["objective"] = "profit_factor"
    return case


@pytest.mark.parametrize("seed", range(10, 14))
def test_excluded_periods_are_left_out_of_training_as_in_the_plain_twin(seed, tmp_path):
    result, twin = excluding(seed).run(tmp_path), excluding(seed).twin()
    assert_same_surface(result.surface, twin.surfaces)
    assert_same_series(result.oos, twin.oos)


def test_an_excluded_period_changes_nothing_earlier(tmp_path):
    check_cuts(excluding(16), 16, tmp_path, cuts=2)


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"strategy": {"use": "rotation"}, "params": {"lookback": [5, 10], "count": 1}},
        {"strategy": {"use": ridge()}, "params": {}},
        {
            "strategy": {"use": "turtle"},
            "params": {"entry": [5, 10], "exit": 5},
            "execution": {"cost_bps": 5, "max_positions": 1},
        },
    ],
    ids=["rule", "portfolio strategy", "model", "places"],
)
def test_excluding_is_counted_and_the_account_trades_on(tables, tmp_path):
    bars, study = market(2, 400), small_study() | tables
    period = bars["S000"].index[[250, 279]]
    whole = wfo_dist.run(study, bars, tmp_path, ray="off")
    study["validation"] = study["validation"] | {"exclude": list(period.date)}
    result = wfo_dist.run(study, bars, tmp_path, ray="off")
    assert result.summary["specifications"]["global"] == 2
    assert result.summary["trials"] == whole.summary["trials"]
    same = np.isclose(result.folds["train_score"], whole.folds["train_score"])
    assert same.tolist() == [True, False, True, False]
    pd.testing.assert_series_equal(result.oos[:100], whole.oos[:100])
    assert not mismatches(result.summary, schemas.Summary, "summary")
    rest = result.oos.drop(result.oos[period[0] : period[1]].index)
    assert result.summary["without_excluded"]["total_return"] == pytest.approx(np.prod(1 + rest) - 1)


@pytest.mark.parametrize(
    ("periods", "words"),
    [
        ([[date(2001, 1, 2), date(2001, 1, 1)]], "Swap the dates"),
        ([date(2001, 1, 2)], "first and last date"),
        ([[date(1900, 1, 1), date(2100, 1, 1)]], "no session to train on"),
    ],
)
def test_a_faulty_exclusion_is_refused(periods, words):
    with pytest.raises(StudyError, match=words):
        wfo_dist.plan(small_study(validation={"exclude": periods}), market(1, 300))


def test_resampled_trades_have_the_drawdown_of_their_sessions_end_to_end():
    rng = np.random.default_rng(0)
    returns, exits = rng.normal(0, 0.03, 200), np.sort(rng.choice(199, 20, replace=False))
    trades, orders = np.split(returns, exits + 1), rng.integers(21, size=(50, 21), dtype=np.uint32)
    orders[0], found = np.arange(21), np.empty(50)
    join_pieces(trade_pieces(returns, exits), orders, found)
    for order, drawdown in zip(orders, found, strict=True):
        equity = np.cumprod(np.concatenate([[1], *(1 + trades[piece] for piece in order)]))
        assert drawdown == pytest.approx(np.max(1 - equity / np.maximum.accumulate(equity)))


def test_resampled_drawdowns_of_a_random_walk_have_the_published_mean():
    """Magdon-Ismail and others (2004): without drift it is `sqrt(pi / 2) * sigma * sqrt(T)`."""
    steps = np.tile([1e-4, -1e-4], 2500)
    drawn = resampled_drawdowns(np.expm1(steps), np.arange(5000))
    assert drawn.mean() == pytest.approx(np.sqrt(np.pi / 2) * 1e-4 * np.sqrt(5000), rel=0.05)


def test_markets_that_trend_in_opposite_ways_are_trending():
    """The basket never moves. Each market goes straight in alternate quarters, when the rule earns 0.1% a session."""
    straight = np.tile(np.repeat([True, False], 63), 4)
    moves = np.where(straight, 0.01, np.tile([0.01, -0.01], 252))
    earned, half = np.where(straight, 0.001, -0.0002), np.full(504, 0.5)
    markets = [Traded(earned, sign * moves, half, half) for sign in (1, -1)]
    series = Series(
        np.datetime64("2001-01-01") + np.arange(504), earned, 0 * moves, 252, 0.0, lambda: markets
    )
    regimes = describe(series, wfo_dist.Study.load(small_study()))["regimes"]
    found = [(regimes[name]["sessions"], regimes[name]["annual_return"]) for name in ("trending", "ranging")]
    assert found == [(252, pytest.approx(0.252)), (252, pytest.approx(-0.0504))]


def two_numbers(bars):
    return [bars["a"], bars["b"]]


def their_sum(bars):
    return bars["a"] + bars["b"]


def within_a_tenth(forecasts, labels):
    return abs(forecasts - labels) <= 0.1 * labels


def test_a_model_learns_to_add_two_numbers():
    numbers = np.random.default_rng(0).uniform(1, 10, (2, 400))
    bars = daily_bars(400, 0).assign(a=numbers[0], b=numbers[1])

    def run(**hit):
        adder = wfo_dist.model(two_numbers, estimator=LinearRegression(), horizon=1, label=their_sum, **hit)
        return wfo_dist.run(small_study(strategy={"use": adder}) | {"params": {}}, bars, ray="off").summary

    summary = run(hit=within_a_tenth)
    assert summary["model"]["forecasts"]["hit_rate"] == 1 and summary["model"]["forecasts"]["error"] < 1e-9
    assert any("No label was below 0" in note for note in summary["notes"])
    with pytest.raises(StrategyError, match="give the model a `hit`"):
        run()


@pytest.mark.parametrize("search", [{}, {"sampler": "random", "trials": 9}])
def test_every_trial_is_exported_with_its_score(search, tmp_path):
    first, second = market(2, 400).values()
    write_bars({"=A": first, "B": second}, tmp_path / "bars")
    path = write_study(tmp_path / "trend.toml", small_study(data={"path": "bars"}, search=search))
    assert "has not been run" in wfo("export", path, "--out", tmp_path / "trials.csv", "--json").err
    result = wfo_dist.run(path, ray="off")
    scores, keys = wfo_dist.scores(path), ["fold", "fast", "slow"]
    assert len(scores) == 2 * 2 * 9 and wfo_dist.trials()["trials"]["global"] == 18
    np.testing.assert_allclose(scores.groupby(keys)["train_score"].mean(), result.surface["train_score"])
    chosen = result.folds.merge(scores, on=["symbol", *keys])
    np.testing.assert_allclose(chosen["train_score_y"], result.folds["train_score"])

    wfo_dist.export(path, tmp_path / "trials.csv")
    written = pd.read_csv(tmp_path / "trials.csv")
    pd.testing.assert_frame_equal(written, scores.replace({"symbol": {"=A": "'=A"}}))
    wfo_dist.export(path, tmp_path / "one.parquet", symbols=["B"], folds=[1])
    one = scores.query("symbol == 'B' and fold == 1").reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "one.parquet"), one)
