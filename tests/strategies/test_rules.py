"""Parameters, results, warm-up, and the built-ins against slow twins."""

from typing import Literal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.strategies.made_up import grid, load, pair, walk
from wfo_dist import indicators as ind
from wfo_dist.errors import StrategyError, StudyError
from wfo_dist.strategies import Evaluator, declared_warmup, strategy, warmup_bars
from wfo_dist.study.cells import Cells

WALK = walk(late=np.where(np.arange(600) < 300, np.nan, 1.0))
CLOSE = pd.Series(WALK.columns["close"])


def targets(rule, instrument=WALK, **parameters):
    return Evaluator(load(rule), instrument, training=slice(100, 300)).targets(parameters)


def positions(buy, sell, short, cover):
    state, found = 0, []
    for bar in zip(buy, sell, short, cover, strict=True):
        if (state == 1 and bar[1]) or (state == -1 and bar[3]):
            state = 0
        state = 1 if bar[0] else -1 if bar[2] else state
        found.append(state)
    return np.array(found)


def test_built_ins_agree_with_pandas():
    cents = (CLOSE * 100).round()
    lead = cents.rolling(5).sum() * 4 - cents.rolling(20).sum()
    past, window, rsi = CLOSE.shift(), CLOSE.rolling(20), ind.rsi(CLOSE, 5)
    breaks = [past.rolling(20).max() < CLOSE, past.rolling(7).min() > CLOSE]
    breaks += [past.rolling(20).min() > CLOSE, past.rolling(7).max() < CLOSE]
    z = (CLOSE - window.mean()) / window.std(ddof=0)
    for name, parameters, expected in [
        ("sma_cross", {"fast": 5, "slow": 20}, np.where(lead > 0, 1, -1) * lead.notna()),
        ("momentum", {"lookback": 9}, np.sign(CLOSE.diff(9)).fillna(0)),
        ("channel_breakout", {"entry": 20, "exit": 7}, positions(*breaks)),
        ("rsi_reversion", {"period": 5}, positions(rsi < 30, rsi > 50, rsi > 70, rsi < 50)),
        ("bollinger_reversion", {}, positions(z < -2, z >= 0, z > 2, z <= 0)),
    ]:
        assert set(expected) == {-1, 0, 1}
        assert_array_equal(targets(name, **parameters, short=True)[0], expected, name)
        assert_array_equal(targets(name, **parameters)[0], expected > 0, name)


def test_opening_range_breakout_starts_each_session_flat():
    bars = walk(240, per_session=12)
    high, low, close = (bars.columns[name].reshape(-1, 12) for name in ("high", "low", "close"))
    up, down = close > high[:, :2].max(1, keepdims=True), close < low[:, :2].min(1, keepdims=True)
    expected = np.concatenate([positions(u, d, d, u) for u, d in zip(up, down, strict=True)])
    assert_array_equal(targets("opening_range_breakout", bars, minutes=10, short=True)[0], expected)


def test_pairs():
    bars = pair(good=np.resize([3.0, 1, 1, np.nan, 1], 600), bad=np.resize([1.0, 3, 1, 1, 0], 600))
    found = targets("ratio_pair", bars, numerator="good", denominator="bad", threshold=2.0)
    assert found[:, :5].tolist() == [[0.5, -0.5, 0, 0, 0.5], [-0.5, 0.5, 0, 0, -0.5]]
    first, second = (np.log(leg.columns["close"]) for leg in bars.legs)
    hedge = np.polyfit(second[100:300], first[100:300], 1)[0]
    spread = pd.Series(first - hedge * second)
    z = (spread - spread.rolling(30).mean()) / spread.rolling(30).std()
    side = positions(z < -2, z >= 0, z > 2, z <= 0) / (1 + abs(hedge))
    assert_allclose(targets("pair_spread", bars, window=30), [side, -hedge * side])


def test_fit_sees_only_its_window_once_per_setting_of_its_own():
    seen = []

    def fit(bars, scale=1):
        seen.append((len(bars), scale))
        return {"level": bars.close[-1] * scale}

    evaluator = Evaluator(
        load(strategy(lambda bars, fitted, n: np.full(len(bars), fitted["level"] + n), fit=fit)),
        WALK,
        training=slice(10, 60),
    )
    found = [evaluator.targets(cell)[0, 0] for cell in grid(n=[0, 1], scale=[1, 2])]
    assert found == [CLOSE[59], 2 * CLOSE[59], CLOSE[59] + 1, 2 * CLOSE[59] + 1]
    assert seen == [(50, 1), (50, 2)]


@pytest.mark.parametrize(
    "rule",
    [
        lambda bars: [None] + [1] * 599,
        lambda bars: (bars.frame.close > 0).shift(1),
        lambda bars: (bars.frame.close > 0).astype("boolean").shift(1),
        lambda bars: ind.lag(bars.close * 0 + 1).astype(np.float32),
        lambda bars: np.ma.masked_array(np.ones(600), np.arange(600) == 0),
    ],
)
def test_missing_targets_are_flat(rule):
    assert targets(rule).tolist() == [[0] + [1] * 599]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda bars: bars.close[1:], "599 targets for 600 bars"),
        (lambda bars: None, "returned nothing"),
        (lambda bars: 1.0, "a float"),
        (lambda bars: (bars.close, bars.close), "2 series"),
        (lambda bars: np.where(bars.close > 0, "buy", "sell"), "numbers or booleans"),
        (lambda bars: bars.frame.close[::-1], "index is not the bars'"),
        (lambda bars: bars.frame.close.reset_index(drop=True)[::-1], "index is not the bars'"),
        (lambda bars: 1 / (np.arange(600) - 7), r"infinite target at bar 7 \(2001-01-08\)"),
        (lambda bars: bars.clsoe, "Did you mean 'close'"),
        (lambda bars: bars.close.sort(), "read-only"),
    ],
)
def test_unusable_results_name_the_cause_and_the_place(rule, message):
    with pytest.raises(StrategyError, match=message) as caught:
        targets(rule)
    assert "WALK" in str(caught.value)
    assert "test_rules.py, line" in str(caught.value)


def test_a_write_that_would_reach_the_frames_of_other_cells_is_refused():
    def rule(bars):
        bars.frame.close.array[0] = 0.0
        return bars.close

    evaluator = Evaluator(load(rule), WALK)
    with pytest.raises(StrategyError, match="read-only"):
        evaluator.targets({})
    assert_array_equal(evaluator.bars.frame.close, CLOSE)


def test_changing_the_frame_does_not_reach_the_next_cell():
    def rule(bars):
        frame = bars.frame
        frame.loc[:, "close"] *= 2
        return frame.close

    evaluator = Evaluator(load(rule), WALK)
    for _ in range(40):
        assert_array_equal(evaluator.targets({})[0], CLOSE * 2)


def typed(
    bars, n: int, size: "float" = 1.0, on: bool = True, side: Literal["long", "short"] = "long", x=None
):
    return bars.close


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"n": [1], "sise": [1]}, "Did you mean 'size'"),
        ({}, "params.n is missing"),
        ({"n": [1, 2.5]}, "whole number, not 2.5"),
        ({"n": [True]}, "whole number, not True"),
        ({"n": [1], "size": ["big"]}, "a number"),
        ({"n": [1], "on": ["false"]}, "true or false"),
        ({"n": [1], "side": ["shrot"]}, "Did you mean 'short'"),
    ],
)
def test_bad_parameters_are_named(given, message):
    with pytest.raises(StudyError, match=message):
        load(typed).check_parameters(given)


def test_values_take_their_annotated_type():
    loaded = load(typed)
    loaded.check_parameters({"n": [2.0], "size": [1], "x": ["anything"]})
    assert [repr(loaded.coerce(*pair)) for pair in [("n", 2.0), ("size", 1), ("x", 2.0)]] == [
        "2",
        "1.0",
        "2.0",
    ]
    assert loaded.defaults == {"size": 1.0, "on": True, "side": "long", "x": None}


@ind.indicator(warmup=lambda n: 3 * n)
def own(x, n):
    return x * 0


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda bars, n: ind.sma(bars.close, n), 200),
        (lambda bars, n: ind.rsi(bars.close, n), 201),
        (lambda bars, n: ind.adx(bars.high, bars.low, bars.close, n), 400),
        (lambda bars, n: ind.macd(bars.close).signal, 34),
        (lambda bars, n: ind.ema(bars.close - ind.sma(bars.frame.close, n).to_numpy(), 10), 209),
        (lambda bars, n: ind.crosses_above(bars.close, ind.wma(bars.close, n)), 201),
        (lambda bars, n: ind.sma(bars["late"] / bars.close, n), 200),
        (lambda bars, n: own(ind.sma(bars.close, 2), n), 601),
        (lambda bars, n: ind.sma(bars.close, 100 * n), 20_000),
        (lambda bars, n: ind.hold(bars.close > 100, bars.close < 90), None),
    ],
)
def test_warmup_is_the_slowest_chain_whatever_the_datas_length(rule, expected):
    for length in (600, 50):
        assert warmup_bars(load(rule), WALK.take(slice(length)), grid(n=[5, 200, 20])) == expected


def test_warmup_of_a_million_cells_finds_a_peak_inside_the_grid():
    def lookback(a, b):
        return 2000 - abs(a - 333) - abs(b - 71)

    cells = Cells(
        ("a", "b", "c"), (range(0, 600, 3), range(100), range(50)), np.argwhere(np.ones((200, 100, 50)))
    )
    rule = load(strategy(lambda bars, a, b, c: ind.sma(bars.close, lookback(a, b)), warmup=lookback))
    assert warmup_bars(rule, WALK, cells) == declared_warmup(rule, cells) == 2000


def test_declared_warmup():
    assert declared_warmup(load(typed), grid(n=[1])) is None
    assert declared_warmup(load(strategy(warmup=7)(typed)), grid(n=[1])) == 7
    assert declared_warmup(load(strategy(typed, warmup=lambda n, size: n + size / 2)), grid(n=[9, 1])) == 10
    with pytest.raises(StrategyError, match="0 or more sessions"):
        declared_warmup(load(strategy(typed, warmup=-1)), grid(n=[1]))
