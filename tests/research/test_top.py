"""Trading the mean of several cells, and variations of the strategy."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import market
from tests.models.studies import ridge
from tests.nightly.desk import Desk
from tests.report.test_schemas import mismatches
from tests.studies import small_study
from tests.walk_forward.cases import random_case
from tests.walk_forward.comparing import assert_matches_twin
from tests.walk_forward.test_cutting import check_cuts
from wfo_dist import schemas
from wfo_dist.errors import StudyError
from wfo_dist.indicators import returns

BARS = market(2, 450)
TOP = small_study(selection={"top": 3})


def case_of(seed):
    case = random_case(seed, 120)
    for name in {"stop_loss", "take_profit"} & case.study["params"].keys():
        case.study["execution"][name] = case.study["params"].pop(name)[0]
    case.study["selection"]["top"] = (2, 3, 50)[seed % 3]
    return case


@pytest.mark.parametrize("seed", range(4))
def test_it_trades_as_the_plain_twin_does(seed, tmp_path):
    assert_matches_twin(case_of(seed), tmp_path)


def test_cutting_the_data_changes_nothing_earlier(tmp_path):
    check_cuts(case_of(7), 7, tmp_path, cuts=2)


def test_the_tables_the_orders_and_the_explanation_agree(tmp_path):
    plain = wfo_dist.run(small_study(), BARS, tmp_path, ray="off")
    assert (
        wfo_dist.run(small_study(selection={"top": 1}), BARS, tmp_path).summary["specifications"]["global"]
        == 1
    )
    result = wfo_dist.run(TOP, BARS, tmp_path, ray="off", out=tmp_path / "out")
    assert (result.summary["trials"]["global"], result.summary["specifications"]["global"]) == (18, 2)
    pd.testing.assert_frame_equal(result.folds, plain.folds)
    cells = wfo_dist.load(tmp_path / "out").top_cells
    pd.testing.assert_frame_equal(cells.query("top_rank == 1").reset_index(drop=True), plain.top_cells)
    assert len(cells.drop_duplicates(["symbol", "fold", "fast", "slow"])) == 3 * len(plain.folds)
    assert set(cells) == {*schemas.TABLES["top_cells"], "fast", "slow"}
    assert not mismatches(result.next, dict[str, schemas.NextTarget], "next")

    def targets(cells, close):
        return [close[-cell["fast"] :].mean() > close[-cell["slow"] :].mean() for cell in cells]

    coming, close = result.next["S000"], BARS["S000"]["close"]
    assert coming["target"] == np.mean(targets(coming["top_cells"], close))
    # A session on which the cells disagree.
    bars = wfo_dist.explain(TOP, "S000", None, BARS, tmp_path).bars
    day = bars.index[1:][bars["target"][:-1].between(0.1, 0.9)][0]
    found = wfo_dist.explain(TOP, "S000", day, BARS, tmp_path)
    top = found.summary["top_cells"]
    assert [row["target"] for row in top] == targets([row["parameters"] for row in top], close[:day][:-1])
    assert found.leaders["chosen"].sum() == 3 and "mean of these 3 cells" in repr(found)


def test_a_night_gives_what_a_cold_run_does(tmp_path):
    desk = Desk(tmp_path, market(1, 340), selection={"top": 3}, validation=TOP["validation"])
    desk.deliver(329).night()
    desk.deliver(331).night()
    desk.deliver(332).night()
    assert wfo_dist.load(desk.out).next == desk.cold("cold").next


def test_a_sampler_that_covers_the_grid_trades_the_same_cells(tmp_path):
    sampled = TOP | {"search": {"sampler": "random", "trials": 9}}
    grid, drawn = (wfo_dist.run(study, BARS, tmp_path, ray="off") for study in (TOP, sampled))
    pd.testing.assert_frame_equal(drawn.top_cells, grid.top_cells)
    pd.testing.assert_series_equal(drawn.oos, grid.oos)


@wfo_dist.portfolio
def three_rotations(market):
    from wfo_dist.indicators import returns

    return sum(market.top(returns(market.close, lookback), 2) / 2 for lookback in (5, 10, 20)) / 3


def test_a_portfolio_strategy_trades_its_mean_weights(tmp_path):
    mixed = TOP | {"strategy": {"use": "rotation"}, "params": {"lookback": [5, 10, 20], "count": 2}}
    by_hand = small_study(strategy={"use": three_rotations}) | {"params": {}}
    first, second = (wfo_dist.run(study, market(4, 350), tmp_path, ray="off") for study in (mixed, by_hand))
    np.testing.assert_allclose(first.oos, second.oos, atol=1e-12)
    assert first.oos.std() > 0


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        ({"params": TOP["params"] | {"stop_loss": [0.02, 0.05]}}, "one position for several cells"),
        ({"strategy": {"use": "turtle"}, "params": {"entry": [10, 20], "exit": 5}}, "returns Orders"),
        ({"strategy": {"use": ridge()}, "params": {}}, "passed no gate"),
    ],
)
def test_what_has_no_mean_is_refused(tables, reason):
    with pytest.raises(StudyError, match=reason):
        wfo_dist.plan(TOP | tables, BARS, ray="off")


def test_a_variation_may_be_another_strategy(tmp_path):
    other = {"strategy": {"use": "momentum"}, "params": {"lookback": [10, 20]}}
    study = small_study(search={"where": "fast < slow"}, variations=[other])
    varied = wfo_dist.run(study, BARS, tmp_path / "a", ray="off").summary
    alone = wfo_dist.run(small_study() | other, BARS, tmp_path / "b", ray="off").summary
    run = varied["variations"]["runs"][1]
    assert (run["specification"], run["oos"]["sharpe"]) == (alone["specification"], alone["oos"]["sharpe"])
    assert varied["trials"]["global"] == 18 + 4


@wfo_dist.strategy(warmup=40)
def rising(bars, lookback: int):
    return returns(bars.close, lookback) > 0


@wfo_dist.strategy(warmup=40)
def rising_on_average(bars):
    return sum(1.0 * (returns(bars.close, lookback) > 0) for lookback in (3, 8)) / 2


@pytest.mark.parametrize(
    "validation", [{"scheme": "cpcv", "groups": 3, "embargo": 2}, {"scheme": "instrument_kfold", "groups": 2}]
)
def test_all_the_cells_trade_their_holdout_as_one_rule_of_their_mean_does(validation, tmp_path):
    common = {
        "execution": {"cost_bps": 5},
        "validation": validation | {"holdout_from": BARS["S000"].index[380].date()},
        "evidence": {"resamples": 200, "noise_paths": 0},
    }
    top = {"strategy": {"use": rising}, "params": {"lookback": [3, 8]}, "selection": {"top": 2}}
    for call in (wfo_dist.run, wfo_dist.holdout):
        found, expected = (
            call(common | own, BARS, tmp_path / name, ray="off").oos
            for name, own in (("top", top), ("mean", {"strategy": {"use": rising_on_average}}))
        )
        assert found.any() and found.equals(expected)
