"""The trades that cells make in windows of sessions, for the objectives and the limit that read trades.

A trade is a holding, from its entry to its exit or reversal. It belongs to the window in which it is entered, which
says nothing of its outcome. If it is still held at the window's end it is valued at the last close, so nothing later
counts and no loss can be hidden by holding on. Its return is its profit over the equity that its entry was sized on.
"""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints, Span
from wfo_dist.jit import inline, kernel
from wfo_dist.simulation.market import Market
from wfo_dist.simulation.order_book import OrderBook
from wfo_dist.simulation.shared_account import SharedPass, parts_of
from wfo_dist.simulation.turns import BEGINS

# Sums over trades: their number, their returns, the squares of those, and the losses as a positive number.
COUNT, TOTAL, SQUARES, LOST = range(4)
Window = tuple[Span, ...]  # A purged split trains on several spans
_U = np.uint64


class _Spans(NamedTuple):
    edges: Ints  # Ascending sessions, then one beyond them all
    ends: Ints  # [span, first or last], as places among the edges
    firsts: Ints  # Each window's first span, then the number of spans


class _Listed(NamedTuple):
    """One instrument's trades, cell after cell. Unless they are kept, the last two have one row for all."""

    sessions: Ints  # Of the entries
    returns: Floats
    entered: Ints  # [cell, edge]: the row after the last trade that was entered before the edge
    latest: Floats  # [cell, edge]: that trade's return up to the edge


class RoundTrips:
    """Of some cells' accounts. `sums` are by [statistic, window, cell]. Single trades are kept only if `listed`."""

    def __init__(self, windows: Sequence[Window], cells: int, listed: bool) -> None:
        self._spans, self._is_listed, self._lists = _plan(tuple(windows)), listed, list[_Listed]()
        self.sums = np.zeros((LOST + 1, len(windows), cells))

    @classmethod
    def alone(
        cls, windows: Sequence[Window], market: Market, turns: Array, returns: Floats, listed: bool
    ) -> "RoundTrips":
        """Of accounts that trade one instrument. The windows count from its first session."""
        trips = cls(windows, len(returns), listed)
        rates = np.zeros(returns.shape[1])
        if len(market.interest):  # A session without a bar pays none.
            rates += market.interest[market.origin :][: len(rates)] * (
                np.diff(market.last_bar, prepend=-1) > 0
            )
        trips._add(turns, returns, returns, rates)
        return trips

    @classmethod
    def shared(
        cls, windows: Sequence[Window], book: OrderBook, done: SharedPass, listed: bool
    ) -> "RoundTrips":
        """Of a shared account that was run `with_parts`."""
        trips, no_rates = cls(windows, book.cells, listed), np.zeros(done.returns.shape[1])
        for member, (part, _) in zip(done.members, parts_of(book, done), strict=True):
            turns = done.turns[slice(*book.order_bounds[member : member + 2])]
            turns = turns[np.flatnonzero(turns["kind"])]
            by_cell = turns[np.argsort(turns["cell"], kind="stable")]
            trips._add(by_cell, done.returns, np.ascontiguousarray(part), no_rates)
        return trips

    def _add(self, turns: Array, returns: Floats, parts: Floats, rates: Floats) -> None:
        """Take in one instrument, whose `turns` are in order of cell and then of time.

        The account has `returns[cell, session]`, of which the instrument made `parts` less each session's `rates`.
        """
        shape = (len(returns) if self._is_listed else 1), len(self._spans.edges)
        listed = _Listed(
            np.empty(len(turns), np.int64), np.empty(len(turns)), np.empty(shape, np.int64), np.empty(shape)
        )
        _add_trades(turns, returns, parts, rates, self._spans, listed, self.sums)
        self._lists += [listed] * self._is_listed

    def part(self, window: int, cells: slice) -> "RoundTrips":
        """Of just one of the windows, and some of the cells."""
        part = copy(self)
        part.sums = self.sums[:, window : window + 1, cells]
        part._spans = self._spans._replace(firsts=self._spans.firsts[window : window + 2])
        part._lists = [
            own._replace(entered=own.entered[cells], latest=own.latest[cells]) for own in self._lists
        ]
        return part

    def returns(self, window: int, cell: int) -> Floats:
        """Of each trade, in the order of their entries' sessions, and then of the instruments."""
        assert self._is_listed
        sessions, returns = [np.empty(0, np.int64)], [np.empty(0)]
        for first, last in self._spans.ends[slice(*self._spans.firsts[window : window + 2])].tolist():
            for listed in self._lists:
                if (start := listed.entered[cell, first]) < (end := listed.entered[cell, last]):
                    sessions.append(listed.sessions[start:end])
                    returns += listed.returns[start : end - 1], listed.latest[cell, last : last + 1]
        found = np.concatenate(returns)
        return found[np.argsort(np.concatenate(sessions), kind="stable")] if len(self._lists) > 1 else found


def sums_of(trades: Floats) -> Floats:
    """From the returns of one window's trades."""
    return np.array([len(trades), trades.sum(), np.square(trades).sum(), -np.minimum(trades, 0).sum()])


@lru_cache(maxsize=64)
def _plan(windows: tuple[Window, ...]) -> _Spans:
    spans = np.array([span for window in windows for span in window], np.int64).reshape(-1, 2)
    edges = np.append(np.unique(spans), np.iinfo(np.int64).max)
    return _Spans(edges, np.searchsorted(edges, spans), np.cumsum([0, *map(len, windows)]))


@kernel
def _add_trades(
    turns: Array, returns: Floats, parts: Floats, rates: Floats, spans: _Spans, listed: _Listed, sums: Floats
) -> None:
    """A span's sums are the difference of two running sums, so each trade is read once however the windows overlap."""
    running, turn, row = np.zeros((min(len(turns), 1024) + 1, LOST + 1)), 0, 0
    for cell in range(len(returns)):
        first_turn, first_row, place = turn, row, min(cell, len(listed.entered) - 1)
        while turn < len(turns) and turns[turn].cell == cell:
            turn += 1
        entered, latest = listed.entered[place], listed.latest[place]
        series = returns[cell], parts[cell], rates
        row = _list_trades(turns[first_turn:turn], series, spans.edges, listed, entered, latest, row)
        if row - first_row >= len(running):
            running = np.zeros((2 * (row - first_row), LOST + 1))
        for trade in range(row - first_row):
            for statistic, term in enumerate(_terms(listed.returns[first_row + trade])):
                running[trade + 1, statistic] = running[trade, statistic] + term
        for window in range(len(spans.firsts) - 1):
            for span in range(spans.firsts[window], spans.firsts[window + 1]):
                first, last = spans.ends[span, 0], spans.ends[span, 1]
                start, end = entered[first] - first_row, entered[last] - first_row
                if start < end:
                    for statistic, term in enumerate(_terms(latest[last])):
                        earlier = running[end - 1, statistic] - running[start, statistic]
                        sums[statistic, window, cell] += earlier + term


@inline
def _terms(trade: float) -> tuple[float, float, float, float]:
    return 1.0, trade, trade * trade, -min(trade, 0.0)


@inline
def _list_trades(
    turns: Array,
    series: tuple[Floats, Floats, Floats],
    edges: Ints,
    listed: _Listed,
    entered: Ints,
    latest: Floats,
    row: int,
) -> int:
    """Write one cell's trades from `row` on, and how they stand at each edge. Returns the next row."""
    (returns, parts, rates), edge = series, 0
    # In units of the equity at the entry: what the trade has made before the session `reached`, and the equity then.
    made, equity, reached, is_held = 0.0, 1.0, 0, False
    for turn in range(len(turns) + 1):
        session = turns[turn].session if turn < len(turns) else edges[-2]
        while True:
            until = min(session, edges[edge], len(returns))
            for at in range(_U(reached), _U(until if is_held else 0)):
                made += equity * (parts[at] - rates[at])
                equity *= 1 + returns[at]
            reached = max(reached, until)
            if edges[edge] > session:
                break
            entered[edge], latest[edge], edge = row, made, edge + 1
        if is_held:
            made += equity * (turns[turn].equity - 1) if turn < len(turns) else 0.0
            # No window that holds a ruin is scored. Its trade must not spoil the running sums for the later ones.
            listed.returns[row - 1] = made if equity > 0 and abs(made) < np.inf else 0.0
        is_held = turn < len(turns) and turns[turn].kind == BEGINS
        if is_held:
            listed.sessions[row], row = session, row + 1
            made, equity = 1 / turns[turn].equity - 1, 1 / turns[turn].equity
    return row
