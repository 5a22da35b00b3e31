"""Stand-ins for the DataFrames of `market.frame`, so that a portfolio strategy in pandas can be traced too.

Windows run down whole columns, once for all cells. Ranks and totals across a row are taken on the traded bars alone.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Floats
from wfo_dist.indicators.decorators import frozen
from wfo_dist.strategies.tracing.graph import Untraceable
from wfo_dist.strategies.tracing.library_steps import Calls, PandasStep
from wfo_dist.strategies.tracing.symbols import StandIn, is_a

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_COMPARISONS |= {"eq": np.equal, "ne": np.not_equal}
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "invert": np.invert}
_OF_NUMBERS = {"neg": np.negative, "abs": np.absolute}
_UFUNCS = (*_ARITHMETIC.values(), *_COMPARISONS.values(), *_OF_NUMBERS.values(), np.log, np.sqrt, np.sign)
_WINDOW_METHODS = {
    "rolling": ("mean", "sum", "std", "var", "min", "max", "median"),
    "ewm": ("mean", "std", "var"),
}


@dataclass(frozen=True)
class DownColumns:
    """A step of pandas on each column."""

    calls: Calls

    def unremembered(self, table: Floats, *arguments: Any) -> Floats:
        step, columns = PandasStep(self.calls), frozen(np.ascontiguousarray(table.T))
        return np.array([step.unremembered(column, *arguments) for column in columns]).T


class Shift:
    """`shift` counts the market's bars, where `lag` counts each instrument's own."""

    @staticmethod
    def unremembered(table: Floats, back: int, bars: Any = slice(None)) -> Floats:
        earlier = np.arange(len(table))[bars] - back
        shifted = table[np.maximum(earlier, 0)]
        shifted[earlier < 0] = np.nan
        return shifted


@dataclass(frozen=True)
class AcrossRows:
    """A method of DataFrames along `axis=1`. One that gives a value for each bar gives a [bar, 1] table."""

    method: str

    def __call__(self, table: Array, **named: Any) -> Array:
        if self.method == "sum":
            return np.asarray(table.sum(axis=1, keepdims=True))
        import pandas as pd

        found = getattr(pd.DataFrame(table, copy=False), self.method)(axis=1, **named)
        return np.asarray(found.to_numpy().reshape(len(table), -1))


class Frame(StandIn):
    """A DataFrame by [bar, symbol] or, if it `is_series`, a Series by bar.

    `unlisted` is what it holds for an instrument that has no bars yet, as an array that also shows its type. It
    `is_known` unless it varies. A row's rank or total must not count such an instrument, since that looks ahead.
    """

    __slots__ = ("_is_known", "_is_series", "_step", "_unlisted")

    def __init__(
        self, step: Any, unlisted: Any = (np.nan,), is_known: bool = True, is_series: bool = False
    ) -> None:
        self._step, self._unlisted, self._is_known, self._is_series = (
            step,
            np.array(unlisted),
            is_known,
            is_series,
        )

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        import pandas as pd

        return pd.Series if self._is_series else pd.DataFrame

    def copy(self) -> "Frame":
        return Frame(self._step, self._unlisted, self._is_known, self._is_series)

    def shift(self, periods: Any = 1) -> "Frame":
        self._require(type(periods) is int and periods >= 0)
        return self._down(Shift, periods)

    def diff(self, periods: Any = 1) -> "Frame":
        return _elementwise(np.subtract, self, self.shift(periods))

    def pct_change(self, periods: Any = 1, fill_method: None = None) -> "Frame":
        self._require(fill_method is None)
        return _elementwise(np.subtract, _elementwise(np.divide, self, self.shift(periods)), 1)

    def ffill(self) -> "Frame":
        return self._down(DownColumns((("ffill", ()),)))

    def rolling(self, window: Any, min_periods: Any = None) -> "_Window":
        self._require(type(window) is int and min_periods != 0)
        return _Window(self, "rolling", {"window": window, "min_periods": min_periods})

    def ewm(self, **settings: Any) -> "_Window":
        self._require(settings.keys() <= {"com", "span", "halflife", "alpha", "min_periods", "adjust"})
        return _Window(self, "ewm", settings)

    def astype(self, dtype: Any) -> "Frame":
        self._require(dtype is float or (dtype is int and self._kind != "f"))
        return Frame(self._step.astype(dtype), self._unlisted.astype(dtype), self._is_known, self._is_series)

    def isna(self) -> "Frame":
        return _elementwise(np.not_equal, self, self)

    def notna(self) -> "Frame":
        return _elementwise(np.equal, self, self)

    def where(self, cond: Any, other: Any = np.nan) -> "Frame":
        """Of floats only, since the type of any other would depend on its values."""
        self._require(
            self._kind == "f" and is_a(cond, Frame) and cond._kind == "b" and type(other) is not bool
        )
        self._require(not is_a(other, Frame) or other._kind != "b")
        return _elementwise(np.where, cond, self, other)

    def mask(self, cond: Any, other: Any = np.nan) -> "Frame":
        return self.where(~cond, other)

    def fillna(self, value: Any) -> "Frame":
        self._require(type(value) in (int, float))
        return self.where(self.notna(), value) if self._kind == "f" else self.copy()

    def rank(self, axis: Any = 0, **named: Any) -> "Frame":
        self._require(named.keys() <= {"method", "ascending", "pct"} and self._is_missing)
        return Frame(self._across("rank", axis, **named))

    def sum(self, axis: Any = 0) -> "Frame":
        """Not of floats, whose rounding depends on how pandas has laid them out."""
        self._require(self._kind != "f" and self._is_known and not self._unlisted[0])
        return Frame(self._across("sum", axis), [1], is_known=False, is_series=True)

    def _statistic(self, method: str, axis: Any = 0) -> "Frame":
        self._require(self._is_missing)
        return Frame(self._across(method, axis), [1 if method == "count" else 1.0], False, is_series=True)

    max, min = partialmethod(_statistic, "max"), partialmethod(_statistic, "min")
    median, count = partialmethod(_statistic, "median"), partialmethod(_statistic, "count")

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **named: Any) -> "Frame":
        self._require(ufunc in _UFUNCS and method == "__call__" and not named)
        return _elementwise(ufunc, *arguments)

    def __array_function__(self, function: Any, _: Any, arguments: Any, named: Any) -> Any:
        self._require(function is np.where and len(arguments) == 3)
        result = _elementwise(np.where, *arguments)
        self._require(not result._is_series)
        return result._step

    @property
    def _kind(self) -> str:
        return str(self._unlisted.dtype.kind)

    @property
    def _is_missing(self) -> bool:
        return self._is_known and bool(np.isnan(self._unlisted[0]))

    def _untraceable(self) -> Untraceable:
        return Untraceable()

    def _require(self, condition: bool) -> None:
        if not condition:
            raise Untraceable

    def _down(self, action: Any, *arguments: Any) -> "Frame":
        self._require(self._kind == "f" and not self._is_series)
        return Frame(self._step.record(action, (self._step, *arguments)), is_known=self._is_missing)

    def _across(self, method: str, axis: Any, /, **named: Any) -> Any:
        self._require(axis in (1, "columns") and not self._is_series)
        return self._step.across(AcrossRows(method), named)


class _Window(StandIn):
    def __init__(self, frame: Frame, kind: str, settings: dict[str, Any]) -> None:
        self._frame, self._taken, self._kind, self._settings = frame, frame._step, kind, settings

    def __getattr__(self, method: str) -> Callable[..., Any]:
        self._frame._require(method in _WINDOW_METHODS[self._kind] and self._frame._step is self._taken)
        action = DownColumns(((self._kind, tuple(self._settings)), (method, ())))
        return _strict(lambda: self._frame._down(action, *self._settings.values()))

    def _untraceable(self) -> Untraceable:
        return Untraceable()


def _strict(method: Callable[..., Any]) -> Callable[..., Any]:
    """An argument that only pandas takes must end the trace, even where the strategy would catch a TypeError."""

    def checked(*arguments: Any, **named: Any) -> Any:
        try:
            return method(*arguments, **named)
        except TypeError:
            raise Untraceable from None

    return checked


def _elementwise(function: Any, *operands: Any, by_bar: bool = False) -> Frame:
    """pandas lines a Series up with the columns, unless it is told to go `by_bar`."""
    frames = [each for each in operands if is_a(each, Frame)]
    require, kinds = frames[0]._require, {each._kind for each in frames}
    require(all(is_a(each, Frame) or type(each) in (int, float, np.float64) for each in operands))
    require(by_bar or len({each._is_series for each in frames}) == 1)
    if function in _LOGIC.values():
        require(kinds == {"b"} and len(frames) == len(operands))
    with np.errstate(all="ignore"):
        unlisted = function(*(each._unlisted if is_a(each, Frame) else each for each in operands))
    require(unlisted.dtype in (bool, np.int64, np.float64))
    keeps_nan = function in (*_ARITHMETIC.values(), *_COMPARISONS.values())
    is_known = all(each._is_known for each in frames) or (
        keeps_nan and any(each._is_missing for each in frames)
    )
    step = function(*(each._step if is_a(each, Frame) else each for each in operands))
    return Frame(step, unlisted, is_known, all(each._is_series for each in frames))


def _define_operators(name: str, function: Any) -> None:
    def method(self: Frame, other: Any, axis: Any = "columns") -> Frame:
        return _elementwise(function, self, other, by_bar=axis in (0, "index") and not self._is_series)

    def in_place(self: Frame, other: Any) -> Frame:
        result = getattr(operator, f"__{name}__")(self, other)
        self._step, self._unlisted, self._is_known = result._step, result._unlisted, result._is_known
        return self

    setattr(Frame, f"__{name}__", lambda self, *other: _elementwise(function, self, *other))
    if function.nin == 2 and name not in _COMPARISONS:
        setattr(Frame, f"__r{name}__", lambda self, other: _elementwise(function, other, self))
        setattr(Frame, f"__i{name}__", in_place)
    if name not in (*_LOGIC, *_OF_NUMBERS):
        for alias in ("truediv", "div") if name == "truediv" else (name,):
            setattr(Frame, alias, method)


for _name, _function in (_ARITHMETIC | _COMPARISONS | _LOGIC | _OF_NUMBERS).items():
    _define_operators(_name, _function)
Frame.abs = Frame.__abs__  # type: ignore[attr-defined]
for _name in [name for name in vars(Frame) if not name.startswith("_")]:
    setattr(Frame, _name, _strict(getattr(Frame, _name)))
