"""Scoring cells on purged splits: each account runs once, and a split's training spans are joined end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import cast

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.engine.rig import Rig
from wfo_dist.engine.schemes import carried as trades
from wfo_dist.engine.schemes.block_layout import BlockFold, BlockLayout
from wfo_dist.engine.scoring import Scorer, Scores, shares, without_shortcut
from wfo_dist.simulation import stretches
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.candidates import BATCH_CELLS, numbered
from wfo_dist.simulation.objectives import AVERAGE_DRAWDOWN, ROBUST_MAR, score_windows
from wfo_dist.simulation.portfolio import Portfolio
from wfo_dist.simulation.scoresheet import Scoresheet
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Cells


class BlockScorer(Scorer):
    """The windows are always those of the subject's folds."""

    def score(self, cells: Cells, spans: Sequence[Span], blocks: Sequence[Span] = ()) -> Scores:
        shape = len(self._folds), len(cells)
        found = Scores(
            np.empty(shape), np.empty(shape, bool), np.empty((2, len(blocks), len(cells)), np.float32)
        )
        if self.subject.is_portfolio or self.job.scoring.code >= AVERAGE_DRAWDOWN:
            self._score_joined(cells, np.unique(blocks), found)
        else:
            self._score_merged(cells, np.unique(blocks), found)
        return found

    def training_returns(
        self, cells: Cells, rows: dict[int, int], spans: Sequence[Span]
    ) -> dict[int, Floats]:
        windows = {}
        for share in shares(len(cells), self.end * len(self._groups)):
            earnings = self._simulate(cells.take(share), exact=True)
            for index, row in rows.items():
                if share.start <= row < share.stop:
                    windows[index] = earnings.returns(self._folds[index], row - share.start, 1)[0]
        return windows

    @cached_property
    def _folds(self) -> tuple[BlockFold, ...]:
        return cast(tuple[BlockFold, ...], self.subject.folds)

    @cached_property
    def _edges(self) -> Ints:
        return np.unique([span for fold in self._folds for span in fold.spans])

    @cached_property
    def _groups(self) -> Ints:
        return np.unique(cast(BlockLayout, self.job.layout).groups)

    def _watched(self, rig: Rig, cells: Cells) -> tuple[Iterator[Array], Array]:
        carried = np.empty((len(cells), len(self._edges) - 1, 3), np.int32)
        return trades.watching(rig, rig.tiles(cells, (0, 0)), self._edges, self._groups, carried), carried

    def _score_merged(self, cells: Cells, blocks: Ints, found: Scores) -> None:
        """Sum each stretch with and without its carried trade. A split then only merges a few sums."""
        (rig,), scoring, edges = self.rigs(), self.job.scoring, self._edges
        plan, count = _plan_merges(self._folds, len(self._groups)), len(edges) - 1
        origin = rig.member.origin
        own_edges, own_blocks = edges - origin, blocks - origin
        slots = np.zeros((len(plan.lengths), stretches.STATISTICS, min(BATCH_CELLS, len(cells))))
        unused, none_held = np.empty((count, slots.shape[2])), np.zeros((1, slots.shape[2]))
        first_edges = np.zeros(len(self._folds), np.int64)
        statistics = stretches.STATISTICS if scoring.needs_paths else stretches.ADDITIVE

        def summed(returns: Floats, tallies: Floats, into: Floats) -> None:
            stretches.sum_stretches(returns, tallies, own_edges, scoring.rate, scoring.extra, into, unused)
            if scoring.needs_paths:
                stretches.trace_stretches(returns, own_edges, scoring.code == ROBUST_MAR, into)

        tiles, all_carried = self._watched(rig, cells)
        for first, returns, tallies in rig.candidates.batches(
            numbered(tiles), self.job.rules(cells), own_edges
        ):
            rows = slice(first, first + len(returns))
            carried = all_carried[rows]
            found.moments[:, :, rows] = _moments(returns, tallies, own_blocks, scoring.rate)
            summed(returns, tallies, slots)
            trades.leave_out(returns, edges, origin, carried, scoring.rate)
            summed(returns, tallies, slots[count:])
            counts = _counts(carried, edges, tallies)
            trades.pick_stretches(
                plan.steps, plan.tested, carried, statistics, counts, stretches.FILL_COUNT, slots
            )
            score_windows(
                slots,
                none_held,
                plan.merges,
                plan.slot,
                first_edges,
                plan.lengths,
                scoring.code,
                scoring.needs_paths,
                float(scoring.sessions_per_year),
                scoring.min_fills,
                scoring.max_drawdown or np.inf,
                found.scores,
                found.eligible,
                np.empty((2, 0, 0), np.float32),
                first,
                len(returns),
            )

    def _score_joined(self, cells: Cells, blocks: Ints, found: Scores) -> None:
        """Where sums do not merge: each split's returns are put together and scored."""
        scoring = self.job.scoring
        for share in shares(len(cells), self.end * (len(self._groups) + 3)):
            earnings = self._simulate(cells.take(share))
            total = earnings.total
            found.moments[:, :, share] = _moments(total.returns, total.tallies, blocks, scoring.rate)
            for index, fold in enumerate(self._folds):
                tallies = earnings.tallies(fold)
                sheet = Scoresheet(
                    scoring, [(0, sum(end - start for start, end in fold.spans))], len(tallies)
                )
                for first in range(0, len(tallies), BATCH_CELLS):  # Few enough to stay in the CPU's cache
                    batch = tallies[first : first + BATCH_CELLS]
                    sheet.add_returns(first, earnings.returns(fold, first, len(batch)), batch)
                found.scores[index, share], found.eligible[index, share] = sheet.scores[0], sheet.eligible[0]

    def _simulate(self, cells: Cells, exact: bool = False) -> "_Earnings":
        edges, groups, rules = self._edges, len(self._groups) - 1, self.job.rules(cells)
        found = _Earnings(
            Portfolio(len(cells), self.end, edges),
            np.zeros((groups, len(cells), self.end)),
            np.zeros((groups, len(cells)), np.int64),
            np.zeros((groups + 1, 2, len(cells), len(edges) - 1)),
        )
        alone = [(np.arange(self.end) >= self.members[0].origin).astype(float)]
        for rig, weights in zip(
            self.rigs(), self.weights if self.subject.is_portfolio else alone, strict=True
        ):
            tiles, carried = self._watched(rig, cells)
            own = Portfolio(len(cells), self.end, edges)
            own.add(
                rig.candidates, without_shortcut(tiles) if exact else tiles, rules, rig.member.origin, weights
            )
            found.total.returns += own.returns
            found.total.tallies += own.tallies
            trades.set_aside(
                own.returns, weights * self.job.scoring.rate, edges, carried, found.aside, found.reach
            )
            cell, stretch = np.indices(carried.shape[:2])
            counts = np.moveaxis(_counts(carried, edges, own.tallies), 0, -1)
            found.counts[carried[..., trades.GROUP], :, cell, stretch] += counts
        return found


@dataclass(frozen=True, eq=False)
class _Earnings:
    """A subject's accounts together, with the part that is due to the trades carried out of each group."""

    total: Portfolio
    aside: Floats  # [group, cell, session]
    reach: Ints  # [group, cell]: the session from which nothing is set aside
    counts: Floats  # [group, positions held or closing fills, cell, stretch]

    def returns(self, fold: BlockFold, first: int, cells: int) -> Floats:
        spans = np.array(fold.spans)
        tests = np.array(
            [(group, test[0]) for group, test in zip(fold.tested, fold.tests, strict=False)], int
        )
        joined = np.empty((cells, sum(end - start for start, end in fold.spans)))
        trades.join(self.total.returns, self.aside, self.reach, spans, tests.reshape(-1, 2), first, joined)
        return joined

    def tallies(self, fold: BlockFold) -> Floats:
        """At the two ends of the joined spans."""
        tallies, spoilt = self.total.tallies, self.counts[list(fold.tested)].sum(axis=0)
        ends = np.zeros((len(tallies), 2, 3))
        for first, last in np.searchsorted(self.total.edges, fold.spans):
            ends[:, 1] += tallies[:, last] - tallies[:, first]
            ends[:, 1, FILLS] += (
                tallies[:, first, HELD] - spoilt[0, :, first] - spoilt[1, :, first:last].sum(axis=1)
            )
        return ends


def _counts(carried: Array, edges: Ints, tallies: Floats) -> Floats:
    held = tallies[:, :-1, HELD].copy()
    return np.array([held, trades.closing_fills(carried, edges, np.diff(tallies[:, :, FILLS]), held)])


def _moments(returns: Floats, tallies: Floats, edges: Ints, rate: float) -> Floats:
    """`Scores.moments` for the blocks between `edges`. They are undefined for a cell that was ruined."""
    count = max(len(edges) - 1, 0)
    sums = np.zeros((count, stretches.ADDITIVE, len(returns)))
    if count:
        no_tallies, unused = np.zeros((len(returns), len(edges), 3)), np.empty((count, len(returns)))
        stretches.sum_stretches(returns, no_tallies, edges, rate, stretches.NO_EXTRA, sums, unused)
        sums[:, stretches.SUM, tallies[:, -1, RUINS] > tallies[:, 0, RUINS]] = np.nan
    return sums[:, : stretches.SQUARES + 1].swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class _Merges:
    steps: Ints  # For `pick_stretches`
    tested: Bools  # [step, group], with a last column for no group
    merges: Ints
    lengths: Ints
    slot: Ints  # Of each fold


@lru_cache(maxsize=16)
def _plan_merges(folds: tuple[BlockFold, ...], columns: int) -> _Merges:
    """Splits that begin alike share their merges."""
    edges = np.unique([span for fold in folds for span in fold.spans]).tolist()
    place = {edge: index for index, edge in enumerate(edges)}
    lengths = 2 * np.diff(edges).tolist()
    joined: dict[tuple[int | None, int, tuple[int, ...]], int] = {}
    steps, tested, merges, slots = [], [], [], []
    for fold in folds:
        slot = None
        for start, end in fold.spans:
            earlier = tuple(
                group for group, test in zip(fold.tested, fold.tests, strict=False) if test[0] < start
            )
            for stretch in range(place[start], place[end]):
                if (key := (slot, stretch, earlier)) not in joined:
                    steps.append((len(lengths), stretch, edges[stretch] == start))
                    tested.append([group in earlier for group in range(columns)])
                    lengths.append(lengths[stretch])
                    if slot is not None:
                        merges.append((len(lengths), slot, len(lengths) - 1))
                        lengths.append(lengths[slot] + lengths[stretch])
                    joined[key] = len(lengths) - 1
                slot = joined[key]
        slots.append(slot)
    table = np.array(merges, np.int64).reshape(-1, 3)
    return _Merges(np.array(steps, np.int64), np.array(tested), table, np.array(lengths), np.array(slots))
