"""Names for the array types that cross package boundaries, steps for dates, samples, and aligned arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Words = NDArray[np.uint64]
Days = NDArray[np.datetime64]  # datetime64[D]
Times = NDArray[np.datetime64]  # datetime64[us]
Span = tuple[int, int]  # Of positions, such as sessions. Its end is exclusive.
CACHE_LINE = 64  # Bytes
# NumPy 2.5 deprecates adding a bare number to a date.
ONE_DAY, ONE_MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Zeros that start on a cache line. A vector that straddles two lines takes twice as long to load."""
    room = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % CACHE_LINE)


def evenly_spaced(count: int, most: int) -> Ints:
    """At most `most` of the positions below `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def scattered(count: int, most: int) -> Ints:
    """At most `most` of the positions below `count`: drawn at random, in order, and the same every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
