"""Turns the last steps of a trace into instructions for the kernel. The steps before them are its leaves."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from wfo_dist.bits import WORD
from wfo_dist.indicators import hold, lag
from wfo_dist.strategies.tracing import comparisons, interpreter
from wfo_dist.strategies.tracing.addresses import UNSTORED
from wfo_dist.strategies.tracing.graph import TraceNode, astype

BIT, BYTE, FLOAT = map(np.dtype, (np.uint64, np.int8, np.float64))
CODE = np.dtype(np.int16)
WORD_BYTES = {BIT: 8, BYTE: 64, CODE: 128, FLOAT: 512}  # What 64 bars of each kind take
Operand = tuple[TraceNode, np.dtype[Any]]
Step = tuple[int, list[Operand]]

_UFUNCS: dict[Any, Any] = {
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.neg: np.negative,
    operator.abs: np.absolute,
    operator.and_: np.logical_and,
    operator.or_: np.logical_or,
    operator.xor: np.logical_xor,
    operator.invert: np.logical_not,
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.invert: np.logical_not,
}
_COMPARISONS = {
    np.greater: comparisons.GREATER,
    np.greater_equal: comparisons.GREATER_EQUAL,
    np.equal: comparisons.EQUAL,
    np.not_equal: comparisons.NOT_EQUAL,
}
_REVERSED = {np.less: comparisons.GREATER, np.less_equal: comparisons.GREATER_EQUAL}
_LOGIC = {
    np.logical_and: interpreter.AND,
    np.logical_or: interpreter.OR,
    np.logical_xor: interpreter.XOR,
    hold: interpreter.HOLD,
}
_WHOLE = {
    np.add: interpreter.ADD_BYTES,
    np.subtract: interpreter.SUBTRACT_BYTES,
    np.multiply: interpreter.MULTIPLY_BYTES,
}
_REAL = {
    np.add: interpreter.ADD,
    np.subtract: interpreter.SUBTRACT,
    np.multiply: interpreter.MULTIPLY,
    np.divide: interpreter.DIVIDE,
    np.absolute: interpreter.ABSOLUTE,
}
_ONE, _MINUS_ONE = TraceNode(1), TraceNode(-1)


def fits_byte(node: TraceNode) -> bool:
    return _bound(node) <= 127


class Program:
    """Instructions that write `roots` as `dtype`. Nodes for which `is_leaf` holds are computed beforehand.

    `coded` has the places among `leaves` of both sides of each comparison that is worth making on codes.
    The slots for those codes follow the leaves. `unstored` has the places of the leaves that need not be
    stored, since only comparisons read them.
    """

    def __init__(
        self, roots: tuple[TraceNode, ...], dtype: np.dtype[Any], is_leaf: Callable[[TraceNode], bool]
    ) -> None:
        self._is_leaf = is_leaf
        self.leaves: list[Operand] = []
        self._steps: dict[Operand, Step] = {}
        last_steps = [self._last_step(root, dtype) for root in roots]
        for _, operands in last_steps:
            for operand in operands:
                self._visit(operand)
        steps = [*self._steps.values(), *last_steps]
        coded = [line for line, step in enumerate(steps) if self._is_worth_coding(step)]
        self.coded = [[self.leaves.index(side) for side in steps[line][1]] for line in coded]
        read = {
            side for operation, operands in steps if operation > comparisons.NOT_EQUAL for side in operands
        }
        self.unstored = [
            place for place, leaf in enumerate(self.leaves) if _is_quick(leaf[0]) and leaf not in read
        ]
        self.registers = len(self._steps)
        first_code = len(roots) + len(self.leaves)
        slots = {leaf: slot for slot, leaf in enumerate(self.leaves, len(roots))}
        slots |= {result: slot for slot, result in enumerate(self._steps, first_code + 2 * len(coded))}
        results = [*(slots[result] for result in self._steps), *range(len(roots))]
        self.instructions = np.zeros((len(steps), 8), np.int64)
        for line, result, (operation, operands) in zip(self.instructions, results, steps, strict=True):
            line[: 2 + len(operands)] = [operation, result, *(slots[operand] for operand in operands)]
            line[6:] = operands[0][0].is_series, operands[-1][0].is_series
        self.instructions[coded, 4:6] = first_code + np.arange(2 * len(coded)).reshape(-1, 2)
        self.steps = np.array(
            [WORD_BYTES[dtype]] * len(roots)
            + [WORD_BYTES[kind] * node.is_series for node, kind in self.leaves]
            + [WORD_BYTES[CODE]] * 2 * len(coded)
            + [0] * self.registers
        )

    def _last_step(self, root: TraceNode, dtype: np.dtype[Any]) -> Step:
        if dtype == BIT:
            return self._step((root, BIT)) or (interpreter.OR, [(root, BIT)] * 2)
        if dtype == BYTE:
            return self._step((root, BYTE)) or (interpreter.MULTIPLY_BYTES, [(root, BYTE), (_ONE, BYTE)])
        return (
            (interpreter.WIDEN, [(root, BYTE)]) if fits_byte(root) else (interpreter.FINISH, [(root, FLOAT)])
        )

    def _visit(self, operand: Operand) -> None:
        if operand in self._steps or operand in self.leaves:
            return
        step = self._step(operand)
        if step is None:
            self.leaves.append(operand)
            return
        for earlier in step[1]:
            self._visit(earlier)
        self._steps[operand] = step

    def _step(self, operand: Operand) -> Step | None:
        node, kind = operand
        if not node.is_series or node.function is None or self._is_leaf(node):
            return None
        if kind == FLOAT:
            return _float_step(node)
        if kind == BIT:
            return _condition_step(node)
        return (interpreter.SPREAD, [(node, BIT)]) if node.dtype == bool else _whole_step(node)

    def _is_worth_coding(self, step: Step) -> bool:
        return step[0] in _REVERSED.values() and all(
            self._is_leaf(side) or _is_quick(side) for side, _ in step[1]
        )


def _is_quick(node: TraceNode) -> bool:
    """Whether it is an `UNSTORED` indicator of one series, whose window is a parameter."""
    if not any(node.function is indicator for indicator in UNSTORED):
        return False
    series, window = node.inputs
    return not series.parameters and window.function is None and not window.is_constant


def _ufunc(node: TraceNode) -> Any:
    return _UFUNCS.get(node.function, node.function)


def _each(node: TraceNode, kind: np.dtype[Any]) -> list[Operand]:
    return [(earlier, kind) for earlier in node.inputs]


def _select(node: TraceNode, operation: int, kind: np.dtype[Any]) -> Step | None:
    condition = node.inputs[0]
    if node.function is not np.where or condition.dtype != bool:
        return None
    return operation, [(condition, BIT if kind == BIT else BYTE), *_each(node, kind)[1:]]


def _condition_step(node: TraceNode) -> Step | None:
    function, kinds = _ufunc(node), {earlier.dtype.kind for earlier in node.inputs}
    if "f" in kinds and kinds <= set("bif"):
        if function in _COMPARISONS:
            return _COMPARISONS[function], _each(node, FLOAT)
        if function in _REVERSED:
            return _REVERSED[function], _each(node, FLOAT)[::-1]
        if function is np.isnan:
            return comparisons.NOT_EQUAL, _each(node, FLOAT) * 2
    if function is lag and node.dtype == bool:
        back = (*node.inputs, _ONE)[1]
        is_short = back.is_constant and back.sample in range(1, WORD)
        return (interpreter.LAG, [(node.inputs[0], BIT), (back, BYTE)]) if is_short else None
    if kinds != {"b"}:
        return None
    if function in _LOGIC:
        return _LOGIC[function], _each(node, BIT)
    if function is np.logical_not:
        return interpreter.XOR, [*_each(node, BIT), (_ONE, BIT)]
    return _select(node, interpreter.SELECT_BITS, BIT)


def _whole_step(node: TraceNode) -> Step | None:
    """The step of a node that fits a byte."""
    function = _ufunc(node)
    if function in _WHOLE:
        return _WHOLE[function], _each(node, BYTE)
    if function in (np.negative, astype):
        return interpreter.MULTIPLY_BYTES, [
            _each(node, BYTE)[0],
            (_ONE if function is astype else _MINUS_ONE, BYTE),
        ]
    return _select(node, interpreter.SELECT_BYTES, BYTE)


def _float_step(node: TraceNode) -> Step | None:
    function = _ufunc(node)
    # A float that fits a byte may still be -0.0, which a division would show.
    if fits_byte(node) and (node.dtype != FLOAT or (function is astype and node.inputs[0].dtype != FLOAT)):
        return interpreter.WIDEN, [(node, BYTE)]
    if node.dtype != FLOAT or any(earlier.dtype.kind not in "bif" for earlier in node.inputs):
        return None
    if function in _REAL:
        return _REAL[function], _each(node, FLOAT)
    if function is np.negative:
        return interpreter.MULTIPLY, [*_each(node, FLOAT), (_MINUS_ONE, FLOAT)]
    return _select(node, interpreter.SELECT, FLOAT)


def _bound(node: TraceNode) -> float:
    """The largest size of a node's values if, by construction, they and their inputs all fit a byte."""
    if node.dtype == bool:
        return 1
    if node.is_constant and node.dtype.kind in "if" and node.sample % 1 == 0:
        return float(abs(node.sample))
    function = _ufunc(node)
    if not node.is_series or not (function in _WHOLE or function in (np.negative, np.where, astype)):
        return np.inf
    values = node.inputs[1:] if function is np.where else node.inputs[: 1 if function is astype else 2]
    bounds = [_bound(value) for value in values]
    if max(bounds) > 127 or node.dtype.kind not in "if":
        return np.inf
    if function is np.multiply:
        return bounds[0] * bounds[1]
    return sum(bounds) if function in _WHOLE else max(bounds)
