"""A study's instruments."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from wfo_dist.arrays import Days
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import DataError, StoreError, suggestion
from wfo_dist.hashing import digest
from wfo_dist.study.data import DataSettings


class BarsLost(StoreError):
    """The stored bars of a symbol are missing or corrupt."""


@dataclass(frozen=True)
class Suspect:
    symbol: str
    kind: str
    when: str
    message: str


@dataclass(frozen=True, eq=False)
class Entry:
    symbol: str
    bars: int
    sessions: Days
    columns: tuple[str, ...]
    has_opens: bool
    lowest_price: float
    _instrument: Instrument
    legs: tuple[str, ...] = ()
    membership: tuple[tuple[np.datetime64, np.datetime64], ...] | None = None
    delisting_return: float | None = None
    unfinished: bool = False

    def fingerprint(self, through: np.datetime64 | None = None) -> str:
        stop = self.bars if through is None else int(np.searchsorted(self.sessions, through, "right"))
        return digest(self.sessions[:stop], [v[:stop] for v in self._instrument.columns.values()])

    def load(self, store: Any) -> Instrument:
        return self._instrument.take(slice(None))


@dataclass(frozen=True)
class Dataset:
    entries: dict[str, Entry]
    suspects: list[Suspect] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    bar_size: str = "1d"
    has_universe: bool = False


def load_dataset(
    settings: DataSettings, store: Any, *, frames: Any = None, before: date | None = None, verify: bool = False
) -> Dataset:
    import pandas as pd

    if frames is None:
        path = Path(settings.path or "")
        files = sorted(path.iterdir() if path.is_dir() else path.parent.glob(path.name))
        frames = {f.stem: pd.read_parquet(f) if f.suffix == ".parquet" else pd.read_csv(f) for f in files}
    frames = frames if isinstance(frames, dict) else {"data": frames}
    entries = {}
    for symbol in sorted(settings.symbols or frames):
        if symbol not in frames:
            raise DataError(f"No bars for {symbol!r}. {suggestion(symbol, frames)}")
        frame = frames[symbol]
        frame = frame.reset_index() if isinstance(frame.index, pd.DatetimeIndex) else frame
        frame = frame.rename(columns=str.lower)
        time = pd.to_datetime(frame.iloc[:, 0]).to_numpy("datetime64[us]")
        session = time.astype("datetime64[D]")
        columns = {name: frame[name].to_numpy(float) for name in frame.columns[1:]}
        keep = session >= np.datetime64(settings.start or date.min)
        keep &= (session <= np.datetime64(settings.end or date.max)) & (session < np.datetime64(before or date.max))
        bars = Instrument(symbol, time, session, columns, columns.get("open", np.full(len(time), np.nan))).take(keep)
        low = float(bars.columns["close"].min())
        entries[symbol] = Entry(symbol, len(bars), bars.session, tuple(columns), "open" in columns, low, bars)
    return Dataset(entries)
