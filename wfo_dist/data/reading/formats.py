"""The tables inside a file or a DataFrame."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import time
from importlib import import_module
from typing import IO, Any

import pyarrow as pa

from wfo_dist.data.reading.cells import is_text
from wfo_dist.data.reading.names import role_of
from wfo_dist.data.reading.table import Header, Kind, Table, commonest_kind, shape_of
from wfo_dist.data.reading.text import Bytes, text_table
from wfo_dist.data.sources import MOST_BYTES, Source, is_data_file, refuse_oversize, stem_of
from wfo_dist.errors import DataError

_COMPRESSED = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
_TUPLE = re.compile(r"\('(.*)', '(.*)'\)")  # How pandas saves a column with two levels of name.


def tables_in(data: Bytes, source: str, stem: str, partitions: Mapping[str, str]) -> list[Table]:
    """Files are told apart by content, not by name. `partitions` are the key=value folders above this one."""
    try:
        unpacked = _decompressed(data, source)
        tables = list(_tables(unpacked, source, stem, partitions))
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Each library has failures of its own for a damaged file.
        raise DataError(
            f"{source}: it is damaged or only partly written ({error}). Save it again."
        ) from error
    for table in tables:
        if unpacked is not data or table.source != source:
            table.body, table.last_line = None, ""  # An archive that was cut short cannot be opened.
    return tables


def tables_of(sources: Iterable[Source]) -> Iterator[Table]:
    for source in sources:
        yield from tables_in(source.read(), source.location, source.stem, source.partitions)


def frame_table(frame: Any, source: str, stem: str) -> Table:
    import pandas as pd

    if isinstance(frame, pd.Series):
        frame = frame.to_frame("close")
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"{source} is a {type(frame).__name__}. Pass a pandas DataFrame, or a dict of them.")
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level for level in levels if not isinstance(level, pd.RangeIndex) and level.name not in frame]
    depth = frame.columns.nlevels
    names: list[Any] = [(_level_name(level, len(levels)),) * depth for level in levels]
    names += [name if depth > 1 else (name,) for name in frame.columns]
    columns = []
    values: Any
    for values in [*levels, *(column for _, column in frame.items())]:
        if isinstance(values.dtype, pd.PeriodDtype):
            values = _times_of(pd.PeriodIndex(values))
        try:
            column = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
            column = pa.array(values.astype(str), from_pandas=True)
        columns.append(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column]))
    header = tuple(tuple(str(name[row]) for name in names) for row in range(depth))
    return _typed_table(header, columns, source, stem)


def _times_of(periods: Any) -> Any:
    """A week's or a month's close belongs to its last day."""
    starts, last_days = periods.start_time, periods.end_time.normalize()
    return starts.where(starts > last_days, last_days)


def _level_name(level: Any, levels: int) -> str:
    if level.name is not None:
        return str(level.name)
    labels = (
        level.inferred_type == "string" and commonest_kind(tuple(map(shape_of, level[:8].dropna()))) != "date"
    )
    return "symbol" if levels > 1 and labels else ""


def _decompressed(data: Bytes, source: str) -> Bytes:
    if data[:4] == b"\x28\xb5\x2f\xfd":
        return _limited(pa.CompressedInputStream(pa.BufferReader(data), "zstd"), source)
    for magic, module in _COMPRESSED.items():
        if data[: len(magic)] == magic:
            return _limited(import_module(module).open(io.BytesIO(data)), source)
    return data


def _limited(stream: IO[bytes], source: str) -> bytes:
    out = io.BytesIO()
    while out.tell() <= MOST_BYTES and (block := stream.read(1 << 22)):
        out.write(block)
    refuse_oversize(source, out.tell())
    return out.getvalue()


def _tables(data: Bytes, source: str, stem: str, partitions: Mapping[str, str]) -> Iterator[Table]:
    if data[:4] == b"PAR1":
        from pyarrow.parquet import ParquetFile

        table = ParquetFile(pa.BufferReader(data), pre_buffer=False).read(use_threads=len(data) > 1 << 22)
        yield _arrow_table(table, source, stem, partitions)
    elif data[:6] == b"ARROW1" or data[:4] == b"\xff\xff\xff\xff":
        opened = pa.ipc.open_file if data[:1] == b"A" else pa.ipc.open_stream
        yield _arrow_table(opened(pa.BufferReader(data)).read_all(), source, stem, partitions)
    elif data[:4] == b"\xd0\xcf\x11\xe0":
        yield from _sheets(data, source, stem)
    elif data[:4] == b"PK\x03\x04":
        yield from _members(data, source, stem)
    elif not len(data):
        raise DataError(f"{source}: the file is empty. Download it again, or remove it.")
    else:
        symbols = [value for key, value in partitions.items() if role_of(key)[0] == "symbol"]
        yield text_table(data, source, symbols[0] if symbols else stem)


def _members(data: Bytes, source: str, stem: str) -> Iterator[Table]:
    from zipfile import ZipFile

    archive = ZipFile(io.BytesIO(data))
    refuse_oversize(source, sum(member.file_size for member in archive.infolist()))
    if {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
        yield from _sheets(data, source, stem)
        return
    names = [name for name in archive.namelist() if is_data_file(name.rpartition("/")[2], archives=False)]
    if not names:
        raise DataError(f"{source}: the archive holds no CSV, Parquet, Feather or Excel file.")
    for name in names:
        own_stem = stem if len(names) == 1 else stem_of(name.rpartition("/")[2])
        yield from _tables(_decompressed(archive.read(name), source), f"{source}/{name}", own_stem, {})


def _sheets(data: Bytes, source: str, stem: str) -> Iterator[Table]:
    """The sheets that hold dated rows. If there are several, each is named after its symbol."""
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    tables, failures = [], []
    for name in book.sheet_names:
        text = io.StringIO()
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
        try:
            tables.append(text_table(text.getvalue().encode(), f"{source}, sheet {name!r}", name))
        except DataError as failure:
            failures.append(failure)
    with_bars = [table for table in tables if {"number", "count"} & set(table.kinds) and len(table.kinds) > 1]
    if not (tables := with_bars or tables):
        raise failures[0]
    if len(tables) == 1:
        tables[0].stem = stem
    yield from tables


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat("seconds") if isinstance(cell, time) else " ".join(str(cell).split())


def _arrow_table(table: pa.Table, source: str, stem: str, partitions: Mapping[str, str]) -> Table:
    table.validate(full=True)
    for key, value in partitions.items():
        telling = role_of(key)[0] == "symbol" or (role_of(key)[0] == "date" and len(value) >= 8)
        if telling and key not in table.column_names:
            table = table.append_column(key, pa.repeat(value, len(table)))
    for described in (table.schema.pandas_metadata or {}).get("columns", ()):
        period, name = re.fullmatch(r"period\[(.+)\]", str(described["numpy_type"])), described["field_name"]
        if period and name in table.column_names:  # Saved as a count, which would pass for a serial date.
            import pandas as pd

            periods = pd.PeriodIndex.from_ordinals(table[name].to_numpy(), freq=period[1])
            table = table.set_column(table.column_names.index(name), name, pa.array(_times_of(periods)))
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    pairs = [_TUPLE.fullmatch(name) for name in names]
    header: Header = (tuple(names),)
    if any(pairs):
        header = tuple(
            tuple(p[row] if p else name for p, name in zip(pairs, names, strict=True)) for row in (1, 2)
        )
    return _typed_table(header, table.columns, source, stem)


def _typed_table(header: Header, columns: list[pa.ChunkedArray], source: str, stem: str) -> Table:
    columns = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in columns]
    kinds = [_kind(column) for column in columns]
    # Lists, structs and the like are of no use, and nothing later need know of them.
    columns = [
        c if kind else pa.chunked_array([pa.nulls(len(c))]) for c, kind in zip(columns, kinds, strict=True)
    ]
    if not columns or not len(columns[0]):
        raise DataError(f"{source}: there are no rows.")
    return Table(source, stem, header, tuple(kind or "text" for kind in kinds), lambda *_: columns)


def _kind(column: pa.ChunkedArray) -> Kind | None:
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return "clock"
    if pa.types.is_floating(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_integer(kind) or is_text(column):
        return commonest_kind(tuple(shape_of(str(cell)) for cell in column.slice(0, 8).to_pylist()))
    return None
