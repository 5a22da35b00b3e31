"""The file of splits and dividends that `data.corporate_actions` names."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Bools, Floats
from wfo_dist.data.action_columns import DIVIDEND, SPLIT
from wfo_dist.data.adjustments import Actions
from wfo_dist.data.clocks import NO_TIME
from wfo_dist.data.dated import cell_texts, days_in, text_column
from wfo_dist.data.reading.cells import BadCell, first_true, quoted, spreadsheet_error
from wfo_dist.data.reading.formats import tables_of
from wfo_dist.data.reading.layout import Unclear, aligned_names
from wfo_dist.data.reading.names import plain, role_of
from wfo_dist.data.reading.numbers import Numbers
from wfo_dist.data.reading.rows import placed, symbol_rows
from wfo_dist.data.reading.table import RawTable
from wfo_dist.data.reading.text import list_table
from wfo_dist.data.sources import find_sources
from wfo_dist.data.suspects import date_text
from wfo_dist.errors import DataError, suggestion
from wfo_dist.study.data import DataSettings

_EX_DATE = re.compile(r"(ex|exdiv|exdividend|effective|execution|split)(date|day)")
# Among bars these could mean something else.
_PAYMENT = re.compile(r"cashamount|dps|distributions?(amount)?|dividend(e|en|os?|usd|eur|gbp)")
_AMOUNT = re.compile(r"[$€£]?[0.,]*[1-9][\d.,]*")
_NEW_FOR_OLD = re.compile(r"(\d+(?:\.\d+)?) ?(?::|/|-?for-?) ?(\d+(?:\.\d+)?)", re.IGNORECASE)


def read_actions(settings: DataSettings) -> dict[str, Actions]:
    """By symbol. A row given twice counts once."""
    if not settings.corporate_actions:
        return {}
    found: dict[str, dict[int, list[float]]] = {}
    for table in tables_of(find_sources(settings.corporate_actions), list_table):
        with placed(table):
            for symbol, row, day, values in _rows(table, settings):
                known = found.setdefault(symbol, {}).setdefault(day, [0.0, 0.0])
                for at, (name, value) in enumerate(zip(("split", "dividend"), values, strict=True)):
                    if value and known[at] not in (0, value):
                        raise BadCell(
                            row, f"{symbol} has another {name} on {date_text(day)}. Make them one row"
                        )
                    known[at] = value or known[at]
    actions = {}
    for symbol, by_day in found.items():
        days = sorted(by_day)
        splits, dividends = np.array([by_day[day] for day in days]).T
        actions[symbol] = Actions(np.array(days), np.where(splits > 0, splits, 1.0), dividends.copy())
    return actions


def check_symbols(actions: Collection[str], symbols: Collection[str], settings: DataSettings) -> None:
    """A symbol spelt another way would keep its splits. The file may well cover more than the data does."""
    strangers = [symbol for symbol in actions if symbol not in symbols]
    unlisted = {plain(symbol) for symbol in symbols if symbol not in actions} if strangers else set()
    misspelt = [symbol for symbol in strangers if plain(symbol) in unlisted]
    if misspelt or 0 < len(strangers) == len(actions):
        symbol = (misspelt or strangers)[0]
        raise DataError(
            f"{settings.corporate_actions}: the data has no symbol {symbol!r}. Spell it as the data does, in "
            f"a column called symbol. {suggestion(symbol, sorted(symbols))}"
        )


def _rows(table: RawTable, settings: DataSettings) -> Iterator[tuple[str, int, int, tuple[float, float]]]:
    """The symbol, row, day, split and dividend. 0 stands for no split or dividend."""
    if table.last_line == "cut":
        raise Unclear("its last line looks cut short. Complete it, and end it with a line break")
    names = aligned_names(table.header[-1:], table.kinds)[0]

    def matching(pattern: re.Pattern[str]) -> list[int]:
        return [n for n, name in enumerate(names) if pattern.fullmatch(plain(name))]

    def in_role(role: str) -> list[int]:
        found = [n for n, name in enumerate(names) if role_of(name)[0] == role]
        return sorted(found, key=lambda n: role_of(names[n])[1])

    dates, symbols = matching(_EX_DATE) + in_role("date"), in_role("symbol")
    split, dividend = (
        matching(SPLIT) or matching(re.compile("ratio")),
        matching(DIVIDEND) or matching(_PAYMENT),
    )
    if not dates or not (split or dividend):
        raise Unclear("corporate actions need the columns symbol and date, and split or dividend or both")
    cells = table.fetch([], range(len(names)))
    days = days_in(cells[dates[0]], settings.day_first, settings.timezone)
    none = np.zeros(len(days))
    splits = _splits(cells[split[0]], settings) if split else none
    splits[splits == 1] = 0
    dividends = (
        _amounts(cells[dividend[0]], settings, "dividend. Give the money for each share")
        if dividend
        else none
    )
    filled = (splits > 0) | (dividends > 0)
    if not (split and dividend):
        for n, name in enumerate(names):
            if name and n not in (*dates, *split, *dividend) and not role_of(name)[0]:
                _refuse_unread(name, cells[n], filled, "dividend" if split else "split")
    if (undated := filled & (days == NO_TIME)).any():
        raise BadCell(first_true(undated), "the row has no date. Give the first date at the new price")
    groups = symbol_rows(cells[symbols[0]], filled) if symbols else {table.stem: np.flatnonzero(filled)}
    for symbol, rows in groups.items():
        for row in rows.tolist():
            yield symbol, row, int(days[row]), (float(splits[row]), float(dividends[row]))


def _refuse_unread(name: str, column: pa.ChunkedArray, filled: Bools, lacking: str) -> None:
    """A number on a row without an event is an event of the other kind, unless every row has one, as with an id."""
    if filled.all():
        return
    none = "1" if lacking == "split" else ""
    given = np.array(
        [
            bool(_AMOUNT.fullmatch(cell) or _NEW_FOR_OLD.fullmatch(cell)) and cell.removesuffix(".0") != none
            for cell in cell_texts(column)
        ]
    )
    if (unread := given & ~filled).any() and not (filled.any() and given.all()):
        raise BadCell(
            first_true(unread),
            f"the row has only a number under {name!r}. If that is its {lacking}, call it {lacking}. If not, "
            f"add an empty column called {lacking}",
        )


def _splits(column: pa.ChunkedArray, settings: DataSettings) -> Floats:
    cells = cell_texts(column)
    ratios = {
        row: match
        for row, cell in enumerate(cells)
        if (match := _NEW_FOR_OLD.fullmatch(cell)) and float(match[2])
    }
    numbers = text_column(["" if row in ratios else cell for row, cell in enumerate(cells)])
    splits = _amounts(numbers, settings, "split. Give the new shares for each old one, as 2, 3:2 or 1-for-20")
    splits[list(ratios)] = [float(match[1]) / float(match[2]) for match in ratios.values()]
    return splits


def _amounts(column: pa.ChunkedArray, settings: DataSettings, wanted: str) -> Floats:
    if error := spreadsheet_error(column):
        raise error
    numbers = Numbers(column)
    if not (settings.decimal or numbers.mark):
        numbers.refuse_doubtful_comma()
    values, unread = numbers.read(numbers.mark or settings.decimal or ".")
    wrong = (values < 0) | np.array(["%" in cell for cell in cell_texts(column)], bool)
    if (wrong := wrong | (False if unread is None else unread)).any():
        raise BadCell(first_true(wrong), f"{quoted(column, first_true(wrong))} is no {wanted}")
    return np.nan_to_num(values)
