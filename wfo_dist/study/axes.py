"""The `[params]` table: each parameter's values."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from wfo_dist.errors import suggestion
from wfo_dist.study.cells import Value
from wfo_dist.study.section import quoted

MAX_AXIS_VALUES = 1_000_000
_RANGE_KEYS = ("from", "to", "step", "ratio", "log")


@dataclass(frozen=True)
class Interval:
    """Every number between two bounds, which only a sampler can search."""

    low: int | float
    high: int | float
    log: bool = False


Axis = tuple[Value, ...] | Interval


def is_numeric(axis: Axis) -> bool:
    return isinstance(axis, Interval) or not any(isinstance(value, bool | str) for value in axis)


def combinations_of(axes: Iterable[Axis]) -> int:
    """Of the listed values, before `search.where` leaves any out. An interval adds none."""
    return math.prod(len(axis) for axis in axes if not isinstance(axis, Interval))


def parse_axis(written: Any) -> Axis:
    """A single value, a list or a range, as its values in the order written."""
    if isinstance(written, Interval):
        return written
    if isinstance(written, dict):
        return _parse_range(written)
    listed = written if isinstance(written, list | tuple | range | np.ndarray) else [written]
    if not 0 < len(listed) <= MAX_AXIS_VALUES:
        raise ValueError(f"list from 1 to {MAX_AXIS_VALUES:,} values")
    values = tuple(_scalar(value) for value in listed)
    if len({(isinstance(value, bool), isinstance(value, str)) for value in values}) > 1:
        raise ValueError("numbers, text and true/false cannot share an axis: keep one kind")
    if len(set(values)) < len(values):
        raise ValueError("a value is listed twice: list each once")
    return values


def _scalar(value: Any) -> Value:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63):
        return value
    raise ValueError(f"{quoted(value)} is not a finite number under 2**63, text or true/false")


def _parse_range(written: dict[str, Any]) -> Axis:
    for key, value in written.items():
        if key not in _RANGE_KEYS:
            raise ValueError(f"unknown key {key!r}. {suggestion(key, _RANGE_KEYS)}")
        if isinstance(_scalar(value), str) or isinstance(value, bool) != (key == "log"):
            raise ValueError(f"`{key}` must be {'true or false' if key == 'log' else 'a number'}")
    if not {"from", "to"} <= written.keys() or len(written) > 3:
        raise ValueError("write a range as { from = 50, to = 200, step = 25 }, or with `ratio` for `step`")
    low, high = _scalar(written["from"]), _scalar(written["to"])
    assert not isinstance(low, str) and not isinstance(high, str)
    if low > high:
        raise ValueError("`from` is above `to`: swap them")
    if low <= 0 and (written.get("log") or "ratio" in written):
        raise ValueError("a range that multiplies needs `from` above 0")
    if "step" not in written and "ratio" not in written:
        return Interval(low, high, written.get("log", False))

    # Decimals, so that 0.1 + 0.2 is the 0.3 that the user would have listed.
    adds = "step" in written
    stride = _scalar(written["step" if adds else "ratio"])
    first, last, by = (Decimal(repr(number)) for number in (low, high, stride))
    if by <= (0 if adds else 1):
        raise ValueError("`step` must be above 0" if adds else "`ratio` must be above 1")
    steps = (last - first) / by if adds else (last / first).ln() / by.ln()
    count = math.floor(steps + Decimal("1e-12")) + 1
    if count > MAX_AXIS_VALUES:
        raise ValueError(f"that is {count:,} values, and the limit is {MAX_AXIS_VALUES:,}: take larger steps")
    kind = int if isinstance(low, int) and isinstance(stride, int) else float
    return tuple(kind(first + by * step if adds else first * by**step) for step in range(count))


def is_varied(axis: Axis) -> bool:
    return axis.low < axis.high if isinstance(axis, Interval) else len(axis) > 1
