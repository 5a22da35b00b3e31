"""Accounts for many candidates on one market."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property

import numpy as np

from wfo_dist.arrays import Floats, Ints, Words
from wfo_dist.bits import Packed, Tile, packed, unpacked
from wfo_dist.simulation import long_flat
from wfo_dist.simulation.account import open_books, run_accounts
from wfo_dist.simulation.changes import for_kernels
from wfo_dist.simulation.fills import FLAT_AT_CLOSE, SIZE
from wfo_dist.simulation.market import BORROW, Market, can_sell_for_nothing, fill_prices, tradable
from wfo_dist.simulation.rebased import Sheets, open_sheets, run_rebased

BATCH_CELLS = 72  # Summed at once. A power of two would make their statistics collide in the cache.
FEWEST_LOOKED_UP = 64  # Setting up the ways costs about as much as this many accounts.
_PLAIN_RULES = np.array([[0, 0, 0, 0, 0, 0, 1, np.inf]] * 4)
_NO_EDGES = np.array([np.iinfo(np.int64).max])
LongFlatTaker = Callable[[long_flat.Ways, int, Words], None]  # Of a tile's first cell and its condition


def _long_flat_bits(tile: Tile) -> Words | None:
    """The tile's one condition, if it is long or flat by that."""
    if isinstance(tile, Packed):
        return tile.bits if tile.is_long_flat else None
    return packed(tile) if tile.dtype == np.uint8 and tile.shape[1] == 1 else None


class Candidates:
    """Each candidate's account runs through all the bars, and restarts after a ruin."""

    def __init__(self, market: Market) -> None:
        self.market = market
        self._books = open_books(market)
        self._tradable = tradable(market)
        self._within_calendar = market.session[-1] < len(market.last_bar)

    def bar_edges(self, sessions: Ints) -> Ints:
        """The number of bars before each session, then an edge beyond them all."""
        return np.append(np.searchsorted(self.market.session, sessions), _NO_EDGES)

    def batches(
        self, tiles: Iterable[Tile], rules: Floats, edges: Ints, instead: LongFlatTaker | None = None
    ) -> Iterator[tuple[int, Floats, Floats]]:
        """The first cell, `returns[cell, session]` and `tallies[cell, edge]` of batches of cells.

        `edges` are sessions. Each batch is overwritten by the next. The bits of a cell's returns depend on
        no other cell, and on no later bar, unless they are looked up, as booleans and packed targets may be.
        Those go to `instead`, if it is given.
        """
        bar_edges, height = self.bar_edges(edges), min(BATCH_CELLS, len(rules))
        returns, tallies = np.empty((height, len(self.market.last_bar))), np.empty((height, len(edges), 3))
        ways = cache(lambda: self._ways_for(rules))
        cell = filled = 0
        for tile in tiles:
            bits = _long_flat_bits(tile)
            known = None if bits is None else ways()
            if instead and known and bits is not None:
                if filled:
                    yield cell - filled, returns[:filled], tallies[:filled]
                instead(known, cell, bits)
                cell, filled = cell + len(tile), 0
                continue
            done = 0
            while done < len(tile):
                count = min(height - filled, len(tile) - done)
                part, own = slice(done, done + count), rules[cell : cell + count]
                out = returns[filled : filled + count], tallies[filled : filled + count]
                if known and bits is not None:
                    long_flat.look_up_returns(self.market, known, bits[part], own, bar_edges, *out)
                else:
                    self._run(tile[part], own, bar_edges, *out)
                cell, done, filled = cell + count, done + count, filled + count
                if filled == height:
                    yield cell - filled, returns, tallies
                    filled = 0
        if filled:
            yield cell - filled, returns[:filled], tallies[:filled]

    def _ways_for(self, rules: Floats) -> long_flat.Ways | None:
        """What to look up, if boolean targets under these rules give accounts without a memory."""
        if len(rules) < FEWEST_LOOKED_UP or (rules[:, SIZE] != 1).any() or rules[:, FLAT_AT_CLOSE].any():
            return None
        return self._ways

    @cached_property
    def _ways(self) -> long_flat.Ways | None:
        market = self.market
        if len(market.close) > 1 or market.intraday or not (market.proportional and self._within_calendar):
            return None
        probed, targets = np.empty((4, len(market.last_bar))), long_flat.probing_targets(len(market.session))
        self._run(targets, _PLAIN_RULES, _NO_EDGES, probed, np.empty((4, 0, 3)))
        if probed.min() <= -1 or can_sell_for_nothing(market):
            return None
        return long_flat.ways_from(probed, market.session, fill_prices(market)[0], self._books.orders)

    @cached_property
    def _sheets(self) -> Sheets:
        return open_sheets(self.market)

    def _run(self, targets: Tile, rules: Floats, edges: Ints, returns: Floats, tallies: Floats) -> None:
        """By rebasing as far as that is sound, and from there on by the account itself."""
        market, sound = self.market, np.zeros(len(targets), np.int64)
        if market.proportional and self._within_calendar and not market.costs[:, BORROW].any():
            flat, tile = (0.0,) * len(market.close), for_kernels(targets)
            if run_rebased(market, self._sheets, flat, tile, rules, edges, returns, tallies, sound):
                return
        if self._tradable is not None:
            targets = unpacked(targets, len(market.session)) * self._tradable
        if not sound.any():
            run_accounts(market, self._books, targets, rules, edges, returns, tallies)
            return
        again = np.empty((1, returns.shape[1]))
        for cell in np.flatnonzero(sound < returns.shape[1]).tolist():
            own = slice(cell, cell + 1)
            run_accounts(market, self._books, targets[own], rules[own], edges, again, tallies[own])
            returns[cell, sound[cell] :] = again[0, sound[cell] :]
