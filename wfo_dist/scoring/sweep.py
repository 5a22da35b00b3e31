"""Scoring many cells on all of a group's splits, in one pass over its bars."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise, repeat, takewhile
from typing import NamedTuple, cast

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints, Span
from wfo_dist.bits import Packed, Tile
from wfo_dist.evidence.overfitting import BLOCKS
from wfo_dist.job import Job
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.objectives import Scoring
from wfo_dist.scoring.round_trips import RoundTrips, Window
from wfo_dist.scoring.scoresheet import Scoresheet, score_series
from wfo_dist.simulation.account import total_return
from wfo_dist.simulation.market import Market
from wfo_dist.simulation.order_book import (
    BOOK_BYTES,
    InstrumentOrders,
    OrderBook,
    books_of_cells,
    instrument_orders,
)
from wfo_dist.simulation.resting import one_cell
from wfo_dist.simulation.shared_account import run_shared
from wfo_dist.simulation.shares import AccountPlan
from wfo_dist.study.cells import Cells, Parameters
from wfo_dist.validation.presence import Member
from wfo_dist.validation.split import SelectionGroup, sessions_in

RETURNS_BYTES = 2**26  # For the returns of the cells that are simulated at once
_TARGETS_BYTES, _MARKET_BYTES_A_BAR = (
    2**28,
    100,
)  # For the packed targets and the markets that a portfolio keeps
_CELLS_IN_CACHE = 256  # Whose orders the CPU's cache holds
_MOST_KEPT = 63  # Cells whose returns are kept from the sweep
_RERUNS, _FEWEST_RERUNS = 1024, 16  # Of the strategy on shortened data: in a study, and for each instrument

Loader = Callable[[Job, Member, int], LoadedInstrument]  # Of a member's bars before a session


@dataclass(frozen=True, eq=False)
class Scores:
    """By [split, cell]; NaN is undefined. `moments[:, period, cell]` sum excess returns and their squares."""

    scores: Floats
    eligible: Bools
    moments: Array


class Pick(NamedTuple):
    """One split's choice as it is stored. Its fields follow the split in a `Choice`."""

    parameters: Parameters | None = None
    score: float | None = None
    total_return: float | None = None
    figures: dict[str, float] | None = None


def sharpe_scoring(job: Job) -> Scoring:
    risk_free = job.study.execution.risk_free
    return Scoring("sharpe", job.sessions_per_year, risk_free if isinstance(risk_free, float) else job.rates)


def job_scoring(job: Job) -> Scoring:
    selection, risk_free = job.study.selection, sharpe_scoring(job).risk_free
    limits = selection.min_fills, selection.max_drawdown, selection.min_trades
    return Scoring(job.objective, job.sessions_per_year, risk_free, *limits)


def pbo_periods(group: SelectionGroup) -> list[Span]:
    """All its training sessions in equal periods, for the probability of overfitting."""
    start, end = group.training
    edges = [start + round(block * (end - start) / BLOCKS) for block in range(BLOCKS + 1)]
    return list(pairwise(edges)) if len(set(edges)) > BLOCKS else []


def look_ahead_reruns(job: Job, checks: int = 1) -> int:
    """The calls of the strategy in each of an instrument's checks, unless tracing makes them needless."""
    return max(_FEWEST_RERUNS, _RERUNS // len(job.members) // checks)


def _tiles_within(tiles: Sequence[Packed], cells: slice) -> Iterator[Tile]:
    first = 0
    for tile in tiles:
        if first < cells.stop and cells.start < first + len(tile):
            yield tile[max(cells.start - first, 0) : cells.stop - first]
        first += len(tile)


class Sweep:
    """For splits that each train on one unbroken window of the whole group. It sees no bar after the last.

    `load` may put other bars or other targets in place of a member's own: a noise path's, or a model's.
    """

    portfolio_bytes = _TARGETS_BYTES + BOOK_BYTES  # About the most that sweeping a portfolio takes

    def __init__(
        self, job: Job, group: SelectionGroup, load: Loader = LoadedInstrument, scoring: Scoring | None = None
    ) -> None:
        self.job, self.group, self.splits, self.end = job, group, group.splits, group.training[1]
        self.load, self.scoring = load, scoring or job_scoring(job)
        self.members = [job.members[symbol] for symbol in group.symbols]
        if group.is_portfolio:
            self.members = [member for member in self.members if member.live[: self.end].any()]
        self._kept: dict[tuple, Floats] = {}  # A small grid's returns, which confirming its choices will want
        self._traced_cells = 0  # Of the latest cells scored

    @classmethod
    def peak_bytes(cls, job: Job) -> int:
        """Beyond its scores."""
        return cls.portfolio_bytes * job.splitter.is_portfolio

    def score(self, cells: Cells, periods: Sequence[Span] = ()) -> Scores:
        """A strategy that is fitted anew on each split needs a pass for each, and gives no moments."""
        if not self.job.strategy.is_fitted:
            return self._score(cells, periods)
        found, traced = [], len(cells)
        for split in self.splits:
            sweep = Sweep(self.job, self.group.trained_on(split), self._reload, self.scoring)
            found.append(sweep._score(cells, ()))
            traced = min(traced, sweep._traced_cells)
        self._traced_cells = traced
        return Scores(
            np.vstack([s.scores for s in found]), np.vstack([s.eligible for s in found]), found[0].moments
        )

    def returns(self, cells: Cells, training: Span) -> Floats:
        """Returns by [cell, session of the calendar], whose bits depend on no other cell."""
        if self.group.is_portfolio:
            return np.vstack([run_shared(self.plan, book).returns for _, book in self.books(cells, training)])
        if self._kept and all(tuple(cell.items()) in self._kept for cell in cells):
            return np.array([self._kept[tuple(cell.items())] for cell in cells])
        returns, alone = np.zeros((len(cells), self.end)), self._alone
        tiles = alone.candidate_tiles(cells, training, exact=True)
        for first, batch, _ in alone.candidates.batches(
            tiles, self.job.account_params(cells), np.zeros(0, np.int64)
        ):
            returns[first : first + len(batch), alone.member.origin :] = batch
        return returns

    def confirm(self, chosen: Sequence[Parameters | None], swept: Sequence[float] = ()) -> list[Pick]:
        """Score each split's chosen cell again by itself, and check it for look-ahead.

        A sweep's last bits depend on its other splits. These scores do not, so they never change as bars arrive.
        If the grid was `swept` from the strategy's trace and gave the same scores, the strategy does what its
        trace says. A trace cannot look ahead, so no check is then needed.
        """
        picks, fitted = [Pick()] * len(chosen), self.job.strategy.is_fitted
        trading = [index for index, parameters in enumerate(chosen) if parameters is not None]
        follows_trace = bool(swept) and self._traced_cells == len(self.job.grid)
        reruns = look_ahead_reruns(self.job, len(chosen) if fitted else 1)
        for together in [[index] for index in trading] if fitted else [trading] if trading else []:
            keys = {index: tuple((chosen[index] or {}).items()) for index in together}
            rows = {key: row for row, key in enumerate(dict.fromkeys(keys.values()))}
            cells, training = Cells.of([dict(key) for key in rows]), self.splits[together[0]].training
            row_of = {index: rows[key] for index, key in keys.items()}
            found = self._training_returns(cells, row_of)
            trades = self._training_trades(cells, row_of) if self.scoring.scores_trades else None
            series, scoring = [found[index][0] for index in together], self.scoring
            if len(scoring.dated_rates):
                # A fit may take the start of the training for itself, and leave only the rest to be scored.
                scored = [
                    sessions_in(self.splits[index].train)[-len(found[index][0]) :] for index in together
                ]
                scoring = scoring.at(np.concatenate(scored))
            scores = score_series(scoring, series, trades).tolist()
            for index, score in zip(together, scores, strict=True):
                returns, figures = found[index]
                figures = figures and figures | {"objective": score}
                picks[index] = Pick(chosen[index], score, total_return(returns), figures)
                follows_trace = follows_trace and math.isclose(
                    score, swept[index], rel_tol=1e-9, abs_tol=1e-12
                )
            for instrument in () if follows_trace else self.instruments():
                if instrument.can_trade(training):
                    instrument.check_causality(cells, training, reruns)
        return picks

    def instruments(self) -> Iterator[LoadedInstrument]:
        """One at a time, so that a portfolio never holds all its bars."""
        if not self.group.is_portfolio:
            return iter([self._alone])
        return (self.load(self.job, member, self.end) for member in self.members)

    @cached_property
    def plan(self) -> AccountPlan:
        """Of a portfolio's shared account."""
        live = np.array([member.live[: self.end] for member in self.members], bool).reshape(-1, self.end)
        return self.job.account_plan([member.symbol for member in self.members], live)

    def books(self, cells: Cells, training: Span, most: int = 0) -> Iterator[tuple[slice, OrderBook]]:
        """A portfolio's orders, for runs of at `most` so many cells.

        Orders take far more room than packed targets. So where the markets fit in memory, the targets of many runs
        are computed at once and kept. Otherwise each run loads the instruments again, one at a time.
        """
        bars = [max(self.job.panel.bars_before([member.symbol], self.end), 1) for member in self.members]
        most = most or max(RETURNS_BYTES // (8 * self.end), 1)
        together = int((_TARGETS_BYTES / sum(bars) - _MARKET_BYTES_A_BAR) * 4)  # At two bits a bar and cell
        keeps = together >= _CELLS_IN_CACHE and len(cells) > _CELLS_IN_CACHE // 4
        step = together if keeps else len(cells)
        for first in range(0, len(cells), step):
            batch = slice(first, min(first + step, len(cells)))
            kept = self._packed_targets(cells, batch, training) if keeps else {}
            orders_of = partial(self._orders_of, cells, batch, training, kept)
            for run, book in books_of_cells(
                orders_of, bars, batch.stop - first, min(most, _CELLS_IN_CACHE) if kept else most
            ):
                yield slice(first + run.start, first + run.stop), book
                del book  # Before the next is made.
            kept.clear()

    def _packed_targets(
        self, cells: Cells, batch: slice, training: Span
    ) -> dict[int, tuple[Market, list[Packed]]]:
        """By place among the members, for those whose targets are packed, while there is room."""
        kept, room = {}, _TARGETS_BYTES
        for place, instrument in enumerate(self.instruments()):
            tiles = takewhile(
                lambda tile: isinstance(tile, Packed),
                self._portfolio_tiles(instrument, cells, batch, training),
            )
            copies = [cast(Packed, deepcopy(tile)) for tile in tiles]
            if sum(map(len, copies)) == batch.stop - batch.start:
                kept[place] = instrument.market, copies
                room -= sum(tile.bits.nbytes for tile in copies) + _MARKET_BYTES_A_BAR * len(
                    instrument.instrument
                )
            if room < 0 or (place > 1 and not kept):
                break
        return kept

    def _orders_of(
        self,
        cells: Cells,
        batch: slice,
        training: Span,
        kept: dict[int, tuple[Market, list[Packed]]],
        place: int,
        run: slice,
    ) -> InstrumentOrders:
        """Of one member, for a run that counts from the start of the batch."""
        member, rows = self.members[place], slice(batch.start + run.start, batch.start + run.stop)
        if place in kept:
            market, tiles = kept[place][0], _tiles_within(kept[place][1], run)
        else:
            instrument = self.load(self.job, member, self.end)
            market, tiles = instrument.market, self._portfolio_tiles(instrument, cells, rows, training)
        params = self.job.account_params(cells.take(rows))
        return instrument_orders(market, tiles, params, member.may_hold, self.plan.resizes)

    def _portfolio_tiles(
        self, instrument: LoadedInstrument, cells: Cells, rows: slice, training: Span
    ) -> Iterator[Tile]:
        if instrument.can_trade(training):
            return instrument.candidate_tiles(cells.take(rows), training)
        return repeat(one_cell(instrument.market, instrument.idle()), rows.stop - rows.start)

    @cached_property
    def _alone(self) -> LoadedInstrument:
        return self.load(self.job, self.members[0], self.end)

    def _reload(self, job: Job, member: Member, end: int) -> LoadedInstrument:
        if self.group.is_portfolio:
            return self.load(job, member, end)
        return self._alone if end == self.end else LoadedInstrument(job, member, end, self._alone.whole)

    def _training_returns(
        self, cells: Cells, rows: dict[int, int]
    ) -> dict[int, tuple[Floats, dict[str, float] | None]]:
        """The exact returns that some splits are scored on, and any `Pick.figures`. `rows` has each one's cell."""
        returns = self.returns(cells, self.splits[min(rows)].training)
        return {
            index: (returns[row, slice(*self.splits[index].training)], None) for index, row in rows.items()
        }

    def _training_trades(self, cells: Cells, rows: dict[int, int]) -> list[Floats]:
        """The returns of the trades that some splits are scored on, in the order of `rows`."""
        training, found = self.splits[min(rows)].training, {}

        def keep(first: int, trips: RoundTrips, splits: Sequence[int]) -> None:
            for index in splits:
                if 0 <= rows[index] - first < trips.sums.shape[2]:
                    found[index] = trips.returns(index, rows[index] - first)

        if self.group.is_portfolio:
            for some, book in self.books(cells, training):
                for members, splits in self._accounts(list(rows)):
                    done = run_shared(self.plan, book, members=members, with_parts=True)
                    keep(some.start, RoundTrips.shared(self._windows, book, done, True), splits)
        else:
            alone, params = self._alone, self.job.account_params(cells)
            tiles, no_edges = alone.candidate_tiles(cells, training, exact=True), np.zeros(0, np.int64)
            for first, returns, _, turns in alone.candidates.batches_with_turns(tiles, params, no_edges):
                keep(first, RoundTrips.alone(self._windows, alone.market, turns, returns, True), list(rows))
        return [found[index] for index in rows]

    def _accounts(self, splits: list[int]) -> list[tuple[Ints | None, list[int]]]:
        """The members of each shared account that some of these splits train on, None being all, and those splits."""
        return [(None, splits)]

    @cached_property
    def _windows(self) -> list[Window]:
        """Each split's training, in the sessions that its account counts."""
        origin = 0 if self.group.is_portfolio else self.members[0].origin
        return [tuple((start - origin, end - origin) for start, end in split.train) for split in self.splits]

    def _score(self, cells: Cells, periods: Sequence[Span]) -> Scores:
        windows = [split.train[0] for split in self.splits]
        if self.group.is_portfolio:
            sheet = Scoresheet(self.scoring, windows, len(cells), periods)
            for some, book in self.books(cells, windows[0]):
                sheet.add_book(some.start, self.plan, book)
                del book  # Before the next is made.
        else:
            sheet = self._score_alone(cells, windows, periods)
        return Scores(sheet.scores, sheet.eligible, sheet.moments)

    def _score_alone(self, cells: Cells, windows: Sequence[Span], periods: Sequence[Span]) -> Scoresheet:
        job, alone, origin = self.job, self._alone, self.members[0].origin
        own, own_periods = (
            [(start - origin, end - origin) for start, end in kind] for kind in (windows, periods)
        )
        sheet = Scoresheet(self.scoring.at(slice(origin, None)), own, len(cells), own_periods)
        evaluator = alone.evaluator(windows[0])
        order, traced_before = alone.best_order(cells, windows[0]), evaluator.traced_cells
        cells = cells if order is None else cells.take(order)
        kept, account_params = None, job.account_params(cells)
        if not (
            len(cells) > _MOST_KEPT
            or alone.candidates.may_look_up(account_params)
            or job.study.search.is_sampled
            or job.strategy.is_fitted
        ):
            kept = np.zeros((len(cells), self.end))
        tiles = alone.candidate_tiles(cells, windows[0])
        sheet.sweep(alone.candidates, tiles, account_params, None if kept is None else kept[:, origin:])
        self._traced_cells = evaluator.traced_cells - traced_before
        if kept is not None:
            self._kept = {tuple(cell.items()): row for cell, row in zip(cells, kept, strict=True)}
        for array in () if order is None else (sheet.scores, sheet.eligible, sheet.moments):
            array[..., order] = array.copy()
        return sheet
