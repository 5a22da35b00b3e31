"""Scoring a subject's cells on windows of the calendar."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats
from wfo_dist.data.instrument import Instrument
from wfo_dist.engine.job import Job, Member
from wfo_dist.engine.rig import Rig
from wfo_dist.engine.subjects import Subject
from wfo_dist.simulation.candidates import FEWEST_LOOKED_UP
from wfo_dist.simulation.portfolio import Portfolio
from wfo_dist.simulation.scoresheet import Scoresheet
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Cells, Parameters

PORTFOLIO_BYTES = 2**26


@dataclass(frozen=True, eq=False)
class Scores:
    """By [window, cell]; NaN is undefined. `moments[:, block, cell]` sum excess returns and their squares."""

    scores: Floats
    eligible: Bools
    moments: Array


class Scorer:
    """Sees a subject's bars before session `end`. `bars` may replace each member's, as for a noise path."""

    def __init__(
        self, job: Job, subject: Subject, end: int, bars: Callable[[Member], Instrument] | None = None
    ) -> None:
        self.job, self.subject, self.end, self._bars = job, subject, end, bars
        self._kept: dict[tuple[Any, ...], Floats] = {}  # A small grid's returns, which its choices will want
        self._traced_cells = 0  # Of the latest cells scored
        self.members = [job.members[symbol] for symbol in subject.symbols]
        if subject.is_portfolio:
            self.members = [member for member in self.members if member.live[:end].any()]

    def score(self, cells: Cells, spans: Sequence[Span], blocks: Sequence[Span] = ()) -> Scores:
        """One pass over the bars scores every window, unless the strategy is fitted anew on each."""
        if not self.job.strategy.is_fitted:
            sheet = self._score(cells, spans, blocks)
            return Scores(sheet.scores, sheet.eligible, sheet.moments)
        bars = self._bars if self.subject.is_portfolio else lambda _: self._rig.whole
        sheets, traced = [], len(cells)
        for span in spans:
            scorer = self if span[1] == self.end else Scorer(self.job, self.subject, span[1], bars)
            sheets.append(scorer._score(cells, [span], ()))
            traced = min(traced, scorer._traced_cells)
        self._traced_cells = traced
        scores, eligible = np.vstack([s.scores for s in sheets]), np.vstack([s.eligible for s in sheets])
        return Scores(scores, eligible, sheets[0].moments)

    def returns(self, cells: Cells, training: Span) -> Floats:
        """Returns by [cell, session of the calendar], whose bits depend on no other cell."""
        if self.subject.is_portfolio:
            return self._portfolio(cells, training, np.zeros(0, np.int64), exact=True).returns
        if self._kept and all(tuple(cell.items()) in self._kept for cell in cells):
            return np.array([self._kept[tuple(cell.items())] for cell in cells])
        returns = np.zeros((len(cells), self.end))
        tiles = self._rig.candidate_tiles(cells, training, exact=True)
        for first, batch, _ in self._rig.candidates.batches(
            tiles, self.job.rules(cells), np.zeros(0, np.int64)
        ):
            returns[first : first + len(batch), self._rig.member.origin :] = batch
        return returns

    def training_returns(
        self, cells: Cells, rows: dict[int, int], spans: Sequence[Span]
    ) -> dict[int, Floats]:
        """The exact returns on which some windows are scored. `rows` has each one's row of `cells`."""
        returns = self.returns(cells, spans[min(rows)])
        return {index: returns[row, slice(*spans[index])] for index, row in rows.items()}

    def has_traced_grid(self) -> bool:
        """Whether the scores of the whole grid came from the strategy's trace."""
        return self._traced_cells == len(self.job.grid)

    def review(self, chosen: Sequence[Parameters | None]) -> Any:
        """Anything more that a scheme keeps about its choices, in JSON's types."""

    def rigs(self) -> Iterator[Rig]:
        """One at a time, so that a portfolio never holds all its bars."""
        if not self.subject.is_portfolio:
            return iter([self._rig])
        return map(self._load, self.members)

    def _load(self, member: Member) -> Rig:
        return Rig(self.job, member, self.end, self._bars(member) if self._bars else None)

    @cached_property
    def _rig(self) -> Rig:
        return self._load(self.members[0])

    @cached_property
    def weights(self) -> Floats:
        return self.job.weights(
            np.array([member.live[: self.end] for member in self.members]).reshape(-1, self.end)
        )

    def _score(self, cells: Cells, spans: Sequence[Span], blocks: Sequence[Span]) -> Scoresheet:
        job = self.job
        if self.subject.is_portfolio:
            sheet = Scoresheet(job.scoring, spans, len(cells), blocks)
            for share in shares(len(cells), self.end):
                total = self._portfolio(cells.take(share), spans[0], sheet.windows.edges)
                sheet.add_returns(share.start, total.returns, total.tallies)
            return sheet
        origin = self._rig.member.origin
        own, own_blocks = (
            [(start - origin, end - origin) for start, end in kind] for kind in (spans, blocks)
        )
        sheet = Scoresheet(job.scoring, own, len(cells), own_blocks)
        evaluator = self._rig.evaluator(spans[0])
        order, traced_before = evaluator.best_order(job.strategy_cells(cells)), evaluator.traced_cells
        cells = cells if order is None else cells.take(order)
        kept = None
        if len(cells) < FEWEST_LOOKED_UP and not (job.study.search.is_sampled or job.strategy.is_fitted):
            kept = np.zeros((len(cells), self.end))
        tiles = self._rig.candidate_tiles(cells, spans[0])
        sheet.sweep(self._rig.candidates, tiles, job.rules(cells), None if kept is None else kept[:, origin:])
        self._traced_cells = evaluator.traced_cells - traced_before
        if kept is not None:
            self._kept = {tuple(cell.items()): row for cell, row in zip(cells, kept, strict=True)}
        for array in () if order is None else (sheet.scores, sheet.eligible, sheet.moments):
            array[..., order] = array.copy()
        return sheet

    def _portfolio(self, cells: Cells, training: Span, edges: Array, exact: bool = False) -> Portfolio:
        total, rules = Portfolio(len(cells), self.end, edges), self.job.rules(cells)
        for rig, weights in zip(self.rigs(), self.weights, strict=True):
            if self.job.strategy.is_fitted and not weights[slice(*training)].any():
                continue
            tiles = rig.candidate_tiles(cells, training, exact)
            total.add(rig.candidates, tiles, rules, rig.member.origin, weights)
        return total


def shares(cells: int, returns: int) -> list[slice]:
    """Equal runs of cells that fit in memory, with that many returns each."""
    size = -(-cells // -(-cells * returns * 8 // PORTFOLIO_BYTES))
    return [slice(first, first + size) for first in range(0, cells, size)]
