"""One instrument, loaded and ready to be traded."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Span
from wfo_dist.bits import Tile, as_numbers
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError
from wfo_dist.job import Job
from wfo_dist.order_rows import SLOTS, OrderTile
from wfo_dist.simulation.candidates import Candidates
from wfo_dist.simulation.fills import CARRY
from wfo_dist.simulation.market import Market, build_market, without_roll_gaps
from wfo_dist.simulation.record import COST, REASON, Record
from wfo_dist.simulation.resting import on_market
from wfo_dist.strategies import Evaluator, check_causality
from wfo_dist.study.cells import Cells
from wfo_dist.study.execution import ATR_EXITS, PRICE_EXITS
from wfo_dist.validation.presence import Member


class LoadedInstrument:
    """Bars on or after session `end` are cut away, so nothing computed here can have seen them.

    `instrument` replaces the member's own bars, on the same sessions: a noise path, say.
    `targets` replaces the strategy: it gives some cells' targets by [cell, leg, bar] for that many bars.
    A member delisted after its last bar gets a final bar, which its accounts have and its strategy does not see.
    """

    def __init__(
        self,
        job: Job,
        member: Member,
        end: int,
        instrument: Instrument | None = None,
        targets: Callable[[Cells, int], Array] | None = None,
    ) -> None:
        self.job, self.member, self.end, self._targets = job, member, end, targets
        self.whole = instrument or member.entry.load(job.store)
        self._delisting_return = job.panel.delisting_return(member, end)
        self.instrument, last = job.panel.cut(member, end, self.whole), job.panel.last_day(member, end)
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
        return build_market(
            self.instrument,
            job.calendar[self.member.origin : self.end],
            job.study.execution,
            job.sessions_per_year,
            rates=job.rates,
            origin=self.member.origin,
            final_bar=self.has_final_bar,
            futures=bool(job.study.data.adjustment or job.study.data.roll_column),
            delisting_return=None if self.has_final_bar else self._delisting_return,
            with_atr=any(map(job.uses_rule, ATR_EXITS)),
            with_stops=any(map(job.uses_rule, PRICE_EXITS)),
            with_orders=job.gives_orders,
        )

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.market)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.job.strategy, self.seen, training=slice(0))

    def bar(self, session: int) -> int:
        """The first bar on or after a session."""
        return int(np.searchsorted(self.instrument.session, self.job.panel.days[session]))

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

    def can_trade(self, training: Span) -> bool:
        """A strategy with a fitted step cannot trade an instrument that was never live in the training window."""
        return not self.job.strategy.is_fitted or bool(self.member.live[slice(*training)].any())

    def best_order(self, cells: Cells, training: Span) -> Array | None:
        """An order of the cells in which they share more indicators, if there is one."""
        return None if self._targets else self.evaluator(training).best_order(self.job.strategy_cells(cells))

    def tiles(self, cells: Cells, training: Span) -> Iterator[Array]:
        """As the evaluator's, for the bars of the accounts."""
        if self._targets:
            tiles = iter([self._targets(cells, len(self.seen))])
        else:
            tiles = map(self._as_expected, self.evaluator(training).tiles(self.job.strategy_cells(cells)))
        if self.has_final_bar and self.job.gives_orders:
            return (np.concatenate([tile, tile[..., -1:] * np.nan], axis=-1) for tile in tiles)
        if self.has_final_bar:
            return (without_last_order(np.concatenate([tile, tile[..., -1:]], axis=-1)) for tile in tiles)
        return tiles

    def candidate_tiles(self, cells: Cells, training: Span, exact: bool = False) -> Iterator[Tile]:
        """Packed where they can be; or, if `exact`, as numbers, whose returns are never looked up."""
        if self.job.gives_orders:
            tiles = self.evaluator(training).packed_tiles(self.job.strategy_cells(cells))
            return (on_market(self.market, self._as_expected(tile)) for tile in tiles)
        if exact:
            return map(as_numbers, self.tiles(cells, training))
        if self._targets or self.has_final_bar:  # These are set bar by bar.
            return self.tiles(cells, training)
        return map(self._as_expected, self.evaluator(training).packed_tiles(self.job.strategy_cells(cells)))

    def idle(self) -> Array:
        """The targets or orders of a cell that never trades."""
        legs, bars = self.market.close.shape
        return np.full((SLOTS, bars), np.nan) if self.job.gives_orders else np.zeros((legs, bars))

    def _as_expected(self, tile: Any) -> Any:
        has_orders = isinstance(tile, OrderTile) or (isinstance(tile, np.ndarray) and tile.shape[1] == SLOTS)
        if has_orders != self.job.gives_orders:
            raise StrategyError(
                f"{self.job.strategy.name} returns Orders for some parameters or instruments, and targets for "
                "others. Return one kind."
            )
        return tile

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


def with_final_bar(instrument: Instrument, session: np.datetime64, delisting_return: float) -> Instrument:
    """One more bar, on which the only price is the delisted one."""
    price = instrument.columns["close"][-1] * (1 + delisting_return)
    final = dict.fromkeys(("open", "high", "low", "close"), price)
    return replace(
        instrument,
        time=np.append(instrument.time, instrument.time[-1] + (session - instrument.session[-1])),
        session=np.append(instrument.session, session),
        columns={
            name: np.append(values, final.get(name, 0.0)) for name, values in instrument.columns.items()
        },
        fill_open=np.append(instrument.fill_open, price),
    )


def without_last_order(by_bar: Array) -> Array:
    """A copy in which the last two bars repeat the one before, so that nothing is ordered for the final bar."""
    held = by_bar.copy()
    held[..., -2:] = by_bar[..., -3:-2] if by_bar.shape[-1] > 2 else 0
    return held


def carried_to_last_close(record: Record, closes: Array) -> Record:
    """Put the final bar's move in the carry row, so that the fills add up at the last close that the data has."""
    last, final = closes[-2:]
    fills, cost = record.fills, record.position[0] * (last - final)
    if len(fills) and fills[-1, REASON] == CARRY:
        fills, cost = fills[:-1], cost + fills[-1, COST]
    carry = [len(closes) - 1, 0, 0.0, last, cost, CARRY, record.position[0]]
    return replace(record, fills=np.vstack([fills, carry]))
