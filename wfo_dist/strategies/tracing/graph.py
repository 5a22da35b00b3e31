"""The record of one call of a strategy: a graph of causal steps, and the branches that it took."""

import linecache
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any

import numpy as np

from wfo_dist.strategies.user_code.places import is_library_file

SCALARS = (bool, int, float, str, np.bool_, np.integer, np.float64, np.datetime64, np.timedelta64)
_LARGEST_TREE = 4000
_TRACERS = ("trace_call", "trace_portfolio")
# What a step raises for arguments that it cannot take. Any other error is a fault of the tracer's own.
STEP_ERRORS = (ArithmeticError, KeyError, MemoryError, TypeError, ValueError)
# A strategy may swallow an `Untraceable` with a bare `except`, so its reason is also kept here.
latest_refusal: ContextVar[str] = ContextVar("latest_refusal")


class Untraceable(BaseException):
    """Ends a trace. `names` are the parameters whose real values might let another go further."""

    def __init__(self, names: frozenset[str] = frozenset(), reason: str = "") -> None:
        self.names, self.reason = names, reason or _running_line()
        latest_refusal.set(self.reason)


def _running_line() -> str:
    """The innermost of the user's lines that are running within a trace."""
    return _users_line(running_frames(sys._getframe())) or "it does something that cannot be traced"


def running_frames(innermost: FrameType) -> Iterable[tuple[FrameType, int]]:
    """With their lines, as far out as the start of the trace."""
    return takewhile(lambda each: each[0].f_code.co_name not in _TRACERS, walk_stack(innermost))


def why_it_raised(error: BaseException) -> str:
    found = _users_line(reversed([*walk_tb(error.__traceback__)]))
    return found or f"it raises {type(error).__name__} on traced values"


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    for frame, number in frames:
        if not ((file := frame.f_code.co_filename).endswith((".pyx", ".pxi")) or is_library_file(file)):
            return line_at_fault(file, number)
    return None


def line_at_fault(file: str, number: int, fault: str = "cannot be traced") -> str:
    text = linecache.getline(file, number).strip()
    return f"{Path(file).name}, line {number} {fault}" + (f": {text:.200}" if text else "")


@dataclass(frozen=True, eq=False, slots=True)
class TraceNode:
    """`function(*inputs)`. With no function: the parameter, or the (leg, column), in `source`, or a constant.

    `sample` is the value in the traced cell, on two made-up bars, and shows the type. It is a tuple for a step that
    gives several series.
    """

    sample: Any
    function: Callable[..., Any] | None = None
    inputs: tuple["TraceNode", ...] = ()
    source: Any = None
    parameters: frozenset[str] = frozenset()
    is_indicator: bool = False
    tree_size: int = 1
    is_series: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_series", type(self.sample) in (np.ndarray, tuple))

    @property
    def is_constant(self) -> bool:
        return self.function is None and self.source is None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.asarray(self.sample).dtype

    def scalar(self, parameters: Mapping[str, Any]) -> Any:
        """The value of a node that depends on parameters alone."""
        if self.function is not None:
            return self.function(*(node.scalar(parameters) for node in self.inputs))
        return self.sample if self.source is None else parameters[self.source]


@dataclass(eq=False)
class Trace:
    """`roots`, one per leg, are the targets of every cell in which each of `conditions` has its sample."""

    roots: tuple[TraceNode, ...] = ()
    slots: tuple[Any, ...] = ()  # In place of roots, for a rule that gives Orders: its slots, made of nodes
    conditions: list[TraceNode] = field(default_factory=list)
    failure: Untraceable | None = None
    uses_libraries: bool = False  # Whether it may have windows other than those of our indicators
    new_columns: set[str] = field(default_factory=set)  # It holds only for bars that have none of these.
    # The columns that it asked for, and the fitted value. It takes them to be there, even if no step uses them.
    given: list[TraceNode] = field(default_factory=list)
    viewed: set[TraceNode] = field(default_factory=set)  # Series whose memory an array may share
    derived: set[TraceNode] = field(default_factory=set)  # Conditions that the tracer made from others
    maybe_whole: set[TraceNode] = field(default_factory=set)  # Floats that pandas may keep as integers
    _nodes: dict[Any, TraceNode] = field(default_factory=dict)

    def abandon(self, names: frozenset[str] = frozenset(), reason: str = "") -> Untraceable:
        # Remembered, because the strategy may catch the exception.
        self.failure = self.failure or Untraceable(names, reason)
        return self.failure

    def parameter(self, name: str, value: Any) -> TraceNode:
        return TraceNode(value, source=name, parameters=frozenset([name]))

    def column(self, leg: int | None, name: str, dtype: str) -> TraceNode:
        return self._nodes.setdefault(
            (leg, name, dtype), TraceNode(np.ones(2, dtype), source=(leg, name, dtype))
        )

    def constant(self, value: Any) -> TraceNode:
        if value is not None and not isinstance(value, SCALARS):
            raise self.abandon()
        return self._nodes.setdefault((type(value), repr(value)), TraceNode(value))

    def apply(
        self, function: Callable[..., Any], inputs: Sequence[TraceNode], is_indicator: bool = False
    ) -> TraceNode:
        key = (function, *inputs)
        if key not in self._nodes:
            try:
                sample = getattr(function, "sample", function)(*(node.sample for node in inputs))
            except (*STEP_ERRORS, AttributeError):  # A number has no `astype`, for one.
                raise self.abandon() from None
            # Nothing walks a condition as a tree, so only its depth counts.
            is_condition = type(sample) is np.ndarray and sample.dtype == bool
            sizes = [node.tree_size for node in inputs]
            tree_size = 2 + max(sizes) if is_condition else 1 + sum(sizes)
            if tree_size > _LARGEST_TREE or not _is_supported(sample):
                raise self.abandon()
            names = frozenset[str]().union(*(node.parameters for node in inputs))
            self._nodes[key] = TraceNode(
                sample, function, tuple(inputs), None, names, is_indicator, tree_size
            )
        return self._nodes[key]

    def call(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """Run code that is not the tracer's own. If it fails, so does the trace."""
        try:
            return function(*arguments, **named)
        except Exception:
            raise self.abandon() from None

    def may_be_whole(self, nodes: Sequence[TraceNode]) -> bool:
        """Whether any of these is made from floats that pandas may have kept as integers."""
        return bool(self.maybe_whole) and not self.maybe_whole.isdisjoint(
            upstream(nodes, lambda node: node.dtype != bool)
        )

    def assume(self, test: Callable[[Any], Any], node: TraceNode) -> Any:
        """The outcome of a test in the traced cell, which from now on limits the cells that are covered."""
        condition = self.apply(test, [node])
        if condition not in self.conditions:
            self.conditions.append(condition)
        return condition.sample


def upstream(nodes: Iterable[TraceNode], through: Callable[[TraceNode], bool] = bool) -> list[TraceNode]:
    """The nodes and all that they are made from, looking only `through` some."""
    found = list(seen := dict.fromkeys(nodes))
    for node in found:
        earlier = dict.fromkeys(each for each in node.inputs if each not in seen) if through(node) else {}
        seen |= earlier
        found += earlier
    return found


def astype(values: Any, dtype: str) -> Any:
    return values.astype(dtype)


def _is_supported(sample: Any) -> bool:
    if type(sample) is tuple:
        return all(type(part) is np.ndarray and _is_supported(part) for part in sample)
    if type(sample) is np.ndarray:
        return sample.shape == (2,) and (sample.dtype.kind in "biMm" or sample.dtype == np.float64)
    return isinstance(sample, (*SCALARS, type))
