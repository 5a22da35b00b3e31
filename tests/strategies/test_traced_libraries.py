"""Rules in pandas and TA-Lib are traced to exactly what plain calls give, or else are called plainly."""

import os
import pickle
import random
import re
import sys
import threading
import tracemalloc
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib import import_module
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import wfo_dist
from benchmarks.typed import RULES
from tests.bars import daily_bars
from tests.strategies.made_up import FIRST_SEED, grid, load, swept, walk
from tests.studies import small_study
from wfo_dist import Orders, indicators, stop
from wfo_dist.bits import unpacked
from wfo_dist.errors import StrategyError
from wfo_dist.indicators.decorators import frozen
from wfo_dist.report.terminal import describe_result
from wfo_dist.strategies import Evaluator, check_causality, traced_warmup, tracing_of, warmup_bars
from wfo_dist.strategies.bars import Bars
from wfo_dist.strategies.tracing import pandas_kernels
from wfo_dist.strategies.tracing.library_steps import TALIB_FUNCTIONS

talib = pytest.importorskip("talib")
EMA = talib.EMA
BARS = 300
# Few values, so that there are ties and flat stretches, and gaps both at the start and later.
MOOD = np.where(
    np.arange(BARS) % 50 < 3, np.nan, np.random.default_rng(0).integers(-2, 3, BARS // 3).repeat(3) / 2
)
WALK = walk(BARS, per_session=20, mood=MOOD)
CELLS = grid(a=[2, 5], b=[3, 9], k=[-0.5, 1.0])
SCOPE = {"np": np, "pd": pd, "talib": talib, "sma": indicators.sma, "hold": indicators.hold}


def is_traced(rule, cells=CELLS, instrument=WALK):
    """Whether it is traced. If so, its tiles must be right without the guard that compares them with plain calls."""
    strategy = load(rule)
    if not tracing_of(strategy, cells, 0, None)["traced"]:
        return False
    expected = np.array([Evaluator(strategy, instrument).targets(cell) for cell in cells])
    evaluator = Evaluator(strategy, instrument)
    evaluator.gives = lambda *_: True
    for pack in (False, True):
        tiles = [
            unpacked(tile, len(instrument)).astype(float) for tile in evaluator.traced_tiles(cells, pack)
        ]
        assert_array_equal(np.concatenate(tiles), expected)
    return True


def written(*lines):
    scope = SCOPE | {"Careful": Careful, "derived": Derived(), "Quiet": Quiet, "Bars": Bars}
    scope |= {"column": partial(Careful.column, None), "kind_of": type}
    exec("\n    ".join(["def rule(bars, a, b, k):", "df = bars.frame", *lines]), scope)
    return scope["rule"]


def put(series, mask, value):
    series = series.copy()
    series[mask] = value
    return series


def located(mask, value, other_mask, other_value):
    df = pd.DataFrame(index=mask.index)
    df.loc[mask, "x"] = value
    df.loc[other_mask, "x"] = other_value
    return df["x"]


class Careful:
    def smooth(self, x, n):
        return smoothed(x, n)

    def column(self, df, name):
        try:
            df[name]
        except KeyError:
            return -df.close
        return df.close

    def close(self, df):
        return df.close


class Derived(Careful):
    def column(self, df, name):
        return super().column(df, name)


class Quiet:
    def __enter__(self):
        pass

    def __exit__(self, *_):
        return True


@indicators.indicator
def smoothed(x, n):
    return x if n == 1 else x.rolling(n).mean()


SCOPE |= {"put": put, "located": located, "smoothed": smoothed}
FORMS = {
    "n": ["a", "b", "2", "(a + 1)"],
    "number": ["k", "0", "1", "-1", "0.5", "a"],
    "real": [
        *["df.close", "df['mood']", "df.close.diff(a)", "df.mood.rolling(b, min_periods=1).mean()"],
        *["{real}.rolling({n}).mean()", "{real}.rolling({n}).std()", "{real}.rolling({n}).max()"],
        *[
            "{real}.rolling(window={n}).min()",
            "{real}.rolling({n}).sum()",
            "{real}.rolling({n}).quantile(0.3)",
        ],
        *["{real}.ewm(span={n}).mean()", "{real}.ewm(alpha=1 / {n}, adjust=False, min_periods=a).mean()"],
        *["{real}.ewm(com={n}).std()", "{real}.expanding().mean()", "{real}.rolling(b).corr({real})"],
        *[
            "{real}.shift({n})",
            "{real}.diff()",
            "{real}.pct_change({n})",
            "{real}.cummax()",
            "{real}.cumsum()",
        ],
        *["({real} - {real})", "({real} * {number})", "({real} / {real})", "(-{real})", "{real}.abs()"],
        *["{real}.where({flag})", "{real}.mask({flag}, {real})", "{real}.fillna({number})", "{real}.ffill()"],
        *["{real}.ffill(limit=a)", "{real}.clip(-1, a)", "{real}.clip(lower={number})", "np.sign({real})"],
        *[
            "np.maximum({real}, {number})",
            "{real}.replace([0, np.inf], np.nan)",
            "{real}.round(1)",
            "({real} % 2)",
        ],
        *["talib.EMA({real}, {n})", "talib.BBANDS({real}, timeperiod={n}, nbdevdn=k)[2]", "sma({real}, {n})"],
        *[
            "pd.Series(talib.RSI({real}.values, {n}), index=df.index)",
            "talib.ATR(df.high, df.low, df.close, a)",
        ],
        *[
            "pd.concat([{real}, {real}], axis=1).max(axis=1)",
            "put({real}, {flag}, {number})",
            "({held} * 1.0)",
        ],
        *["{real}.shift(a, fill_value=0)", "{flag}.rolling({n}).sum()", "({real} - {real}).shift()"],
    ],
    "held": [
        *["located(df.mood > k, 1, df.close.diff(a) < 0, 0)", "np.sign(df.mood.diff(b))"],
        *[
            "located({flag}, {number}, {flag}, -1)",
            "{held}.ffill()",
            "{held}.ffill().fillna(0)",
            "{held}.shift(a)",
        ],
        *[
            "{whole}.diff()",
            "{whole}.shift({n})",
            "{whole}.replace(0, np.nan).ffill()",
            "{whole}.where({flag})",
        ],
        *["put({held}, {flag}, np.nan)", "{held}.clip(lower=0)", "({held} + {held})", "{flag}.astype(float)"],
        *["pd.Series(np.where({flag}, 1, np.nan), df.index).ffill()", "{held}.diff()", "(-{held})"],
    ],
    "flag": [
        *["(df.close > df.close.rolling(a).mean())", "(df.mood >= k)", "(df.mood.shift(b) == df.mood)"],
        *["({real} > {real})", "({real} <= {number})", "{real}.ne({real})", "({held} == 1)", "({held} != 0)"],
        *["({flag} & {flag})", "({flag} | {flag})", "(~{flag})", "{real}.isna()", "{held}.notna()"],
        *["({whole} > 0)", "{flag}.shift({n}, fill_value=False)", "{flag}.shift(a, fill_value=True)"],
        *["({flag} & {object})", "({object} | {flag})", "({flag} != {object})", "({object} == False)"],
        *["{object}.astype(bool)", "({flag} & ~{flag}.shift().fillna(False))", "{real}.between(-1, k)"],
        *[
            "({real}.values < {real})",
            "hold({flag}, {flag})",
            "({flag} & (df.index.minute < 30))",
            "({real} > df.index.minute % {n} - df.index.hour)",
            "{flag}.cummax()",
        ],
    ],
    "object": [
        "(df.mood > k).shift(a)",
        "{flag}.shift({n})",
        "{flag}.shift().fillna(False)",
        "{flag}.diff()",
    ],
    "whole": [
        *["(df.mood > k).astype(int)", "pd.Series(np.where(df.close.diff(b) > 0, 1, -1), index=df.index)"],
        *["({whole} - {whole})", "({flag} * 2 - 1)", "put({whole}, {flag}, -1)", "{whole}.where({flag}, 0)"],
        *[
            "{held}.fillna(0).astype(int)",
            "{whole}.shift({n}, fill_value=0)",
            "{flag}.cumsum()",
            "{whole}.abs()",
        ],
        *["pd.Series(np.select([{flag}, {flag}], [1, -1]), df.index)", "{whole}.replace(-1, 0)"],
    ],
}
SIMPLEST = {"real": 4, "held": 2, "flag": 3, "object": 1, "whole": 2}


def expression(chance, kind, depth):
    class Parts:
        def __getitem__(self, inner):
            return expression(chance, inner, depth - 1)

    return chance.choice(FORMS[kind][: None if depth > 0 else SIMPLEST.get(kind)]).format_map(Parts())


def test_random_rules_agree():
    """Set WFO_RANDOM_RULES to try more, and WFO_RANDOM_SEED to try others."""
    count, traced = int(os.environ.get("WFO_RANDOM_RULES", 60)), 0
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        chance = random.Random(seed)
        kind = chance.choice(["flag", "flag", "held", "held", "whole", "object", "real"])
        text = expression(chance, kind, 3) + ".clip(-9, 9)" * (kind == "real")
        print(seed, text)
        traced += is_traced(written(f"return {text}")) or print("NOT TRACED") or 0
    assert traced >= 0.93 * count


@pytest.mark.parametrize("name", [name for name, rule in RULES.items() if not rule.is_portfolio])
def test_rules_as_people_type_them_are_traced(name):
    cells = grid(**RULES[name].grid)
    traced = is_traced(
        f"benchmarks/typed/{RULES[name].file}.py:{name}", cells.take(slice(1, None, len(cells) // 4))
    )
    assert traced == (name not in ("looped_bands", "applied_weights"))


FIRST = ["x = df.close.diff(a)", "up = df.mood > k"]
EDITS = [
    ["y = x", "y[up] = 0", "return x"],
    ["y = x", "y += 1", "return x"],
    ["y = x.copy()", "y[up] = 0", "return x"],
    ["df['x'] = x", "x[up] = 0", "return df.x"],
    ["df['x'] = x", "y = df['x']", "df.loc[up, 'x'] = 0", "return y + 2 * df.x"],
    ["df['x'] = x", "other = df", "other['x'] *= 2", "return df.x"],
    ["df.loc[up, 'close'] = 0", "return df.close - bars.frame.close"],
    ["df['x'] = 0.0", "df.loc[up, 'x'] = df.loc[up, 'mood']", "df.loc[~up, 'x'] = x", "return df.x"],
    ["y = x", "x.fillna(7, inplace=True)", "return y"],
    ["z = np.zeros(len(bars))", "y = pd.Series(z)", "z[up.values] = 1", "return y + 2 * z"],
    ["z = np.zeros(len(df), dtype=int)", "y = np.asarray(z)", "y[up] = 2.5", "z[:b] = 1", "return z"],
    ["z = np.array(x)", "z[z > 0] = bars.close[z > 0]", "return z - x"],
    ["x.iloc[:b] = 1", "x[a + 99 :] = k", "return x"],
    ["with np.errstate(all='ignore'): return x / b"],
    ["return df.assign(x=x, y=lambda d: d.x > b / 9).y"],
    ["y = pd.Series(bars.close, index=bars.time)", "return y.shift(a - 2) > df.open"],
    ["import pandas", "from talib import SMA", "return SMA(pandas.Series(bars.close), a) > bars.open"],
    ["return x if isinstance(x, pd.Series) and not isinstance(bars.close, pd.Series) else -x"],
    ["return talib.CDLENGULFING(df.open, df.high, df.low, df.close) / 100 * up"],
    ["h = df.index.minute", "g = h", "g += a", "return h + 100 * g"],
    ["h = (bars.close + abs(df.index.minute * 2)).copy()", "g = h", "g *= a", "return h - g"],
    ["h = np.maximum(df.index.minute, a).astype(bool)", "g = h", "g &= up.values", "return h"],
    ["h = df.index.minute > a", "g = h", "g &= up.values", "return h"],
    ["h = np.where(up, df.index.minute // a, 0)", "g = h", "g += df.index.hour", "return h"],
    ["h = np.array(df.index.minute)", "g = h", "g += a", "return h + np.asarray(df.index.day)"],
    ["h = df.index.day + 1", "return x * isinstance(h, pd.Index) + isinstance(h, np.ndarray)"],
    ["return x * isinstance(df.index, pd.DatetimeIndex) * isinstance(bars, Bars)"],
    ["if not isinstance(x, pd.Series):", " raise TypeError(type(x))", "return x"],
    ["return Careful().close(df).diff(a)"],
    ["return x if (a < b) is True else -x"],
    ["match k > 0, a < b:", " case True, True: return x", "return -x"],
    ["return (up * 3 * 2 ** (4 - a)).astype(int)"],
    ["return x * hasattr(a, 'shape') + (bars.close is bars['close'])"],
    ["y = smoothed(x, a - 1)", "y[up] = 0", "return x - y"],
    ["y = Careful().smooth(x, a - 1)", "y[up] = 0", "return x - y"],
]


@pytest.mark.parametrize("lines", EDITS, ids="; ".join)
def test_edits_and_other_names_for_a_series_are_followed(lines):
    assert is_traced(written(*FIRST, *lines), CELLS.take(slice(None, None, 3)))


@pytest.mark.parametrize(
    "lines",
    [
        ["z = x.values", "x[up] = 0", "return z"],
        ["df['x'] = x * 2", "z = df.x.to_numpy()", "df.loc[up, 'x'] = 0", "return z"],
        ["return (x + pd.Series(bars.close)).iloc[: len(bars)].values"],
        ["return x.dropna().reindex(df.index)"],
        ["return np.sign(1 / -(up * 1).replace(2, np.nan))"],
        ["return up.astype(int) & df.mood.notna() * 2"],
        ["return x.rolling('1D').mean()"],
        ["return x * (len(bars) == 5)"],
        ["f = pd.concat([df.high, df.low], axis=1)", "f['high'] = x", "return f.max(axis=1)"],
        ["h = df.index.minute", "z = np.asarray(h)", "z += 1", "return h"],
        ["return np.clip(60 // df.index.minute, 0, 9)"],
        ["return df.index.minute & up.values"],
        ["return x * isinstance(len(bars), int)"],
        ["return x * isinstance(x.rolling(a), pd.api.typing.Rolling)"],
        ["return x if type(x) is pd.Series else -x"],
        ["return Careful().column(df, 'vix')"],
        ["return derived.column(df, 'vix')"],
        ["return column(df, 'vix')"],
        ["with Quiet(): x = x.between(0, k, 'left')", "return x"],
        ["talib.get_unstable_period('EMA')", "return talib.EMA(x, a)"],
        ["try: return x.rolling(a, closed='left').mean()", "except: return np.zeros(len(bars))"],
        ["try: df['vix']", "except KeyError: return x", "return -x"],
        [
            "def size():",
            " try: 1 / (a - 5)",
            " except ZeroDivisionError: return 0",
            " return 1",
            "return x * size()",
        ],
        [
            "from contextlib import suppress",
            "with suppress(TypeError): x = x.between(0, k, 'left')",
            "return x",
        ],
    ],
    ids="; ".join,
)
def test_what_a_trace_could_get_wrong_is_called_plainly(lines):
    assert not is_traced(written(*FIRST, *lines))


def test_a_handler_in_a_method_is_named_on_a_worker_too():
    rule, outer = load(written("return derived.column(df, 'vix')")), sys.gettrace()
    for each in (rule, pickle.loads(pickle.dumps(rule))):
        reason = tracing_of(each, CELLS, 0, None)["reason"]
        assert re.fullmatch(
            r"test_traced_libraries.py, line \d+ catches exceptions: except KeyError:", reason
        )
    assert sys.gettrace() is outer


INSTALLED = """
import functools

def careful(function):
    @functools.wraps(function)
    def guarded(x, *others, **named):
        try:
            return function(x, *others, **named)
        except Exception:
            return getattr(x, "close", x) * 0
    return guarded

def prior_high(x, n):
    try:
        return x.rolling(n, closed="left").max()
    except Exception:
        return x * float("nan")

def change(x, n):
    return x.diff(n) if type(x).__name__ == "Series" else x

def mean(x, n):
    return x.rolling(n).mean()
"""


def test_an_installed_package_cannot_tell_that_it_is_traced(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "desk_tools.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(SCOPE, "desk", desk := import_module("desk_tools"))
    assert is_traced(written("return df.close > desk.mean(df.close, a)"))
    assert not is_traced(written("return df.close.pipe(desk.change, a)"))
    assert not is_traced(desk.careful(written("return df.close.rolling(a, closed='left').max()")))

    rule = load(written("return df.close > desk.prior_high(df.close, a)"))
    for each in (rule, pickle.loads(pickle.dumps(rule))):
        assert re.match(r"desk_tools.py, line \d+ catches", tracing_of(each, CELLS, 0, None)["reason"])


@pytest.mark.parametrize(
    "text",
    [
        "x.shift(a) > x.shift(b) * (1 if kind_of(x) is pd.Series else 1 + abs(a - b))",
        "(x.diff(a) > abs(a - 5) * 99 + b / 9) & (kind_of(x) is pd.Series)",
    ],
)
def test_a_wrong_trace_is_noticed_though_the_corners_of_the_grid_never_trade(text):
    rule = load(written("x = df.close", f"return {text}"))
    evaluator, cells = Evaluator(rule, WALK), grid(a=range(2, 10), b=range(2, 10), k=[0])
    assert_array_equal(swept(evaluator, cells), [evaluator.targets(cell) for cell in cells])
    assert not evaluator.traced_cells


@pytest.mark.parametrize(
    "text",
    [
        "(sma(bars.close, a) > sma(bars.close, b)) & (sma(bars.high, b) > sma(bars.low, b + 1))",
        "(df.close.diff(b) > 0).cumsum() > sma(bars.close, a)",
    ],
)
def test_series_that_the_memo_does_not_hold_do_not_pile_up(text, monkeypatch):
    monkeypatch.setattr("wfo_dist.strategies.tracing.sweep._PACKED_BYTES", 1 << 19)
    rule, bars = load(written(f"return {text}")), walk(8192, per_session=100)
    cells, evaluator = grid(a=range(2, 7), b=range(10, 110), k=[0]), Evaluator(rule, bars)
    expected = swept(Evaluator(rule, bars), cells)
    evaluator.memo.limit = 110 * 8 * len(bars)
    tracemalloc.start()
    try:
        tiles = [deepcopy(tile) for tile in evaluator.packed_tiles(cells)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * evaluator.memo.limit
    assert_array_equal(np.concatenate([unpacked(tile, len(bars)) for tile in tiles]), expected)


def gated(bars, fitted, a, b, k):
    return bars.frame.close.diff(b) * (fitted is not None)


@pytest.mark.parametrize(
    "rule",
    [
        written("df.loc[df.close.diff(a) > k, 'mood'] = 1", "return df.mood"),
        written("return df.close.diff(a) * hasattr(df, 'vix')"),
        written("return df.close.diff(a) * (getattr(bars, 'volume', None) is None)"),
        wfo_dist.strategy(gated, fit=lambda bars, a: 1.0 if a == 2 else None),
    ],
)
def test_a_trace_holds_only_for_the_columns_and_fitted_values_that_it_expects(rule):
    bars = replace(WALK, columns={name: WALK.columns[name] for name in ("close", "mood")})
    evaluator = Evaluator(load(rule), bars, training=slice(100))
    evaluator.gives = lambda *_: True
    assert_array_equal(swept(evaluator, CELLS), [evaluator.targets(cell) for cell in CELLS])
    assert not evaluator.traced_cells


@pytest.mark.parametrize(
    "peek",
    [
        *[
            "x.shift(-a)",
            "x.shift(3 - b)",
            "x.diff(-1)",
            "df.close.pct_change(periods=-a)",
            "(x > 0).astype(int).diff(-1)",
        ],
        *["(x > 0).cumsum().diff(-a)", "(x > 0).diff(-1)", "(x > 0).shift(-1, fill_value=False)"],
        *[
            "x.rolling(b, center=True).mean()",
            "x.rolling(b, None, True).max()",
            "df.mood.bfill()",
            "x[::-1].values",
        ],
        *[
            "x.rolling(pd.api.indexers.FixedForwardWindowIndexer(window_size=3)).sum()",
            "x - x.mean()",
            "x.rank()",
        ],
        *["df.mood.interpolate()", "df.mood.fillna(x.max())", "x / df[['open', 'close']].max().iloc[0]"],
        *["put(x, slice(-b, None), 0)", "np.full(len(bars), len(bars))", "talib.SMA(x.shift(-1), a)"],
    ],
)
def test_a_peek_is_not_traced_and_is_refused(peek):
    rule = load(written("x = df.close.diff()", f"return {peek}"))
    assert not tracing_of(rule, CELLS, 0, None)["traced"]
    with pytest.raises(StrategyError, match="looks ahead"):
        check_causality(rule, WALK, CELLS.take(slice(7, None)), seed=0)


def test_every_listed_talib_function_reads_no_later_bar():
    columns = WALK.columns | {"real": WALK.columns["close"], "real0": WALK.columns["high"], "real1": MOOD}
    for name in [*TALIB_FUNCTIONS, *(name for name in talib.get_functions() if name.startswith("CDL"))]:
        function = getattr(talib, name)
        inputs = [columns[each] for each in signature(function).parameters if each in columns]
        whole = np.array(function(*inputs))
        for end in range(5, BARS, 29):
            assert np.array_equal(function(*(x[:end] for x in inputs)), whole[..., :end], equal_nan=True), (
                name
            )


@pytest.mark.parametrize("seed", range(4))
def test_our_windows_have_the_bits_of_pandas(seed):
    chance = np.random.default_rng(seed)
    steps = (
        chance.normal(size=400) * 10.0 ** chance.integers(-12, 12, 400)
        if seed % 2
        else chance.normal(size=400)
    )
    x = [steps, 50 + steps.cumsum().round(1), np.where(steps > 0, steps, -0.0), -abs(steps)][seed]
    x = frozen(np.append([np.nan] * seed, x.repeat(chance.choice([1, 1, 30], 400))))
    for n in (2, 3, 14, 50, 10**6):
        settings = [
            ("rolling", method, {"window": n}) for method in ("mean", "max", "min")[: 3 if x.all() else 1]
        ]
        settings += [("rolling", "mean", {"window": n, "min_periods": 0})]
        for decay in ({"span": n}, {"com": n / 3}, {"alpha": 1 / n, "min_periods": n}, {"span": 1}):
            settings += [("ewm", "mean", decay | {"adjust": adjust}) for adjust in (True, False)]
        for window, method, own in settings:
            expected = getattr(getattr(pd.Series(x), window)(**own), method)().to_numpy()
            found = pandas_kernels.shortcut_for((window, method))(x, **own)
            assert_array_equal(found, expected)
            assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[expected == 0]))


def test_our_deviation_has_the_bits_of_pandas_or_leaves_it_to_pandas():
    chance, shortcut, used = np.random.default_rng(0), pandas_kernels.shortcut_for(("rolling", "std")), 0
    for turn in range(60):
        steps = (
            chance.normal(size=300)
            * 10.0 ** (chance.normal(size=300) * (turn % 3))
            * (chance.random(300) > 0.3)
        )
        x = frozen(np.append([np.nan] * (turn % 2), (10.0 ** (turn % 7) + steps.cumsum()).round(turn % 4)))
        for n in (3, 8, 40):
            if (found := shortcut(x, n)) is not None:
                used += 1
                assert_array_equal(found, pd.Series(x).rolling(n).std())
    assert 60 < used < 180


def test_our_windows_are_not_used_if_pandas_rounds_differently(monkeypatch):
    mean = pd.api.typing.Rolling.mean
    monkeypatch.setattr(pd.api.typing.Rolling, "mean", lambda window: np.nextafter(mean(window), 0))
    assert pandas_kernels.shortcut_for.__wrapped__(("rolling", "mean")) is None


AVERAGES = {"simple": talib.SMA, "exponential": EMA}


@indicators.indicator
def median(x, n):
    return pd.Series(x).rolling(n).median()


def test_helpers_tables_of_functions_and_orders_are_traced():
    def chosen(bars, kind, n):
        return AVERAGES[kind](bars.close, n) > median(bars.close, n)

    def orders(bars, n):
        df = bars.frame
        return Orders(buy=stop(df.high.rolling(n).max()), sell=df.close < EMA(df.close, n))

    assert is_traced(chosen, grid(kind=list(AVERAGES), n=[3, 9]))
    assert is_traced(orders, grid(n=[3, 9]))


def test_a_function_imported_from_talib_by_name_can_be_checked():
    def rule(bars, n):
        return EMA(bars.close, n) > indicators.sma(bars.close, 2)

    check_causality(load(rule), WALK, grid(n=[3, 9]), seed=0)
    assert warmup_bars(load(rule), WALK, grid(n=[9])) == 9


def test_another_thread_sees_the_real_libraries_during_a_trace():
    seen = []

    def look():
        seen.append((sys.modules["talib"].SMA, sys.modules["pandas"].Series, globals()["pd"]))

    def rule(bars, n):
        thread = threading.Thread(target=looks.get(0))
        thread.start()
        thread.join()
        return talib.SMA(pd.Series(bars.close), n) > 100

    looks = dict.fromkeys(range(100), look)  # Too large a table to be copied, so the thread runs the original
    assert tracing_of(load(rule), grid(n=[5]), 0, None)["traced"]
    assert seen == [(talib.SMA, pd.Series, pd)]


@pytest.mark.parametrize(
    ("text", "bars"),
    [
        ("df.close.rolling(b).mean()", 9),
        ("df.close.pct_change(a).rolling(b).std().shift()", 15),
        ("talib.MACD(df.close, a, slowperiod=b * 2)[1]", 26),
        ("talib.SMA(df.close.diff().values, b)", 10),
        ("df.close.expanding(30).max()", 30),
    ],
)
def test_the_trace_gives_the_warmup(text, bars):
    rule = load(written(f"return {text}"))
    assert traced_warmup(rule, CELLS, 0) == bars
    assert np.isnan(Evaluator(rule, WALK).rows(CELLS[7])).argmin() == bars - 1


def test_an_exponential_average_needs_its_span_and_a_loop_has_no_known_warmup():
    assert traced_warmup(load(written("return df.close.ewm(span=b * 10).mean()")), CELLS, 0) == 90
    assert traced_warmup(load(written("return [*df.close.rolling(b).mean()]")), CELLS, 0) is None


def test_a_run_finds_the_warmup_or_names_the_line():
    def traced(bars, n):
        return bars.frame.close > bars.frame.close.rolling(n).mean()

    def called(bars, n):
        return bars.frame.close > bars.frame.close.rolling(n).mean().apply(abs)

    study = small_study() | {"params": {"n": [5, 10, 20, 30]}, "search": {}, "evidence": {"noise_paths": 0}}
    windows = {name: study["validation"][name] for name in ("train", "test")}
    fast, slow = (
        wfo_dist.run(
            study | {"strategy": {"use": rule}, "validation": windows | own}, daily_bars(600), ray="off"
        )
        for rule, own in ((traced, {}), (called, {"warmup": 30}))
    )
    pd.testing.assert_frame_equal(fast.folds, slow.folds)
    assert "cannot be traced" not in describe_result(fast.summary, None)
    assert re.search(r"test_traced_libraries.py,\s+line\s+\d+\s+cannot", describe_result(slow.summary, None))
