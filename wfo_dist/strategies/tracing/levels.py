"""Series that take a few values, such as a position of -1, 0 or 1, as tables over the conditions that select them.

Comparing, shifting or filling such a series is then logic on conditions, which the kernel does 64 bars at a time.
"""

import operator
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats
from wfo_dist.bits import MOST_CONDITIONS
from wfo_dist.indicators import hold, lag
from wfo_dist.indicators.decorators import primitive
from wfo_dist.strategies.tracing.graph import Trace, TraceNode, astype

Conditions = tuple[TraceNode, ...]


@dataclass(frozen=True)
class Levels:
    """Targets that depend on the bars only through a few `conditions`, and so take a few values.

    The steps from the conditions to the `roots` read no parameters but those in `parameters`.
    """

    roots: tuple[TraceNode, ...]
    conditions: tuple[TraceNode, ...]
    parameters: frozenset[str]

    def table(self, width: int, scalar: Callable[[TraceNode], Any]) -> Floats:
        """The targets by [level, leg], for `width` conditions. Those beyond its own are ignored."""
        known = truth_table(self.conditions, width)
        table = np.array([_value(root, known, scalar) for root in self.roots], float).T
        if np.isinf(table).any():
            raise OverflowError("a target may be infinite")
        return np.where(np.abs(table) > 0, table, 0.0)


def _value(node: TraceNode, known: dict[TraceNode, Any], scalar: Callable[[TraceNode], Any]) -> Any:
    if node not in known:
        inputs = [_value(earlier, known, scalar) for earlier in node.inputs]
        known[node] = node.function(*inputs) if node.function else scalar(node)
    return known[node]


def levels_of(roots: tuple[TraceNode, ...], opened: Container[TraceNode] = ()) -> Levels | None:
    """Conditions that are `opened` count as the conditions that they are made of."""
    conditions: list[TraceNode] = []
    parameters, waiting = frozenset[str](), list(dict.fromkeys(roots))
    for node in waiting:
        if not node.is_series:
            parameters |= node.parameters
        elif node.dtype == bool and node not in opened:
            conditions.append(node)
        elif node.function is None or node.is_indicator:
            return None
        else:
            waiting += [earlier for earlier in dict.fromkeys(node.inputs) if earlier not in waiting]
    return Levels(roots, tuple(conditions), parameters) if len(conditions) <= MOST_CONDITIONS else None


def truth_table(conditions: Conditions, width: int) -> dict[TraceNode, Any]:
    """Each condition's value at every level. The first is the lowest bit of a level's number."""
    return {node: np.arange(1 << width) >> place & 1 == 1 for place, node in enumerate(conditions)}


@primitive(series=1, needs=None, gaps=False)
def _true(time: Array) -> Bools:
    return np.ones(len(time), bool)


def always(trace: Trace) -> TraceNode:
    return trace.apply(_true, [trace.column(None, "time", "M8[us]")], is_indicator=True)


def after(trace: Trace, bars: TraceNode) -> TraceNode:
    """True on all but so many first bars."""
    return trace.apply(lag, [always(trace), bars], is_indicator=True)


def cases_of(trace: Trace, nodes: Sequence[TraceNode]) -> tuple[Conditions, list[Any]] | None:
    """The conditions that settle some nodes, and each one's values by level, if no parameter changes those."""
    levels = levels_of(tuple(nodes), trace.derived) or levels_of(tuple(nodes))
    if levels is None or levels.parameters:
        return None
    conditions = tuple(node for node in levels.conditions if node.function is not _true)
    known = dict.fromkeys(levels.conditions, np.ones(1 << len(conditions), bool))
    known |= truth_table(conditions, len(conditions))
    return conditions, [_value(node, known, operator.attrgetter("sample")) for node in nodes]


def condition_for(trace: Trace, conditions: Conditions, truth: Bools) -> TraceNode:
    """Logic on the conditions that has this truth table. It leaves out those that make no difference."""

    def logic(function: Callable[..., Any], *inputs: TraceNode) -> TraceNode:
        trace.derived.add(node := trace.apply(function, inputs))
        return node

    def rest(part: Bools) -> TraceNode:
        return condition_for(trace, conditions[1:], part)

    if truth.all() or not truth.any():
        return always(trace) if truth[0] else logic(operator.invert, always(trace))
    first, if_false, if_true = conditions[0], truth[::2], truth[1::2]
    if (if_false == if_true).all():
        return rest(if_true)
    if if_true.all():
        return logic(operator.or_, first, rest(if_false)) if if_false.any() else first
    if not if_false.any():
        return logic(operator.and_, first, rest(if_true))
    if not if_true.any():
        negated = logic(operator.invert, first)
        return negated if if_false.all() else logic(operator.and_, negated, rest(if_false))
    return logic(np.where, first, rest(if_true), rest(if_false))


def series_for(trace: Trace, conditions: Conditions, values: Array) -> TraceNode:
    """A series with these values by level."""
    if values.dtype == bool:
        return condition_for(trace, conditions, values)
    *others, (last, _) = _distinct(values)
    choices = [(condition_for(trace, conditions, where), value) for value, where in others]
    return _chosen(trace, choices, last, values.dtype)


def lagged(trace: Trace, node: TraceNode, bars: TraceNode, fill: Any, dtype: Any) -> TraceNode | None:
    """A series of a few values as it was some bars ago, with `fill` before that. None for any other series."""
    if (cases := cases_of(trace, [node])) is None:
        return None
    conditions, values, fill = cases[0], cases[1][0].astype(dtype), np.dtype(dtype).type(fill).item()
    choices = [
        (trace.apply(lag, [condition_for(trace, conditions, where), bars], is_indicator=True), value)
        for value, where in _distinct(values)
        if repr(value) != repr(fill)
    ]
    return _chosen(trace, choices, fill, values.dtype)


def filled_forward(trace: Trace, node: TraceNode) -> TraceNode | None:
    """A series of a few values, each held until another comes. None for any other series."""
    if (cases := cases_of(trace, [node])) is None:
        return None
    conditions, (values,) = cases
    present, choices = ~np.isnan(values), []
    for value, where in _distinct(values):
        if value == value:
            sides = [condition_for(trace, conditions, truth) for truth in (where, present & ~where)]
            choices.append((trace.apply(hold, sides, is_indicator=True), value))
    return _chosen(trace, choices, np.nan, values.dtype)


def simplest_target(trace: Trace, root: TraceNode) -> TraceNode:
    """The same targets from fewer conditions. Long or flat becomes one condition, which sweeps have a shortcut for."""
    if root.dtype == bool or (cases := cases_of(trace, [root])) is None:
        return root
    conditions, values = cases[0], np.where(abs(cases[1][0]) > 0, cases[1][0], 0.0)
    if np.isin(values, (0, 1)).all():
        return condition_for(trace, conditions, values == 1)
    return series_for(trace, conditions, values) if len(_distinct(values)) <= len(conditions) else root


def _distinct(values: Array) -> list[tuple[Any, Bools]]:
    """Each value and the levels that have it. By their text NaN is one value, and -0.0 is not 0.0."""
    texts = np.array([repr(value) for value in values.tolist()])
    return [(values[first].item(), texts == texts[first]) for first in np.unique(texts, return_index=True)[1]]


def _chosen(trace: Trace, choices: list[tuple[TraceNode, Any]], default: Any, dtype: Any) -> TraceNode:
    node = trace.constant(default)
    for condition, value in choices or [(always(trace), default)]:
        node = trace.apply(np.where, [condition, trace.constant(value), node])
    return node if node.dtype == dtype else trace.apply(astype, [node, trace.constant(dtype.str)])
