"""On the nights when something unusual is due, the market orders are the next session's fills."""

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars
from wfo_dist import Orders, portfolio, strategy

CAPITAL, DAY = 1e6, pd.Timestamp("2020-06-01")


def gapless(seed, drift=0.0):
    """Each open is the close before, so that tonight's quantities are exact."""
    close = daily_bars(130, seed, start="2020-01-01", drift=drift)["close"]
    opens = close.shift().bfill()
    ranges = {"high": np.maximum(opens, close), "low": np.minimum(opens, close)}
    return pd.DataFrame({"open": opens, **ranges, "close": close, "volume": 1e6})


BARS = {"A": gapless(1, 1.0), "B": gapless(2, -1.0)}


@strategy(warmup=1)
def always_long(bars):
    return bars.close > 0


@strategy(warmup=1)
def for_a_week(bars):
    return (bars.session >= np.datetime64("2020-05-29")) & (bars.session < np.datetime64("2020-06-05"))


@strategy(warmup=1)
def adding(bars):
    return Orders(buy=np.isin(bars.session, np.array(["2020-04-01", "2020-05-29"], "M8[D]")))


@portfolio(warmup=1)
def halves(market):
    return market.live * 0.5


@portfolio(warmup=10)
def by_volatility(market):
    return market.inverse_volatility(market.live, 9)


def replay(rule, bars=BARS, day=DAY, data=(), **execution):
    """The rows of the night before the day, and the fills from then on in shares as the account counts them."""
    study = {
        "data": {"trust_opens": True, **dict(data)},
        "strategy": {"use": rule},
        "execution": {"cost_bps": 0, **execution},
        "validation": {"train": 40, "test": 500, "warmup": 10},
        "selection": {"min_fills": 0, "objective": "total_return", "scope": "portfolio"},
        "evidence": {"noise_paths": 0},
    }
    whole, known = (
        wfo_dist.run(study, bars, ray="off"),
        {name: own[own.index < day] for name, own in bars.items()},
    )
    equity = CAPITAL * (1 + whole.oos[whole.oos.index < day]).prod()
    fills = whole.trades[whole.trades["time"] >= day].assign(units=lambda own: CAPITAL * own["units"])
    return wfo_dist.orders(study | {"name": "tonight"}, equity, data=known, ray="off").rows, fills


CASES = {
    "a portfolio's monthly resize": (halves, BARS, {}, 2),
    "new weights within the band": (by_volatility, BARS, {"band": 0.9}, 0),
    "the end of a warm-up": (
        always_long,
        BARS | {"B": BARS["B"][BARS["B"].index.get_loc(DAY) - 10 :]},
        {},
        2,
    ),
    "a falling cap within a band": (
        always_long,
        {symbol: own.assign(volume=np.linspace(2e5, 1e3, 130)) for symbol, own in BARS.items()},
        {"band": 0.3, "capital": CAPITAL, "max_volume_share": 0.04},
        2,
    ),
    "an add on the day of a resize": (adding, BARS, {"max_adds": 1, "size": 0.4}, 2),
    "a fee for each share": (for_a_week, BARS, {"cost_per_unit": 1}, 2),
}


@pytest.mark.parametrize(("rule", "bars", "execution", "count"), CASES.values(), ids=CASES)
def test_market_orders_are_the_next_fills(rule, bars, execution, count):
    rows, fills = replay(rule, bars, **execution)
    told = {row["symbol"]: row["hold"] - row["held"] for row in rows if row["action"]}
    done = fills[fills["time"] == DAY].groupby("symbol")["units"].sum().to_dict()
    assert len(done) == count and told == pytest.approx(done, abs=2)


def test_the_volume_cap_counts_traded_shares_after_a_split():
    raw = BARS["A"].assign(split=1.0)
    raw.loc[:"2020-01-31", ["open", "high", "low", "close"]] *= 4
    raw.loc["2020-02-03", "split"] = 4
    capped = {"capital": CAPITAL, "max_volume_share": 0.001}
    (row,), fills = replay(for_a_week, {"A": raw}, data={"prices": "raw"}, **capped)
    assert row["quantity"] == pytest.approx(4 * fills["units"].iloc[0]) == 1000


def test_an_entry_at_the_close_counts_its_bars_from_there():
    (row,), fills = replay(for_a_week, {"A": BARS["A"]}, fill="next_close", max_bars=2)
    assert fills["time"].iloc[1] == BARS["A"][DAY:].index[row["exit_after_bars"] - 1]


@strategy(warmup=1)
def then_short(bars):
    return (bars.session >= np.datetime64("2020-05-29")) - 2.0 * (bars.session >= np.datetime64("2020-06-05"))


@pytest.mark.parametrize(("rule", "purpose"), [(for_a_week, "exit"), (then_short, "reversal")])
def test_a_stop_works_until_an_order_at_the_close(rule, purpose):
    (entry,), fills = replay(rule, {"A": BARS["A"]}, fill="next_close", stop_loss=0.3)
    (row,), _ = replay(rule, {"A": BARS["A"]}, fills["time"].iloc[1], fill="next_close", stop_loss=0.3)
    assert entry["purpose"] == "entry" and row["purpose"] == purpose
    assert row["stop_loss"] == pytest.approx(0.7 * fills["price"].iloc[0])
