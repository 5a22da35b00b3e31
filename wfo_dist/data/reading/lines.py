"""What one line of delimited text holds."""

import csv
import re

from wfo_dist.data.reading.table import kind_of, shape_of


def cells_of(line: str, separator: str) -> list[str]:
    if separator == " " or '"' in line:
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return line.split(separator)


def kinds_of(row: list[str]) -> list[str]:
    return [kind_of(shape_of(cell)) for cell in row]


def has_date(row: list[str]) -> bool:
    return any(kind_of(shape_of(cell)) in ("date", "count") for cell in row) and not row[0].startswith("#")


def holds_values(row: list[str]) -> bool:
    """Mostly numbers. Tickers can be whole numbers too, but then the row starts with a word or nothing."""
    if re.search(r"\d", row[0]):
        numbers = sum(kind in ("number", "count") for kind in kinds_of(row))
    else:
        numbers = sum(1 for cell in row if re.fullmatch(r"\s*-?\d+[.,]\d+\s*", cell))
    return len(row) > 1 and 2 * numbers > len(row)


def looks_cut(cell: str, earlier: list[str]) -> bool:
    """Whether a last field stops short of the way its column is written."""
    if len(earlier) < 5 or not all(earlier):
        return False
    if not cell or cell[-1] in ".,-":
        return True
    if kind_of(shape_of(earlier[-1])) not in ("number", "count"):
        return cell not in earlier and len(cell) < min(map(len, earlier))
    fewest, *_, most = sorted(map(_decimals, earlier))
    if _decimals(cell) < fewest and (fewest == most or _decimals(cell) == 0 or _decimals(cell) < fewest - 2):
        return True
    if cell.isdigit() and all(text.replace(".", "", 1).isdigit() for text in earlier):
        return float(cell) < min(map(float, earlier)) / 2 and len(cell) < max(map(len, earlier))
    return False


def _decimals(cell: str) -> int:
    match = re.search(r"[.,](\d*)\D*$", cell)
    return len(match[1]) if match else 0
