"""A group's account, and the part of its returns which is due to the trades carried out of each test."""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.jit import inline, kernel, lean_kernel
from wfo_dist.scoring.objectives import AVERAGE_DRAWDOWN, Scoring
from wfo_dist.scoring.purged.merges import OPENS, SLOT, Depths, Merges, groups_within
from wfo_dist.scoring.purged.trades import GROUP, UNTIL, carried_counts
from wfo_dist.scoring.round_trips import RoundTrips
from wfo_dist.scoring.scoresheet import summarise
from wfo_dist.scoring.stretches import FILL_COUNT, STATISTICS
from wfo_dist.scoring.sweep import Scores
from wfo_dist.simulation.account import FILLS, HELD
from wfo_dist.validation.split import Split, length

_NOWHERE = -1


class _Aside(NamedTuple):
    """Few trades outlast the next group, so room is handed out a stretch at a time."""

    edges: Ints
    wanted: Bools  # [stretch, group]: whether any split leaves that group's trades out of it
    place: Ints  # [cell, stretch, group]: where in `pool` their returns are, beyond those of staying flat
    pool: Floats
    used: Ints  # One number
    counts: Floats  # [cell, stretch, group, positions held or closing fills]


class PurgedPortfolio:
    """`total` has the returns by [cell, session], and `counted` the tallies at the plan's edges."""

    def __init__(self, plan: Merges, total: Floats, counted: Floats, members: int) -> None:
        self.plan, self.total, self.counted = plan, total, counted
        self.trips: RoundTrips | None = None  # By split, if the scoring needs them
        shape = len(total), *plan.left_out.shape
        place, pool = np.full(shape, _NOWHERE), np.empty(len(total) * _most_aside(plan, members))
        self._aside = _Aside(plan.edges, plan.left_out, place, pool, np.zeros(1, int), np.zeros((*shape, 2)))

    @staticmethod
    def size(plan: Merges, sessions: int, members: int) -> int:
        """The numbers kept for a cell whose trades are long. If they never end it is under three times that."""
        return sessions + _most_aside(plan, members) // 3 + 3 * plan.left_out.size

    def set_aside(self, carried: Array, excess: Floats, tallies: Floats) -> None:
        """Note one instrument's `carried` trades, given its part of the excess returns and of the tallies."""
        _set_aside(self._aside, carried, excess)
        _add_counts(carried, carried_counts(carried, self.plan.edges, tallies), self._aside.counts)

    def score(self, scoring: Scoring, cells: slice, slots: Floats, found: Scores, rows: slice) -> None:
        """A cell's steps share their statistics unless they differ over a group that it has a trade from."""
        plan, count = self.plan, cells.stop - cells.start
        depths = Depths(plan, count) if scoring.code == AVERAGE_DRAWDOWN else None
        for stretch, steps in enumerate(plan.steps_by_stretch):
            length, tested = plan.lengths[stretch], plan.tested[steps]
            row_of = np.empty((len(tested), count), np.int64)
            sources = _find_distinct(self._aside.place[cells], stretch, tested, row_of)
            returns, statistics = np.empty((len(sources), length)), np.zeros((1, STATISTICS, len(sources)))
            _write_distinct(self.total, self._aside, cells.start, stretch, tested, sources, returns)
            tallies = self.counted[cells, stretch : stretch + 2]
            own = scoring.at(slice(plan.edges[stretch], None))
            needed = summarise(own, returns, tallies[sources[:, 0]], np.array([0, length]), statistics)
            _pick(statistics[0, :needed], row_of, plan.steps[steps], slots)
            counts, held = self._aside.counts[cells], self.counted[cells]
            _correct_fills(counts, held, stretch, plan.steps[steps], tested, FILL_COUNT, HELD, slots)
            if depths is not None:
                depths.extend(plan.steps[steps], returns, row_of)
        if depths is not None:
            found.scores[:, rows] = depths.means()
        plan.score(scoring, slots, found, rows)

    def returns(self, split: Split, first: int, cells: int) -> Floats:
        """The split's spans end to end, for that many cells from `first` on."""
        joined = np.empty((cells, length(split.train)))
        tested = np.isin(
            np.arange(self.plan.tested.shape[1]), groups_within(self.plan.groups, split.earlier_tests)
        )
        _join(
            self.total,
            self._aside,
            first,
            np.searchsorted(self.plan.edges, split.train),
            tested,
            joined,
        )
        return joined

    def tallies(self, split: Split) -> Floats:
        """At the two ends of the joined spans."""
        tested = list(groups_within(self.plan.groups, split.earlier_tests))
        tallies, spoilt = self.counted, self._aside.counts[:, :, tested].sum(axis=2)
        ends = np.zeros((len(tallies), 2, 3))
        for first, last in np.searchsorted(self.plan.edges, split.train):
            ends[:, 1] += tallies[:, last] - tallies[:, first]
            ends[:, 1, FILLS] += (
                tallies[:, first, HELD] - spoilt[:, first, 0] - spoilt[:, first:last, 1].sum(axis=1)
            )
        return ends


def _most_aside(plan: Merges, members: int) -> int:
    """For a cell. Each member carries one trade into a stretch."""
    return int(np.diff(plan.edges) @ np.minimum(plan.left_out.sum(axis=1), members))


@lean_kernel
def _set_aside(aside: _Aside, carried: Array, excess: Floats) -> None:
    edges, pool = aside.edges, aside.pool
    for row in range(len(excess)):
        for stretch in range(len(edges) - 1):
            trade, place = carried[row, stretch], aside.place[row, stretch]
            group, start, end = trade[GROUP], edges[stretch], edges[stretch + 1]
            if not aside.wanted[stretch, group]:
                continue
            if place[group] == _NOWHERE:
                place[group] = aside.used[0]
                aside.used[0] += end - start
                pool[place[group] : aside.used[0]] = 0.0
            into, own = pool[place[group] :], excess[row, start : min(trade[UNTIL], end)]
            for session in range(len(own)):
                into[session] += own[session]


@lean_kernel
def _add_counts(carried: Array, own: Floats, counts: Floats) -> None:
    for cell in range(len(carried)):
        for stretch in range(carried.shape[1]):
            for kind in range(2):
                counts[cell, stretch, carried[cell, stretch, GROUP], kind] += own[kind, stretch, cell]


@inline
def _write_kept(returns: Floats, aside: _Aside, cell: int, stretch: int, tested: Bools, into: Floats) -> None:
    own = returns[cell, aside.edges[stretch] : aside.edges[stretch + 1]]
    for session in range(len(own)):
        into[session] = own[session]
    for group in range(len(tested)):
        if tested[group] and aside.place[cell, stretch, group] != _NOWHERE:
            spoilt = aside.pool[aside.place[cell, stretch, group] :]
            for session in range(len(own)):
                into[session] -= spoilt[session]


@lean_kernel
def _join(returns: Floats, aside: _Aside, first: int, spans: Ints, tested: Bools, joined: Floats) -> None:
    for row in range(len(joined)):
        at = 0
        for span in range(len(spans)):
            for stretch in range(spans[span, 0], spans[span, 1]):
                _write_kept(returns, aside, first + row, stretch, tested, joined[row, at:])
                at += aside.edges[stretch + 1] - aside.edges[stretch]


@kernel
def _find_distinct(place: Ints, stretch: int, tested: Bools, row_of: Ints) -> Ints:
    """The cell and step that each distinct row of returns is made from. Fills `row_of[step, cell]`."""
    sources, present, rows = np.empty((row_of.size, 2), np.int64), np.empty(tested.shape[1], np.int64), 0
    for cell in range(len(place)):
        groups, first_row = 0, rows
        for group in range(len(present)):
            present[groups] = group
            groups += place[cell, stretch, group] != _NOWHERE
        for step in range(len(tested)):
            row = first_row
            while row < rows:
                alike = True
                for index in range(groups):
                    alike &= tested[step, present[index]] == tested[sources[row, 1], present[index]]
                if alike:
                    break
                row += 1
            if row == rows:
                sources[row, 0], sources[row, 1], rows = cell, step, rows + 1
            row_of[step, cell] = row
    return sources[:rows]


@lean_kernel
def _write_distinct(
    returns: Floats, aside: _Aside, first: int, stretch: int, tested: Bools, sources: Ints, rows: Floats
) -> None:
    for row in range(len(rows)):
        _write_kept(returns, aside, first + sources[row, 0], stretch, tested[sources[row, 1]], rows[row])


@lean_kernel
def _pick(statistics: Floats, row_of: Ints, steps: Ints, slots: Floats) -> None:
    for step in range(len(steps)):
        for statistic in range(len(statistics)):
            into, source = slots[steps[step, SLOT], statistic], statistics[statistic]
            for cell in range(row_of.shape[1]):
                into[cell] = source[np.uint64(row_of[step, cell])]


@lean_kernel
def _correct_fills(
    counts: Floats,
    tallies: Floats,
    stretch: int,
    steps: Ints,
    tested: Bools,
    slot_of_fills: int,
    held: int,
    slots: Floats,
) -> None:
    """A position carried into a span counts as a fill, but nothing that a trade from a test does."""
    for step in range(len(steps)):
        fills, opens = slots[steps[step, SLOT], slot_of_fills], steps[step, OPENS]
        for cell in range(len(counts) * opens):
            fills[cell] += tallies[cell, stretch, held]
        for group in range(tested.shape[1]):
            for cell in range(len(counts) * tested[step, group]):
                fills[cell] -= opens * counts[cell, stretch, group, 0] + counts[cell, stretch, group, 1]
