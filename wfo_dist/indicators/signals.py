"""From conditions to positions."""

import numpy as np

from wfo_dist.arrays import Array, Bools
from wfo_dist.indicators.decorators import Series, frozen, primitive, window
from wfo_dist.jit import kernel

# NumPy 2.5 wants a unit for NaT. Years give way to the unit of any series.
_BLANKS: dict[str, np.generic] = {"b": np.False_, "M": np.datetime64("NaT", "Y")}


@primitive(series=1, needs=lambda n=1: window(n, least=0) + 1, gaps=False)
def lag(x: Series, n: int = 1) -> Series:
    """The value `n` bars ago. Before there is one: NaN, or false for a condition.

    Args:
        x: A series, with one value per bar.
        n: How many bars to look back, 0 or more.
    """
    if n < 0:
        raise ValueError(f"a lag of {n} would look ahead: it must be 0 or more")
    return shifted(x, window(n, least=0))


def crosses_above(a: Series, b: Series | float) -> Series:
    """True where `a` is above `b`, having been at or below it on the bar before.

    Args:
        a: The series that crosses.
        b: The series or level that is crossed.
    """
    return (a > b) & (_previous(a) <= _previous(b))


def crosses_below(a: Series, b: Series | float) -> Series:
    """True where `a` is below `b`, having been at or above it on the bar before.

    Args:
        a: The series that crosses.
        b: The series or level that is crossed.
    """
    return crosses_above(b, a)


@primitive(series=2, needs=None, gaps=False, memoise=False, is_state=True)
def hold(enter: Series, leave: Series) -> Series:
    """True from each bar on which `enter` is true until one on which `leave` is. `leave` wins a tie.

    Args:
        enter: The condition that opens a holding.
        leave: The condition that closes it.
    """
    return _latch(_condition(enter).view(np.uint8), _condition(leave).view(np.uint8)).view(bool)


def shifted(x: Array, n: int) -> Array:
    blank = _BLANKS.get(x.dtype.kind, np.float64("nan"))
    result = np.empty(len(x), np.result_type(x, blank))
    result[:n] = blank
    result[n:] = x[: max(len(x) - n, 0)]
    return result


def _previous(x: Series | float) -> Series | float:
    return lag(x, 1) if getattr(x, "ndim", 0) else x


def _condition(values: Array) -> Bools:
    return values if values.dtype == bool else frozen(np.nan_to_num(values.astype(float)) != 0)


@kernel
def _latch(enter: Array, leave: Array) -> Array:
    result = np.empty(len(enter), np.uint8)
    held = 0
    for bar in range(len(enter)):
        held = result[bar] = (held | enter[bar]) & (leave[bar] ^ 1)
    return result
