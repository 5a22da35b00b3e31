"""A matrix of training and test lengths."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import market, ragged_market, write_bars
from tests.models.studies import ridge
from tests.report.test_schemas import mismatches
from tests.studies import small_study, wfo, write_study
from tests.walk_forward.cases import Case, random_case
from tests.walk_forward.comparing import assert_same_series
from wfo_dist import schemas
from wfo_dist.engine import matrix
from wfo_dist.ledger import series
from wfo_dist.store import Store


def entry(study, found, train, test):
    first = date.fromisoformat(found.summary["first_session"])
    return study | {"validation": study["validation"] | {"train": train, "test": test, "first_test": first}}


@pytest.mark.parametrize("seed", range(2))
def test_entries_are_the_plain_twins(seed, tmp_path):
    study, frames = random_case(seed, 130)
    study["validation"] = {name: study["validation"][name] for name in ("warmup", "purge")}
    train, test = ([25, 40], [10, 30]) if seed % 2 else (["5w", "2m"], ["2w", "1m"])
    found = wfo_dist.matrix(study, frames, tmp_path, train=train, test=test, ray="off")
    for lengths in zip(train, test, strict=True):
        assert_same_series(found.returns[lengths], Case(entry(study, found, *lengths), frames).twin().oos)


@pytest.mark.parametrize(
    "tables",
    [
        {"selection": {"top": 2}},
        {"selection": {"scope": "portfolio"}, "search": {"sampler": "random", "trials": 4}},
        {"strategy": {"use": "turtle"}, "params": {"entry": [5, 10], "exit": 5}},
        {"strategy": {"use": "rotation"}, "params": {"lookback": [5, 10], "count": 1}},
        {"strategy": {"use": ridge()}, "params": {}},
    ],
    ids=["top", "sampled portfolio", "orders", "portfolio strategy", "model"],
)
def test_an_entry_is_the_run_of_its_lengths(tables, tmp_path):
    study, bars = small_study() | tables, ragged_market(3, 260, 1)
    found = wfo_dist.matrix(study, bars, tmp_path / "a", train=[60, 100], test=[30, 60], ray="off")
    assert found.summary["specifications"]["global"] == 4
    alone = wfo_dist.run(entry(study, found, 60, 30), bars, tmp_path / "b", ray="off")
    np.testing.assert_allclose(found.returns[60, 30], alone.oos, atol=1e-12)
    row, summary = found.summary["entries"][0], alone.summary
    assert row["specification"] == summary["specification"]
    assert row["efficiency"] == pytest.approx(summary["evidence"]["walk_forward_efficiency"])
    assert row["sharpe"] == pytest.approx(summary["oos"]["sharpe"])
    kept = (series.by_identity(Store(str(tmp_path / name)))[row["specification"]] for name in "ab")
    np.testing.assert_allclose(*map(series.sketches, kept), atol=1)


def test_the_command_counts_every_entry_against_a_later_verdict(tmp_path):
    write_bars(market(1, 400), tmp_path / "bars")
    study = small_study(data={"path": "bars"}, validation={"train": 120, "test": 40})
    path, out = write_study(tmp_path / "trend.toml", study), tmp_path / "out"
    summary = json.loads(wfo("matrix", path, "--test", "80,40", "--out", out, "--ray", "off", "--json").out)
    assert summary["settings"]["validation"]["train"] == [40, 80, 120, 160, 200]
    assert (summary["sessions"], summary["trials"]["global"], summary["specifications"]["global"]) == (
        170,
        9,
        10,
    )

    assert not mismatches(summary, schemas.MatrixSummary, "summary")
    again = wfo_dist.matrix(path, test=[40, 80], ray="off")
    assert again.summary["work"]["computed"] == 0 and again.summary["entries"] == summary["entries"]
    table = pd.read_parquet(out / "matrix.parquet")
    np.testing.assert_array_equal(np.ravel(again.figure().data[0].z), table["efficiency"])
    np.testing.assert_array_equal(again.efficiency.loc[80], table.query("train == '80'")["efficiency"])
    assert "train 160" in repr(again)
    assert wfo_dist.run(path, ray="off").summary["evidence"]["tests"]["looks"] == 11


def test_the_plan_allows_for_every_entry_and_no_note_speaks_for_one_alone(monkeypatch):
    stages, plan_run = [], matrix.plan_run

    def noting(*arguments, **named):
        planned = plan_run(*arguments, **named)
        trading = [stage.seconds for stage in planned.work.stages if stage.name == "Trading"]
        stages.append(sum(trading[1:]))
        return planned

    monkeypatch.setattr(matrix, "plan_run", noting)
    bars = market(2, 400)
    days = [str(day.date()) for day in bars["S000"].index[[170, 180]]]
    study, options = small_study(validation={"train": 120, "test": 40, "exclude": [days]}), {"ray": "off"}
    found = wfo_dist.matrix(study, bars, train=[60, 120], test=[40], **options)
    assert [note for note in found.summary["notes"] if "exclude" in note] == [
        "validation.exclude shortens some of the training. The accounts still trade through it."
    ]

    wfo_dist.matrix(study, bars, train=[60, 120], test=[40, 80, 120, 160, 200], **options)
    assert 0 < stages[0] == pytest.approx(stages[1] / 5)


def test_a_holdout_is_not_seen_and_changes_nothing_earlier(tmp_path):
    bars, lengths = market(2, 300), {"train": [60, 100], "test": [25, 50], "ray": "off"}
    held = small_study(validation={"holdout_from": bars["S000"].index[240].date()})
    whole = wfo_dist.matrix(small_study(), bars, tmp_path, **lengths).returns
    part = wfo_dist.matrix(held, bars, tmp_path, **lengths).returns
    pd.testing.assert_frame_equal(part, whole[:-60], check_exact=True)


@pytest.mark.parametrize(("pinned", "first"), [(100, 130), (150, 150)])
def test_the_tests_start_at_first_test_or_once_the_longest_training_allows(pinned, first):
    days = (bars := market(1, 200))["S000"].index
    study = small_study(validation={"first_test": days[pinned].date()})
    found = wfo_dist.matrix(study, bars, train=[50, 100], test=30, ray="off")
    assert found.returns.index[0] == days[first]
    assert any("start after" in note for note in found.summary["notes"]) == (first > pinned)


@pytest.mark.parametrize(
    ("validation", "lengths", "words"),
    [
        ({}, {"train": "3 years"}, "--train 3 years is no length"),
        ({"train": None}, {}, "set validation.train"),
        ({"scheme": "anchored"}, {"train": [50, 100]}, "same result"),
        ({"scheme": "cpcv", "train": None, "test": None}, {}, "rolling or anchored"),
        ({}, {"train": [50, 500]}, "too short"),
        ({}, {"train": range(1, 30), "test": range(1, 30)}, "limit is 400"),
    ],
)
def test_lengths_that_cannot_work_are_refused(validation, lengths, words):
    with pytest.raises(wfo_dist.WfoError, match=words):
        wfo_dist.matrix(small_study(validation=validation), market(1, 300), ray="off", **lengths)
    assert wfo_dist.trials()["trials"]["global"] == 0
