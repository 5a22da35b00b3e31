"""When an outside value is known and how long it holds, and side files as spreadsheets save them."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import wfo_dist
from tests.data.files import daily, market
from wfo_dist.data.dated import read_dates, read_universe
from wfo_dist.errors import DataError

BARS = daily(1500, start="2015-01-01")


def counts(times):
    return pd.Series(np.arange(len(times), dtype=float), pd.DatetimeIndex(times, name="date"), name="x")


def seen(desk, content, bars=BARS, **settings):
    path = desk.write("x.csv", content.to_csv() if isinstance(content, pd.Series) else content)
    return desk.load(bars, series={"x": {"path": path, "lag": "1d", **settings}}).columns["x"]


@pytest.mark.parametrize(
    ("rhythm", "period", "settings"),
    [
        ("MS", "M", {}),
        ("BMS", "M", {}),
        ("QS", "Q", {}),
        ("YS", "Y", {}),
        ("W-MON", "W-SUN", {}),
        ("W-SUN", "W-SAT", {"stamped": "start"}),
        ("W-THU", "W-WED", {"stamped": "start"}),
    ],
)
@pytest.mark.parametrize("lag", [0, 1])
def test_a_value_dated_at_its_period_s_start_waits_for_the_end(desk, rhythm, period, settings, lag):
    series = counts(pd.date_range("2014-01-01", "2021-01-01", freq=rhythm))
    last_days = series.index.to_period(period).end_time.normalize()
    expected = series.set_axis(last_days + pd.Timedelta(days=lag)).asof(BARS.index)
    np.testing.assert_array_equal(seen(desk, series, lag=f"{lag}d", **settings), expected)
    np.testing.assert_array_equal(
        seen(desk, series[:"2018"], lag=f"{lag}d", **settings)[:1000], expected[:1000]
    )


def test_a_rule_earns_nothing_from_the_mean_of_the_month_that_it_is_in(desk):
    @wfo_dist.strategy(warmup=0)
    def toward_the_mean(bars):
        return np.sign(np.nan_to_num(bars["x"] - bars.close))

    def backtest(means, **settings):
        series = {"x": {"path": desk.write("x.csv", means.rename("x").to_csv()), "lag": "1d", **settings}}
        study = {
            "strategy": {"use": toward_the_mean},
            "data": {"series": series},
            "execution": {"cost_bps": 0},
        }
        return wfo_dist.backtest(study, {}, BARS, desk.store.uri)

    firsts, lasts = (BARS.close.resample(rule).mean() for rule in ("MS", "ME"))
    honest = backtest(firsts)
    pd.testing.assert_series_equal(honest.oos, backtest(lasts).oos)
    assert honest.summary["oos"]["sharpe"] < 1 < 3 < backtest(firsts, stamped="end").summary["oos"]["sharpe"]


@pytest.mark.parametrize(
    ("rhythm", "lag", "settings"),
    [("MS", 45, {}), ("MS", 1, {"stamped": "end"}), ("ME", 1, {}), ("WOM-1FRI", 0, {}), ("W-FRI", 1, {})],
)
def test_a_lag_that_can_be_true_is_believed(desk, rhythm, lag, settings):
    series = counts(pd.date_range("2014-01-01", "2021-01-01", freq=rhythm))
    expected = series.shift(freq=f"{lag}D").asof(BARS.index)
    np.testing.assert_array_equal(seen(desk, series, lag=f"{lag}d", **settings), expected)


def test_a_series_that_turns_from_monthly_to_daily(desk):
    series = counts(
        pd.date_range("2014-01-01", "2016-12-01", freq="MS").append(pd.bdate_range("2017", "2021"))
    )
    found = pd.Series(seen(desk, series), BARS.index)
    assert found["2016-06-30"] == series["2016-05-01"]
    np.testing.assert_array_equal(found["2017-03":], series.shift(freq="1D").asof(found["2017-03":].index))


def test_weeks_dated_on_sundays_need_a_word(desk):
    with pytest.raises(DataError, match='Set stamped = "start" or stamped = "end"'):
        seen(desk, counts(pd.date_range("2014-01-01", "2021-01-01", freq="W-SUN")))


def test_an_outside_bar_is_not_seen_before_it_closes(desk):
    days = daily(10).index
    (fine, sessions), (hours, _) = market(days, 9, 7, step="5min"), market(days, 9, 7, step="1h")
    expected = hours.close.shift(freq="55min").asof(fine.index)
    np.testing.assert_array_equal(seen(desk, hours, fine, lag="0d"), expected)
    np.testing.assert_array_equal(seen(desk, hours, hours, lag="0d"), hours.close)
    at_the_open = daily(10).shift(freq="9h")
    expected = daily(10).close.asof(pd.DatetimeIndex(sessions - np.timedelta64(1, "D")))
    np.testing.assert_array_equal(seen(desk, at_the_open, fine, lag="0d"), expected)
    with pytest.raises(DataError, match="those of the bars have none"):
        seen(desk, hours, fine.tz_localize(None))


def test_a_distant_market_s_day_ends_on_its_own_clock(desk):
    tokyo, _ = market(daily(10).index, 9, 6, "Asia/Tokyo")
    series = counts(daily(10).index)
    expected = series.shift(freq="1D").tz_localize("America/New_York").asof(tokyo.index)
    np.testing.assert_array_equal(seen(desk, series, tokyo, timezone="America/New_York"), expected)


def test_a_blank_ends_a_value(desk):
    series = counts(BARS.index)
    series.iloc[100:103] = series.iloc[500:] = np.nan
    np.testing.assert_array_equal(seen(desk, series, lag="0d"), series)
    np.testing.assert_array_equal(seen(desk, series, lag="0d", hold="4d")[99:104], [99, 99, 99, np.nan, 103])
    weekends = series.reindex(pd.date_range(BARS.index[0], BARS.index[-1], name="date"))
    np.testing.assert_array_equal(seen(desk, weekends), series.shift())


def test_a_steady_series_that_stops_is_not_held_for_ever(desk):
    found = pd.Series(seen(desk, counts(BARS.index[:500]), lag="0d"), BARS.index)
    assert found.last_valid_index() == BARS.index[499] + pd.Timedelta(days=14)
    months = counts(pd.date_range("2014-01-01", "2016-12-31", freq="ME"))
    assert pd.Series(seen(desk, months), BARS.index).last_valid_index() == pd.Timestamp("2017-03-31")
    changes = counts(pd.date_range("2014-01-08", periods=17, freq="6W-WED"))  # As a central bank's rate.
    assert seen(desk, changes)[-1] == 16


def test_a_monthly_column_in_a_daily_table_says_how_long_it_holds(desk):
    months = counts(pd.date_range("2014-01-01", "2021-01-01", freq="BME"))
    table = months.reindex(pd.bdate_range("2014-01-01", "2021-01-01", name="date"))
    with pytest.raises(DataError, match='hold = "35d"'):
        seen(desk, table)
    np.testing.assert_array_equal(seen(desk, table, hold="35d"), months.shift(freq="1D").asof(BARS.index))


def saved(desk, text, kind):
    if kind == "csv":
        return desk.write("side.csv", text)
    book, content = openpyxl.Workbook(), io.BytesIO()
    for line in text.splitlines():
        book.active.append([int(cell) if cell.isdigit() else cell or None for cell in line.split(",")])
    book.save(content)
    return desk.write("side.xlsx", content.getvalue())


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#NAME?", "#N/A", "#NV", "#N/D", "#¡REF!", "inf"])
def test_a_spreadsheet_s_errors_are_refused_by_cell(desk, kind, error):
    def refused():
        return pytest.raises(DataError, match=f"line 3: '{error[:4]}.* is an error")

    for row in ("B,{},,", "B,2018-01-15,{},", "B,2018-01-15,2019-06-14,{}"):
        text = f"symbol,start,end,delisting_return\nA,2018-01-15,,\n{row.format(error)}\n"
        with refused():
            read_universe(saved(desk, text, kind), None)
    with refused():
        read_dates(saved(desk, f"symbol,date\nA,2018-01-15\nB,{error}\n", kind))
    if error != "inf":
        with refused():
            read_universe(saved(desk, f"symbol,start\nA,2018-01-15\n{error},2018-01-15\n", kind), None)
    if error not in ("#N/A", "#NV", "#N/D"):
        path = saved(desk, f"date,x\n2018-01-15,1.5\n2018-01-16,{error}\n2018-01-17,2.5\n", kind)
        with refused():
            desk.load(BARS, series={"x": {"path": path, "lag": "1d"}})


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_serial_dates(desk, kind):
    written = "symbol,start,end,delisting_return\nA,{},{},-0.35\nB,{},,\n"
    expected = read_universe(
        desk.write("u.csv", written.format("2018-01-15", "2019-06-14", "2018-03-20")), None
    )
    assert read_universe(saved(desk, written.format(43115, 43630, 43179), kind), None) == expected
    for text in ("date\n43115\n43630\n", "symbol,date\nA,43115\nA,43630\n"):
        (days,) = read_dates(saved(desk, text, kind)).values()
        assert days.astype(str).tolist() == ["2018-01-15", "2019-06-14"]
    path = saved(desk, "date,x\n43115,1\n43116,2\n43118,3\n", kind)
    found = desk.load(daily(4, start="2018-01-15"), series={"x": {"path": path, "lag": "0d"}}).columns["x"]
    assert found.tolist() == [1, 2, 2, 3]


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "text", ["symbol,start,end\nAAPL,,\nGE,,\n", "symbol\nAAPL\nGE", "Ticker,Name\nAAPL,Apple\nGE\n"]
)
def test_a_universe_without_dates(desk, text, kind):
    universe = read_universe(saved(desk, text, kind), None)
    always = [("0001-01-01", "9999-12-31")]
    assert {s: [tuple(map(str, span)) for span in own.spans] for s, own in universe.items()} == {
        "AAPL": always,
        "GE": always,
    }


def test_dates_under_an_unknown_name_are_not_ignored(desk):
    for cell in ("2018-01-15", "43115"):
        with pytest.raises(DataError, match="needs the columns symbol, start and end"):
            read_universe(desk.write("u.csv", f"symbol,since when\nA,{cell}\n"), None)


def test_a_list_may_have_notes_and_names_on_two_lines(desk):
    text = 'Members\n\nsymbol,name,start\nA,"Big\nCo",2018-01-15\n# later\nB,,{}\n\nSource: our records\n'
    assert list(read_universe(desk.write("u.csv", text.format("")), None)) == ["A", "B"]
    with pytest.raises(DataError, match="line 7: 'soon' is no date"):
        read_universe(desk.write("u.csv", text.format("soon")), None)


@pytest.mark.parametrize("rows", ["BRK-B,2015-01-05,1\n", "BRK.B,2015-01-05,1\nbrk.b,2015-02-05,1\n"])
def test_a_symbol_spelt_another_way_is_refused(desk, rows):
    universe, series = (
        desk.write(f"{name}.csv", f"symbol,{name},x\nA,2015-01-05,1\n{rows}") for name in ("start", "date")
    )
    for settings in ({"universe": universe}, {"series": {"x": {"path": series, "lag": "1d"}}}):
        with pytest.raises(DataError, match=r"but the data has 'BRK\.B'"):
            desk.dataset({"A": BARS, "BRK.B": BARS}, **settings)


@pytest.mark.parametrize("zone", ["Europe/London", "Asia/Tokyo", "Asia/Dubai", "America/Chicago"])
@pytest.mark.parametrize("rhythm", ["W-MON", "MS", "QS"])
def test_periods_that_start_at_a_distant_midnight(desk, zone, rhythm):
    series = counts(pd.date_range("2009-07-01", "2021-01-01", freq=rhythm))
    expected, held = seen(desk, series), series.tz_localize(zone).tz_convert("UTC")
    np.testing.assert_array_equal(seen(desk, held, timezone=zone), expected)
    if zone == "Asia/Dubai" and rhythm != "W-MON":  # 20:00 UTC is New York's close too.
        with pytest.raises(DataError, match="Give the series its timezone"):
            seen(desk, held)
    else:
        np.testing.assert_array_equal(seen(desk, held), expected)


def test_blanks_before_the_bars_begin_and_at_the_top_of_a_file(desk):
    series = counts(pd.bdate_range("2014-12-01", periods=300))
    series.iloc[5:] = np.nan
    assert np.isnan(seen(desk, series[::-1])).all()


def test_a_list_from_r_and_one_that_is_cut_short(desk):
    path = desk.write("e.csv", '"symbol","date"\n"1","A",2018-01-15\n"2","B",2018-01-16\n')
    assert list(read_dates(path)) == ["A", "B"]
    with pytest.raises(DataError, match="line 21: '2021-01-2' looks cut short"):
        read_dates(desk.write("e.csv", daily(20)[[]].to_csv()[:-2]))
