"""A file of what is really held: a column of symbols, and one of quantities in shares or contracts."""

import re
from collections.abc import Mapping
from functools import partial
from math import isfinite
from pathlib import Path

import numpy as np

from wfo_dist.data.dated import cell_texts
from wfo_dist.data.reading.cells import BadCell, first_true, quoted
from wfo_dist.data.reading.formats import tables_of
from wfo_dist.data.reading.layout import Unclear
from wfo_dist.data.reading.names import plain, role_of
from wfo_dist.data.reading.numbers import Numbers
from wfo_dist.data.reading.rows import placed, symbol_rows
from wfo_dist.data.reading.table import RawTable
from wfo_dist.data.reading.text import list_table
from wfo_dist.data.sources import find_sources
from wfo_dist.errors import InputError

_QUANTITY = re.compile(r"quantity|qty|position|shares|contracts|units")


def read_positions(source: str | Path | Mapping[str, float]) -> dict[str, float]:
    """By symbol, negative for a short. A symbol's rows are added up."""
    if not isinstance(source, str | Path):
        held = {str(symbol): float(quantity) for symbol, quantity in source.items()}
        if missing := [symbol for symbol, quantity in held.items() if not isfinite(quantity)]:
            raise InputError(f"The position in {missing[0]} is not a number. Give 0 for none.")
        return held
    held = {}
    for table in tables_of(
        find_sources(str(source)), partial(list_table, may_be_empty=True, header="symbol,quantity")
    ):
        with placed(table):
            for symbol, quantity in _quantities(table).items():
                held[symbol] = held.get(symbol, 0.0) + quantity
    return held


def _quantities(table: RawTable) -> dict[str, float]:
    names = table.header[-1] if table.header else ()
    symbols = sorted((role_of(name)[1], n) for n, name in enumerate(names) if role_of(name)[0] == "symbol")
    quantities = [n for n, name in enumerate(names) if _QUANTITY.fullmatch(plain(name))]
    if not symbols or len(quantities) != 1:
        raise Unclear("positions need the columns symbol and quantity, and only one of quantities")
    if "side" in map(plain, names):
        raise Unclear("the column side is not read. Remove it, and write a short's quantity with a minus")
    cells = table.fetch([], range(len(names)))
    named, column = cells[symbols[0][1]], cells[quantities[0]]
    if not (filled := np.array(cell_texts(named), bool) | np.array(cell_texts(column), bool)).any():
        return {}
    numbers = Numbers(column)
    if numbers.mark is None:
        try:
            numbers.refuse_doubtful_comma()
        except BadCell as bad:
            cell = quoted(column, bad.row)
            raise BadCell(
                bad.row, f"the comma in {cell} could mark decimals or thousands. Leave it out"
            ) from None
    values, _ = numbers.read(numbers.mark or ".")
    if (wrong := np.isnan(values) & filled).any():
        cell = quoted(column, first_true(wrong))
        raise BadCell(first_true(wrong), f"{cell} is no quantity. Write a number, or 0 for none")
    return {symbol: float(values[rows].sum()) for symbol, rows in symbol_rows(named, filled).items()}
