"""Accounts for many candidates on one market, each by the fastest simulator that supports it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints, Words
from wfo_dist.bits import Packed, Tile, packed
from wfo_dist.simulation.account import AccountBuffers, account_buffers, run_accounts
from wfo_dist.simulation.changes import for_kernels
from wfo_dist.simulation.fills import MAX_LEVERAGE, REBALANCE, SIZE
from wfo_dist.simulation.long_flat import (
    LONG_FLAT,
    TransitionReturns,
    look_up_returns,
    probing_targets,
    transition_returns,
)
from wfo_dist.simulation.market import Market, can_sell_for_nothing
from wfo_dist.simulation.orders import MOST_ORDERS_A_BAR
from wfo_dist.simulation.rebased import REBASED, RebaseBuffers, rebase_buffers, run_rebased
from wfo_dist.simulation.schedule import build_schedule
from wfo_dist.simulation.turns import open_turns

BATCH_CELLS = 72  # Summed at once. A power of two would make their statistics collide in the cache.
FEWEST_LOOKED_UP = 64  # Below this many cells, the long-or-flat lookup is slower than simulating.
_BARS_WITH_TURNS = 1 << 19  # Of all the cells in a batch that has room for their turns
_NO_EDGES = np.array([np.iinfo(np.int64).max])
LongFlatTaker = Callable[[TransitionReturns, int, Words], None]  # Of a tile's first cell and its condition


class Candidates:
    """Each candidate's account runs through all the bars, and restarts after a ruin."""

    def __init__(self, market: Market) -> None:
        self.market = market
        self._accounts: dict[bool, AccountBuffers] = {}  # By whether they can rebalance

    def bar_edges(self, sessions: Ints) -> Ints:
        """The number of bars before each session, then an edge beyond them all."""
        return np.append(np.searchsorted(self.market.session, sessions), _NO_EDGES)

    def may_look_up(self, account_params: Floats) -> bool:
        """Whether these cells' returns may be looked up, which can change their last bits."""
        is_worth_it = len(account_params) >= FEWEST_LOOKED_UP
        return is_worth_it and bool(LONG_FLAT.covers(self.market.features, account_params).all())

    def batches(
        self,
        tiles: Iterable[Tile],
        account_params: Floats,
        edges: Ints,
        instead: LongFlatTaker | None = None,
        *,
        exact: bool = False,
    ) -> Iterator[tuple[int, Floats, Floats]]:
        """The first cell, `returns[cell, session]` and `tallies[cell, edge]` of batches of cells.

        `edges` are sessions. Each batch is overwritten by the next. With `exact`, nothing is looked up, so the
        bits of a cell's returns depend on no other cell and no later bar. Tiles that could be looked up go to
        `instead`, if it is given.
        """
        bar_edges, height = self.bar_edges(edges), min(BATCH_CELLS, len(account_params))
        returns, tallies = np.empty((height, len(self.market.last_bar))), np.empty((height, len(edges), 3))
        lookup = cache(lambda: self._transitions if not exact and self.may_look_up(account_params) else None)
        rebasable = cache(lambda: REBASED.covers(self.market.features, account_params))
        cell = filled = 0
        for tile in tiles:
            bits = _long_flat_bits(tile)
            known = None if bits is None else lookup()
            if instead and known and bits is not None:
                if filled:
                    yield cell - filled, returns[:filled], tallies[:filled]
                instead(known, cell, bits)
                cell, filled = cell + len(tile), 0
                continue
            done = 0
            while done < len(tile):
                count = min(height - filled, len(tile) - done)
                part, own = slice(done, done + count), slice(cell, cell + count)
                out = bar_edges, returns[filled : filled + count], tallies[filled : filled + count]
                if known and bits is not None:
                    look_up_returns(self.market, known, bits[part], account_params[own], *out)
                else:
                    self._run(tile[part], account_params[own], rebasable()[own], *out)
                cell, done, filled = cell + count, done + count, filled + count
                if filled == height:
                    yield cell - filled, returns, tallies
                    filled = 0
        if filled:
            yield cell - filled, returns[:filled], tallies[:filled]

    def batches_with_turns(
        self, tiles: Iterable[Tile], account_params: Floats, edges: Ints
    ) -> Iterator[tuple[int, Floats, Floats, Array]]:
        """As exact `batches`, each with its cells' turns. No shortcut finds those."""
        market, bar_edges, bars = self.market, self.bar_edges(edges), len(self.market.session)
        height = max(min(BATCH_CELLS, len(account_params), _BARS_WITH_TURNS // bars), 1)
        returns, tallies = np.empty((height, len(market.last_bar))), np.empty((height, len(edges), 3))
        log = open_turns(height * bars * MOST_ORDERS_A_BAR)
        buffers, cell, filled = self._account(account_params)._replace(turns=log), 0, 0
        for tile in tiles:
            while count := min(height - filled, len(tile)):
                out = returns[filled : filled + count], tallies[filled : filled + count]
                run_accounts(market, buffers, tile[:count], account_params[cell:], bar_edges, *out)
                tile, cell, filled = tile[count:], cell + count, filled + count
                if filled == height or cell == len(account_params):
                    yield cell - filled, returns[:filled], tallies[:filled], log.take()
                    filled = 0

    @cached_property
    def _transitions(self) -> TransitionReturns | None:
        """None if a long position could be ruined, since an account would then remember it."""
        market, plain = self.market, np.zeros((4, MAX_LEVERAGE + 1))
        plain[:, [SIZE, MAX_LEVERAGE]] = 1, np.inf
        probed, targets = np.empty((4, len(market.last_bar))), probing_targets(len(market.session))
        self._run(
            targets, plain, REBASED.covers(market.features, plain), _NO_EDGES, probed, np.empty((4, 0, 3))
        )
        return (
            None if probed.min() <= -1 or can_sell_for_nothing(market) else transition_returns(market, probed)
        )

    def _account(self, params: Floats) -> AccountBuffers:
        if (rebalances := bool(params[:, REBALANCE].any())) not in self._accounts:
            self._accounts[rebalances] = account_buffers(self.market, build_schedule(self.market, params))
        return self._accounts[rebalances]

    @cached_property
    def _rebased(self) -> RebaseBuffers:
        return rebase_buffers(self.market)

    def _run(
        self, targets: Tile, params: Floats, rebasable: Bools, edges: Ints, returns: Floats, tallies: Floats
    ) -> None:
        """By rebasing for as many sessions as that is valid, and from there on by the account itself."""
        market, valid = self.market, np.zeros(len(targets), np.int64)
        if rebasable.any():
            flat, tile = (0.0,) * len(market.close), for_kernels(targets)
            if run_rebased(
                market, self._rebased, flat, tile, params, rebasable, edges, returns, tallies, valid
            ):
                return
        if not valid.any():
            run_accounts(market, self._account(params), targets, params, edges, returns, tallies)
            return
        again = np.empty((1, returns.shape[1]))
        for cell in np.flatnonzero(valid < returns.shape[1]).tolist():
            own = slice(cell, cell + 1)
            run_accounts(market, self._account(params), targets[own], params[own], edges, again, tallies[own])
            returns[cell, valid[cell] :] = again[0, valid[cell] :]


def _long_flat_bits(tile: Tile) -> Words | None:
    """The tile's one condition, if it is long or flat by that."""
    if isinstance(tile, Packed):
        return tile.bits if tile.is_long_flat else None
    is_flags = isinstance(tile, np.ndarray) and tile.dtype == np.uint8 and tile.shape[1] == 1
    return packed(tile) if is_flags else None  # type: ignore[arg-type]
