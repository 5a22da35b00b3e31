"""Scoring many cells of a portfolio strategy on all the splits, in one pass over the market."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints, Span
from wfo_dist.errors import StudyError
from wfo_dist.jit.disk_cache import compiling
from wfo_dist.job import Job
from wfo_dist.scoring.cost import CostModel
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.portfolios.market import BYTES_A_VALUE, LoadedMarket
from wfo_dist.scoring.scoresheet import Scoresheet
from wfo_dist.scoring.sweep import Scores, Sweep
from wfo_dist.simulation.account import FILLS, HELD
from wfo_dist.simulation.fills import REBALANCE
from wfo_dist.simulation.portfolio.account import run_portfolio
from wfo_dist.simulation.portfolio.state import Run, Targets
from wfo_dist.strategies.portfolios.definition import FEWEST_SAMPLES, Learner
from wfo_dist.strategies.portfolios.evaluator import PortfolioEvaluator
from wfo_dist.strategies.portfolios.weights import Weights
from wfo_dist.study.cells import Cells
from wfo_dist.validation.split import Split, length, sessions_in

# Cells that are simulated together read the prices once. Their weights and returns should stay in the CPU's cache.
_MOST_CELLS, _MOST_WEIGHTS, _MOST_RETURNS = 128, 1 << 21, 1 << 21
_SHARE_TIMED = 0.03  # Of a long sweep, to forecast it
_NO_ROWS = np.empty(0, np.int64)


class PortfolioSweep(Sweep):
    """It is always of the whole market: ranks among some of the instruments would be another strategy."""

    @classmethod
    def peak_bytes(cls, job: Job) -> int:
        return BYTES_A_VALUE * len(job.members) * max(member.entry.bars for member in job.members.values())

    @cached_property
    def market(self) -> LoadedMarket:
        if self.load is LoadedInstrument:
            return LoadedMarket.of(self.job)
        return LoadedMarket(self.job, self.end, self.load)

    @cached_property
    def _evaluators(self) -> dict[tuple[int, Span | None], PortfolioEvaluator]:
        """The latest, with its indicators."""
        return {}

    def score(self, cells: Cells, periods: Sequence[Span] = ()) -> Scores:
        """A strategy that is fitted anew on each split needs a pass for each, and gives no moments."""
        if not self.job.strategy.is_fitted:
            return self._scored(cells, self.splits, periods)
        found = [self._scored(cells, [split], ()) for split in self.splits]
        return Scores(
            np.vstack([s.scores for s in found]), np.vstack([s.eligible for s in found]), found[0].moments
        )

    def returns(self, cells: Cells, training: Span) -> Floats:
        returns = np.empty((len(cells), self.end))
        for rows, _, run in self.simulate(cells, training, self.end):
            returns[rows] = run.returns
        return returns

    def instruments(self) -> Iterator[LoadedInstrument]:
        """None is checked by itself. The chosen cells are checked on the whole market when they are traded."""
        return iter(())

    def simulate(
        self, cells: Cells, training: Span, end: int, edges: Ints = _NO_ROWS
    ) -> Iterator[tuple[Ints, Targets, Run]]:
        """The accounts of some of the cells at a time, up to session `end`. Each run is overwritten by the next."""
        job, market, params = self.job, self.market, self.job.account_params(cells)
        bars = int(market.first_bar[min(market.first_live, end)]), int(market.first_bar[end])
        most = max(min(_MOST_CELLS, len(cells), _MOST_RETURNS // end), 1)
        returns = np.empty((most, end))
        for period in np.unique(params[:, REBALANCE]).astype(int).tolist():
            own = np.flatnonzero(params[:, REBALANCE] == period)
            evaluator = self._evaluator(period, training, end)
            orders, resizes = market.orders(evaluator.data, period)
            # The strategy has no column for an instrument that lists later.
            columns = np.flatnonzero([member.origin < end for member in market.members]).astype(np.uint16)
            weights = evaluator.weights(job.strategy_cells(cells.take(own)))
            for rows, bounds, symbols, values, are_equal in _batches(weights, most):
                symbols = symbols if columns.max(initial=0) < len(columns) else columns[symbols]
                after = np.append(orders, np.iinfo(np.int64).max)
                targets = Targets(
                    after, resizes, bounds, symbols, values, params[own[rows]], _NO_ROWS, are_equal
                )
                asked = market.prices, targets, job.study.execution, job.sessions_per_year, bars, edges
                yield own[rows], targets, run_portfolio(*asked, returns=returns)[0]

    def measure(self, cells: Cells, seconds: float) -> CostModel:
        """Sweep ever more cells, for about `seconds`. Those that are timed share their rankings as all will."""

        def timed(rows: Ints) -> float:
            self._evaluators.clear()
            started = time.process_time() - compiling.seconds
            if len(rows):
                self._scored(cells.take(rows), splits, ())
            else:
                _ = self.market.prices
            return time.process_time() - compiling.seconds - started

        is_fitted, first = self.job.strategy.is_fitted, np.zeros(1, np.int64)
        splits = self.splits[len(self.splits) // 2 :][:1] if is_fitted else self.splits
        setup, once = timed(_NO_ROWS), timed(first)
        alone = once if once > 10 * seconds else timed(first)
        groups = self._evaluator(0, splits[0].training, self.end).sharing(self.job.strategy_cells(cells))
        drawn = np.concatenate([groups[at] for at in np.random.default_rng(0).permutation(len(groups))])
        taken, rows = alone, first
        while len(rows) < len(drawn):
            # The next sample takes four times as long.
            if taken >= max(seconds / 4, min(_SHARE_TIMED * taken / len(rows) * len(cells), 1)):
                break
            rows = drawn[: 4 * len(rows)]
            taken = timed(rows)
        each = taken / len(rows) * (len(self.splits) if is_fitted else 1)
        chosen = alone * len(self.splits) if is_fitted else min(alone * len(self.splits), each * len(cells))
        bars = max(self.job.panel.bars_before(self.group.symbols, self.end), 1)
        return CostModel((setup + max(once - alone, 0)) / bars, each / bars, chosen / bars / 2)

    def check_samples(self) -> None:
        """Refuse a learner that cannot be fitted with any cell on any split."""
        cells = self.job.strategy_cells(self.job.typical_cells)
        evaluators = (self._evaluator(0, split.training, split.training[1]) for split in self.splits)
        if all(evaluator.lacks_samples(cell) for evaluator in evaluators for cell in cells):
            raise StudyError(
                f"No training window has enough samples: {FEWEST_SAMPLES} are needed before its withheld share, with "
                "labels that are not all alike. A bar is no sample if its label or any feature is NaN. Check those, "
                "lengthen validation.train, or lower the forecaster's `horizon` or `withheld`."
            )

    def _evaluator(self, period: int, training: Span, end: int) -> PortfolioEvaluator:
        market, key = self.market, (period, training if self.job.strategy.is_fitted else None)
        if key not in self._evaluators:
            self._evaluators.clear()
            data = market.data(period, min(market.first_live, end)).until(int(market.first_bar[end]))
            self._evaluators[key] = PortfolioEvaluator(
                self.job.strategy, data, market.bars(self._parts(training)[0])
            )
        return self._evaluators[key]

    def _scored(self, cells: Cells, splits: Sequence[Split], periods: Sequence[Span]) -> Scores:
        training, end = splits[0].training, max(split.training[1] for split in splits)
        is_purged = any(len(split.train) > 1 or split.earlier_tests for split in splits)
        windows = [self._parts(span)[1] for split in splits for span in split.train]
        sheet, order = Scoresheet(self.scoring, windows, len(cells), periods), list[int]()
        sheets = [
            Scoresheet(self.scoring.at(sessions_in(split.train)), [(0, length(split.train))], len(cells))
            for split in splits
            if is_purged
        ]
        lacks_samples = np.zeros(len(cells), bool)
        for rows, targets, run in self.simulate(cells, training, end, sheet.windows.edges):
            sheet.add_returns(len(order), run.returns, run.tallies)
            for split, own in zip(splits, sheets, strict=False):
                own.add_returns(len(order), *self._purged(split, targets, run))
            order += rows.tolist()
            if isinstance(self.job.strategy.declared.fit, Learner):
                (evaluator,) = self._evaluators.values()
                lacks_samples[rows] = [
                    *map(evaluator.lacks_samples, self.job.strategy_cells(cells.take(rows)))
                ]
        back = np.argsort(order)
        scores, eligible = (
            np.vstack([getattr(each, name) for each in sheets or [sheet]]) for name in ("scores", "eligible")
        )
        eligible &= ~lacks_samples[order]
        return Scores(
            *(np.ascontiguousarray(array[..., back]) for array in (scores, eligible, sheet.moments))
        )

    def _parts(self, training: Span) -> tuple[Span, Span]:
        """Of a training window: what a fit sees, and what is scored."""
        if not isinstance(fit := self.job.strategy.declared.fit, Learner):
            return training, training
        middle = training[1] - fit.scored(length([training]))
        return (training[0], middle), (middle, training[1])

    def _training_returns(
        self, cells: Cells, rows: dict[int, int]
    ) -> dict[int, tuple[Floats, dict[str, float] | None]]:
        found: dict[int, tuple[Floats, dict[str, float] | None]] = {}
        training = self.splits[min(rows)].training
        edges = np.unique([span for index in rows for span in self.splits[index].train])
        end = training[1] if self.job.strategy.is_fitted else self.end
        for done, targets, run in self.simulate(cells, training, end, edges):
            for index, row in rows.items():
                for place in np.flatnonzero(done == row):
                    split = self.splits[index]
                    if len(split.train) > 1 or split.earlier_tests:
                        found[index] = self._purged(split, targets, run)[0][place], None
                    else:
                        found[index] = run.returns[place, slice(*self._parts(split.training)[1])].copy(), None
        return found

    def _purged(self, split: Split, targets: Targets, run: Run) -> tuple[Floats, Floats]:
        """A split's training spans end to end, and the tallies at their two ends.

        While the account holds weights that were chosen in one of the split's tests, it counts as holding cash.
        """
        sessions = sessions_in(split.train)
        returns, tallies = run.returns[:, sessions], np.zeros((len(run.returns), 2, 3))
        session_of, orders = self.market.prices.session, targets.bars[:-1]
        is_tested = np.zeros(len(session_of), bool)
        for test in split.earlier_tests:
            is_tested[slice(*test)] = True
        # For each cell and session, the latest order that traded by its first bar.
        latest = np.maximum.accumulate(np.where(run.traded, np.arange(len(orders)), -1), axis=1)
        due = np.searchsorted(orders, self.market.first_bar[sessions], "right") - 1
        from_test = np.append(is_tested[session_of[orders]], False)[latest][:, due] & (due >= 0)
        np.copyto(returns, self.job.rates[sessions], where=from_test & (returns > -1))
        at = 0
        for span in split.train:
            first, last = np.searchsorted(run.edges, span)
            tallies[:, 1] += run.tallies[:, last] - run.tallies[:, first]
            tallies[:, 1, FILLS] += run.tallies[:, first, HELD] * ~from_test[:, at]
            at += span[1] - span[0]
        return np.ascontiguousarray(returns), tallies


def _batches(
    cells: Iterator[tuple[int, Weights]], most: int
) -> Iterator[tuple[list[int], Ints, Array, Floats, bool]]:
    """The rows of some cells, and their weights end to end, as `Targets` has them.

    The room is used again, since fresh memory is slow.
    """
    rows, bounds, used, are_equal = list[int](), list[Ints](), 0, False
    symbols, weights = np.empty(_MOST_WEIGHTS, np.uint16), np.empty(_MOST_WEIGHTS)
    for row, own in cells:
        count = len(own.symbols)
        if rows and (len(rows) == most or used + count > _MOST_WEIGHTS or own.are_equal != are_equal):
            yield rows, np.array(bounds), symbols[:used], weights, are_equal
            rows, bounds, used = [], [], 0
        are_equal = own.are_equal
        given = own.weights[:1].copy() if are_equal else own.weights
        if count > _MOST_WEIGHTS // 2 and not rows:
            yield [row], own.bounds[None], own.symbols, given, are_equal
            continue
        first = len(rows) if are_equal else used
        symbols[used : used + count], weights[first : first + len(given)] = own.symbols, given
        rows.append(row)
        bounds.append(own.bounds + used)
        used += count
    if rows:
        yield rows, np.array(bounds), symbols[:used], weights, are_equal
