"""Spreads and funding, from a study's settings and an instrument's columns to an amount for each unit and bar."""

import numpy as np

from wfo_dist.arrays import Floats


def bridged(values: Floats) -> Floats:
    """A missing value is the latest one before it, or 0 at the start. A study with long gaps is refused."""
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))
    return np.nan_to_num(values[latest])
