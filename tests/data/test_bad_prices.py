"""A price that is all but certainly wrong stops a study that would use it, and a doubtful one cannot make it pass."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, intraday_bars
from tests.studies import small_study, wfo, write_study
from wfo_dist.errors import DataError, StudyError

PRICES = ["open", "high", "low", "close"]
BARS = daily_bars(400)
DAY = BARS.index[200].date()


@wfo_dist.strategy(warmup=0)
def hold(bars):
    return np.ones(len(bars))


@wfo_dist.strategy(warmup=0)
def above_yesterday(bars, column: str = "close"):
    frame = bars.frame
    return frame.close > frame[column].shift()


@wfo_dist.strategy(warmup=0)
def spread(bars):
    return np.ones(len(bars)), -np.ones(len(bars))


def spoilt(columns, factor, rows=slice(200, 201), frame=BARS):
    frame = frame.copy()
    frame.loc[frame.index[rows], columns] *= factor
    return frame


def split(ratio, frame=BARS, row=200):
    return spoilt(["volume"], ratio, slice(row, None), spoilt(PRICES, 1 / ratio, slice(row, None), frame))


@pytest.fixture
def backtest(tmp_path):
    def run(frames, use=hold, params=None, execution=None, validation=None, **data):
        study = {
            "strategy": {"use": use},
            "data": data,
            "execution": {"cost_bps": 0, **(execution or {})},
            "validation": validation or {},
        }
        frames = frames if isinstance(frames, dict) else {"X": frames}
        return wfo_dist.backtest(study, params, data=frames, store=tmp_path / "store")

    return run


def certain(desk, frame=None, **settings):
    found = desk.dataset(frame, **settings).bad_prices
    return [
        (price.symbol, str(np.datetime64(price.day, "D")), price.kind)
        for prices in found.values()
        for price in prices
        if price.certain
    ]


@pytest.mark.parametrize("factor", [0.001, 0.1, 0.3, 4, 100])
@pytest.mark.parametrize("columns", [["open"], ["close"], ["close", "low"], PRICES], ids="+".join)
def test_a_price_far_out_for_one_bar_stops_the_study_or_is_dropped(backtest, columns, factor):
    frame = spoilt(columns, factor)
    with pytest.raises(DataError, match=f"(?s)X {DAY}: .*drop.*corporate_actions.*real_prices"):
        backtest(frame)
    mended = BARS.drop(BARS.index[200]) if "close" in columns else spoilt(["open"], np.nan)
    pd.testing.assert_series_equal(
        backtest(frame, above_yesterday, bad_prices="drop").oos, backtest(mended, above_yesterday).oos
    )


@pytest.mark.parametrize(
    "rows", [slice(0, 1), slice(1, 2), slice(200, 204), slice(200, 300), slice(399, 400)]
)
def test_prices_in_other_units_stop_the_study_wherever_they_are(backtest, rows):
    for frame in (spoilt(PRICES, 0.01, rows), spoilt(["close"], 10, rows)[["close"]]):
        with pytest.raises(DataError, match="certainly wrong"):
            backtest(frame)


@pytest.mark.parametrize("ratio", [2, 3, 4, 7, 10, 1 / 3, 1 / 5, 1 / 20])
def test_a_raw_split_stops_the_study_and_cannot_be_dropped(backtest, ratio):
    for settings in ({}, {"bad_prices": "drop"}, {"resample": "1w"}):
        with pytest.raises(DataError, match=f"X {DAY}: the price moves"):
            backtest(split(ratio), **settings)
    with pytest.raises(DataError, match="the price moves"):
        backtest(split(ratio, intraday_bars(40), 26 * 30))


@pytest.mark.parametrize("factor", [0.5, 0.25, 0.1, 4])
def test_news_with_a_surge_of_volume_is_only_doubtful(backtest, factor):
    frame = spoilt(["volume"], 60, frame=spoilt(PRICES, factor, slice(200, None)))
    result = backtest(frame)
    rest = result.summary["without_doubtful"]
    assert rest["left_out"] == [str(DAY)]
    assert rest["total_return"] == pytest.approx((1 + result.oos.drop(result.oos.index[200])).prod() - 1)


@pytest.mark.parametrize("ratio", [5 / 4, 4 / 3, 3 / 2, 1 / 2])
def test_a_small_split_is_refused_if_the_volume_shows_it_and_else_doubtful(backtest, ratio):
    steady = BARS.assign(volume=1e6 * np.exp(np.random.default_rng(0).normal(0, 0.15, len(BARS))))
    with pytest.raises(DataError, match=f"(?s)X {DAY}: the price moves.*corporate_actions"):
        backtest(split(ratio, steady))
    raw, true = split(ratio), backtest(BARS).oos
    for unproven in (raw[PRICES], raw.assign(volume=steady.volume)):
        rest = backtest(unproven).summary["without_doubtful"]
        assert rest["left_out"] == [str(DAY)]
        assert rest["total_return"] == pytest.approx((1 + true.drop(true.index[200])).prod() - 1)


def test_small_splits_in_closes_and_intraday_bars_are_doubtful_but_news_is_not(desk):
    def doubted(frame):
        return [price.kind for price in desk.dataset(frame).bad_prices["data"]]

    assert doubted(split(5 / 4)[["close"]]) == doubted(split(6 / 5)) == ["split"]
    assert doubted(split(5 / 4, intraday_bars(40), 26 * 30)[PRICES]) == ["split"]
    assert doubted(spoilt(["volume"], 20, frame=spoilt(PRICES, 0.8, slice(200, None)))) == []


def test_accepting_prices_gives_their_result(backtest):
    frame = split(10)
    expected = frame.close.iloc[-1] / frame.open.iloc[1] - 1
    named, all_ = (
        backtest(frame, real_prices={"X": [DAY]}).summary,
        backtest(frame, bad_prices="accept").summary,
    )
    assert [named["oos"]["total_return"], all_["oos"]["total_return"]] == pytest.approx([expected] * 2)
    assert named["without_doubtful"] is None
    assert all_["without_doubtful"]["left_out"] == [str(DAY)]
    with pytest.raises(DataError, match=str(BARS.index[300].date())):
        backtest(split(10, frame, 300), real_prices={"X": [DAY]})
    assert len(backtest(spoilt(PRICES, 9), real_prices={"X": [DAY]}, bad_prices="drop").oos) == 400


@pytest.mark.parametrize(("column", "factor"), [("low", 0.2), ("high", 5), ("high", 0.01)])
def test_a_bad_high_or_low_stops_only_a_study_that_uses_it(backtest, column, factor):
    frame = spoilt([column], factor)
    other = "low" if column == "high" else "high"
    for params in ({}, {"column": other}):
        expected = backtest(BARS, above_yesterday, params).oos
        pd.testing.assert_series_equal(backtest(frame, above_yesterday, params).oos, expected)
    with pytest.raises(DataError, match=f"the {column} is"):
        backtest(frame, above_yesterday, {"column": column})
    for execution in ({"stop_loss": 0.5}, {"slippage": 0.1}, {"sizing": "atr", "size": 0.01}):
        with pytest.raises(DataError, match=f"the {column} is"):
            backtest(frame, execution=execution)
    dropped = backtest(frame, execution={"stop_loss": 0.7, "take_profit": 3}, bad_prices="drop")
    pd.testing.assert_series_equal(dropped.oos, backtest(BARS).oos)


def test_any_value_of_a_parameter_may_be_the_one_that_reads_a_bad_low(tmp_path):
    study = small_study(strategy={"use": above_yesterday}) | {"params": {"column": ["close", "low", "open"]}}
    with pytest.raises(DataError, match="the low is"):
        wfo_dist.run(study, {"X": spoilt(["low"], 0.1)}, tmp_path, ray="off")


def test_prices_that_the_study_never_sees_do_not_stop_it(backtest, tmp_path):
    frame = spoilt(PRICES, 0.1)
    before, after = BARS.index[199].date(), BARS.index[201].date()
    (universe := tmp_path / "members.csv").write_text(f"symbol,start,end\nX,2000-01-03,{before}\n")
    for settings in (
        {"end": before},
        {"start": after},
        {"validation": {"holdout_from": DAY}},
        {"universe": universe},
    ):
        assert backtest(frame, **settings).summary["without_doubtful"] is None
    assert len(backtest({"X": frame, "Y": BARS}, symbols=["Y"]).oos) == 400
    assert len(backtest(spoilt(["open"], 0.01), execution={"fill": "next_close"}).oos) == 400
    assert BARS.index[202].weekday() == 2
    midweek = spoilt(["close", "low"], 0.1, slice(202, 203))
    assert len(backtest(midweek, resample="1w").oos) == 80
    with pytest.raises(DataError, match="the low is"):
        backtest(midweek, execution={"stop_loss": 0.5}, resample="1w")


def test_each_leg_is_checked(backtest):
    frames, legs = {"A": daily_bars(400, 1), "B": spoilt(PRICES, 10)}, {"pair": ["A", "B"]}
    with pytest.raises(DataError, match=f"B {DAY}"):
        backtest(frames, spread, legs=legs)
    frames["A"] = frames["A"].drop(BARS.index[200])
    assert len(backtest(frames, spread, legs=legs).oos) == 399


def test_one_bad_bar_of_a_session_is_dropped_alone(desk):
    frame = intraday_bars(20)
    assert certain(desk, spoilt(PRICES, 0.1, frame=frame))[0] == ("data", "2015-01-14", "bad_close")
    kept = desk.load(spoilt(PRICES, 0.1, frame=frame), bad_prices="drop")
    np.testing.assert_array_equal(kept.columns["close"], np.delete(frame.close, 200))


@pytest.mark.parametrize("settings", [{}, {"adjustment": "difference"}])
def test_futures_may_go_through_zero_but_not_leap_and_come_back(desk, settings):
    for seed in range(20):
        frame = daily_bars(1000, seed)[PRICES]
        assert not certain(desk, frame - frame.close.median() - 0.001, **settings)
    frame = BARS[PRICES] - BARS.close.iloc[100] - 0.001
    assert [kind for *_, kind in certain(desk, spoilt(["close"], 100, frame=frame), **settings)] == [
        "bad_close"
    ]
    # Crude oil's front month really did this in April 2020.
    crude = pd.DataFrame({"close": [*(20 + np.arange(30) % 2), 18.27, -37.63, 10.01, 13.78]}, BARS.index[:34])
    assert not certain(desk, crude, **settings)


def test_a_negative_placeholder_is_dropped_and_hides_no_later_split(backtest):
    frame = spoilt(["close"], -0.01, slice(50, 51))
    with pytest.raises(DataError, match=f"X {BARS.index[50].date()}: the close"):
        backtest(frame)
    assert len(backtest(frame, bad_prices="drop").oos) == 399
    with pytest.raises(DataError, match=f"X {DAY}: the price moves"):
        backtest(split(4, frame), bad_prices="drop")


def test_a_roll_is_no_bad_price(desk):
    frame = spoilt(PRICES, 4, slice(200, None)).assign(gap=0.0)
    frame.loc[frame.index[200], "gap"] = 3 * BARS.close.iloc[199]
    assert not any(desk.dataset(frame, roll_column="gap").bad_prices.values())


def test_closes_on_another_scale_than_their_bars_are_refused(backtest):
    frame = spoilt(["close"], 0.9, slice(None))
    with pytest.raises(DataError, match="as if only it were adjusted"):
        backtest(frame)
    assert len(backtest(frame, execution={"fill": "next_close"}).oos) == 400


def test_with_drop_a_cut_gives_the_same_bars_or_a_stop(desk):
    frame = spoilt(["open"], 50, slice(210, 211), spoilt(PRICES, 0.1, slice(200, 203)))
    whole = desk.load(frame, bad_prices="drop")
    for count in range(195, 215):
        assert bool(certain(desk, frame[:count], bad_prices="drop")) == (200 < count <= 203)
        if not 200 < count <= 203:
            cut = desk.load(frame[:count], bad_prices="drop")
            for name, values in cut.columns.items():
                np.testing.assert_array_equal(values, whole.columns[name][: len(cut)])


@wfo_dist.strategy(warmup=1)
def buy_the_plunge(bars, fall: float):
    return bars.close < (1 - fall) * np.append(np.nan, bars.close[:-1])


def test_a_pass_must_hold_without_the_doubtful_sessions(tmp_path):
    rows = np.arange(230, 1500, 25)
    frame = spoilt(["close", "low"], 0.75, rows, daily_bars(1500, volatility=0.1, drift=0))
    study = small_study(strategy={"use": buy_the_plunge}, execution={"fill": "close", "cost_bps": 0})
    study["params"] = {"fall": [0.01]}
    doubted = wfo_dist.run(study, {"X": frame}, tmp_path, ray="off").summary
    study["data"] = {"real_prices": {"X": [day.date() for day in frame.index[rows]]}}
    believed = wfo_dist.run(study, {"X": frame}, tmp_path, ray="off").summary
    assert (doubted["verdict"], believed["verdict"]) == ("inconclusive", "pass")
    assert doubted["oos"] == believed["oos"]
    assert doubted["without_doubtful"]["sharpe"] < 1 < doubted["oos"]["sharpe"]
    assert "doubtful price" in doubted["reasons"][0]
    assert doubted["specification"] == believed["specification"]


def test_the_commands_list_the_bars(tmp_path):
    spoilt(PRICES, 0.1).to_csv(tmp_path / "X.csv")
    study, store = small_study(data={"path": "X.csv"}), ("--store", tmp_path / "store")
    stopped = wfo("run", write_study(tmp_path / "study.toml", study), *store)
    shown = wfo("data", tmp_path / "X.csv", *store)
    assert (stopped.status, shown.status) == (2, 0)
    assert f"X {DAY}: the close is 0." in stopped.err
    assert "A study stops if" in shown.out
    study["data"]["bad_prices"] = "accept"
    assert (
        "Without 2 doubtful sessions"
        in wfo(
            "run",
            write_study(tmp_path / "study.toml", study | {"validation": {"train": 100, "test": 100}}),
            *store,
        ).out
    )


@pytest.mark.parametrize(
    ("execution", "remedy"),
    [
        ({"cost_bps": 2}, "cost_per_unit"),
        ({"instruments": {"X": {"cost_bps": 2}}}, "cost_per_unit"),
        ({"borrow_rate": 0.01}, "borrow_rate"),
    ],
)
def test_no_cost_is_a_fraction_of_a_back_adjusted_price(backtest, execution, remedy):
    execution = {"sizing": "atr", "size": 0.01, **execution}
    with pytest.raises(StudyError, match=remedy):
        backtest(BARS, execution=execution, adjustment="difference")
    with pytest.raises(StudyError, match=remedy):
        backtest(BARS[PRICES] - BARS.close.median() - 0.001, execution=execution)


def test_adding_100_to_back_adjusted_prices_changes_nothing(backtest):
    execution = {"sizing": "atr", "size": 0.01, "cost_per_unit": 0.05, "risk_free": 0.02, "atr_stop": 2}
    one, other = (
        backtest(BARS[PRICES] + added, above_yesterday, execution=execution, adjustment="difference")
        for added in (0, 100)
    )
    np.testing.assert_allclose(one.oos, other.oos, atol=1e-12)
    assert one.summary["trades"]["break_even_cost_bps"] is None


def test_no_cost_is_in_points_of_a_price_scaled_far_from_the_traded_one(backtest):
    for frame, settings in ((BARS, {"adjustment": "ratio"}), (BARS.assign(adj_close=BARS.close / 4), {})):
        with pytest.raises(StudyError, match="Give that cost in cost_bps"):
            backtest(frame, execution={"cost_per_unit": 0.01}, **settings)
    assert (
        len(backtest(BARS.assign(adj_close=BARS.close * 0.9), execution={"cost_per_unit": 0.01}).oos) == 400
    )


def test_in_real_data_only_errors_and_raw_splits_are_certain(desk, market_data):
    def found(folder, **settings):
        return {
            f"{symbol} {day}" for symbol, day, _ in certain(desk, path=str(market_data / folder), **settings)
        }

    assert found("stocks") | found("etfs") == {"TSLA 2010-11-19", "XLF 2011-06-16"}
    assert (
        not found("futures", roll_column="RINFO") | found("futures_backadjusted") | found("sp500_index.csv")
    )
    raw = found("unadjusted")
    assert {
        "AAPL 2000-06-21",
        "AAPL 2005-02-28",
        "AAPL 2014-06-09",
        "AAPL 2020-08-31",
        "AIG 2009-07-01",
    } <= raw
    assert not [bar for bar in raw if "2000-09-29" in bar or "2008-" in bar or "2020-03" in bar]
    assert not found("unadjusted", symbols=["WM"], end=date(2008, 12, 31))


def test_a_tick_a_few_percent_out_is_doubtful_in_a_calm_market(backtest):
    frame = spoilt(["close", "high"], 1.05, frame=intraday_bars(20, volatility=0.06))
    assert backtest(frame).summary["without_doubtful"]["left_out"] == ["2015-01-14", "2015-01-15"]


def test_a_model_does_not_learn_fractions_of_a_back_adjusted_price(tmp_path):
    from sklearn.linear_model import Ridge

    @wfo_dist.model(estimator=Ridge(), horizon=1, warmup=1)
    def last_change(bars):
        return np.diff(bars.close, prepend=np.nan)

    execution = {"cost_bps": 0, "sizing": "atr", "size": 0.01}
    study = small_study(strategy={"use": last_change}, data={"adjustment": "difference"}, execution=execution)
    with pytest.raises(StudyError, match="default label"):
        wfo_dist.run(study | {"params": {}}, {"X": BARS}, tmp_path, ray="off")


def test_whole_units_are_refused_where_a_split_has_changed_the_share(backtest):
    before = np.arange(len(BARS)) < 200
    raw = BARS.assign(
        **{name: BARS[name] * np.where(before, 4, 1) for name in ("open", "high", "low", "close")}
    )
    split = np.where(np.arange(len(BARS)) == 200, 4.0, 1.0)
    with pytest.raises(StudyError, match="4 times its traded price, so whole_units"):
        backtest(raw.assign(split=split), execution={"whole_units": True, "capital": 1e4}, prices="raw")
