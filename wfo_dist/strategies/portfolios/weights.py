"""A cell's weights, listed by bar without the zeros."""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.indicators.decorators import frozen
from wfo_dist.jit import kernel
from wfo_dist.strategies.portfolios.cross_section import Ranking

_LISTED_AT_ONCE = 1 << 16
_U = np.uint64


class Weights(NamedTuple):
    """On the bars of `MarketData.rebalances`."""

    bounds: Ints  # Where each bar's start, and where the last one's end
    symbols: Array  # Their places, as uint16
    weights: Floats

    @property
    def are_equal(self) -> bool:
        """And are known to be, since one number stands for them all."""
        return self.weights.strides == (0,)

    def between(self, first: int, end: int) -> "Weights":
        own = slice(self.bounds[first], self.bounds[end])
        return Weights(self.bounds[first : end + 1] - own.start, self.symbols[own], self.weights[own])


def listed(values: Array, live: Bools) -> Weights:
    """NaN is 0, and so is the weight of an instrument that is not live."""
    room = int(np.count_nonzero(live)) + 1
    found = Weights(np.zeros(len(live) + 1, np.int64), np.empty(room, np.uint16), np.empty(room))
    step = _LISTED_AT_ONCE // max(live.shape[1], 1)
    for first in range(0, len(live), step):
        bars = slice(first, first + step)
        own, held = np.ascontiguousarray(values[bars], np.float64), np.ascontiguousarray(live[bars])
        _list(frozen(own), frozen(held), found.bounds[first:], found.symbols, found.weights)
    return found.between(0, len(live))


def leaders(one: Ranking, count: int, other: Ranking, other_count: int, table: Floats) -> Weights:
    """`table` has the weight of those in the first `count` of one ranking alone, of the other alone, and of both."""
    bars, width = one.order.shape
    if not other_count and table[0]:
        bounds, symbols = np.zeros(bars + 1, np.int64), np.empty(bars * min(count, width), np.uint16)
        used = _list_first(one.order, one.counts, count, bounds, symbols)
        return Weights(bounds, symbols[:used], np.ndarray(used, float, table, strides=(0,)))
    room = bars * min(count + other_count, width) + 1
    found = Weights(np.zeros(bars + 1, np.int64), np.empty(room, np.uint16), np.empty(room))
    _list_leaders(one.order, one.counts, count, other.order, other.counts, other_count, table, *found)
    return found.between(0, bars)


@kernel
def _list(values: Floats, live: Bools, bounds: Ints, symbols: Array, weights: Floats) -> None:
    at = _U(bounds[0])
    for bar in range(len(values)):
        for place in range(values.shape[1]):
            symbols[at], weights[at] = place, values[bar, place]
            at += _U(live[bar, place] & (abs(values[bar, place]) > 0))
        bounds[bar + 1] = at


@kernel
def _list_first(order: Array, counts: Ints, count: int, bounds: Ints, symbols: Array) -> int:
    for bar in range(len(order)):
        at, own = bounds[bar], min(count, counts[bar])
        for rank in range(_U(own)):
            symbols[_U(at) + rank] = order[bar, rank]
        bounds[bar + 1] = at + own
    return int(bounds[-1])


@kernel
def _list_leaders(
    order: Array,
    counts: Ints,
    count: int,
    other_order: Array,
    other_counts: Ints,
    other_count: int,
    table: Floats,
    bounds: Ints,
    symbols: Array,
    weights: Floats,
) -> None:
    at, sides, (alone, other_alone, both) = _U(0), np.zeros(order.shape[1], np.uint8), table
    for bar in range(len(order)):
        first = order[bar, : min(count, counts[bar])]
        second = other_order[bar, : min(other_count, other_counts[bar])]
        for place in second:
            sides[place] = 1
        for place in first:
            symbols[at], weights[at] = place, both if sides[place] else alone
            sides[place], at = 0, at + _U(weights[at] != 0)
        for place in second:
            symbols[at], weights[at] = place, other_alone
            sides[place], at = 0, at + _U((sides[place] != 0) & (other_alone != 0))
        bounds[bar + 1] = at
