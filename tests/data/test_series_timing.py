"""Which value of an outside series a bar sees."""

from tests.data.files import daily


def test_two_series_that_swap_names_swap_values(desk):
    bars = daily()
    low, high = ({"path": desk.write(f"{n}.csv", bars[["close"]] * 0 + n), "lag": "1d"} for n in (1, 2))
    assert desk.read(bars, series={"short": low, "long": high}).columns["short"][-1] == 1
    assert desk.read(bars, series={"long": low, "short": high}).columns["short"][-1] == 2
