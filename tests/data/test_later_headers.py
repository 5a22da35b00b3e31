"""Files that were joined end to end."""

import pytest

from tests.data.files import assert_holds, daily
from wfo_dist.errors import DataError

BARS = daily().assign(calls=1.5, puts=2.5)
CLOSES = daily()[["open", "close"]].set_axis(["KO", "PEP"], axis=1)


@pytest.mark.parametrize("names", [{}, {"open": "Open", "close": "Last"}])
def test_a_header_with_the_same_columns_is_skipped(desk, names):
    assert_holds(desk.read(BARS[:30].to_csv() + BARS[30:].rename(columns=names).to_csv()), BARS)


@pytest.mark.parametrize(
    ("frame", "names"),
    [
        (BARS, {"open": "close", "close": "open"}),
        (BARS, {"open": "Last", "close": "First"}),
        (BARS, {"close": "Adj Close"}),
        (BARS, {"calls": "puts", "puts": "calls"}),
        (CLOSES, {"KO": "PEP", "PEP": "KO"}),
        (CLOSES, {"PEP": "MNST"}),
    ],
)
def test_a_header_with_other_columns_is_refused(desk, frame, names):
    desk.write("X.csv", frame[:30].to_csv() + frame[30:].rename(columns=names).to_csv())
    with pytest.raises(DataError, match="line 32: a second header has"):
        desk.dataset()
