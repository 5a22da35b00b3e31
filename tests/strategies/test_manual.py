"""The manual's examples run, and its tables are complete."""

import re
from pathlib import Path

import pytest

from tests.strategies.made_up import grid, load, pair, swept, walk
from wfo_dist import indicators
from wfo_dist.errors import StrategyError
from wfo_dist.strategies import BUILT_INS, Evaluator, check_causality, tracing_of

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    scope = {}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S):
        exec(example, scope)
    return scope


def test_example_strategies_trade_and_are_causal():
    scope, cells = run_examples("strategies.md"), grid(window=[10, 30])
    for name in ("above_trend", "buy_the_dip", "above_median", "hedged"):
        strategy, instrument = load(scope[name]), pair() if name == "hedged" else walk()
        assert swept(Evaluator(strategy, instrument, training=slice(200)), cells).any()
        check_causality(strategy, instrument, cells, seed=0, training=slice(200), reruns=20)
    assert tracing_of(load(scope["buy_the_dip"]), cells, 0, walk)["traced"]
    with pytest.raises(StrategyError, match="looks ahead"):
        check_causality(load(scope["peeking"]), walk(), grid(), seed=0)


def test_example_indicator():
    share_of_peak = run_examples("indicators.md")["share_of_peak"]
    assert Evaluator(load(lambda bars: share_of_peak(bars.frame.close, 5)), walk()).targets({}).max() == 1


def test_everything_is_listed():
    assert all(f"| `{name}` |" in (DOCS / "strategies.md").read_text() for name in BUILT_INS)
    assert all(
        re.search(rf"[`@]{name}\b", (DOCS / "indicators.md").read_text()) for name in indicators.__all__
    )
