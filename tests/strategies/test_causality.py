import itertools

import numpy as np
import pandas as pd
import pytest

from tests.strategies.made_up import grid, load, pair, walk
from wfo_dist.errors import StrategyError
from wfo_dist.indicators import rsi, sma
from wfo_dist.strategies import check_causal, check_causality, strategy

MOOD = np.random.default_rng(5).normal(size=3000)
MOOD[[1700, 1701, 2500]] = np.nan
WALK = walk(3000, per_session=10, mood=MOOD)


def busy(bars, n):
    return bars.close > sma(bars.close, n)


def coming(bars, ahead=1):
    return np.nan_to_num(np.append(bars.close[ahead:], [np.nan] * ahead) / bars.close - 1)


def one_bar(bars, n):
    target = np.zeros(len(bars))
    target[2222:2223] = len(bars) > 2223
    return target


def careful(bars, n):
    if len(bars) < n + 10:
        raise ValueError("too short")
    return np.append(np.zeros(n - 1), np.convolve(bars.close, np.ones(n) / n, "valid") / 200)


PEEKS = {
    "shift": (lambda bars, n: bars.frame.close.shift(-1) > bars.frame.close, "negative shift"),
    "centred": (lambda bars, n: bars.frame.close.rolling(n, center=True).mean() > bars.close, "centred"),
    "normalised": (lambda bars, n: (bars.close - bars.close.mean()) / bars.close.std(), "whole sample"),
    "ranked": (lambda bars, n: bars.frame.close.rank(pct=True) > 0.5, "whole sample"),
    "filled gap": (lambda bars, n: bars.frame.mood.bfill(), "back-filling"),
    "filled start": (lambda bars, n: bars.frame.close.rolling(n).mean().bfill() > bars.close, "back-filling"),
    "rare gain": (lambda bars, n: busy(bars, n) | (coming(bars) > 0.03), "negative shift"),
    "rare loss": (lambda bars, n: busy(bars, n) & (coming(bars) > -0.03), "negative shift"),
    "rare week": (lambda bars, n: busy(bars, n) & (coming(bars, 5) > -0.07), "negative shift"),
    "rare volume": (lambda bars, n: busy(bars, n) | (np.append(bars.volume[1:], 0) > 998), "negative shift"),
    "one bar": (one_bar, "negative shift"),
    "day's close": (
        lambda bars, n: bars.frame.close.groupby(bars.session).transform("last") > bars.close,
        "",
    ),
    "wrapped": (lambda bars, n: np.roll(bars.close, 1) > bars.close, ""),
}
HONEST = [
    lambda bars, n: bars.frame.close.rolling(n).mean() > bars.frame.close.ewm(span=n).mean(),
    lambda bars, n: bars.frame.close.expanding().rank(pct=True) - 0.5,
    lambda bars, n: bars.frame.mood.ffill().shift(1).clip(-1, 1),
    lambda bars, n: bars.frame.close.groupby(bars.session).transform("first") < bars.close,
    lambda bars, n: np.random.default_rng(n).random(len(bars)) > 0.5,
    lambda bars, n: np.where(rsi(np.array(bars.close), n) < 40, 1, np.nan),
    lambda bars, n: np.zeros(len(bars)),
    careful,
]


@pytest.mark.parametrize("name", PEEKS)
@pytest.mark.parametrize("windows", [[20], range(10, 40)])
def test_peeks_are_refused(name, windows):
    rule, cause = PEEKS[name]
    with pytest.raises(
        StrategyError, match=rf"causality.py, line .* looks ahead: .* bar \d+ \(2001.*{cause}"
    ):
        check_causality(load(rule), WALK, grid(n=windows), seed=0)


@pytest.mark.parametrize("rule", HONEST)
def test_honest_rules_pass(rule):
    for bars in (3000, 40, 2, 1)[: 2 if rule is careful else None]:
        check_causality(load(rule), WALK.take(slice(bars)), grid(n=[5, 20]), seed=1, reruns=80)


def test_a_rerun_that_changes_its_frame_reaches_no_other():
    seen = set()

    def rule(bars):
        df = bars.legs[1].frame
        seen.add((df.index.name, df.columns.name, *df.columns, *df.attrs, len(df) == len(bars)))
        df.loc[:, "close"] += 1
        df.iloc[0, 0], df["more"], df.attrs["seen"] = 0, 1, True
        df.index.name = df.columns.name = "changed"
        return df.close - bars.legs[1].close + df.open, bars.frame.close.cumsum()

    check_causality(load(rule), instrument := pair(), grid(), seed=0, reruns=40)
    assert seen == {("time", None, *instrument.legs[1].columns, True)}


def test_a_peek_at_the_other_leg_is_refused():
    def rule(bars):
        return bars.close * 0, np.roll(bars.legs[1].close, -1) > bars.legs[1].close * 1.025

    with pytest.raises(StrategyError, match="looks ahead"):
        check_causality(load(rule), pair(), grid(), seed=0)


def test_unrepeatable_rules_are_refused():
    calls = itertools.count()
    unseeded = np.random.default_rng()
    rules = [
        lambda bars: unseeded.random(len(bars)) > 0.5,
        lambda bars: bars.close * unseeded.random(),
        lambda bars: bars.close > sma(bars.close, 5 + next(calls)),
        strategy(lambda bars, fitted: bars.close * fitted, fit=lambda bars: unseeded.random()),
    ]
    for rule in rules:
        with pytest.raises(StrategyError, match="two answers"):
            check_causality(load(rule), WALK, grid(), seed=0, training=slice(100))


def test_targets_prepared_elsewhere_cannot_be_checked():
    prepared = np.roll(WALK.columns["close"], -1) > WALK.columns["close"]
    with pytest.raises(StrategyError, match="cannot be checked"):
        check_causality(load(lambda bars: prepared), WALK, grid(), seed=0)


def test_a_fitted_step_may_use_its_whole_window():
    rule = strategy(lambda bars, fitted: bars.frame.close > fitted, fit=lambda bars: bars.close.mean())
    check_causality(load(rule), WALK, grid(), seed=0, training=slice(1000, 2900), reruns=40)


def test_any_function_of_an_instrument_can_be_checked():
    def features(shift):
        return lambda _, bars: np.stack([bars.columns["close"], pd.Series(bars.columns["open"]).shift(shift)])

    check_causal(features(1), load(busy), WALK, what="features", seed=0, reruns=40)
    with pytest.raises(StrategyError, match="features looks ahead"):
        check_causal(features(-1), load(busy), WALK, what="features", seed=0)
