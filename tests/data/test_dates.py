"""A row's date is its market's date, and a week or month is one session, however the rows are stamped."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.data.files import assert_same, bars_at, daily, market
from wfo_dist.data.clocks import instants, wall_clock
from wfo_dist.data.dated import read_dates
from wfo_dist.errors import DataError

ZONES = [
    "Europe/London",
    "Europe/Berlin",
    "Asia/Tokyo",
    "Asia/Kolkata",
    "Australia/Sydney",
    "Pacific/Auckland",
]
ZONES += ["America/New_York", "America/Los_Angeles"]
STARTS = ["2016-01-04", "2016-07-05", "2016-10-25"]


def held_in(frame, zone, clock, hour=0):
    """Stamped at that hour of the market's day, and shown on another clock."""
    moved = frame.shift(freq=pd.Timedelta(hours=hour)).tz_localize(zone).tz_convert(clock or "UTC")
    return moved if clock else moved.tz_localize(None)


def dates(frame):
    return frame.index.to_numpy("M8[D]")


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Australia/Lord_Howe", "Asia/Tokyo"])
def test_clocks_agree_with_pandas(zone):
    times = pd.date_range("1965-01-01", "2045-01-01", freq="197min", tz="UTC", unit="us")
    wall = times.tz_convert(zone).tz_localize(None).asi8
    np.testing.assert_array_equal(wall_clock(times.asi8, zone), wall)
    times = pd.date_range("2021-01-01", "2022-01-01", freq="10min", tz="UTC", unit="us")
    np.testing.assert_array_equal(instants(times.tz_convert(zone).tz_localize(None).asi8, zone), times.asi8)


def test_zones_need_no_files_of_the_system(desk, tmp_path):
    frame, _ = market(daily(5).index, 9.5, 6.5, "US/Eastern")
    path, out = desk.write("X.parquet", frame.to_parquet()), tmp_path / "read.csv"
    script = "import zoneinfo; zoneinfo.reset_tzpath([]); from wfo_dist.cli import app; app()"
    options = ["--set", "timezone=US/Pacific", "--out", out, "--store", tmp_path / "own"]
    shown = subprocess.run(
        [sys.executable, "-c", script, "data", path, *options], capture_output=True, text=True
    )
    assert "2021-01-04 06:30" in shown.stdout, shown.stderr
    read = pd.read_csv(out, parse_dates=["time"])
    assert (list(read.time), list(read.close)) == (list(frame.index), list(frame.close))


@pytest.mark.parametrize("clock", ["UTC", None, "America/New_York"])
@pytest.mark.parametrize("zone", ZONES)
def test_local_midnights_on_another_clock(desk, zone, clock):
    if zone == "Asia/Tokyo":  # 15:00 UTC from Sunday to Thursday is also an afternoon in Riyadh.
        held = held_in(daily(), zone, clock)
        with pytest.raises(DataError, match="Set timezone to the market's"):
            desk.load(held)
        read = desk.load(held, timezone=zone, file_timezone="UTC")
        return np.testing.assert_array_equal(read.session, dates(daily()))
    for start in STARTS:
        frame = daily(400, start=start)
        whole = desk.load(held_in(frame, zone, clock))
        np.testing.assert_array_equal(whole.session, dates(frame))
        np.testing.assert_array_equal(whole.time.astype("M8[D]"), dates(frame))
        assert_same(desk.load(held_in(frame, zone, clock)[:220]), whole.take(slice(220)))
        np.testing.assert_array_equal(
            desk.load(held_in(frame, zone, "UTC"), timezone=zone).session, dates(frame)
        )


@pytest.mark.parametrize("hour", [17, 18, 19])
def test_closes_from_sunday_to_thursday_at_an_asian_midnight_ask_for_the_zone(desk, hour):
    frame = bars_at(pd.bdate_range("2018-03-04", periods=600, freq="C", weekmask="Sun Mon Tue Wed Thu"))
    held = held_in(frame, "Asia/Riyadh", "UTC", hour)
    for rows in (30, 600):
        with pytest.raises(DataError, match="Set timezone to the market's"):
            desk.load(held[:rows])
    np.testing.assert_array_equal(desk.load(held, timezone="Asia/Riyadh").session, dates(frame))


@pytest.mark.parametrize("clock", ["UTC", "America/New_York"])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Asia/Shanghai"])
def test_a_missing_new_year_s_day_shows_that_stamps_are_asian_midnights(desk, zone, clock):
    frame = daily(600, start="2018-03-05").drop(pd.to_datetime(["2019-01-01", "2020-01-01"]))
    np.testing.assert_array_equal(desk.load(held_in(frame, zone, clock)).session, dates(frame))


@pytest.mark.parametrize(
    ("zone", "hour", "clock"),
    [
        ("Australia/Sydney", 10, "UTC"),
        ("Pacific/Auckland", 10, "UTC"),
        ("America/New_York", -7, "UTC"),
        ("America/New_York", -7, "America/New_York"),
        ("America/New_York", 16, "UTC"),
        ("America/New_York", 16, "Asia/Tokyo"),
        ("America/New_York", 17, "Europe/Berlin"),
        ("Europe/London", 16.5, None),
    ],
)
def test_opens_and_closes_on_another_clock(desk, zone, hour, clock):
    for start in STARTS:
        frame = daily(400, start=start)
        np.testing.assert_array_equal(desk.load(held_in(frame, zone, clock, hour)).session, dates(frame))


@pytest.mark.parametrize("rhythm", ["D", "W-MON", "W-FRI", "MS", "ME", "BME", "QS"])
@pytest.mark.parametrize("zone", ZONES)
def test_other_rhythms_are_right_or_ask_for_the_zone(desk, zone, rhythm):
    frame = bars_at(pd.date_range("2009-06-01", periods=400 if rhythm == "D" else 60, freq=rhythm))
    held = held_in(frame, zone, "UTC")
    if zone.startswith("Asia") and rhythm != "W-MON":  # No change of the clocks gives the zone away.
        with pytest.raises(DataError, match="Set timezone to the market's"):
            desk.load(held)
    else:
        np.testing.assert_array_equal(desk.load(held).session, dates(frame))
    np.testing.assert_array_equal(desk.load(held, timezone=zone).session, dates(frame))


@pytest.mark.parametrize("clock", ["UTC", "local", None])
@pytest.mark.parametrize(
    ("zone", "hour"),
    [
        *(("Asia/Riyadh", hour) for hour in (15, 16)),
        *(("Asia/Jerusalem", hour) for hour in (16.5, 17.25, 17.5)),
        ("Africa/Cairo", 14.5),
        ("Asia/Qatar", 13.25),
    ],
)
def test_closes_from_sunday_to_thursday_are_right_or_ask_for_the_zone(desk, zone, hour, clock):
    frame = bars_at(pd.bdate_range("2021-01-03", periods=300, freq="C", weekmask="Sun Mon Tue Wed Thu"))
    held = (
        held_in(frame, zone, zone, hour).tz_localize(None)
        if clock == "local"
        else held_in(frame, zone, clock, hour)
    )
    try:
        np.testing.assert_array_equal(desk.load(held).session, dates(frame))
    except DataError as error:
        assert "Set timezone to the market's" in str(error)
    written_in = {} if clock else {"file_timezone": "UTC"}
    np.testing.assert_array_equal(desk.load(held, timezone=zone, **written_in).session, dates(frame))


def test_dates_that_are_right_as_written(desk):
    gulf = bars_at(pd.bdate_range("2021-01-03", periods=60, freq="C", weekmask="Sun Mon Tue Wed Thu"))
    closes = held_in(gulf, "Asia/Riyadh", "Asia/Riyadh", 15)
    np.testing.assert_array_equal(desk.load(closes).session, dates(gulf))
    np.testing.assert_array_equal(desk.load(closes.tz_convert("UTC"), calendar="XSAU").session, dates(gulf))
    coins = bars_at(pd.date_range("2021-01-01", periods=200))
    for held in (held_in(coins, "UTC", "America/New_York"), held_in(coins, "UTC", "UTC", 23.9999)):
        np.testing.assert_array_equal(desk.load(held).session, dates(coins))
    frame = daily()
    for later in (frame[30:].shift(freq="23h"), frame[30:].shift(freq="-9h"), frame[-1:].shift(freq="21h")):
        joined = pd.concat([frame[: -len(later)], later])
        np.testing.assert_array_equal(desk.load(joined).session, dates(frame))


def test_rows_added_across_a_change_of_the_clocks(desk):
    frame = daily(330, start="2015-01-05")
    for count in (315, 325, 330):
        np.testing.assert_array_equal(
            desk.read(held_in(frame, "Europe/London", "UTC")[:count]).session, dates(frame)[:count]
        )


@pytest.mark.parametrize("zone", ZONES)
def test_side_files_take_their_market_s_dates(desk, zone):
    frame = daily(300, start="2016-07-05")
    counts = pd.DataFrame({"x": np.arange(300.0)}, frame.index)
    hours, sessions = market(frame.index, 9.5, 6.5, step="195min")
    series = {"x": {"path": desk.write("x.csv", held_in(counts, zone, "UTC")), "lag": "0d"}}
    np.testing.assert_array_equal(desk.load(frame, series=series).columns["x"], counts.x)
    expected = counts.x.asof(pd.DatetimeIndex(sessions - np.timedelta64(1, "D")))
    np.testing.assert_array_equal(desk.load(hours, series=series).columns["x"], expected)
    events = desk.write("e.csv", held_in(counts[::23], zone, "UTC"))
    if zone == "Asia/Tokyo":
        with pytest.raises(DataError, match="timezone"):
            read_dates(events)
    named = zone if zone == "Asia/Tokyo" else None
    np.testing.assert_array_equal(read_dates(events, zone=named)[None], dates(frame)[::23])


def test_an_event_s_time_is_dated_in_the_study_s_zone(desk):
    path = desk.write("e.csv", "date\n2021-01-14T23:50Z\n2021-04-20T06:10Z\n")
    assert read_dates(path, zone="Asia/Tokyo")[None].astype(str).tolist() == ["2021-01-15", "2021-04-20"]


@pytest.mark.parametrize("night", [2, 5.5])
@pytest.mark.parametrize("first_night", [0, 20])
def test_friday_night_is_part_of_monday_s_session(desk, night, first_night):
    days = pd.bdate_range("2021-01-04", periods=40)
    day, day_sessions = market(days, 9, 6, "Asia/Shanghai")
    nights, eves = market(days[first_night:-1], 21, night, "Asia/Shanghai")
    frame = pd.concat([day, nights]).sort_index()
    expected = np.sort(np.concatenate((day_sessions, np.busday_offset(eves, 1))))
    whole = desk.load(frame, session_start="21:00")
    np.testing.assert_array_equal(whole.session, expected)
    on_saturday = frame[:"2021-02-13"]
    assert_same(desk.load(on_saturday, session_start="21:00"), whole.take(slice(len(on_saturday))))
    assert desk.dataset(on_saturday, session_start="21:00").entries["data"].unfinished


def test_a_market_that_never_closes_keeps_its_weekend(desk):
    frame = bars_at(pd.date_range("2021-01-04", periods=500, freq="h"))
    expected = (frame.index + pd.Timedelta("3h")).to_numpy("M8[D]")
    np.testing.assert_array_equal(desk.load(frame, session_start="21:00").session, expected)


def test_bars_outside_a_calendar_s_years_are_refused(desk):
    import exchange_calendars

    first = type(exchange_calendars.get_calendar("XSAU")).bound_min()
    days = pd.bdate_range(first - pd.Timedelta(days=40), periods=60, freq="C", weekmask="Sun Mon Tue Wed Thu")
    frame, _ = market(days, 10, 5, "Asia/Riyadh")
    with pytest.raises(DataError, match=f"XSAU begins on {first.date()}. Set start"):
        desk.load(frame, calendar="XSAU")
    within = desk.load(frame, calendar="XSAU", start=first.date())
    np.testing.assert_array_equal(within.session, dates(frame.tz_localize(None)[first:]))


@pytest.mark.parametrize(
    ("early", "late", "settings"),
    [
        (("2010-01-04", "W-MON"), ("2010-01-05", "W-TUE"), {}),
        (("2010-01-04", "W-MON"), ("2010-01-08", "W-FRI"), {}),
        (("2010-01-08", "W-FRI"), ("2010-01-09", "W-SAT"), {}),
        (("2010-01-03", "W-SUN"), ("2010-01-05", "W-TUE"), {"week_ends": "sat"}),
        (("2010-01-04", "W-MON"), ("2010-01-10", "W-SUN"), {"week_ends": "sun"}),
        (("2010-01-04", "2W-MON"), ("2010-01-08", "2W-FRI"), {}),
        (("2010-01-01", "BME"), ("2010-01-01", "ME"), {}),
        (("2010-01-01", "MS"), ("2010-01-01", "BME"), {}),
        (("2010-01-01", "QS"), ("2010-01-01", "QE"), {}),
        (("1950-01-01", "YS"), ("1950-01-01", "YE"), {}),
    ],
)
def test_one_period_is_one_session(desk, early, late, settings):
    a, b = (bars_at(pd.date_range(start, periods=60, freq=rhythm)) for start, rhythm in (early, late))
    entries = desk.dataset({"A": a, "B": b[10:50]}, **settings).entries
    expected = np.concatenate((dates(a)[:10], dates(b)[10:50], dates(a)[50:]))
    np.testing.assert_array_equal(entries["A"].sessions, expected)
    np.testing.assert_array_equal(entries["A"].load(desk.store).columns["close"], a.close)
    np.testing.assert_array_equal(entries["B"].sessions, expected[10:50])
    cut = desk.dataset({"A": a[:30], "B": b[10:30]}, **settings).entries["A"]
    assert cut.fingerprint() == entries["A"].fingerprint(expected[29])


def test_legs_meet_by_period(desk):
    a, b = (bars_at(pd.date_range("2010-01-01", periods=60, freq=rhythm)) for rhythm in ("BME", "ME"))
    pair = desk.load({"A": a, "B": b}, legs={"pair": ["A", "B"]})
    for leg in pair.legs:
        np.testing.assert_array_equal(leg.columns["close"], a.close)


def test_legs_stamped_at_opposite_ends_meet_by_their_start(desk):
    frame, _ = market(daily(10).index, 9.5, 6.5, step="5min")
    pair = desk.load({"A": frame, "B": frame.shift(freq="5min")}, legs={"pair": ["A", "B"]})
    for leg in pair.legs:
        np.testing.assert_array_equal(leg.columns["close"], frame.close)
    with pytest.raises(DataError, match=r"those of B have none. Set file_timezone"):
        desk.load({"A": frame, "B": frame.tz_convert("UTC").tz_localize(None)}, legs={"pair": ["A", "B"]})


@pytest.mark.parametrize(
    ("rhythms", "legs", "message"),
    [
        (("W-SUN", "W-FRI"), {}, 'week_ends = "sun" if a Sunday ends'),
        (("W-WED", "W-FRI"), {"pair": ["A", "B"]}, "end on different days"),
        (("W-MON", "B"), {}, 'Set resample = "1w"'),
        (("ME", "B"), {}, 'Set resample = "1mo"'),
    ],
)
def test_periods_that_cannot_be_matched_are_refused(desk, rhythms, legs, message):
    a, b = (bars_at(pd.date_range("2010-01-01", periods=60, freq=rhythm)) for rhythm in rhythms)
    with pytest.raises(DataError, match=message):
        desk.dataset({"A": a, "B": b}, legs=legs)


def test_two_digit_years_on_both_sides_of_1950_are_refused(desk):
    with pytest.raises(DataError, match="the century of '12/01/49' is unclear"):
        desk.read(daily(start="1949-12-01").to_csv(date_format="%m/%d/%y"))


def test_the_night_before_a_holiday_is_part_of_the_next_trading_day(desk):
    days = pd.bdate_range("2021-01-04", periods=40).drop(pd.DatetimeIndex(["2021-01-25", "2021-02-11"]))
    (day, by_day), (night, eves) = (
        market(days, 9, 6, "Asia/Tokyo"),
        market(days[:-1], 16.5, 13.5, "Asia/Tokyo"),
    )
    following = days.to_numpy("M8[D]")[days.searchsorted(eves, "right")]
    instrument = desk.load(pd.concat([day, night]), session_start="16:30")
    np.testing.assert_array_equal(instrument.session, np.sort(np.concatenate((by_day, following))))


def test_files_that_turn_daily_keep_their_days(desk):
    frame = bars_at(pd.date_range("2015-01-02", periods=250, freq="W-FRI").append(daily().index))
    other = frame.drop(pd.Timestamp("2021-01-15"))
    np.testing.assert_array_equal(desk.dataset({"A": frame, "B": other}).entries["B"].sessions, dates(other))
