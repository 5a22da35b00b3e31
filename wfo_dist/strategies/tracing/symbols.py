"""Stand-ins for arrays and numbers. They allow only steps that cannot read a later bar."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wfo_dist.indicators.decorators import Placeholder
from wfo_dist.strategies.definition import FITTED
from wfo_dist.strategies.tracing.graph import Trace, TraceNode, Untraceable, astype
from wfo_dist.strategies.tracing.levels import after, always, cases_of, condition_for

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
OPERATORS = (*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert")
WHOLE_DIVISIONS = (operator.floordiv, operator.mod, np.floor_divide, np.remainder)
# What a series may be besides an array of its own: a pandas Index such as `index.hour`, or an array on its memory.
INDEX, VIEW = "index", "view"
_NEEDS_REAL_VALUE = (
    "array getitem setitem delitem iter len contains hash index int float bool eq ne repr str format "
    "reduce_ex"
)
# By number of arguments: with others they write in place, or list positions.
_ELEMENTWISE = {np.where: (3,), np.clip: (3,), np.nan_to_num: (1,), np.round: (1, 2)}
_TELL_ZEROS_APART = (operator.truediv, operator.floordiv, operator.mod, operator.pow)
_TELL_ZEROS_APART += (
    np.divide,
    np.floor_divide,
    np.power,
    np.reciprocal,
    np.arctan2,
    np.copysign,
    np.signbit,
)  # type: ignore[assignment]


class StandIn:
    """Takes the place of a value while a rule is traced. Whatever a subclass does not define ends the trace."""

    __slots__ = ("_trace",)
    _trace: Trace

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` asks for."""
        raise self._untraceable()

    def __getattr__(self, name: str) -> Any:
        refusal = self._untraceable()
        # Numba asks for this in a way that makes Python 3.13 and later print any other exception.
        raise AttributeError(name) if name == "_numba_type_" else refusal

    def _untraceable(self) -> Untraceable:
        return self._trace.abandon()


def _refuse(self: StandIn, *_: Any, **__: Any) -> Any:
    raise self._untraceable()


for _name in _NEEDS_REAL_VALUE.split():
    setattr(StandIn, f"__{_name}__", _refuse)


class Labelled(StandIn):
    """Stands for a pandas Series, which takes charge of any arithmetic with an array."""

    __slots__ = ()


class Length(StandIn):
    """The number of bars. It would tell of the future, so it serves only as the size of a new array."""

    __slots__ = ()

    def __init__(self, trace: Trace) -> None:
        self._trace = trace


class Selection(StandIn):
    """`values[mask]`, which serves only to be assigned under the same mask."""

    __slots__ = ("_mask", "_values")

    def __init__(self, values: Any, mask: TraceNode) -> None:
        self._trace, self._values, self._mask = values._trace, values.copy(), mask


def is_a(value: Any, kind: type) -> bool:
    """`isinstance` would be told what a stand-in stands for."""
    return issubclass(type(value), kind)


def node_of(trace: Trace, value: Any) -> TraceNode:
    return value._node if is_a(value, Symbol) or is_a(value, Labelled) else trace.constant(value)


def everywhere(trace: Trace, value: Any) -> "Symbol":
    """A number as a series."""
    trace.uses_libraries, node = True, node_of(trace, value)
    if node.is_series:
        raise trace.abandon()
    return Symbol(trace, trace.apply(np.where, [always(trace), node, node]))


def mask_of(trace: Trace, key: Any) -> TraceNode:
    """The bars that a condition, or a slice of the first or the later bars, picks out."""
    if type(key) is not slice:
        if not (mask := node_of(trace, key)).is_series or mask.dtype != bool:
            raise trace.abandon()
        return mask
    trace.uses_libraries, edge = True, key.stop if key.start is None else key.start
    if key.step is not None or not (key.start is None or key.stop is None):
        raise trace.abandon()
    if edge is None:
        return always(trace)
    if node_of(trace, edge).dtype.kind != "i" or edge < 0:  # A negative one counts from the last bar.
        raise trace.abandon()
    later = after(trace, node_of(trace, edge))
    return later if key.stop is None else trace.apply(operator.invert, [later])


def assigned(trace: Trace, value: Any, mask: TraceNode) -> Any:
    """What `x[mask] = value` takes its values from, with one for every bar or one for all."""
    if type(value) is Selection and value._mask is mask:
        return value._values
    if not is_a(value, Labelled) and node_of(trace, value).is_series:
        raise trace.abandon()
    return value


class Symbol(StandIn, Placeholder):
    """An array or a number, unless it has another `role`."""

    __slots__ = ("_node", "_role")

    def __init__(self, trace: Trace, node: TraceNode, role: str = "") -> None:
        self._trace, self._node, self._role = trace, node, role

    def record(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        for argument in arguments:
            if is_a(argument, Labelled):
                return argument.record(function, arguments)
        return self._apply(function, arguments, is_indicator=True)

    @property
    def ndim(self) -> int:
        return int(self._node.is_series)

    @property
    def shape(self) -> tuple[Length, ...]:
        if not self.ndim:  # A plain number has none.
            raise self._untraceable()
        return (Length(self._trace),)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        if self._role == INDEX:
            import pandas as pd

            return pd.Index
        return np.ndarray if self._node.is_series else self._assume(type)

    def astype(self, dtype: Any) -> "Symbol":
        return self._apply(astype, (self, np.dtype(dtype).str))

    def copy(self) -> "Symbol":
        return Symbol(self._trace, self._node, INDEX if self._role == INDEX else "")

    def __bool__(self) -> bool:
        return bool(self._assume(bool))

    def __round__(self, *digits: Any) -> "Symbol":
        return self._apply(round, (self, *digits))

    def __getitem__(self, key: Any) -> Selection:
        if type(key) is slice:
            raise self._untraceable()
        return Selection(self, mask_of(self._trace, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        trace, dtype = self._trace, self._node.dtype
        mask = mask_of(trace, key)
        if self._role or is_a(value, Labelled) or trace.may_be_whole([self._node]):
            raise trace.abandon()
        value = assigned(trace, value, mask)
        # NumPy would refuse a number that whole numbers cannot hold, such as NaN, in some cells only.
        if dtype.kind == "i" and (node := node_of(trace, value)).parameters and node.dtype != dtype:
            raise trace.abandon(node.parameters)
        changed = self._apply(np.where, (Symbol(trace, mask), value, self))
        self._node = (changed if changed._node.dtype == dtype else changed.astype(dtype))._node

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        if not is_elementwise(ufunc, method, options):
            raise self._untraceable()
        if any(is_a(argument, Labelled) for argument in arguments):
            return NotImplemented
        return self._apply(ufunc, arguments)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function in _ARRAY_FUNCTIONS:
            return _ARRAY_FUNCTIONS[function](self._trace, *arguments, **options)
        if options or len(arguments) not in _ELEMENTWISE.get(function, ()):
            raise self._untraceable()
        if function is np.clip and any(is_a(argument, Labelled) for argument in arguments):
            raise self._untraceable()
        return self._apply(function, arguments)

    def _apply(self, function: Any, arguments: Sequence[Any], is_indicator: bool = False) -> Any:
        trace = self._trace
        inputs = [node_of(trace, value) for value in arguments]
        # Only a float can be -0.0, so a division by one would show which kind pandas had kept.
        read = inputs[-1:] if function in (operator.truediv, np.divide) else inputs
        if function in _TELL_ZEROS_APART and trace.may_be_whole(read):
            raise trace.abandon()
        node = trace.apply(function, inputs, is_indicator)
        has_index = not is_indicator and any(map(_is_index, arguments))
        role = _role_in_pandas(trace, function, arguments, node) if has_index else ""
        tests_numbers = node.dtype == bool and any(each.is_series and each.dtype != bool for each in inputs)
        if tests_numbers and not is_indicator and (cases := cases_of(trace, inputs)):
            node = condition_for(trace, cases[0], function(*cases[1]))
        result = Symbol(trace, node, role)
        if function is operator.pow and all(isinstance(each.sample, int) for each in inputs):
            result._assume(type)  # A negative power of a whole number is a float.
        # No stand-in can answer `is True` or `case True`.
        return bool(result) if type(node.sample) is bool else result

    def _assume(self, test: Callable[[Any], Any]) -> Any:
        if self._node.is_series or FITTED in self._node.parameters:
            raise self._trace.abandon()
        return self._trace.assume(test, self._node)

    def _untraceable(self) -> Untraceable:
        return self._trace.abandon(frozenset() if self._node.is_series else self._node.parameters)


def _is_index(value: Any) -> bool:
    return type(value) is Symbol and value._role == INDEX


def _role_in_pandas(trace: Trace, function: Any, arguments: Sequence[Any], result: TraceNode) -> str:
    """Of the result of a step on an Index. pandas has its own rules for logic, and for whole division by zero."""
    import pandas as pd

    if function in WHOLE_DIVISIONS and (node_of(trace, arguments[1]).is_series or arguments[1] == 0):
        raise trace.abandon()
    samples = ((node_of(trace, each).sample, _is_index(each)) for each in arguments)
    real = trace.call(function, *(pd.Index(sample) if is_index else sample for sample, is_index in samples))
    if real.dtype != result.dtype:
        raise trace.abandon()
    return INDEX if isinstance(real, pd.Index) else ""


def is_elementwise(ufunc: Any, method: str, options: Any) -> bool:
    is_numpys = vars(np).get(ufunc.__name__) is ufunc
    return is_numpys and method == "__call__" and not (ufunc.signature or options) and ufunc.nout == 1


def full(trace: Trace, value: Any, dtype: Any = None) -> Symbol:
    filled = everywhere(trace, value)
    return filled if dtype is None or filled._node.dtype == dtype else filled.astype(dtype)


def _full_like(trace: Trace, a: Any, fill_value: Any, dtype: Any = None) -> Symbol:
    if not (like := node_of(trace, a)).is_series or (dtype is None and trace.may_be_whole([like])):
        raise trace.abandon(like.parameters)
    return full(trace, fill_value, like.dtype if dtype is None else dtype)


def _select(trace: Trace, condlist: Any, choicelist: Any, default: Any = 0) -> Symbol:
    masks, choices = (
        [mask_of(trace, each) for each in condlist],
        [node_of(trace, each) for each in choicelist],
    )
    node = node_of(trace, default)
    samples = ([each.sample for each in nodes] for nodes in (masks, choices))
    dtype = trace.call(np.select, *samples, node.sample).dtype
    for mask, choice in reversed([*zip(masks, choices, strict=True)]):
        node = trace.apply(np.where, [mask, choice, node])
    if node.dtype != dtype:
        raise trace.abandon()
    return Symbol(trace, node)


_ARRAY_FUNCTIONS: dict[Any, Callable[..., Symbol]] = {
    np.select: _select,
    np.full_like: _full_like,
    np.zeros_like: lambda trace, a, dtype=None: _full_like(trace, a, 0, dtype),
    np.ones_like: lambda trace, a, dtype=None: _full_like(trace, a, 1, dtype),
}


def _define_operators(name: str) -> None:
    function = getattr(operator, f"__{name}__")

    def forward(self: Symbol, *other: Any) -> Any:
        return NotImplemented if other and is_a(other[0], Labelled) else self._apply(function, (self, *other))

    def in_place(self: Symbol, other: Any) -> Any:
        if not self._node.is_series or self._role == INDEX:  # These cannot change, so only the name does.
            return forward(self, other)
        result = self._apply(function, (self, other))
        if self._role or result._node.dtype != self._node.dtype or is_a(other, Labelled):
            raise self._trace.abandon()
        self._node = result._node  # Every other name for this array sees the change too.
        return self

    setattr(Symbol, f"__{name}__", forward)
    if name in ARITHMETIC:
        setattr(Symbol, f"__r{name}__", lambda self, other: self._apply(function, (other, self)))
        setattr(Symbol, f"__i{name}__", in_place)


for _name in OPERATORS:
    _define_operators(_name)
