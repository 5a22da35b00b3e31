"""Portfolio strategies in pandas are traced to exactly the weights that plain calls give."""

import os
import random
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.strategies.made_up import FIRST_SEED, grid, load
from wfo_dist import portfolio
from wfo_dist.errors import StrategyError
from wfo_dist.indicators import indicator
from wfo_dist.strategies.portfolios.causality import check_portfolio
from wfo_dist.strategies.portfolios.evaluator import PortfolioEvaluator
from wfo_dist.strategies.portfolios.market import MarketBars, MarketData
from wfo_dist.strategies.portfolios.tracing import Trace, trace_portfolio

BARS, SYMBOLS, CELLS = 120, tuple("ABCDEF"), grid(a=[2, 7], count=[2])


@cache
def market():
    """With ties, gaps, a late listing and a delisting."""
    chance = np.random.default_rng(0)
    close = 50.0 + chance.integers(-1, 2, (BARS, len(SYMBOLS))).cumsum(axis=0)
    close[:40, 0] = close[90:, 1] = close[chance.random(BARS) < 0.1, 2] = np.nan
    time, has_bar, traded = (
        np.datetime64("2001-01-01") + np.arange(BARS),
        ~np.isnan(close),
        np.arange(BARS) % 3 == 0,
    )
    return MarketData(
        SYMBOLS,
        time.astype("M8[us]"),
        time,
        has_bar,
        has_bar,
        ["close"],
        lambda _: close,
        traded,
        traded,
        {},
        SYMBOLS,
    )


def written(text):
    return load(portfolio(eval(f"lambda m, a, count: {text}", {"np": np})))


FORMS = {
    "real": [
        *["m.frame()", "m.frame('close').pct_change(a)", "m.frame(m.close).diff()"],
        *[
            "{real}.shift(a)",
            "{real}.rolling(a).mean()",
            "{real}.rolling(a, min_periods=1).std()",
            "{real}.ffill()",
        ],
        *["{real}.ewm(span=a).mean()", "{real}.rolling(3).max()", "({real} - {real})", "({real} / {real})"],
        *[
            "{real}.rank(axis=1)",
            "{real}.rank(axis=1, ascending=False, method='first', pct=True)",
            "(-{real})",
        ],
        *[
            "{real}.sub({real}.median(axis=1), axis=0)",
            "{real}.where({flag})",
            "np.sign({real})",
            "(2 * {real})",
        ],
    ],
    "flag": [
        *["(m.frame().pct_change(a).rank(axis=1) <= count)", "({real} > {real})", "({real} >= 0)"],
        *[
            "({flag} & {flag})",
            "({flag} | {flag})",
            "{real}.notna()",
            "{real}.eq({real}.max(axis=1), axis=0)",
        ],
    ],
}
WEIGHTS = [
    *["{flag} / count", "(~{flag}).astype(int) - {flag}", "np.where({flag}, 0.5, -0.1)"],
    *[
        "(lambda held: held.div(held.sum(axis=1), axis=0).fillna(0))({flag})",
        "np.sign({real}).mask({flag}, 0)",
    ],
]


def expression(chance, form, depth):
    class Parts:
        def __getitem__(self, kind):
            return expression(
                chance,
                chance.choice(FORMS[kind][: None if depth > 0 else 3 - 2 * (kind == "flag")]),
                depth - 1,
            )

    return form.format_map(Parts())


def assert_replayed_as_called(strategy, text=""):
    evaluator = PortfolioEvaluator(strategy, data := market())
    evaluator._called = None
    for row, found in evaluator.weights(CELLS):
        expected = evaluator.table(CELLS[row])[data.rebalances]
        weights = np.zeros(expected.shape)
        weights[np.arange(len(weights)).repeat(np.diff(found.bounds)), found.symbols] = found.weights
        assert_array_equal(weights, expected, text)


def test_random_strategies_agree():
    for seed in range(int(os.environ.get("WFO_RANDOM_RULES", 40))):
        chance = random.Random(FIRST_SEED + seed)
        text = expression(chance, chance.choice(WEIGHTS), 3)
        assert_replayed_as_called(written(text), text)


def test_an_edit_of_an_indicator_does_not_reach_its_argument():
    @indicator
    def smoothed(prices, n):
        return prices if n == 1 else prices.rolling(n).mean()

    def relative(market, a, count):
        ratio = smoothed(prices := market.frame(), a - 1)
        ratio /= prices
        return ratio / prices

    assert_replayed_as_called(load(portfolio(relative)))


@pytest.mark.parametrize(
    "text",
    [
        *[
            "m.frame().shift(-1)",
            "m.frame().rolling(a, center=True).mean()",
            "m.frame().rank()",
            "m.frame().bfill()",
        ],
        *["m.frame() / m.frame().max()", "m.frame() / m.frame().max(axis=1)"],
        # These count instruments that have not listed yet.
        *["m.frame().fillna(0).rank(axis=1)", "(m.frame() > 50).rank(axis=1)"],
        *[
            "m.frame().div(m.frame().isna().sum(axis=1), axis=0)",
            "m.frame().rolling(a, 0).sum().rank(axis=1)",
        ],
    ],
)
def test_what_may_look_ahead_is_not_traced(text):
    assert "line 1 cannot be traced" in trace_portfolio(written(text), Trace(), CELLS[0])


def test_a_strategy_cannot_tell_that_it_is_traced():
    def careful(market):
        try:
            return market.frame().rolling(5, closed="left").mean() > 50
        except Exception:
            return market.frame() * 0

    class Columns:
        def has(self, market, name):
            try:
                return market[name] is not None
            except KeyError:
                return False

    def asking(market):
        return market.close * Columns().has(market, "vix")

    def checking(market):
        arrays = market.close, market.live, market.top(market.close * 2, 1)
        is_usual = isinstance(market, MarketBars) and all(isinstance(each, np.ndarray) for each in arrays)
        return market.frame() > 50 if is_usual and isinstance(market.frame(), pd.DataFrame) else None

    assert "exceptions: except Exception:" in trace_portfolio(load(portfolio(careful)), Trace(), {})
    assert "exceptions: except KeyError:" in trace_portfolio(load(portfolio(asking)), Trace(), {})
    for test in ("type(m.close) is np.ndarray", "isinstance(m.frame().rolling(a), int)"):
        assert "line 1 cannot be traced" in trace_portfolio(written(f"m.close * ({test})"), Trace(), CELLS[0])
    assert type(trace_portfolio(load(portfolio(checking)), Trace(), {})) is not str


def test_a_strategy_that_asks_for_a_missing_column_is_called_and_checked():
    careful = PortfolioEvaluator(written("m.close * hasattr(m, 'volume')"), market())
    assert not any(len(found.weights) for _, found in careful.weights(CELLS))
    peeking = written("m.volume if hasattr(m, 'volume') else m.frame().shift(-70) / 500")
    with pytest.raises(StrategyError, match="looks ahead"):
        check_portfolio(peeking, market(), CELLS, seed=0)


def test_a_bare_handler_and_an_edit_under_a_window_end_the_trace():
    def swallowing(market):
        weights = market.frame() / 500
        try:
            return weights.clip(upper=0.1)
        except BaseException:
            return weights

    def editing(market):
        moves = market.frame().diff()
        window = moves.rolling(3)
        moves *= -1
        return window.mean()

    assert "except BaseException" in trace_portfolio(load(portfolio(swallowing)), Trace(), {})
    assert "window.mean()" in trace_portfolio(load(portfolio(editing)), Trace(), {})
