"""One instrument, loaded and ready to be traded."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.bits import Tile, as_numbers
from wfo_dist.data.instrument import Instrument
from wfo_dist.engine.job import Job, Member
from wfo_dist.engine.leaving import delisted_on, with_final_bar, without_last_order
from wfo_dist.simulation.candidates import Candidates
from wfo_dist.simulation.market import Market, build_market, without_roll_gaps
from wfo_dist.simulation.windows import Span
from wfo_dist.strategies import Evaluator, check_causality
from wfo_dist.study.cells import Cells


class Rig:
    """Bars on or after session `end` are cut away, so nothing computed here can have seen them.

    `instrument` replaces the member's own bars, on the same sessions: a noise path, say.
    A member delisted after its last bar gets a final bar, which its accounts have and its strategy does not see.
    """

    def __init__(self, job: Job, member: Member, end: int, instrument: Instrument | None = None) -> None:
        self.job, self.member, self.end = job, member, end
        self.whole = instrument or member.entry.load(job.store)
        self._delisting_return = delisting_return(job, member, end)
        last = job.calendar[end - 1]
        if (left := delisted_on(member.entry)) is not None:
            last = min(last, left)
        bars = int(np.searchsorted(self.whole.session, last, "right"))
        self.instrument = self.whole if bars == len(self.whole) else self.whole.take(slice(bars))
        self.seen = without_roll_gaps(self.instrument)
        self.has_final_bar = False
        self._fitted: Evaluator | None = None  # For the latest training window
        if self._delisting_return is not None and self.instrument.session[-1] < last:
            due = job.calendar[np.searchsorted(job.calendar, last)]
            self.instrument = with_final_bar(self.instrument, due, self._delisting_return)
            self.has_final_bar = True

    @cached_property
    def market(self) -> Market:
        job = self.job
        market = build_market(
            self.instrument,
            job.calendar[self.member.origin : self.end],
            job.study.execution,
            job.scoring.sessions_per_year,
            futures=bool(job.study.data.adjustment or job.study.data.roll_column),
            delisting_return=None if self.has_final_bar else self._delisting_return,
            with_atr=job.uses_rule("atr_stop"),
            with_stops=any(map(job.uses_rule, ("stop_loss", "take_profit", "trailing_stop", "atr_stop"))),
        )
        if self.has_final_bar and market.exposure.size:  # Becoming untradable would be an order too.
            return market._replace(exposure=without_last_order(market.exposure))
        return market

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.market)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.job.strategy, self.seen, training=slice(0))

    def bar(self, session: int) -> int:
        """The first bar on or after a session."""
        return int(np.searchsorted(self.instrument.session, self.job.days[session]))

    def bars(self, span: Span) -> slice:
        """Of those that the strategy sees."""
        return slice(*(min(self.bar(session), len(self.seen)) for session in span))

    def evaluator(self, training: Span) -> Evaluator:
        """`training` matters only to a strategy with a fitted step."""
        if not self.job.strategy.is_fitted:
            return self._evaluator
        bars = self.bars(training)
        if self._fitted is None or self._fitted.training != bars:
            self._fitted = Evaluator(self.job.strategy, self.seen, training=bars, memo=self._evaluator.memo)
        return self._fitted

    def tiles(self, cells: Cells, training: Span) -> Iterator[Array]:
        """As the evaluator's, for the bars of the accounts."""
        tiles = self.evaluator(training).tiles(self.job.strategy_cells(cells))
        if self.has_final_bar:
            return (without_last_order(np.concatenate([tile, tile[..., -1:]], axis=-1)) for tile in tiles)
        return tiles

    def candidate_tiles(self, cells: Cells, training: Span, exact: bool = False) -> Iterator[Tile]:
        """Packed where they can be; or, if `exact`, as numbers, whose returns are never looked up."""
        if exact:
            return map(as_numbers, self.tiles(cells, training))
        if self.has_final_bar or self.market.exposure.size:  # These change the targets bar by bar.
            return self.tiles(cells, training)
        return self.evaluator(training).packed_tiles(self.job.strategy_cells(cells))

    def check_causality(self, cells: Cells, training: Span, reruns: int = 1024) -> None:
        job = self.job
        own = job.strategy_cells(cells)
        check_causality(
            job.strategy,
            self.seen,
            own,
            seed=job.study.search.seed,
            training=self.bars(training),
            reruns=reruns,
            memo=self._evaluator.memo,
        )


def delisting_return(job: Job, member: Member, end: int) -> float | None:
    """The member's delisting return, if it has left before session `end`."""
    left = delisted_on(member.entry)
    return member.entry.delisting_return if left is not None and left <= job.calendar[end - 1] else None
