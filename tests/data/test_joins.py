"""Outside series, legs, universes and files of dates."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from tests.data.files import assert_holds, daily, market
from wfo_dist.data.dataset import read_dates
from wfo_dist.errors import DataError

COUNTS = pd.DataFrame(
    {"count": np.arange(40.0)}, pd.date_range("2021-01-06", periods=40, freq="2D", name="date")
)


@pytest.mark.parametrize("lag", ["0d", "1d", "18h", "1w"])
def test_a_series_is_joined_as_pandas_does_as_of_its_publication(desk, lag):
    desk.write("A.csv", daily())
    series = {"news": {"path": desk.write("news.csv", COUNTS[::-1]), "lag": lag}}
    expected = (
        COUNTS["count"].shift(freq=pd.Timedelta(lag.replace("d", "D").replace("w", "W"))).asof(daily().index)
    )
    np.testing.assert_array_equal(desk.load(series=series).columns["news"], expected)


def test_a_day_s_figure_is_not_seen_during_that_day(desk):
    frame, sessions = market(daily(10).index, 9.5, 6.5)
    news = desk.load(frame, series={"news": {"path": desk.write("news.csv", COUNTS), "lag": "0d"}}).columns[
        "news"
    ]
    np.testing.assert_array_equal(
        news, COUNTS["count"].asof(pd.DatetimeIndex(sessions - np.timedelta64(1, "D")))
    )


def test_timed_series_meet_bars_by_the_instant(desk):
    frame, _ = market(daily(10).index, 9.5, 6.5)
    series = {
        "index": {
            "path": desk.write("index.csv", frame.tz_convert("Asia/Tokyo")),
            "lag": "30m",
            "column": "High",
        }
    }
    np.testing.assert_array_equal(desk.load(frame, series=series).columns["index"][1:], frame.high[:-1])


def test_series_by_symbol_and_their_fingerprints(desk):
    for symbol in "AB":
        desk.write(f"{symbol}.csv", daily())
    series = {"news": {"path": desk.write("news.csv", COUNTS.assign(ticker="A")), "lag": "1d"}}
    before = desk.dataset(series=series).entries
    assert np.isnan(before["B"].load(desk.store).columns["news"]).all()
    desk.write("news.csv", COUNTS.replace(10.0, -1.0).assign(ticker="A"))  # Dated 26 January.
    after = desk.dataset(series=series).entries
    same = [before["A"].fingerprint(day) == after["A"].fingerprint(day) for day in after["A"].sessions]
    assert after["A"].sessions[same.index(False)] == np.datetime64("2021-01-27")
    assert before["B"].fingerprint() == after["B"].fingerprint()
    desk.write("news.csv", COUNTS.assign(other=1))
    with pytest.raises(DataError, match=r"series\.news\.column must say which"):
        desk.dataset(series=series)


def test_legs_share_their_times(desk):
    a, b = daily(seed=1), daily(seed=2).assign(roll=1.0)
    desk.write("A.csv", a.drop(a.index[10]))
    desk.write("B.csv", b[5:])
    desk.write("BROKEN.csv", "")
    (entry,) = desk.dataset(legs={"pair": ["A", "B"]}, roll_column="roll").entries.values()
    pair = entry.load(desk.store)
    assert (entry.symbol, entry.legs, entry.bars, entry.columns) == ("pair", ("A", "B"), 54, tuple(a))
    for instrument, frame in ((pair, a), (pair.legs[0], a), (pair.legs[1], b)):
        assert_holds(instrument, frame[5:].drop(a.index[10]))
        np.testing.assert_array_equal(instrument.fill_open, instrument.columns["open"])
    assert pair.legs[1].columns["roll_gap"][4:7].tolist() == [1, 2, 1]


def spans(entry):
    return [(str(first), str(last)) for first, last in entry.membership]


def test_a_universe(desk):
    for symbol in ("A", "NA", "OUT"):
        desk.write(f"{symbol}.csv", daily())
    universe = desk.write(
        "members.csv",
        "Ticker;Start Date;End Date;Delisting return\n"
        "A;04/01/2021;15/01/2021;\nA;01/02/2021;01/03/2021;-30%\nNA;05/01/2021;;\nGONE;04/01/2021;present;\n",
    )
    dataset = desk.dataset(universe=universe)
    assert list(dataset.entries) == ["A", "NA"]
    assert spans(dataset.entries["A"]) == [("2021-01-04", "2021-01-15"), ("2021-02-01", "2021-03-01")]
    assert spans(dataset.entries["NA"]) == [("2021-01-05", "9999-12-31")]
    assert [entry.delisting_return for entry in dataset.entries.values()] == [-0.3, None]
    assert [(suspect.symbol, suspect.kind) for suspect in dataset.suspects] == [("GONE", "no_bars")]
    held_back = desk.dataset(universe=universe, before=date(2021, 2, 15)).entries["A"]
    assert (spans(held_back)[1], held_back.delisting_return) == (("2021-02-01", "9999-12-31"), None)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("A,2021-03-01,2021-02-01,", "ends before it starts"),
        ("A,2021-01-04,2021-02-01,-30", "no delisting return"),
        ("A,2021-01-04,soon,", "'soon' is no date"),
        ("A,2021-01-04,,-0.3", "no end"),
    ],
)
def test_a_faulty_universe(desk, row, message):
    desk.write("A.csv", daily())
    with pytest.raises(DataError, match=f"line 2: .*{message}"):
        desk.dataset(universe=desk.write("members.csv", f"symbol,start,end,delisting_return\n{row}\n"))


def test_a_universe_whose_first_rows_have_no_dates(desk):
    for symbol in "AB":
        desk.write(f"{symbol}.csv", daily())
    entries = desk.dataset(universe=desk.write("u.csv", "symbol,start,end\nA,,\nB,2021-02-01,\n")).entries
    assert [spans(entry)[0][0] for entry in entries.values()] == ["0001-01-01", "2021-02-01"]


def test_files_of_dates(desk):
    def read(text):
        return {
            symbol: days.astype(str).tolist()
            for symbol, days in read_dates(desk.write("e.csv", text)).items()
        }

    expected = ["2021-01-14", "2021-04-20"]
    assert read("symbol,date,eps\nNA,4/20/2021,1\nB,1/14/2021,2\nNA,1/14/2021,\n") == {
        "NA": expected,
        "B": expected[:1],
    }
    assert (
        read("date\n2021-04-20 16:05\n2021-01-14 08:00\n")
        == read("2021-01-14\n2021-04-20")
        == {None: expected}
    )
