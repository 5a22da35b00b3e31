"""A `risk_free` that is a series: the same excess wherever one is taken, and no value before it is known."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests import bars
from tests.plain import portfolio as plain
from tests.plain.costs import with_dated_rates
from tests.plain.rules import sma_cross
from tests.plain.walk_forward import WalkForward
from tests.portfolios.cases import WARMUP, study_of
from tests.schemes.studies import CELLS, score, study
from tests.schemes.test_cpcv import CPCV, in_training, splits_of
from tests.simulation.scripts import backtest, frame_of
from wfo_dist.errors import InputError

RATE = {"series": "rate", "unit": "percent"}
ROLLING = {"train": 80, "test": 60}


def write_rates(folder, days, rates, lag="0d"):
    pd.DataFrame({"observation_date": days, "DTB3": rates}).to_csv(folder / "rate.csv", index=False)
    return {"series": {"rate": {"path": str(folder / "rate.csv"), "lag": lag}}}


def wild_rates(folder, frames):
    """The data table and each session's return on cash, which moves enough for a session's slip to show."""
    days = frames["S000"].index
    rates = np.random.default_rng(0).uniform(-20, 60, len(days)).round(2)
    return write_rates(folder, days, rates), rates / 100 / 252


def test_cash_earns_each_rate_once_it_is_published(tmp_path):
    frame = frame_of([100] * 5, [0] * 5)
    data = write_rates(tmp_path, frame.index, [2.52, 5.04, ".", -2.52, 9], lag="1d")
    result = backtest(frame, data=data, risk_free=RATE)
    np.testing.assert_allclose(result.oos, [0, 0.0001, 0.0002, 0.0002, -0.0001], atol=1e-15)
    assert result.summary["oos"]["sharpe"] is None


@pytest.mark.parametrize(
    ("setting", "rows", "words"),
    [
        ("rate", slice(None), 'unit = "percent"'),
        ({"series": "rate"}, slice(None), "5.25"),
        (RATE | {"unit": "fraction"}, slice(None), '525% a year.*unit = "percent"'),
        (RATE | {"series": "rates"}, slice(None), r"data.series.rates"),
        (RATE, slice(10, None), "no value from 2021-01-04 to 2021-01-15.*data.start = 2021-01-18"),
        (RATE, slice(20), "no value from 2021-02-15"),
    ],
)
def test_a_rate_that_is_unclear_or_missing_is_refused(setting, rows, words, tmp_path):
    frame = frame_of([100] * 60, [0] * 60)
    with pytest.raises(InputError, match=words):
        backtest(frame, data=write_rates(tmp_path, frame.index[rows], 5.25), risk_free=setting)


def test_the_evidence_is_of_the_same_excess(tmp_path):
    frames = bars.market(1, 300, 5)
    data, rates = wild_rates(tmp_path, frames)
    result = wfo_dist.run(study(ROLLING, data=data, execution={"risk_free": RATE}), frames, ray="off")
    rates, summary = rates[-len(result.oos) :], result.summary
    excess = result.oos.to_numpy() - rates
    np.testing.assert_allclose(result.tables["oos"]["risk_free"], rates, rtol=1e-12)
    assert summary["oos"]["sharpe"] == pytest.approx(score("sharpe", excess), rel=1e-9)
    drawn = wfo_dist.evidence.resample_performance(excess, summary["evidence"]["block_length"], 1000, 0)
    interval = wfo_dist.evidence.interval(drawn.sharpe * 252**0.5)
    assert summary["evidence"]["sharpe_interval"] == pytest.approx(interval, rel=1e-5)
    for year in summary["evidence"]["years"]:
        assert year["sharpe"] == pytest.approx(score("sharpe", excess[result.oos.index.year == year["year"]]))


def test_new_rows_change_nothing_earlier_and_a_changed_one_is_not_served_from_the_cache(tmp_path):
    frames = bars.market(2, 260, 2)
    days, (data, rates) = frames["S000"].index, wild_rates(tmp_path, frames)
    dated = study(ROLLING, data=data, execution={"risk_free": RATE})
    whole = wfo_dist.run(dated, frames, ray="off")
    write_rates(tmp_path, days[:200], (rates[:200] * 25200).round(2))
    cut = wfo_dist.run(dated, {symbol: frame[:200] for symbol, frame in frames.items()}, ray="off")
    np.testing.assert_array_equal(cut.oos, whole.oos[: len(cut.oos)])
    assert cut.summary["specification"] == whole.summary["specification"]
    write_rates(tmp_path, days, 3.0)
    changed = wfo_dist.run(dated, frames, ray="off")
    constant = wfo_dist.run(study(ROLLING, execution={"risk_free": 0.03}), frames, ray="off")
    np.testing.assert_allclose(changed.surface.train_score, constant.surface.train_score, rtol=1e-9)
    np.testing.assert_allclose(changed.oos, constant.oos, atol=1e-15)


@pytest.mark.parametrize(("scope", "objective"), [("instrument", "sortino"), ("portfolio", "sharpe")])
def test_cpcv(scope, objective, tmp_path):
    frames = bars.market(2 if scope == "portfolio" else 1, 283, seed=3)
    data, rates = wild_rates(tmp_path, frames)
    tables = {"selection": {"objective": objective, "scope": scope}, "execution": {"risk_free": RATE}}
    purged = study(CPCV, short=True, data=data, **tables)
    result, twin = wfo_dist.run(purged, frames, ray="off"), WalkForward(purged, frames, sma_cross)
    expected = np.empty((15, len(CELLS)))
    for column, (place, cell) in enumerate(zip(twin.cells, CELLS, strict=True)):
        excess = [
            np.array([twin.portfolios[place].made[symbol, at] for at in range(283)])
            if scope == "portfolio"
            else np.array(list(member.records[place].returns.values())) - rates
            for symbol, member in twin.members.items()
        ]
        for split in splits_of(283):
            kept = (
                in_training(f, cell, split, e, True)[0] for f, e in zip(frames.values(), excess, strict=True)
            )
            expected[split.number, column] = score(objective, sum(kept))
    np.testing.assert_allclose(result.surface.train_score, expected.ravel(), rtol=1e-8)
    chosen = result.folds[result.folds.symbol == "S000"]
    np.testing.assert_allclose(chosen.train_score, expected.max(axis=1), rtol=1e-8)


def test_a_portfolio_strategy_under_cpcv(tmp_path):
    frames, cell = bars.market(5, 252, 1), {"lookback": 5, "count": 2}
    data, rates = wild_rates(tmp_path, frames)
    validation = {"scheme": "cpcv", "groups": 4, "test_groups": 1, "embargo": 0, "warmup": WARMUP}
    dated = study_of(
        cell, {"rebalance": 25, "size": 0.5, "risk_free": RATE}, validation=validation, data=data
    )
    result, market = wfo_dist.run(dated, frames, ray="off"), plain.Market(frames, WARMUP)
    execution = with_dated_rates(dated, frames["S000"].index.date)["execution"]
    returns = plain.simulate(market, plain.rotation(market, **cell), execution, WARMUP)[0]
    np.testing.assert_allclose(result.oos, returns, atol=1e-13)
    # The groups start on sessions 12, 72, 132 and 192. What the second's last order holds counts as cash.
    excess = np.append(np.zeros(WARMUP), returns) - rates
    excess[132:150] = 0
    assert result.surface["train_score"][1] == pytest.approx(score("sharpe", excess[np.r_[12:72, 132:252]]))


def test_instruments_that_are_held_out(tmp_path):
    frames = bars.market(2, 150, seed=4)
    data, rates = wild_rates(tmp_path, frames)
    kfold = study({"scheme": "instrument_kfold", "groups": 2}, data=data, execution={"risk_free": RATE})
    result, twin = wfo_dist.run(kfold, frames, ray="off"), WalkForward(kfold, frames, sma_cross)
    for fold in result.folds.itertuples():
        (other,) = (member for symbol, member in twin.members.items() if symbol != fold.symbol)
        place = list(twin.cells)[CELLS.index({"fast": fold.fast, "slow": fold.slow})]
        returns = list(twin.share({other: (other.once_live(place), other.live)}).returns.values())
        assert fold.train_score == pytest.approx(score("sharpe", (returns - rates)[40:]), rel=1e-9)
