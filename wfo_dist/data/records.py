"""A symbol's bars in the store, and the small record that stands for them.

Bars are kept as a few immutable chunks, named by content. A chunk that still holds true is never written
again. The latest daily bars are kept in the record itself, so most nights write no chunk at all.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Days, Floats, Hashes, Ints
from wfo_dist.data.bars import SymbolBars
from wfo_dist.data.suspects import events_of
from wfo_dist.errors import StoreError
from wfo_dist.hashing import digest, scramble
from wfo_dist.store import Store

VERSION = 11  # Of how files are read and bars are stored.
SEALED_EVERY = 128  # Days between new chunks, and the most rows that a record holds itself.
_ROWS_HASHED = 1 << 15  # At a time, so that they stay in the CPU's cache.
_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


class BarsLost(StoreError):
    """A symbol's stored bars are missing or corrupt. Loading the dataset with `verify` restores them."""

    def __init__(self, symbol: str) -> None:
        super().__init__(symbol)
        self.symbol = symbol

    def __str__(self) -> str:
        return (
            f"The stored bars of {self.symbol} are missing or damaged. On a cluster, every worker must reach "
            "the store: give --store an s3:// URI or a shared folder. Otherwise check its disk or server."
        )


class Chunk(NamedTuple):
    key: str
    skip: int  # Leading rows that the file no longer has.
    rows: int
    last_session: int
    total: int  # Of its rows' hashes.


@dataclass(frozen=True, eq=False)
class BarRecord:
    origin: str  # Identifies what the bars were made from.
    names: tuple[str, ...]
    size: int
    zoned: bool
    unfinished: bool
    end_stamped: bool
    notes: tuple[str, ...]
    chunks: tuple[Chunk, ...]
    tail: Ints  # The bits of the rows after the chunks, a field to a row.
    sessions: Array  # Days, as int32.
    ends: Ints | None  # None if each session has one bar.
    hashes: Hashes  # The running total of the rows' hashes, at the end of each session.
    events: Floats  # See `events_of`.

    def rows_in(self, sessions: int) -> int:
        """How many bars the first so many sessions have."""
        return sessions if self.ends is None or not sessions else int(self.ends[sessions - 1])

    def through(self, day: int) -> "BarRecord":
        """The record cut after that day. It may still name chunks that also hold later bars."""
        count = int(self.sessions.searchsorted(np.int32(day), "right"))
        events = self.events.compress(self.events[:, 0] <= day, axis=0)
        if count == len(self.sessions):
            return replace(self, events=events)
        rows = self.rows_in(count)
        chunks, stored = [], 0
        for chunk in self.chunks:
            if stored < rows:
                chunks.append(chunk._replace(rows=min(chunk.rows, rows - stored)))
                stored += chunks[-1].rows
        return replace(
            self,
            unfinished=False,
            chunks=tuple(chunks),
            tail=self.tail[:, : rows - stored],
            sessions=self.sessions[:count],
            ends=None if self.ends is None else self.ends[:count],
            hashes=self.hashes[:count],
            events=events,
        )

    def is_stored(self, store: Store) -> bool:
        return all(store.get_arrays(chunk.key) is not None for chunk in self.chunks)

    def load(self, store: Store, symbol: str) -> SymbolBars:
        pieces = []
        for chunk in self.chunks:
            if (found := store.get_arrays(chunk.key, keep_local=True)) is None:
                raise BarsLost(symbol)
            arrays, meta = found
            pieces.append([arrays[name][chunk.skip : chunk.skip + chunk.rows] for name in meta["fields"]])
        if self.tail.shape[1]:
            pieces.append(list(np.ascontiguousarray(self.tail)))
        fields = (
            pieces[0] if len(pieces) == 1 else [np.concatenate(field) for field in zip(*pieces, strict=True)]
        )
        time, fill_open, utc, *columns = fields
        return SymbolBars(
            time,
            utc if self.zoned else None,
            self.sessions.astype(np.int64),
            np.arange(1, len(time) + 1) if self.ends is None else self.ends,
            {name: values.view(np.float64) for name, values in zip(self.names, columns, strict=True)},
            fill_open.view(np.float64),
            self.size,
            self.unfinished,
            self.end_stamped,
            notes=self.notes,
        )


def save(bars: SymbolBars, origin: str, store: Store, earlier: BarRecord | None) -> BarRecord:
    """Store what the chunks of an `earlier` record of the same symbol do not already hold."""
    hashes = np.cumsum(session_hashes(bars))
    names = tuple(bars.columns)
    chunks = _still_true(earlier, bars, hashes) if earlier and earlier.names == names else []
    sealed = _sealed_sessions(bars)
    rows = int(bars.ends[sealed - 1]) if sealed else 0
    while chunks and sum(chunk.rows for chunk in chunks) > rows:
        chunks.pop()
    # Merging a chunk into a newer one of half its size or more keeps them few, and seldom rewrites a row.
    while chunks and chunks[-1].rows <= 2 * (rows - sum(chunk.rows for chunk in chunks)):
        chunks.pop()
    fields = fields_of(bars)
    if (stored := sum(chunk.rows for chunk in chunks)) < rows:
        total = (int(hashes[sealed - 1]) - sum(chunk.total for chunk in chunks)) % 2**64
        key = f"cache/bars/{digest(VERSION, len(names), rows - stored, total)}"
        # Fields that are one array, as the open and the open to fill at usually are, are stored once.
        places = [field.ctypes.data for field in fields]
        labels = [str(places.index(place)) for place in places]
        store.put_arrays(
            key, {label: fields[int(label)][stored:rows] for label in labels}, {"fields": labels}
        )
        chunks.append(Chunk(key, 0, rows - stored, int(bars.sessions[sealed - 1]), total))
    return BarRecord(
        origin,
        names,
        bars.size,
        bars.utc is not None,
        bars.unfinished,
        bars.end_stamped,
        bars.notes,
        tuple(chunks),
        np.array([field[rows:] for field in fields]),
        shared_sessions(bars.sessions)[0],
        None if len(bars.sessions) == len(bars.time) else bars.ends,
        hashes,
        events_of(bars),
    )


def shared_sessions(sessions: Array) -> tuple[Array, Days]:
    """As a record holds them, and as dates. Instruments often have the same sessions, and then share both."""
    return _shared(sessions.astype(np.int32, copy=False).tobytes())


@lru_cache(maxsize=16)
def _shared(sessions: bytes) -> tuple[Array, Days]:
    numbers = np.frombuffer(sessions, np.int32)
    days = numbers.astype(np.int64).view("M8[D]")
    days.flags.writeable = False
    return numbers, days


def fields_of(bars: SymbolBars) -> list[Ints]:
    fields = [bars.time, bars.fill_open, bars.time if bars.utc is None else bars.utc, *bars.columns.values()]
    return [np.ascontiguousarray(field).view(np.int64) for field in fields]


def session_hashes(bars: SymbolBars) -> Hashes:
    """A hash of each session's date and bars."""
    fields = [field.view(np.uint64) for field in fields_of(bars)]
    time, utc = fields[0], fields.pop(2)
    in_utc = bars.utc is None or bars.utc is bars.time
    rows, spare = np.zeros(len(time), np.uint64), np.empty(min(_ROWS_HASHED, len(time)), np.uint64)
    for start in range(0, len(time), _ROWS_HASHED):
        piece = slice(start, start + _ROWS_HASHED)
        mixed = rows[piece]
        shifted = spare[: len(mixed)]
        if not in_utc:
            np.multiply(utc[piece] - time[piece], _ODD, out=mixed)
        for field in fields:
            mixed ^= field[piece]
            mixed ^= np.right_shift(mixed, _HALF, out=shifted)
            mixed *= _ODD
        mixed ^= np.right_shift(mixed, _HALF, out=shifted)
    totals = rows if len(bars.sessions) == len(rows) else np.add.reduceat(rows, bars.starts)
    return scramble(totals + bars.sessions.view(np.uint64) * _ODD)


def _sealed_sessions(bars: SymbolBars) -> int:
    """How many sessions go into chunks. Going by the date makes the chunks the same for months."""
    count = int(np.searchsorted(bars.sessions, bars.sessions[-1] // SEALED_EVERY * SEALED_EVERY))
    return (
        len(bars.sessions) if bars.intraday or len(bars.time) - bars.starts[count] > SEALED_EVERY else count
    )


def _still_true(earlier: BarRecord, bars: SymbolBars, hashes: Hashes) -> list[Chunk]:
    """The leading chunks that hold just what these bars have, though the bars may now start later."""
    lost = int(np.searchsorted(earlier.sessions, bars.sessions[0]))
    lost_total = int(earlier.hashes[lost - 1]) if lost else 0
    kept: list[Chunk] = []
    for chunk in earlier.chunks:
        if not (count := int(np.searchsorted(bars.sessions, chunk.last_session, "right"))):
            break
        if not kept:
            skip = earlier.rows_in(lost)
            total = (chunk.total - lost_total) % 2**64
            chunk = chunk._replace(skip=chunk.skip + skip, rows=chunk.rows - skip, total=total)
        kept.append(chunk)
        held = sum(one.rows for one in kept), sum(one.total for one in kept) % 2**64
        if held != (bars.ends[count - 1], int(hashes[count - 1])):
            return kept[:-1]
    return kept
