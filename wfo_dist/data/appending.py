"""Rows added to the end of a daily file, read without the years before them.

The file's last old rows are read again with the new ones. Unless they come out exactly as the record has
them, nothing is concluded, and the whole file is read instead.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wfo_dist.data.adjustments import TRADED_CLOSE
from wfo_dist.data.bad_prices import LONGEST_RUN, bad_prices_in
from wfo_dist.data.catalogue import Reading
from wfo_dist.data.filler import may_end_in_filler
from wfo_dist.data.opens import LOOKS_BACK
from wfo_dist.data.preparing import prepare
from wfo_dist.data.reading.rows import Rows, read_rows
from wfo_dist.data.reading.text import Bytes, text_table
from wfo_dist.data.records import SEALED_EVERY, BarRecord, fields_of, session_hashes, shared_sessions
from wfo_dist.data.sessions import SIZED_ON
from wfo_dist.data.splits import VOLUMES_AFTER
from wfo_dist.data.suspects import events_of, of_kind
from wfo_dist.errors import DataError
from wfo_dist.study.data import DataSettings

_COMPARED = 8
_REREAD = LOOKS_BACK + 2 * _COMPARED
_PARSED_TOGETHER = 32  # Files. More would only take more memory.
_PLAIN_ROWS = re.compile(rb"(?:\d{4}-\d\d-\d\d,[\d.,-]*+\r?\n)++")


class Addition(NamedTuple):
    """A file that has grown. `head` is its text above the rows, and `rows` its last old rows and the new ones."""

    record: BarRecord
    old: Reading
    head: bytes
    rows: bytes


def addition(record: BarRecord, old: Reading, data: Bytes, settings: DataSettings) -> Addition | None:
    """For `data` whose first `old.size` bytes are as they were, if the rest might be read on its own."""
    plain = (
        record.ends is None and len(record.sessions) >= SIZED_ON and not (settings.resample or record.notes)
    )
    signed = of_kind(record.events, "low")[:, 1].min() <= 0 and settings.adjustment != "difference"
    if old.body is None or not plain or signed:
        return None
    # Rows are about equally long. If too few are taken, the comparison fails and the file is read whole.
    line = (old.size - data.rfind(b"\n", old.body, old.size - 1)) * 9 // 8
    start = data.find(b"\n", max(old.size - _REREAD * line, old.body - 1)) + 1
    return Addition(record, old, data[: old.body], data[start:]) if start else None


def extended(additions: Sequence[Addition], settings: DataSettings) -> list[BarRecord | None]:
    """Each record with its new rows, if they are safe to add.

    Files with the same header and plain rows are parsed as one table, since each parse has a high fixed cost.
    """
    groups: dict[tuple[int, bytes] | int, list[int]] = {}
    for number, each in enumerate(additions):
        alike = number // _PARSED_TOGETHER, each.head
        groups.setdefault(alike if _PLAIN_ROWS.fullmatch(each.rows) else number, []).append(number)
    records: list[BarRecord | None] = [None] * len(additions)
    for numbers in groups.values():
        group = [additions[number] for number in numbers]
        together = _read(group, settings) if len(group) > 1 else None
        found = together or [(_read([each], settings) or [None])[0] for each in group]
        for number, each, rows in zip(numbers, group, found, strict=True):
            records[number] = _with_rows(each.record, rows, settings) if rows else None
    return records


def _read(group: Sequence[Addition], settings: DataSettings) -> Sequence[Rows | None] | None:
    try:
        table = text_table(b"".join([group[0].head, *(each.rows for each in group)]), "", "")
        found, columns = read_rows(table, settings, settings.columns)
    except DataError:
        return None
    (symbol, rows), *others = found.items()
    if others or table.body is None or table.remarks:
        return None
    if any(columns != each.old.columns or symbol not in (None, *each.old.symbols) for each in group):
        return None
    if len(group) == 1:
        return [rows]
    edges = np.cumsum([0, *(each.rows.count(b"\n") for each in group)])
    return [rows.take(np.arange(*span)) for span in pairwise(edges)] if edges[-1] == len(rows.wall) else None


def _with_rows(record: BarRecord, rows: Rows, settings: DataSettings) -> BarRecord | None:
    # How gaps in an adjusted close are treated depends on the whole column.
    if (adj_close := rows.columns.get("adj_close")) is not None:
        # So does the meaning of a fall below the close.
        close = rows.columns.get("close", adj_close)
        if not adj_close.min() > 0 or ((adj_close == close)[:-1] & (adj_close < close)[1:]).any():
            return None
    last = int(record.sessions[-1])
    if may_end_in_filler(rows, last):  # That is judged on all the rows before.
        return None
    try:
        bars = prepare([rows], settings, "")
    except DataError:
        return None
    if bars is None or len(bars.sessions) < len(bars.time) or tuple(bars.columns) != record.names:
        return None
    known = int(np.searchsorted(bars.sessions, last, "right"))
    hashes = session_hashes(bars)
    if (
        known <= LOOKS_BACK + _COMPARED
        or bars.size != record.size
        or bars.notes
        or bars.sessions[-1] // SEALED_EVERY != last // SEALED_EVERY
        or not np.array_equal(bars.sessions[:known], record.sessions[-known:])
        or hashes[known - _COMPARED : known].sum() != (record.hashes[-1:] - record.hashes[-_COMPARED - 1])[0]
        or any(event.kind == "repeated" for event in bars.events)
    ):
        return None
    events = events_of(bars)
    # An adjustment's scale depends on all the years before.
    if TRADED_CLOSE in bars.columns and (bars.columns[TRADED_CLOSE] != bars.columns["close"]).any():
        return None
    # Whether a jump is a bad price, or a split, depends on the bars after it.
    recent = np.concatenate((record.events, events))
    recent = recent.compress(recent[:, 0] >= record.sessions[-VOLUMES_AFTER], axis=0)
    if len(recent):
        latest = recent[recent[:, 0] >= record.sessions[-LONGEST_RUN]]
        if (
            len(of_kind(recent, "split"))
            or len(of_kind(latest, "dropped"))
            or bad_prices_in("", latest, settings)
        ):
            return None
    return replace(
        record,
        tail=np.concatenate((record.tail, [field[known:] for field in fields_of(bars)]), axis=1),
        sessions=shared_sessions(np.concatenate((record.sessions, bars.sessions[known:]), dtype=np.int32))[0],
        hashes=np.concatenate((record.hashes, np.cumsum(hashes[known:]) + record.hashes[-1])),
        events=np.concatenate((record.events[record.events[:, 0] <= last], events[events[:, 0] > last])),
    )
