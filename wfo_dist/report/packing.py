"""Figures are plain dicts in plotly's terms, holding NumPy arrays. Here they are packed for the page."""

import json
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wfo_dist.arrays import Array

_LARGEST_HALF = 60_000


@dataclass(frozen=True, eq=False)
class Varying:
    """A part of a figure that follows the reader's selectors: `values` has a leading dimension for each.

    A `coarse` array is sent with three significant digits, at half the size.
    """

    by: tuple[str, ...]
    values: Any
    coarse: bool = False


def packed(document: Any) -> str:
    """JSON that is safe inside a script element."""
    return json.dumps(document, default=_pack, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def settled(part: Any, selected: Mapping[str, int]) -> Any:
    """A figure, or a part of one, as it stands for these selections."""
    if isinstance(part, Varying):
        values = part.values
        for name in part.by:
            values = values[selected[name]]
        return settled(values, selected)
    if isinstance(part, dict):
        return {key: settled(value, selected) for key, value in part.items()}
    return [settled(value, selected) for value in part] if isinstance(part, list) else part


def _pack(part: Any) -> Any:
    if isinstance(part, Varying):
        return {"$by": part.by, "values": _halves(part.values) if part.coarse else part.values}
    if isinstance(part, np.generic):
        return part.item()
    if part.dtype.kind == "M":
        return _encoded("days", part.astype("M8[D]").astype("<i4"))
    with np.errstate(over="ignore"):
        return _encoded("single", part.astype("<f4"))


def _halves(values: Array) -> dict[str, Any]:
    scale = float(np.fmax.reduce(np.abs(values), axis=None, initial=0)) / _LARGEST_HALF or 1.0
    scale = float(f"{scale:.6g}")  # The last bits of a sweep's scores depend on its tasks; the page must not.
    return _encoded("half", (values / scale).astype("<f2")) | {"scale": scale}


def _encoded(kind: str, values: Array) -> dict[str, Any]:
    return {"$array": kind, "shape": values.shape, "bytes": b64encode(values.tobytes()).decode()}
