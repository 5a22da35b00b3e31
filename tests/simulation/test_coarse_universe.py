"""A weekly or monthly bar that opens before a universe's date does not act on it."""

import pytest

import wfo_dist
from tests.bars import daily_bars

BARS = {symbol: daily_bars(300, seed, start="2020-01-01") for seed, symbol in enumerate("AB")}


@wfo_dist.strategy(warmup=0)
def always_long(bars):
    return bars.close > 0


@pytest.mark.parametrize("spell", ["{},", ",{}"])
@pytest.mark.parametrize(
    ("size", "fill", "day", "traded"),
    [
        ("1mo", "next_open", "2020-06-01", "2020-06-30"),
        ("1mo", "next_open", "2020-06-24", "2020-07-31"),
        ("1mo", "next_close", "2020-06-24", "2020-06-30"),
        ("1w", "next_open", "2020-06-22", "2020-06-26"),
        ("1w", "next_open", "2020-06-26", "2020-07-03"),
        ("sun", "next_open", "2020-06-24", "2020-07-03"),
        ("1w", "close", "2020-06-24", "2020-07-03"),  # At the close before
    ],
)
def test_a_member_joins_and_leaves_at_a_price_from_its_date_on(spell, size, fill, day, traded, tmp_path):
    (tmp_path / "members.csv").write_text(f"symbol,start,end\nA,,\nB,{spell.format(day)}\n")
    study = {
        "data": {
            "universe": str(tmp_path / "members.csv"),
        }
        | ({"resample": "1w", "week_ends": size} if size == "sun" else {"resample": size}),
        "strategy": {"use": always_long},
        "execution": {"cost_bps": 0, "fill": fill, "resize": "never"},
    }
    trades = wfo_dist.backtest(study, data=BARS).trades
    last = trades[trades.symbol == "B"].iloc[-1]
    assert f"{last.time:%Y-%m-%d}" == traded and last.price in BARS["B"][day:].to_numpy()
