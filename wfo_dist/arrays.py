"""Names for the array types that cross package boundaries."""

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
