"""Scoring cells on the portfolio of all groups but one. Each instrument is simulated once, for every fold."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.engine.job import Job
from wfo_dist.engine.schemes.group_layout import GroupLayout
from wfo_dist.engine.scoring import Scorer, Scores, shares, without_shortcut
from wfo_dist.simulation.portfolio import Portfolio
from wfo_dist.simulation.scoresheet import Scoresheet, score_series
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Cells, Parameters


class GroupScorer(Scorer):
    """The subject is every instrument, and the windows are those of its folds."""

    def score(self, cells: Cells, spans: Sequence[Span], blocks: Sequence[Span] = ()) -> Scores:
        count = self._layout.count
        whole, *sheets = (
            Scoresheet(self.job.scoring, spans[::count], len(cells), blocks) for _ in range(count + 1)
        )
        for share in shares(len(cells), self.end * (count + 2)):
            groups, total = self._simulate(cells.take(share), whole.windows.edges)
            whole.add_returns(
                share.start, total.returns * self._weight(self._live.sum(axis=0)), total.tallies
            )
            for group, (own, sheet) in enumerate(zip(groups, sheets, strict=True)):
                others = (total.returns - own.returns) * self._weight_of_others(group)
                sheet.add_returns(share.start, others, total.tallies - own.tallies)
        scores, eligible = (
            np.stack([getattr(sheet, name) for sheet in sheets], axis=1).reshape(len(spans), -1)
            for name in ("scores", "eligible")
        )
        return Scores(scores, eligible, whole.moments)

    def training_returns(
        self, cells: Cells, rows: dict[int, int], spans: Sequence[Span]
    ) -> dict[int, Floats]:
        return {index: others for index, others, _ in self._both_sides(cells, rows)}

    def review(self, chosen: Sequence[Parameters | None]) -> list[dict[str, float] | None]:
        """Each fold's figures in training, and its held-out group's volatility there before any scaling."""
        trading = {index: parameters for index, parameters in enumerate(chosen) if parameters is not None}
        found: dict[int, dict[str, float]] = {}
        if trading:
            rows = {index: row for row, index in enumerate(trading)}
            for index, others, own in self._both_sides(Cells.of(list(trading.values())), rows):
                found[index] = figures(self.job, others) | {"held_out_volatility": _volatility(self.job, own)}
        return [found.get(index) for index in range(len(chosen))]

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

    def _simulate(self, cells: Cells, edges: Ints, exact: bool = False) -> tuple[list[Portfolio], Portfolio]:
        """The sum of each group's accounts, and of them all."""
        total, *groups = (Portfolio(len(cells), self.end, edges) for _ in range(self._layout.count + 1))
        rules = self.job.rules(cells)
        for rig in self.rigs():
            member, tiles = rig.member, rig.tiles(cells, (0, 0))
            groups[self._layout.group_of[member.symbol]].add(
                rig.candidates,
                without_shortcut(tiles) if exact else tiles,
                rules,
                member.origin,
                member.live[: self.end].astype(float),
            )
        for group in groups:
            total.returns += group.returns
            total.tallies += group.tallies
        return groups, total

    def _both_sides(self, cells: Cells, rows: dict[int, int]) -> Iterator[tuple[int, Floats, Floats]]:
        """For each fold and its row of `cells`, the other groups' and its own group's returns in training."""
        for share in shares(len(cells), self.end * (self._layout.count + 1)):
            groups, total = self._simulate(cells.take(share), np.zeros(0, np.int64), exact=True)
            for index, row in rows.items():
                if share.start <= row < share.stop:
                    fold = self.subject.folds[index]
                    group, window = fold.number % self._layout.count, slice(*fold.training)
                    own = groups[group].returns[row - share.start]
                    others = (total.returns[row - share.start] - own) * self._weight_of_others(group)
                    yield index, others[window], (own * self._weight(self._live[group]))[window]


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
