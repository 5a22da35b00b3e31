"""Files of dates by symbol: a universe's spells of membership, and events."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Bools, Days, Floats, Ints
from wfo_dist.arrow import texts
from wfo_dist.data.clocks import NO_TIME
from wfo_dist.data.dating import UnclearDates, listed_dates
from wfo_dist.data.reading.cells import MISSING, BadCell, first_true, is_text, quoted, spreadsheet_error
from wfo_dist.data.reading.formats import tables_of
from wfo_dist.data.reading.layout import Unclear, aligned_names, layout_of
from wfo_dist.data.reading.names import plain, role_of
from wfo_dist.data.reading.numbers import Numbers
from wfo_dist.data.reading.rows import placed, symbol_rows
from wfo_dist.data.reading.table import Kind, RawTable
from wfo_dist.data.reading.text import list_table
from wfo_dist.data.reading.times import read_times
from wfo_dist.data.sources import find_sources

Span = tuple[np.datetime64, np.datetime64]
ALWAYS: Span = (np.datetime64(date.min), np.datetime64(date.max))
_USES = {
    "start": re.compile(r"(date)?(start|since|from|first|added|joined|entry|begin|listed|ipo|in)(date|day)?"),
    "end": re.compile(
        r"(date)?(end|ending|to|thru|through|until|last|removed|left|exit|delisted|delisting|out)(date|day)?"
    ),
    "return": re.compile(r"(delist(ing|ed)?|dl|final)?ret(urn)?"),
}
_DAY_AND_MONTH = re.compile(r"\d\d?[-/. ]\d\d?[-/. ]|\d{4}(19|20)\d\d$")  # In either order.
_SERIAL_OR_PACKED = re.compile(r"([2-5]\d{4}|(19|20)\d{6})(\.0)?")
_STILL_A_MEMBER = re.compile(
    r"present|current|now|today|active|9999-12-31|12/31/9999|31[/.]12[/.]9999|99991231|2958465|",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Membership:
    spans: tuple[Span, ...]  # Inclusive, in order, and not overlapping.
    delisting_return: float | None = None  # At the end of the last.

    def through(self, last: np.datetime64) -> "Membership":
        """As it was known on that day."""
        spans = tuple(
            (start, end if end <= last else ALWAYS[1]) for start, end in self.spans if start <= last
        )
        return Membership(spans, self.delisting_return if spans == self.spans else None)

    def shared_with(self, other: "Membership") -> "Membership":
        overlaps = ((max(a, c), min(b, d)) for a, b in self.spans for c, d in other.spans)
        return Membership(tuple((start, end) for start, end in overlaps if start <= end))


def read_dates(path: str, day_first: bool | None = None, zone: str | None = None) -> dict[str | None, Days]:
    """Each symbol's distinct dates in order, or under None the dates of a file that names no symbols."""
    found: dict[str | None, list[Ints]] = {}
    for table in tables_of(find_sources(str(path)), list_table):
        with placed(table):
            # A lone column can only be of dates, even if they are a spreadsheet's serial numbers.
            kinds = ("count",) if table.kinds == ("number",) else table.kinds
            layout = layout_of(table.header[-1:], kinds, (), False)
            cells = table.fetch([layout.date], [] if layout.symbol is None else [layout.symbol])
            days = days_in(cells[layout.date], day_first, zone)
            dated = days != NO_TIME
            groups = {None: dated} if layout.symbol is None else symbol_rows(cells[layout.symbol], dated)
            for symbol, rows in groups.items():
                found.setdefault(symbol, []).append(days[rows])
    return {symbol: np.unique(np.concatenate(parts)).view("M8[D]") for symbol, parts in found.items()}


def read_universe(path: str, day_first: bool | None, zone: str | None = None) -> dict[str, Membership]:
    spells: dict[str, list[tuple[int, int, float]]] = {}
    for table in tables_of(find_sources(str(path)), list_table):
        with placed(table):
            for symbol, spell in _spells(table, day_first, zone):
                spells.setdefault(symbol, []).append(spell)
    universe = {}
    for symbol, its in spells.items():
        merged: list[list[int]] = []
        for start, end, _ in sorted(its):
            if merged and start <= merged[-1][1] + 1:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        final = max(its, key=lambda spell: spell[1])[2]
        spans = tuple((np.datetime64(start, "D"), np.datetime64(end, "D")) for start, end in merged)
        universe[symbol] = Membership(spans, None if np.isnan(final) else final)
    return universe


def misspelling(listed: Collection[str | None], symbols: Collection[str]) -> str | None:
    """Rows for "aapl" or "BRK-B" would be passed over in silence where the data has AAPL and BRK.B."""
    known = set(symbols)
    alike = {plain(symbol): symbol for symbol in known}
    for name in sorted(name for name in listed if name is not None and name not in known):
        meant = plain(name) and alike.get(plain(name))
        # ABC and AB.C can be two companies, and are taken to be if the file names both.
        if meant and (meant not in listed or name.casefold().strip(".") == meant.casefold()):
            return f"{name!r}, but the data has {meant!r}. Spell them alike."
    return None


def _spells(
    table: RawTable, day_first: bool | None, zone: str | None
) -> Iterator[tuple[str, tuple[int, int, float]]]:
    named = [n for n, row in enumerate(table.header) if any(role_of(name)[0] == "symbol" for name in row)]
    names = table.header[named[0]] if named else ()
    if len(names) > 1:
        names = aligned_names((names,), table.kinds)[0]
    at = {use: n for n, name in enumerate(names) for use in _USES if _USES[use].fullmatch(plain(name))}
    cells = table.fetch([], range(len(names)))
    # Dates under an unknown name may be the missing start or end.
    unused = [
        n
        for n in range(len(names))
        if n not in at.values() and _are_dates(names[n], table.kinds[n], cells[n])
    ]
    if not named or (unused and len(at.keys() & {"start", "end"}) < 2):
        raise Unclear("a universe needs the columns symbol, start and end, and may have delisting_return")
    symbol_at = min((role_of(name)[1], n) for n, name in enumerate(names) if role_of(name)[0] == "symbol")[1]
    blank = text_column([""] * len(cells[0]))
    start, end, final = (cells[at[use]] if use in at else blank for use in _USES)
    starts, ends = days_in(start, day_first, zone, end), days_in(end, day_first, zone, start)
    returns = _delisting_returns(final, ends != NO_TIME)
    filled = np.array(cell_texts(cells[symbol_at])).astype(bool) | (starts != NO_TIME) | (ends != NO_TIME)
    starts[starts == NO_TIME], ends[ends == NO_TIME] = (edge.astype(np.int64) for edge in ALWAYS)
    if (starts > ends).any():
        raise BadCell(first_true(starts > ends), "membership ends before it starts. Correct the dates")
    for symbol, rows in symbol_rows(cells[symbol_at], filled).items():
        for row in rows:
            yield symbol, (int(starts[row]), int(ends[row]), float(returns[row]))


def _are_dates(name: str, kind: Kind, column: pa.ChunkedArray) -> bool:
    if kind in ("number", "count") and role_of(name)[0] != "symbol":
        return all(_SERIAL_OR_PACKED.fullmatch(cell) for cell in cell_texts(column) if cell)
    return kind == "date"


def _delisting_returns(column: pa.ChunkedArray, ended: Bools) -> Floats:
    if error := spreadsheet_error(column):
        raise error
    numbers = Numbers(column)
    returns, unread = numbers.read(numbers.mark or ".")
    if (wrong := (returns < -1) | (False if unread is None else unread)).any():
        cell = quoted(column, first_true(wrong))
        raise BadCell(
            first_true(wrong), f"{cell} is no delisting return. Write -0.3 or -30% for a loss of 30%"
        )
    if (wrong := (np.abs(returns) > 0) & ~ended).any():
        raise BadCell(first_true(wrong), "there is a delisting return but no end. Add the date")
    return np.where(ended, returns, np.nan)


def text_column(cells: list[str]) -> pa.ChunkedArray:
    return pa.chunked_array([texts(cells)])


def cell_texts(column: pa.ChunkedArray) -> list[str]:
    return [(cell or "").strip() for cell in column.cast(pa.string()).to_pylist()]


def days_in(
    column: pa.ChunkedArray,
    day_first: bool | None,
    zone: str | None = None,
    beside: pa.ChunkedArray | None = None,
) -> Ints:
    """Days since 1970, or NO_TIME. The column `beside` this one may settle the order of day and month."""
    count = len(column)
    if error := spreadsheet_error(column):
        raise error
    if is_text(column):
        cells = _dates_only(column)
        if beside is not None and is_text(beside):
            cells += [cell if _DAY_AND_MONTH.match(cell) else "" for cell in _dates_only(beside)]
        column = text_column(cells if any(map(_DAY_AND_MONTH.match, cells[:count])) else cells[:count])
    try:
        stamps = read_times(column, day_first)
    except BadCell as bad:
        raise BadCell(bad.row % count, str(bad)) from None
    days = np.full(count, NO_TIME)
    for row in np.flatnonzero(stamps.wall[:count] == NO_TIME) if is_text(column) else ():
        if column[row].as_py():
            raise BadCell(row, f"{quoted(column, row)} is no date. Correct it, or leave the cell empty")
    dated = np.flatnonzero(stamps.wall[:count] != NO_TIME)
    try:
        days[dated] = listed_dates(
            stamps.wall[dated], None if stamps.utc is None else stamps.utc[dated], zone
        )
    except UnclearDates as unclear:
        raise BadCell(
            int(dated[0]), f"{unclear}. Write plain dates, or set data.timezone to the market's"
        ) from None
    return days


def _dates_only(column: pa.ChunkedArray) -> list[str]:
    return ["" if _STILL_A_MEMBER.fullmatch(c) or MISSING.fullmatch(c) else c for c in cell_texts(column)]
