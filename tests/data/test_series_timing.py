"""Which value of an outside series a bar sees."""

import numpy as np
import pandas as pd
import pytest

from tests.data.files import daily


def test_two_series_that_swap_names_swap_values(desk):
    bars = daily()
    low, high = ({"path": desk.write(f"{n}.csv", bars[["close"]] * 0 + n), "lag": "1d"} for n in (1, 2))
    assert desk.read(bars, series={"short": low, "long": high}).columns["short"][-1] == 1
    assert desk.read(bars, series={"long": low, "short": high}).columns["short"][-1] == 2


@pytest.mark.parametrize(("hour", "zone"), [("16h", None), ("21h", "UTC"), ("23:59:59", None)])
@pytest.mark.parametrize(("step", "lag"), [("B", "0d"), ("B", "12h"), ("B", "1d"), ("h", "0d")])
def test_the_hour_of_a_daily_stamp_shows_no_value_sooner(desk, hour, zone, step, lag):
    times = pd.date_range("2021-01-01", "2021-04-01", freq=step, tz=zone, name="date")
    series = {
        "v": {
            "path": desk.write("v.csv", pd.DataFrame({"v": np.arange(len(times)) + 0.5}, times)),
            "lag": lag,
        }
    }
    stamped = daily().shift(freq=pd.Timedelta(hour)).tz_localize(zone)
    plain, timed = (desk.read(bars, series=series).columns["v"] for bars in (daily(), stamped))
    np.testing.assert_array_equal(timed, plain)


@pytest.mark.parametrize("lag", ["0d", "1d"])
def test_closes_that_are_stamped_as_the_bars_are_show_as_dated_ones_do(desk, lag):
    def seen(bars):
        return desk.read(bars, series={"v": {"path": desk.write("v.csv", bars[["close"]]), "lag": lag}})

    np.testing.assert_array_equal(seen(daily().shift(freq="16h")).columns["v"], seen(daily()).columns["v"])


def test_a_close_stamped_on_a_distant_clock_sees_nothing_of_its_own_day(desk):
    times = pd.date_range("2021-01-01", "2021-04-01", freq="h", tz="UTC", name="date")
    series = {
        "v": {
            "path": desk.write("v.csv", pd.DataFrame({"v": np.arange(len(times)) + 0.5}, times)),
            "lag": "0d",
        }
    }
    in_tokyo = daily().shift(freq="16h").tz_localize("America/New_York").tz_convert("Asia/Tokyo")
    plain, timed = (desk.read(bars, series=series).columns["v"] for bars in (daily(), in_tokyo))
    np.testing.assert_array_equal(timed, plain)
