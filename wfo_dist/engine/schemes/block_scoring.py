"""Scoring cells on purged splits: each account runs once, and a split's training spans are joined end to end."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import cast

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.bits import Tile
from wfo_dist.engine.rig import Rig
from wfo_dist.engine.schemes import carried as trades
from wfo_dist.engine.schemes.block_earnings import Earnings
from wfo_dist.engine.schemes.block_layout import BlockFold, BlockLayout
from wfo_dist.engine.schemes.block_merges import Merges, plan_merges
from wfo_dist.engine.schemes.pooling import wide_shares
from wfo_dist.engine.scoring import Scorer, Scores, shares
from wfo_dist.simulation import stretches
from wfo_dist.simulation.account import RUINS
from wfo_dist.simulation.candidates import BATCH_CELLS
from wfo_dist.simulation.objectives import AVERAGE_DRAWDOWN, OWN
from wfo_dist.simulation.scoresheet import Scoresheet, summarise
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Cells


class BlockScorer(Scorer):
    """The windows are always those of the subject's folds."""

    def score(self, cells: Cells, spans: Sequence[Span], blocks: Sequence[Span] = ()) -> Scores:
        shape, block_edges = (len(self._folds), len(cells)), np.unique(blocks)
        found = Scores(
            np.empty(shape), np.empty(shape, bool), np.empty((2, len(blocks), len(cells)), np.float32)
        )
        objective = self.job.scoring.code
        if objective < AVERAGE_DRAWDOWN and not self.subject.is_portfolio:
            self._score_instrument(cells, block_edges, found)
            return found
        for share in self._shares(cells):
            earnings = self._simulate(cells.take(share))
            total = earnings.total
            found.moments[:, :, share] = _moments(
                total.returns, total.tallies, block_edges, self.job.scoring.rate
            )
            (self._score_joined if objective == OWN else self._score_merged)(earnings, share.start, found)
            del earnings, total  # Before the next share's are made.
        return found

    def training_returns(
        self, cells: Cells, rows: dict[int, int], spans: Sequence[Span]
    ) -> dict[int, Floats]:
        windows = {}
        for share in self._shares(cells):
            earnings = self._simulate(cells.take(share), exact=True)
            for index, row in rows.items():
                if share.start <= row < share.stop:
                    windows[index] = earnings.returns(self._folds[index], row - share.start, 1)[0]
        return windows

    @cached_property
    def _folds(self) -> tuple[BlockFold, ...]:
        return cast(tuple[BlockFold, ...], self.subject.folds)

    @cached_property
    def _plan(self) -> Merges:
        return plan_merges(self._folds, len(self._groups) - 1)

    @cached_property
    def _groups(self) -> Ints:
        return np.unique(cast(BlockLayout, self.job.layout).groups)

    def _shares(self, cells: Cells) -> list[slice]:
        cut = wide_shares if self.subject.is_portfolio else shares
        return cut(len(cells), Earnings.size(self._plan, self.end, len(self.members)))

    def _watched(self, rig: Rig, cells: Cells, exact: bool = False) -> tuple[Iterator[Tile], Array]:
        tiles = rig.candidate_tiles(cells, (0, 0), exact)
        carried = np.empty((len(cells), len(self._plan.edges) - 1, 3), np.int32)
        return trades.watching(rig, tiles, self._plan.edges, self._groups, carried), carried

    def _score_instrument(self, cells: Cells, blocks: Ints, found: Scores) -> None:
        """Sum each stretch with and without its carried trade. A split then only merges a few sums."""
        (rig,), scoring, plan = self.rigs(), self.job.scoring, self._plan
        origin, slots = rig.member.origin, plan.new_slots(min(BATCH_CELLS, len(cells)))
        own_edges, own_blocks = plan.edges - origin, blocks - origin
        tiles, all_carried = self._watched(rig, cells)
        for first, returns, tallies in rig.candidates.batches(tiles, self.job.rules(cells), own_edges):
            rows = slice(first, first + len(returns))
            carried = all_carried[rows]
            found.moments[:, :, rows] = _moments(returns, tallies, own_blocks, scoring.rate)
            summarise(scoring, returns, tallies, own_edges, slots)
            trades.leave_out(returns, plan.edges, origin, carried, scoring.rate)
            needed = summarise(scoring, returns, tallies, own_edges, slots[len(own_edges) - 1 :])
            counts = trades.carried_counts(carried, plan.edges, tallies)
            trades.pick_stretches(
                plan.steps, plan.tested, carried, needed, counts, stretches.FILL_COUNT, slots
            )
            plan.score(scoring, slots, found, rows)

    def _score_merged(self, earnings: Earnings, first: int, found: Scores) -> None:
        scoring, cells = self.job.scoring, len(earnings.total.returns)
        slots = self._plan.new_slots(min(BATCH_CELLS, cells))
        for start in range(0, cells, BATCH_CELLS):
            end = min(start + BATCH_CELLS, cells)
            earnings.score(scoring, slice(start, end), slots, found, slice(first + start, first + end))

    def _score_joined(self, earnings: Earnings, first: int, found: Scores) -> None:
        """For the user's own objective, each split's returns are put together and scored."""
        for index, fold in enumerate(self._folds):
            tallies = earnings.tallies(fold)
            sessions, share = (
                sum(end - start for start, end in fold.spans),
                slice(first, first + len(tallies)),
            )
            sheet = Scoresheet(self.job.scoring, [(0, sessions)], len(tallies))
            for start in range(0, len(tallies), BATCH_CELLS):  # Few enough to stay in the CPU's cache
                batch = tallies[start : start + BATCH_CELLS]
                sheet.add_returns(start, earnings.returns(fold, start, len(batch)), batch)
            found.scores[index, share], found.eligible[index, share] = sheet.scores[0], sheet.eligible[0]

    def _simulate(self, cells: Cells, exact: bool = False) -> Earnings:
        earnings, rules = Earnings(self._plan, len(cells), self.end, len(self.members)), self.job.rules(cells)
        alone = [(np.arange(self.end) >= self.members[0].origin).astype(float)]
        for rig, weights in zip(
            self.rigs(), self.weights if self.subject.is_portfolio else alone, strict=True
        ):
            earnings.add(rig, *self._watched(rig, cells, exact), rules, weights, self.job.scoring.rate)
        return earnings


def _moments(returns: Floats, tallies: Floats, edges: Ints, rate: float) -> Floats:
    """`Scores.moments` for the blocks between `edges`. They are undefined for a cell that was ruined."""
    count = max(len(edges) - 1, 0)
    sums = np.zeros((count, stretches.ADDITIVE, len(returns)))
    if count:
        no_tallies, unused = np.zeros((len(returns), len(edges), 3)), np.empty((count, len(returns)))
        stretches.sum_stretches(returns, no_tallies, edges, rate, stretches.NO_EXTRA, sums, unused)
        sums[:, stretches.SUM, tallies[:, -1, RUINS] > tallies[:, 0, RUINS]] = np.nan
    return sums[:, : stretches.SQUARES + 1].swapaxes(0, 1)
