"""Made-up bars, and short ways to write and read them."""

import numpy as np
import pandas as pd

from wfo_dist.data.dataset import load_dataset
from wfo_dist.store import Store
from wfo_dist.study.data import DataSettings

BAR = ["open", "high", "low", "close", "volume"]


def bars_at(times, seed=0, price=1500.0):
    random = np.random.default_rng(seed)
    close = price * np.exp(np.cumsum(random.normal(0, 0.01, len(times))))
    opens = np.append(price, close[:-1]) * (1 + random.normal(0, 0.002, len(times)))
    columns = {
        "open": opens,
        "high": np.maximum(opens, close) * 1.004,
        "low": np.minimum(opens, close) * 0.996,
        "close": close,
        "volume": random.integers(200_000, 5_000_000, len(times)),
    }
    return pd.DataFrame(columns, index=pd.DatetimeIndex(times, name="date")).round(2)


def daily(count=60, seed=0, start="2021-01-04"):
    return bars_at(pd.bdate_range(start, periods=count), seed)


def market(days, opens, hours, zone="America/New_York", step="30min"):
    """Bars from `opens` hours after each day's midnight, and the session that each belongs to."""
    days = pd.DatetimeIndex(days)
    offsets = pd.timedelta_range(pd.Timedelta(hours=opens), pd.Timedelta(hours=opens + hours), freq=step)[:-1]
    times = pd.DatetimeIndex((days.to_numpy()[:, None] + offsets.to_numpy()).ravel()).tz_localize(zone)
    return bars_at(times), np.repeat(days.to_numpy("M8[D]"), len(offsets))


class Desk:
    """A folder of files and a store."""

    def __init__(self, root):
        self.folder, self.store = root / "bars", Store(root / "store")
        self.folder.mkdir(parents=True)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content.to_csv() if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    def dataset(self, frames=None, before=None, verify=False, **settings):
        settings = DataSettings(**{"path": str(self.folder), **settings})
        return load_dataset(settings, self.store, frames=frames, before=before, verify=verify)

    def load(self, frames=None, **settings):
        """The only instrument."""
        (entry,) = self.dataset(frames, **settings).entries.values()
        return entry.load(self.store)

    def read(self, content, **settings):
        return self.load(path=self.write("X.csv", content), **settings)


def assert_holds(instrument, frame, names=BAR):
    np.testing.assert_array_equal(instrument.time, frame.index.tz_localize(None).to_numpy("M8[us]"))
    for name in names:
        np.testing.assert_array_equal(instrument.columns[name], frame[name], err_msg=name)


def assert_same(one, other):
    assert list(one.columns) == list(other.columns)
    for name in ("time", "session", "fill_open"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
    for name, values in one.columns.items():
        np.testing.assert_array_equal(values, other.columns[name], err_msg=name)
