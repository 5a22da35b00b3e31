"""Cells to numbers, however they are spelt: 1.234,5 or $1,234.50 or (12.5) or 65.59K."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Array, Bools, Floats
from wfo_dist.arrow import values_of
from wfo_dist.data.reading.cells import BadCell, Shape, is_text, quoted, shapes_of

_CURRENCY = r"(?:[A-Z]{0,2}[$¢£¤¥₠-₿円元]|[A-Z]{3}T?|kr\.?|zł|Kč|Fr\.?|Rs\.?)"
NUMBER = re.compile(
    rf"""\s*'?(?P<bracket>\()?\s*(?P<before>[-+\u2212\u2013])?\s*{_CURRENCY}?\s*(?P<sign>[-+\u2212\u2013])?
    (?P<body>[.,]?\d(?:[\d.,'\u2019\ ]{{0,60}}\d)?\.?)
    (?:[eE](?P<power>[-+]?\d{{1,3}})|\s*(?P<unit>[kKMBT%]))?
    \s*{_CURRENCY}?\s*(?P<after>-)?(?(bracket)\))\s*""",
    re.VERBOSE,
)
_POWERS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "T": "e12", "%": "e-2", None: ""}
# Groups of two are how lakhs and crores are written.
_SPELT_WITH = {
    ".": re.compile(r"(0*|0{1,3}([,'\u2019 ]0{2,3})*[,'\u2019 ]000)(\.0*)?"),
    ",": re.compile(r"(0*|0{1,3}([.'\u2019 ]000)+)(,0*)?"),
}
_TRUTHS = {"true": 1.0, "false": 0.0}


class Numbers:
    """One column's numbers. Its decimal mark may have to come from the columns beside it."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.column = column.cast(pa.string()) if pa.types.is_decimal(column.type) else column

    @cached_property
    def _shapes(self) -> list[tuple[Shape, re.Match[str] | None, list[str]]]:
        """Each shape, its parts, and the decimal marks under which it is a number."""
        found = []
        for shape in shapes_of(self.column) if is_text(self.column) else ():
            match = NUMBER.fullmatch(shape.text)
            marks = [mark for mark, form in _SPELT_WITH.items() if match and form.fullmatch(match["body"])]
            if match and len(marks) == 2 and (shape.characters(match.start("body")) == ord("0")).any():
                marks = [mark for mark in marks if mark in match["body"]] or marks  # 0,123 has no thousands.
            found.append((shape, match, marks))
        return found

    @property
    def mark(self) -> str | None:
        """The decimal mark that most of this column's telling cells have."""
        votes = {".": 0, ",": 0}
        for shape, _, marks in self._shapes:
            if len(marks) == 1:
                votes[marks[0]] += len(shape.rows)
        return max(votes, key=votes.__getitem__) if any(votes.values()) else None

    def refuse_doubtful_comma(self) -> None:
        for shape, match, marks in self._shapes:
            if match and len(marks) == 2 and "," in match["body"]:
                raise BadCell(
                    shape.rows[0],
                    f"the comma in {quoted(self.column, shape.rows[0])} could mark decimals or thousands. "
                    'Set decimal = "," if it marks decimals, or decimal = "." if thousands',
                )

    def read(self, mark: str) -> tuple[Floats, Bools | None]:
        """The values (NaN for none), and which cells hold something that is no number, if any do."""
        if not is_text(self.column):
            column = self.column
            if column.type != pa.float64():
                column = column.cast(pa.float64(), safe=False)
            values = values_of(column, np.float64, np.nan)
            finite = np.isfinite(values)
            return (values if finite.all() else np.where(finite, values, np.nan)), None
        values = np.full(len(self.column), np.nan)
        unread = np.zeros(len(values), bool)
        for shape, match, marks in self._shapes:
            if match and mark in marks:
                values[shape.rows] = _values(shape, match, mark)
            elif shape.text.strip().lower() in _TRUTHS:
                values[shape.rows] = _TRUTHS[shape.text.strip().lower()]
            else:
                unread[shape.rows] = True
        values[np.isinf(values)] = np.nan
        return values, unread if unread.any() else None


def shared_mark(columns: Iterable[Numbers]) -> str | None:
    """The decimal mark of the first column that shows one."""
    return next(filter(None, (column.mark for column in columns)), None)


def _values(shape: Shape, match: re.Match[str], mark: str) -> Floats:
    """Respell the cells plainly and parse that, so that each is the very number a clean file gives."""
    signs = [match[name] for name in ("bracket", "before", "sign", "after")]
    plain: list[Array | int] = [ord("-")] if any(sign not in (None, "+") for sign in signs) else []
    for position in range(*match.span("body")):
        if shape.text[position] in ("0", mark):
            plain.append(ord(".") if shape.text[position] == mark else shape.characters(position))
    if match["power"]:
        plain += [ord("e"), *map(shape.characters, range(*match.span("power")))]
    plain += _POWERS[match["unit"]].encode()
    letters = np.empty((len(shape.rows), len(plain)), np.uint8)
    for position, letter in enumerate(plain):
        letters[:, position] = letter
    with np.errstate(over="ignore"):
        return letters.view(f"S{len(plain)}").ravel().astype(np.float64)
