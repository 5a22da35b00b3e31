"""Runs the traces of a rule that gives `Orders`. Each series is computed once for the cells that share it."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from wfo_dist.arrays import Ints
from wfo_dist.data.instrument import Instrument
from wfo_dist.indicators.memo import Memo
from wfo_dist.order_rows import COLUMNS, PRIORITY, STOP_LEVEL, TO_OFFSET, OrderTile
from wfo_dist.strategies.bars import Bars
from wfo_dist.strategies.orders import Slot, write_slot
from wfo_dist.strategies.tracing.graph import TraceNode
from wfo_dist.strategies.tracing.plan import Distinct, Group, OrderPlan
from wfo_dist.strategies.tracing.sweep import NodeEvaluator, source_of
from wfo_dist.study.cells import Parameters

_TILE_BYTES, _FEWEST_ROWS, _MOST_CELLS = 8 << 20, 2 * COLUMNS, 4096
_SIGNS = {operator.add: 1, np.add: 1, operator.sub: -1, np.subtract: -1}


def _is_kept(group: Group, results: list[TraceNode], node: TraceNode) -> bool:
    """A slot's last step goes into a tile, which the cells share, so the memo need not hold it too."""
    return (node.is_indicator or node not in results) and group.is_wanted_again(node)


def _parts(slot: Slot, may_split: bool) -> list[tuple[Slot, int]]:
    """Each with its sign. A level that adds two series is kept as those, if each has fewer parameters than the sum."""
    level = slot.price
    is_sum = may_split and STOP_LEVEL <= slot.number < PRIORITY and level.function in _SIGNS
    terms: tuple[TraceNode, ...] = level.inputs if is_sum else ()
    if (
        sum(term.is_series and term.dtype == float and term.parameters < level.parameters for term in terms)
        < 2
    ):
        return [(slot, 1)]
    offset = slot._replace(number=slot.number + TO_OFFSET, price=terms[1])
    return [(slot._replace(price=terms[0]), 1), (offset, _SIGNS[level.function])]


class OrderSweep:
    """One of STEP_ERRORS or UnusableTargets from here means that the cells need plain calls instead."""

    def __init__(
        self,
        plan: OrderPlan,
        instrument: Instrument,
        bars: Bars,
        memo: Memo,
        fitted: Callable[[Parameters], Any],
    ) -> None:
        self._plan, self._instrument = plan, instrument
        # Every distinct series has a number, from 1. Those of one slot of one trace are consecutive.
        self._numbers = np.zeros((sum(len(group.rows) for group, _ in plan.traced), COLUMNS), np.int64)
        self._firsts, self._makers = [1], list[tuple[Slot, int, Distinct, NodeEvaluator]]()
        may_split = "roll_gap" not in instrument.columns
        for group, trace in plan.traced:
            for slot, sign in (part for whole in trace.slots for part in _parts(whole, may_split)):
                nodes = [slot.when] if slot.price is None else [slot.when, slot.price]
                distinct = group.distinct(nodes[0].parameters | nodes[-1].parameters)
                is_kept = partial(_is_kept, group, nodes)
                evaluate = NodeEvaluator(nodes, partial(source_of, bars, fitted), memo, is_kept)
                slots = slice(slot.number, slot.number + slot.width)
                self._numbers[group.rows, slots] = self._firsts[-1] + distinct.index[:, None]
                self._firsts.append(self._firsts[-1] + len(distinct))
                self._makers.append((slot, sign, distinct, evaluate))

    def samples(self) -> Iterator[tuple[Parameters, OrderTile]]:
        """The first and last cell of each trace, to compare with plain calls."""
        for group, _ in self._plan.traced:
            for place in {0, len(group.rows) - 1}:
                yield group.cells[place], self._tile(self._numbers[group.rows[place]][None])

    def tile_from(self, first: int) -> OrderTile:
        """As many cells from number `first` on as have their series in a tile's room."""
        numbers, most = self._numbers[first : first + _MOST_CELLS], _TILE_BYTES // (8 * len(self._instrument))
        numbers = numbers[: 64 * max(most, _FEWEST_ROWS)]
        arrivals = np.sort(np.unique(numbers, return_index=True)[1])
        beyond = arrivals[max(most, _FEWEST_ROWS) :]
        return self._tile(numbers[: beyond[0] // COLUMNS] if len(beyond) else numbers)

    def _tile(self, numbers: Ints) -> OrderTile:
        wanted, rows = np.unique(np.append(0, numbers), return_inverse=True)
        prices = np.empty((len(wanted), len(self._instrument)))
        prices[0] = np.nan
        for number, row in zip(wanted[1:].tolist(), prices[1:], strict=True):
            maker = bisect_right(self._firsts, number) - 1
            slot, sign, distinct, evaluate = self._makers[maker]
            when, *price = evaluate(distinct.examples[number - self._firsts[maker]])
            write_slot(Slot(slot.number, slot.name, price[0] if price else None, when), self._instrument, row)
            if sign < 0:
                np.negative(row, out=row)
        return OrderTile(prices, rows[1:].reshape(numbers.shape))
