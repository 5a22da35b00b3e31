"""A table to timed rows of numbers, by symbol, in the file's own order."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.data.clocks import DAY, NO_TIME
from wfo_dist.data.reading.cells import (
    BadCell,
    distinct,
    first_true,
    is_text,
    quoted,
    rows_by_code,
    spreadsheet_error,
)
from wfo_dist.data.reading.layout import (
    BAR_ROLES,
    GIVE_COLUMNS,
    GIVE_HEADER,
    JUDGED_ON,
    Layout,
    Unclear,
    are_bars,
    bracketed,
    is_price,
    layout_of,
)
from wfo_dist.data.reading.names import PRICES, plain, role_of
from wfo_dist.data.reading.numbers import Numbers, shared_mark
from wfo_dist.data.reading.table import RawTable, kind_of, shape_of
from wfo_dist.data.reading.times import Stamps, add_clock, read_times
from wfo_dist.errors import DataError
from wfo_dist.study.data import Spelling

_HEADER_ROWS = 4
_CRSP_DIVISORS = ("cfacpr", "cfacshr")


@dataclass(frozen=True)
class Rows:
    """What one table says of one symbol. Neither sorted nor checked."""

    wall: Ints
    utc: Ints | None
    columns: dict[str, Floats]
    table: RawTable
    positions: Ints | None = None  # In the table, unless these are all its rows.
    symbol: str | None = None  # If the table names it.

    def place(self, row: int) -> str:
        return self.table.place(int(row if self.positions is None else self.positions[row]))

    def take(self, rows: Ints) -> "Rows":
        wall = self.wall[rows]
        utc = None if self.utc is None else wall if self.utc is self.wall else self.utc[rows]
        columns = {name: values[rows] for name, values in self.columns.items()}
        positions = rows if self.positions is None else self.positions[rows]
        return Rows(wall, utc, columns, self.table, positions, self.symbol)


@contextmanager
def placed(table: RawTable) -> Iterator[None]:
    """Give problems with a table's cells and columns their file and line."""
    try:
        yield
    except BadCell as bad:
        raise table.error(str(bad), bad.row) from None
    except Unclear as unclear:
        raise table.error(str(unclear)) from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
        raise table.error(f"its columns cannot be read ({str(error)[:200]})") from None


def read_rows(
    table: RawTable, spelling: Spelling, chosen: Mapping[Any, str], *, bars: bool = True
) -> tuple[dict[str | None, Rows], dict[str, str]]:
    """Rows by symbol (None if the table names none), and the column that served for each purpose."""
    with placed(table):
        header = (spelling.header,) if spelling.header else table.header[-_HEADER_ROWS:]
        layout = layout_of(header, table.kinds, tuple(sorted(chosen.items())), bars)
        labels = [n for n in (layout.symbol, layout.clock) if n is not None]
        cells = table.fetch([layout.date], labels)
        stamps = _stamps(cells, layout, spelling)
        undated = stamps.wall == NO_TIME
        _check_one_calendar(table, cells, layout, spelling, stamps)
        if undated.any():
            _check_later_headers(table, cells, layout, undated)
        values = _values(table, cells, layout, spelling, undated)
        if not bars:
            _note_errors(table, cells, layout)
        found: dict[str | None, Rows] = {}
        for symbol, group in layout.groups.items():
            columns = {name: values[n] for name, n in group.items() if n in values}
            if "close" in group and plain(layout.names[group["close"]]) == "prc":
                columns = _from_crsp(columns)
            found[symbol] = Rows(stamps.wall, stamps.utc, _traded_volume(columns), table, symbol=symbol)
        _check_meaning(layout, found)
        if undated.any():
            _check_undated(table, cells, layout, found, undated)
        if layout.symbol is not None:
            groups = symbol_rows(cells[layout.symbol], ~undated)
            found = {s: replace(found[None].take(rows), symbol=s) for s, rows in groups.items()}
            _check_spelling(found)
        elif undated.any():
            found = {symbol: rows.take(np.flatnonzero(~undated)) for symbol, rows in found.items()}
    used = {"date": layout.date, "time": layout.clock, "symbol": layout.symbol}
    used |= {name: n for name, n in layout.groups.get(None, {}).items() if n in values}
    return found, {use: layout.names[n] or f"column {n + 1}" for use, n in used.items() if n is not None}


def symbol_rows(column: pa.ChunkedArray, wanted: Bools) -> dict[str, Ints]:
    """The wanted rows of each symbol, which is kept as written but for spaces and Excel's ="0700"."""
    texts, codes = distinct(column)
    names = [re.sub(r'^="(.*)"$', r"\1", unicodedata.normalize("NFC", text.strip())) for text in texts]
    numbering = {name: number for number, name in enumerate(dict.fromkeys(names))}
    codes = np.where(wanted, np.array([numbering[name] for name in names])[codes], len(numbering))
    found = dict(zip(numbering, rows_by_code(codes, len(numbering) + 1), strict=False))
    for symbol, rows in found.items():
        if symbol.startswith("#") and len(rows) and (error := spreadsheet_error(column.slice(rows[0], 1))):
            raise BadCell(rows[0], str(error))
    if len(found.get("", ())):
        raise BadCell(found[""][0], "the row has no symbol. Add it, or remove the row")
    return {symbol: rows for symbol, rows in found.items() if len(rows)}


def _stamps(cells: list[pa.ChunkedArray], layout: Layout, spelling: Spelling) -> Stamps:
    stamps = read_times(cells[layout.date], spelling.day_first)
    if layout.clock is not None and not (stamps.wall[stamps.wall != NO_TIME] % DAY).any():
        stamps = add_clock(stamps, cells[layout.clock])
    named = " ".join(layout.names[n] for n in (layout.date, layout.clock) if n is not None)
    if stamps.utc is None and re.search(r"(?i)(utc|gmt)(?! ?[-+]\d)", named):
        return Stamps(stamps.wall, stamps.wall)
    return stamps


def _values(
    table: RawTable, cells: list[pa.ChunkedArray], layout: Layout, spelling: Spelling, undated: Bools
) -> dict[int, Floats]:
    """Every column of numbers. A bar's own columns must be numbers throughout; others may be text."""
    roles = {n: name for group in layout.groups.values() for name, n in group.items()}
    numbers = {n: Numbers(cells[n]) for n in roles}
    prices = [numbers[n] for n, role in roles.items() if role in (*PRICES, "adj_close")] or list(
        numbers.values()
    )
    mark = spelling.decimal or shared_mark([*prices, *numbers.values()])
    if mark is None:
        for price in prices:
            price.refuse_doubtful_comma()
    values = {}
    for n, role in roles.items():
        read, unread = numbers[n].read(spelling.decimal or numbers[n].mark or mark or ".")
        if unread is not None and (unread := unread & ~undated).any():
            row = first_true(unread)
            problem = f"{quoted(cells[n], row)} in {layout.names[n] or role} is no number"
            garbled = "" if problem.isascii() else ". If it looks garbled, save the file as UTF-8"
            table.unreadable[role] = BadCell(row, f"{problem}. Correct it, or leave the cell empty{garbled}")
            if role in BAR_ROLES:
                raise table.unreadable[role]
            leading = unread[unread | ~np.isnan(read)][:JUDGED_ON]
            if 2 * np.count_nonzero(leading) >= len(leading):
                continue
            table.remarks.append(f"{problem}, and counts as missing ({table.place(row)})")
        values[n] = read
    return values


def _note_errors(table: RawTable, cells: list[pa.ChunkedArray], layout: Layout) -> None:
    """Among bars a failed formula is a missing price, and is reported. In a series it would go unseen."""
    if error := spreadsheet_error(cells[layout.date]):
        raise error
    for role, n in (pair for group in layout.groups.values() for pair in group.items()):
        if error := spreadsheet_error(cells[n], blank_if_not_available=True):  # Vendors' "no value"
            table.unreadable[role] = error


def _from_crsp(columns: dict[str, Floats]) -> dict[str, Floats]:
    """CRSP puts a minus before a price that is a quote, not a trade, and gives splits as a divisor."""
    columns = {name: np.abs(values) if name in PRICES else values for name, values in columns.items()}
    divisors = {plain(name): columns.pop(name) for name in list(columns) if plain(name) in _CRSP_DIVISORS}
    if "cfacpr" in divisors:
        columns["adj_close"] = columns["close"] / np.where(divisors["cfacpr"] > 0, divisors["cfacpr"], np.nan)
    if "cfacshr" in divisors and "volume" in columns:
        columns["adj_volume"] = columns["volume"] * divisors["cfacshr"]
    return columns


def _check_one_calendar(
    table: RawTable, cells: list[pa.ChunkedArray], layout: Layout, spelling: Spelling, stamps: Stamps
) -> None:
    """Downloads pasted side by side each bring their own dates, and a row's need not be the same."""
    values = [n for group in layout.groups.values() for n in group.values()]
    for n in range(min(values, default=0) + 1, max(values, default=0)):
        again = layout.names[n] == layout.names[layout.date] or len(layout.groups) > 1
        if again and n not in (layout.date, *values) and table.kinds[n] == table.kinds[layout.date]:
            other = read_times(cells[n], spelling.day_first).wall
            if (differs := (other // DAY != stamps.wall // DAY) & (other != NO_TIME)).any():
                row = first_true(differs)
                raise BadCell(
                    row,
                    f"the row has two dates, {quoted(cells[layout.date], row)} and {quoted(cells[n], row)}, as "
                    "if tables stood side by side. Give each a file or sheet of its own",
                )


def _check_later_headers(
    table: RawTable, cells: list[pa.ChunkedArray], layout: Layout, undated: Bools
) -> None:
    """Files that were joined end to end each bring a header, and their columns need not be the same."""
    among_rows = np.flatnonzero(undated & np.logical_or.accumulate(~undated[::-1])[::-1])
    header = (*table.header[-_HEADER_ROWS:], layout.names)
    names = {plain(name) for row in header for name in row} - {""}
    for role, n in ((role, n) for group in layout.groups.values() for role, n in group.items()):
        if not (len(among_rows) and is_text(cells[n])):
            continue
        own = {plain(row[n]) for row in header if n < len(row)}
        texts, codes = distinct(cells[n])
        for code in np.unique(codes[among_rows]):
            name, its_role = plain(texts[code]), role_of(texts[code])[0]
            is_new_symbol = (
                len(layout.groups) > 1 and not its_role and kind_of(shape_of(texts[code])) == "text"
            )
            is_other = name in names or is_new_symbol or (its_role in BAR_ROLES and its_role != role)
            if name not in own and is_other:
                raise BadCell(
                    among_rows[first_true(codes[among_rows] == code)],
                    f"a second header has {texts[code]!r} in the column of {layout.names[n] or role!r}. "
                    "Give the rows from there on a file of their own",
                )


def _traded_volume(columns: dict[str, Floats]) -> dict[str, Floats]:
    """MetaTrader leaves volume at zero where a broker counts only ticks."""
    ticks = [name for name in columns if name != "volume" and plain(name) in ("tickvol", "tickvolume")]
    if ticks and "volume" in columns:
        return columns | {"volume": np.where(columns["volume"] > 0, columns["volume"], columns[ticks[0]])}
    return columns


def _check_undated(
    table: RawTable, cells: list[pa.ChunkedArray], layout: Layout, found: Mapping[Any, Rows], undated: Bools
) -> None:
    """Rows without a date may be blank, or totals below the table. Among the bars, they may hold no price."""
    if undated.all():
        raise BadCell(0, f"{quoted(cells[layout.date], 0)} is no date, nor is anything below it")
    priced = np.zeros(len(undated), bool)
    for rows in found.values():
        for name in rows.columns.keys() & set(PRICES) or rows.columns:
            priced |= undated & ~np.isnan(rows.columns[name])
    if priced.any():
        row = first_true(priced)
        if not undated[row:].all():
            raise BadCell(
                row, f"the row has values, but {quoted(cells[layout.date], row)} is no date. Correct it"
            )
        table.remarks.append(f"the rows from {table.place(row)} on have no date, and were left out")


def _check_spelling(found: Mapping[str | None, Rows]) -> None:
    """A few rows of "aapl" that just fill holes in AAPL are a slip. Real look-alikes trade side by side."""
    usual: dict[str, tuple[str | None, Rows]] = {}
    for symbol, rows in sorted(found.items(), key=lambda item: -len(item[1].wall)):
        name, most = usual.setdefault(plain(str(symbol)), (symbol, rows))
        if 10 * len(rows.wall) < len(most.wall) and not np.isin(rows.wall, most.wall).any():
            raise DataError(f"{rows.place(0)}: {symbol!r} looks like {name!r} misspelt. Spell them alike.")


def _check_meaning(layout: Layout, found: Mapping[str | None, Rows]) -> None:
    if layout.assumed:
        rows = found[None]
        if not are_bars([rows.columns[name] for name in PRICES], rows.wall):
            raise Unclear(f"columns lack names, and do not run open, high, low, close. {GIVE_HEADER}")
        if "volume" in rows.columns and is_price(rows.columns["volume"], rows.columns):
            raise Unclear(f"columns lack names, and the one after the close is no volume. {GIVE_HEADER}")
    elif len(PRICES) <= len(found) <= 8:
        closes = [rows.columns.get("close", np.empty(0))[:JUDGED_ON] for rows in found.values()]
        for first in range(len(closes) - 3):
            if all(rows.columns.keys() == {"close"} for rows in found.values()) and bracketed(
                closes[first : first + 4]
            ):
                raise Unclear(f"its columns look like one symbol's bars, under unknown names. {GIVE_COLUMNS}")
