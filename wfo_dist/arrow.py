"""NumPy arrays to Arrow's and back, through their buffers.

PyArrow's own conversions import pandas, which would double a small run.
"""

from collections.abc import Sequence
from mmap import mmap
from typing import Any

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Array, Bools


def column(values: Array, missing: Bools | None = None, kind: pa.DataType | None = None) -> pa.Array:
    """NaN becomes null, unless `missing` says which rows do. `kind` says what the values' bits stand for."""
    kind = kind or pa.from_numpy_dtype(values.dtype)
    if values.dtype.kind == "U":
        data = texts(values.tolist()).buffers()[1:]
    elif values.dtype.kind == "b":
        data = [_packed(values)]
    else:
        fixed = values.astype(np.int32) if kind == pa.date32() else np.ascontiguousarray(values)
        data = [pa.py_buffer(fixed.view(np.uint8))]
    if missing is None and values.dtype.kind == "f":
        missing = np.isnan(values)
    valid = _packed(~missing) if missing is not None and missing.any() else None
    return pa.Array.from_buffers(kind, len(values), [valid, *data])


def texts(values: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in values]
    return _strings([*map(len, encoded)], b"".join(encoded))


def taken(values: Sequence[Any], codes: Array) -> pa.Array:
    """Arrow's `take` would import its compute functions, which takes longer than writing the report."""
    known, rows = np.asarray(values), codes.astype(np.int64, copy=False)
    if known.dtype.kind != "U":
        return column(known.take(rows))
    encoded = [text.encode() for text in values]
    lengths = np.array([len(text) for text in encoded], np.int32)
    padded = np.array(encoded)
    letters = padded.take(rows).view(np.uint8)
    if lengths.min() < padded.itemsize:
        letters = letters[(np.arange(padded.itemsize) < lengths[:, None]).take(rows, axis=0).ravel()]
    return _strings(lengths.take(rows), letters)


def values_of(values: pa.Array | pa.ChunkedArray, dtype: Any, missing: float = 0) -> Array:
    """Fixed-width values, with `missing` for nulls. Not a copy, where it can be helped."""
    parts = []
    for chunk in filter(len, getattr(values, "chunks", [values])):
        rows, data = _rows(chunk), chunk.buffers()[1]
        part = _bits(data)[rows] if dtype is bool else np.frombuffer(data, dtype, rows.stop)[rows]
        parts.append(np.where(is_valid(chunk), part, missing) if chunk.null_count else part)
    if len(parts) == 1:
        return parts[0]
    # Arrow's pool hands back the pages that parsing has just released, which saves faulting in new ones.
    whole: Array = np.frombuffer(pa.allocate_buffer(len(values) * np.dtype(dtype).itemsize), dtype)
    return np.concatenate(parts, out=whole) if parts else whole


def bytes_of(strings: pa.Array) -> Array:
    """Text as UTF-8 bytes of one width."""
    _, offsets, data = (buffer or b"" for buffer in strings.buffers())
    edges = np.frombuffer(offsets, np.int32)[strings.offset : strings.offset + len(strings) + 1]
    lengths = np.diff(edges)
    letters = np.zeros((len(strings), lengths.max(initial=1)), np.uint8)
    if len(strings) and lengths.min() == letters.shape[1]:
        letters.ravel()[:] = np.frombuffer(data, np.uint8)[edges[0] : edges[-1]]
    elif len(strings):
        filled = np.arange(letters.shape[1]) < lengths[:, None]
        letters[filled] = np.frombuffer(data, np.uint8)[edges[0] : edges[-1]]
    return letters.view(f"S{letters.shape[1]}").ravel()


def is_valid(values: pa.Array) -> Bools:
    return _bits(values.buffers()[0])[_rows(values)] if values.null_count else np.ones(len(values), bool)


def is_utf8(data: bytes | mmap) -> bool:
    """Unlike decoding, this makes no copy of a large file."""
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _strings(lengths: Any, letters: Any) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(np.asarray(lengths, np.int32), out=offsets[1:], dtype=np.int32)
    return pa.Array.from_buffers(pa.string(), len(lengths), [None, *map(pa.py_buffer, (offsets, letters))])


def _rows(values: pa.Array) -> slice:
    return slice(values.offset, values.offset + len(values))


def _packed(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _bits(buffer: pa.Buffer) -> Bools:
    return np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little").view(bool)
