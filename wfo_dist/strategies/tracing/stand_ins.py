"""Lets a rule hand traced values to functions that cannot be told about them, such as `pd.Series` or `talib.SMA`.

No module is patched. The trace calls copies of the user's functions, in whose globals those names mean ours.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from wfo_dist.indicators import indicator
from wfo_dist.strategies.definition import Declared
from wfo_dist.strategies.tracing.accessors import BY_TIME, IndexSymbol
from wfo_dist.strategies.tracing.frames import UNNAMED, FrameSymbol, SymbolicBars
from wfo_dist.strategies.tracing.graph import Trace
from wfo_dist.strategies.tracing.library_steps import TALIB_FUNCTIONS, TalibStep, part
from wfo_dist.strategies.tracing.series import SeriesSymbol
from wfo_dist.strategies.tracing.symbols import (
    INDEX,
    VIEW,
    Labelled,
    Length,
    StandIn,
    Symbol,
    full,
    is_a,
    node_of,
)
from wfo_dist.strategies.user_code.places import is_library, is_library_file

_LIBRARIES = ("numpy", "pandas", "talib", "talib.func")
_INDICATOR_WRAPPER = indicator(len).__code__
_LARGEST_TABLE = 64  # Of functions, such as {"sma": talib.SMA, "ema": talib.EMA}


class StandIns:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._made: dict[int, tuple[Any, Any]] = {}  # With the original, which keeps its id from being reused
        self._globals: dict[int, dict[str, Any]] = {}
        self._known = {
            id(getattr(sys.modules[module], name)): handler
            for module, handlers in _HANDLERS.items()
            for name, handler in handlers.items()
            if hasattr(sys.modules.get(module), name)
        }

    def of(self, value: Any) -> Any:
        """What traced code gets for a value that it names. For most, that is the value itself."""
        if id(value) not in self._made:
            self._made[id(value)] = value, value
            self._made[id(value)] = value, self._make(value)
        return self._made[id(value)][1]

    def _make(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._known:
            return _Function(value, self._known[id(value)], self._trace)
        if kind is ModuleType:
            return _Module(value, self) if value.__name__ in _LIBRARIES or not is_library(value) else value
        if kind is Declared:
            return self.of(value.__wrapped__)
        if kind is FunctionType and value.__code__ is _INDICATOR_WRAPPER:
            return indicator(self.of(value.__wrapped__))
        if kind is FunctionType and not is_library_file(value.__code__.co_filename):
            return self._copy(value)
        if kind.__name__.endswith(("function", "function_or_method")) and str(
            getattr(value, "__module__", "")
        ).startswith("talib"):
            return partial(_talib, self._trace, value)
        if kind in (dict, tuple, list) and len(value) <= _LARGEST_TABLE:
            olds = list(value.values() if kind is dict else value)
            news = [self.of(old) if callable(old) else old for old in olds]
            if any(new is not old for old, new in zip(olds, news, strict=True)):
                return dict(zip(value, news, strict=True)) if kind is dict else kind(news)
        return value

    def _copy(self, function: Any) -> Any:
        real = function.__globals__
        if id(real) not in self._globals:
            builtins = function.__builtins__
            own = {"len": _len, "__import__": partial(self._import, builtins["__import__"])}
            self._globals[id(real)] = real | {"__builtins__": builtins | own}
        scope, cells = self._globals[id(real)], function.__closure__ or ()
        # A cell that holds data stays shared, so that the function still sees what others write there.
        closure = [CellType() if _holds_code(cell) else cell for cell in cells]
        copy = FunctionType(function.__code__, scope, function.__name__, None, tuple(closure))
        self._made[id(function)] = function, copy  # Before its own names, one of which may lead back to it
        copy.__defaults__, copy.__kwdefaults__ = (
            self.of(function.__defaults__),
            self.of(function.__kwdefaults__),
        )
        copy.__dict__ = function.__dict__
        for old, new in zip(cells, closure, strict=True):
            if new is not old:
                new.cell_contents = self.of(old.cell_contents)
        for name in real.keys() & set(_names(function.__code__)):
            scope[name] = self.of(real[name])
        return copy

    def _import(self, real: Callable[..., Any], *arguments: Any) -> Any:
        module = self._trace.call(real, *arguments)
        self._known |= StandIns(self._trace)._known  # It may have been the first import of pandas.
        return self.of(module)


def _holds_code(cell: CellType) -> bool:
    try:
        return callable(cell.cell_contents) or type(cell.cell_contents) is ModuleType
    except ValueError:  # It is still empty.
        return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if type(inner) is CodeType else ()


class _Module:
    __slots__ = ("_module", "_stand_ins")

    def __init__(self, module: ModuleType, stand_ins: StandIns) -> None:
        self._module, self._stand_ins = module, stand_ins

    def __getattr__(self, name: str) -> Any:
        return self._stand_ins.of(self._stand_ins._trace.call(getattr, self._module, name))


class _Function:
    """Calls the handler if it is given anything traced, and otherwise the library's own function or class."""

    def __init__(self, real: Any, handler: Callable[..., Any], trace: Trace) -> None:
        self._real, self._handler, self._trace = real, handler, trace

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        given = [*arguments, *named.values()]
        given += [
            each
            for value in given
            if type(value) in (dict, tuple, list)
            for each in (value.values() if type(value) is dict else value)
        ]
        is_traced = any(is_a(each, StandIn) and (type(each) is not Symbol or each.ndim) for each in given)
        if is_traced or (not given and self._handler is _frame):
            return self._handler(self._trace, *arguments, **named)
        return self._trace.call(self._real, *arguments, **named)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._real)


def _len(value: Any) -> Any:
    if type(value) is FrameSymbol:
        return value.shape[0]
    is_series = is_a(value, Labelled) or (type(value) is Symbol and value.ndim)
    return Length(value._trace) if is_series or type(value) in (SymbolicBars, IndexSymbol) else len(value)


def _full(trace: Trace, shape: Any, fill_value: Any, dtype: Any = None) -> Symbol:
    if [*map(type, shape if type(shape) is tuple else [shape])] != [Length]:
        raise trace.abandon()
    return full(trace, fill_value, dtype)


def _as_array(trace: Trace, values: Any, dtype: Any = None) -> Symbol:
    if is_a(values, SeriesSymbol):
        return values.to_numpy(dtype)
    if type(values) is not Symbol:
        raise trace.abandon()
    if values._role == INDEX:
        values = Symbol(trace, values._node, VIEW)
    return values if dtype is None or values._node.dtype == dtype else values.astype(dtype)


def _array(trace: Trace, values: Any, dtype: Any = None) -> Symbol:
    return _as_array(trace, Symbol(trace, node_of(trace, values)), dtype)


def _index_kind(trace: Trace, index: Any) -> str | None:
    if index is None:
        return None
    return (index if type(index) is IndexSymbol else _time_index(trace, index))._kind


def _time_index(trace: Trace, time: Any) -> IndexSymbol:
    if type(time) is not Symbol or time._node.source != (None, "time", "M8[us]"):
        raise trace.abandon()
    return IndexSymbol(trace, BY_TIME)


def _series(trace: Trace, data: Any = None, index: Any = None, dtype: Any = None, name: Any = None) -> Any:
    if data is None and dtype is not None and np.dtype(dtype) == np.float64:
        data = np.nan
    column = FrameSymbol(trace, _index_kind(trace, index), {"": data})[""]
    if dtype is not None and column._node.dtype.kind == "f" and np.dtype(dtype).kind != "f":
        raise trace.abandon()  # Unlike `astype`, pandas may refuse this.
    return column if dtype is None else column.astype(dtype)


def _frame(trace: Trace, data: Any = None, index: Any = None) -> FrameSymbol:
    if data is not None and type(data) is not dict:
        raise trace.abandon()
    return FrameSymbol(trace, _index_kind(trace, index), data or {})


def _concat(trace: Trace, objs: Any, *, axis: Any = 0) -> FrameSymbol:
    if axis not in (1, "columns") or not all(is_a(each, Labelled) for each in objs):
        raise trace.abandon()
    # The real columns have the names of the Series, which are not known here, so none can be asked for.
    return FrameSymbol(trace, None, {f"{UNNAMED}{place}": each for place, each in enumerate(objs)})


def _talib(trace: Trace, function: Any, /, *arguments: Any, **named: Any) -> Any:
    name, given = function.__name__, [*arguments, *named.values()]
    step = TalibStep(function, tuple(named))
    is_listed = name in TALIB_FUNCTIONS or name.startswith("CDL")
    if not is_listed or getattr(sys.modules["talib"], name, None) is not function:
        raise trace.abandon()
    # TA-Lib takes a Series' values as floats, and gives its results the index of the first.
    first = next((each for each in given if is_a(each, Labelled)), None)
    inputs = [node_of(trace, each.astype(float) if is_a(each, Labelled) else each) for each in given]
    node, trace.uses_libraries = trace.apply(step, inputs, True), True
    is_several = type(node.sample) is tuple
    places = map(trace.constant, range(len(node.sample)))
    nodes = [trace.apply(part, [node, place], True) for place in places] if is_several else [node]
    results = [
        Symbol(trace, each) if first is None else SeriesSymbol(trace, each, first._index) for each in nodes
    ]
    return tuple(results) if is_several else results[0]


_HANDLERS: dict[str, dict[str, Callable[..., Any]]] = {
    "numpy": {
        "zeros": lambda trace, shape, dtype=float: _full(trace, shape, 0.0, dtype),
        "ones": lambda trace, shape, dtype=float: _full(trace, shape, 1.0, dtype),
        "full": _full,
        "array": _array,
        "asarray": _as_array,
    },
    "pandas": {
        "Series": _series,
        "DataFrame": _frame,
        "concat": _concat,
        "DatetimeIndex": _time_index,
        "to_datetime": _time_index,
        "isna": lambda _, values: values.isna() if is_a(values, Labelled) else values != values,
        "notna": lambda _, values: values.notna() if is_a(values, Labelled) else values == values,
    },
}
