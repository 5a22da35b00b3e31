"""Write the example studies' bars to configs/bars.

The indices and the VIX are real, from the `arch` package. It has no intraday bars, stocks or futures, so the files
named RANDOM are random walks.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500, vix

FOLDER = Path(__file__).parent / "bars"
DAYS = pd.bdate_range("2011-01-03", "2018-12-31", name="date")


def bars_of(prices):
    """From a row of prices for each bar."""
    return {"open": prices[:, 0], "high": prices.max(1), "low": prices.min(1), "close": prices[:, -1]}


def random_five_minute_bars(sessions=400, ticks=5):
    clock = pd.timedelta_range("09:30:00", "15:55:00", freq="5min").to_numpy()
    times = (pd.bdate_range("2022-01-03", periods=sessions).to_numpy()[:, None] + clock).ravel()
    steps = np.random.default_rng(0).normal(0, 0.0005, len(times) * ticks)
    prices = (100 * np.exp(steps.cumsum())).round(3).reshape(-1, ticks)
    return pd.DataFrame(bars_of(prices), pd.Index(times, name="time"))


def random_stock_closes(count=20):
    draws = np.random.default_rng(1)
    changes = draws.normal(0.0003, 0.01, (len(DAYS), 1)) + draws.normal(0, 0.012, (len(DAYS), count))
    closes = (50 * np.exp(changes.cumsum(axis=0))).round(2)
    return pd.DataFrame(closes, DAYS, [f"S{number:02}" for number in range(count)])


def random_futures(ticks=24):
    draws, markets = np.random.default_rng(2), []
    for symbol, start, step, tick in [("GOLD", 1400, 2, 0.1), ("OIL", 90, 0.2, 0.01)]:
        walk = start + draws.normal(0, step, len(DAYS) * ticks).cumsum()
        prices = ((walk / tick).round() * tick).round(2).reshape(-1, ticks)
        markets.append(pd.DataFrame({"symbol": symbol, **bars_of(prices)}, DAYS))
    return pd.concat(markets)


def write(folder=FOLDER):
    (folder / "indices").mkdir(parents=True, exist_ok=True)
    for name, source in {"indices/SP500": sp500, "indices/NASDAQ": nasdaq, "VIX": vix}.items():
        source.load().to_csv(folder / f"{name}.csv")
    random_five_minute_bars().to_csv(folder / "RANDOM_5m.csv")
    random_stock_closes().to_csv(folder / "RANDOM_stocks.csv")
    random_futures().to_csv(folder / "RANDOM_futures.csv")


if __name__ == "__main__":
    write()
