"""Tomorrow's orders: filled by a plain loop they give the simulation's trades, and they can be sent to a broker."""

import csv
import io
import json
import os

import numpy as np
import pandas as pd
import pytest

import wfo_dist
from tests.bars import daily_bars, market
from tests.studies import small_study, wfo, write_study
from wfo_dist.data.positions import read_positions

EQUITY, NIGHTS = 1e9, int(os.environ.get("WFO_ORDER_NIGHTS", 30))  # 252 checks a whole year.
STUDIES = {
    "turtle": (
        {"entry": [10, 20], "exit": 5},
        {"sizing": "atr", "size": 0.002, "atr_trailing_stop": 3, "max_adds": 2, "combine": "sum"},
    ),
    "limit_reversion": ({"trend": 20, "entry": 60, "dip": [0.1, 0.4]}, {"max_positions": 2, "max_bars": 2}),
    "sma_cross": ({"fast": [3, 8], "slow": 20, "short": True}, {"stop_loss": 0.04, "max_bars": 12}),
}


def study_of(name, **execution):
    params, own = STUDIES[name]
    study = small_study(strategy={"use": name}, execution=own | execution, selection={"scope": "portfolio"})
    return study | {"params": params, "validation": {"train": 60, "test": 40, "warmup": 30}}


def filled(rows, bar):
    """What a broker does with one symbol's rows: each (quantity, price). None if the order of two is unknown."""
    position, *resting = rows
    held, found, sign = position["hold"], [], {"buy": 1, "sell": -1}
    stop, bars_left = position["stop_loss"], position["exit_after_bars"]
    if position["action"]:
        found.append((sign[position["action"]] * position["quantity"], bar.open))
        if position["purpose"] in ("entry", "reversal") and stop:  # Its distance counts from the fill.
            stop *= bar.open / position["close"]
    if held and stop:
        resting.append(
            {"action": "sell" if held > 0 else "buy", "type": "stop", "price": stop, "purpose": "exit"}
        )
    reached = []
    for order in resting:
        way = sign[order["action"]] * (1 if order["type"] == "stop" else -1)
        if way * ((bar.high if way > 0 else bar.low) - order["price"]) >= 0:
            reached.append((order, way * max(way * order["price"], way * bar.open)))
    exits = sorted(
        (each for each in reached if each[0]["purpose"] == "exit"), key=lambda each: -held * each[1]
    )
    if exits and len(exits) < len(reached):
        return None
    for order, price in exits[:1] or reached:
        quantity = -held if exits else sign[order["action"]] * order["quantity"]
        found.append((quantity, price))
        held += quantity
        if order["purpose"] == "entry":
            bars_left = order["exit_after_bars"]
            if order["stop_loss"] and bar.low <= (level := order["stop_loss"] + price - order["price"]):
                return [*found, (-held, level)]
    return [*found, (-held, bar.close)] if held and bars_left == 1 else found


def check_nights(name, nights, frames):
    study = study_of(name)
    whole = wfo_dist.run(study | {"name": "whole"}, data=frames, ray="off")
    equity, trades, checked, unknown = (1 + whole.oos).cumprod(), whole.trades, 0, 0
    for today in range(130, 130 + nights):
        night = {symbol: frame[:today] for symbol, frame in frames.items()}
        rows = wfo_dist.orders(study, EQUITY, data=night, ray="off").rows
        for symbol, frame in frames.items():
            expected = trades[(trades["symbol"] == symbol) & (trades["time"] == frame.index[today])]
            if (found := filled([row for row in rows if row["symbol"] == symbol], frame.iloc[today])) is None:
                unknown += 1
                continue
            is_resize = (expected["reason"] == "resize").any()
            assert [price for _, price in found] == pytest.approx(expected["price"].tolist(), rel=1e-9), today
            # Tonight's quantities are sized at the close, and the simulation's at the fill.
            units = expected["units"] / equity[frame.index[today - 1]] * EQUITY
            slack = 0.06 * EQUITY / len(frames) / frame["close"].iloc[today] * is_resize
            assert [size for size, _ in found] == pytest.approx(units.tolist(), rel=0.06, abs=slack), today
            checked += len(found)
    return checked, unknown


@pytest.mark.parametrize("name", STUDIES)
def test_each_nights_orders_give_the_next_sessions_trades(name):
    checked, unknown = check_nights(name, NIGHTS, market(3, 131 + NIGHTS, drift=0.6))
    assert checked > NIGHTS / 10
    assert unknown <= checked / 5


@pytest.fixture
def held_long(tmp_path):
    """A study that is always long in one share, which split two for one and whose file has the traded closes."""
    frame = daily_bars(340).round(2)
    frame.iloc[:320, :4] *= 2
    frame["split"] = np.where(np.arange(340) == 320, 2.0, 1.0)
    (tmp_path / "bars").mkdir()
    frame.to_csv(tmp_path / "bars" / "A.csv")
    (tmp_path / "rule.py").write_text("def long(bars, size: float):\n    return bars.close * 0 + size\n")
    study = small_study(data={"path": "bars"}, strategy={"use": "rule.py:long"}, execution={"stop_loss": 0.9})
    return write_study(tmp_path / "long.toml", study | {"params": {"size": [1.0]}}), frame


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_quantities_and_levels_are_in_traded_prices(held_long):
    study, frame = held_long
    ran = wfo("orders", study, "--equity", 100_000, "--ray", "off")
    (row,) = rows_of(ran.out)
    assert (ran.status, row["action"]) == (0, "")
    assert float(row["close"]) == frame["close"].iloc[-1]
    assert int(row["hold"]) == 100_000 // frame["close"].iloc[-1]
    assert float(row["stop_loss"]) == pytest.approx(frame["open"].iloc[230] / 2 * 0.1)


@pytest.mark.parametrize(
    "text",
    [
        "symbol,quantity\nA,100\nA,20\n=B,7\n",
        "\ufeffTicker;Qty;Cost\r\nA;120,0;1,5\r\n\r\n=B;7;2\r\n",
        "Account,Symbol,Position\nU1, A ,120\nU1,=B,7",
    ],
)
def test_the_difference_from_what_is_held(held_long, tmp_path, text):
    (tmp_path / "held.csv").write_text(text)
    ran = wfo(
        "orders", held_long[0], "--equity", 100_000, "--positions", tmp_path / "held.csv", "--ray", "off"
    )
    own, other = rows_of(ran.out)
    assert (own["held"], own["action"], own["type"], own["purpose"]) == ("120", "buy", "market", "difference")
    assert int(own["quantity"]) == int(own["hold"]) - 120
    assert (other["symbol"], other["held"], other["action"]) == ("'=B", "7", "")


@pytest.mark.parametrize("text", ["symbol,quantity\n", "symbol,quantity", "\ufeffTicker;Qty\r\n;\r\n"])
def test_a_header_alone_says_that_nothing_is_held(tmp_path, text):
    (tmp_path / "held.csv").write_text(text)
    assert read_positions(tmp_path / "held.csv") == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,quantity\nA,lots\n", "line 2"),
        ('symbol,quantity\nA,"1,200"\n', "decimals or thousands"),
        ("A,3\n", "Start the file with the line symbol,quantity"),
        ("symbol,price\nA,3\n", "symbol and quantity"),
        ("symbol,quantity\na,3\n", "Spell them alike"),
    ],
)
def test_unusable_positions_are_refused(held_long, tmp_path, text, message):
    (tmp_path / "held.csv").write_text(text)
    ran = wfo("orders", held_long[0], "--equity", 1000, "--positions", tmp_path / "held.csv", "--ray", "off")
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err


def test_a_night_writes_the_same_orders_and_withholds_the_same(held_long, tmp_path):
    study, frame = held_long
    options = "--equity", 100_000, "--ray", "off", "--as-of", (frame.index[-1] + pd.Timedelta(days=1)).date()
    wfo("revalidate", study, "--out", tmp_path / "out", *options)
    assert (tmp_path / "out/orders.csv").read_text() == wfo("orders", study, *options).out
    assert json.loads((tmp_path / "out/next.json").read_text())["A"]["weight"] == pytest.approx(1)

    frame[:-3].to_csv(tmp_path / "bars" / "A.csv")
    ran = wfo("orders", study, "--json", *options)
    (row,) = json.loads(ran.out)["orders"]
    assert (ran.status, row["hold"], row["stop_loss"]) == (4, None, None)
    assert "lost sessions" in row["note"]
    assert wfo("revalidate", study, "--out", tmp_path / "out", *options).status == 4
    assert rows_of((tmp_path / "out/orders.csv").read_text())[0]["note"] == row["note"]
    coming = json.loads((tmp_path / "out/next.json").read_text())["A"]
    assert [coming[name] for name in ("target", "weight", "stop_loss", "orders")] == [None] * 4


def test_the_volume_cap_limits_an_entry_and_leaves_what_is_held():
    bars = daily_bars(300).assign(volume=np.linspace(2e4, 1e3, 300))
    execution = {"capital": 1e6, "max_volume_share": 0.1}
    study = small_study(params={"fast": 3, "slow": 20}, execution=execution)
    fills = wfo_dist.run(study, bars, ray="off").trades
    entry = fills[(fills["units"] > 0) & (fills["time"].diff(-1) < pd.Timedelta(days=-7))].iloc[-1]
    entered = bars.index.get_loc(entry["time"])
    for end, action in ((entered, "buy"), (entered + 3, None)):
        result, day = wfo_dist.run(study, bars[:end], ray="off"), bars.index[end - 1].date()
        equity, shares = 1e6 * result.summary["account"]["equity"], 1e6 * entry["units"]
        (row,) = wfo_dist.orders(study, equity, data=bars[:end], ray="off", as_of=day).rows
        assert (row["action"], row["hold"]) == (action, int(shares))
        (due,) = result.next.values()
        assert [row["weight"], due["weight"]] == pytest.approx([shares * row["close"] / equity] * 2)
