"""Many cells at once must give exactly what one plain call each gives."""

import gc
import random
import re
import weakref
from copy import deepcopy
from functools import lru_cache

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wfo_dist
from tests.bars import daily_bars
from tests.strategies.made_up import FIRST_SEED, grid, load, pair, swept, walk
from tests.studies import small_study
from wfo_dist import indicators
from wfo_dist.bits import Packed, unpacked
from wfo_dist.errors import StrategyError
from wfo_dist.indicators import crosses_above, ema, indicator, sma
from wfo_dist.indicators.memo import Memo
from wfo_dist.strategies import BUILT_INS, Evaluator, check_causality, strategy, tracing_of

GAPPY = np.where(np.arange(2101) % 50 < 3, np.nan, np.random.default_rng(0).normal(size=2101).round(1))
WALK = walk(2101, per_session=20, mood=GAPPY)
PAIR = pair(2101, good=np.abs(GAPPY), bad=np.abs(GAPPY[::-1]))
CELLS = grid(a=[2, 3, 5, 8, 13, 21], b=[3, 4, 9, 20, 30, 31])
BOTH = [False, True]
GRIDS = {
    "sma_cross": grid(fast=range(2, 40), slow=range(20, 60, 2), short=BOTH),
    "channel_breakout": grid(entry=[5, 20, 55], exit=[2, 10, 60], short=BOTH),
    "momentum": grid(lookback=range(1, 40), short=BOTH),
    "rsi_reversion": grid(period=[2, 14], entry=[20.0, 30.0], exit=[50.0, 70.0], short=BOTH),
    "bollinger_reversion": grid(window=range(5, 50), width=[1.0, 2.0], short=BOTH),
    "opening_range_breakout": grid(minutes=[5, 30], short=BOTH),
    "turtle": grid(entry=[5, 20, 55], exit=[2, 10], short=BOTH),
    "opening_range_brackets": grid(minutes=[5, 30], reward=[1.0, 2.5], short=BOTH),
    "limit_reversion": grid(trend=[20, 50], entry=[10.0, 30.0], dip=[0.0, 0.5]),
    "pair_spread": grid(window=[20, 60], entry=[1.0, 2.0], exit=[0.0, 0.5]),
    "ratio_pair": grid(numerator=["good"], denominator=["bad"], threshold=[1.1, 1.5], window=[1, 5]),
}


def is_traced(rule, cells=CELLS, instrument=WALK, memo=None):
    """Whether tracing covers every cell, having checked that traced or not the targets are right."""
    strategy = load(rule)
    plain, fast = (Evaluator(strategy, instrument, training=slice(500), memo=m) for m in (None, memo))
    expected = np.array([plain.targets(cell) for cell in cells])
    assert_array_equal(swept(fast, cells), expected)
    for pack in (False, True):
        traced = [unpacked(tile, len(instrument)).astype(float) for tile in fast.traced_tiles(cells, pack)]
        assert bool(traced) == any(True for _ in fast.traced_tiles(cells, not pack))
        if traced:
            assert_array_equal(np.concatenate(traced), expected)
    return bool(traced)


@pytest.mark.parametrize("name", [name for name in BUILT_INS if name != "rotation"])
def test_built_ins_are_traced_and_causal(name):
    instrument = PAIR if "pair" in name else WALK
    assert is_traced(name, GRIDS[name], instrument)
    check_causality(load(name), instrument, GRIDS[name].take(slice(30)), seed=0, training=slice(500))


def test_positions_are_held_and_lagged_across_blocks_of_bars():
    assert is_traced(
        lambda bars, a, b: indicators.lag(sma(bars.close, a) > sma(bars.close, b), 7), CELLS, walk(17_003)
    )
    assert is_traced(
        "channel_breakout", grid(entry=[50, 300], exit=range(100, 900, 50), short=BOTH), walk(17_003)
    )


@pytest.mark.parametrize("scale", [1.0, 1e-42, 1e300])
def test_differences_too_fine_for_short_codes_count(scale):
    def rule(bars, a, b):
        x, y = sma(bars["fine"], a), sma(bars["fine"], b)
        return (x > y) * 2 + (x >= y)

    fine = scale * (1 + np.random.default_rng(0).integers(-1, 2, 600) * np.repeat([1e-15, 1e-7, 0.1], 200))
    assert is_traced(rule, grid(a=range(1, 17), b=range(1, 17)), walk(fine=fine))


@pytest.mark.parametrize("bars", [64, 127, 1025, 8300])
@pytest.mark.parametrize("spare", [None, 0])
def test_indicators_that_are_never_stored_compare_as_stored_ones_do(bars, spare):
    def rule(bars, a, b):
        x, y = sma(bars["ticks"], a), sma(bars["ticks"], b)
        change, gappy = (indicators.momentum(bars[name], a) for name in ("ticks", "gappy"))
        flags = [
            x > y,
            x <= y,
            x >= bars["ticks"],
            sma(bars["gappy"], a) < y,
            change > 0,
            change == y,
            gappy < 0,
        ]
        return sum(flag * 2**place for place, flag in enumerate(flags))

    ticks = np.random.default_rng(bars).integers(-1, 2, bars).cumsum() / 100
    gappy = np.where(np.arange(bars) % 40 == 7, np.nan, ticks)
    memo = Memo(bars)
    memo.limit = memo.limit if spare is None else spare  # Without room, nothing is coded.
    windows = [1, 2, 3, 4, 7, 63, 64, 65, 1024, 9000]
    assert is_traced(rule, grid(a=windows, b=windows), walk(bars, ticks=ticks, gappy=gappy), memo)


def test_the_best_order_spares_a_memo_that_is_too_small():
    calls = []
    mean = indicator(lambda x, n: calls.append(n) or x[:] + n)
    cells, counts = grid(a=range(32), b=range(100, 180)), []
    evaluator = Evaluator(load(lambda bars, a, b: mean(bars.close, a) > mean(bars.close, b)), WALK)
    assert evaluator.best_order(cells) is None
    evaluator.memo.limit = 24 * 8 * len(WALK)
    for order in (np.arange(len(cells)), evaluator.best_order(cells)):
        assert sorted(order) == [*range(len(cells))]
        calls.clear()
        swept(evaluator, cells.take(order))
        counts.append(len(calls))
    assert counts[1] < counts[0] / 4


def test_a_memo_too_small_for_the_grid_changes_nothing():
    memo = Memo(len(WALK))
    memo.limit = 100_000
    assert is_traced("sma_cross", GRIDS["sma_cross"], memo=memo)


FORMS = {
    "number": ["a", "b", "k", "2", "0", "-1", "0.5", "(a - b)", "np.float64(k)", "max(a, b)", "(k * a)"],
    "real": [
        *["bars.close", "bars['mood']", "sma(bars.close, a)", "ema(bars.open, b)", "zscore(bars.close, a)"],
        *["({real} + {real})", "({real} - {real})", "({number} * {real})", "({real} / {real})", "(-{real})"],
        *["abs({real})", "np.where({flag}, {real}, {number})", "np.maximum({real}, {number})"],
        *["sma({real}, b)", "({whole} * k)", "({number} / ({whole} * 1.0))", "np.sign({real})"],
        *["{flag}.astype(float)", "lag({real}, a)", "np.clip({real}, -1, k)", "({real} ** 2)"],
    ],
    "flag": [
        *["(bars.close > sma(bars.close, a))", "(bars['mood'] >= k)", "(bar_of_session(bars) < b)"],
        *["({real} > {real})", "({real} <= {number})", "({real} == {real})", "({real} != {number})"],
        *["({flag} & {flag})", "({flag} | {flag})", "({flag} ^ {flag})", "(~{flag})", "np.isnan({real})"],
        *["hold({flag}, {flag})", "({flag} + {flag})", "({whole} < {number})", "({flag} & (a < b))"],
        *["np.where({flag}, {flag}, {flag})", "crosses_above({real}, {number})", "{whole}.astype(bool)"],
        *["lag({flag})", "lag({flag}, 63)", "lag({flag}, 64)"],
    ],
    "whole": [
        *["np.where(bars.close > ema(bars.close, b), 1, -1)", "(bars['mood'] > k).astype(np.int8)"],
        *["({whole} - {flag})", "({whole} * {whole})", "(-{whole})", "np.where({flag}, {whole}, 0)"],
        *["({whole} * 100)", "({flag} * a)", "({whole} + {whole})", "{flag}.astype(int)", "({whole} & 1)"],
    ],
}
SIMPLEST = {"number": None, "real": 5, "flag": 3, "whole": 2}


def expression(chance, kind, depth):
    class Parts:
        def __getitem__(self, inner):
            return expression(chance, inner, depth - 1)

    return chance.choice(FORMS[kind][: None if depth > 0 else SIMPLEST[kind]]).format_map(Parts())


def test_random_rules_agree():
    chance, traced = random.Random(FIRST_SEED), 0
    cells, instrument = grid(a=[2, 5, 9], b=[3, 5, 30], k=[-0.5, 0.0, 1.0, 1.5]), WALK.take(slice(1101))
    for _ in range(150):
        form = chance.choice(["{flag}", "{whole}", "np.clip({real}, -9, 9) * k", "{whole} * 1.0"])
        text = form.format(**{kind: expression(chance, kind, 3) for kind in FORMS})
        rule = eval(f"lambda bars, a, b, k: {text}", {"np": np, **vars(indicators)})
        traced += is_traced(rule, cells, instrument) or print("not traced:", text) or 0
    # A wrong kernel would be caught by the guard and fall back, so falling back must be rare as well.
    assert traced >= 148


def aliased(bars, a, b):
    first = second = bars.close > sma(bars.close, a)
    second &= bars.close > sma(bars.close, b)
    return first


@lru_cache
def doubled(n):
    return 2 * n


@indicator
def gap(x, n):
    return x - ema(x, n)


@pytest.mark.parametrize(
    "rule",
    [
        aliased,
        lambda bars, a, b: sma(bars.close, a) > sma(bars.close, b) if a < b else bars.close < 0,
        lambda bars, a, b: sma(bars.close, int(a * 1.5)) > sma(bars.close, round(b / 2)),
        lambda bars, a, b: sma(bars.close, doubled(a)) > sma(bars.close, b),
        lambda bars, a, b: bars.close > sma(bars.close, a if isinstance(a, int) else b),
        lambda bars, a, b: crosses_above(gap(bars.close, a), gap(bars.close, n=b)),
        lambda bars, a, b: (bars.session > np.datetime64("2001-02-01")) & (gap(bars.close, a) > b / 10),
    ],
)
def test_everyday_idioms_are_traced(rule):
    assert is_traced(rule)


@numba.njit
def rising(x, n):
    return np.array([bar >= n and x[bar] > x[bar - n] for bar in range(len(x))])


def swallowing(bars, a, b):
    try:
        level = bars.close[a]
    except BaseException:
        level = 0
    return bars.close > level


@pytest.mark.parametrize(
    "rule",
    [
        swallowing,
        lambda bars, a, b: rising(bars.close, a),
        lambda bars, a, b: np.cumsum(bars.close > sma(bars.close, a)) % b,
        lambda bars, a, b: np.maximum.accumulate(bars.close) > bars.close + a,
        lambda bars, a, b: bars.close > sma(bars.close, a if type(a) is int else b + 50),
        lambda bars, a, b: np.arange(len(bars)) % a * (0.5 if b > 9 else 1 if b > 3 else 500),
    ],
)
def test_anything_else_is_called_plainly(rule):
    assert not is_traced(rule)


@pytest.mark.parametrize(
    ("rule", "shape", "long_flat"),
    [
        (lambda bars, a, b: sma(bars.close, a) > sma(bars.close, b), (1, 2), True),
        (lambda bars, a, b: np.where(sma(bars.close, a) > sma(bars.close, b), 1.0, 0.0), (1, 2), True),
        (lambda bars, a, b: np.where(sma(bars.close, a) > sma(bars.close, b), 0, 1), (1, 2), False),
        (
            lambda bars, a, b: np.where(bars.close > sma(bars.close, a), 0.5, np.nan) - (bars.low < b),
            (2, 4),
            False,
        ),
    ],
)
def test_targets_of_a_few_levels_are_packed(rule, shape, long_flat):
    tile = next(Evaluator(load(rule), WALK).traced_tiles(CELLS, pack=True))
    assert (tile.bits.shape[1], tile.levels.shape[1], tile.is_long_flat) == (*shape, long_flat)
    assert is_traced(rule)


def test_a_sweep_frees_its_indicators_without_a_collection():
    evaluator = Evaluator(load("sma_cross"), WALK)
    memo = weakref.ref(evaluator.memo)
    gc.disable()
    try:
        assert len(list(evaluator.packed_tiles(GRIDS["sma_cross"])))
        del evaluator
        assert memo() is None
    finally:
        gc.enable()


def test_tiles_are_as_narrow_as_the_targets_allow():
    def kinds(rule, cells):
        tiles = list(Evaluator(load(rule), WALK).tiles(cells))
        assert all(tile.flags.c_contiguous and tile.flags.writeable for tile in tiles)
        return {tile.dtype.name for tile in tiles}

    for count in (2, 40):
        assert kinds("sma_cross", grid(fast=range(1, count), slow=[50])) == {"uint8"}
        assert kinds("sma_cross", grid(fast=range(1, count), slow=[50], short=[True])) == {"int8"}
        assert kinds(lambda bars, n: sma(bars.close, n) / 100, grid(n=range(1, count))) == {"float64"}


@pytest.mark.parametrize("kind", [float, np.float32, int, np.int32])
def test_plain_calls_give_the_narrowest_tiles_that_hold_their_targets(kind):
    sizes = [1, 1, -1, 127, 128, 1] if np.dtype(kind).kind == "i" else [1, np.nan, -1, -0.0, 0.5, 1]
    evaluator = Evaluator(load(lambda bars, n: np.array(np.arange(len(bars)) % 2 * sizes[n], kind)), WALK)
    for count, expected in ((2, ["uint8"]), (4, ["int8"]), (6, ["int8", "float64"])):
        cells = grid(n=range(count))
        assert [tile.dtype.name for tile in evaluator.tiles(cells)] == expected
        assert_array_equal(swept(evaluator, cells), [evaluator.targets(cell) for cell in cells])


@pytest.mark.parametrize("bar", [3, 2100])
def test_the_whole_number_that_nan_is_cast_to_is_not_packed_as_flat(bar):
    targets = np.where(np.arange(len(WALK)) == bar, -(2**63), 1)
    evaluator = Evaluator(load(lambda bars, n: targets.copy()), WALK)
    tile = next(evaluator.plain_tiles(grid(n=range(50)), pack=True))
    assert_array_equal(unpacked(tile, len(WALK))[0, 0], targets)


@pytest.mark.parametrize("kind", [float, np.float32, int, bool])
@pytest.mark.parametrize(("bars", "odd_bar"), [(2101, 3), (2101, 2100), (128, 127)])
def test_plain_calls_are_packed_until_a_cell_is_not_long_or_flat(kind, bars, odd_bar, monkeypatch):
    def rule(bars, n):
        targets = np.random.default_rng(n).choice([1, 0, -0.0, np.nan if kind is float else 1], len(bars))
        targets[odd_bar] = -1 if n == 40 else targets[odd_bar]
        return targets.astype(kind)

    monkeypatch.setattr("wfo_dist.strategies.evaluator.cells_per_tile", lambda _: 16)
    evaluator, cells = Evaluator(load(rule), WALK.take(slice(bars))), grid(n=range(50))
    tiles = [deepcopy(tile) for tile in evaluator.packed_tiles(cells)]
    assert sum(len(tile) for tile in tiles if isinstance(tile, Packed)) == (50 if kind is bool else 40)
    found = np.concatenate([unpacked(tile, bars) for tile in tiles])
    assert_array_equal(found, [evaluator.targets(cell) for cell in cells])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda bars, a, b: bars.close / (a - 8), r"a=8, b=3\) on WALK returned an infinite target at bar 0"),
        (
            lambda bars, a, b: sma(bars.close, abs(a - 8)) > b,
            r"(?s)a=8, b=3\).*whole number.*test_tracing.py",
        ),
        (lambda bars, a, b: bars["mod"] > a, "no column 'mod'. Did you mean 'mood'"),
    ],
)
def test_a_failing_cell_of_a_traced_rule_is_named(rule, message):
    with pytest.raises(StrategyError, match=message):
        swept(Evaluator(load(rule), WALK), CELLS)


@pytest.mark.parametrize(
    "place",
    ["graph._is_supported", "symbols.astype", "recording.same", "sweep.address_of", "sweep.run_program"],
)
def test_a_fault_in_the_tracer_is_an_error_and_not_the_slow_path(monkeypatch, place):
    def broken(*_):
        raise NameError("a slip")

    monkeypatch.setattr(f"wfo_dist.strategies.tracing.{place}", broken)
    rule = load(lambda bars, n, side: (bars.close > sma(bars.close, n)).astype(float))
    with pytest.raises(NameError, match="a slip"):
        swept(Evaluator(rule, walk()), grid(n=range(2, 60), side=["long"]))


def in_pandas(bars, n):
    mean = sma(bars.close, n)
    return bars.frame.close.apply(abs) > mean


def less_fitted(bars, fitted, n):
    return sma(bars.close, n) > fitted


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (lambda bars, n: bars.close > sma(bars.close, n), None),
        (strategy(less_fitted, fit=lambda bars: bars.close.mean()), None),
        (strategy(less_fitted, fit=lambda bars: len(bars)), "other than one float"),
        (
            in_pandas,
            r"^test_tracing.py, line \d+ cannot be traced: return bars.frame.close.apply\(abs\) > mean$",
        ),
        (lambda bars, n: bars.close > sma(bars.close, int(n)), "more than 48 different paths"),
        (lambda bars, n: np.ones(600), "made from the bars"),
    ],
)
def test_it_is_said_why_a_rule_is_not_traced(rule, reason):
    found = tracing_of(load(rule), grid(n=range(2, 300)), 0, walk)
    assert found["traced"] == (reason is None) == (found["reason"] is None)
    assert reason is None or re.search(reason, found["reason"])
    evaluator = Evaluator(load(rule), walk(), training=slice(300))
    swept(evaluator, grid(n=range(2, 300)))
    assert (evaluator.traced_cells == 298) == found["traced"]


def test_the_summary_says_whether_the_rule_was_traced():
    study = small_study() | {"params": {"n": [5, 10]}}
    study["search"] = {}
    for rule, is_traced in ((lambda bars, n: bars.close > sma(bars.close, n), True), (in_pandas, False)):
        result = wfo_dist.run(study | {"strategy": {"use": rule}}, daily_bars(600), ray="off")
        assert result.summary["tracing"]["traced"] is is_traced
        assert is_traced or "bars.frame.close" in result.summary["tracing"]["reason"]
