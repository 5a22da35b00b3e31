"""Delimited text to a table: its separator, where its header ends, and its rows as columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from mmap import mmap

import pyarrow as pa
import pyarrow.csv as arrow_csv

from wfo_dist.arrow import is_utf8, texts
from wfo_dist.data.reading.names import PRICES, role_of
from wfo_dist.data.reading.table import RawTable, commonest_kind, kind_of, shape_of
from wfo_dist.errors import DataError

Bytes = bytes | mmap

_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "gb18030", "cp932"]
_SEPARATORS = "\t;|, "
_LINES_ABOVE_ROWS = 100
_SAMPLE_ROWS = 5
_NO_ROWS = (
    f"{{}}: no dated rows start within its first {_LINES_ABOVE_ROWS} lines. "
    "Write dates as in 2024-01-31, or remove the file."
)
_COMMENT = re.compile(r"#(?![¡¿]?[A-Z][A-Z/0]*[!?]|\w/\w|NV\b)")  # But no spreadsheet's error.
_PROSE = re.compile(r"\W*$|[^\d\s]+ [^\d\s]")  # A note below a table is neither a symbol nor a date.
_LINE = re.compile(rb"([^\r\n]*)(?:\r\r?\n?|\n|$)")
_THREADED_BYTES = 4 << 20
_PLAIN = re.compile(r" *-?0+(\.0+)?([eE][-+]?0+)? *")
_ISO = re.compile(r"0000-00-00([ T]00:00(:00(\.0{1,6})?)?)?(?P<utc>Z)?")
_NO_VALUE = [*arrow_csv.ConvertOptions().null_values, "-", ".", "None"]


def text_table(data: Bytes, source: str, stem: str) -> RawTable:
    text = _as_utf8(data, source)
    lines, offsets = _head(text)
    separator = _separator(lines, source)
    rows = [cells_of(line, separator) for line in lines]
    first = _first_row(rows, source)
    sample = list(islice(filter(has_date, rows[first:]), _SAMPLE_ROWS)) or [rows[first]]
    width = Counter(map(len, sample)).most_common(1)[0][0]
    shapes = list(
        zip(*([shape_of(cell) for cell in row] for row in sample if len(row) == width), strict=True)
    )
    kinds = tuple(map(commonest_kind, shapes))
    header = tuple(tuple(cell.strip() for cell in row) for row in rows[:first] if any(map(str.strip, row)))
    has_quotes = text.find(b'"', offsets[first]) >= 0
    body = Body(memoryview(text)[offsets[first] :], separator, has_quotes, shapes, source, first + 1)
    table = RawTable(source, stem, header, kinds, body.columns, first + 1)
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


def list_table(data: Bytes, source: str, stem: str, may_be_empty: bool = False, header: str = "") -> RawTable:
    """A list of symbols or dates. Its rows need hold neither a date nor a number, so its header marks its start.

    A list that has no dates gives the `header` to suggest if it lacks one.
    """
    text = _as_utf8(data, source)[:].decode("utf-8-sig").rstrip("\x1a")
    lines = text.splitlines()
    if not (found := _list_header(lines)):
        if header:
            raise DataError(f"{source}: no line names the columns. Start the file with the line {header}")
        return text_table(data, source, stem)
    at, separator = found
    names = tuple(cell.strip() for cell in cells_of(lines[at], separator))
    widths = {len(cells_of(line, separator)) for line in lines[at + 1 : at + 1 + _SAMPLE_ROWS] if line}
    if widths == {len(names) + 1} and lines[at + 1].lstrip('"')[:2] in ('1"', f"1{separator}"):
        names = ("", *names)  # R leaves its row numbers without a name.
    body = [line.rstrip(",;") for line in lines[at + 1 :]] if len(names) == 1 else lines[at + 1 :]
    reader = csv.reader(
        (line.strip(" ") for line in body), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows: list[list[str]] = []
    try:
        for row in reader:
            row = [cell.strip() for cell in row]
            if row and (_COMMENT.match(row[0]) or (len(row) == 1 < len(names) and _PROSE.match(row[0]))):
                row = []
            if any(row[len(names) :]):
                raise csv.Error(f"it has {len(row)} fields where the header has {len(names)}")
            rows.append([*row, *[""] * len(names)][: len(names)])
            # Blank rows keep the line numbers right after a cell that spans several lines.
            rows += [[""] * len(names)] * (reader.line_num - len(rows))
    except csv.Error as error:
        raise DataError(
            f"{source}, line {at + 2 + len(rows)}: {error}. Correct or remove the line."
        ) from None
    if not (may_be_empty or any(map(any, rows))):
        raise DataError(f"{source}: there are no rows.")
    cells = list(zip(*rows or [[""] * len(names)], strict=True))
    kinds = tuple(commonest_kind(tuple(map(shape_of, islice(filter(None, own), 20)))) for own in cells)
    for kind, (*above, last) in zip(kinds, cells, strict=True) if text[-1] not in "\r\n" else ():
        if kind == "date" and last and looks_cut(last, [cell for cell in above if cell]):
            raise DataError(
                f"{source}, line {len(lines)}: {last!r} looks cut short. Complete and end the line."
            )
    columns = [pa.chunked_array([texts(own)]) for own in cells]
    return RawTable(source, stem, (names,), kinds, lambda *_: columns, at + 2)


def _list_header(lines: list[str]) -> tuple[int, str] | None:
    """The position and separator of the line that has the most names, among them a symbol's or a date's."""
    found = []
    for number, line in enumerate(lines[:_LINES_ABOVE_ROWS]):
        splits = {separator: cells_of(line[:4000], separator) or [""] for separator in _SEPARATORS[:-1]}
        separator = max(splits, key=lambda separator: len(splits[separator]))
        cells = splits[separator]
        named = any(role_of(cell)[0] in ("symbol", "date") and len(cell) > 2 for cell in cells)
        if named and not {"date", "count", "number"} & set(kinds_of(cells)) and not line.startswith("#"):
            found.append((-sum(map(bool, cells)), number, separator))
    return min(found)[1:] if found else None


def _as_utf8(data: Bytes, source: str) -> Bytes:
    """UTF-8 is what Arrow parses."""
    # UTF-16 without a byte-order mark can be valid UTF-8 too, with every other byte zero.
    if is_utf8(data) and b"\0" not in data[:4]:
        return data
    from charset_normalizer import from_bytes

    if (text := from_bytes(bytes(data), cp_isolation=_ENCODINGS, threshold=1.0).best()) is None:
        raise DataError(f"{source}: this is not text in a known encoding. Save it as CSV in UTF-8.")
    return text.output()


def _head(text: Bytes) -> tuple[list[str], list[int]]:
    """The lines down to a little below the top of the rows, and where each starts."""
    lines, offsets, numeric = [], [], 0
    for match in _LINE.finditer(text):
        lines.append(match[1].decode().removeprefix("\ufeff"))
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
    if 2 * sum(map(_is_lone_date, numeric)) > len(numeric):
        return "\t"  # A list of events has one column, and its dates may hold spaces and commas.
    # Sniffing is slow and is misled by titles, so it sees only the commonest outline of a row.
    outlines = [re.sub(r"[\w.:/+-]+", "0", line) for line in reversed(numeric)]
    try:
        return _sniff(max(outlines, key=lambda outline: (outlines.count(outline), len(outline))))
    except csv.Error:
        raise DataError(
            f"{source}: nothing parts the values in {numeric[-1][:60]!r}. "
            "Save it with commas, semicolons or tabs between them."
        ) from None


def _is_lone_date(line: str) -> bool:
    """In "2024-01-31 12.50" and "20240131 1250" a close follows the date, not a time of day."""
    shape = shape_of(line.strip(' "'))
    return kind_of(shape) in ("date", "count") and not re.fullmatch(r"[0./-]{8,},? +[0.]+", shape)


@lru_cache(maxsize=256)
def _sniff(outline: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff(re.sub(r'"[^"]*"', "0", outline).strip(" "), _SEPARATORS).delimiter


def _first_row(rows: list[list[str]], source: str) -> int:
    """The first row of values. A damaged one counts, so that it is refused rather than taken for a header."""
    dated = list(filter(has_date, rows))
    dated = [row for row in dated if len(row) > 1] or dated
    model = kinds_of(dated[-1]) if dated else ["date"]
    dated_by = "date" if "date" in model else "count"
    at = model.index(dated_by)

    def has_more(row: list[str]) -> bool:
        return any(map(str.strip, [*row[:at], *row[at + 1 :]]))

    # A date on its own is a title, unless the file is a list of dates.
    only_dates = not any(map(has_more, dated))
    for number, row in enumerate(rows):
        if not row or row[0].startswith("#"):
            continue
        if (kinds_of(row[at : at + 1]) == [dated_by] and (only_dates or has_more(row))) or holds_values(row):
            return number
    raise DataError(_NO_ROWS.format(source))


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
