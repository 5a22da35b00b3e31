"""The whole grid in sample."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import market, write_bars
from tests.plain.walk_forward import WalkForward
from tests.report.test_schemas import mismatches
from tests.studies import small_study, wfo, write_study
from tests.walk_forward.cases import PLAIN_RULES, random_case
from wfo_dist import schemas
from wfo_dist.errors import InputError, StudyError

UNFOLDED = {name: table for name, table in small_study().items() if name != "validation"}


@pytest.mark.parametrize("seed", range(4))
def test_scores_and_choices_are_the_plain_twins(seed, tmp_path):
    study, frames = random_case(seed, 90)
    study["validation"] = {"warmup": study["validation"]["warmup"]}
    swept = wfo_dist.sweep(study, frames, tmp_path, ray="off")
    twin = WalkForward(study, frames, PLAIN_RULES[study["strategy"]["use"]])
    end, chosen = len(twin.calendar), swept.chosen.set_index("symbol")
    starts = {
        member: min(member.live) for member in twin.members.values() if min(member.live, default=end) < end
    }
    if study["selection"]["scope"] == "portfolio":
        scores = [twin.train(0, range(min(starts.values()), end))[1]] * len(starts)
    else:
        scores = [twin.train(0, range(start, end), member)[1] for member, start in starts.items()]
    assert list(chosen.index) == [member.symbol for member in starts]
    np.testing.assert_allclose(chosen["score"].astype(float), np.array(scores, float), rtol=1e-8)
    expected = np.ma.masked_invalid(np.array(twin.surfaces[0], float)).mean(axis=0).filled(np.nan)
    np.testing.assert_allclose(
        swept.surface[["score", "neighbourhood_score"]], expected, rtol=1e-7, atol=1e-8
    )
    np.testing.assert_allclose(swept.best["score"], swept.surface["score"].dropna().nlargest(10), rtol=1e-6)


def test_the_command_needs_no_folds_and_agrees_with_a_backtest(tmp_path):
    write_bars(market(1, 400), tmp_path / "bars")
    tables = UNFOLDED | {"data": {"path": "bars"}, "evidence": {"noise_paths": 4}}
    path, out = write_study(tmp_path / "plain.toml", tables), tmp_path / "out"
    summary = json.loads(wfo("sweep", path, "--out", out, "--ray", "off", "--json").out)
    assert summary == json.loads((out / "summary.json").read_text()) and "verdict" not in summary
    assert (
        summary["trials"] == {"study": 9, "global": 9}
        and len(summary["evidence"]["noise"]["best_sharpes"]) == 4
    )
    assert summary["evidence"]["noise"]["real_best_sharpe"] == pytest.approx(
        summary["best"][0]["score"], rel=1e-4
    )
    surface = pd.read_parquet(out / "surface.parquet").set_index(["fast", "slow"])
    alone = wfo_dist.backtest(path, {"fast": 5, "slow": 30}).summary
    assert surface.loc[(5, 30), "score"] == pytest.approx(alone["score"]) and alone["trials"]["global"] == 9

    assert not mismatches(summary, schemas.SweepSummary, "summary")
    again = wfo_dist.sweep(path, ray="off")
    assert again.summary["work"]["computed"] == 0 and "Best cells" in repr(again)
    np.testing.assert_allclose(again.figure().data[0].z, surface["score"].unstack("fast"))
    with pytest.raises(InputError, match="holds a sweep"):
        wfo_dist.load(out)


def test_a_sweep_counts_against_a_study_that_is_picked_from_it(tmp_path):
    bars, narrow = market(1, 500), small_study(params={"fast": 5, "slow": [20, 30]})
    wfo_dist.sweep(UNFOLDED, bars, tmp_path, ray="off")
    tests = wfo_dist.run(narrow, bars, tmp_path, ray="off").summary["evidence"]["tests"]
    assert tests["looks"] == 2 and [(pick["source"], pick["count"]) for pick in tests["picks"]] == [
        ("sweep", 9)
    ]


def test_an_interrupted_sweep_is_already_counted(tmp_path):
    with pytest.raises(ZeroDivisionError):
        wfo_dist.sweep(UNFOLDED, market(1, 200), tmp_path, ray="off", progress=lambda _: 1 / 0)
    assert wfo_dist.trials(tmp_path)["trials"]["global"] == 9


def test_the_holdout_is_never_seen(tmp_path):
    bars = market(2, 300)
    day = bars["S000"].index[250]
    held = wfo_dist.sweep(
        UNFOLDED | {"validation": {"holdout_from": day.date()}}, bars, tmp_path / "a", ray="off"
    )
    cut = wfo_dist.sweep(
        UNFOLDED, {name: each[:250] for name, each in bars.items()}, tmp_path / "b", ray="off"
    )
    pd.testing.assert_frame_equal(held.surface, cut.surface, check_exact=True)
    assert date.fromisoformat(held.summary["last_session"]) < day.date()


def test_a_portfolio_strategy_scores_as_its_backtest(tmp_path):
    study = UNFOLDED | {"strategy": {"use": "rotation"}, "params": {"lookback": 20, "count": [1, 2]}}
    bars = market(3, 200)
    swept = wfo_dist.sweep(study, bars, tmp_path, ray="off")
    alone = wfo_dist.backtest(study, {"count": 2}, bars, tmp_path).summary
    assert swept.surface["score"][1] == pytest.approx(alone["score"])


def test_too_short_a_history_is_refused():
    with pytest.raises(StudyError, match="history is too short"):
        wfo_dist.sweep(UNFOLDED, market(1, 25), ray="off")
