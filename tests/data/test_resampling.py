"""Resampled bars hold just the prices of their period."""

import numpy as np
import pandas as pd
import pytest

from tests.data.files import BAR, assert_holds, bars_at, daily, market
from wfo_dist.errors import DataError

MERGE = dict(zip(BAR, ("first", "max", "min", "last", "sum"), strict=True))


@pytest.mark.parametrize("size", ["30min", "4h"])
def test_a_bar_that_ends_at_midnight_belongs_to_the_day_before(desk, size):
    bars = bars_at(pd.date_range("2022-01-01", "2022-02-01", freq=size)[:-1])
    found = desk.read(bars.shift(freq=size), stamped="end", resample="1d")
    assert_holds(found, bars.resample("D").agg(MERGE))


@pytest.mark.parametrize("missing", [0, 5])
def test_intraday_bars_after_daily_history_are_merged(desk, missing):
    recent, _ = market(pd.bdate_range("2023-01-09", periods=20), 9.5, 6.5, zone=None)
    bars = pd.concat([daily(400, start="2021-06-28"), recent])
    expected = bars.groupby(bars.index.normalize()).agg(MERGE)
    assert_holds(desk.read(bars[: len(bars) - missing], resample="1d"), expected[: -1 if missing else None])


@pytest.mark.parametrize(("size", "resample", "finer"), [("W-FRI", "1w", "B"), ("30min", "30m", "5min")])
def test_other_bars_that_turn_finer_are_refused(desk, size, resample, finer):
    early = pd.date_range("2015-01-02", periods=300, freq=size)
    bars = bars_at(early.append(pd.date_range(early[-1], periods=300, freq=finer)[1:]))
    with pytest.raises(DataError, match=f"its bars change from {resample} to"):
        desk.read(bars, resample=resample)


def stitched(bars):
    """With a gap on each day of the week in turn, and two in some weeks."""
    gap = np.where(np.isin(np.arange(len(bars)) % 21, (7, 9)), 40.0, 0.0)
    return bars.assign(**{name: bars[name] + gap.cumsum() for name in BAR[:4]}, gap=gap)


def test_a_roll_within_a_period_is_no_move_of_the_price(desk):
    bars = daily(200)
    rolled = desk.read(stitched(bars), roll_column="gap", resample="1w")
    plain, gaps = desk.read(bars, resample="1w"), rolled.columns["roll_gap"].cumsum()
    np.testing.assert_allclose(rolled.fill_open - gaps, plain.fill_open)
    for name in BAR[:4]:
        np.testing.assert_allclose(rolled.columns[name] - gaps, plain.columns[name])


def test_a_bad_price_that_a_roll_has_moved_is_still_found(desk):
    bars = stitched(daily(200))
    bars.loc[bars.index[111], "high"] *= 100
    desk.write("X.csv", bars)
    assert len(desk.dataset(roll_column="gap", resample="1w").bad_prices["X"]) == 1
