"""What columns of numbers look like, where their names do not say."""

from collections.abc import Mapping

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints

JUDGED_ON = 1000  # Rows enough to tell what a column is.


def are_bars(prices: list[Floats], time: Ints) -> bool:
    order = np.argsort(time[:JUDGED_ON], kind="stable")
    opens, high, low, close = (values[order] for values in prices)
    broken = (high < np.fmax(opens, close)) | (low > np.fmin(opens, close)) & (opens != 0)
    # An open lies nearer the close before it than a close does to the open before it.
    steps = [
        np.nansum(np.abs(later[1:] - earlier[:-1])) for later, earlier in ((opens, close), (close, opens))
    ]
    return bool(broken.mean() <= 0.1 and (len(order) < 20 or steps[0] <= 1.25 * steps[1]))


def is_price(values: Floats, bars: Mapping[str, Floats]) -> bool:
    """Whether the values are a price too, such as an average price or an adjusted close."""
    values, high, low, close = (v[:JUDGED_ON] for v in (values, bars["high"], bars["low"], bars["close"]))
    if np.mean((low <= values) & (values <= high)) > 0.5:
        return True
    with np.errstate(all="ignore"):
        moves = np.diff(np.log([values, close]))
        return (
            bool(np.mean(np.abs(moves[0] - moves[1]) < np.abs(moves[1]) / 4) > 0.5) if moves.size else False
        )


def bracketed(four: list[Floats]) -> bool:
    """Whether two of the columns always enclose the other two, which keep changing places."""
    values: Array = np.stack(four)
    values = values[:, ~np.isnan(values).any(axis=0)]
    if values.shape[1] < 5:
        return False
    top, bottom = (values == values.max(axis=0)).mean(axis=1), (values == values.min(axis=0)).mean(axis=1)
    inner = values[(top < 0.95) & (bottom < 0.95)]
    return (
        len(inner) == 2
        and np.mean(np.diff(inner[0] > inner[1])) > 0.25
        and min(top.max(), bottom.max()) >= 0.95
    )
