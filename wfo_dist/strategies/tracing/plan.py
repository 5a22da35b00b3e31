"""How a batch of cells will be evaluated, worked out once for all instruments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xxhash

from wfo_dist.arrays import Bools, Ints
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.tracing.graph import Trace, TraceNode
from wfo_dist.strategies.tracing.levels import Levels, levels_of
from wfo_dist.strategies.tracing.program import BIT, BYTE, FLOAT, Program, fits_byte
from wfo_dist.strategies.tracing.recording import trace_call
from wfo_dist.study.cells import Cells, Parameters

# Computing a step in NumPy costs about as much as computing it this many times in the kernel.
_REUSES_OF_A_LEAF = 16
_MOST_TRACES = 48
_MOST_PLANNED_CELLS = 1 << 18
_PLAN_OVERHEAD_IN_CELLS = 4096


class Distinct:
    """The combinations of some parameters that occur in a batch: cell `i` has number `index[i]`."""

    def __init__(self, cells: Cells, names: frozenset[str]) -> None:
        self._cells = cells
        self.first, self.index = np.zeros(1, np.int64), np.zeros(len(cells), np.int64)
        for name, values, column in zip(cells.names, cells.values, cells.positions.T, strict=True):
            if name in names and len(values) > 1:
                combined = self.index * len(values) + column
                _, self.first, self.index = np.unique(combined, return_index=True, return_inverse=True)

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def examples(self) -> list[Parameters]:
        """A cell with each combination."""
        return list(self._cells.take(self.first))


class Group:
    """Some cells of a batch, and their `rows` in it."""

    def __init__(self, cells: Cells, rows: Ints) -> None:
        self.cells, self.rows, self.row_list = cells, rows, rows.tolist()
        self._distinct: dict[frozenset[str], Distinct] = {}

    @cached_property
    def parameters(self) -> list[Parameters]:
        return list(self.cells)

    def distinct(self, names: frozenset[str]) -> Distinct:
        if names not in self._distinct:
            self._distinct[names] = Distinct(self.cells, names)
        return self._distinct[names]

    def is_wanted_again(self, node: TraceNode) -> bool:
        """Whether other cells use a node. Later batches reuse any indicator that does not read every axis."""
        axes = zip(self.cells.names, self.cells.values, strict=True)
        varied = {name for name, values in axes if len(values) > 1}
        return self.is_shared(node) or (node.is_indicator and not (varied and varied <= node.parameters))

    def is_shared(self, node: TraceNode) -> bool:
        return 2 * len(self.distinct(node.parameters)) <= len(self.rows)

    def is_worth_keeping(self, node: TraceNode | Levels) -> bool:
        return _REUSES_OF_A_LEAF * len(self.distinct(node.parameters)) <= len(self.rows)

    def covered_by(self, trace: Trace) -> Bools:
        covered = np.ones(len(self.rows), bool)
        for condition in trace.conditions:
            distinct = self.distinct(condition.parameters)
            covered &= np.array([_holds(condition, cell) for cell in distinct.examples])[distinct.index]
        return covered

    def take(self, chosen: Bools) -> "Group":
        return self if chosen.all() else Group(self.cells.take(chosen), self.rows[chosen])


@dataclass(frozen=True)
class Plan:
    """Each program writes `width` rows for a cell: its legs' targets or, with `levels`, its conditions."""

    traced: list[tuple[Group, Trace]]
    programs: list[tuple[Group, Program]]
    dtype: np.dtype[Any]
    width: int
    levels: Sequence[Levels] = ()


@dataclass(frozen=True)
class OrderPlan:
    traced: list[tuple[Group, Trace]]


def plan_for(strategy: Strategy, cells: Cells, legs: int, pack: bool) -> Plan | OrderPlan | None:
    """The plan for a batch on an instrument with `legs` legs (0 if plain), or None if it cannot be traced."""
    return _planner(strategy, legs).plan(cells, pack)


def traces_orders(strategy: Strategy, parameters: Parameters, legs: int) -> bool | None:
    """Whether a cell gives Orders, or None if it cannot be traced."""
    trace = _planner(strategy, legs).trace(parameters)
    return None if trace.failure else bool(trace.slots)


def trace_of(strategy: Strategy, parameters: Parameters, legs: int) -> Trace:
    """The trace that covers a cell. Check its `failure`."""
    return _planner(strategy, legs).trace(parameters)


def traced_sample(strategy: Strategy, cells: Cells, legs: int, most: int) -> Cells | None:
    """Up to `most` cells from each trace, or None unless every cell has a trace."""
    planner, rows = _planner(strategy, legs), dict[Trace, list[int]]()
    for row, parameters in enumerate(cells):
        if (trace := planner.trace(parameters)).failure:
            return None
        rows.setdefault(trace, []).append(row)
    spread = [row for covered in rows.values() for row in covered[:: -(-len(covered) // most)]]
    return cells.take(np.array(spread, np.int64))


def why_untraceable(strategy: Strategy, cells: Cells, legs: int) -> str | None:
    planner, traces = _planner(strategy, legs), set[Trace]()
    for parameters in cells:
        traces.add(trace := planner.trace(parameters))
        if trace.failure:
            return trace.failure.reason
        if len(traces) > _MOST_TRACES:
            return f"its cells take more than {_MOST_TRACES} different paths through its code"
    return None


class _Planner:
    def __init__(self, strategy: Strategy, legs: int) -> None:
        self._strategy, self._legs = strategy, legs
        self._traces: dict[tuple[str, ...], list[Trace]] = {}
        self._plans: dict[Any, Plan | OrderPlan | None] = {}
        self._planned_cells = 0

    def plan(self, cells: Cells, pack: bool) -> Plan | OrderPlan | None:
        values = tuple((tuple(axis), tuple(map(type, axis))) for axis in cells.values)
        content = xxhash.xxh3_128_digest(cells.positions.tobytes())
        key = (cells.names, values, len(cells), content, pack)
        if key in self._plans:
            return self._plans[key]
        self._planned_cells += len(cells) + _PLAN_OVERHEAD_IN_CELLS
        if self._planned_cells > _MOST_PLANNED_CELLS:
            self._plans, self._planned_cells = {}, len(cells)
        plan = self._plans[key] = self._build(cells, pack)
        return plan

    def _build(self, cells: Cells, pack: bool) -> Plan | OrderPlan | None:
        traced: list[tuple[Group, Trace]] = []
        left = Group(cells, np.arange(len(cells)))
        while len(left.rows):
            trace = self.trace(left.cells[0]) if len(traced) < _MOST_TRACES else None
            if trace is None or trace.failure or not (covered := left.covered_by(trace))[0]:
                return None
            traced.append((left.take(covered), trace))
            left = left.take(~covered)
        if any(trace.slots for _, trace in traced):
            return OrderPlan(traced) if all(trace.slots for _, trace in traced) else None
        return (_packed_plan(traced) if pack else None) or _unpacked_plan(traced)

    def trace(self, parameters: Parameters) -> Trace:
        known = self._traces.setdefault(tuple(parameters), [])
        for trace in known:
            if all(_holds(condition, parameters) for condition in trace.conditions):
                return trace
        new = trace_call(self._strategy, parameters, self._legs)
        if len(known) < _MOST_TRACES:  # A failure too is the same for every cell that took the same path.
            known.append(new)
        return new


def _unpacked_plan(traced: list[tuple[Group, Trace]]) -> Plan:
    roots = [root for _, trace in traced for root in trace.roots]
    dtype = BYTE if all(map(fits_byte, roots)) else FLOAT
    programs = [(group, Program(trace.roots, dtype, group.is_worth_keeping)) for group, trace in traced]
    yes_or_no = all(root.dtype == bool for root in roots)
    return Plan(traced, programs, np.dtype(np.uint8) if yes_or_no else dtype, len(traced[0][1].roots))


def _packed_plan(traced: list[tuple[Group, Trace]]) -> Plan | None:
    found = []
    for group, trace in traced:
        levels = levels_of(trace.roots)
        if not levels or not (len(group.distinct(levels.parameters)) == 1 or group.is_worth_keeping(levels)):
            return None
        found.append(levels)
    width = max(len(levels.conditions) for levels in found)
    programs = [
        (group, Program((levels.conditions * width)[:width], BIT, group.is_worth_keeping))
        for (group, _), levels in zip(traced, found, strict=True)
    ]
    return Plan(traced, programs, BIT, width, found)


@lru_cache(maxsize=8)
def _planner(strategy: Strategy, legs: int) -> _Planner:
    return _Planner(strategy, legs)


def _holds(condition: TraceNode, parameters: Parameters) -> bool:
    try:
        return bool(condition.scalar(parameters) == condition.sample)
    except (ArithmeticError, TypeError, ValueError):
        return False
