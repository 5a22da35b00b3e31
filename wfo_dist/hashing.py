"""Content addresses."""

import json
from datetime import date
from typing import Any

import numpy as np
import xxhash

from wfo_dist.arrays import Hashes


def digest(*parts: Any) -> str:
    """32 hex digits that identify JSON-like values, dates, bytes and arrays by content."""
    return xxhash.xxh3_128_hexdigest(_ENCODER.encode(parts).encode())


def scramble(values: Hashes) -> Hashes:
    """Spread each value's bits over all 64 (the SplitMix64 finaliser), so that sums of them hash sets."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, value.tobytes()]
    if isinstance(value, bytes):
        return xxhash.xxh3_128_hexdigest(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} has no content address")


_ENCODER = json.JSONEncoder(sort_keys=True, default=_plain, check_circular=False)
