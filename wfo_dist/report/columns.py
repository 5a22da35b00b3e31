"""Arrow columns as NumPy arrays. Arrow's own conversions import pandas, which would double a small run."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Array, Ints
from wfo_dist.study.cells import Value


def read(table: pa.Table, name: str) -> Array:
    """Null is NaN among floats and arbitrary elsewhere. Text comes as UTF-8 bytes."""
    return _values(table[name].combine_chunks())


def is_null(table: pa.Table, name: str) -> Array:
    return ~_valid(table[name].combine_chunks())


def positions(table: pa.Table, name: str, values: Sequence[Value]) -> Ints:
    """Where each row's value stands in `values`, which must hold it."""
    column = table[name].combine_chunks()
    if pa.types.is_dictionary(column.type):
        return _locate(_values(column.dictionary), values)[_values(column.indices)]
    return _locate(_values(column), values)


def _locate(found: Array, values: Sequence[Value]) -> Ints:
    known = np.array([value.encode() if isinstance(value, str) else value for value in values])
    if known.dtype.kind == found.dtype.kind == "i" and 0 <= known.min() <= known.max() < len(found):
        by_value = np.zeros(known.max() + 1, np.int64)  # Several times as fast as a search.
        by_value[known] = np.arange(len(known))
        return by_value.take(found, mode="clip")
    order = np.argsort(known)
    return order[np.searchsorted(known[order], found).clip(max=len(known) - 1)]


def distinct(values: Array) -> Array:
    """In order. `np.unique` would import `numpy.ma`."""
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def spaced(length: int, most: int) -> Ints:
    """At most `most` evenly spaced positions below `length`. The last is always among them."""
    return np.linspace(length - 1, 0, min(length, max(most, 1))).round().astype(np.int64)[::-1]


def _values(column: pa.Array) -> Array:
    kind, buffers = column.type, [buffer or b"" for buffer in column.buffers()]
    rows = slice(column.offset, column.offset + len(column))
    if pa.types.is_boolean(kind):
        return _bits(buffers[1])[rows]
    if pa.types.is_date32(kind):
        return np.frombuffer(buffers[1], np.int32, rows.stop)[rows].astype("M8[D]")
    if pa.types.is_string(kind):
        edges = np.frombuffer(buffers[1], np.int32)[rows.start : rows.stop + 1]
        lengths, data = np.diff(edges), np.frombuffer(buffers[2], np.uint8)
        letters = np.zeros((len(column), lengths.max(initial=1)), np.uint8)
        if len(column):
            letters[np.arange(letters.shape[1]) < lengths[:, None]] = data[edges[0] : edges[-1]]
        return letters.view(f"S{letters.shape[1]}").ravel()
    letter = "f" if pa.types.is_floating(kind) else "i"
    values = np.frombuffer(buffers[1], f"{letter}{kind.byte_width}", rows.stop)[rows]
    return np.where(_valid(column), values, np.nan) if letter == "f" and column.null_count else values


def _valid(column: pa.Array) -> Array:
    if not column.null_count:
        return np.ones(len(column), bool)
    return _bits(column.buffers()[0])[column.offset : column.offset + len(column)]


def _bits(buffer: pa.Buffer) -> Array:
    return np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little").view(bool)
