"""Arrow columns as NumPy arrays, and text cells grouped by shape.

PyArrow's own conversions import pandas, which takes longer than reading 100 files. These read the buffers.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import SupportsInt

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Array, Bools, Ints

MISSING = re.compile(
    r"|[-\u2013\u2014.?]+|[-+]?(nan|inf|infinity)|null|none|nil|nat|nd|n[/.]?a\.?|<na>|\\n"
    r"|#[a-z][a-z/0 ]*[!?]?",
    re.IGNORECASE,
)
_TEXT = {kind.id for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null())}
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


class BadCell(Exception):
    """A cell that cannot be read. Whoever knows the file turns the row into a place."""

    def __init__(self, row: SupportsInt, problem: str) -> None:
        super().__init__(problem)
        self.row = int(row)


def values_of(column: pa.ChunkedArray, dtype: type, missing: float) -> Array:
    """A fixed-width column's values, with `missing` for nulls. Not a copy, where it can be helped."""
    parts = []
    for chunk in column.chunks:
        if not len(chunk):
            continue
        validity, data = chunk.buffers()
        rows = slice(chunk.offset, chunk.offset + len(chunk))
        part: Array = np.frombuffer(data, dtype, rows.stop)[rows]
        if chunk.null_count:
            valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
            part = np.where(valid, part, missing)
        parts.append(part)
    if len(parts) == 1:
        return parts[0]
    # Arrow's pool hands back the pages that parsing has just released, which saves faulting in new ones.
    whole: Array = np.frombuffer(pa.allocate_buffer(len(column) * np.dtype(dtype).itemsize), dtype)
    return np.concatenate(parts, out=whole) if parts else whole


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type.id in _TEXT


def distinct(column: pa.ChunkedArray) -> tuple[list[str], Array]:
    """A column's distinct texts, and which of them each row has. A null is empty text."""
    encoded = column.cast(pa.large_string()).combine_chunks().dictionary_encode(null_encoding="encode")
    texts = [text or "" for text in encoded.dictionary.to_pylist()]
    return texts, values_of(pa.chunked_array([encoded.indices]), np.int32, 0)


def rows_by_code(codes: Array, count: int) -> list[Ints]:
    """The rows, in order, that have each of the codes from 0 up to `count`."""
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])[:count]


@dataclass(frozen=True)
class Shape:
    """The cells of a column that differ only in their digits, so that one pattern match serves them all."""

    text: str  # Every digit is 0.
    rows: Ints
    starts: Ints
    data: Array

    def characters(self, position: int) -> Array:
        """Each cell's byte at this position of the text."""
        return self.data[len(self.text[:position].encode()) :][self.starts]

    def integers(self, start: int, stop: int) -> Ints:
        total = np.zeros(len(self.rows), np.int64)
        for position in range(start, stop):
            total *= 10
            total += self.characters(position) - ord("0")
        return total


def shapes_of(column: pa.ChunkedArray) -> Iterator[Shape]:
    """The shapes of a text column in order of appearance, but for those that mean "no value"."""
    import pyarrow.compute as pc

    texts = column.cast(pa.large_string()).combine_chunks()
    if not len(texts):
        return
    if not bytes(texts.buffers()[2] or b"").isascii():
        texts = pc.utf8_normalize(texts, "NFKC")  # Full-width digits and no-break spaces become plain ones.
    validity, offsets, buffer = texts.buffers()
    data = bytes(buffer or b"")
    zeroed = [validity, offsets, pa.py_buffer(data.translate(_DIGITS_TO_ZERO))]
    shaped = pa.Array.from_buffers(pa.large_string(), len(texts), zeroed, offset=texts.offset)
    shapes, codes = distinct(pa.chunked_array([shaped]))
    starts = np.frombuffer(offsets, np.int64, texts.offset + len(texts))[texts.offset :]
    for text, rows in zip(shapes, rows_by_code(codes, len(shapes)), strict=True):
        if not MISSING.fullmatch(text.strip()):
            yield Shape(text, rows, starts[rows], np.frombuffer(data, np.uint8))


def quoted(column: pa.ChunkedArray, row: SupportsInt) -> str:
    """A cell as a message shows it."""
    return repr(str(column[int(row)].as_py() or "")[:60])


def first_true(mask: Bools) -> int:
    return int(mask.argmax())


def text_column(texts: list[str]) -> pa.ChunkedArray:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.chunked_array([pa.Array.from_buffers(pa.large_string(), len(texts), buffers)])


def fixed_column(values: Array, kind: pa.DataType) -> pa.ChunkedArray:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.chunked_array([pa.Array.from_buffers(kind, len(values), buffers)])
