"""One instrument's remembered indicator values, within a fixed number of bytes."""

import random
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import xxhash
from numpy import ndarray

Owned = TypeVar("Owned")

_MOST_BYTES = 896 << 20  # A hundred series of ten years of stock-market minutes.
_LEAST_BYTES = 16 << 20
_SERIES_KEPT = 2048
_ENTRY_OVERHEAD = 512
_PLAIN = (bool, int, float, str, type(None), np.number, np.bool_)


class Memo:
    """Results by function and arguments.

    An array is known by its `id` only while it is read-only and the memo keeps it alive. Any other is
    known by its content, so neither a reused address nor a changed buffer can serve a stale result.
    """

    # Set for a whole market, whose series are tables by [bar, symbol].
    has_bar: Any = None
    symbols: Sequence[str] | None = None

    def __init__(self, bars: int) -> None:
        self.limit = min(_MOST_BYTES, max(_LEAST_BYTES, _SERIES_KEPT * 8 * bars))
        self.size = 0
        self._results: dict[Hashable, Any] = {}
        self._entries: list[tuple[Hashable, int]] = []
        self._names: dict[int, Hashable] = {}
        self.complete: set[int] = set()  # The ids of known arrays that have been found to hold finite floats
        self._sources: list[Any] = []
        self._chance: random.Random | None = None

    def own(self, source: Owned) -> Owned:
        """Declare that an object, such as a column of bars, never changes."""
        if id(source) not in self._names:
            self._sources.append(source)
            self._names[id(source)] = ("source", len(self._sources))
        return source

    def of_symbols(self, names: Sequence[Any]) -> "Memo":
        """For a table with these columns. One that is no symbol has every bar."""
        places = {symbol: place for place, symbol in enumerate(self.symbols or ())}
        if list(names) == list(places):
            return self
        every, other = np.ones(len(self.has_bar), bool), Memo(0)
        other.has_bar = np.array([self.has_bar[:, places[n]] if n in places else every for n in names]).T
        other.symbols = list(names)
        return other

    def in_periods(self, first_bars: Callable[[], Any]) -> AbstractContextManager[None]:
        """Around indicators of longer bars, for subclasses that note what each needs."""
        return nullcontext()

    def note_complete(self, values: Any) -> None:
        if id(values) in self._names:
            self.complete.add(id(values))

    def has_computed(self, value: Any) -> bool:
        """Whether this very array is a remembered result, which nothing can change."""
        name = self._names.get(id(value))
        return isinstance(name, tuple) and name[0] != "source"

    def recall(self, function: Callable[..., Any], values: Any, bars: int) -> Any:
        """What `call` has remembered for a known array and a number of bars, or None. It takes half the time."""
        return self._results.get((function, self._names.get(id(values)), bars))

    def call(self, function: Callable[..., Any], arguments: Sequence[Any], needs: Any = None) -> Any:
        """`function(*arguments)`, whose arrays nothing else may hold, computed once if space allows.

        Indicators pass `needs`, which gives their warm-up from the same arguments, for subclasses to note.
        """
        names = self._names
        parts: list[Hashable] = [function]
        for argument in arguments:
            name = argument if type(argument) is int else names.get(id(argument)) or _describe(argument)
            if name is None:
                return function(*arguments)
            parts.append(name)
        key = tuple(parts)
        result = self._results.get(key)
        if result is None:
            result = function(*arguments)
            self._keep(key, result)
        return result if type(result) is ndarray else _lend(result)

    def _keep(self, key: Hashable, result: Any) -> None:
        size = _ENTRY_OVERHEAD
        for place, part in enumerate(parts_of(result)):
            if type(part) is ndarray:
                part.setflags(write=False)
                self._names.setdefault(id(part), (key, place))
            elif not (is_pandas(part) or isinstance(part, _PLAIN)):
                self._forget(result)
                return
            size += 8 * getattr(part, "size", 0)
        while self._entries and self.size + size > self.limit:
            self._evict()
        self._results[key] = result
        self._entries.append((key, size))
        self.size += size

    def _evict(self) -> None:
        # A grid cycles through its windows, so the least recently used is always the next one wanted.
        self._chance = self._chance or random.Random(0)
        entries, victim = self._entries, self._chance.randrange(len(self._entries))
        entries[victim], entries[-1] = entries[-1], entries[victim]
        key, size = entries.pop()
        self.size -= size
        self._forget(self._results.pop(key, None))

    def _forget(self, result: Any) -> None:
        for part in parts_of(result):
            self._names.pop(id(part), None)
            self.complete.discard(id(part))


active_memo: ContextVar[Memo | None] = ContextVar("active_memo", default=None)


def is_pandas(value: Any) -> bool:
    """Whether a value is a Series or DataFrame, without importing pandas to find out."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def parts_of(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def map_parts(function: Callable[[Any], Any], result: Any) -> Any:
    """Apply a function to a result, or to each of a tuple of results."""
    if not isinstance(result, tuple):
        return function(result)
    return getattr(type(result), "_make", tuple)(map(function, result))


def _lend(result: Any) -> Any:
    # pandas objects cannot be made read-only, but a shallow copy is copied before it is written to.
    return map_parts(lambda part: part.copy(deep=False) if is_pandas(part) else part, result)


def _describe(value: Any) -> Any:
    """A value's content as a key, or None if it might change unnoticed."""
    if isinstance(value, _PLAIN):
        return type(value), value
    if type(value) is ndarray:
        if value.dtype.hasobject:
            return None
        content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return value.dtype, value.shape, xxhash.xxh3_128_digest(content.data)
    if isinstance(value, tuple | list):
        parts = [_describe(part) for part in value]
    elif is_pandas(value):
        labels = list(value.columns) if value.ndim == 2 else value.name
        parts = [_describe(part) for part in (value.to_numpy(), value.index.values, labels)]
        parts.append(value.index.dtype)
    else:
        return None
    return None if any(part is None for part in parts) else (type(value), *parts)
