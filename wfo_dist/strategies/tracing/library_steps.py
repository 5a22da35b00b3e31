"""Calls of pandas and TA-Lib as steps of a trace. Like indicators, they take and give arrays, and are memoised."""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import signature
from math import ceil
from typing import Any

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.indicators import lag
from wfo_dist.indicators.decorators import frozen
from wfo_dist.indicators.memo import active_memo
from wfo_dist.strategies.tracing.graph import Trace, TraceNode, upstream
from wfo_dist.strategies.tracing.pandas_kernels import shortcut_for

Calls = tuple[tuple[str, tuple[str, ...]], ...]  # Methods in turn, each with the names of its arguments

# Those that read no later bar, which a test holds them to. The candlestick patterns, CDL..., are such too.
TALIB_FUNCTIONS = frozenset(
    """
    ACCBANDS AD ADD ADOSC ADX ADXR APO AROON AROONOSC ATR AVGDEV AVGPRICE BBANDS BETA BOP CCI CMO CORREL DEMA DIV DX
    EMA HT_DCPERIOD HT_DCPHASE HT_PHASOR HT_SINE HT_TRENDLINE HT_TRENDMODE IMI KAMA LINEARREG LINEARREG_ANGLE
    LINEARREG_INTERCEPT LINEARREG_SLOPE LN LOG10 MA MACD MACDEXT MACDFIX MAMA MAX MEDPRICE MFI MIDPOINT MIDPRICE MIN
    MINMAX MINUS_DI MINUS_DM MOM MULT NATR OBV PLUS_DI PLUS_DM PPO ROC ROCP ROCR ROCR100 RSI SAR SAREXT SMA SQRT STDDEV
    STOCH STOCHF STOCHRSI SUB SUM T3 TEMA TRANGE TRIMA TRIX TSF TYPPRICE ULTOSC VAR WCLPRICE WILLR WMA
    """.split()  # noqa: SIM905
)


class LibraryStep:
    def __call__(self, *arguments: Any) -> Any:
        memo = active_memo.get()
        return self.unremembered(*arguments) if memo is None else memo.call(self.unremembered, arguments)

    def unremembered(self, *arguments: Any) -> Any:
        try:
            return self._compute(*arguments)
        except Exception as error:  # TA-Lib raises plain Exceptions.
            raise ValueError("the library failed, which a plain call will explain") from error

    def sample(self, *arguments: Any) -> Any:
        """On ones, since a window leaves only NaN in a sample, which not every step can take."""
        return self.unremembered(*(np.ones_like(each) if np.ndim(each) else each for each in arguments))

    def wait(self, *arguments: Any) -> int:
        """The bars that it lets pass before its first value. The series among the arguments are samples."""
        return 0

    def _compute(self, *arguments: Any) -> Any:
        raise NotImplementedError


@cache
class PandasStep(LibraryStep):
    """Methods of a Series, such as `rolling` and then `mean`. It takes the series, then each method's arguments."""

    def __init__(self, calls: Calls) -> None:
        self._calls, self._methods = calls, tuple(method for method, _ in calls)
        self._may_skip_pandas = not any(names for _, names in calls[1:])

    def sample(self, *arguments: Any) -> Any:
        return self._in_pandas(
            self._calls, *(np.ones_like(a) if np.ndim(a) else a for a in arguments)
        ).to_numpy()

    def wait(self, *arguments: Any) -> int:
        if self._methods[0] == "shift":
            return int(arguments[1])
        window = self._in_pandas(self._calls[:1], *arguments)
        return max(stated_window(window), vars(window).get("min_periods") or 0, 1) - 1

    def _compute(self, *arguments: Any) -> Any:
        values = arguments[0]
        if self._may_skip_pandas and values.dtype == np.float64 and (shortcut := shortcut_for(self._methods)):
            settings = dict(zip(self._calls[0][1], arguments[1:], strict=True))
            if (result := shortcut(frozen(np.ascontiguousarray(values)), **settings)) is not None:
                return result
        return self._in_pandas(self._calls, *arguments).to_numpy()

    @staticmethod
    def _in_pandas(calls: Calls, *arguments: Any) -> Any:
        import pandas as pd

        given = (pd.Series(each, copy=False) if np.ndim(each) else each for each in arguments)
        result = next(given)
        for method, names in calls:
            result = getattr(result, method)(**dict(zip(names, given, strict=False)))
        return result


@cache
class RowStep(LibraryStep):
    """`max` or `min` across the columns of a DataFrame."""

    def __init__(self, method: str) -> None:
        self._method = method

    def _compute(self, *columns: Array) -> Any:
        import pandas as pd

        return getattr(pd.DataFrame(dict(enumerate(columns))), self._method)(axis=1).to_numpy()


@cache
class TimeStep(LibraryStep):
    """A field of the bars' times, such as `hour`."""

    def __init__(self, field: str) -> None:
        self._field = field

    def _compute(self, time: Array) -> Any:
        import pandas as pd

        return getattr(pd.DatetimeIndex(time), self._field).to_numpy()


@cache
class TalibStep(LibraryStep):
    """It takes the function's arguments by position, and then those with these `names`."""

    def __init__(self, function: Callable[..., Any], names: tuple[str, ...]) -> None:
        self._function, self._names = function, names

    def wait(self, *arguments: Any) -> int:
        from talib import abstract

        given = self._call(signature(self._function).bind, arguments).arguments
        described = vars(abstract)["Function"](self._function.__name__)
        usual = described.parameters
        described.set_parameters({name: type(usual[name])(given[name]) for name in usual if name in given})
        return int(described.lookback)

    def _compute(self, *arguments: Any) -> Any:
        return self._call(self._function, arguments)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        split = len(arguments) - len(self._names)
        return function(*arguments[:split], **dict(zip(self._names, arguments[split:], strict=True)))


def part(results: tuple[Array, ...], place: int) -> Array:
    """One of a step's several series. The step itself is what is memoised."""
    return results[place]


vars(part)["unremembered"] = part


def stated_window(value: Any) -> int:
    """What the result of pandas' `rolling(n)` or `ewm(...)` needs. An exponential average needs its span."""
    if not str(type(value).__module__).startswith("pandas."):
        return 0
    if type(value).__name__.startswith("ExponentialMovingWindow"):
        return ceil(round(2 * value._com + 1, 6)) if value.times is None else 0
    window = value.window if type(value).__name__.startswith(("Rolling", "Window")) else None
    return int(window) if isinstance(window, int | np.integer) else 0


def bars_needed(trace: Trace, parameters: Mapping[str, Any]) -> int:
    """The bars that a cell's longest chain of pandas and TA-Lib windows needs, or 0 if it has none."""

    @cache
    def wait(node: TraceNode) -> int:
        own = 0
        if node.function is lag or isinstance(node.function, LibraryStep):
            arguments = [each.sample if each.is_series else each.scalar(parameters) for each in node.inputs]
            own = int((*arguments, 1)[1]) if node.function is lag else node.function.wait(*arguments)  # type: ignore[union-attr]
        return own + max((wait(each) for each in node.inputs if each.is_series), default=0)

    ends = [*trace.roots, *(node for slot in trace.slots for node in (slot.price, slot.when) if node)]
    longest = max(map(wait, reversed(upstream(ends))))
    return longest and longest + 1
