"""Objectives of trades: against the plain twin, backtesting.py, the round trips, and bars written out."""

import random

import numpy as np
import pandas as pd
import pytest
from arch.data import nasdaq

import wfo_dist
from tests.bars import market
from tests.plain.trades import TRADE_OBJECTIVES
from tests.schemes.studies import CELLS, account, study, write_events
from tests.simulation import features
from tests.simulation.order_cases import order_case, scan_case
from tests.simulation.scripts import frame_of
from tests.studies import small_study
from tests.walk_forward.cases import random_case, scripted
from tests.walk_forward.comparing import assert_matches_twin
from wfo_dist import WfoError


def later_trades_count_more(returns, trades):
    return sum(place * trade for place, trade in enumerate(trades, 1)) + sum(returns)


SELECTIONS = [
    {"objective": "profit_factor"},
    {"objective": "sqn", "min_trades": 3},
    {"objective": later_trades_count_more},
    {"objective": "calmar", "min_trades": 5},
]
CASES = {
    "targets": lambda seed, _: random_case(seed),
    "wide": lambda seed, _: random_case(seed, 130, wide=True),
    "features": lambda seed, folder: features.case_with(
        random.Random(seed).sample(features.FEATURES, 2), seed, folder
    ),
    "legs": lambda seed, folder: features.case_with([features.legs], seed, folder),
    "rolls": lambda seed, folder: features.case_with([features.rolls], seed, folder),
    "orders": order_case,
    "places": scan_case,
}


def check_twin(kind, seed, folder):
    case = CASES[kind](seed, folder)
    case.study["selection"] |= SELECTIONS[seed // 2 % 4] | {"scope": ("instrument", "portfolio")[seed % 2]}
    assert_matches_twin(case, folder / "store")


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *(("targets", seed) for seed in range(8)),
        *(("orders", seed) for seed in range(1, 5)),
        *[("wide", 6), ("features", 0), ("features", 3), ("legs", 2), ("rolls", 1), ("places", 401)],
    ],
)
def test_the_plain_twin_agrees(kind, seed, tmp_path):
    check_twin(kind, seed, tmp_path)


def test_only_the_scaled_account_of_a_target_volatility_makes_trades(tmp_path):
    case = features.case_with([features.target_volatility], 522, tmp_path)
    case.study["selection"] |= {"objective": "sqn", "scope": "portfolio"}
    assert_matches_twin(case, tmp_path / "store")


@pytest.mark.filterwarnings("ignore:::backtesting")
def test_backtesting_pys_figures():
    """Its SQN is of profits in money, so it is ours when each trade has the same stake."""
    backtesting = pytest.importorskip("backtesting")
    frame = nasdaq.load().rename(columns=str.lower)[["open", "high", "low", "close"]]["2010":"2013"]
    wanted = np.sign(frame["close"].diff(10)).fillna(0).to_numpy().copy()
    wanted[-5:] = 0

    class Follow(backtesting.Strategy):
        def init(self):
            pass

        def next(self):
            if (side := wanted[len(self.data) - 1]) != np.sign(self.position.size):
                self.position.close()
                if side:
                    size = round(1e12 / frame["open"].iloc[len(self.data)])
                    (self.buy if side > 0 else self.sell)(size=size)

    peer = backtesting.Backtest(frame.rename(columns=str.capitalize), Follow, cash=1e14).run()
    ours = {"strategy": {"use": scripted}, "data": {"trust_opens": True}, "execution": {"cost_bps": 0}}
    for objective, name in (("profit_factor", "Profit Factor"), ("sqn", "SQN")):
        chosen = ours | {"selection": {"objective": objective}}
        result = wfo_dist.backtest(chosen, data={"X": frame.assign(script0=wanted)})
        assert len(result.round_trips) == peer["# Trades"] > 50
        assert result.summary["score"] == pytest.approx(peer[name], rel=1e-6)


def first_fold(prices, scripts, **selection):
    """Bars that open where they close. It trains on all but the last two."""
    frame = frame_of([(price, price + 1, price - 1, price) for price in prices], scripts[0])
    frame = frame.assign(**{f"script{n}": np.array(script, float) for n, script in enumerate(scripts)})
    chosen = small_study(
        strategy={"use": scripted},
        data={"trust_opens": True, "bad_prices": "accept", "sessions_per_year": 252},
        execution={"cost_bps": 0},
        validation={"warmup": 0, "train": len(prices) - 2, "test": 2},
        selection={"pick": "best"} | selection,
    )
    result = wfo_dist.run(
        chosen | {"params": {"script": [*range(len(scripts))]}}, data={"X": frame}, ray="off"
    )
    return result.folds["script"][0], result.surface["train_score"][: len(scripts)].tolist()


PRICES = [100, 100, 110, 100, 110.5, 100, 90, 200, 200]
TWO_GAINS, GAIN_AND_OPEN_LOSS = [1, 0, 1, 0, 0, 0, 0, 0, 0], [1, 0, 0, 0, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(("objective", "score"), [("profit_factor", 1), ("sqn", 0)])
def test_a_window_without_a_loss_never_wins_and_an_open_loss_counts(objective, score):
    """The open trade doubles on the bar after the window."""
    chosen, scores = first_fold(PRICES, [TWO_GAINS, GAIN_AND_OPEN_LOSS], objective=objective)
    assert (chosen, scores) == (1, pytest.approx([np.nan, score], nan_ok=True, abs=1e-12))


def test_min_trades_counts_entries_and_is_no_part_of_a_cached_choice():
    scripts = [[1, 0, 0, 0, 0, 0, 0, 0, 0], GAIN_AND_OPEN_LOSS]
    chosen = [first_fold(PRICES, scripts, objective="total_return", min_trades=n)[0] for n in (0, 2, 3)]
    assert chosen[:2] == [0, 1] and pd.isna(chosen[2])


def test_a_profit_factor_breaks_even_at_one():
    chosen = small_study(params={"fast": [2, 3, 8]}, selection={"objective": "profit_factor", "pick": "best"})
    swept = wfo_dist.sweep(chosen, data=market(1, 400, seed=3), ray="off")
    scores, means = swept.surface["score"], swept.surface["neighbourhood_score"]
    assert 0 < swept.summary["scores"]["share_positive"] == (scores > 1).mean() < 1
    kept = (means[scores.idxmax()] - 1) / (scores.max() - 1)
    assert swept.summary["evidence"]["neighbourhood"]["kept"] == pytest.approx(kept)


def trades_between(frame, cell, first, last):
    """From the round trips of a long-only backtest on the bars up to the last day."""
    trips = account(frame[:last], cell).round_trips
    trips = trips[trips["entry_time"] >= first]
    return (trips["profit"] / (trips["units"] * trips["entry_price"] * 1.001)).tolist()


@pytest.mark.parametrize("objective", ["sqn", later_trades_count_more])
def test_cpcv_scores_each_training_span_by_its_own_entries(objective):
    frame = market(1, 500)["S000"]
    chosen = study(
        {"scheme": "cpcv", "groups": 3, "test_groups": 1, "embargo": 5}, selection={"objective": objective}
    )
    result = wfo_dist.run(chosen, data={"alone": frame}, ray="off")
    split = result.summary["cpcv"]["splits"][1]
    assert len(split["training"]) == 2 and np.isfinite(split["test_score"])
    scores = result.surface.query("fold == 1")["train_score"].tolist()
    assert result.folds["train_score"][1] == pytest.approx(max(scores))
    if objective == "sqn":
        trades = [trade for span in split["training"] for trade in trades_between(frame, CELLS[0], *span)]
        assert scores[0] == pytest.approx(TRADE_OBJECTIVES["sqn"](trades))


def test_held_out_groups_score_the_others_trades():
    frames, selection = market(2, 400), {"objective": "profit_factor"}
    result = wfo_dist.run(
        study({"scheme": "instrument_kfold", "groups": 2}, selection=selection), frames, ray="off"
    )
    report = result.summary["instrument_kfold"]
    for fold, others in zip(report["folds"], report["groups"][::-1], strict=True):
        cell = {name: fold["parameters"][name] for name in CELLS[0]}
        alone = study({}, params=cell, selection=selection | {"scope": "portfolio"})
        for side, (symbol,) in (("training", others), ("validation", report["groups"][fold["group"]])):
            expected = wfo_dist.backtest(alone, data={symbol: frames[symbol]}).summary["score"]
            assert fold[side]["objective"] == pytest.approx(expected)


@pytest.mark.parametrize("scheme", ["events", "sampled"])
def test_events_and_samplers_score_the_same_trades(scheme, tmp_path):
    frame, tables = market(1, 420)["S000"], {"selection": {"objective": "profit_factor", "min_trades": 2}}
    validation = {"train": 200, "test": 100}
    if scheme == "events":
        events = write_events(tmp_path / "events.csv", {"alone": frame.index[[60, 340]]})
        validation = {"scheme": "events", "events": events, "train": 200}
    else:
        tables["search"] = {"sampler": "random", "trials": 3}
    fold = wfo_dist.run(study(validation, **tables), data={"alone": frame}, ray="off").folds.iloc[0]
    cell = {name: int(fold[name]) for name in CELLS[0]}
    trades = trades_between(frame, cell, *map(pd.Timestamp, fold[["train_start", "train_end"]]))
    assert fold["train_score"] == pytest.approx(TRADE_OBJECTIVES["profit_factor"](trades))


@pytest.mark.parametrize("selection", [{"objective": "sqn"}, {"min_trades": 2}, SELECTIONS[2]])
def test_a_portfolio_strategy_has_no_trades_to_score(selection):
    chosen = small_study(strategy={"use": "rotation"}, selection=selection)
    with pytest.raises(WfoError, match="no bet of its own"):
        wfo_dist.run(chosen | {"params": {"lookback": 20, "count": 1}}, data=market(2, 400), ray="off")
