"""The columns of a result's tables as NumPy arrays, and its parameters as the axes of figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Array, Ints, evenly_spaced
from wfo_dist.arrow import bytes_of, is_valid, values_of
from wfo_dist.report.style import label
from wfo_dist.report.wording import setting
from wfo_dist.results.result import Result
from wfo_dist.study.cells import Value

_SAMPLED_STEPS = 20


def read(table: pa.Table, name: str) -> Array:
    """Null is NaN among floats and zero elsewhere. Text comes as UTF-8 bytes."""
    return _values(_whole(table[name]))


def is_null(table: pa.Table, name: str) -> Array:
    return ~is_valid(_whole(table[name]))


def listed(table: pa.Table, name: str, rows: Ints) -> list[Any]:
    """Some rows' values as Python's own, with None for null and NaN."""
    values, missing = read(table, name)[rows], is_null(table, name)[rows].tolist()
    plain = [value.decode() for value in values.tolist()] if values.dtype.kind == "S" else values.tolist()
    return [None if null or value != value else value for value, null in zip(plain, missing, strict=True)]


def positions(table: pa.Table, name: str, values: Sequence[Value]) -> Ints:
    """Where each row's value stands in `values`, which must hold it."""
    column = _whole(table[name])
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
    """The distinct values, sorted. `np.unique` would import `numpy.ma`, which is slow to load."""
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def spaced(length: int, most: int) -> Ints:
    """At most `most` evenly spaced positions below `length`. The last is always among them."""
    return length - 1 - evenly_spaced(length, max(most, 1))[::-1]


def _whole(column: pa.ChunkedArray) -> pa.Array:
    """Combining would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _values(column: pa.Array) -> Array:
    kind = column.type
    if pa.types.is_string(kind):
        return bytes_of(column)
    if pa.types.is_boolean(kind):
        return values_of(column, bool, False)
    if pa.types.is_floating(kind):
        return values_of(column, f"f{kind.byte_width}", np.nan)
    whole = values_of(column, f"i{kind.byte_width}")
    return whole.astype("M8[D]") if pa.types.is_date32(kind) else whole


@dataclass(frozen=True, eq=False)
class Scale:
    """`values` is a list in the study's order, or the `low`, `high` and `log` of a sampler's interval."""

    name: str
    values: Any

    @property
    def is_listed(self) -> bool:
        return isinstance(self.values, list)

    @property
    def is_numeric(self) -> bool:
        return not self.is_listed or not isinstance(self.values[0], bool | str)

    @property
    def is_whole(self) -> bool:
        return all(isinstance(value, int) for value in (self.values if self.is_listed else [self._reach]))

    @property
    def length(self) -> int:
        if self.is_listed:
            return len(self.values)
        return min(_SAMPLED_STEPS, self._reach + 1) if isinstance(self._reach, int) else _SAMPLED_STEPS

    def places(self, table: pa.Table) -> Ints:
        """Each row's step along the axis."""
        if self.is_listed:
            return positions(table, self.name, self.values)
        return np.searchsorted(self._edges()[1:-1], read(table, self.name), side="right")

    def labels(self, steps: int) -> list[str]:
        """The names of `steps` tiles, where step `n` falls in tile `n * steps // length`."""
        firsts = -(-np.arange(steps + 1) * self.length // steps)
        if self.is_listed:
            ends = [(self.values[a], self.values[b - 1]) for a, b in pairwise(firsts)]
        else:
            edges, whole = self._edges()[firsts].tolist(), isinstance(self._reach, int)
            ends = [(a, b - 1 if whole else b) for a, b in pairwise(edges)]
        dash = "\N{EN DASH}"
        return [label(setting(a) if a == b else f"{setting(a)}{dash}{setting(b)}") for a, b in ends]

    @property
    def _reach(self) -> int | float:
        return self.values["high"] - self.values["low"]

    def _edges(self) -> Any:
        low, high, steps = self.values["low"], self.values["high"], self.length
        spaced = np.geomspace if self.values["log"] else np.linspace
        if isinstance(self._reach, int):
            # Every step holds at least one whole number.
            rising = np.arange(steps + 1)
            return (
                np.maximum.accumulate(spaced(low, high + 1, steps + 1).round().astype(int) - rising) + rising
            )
        edges = spaced(low, high, steps + 1)
        digits = 2 + int(np.log10(np.max(np.abs(edges[1:]) / np.diff(edges))))
        return np.array([float(f"{edge:.{digits}g}") for edge in edges])


def varied(summary: Mapping[str, Any]) -> list[Scale]:
    """The parameters that have more than one value."""
    return [
        Scale(name, values)
        for name, values in summary["settings"]["params"].items()
        if (len(values) > 1 if isinstance(values, list) else values["low"] < values["high"])
    ]


def risk_free_returns(result: Result) -> Array:
    """Of each out-of-sample session."""
    oos, settings = result.tables["oos"], result.summary["settings"]
    if "risk_free" in oos.column_names:
        return read(oos, "risk_free")
    return np.full(len(oos), settings["execution"]["risk_free"] / settings["data"]["sessions_per_year"])
