"""`wfo explain`, held to the run's own tables and to pandas."""

import json

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import intraday_bars, market, ragged_market, write_bars
from tests.models import studies as models
from tests.report import studies
from tests.report.test_command import STUDY, wfo
from tests.schemes.studies import study
from wfo_dist.errors import InputError, StudyError
from wfo_dist.indicators import bollinger, highest, hold, rsi, sma
from wfo_dist.store import Store

EXITS = {"stop_loss": 0.03, "trailing_stop": 0.04, "take_profit": 0.08}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A result, its bars, and a function that explains it."""
    store, frames = tmp_path_factory.mktemp("store"), ragged_market(3, 450, 3)
    tables = {"params": studies.GRID, "execution": EXITS, "selection": {"pick": "neighbourhood"}}
    chosen = study(studies.WALK | {"holdout_from": "2001-08-01"}, short=True, **tables)

    def explain(symbol, date=None, **options):
        return wfo_dist.explain(chosen, symbol, date, frames, store, **options)

    return wfo_dist.run(chosen, frames, store), frames, explain, Store(store)


def own_fills(result, symbol):
    return result.trades.query("symbol == @symbol and reason != 'carry'").reset_index(drop=True)


@pytest.mark.parametrize("symbol", ["S000", "S001"])
def test_indicators_are_those_of_each_folds_cell(symbol, run):
    result, frames, explain, _ = run
    found, close = explain(symbol), frames[symbol].close
    pd.testing.assert_frame_equal(found.fills, own_fills(result, symbol))
    acted = found.bars.index.to_series().shift(-1)
    for fold in result.folds.query("symbol == @symbol").dropna().itertuples():
        bars = found.bars[acted.between(fold.test_start, fold.test_end)]
        fast, slow = (close.rolling(int(length)).mean()[bars.index] for length in (fold.fast, fold.slow))
        np.testing.assert_allclose(bars[["fast_mean", "slow_mean"]].T, [fast, slow])
        np.testing.assert_array_equal(bars.target, np.where(fast > slow, 1, -1))
        assert set(bars.fold) == {fold.fold}


def test_levels_are_those_that_the_exits_filled_at(run):
    found, seen = run[2]("S000"), set()
    for fill in found.fills.query("reason in ('stop', 'take_profit')").itertuples():
        bar = found.bars.loc[fill.time]
        level, side = bar["stop_level" if fill.reason == "stop" else "profit_level"], -np.sign(fill.units)
        gapped = side * (bar.open - level) * (-1 if fill.reason == "stop" else 1) > 0
        assert fill.price == pytest.approx(bar.open if gapped else level)
        seen.add((fill.reason, side))
    assert len(seen) == 4
    held = found.bars[found.bars.position != 0]
    assert (
        (held[["stop_level", "profit_level"]].min(axis=1) < held.low)
        & (held.high <= held[["stop_level", "profit_level"]].max(axis=1))
    ).all()


def test_a_session_has_its_fold_cell_rank_and_fill(run):
    result, _, explain, _ = run
    fill = own_fills(result, "S001").query("reason == 'signal'").iloc[5]
    found = explain("S001", fill.time)
    fold = result.folds.query("symbol == 'S001' and test_start <= @fill.time <= test_end").iloc[0]
    summary = found.summary
    assert (summary["fold"]["fold"], summary["choice"]["rank"]) == (fold.fold, 1)
    assert summary["parameters"] == {"fast": fold.fast, "slow": fold.slow, "short": True}
    assert summary["calls"]["slow_mean"] == f"sma(close, {fold.slow:g})"
    assert (summary["fills"][0]["units"], summary["fills"][0]["price"]) == (fill.units, fill.price)
    cells = result.tables["instrument_surfaces"].to_pandas().query("symbol == 'S001' and fold == @fold.fold")
    columns = ["fast", "slow", "train_score", "neighbourhood_score"]
    np.testing.assert_allclose(found.leaders[columns], cells.nlargest(5, "neighbourhood_score")[columns])

    drawn = {trace.name: trace for trace in found.figure().data}
    exits = found.fills.query("position == 0")
    assert list(drawn["Exit"].x) == exits.time.astype(str).tolist() and list(drawn["Exit"].y) == list(
        exits.price
    )
    assert drawn["fast_mean"].yaxis is None and f"{fill.price:.6g}" in repr(found)


def test_nothing_is_counted_and_nothing_held_back_is_shown(run):
    _, _, explain, store = run
    kept = [key for key in store.list("") if not key.startswith("cache/")]
    for found in (explain("S000"), explain("S000", "2001-07-31")):
        assert found.bars.index[-1] == pd.Timestamp("2001-07-31")
        assert b"2001-08" not in found.html().split(b"<script>")[0]
    with pytest.raises(InputError, match="held back"):
        explain("S000", "2001-08-01")
    with pytest.raises(StudyError, match="not been backtested"):
        explain("S000", parameters={"fast": 4, "slow": 15})
    assert [key for key in store.list("") if not key.startswith("cache/")] == kept


def test_work_that_was_never_done_is_refused(tmp_path):
    frames, chosen = market(1, 400), study(studies.WALK, search={"sampler": "random", "trials": 5})
    earlier = {"S000": frames["S000"][:250]}
    with pytest.raises(StudyError, match="has not been run"):
        wfo_dist.explain(chosen, "S000", None, earlier, tmp_path)
    wfo_dist.run(chosen, earlier, tmp_path)
    assert wfo_dist.explain(chosen, "S000", None, earlier, tmp_path).leaders.chosen.sum() == 1
    before = wfo_dist.trials(tmp_path)
    with pytest.raises(StudyError, match="new or changed bars"):
        wfo_dist.explain(chosen, "S000", None, frames, tmp_path)
    assert wfo_dist.trials(tmp_path) == before


@pytest.mark.parametrize(
    ("symbol", "date", "options", "message"),
    [
        ("S00", None, {}, "Did you mean"),
        ("S000", "03/04/2001", {}, "not a date"),
        ("S000", "2001-03-04", {}, "nearest are 2001-03-02 and 2001-03-05"),
        ("S000", "2000-01-10", {}, "lies outside"),
        ("S000", "2001-03-05 10:00+01:00", {}, "time zone"),
        ("S000", None, {"bars": 10**9}, "out of range"),
        ("S000", None, {"path": 1}, "no path 1"),
    ],
)
def test_a_bad_question_names_its_cause(symbol, date, options, message, run):
    with pytest.raises(InputError, match=message):
        run[2](symbol, date, **options)


@wfo_dist.strategy(warmup=30)
def mixed(bars, length: int):
    trend = bars.frame.close.rolling(30).mean()
    bands = bollinger(bars.close, length)
    target = hold(rsi(bars.close, length) < 45, bars.close > bands.upper)
    return target * (bars.close > 0.9 * trend.to_numpy())


def test_a_backtest_of_a_users_rule_shows_its_variables_and_calls(tmp_path):
    chosen = {"strategy": {"use": mixed}, "params": {"length": 10}, "execution": {"cost_bps": 5}}
    chosen["validation"], frames = {"train": 5000, "test": 60}, market(1, 300)
    result = wfo_dist.backtest(chosen, {}, frames, tmp_path)
    found = wfo_dist.explain(chosen, "S000", result.trades.time[2], frames, tmp_path, bars=1000)
    pd.testing.assert_frame_equal(found.fills, own_fills(result, "S000"))
    assert set(found.summary["on_price_scale"]) == {"trend", "bands.upper", "bands.middle", "bands.lower"}
    assert found.summary["calls"]["rsi"] == "rsi(close, 10)" and "rule's target" in found.bars
    np.testing.assert_allclose(found.bars.trend, frames["S000"].close.rolling(30).mean()[found.bars.index])


@pytest.mark.parametrize("fill", ["next_open", "next_close", "close"])
def test_levels_move_with_a_roll(fill, tmp_path):
    frame = market(1, 600)["S000"]
    gaps = np.where(np.arange(600) % 7 == 6, 2.0, 0.0)
    frame.iloc[:, :4] += gaps.cumsum()[:, None]
    frames, execution = {"S000": frame.assign(gap=gaps)}, {"fill": fill, "trailing_stop": 0.03}
    chosen = study(
        studies.WALK, params={"fast": 3, "slow": 15}, data={"roll_column": "gap"}, execution=execution
    )
    wfo_dist.backtest(chosen, {}, frames, tmp_path)
    found = wfo_dist.explain(chosen, "S000", None, frames, tmp_path)
    stops = found.fills.query("reason == 'stop'")
    bars = found.bars.loc[stops.time]
    np.testing.assert_allclose(stops.price, np.minimum(bars.open, bars.stop_level))
    assert len(stops) > 5 and "roll" in set(found.fills.reason)


@wfo_dist.strategy(warmup=20)
def breakout(bars, length: int):
    top = highest(bars.high, length)
    return wfo_dist.Orders(
        buy=wfo_dist.stop(top), sell=bars.close < sma(bars.close, length), stop_loss=0.98 * top
    )


def test_a_rule_of_orders_shows_them_in_place_of_a_target(tmp_path):
    chosen = study(studies.WALK, strategy={"use": breakout}) | {"params": {"length": [5, 15]}}
    chosen["execution"] = chosen["execution"] | {"capital": 10_000, "whole_units": True}
    frames = market(1, 500)
    wfo_dist.run(chosen, frames, tmp_path)
    found = wfo_dist.explain(chosen, "S000", None, frames, tmp_path)
    given, entries = found.bars.shift(), found.fills.query("units > 0")
    np.testing.assert_allclose(entries.price, np.maximum(given.buy_stop, found.bars.open)[entries.time])
    sold = found.fills.query("units < 0 and reason == 'signal'")
    assert len(entries) and len(sold) and given.sell[sold.time].all() and "target" not in found.bars
    np.testing.assert_allclose(found.bars.buy_stop_loss, 0.98 * found.bars.buy_stop)
    assert "short_stop_loss" not in found.bars and "buy_take_profit" not in found.bars
    shares = round(abs(found.fills.units.iloc[-1]) * 10_000)
    assert f"For a capital of 10,000, that is {shares} units" in " ".join(repr(found).split())
    assert {"Buy stop", "Stop level"} <= {trace.name for trace in found.figure().data}


def test_each_leg_has_its_target_and_position(tmp_path):
    chosen = study(studies.WALK, strategy={"use": "pair_spread"}, data={"legs": {"pair": ["S000", "S001"]}})
    chosen, frames = chosen | {"params": {"window": [10, 20], "entry": 1.0}}, market(2, 300)
    fills = own_fills(wfo_dist.run(chosen, frames, tmp_path), "pair")
    found = wfo_dist.explain(chosen, "pair", None, frames, tmp_path)
    for leg, own in fills.groupby("leg"):
        np.testing.assert_array_equal(found.bars[f"position {leg}"][own.time], own.position)
        np.testing.assert_array_equal(
            np.sign(found.bars[f"target {leg}"].shift()[own.time]), np.sign(own.position)
        )
    assert "stretch" in [axis.title.text for axis in found.figure().select_yaxes()]


_OTHER_KINDS = {
    "cpcv": (study({"scheme": "cpcv", "groups": 4, "purge": 4, "embargo": 8}), market(2, 300), {"path": 2}),
    "kfold": (study({"scheme": "instrument_kfold", "groups": 2}), market(4, 200), {}),
    "portfolio": (
        study(studies.WALK, strategy={"use": "rotation"}, execution={"rebalance": "1w"})
        | {"params": {"lookback": [5, 20], "count": 2}, "selection": {}},
        market(4, 300),
        {},
    ),
    "model": (models.study(models.ridge(), models.ROLLING), market(2, 330), {}),
    "intraday": (
        study({"warmup": 2, "train": 10, "test": 5}, selection={"scope": "portfolio"}),
        market(2, 24, bars=intraday_bars),
        {},
    ),
}


@pytest.mark.parametrize("kind", _OTHER_KINDS)
def test_every_signal_follows_the_target_of_the_bar_before(kind, tmp_path):
    chosen, frames, options = _OTHER_KINDS[kind]
    fills = own_fills(wfo_dist.run(chosen, frames, tmp_path), "S001")
    fills = fills[fills.path == 2].reset_index(drop=True) if options else fills
    found = wfo_dist.explain(chosen, "S001", fills.time[3], frames, tmp_path, bars=20_000, **options)
    pd.testing.assert_frame_equal(found.fills, fills)
    signals = fills.query("reason == 'signal'")
    np.testing.assert_array_equal(np.sign(found.bars.target.shift()[signals.time]), np.sign(signals.position))
    assert pd.Timestamp(found.summary["time"]) == fills.time[3]
    if kind == "model":
        np.testing.assert_array_equal(found.bars.target[:-1], found.bars.forecast[:-1] > 0)
    else:
        assert found.summary["choice"]["rank"] == 1
    assert found.figure().data and found.html()


def test_the_command_prints_and_writes_a_chart(tmp_path, monkeypatch, opened):
    monkeypatch.chdir(tmp_path)
    write_bars(dict(zip(["A<b>", "B"], market(2, 300).values(), strict=True)), "bars")
    (tmp_path / "trend.toml").write_text(STUDY)
    wfo("run", "trend.toml", "--store", "store", "--ray", "off")
    fill = own_fills(wfo_dist.load("out/trend"), "A<b>").iloc[2]
    words = ("explain", "trend.toml", "A<b>", str(fill.time.date()), "--store", "store")
    assert f"units at {fill.price:.6g}" in wfo(*words)
    for width in (390, 1200):
        page = opened(tmp_path / json.loads(wfo(*words, "--json"))["chart"], width)
        page.locator("#prices").scroll_into_view_if_needed()
        page.wait_for_selector("#prices .boxlayer path")
        assert "A<b>" in page.text_content("#prices h3") and page.locator("main b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
