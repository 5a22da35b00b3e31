"""Users' own objectives, constraints and variations."""

import builtins

import numpy as np
import pytest

import wfo_dist
from tests.bars import market
from tests.studies import small_study
from wfo_dist.errors import StrategyError, StudyError
from wfo_dist.indicators import sma

BARS = market(3, 700)


def run(store, **tables):
    return wfo_dist.run(small_study(**tables), BARS, store, ray="off")


def growth(returns):
    return np.prod(1 + returns) - 1


def test_an_own_objective_chooses_as_the_built_in_one_it_copies(tmp_path):
    own, built_in = (
        run(tmp_path, selection={"objective": objective}) for objective in (growth, "total_return")
    )
    assert own.oos.equals(built_in.oos)
    np.testing.assert_allclose(own.folds.train_score, built_in.folds.train_score, rtol=1e-9)


def test_an_objective_from_a_file_is_never_stale_and_its_errors_name_the_line(tmp_path):
    def run_with(body):
        (tmp_path / "aims.py").write_text(f"def aim(returns):\n    return {body}\n")
        return run(tmp_path / "store", folder=tmp_path, selection={"objective": "aims.py:aim"})

    assert not run_with("returns.sum()").oos.equals(run_with("-returns.sum()").oos)
    assert not run_with("None").oos.any()
    with pytest.raises(StrategyError, match=r"aims\.py.*2"):
        run_with("returns.nothing")


def test_no_chosen_cell_breaks_the_drawdown_limit(tmp_path):
    free = run(tmp_path, selection={"objective": "total_return"})
    limited = run(tmp_path, selection={"objective": "total_return", "max_drawdown": 0.12})

    def drawdowns(result):
        for fold in result.folds.dropna().itertuples():
            cell = {"fast": int(fold.fast), "slow": int(fold.slow)}
            alone = wfo_dist.backtest(small_study(), cell, {fold.symbol: BARS[fold.symbol]}, tmp_path)
            equity = np.append(1, (1 + alone.oos[fold.train_start : fold.train_end]).cumprod())
            yield np.max(1 - equity / np.maximum.accumulate(equity))

    assert max(drawdowns(limited)) <= 0.12 < max(drawdowns(free))


@pytest.mark.parametrize("scope", ["instrument", "portfolio"])
def test_variations_equal_their_own_runs_and_never_replace_the_study(tmp_path, scope):
    changes = [
        {"validation": {"train": 150, "test": 60}},
        {"validation": {"scheme": "anchored"}},
        {"selection": {"pick": "best"}},
        {"execution": {"cost_bps": 500}},
    ]
    result = run(tmp_path / "varied", variations=changes, selection={"scope": scope})
    alone = [
        run(tmp_path / str(number), **change | {"selection": {"scope": scope, **change.get("selection", {})}})
        for number, change in enumerate([{}, *changes])
    ]
    sharpes = [each.summary["oos"]["sharpe"] for each in alone]
    assert [variant["oos"]["sharpe"] for variant in result.summary["variations"]["runs"]] == sharpes
    assert result.summary["variations"]["share_positive"] == np.mean(np.array(sharpes) > 0)
    assert result.oos.equals(alone[0].oos)
    assert result.summary["specifications"]["global"] == 5
    # Only the other cost needs a sweep of its own.
    assert result.summary["work"]["computed"] == 2 * alone[0].summary["work"]["computed"]


@pytest.mark.parametrize("change", [{"test": 50}, {"train": 150}, {"scheme": "anchored"}, {"exclude": []}])
def test_a_variation_changes_no_evidence_of_a_study_that_excludes_a_period(tmp_path, change):
    excluding = {"exclude": [[str(day.date()) for day in BARS["S000"].index[[300, 340]]]]}
    run(tmp_path / "varied", validation=excluding, variations=[{"validation": change}])
    for validation in (excluding, excluding | change):
        stored, alone = (run(tmp_path / name, validation=validation).summary for name in ("varied", "alone"))
        assert stored["work"]["computed"] == 0 and stored["evidence"]["pbo"] == alone["evidence"]["pbo"]
        best = [each["evidence"]["in_sample"]["best_sharpe"] for each in (stored, alone)]
        assert best[0] == pytest.approx(best[1], rel=1e-6)


def test_a_variation_of_one_symbols_cost_keeps_the_other_terms(tmp_path):
    terms = {"S000": {"cost_bps": 5, "slippage": 0.001}, "S001": {"cost_bps": 40}}
    changes = [{"execution": {"instruments": given}} for given in ({"S000": {"cost_bps": 20}}, {})]
    varied = run(tmp_path, execution={"instruments": terms}, variations=changes).summary["variations"]["runs"]
    meant = [terms | {"S000": {"cost_bps": 20, "slippage": 0.001}}, {}]
    alone = [run(tmp_path, execution={"instruments": each}).summary["oos"]["sharpe"] for each in meant]
    assert [each["oos"]["sharpe"] for each in varied[1:]] == alone


def test_a_variation_cannot_move_the_holdout(tmp_path):
    with pytest.raises(StudyError, match="holdout_from"):
        run(
            tmp_path,
            validation={"holdout_from": "2002-01-01"},
            variations=[{"validation": {"holdout_from": None}}],
        )


def test_trade_statistics_compound_to_the_equity(tmp_path):
    study = small_study(params={"fast": 3, "slow": 12}, validation={"warmup": 0})
    result = wfo_dist.backtest(study, {}, {"S000": BARS["S000"]}, tmp_path)
    fills, statistics = result.trades, result.summary["trades"]
    buys, sells = fills[fills.units > 0], fills[fills.units < 0]
    exits = np.append(sells.price * (1 - 5e-4), BARS["S000"].close.iloc[-1])[: len(buys)]
    profits = exits / (buys.price.to_numpy() * (1 + 5e-4)) - 1
    assert np.prod(1 + profits) - 1 == pytest.approx(result.summary["oos"]["total_return"])
    assert (statistics["count"], statistics["hit_rate"]) == (len(buys), np.mean(profits > 0))
    assert statistics["profit_factor"] == pytest.approx(
        profits[profits > 0].sum() / -profits[profits < 0].sum()
    )

    cost = statistics["break_even_cost_bps"]
    if cost > 0:
        dear = wfo_dist.backtest(
            study | {"execution": {"cost_bps": cost}}, {}, {"S000": BARS["S000"]}, tmp_path
        )
        assert abs(dear.oos.mean()) < 0.05 * abs(result.oos.mean())
    assert (cost > 5) == (result.oos.mean() > 0)


@wfo_dist.strategy(warmup=0)
def peeks_at_real_bars(bars, fast, slow):
    if fast == 4 and builtins.type(bars.close) is np.ndarray:  # Which a trace does not notice
        return np.roll(bars.close, -2) > np.roll(bars.close, -1)
    return sma(bars.close, slow) < 0


@wfo_dist.strategy(warmup=0)
def draws_its_margin(bars, fast, slow):
    if fast == 4:
        return bars.close > sma(bars.close, slow) * np.random.default_rng().normal(1, 0.02)
    return sma(bars.close, slow) < 0


@pytest.mark.parametrize("scope", ["instrument", "portfolio"])
@pytest.mark.parametrize("slows", [2, 4, 8])
@pytest.mark.parametrize(
    ("use", "words"), [(peeks_at_real_bars, "looks ahead"), (draws_its_margin, "two answers")]
)
def test_a_choice_is_checked_if_its_trace_is_not_what_was_swept(use, words, slows, scope, tmp_path):
    """The few cells that are checked before the sweep have other values of `fast`."""
    params = {"fast": [*range(1, 15)], "slow": [*range(20, 20 + slows)]}
    with pytest.raises(StrategyError, match=words):
        run(tmp_path, strategy={"use": use}, params=params, selection={"scope": scope})
