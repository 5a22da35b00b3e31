"""Dates in which either end could be the year."""

import numpy as np
import pandas as pd
import pytest

from wfo_dist.data.dated import days_in, text_column
from wfo_dist.data.reading.cells import BadCell

WEEKDAYS = pd.bdate_range("2019-01-01", "2021-12-31")
IN_MAY = pd.DatetimeIndex([pd.offsets.BDay().rollforward(pd.Timestamp(y, 5, 15)) for y in range(2010, 2021)])
MID_YEAR = pd.date_range("2010-06-30", periods=11, freq="YE-JUN")


@pytest.mark.parametrize(
    ("dates", "spelling"),
    [
        (pd.date_range("2010-12-31", periods=11, freq="YE"), "%d/%m/%y"),
        (pd.date_range("2010-01-01", periods=11, freq="YS"), "%m/%d/%y"),
        (pd.DatetimeIndex(["2009-12-31", "2014-12-31", "2017-12-31", "2012-12-31"]), "%d/%m/%y"),
        (IN_MAY, "%d.%m.%y"),
        (WEEKDAYS, "%d/%m/%y"),
        (WEEKDAYS, "%d%m%y"),
        (WEEKDAYS, "%y%m%d"),
        (WEEKDAYS, "%y/%m/%d"),
        (WEEKDAYS[:21], "%y/%m/%d"),
        (WEEKDAYS[:7], "%y/%m/%d"),
        (WEEKDAYS[np.argsort(WEEKDAYS.strftime("%d/%m/%y"))], "%d/%m/%y"),
        (WEEKDAYS[np.random.default_rng(0).permutation(len(WEEKDAYS))], "%y/%m/%d"),
        (pd.date_range("2020-01-01", periods=60), "%y/%m/%d"),
        (pd.date_range("2015-01-01", periods=60, freq="MS"), "%y/%m/%d"),
    ],
)
@pytest.mark.parametrize("blank", [False, True])
def test_the_year_is_found(dates, spelling, blank):
    found = days_in(text_column([*dates.strftime(spelling), *[""] * blank]), None)[: len(dates)]
    np.testing.assert_array_equal(found.view("M8[D]"), dates.to_numpy("M8[D]"))


def test_dates_that_do_not_show_it_need_day_first():
    cells = text_column(list(MID_YEAR.strftime("%d/%m/%y")))
    with pytest.raises(BadCell, match="the year of '30/06/10' could be first or last"):
        days_in(cells, None)
    np.testing.assert_array_equal(days_in(cells, True).view("M8[D]"), MID_YEAR.to_numpy("M8[D]"))
