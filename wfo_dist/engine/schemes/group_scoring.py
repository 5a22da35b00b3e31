"""Scoring cells on the portfolio of all groups but one. Each instrument is simulated once, for every fold."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, cast

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.engine.job import Job
from wfo_dist.engine.schemes.group_layout import GroupLayout
from wfo_dist.engine.schemes.pooling import wide_shares
from wfo_dist.engine.scoring import Scorer, Scores
from wfo_dist.jit import lean_kernel
from wfo_dist.simulation.portfolio import Portfolio
from wfo_dist.simulation.scoresheet import Scoresheet, score_series
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Cells, Parameters

_BATCH_CELLS = 24


class GroupScorer(Scorer):
    """The subject is every instrument, and the windows are those of its folds."""

    def score(self, cells: Cells, spans: Sequence[Span], blocks: Sequence[Span] = ()) -> Scores:
        count = self._layout.count
        whole, *sheets = (
            Scoresheet(self.job.scoring, spans[::count], len(cells), blocks) for _ in range(count + 1)
        )
        weights = [self._weight(self._live.sum(axis=0)), *map(self._weight_of_others, range(count))]
        for share in wide_shares(len(cells), self.end * count):
            groups = self._simulate(cells.take(share), whole.windows.edges)
            for first, portfolios in _portfolios(groups, weights):
                for sheet, (returns, tallies) in zip((whole, *sheets), portfolios, strict=True):
                    sheet.add_returns(share.start + first, returns, tallies)
            del groups  # Before the next share's are made.
        scores, eligible = (
            np.stack([getattr(sheet, name) for sheet in sheets], axis=1).reshape(len(spans), -1)
            for name in ("scores", "eligible")
        )
        return Scores(scores, eligible, whole.moments)

    def training_returns(
        self, cells: Cells, rows: dict[int, int], spans: Sequence[Span]
    ) -> dict[int, Floats]:
        windows = {}
        for index, others, own in self._both_sides(cells, rows):
            windows[index] = others
            self._reviews[index] = figures(self.job, others) | {
                "held_out_volatility": _volatility(self.job, own)
            }
        return windows

    def review(self, chosen: Sequence[Parameters | None]) -> list[dict[str, float] | None]:
        """Each fold's figures in training, and its held-out group's volatility there before any scaling.

        They were noted when the choices were confirmed.
        """
        return [
            None if parameters is None else self._reviews[index] for index, parameters in enumerate(chosen)
        ]

    @cached_property
    def _reviews(self) -> dict[int, dict[str, float]]:
        return {}

    @cached_property
    def _layout(self) -> GroupLayout:
        return cast(GroupLayout, self.job.layout)

    @cached_property
    def _live(self) -> Ints:
        """Live instruments by [group, session]."""
        live = np.zeros((self._layout.count, self.end), np.int64)
        for member in self.members:
            live[self._layout.group_of[member.symbol]] += member.live[: self.end]
        return live

    def _weight(self, live: Ints) -> Floats:
        return (live > 0) / (1 if self.job.study.execution.combine == "sum" else np.maximum(live, 1))

    def _weight_of_others(self, group: int) -> Floats:
        return self._weight(self._live.sum(axis=0) - self._live[group])

    def _simulate(self, cells: Cells, edges: Ints, exact: bool = False) -> list[Portfolio]:
        """The sum of each group's accounts. A group is finished while it is in the CPU's cache."""
        groups = [Portfolio(len(cells), self.end, edges) for _ in range(self._layout.count)]
        rules, group_of = self.job.rules(cells), self._layout.group_of
        for member in sorted(self.members, key=lambda member: group_of[member.symbol]):
            rig = self._load(member)
            groups[group_of[member.symbol]].add(
                rig.candidates,
                rig.candidate_tiles(cells, (0, 0), exact),
                rules,
                member.origin,
                member.live[: self.end].astype(float),
            )
        return groups

    def _both_sides(self, cells: Cells, rows: dict[int, int]) -> Iterator[tuple[int, Floats, Floats]]:
        """For each fold and its row of `cells`, the other groups' and its own group's returns in training."""
        for share in wide_shares(len(cells), self.end * (self._layout.count + 1)):
            groups = self._simulate(cells.take(share), np.zeros(0, np.int64), exact=True)
            total = reduce(np.add, (group.returns for group in groups))
            for index, row in rows.items():
                if share.start <= row < share.stop:
                    fold = self.subject.folds[index]
                    group, window = fold.number % self._layout.count, slice(*fold.training)
                    own = groups[group].returns[row - share.start]
                    others = (total[row - share.start] - own) * self._weight_of_others(group)
                    yield index, others[window], (own * self._weight(self._live[group]))[window]


def _portfolios(
    groups: list[Portfolio], weights: list[Floats]
) -> Iterator[tuple[int, Iterator[tuple[Floats, Floats]]]]:
    """For each batch of cells, the returns and tallies of all groups together, then of all but each in turn."""
    cells, sessions = groups[0].returns.shape
    total, out = np.empty((2, min(cells, _BATCH_CELLS), sessions))

    def each(rows: slice) -> Iterator[tuple[Floats, Floats]]:
        own = [group.returns[rows] for group in groups]
        summed, into = total[: len(own[0])], out[: len(own[0])]
        np.add(own[0], own[1], out=summed)
        for returns in own[2:]:
            summed += returns
        tallies = reduce(np.add, (group.tallies[rows] for group in groups))
        yield np.multiply(summed, weights[0], out=into), tallies
        for group, returns, weight in zip(groups, own, weights[1:], strict=True):
            _weigh_others(summed, returns, weight, into)
            yield into, tallies - group.tallies[rows]

    return ((first, each(slice(first, first + _BATCH_CELLS))) for first in range(0, cells, _BATCH_CELLS))


@lean_kernel
def _weigh_others(total: Floats, own: Floats, weights: Floats, others: Floats) -> None:
    for cell in range(len(total)):
        for session in range(len(weights)):
            others[cell, session] = (total[cell, session] - own[cell, session]) * weights[session]


def figures(job: Job, returns: Floats) -> dict[str, Any]:
    """The regressed return is the yearly growth of a straight line fitted to log equity."""
    equity = np.cumprod(np.append(1.0, 1 + np.maximum(returns, -1)))
    slope = np.nan
    if len(returns) > 1 and equity[-1] > 0:
        centred = np.arange(len(returns)) - (len(returns) - 1) / 2
        slope = np.sum(centred * np.log(equity[1:])) / np.sum(centred**2)
    return {
        "objective": float(score_series(job.scoring, [returns])[0]),
        "regressed_annual_return": float(np.expm1(slope * job.scoring.sessions_per_year)),
        "max_drawdown": float(np.max(1 - equity / np.maximum.accumulate(equity))),
        "volatility": _volatility(job, returns),
    }


def _volatility(job: Job, returns: Floats) -> float:
    return float(returns.std(ddof=1) * job.scoring.sessions_per_year**0.5) if len(returns) > 1 else np.nan
