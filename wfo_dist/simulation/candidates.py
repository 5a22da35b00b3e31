"""Accounts for many candidates on one market."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.simulation import long_flat
from wfo_dist.simulation.account import open_books, run_accounts
from wfo_dist.simulation.fills import SIZE
from wfo_dist.simulation.market import Market, tradable

BATCH_CELLS = 56
_FEWEST_FOR_SHORTCUT = 64  # Setting it up costs about as much as this many accounts.
_PLAIN_RULES = np.array([[0, 0, 0, 0, 0, 0, 1, np.inf]] * 4)


def numbered(tiles: Iterable[Array]) -> Iterator[tuple[int, Array]]:
    """Each tile with the number of its first cell."""
    first = 0
    for tile in tiles:
        yield first, tile
        first += len(tile)


class Candidates:
    """Each candidate's account runs through all the bars, and restarts after a ruin."""

    def __init__(self, market: Market) -> None:
        self.market = market
        self._books = open_books(market)
        self.orders = self._books.orders
        self._tradable = tradable(market)

    def bars_before(self, sessions: Ints) -> Ints:
        return np.searchsorted(self.market.session, sessions)

    def has_shortcut(self, rules: Floats) -> bool:
        """Whether boolean targets under these rules would give accounts without a memory."""
        market = self.market
        return (
            len(rules) >= _FEWEST_FOR_SHORTCUT
            and len(market.close) == 1
            and not (market.exposure.size or market.cap.size or market.roll_gap.size)
            and market.session[-1] < len(market.last_bar)
            and bool((rules[:, SIZE] == 1).all() and not rules[:, :SIZE].any())
            and bool(np.diff(market.session).all())
            and self.ways.min() > -1
        )

    @cached_property
    def ways(self) -> Floats:
        """Each bar's return when staying flat, holding, leaving and entering."""
        returns = np.empty((4, len(self.market.last_bar)))
        targets = long_flat.probing_targets(len(self.market.session))
        self._run(targets, _PLAIN_RULES, np.array([np.iinfo(np.int64).max]), returns, np.empty((4, 0, 3)))
        return long_flat.outcomes(returns[:, self.market.session])

    def batches(
        self, tiles: Iterable[tuple[int, Array]], rules: Floats, edges: Ints
    ) -> Iterator[tuple[int, Floats, Floats]]:
        """The first cell, `returns[cell, session]` and `tallies[cell, edge]` of consecutive batches.

        `edges` are sessions. Each batch is overwritten by the next.
        """
        bar_edges = np.append(self.bars_before(edges), np.iinfo(np.int64).max)
        height = min(BATCH_CELLS, len(rules))
        returns, tallies = np.empty((height, len(self.market.last_bar))), np.empty((height, len(edges), 3))
        shortcut = self.has_shortcut(rules)
        cell = filled = 0
        for cell, tile in tiles:
            while len(tile):
                part, tile = tile[: height - filled], tile[height - filled :]
                out = returns[filled : filled + len(part)], tallies[filled : filled + len(part)]
                if shortcut and part.dtype == np.uint8:
                    long_flat.look_up_returns(
                        self.ways, self.market.session, part, bar_edges, self.orders, *out
                    )
                else:
                    self._run(part, rules[cell : cell + len(part)], bar_edges, *out)
                cell, filled = cell + len(part), filled + len(part)
                if filled == height:
                    yield cell - filled, returns, tallies
                    filled = 0
        if filled:
            yield cell - filled, returns[:filled], tallies[:filled]

    def _run(self, targets: Array, rules: Floats, edges: Ints, returns: Floats, tallies: Floats) -> None:
        if self._tradable is not None:
            targets = targets * self._tradable
        if targets.dtype == np.uint8:  # One type fewer to compile for.
            targets = targets.view(np.int8)
        run_accounts(self.market, self._books, targets, rules, edges, returns, tallies)
