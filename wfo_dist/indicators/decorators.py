"""What turns a function of arrays into an indicator: the memo, pandas, missing values and warm-up."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast, overload

import numpy as np

from wfo_dist.arrays import Array, Floats
from wfo_dist.indicators.memo import Memo, active_memo, is_pandas, map_parts
from wfo_dist.jit import kernel

Function = Callable[..., Any]
Decorated = TypeVar("Decorated", bound=Function)
Series = Any  # An array, a pandas Series, or a Placeholder.

_USUAL = frozenset([np.ndarray, int, float])


class Placeholder:
    """Stands for a series or a number while a strategy is traced, and records what is done to it."""

    __slots__ = ()

    def record(self, function: Function, arguments: Sequence[Any]) -> Any:
        raise NotImplementedError


@overload
def indicator(function: Decorated, *, warmup: int | Callable[..., int] | None = None) -> Decorated: ...
@overload
def indicator(*, warmup: int | Callable[..., int] | None = None) -> Callable[[Decorated], Decorated]: ...
def indicator(function: Function | None = None, *, warmup: int | Callable[..., int] | None = None) -> Any:
    """Compute a function once per instrument for the same arguments. Its result is read-only.

    Args:
        function: A function of series and settings that returns one or more series.
        warmup: The number of bars it needs before it has a value, or a function that gives that number from
            the arguments it names.
    """
    if function is None:
        return lambda function: indicator(function, warmup=warmup)
    shape = signature(function)
    by_position = _positional(function)

    def compute(*arguments: Any) -> Any:
        return map_parts(_private_copy, function(*arguments))

    def compute_by_name(names: tuple[str, ...], *arguments: Any) -> Any:
        split = len(arguments) - len(names)
        named = dict(zip(names, arguments[split:], strict=True))
        return map_parts(_private_copy, function(*arguments[:split], **named))

    def needs(*arguments: Any, **named: Any) -> Any:
        if not callable(warmup):
            return warmup
        bound = shape.bind(*arguments, **named)
        bound.apply_defaults()
        return warmup(**{name: bound.arguments[name] for name in signature(warmup).parameters})

    @wraps(function, updated=())
    def memoised(*arguments: Any, **named: Any) -> Any:
        memo = _memo_in_force()
        if memo is None:  # As in a trace, where an edit of the result must not reach an argument either.
            return map_parts(_private_copy, function(*arguments, **named))
        if named:
            arguments, named = by_position(arguments, named)
        if not named:
            return memo.call(compute, arguments, needs)
        flat = (tuple(named), *arguments, *named.values())
        return memo.call(compute_by_name, flat, lambda *_: needs(*arguments, **named))

    return memoised


def primitive(
    *,
    series: int,
    needs: Callable[..., int] | None,
    gaps: bool = True,
    memoise: bool = True,
    is_state: bool = False,
) -> Callable[[Decorated], Decorated]:
    """Declare a causal function of `series` arrays and then settings, which tracing takes as one step.

    `needs(*settings)` is the number of bars before its first value. With `gaps`, the function sees only
    the bars on which every input is finite, and the other bars get NaN. A table by [bar, symbol] is worked
    down each column, and a result that `is_state` lasts through the bars that an instrument misses.
    """

    def declare(function: Decorated) -> Decorated:
        by_position = _positional(function)

        def compute(*arguments: Any) -> Any:
            memo = active_memo.get()
            if series == 1 and memo is not None and id(arguments[0]) in memo.complete:
                return function(*arguments)
            if (memo is None or memo.has_bar is not None) and 2 in map(_dimensions, arguments[:series]):
                return _down_columns(compute, arguments[:series], arguments[series:], is_state)
            inputs = [_one_dimensional(values, gaps) for values in arguments[:series]]
            if series > 1 and len(set(map(len, inputs))) > 1:
                raise ValueError(f"{function.__name__} needs series of one length, not {[*map(len, inputs)]}")
            if gaps and any(map(_count_missing, inputs)):
                return _around_gaps(function, inputs, arguments[series:])
            if gaps and memo is not None and inputs[0] is arguments[0]:
                memo.note_complete(inputs[0])
            return function(*inputs, *arguments[series:])

        def bars_needed(*arguments: Any) -> int | None:
            return needs(*arguments[series:]) if needs else None

        @wraps(function)
        def public(*arguments: Any, **named: Any) -> Any:
            memo = active_memo.get()
            if named:
                arguments, named = by_position(arguments, named)
            # The usual call in a sweep. A subclass of the memo must see every call.
            if len(arguments) == 2 and type(arguments[1]) is int and type(memo) is Memo:
                known = memo.recall(compute, arguments[0], arguments[1])
                if type(known) is np.ndarray:
                    return known
            if not _USUAL.issuperset(map(type, arguments)):
                for argument in arguments:
                    if issubclass(type(argument), Placeholder):
                        return argument.record(public, arguments)
                if any(map(is_pandas, arguments)):
                    return _with_index(public, arguments)
            if memo is None or not memoise:
                return compute(*arguments)
            return memo.call(compute, arguments, bars_needed)

        vars(public)["unremembered"] = compute
        return cast(Decorated, public)

    return declare


def window(length: Any, least: int = 1) -> int:
    """A number of bars, checked."""
    if not (least <= length < 2**62 and length == int(length)):
        raise ValueError(f"a window must be a whole number of bars, {least} or more, not {length!r}")
    return int(length)


def frozen(values: Array) -> Array:
    """A read-only view: numba compiles a kernel again for arrays that can be written to."""
    if values.flags.writeable:
        values = values.view()
        values.setflags(write=False)
    return values


def _memo_in_force() -> Memo | None:
    # A user's indicator is pickled with the globals that it names, and a ContextVar cannot be.
    return active_memo.get()


def _positional(function: Function) -> Function:
    shape = signature(function)

    def by_position(arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        bound = shape.bind(*arguments, **named)
        bound.apply_defaults()
        return bound.args, bound.kwargs

    return by_position


def _with_index(function: Function, arguments: Sequence[Any]) -> Any:
    import pandas as pd

    first, *others = sorted(filter(is_pandas, arguments), key=_dimensions, reverse=True)
    if not all(
        mine.equals(its) for other in others for mine, its in zip(first.axes, other.axes, strict=False)
    ):
        labels = (
            "Series with the same index" if first.ndim == 1 else "DataFrames with the same index and columns"
        )
        raise ValueError(f"{function.__name__} needs {labels}")
    memo = active_memo.get()
    if first.ndim == 2 and memo is not None and memo.symbols is not None:
        memo = memo.of_symbols(first.columns)
    context = copy_context()
    context.run(active_memo.set, memo)
    result = context.run(function, *(_values(value) if is_pandas(value) else value for value in arguments))
    return pd.Series(result, first.index) if result.ndim == 1 else pd.DataFrame(result, *first.axes)


def _dimensions(values: Any) -> int:
    return getattr(values, "ndim", 1)


def _down_columns(compute: Function, inputs: Sequence[Any], settings: Sequence[Any], is_state: bool) -> Array:
    """On each instrument's own bars, where the market in force knows them. Its other bars get NaN, or false."""
    inputs = np.broadcast_arrays(*(np.reshape(values, (len(values), -1)) for values in inputs))
    (bars, width), memo, context = inputs[0].shape, active_memo.get(), copy_context()
    has_bar = memo.has_bar if memo and np.shape(memo.has_bar) == (bars, width) else None
    context.run(active_memo.set, None)  # Only whole tables are worth remembering.
    result = np.empty((0, bars))
    for place in range(width):
        own = slice(None) if has_bar is None or has_bar[:, place].all() else np.flatnonzero(has_bar[:, place])
        column = context.run(compute, *(values[own, place] for values in inputs), *settings)
        if not place:
            result = np.zeros((width, bars), bool) if column.dtype == bool else np.full((width, bars), np.nan)
        if not is_state or isinstance(own, slice):
            result[place, own] = column
        elif len(own):
            result[place, own[0] :] = column.repeat(np.diff(own, append=bars))
    return result.T


def _values(series: Any) -> Array:
    values = series.to_numpy()
    # Shifting a condition in pandas gives objects.
    return series.to_numpy(float, na_value=np.nan) if values.dtype.hasobject else values


def _private_copy(part: Any) -> Any:
    if (memo := _memo_in_force()) is not None and memo.has_computed(part):
        return part
    return part.copy() if isinstance(part, np.ndarray) or is_pandas(part) else part


def _one_dimensional(values: Any, as_floats: bool) -> Array:
    array = np.asarray(values, np.float64 if as_floats else None, order="C")
    if array.ndim != 1:
        raise ValueError(f"an indicator needs one value per bar, not an array of shape {array.shape}")
    return frozen(array)


def _around_gaps(function: Function, inputs: list[Floats], settings: Sequence[Any]) -> Floats:
    present = np.logical_and.reduce([np.isfinite(values) for values in inputs])
    result = np.full(len(present), np.nan)
    result[present] = function(*(frozen(values[present]) for values in inputs), *settings)
    return result


@kernel
def _count_missing(values: Floats) -> int:
    count = 0
    for bar in range(len(values)):
        count += not abs(values[bar]) < np.inf
    return count
