"""What the schemes share with rolling folds, and what they refuse."""

import numpy as np
import pytest

import wfo_dist
from tests.bars import market, ragged_market
from tests.schemes.studies import study, write_events
from wfo_dist.errors import StudyError
from wfo_dist.report.terminal import describe_plan, describe_result
from wfo_dist.scoring import sweep
from wfo_dist.store import Store

FRAMES = ragged_market(4, 400, seed=3) | {"A": market(1, 400)["S000"]}
KFOLD = {"scheme": "instrument_kfold", "groups": 2}
CPCV = {"scheme": "cpcv", "groups": 5}
STUDIES = {
    "Events": study({"scheme": "events", "train": 10}),
    "Paths": study(CPCV),
    "Embargo": study(CPCV, selection={"scope": "portfolio"}),
    "Groups": study(KFOLD),
    "last period": study(KFOLD | {"walk_forward": "anchored", "train": "6m", "test": "3m"}),
}


def named(name, folder):
    found = STUDIES[name] | {"evidence": {"noise_paths": 2}}
    if name == "Events":
        path = write_events(folder / "e.csv", {symbol: frame.index[::50] for symbol, frame in FRAMES.items()})
        found["validation"] = found["validation"] | {"events": path}
    return found


@pytest.fixture(params=STUDIES)
def case(request, tmp_path):
    return request.param, named(request.param, tmp_path)


@pytest.mark.parametrize("name", ["Events", "Groups", "last period"])
def test_each_holding_belongs_to_one_fold(name, tmp_path):
    result = wfo_dist.run(named(name, tmp_path), FRAMES)
    entries = result.trades.query("units > 0 and reason == 'signal'").merge(result.folds, on="symbol")
    entries = entries[entries.time.between(entries.test_start, entries.test_end)]
    trades = result.summary["trades"]
    counts = {row["fold"]: row["count"] for row in trades["by_fold"] if row["count"]}
    assert counts == entries.groupby("fold").size().to_dict()
    assert sum(counts.values()) == trades["count"] > 0
    assert all(0 <= row["exposure"] <= 1 + 1e-9 for row in trades["by_fold"])


def test_it_is_planned_counted_once_and_resumed(case, tmp_path, monkeypatch):
    (shown, chosen), store = case, tmp_path / "store"
    plan = wfo_dist.plan(chosen, FRAMES, store)
    assert "Folds" in describe_plan(plan) and not Store(store).list("ledger/")
    first = wfo_dist.run(chosen, FRAMES, store, out=tmp_path / "out")
    assert shown in describe_result(first.summary, None)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert {"Events": 'id="events"', "Paths": 'id="paths"', "Embargo": 'id="embargo"'}.get(
        shown, 'id="groups"'
    ) in page
    assert first.summary["work"]["computed"] == plan["work"]["to_compute"] > 0

    Store(store).delete(Store(store).list("cache/choices/"))
    again = wfo_dist.run(chosen, FRAMES, store)
    assert again.summary["work"]["computed"] == 0
    assert again.summary["trials"]["global"] == plan["trials"]["study"]
    assert again.summary["specifications"]["global"] == 1

    monkeypatch.setattr(sweep, "RETURNS_BYTES", 2**13)
    cramped = wfo_dist.run(chosen, FRAMES, tmp_path / "other")
    for other in (again, cramped):
        assert other.oos.equals(first.oos) and other.folds.equals(first.folds)


@pytest.mark.parametrize("validation", [CPCV, KFOLD])
def test_only_a_holdout_can_pass_a_scheme_that_trains_on_its_test_dates(validation):
    @wfo_dist.strategy(warmup=0)
    def told(bars, sign: int):
        return sign * bars["hint"]

    frames = market(4, 600)
    for frame in frames.values():
        frame["hint"] = np.sign(frame.close - frame.open).shift(-1, fill_value=0)
    start = frames["S000"].index[400]
    sure = study(validation | {"holdout_from": start.date()}) | {"strategy": {"use": told}}
    sure |= {"params": {"sign": [-1, 1]}, "data": {"known_at_close": ["hint"]}}
    before = wfo_dist.run(sure, frames)
    assert before.summary["oos"]["sharpe"] > 5 and before.summary["verdict"] == "inconclusive"
    assert "cannot pass" in before.summary["reasons"][0]
    assert wfo_dist.holdout(sure, frames).summary["verdict"] == "pass"
    after = wfo_dist.run(sure, frames)
    assert after.folds.train_end.max() < start <= after.oos.index[-1]
    assert after.oos[before.oos.index].equals(before.oos)


@pytest.mark.parametrize(
    ("validation", "tables", "message"),
    [
        ({"train": 50, "test": 50, "groups": 3}, {}, 'groups is no setting of scheme = "rolling"'),
        (CPCV | {"train": 50}, {}, 'train is no setting of scheme = "cpcv"'),
        (CPCV | {"scale": 2}, {}, 'use scheme = "instrument_kfold"'),
        (CPCV | {"test_groups": 5}, {}, "none of 5 groups"),
        (CPCV | {"groups": 16, "test_groups": 8}, {}, "over 2,000 splits"),
        (CPCV | {"groups": 100, "test_groups": 1}, {}, "too short for 100 groups"),
        (CPCV | {"embargo": 300}, {}, "nothing to train on"),
        (KFOLD | {"purge": 2}, {}, 'add walk_forward = "rolling"'),
        (KFOLD | {"walk_forward": "rolling"}, {}, "validation.train is missing"),
        (KFOLD | {"groups": 6}, {}, "5 instruments"),
        (KFOLD | {"groups": {"a": ["A"], "b": ["S000"]}}, {}, "no group for S001"),
        (KFOLD | {"groups": {"a": list(FRAMES), "b": ["B"]}}, {}, "no instrument of b"),
        (KFOLD | {"groups": {"a": list(FRAMES)}}, {}, "two or more groups"),
        (CPCV | {"groups": [["A"], ["S000"]]}, {}, "groups is a number"),
        (CPCV, {"selection": {"shared_peak": True}}, "the future into the past"),
        (KFOLD | {"scale": 0}, {}, "a factor above 0"),
        (KFOLD | {"stratify": "sectors"}, {}, "sectors is missing"),
        (KFOLD | {"sectors": {"a": ["S00O"]}}, {}, "no sector for A, S000"),
        (KFOLD | {"sectors": {"a": ["A"], "b": ["A"]}}, {}, "A in both a and b"),
        (KFOLD, {"selection": {"scope": "instrument"}}, "Remove selection.scope"),
        ({"scheme": "events", "train": 5}, {}, "events is missing"),
        ({"scheme": "events", "events": "e.csv", "train": "1w"}, {}, "number of sessions"),
        ({"scheme": "events", "events": "e.csv", "train": 5, "test": 5}, {}, "test is no setting"),
    ],
)
def test_refusals(validation, tables, message):
    with pytest.raises(StudyError, match=message):
        wfo_dist.plan(study(validation, **tables), FRAMES)


def test_defaults_written_out_are_the_same_specification_but_another_seed_is_not():
    plain, spelt, reseeded = (
        wfo_dist.run(study(KFOLD | more, search=search), FRAMES).summary["specification"]
        for more, search in (({}, {}), ({"scale": "count", "stratify": "none"}, {}), ({}, {"seed": 1}))
    )
    assert plain == spelt != reseeded


@pytest.mark.parametrize("scheme", ["rolling", "anchored"])
def test_an_embargo_widens_the_gap_before_each_test_and_moves_no_test(scheme):
    walk = {"scheme": scheme, "train": 100, "test": 100, "purge": 2}
    plain, waiting = (wfo_dist.run(study(walk | more), {"A": FRAMES["A"]}) for more in ({}, {"embargo": 5}))
    days = FRAMES["A"].index
    assert waiting.folds.test_start.equals(plain.folds.test_start)
    assert set(days.get_indexer(waiting.folds.test_start) - days.get_indexer(waiting.folds.train_end)) == {8}
    assert waiting.summary["specifications"]["global"] == 2
    written_out = wfo_dist.run(study(walk | {"embargo": 0}), {"A": FRAMES["A"]})
    assert written_out.summary["specification"] == plain.summary["specification"]
