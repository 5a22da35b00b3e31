"""Folds and choices that can be worked out on paper, and that other tools have got wrong."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, intraday_bars
from tests.plain.objectives import OBJECTIVES
from tests.walk_forward.cases import scripted
from wfo_dist.errors import StudyError


def study_of(validation, **tables):
    return {
        "name": "known",
        "strategy": {"use": "sma_cross"},
        "params": {"fast": [2, 4], "slow": [8, 12]},
        "execution": {"cost_bps": 5},
        "validation": {"warmup": 0} | validation,
        "evidence": {"noise_paths": 0, "resamples": 200},
    } | tables


def run(study, frame):
    return wfo_dist.run(study, data={"X": frame}, ray="off")


def choices_between_idling_and_holding(order, drift, selection):
    frame = daily_bars(120, drift=drift, volatility=0.1).assign(script0=0.0, script1=1.0)
    tables = {"strategy": {"use": scripted}, "params": {"script": order}, "selection": selection}
    return run(study_of({"train": 40, "test": 20}, **tables), frame).folds


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.parametrize("pick", ["best", "neighbourhood"])
def test_an_undefined_score_never_wins(order, pick):
    folds = choices_between_idling_and_holding(order, 2, {"pick": pick, "min_fills": 0})
    assert folds["script"].tolist() == [1] * 4


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_candidate_that_never_trades_does_not_beat_losers(objective):
    folds = choices_between_idling_and_holding([0, 1], -2, {"objective": objective})
    assert folds["script"].tolist() == [1] * 4
    assert (folds["train_score"] < 0).all()


def test_a_purge_shortens_training_and_leaves_the_test_month_whole():
    folds = run(study_of({"train": "1m", "test": "1m", "purge": 1}), daily_bars(70, start="2021-02-01")).folds
    dates = folds[["train_start", "train_end", "test_start", "test_end"]].astype(str).to_numpy().tolist()
    assert dates[:2] == [
        ["2021-02-01", "2021-02-25", "2021-03-01", "2021-03-31"],
        ["2021-03-01", "2021-03-30", "2021-04-01", "2021-04-30"],
    ]


def test_calendar_boundaries_are_added_in_one_step():
    folds = run(study_of({"train": "1m", "test": "1m"}), daily_bars(90, start="2023-01-31")).folds
    # Stepping on from 28 February would give 28 March. 30 April is a Sunday.
    assert folds["test_start"].astype(str).tolist() == [
        "2023-02-28",
        "2023-03-31",
        "2023-05-01",
        "2023-05-31",
    ]


def test_a_training_window_that_ends_on_the_last_bar_gives_the_next_choice_and_no_fold():
    study, frame = study_of({"train": 40, "test": 20}, selection={"pick": "best"}), daily_bars(101, 1)
    ending, longer = run(study, frame[:100]), run(study, frame)
    assert (len(ending.folds), len(longer.folds)) == (3, 4)
    previous, coming = longer.folds[["fast", "slow"]].iloc[-2:].to_dict("records")
    assert ending.next["X"]["parameters"] == coming != previous


@pytest.mark.parametrize(
    ("validation", "words"),
    [({"train": 40, "test": 0}, "validation.test"), ({"train": 100, "test": 20}, "too short")],
)
def test_plan_and_run_refuse_impossible_folds_alike(validation, words):
    messages = []
    for command in (wfo_dist.plan, wfo_dist.run):
        with pytest.raises(StudyError, match=words) as refusal:
            command(study_of(validation), data={"X": daily_bars(100)})
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


def test_a_year_of_warm_up_leaves_the_ten_after_it_whole():
    frame = daily_bars(11 * 252)
    result = run(study_of({"warmup": 252, "train": 252, "test": 252}), frame)
    assert result.folds["train_start"].iloc[0] == frame.index[252]
    assert len(result.oos) == 9 * 252
    alone = wfo_dist.backtest(
        study_of({"warmup": 252, "train": 252, "test": 252}), {"fast": 2, "slow": 8}, frame
    )
    assert len(alone.oos) == 10 * 252


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_cell_scores_the_same_in_a_sweep_and_alone(objective):
    params = {"fast": [*range(2, 12)], "slow": [*range(12, 44, 4)]}
    study = study_of(
        {"warmup": 40, "train": 120, "test": 50}, params=params, selection={"objective": objective}
    )
    frame = daily_bars(400)
    swept = run(study, frame).surface.query("fast == 5 and slow == 20")
    alone = wfo_dist.backtest(study, {"fast": 5, "slow": 20}, frame)
    assert swept["train_score"].notna().all()
    np.testing.assert_allclose(swept["train_score"], alone.folds["train_score"], rtol=1e-9)
    first_window = alone.oos.iloc[:120].tolist()
    assert swept["train_score"].iloc[0] == pytest.approx(
        OBJECTIVES[objective](first_window, 252, 0), rel=1e-9
    )


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize("bars", [daily_bars, intraday_bars])
def test_a_time_zone_changes_no_number(bars, zone):
    study, frame = study_of({"train": 30, "test": 20}), bars(90, start="2021-02-01")
    naive, zoned = run(study, frame), run(study, frame.tz_localize(zone))
    pd.testing.assert_series_equal(zoned.oos, naive.oos, check_exact=True)
    pd.testing.assert_frame_equal(zoned.folds, naive.folds, check_exact=True)
