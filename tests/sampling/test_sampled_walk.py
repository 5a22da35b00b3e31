"""Sampled studies from end to end."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.bars import market, ragged_market, write_bars
from wfo_dist import api
from wfo_dist.cli import app
from wfo_dist.errors import InputError, StudyError
from wfo_dist.ledger import Ledger
from wfo_dist.parameters.grid import Grid
from wfo_dist.scoring import scorer
from wfo_dist.search import by_split
from wfo_dist.store import Store

WIDE = {"fast": {"from": 2, "to": 40}, "slow": {"from": 5, "to": 60, "step": 1}}
BARS = market(2, 560)


def study(sampler="tpe", trials=80, params=WIDE, **tables):
    search = {"where": "fast < slow", "sampler": sampler} | ({"trials": trials} if trials else {})
    base = {
        "strategy": {"use": "sma_cross"},
        "params": params,
        "search": search,
        "execution": {"cost_bps": 5},
        "validation": {"train": 200, "test": 100},
        "evidence": {"noise_paths": 0, "resamples": 200},
    }
    return base | {name: base.get(name, {}) | table for name, table in tables.items()}


def surface(result):
    return result.tables["surface"].to_pandas()


def assert_same(one, other):
    pd.testing.assert_series_equal(one.oos, other.oos, check_exact=True)
    pd.testing.assert_frame_equal(one.folds, other.folds, check_exact=True)
    pd.testing.assert_frame_equal(surface(one), surface(other), check_exact=True)
    assert one.summary["trials"]["study"] == other.summary["trials"]["study"]
    assert one.summary["evidence"]["pbo"] == other.summary["evidence"]["pbo"]


@pytest.fixture
def evaluated(monkeypatch):
    """How often each (group, window, point) is scored by a search."""
    counts, plain = Counter(), scorer.evaluation

    def spying(sweep):
        def evaluate(cells):
            counts.update((sweep.group.label, sweep.group.training, *cell.values()) for cell in cells)
            return plain(sweep)(cells)

        return evaluate

    monkeypatch.setattr(scorer, "evaluation", spying)
    return counts


@pytest.mark.parametrize(
    ("sampler", "scope", "scheme", "pick"),
    [
        ("tpe", "instrument", "rolling", "neighbourhood"),
        ("qmc", "portfolio", "anchored", "neighbourhood"),
        ("random", "instrument", "anchored", "best"),
    ],
)
def test_a_budget_that_covers_the_space_gives_the_grids_answer(tmp_path, sampler, scope, scheme, pick):
    params = {"fast": [2, 3, 5, 8, 12, 20, 30], "slow": [40, 10, 15, 20, 25, 30, 50], "short": [False, True]}
    tables = {"selection": {"scope": scope, "pick": pick}, "validation": {"scheme": scheme}}
    bars = ragged_market(3, 640, seed=2)
    grid = api.run(study("grid", None, params, **tables), bars, tmp_path)
    sampled = api.run(study(sampler, 150, params, **tables), bars, tmp_path)
    pd.testing.assert_series_equal(sampled.oos, grid.oos, check_exact=True)
    pd.testing.assert_frame_equal(sampled.folds, grid.folds)
    pd.testing.assert_frame_equal(surface(sampled), surface(grid), atol=1e-9)
    assert sampled.summary["evidence"]["pbo"] == pytest.approx(grid.summary["evidence"]["pbo"], abs=0.02)
    assert sampled.summary["trials"]["global"] == grid.summary["trials"]["global"]


@pytest.mark.parametrize(("sampler", "first", "then"), [("tpe", 100, 200), ("tpe", 63, 137), ("qmc", 30, 70)])
def test_raising_trials_continues_the_search(tmp_path, evaluated, sampler, first, then):
    short = api.run(study(sampler, first), BARS, tmp_path / "a")
    continued = api.run(study(sampler, then), BARS, tmp_path / "a")
    assert max(evaluated.values()) == 1
    assert continued.summary["trials"]["global"] == len({(label, *point) for label, _, *point in evaluated})
    assert_same(continued, api.run(study(sampler, then), BARS, tmp_path / "b"))

    evaluated.clear()
    assert_same(short, api.run(study(sampler, first), BARS, tmp_path / "b"))
    assert len(evaluated) <= 8 * 40  # Only the neighbours of other leaders, in 8 searches.


def test_a_crash_loses_no_count_and_resumes_to_the_same_result(tmp_path, monkeypatch, evaluated):
    write, written = by_split._write_run, []

    def crashing(*arguments):
        if written:
            raise KeyboardInterrupt
        written.append(write(*arguments))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(by_split, "_write_run", crashing)
        api.run(study(), BARS, tmp_path / "a")
    counted = Ledger(Store(tmp_path / "a")).counts().trials
    assert counted == len({(label, *point) for label, _, *point in evaluated})
    resumed, straight = (api.run(study(), BARS, tmp_path / name) for name in "ab")
    assert 0 < resumed.summary["work"]["reused"] < 8
    assert_same(resumed, straight)
    assert resumed.summary["trials"] == straight.summary["trials"]


@pytest.mark.parametrize("scope", ["instrument", "portfolio"])
def test_later_bars_change_nothing_earlier_and_only_new_folds_are_searched(tmp_path, scope):
    settings, day = study(selection={"scope": scope}), BARS["S000"].index[430]
    bars = BARS | {"LATE": market(1, 560, seed=9)["S000"].iloc[440:]}
    before = api.run(settings, {symbol: frame[:day] for symbol, frame in BARS.items()}, tmp_path / "a")
    after, afresh = (api.run(settings, bars, tmp_path / name) for name in "ab")
    assert after.summary["work"]["reused"] == before.summary["work"]["computed"] > 0
    assert_same(after, afresh)
    pd.testing.assert_series_equal(afresh.oos[: len(before.oos)], before.oos, check_exact=True)
    # A portfolio with another member is another instrument, so its reused points count again.
    again = before.summary["trials"]["global"] if scope == "portfolio" else 0
    assert after.summary["trials"]["global"] == afresh.summary["trials"]["study"] + again


def test_a_restated_bar_or_a_damaged_search_is_searched_again(tmp_path):
    first = api.run(study(), BARS, tmp_path / "a")
    next((tmp_path / "a/cache/searches").glob("*/*")).write_bytes(b"damaged")
    assert_same(api.run(study(), BARS, tmp_path / "a"), first)
    restated = BARS | {"S001": BARS["S001"].copy()}
    restated["S001"].iloc[300] *= 1.05
    assert_same(*(api.run(study(), restated, tmp_path / name) for name in "ab"))


def test_a_stop_is_another_search_and_a_default_written_out_is_not(tmp_path):
    bars, stopped = {"S000": BARS["S000"]}, study(trials=30, execution={"stop_loss": 0.01})
    plain = api.run(study(trials=30), bars, tmp_path / "a").summary
    spelt = study("tpe", 30, {"short": False} | WIDE, search={"where": "(fast<slow)"})
    spelt = api.run(spelt, bars, tmp_path / "a").summary
    assert all(spelt[entry] == plain[entry] for entry in ("specification", "trials", "oos"))
    assert_same(*(api.run(stopped, bars, tmp_path / name) for name in "ab"))
    assert api.trials(tmp_path / "a")["specifications"]["global"] == 2


def test_a_huge_space_is_never_listed_and_its_evidence_adds_no_trial(tmp_path, monkeypatch, evaluated):
    monkeypatch.setattr(Grid, "build", None)
    params = {"period": {"from": 2, "to": 101}, "entry": {"from": 0, "to": 50, "step": 0.0005}}
    params |= {"exit": {"from": 40.0, "to": 90.0}, "stop_loss": {"from": 0.01, "to": 0.5, "log": True}}
    tables = {"strategy": {"use": "rsi_reversion"}, "search": {"where": "entry < exit"}}
    settings = study(
        "tpe", 75, params, **tables, selection={"objective": "calmar"}, evidence={"noise_paths": 3}
    )
    plan = api.plan(settings, BARS, tmp_path)
    assert plan["warmup"] == 102 and api.trials(tmp_path)["trials"]["global"] == 0
    assert not any("cheaper" in note for note in plan["notes"])

    result = api.run(settings | {"evidence": {"noise_paths": 0}}, BARS, tmp_path)
    distinct = len({(label, *point) for label, _, *point in evaluated})
    summary = api.run(settings, BARS, tmp_path).summary
    assert (
        summary["trials"] == {"study": distinct, "global": distinct} and distinct <= plan["trials"]["study"]
    )
    evidence = summary["evidence"]
    assert np.isfinite(evidence["noise"]["best_sharpes"] + evidence["noise"]["real_best_sharpes"]).sum() == 6
    assert 0 <= evidence["pbo"] <= 1 and evidence["in_sample"]["parameters"].keys() == params.keys()
    assert all(any(word in note for note in summary["notes"]) for word in ("surface", "PBO", "noise"))

    row = result.folds.iloc[0]
    chosen = {name: row[name].item() for name in params}
    monkeypatch.undo()
    alone = api.backtest(settings, chosen, BARS, tmp_path)
    assert alone.summary["trials"]["global"] == distinct + 1  # New only on the other instrument


def test_noise_is_compared_with_the_real_search_of_the_same_fold(tmp_path):
    bars = {"S000": BARS["S000"].iloc[:550]}
    result = api.run(study(selection={"pick": "best"}, evidence={"noise_paths": 3}), bars, tmp_path)
    noise = result.summary["evidence"]["noise"]
    assert sorted(noise["real_best_sharpes"]) == pytest.approx(sorted(result.folds["train_score"]))
    assert not set(noise["best_sharpes"]) & set(noise["real_best_sharpes"])


def test_a_surface_that_would_be_too_large_names_the_instruments_it_holds(tmp_path, monkeypatch):
    monkeypatch.setattr("wfo_dist.search.by_split_schedule.MOST_SURFACE_ROWS", 100)
    settings = study("random", 20, selection={"pick": "best"})
    both, first = (api.run(settings, bars, tmp_path) for bars in (BARS, {"S000": BARS["S000"]}))
    assert both.summary["search"]["surface_symbols"] == ["S000"]
    assert any("1 of the 2 instruments" in note for note in both.summary["notes"])
    pd.testing.assert_frame_equal(surface(both), surface(first))


def test_the_default_warmup_is_the_slowest_cells_whatever_the_search(tmp_path):
    for trials, seed in ((5, 0), (90, 7)):
        settings = study("random", trials, search={"seed": seed, "where": "fast + slow <= 57"})
        assert api.plan(settings, BARS, tmp_path)["warmup"] == 55


def test_the_plan_says_when_the_grid_is_cheaper(tmp_path):
    assert any("cheaper" in note for note in api.plan(study("tpe", 1500), BARS, tmp_path)["notes"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (study("tpe", None), "needs `trials`"),
        (study("grid", 10), "remove `trials`"),
        (study("tpe", 10**6), "search.trials"),
        (study("grid", None), "has no `step`"),
    ],
)
def test_impossible_searches_are_refused(tmp_path, settings, message):
    with pytest.raises(StudyError, match=message):
        api.plan(settings, BARS, tmp_path)


def test_optuna_opens_an_exported_search(tmp_path):
    import optuna

    write_bars(BARS, tmp_path / "bars")
    settings = study(
        "tpe", 60, WIDE | {"short": [False, True]}, selection={"pick": "best"}, data={"path": "bars"}
    )
    lines = [
        line
        for name, table in settings.items()
        for line in (
            f"[{name}]",
            *(f"{key} = {json.dumps(value).replace(':', ' =')}" for key, value in table.items()),
        )
    ]
    path, out = tmp_path / "trend.toml", tmp_path / "trend.db"
    path.write_text("\n".join(lines))
    with pytest.raises(InputError, match="Run it first"):
        api.export(path, out)
    chosen = api.run(path).folds.query("symbol == 'S001' and fold == 1").iloc[0]

    done = CliRunner().invoke(
        app, ["export", str(path), "--out", str(out), "--symbol", "S001", "--fold", "1"]
    )
    assert done.exit_code == 0, done.exception
    opened = optuna.load_study(study_name="trend/S001/fold 1", storage=f"sqlite:///{out}")
    assert len(opened.trials) == 60 and opened.best_value == pytest.approx(chosen["train_score"])
    marked = [trial.params for trial in opened.trials if trial.user_attrs["chosen"]]
    assert marked == [{name: chosen[name] for name in ("fast", "slow", "short")}]
    assert optuna.visualization.plot_contour(opened, ["fast", "slow"]).data
    with pytest.raises(InputError, match="exists"):
        api.export(path, out)
