"""The rows of delimited text as columns, and what to do with rows of the wrong length."""

import csv
import io
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.csv as arrow_csv

from wfo_dist.data.reading.lines import cells_of, has_date, holds_values, looks_cut
from wfo_dist.data.reading.table import commonest_kind, kind_of
from wfo_dist.errors import DataError

_THREADED_BYTES = 4 << 20
_PLAIN = re.compile(r" *-?0+(\.0+)?([eE][-+]?0+)? *")
_ISO = re.compile(r"0000-00-00([ T]00:00(:00(\.0{1,6})?)?)?(?P<utc>Z)?")
_NO_VALUE = [*arrow_csv.ConvertOptions().null_values, "-", ".", "None"]


@dataclass
class Body:
    """The text from the first row on."""

    text: memoryview
    separator: str
    has_quotes: bool
    shapes: list[tuple[str, ...]]  # Of each column's first cells.
    source: str
    first_line: int

    def drop_half_written_line(self) -> bool:
        """Many whole files lack a final line end, so the line must also look unlike those before it."""
        if self.text[-1:] in (b"\n", b"\r"):
            return False
        *before, last = bytes(self.text[-max(1 << 14, 64 * len(self.shapes)) :]).splitlines() or [b""]
        line = last.decode(errors="replace")
        cells = cells_of(line, self.separator)
        rows = [cells_of(earlier.decode(errors="replace"), self.separator) for earlier in before[1:]]
        ends = [row[-1].strip() for row in rows if len(row) == len(self.shapes)]
        if len(cells) < len(self.shapes):
            cut = any(map(str.isdigit, line)) or len(line.strip()) < 12
        else:
            cut = line.count('"') % 2 == 1 or "\0" in line or looks_cut(cells[-1].strip(), ends)
        if cut := cut and bool(before) and bool(line.strip("\x1a` \t")):
            self.text = self.text[: len(self.text) - len(last)]
        return cut

    def columns(self, times: Collection[int], labels: Collection[int]) -> list[pa.ChunkedArray]:
        """Rows that are all like the first are parsed where they lie. Otherwise each is judged by itself."""
        spelt = any("," in cell and kind_of(cell) == "number" for column in self.shapes for cell in column)
        types = [
            pa.string() if spelt or number in labels else _fast_type(shapes, number in times)
            for number, shapes in enumerate(self.shapes)
        ]
        if self.separator != " ":
            with suppress(pa.ArrowInvalid):
                columns = _parse(self.text, self.separator, types)
                if not (self.has_quotes and pa.string() in types and self._quotes_mislead(len(columns[0]))):
                    return columns
        return _parse(self._evened(), "\t", [pa.string()] * len(types))

    def _quotes_mislead(self, rows: int) -> bool:
        """Arrow keeps a quote that follows a space, and lets one left open swallow the rows below."""
        text = bytes(self.text)
        lines = max(text.count(b"\n"), text.count(b"\r")) + (not text.endswith((b"\n", b"\r")))
        return rows < lines or f'{self.separator} "'.encode() in text

    def _evened(self) -> bytes:
        """The rows rewritten at one length. One that holds a date must not lose or lack a value."""
        width, out = len(self.shapes), io.StringIO()
        usual = max((n for n, shapes in enumerate(self.shapes, 1) if any(map(str.strip, shapes))), default=1)
        writer = csv.writer(out, delimiter="\t", lineterminator="\n")
        lines = io.TextIOWrapper(io.BytesIO(self.text), "utf-8-sig", newline=None)
        reader = csv.reader(
            (line.strip(" \n") for line in lines),
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
        )
        dates = [n for n, shapes in enumerate(self.shapes) if commonest_kind(shapes) in ("date", "count")]
        done = 0
        try:
            for row in reader:
                if len(row) < usual or any(map(str.strip, row[width:])):
                    if (row and holds_values(row)) or (
                        len(row) > 1 and has_date([row[n] for n in dates if n < len(row)] or [""])
                    ):
                        raise csv.Error(f"it has {len(row)} fields where the first rows have {width}")
                    row = []
                writer.writerow([*row[:width], *[""] * (width - len(row))])
                out.write("\n" * (reader.line_num - done - 1))  # So that rows keep their line numbers.
                done = reader.line_num
        except csv.Error as error:
            line = self.first_line + done
            raise DataError(f"{self.source}, line {line}: {error}. Correct or remove the line.") from None
        return out.getvalue().encode()


@lru_cache(maxsize=4096)
def _fast_type(shapes: tuple[str, ...], holds_times: bool) -> pa.DataType:
    """The type that Arrow can parse the column to directly, if its first cells are a guide."""
    if holds_times:
        if iso := _ISO.fullmatch(shapes[0]):
            return pa.timestamp("us", "UTC" if iso["utc"] else None)
        return pa.int64() if re.fullmatch(r"0{8,19}", shapes[0]) else pa.string()
    return pa.float64() if all(_PLAIN.fullmatch(shape) or not shape for shape in shapes) else pa.string()


def _parse(text: bytes | memoryview, separator: str, types: list[pa.DataType]) -> list[pa.ChunkedArray]:
    names = [str(number) for number in range(len(types))]
    large = len(text) > _THREADED_BYTES
    table = arrow_csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        arrow_csv.ReadOptions(
            column_names=names, use_threads=large, block_size=min(len(text), _THREADED_BYTES) + 1
        ),
        arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(column_types=dict(zip(names, types, strict=True)), null_values=_NO_VALUE),
    )
    return list(table.columns)
