"""Runs a plan on one instrument."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import islice, tee
from typing import Any
from weakref import proxy

import numpy as np

from wfo_dist.arrays import CACHE_LINE, Array, Floats, Ints
from wfo_dist.bits import LONG_OR_FLAT, WORD, Packed, Tile, packed, unpacked, words_for
from wfo_dist.indicators.decorators import frozen, window
from wfo_dist.indicators.memo import Memo
from wfo_dist.strategies.bars import Bars
from wfo_dist.strategies.definition import FITTED
from wfo_dist.strategies.targets import cells_per_tile
from wfo_dist.strategies.tracing.addresses import UNSTORED, address_of, address_of_unstored
from wfo_dist.strategies.tracing.comparisons import SCRATCH_FLOATS, encode
from wfo_dist.strategies.tracing.graph import STEP_ERRORS, TraceNode
from wfo_dist.strategies.tracing.interpreter import LONGEST_SEGMENT, NO_ADDRESS, run_program
from wfo_dist.strategies.tracing.plan import Distinct, Group, OrderPlan, Plan
from wfo_dist.strategies.tracing.program import BIT, CODE, FLOAT, WORD_BYTES, Program
from wfo_dist.study.cells import Parameters

_FEW_VALUES = 1 << 18
_SPARE_SAMPLES = 7
_SCALED_BY = 4  # Series of each side of a comparison, whose range sets the scale of its codes
_PACKED_CELLS, _PACKED_BYTES = 2048, 32 << 20  # In a tile of bits
_STREAMED_CELLS, _STREAMED_BYTES = 12, 2 << 20  # Computed at once: few enough to stay in the CPU's cache


class TracedSweep:
    """One of `STEP_ERRORS` from here means that the cells need plain calls instead."""

    def __init__(self, plan: Plan, bars: Bars, memo: Memo, fitted: Callable[[Parameters], Any]) -> None:
        if len(bars) < WORD:
            raise ValueError("too few bars for the kernel")
        self.length, self.memo, self.source = len(bars), memo, partial(source_of, bars, fitted)
        self.shape = (plan.width, words_for(len(bars)) if plan.dtype == BIT else len(bars))
        self._dtype, self.cell_bytes = plan.dtype, self.shape[0] * self.shape[1] * plan.dtype.itemsize
        self.spare_bytes = memo.limit // 2
        self._runs = [_BoundProgram(self, group, program) for group, program in plan.programs]
        self._tables, self._table_of = self._tabulate(plan)
        self._is_long_flat = all(np.array_equal(table, LONG_OR_FLAT) for table in self._tables)

    def room(self, cells: int) -> Array:
        """For a tile of at most so many cells. Bits are small, so many cells can share each read of an indicator."""
        packed = min(_PACKED_CELLS, _PACKED_BYTES // self.cell_bytes) if self._dtype == BIT else 0
        return np.empty((min(cells, max(cells_per_tile(self.cell_bytes), packed)), *self.shape), self._dtype)

    def fill(self, room: Array, first: int) -> Tile:
        """The targets of as many cells from number `first` on as there is room for."""
        address, end = address_of(room) - first * self.cell_bytes, first + len(room)
        for run in self._runs:
            run.write(address, self.cell_bytes, first, end)
        if self._dtype != BIT:
            return room
        return Packed(room, self._tables.take(self._table_of[first:end], axis=0), self._is_long_flat)

    def samples(self) -> list[tuple[Parameters, Array]]:
        """The first and last cell of each trace with their targets, to compare with plain calls.

        Those may never trade, as when two equal windows meet at a grid's corners. Then a third is added, which
        trades. If none is found, all those tried are, since the trace may be wrong to say so.
        """

        def sample(run: _BoundProgram, place: int) -> tuple[Parameters, Array]:
            return run.group.cells[place], unpacked(self.fill(self.room(1), run.rows[place]), self.length)[0]

        def trades(one: tuple[Parameters, Array]) -> bool:
            return bool((one[1] != one[1][:, :1]).any())

        found = []
        for run in self._runs:
            last = len(run.rows) - 1
            found += (ends := [sample(run, place) for place in {0, last}])
            if last > 1 and not any(map(trades, ends)):
                tried, others = tee(sample(run, at) for at in range(1, last, last // _SPARE_SAMPLES + 1))
                found += [*islice(filter(trades, others), 1)] or tried
        return found

    def _tabulate(self, plan: Plan) -> tuple[Floats, Ints]:
        """The distinct tables of levels, and the number of each cell's."""
        tables: list[Floats] = []
        table_of = np.empty(sum(len(run.rows) for run in self._runs), np.int64)
        for run, levels in zip(self._runs, plan.levels, strict=False):
            distinct = run.group.distinct(levels.parameters)
            table_of[run.group.rows] = len(tables) + distinct.index
            tables += [
                levels.table(plan.width, partial(self.source, parameters=cell)) for cell in distinct.examples
            ]
        return np.array(tables), table_of


def suits(plan: Plan | OrderPlan, bars: Bars, fit: Callable[[Parameters], Any]) -> bool:
    """Whether an instrument's columns and fitted values are what the traces took them to be."""
    for group, trace in plan.traced:
        if any(name in own for own in (bars, *bars.legs) for name in trace.new_columns):
            return False
        try:
            for node in trace.given:
                for cell in group.distinct(node.parameters).examples:
                    source_of(bars, fit, node, cell)
        except STEP_ERRORS:
            return False
    return True


def source_of(bars: Bars, fit: Callable[[Parameters], Any], node: TraceNode, parameters: Parameters) -> Any:
    if node.is_series:
        leg, name, dtype = node.source
        own = bars if leg is None else bars.legs[leg]
        return own[name] if dtype == "f8" else getattr(own, name)
    if node.source != FITTED or FITTED in parameters:
        return node.scalar(parameters)
    try:
        fitted = fit(parameters)
    except Exception as error:
        raise ValueError("the fit failed, which a plain call will explain") from error
    if not isinstance(fitted, float):
        raise TypeError("the trace took the fitted value for a number")
    return fitted


class _BoundProgram:
    """One program, and the addresses of its leaves in each of its cells."""

    def __init__(self, sweep: TracedSweep, group: Group, program: Program) -> None:
        # A cycle would keep the instrument's indicators in memory until the next collection.
        self._sweep, self.group, self._program = proxy(sweep), group, program
        self.rows, self._segment = group.row_list, min(LONGEST_SEGMENT, sweep.length)
        self._addresses = np.empty((len(self.rows), len(program.leaves) + 2 * len(program.coded)), np.int64)
        self._kept: list[Array] = []
        self._shape = (sweep.length,)
        registers = self._aligned(program.registers, self._segment, FLOAT)
        self._shared = np.array([0] * (len(program.steps) - len(registers)) + [*registers], np.int64)
        self._streamed: list[int] = []
        unstored: dict[tuple[int, ...], int] = {}
        for slot, (node, kind) in enumerate(program.leaves):
            if not (slot in program.unstored and self._bind_unstored(slot, node, unstored)):
                self._bind(slot, node, kind)
        self._kept.append(table := np.array(list(unstored), np.int64))
        self._unstored, self._scratch = table.ctypes.data, int(self._aligned(1, SCRATCH_FLOATS, FLOAT)[0])
        for number, sides in enumerate(program.coded):
            slot = len(program.leaves) + 2 * number
            if sides[::-1] in program.coded[:number]:  # As in a rule that is long above and short below.
                earlier = len(program.leaves) + 2 * program.coded.index(sides[::-1])
                self._addresses[:, [slot + 1, slot]] = self._addresses[:, earlier : earlier + 2]
            else:
                self._encode(sides, slot)
        nodes = [program.leaves[slot][0] for slot in self._streamed]
        # Memoising a series that no other cell uses would evict those that they do use.
        self._streamed_leaves = NodeEvaluator(nodes, sweep.source, sweep.memo, group.is_wanted_again)
        own = sum(not group.is_shared(node) for node in nodes)
        self._at_once = min(_STREAMED_CELLS, _STREAMED_BYTES // (8 * sweep.length * own + 1) + 1)
        rows = max((len(group.distinct(node.parameters)) for node in nodes), default=0)
        if (
            not own
            and all(node.is_indicator for node in nodes)
            and 8 * sweep.length * rows < sweep.memo.limit
        ):
            self._at_once = _PACKED_CELLS  # The memo may hold them all. `_stream` stops early if it does not.

    def _bind(self, slot: int, node: TraceNode, kind: np.dtype[Any]) -> None:
        """Compute a leaf that many cells share now, if it fits, and leave the others to their tiles."""
        distinct = self.group.distinct(node.parameters)
        length = self._sweep.length if node.is_series else self._segment
        is_worth_it = self.group.is_shared(node) or len(distinct) * length <= _FEW_VALUES
        if is_worth_it and self._reserve(len(distinct), length, kind):
            evaluate = NodeEvaluator([node], self._sweep.source, self._sweep.memo, self._is_remembered)
            self._kept += (leaves := [self._leaf(node, kind, *evaluate(cell)) for cell in distinct.examples])
            self._addresses[:, slot] = np.array(list(map(address_of, leaves)))[distinct.index]
        else:
            self._streamed.append(slot)

    def _bind_unstored(self, slot: int, node: TraceNode, unstored: dict[tuple[int, ...], int]) -> bool:
        """Leave an indicator to the kernels, as rows of `unstored`. Not if its series has gaps."""
        (series, length), sweep = node.inputs, self._sweep
        if length.source not in self.group.cells.names or series.dtype != FLOAT or not series.is_series:
            return False
        (values,) = NodeEvaluator([series], sweep.source, sweep.memo, self._is_remembered)({})
        if not np.isfinite(values := frozen(self._leaf(series, FLOAT, values))).all():
            return False
        kind, prepare = UNSTORED[node.function]
        self._kept.append(source := prepare(values))
        distinct, address, size = self.group.distinct(node.parameters), source.ctypes.data, source.shape[-1]
        rows = [
            unstored.setdefault((kind, address, size, n), len(unstored))
            for n in _windows(distinct, length.source)
        ]
        self._addresses[:, slot] = address_of_unstored(np.array(rows))[distinct.index]
        return True

    def _is_remembered(self, node: TraceNode) -> bool:
        """Whether to memoise a step towards a shared leaf. The chosen cells and the next batch reuse indicators."""
        return node.is_indicator or self.group.is_shared(node)

    def _encode(self, sides: list[int], slot: int) -> None:
        """Give the two slots from `slot` on the codes of a comparison's sides, if they fit."""
        nodes, length = [self._program.leaves[side][0] for side in sides], self._sweep.length
        left, right = (self.group.distinct(node.parameters) for node in nodes)
        self._addresses[:, slot : slot + 2] = NO_ADDRESS
        if set(sides) & set(self._streamed) or len(left) + len(right) > len(self.rows):
            return
        both = self._addresses[left.first, sides[0]].tolist(), self._addresses[right.first, sides[1]].tolist()
        # A series that is on both sides is coded once.
        moves = {source: node.is_series for node, own in zip(nodes, both, strict=True) for source in own}
        if self._reserve(len(moves), length, CODE):
            row_of = {source: row for row, source in enumerate(moves)}
            lefts, rights = ([row_of[source] for source in own] for own in both)
            sampled = {
                row for own in (lefts, rights) for row in (*own[:: -(-len(own) // _SCALED_BY)], own[-1])
            }
            copies = self._aligned(len(moves), length, CODE)
            sources, steps = np.array(list(moves.items()), np.int64).T.copy()
            encode(sources, steps, copies, np.array(list(sampled)), self._unstored, self._scratch, length)
            self._addresses[:, slot] = copies[lefts][left.index]
            self._addresses[:, slot + 1] = copies[rights][right.index]

    def _reserve(self, count: int, length: int, kind: np.dtype[Any]) -> bool:
        size = count * words_for(length) * WORD_BYTES[kind]
        fits = size <= self._sweep.spare_bytes
        self._sweep.spare_bytes -= size * fits
        return fits

    def _aligned(self, count: int, length: int, kind: np.dtype[Any]) -> Array:
        """Addresses of new rows, each at the start of a cache line."""
        # An odd number of lines, so that rows do not collide in the cache.
        stride = words_for(length) * WORD_BYTES[kind] | CACHE_LINE
        self._kept.append(np.empty(count * stride + CACHE_LINE, np.uint8))
        return -(-self._kept[-1].ctypes.data // CACHE_LINE) * CACHE_LINE + stride * np.arange(count)

    def write(self, address: int, stride: int, first: int, end: int) -> None:
        """Write this program's cells among numbers `first` to `end`, cell 0 being at `address`."""
        program, legs, bars = self._program, self._sweep.shape[0], self._sweep.length
        for leg in range(legs):
            self._shared[leg] = address + leg * (stride // legs)
        low, last = bisect_left(self.rows, first), bisect_left(self.rows, end)
        while low < last:
            high, alive = self._stream(low, min(low + self._at_once, last)) if self._streamed else (last, {})
            leaves, rows = self._addresses[low:high], self.group.rows[low:high]
            operands = self._shared, leaves, self._unstored, self._scratch
            if run_program(program.instructions, program.steps, *operands, rows, stride, legs, bars):
                raise OverflowError("a target is infinite")
            alive.clear()
            low = high

    def _stream(self, low: int, end: int) -> tuple[int, dict[int, Array]]:
        """Compute the leaves of cells from `low` on, while there is room. Gives where it stopped, and the arrays."""
        leaves, memo = [self._program.leaves[slot] for slot in self._streamed], self._sweep.memo
        alive: dict[int, Array] = {}
        for start in range(low, end, _STREAMED_CELLS):
            high = min(start + _STREAMED_CELLS, end)
            arrays = [
                self._leaf(node, kind, value)
                for cell in self.group.parameters[start:high]
                for (node, kind), value in zip(leaves, self._streamed_leaves(cell), strict=True)
            ]
            addresses = np.array(list(map(address_of, arrays)))
            self._addresses[start:high, self._streamed] = addresses.reshape(high - start, -1)
            alive.update(zip(map(id, arrays), arrays, strict=True))
            if (
                high < end
                and sum(a.nbytes for a in alive.values() if not memo.has_computed(a)) > _PACKED_BYTES
            ):
                break
        return high, alive

    def _leaf(self, node: TraceNode, kind: np.dtype[Any], value: Any) -> Array:
        if not node.is_series:
            value = np.full(self._segment, value, bool if kind is BIT else kind)
        elif value.shape != self._shape or value.dtype != node.sample.dtype:
            raise TypeError("a step gave another type than it did when traced")
        return packed(value) if kind is BIT else np.ascontiguousarray(value, kind)


@lru_cache(maxsize=16)
def _windows(distinct: Distinct, name: str) -> list[int]:
    return [window(cell[name]) for cell in distinct.examples]


class NodeEvaluator:
    """Computes `nodes` in Python for one cell after another. Steps that no parameter changes are taken once.

    `source` gives a column, parameter or constant. The memo keeps the series for which `is_wanted_again` holds.
    """

    def __init__(
        self,
        nodes: Sequence[TraceNode],
        source: Callable[[TraceNode, Parameters], Any],
        memo: Memo,
        is_wanted_again: Callable[[TraceNode], bool],
    ) -> None:
        self._source, self._memo, self._is_wanted_again = source, memo, is_wanted_again
        self._places: dict[TraceNode, int] = {}
        self._values: list[Any] = []
        self._parameters: list[tuple[int, TraceNode]] = []
        self._steps: list[tuple[int, Callable[..., Any], list[int]]] = []
        self._results = [self._place(node) for node in nodes]

    def __call__(self, parameters: Parameters) -> list[Any]:
        values = self._values
        fetch = values.__getitem__
        for place, node in self._parameters:
            values[place] = (
                parameters[node.source] if node.source in parameters else self._source(node, parameters)
            )
        for place, function, inputs in self._steps:
            values[place] = function(*map(fetch, inputs))
        return list(map(fetch, self._results))

    def _place(self, node: TraceNode) -> int:
        if node not in self._places:
            inputs = [self._place(earlier) for earlier in node.inputs]
            place = self._places[node] = len(self._values)
            self._values.append(None)
            if node.function is None and node.parameters:
                self._parameters.append((place, node))
            elif node.function is None:
                self._values[place] = self._source(node, {})
            elif node.parameters:
                self._steps.append((place, self._function(node), inputs))
            else:
                self._values[place] = self._function(node)(*(self._values[earlier] for earlier in inputs))
        return self._places[node]

    def _function(self, node: TraceNode) -> Any:
        function: Any = node.function
        if node.is_series and self._is_wanted_again(node):
            return function if node.is_indicator else partial(_remembered, self._memo, function)
        return function.unremembered if node.is_indicator else function


def _remembered(memo: Memo, function: Callable[..., Any], *inputs: Any) -> Any:
    return memo.call(function, inputs)
