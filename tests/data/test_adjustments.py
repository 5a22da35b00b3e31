"""Splits, dividends and adjustment factors are applied or refused."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, intraday_bars
from tests.data.files import assert_same, market
from tests.studies import small_study
from wfo_dist.errors import DataError

PRICES = ["open", "high", "low", "close"]
TRUE = daily_bars(400)
SPLITS, DIVIDENDS = {150: 3.0, 300: 0.1}, {50: 0.8, 120: 0.9, 150: 0.3, 250: 0.35}


def raw_prices(splits=SPLITS, dividends=DIVIDENDS):
    """What traded, with each day's split and dividend, if a holder who reinvested earned TRUE's returns."""
    raw = TRUE.assign(split=1.0, dividend=0.0)
    for row in sorted({*splits, *dividends}):
        ratio, paid, before = splits.get(row, 1.0), dividends.get(row, 0.0), raw.close.iloc[row - 1]
        raw.iloc[row:, :4] *= (before / ratio - paid) / before
        raw.iloc[row:, 4] *= ratio
        raw.iloc[row, 5:] = ratio, paid
    return raw


RAW = raw_prices()
BARE = RAW.iloc[:, :5]
FACTOR = TRUE.close / RAW.close


def assert_true(instrument, frame=TRUE, names=PRICES):
    for name in names:
        np.testing.assert_allclose(instrument.columns[name], frame[name], rtol=1e-9, err_msg=name)
    np.testing.assert_array_equal(instrument.fill_open, instrument.columns["open"])


def actions(desk, content=None, name="actions.csv"):
    if content is None:
        content = RAW.iloc[sorted({*SPLITS, *DIVIDENDS}), 5:].assign(symbol="X")
    return {"corporate_actions": desk.write(name, content)}


def test_a_file_of_splits_and_dividends_gives_the_holder_s_returns(desk):
    desk.write("X.csv", BARE)
    settings = actions(desk)  # It lies among the bars, and is not read as more of them.
    instrument = desk.load(**settings)
    assert_true(instrument, names=[*PRICES, "volume"])
    np.testing.assert_allclose(instrument.columns["traded_close"], RAW.close)
    assert not desk.dataset(**settings).suspects
    assert_same(desk.load({"X": BARE}, **settings), desk.load({"X": BARE}, **settings, bad_prices="drop"))


@pytest.mark.parametrize(
    "content",
    [
        "symbol,date,split\nX,2000-07-31,3:1\nX,2001-02-26,1:10\n",
        "Ticker,Ex-Date,Split Ratio\nX,2001-02-26,1-for-10\nX,2000-07-29,3 for 1\nY,2000-01-05,2\n",
        "symbol;date;split;dividend\nX;31.07.2000;3;\nX;26.02.2001;0,1;\nX;26.02.2001;0,1;\n",
        "symbol,date,split,dividend\nX,36738,3\nX,36948,0.1",
        "date,symbol,split\n07/31/2000,X,3/1\n02/26/2001,X,1/10\n01/01/1990,X,2\n01/01/2030,X,2\n",
        "Date,Dividends,Stock Splits\n2000-07-31 00:00:00-04:00,0.0,3.0\n2001-02-26 00:00:00-05:00,0.0,0.1\n",
    ],
)
def test_splits_as_people_write_them(desk, content):
    assert_true(desk.load({"X": raw_prices(dividends={}).iloc[:, :5]}, **actions(desk, content, "X.csv")))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("X,2000-07-31,#REF!,", "line 2: '#REF!' is an error"),
        ("X,2000-07-31,3,#DIV/0!", "line 2: '#DIV/0!' is an error"),
        ("X,2000-07-31,-3,", "line 2: '-3' is no split"),
        ("X,2000-07-31,3,2%", "line 2: '2%' is no dividend"),
        ("X,2000-07-31,3,\nX,,2,", "line 3: the row has no date"),
        ("X,2000-07-31,3,\nX,2000-07-31,2,", "line 3: X has another split"),
        ("X,2000-07-28,3,", "Check the ratio, and that the date"),
        ("X,2000-07-31,1:3,", "Check the ratio"),
        ("X,2000-03-01,,500", "in the units of the prices"),
        ("x,2000-07-31,3,", "no symbol 'x'.*Did you mean 'X'"),
    ],
)
def test_a_wrong_row_is_refused(desk, rows, message):
    with pytest.raises(DataError, match=message):
        desk.load({"X": BARE}, **actions(desk, f"symbol,date,split,dividend\n{rows}\n"))


def test_a_workbook_of_splits(desk):
    rows = pd.DataFrame({"symbol": "X", "date": TRUE.index[list(SPLITS)], "split": list(SPLITS.values())})
    rows.to_excel(desk.folder / "splits.xlsx", index=False)
    raw = raw_prices(dividends={}).iloc[:, :5]
    assert_true(desk.load({"X": raw}, corporate_actions=desk.folder / "splits.xlsx"))


def test_nothing_is_adjusted_twice(desk):
    with pytest.raises(DataError, match="count twice"):
        desk.load({"X": BARE.assign(adj_close=TRUE.close)}, **actions(desk))
    with pytest.raises(DataError, match='"split_adjusted"'):
        desk.load({"X": TRUE}, **actions(desk))
    only_dividends = raw_prices(splits={}).iloc[:, :5]
    assert_true(desk.load({"X": only_dividends}, prices="split_adjusted", **actions(desk)))


def test_intraday_bars_are_adjusted_from_the_session_s_first(desk):
    true = intraday_bars(20)
    raw = true.copy()
    raw.loc["2015-01-20":, PRICES] /= 4
    assert_true(desk.load({"X": raw}, **actions(desk, "symbol,date,split\nX,2015-01-20,4\n")), true)


def test_a_later_split_or_dividend_changes_no_earlier_bar(desk):
    for frame, settings in (
        (BARE, actions(desk)),
        (BARE.assign(adj_factor=FACTOR), {}),
        (RAW, {"prices": "raw"}),
    ):
        whole = desk.load({"X": frame}, **settings)
        for count in (30, 51, 52, 121, 150, 151, 152, 300, 301):
            assert_same(desk.load({"X": frame[:count]}, **settings), whole.take(slice(count)))


def test_a_new_row_is_read_and_makes_no_new_specification(desk, tmp_path):
    summaries = []
    for count in (290, 400):
        desk.write("X.csv", BARE[:count])
        rows = RAW.iloc[[row for row in sorted({*SPLITS, *DIVIDENDS}) if row < count], 5:].assign(symbol="X")
        study = small_study(data={"path": str(desk.folder), **actions(desk, rows)})
        summaries.append(wfo_dist.run(study, store=tmp_path / "ledger", ray="off").summary)
    for key in ("specification", "specifications", "trials"):
        assert summaries[0][key] == summaries[1][key]
    true = wfo_dist.run(small_study(), {"X": TRUE}, tmp_path / "other", ray="off").summary
    assert summaries[1]["oos"]["total_return"] == pytest.approx(true["oos"]["total_return"])
    assert (
        desk.load(**actions(desk, rows[:0].to_csv() + "2000-03-13,1,0.8,X\n")).columns["close"][-1]
        != TRUE.close.iloc[-1]
    )
    assert_true(desk.load(**actions(desk)))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("adj_factor", FACTOR),
        ("adj_factor", 87.3 * FACTOR),
        ("adj_factor", FACTOR.mask(np.arange(400) % 7 == 0)),
        ("S_DQ_ADJFACTOR", FACTOR),
        ("Adjustment Factor", FACTOR / FACTOR.iloc[-1]),
        ("复权因子", FACTOR),
        ("ajexdi", FACTOR.iloc[-1] / FACTOR),
        ("CFACPR", FACTOR.iloc[-1] / FACTOR),
        ("AdjustmentFactor", (FACTOR.shift() / FACTOR).fillna(1).round(12)),
    ],
)
def test_a_factor_is_applied_whichever_way_its_vendor_counts(desk, name, values):
    instrument = desk.read(BARE.assign(**{name: values}))
    assert_true(instrument)
    assert name not in instrument.columns


def test_a_factor_under_any_name_and_for_dividends_alone(desk):
    raw = raw_prices(splits={}).iloc[:, :5]
    for values in (TRUE.close / raw.close, raw.close / TRUE.close):
        assert_true(desk.load(raw.assign(k=values), columns={"adj_factor": "k"}))
    renamed = BARE.assign(adj_factor=FACTOR).rename(columns={"close": "fixing"})
    assert_true(desk.load(renamed, columns={"close": "fixing"}))


def test_a_factor_that_the_prices_do_not_bear_out_is_refused(desk):
    with pytest.raises(DataError, match="they may include it"):
        desk.load(TRUE.assign(adj_factor=FACTOR))
    assert_true(desk.load(TRUE.assign(adj_factor=FACTOR), prices="adjusted"))
    with pytest.raises(DataError, match="call it adj_factor"):
        desk.load(BARE.assign(factor=FACTOR.round(9)))
    assert "factor" in desk.load(TRUE.assign(factor=TRUE.volume)).columns


@pytest.mark.parametrize(
    "names",
    [("splitFactor", "divCash"), ("Split Ratio", "Ex-Dividend"), ("split_coefficient", "dividend_amount")],
)
def test_columns_of_splits_and_dividends_apply_only_to_raw_prices(desk, names):
    given = dict(zip(names, (RAW.split, RAW.dividend), strict=True))
    assert_true(desk.read(BARE.assign(**given)))
    assert_true(desk.read(BARE.assign(**given, adj_close=TRUE.close)))
    with pytest.raises(DataError, match="may or may not include"):
        desk.read(TRUE.assign(**given))
    assert_true(desk.read(TRUE.assign(**given), prices="adjusted"))


def test_yfinance_s_prices_are_adjusted_already_unless_they_jump(desk):
    given = {"Dividends": RAW.dividend, "Stock Splits": RAW.split.replace(1, 0)}
    assert_true(desk.read(TRUE.assign(**given)))
    assert_true(desk.read(raw_prices(dividends={}).iloc[:, :5].assign(**given | {"Dividends": 0.0})))
    with pytest.raises(DataError, match='prices = "raw"'):
        desk.read(BARE.assign(**given))
    assert_true(desk.read(BARE.assign(**given), prices="raw"))


def test_a_yearly_dividend_rate_is_only_a_column(desk):
    assert_true(desk.load(TRUE.assign(dividend=np.repeat([2.0, 2.5], 200))))


def test_naming_the_adjusted_close_scales_the_whole_bar(desk):
    assert_true(desk.read(BARE.assign(**{"Adj Close": TRUE.close}), columns={"close": "Adj Close"}))


def test_roll_gaps_that_the_prices_do_not_have_are_refused(desk):
    gaps = pd.Series(np.where(np.arange(400) % 20 == 19, 4.0, 0.0), TRUE.index)
    stitched = TRUE[PRICES].add(gaps.cumsum(), axis=0)
    assert desk.load(stitched.assign(gap=gaps), roll_column="gap").columns["roll_gap"].sum() == 80
    with pytest.raises(DataError, match="back-adjusted already"):
        desk.load(TRUE.assign(gap=gaps), roll_column="gap")
    with pytest.raises(DataError, match="opposite sign"):
        desk.load(stitched.assign(gap=-gaps), roll_column="gap")


def test_raw_apple_and_aig_lose_their_splits_and_keep_their_crashes(desk, market_data):
    splits = {
        "AAPL": {"2000-06-21": "2", "2005-02-28": "2", "2014-06-09": "7", "2020-08-31": "4"},
        "AIG": {"1998-08-03": "3:2", "1999-08-02": "5:4", "2000-07-31": "3:2", "2009-07-01": "1:20"},
    }
    rows = "".join(f"{symbol},{day},{ratio}\n" for symbol in splits for day, ratio in splits[symbol].items())
    dataset = desk.dataset(
        path=str(market_data / "unadjusted"),
        symbols=list(splits),
        **actions(desk, f"symbol,date,split\n{rows}"),
    )
    moves = {}
    for symbol, entry in dataset.entries.items():
        bars = entry.load(desk.store)
        moves[symbol] = pd.Series(bars.columns["close"], bars.time).pct_change()
        assert moves[symbol][pd.to_datetime(list(splits[symbol]))].abs().max() < 0.21  # AIG did fall by 20%.
        assert not [
            price for price in dataset.bad_prices[symbol] if price.certain and "close" in price.columns
        ]
    assert moves["AAPL"]["2000-09-29"] == pytest.approx(-0.516, abs=0.001)


def test_dividends_are_added_where_the_vendor_s_factor_has_only_splits(desk):
    raw = raw_prices(dividends={row: paid for row, paid in DIVIDENDS.items() if row not in SPLITS})
    divisor = raw.split.prod() / raw.split.cumprod()
    crsp = raw.iloc[:, :4].set_axis(["OPENPRC", "ASKHI", "BIDLO", "PRC"], axis=1)
    instrument = desk.read(crsp.assign(CFACPR=divisor, DIVAMT=raw.dividend.replace(0, np.nan)))
    assert_true(instrument, TRUE / divisor.iloc[0])
    assert_true(desk.read(raw.iloc[:, :4].assign(ajexdi=divisor, div=raw.dividend)))
    assert_true(desk.read(BARE.assign(adj_factor=FACTOR, dividend=RAW.dividend)))


def test_a_file_that_names_none_of_the_symbols_is_refused(desk):
    desk.write("X.csv", BARE), desk.write("Y.csv", TRUE)
    assert_true(desk.load(symbols=["Y"], **actions(desk)))
    with pytest.raises(DataError, match="no symbol 'actions'"):
        desk.load(symbols=["X"], **actions(desk, "date,dividend\n2000-03-13,0.8\n"))


def own_columns(names=("splitFactor", "divCash")):
    return RAW.rename(columns=dict(zip(("split", "dividend"), names, strict=True)))


@pytest.mark.parametrize("names", [("split", "dividend"), ("splitFactor", "divCash")])
@pytest.mark.parametrize("how", ["empty", "untraded"])
def test_a_row_that_is_left_out_hands_on_its_split_and_dividend(desk, names, how):
    frame, rows = own_columns(names), [50, 150, 300]
    for row in rows:
        frame.iloc[row, :5] = np.nan if how == "empty" else [*[RAW.close.iloc[row - 1]] * 4, 0]
    assert_true(desk.read(frame), TRUE.drop(TRUE.index[rows]))


def test_a_row_that_is_left_out_hands_on_its_own_factor_but_no_running_one(desk):
    for values in ((FACTOR.shift() / FACTOR).fillna(1).round(12), FACTOR):
        frame = BARE.assign(AdjustmentFactor=values)
        frame.iloc[[50, 119, 150], :5] = np.nan
        assert_true(desk.read(frame), TRUE.drop(TRUE.index[[50, 119, 150]]))


def test_a_dividend_that_was_filled_forward_is_paid_once(desk):
    frame = own_columns()
    frame.iloc[51] = frame.iloc[50]
    assert_true(desk.read(frame, filled_forward=True), TRUE.drop(TRUE.index[51]))


@pytest.mark.parametrize("hours", [0, 9.5])
def test_a_dividend_on_a_row_of_its_own_joins_that_date_s_bar(desk, hours):
    paid = RAW[RAW.dividend > 0][["dividend"]]
    paid.index += pd.Timedelta(hours=hours)
    assert_true(desk.read(pd.concat([RAW.assign(dividend=0.0), paid])))


@pytest.mark.parametrize("rows", [[0], [0, 11], [31], range(32)], ids=str)
def test_a_dividend_outside_regular_hours_is_paid_once(desk, rows):
    true = market(pd.bdate_range("2023-03-20", periods=10), 4, 16)[0]
    raw = true.assign(dividend=0.0)
    raw.iloc[160:, :4] *= 1 - 15 / true.close.iloc[151]
    raw.iloc[[160 + row for row in rows], 5] = 15.0
    instrument = desk.read(raw, prices="raw", calendar="XNYS", regular_hours=True)
    assert_true(instrument, true.between_time("09:30", "15:30"))


@pytest.mark.parametrize(("row", "slip"), [(49, 0.1), (49, 0.001), (119, 10), (149, 10), (249, 0.01)])
def test_a_dropped_close_sizes_no_dividend(desk, row, slip):
    frame = BARE.copy()
    frame.iloc[row, 3] *= slip
    instrument = desk.load({"X": frame}, **actions(desk), prices="raw", bad_prices="drop")
    np.testing.assert_allclose(instrument.columns["close"], TRUE.close.drop(TRUE.index[row]), rtol=5e-4)


def weekly(frame, dated_by):
    how = {"open": "first", "high": "max", "low": "min", "volume": "sum", "dividend": "sum", "split": "prod"}
    weeks = frame.resample("W-FRI").agg({name: how.get(name, "last") for name in frame})
    return weeks.set_axis(weeks.index - pd.Timedelta(days=4 * (dated_by == "Monday")))


@pytest.mark.parametrize("dated_by", ["Monday", "Friday"])
@pytest.mark.parametrize("event", [({152: 2.0}, {}), ({}, {152: 2.0})], ids=["split", "dividend"])
def test_an_ex_date_inside_a_weekly_bar_is_refused(desk, dated_by, event):
    raw = raw_prices(*event)
    bare, listed = raw.iloc[:, :5], actions(desk, raw.iloc[[152], 5:].assign(symbol="X"))
    for frame, settings in [(bare, listed), (raw, {})][: 1 if event[0] else 2]:
        with pytest.raises(DataError, match="daily bars with resample"):
            desk.load({"X": weekly(frame, dated_by)}, prices="raw", **settings)
    assert_true(desk.load({"X": bare}, resample="1w", **listed), weekly(TRUE, dated_by))


@pytest.mark.parametrize("dated_by", ["Monday", "Friday"])
@pytest.mark.parametrize("column", ["adj_close", "split"])
def test_a_weekly_open_from_before_a_split_takes_the_earlier_factor(desk, dated_by, column):
    frame = raw_prices({152: 2.0}, {}).assign(adj_close=TRUE.close)
    found = desk.load(weekly(frame[[*frame.columns[:5], column]], dated_by), prices="raw").columns
    np.testing.assert_allclose(found["open"], weekly(TRUE, "Friday").open)
    assert np.flatnonzero(np.isnan(found["high"])).tolist() == [152 // 5]


def test_a_dividend_on_a_row_of_its_own_is_not_added_to_a_weekly_adjusted_close(desk):
    raw = raw_prices({}, {152: 2.0})
    weeks = weekly(raw[["close"]].assign(adj_close=TRUE.close), "Monday")
    frame = weeks.join(raw.dividend.iloc[[152]], how="outer").rename_axis("date")
    np.testing.assert_allclose(desk.load(frame).columns["close"], weeks.adj_close)


@pytest.mark.parametrize("dated_by", ["Monday", "Friday"])
def test_an_ex_date_that_opens_a_week_is_applied(desk, dated_by):
    raw = raw_prices(dividends={50: 0.8})
    listed = actions(desk, raw.iloc[[50, 150, 300], 5:].assign(symbol="X"))
    assert_true(desk.load({"X": weekly(raw.iloc[:, :5], dated_by)}, **listed), weekly(TRUE, dated_by))


def test_weekly_closes_take_any_ex_date_if_their_dates_end_the_weeks(desk):
    raw = raw_prices({152: 2.0}, {})
    listed = actions(desk, raw.iloc[[152], 5:].assign(symbol="X"))
    closes = desk.load({"X": weekly(raw[["close"]], "Friday")}, **listed).columns["close"]
    np.testing.assert_allclose(closes, weekly(TRUE, "Friday").close)
    with pytest.raises(DataError, match="daily bars with resample"):
        desk.load({"X": weekly(raw[["close"]], "Monday")}, **listed)
    on_sundays = desk.load({"X": raw[["close"]].resample("W").last()}, week_ends="sun", **listed)
    np.testing.assert_array_equal(on_sundays.columns["close"], closes)


def download(start, stop, name="Adj Close"):
    """As a vendor gives these rows on the last of their days."""
    raw = raw_prices(splits={}).iloc[start:stop, :5]
    factor = TRUE.close[start:stop] / raw.close
    factor /= factor.iloc[-1]
    return raw.assign(symbol="X", **{name: factor * (raw.close if name == "Adj Close" else 1)})


@pytest.mark.parametrize("name", ["Adj Close", "adj_factor"])
def test_downloads_that_were_adjusted_on_different_days_are_refused(desk, name):
    desk.write("a.csv", download(0, 100, name)), desk.write("b.csv", download(100, 400, name))
    with pytest.raises(DataError, match=r"on 2000-05-22.*separate downloads"):
        desk.load()


def test_a_download_that_is_pasted_below_another_is_refused(desk):
    with pytest.raises(DataError, match="separate downloads"):
        desk.read(pd.concat([download(0, 100), download(100, 400)]))


@pytest.mark.parametrize("cheaper", [1, 100])
def test_one_download_may_be_cut_into_files_anywhere(desk, cheaper):
    frame = BARE.assign(adj_close=TRUE.close)
    frame = (frame / cheaper).round(2).assign(symbol="X")
    whole = desk.load(frame)
    for start in range(0, 400, 10):  # Each split and dividend begins a file.
        desk.write(f"{start}.csv", frame[start : start + 10])
    assert_same(desk.load(), whole)


@pytest.mark.parametrize("lacking", ["Adj Close", "close"])
def test_a_later_file_that_lacks_one_of_the_closes_is_refused(desk, lacking):
    whole = download(0, 400)
    desk.write("a.csv", whole[:300]), desk.write("b.csv", whole[300:].drop(columns=lacking))
    with pytest.raises(DataError, match="from 2001-02-26 have only one of"):
        desk.load()


@pytest.mark.parametrize("name", ["cash_amount", "DPS", "Dividende", "distribution", "dividend_usd"])
def test_other_names_for_dividends(desk, name):
    rows = RAW.iloc[sorted({*SPLITS, *DIVIDENDS}), 5:].assign(symbol="X")
    assert_true(desk.load({"X": BARE}, **actions(desk, rows.rename(columns={"dividend": name}))))


@pytest.mark.parametrize("kind", ["split", "dividend"])
def test_events_under_an_unknown_name_are_refused(desk, kind):
    rows = RAW.iloc[sorted({*SPLITS, *DIVIDENDS}), 5:].assign(symbol="X")
    with pytest.raises(DataError, match=f"a number under 'amount'.*call it {kind}"):
        desk.load({"X": BARE}, **actions(desk, rows.rename(columns={kind: "amount"})))
    others = rows.drop(columns=kind).assign(id=range(7, 12))
    desk.load({"X": BARE}, **actions(desk, others))


@pytest.mark.parametrize("kind", ["split", "dividend"])
@pytest.mark.parametrize("prices", [None, "raw"])
def test_the_bars_own_column_gives_the_kind_of_event_that_the_file_lacks(desk, kind, prices):
    listed = actions(desk, RAW[[kind]].assign(symbol="X"))
    assert_true(desk.load({"X": RAW.drop(columns=kind)}, prices=prices, **listed))
    assert_true(desk.load({"X": RAW}, prices=prices, **listed))
    assert_true(desk.load({"X": RAW}, prices=prices, **actions(desk)))


def test_a_file_that_lacks_an_event_of_the_bars_own_column_is_refused(desk):
    with pytest.raises(DataError, match="'dividend' has an event on 2000-03-13"):
        desk.load({"X": RAW}, **actions(desk, RAW.iloc[100:, 5:].assign(symbol="X")))
    as_many = RAW.iloc[:, 5:].assign(symbol="X", dividend=RAW.dividend.shift(20))
    with pytest.raises(DataError, match="'dividend' has an event on 2000-03-13"):
        desk.load({"X": RAW}, **actions(desk, as_many))
    frame = BARE.assign(adj_factor=FACTOR)
    with pytest.raises(DataError, match="'adj_factor' has an event on 2000-03-13"):
        desk.load({"X": frame}, **actions(desk, RAW[["split"]].assign(symbol="X")))
    assert_true(desk.load({"X": frame}, **actions(desk)))


def test_yfinance_s_dividends_are_not_added_again(desk):
    given = {"Dividends": RAW.dividend, "Stock Splits": 0.0}
    listed = actions(desk, RAW[["dividend"]].assign(symbol="X"))
    with pytest.raises(DataError, match="count twice"):
        desk.load({"X": TRUE.assign(**given)}, **listed)
    raw = raw_prices(splits={}).iloc[:, :5]
    assert_true(desk.load({"X": raw.assign(**given)}, prices="split_adjusted", **listed))


@pytest.mark.parametrize("closes", [(0, 0), (np.nan, np.nan), (np.nan, 90)], ids=str)
def test_a_long_halt_is_not_taken_for_a_missing_column(desk, closes):
    frame = BARE.assign(adj_close=TRUE.close)
    frame.loc[TRUE.index[200:220], ["close", "adj_close"]] = closes
    assert_true(desk.read(frame), TRUE.drop(TRUE.index[200:220]))
