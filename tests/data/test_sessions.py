"""Sessions and resampling, on markets whose true sessions are known because they are made up."""

import numpy as np
import pandas as pd
import pytest

from tests.data.files import BAR, assert_same, bars_at, daily, market
from wfo_dist.data.calendar import next_session
from wfo_dist.errors import DataError, StudyError
from wfo_dist.study.data import DataSettings

YEAR = pd.bdate_range("2021-01-06", "2021-11-19").drop(pd.DatetimeIndex(["2021-04-02", "2021-07-05"]))
MARKETS = {
    "stocks": market(YEAR, 9.5, 6.5),
    "extended hours": market(YEAR, 4, 16),
    "futures": market(YEAR, -7, 23, "America/Chicago"),
    "currencies": market(YEAR, -7, 24),
    "Sydney": market(YEAR, 10, 6, "Australia/Sydney"),
}
TOTALS = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}


def bare(frame, zone=None):
    return (frame.tz_convert(zone) if zone else frame).tz_localize(None)


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
@pytest.mark.parametrize("name", MARKETS)
def test_sessions_are_found_on_any_clock(desk, name, zone):
    frame, sessions = MARKETS[name]
    instrument = desk.load(bare(frame, zone))
    np.testing.assert_array_equal(instrument.session, sessions)
    assert_same(desk.load(frame.tz_convert(zone) if zone else frame), instrument)


@pytest.mark.parametrize("name", MARKETS)
def test_cutting_the_data_changes_nothing_before_the_cut(desk, name):
    frame = bare(MARKETS[name][0], "UTC").sample(frac=0.9, random_state=0).sort_index()
    whole = desk.load(frame)
    for count in np.flatnonzero(np.diff(whole.session))[[7, 20, 47, 48, 49, 214, 215]] + 1:
        assert_same(desk.load(frame[:count]), whole.take(slice(count)))


def test_a_market_that_never_closes_is_cut_at_midnight_through_a_repeated_hour(desk):
    frame = bars_at(pd.date_range("2021-11-01", "2021-11-12", freq="30min", tz="America/New_York"))
    instrument = desk.load(frame)
    np.testing.assert_array_equal(instrument.session, bare(frame).index.to_numpy("M8[D]"))
    np.testing.assert_array_equal(instrument.columns["close"], frame.close)
    assert (np.diff(instrument.time).astype(int) > 0).all()
    assert_same(desk.load(bare(frame), timezone="America/New_York"), instrument)
    assert "midnight" in desk.dataset(frame).notes[0]


def test_a_quiet_night_is_not_taken_for_the_daily_break(desk):
    frame, sessions = MARKETS["futures"]
    traded = ~frame.index.hour.isin([1, 2, 3, 4])
    np.testing.assert_array_equal(desk.load(bare(frame[traded], "UTC")).session, sessions[traded])


def test_the_cut_follows_a_change_of_hours(desk):
    (pit, early), (screen, late) = market(YEAR[:40], 9, 6), market(YEAR[40:], -6, 23)
    instrument = desk.load(pd.concat([pit, screen]))
    np.testing.assert_array_equal(instrument.session[: len(early)], early)
    np.testing.assert_array_equal(instrument.session[-46 * 170 :], late[-46 * 170 :])


def test_timezone_and_session_start(desk):
    frame, sessions = MARKETS["futures"]
    chicago = {"timezone": "America/Chicago", "session_start": "17:00"}
    for instrument in (
        desk.load(frame.tz_convert("UTC"), **chicago),
        desk.load(bare(frame), **chicago),
        desk.load(bare(frame, "UTC"), file_timezone="UTC", **chicago),
    ):
        np.testing.assert_array_equal(instrument.session, sessions)
        np.testing.assert_array_equal(instrument.time, bare(frame).index.to_numpy("M8[us]"))
    assert [s.kind for s in desk.dataset(bare(frame, "UTC"), **chicago).suspects] == ["cut_in_trading"]


@pytest.mark.parametrize("zone", [None, "UTC"])
@pytest.mark.parametrize("stamp", ["0min", "5min"])
def test_regular_hours_of_a_calendar(desk, zone, stamp):
    days = pd.bdate_range("2021-11-01", "2021-11-26").drop(pd.Timestamp("2021-11-25"))
    frame = bare(market(days, 4, 16, step="5min")[0], zone).shift(freq=stamp)
    dataset = desk.dataset(frame, calendar="XNYS", regular_hours=True)
    instrument = dataset.entries["data"].load(desk.store)
    assert np.unique(instrument.session, return_counts=True)[1].tolist() == [78] * 18 + [42]
    assert instrument.time[0] == pd.Timestamp("2021-11-01 09:30") + pd.Timedelta(stamp)
    assert not dataset.entries["data"].unfinished
    with pytest.raises(StudyError, match="Did you mean 'XNYS'"):
        desk.load(frame, calendar="xnys")


@pytest.mark.parametrize("name", MARKETS)
def test_an_unfinished_session_is_reported_and_never_resampled(desk, name):
    frame, sessions = MARKETS[name]
    for last in ("2021-03-15", "2021-06-09", "2021-11-08"):
        whole = bare(frame[sessions <= np.datetime64(last)], "UTC")
        assert not desk.dataset(whole).entries["data"].unfinished
        assert desk.dataset(whole[:-3]).entries["data"].unfinished
        assert_same(desk.load(whole[:-3], resample="1d"), desk.load(whole, resample="1d").take(slice(-1)))


def assert_totals(instrument, expected):
    for name in BAR:
        np.testing.assert_array_equal(instrument.columns[name], expected[name], err_msg=name)
    np.testing.assert_array_equal(instrument.fill_open, expected.open)


def test_resampling_agrees_with_pandas(desk):
    frame, sessions = market(YEAR[:20], -6, 23, step="1min")
    fives = frame.resample("5min", label="right").agg(TOTALS).dropna()
    instrument = desk.load(frame, resample="5m")
    assert_totals(instrument, fives)
    np.testing.assert_array_equal(instrument.time, bare(fives).index.to_numpy("M8[us]"))
    assert_same(desk.load(frame.shift(freq="1min"), resample="5m"), instrument)
    assert len(desk.load(frame[:-7], resample="5m")) == len(fives) - 2
    assert_totals(desk.load(frame, resample="1d"), frame.groupby(sessions).agg(TOTALS))
    quarter = np.arange(len(frame)) % (23 * 60) // 240
    assert_totals(desk.load(frame, resample="4h"), frame.groupby([sessions, quarter]).agg(TOTALS))


@pytest.mark.parametrize("day", ["wed", "fri"])
def test_weeks_end_on_the_chosen_day_and_show_only_once_closed(desk, day):
    frame = daily(64).drop(pd.DatetimeIndex(["2021-01-15", "2021-01-20"]))  # It ends on a Thursday.
    weeks = frame.resample(f"W-{day.upper()}").agg(TOTALS)[:-1]
    instrument = desk.load(frame, resample="1w", week_ends=day)
    assert_totals(instrument, weeks)
    np.testing.assert_array_equal(instrument.session, weeks.index.to_numpy("M8[D]"))
    assert desk.dataset(frame, resample="1w").bar_size == "1w"
    assert_totals(desk.load(frame, resample="1mo"), frame.resample("ME").agg(TOTALS)[:-1])
    with pytest.raises(DataError, match="1d bars do not add up to bars of 5m"):
        desk.load(frame, resample="5m")


def test_daily_bars_stamped_the_evening_before(desk):
    frame = daily()
    instrument = desk.load(frame.tz_localize("Asia/Kolkata").tz_convert("UTC"))
    np.testing.assert_array_equal(instrument.session, frame.index.to_numpy("M8[D]"))
    assert_same(desk.load(frame.tz_localize("UTC"), timezone="America/New_York"), desk.load(frame))


@pytest.mark.parametrize(
    ("rhythm", "calendar", "last", "expected"),
    [
        ("B", None, "2021-04-01", "2021-04-02"),
        ("B", "XNYS", "2021-04-01", "2021-04-05"),
        ("B", None, "2021-04-09", "2021-04-12"),
        ("D", None, "2021-04-09", "2021-04-10"),
        ("W-FRI", None, "2021-04-09", "2021-04-16"),
        ("ME", None, "2021-02-28", "2021-03-31"),
        ("MS", None, "2021-02-01", "2021-03-01"),
    ],
)
def test_next_session(rhythm, calendar, last, expected):
    sessions = pd.date_range(end=last, periods=40, freq=rhythm).to_numpy("M8[D]")
    assert next_session(DataSettings(calendar=calendar), sessions) == np.datetime64(expected)
