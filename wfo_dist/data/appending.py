"""Rows added to the end of a daily file, read without the years before them.

The file's last old rows are read again with the new ones. Unless they come out exactly as the record has
them, nothing is concluded, and the whole file is read instead.
"""

from dataclasses import replace

import numpy as np

from wfo_dist.data.catalogue import Reading
from wfo_dist.data.preparing import prepare
from wfo_dist.data.reading.rows import read_rows
from wfo_dist.data.reading.text import Bytes, text_table
from wfo_dist.data.records import SEALED_EVERY, Record, fields_of, session_hashes
from wfo_dist.data.sessions import SIZED_ON
from wfo_dist.data.suspects import COPIES_AMONG, events_of, of_kind
from wfo_dist.errors import DataError
from wfo_dist.study.data import DataSettings

_COMPARED = 8
_REREAD = COPIES_AMONG + 2 * _COMPARED


def extended(record: Record, old: Reading, data: Bytes, origin: str, settings: DataSettings) -> Record | None:
    """The record with the rows that `data` has after its first `old.size` bytes, if they are safe to add."""
    plain = (
        record.ends is None and len(record.sessions) >= SIZED_ON and not (settings.resample or record.notes)
    )
    signed = of_kind(record.events, "low")[:, 1].min() <= 0 and settings.adjustment != "difference"
    if old.body is None or not plain or signed:
        return None
    start = old.size
    for _ in range(_REREAD):
        start = data.rfind(b"\n", old.body, start - 1) + 1
    if not start:
        return None
    try:
        table = text_table(data[: old.body] + data[start:], "", "")
        found, columns = read_rows(table, settings, settings.columns)
        (symbol, rows), *others = found.items()
        if others or table.body is None or table.remarks or columns != old.columns:
            return None
        # How gaps in an adjusted close are treated depends on the whole column.
        if symbol not in (None, *old.symbols) or not rows.columns.get("adj_close", np.ones(1)).min() > 0:
            return None
        bars = prepare([rows], settings)
    except DataError:
        return None
    if bars is None or len(bars.sessions) < len(bars.time) or tuple(bars.columns) != record.names:
        return None
    last = int(record.sessions[-1])
    known = int(np.searchsorted(bars.sessions, last, "right"))
    hashes = session_hashes(bars)
    if (
        known <= COPIES_AMONG + _COMPARED
        or bars.size != record.size
        or bars.sessions[-1] // SEALED_EVERY != last // SEALED_EVERY
        or not np.array_equal(bars.sessions[:known], record.sessions[-known:])
        or hashes[known - _COMPARED : known].sum() != (record.hashes[-1:] - record.hashes[-_COMPARED - 1])[0]
        or any(event.kind == "repeated" for event in bars.events)
    ):
        return None
    events = events_of(bars)
    return replace(
        record,
        origin=origin,
        tail=np.concatenate((record.tail, [field[known:] for field in fields_of(bars)]), axis=1),
        sessions=np.concatenate((record.sessions, bars.sessions[known:]), dtype=np.int32),
        hashes=np.concatenate((record.hashes, np.cumsum(hashes[known:]) + record.hashes[-1])),
        events=np.concatenate((record.events[record.events[:, 0] <= last], events[events[:, 0] > last])),
    )
