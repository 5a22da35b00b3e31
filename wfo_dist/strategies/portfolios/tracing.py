"""Records what a portfolio strategy does with the market, to do it only on the bars that are traded.

A trace holds library indicators, the market's helpers, arithmetic with numbers, and some methods of DataFrames. None
of them can look ahead. Anything else ends the trace, and the strategy is then simply called. Cells share the steps
that they have in common, so those that differ only in a count share one ranking.
"""

from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from contextvars import Context
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from wfo_dist import activity
from wfo_dist.arrays import Array, Bools, Floats
from wfo_dist.indicators import lag, returns
from wfo_dist.indicators.decorators import Function, Placeholder, frozen
from wfo_dist.jit import kernel
from wfo_dist.strategies.bars import PRICE_COLUMNS
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.portfolios.cross_section import HELPERS, CrossSection, Ranking, ranking, whole_count
from wfo_dist.strategies.portfolios.frames import Frame, Shift
from wfo_dist.strategies.portfolios.market import MEMO_BYTES, UNMASKED_CLOSE, MarketBars, MarketData
from wfo_dist.strategies.portfolios.weights import Weights, leaders, listed
from wfo_dist.strategies.tracing.detection import undetected
from wfo_dist.strategies.tracing.graph import Untraceable, latest_refusal, why_it_raised
from wfo_dist.study.cells import Parameters

# What a step is: part of the market, arithmetic on each value, an indicator, or one of the market's helpers.
_GIVEN, _ARITHMETIC, _INDICATOR, _HELPER = range(4)
_ELEMENTWISE = (np.where, np.clip, np.nan_to_num)
_PLAIN = (bool, int, float, str, type, type(None), np.number, np.bool_)
# Whether an instrument leads in the first ranking, and in the second: neither, one, the other, both.
_CASES = np.array([[False, True, False, True], [False, False, True, True]])
_RANKINGS_KEPT = 4  # Cells that share one come together.
_U = np.uint64


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise Untraceable


class Step(Placeholder, NDArrayOperatorsMixin):
    """A table by [bar, symbol] that has not been worked out yet."""

    ndim = 2
    __class__ = np.ndarray  # type: ignore[assignment]  # What `isinstance` is told
    __array__ = __bool__ = __len__ = __iter__ = __getitem__ = __setitem__ = __getattr__ = __float__ = _refuse

    def __init__(self, trace: "Trace", kind: int, action: Any, arguments: Sequence[Any], named: Any) -> None:
        self.trace, self.kind, self.action, self.arguments, self.named = trace, kind, action, arguments, named
        self.number = len(trace.steps)
        # The latest indicator that it rests on. Cells are taken in this order, so that few are kept at once.
        self.rests_on: int = self.number if kind == _INDICATOR else 0
        for each in arguments:
            if type(each) is Step and each.rests_on > self.rests_on:
                self.rests_on = each.rests_on

    def record(self, function: Function, arguments: Sequence[Any]) -> "Step":
        return self.trace.step(_INDICATOR, function, arguments, {})

    def across(self, function: Function, named: dict[str, Any]) -> "Step":
        """A function of each bar's values alone."""
        return self.trace.step(_HELPER, function, (self,), named)

    def astype(self, kind: Any) -> "Step":
        return self.trace.step(_ARITHMETIC, np.ndarray.astype, (self, kind), {})

    def __array_ufunc__(self, function: np.ufunc, method: str, *arguments: Any, **named: Any) -> "Step":
        if method != "__call__" or named or function.signature or function.nout != 1:
            raise Untraceable
        return self.trace.step(_ARITHMETIC, function, arguments, named)

    def __array_function__(self, function: Function, _: Any, arguments: Any, named: Any) -> "Step":
        if function not in _ELEMENTWISE or named or len(arguments) != (1 if function is np.nan_to_num else 3):
            raise Untraceable
        return self.trace.step(_ARITHMETIC, function, arguments, named)


class Trace:
    """Stands for the market. Its symbols and its size are not to be had, since they tell of later listings."""

    __class__ = MarketBars  # type: ignore[assignment]
    __len__ = __contains__ = _refuse
    inverse_volatility = MarketBars.inverse_volatility

    def __init__(self, columns: Container[str] | None = None) -> None:
        """Without the market's `columns`, it has any that is asked for."""
        self.steps: dict[Hashable, Step] = {}
        self.has_frames, self._columns = False, columns

    @cached_property
    def deepest(self) -> int:
        """The largest count of any plain top, once all the cells are traced."""
        return max(step.arguments[1] for step in self.steps.values() if _is_plain_top(step))

    def __getitem__(self, name: str) -> Step:
        if self._columns is not None and name not in self._columns:
            raise Untraceable
        return self.step(_GIVEN, "column", (name,), {})

    def __getattr__(self, name: str) -> Step:
        if name == "live":
            return self.step(_GIVEN, name, (), {})
        return self[name] if name in PRICE_COLUMNS else _refuse()

    def frame(self, values: Any = "close") -> Frame:
        step, self.has_frames = self[values] if type(values) is str else values, True
        return Frame(step) if type(step) is Step and step.action == "column" else _refuse()

    def only(self, *symbols: str) -> Step:
        return self.step(_GIVEN, "only", symbols, {})

    def step(self, kind: int, action: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Step:
        key: list[Hashable] = [action, *named]
        for value in (*arguments, *named.values()):
            if type(value) is Step:
                key.append(value.number)
            elif isinstance(value, _PLAIN):
                key.append((type(value), value))
            else:
                raise Untraceable
        if (step := self.steps.get(name := tuple(key))) is None:
            step = self.steps[name] = Step(self, kind, action, arguments, named)
        return step


def _recording(helper: str) -> Callable[..., Step]:
    return lambda trace, *arguments, **named: trace.step(_HELPER, helper, arguments, named)


for _name in HELPERS:
    setattr(Trace, _name, _recording(_name))


def traced(strategy: Strategy, trace: Trace, parameters: Parameters) -> Step | None:
    """None if the strategy does something that a trace cannot hold. A plain call explains any failure."""
    return result if type(result := trace_portfolio(strategy, trace, parameters)) is Step else None


def trace_portfolio(strategy: Strategy, trace: Trace, parameters: Parameters) -> Step | str:
    """The step that gives a cell's weights, or why there is none."""
    if strategy.is_fitted:
        return "it has a fitted step"
    try:
        with activity.calling(strategy.name, "", parameters), undetected(strategy.source, Untraceable):
            result = (context := Context()).run(strategy.declared.function, trace, **parameters)
    except Untraceable as failure:
        return failure.reason
    except (Exception, SystemExit) as error:
        return why_it_raised(error)
    if latest_refusal in context:
        return context[latest_refusal]
    if type(result) is Frame and not result._is_series:
        result = result._step
    return result if type(result) is Step else "it does not return a table of weights made from the market"


class _Section(CrossSection):
    def __init__(self, data: MarketData, bars: Any) -> None:
        self.symbols, self._sector_of, self._periods = data.symbols, data.sector_of, data.periods[bars]
        self.live = np.ascontiguousarray(data.live[bars])


class Replay:
    """Works out the steps of one trace at a time. It must run with the market's memo in force."""

    def __init__(self, data: MarketData) -> None:
        self.data = data
        self.bars: Any = slice(None) if data.rebalances.all() else np.flatnonzero(data.rebalances)
        self.section = _Section(data, self.bars)
        self._rankings: dict[tuple[int, bool], Ranking] = {}
        self._kept: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0

    def begin(self) -> Trace:
        self._rankings.clear()
        self._kept.clear()
        self._bytes = 0
        return Trace(self.data.names)

    def weights(self, result: Step) -> Weights:
        """Arithmetic on one or two tops needs only the instruments that are in them."""
        tops: list[Step] = []
        if (table := _by_case(result, tops)) is not None and not abs(table[0]) > 0:
            table = np.array([weight if weight == weight else 0.0 for weight in table.tolist()[1:]], float)
            counts = [whole_count(top.arguments[1]) for top in tops]
            rankings = [self._ranking(top.arguments[0], top.action == "top") for top in tops]
            return leaders(rankings[0], counts[0], rankings[-1], counts[-1] * (len(tops) - 1), table)
        return listed(self.section.table(self._value(result, False)), self.section.live)

    def _ranking(self, values: Step, descending: bool) -> Ranking:
        if (key := (values.number, descending)) not in self._rankings:
            if len(self._rankings) == _RANKINGS_KEPT:
                del self._rankings[next(iter(self._rankings))]
            table = self.section.table(self._value(values, False))
            self._rankings[key] = ranking(table, self.section.live, descending, values.trace.deepest)
        return self._rankings[key]

    def _value(self, step: Any, everywhere: bool) -> Any:
        """On every bar, or only on those that are traded."""
        if type(step) is not Step:
            return step
        if step.kind == _ARITHMETIC:
            return step.action(*(self._value(each, everywhere) for each in step.arguments))
        if not everywhere and (shifts := _shifts(step)):
            return self._looked_back(*shifts)
        return self._keeping((step.number, everywhere), lambda: self._worked_out(step, everywhere))

    def _worked_out(self, step: Step, everywhere: bool) -> Any:
        if step.kind == _HELPER:
            named = {name: self._value(each, everywhere) for name, each in step.named.items()}
            section = self._whole if everywhere else self.section
            helper = step.action if callable(step.action) else getattr(section, step.action)
            return helper(*(self._value(each, everywhere) for each in step.arguments), **named)
        if step.action is Shift and not everywhere:
            return Shift.unremembered(self._value(step.arguments[0], True), step.arguments[1], self.bars)
        if not everywhere:
            return self._value(step, True)[self.bars]
        if step.kind == _INDICATOR:
            return step.action.unremembered(*(self._value(each, True) for each in step.arguments))
        if step.action == "column":
            return self.data.column(*step.arguments)
        return self.data.live if step.action == "live" else self.data.only(step.arguments)

    def _keeping(self, key: Hashable, work_out: Callable[[], Any]) -> Any:
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key][0]
        value = work_out()
        size = value.nbytes
        while self._kept and self._bytes + size > MEMO_BYTES:
            self._bytes -= self._kept.popitem(last=False)[1][1]
        self._kept[key], self._bytes = (value, size), self._bytes + size
        return value

    @cached_property
    def _whole(self) -> _Section:
        return _Section(self.data, slice(None))

    @cached_property
    def _own_closes(self) -> tuple[Floats, Array]:
        """Each instrument's closes without the gaps between them, and the place among them of each traded bar."""
        close, has_bar = self.data.column(UNMASKED_CLOSE), self.data.has_bar
        closes, places = np.empty(close.shape), np.empty(self.section.live.shape, np.int32)
        _pack(frozen(close), frozen(has_bar), frozen(self.data.rebalances), closes, places)
        return closes, places

    def _looked_back(self, back: int, span: int) -> Floats:
        closes, places = self._own_closes
        values = np.empty(places.shape)
        _look_back(closes, places, min(back, len(closes)), min(span, len(closes)), values)
        return values


def _by_case(step: Step, tops: list[Step]) -> Any:
    """The step's value in each of the `_CASES`, if it is arithmetic on at most two plain `tops`. Else None."""
    if step.kind == _ARITHMETIC:
        arguments = []
        for each in step.arguments:
            arguments.append(_by_case(each, tops) if type(each) is Step else each)
            if arguments[-1] is None:
                return None
        return step.action(*arguments)
    if not _is_plain_top(step):
        return None
    place = next((place for place, top in enumerate(tops) if top is step), len(tops)) if tops else 0
    tops[place : place + 1] = [step]
    return _CASES[place] if place < len(_CASES) else None


def _is_plain_top(step: Step) -> bool:
    return step.action in ("top", "bottom") and not step.named and _are(step.arguments, (Step, int))


def _are(values: Iterable[Any], kinds: tuple[type, ...]) -> bool:
    return tuple(map(type, values)) == kinds


def _shifts(step: Step) -> tuple[int, int] | None:
    """For lags and returns of the close: how many bars back it ends, and over how many it is a return, or 0."""
    back = span = 0
    while step.kind == _INDICATOR and _are(step.arguments, (Step, int)):
        bars = step.arguments[1]
        if step.action is lag and bars >= 0:
            back += bars
        elif step.action is returns and bars >= 1 and not span:
            span = bars
        else:
            return None
        step = step.arguments[0]
    return (back, span) if step.action == "column" and step.arguments == ("close",) else None


@kernel
def _pack(close: Floats, has_bar: Bools, traded: Bools, closes: Floats, places: Array) -> None:
    """An instrument's first close stays on its bar, so that neighbours' places are mostly alike."""
    following, row = np.full(close.shape[1], -1), 0
    for bar in range(len(close)):
        for symbol in range(close.shape[1]):
            place, closes[bar, symbol] = -1, np.nan
            if has_bar[bar, symbol]:
                place = bar if following[symbol] < 0 else following[symbol]
                closes[place, symbol], following[symbol] = close[bar, symbol], place + 1
            if traded[bar]:
                places[row, symbol] = place
        row += traded[bar]


@kernel
def _look_back(closes: Floats, places: Array, back: int, span: int, values: Floats) -> None:
    """The same bits as `lag(returns(close, span), back)`."""
    for bar in range(len(places)):
        for symbol in range(places.shape[1]):
            place, value = places[bar, symbol] - back, np.nan
            if place >= span:
                value, earlier = closes[_U(place), symbol], closes[_U(place - span), symbol]
                if span:
                    value = value / earlier - 1 if earlier != 0 else np.nan
            values[bar, symbol] = value
