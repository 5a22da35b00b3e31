"""Write the example studies' bars to configs/bars.

The daily ones are real, from the `arch` package. It has no intraday bars, so those are a random walk.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500, vix

FOLDER = Path(__file__).parent / "bars"


def random_five_minute_bars(sessions=400, ticks=5):
    clock = pd.timedelta_range("09:30:00", "15:55:00", freq="5min").to_numpy()
    times = (pd.bdate_range("2022-01-03", periods=sessions).to_numpy()[:, None] + clock).ravel()
    steps = np.random.default_rng(0).normal(0, 0.0005, len(times) * ticks)
    prices = (100 * np.exp(steps.cumsum())).round(3).reshape(-1, ticks)
    columns = {"open": prices[:, 0], "high": prices.max(1), "low": prices.min(1), "close": prices[:, -1]}
    return pd.DataFrame(columns, pd.Index(times, name="time"))


def write(folder=FOLDER):
    (folder / "indices").mkdir(parents=True, exist_ok=True)
    for name, source in {"indices/SP500": sp500, "indices/NASDAQ": nasdaq, "VIX": vix}.items():
        source.load().to_csv(folder / f"{name}.csv")
    random_five_minute_bars().to_csv(folder / "RANDOM_5m.csv")


if __name__ == "__main__":
    write()
