"""Seeded synthetic bars. A frame has a `time` index and open, high, low, close and volume columns."""

from pathlib import Path

import numpy as np
import pandas as pd

SESSIONS_PER_YEAR = 252


def daily_bars(sessions=1000, seed=0, *, start="2000-01-03", volatility=0.25, drift=0.05):
    """A random walk on weekdays, with overnight gaps. Volatility and drift are yearly."""
    return _walk(_weekdays(start, sessions), seed, volatility, drift, SESSIONS_PER_YEAR)


def intraday_bars(sessions=60, seed=0, *, minutes=15, start="2015-01-05", volatility=0.25, drift=0.05):
    """Weekday bars from 09:30 to 16:00, stamped at their start, without a time zone."""
    clock = np.arange(9 * 60 + 30, 16 * 60, minutes).astype("timedelta64[m]")
    times = (_weekdays(start, sessions)[:, None] + clock).ravel()
    return _walk(times, seed, volatility, drift, SESSIONS_PER_YEAR * len(clock))


def market(instruments=3, sessions=1000, seed=0, *, bars=daily_bars, **options):
    """Independent instruments on one calendar, by symbol: S000, S001..."""
    return {f"S{n:03}": bars(sessions, (seed, n), **options) for n in range(instruments)}


def ragged_market(instruments=4, sessions=1000, seed=0, **options):
    """As `market`, but all after the first list late, end early, halt, miss sessions or lack opens."""
    frames = market(instruments, sessions, seed, **options)
    for n, symbol in enumerate(list(frames)[1:]):
        frames[symbol] = roughen(frames[symbol], np.random.default_rng((seed, n, 1)))
    return frames


def roughen(frame, rng):
    """Drop whole sessions at either end, in halts around a week long and singly; blank a few opens."""
    number = pd.factorize(frame.index.normalize())[0]
    sessions = number[-1] + 1
    kept = rng.random(sessions) > rng.choice([0, 0.03])
    if rng.random() < 0.5:
        kept[: rng.integers(1, sessions // 2)] = False
    if rng.random() < 0.4:
        kept[-rng.integers(1, sessions // 3) :] = False
    for first in rng.integers(0, sessions, rng.integers(0, 4)):
        kept[first : first + rng.choice([2, 5, 6, 7, 15])] = False
    frame = frame[kept[number]].copy()
    frame.loc[rng.random(len(frame)) < rng.choice([0, 0.05]), "open"] = np.nan
    return frame


def write_bars(frames, folder, suffix=".parquet"):
    """One Parquet or CSV file per symbol. Returns the folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for symbol, frame in frames.items():
        write = frame.reset_index().to_csv if suffix == ".csv" else frame.reset_index().to_parquet
        write(folder / f"{symbol}{suffix}", index=False)
    return folder


def _weekdays(start, count):
    return np.busday_offset(start, np.arange(count), roll="forward")


def _walk(times, seed, volatility, drift, bars_per_year):
    # One row of draws per bar, so that a longer series begins with the shorter one.
    gap, move, above, below, activity = np.random.default_rng(seed).standard_normal((len(times), 5)).T
    step = volatility / np.sqrt(bars_per_year)
    within = 0.9 * step * move + drift / bars_per_year
    close = 100 * np.exp(np.cumsum(np.sqrt(0.19) * step * gap + within))
    opened = close / np.exp(within)
    columns = {
        "open": opened,
        "high": np.maximum(opened, close) * np.exp(0.5 * step * np.abs(above)),
        "low": np.minimum(opened, close) / np.exp(0.5 * step * np.abs(below)),
        "close": close,
        "volume": np.round(1e6 * np.exp(0.4 * activity)),
    }
    return pd.DataFrame(columns, index=pd.DatetimeIndex(times.astype("datetime64[us]"), name="time"))
