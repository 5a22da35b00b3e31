"""The commonest pandas windows without pandas' overhead, rounding at the same steps so that every bit is the same.

Each takes only the simple case, a series that is finite from its first value on, and otherwise gives None. None is
used until it has matched the installed pandas on a test series, since another version or CPU may round differently.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.indicators import highest, lowest
from wfo_dist.indicators.decorators import frozen
from wfo_dist.jit import inline, kernel

Shortcut = Callable[..., Floats | None]
# pandas starts a deviation afresh where its sum of squares all but cancels. Well before that, it is left to pandas.
_NEARLY_CANCELLED = 1e-11


def _rolling_mean(x: Floats, window: Any, min_periods: Any = None) -> Floats | None:
    least = window if min_periods is None else min_periods
    if type(window) is not int or type(least) is not int or not 0 <= least <= window or window < 2:
        return None
    means = np.empty(len(x))
    return means if _write_rolling_means(x, window, max(least, 1), means) else None


def _rolling_std(x: Floats, window: Any, min_periods: Any = None) -> Floats | None:
    if type(window) is not int or window < 3 or min_periods not in (None, window):
        return None
    deviations = np.empty(len(x))
    return deviations if _write_rolling_deviations(x, window, deviations) else None


def _exponential_mean(x: Floats, adjust: Any = True, min_periods: Any = 0, **decay: Any) -> Floats | None:
    if len(decay) != 1 or type(adjust) is not bool or type(min_periods) is not int:
        return None
    ((name, value),) = decay.items()
    if type(value) not in (int, float) or name not in ("com", "span", "alpha") or not value > 0:
        return None
    centre = value if name == "com" else (value - 1) / 2 if name == "span" else (1 - value) / value
    if not 0 <= centre < np.inf:
        return None
    means = np.empty(len(x))
    return (
        means if _write_exponential_means(x, 1 / (1 + centre), adjust, max(min_periods, 1), means) else None
    )


def _extreme(indicator: Any) -> Shortcut:
    def shortcut(x: Floats, window: Any, min_periods: Any = None) -> Floats | None:
        # The extreme of 0.0 and -0.0 is either, so the two libraries might differ.
        is_simple = type(window) is int and window > 0 and min_periods in (None, window) and x.all()
        return indicator.unremembered(x, window) if is_simple and _first_value(x) >= 0 else None

    return shortcut


_WINDOWS = [{"window": 2}, {"window": 7}, {"window": 30}]
_DECAYS: list[dict[str, Any]] = [{"span": 3}, {"span": 20}, {"com": 5.5, "min_periods": 9}, {"alpha": 1 / 14}]
# By the pandas methods that they stand for, with the settings that they are tested on.
_SHORTCUTS: dict[tuple[str, ...], tuple[Shortcut, list[Any]]] = {
    ("rolling", "mean"): (_rolling_mean, [*_WINDOWS, {"window": 11, "min_periods": 1}]),
    ("rolling", "std"): (_rolling_std, [{"window": 12}, {"window": 30}]),
    ("rolling", "max"): (_extreme(highest), _WINDOWS),
    ("rolling", "min"): (_extreme(lowest), _WINDOWS),
    ("ewm", "mean"): (
        _exponential_mean,
        [each | {"adjust": way} for each in _DECAYS for way in (True, False)],
    ),
}


@cache
def shortcut_for(methods: tuple[str, ...]) -> Shortcut | None:
    """A function of a read-only array and the first method's settings, if there is one that matches pandas."""
    if methods not in _SHORTCUTS:
        return None
    import pandas as pd

    shortcut, settings = _SHORTCUTS[methods]
    random = np.random.default_rng(0)
    x = (random.normal(size=200) * 10.0 ** random.integers(-9, 9, 200)).repeat(random.choice([1, 1, 9], 200))
    wild, prices = (
        np.concatenate([[np.nan] * 3, x, np.abs(x), -np.abs(x)]),
        50 + random.normal(size=400).cumsum(),
    )
    for own, series in product(settings, (wild, prices)):
        expected = getattr(getattr(pd.Series(series), methods[0])(**own), methods[1])().to_numpy()
        found = shortcut(frozen(series), **own)
        if series is prices if found is None else not np.array_equal(found, expected, equal_nan=True):
            return None
    return shortcut


@kernel
def _first_value(x: Floats) -> int:
    """The bar of the first value, or -1 if there is none or a later one is missing or huge."""
    first = 0
    while first < len(x) and np.isnan(x[first]):
        first += 1
    usable = 0
    for value in x[first:]:
        usable += abs(value) < 1e100
    return first if 0 < usable == len(x) - first else -1


@inline
def _compensated_sum(total: float, error: float, value: float) -> tuple[float, float]:
    """A step of Kahan's summation."""
    step = value - error
    return total + step, total + step - total - step


@kernel
def _write_rolling_means(x: Floats, window: int, least: int, means: Floats) -> bool:
    first = _first_value(x)
    if first < 0:
        return False
    values, known = x[first:], means[first:]
    total = entry_error = exit_error = 0.0
    negatives, repeats, previous = 0, 0, np.nan
    for bar in range(len(values)):
        if bar >= window:
            leaving = values[np.uint64(bar - window)]
            total, exit_error = _compensated_sum(total, exit_error, -leaving)
            negatives -= np.signbit(leaving)
        value, count = values[bar], min(bar + 1, window)
        total, entry_error = _compensated_sum(total, entry_error, value)
        negatives += np.signbit(value)
        repeats, previous = repeats + 1 if value == previous else 1, value
        mean = total / count
        # pandas removes what rounding leaves in a window of equal values, or of values of one sign.
        has_wrong_sign = ((negatives == 0) & (mean < 0)) | ((negatives == count) & (mean > 0))
        known[bar] = value if repeats >= count else 0.0 if has_wrong_sign else mean
    means[: first + least - 1] = np.nan
    return True


@inline
def _welford(mean: float, error: float, value: float, count: int) -> tuple[float, float, float]:
    """A compensated step of Welford's method: the new mean and error, and the change in the sum of squares.

    A negative `count` takes the value out of the mean.
    """
    step = value - error - mean
    moved = mean + step / count
    return moved, step + mean - (value - error), (value - (mean - error)) * (value - moved)


@kernel
def _write_rolling_deviations(x: Floats, window: int, deviations: Floats) -> bool:
    first = _first_value(x)
    if first < 0:
        return False
    values, known = x[first:], deviations[first:]
    mean = squares = largest = entry_error = exit_error = 0.0
    for bar in range(len(values)):
        least = np.inf
        if bar >= window:
            mean, exit_error, change = _welford(mean, exit_error, values[np.uint64(bar - window)], 1 - window)
            least = squares = squares - change
        mean, entry_error, change = _welford(mean, entry_error, values[bar], min(bar + 1, window))
        squares += change
        largest = max(largest, squares)
        if min(least, squares) < _NEARLY_CANCELLED * largest and bar >= window - 1:
            return False
        known[bar] = np.sqrt(squares / (window - 1))
    deviations[: first + window - 1] = np.nan
    return True


@kernel
def _write_exponential_means(x: Floats, alpha: float, adjust: bool, least: int, means: Floats) -> bool:
    first = _first_value(x)
    if first < 0:
        return False
    values, known = x[first + 1 :], means[first + 1 :]
    mean = means[first] = x[first]
    kept, share, weight = 1 - alpha, 1.0 if adjust else alpha, 1.0
    if not adjust and kept + share == 1:  # Then the division changes nothing, and it is most of the time.
        for bar in range(len(values)):
            if mean != values[bar]:
                mean = kept * mean + share * values[bar]
            known[bar] = mean
    else:
        for bar in range(len(values)):
            earlier = weight * kept
            if mean != values[bar]:
                mean = (earlier * mean + share * values[bar]) / (earlier + share)
            known[bar], weight = mean, earlier + share if adjust else 1.0
    means[: first + least - 1] = np.nan
    return True
