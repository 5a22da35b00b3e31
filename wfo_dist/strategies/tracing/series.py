"""Stand-ins for pandas Series. Each holds the node of its values, and which of the two known indexes it has.

Arithmetic, masks and shifts become the NumPy steps that give the same values, so that the kernel can run them.
Windows are left to pandas. A method takes only the arguments that keep it from reading a later bar, and any other
ends the trace. pandas copies on write, so an edit changes one Series object and nothing else.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partialmethod, reduce, wraps
from typing import Any

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.indicators import lag
from wfo_dist.indicators.decorators import Placeholder
from wfo_dist.strategies.tracing import levels
from wfo_dist.strategies.tracing.accessors import Indexer, IndexSymbol, WindowSymbol
from wfo_dist.strategies.tracing.graph import Trace, TraceNode
from wfo_dist.strategies.tracing.library_steps import Calls, PandasStep
from wfo_dist.strategies.tracing.symbols import (
    ARITHMETIC,
    OPERATORS,
    WHOLE_DIVISIONS,
    Labelled,
    Selection,
    StandIn,
    Symbol,
    assigned,
    is_a,
    is_elementwise,
    mask_of,
    node_of,
)

_FLOAT, _WHOLE = np.dtype(np.float64), np.dtype(np.int64)
_LOGIC = (operator.and_, operator.or_, operator.xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_LOGIC += (np.logical_and, np.logical_or, np.logical_xor)  # type: ignore[assignment]
_KEEP_NAN = (operator.add, operator.sub, operator.mul, operator.truediv)
_ON_OBJECTS = (operator.and_, operator.or_, operator.invert, operator.eq, operator.ne)
_NAMED_OPERATORS = {name: name for name in ("add", "sub", "mul", "truediv", "pow", "abs")}
_NAMED_OPERATORS |= {name: name for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_NAMED_OPERATORS |= {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}


def _may_edit(method: Callable[..., "SeriesSymbol"]) -> Callable[..., Any]:
    @wraps(method)
    def public(self: "SeriesSymbol", *arguments: Any, inplace: Any = False, **named: Any) -> Any:
        result = method(self, *arguments, **named)
        return self._become(result) if inplace else result

    return public


class SeriesSymbol(Labelled, Placeholder):
    """A Series of numbers or booleans."""

    __slots__ = ("_index", "_node")
    ndim = 1

    def __init__(self, trace: Trace, node: TraceNode, index: str) -> None:
        if not node.is_series or node.dtype.kind not in "bif":
            raise trace.abandon()
        self._trace, self._node, self._index, trace.uses_libraries = trace, node, index, True

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        import pandas as pd

        return pd.Series

    @property
    def index(self) -> IndexSymbol:
        return IndexSymbol(self._trace, self._index)

    @property
    def values(self) -> Symbol:
        return self.to_numpy()

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._array.shape

    @property
    def loc(self) -> Indexer:
        return Indexer(self, takes_slices=False)

    @property
    def iloc(self) -> Indexer:
        return Indexer(self, takes_slices=True)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Symbol:
        if not copy:
            self._trace.viewed.add(self._node)
        return self._array if dtype is None or self._node.dtype == dtype else self._array.astype(dtype)

    def copy(self) -> "SeriesSymbol":
        return self._like(self._node)

    def pipe(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        return self._trace.call(function, self.copy(), *arguments, **named)

    def record(self, function: Callable[..., Any], arguments: Sequence[Any]) -> "SeriesSymbol":
        self._check_aligned(arguments)
        return self._like(self._array._apply(function, arguments, is_indicator=True))

    def rolling(self, window: Any, min_periods: Any = None, center: Any = False) -> WindowSymbol:
        if center is not False or node_of(self._trace, window).dtype.kind != "i":
            raise self._trace.abandon()
        return WindowSymbol(self, "rolling", _given(window=window, min_periods=min_periods))

    def expanding(self, min_periods: Any = None) -> WindowSymbol:
        return WindowSymbol(self, "expanding", _given(min_periods=min_periods))

    def ewm(self, com: Any = None, span: Any = None, **settings: Any) -> WindowSymbol:
        if not settings.keys() <= {"halflife", "alpha", "min_periods", "adjust", "ignore_na"}:
            raise self._trace.abandon()
        return WindowSymbol(self, "ewm", _given(com=com, span=span) | settings)

    def shift(self, periods: Any = 1, *, fill_value: Any = np.nan) -> "SeriesSymbol":
        trace, node = self._trace, self._node
        bars, fill = node_of(trace, periods), node_of(trace, fill_value)
        if bars.dtype.kind != "i" or periods < 0 or not fill.is_constant:
            raise trace.abandon(fill.parameters)
        if periods == 0:
            return self.copy()
        if node.dtype == bool and fill_value != fill_value:
            return ObjectSeries.after(self._like(_lagged(trace, node, bars)), bars)
        dtype = self._expected(lambda own, n: own.shift(n, fill_value=fill_value), self, periods).dtype
        if (node.dtype == bool and fill_value is False) or (dtype == _FLOAT and fill_value != fill_value):
            shifted = levels.lagged(trace, node, bars, np.nan, dtype) if dtype == _FLOAT else None
            return self._like(shifted or _lagged(trace, node, bars))
        if fill_value is None or dtype != node.dtype:
            raise trace.abandon()
        shifted = levels.lagged(trace, node, bars, fill_value, dtype)
        return self._like(shifted) if shifted else self._call("shift", periods=periods, fill_value=fill_value)

    def diff(self, periods: Any = 1) -> "SeriesSymbol":
        if self._node.dtype == bool and periods > 0:
            changed = operator.xor(self, self.shift(periods, fill_value=False))
            return ObjectSeries.after(changed, node_of(self._trace, periods))
        if self._expected(lambda own, n: own.diff(n), self, periods).dtype != _FLOAT:
            raise self._trace.abandon()
        if self._node.dtype != _FLOAT and levels.cases_of(self._trace, [self._node]) is None:
            self.shift(periods)  # Which refuses a negative one. Large integers must be subtracted as such.
            return self._call("diff", periods=periods)
        return self._elementwise(operator.sub, self.astype(float), self.shift(periods))

    def pct_change(self, periods: Any = 1, fill_method: None = None) -> "SeriesSymbol":
        if fill_method is not None:
            raise self._trace.abandon()
        return self._elementwise(operator.sub, operator.truediv(self, self.shift(periods)), 1)

    def astype(self, dtype: Any) -> "SeriesSymbol":
        wanted, node = np.dtype(dtype), self._node
        if wanted == node.dtype:
            return self.copy()
        if node.dtype == _FLOAT and wanted.kind == "i":
            cases = levels.cases_of(self._trace, [node])
            if (
                cases is None or not np.isfinite(cases[1][0]).all()
            ):  # pandas refuses NaN, where NumPy does not.
                return self._call("astype", dtype=wanted.str)
        return self._like(self._array.astype(wanted))

    def isna(self) -> "SeriesSymbol":
        return self._elementwise(operator.ne, self, self)

    def notna(self) -> "SeriesSymbol":
        return self._elementwise(operator.eq, self, self)

    isnull, notnull = isna, notna

    def between(self, left: Any, right: Any) -> "SeriesSymbol":
        return self._elementwise(operator.and_, self >= left, self <= right)

    def round(self, decimals: Any = 0) -> "SeriesSymbol":
        return self._call("round", decimals=decimals)

    @_may_edit
    def where(self, cond: Any, other: Any = np.nan) -> "SeriesSymbol":
        return self._replaced(~self._mask(cond), other)

    @_may_edit
    def mask(self, cond: Any, other: Any = np.nan) -> "SeriesSymbol":
        return self._replaced(self._mask(cond), other)

    @_may_edit
    def fillna(self, value: Any) -> "SeriesSymbol":
        return self._replaced(self._mask(self.isna()), value) if self._node.dtype == _FLOAT else self.copy()

    @_may_edit
    def replace(self, to_replace: Any, value: Any) -> "SeriesSymbol":
        olds = to_replace if type(to_replace) is list else [to_replace]
        nodes = [node_of(self._trace, each) for each in (*olds, value)]
        if self._node.dtype == bool or any(node.is_series or node.dtype.kind not in "if" for node in nodes):
            raise self._trace.abandon()
        masks = [self.isna() if old != old else self == old for old in olds]
        return self._replaced(self._mask(reduce(operator.or_, masks)), value)

    @_may_edit
    def clip(self, lower: Any = None, upper: Any = None) -> "SeriesSymbol":
        bounds = {
            test: bound for test, bound in ((operator.lt, lower), (operator.gt, upper)) if bound is not None
        }
        if any(node_of(self._trace, bound).is_series for bound in bounds.values()):
            raise self._trace.abandon()
        if len(bounds) == 2 and not lower <= upper:
            raise self._trace.abandon()
        result = self.copy()
        for test, bound in bounds.items():
            result = result._replaced(self._mask(self._elementwise(test, self, bound)), bound)
        return result

    @_may_edit
    def ffill(self, *, limit: Any = None) -> "SeriesSymbol":
        is_plain = limit is None and self._node.dtype == _FLOAT
        if is_plain and (held := levels.filled_forward(self._trace, self._node)):
            return self._like(held)
        return self._call("ffill", limit=limit)

    def __getitem__(self, key: Any) -> Selection:
        if type(key) is slice:
            raise self._trace.abandon()
        return Selection(self, self._mask(key)._node)

    def __setitem__(self, key: Any, value: Any) -> None:
        mask = Symbol(self._trace, mask_of(self._trace, key)) if type(key) is slice else self._mask(key)
        if type(key) is slice and is_a(value, StandIn) and value.ndim:
            raise self._trace.abandon()
        self._become(self._replaced(mask, assigned(self._trace, value, mask._node), may_widen=False))

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        if not is_elementwise(ufunc, method, options):
            raise self._trace.abandon()
        if (
            ufunc is np.sign and self._node.dtype == _FLOAT
        ):  # As a few values, it can be shifted and held as bits.
            own: Any = self._array
            return self._like(
                np.where(own > 0, 1.0, np.where(own < 0, -1.0, np.where(own == 0, 0.0, np.nan)))
            )
        return self._elementwise(ufunc, *arguments)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        if function in (np.clip, np.round):  # NumPy hands these to the Series' own methods.
            if arguments[0] is not self or options:
                raise self._trace.abandon()
            return getattr(self, function.__name__)(*arguments[1:])
        return self._array.__array_function__(function, kinds, arguments, options)

    @property
    def _array(self) -> Symbol:
        return Symbol(self._trace, self._node)

    def _like(self, values: Any) -> "SeriesSymbol":
        """With the same index. What is made from floats that may really be integers may be integers too."""
        node = values if type(values) is TraceNode else values._node
        if node.dtype == _FLOAT and self._trace.may_be_whole([self._node]):
            self._trace.maybe_whole.add(node)
        return SeriesSymbol(self._trace, node, self._index)

    def _become(self, other: "SeriesSymbol") -> "SeriesSymbol":
        # Whether an array taken from it sees an edit depends on who else holds its memory.
        if self._node in self._trace.viewed:
            raise self._trace.abandon()
        self._node = other._node
        return self

    def _check_aligned(self, others: Sequence[Any]) -> None:
        if any(is_a(other, Labelled) and other._index != self._index for other in others):
            raise self._trace.abandon()

    def _expected(self, function: Callable[..., Any], *operands: Any) -> Any:
        """What pandas makes of the samples, which shows the type and whether it is allowed at all."""
        import pandas as pd

        samples = [node_of(self._trace, each).sample for each in operands]
        real = (
            pd.Series(s) if is_a(each, Labelled) else s for each, s in zip(operands, samples, strict=True)
        )
        return self._trace.call(function, *real)

    def _elementwise(self, function: Callable[..., Any], *operands: Any) -> "SeriesSymbol":
        trace = self._trace
        self._check_aligned(operands)
        if any(type(each) is ObjectSeries for each in operands):
            if function not in _ON_OBJECTS:
                raise trace.abandon()
            return ObjectSeries.by_cases(self, function, operands)
        nodes = [node_of(trace, each) for each in operands]
        # pandas has its own rules for logic on numbers, and for whole division by zero.
        if function in _LOGIC and any(node.dtype != bool for node in nodes):
            raise trace.abandon()
        if function in WHOLE_DIVISIONS and (nodes[1].is_series or operands[1] == 0):
            raise trace.abandon()
        result = self._array._apply(function, operands)
        if result._node.dtype != self._expected(function, *operands).dtype:
            raise trace.abandon()
        return self._like(result)

    def _mask(self, key: Any) -> Any:
        self._check_aligned([key])
        if type(key) is slice:
            raise self._trace.abandon()
        return Symbol(
            self._trace, mask_of(self._trace, key.infer_objects() if type(key) is ObjectSeries else key)
        )

    def _replaced(self, mask: Symbol, value: Any, may_widen: bool = True) -> "SeriesSymbol":
        """With `value` under the mask. Integers become floats for NaN and, if they `may_widen`, for any fraction."""
        self._check_aligned([value])
        trace, own, new = self._trace, self._node.dtype, node_of(self._trace, value)
        widens = own == _WHOLE and new.dtype == _FLOAT
        if widens and not new.is_series and not new.is_constant:
            raise trace.abandon(new.parameters)
        if widens and new.is_constant and float(value).is_integer():
            value, widens = int(value), False
        fits = new.dtype.kind in {_FLOAT: "if", _WHOLE: "if", np.dtype(bool): "b"}.get(own, "")
        if not fits or (widens and not may_widen and not (new.is_constant and value != value)):
            raise trace.abandon()
        result = self._like(self._array._apply(np.where, (mask, value, self)))
        if widens:  # They stay integers if the mask is never true.
            trace.maybe_whole.add(result._node)
        return result

    def _call(self, method: str, **arguments: Any) -> "SeriesSymbol":
        return self._step(((method, tuple(arguments)),), [*arguments.values()])

    def _step(self, calls: Calls, arguments: Sequence[Any]) -> "SeriesSymbol":
        return self.record(PandasStep(calls), [self, *arguments])


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _lagged(trace: Trace, node: TraceNode, bars: TraceNode) -> TraceNode:
    """A lag of arithmetic is arithmetic on lags, which more cells share if each side has fewer parameters."""
    sides = [each for each in node.inputs if each.is_series]
    if node.function in _KEEP_NAN and all(
        s.dtype == _FLOAT and s.parameters < node.parameters for s in sides
    ):
        inputs = [_lagged(trace, each, bars) if each.is_series else each for each in node.inputs]
        return trace.apply(node.function, inputs)
    return trace.apply(lag, [node, bars], is_indicator=True)


def _define_operators(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(SeriesSymbol, f"__{name}__", lambda self, *other: self._elementwise(function, self, *other))
    if name in ARITHMETIC:
        setattr(SeriesSymbol, f"__r{name}__", lambda self, other: self._elementwise(function, other, self))
        setattr(SeriesSymbol, f"__i{name}__", lambda self, other: self._become(function(self, other)))


for _name in OPERATORS:
    _define_operators(_name)
for _name, _operator in _NAMED_OPERATORS.items():
    setattr(SeriesSymbol, _name, getattr(SeriesSymbol, f"__{_operator}__"))
for _name in ("cumsum", "cumprod", "cummax", "cummin"):
    setattr(SeriesSymbol, _name, (lambda name: lambda self: self._call(name))(_name))


class ObjectSeries(SeriesSymbol):
    """A shifted condition. pandas keeps it as Python objects, to make room for NaN, and has odd rules for those.

    It takes few values, so pandas itself is asked what each step does to each of them. It has no node, so any
    method that is not written here ends the trace.
    """

    __slots__ = ("_conditions", "_table")

    def __init__(self, like: SeriesSymbol, conditions: levels.Conditions, table: Array) -> None:
        self._trace, self._index, self._conditions, self._table = like._trace, like._index, conditions, table

    @classmethod
    def after(cls, flags: SeriesSymbol, bars: TraceNode) -> "ObjectSeries":
        """A condition with NaN on so many first bars."""
        conditions = flags._node, levels.after(flags._trace, bars)
        return cls(flags, conditions, np.array([np.nan, np.nan, False, True], object))

    @classmethod
    def by_cases(
        cls, like: SeriesSymbol, function: Callable[..., Any], operands: Sequence[Any]
    ) -> SeriesSymbol:
        import pandas as pd

        trace = like._trace
        own = [each._conditions if type(each) is cls else (node_of(trace, each),) for each in operands]
        conditions = tuple(dict.fromkeys(node for nodes in own for node in nodes if node.is_series))
        is_plain = all(node.dtype == bool if node.is_series else node.is_constant for n in own for node in n)
        if not is_plain or len(conditions) > 10:
            raise trace.abandon()
        truth, real = levels.truth_table(conditions, len(conditions)), []
        for each, nodes in zip(operands, own, strict=True):
            if type(each) is cls:
                numbers = sum(truth[node] * (1 << place) for place, node in enumerate(nodes))
                real.append(pd.Series(each._table[numbers], dtype=object))
            else:
                real.append(pd.Series(truth[nodes[0]]) if is_a(each, Labelled) else truth.get(nodes[0], each))
        table = trace.call(function, *real).to_numpy()
        if table.dtype.hasobject:
            return cls(like, conditions, table)
        return SeriesSymbol(trace, levels.series_for(trace, conditions, table), like._index)

    def copy(self) -> "ObjectSeries":
        return ObjectSeries(self, self._conditions, self._table)

    def infer_objects(self) -> SeriesSymbol:
        if not all(isinstance(value, bool | np.bool_) for value in self._table):
            raise self._trace.abandon()
        return self.astype(bool)

    def astype(self, dtype: Any) -> SeriesSymbol:
        return self._ask("astype", np.dtype(dtype).str)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        if function is not np.where or arguments[0] is not self:
            raise self._trace.abandon()
        return np.where(self.astype(bool), *arguments[1:])

    def _ask(self, method: str, *arguments: Any) -> SeriesSymbol:
        return self.by_cases(self, lambda own, *rest: getattr(own, method)(*rest), (self, *arguments))

    fillna = partialmethod(_ask, "fillna")
    isna = partialmethod(_ask, "isna")
    notna = partialmethod(_ask, "notna")
