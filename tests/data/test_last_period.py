"""A symbol that stops trading partway through a resampled period."""

import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, intraday_bars
from wfo_dist import strategy

PRICES = ["open", "high", "low", "close"]


@strategy(warmup=1)
def always_long(bars):
    return bars.close > 0


def study(**data):
    tables = {"strategy": {"use": always_long}, "execution": {"cost_bps": 0}, "evidence": {"noise_paths": 0}}
    folds = {"validation": {"train": 3, "test": 50}, "selection": {"objective": "total_return"}}
    return tables | folds | {"data": data}


def run(bars, **data):
    return wfo_dist.run(study(**data), bars, ray="off")


def fallen(bars, at):
    """It loses 30% from that bar's open."""
    bars = bars.copy()
    bars.loc[at:, PRICES] *= 0.7
    bars.loc[at, ["open", "high"]] /= 0.7
    return bars


@pytest.mark.parametrize(
    ("make", "resample", "halt"),
    [(daily_bars, "1w", "2015-03-04"), *((intraday_bars, size, "2015-03-06 11:00") for size in ("1d", "3h"))],
)
def test_its_last_fall_counts_before_it_resumes(make, resample, halt):
    one, other = (make(70, seed, start="2015-01-05") for seed in (1, 2))
    other = pd.concat([fallen(other, halt)[:halt], fallen(other, halt)["2015-03-23":]])
    that_day, later, resumed = (
        run({"A": one[:end], "B": other[:end]}, resample=resample)
        for end in ("2015-03-06", "2015-03-13", "2015-03-27")
    )
    assert that_day.oos["2015-03-06"] == later.oos["2015-03-06"] == resumed.oos["2015-03-06"] < -0.1
    assert (that_day.next["B"]["target"] is None) == (make is intraday_bars)
    assert later.next["B"]["target"] is not None


def test_a_night_lists_it_as_late():
    bars = {"A": daily_bars(70, 1, start="2015-01-05"), "B": daily_bars(69, 2, start="2015-01-05")}
    assert wfo_dist.revalidate(study(resample="1w"), bars, ray="off").document["late"] == ["B"]


@pytest.mark.parametrize("resample", ["1w", "1mo"])
def test_its_delisting_is_paid_on_its_last_close(resample, tmp_path):
    bars = {"A": daily_bars(300, 1, start="2015-01-05"), "B": daily_bars(300, 2, start="2015-01-05")}
    bars["B"] = fallen(bars["B"], "2015-10-07")[:"2015-10-07"]
    (tmp_path / "universe.csv").write_text("symbol,start,end,delisting_return\nA,,,\nB,,2015-10-07,-0.1\n")
    fills = run(bars, resample=resample, universe=str(tmp_path / "universe.csv")).trades
    (price,) = fills["price"][fills["reason"] == "delisting"]
    assert price == pytest.approx(0.9 * bars["B"]["close"].iloc[-1])


@pytest.mark.parametrize("resample", ["1w", "1mo"])
@pytest.mark.parametrize("symbols", [["A", "B"], ["B"]])
def test_a_file_that_goes_on_is_paid_on_its_last_listed_close(resample, symbols, tmp_path):
    bars = {"A": daily_bars(300, 1, start="2015-01-05"), "B": daily_bars(300, 2, start="2015-01-05")}
    bars["B"] = fallen(bars["B"], "2015-10-07")
    for symbol, frame in bars.items():
        frame.to_csv(tmp_path / f"{symbol}.csv")
    universe = tmp_path / "universe.txt"
    data = {"path": str(tmp_path / "*.csv"), "universe": str(universe), "symbols": symbols}
    for end in ("2015-10-06", "2015-10-07"):  # The stored bars must follow a corrected date.
        universe.write_text(f"symbol,start,end,delisting_return\nA,,,\nB,,{end},-0.3\n")
        fills = run(None, resample=resample, **data).trades
        # A lone instrument's record has the close, and the loss as a cost.
        paid = bars["B"]["close"][end] * (0.7 if "A" in symbols else 1)
        assert fills["price"][fills["symbol"] == "B"].iloc[-1] == pytest.approx(paid)
