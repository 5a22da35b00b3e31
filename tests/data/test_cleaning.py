"""Rows that are given twice, or on two clocks."""

import pandas as pd
import pytest

from tests.data.files import assert_holds, daily, market
from wfo_dist.errors import DataError

DAILY = daily(400).assign(symbol="X")


def at_the_close(frame):
    return frame.set_axis(frame.index + pd.Timedelta(hours=16))


@pytest.mark.parametrize("since", [0, 300])
def test_a_date_under_two_stamps_is_one_bar(desk, since):
    desk.write("a.csv", DAILY)
    later = at_the_close(DAILY[since:])
    desk.write("b.csv", later)
    assert_holds(desk.load(), DAILY)
    assert [suspect.kind for suspect in desk.dataset().suspects] == ["repeated"]
    desk.write("b.csv", later.assign(close=later.close + 1))
    with pytest.raises(DataError, match=rf"b.csv, line 2: .* appears again .*a.csv, line {since + 2} has"):
        desk.load()


def test_a_date_under_two_stamps_in_one_file(desk):
    again = at_the_close(DAILY[-1:])
    assert_holds(desk.read(pd.concat([DAILY, again])), DAILY)
    with pytest.raises(DataError, match=r"line 402: .* appears again .*line 401 has"):
        desk.read(pd.concat([DAILY, again.assign(close=1500.0)]))


def test_a_date_at_two_midnights_is_one_bar(desk):
    desk.write("a.csv", DAILY[:350].tz_localize("America/New_York"))
    desk.write("b.csv", DAILY[300:].tz_localize("UTC"))
    assert_holds(desk.load(), DAILY)


def test_files_on_two_clocks_need_the_market_s_zone(desk):
    frame, sessions = market(pd.bdate_range("2023-02-20", periods=30), 9.5, 6.5)
    frame["symbol"] = "X"
    desk.write("a.csv", frame[:195])
    desk.write("b.csv", frame[195:])  # The clocks change between the files.
    assert_holds(desk.load(), frame)
    desk.write("b.csv", frame[195:].tz_convert("Asia/Tokyo"))
    with pytest.raises(DataError, match=r"b.csv, line 2: .*UTC-5 to UTC\+9.*Set timezone"):
        desk.load()
    instrument = desk.load(timezone="America/New_York")
    assert_holds(instrument, frame)
    assert (instrument.session == sessions).all()
