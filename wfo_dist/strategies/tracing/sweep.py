"""Runs a plan on one instrument."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.indicators.memo import Memo
from wfo_dist.strategies.bars import Bars
from wfo_dist.strategies.definition import FITTED
from wfo_dist.strategies.tracing.graph import Node
from wfo_dist.strategies.tracing.machine import BLOCK, run_program
from wfo_dist.strategies.tracing.plan import Group, Plan
from wfo_dist.strategies.tracing.program import Operand, Program
from wfo_dist.study.cells import Parameters

_LINE = 64
_FEW_LEAVES = 64


class Sweep:
    """Any exception from here means that the cells need plain calls instead."""

    def __init__(self, plan: Plan, bars: Bars, memo: Memo, fitted: Callable[[Parameters], Any]) -> None:
        self.bars, self.memo, self._fitted, self._dtype = bars, memo, fitted, plan.dtype
        self.shape = (len(bars.legs) or 1, len(bars))
        self.spare_bytes = memo.limit // 2
        self._runs = [_Run(self, group, program) for group, program in plan.programs]

    def fill(self, tile: Array, first: int) -> None:
        """Write the targets of the cells from number `first` on."""
        address = tile.ctypes.data - first * tile.strides[0]
        for run in self._runs:
            run.write(address, tile.strides[0], first, first + len(tile))

    def samples(self) -> list[tuple[Parameters, Array]]:
        """The first and last cell of each trace with their targets, to compare with plain calls."""
        samples = []
        for run in self._runs:
            for place in {0, len(run.rows) - 1}:
                tile = np.empty((1, *self.shape), self._dtype)
                self.fill(tile, run.rows[place])
                samples.append((run.group.cells[place], tile[0]))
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
        self._sweep, self.group, self._program = sweep, group, program
        self.rows = group.row_list
        self._addresses = np.empty((len(self.rows), len(program.leaves)), np.int64)
        self._registers = np.empty(program.registers * BLOCK * 8 + _LINE, np.uint8)
        first_register = -(-self._registers.ctypes.data // _LINE) * _LINE
        self._shared = np.zeros(len(program.steps), np.int64)
        self._shared[len(self._shared) - program.registers :] = range(
            first_register, first_register + program.registers * BLOCK * 8, BLOCK * 8
        )
        # Leaves that many cells share are computed now, if they fit; the others tile by tile.
        self._kept: list[list[Array]] = []
        self._streamed: list[int] = []
        for slot, (node, kind) in enumerate(program.leaves):
            distinct = group.distinct(node)
            size = len(distinct) * kind.itemsize * (sweep.shape[1] if node.is_series else BLOCK)
            if size > sweep.spare_bytes or not (group.is_shared(node) or len(distinct) <= _FEW_LEAVES):
                self._streamed.append(slot)
                continue
            sweep.spare_bytes -= size
            self._kept.append([self._leaf((node, kind), cell, {}) for cell in distinct.examples])
            self._addresses[:, slot] = np.array([leaf.ctypes.data for leaf in self._kept[-1]])[distinct.index]

    def write(self, address: int, row_bytes: int, first: int, end: int) -> None:
        """Write this program's cells among numbers `first` to `end`, cell 0 being at `address`."""
        low, high = bisect_left(self.rows, first), bisect_left(self.rows, end)
        if low == high:
            return
        alive = self._stream(low, high) if self._streamed else []
        legs, bars = self._sweep.shape
        for leg in range(legs):
            self._shared[leg] = address + leg * (row_bytes // legs)
        program, leaves, rows = self._program, self._addresses[low:high], self.group.rows[low:high]
        if run_program(
            program.instructions, program.steps, self._shared, leaves, rows, row_bytes, legs, bars
        ):
            raise OverflowError("a target is infinite")
        alive.clear()

    def _stream(self, low: int, high: int) -> list[Array]:
        alive = []
        for place in range(low, high):
            cell, known = self.group.cells[place], dict[Node, Any]()
            for slot in self._streamed:
                alive.append(self._leaf(self._program.leaves[slot], cell, known))
                self._addresses[place, slot] = alive[-1].ctypes.data
        return alive

    def _leaf(self, leaf: Operand, parameters: Parameters, known: dict[Node, Any]) -> Array:
        node, kind = leaf
        value = self._value(node, parameters, known)
        if not node.is_series:
            return np.full(BLOCK, value, kind)
        if value.shape != self._sweep.shape[1:] or value.dtype != node.sample.dtype:
            raise TypeError("a step gave another type than it did when traced")
        return np.ascontiguousarray(value.view(np.int8) if value.dtype == bool else value, kind)

    def _value(self, node: Node, parameters: Parameters, known: dict[Node, Any]) -> Any:
        if node.function is None:
            return self._sweep.source(node, parameters)
        if node not in known:
            inputs = [self._value(earlier, parameters, known) for earlier in node.inputs]
            if not node.is_indicator and node.is_series and self.group.is_shared(node):
                known[node] = self._sweep.memo.call(node.function, inputs)
            else:
                known[node] = node.function(*inputs)
        return known[node]
