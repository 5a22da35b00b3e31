"""A split's training spans are joined end to end, less any trade that was opened in one of its tests."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints, Span
from wfo_dist.bits import Tile
from wfo_dist.scoring import stretches
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.objectives import AVERAGE_DRAWDOWN, Scoring, score_trades
from wfo_dist.scoring.purged import trades
from wfo_dist.scoring.purged.merges import Merges, plan_merges
from wfo_dist.scoring.purged.portfolio import PurgedPortfolio
from wfo_dist.scoring.round_trips import COUNT, RoundTrips
from wfo_dist.scoring.scoresheet import Scoresheet, summarise
from wfo_dist.scoring.sweep import RETURNS_BYTES, Scores, Sweep
from wfo_dist.simulation.account import RUINS
from wfo_dist.simulation.candidates import BATCH_CELLS
from wfo_dist.simulation.shared_account import parts_of, run_shared
from wfo_dist.study.cells import Cells
from wfo_dist.validation.split import length, sessions_in


class PurgedSweep(Sweep):
    portfolio_bytes = Sweep.portfolio_bytes + 2 * RETURNS_BYTES

    @cached_property
    def _carried(self) -> dict[str, tuple[int, Array]]:
        """By symbol, for the cells whose targets were computed last, with the first of them."""
        return {}

    def _score(self, cells: Cells, periods: Sequence[Span]) -> Scores:
        shape, edges = (len(self.splits), len(cells)), np.unique(periods)
        assert list(pairwise(edges)) == list(periods), "The periods must follow one another."
        found = Scores(
            np.empty(shape), np.empty(shape, bool), np.empty((2, len(periods), len(cells)), np.float32)
        )
        scoring = self.scoring
        if scoring.code < AVERAGE_DRAWDOWN and not (self.group.is_portfolio or scoring.needs_trades):
            self._score_instrument(cells, edges, found)
            return found
        for some, accounts in self._simulate(cells):
            found.moments[:, :, some] = _moments(accounts.total, accounts.counted, edges, scoring)
            score = self._score_joined if callable(scoring.objective) else self._score_merged
            score(accounts, some.start, found)
            del accounts  # Before the next are made.
        return found

    def _training_returns(
        self, cells: Cells, rows: dict[int, int]
    ) -> dict[int, tuple[Floats, dict[str, float] | None]]:
        found: dict[int, tuple[Floats, dict[str, float] | None]] = {}
        for some, accounts in self._simulate(cells, exact=True):
            for index, row in rows.items():
                if some.start <= row < some.stop:
                    found[index] = accounts.returns(self.splits[index], row - some.start, 1)[0], None
        return found

    @cached_property
    def _plan(self) -> Merges:
        return plan_merges(self.splits)

    def _portfolio_tiles(
        self, instrument: LoadedInstrument, cells: Cells, rows: slice, training: Span
    ) -> Iterator[Tile]:
        tiles, carried = self._watched(instrument, cells.take(rows))
        self._carried[instrument.member.symbol] = rows.start, carried
        return tiles

    def _watched(
        self, instrument: LoadedInstrument, cells: Cells, exact: bool = False
    ) -> tuple[Iterator[Tile], Array]:
        """The cells' targets, and the trades that they carry into each stretch, filled in as the targets pass."""
        tiles, plan = instrument.candidate_tiles(cells, (0, 0), exact), self._plan
        carried = np.empty((len(cells), len(plan.edges) - 1, 3), np.int32)
        # A shared account opens no trade before the instrument is live.
        joins = int(np.argmax(instrument.member.live)) if self.group.is_portfolio else 0
        params = self.job.account_params(cells)
        return trades.watching(instrument, tiles, params, joins, plan.edges, plan.groups, carried), carried

    def _score_instrument(self, cells: Cells, periods: Ints, found: Scores) -> None:
        """Sum each stretch with and without its carried trade. A split then only merges a few sums."""
        alone, plan = self._alone, self._plan
        origin, slots = alone.member.origin, plan.new_slots(min(BATCH_CELLS, len(cells)))
        scoring = self.scoring.at(slice(origin, None))
        own_edges, own_periods = plan.edges - origin, periods - origin
        tiles, all_carried = self._watched(alone, cells)
        for first, returns, tallies in alone.candidates.batches(
            tiles, self.job.account_params(cells), own_edges
        ):
            rows = slice(first, first + len(returns))
            carried = all_carried[rows]
            found.moments[:, :, rows] = _moments(returns, tallies, own_periods, scoring)
            summarise(scoring, returns, tallies, own_edges, slots)
            trades.leave_out(returns, plan.edges, origin, carried, self.job.rates)
            needed = summarise(scoring, returns, tallies, own_edges, slots[len(own_edges) - 1 :])
            counts = trades.carried_counts(carried, plan.edges, tallies)
            trades.pick_stretches(
                plan.steps, plan.tested, carried, needed, counts, stretches.FILL_COUNT, slots
            )
            plan.score(scoring, slots, found, rows)

    def _score_merged(self, accounts: PurgedPortfolio, first: int, found: Scores) -> None:
        cells, trips = len(accounts.total), accounts.trips
        if trips and self.scoring.scores_trades:
            found.scores[:, first : first + cells] = score_trades(self.scoring.objective, trips.sums)
        slots = self._plan.new_slots(min(BATCH_CELLS, cells))
        for start in range(0, cells, BATCH_CELLS):
            end = min(start + BATCH_CELLS, cells)
            accounts.score(self.scoring, slice(start, end), slots, found, slice(first + start, first + end))
        if trips:
            found.eligible[:, first : first + cells] &= trips.sums[COUNT] >= self.scoring.min_trades

    def _score_joined(self, accounts: PurgedPortfolio, first: int, found: Scores) -> None:
        """For the user's own objective, each split's returns are put together and scored."""
        for index, split in enumerate(self.splits):
            tallies = accounts.tallies(split)
            sheet = Scoresheet(
                self.scoring.at(sessions_in(split.train)), [(0, length(split.train))], len(tallies)
            )
            for start in range(0, len(tallies), BATCH_CELLS):  # Few enough to stay in the CPU's cache
                batch = tallies[start : start + BATCH_CELLS]
                trips = accounts.trips and accounts.trips.part(index, slice(start, start + len(batch)))
                sheet.add_returns(start, accounts.returns(split, start, len(batch)), batch, trips)
            some = slice(first, first + len(tallies))
            found.scores[index, some], found.eligible[index, some] = sheet.scores[0], sheet.eligible[0]

    def _simulate(self, cells: Cells, exact: bool = False) -> Iterator[tuple[slice, PurgedPortfolio]]:
        """Runs of cells that fit in memory, each with its accounts."""
        plan, members = self._plan, self.members
        most = max(RETURNS_BYTES // (8 * PurgedPortfolio.size(plan, self.end, len(members))), 1)
        with_trades = self.scoring.needs_trades and not exact
        if with_trades and not self.group.is_portfolio:
            yield from self._simulate_with_trades(cells)
            return
        if not self.group.is_portfolio:
            for first in range(0, len(cells), most):
                some = slice(first, min(first + most, len(cells)))
                yield some, self._simulate_alone(cells.take(some), exact)
            return
        for some, book in self.books(cells, (0, 0), 2 * most):
            done = run_shared(self.plan, book, plan.edges, with_parts=True)
            accounts = PurgedPortfolio(plan, done.returns, done.tallies, len(members))
            for member, part in zip(members, parts_of(book, done), strict=True):
                first, carried = self._carried[member.symbol]
                accounts.set_aside(carried[some.start - first : some.stop - first], *part)
            if with_trades:
                accounts.trips = RoundTrips.shared(self._windows, book, done, self.scoring.lists_trades)
            del book, done  # Before the next are made.
            yield some, accounts

    def _simulate_with_trades(self, cells: Cells) -> Iterator[tuple[slice, PurgedPortfolio]]:
        """Of one instrument. A trade that is entered in a test is in no training span, so none need be left out."""
        alone, origin, params = self._alone, self.members[0].origin, self.job.account_params(cells)
        tiles, carried = self._watched(alone, cells)
        batches = alone.candidates.batches_with_turns(tiles, params, self._plan.edges - origin)
        for first, returns, tallies, turns in batches:
            some, total = slice(first, first + len(returns)), np.pad(returns, ((0, 0), (origin, 0)))
            accounts = PurgedPortfolio(self._plan, total, tallies, 1)
            accounts.set_aside(carried[some], total - self.job.rates[: self.end], tallies)
            accounts.trips = RoundTrips.alone(
                self._windows, alone.market, turns, returns, self.scoring.lists_trades
            )
            yield some, accounts

    def _simulate_alone(self, cells: Cells, exact: bool) -> PurgedPortfolio:
        alone, edges, origin = self._alone, self._plan.edges, self.members[0].origin
        total, counted = np.zeros((len(cells), self.end)), np.empty((len(cells), len(edges), 3))
        tiles, carried = self._watched(alone, cells, exact)
        for first, returns, tallies in alone.candidates.batches(
            tiles, self.job.account_params(cells), edges - origin
        ):
            total[first : first + len(returns), origin:], counted[first : first + len(returns)] = (
                returns,
                tallies,
            )
        accounts = PurgedPortfolio(self._plan, total, counted, 1)
        accounts.set_aside(carried, total - self.job.rates[: self.end], counted)
        return accounts


def _moments(returns: Floats, tallies: Floats, edges: Ints, scoring: Scoring) -> Floats:
    """`Scores.moments` for the periods between `edges`. They are undefined for a cell that was ruined."""
    count = max(len(edges) - 1, 0)
    sums = np.zeros((count, stretches.ADDITIVE, len(returns)))
    if count:
        no_tallies, unused = np.zeros((len(returns), len(edges), 3)), np.empty((count, len(returns)))
        stretches.sum_stretches(
            returns, no_tallies, edges, scoring.rate, scoring.dated_rates, stretches.NO_EXTRA, sums, unused
        )
        sums[:, stretches.SUM, tallies[:, -1, RUINS] > tallies[:, 0, RUINS]] = np.nan
    return sums[:, : stretches.SQUARES + 1].swapaxes(0, 1)
