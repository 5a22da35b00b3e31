"""Delimited text to a table: where the header ends, and what to do with rows of the wrong length."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from mmap import mmap

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from wfo_dist.data.reading.names import PRICES
from wfo_dist.data.reading.table import Table, commonest_kind, kind_of, shape_of
from wfo_dist.errors import DataError

Bytes = bytes | mmap
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "gb18030", "cp932"]
_SEPARATORS = "\t;|, "
_LINES_ABOVE_ROWS = 100
_SAMPLE_ROWS = 5
_NO_ROWS = f"{{}}: no dated rows start within its first {_LINES_ABOVE_ROWS} lines. Correct or remove it."
_THREADED_BYTES = 4 << 20
_LINE = re.compile(rb"([^\r\n]*)(?:\r\r?\n?|\n|$)")
_PLAIN = re.compile(r" *-?0+(\.0+)?([eE][-+]?0+)? *")
_ISO = re.compile(r"0000-00-00([ T]00:00(:00(\.0{1,6})?)?)?(?P<utc>Z)?")


def text_table(data: Bytes, source: str, stem: str) -> Table:
    text = _utf8(data, source)
    lines, offsets = _head(text)
    separator = _separator(lines, source)
    rows = [_cells(line, separator) for line in lines]
    first = _first_row(rows, source)
    sample = list(islice(filter(_has_date, rows[first:]), _SAMPLE_ROWS)) or [rows[first]]
    width = Counter(map(len, sample)).most_common(1)[0][0]
    shapes = list(
        zip(*([shape_of(cell) for cell in row] for row in sample if len(row) == width), strict=True)
    )
    kinds = tuple(map(commonest_kind, shapes))
    header = tuple(tuple(cell.strip() for cell in row) for row in rows[:first] if any(map(str.strip, row)))
    body = _Body(memoryview(text)[offsets[first] :], separator, shapes, source, first + 1)
    table = Table(source, stem, header, kinds, body.columns, first + 1)
    if body.drop_half_written_line():
        table.remarks.append("its last line is cut short, as if still being written, and was left out")
        table.last_line = "cut"
    elif not text[-8:].rstrip(b"\x1a \t").endswith((b"\n", b"\r")):
        table.last_line = "open"
    elif text is data and text[-1:] == b"\n":
        table.body = offsets[first]
    if header and len(PRICES) < len(header[-1]) < width and set(shapes[-1]) == {"000"} and kinds[0] != "text":
        raise table.error("rows have more fields than names, as if thousands marks had split a number", 0)
    return table


def _utf8(data: Bytes, source: str) -> Bytes:
    if np.frombuffer(data, np.uint8).max(initial=0) < 128 and b"\0" not in data[:64]:
        return data  # ASCII is parsed where it lies, without a copy.
    from charset_normalizer import from_bytes

    fits = from_bytes(bytes(data), cp_isolation=_ENCODINGS, threshold=1.0)
    # The library ranks by likeness to prose, which on a table of numbers can put valid UTF-8 second.
    decoded = min(fits, key=lambda fit: "utf_8" not in fit.could_be_from_charset, default=None)
    if decoded is None:
        raise DataError(f"{source}: this is not text in a known encoding. Save it as CSV in UTF-8.")
    return decoded.output()


def _head(text: Bytes) -> tuple[list[str], list[int]]:
    """The lines down to a little below the top of the rows, and where each starts."""
    lines, offsets, numeric = [], [], 0
    for match in _LINE.finditer(text):
        lines.append(match[1].decode(errors="replace"))
        offsets.append(match.start())
        numeric = numeric + 1 if _is_numeric(lines[-1]) else 0
        if numeric > _SAMPLE_ROWS or len(lines) > _LINES_ABOVE_ROWS:
            break
    return lines, offsets


def _is_numeric(line: str) -> bool:
    return shape_of(line[:400]).count("0") >= 6 and not line.startswith("#")


def _separator(lines: list[str], source: str) -> str:
    numeric = [line[:400] for line in lines if _is_numeric(line)][-5:]
    if not numeric:
        raise DataError(_NO_ROWS.format(source))
    # Sniffing is slow and is misled by titles, so it sees only the commonest outline of a row.
    outlines = [re.sub(r"[\w.:/+-]+", "0", line) for line in reversed(numeric)]
    return _sniff(max(outlines, key=lambda outline: (outlines.count(outline), len(outline))))


@lru_cache(maxsize=256)
def _sniff(outline: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(re.sub(r'"[^"]*"', "0", outline).strip(" "), _SEPARATORS).delimiter
    except csv.Error:
        return ","  # There is one column.


def _cells(line: str, separator: str) -> list[str]:
    if separator == " " or '"' in line:
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return line.split(separator)


def _has_date(row: list[str]) -> bool:
    return any(kind_of(shape_of(cell)) in ("date", "count") for cell in row) and not row[0].startswith("#")


def _first_row(rows: list[list[str]], source: str) -> int:
    """The first row of values. A damaged one counts, so that it is refused rather than taken for a header."""
    model = next((_kinds(row) for row in reversed(rows) if len(row) > 1 and _has_date(row)), ["date"])
    dated_by = "date" if "date" in model else "count"
    at = model.index(dated_by)
    for number, row in enumerate(rows):
        if not row or row[0].startswith("#"):
            continue
        kinds = _kinds(row[: at + 1])
        alone = len(model) > 1 and not any(
            cell.strip() for cell in [*row[:at], *row[at + 1 :]]
        )  # As in a title.
        if (kinds[at:] == [dated_by] and not alone) or _holds_values(row):
            return number
    raise DataError(_NO_ROWS.format(source))


def _kinds(row: list[str]) -> list[str]:
    return [kind_of(shape_of(cell)) for cell in row]


def _holds_values(row: list[str]) -> bool:
    """Mostly numbers. Tickers can be whole numbers too, but then the row starts with a word or nothing."""
    if re.search(r"\d", row[0]):
        numbers = sum(kind in ("number", "count") for kind in _kinds(row))
    else:
        numbers = sum(1 for cell in row if re.fullmatch(r"\s*-?\d+[.,]\d+\s*", cell))
    return len(row) > 1 and 2 * numbers > len(row)


@dataclass
class _Body:
    """The text from the first row on."""

    text: memoryview
    separator: str
    shapes: list[tuple[str, ...]]  # Of each column's first cells.
    source: str
    first_line: int

    def drop_half_written_line(self) -> bool:
        """Many whole files lack a final line end, so the line must also look unlike those before it."""
        if self.text[-1:] in (b"\n", b"\r"):
            return False
        *before, last = bytes(self.text[-max(1 << 14, 64 * len(self.shapes)) :]).splitlines() or [b""]
        line = last.decode(errors="replace")
        cells = _cells(line, self.separator)
        rows = [_cells(earlier.decode(errors="replace"), self.separator) for earlier in before[1:]]
        ends = [row[-1].strip() for row in rows if len(row) == len(self.shapes)]
        if len(cells) < len(self.shapes):
            cut = any(map(str.isdigit, line)) or len(line.strip()) < 12
        else:
            cut = line.count('"') % 2 == 1 or "\0" in line or _looks_cut(cells[-1].strip(), ends)
        if cut := cut and bool(before) and bool(line.strip("\x1a` \t")):
            self.text = self.text[: len(self.text) - len(last)]
        return cut

    def columns(self, times: Collection[int], labels: Collection[int]) -> list[pa.ChunkedArray]:
        """Each attempt is slower and more forgiving than the one before."""
        spelt = any("," in cell and kind_of(cell) == "number" for column in self.shapes for cell in column)
        types = [
            pa.string() if spelt or number in labels else _fast_type(shapes, number in times)
            for number, shapes in enumerate(self.shapes)
        ]
        texts = [pa.string()] * len(types)
        if self.separator != " ":
            for attempt in (types, texts):
                try:
                    columns = _parse(self.text, self.separator, attempt)
                except pa.ArrowInvalid:
                    continue
                if attempt is texts and self._quotes_mislead(columns):
                    break
                return columns
        return _parse(self._evened(), "\t", texts)

    def _quotes_mislead(self, columns: list[pa.ChunkedArray]) -> bool:
        """Arrow reads neither a quote after a space nor one left open as a person would."""
        text = bytes(self.text)
        lines = max(text.count(b"\n"), text.count(b"\r"))
        return b'"' in text and (self.separator.encode() + b' "' in text or len(columns[0]) < lines)

    def _evened(self) -> bytes:
        """The rows rewritten at one length. One that holds a date must not lose or lack a value."""
        width, out = len(self.shapes), io.StringIO()
        usual = max((n for n, shapes in enumerate(self.shapes, 1) if any(map(str.strip, shapes))), default=1)
        writer = csv.writer(out, delimiter="\t", lineterminator="\n")
        lines = (line.strip(" ") for line in io.TextIOWrapper(io.BytesIO(self.text), "utf-8", newline=None))
        reader = csv.reader(
            (line.rstrip(" \n") for line in lines),
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
        )
        dates = [n for n, shapes in enumerate(self.shapes) if commonest_kind(shapes) in ("date", "count")]
        done = 0
        try:
            for row in reader:
                if len(row) < usual or any(map(str.strip, row[width:])):
                    if (row and _holds_values(row)) or (
                        len(row) > 1 and _has_date([row[n] for n in dates if n < len(row)] or [""])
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


def _looks_cut(cell: str, earlier: list[str]) -> bool:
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
        arrow_csv.ConvertOptions(column_types=dict(zip(names, types, strict=True))),
    )
    return list(table.columns)
