"""Portfolio strategies as users write them: what they see, what they may return, and what is refused."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from configs import portfolios as examples
from tests import bars
from tests.portfolios.cases import study_of
from tests.studies import wfo, write_study
from wfo_dist import WfoError, portfolio
from wfo_dist.api.arguments import request_of
from wfo_dist.execution.runner import Budget, Meter
from wfo_dist.indicators import ema, lag, returns, sma

FRAMES = bars.ragged_market(8, 260, 2)
FRAMES["S007"] = FRAMES["S000"].iloc[170:] * 1.1
SECTORS = {"a": ["S000", "S001", "S002", "S003"], "b": ["S004", "S005", "S006", "S007"]}


def run(use, params=None, execution=None, frames=FRAMES, **tables):
    return wfo_dist.run(study_of(params or {}, execution, use, **tables), frames, ray="off")


def in_pandas(market, lookback: int, count: int):
    past = market.frame("close").apply(lambda close: close.dropna().pct_change(lookback)).reindex(market.time)
    return (past.where(market.live).rank(axis=1, ascending=False, method="first") <= count) / count


@pytest.mark.parametrize("rebalance", ["never", "1w"])
def test_a_pandas_strategy_equals_the_built_in(rebalance):
    params, execution = {"lookback": [4, 9], "count": [2, 3]}, {"rebalance": rebalance}
    theirs, ours = run(portfolio(in_pandas), params, execution), run("rotation", params, execution)
    assert ours.oos.std() > 0
    np.testing.assert_allclose(theirs.oos, ours.oos, rtol=0, atol=1e-14)


TRACED = {
    "overlapping sides": lambda m, past: m.top(past, 5) / 5 - m.bottom(ema(m.close, 3) / m.open, 5) * 0.1,
    "keep": lambda m, past: m.equal_weights(m.top(past, 2, keep=4)),
    "sectors": lambda m, past: m.normalise(m.zscore(past, within="sector")),
    "smoothed": lambda m, past: sma(m.top(past, 2) / 2, 3),
    "the rest": lambda m, past: ~m.top(lag(past, 2), 2) * 0.1,
    "where": lambda m, past: np.where(m.rank(past) < 3, 0.3, np.nan),
    "risk": lambda m, past: m.cap(m.inverse_volatility(m.top(past, fraction=0.5), 5), 0.4),
    "dual": lambda m, past: examples.dual_momentum(m, 5, 2, "S000"),
}


@pytest.mark.parametrize("name", TRACED)
def test_a_trace_gives_what_plain_calls_give(name, monkeypatch):
    from wfo_dist.strategies.portfolios.evaluator import PortfolioEvaluator

    formula, execution = TRACED[name], {"rebalance": 3, "sectors": SECTORS}

    @portfolio
    def called(market):
        return np.asarray(formula(market, returns(market.close, 5)))

    @portfolio
    def traced(market):
        return formula(market, returns(market.close, 5))

    expected = run(called, execution=execution).oos
    monkeypatch.setattr(PortfolioEvaluator, "_called", None)
    assert expected.std() > 0
    np.testing.assert_allclose(run(traced, execution=execution).oos, expected, rtol=0, atol=1e-14)


def test_solving_only_where_it_is_traded_changes_nothing():
    @portfolio
    def sparing(market):
        return np.where(market.rebalances[:, None], market.top(returns(market.close, 5), 2) / 2, np.nan)

    execution = {"rebalance": "1mo"}
    found = run(sparing, execution=execution).oos
    assert found.iloc[0] != 0
    np.testing.assert_allclose(found, run("rotation", {"lookback": 5, "count": 2}, execution).oos, atol=1e-14)


def test_a_fit_sees_its_window_and_may_call_an_optimiser():
    optimization = pytest.importorskip("skfolio.optimization")
    frames = bars.market(4, 200, 1)

    def risk_parity(market):
        changes = market.frame("close").pct_change().dropna()
        return dict(zip(market.symbols, optimization.InverseVolatility().fit(changes).weights_, strict=True))

    @portfolio(fit=risk_parity)
    def held(market, fitted):
        return pd.DataFrame(fitted, index=market.time)

    fills = run(held, execution={"cost_bps": 0}, frames=frames).trades
    first = fills[fills["time"] == fills["time"].min()]
    inverse = np.array([1 / frame["close"].iloc[12:72].pct_change().std() for frame in frames.values()])
    np.testing.assert_allclose(first["units"] * first["price"], inverse / inverse.sum())


def test_an_outside_series_by_symbol_and_the_default_warm_up(tmp_path):
    days, path = FRAMES["S000"].index, tmp_path / "value.csv"
    rows = [
        {"date": day, "symbol": s, "value": (s == "S000") + n / 100}
        for day in days[::5]
        for n, s in enumerate(FRAMES)
    ]
    pd.DataFrame(rows).to_csv(path, index=False)

    @portfolio
    def cheapest(market, window: int):
        return market.top(market.frame("value") + 0 * lag(sma(market.close, window), 3), 1)

    data, validation = {"series": {"value": {"path": str(path), "lag": "1d"}}}, {"train": 60, "test": 40}
    result = run(cheapest, {"window": [5, 20]}, data=data, validation=validation)
    assert result.summary["settings"]["validation"]["warmup"] == 23
    assert set(result.positions["symbol"]) == {"S000"}


def looped(market, window):
    weights = np.zeros(market.close.shape)
    for bar in range(window, len(market)):
        weights[bar] = market.close[bar] / market.close[bar - window]
    return weights


def sliced(market, window):
    past = np.full(market.close.shape, np.nan)
    past[window:] = market.close[window:] / market.close[:-window]
    return past


OWN_WINDOWS = {
    "rolling": (lambda m, n: m.frame().rolling(n).mean(), 200),
    "partly filled": (lambda m, n: m.frame().rolling(n, min_periods=1).mean(), 200),
    "chained": (lambda m, n: m.frame().pct_change(n).shift(21), 222),
    "one symbol": (lambda m, n: m.frame().div(m.frame()["S003"].shift(n), axis=0), 201),
    "exponential": (lambda m, n: m.frame().ewm(span=n).mean(), 200),
    "days": (lambda m, n: m.frame().rolling("70D").mean(), 50),
    "long": (lambda m, n: m.frame().pct_change(3 * n), 601),
    "filter": (lambda m, n: m.frame().where(m.frame() > 120), 4),
    "numpy": (sliced, 201),
    "loop": (looped, 201),
}


def default_warmup(formula):
    @portfolio
    def mixed(market, window: int):
        return market.top(np.asarray(formula(market, window)) * returns(market.close, 3), 2) / 2

    study = study_of({"window": [10, 200]}, use=mixed, validation={"train": 60, "test": 40})
    request = request_of(study, bars.market(4, 800, 1), None, Meter(Budget(), None), "off", None)
    return request.job(False).study.validation.warmup


@pytest.mark.parametrize("name", OWN_WINDOWS)
def test_the_default_warm_up_includes_the_strategys_own_windows(name):
    formula, expected = OWN_WINDOWS[name]
    assert default_warmup(formula) == expected


def test_a_strategy_that_picks_its_bars_is_asked_for_its_warm_up():
    with pytest.raises(WfoError, match=r"reads market\.rebalances.*@portfolio\(warmup"):
        default_warmup(lambda market, _: market.rebalances[:, None])


WHOLE = pd.DataFrame({symbol: frame["close"] for symbol, frame in FRAMES.items()})
PEEKS = {
    "tomorrow": (lambda m: m.top(m.frame().pct_change().shift(-1), 2) / 2, "negative shift"),
    "whole sample": (lambda m: m.top(m.close / m.frame().mean().to_numpy(), 2) / 2, "looks ahead"),
    "survivors": (lambda m: m.equal_weights(m.live & ~np.isnan(m.close[-1])), "looks ahead"),
    "later listings": (lambda m: m.live / len(m.symbols), "instruments that list after"),
    "filled ranks": (lambda m: m.frame().fillna(0).rank(axis=1, pct=True) / 8, "instruments that list after"),
    "crashes": (lambda m: ~(m.frame().pct_change().shift(-1) < -0.2) * 0.1, "looks ahead"),
    "captured": (
        lambda m: m.top(WHOLE.pct_change().shift(-1).reindex(index=m.time, columns=m.symbols), 1),
        "WHOLE",
    ),
    "chance": (lambda m: np.random.default_rng().random(m.close.shape) / 8, "two answers"),
}


@pytest.mark.parametrize("name", PEEKS)
@pytest.mark.parametrize("rebalance", ["never", "1mo"])
def test_look_ahead_is_refused_before_anything_is_counted(name, rebalance):
    function, words = PEEKS[name]
    with pytest.raises(WfoError, match=words):
        run(portfolio(function), execution={"rebalance": rebalance})
    assert wfo_dist.trials()["trials"]["global"] == 0


def test_naming_an_instrument_that_lists_later_is_no_look_ahead():
    @portfolio
    def named(market):
        return market.frame()[["S000", "S007"]].notna() / 2

    assert set(run(named).positions["symbol"]) == {"S000", "S007"}


BAD = {
    "market.close.T": "Transpose",
    "market.close[-1]": "a column for each of the 8 symbols",
    "market.frame().rename(columns={'S000': 'S00O'})": "unknown symbols: S00O",
    "market.frame().dropna()": "reindex",
    "market.top(market.close, 1) / 0.0": "infinite weight for S00",
    "market.top(market.close, 0.1)": "give `fraction`",
    "market.only('SPY')": "no symbol 'SPY'",
    "market.top(market.close, 1) - market.bottom(market.close, 1)": "divide each first",
    "None": "returned nothing",
}


@pytest.mark.parametrize("answer", BAD)
def test_bad_weights_exit_2_with_the_line_and_the_remedy(answer, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"from wfo_dist import portfolio\n@portfolio\ndef bad(market):\n    return {answer}\n"
    )
    bars.write_bars(FRAMES, tmp_path / "bars")
    study = write_study(tmp_path / "study.toml", study_of({}, use="mine.py:bad", data={"path": "bars"}))
    ran = wfo("run", study, "--ray", "off")
    assert ran.status == 2
    assert "mine.py" in ran.err
    assert BAD[answer] in " ".join(ran.err.split())


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"execution": {"sizing": "volatility", "size": 0.1}}, "sizing"),
        ({"execution": {"combine": "sum"}}, "combine"),
        ({"execution": {"weights": {"S000": 1}}}, "execution.weights"),
        ({"selection": {"shared_peak": True}}, "future into the past"),
        ({"selection": {"scope": "instrument"}}, "selection.scope"),
        ({"data": {"adjustment": "difference"}}, "a weight cannot be turned into units"),
        ({"data": {"legs": {"pair": ["S000", "S001"]}}}, "data.legs"),
        ({"validation": {"scheme": "instrument_kfold", "groups": 2}}, "another strategy"),
        ({"frames": FRAMES | {"FAST": bars.intraday_bars(30, start="2000-01-03")}}, "one size"),
    ],
)
def test_what_has_no_meaning_is_refused(tables, words):
    with pytest.raises(WfoError, match=words):
        run("rotation", {"lookback": 5, "count": 2}, **tables)


def test_the_manuals_examples_trade():
    pytest.importorskip("skfolio")
    scope, page = {}, (Path(__file__).parents[2] / "docs" / "portfolios.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(example, scope)
    frames, validation = bars.market(8, 560, 1), {"train": 200, "test": 100, "warmup": 253}
    cells = {
        "winners": {"lookback": 9, "count": 2},
        "sector_neutral": {"lookback": 9},
        "ranked": {"count": 2},
    }
    for name, cell in cells.items():
        assert run(scope[name], cell, {"sectors": SECTORS}, frames, validation=validation).oos.all()
    frames = bars.market(3, 130, 1)
    assert run(scope["risk_parity"], {"window": 11}, {"rebalance": 40}, frames).oos.all()


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("momentum_12_1", "stocks"),
        ("dual_momentum", "etfs"),
        ("inverse_volatility", "etfs"),
        ("ranking_model", "etfs"),
    ],
)
def test_the_example_studies_run_on_real_bars(name, folder, market_data):
    study = wfo_dist.Study.load(Path(examples.__file__).with_name(f"{name}.toml"))
    changes = {
        "data": {"path": str(market_data / folder), "start": "2008-01-01"},
        "evidence": {"noise_paths": 0},
    }
    summary = wfo_dist.run(study.changed(changes), ray="off").summary
    assert summary["account"]["net_exposure"]["mean"] == pytest.approx(1, abs=0.02)


def test_a_captured_table_of_later_returns_is_refused_however_few_are_held():
    frames = bars.market(80, 300, 1)
    ahead = pd.DataFrame({symbol: frame["close"] for symbol, frame in frames.items()}).pct_change(5).shift(-5)

    def best(market):
        return market.top(ahead.reindex(market.time), 1)

    with pytest.raises(WfoError, match="`ahead` foretells later returns"):
        run(portfolio(best), execution={"rebalance": "1mo"}, frames=frames)


def test_a_frame_that_is_read_as_one_instruments_is_told_how():
    @wfo_dist.portfolio
    def rising(market):
        return market.frame.close.pct_change() > 0

    study = {"strategy": {"use": rising}, "execution": {"cost_bps": 5}}
    with pytest.raises(WfoError, match=r'takes the column: market.frame\("close"\)'):
        wfo_dist.backtest(study, data=FRAMES)
