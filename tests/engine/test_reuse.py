"""Whatever the store holds, a run gives what it would on an empty one, and does only what is missing."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import market
from tests.studies import small_study
from wfo_dist.errors import BudgetError
from wfo_dist.execution import runner
from wfo_dist.execution.executor import InProcess
from wfo_dist.scoring.cost import CostModel
from wfo_dist.search import one_pass, one_pass_schedule

BARS = market(4, 600)
UNITS_EACH = 4 * 9


@pytest.fixture
def run(tmp_path):
    def run(study=None, bars=BARS, store="store", **options):
        return wfo_dist.run(study or small_study(), bars, tmp_path / store, ray="off", **options)

    return run


def assert_same(result, other):
    for name in ("oos", "folds", "trades"):
        assert result.tables[name].equals(other.tables[name]), name
    pd.testing.assert_frame_equal(result.surface, other.surface, rtol=1e-12)


def test_a_second_run_computes_and_counts_nothing(run):
    first, second = run(), run(small_study(name="renamed", validation={"reason": "none"}))
    assert (first.summary["work"]["computed"], second.summary["work"]["computed"]) == (4 * UNITS_EACH, 0)
    assert (second.summary["trials"]["global"], second.summary["specifications"]["global"]) == (36, 1)
    assert_same(first, second)


def test_writing_a_default_down_is_the_same_specification(run):
    run()
    spelt = small_study(
        params={"short": False}, execution={"fill": "next_open"}, search={"where": "fast < slow"}
    )
    result = run(spelt)
    assert (result.summary["work"]["computed"], result.summary["specifications"]["global"]) == (0, 1)
    assert not result.folds["short"].any()


def test_a_stop_is_one_trial_as_a_setting_or_as_an_axis(run):
    fixed = run(small_study(execution={"stop_loss": 0.02}))
    assert run(small_study(params={"stop_loss": [0.02]})).oos.equals(fixed.oos)
    assert run(small_study(params={"stop_loss": [0, 0.02]})).summary["trials"]["global"] == 72


def test_an_added_or_restated_instrument_costs_one(run):
    run(bars={symbol: BARS[symbol] for symbol in list(BARS)[:3]})
    assert run().summary["work"]["computed"] == UNITS_EACH
    restated = BARS["S001"].copy()
    restated.iloc[100, :4] *= 1.01
    result = run(bars=BARS | {"S001": restated})
    assert result.summary["work"]["computed"] == UNITS_EACH
    assert_same(result, run(bars=BARS | {"S001": restated}, store="empty"))


@pytest.mark.parametrize("kind", ["bars", "scores", "choices", "surfaces", ""])
def test_damaged_objects_are_made_again(run, tmp_path, kind):
    first = run()
    damaged = [path for path in (tmp_path / "store/cache" / kind).rglob("*") if path.is_file()]
    assert damaged
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-40])
    assert_same(run(), first)


@pytest.mark.parametrize("scope", ["instrument", "portfolio"])
def test_the_size_of_tasks_changes_nothing(run, monkeypatch, scope):
    study = small_study(
        params={"fast": list(range(2, 12)), "slow": list(range(12, 32))}, selection={"scope": scope}
    )
    whole = run(study)
    monkeypatch.setattr(runner, "task_seconds", lambda *_: 1e-9)
    monkeypatch.setattr(one_pass_schedule, "measure_sweep", lambda *_: CostModel(cell=1e-9))
    split = run(study, store="split")
    assert split.summary["work"]["tasks"] >= 100
    assert_same(whole, split)


def test_an_interrupted_run_keeps_its_finished_work(run, monkeypatch):
    monkeypatch.setattr(runner, "task_seconds", lambda *_: 1e-9)

    def interrupt(progress):
        if progress.done > progress.total / 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(progress=interrupt)
    resumed = run()
    assert resumed.summary["work"]["reused"] >= UNITS_EACH <= resumed.summary["work"]["computed"]
    assert_same(resumed, run(store="empty"))


def test_bars_resampled_to_their_own_size_are_no_new_trials(run):
    run()
    assert run(small_study(data={"resample": "1d"})).summary["trials"]["global"] == 36


def test_a_pair_is_counted_by_its_legs_and_not_by_its_name(run):
    def spread(bars, fast, slow):
        return np.ones((2, len(bars.close))) / 2

    def trials(**legs):
        return run(small_study(strategy={"use": spread}, data={"legs": legs})).summary["trials"]["global"]

    assert trials(pair=["S000", "S001"]) == trials(renamed=["S000", "S001"]) == 9
    assert trials(pair=["S000", "S002"]) == 18


def test_a_task_that_outruns_the_budget_is_stopped(run, monkeypatch):
    def endless(*_):
        while True:
            pass

    run(store="warm")  # So that the budget is not spent on loading kernels.
    with monkeypatch.context() as patched, pytest.raises(BudgetError, match="was stopped"):
        patched.setattr(one_pass, "_score", endless)
        run(budget=1.5, price=3600)
    assert_same(run(), run(store="warm"))


def test_a_short_task_that_pays_for_loading_does_not_stop_a_run_within_its_budget(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.process_time", lambda: clock[0])

    def task(planned, actual):
        return SimpleNamespace(
            seconds=planned, label="a task", run=lambda _: clock.insert(0, clock[0] + actual)
        )

    meter = runner.Meter(runner.Budget(10, 3600), None)
    sender = runner.BudgetedRunner(InProcess(), meter, 8)
    assert len(sender.run("Both", None, [task(0.001, 0.2), task(8, 8)])) == 2


def test_a_plan_over_budget_is_refused_and_counts_nothing(run, tmp_path):
    with pytest.raises(BudgetError, match="Nothing was run"):
        run(budget=1e-9, price=1)
    assert wfo_dist.trials(tmp_path / "store")["trials"]["global"] == 0


def test_a_plan_that_proves_wrong_stops_under_the_cap(run, monkeypatch):
    """The clock is scripted: each cell scored costs a second, which is more than the plan foresaw."""
    clock, score = [0.0], one_pass._score

    def slow_score(*arguments, **named):
        clock[0] += arguments[3][1] - arguments[3][0]
        return score(*arguments, **named)

    monkeypatch.setattr(one_pass, "_score", slow_score)
    monkeypatch.setattr("time.process_time", lambda: clock[0])
    monkeypatch.setattr(one_pass_schedule, "measure_sweep", lambda *_: CostModel(cell=0.2 / 530))
    bars = market(20, 600)
    with pytest.raises(BudgetError, match="more is needed"):
        run(bars=bars, budget=150, price=3600)
    assert 50 < clock[0] <= 150
    finished = run(bars=bars)
    assert finished.summary["work"]["reused"] > 0
    assert np.isclose(clock[0], 20 * 9)


def test_the_blocks_of_pbo_do_not_move_with_another_instruments_first_bar(run):
    late, first_test = BARS["S001"][20:], str(BARS["S000"].index[400].date())
    study = small_study(validation={"train": 205, "test": 100, "first_test": first_test})
    whole, shorter = ({"S000": BARS["S000"][first:], "S001": late} for first in (0, 1))
    pbo = run(study, whole).summary["evidence"]["pbo"]
    assert run(study, shorter, "another").summary["evidence"]["pbo"] == pbo


def test_a_variation_that_has_revealed_its_holdout_is_shown_on_the_dates_of_the_study(run, tmp_path):
    validation = {"holdout_from": BARS["S000"].index[400].date()}
    revealed = small_study(validation=validation | {"test": 50})
    hidden = run(revealed).summary["oos"]
    wfo_dist.holdout(revealed, BARS, tmp_path / "store", ray="off")
    shutil.rmtree(tmp_path / "store" / "cache" / "scores")
    beside = run(small_study(validation=validation) | {"variations": [{"validation": {"test": 50}}]})
    shown = [each["oos"] for each in beside.summary["variations"]["runs"]]
    assert shown[1]["sharpe"] == hidden["sharpe"] and shown[0]["last_session"] == shown[1]["last_session"]
