"""Accounts for many candidates on one market."""

from collections.abc import Iterable, Iterator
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


def numbered(tiles: Iterable[Tile]) -> Iterator[tuple[int, Tile]]:
    """Each tile with the number of its first cell."""
    first = 0
    for tile in tiles:
        yield first, tile
        first += len(tile)


def long_flat_bits(tile: Tile) -> Words | None:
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

    def bars_before(self, sessions: Ints) -> Ints:
        return np.searchsorted(self.market.session, sessions)

    def ways_for(self, rules: Floats) -> long_flat.Ways | None:
        """What to look up, if boolean targets under these rules give accounts without a memory."""
        if len(rules) < FEWEST_LOOKED_UP or (rules[:, SIZE] != 1).any() or rules[:, FLAT_AT_CLOSE].any():
            return None
        return self._ways

    def batches(
        self, tiles: Iterable[tuple[int, Tile]], rules: Floats, edges: Ints
    ) -> Iterator[tuple[int, Floats, Floats]]:
        """The first cell, `returns[cell, session]` and `tallies[cell, edge]` of consecutive batches.

        `edges` are sessions. Each batch is overwritten by the next. The bits of a cell's returns depend on
        no other cell, and on no later bar, unless its targets are booleans or packed.
        """
        bar_edges = np.append(self.bars_before(edges), _NO_EDGES)
        height = min(BATCH_CELLS, len(rules))
        returns, tallies = np.empty((height, len(self.market.last_bar))), np.empty((height, len(edges), 3))
        ways = cache(lambda: self.ways_for(rules))
        end = filled = 0
        for cell, tile in tiles:
            if filled and cell != end:
                yield end - filled, returns[:filled], tallies[:filled]
                filled = 0
            while len(tile):
                part, tile = tile[: height - filled], tile[height - filled :]
                out = returns[filled : filled + len(part)], tallies[filled : filled + len(part)]
                own = slice(cell, cell + len(part))
                if (bits := long_flat_bits(part)) is not None and (known := ways()):
                    long_flat.look_up_returns(self.market, known, bits, rules[own], bar_edges, *out)
                else:
                    self._run(part, rules[own], bar_edges, *out)
                cell, end, filled = own.stop, own.stop, filled + len(part)
                if filled == height:
                    yield end - filled, returns, tallies
                    filled = 0
        if filled:
            yield end - filled, returns[:filled], tallies[:filled]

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
