"""Runs a plan on one instrument."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any
from weakref import proxy

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.indicators.memo import Memo
from wfo_dist.strategies.bars import Bars
from wfo_dist.strategies.definition import FITTED
from wfo_dist.strategies.targets import each_cell
from wfo_dist.strategies.tracing.addresses import address_of, round_to_single
from wfo_dist.strategies.tracing.graph import Node
from wfo_dist.strategies.tracing.machine import BLOCK, NO_ADDRESS, run_program
from wfo_dist.strategies.tracing.plan import Group, Plan
from wfo_dist.strategies.tracing.program import FLOAT, SINGLE, Operand, Program
from wfo_dist.study.cells import Parameters

_LINE = 64
_FEW_LEAVES = 64
_MOST_KEPT_BYTES = 256 << 20


class Sweep:
    """Any exception from here means that the cells need plain calls instead."""

    def __init__(self, plan: Plan, bars: Bars, memo: Memo, fitted: Callable[[Parameters], Any]) -> None:
        self.bars, self.memo, self._fitted, self._dtype = bars, memo, fitted, plan.dtype
        self.shape = (len(bars.legs) or 1, len(bars))
        self._stride = self.shape[0] * len(bars) * plan.dtype.itemsize
        self.spare_bytes = min(memo.limit // 2, _MOST_KEPT_BYTES)
        self._runs = [_Run(self, group, program) for group, program in plan.programs]

    def fill(self, address: int, first: int, end: int) -> None:
        """Write the targets of cells `first` to `end` into the tile at `address`."""
        for run in self._runs:
            run.write(address - first * self._stride, self._stride, first, end)

    def samples(self) -> list[tuple[Parameters, Array]]:
        """The first and last cell of each trace with their targets, to compare with plain calls."""
        samples = []
        for run in self._runs:
            for place in {0, len(run.rows) - 1}:
                targets = np.empty(self.shape, self._dtype)
                self.fill(targets.ctypes.data, run.rows[place], run.rows[place] + 1)
                samples.append((run.group.cells[place], targets))
        return samples

    def source(self, node: Node, parameters: Parameters) -> Any:
        if node.is_series:
            leg, name, dtype = node.source
            bars = self.bars if leg is None else self.bars.legs[leg]
            return bars[name] if dtype == "f8" else getattr(bars, name)
        if node.source != FITTED or FITTED in parameters:
            return node.scalar(parameters)
        fitted = self._fitted(parameters)
        if not isinstance(fitted, float):
            raise TypeError("the trace took the fitted value for a number")
        return fitted


class _Run:
    """One program, and the addresses of its leaves in each of its cells."""

    def __init__(self, sweep: Sweep, group: Group, program: Program) -> None:
        # A cycle would keep the instrument's indicators in memory until the next collection.
        self._sweep, self.group, self._program = proxy(sweep), group, program
        self.rows, self._block = group.row_list, min(BLOCK, max(sweep.shape[1], 1))
        self._addresses = np.empty((len(self.rows), len(program.leaves)), np.int64)
        self._kept: list[Array] = []
        registers = self._aligned(program.registers, self._block, FLOAT)
        self._shared = np.array([0] * (len(program.steps) - len(registers)) + [*registers], np.int64)
        self._streamed: list[int] = []
        self._rounded: dict[int, int] = {}
        self._columns: dict[Node, Array] = {}
        self._varied = frozenset[str]()  # Set once the kept leaves, which are remembered, are bound.
        for slot, (node, kind) in enumerate(program.leaves):
            self._bind(slot, node, kind)
        cells = group.cells
        self._varied = frozenset(
            name for name, axis in zip(cells.names, cells.values, strict=True) if len(axis) > 1
        )

    def _bind(self, slot: int, node: Node, kind: np.dtype[Any]) -> None:
        """Compute a leaf that many cells share now, if it fits, and leave the others to their tiles."""
        distinct, length = self.group.distinct(node), self._sweep.shape[1] if node.is_series else self._block
        size = len(distinct) * kind.itemsize * length
        keep = size <= self._sweep.spare_bytes and (
            self.group.is_shared(node) or len(distinct) <= _FEW_LEAVES
        )
        if kind == SINGLE:
            exact = self._program.leaves.index((node, FLOAT))
            if not keep or exact in self._streamed:
                self._addresses[:, slot] = NO_ADDRESS
                return
            starts = self._round(self._addresses[distinct.first, exact].tolist(), length)
        elif keep:
            self._kept += (leaves := [self._leaf((node, kind), cell, {}) for cell in distinct.examples])
            starts = list(map(address_of, leaves))
        else:
            self._streamed.append(slot)
            return
        self._sweep.spare_bytes -= size
        self._addresses[:, slot] = np.array(starts)[distinct.index]

    def _round(self, exact: list[int], length: int) -> list[int]:
        """Addresses of single-precision copies of kept leaves."""
        new = [address for address in dict.fromkeys(exact) if address not in self._rounded]
        if new:
            rows = self._aligned(len(new), length, SINGLE)
            round_to_single(np.array(new), np.array(rows), length)
            self._rounded.update(zip(new, rows, strict=True))
        return [self._rounded[address] for address in exact]

    def _aligned(self, count: int, length: int, kind: np.dtype[Any]) -> range:
        """Addresses of new rows, each at the start of a cache line."""
        stride = -(-length * kind.itemsize // _LINE) * _LINE
        self._kept.append(np.empty(count * stride + _LINE, np.uint8))
        first = -(-self._kept[-1].ctypes.data // _LINE) * _LINE
        return range(first, first + count * stride, stride)

    def write(self, address: int, stride: int, first: int, end: int) -> None:
        """Write this program's cells among numbers `first` to `end`, cell 0 being at `address`."""
        low, high = bisect_left(self.rows, first), bisect_left(self.rows, end)
        if low == high:
            return
        alive = self._stream(low, high) if self._streamed else []
        legs, bars = self._sweep.shape
        for leg in range(legs):
            self._shared[leg] = address + leg * (stride // legs)
        program, leaves, rows = self._program, self._addresses[low:high], self.group.rows[low:high]
        if run_program(program.instructions, program.steps, self._shared, leaves, rows, stride, legs, bars):
            raise OverflowError("a target is infinite")
        alive.clear()

    def _stream(self, low: int, high: int) -> list[Array]:
        alive = []
        for place, cell in enumerate(each_cell(self.group.cells.take(slice(low, high))), low):
            known: dict[Node, Any] = {}
            for slot in self._streamed:
                alive.append(self._leaf(self._program.leaves[slot], cell, known))
                self._addresses[place, slot] = address_of(alive[-1])
        return alive

    def _leaf(self, leaf: Operand, parameters: Parameters, known: dict[Node, Any]) -> Array:
        node, kind = leaf
        value = self._value(node, parameters, known)
        if not node.is_series:
            return np.full(self._block, value, kind)
        if value.shape != self._sweep.shape[1:] or value.dtype != node.sample.dtype:
            raise TypeError("a step gave another type than it did when traced")
        return np.ascontiguousarray(value.view(np.int8) if value.dtype == bool else value, kind)

    def _value(self, node: Node, parameters: Parameters, known: dict[Node, Any]) -> Any:
        if node.function is None:
            if not node.is_series:
                return self._sweep.source(node, parameters)
            if node not in self._columns:
                self._columns[node] = self._sweep.source(node, parameters)
            return self._columns[node]
        if node not in known:
            inputs = [self._value(earlier, parameters, known) for earlier in node.inputs]
            if node.is_indicator and self._varied and self._varied <= node.parameters:
                # No other cell can want it, and keeping it would push what they do want out of the cache.
                known[node] = vars(node.function)["unremembered"](*inputs)
            elif not node.is_indicator and node.is_series and self.group.is_shared(node):
                known[node] = self._sweep.memo.call(node.function, inputs)
            else:
                known[node] = node.function(*inputs)
        return known[node]
