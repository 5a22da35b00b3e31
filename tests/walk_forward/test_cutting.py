"""Nothing dated after a session changes anything dated on or before it."""

import random

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from tests.bars import market
from tests.simulation.features import case_with_leavers, mixed_case
from tests.studies import small_study
from tests.walk_forward.cases import Case, random_case, scripted
from tests.walk_forward.comparing import comparable
from wfo_dist import forecaster, portfolio


def cut(case, last):
    frames = {symbol: frame[frame.index.normalize() <= last] for symbol, frame in case.frames.items()}
    return Case(case.study, {symbol: frame for symbol, frame in frames.items() if len(frame)})


def assert_unchanged_through(last, whole, part, names):
    pd.testing.assert_series_equal(part.oos, whole.oos[:last], check_exact=True)
    after = last + pd.Timedelta(days=1)
    fills = [
        trades[(trades["time"] < after) & (trades["reason"] != "carry")][["time", "units", "price", "cost"]]
        for trades in (part.trades, whole.trades)
    ]
    np.testing.assert_array_equal(*fills)
    early, late = (comparable(run.folds, names).set_index(["symbol", "fold"]) for run in (part, whole))
    kept = early.columns.drop("test_end")
    pd.testing.assert_frame_equal(early[kept], late.loc[early.index, kept], rtol=1e-9)


def check_cuts(case, seed, folder, cuts=3):
    whole = case.run(folder / "whole")
    rng, starts = random.Random(seed), sorted(set(whole.folds["test_start"]))
    later = whole.oos.index[whole.oos.index >= starts[0]]
    for last in [rng.choice(starts), *rng.sample(list(later), cuts - 1)]:
        part = cut(case, last).run(folder / str(last.date()))
        assert_unchanged_through(last, whole, part, list(case.study["params"]))


@pytest.mark.parametrize("seed", range(200, 212))
def test_cutting_a_random_study(seed, tmp_path):
    check_cuts(random_case(seed, wide=seed % 3 == 0), seed, tmp_path)


@pytest.mark.parametrize("seed", range(300, 312))
def test_cutting_a_study_with_optional_features(seed, tmp_path):
    check_cuts(mixed_case(seed, tmp_path), seed, tmp_path, cuts=2)


@pytest.mark.parametrize("seed", range(600, 606))
def test_cutting_just_before_members_leave(seed, tmp_path):
    case = case_with_leavers(seed, tmp_path)
    whole = case.run(tmp_path / "whole")
    ends = pd.read_csv(case.study["data"]["universe"], parse_dates=["end"])["end"].dropna()
    for last in sorted({day for end in ends for day in whole.oos.index[whole.oos.index < end][-1:]}):
        part = cut(case, last).run(tmp_path / "growing")
        assert_unchanged_through(last, whole, part, list(case.study["params"]))
    pd.testing.assert_series_equal(case.run(tmp_path / "growing").oos, whole.oos, check_exact=True)


@pytest.mark.parametrize("seed", range(400, 404))
def test_extending_a_stored_run_gives_what_a_fresh_one_does(seed, tmp_path):
    case = random_case(seed, wide=seed % 2 == 0)
    fresh = case.run(tmp_path / "fresh")
    cut(case, fresh.oos.index[len(fresh.oos) // 2]).run(tmp_path / "extended")
    extended = case.run(tmp_path / "extended")
    pd.testing.assert_series_equal(extended.oos, fresh.oos, check_exact=True)
    pd.testing.assert_frame_equal(extended.folds, fresh.folds, rtol=1e-9)


def test_a_return_from_a_halt_adds_no_fill_to_the_windows_before_it(tmp_path):
    frames = {symbol: frame.assign(script0=1.0) for symbol, frame in market(2, 100).items()}
    frames["S001"] = frames["S001"].iloc[np.r_[:10, 70:100]]
    study = {
        "name": "halt",
        "strategy": {"use": scripted},
        "params": {"script": 0},
        "execution": {"cost_bps": 0},
        "validation": {"train": 20, "test": 20, "warmup": 0},
        "selection": {"scope": "portfolio", "min_fills": 2},
    }
    folds = Case(study, frames).run(tmp_path).folds.query("symbol == 'S000'")
    # Both enter in the first window. In the next three only one is live to carry a position in.
    assert folds["train_score"].notna().tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    "validation",
    [
        {"train": 120, "test": 50},
        {"train": "6m", "test": "2m", "scheme": "anchored"},
        {"train": 120, "test": 50, "scheme": "instrument_kfold", "groups": 2, "walk_forward": "rolling"},
    ],
)
def test_a_new_member_with_older_bars_changes_nothing_before_it_joins(validation, tmp_path):
    oldest, *others = (frames := market(7, 700, 3))
    frames |= {symbol: frames[symbol][37 if row < 4 else 300 :] for row, symbol in enumerate(others)}
    joins = frames[oldest].index[600]
    rows = [f"{oldest},{joins.date()}", *(f"{symbol}," for symbol in others)]
    (tmp_path / "members.csv").write_text("\n".join(["symbol,start", *rows]))
    study = small_study(data={"universe": str(tmp_path / "members.csv")}) | {"validation": validation}
    last = joins - pd.Timedelta(days=1)
    earlier = study | {"data": study["data"] | {"end": last.date()}}
    part, whole = (Case(each, frames).run(tmp_path / "store").oos for each in (earlier, study))
    pd.testing.assert_series_equal(part, whole[:last], check_exact=True)


def test_folds_before_any_member_has_a_bar_are_flat_and_noted(tmp_path):
    frames = {symbol: frame[0 if symbol == "S000" else 300 :] for symbol, frame in market(4, 700, 3).items()}
    joins, last = frames["S000"].index[[650, 600]].date
    (tmp_path / "members.csv").write_text(f"symbol,start\nS000,{joins}\nS001,\nS002,\nS003,")

    @portfolio(warmup=2, fit=forecaster(lambda market: market.close / market.open, Ridge(), horizon=1))
    def best(market, fitted):
        return market.top(fitted.forecast(market), 1)

    data = {"universe": str(tmp_path / "members.csv"), "end": last}
    tables = {
        "strategy": {"use": best},
        "execution": {"cost_bps": 0},
        "validation": {"train": 120, "test": 50},
    }
    result = Case({"data": data, **tables}, frames).run(tmp_path)
    assert result.oos.any() and any("count as flat" in note for note in result.summary["notes"])
