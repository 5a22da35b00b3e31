"""Purged splits, held to scores that are put together by hand from single backtests."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, intraday_bars, market, ragged_market
from tests.plain.objectives import OBJECTIVES
from tests.plain.rules import sma_cross
from tests.plain.walk_forward import WalkForward
from tests.schemes.studies import CELLS, WARMUP, account, followed, score, study, targets
from wfo_dist.bits import Packed, packed
from wfo_dist.scoring import sweep
from wfo_dist.scoring.purged.trades import watching
from wfo_dist.simulation.fills import REBALANCE
from wfo_dist.validation.cpcv import equal_groups, purged_splits

CPCV = {"scheme": "cpcv", "groups": 6, "purge": 2, "embargo": 3}


def splits_of(sessions):
    return purged_splits(equal_groups(WARMUP, sessions, 6), 2, 2, 3)


def in_training(frame, cell, split, returns, short, acted_on=slice(None)):
    """An instrument's excess returns in training, and whether a trade from a test was left out of them."""
    wanted, session = targets(frame, cell, short)[acted_on], pd.factorize(frame.index.normalize())[0]
    orders = [bar for bar in range(2, len(wanted)) if wanted[bar - 1] != wanted[bar - 2]]
    kept = returns.copy()
    for opened, closed in zip(orders, [*orders[1:], len(wanted) - 1], strict=True):
        if wanted[opened - 1] and any(start <= session[opened] < end for start, end in split.test):
            kept[session[opened] : session[closed] + 1] = 0
    rows = np.concatenate([np.arange(*span) for span in split.train])
    return kept[rows], (kept[rows] != returns[rows]).any()


@pytest.mark.parametrize(
    ("objective", "scope", "short", "execution"),
    [
        *((objective, "instrument", n % 2 == 1, {}) for n, objective in enumerate(OBJECTIVES)),
        ("sharpe", "instrument", True, {"risk_free": 0.04, "stop_loss": 0.03, "fill": "next_close"}),
        ("sharpe", "portfolio", True, {"risk_free": 0.04}),
        ("robust_mar", "portfolio", False, {}),
        ("return_over_avg_drawdown", "portfolio", False, {}),
    ],
)
def test_every_score_leaves_out_trades_opened_in_a_test(objective, scope, short, execution):
    frames, rate = market(3 if scope == "portfolio" else 1, 283, seed=3), execution.get("risk_free", 0)
    selection = {"objective": objective, "scope": scope}
    purged = study(CPCV, short=short, selection=selection, execution=execution)
    result, shared = (
        wfo_dist.run(purged, frames),
        list(WalkForward(purged, frames, sma_cross).portfolios.values()),
    )
    expected, left_out = np.empty((15, len(CELLS))), 0
    for column, cell in enumerate(CELLS):
        excess = [
            np.array([shared[column].made[symbol, session] for session in range(283)])
            if scope == "portfolio"
            else account(frame, cell, short, **execution).oos.to_numpy() - rate / 252
            for symbol, frame in frames.items()
        ]
        for split in splits_of(283):
            parts = [
                in_training(f, cell, split, own, short)
                for f, own in zip(frames.values(), excess, strict=True)
            ]
            expected[split.number, column] = score(objective, sum(p[0] for p in parts) + rate / 252, rate)
            left_out += any(p[1] for p in parts)
    assert left_out > 15
    np.testing.assert_allclose(result.surface.train_score, expected.ravel(), rtol=1e-8)
    chosen = result.folds[result.folds.symbol == "S000"]
    np.testing.assert_allclose(chosen.train_score, np.nanmax(expected, axis=1), rtol=1e-8)


def test_a_trade_lasts_until_it_is_rebalanced():
    frame = daily_bars(283, seed=3)
    result = wfo_dist.run(study(CPCV, short=True, execution={"rebalance": 10}), {"A": frame})
    rebalanced = np.maximum((np.arange(283) + 1) // 10 * 10 - 1, 0)
    returns = [account(frame, cell, True, rebalance=10).oos.to_numpy() for cell in CELLS]
    expected = [
        score("sharpe", in_training(frame, cell, split, own, True, rebalanced)[0])
        for split in splits_of(283)
        for cell, own in zip(CELLS, returns, strict=True)
    ]
    np.testing.assert_allclose(result.surface.train_score, expected, rtol=1e-8)


def test_intraday_trades_are_left_out_by_the_session():
    frame = intraday_bars(130, minutes=130)
    result = wfo_dist.run(study(CPCV, short=True), {"A": frame})
    returns = [account(frame, cell, True).oos.to_numpy() for cell in CELLS]
    expected = [
        score("sharpe", in_training(frame, cell, split, own, True)[0])
        for split in splits_of(130)
        for cell, own in zip(CELLS, returns, strict=True)
    ]
    np.testing.assert_allclose(result.surface.train_score, expected, rtol=1e-8)


@pytest.mark.parametrize("scope", ["instrument", "portfolio"])
@pytest.mark.parametrize("leaves", [150, 999])
def test_a_trade_from_a_test_is_no_fill_either(scope, leaves):
    @wfo_dist.strategy(warmup=0)
    def once(bars, enters: int, leaves: int):
        return (np.arange(len(bars.close)) >= enters) & (np.arange(len(bars.close)) < leaves)

    one_trade = study({"scheme": "cpcv", "groups": 4, "test_groups": 1, "embargo": 0, "warmup": 0}) | {
        "strategy": {"use": once},
        "params": {"enters": 55, "leaves": leaves},
        "selection": {"objective": "total_return", "scope": scope},
    }
    folds = wfo_dist.run(one_trade, {"A": daily_bars(240)}).folds
    assert folds.enters.isna().tolist() == [True, False, False, False]


@pytest.mark.parametrize("short", [False, True])
def test_a_large_grid_scores_as_its_cells_do_alone(short):
    frames, axes = market(1, 400), {"fast": list(range(2, 14)), "slow": list(range(15, 41, 5))}
    large = wfo_dist.run(study(CPCV, short=short, params=axes), frames).surface
    small = wfo_dist.run(study(CPCV, short=short), frames).surface
    shared = small.merge(large, on=["fold", "fast", "slow"])
    assert len(shared) == len(small)
    np.testing.assert_allclose(shared.train_score_x, shared.train_score_y, rtol=1e-9)


@pytest.mark.parametrize(("scope", "min_fills"), [("instrument", 9), ("portfolio", 46)])
def test_merged_sums_choose_as_joined_returns_do(scope, min_fills, tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text("def growth(returns):\n    return (1 + returns).prod() - 1\n")
    frames, axes = ragged_market(5, 400, seed=1), {"fast": list(range(5, 19)), "slow": list(range(20, 41, 4))}
    short_groups = CPCV | {"groups": 12, "test_groups": 2, "purge": 1}

    def run(objective, min_fills):
        selection = {"objective": objective, "scope": scope, "min_fills": min_fills}
        return wfo_dist.run(study(short_groups, params=axes, selection=selection), frames)

    joined, unhindered = run(f"{tmp_path}/own.py:growth", min_fills), run("total_return", 0)
    monkeypatch.setattr(sweep, "RETURNS_BYTES", 2**17)  # So that the cells come in several shares.
    merged = run("total_return", min_fills)
    pd.testing.assert_frame_equal(merged.surface, joined.surface, rtol=1e-8)
    pd.testing.assert_frame_equal(merged.folds, joined.folds, rtol=1e-8)
    assert (merged.folds.fast != unhindered.folds.fast).mean() > 0.1
    assert merged.folds.fast.notna().mean() > 0.3


@pytest.mark.parametrize("bars", [64, 65, 128, 300])
def test_packed_targets_run_as_far_as_their_numbers_do(bars):
    rng = np.random.default_rng(bars)
    flags = np.cumsum(rng.random((20, 2, bars)) < rng.choice([0, 0.01, 0.3], (20, 2, 1)), axis=-1) % 2 == 0
    tile = Packed(packed(flags), rng.integers(0, 2, (20, 4, 2)).astype(float), False)
    edges = np.arange(bars)
    rig = SimpleNamespace(
        market=SimpleNamespace(session=edges, exposure=np.zeros(0)), member=SimpleNamespace(origin=0)
    )
    found = np.empty((2, len(tile), bars - 1, 3), np.int32)
    for own, given in zip(found, (tile, tile.targets(bars)), strict=True):
        list(watching(rig, [given], np.zeros((len(tile), REBALANCE + 1)), 0, edges, edges, own))
    np.testing.assert_array_equal(*found)


def test_each_path_follows_its_splits_and_the_series_is_their_mean(tmp_path):
    frame = daily_bars(400, seed=5)
    result = wfo_dist.run(study(CPCV), {"A": frame}, out=tmp_path)
    paths = pd.read_parquet(tmp_path / "paths.parquet").pivot(
        index="session", columns="path", values="return"
    )
    for path in result.summary["cpcv"]["paths"]:
        wanted = np.zeros(400)
        for number, (start, end) in zip(path["splits"], equal_groups(WARMUP, 400, 6), strict=True):
            cell = result.folds.set_index("fold").loc[number]
            wanted[start - 1 : end - 1] = targets(frame, cell)[start - 1 : end - 1]
        np.testing.assert_allclose(paths[path["path"]], followed(frame, wanted)[WARMUP:], atol=1e-13)
    assert paths.shape == (360, 5) and paths.std(axis=1).max() > 0
    np.testing.assert_allclose(result.oos, paths.mean(axis=1), atol=1e-15)
    trades = result.trades
    equity = 1 - (trades.units * trades.price + trades.cost).sum() + trades.units.sum() * frame.close.iloc[-1]
    assert equity == pytest.approx(result.summary["instruments"]["A"]["equity"])
    assert set(trades.path) == set(range(5)) and result.summary["trials"]["study"] == len(CELLS)


def test_the_paths_of_several_instruments_keep_what_they_earn_so_the_trades_add_up():
    frames = market(3, 400, seed=5)
    result = wfo_dist.run(study(CPCV, short=True), frames)
    trades, last = result.trades, {symbol: frame.close.iloc[-1] for symbol, frame in frames.items()}
    equity = 1 + (trades.units * (trades.symbol.map(last).astype(float) - trades.price) - trades.cost).sum()
    assert (1 + result.oos).prod() == pytest.approx(equity, abs=1e-12)


def test_an_instruments_total_return_is_that_of_its_series():
    summary = wfo_dist.run(study(CPCV, short=True), market(1, 400, seed=5)).summary
    (own,) = summary["evidence"]["instruments"]
    assert own["total_return"] == pytest.approx(summary["oos"]["total_return"], abs=1e-12)


def test_the_embargo_is_measured_on_the_slowest_positions():
    frames = market(2, 3000)
    quick, slow = (
        wfo_dist.run(study({"scheme": "cpcv", "groups": 4}, params=axes), frames).summary["cpcv"]
        for axes in ({"fast": 2, "slow": 6}, {"fast": [2, 30], "slow": [6, 120]})
    )
    embargo = slow["embargo"]
    assert 0 < quick["embargo"]["sessions"] < 10 < 40 < embargo["sessions"] == embargo["measured"]
    assert embargo["measured_on"]["slow"] == 120
    sessions = frames["S000"].index
    resumes, tested_to = slow["splits"][0]["training"][0][0], slow["groups"][1][1]
    assert sessions.get_loc(resumes) - sessions.get_loc(tested_to) == embargo["sessions"] + 1


@pytest.mark.parametrize("seed", range(3))
def test_an_instrument_trains_only_within_its_own_life(seed):
    frames = ragged_market(5, 600, seed)
    result = wfo_dist.run(study(CPCV), frames)
    for symbol, folds in result.folds.groupby("symbol"):
        assert frames[symbol].index[WARMUP - 1] < folds.train_start.min()
        assert folds.train_end.max() <= frames[symbol].index[-1]
    assert np.isfinite(result.oos).all() and result.folds.symbol.nunique() == 5
