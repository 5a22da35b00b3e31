"""Stand-ins for what a Series hands out: its index, its `loc` and `iloc`, and its windows."""

from collections.abc import Callable
from typing import Any

from wfo_dist.strategies.tracing.graph import Trace
from wfo_dist.strategies.tracing.library_steps import TimeStep
from wfo_dist.strategies.tracing.symbols import INDEX, Selection, StandIn, Symbol

BY_TIME, BY_NUMBER = "time", "number"  # The index of `bars.frame`, and 0, 1, 2...
_TIME_FIELDS = (
    "year",
    "quarter",
    "month",
    "day",
    "dayofweek",
    "day_of_week",
    "weekday",
    "dayofyear",
    "hour",
    "minute",
)
# Each window's methods, with the arguments that they may be given, in order.
_EXPONENTIAL: dict[str, tuple[str, ...]] = {"mean": (), "std": ("bias",), "var": ("bias",)}
_ROLLING: dict[str, tuple[str, ...]] = dict.fromkeys(("mean", "sum", "min", "max", "median", "count"), ())
_ROLLING |= {"std": ("ddof",), "var": ("ddof",), "quantile": ("q", "interpolation")}
_ROLLING |= {"rank": ("method", "ascending", "pct"), "corr": ("other",), "cov": ("other",)}


class IndexSymbol(StandIn):
    """One of the two known indexes. That of the bars' times has fields such as `month`."""

    __slots__ = ("_kind",)

    def __init__(self, trace: Trace, kind: str) -> None:
        self._trace, self._kind = trace, kind

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        import pandas as pd

        return pd.DatetimeIndex if self._kind == BY_TIME else pd.RangeIndex

    def __getattr__(self, name: str) -> Symbol:
        trace = self._trace
        if self._kind != BY_TIME or name not in _TIME_FIELDS:
            raise trace.abandon()
        return Symbol(trace, trace.apply(TimeStep(name), [trace.column(None, "time", "M8[us]")], True), INDEX)


class Indexer(StandIn):
    """`loc` for masks, or `iloc` for slices."""

    __slots__ = ("_series", "_takes_slices")

    def __init__(self, series: Any, takes_slices: bool) -> None:
        self._trace, self._series, self._takes_slices = series._trace, series, takes_slices

    def __getitem__(self, key: Any) -> Selection:
        return self._series[self._checked(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._series[self._checked(key)] = value

    def _checked(self, key: Any) -> Any:
        if (type(key) is slice) != self._takes_slices:
            raise self._trace.abandon()
        return key


class WindowSymbol(StandIn):
    """What `rolling`, `expanding` or `ewm` returns."""

    __slots__ = ("_kind", "_methods", "_series", "_settings", "_taken")

    def __init__(self, series: Any, kind: str, settings: dict[str, Any]) -> None:
        self._trace, self._series, self._taken = series._trace, series, series._node
        self._kind, self._settings, self._methods = (
            kind,
            settings,
            _EXPONENTIAL if kind == "ewm" else _ROLLING,
        )

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method not in self._methods or self._series._node is not self._taken:
            raise self._trace.abandon()

        def call(*arguments: Any, **named: Any) -> Any:
            names = self._methods[method]
            given = dict(zip(names[: len(arguments)], arguments, strict=True), **named)
            if not given.keys() <= set(names):
                raise self._trace.abandon()
            calls = (self._kind, tuple(self._settings)), (method, tuple(given))
            return self._series._step(calls, [*self._settings.values(), *given.values()])

        return call
