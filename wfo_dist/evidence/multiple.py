"""Which of many series have a positive mean, allowing for how many there are."""

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.evidence.bootstrap import resample
from wfo_dist.evidence.sharpe import SMALLEST_DENOMINATOR


def stepm(excess: Floats, block: float, resamples: int = 1000, seed: int = 0) -> Floats:
    """A corrected p-value for each row's mean being above zero; NaN for a row that never varies.

    Calling every row at or below `alpha` a find gives at most that chance of any false find. Rows are ordered
    by mean over bootstrap standard error. Each is compared with the largest centred statistic that it or any
    weaker row reaches in a resample, and no row gets a lower p-value than a stronger one. All rows are
    resampled together, so correlated ones count for less. Assumes stationary series. Romano and Wolf (2005),
    "Stepwise multiple testing as formalized data snooping"; the p-values follow Romano and Wolf (2016).
    """
    means = excess.mean(axis=1)
    # Single precision halves the matrix product, and errs by a millionth of a standard error.
    deviations = np.subtract(excess, means[:, None], out=np.empty(excess.shape, np.float32))
    centred = resample(deviations, block, resamples, seed).means
    errors = np.sqrt(np.square(centred).mean(axis=0))
    tested = np.flatnonzero(errors * np.sqrt(excess.shape[1]) >= SMALLEST_DENOMINATOR)
    weakest_first = tested[np.argsort(means[tested] / errors[tested], kind="stable")]
    errors = errors[weakest_first]
    by_chance = np.maximum.accumulate(centred[:, weakest_first] / errors, axis=1)
    matched = (by_chance >= means[weakest_first] / errors).sum(axis=0)
    p_values = np.full(len(excess), np.nan)
    p_values[weakest_first[::-1]] = np.maximum.accumulate((matched[::-1] + 1) / (resamples + 1))
    return p_values
