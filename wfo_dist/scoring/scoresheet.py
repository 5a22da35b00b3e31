"""Scores of many cells on many windows, filled in a batch of cells at a time."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints, Span, Words, aligned
from wfo_dist.bits import Tile
from wfo_dist.jit import lean_kernel
from wfo_dist.scoring.objectives import (
    AVERAGE_DRAWDOWN,
    ROBUST_MAR,
    Criteria,
    Scoring,
    Workings,
    score_trades,
    score_windows,
)
from wfo_dist.scoring.round_trips import COUNT, RoundTrips, sums_of
from wfo_dist.scoring.stretches import (
    ADDITIVE,
    STATISTICS,
    mean_depths,
    sum_stretches,
    trace_stretches,
)
from wfo_dist.scoring.trade_sums import Tables, sum_trades, tabulate
from wfo_dist.scoring.windows import plan_windows
from wfo_dist.simulation.candidates import BATCH_CELLS, Candidates
from wfo_dist.simulation.long_flat import TransitionReturns
from wfo_dist.simulation.market import Market
from wfo_dist.simulation.order_book import OrderBook
from wfo_dist.simulation.shared_account import run_shared
from wfo_dist.simulation.shares import AccountPlan
from wfo_dist.study.selection import TRADE_OBJECTIVES


class Scoresheet:
    """`scores` and `eligible` are [window, cell]; NaN is undefined.

    For each of `blocks`, `moments[:, block, cell]` has the sum of excess returns and of their squares.
    """

    def __init__(
        self, scoring: Scoring, spans: Sequence[Span], cells: int, blocks: Sequence[Span] = ()
    ) -> None:
        self.scoring, self._spans = scoring, tuple((span,) for span in spans)
        self.windows = plan_windows((*spans, *blocks))
        self.scores = np.empty((len(spans), cells))
        self.eligible = np.empty((len(spans), cells), bool)
        self.moments = np.empty((2, len(blocks), cells), np.float32)
        self._lanes = min(cells, BATCH_CELLS)
        windows = self.windows
        slots = aligned((len(windows.lengths), STATISTICS, self._lanes))
        held = np.empty((len(windows.edges), self._lanes))
        self._workings = Workings(
            slots, held, windows.merges, windows.slot, windows.first_edge, windows.lengths
        )
        self._criteria, self._found = scoring.criteria, (self.scores, self.eligible, self.moments)

    def sweep(
        self, candidates: Candidates, tiles: Iterable[Tile], rules: Floats, kept: Floats | None = None
    ) -> None:
        """Score one instrument's cells, given their targets in order.

        `kept[cell, session]` gets the returns, unless the candidates `may_look_up`.
        """
        if self.scoring.needs_trades:
            for first, returns, tallies, turns in candidates.batches_with_turns(
                tiles, rules, self.windows.edges
            ):
                trips = RoundTrips.alone(
                    self._spans, candidates.market, turns, returns, self.scoring.lists_trades
                )
                self.add_returns(first, returns, tallies, trips)
                if kept is not None:
                    kept[first : first + len(returns)] = returns
            return
        tables: list[Tables] = []

        def sum_long_flat(transitions: TransitionReturns, first: int, bits: Words) -> None:
            tables[:] = tables or [self._tabulate(candidates, transitions)]
            sheet = self._workings, self._criteria, self._found
            _score_long_flat(candidates.market, transitions, tables[0], bits, rules, first, *sheet)

        instead = sum_long_flat if self.scoring.needs_only_sums else None
        for first, returns, tallies in candidates.batches(tiles, rules, self.windows.edges, instead):
            self.add_returns(first, returns, tallies)
            if kept is not None:
                kept[first : first + len(returns)] = returns

    def add_book(self, first: int, plan: AccountPlan, book: OrderBook, members: Ints | None = None) -> None:
        """Score the cells from `first` on, each by the account that the instruments share."""
        with_trades = self.scoring.needs_trades
        done = run_shared(plan, book, self.windows.edges, members=members, with_parts=with_trades)
        trips = RoundTrips.shared(self._spans, book, done, self.scoring.lists_trades) if with_trades else None
        self.add_returns(first, done.returns, done.tallies, trips)

    def add_returns(
        self, first: int, returns: Floats, tallies: Floats, trips: RoundTrips | None = None
    ) -> None:
        """Score the cells from `first` on, by `returns[cell, session]` and their tallies at the windows' edges.

        A scoring that `needs_trades` takes the same cells' `trips` in the same windows.
        """
        scoring, windows, count = self.scoring, self.windows, len(self.scores)
        starts, ends, cells = windows.starts[:count], windows.ends[:count], slice(first, first + len(returns))
        if trips and scoring.objective in TRADE_OBJECTIVES:
            self.scores[:, cells] = score_trades(scoring.objective, trips.sums)
        for start in range(0, len(returns), self._lanes):
            batch, tally = returns[start : start + self._lanes], tallies[start : start + self._lanes]
            out = self.scores[:, first + start : first + start + len(batch)]
            summarise(scoring, batch, tally, windows.edges, self._workings.slots, self._workings.held)
            if scoring.code == AVERAGE_DRAWDOWN:
                depths = np.empty(out.shape)
                mean_depths(batch, starts, ends, depths)
                out[:] = depths
            elif not isinstance(scoring.objective, str) and trips and scoring.lists_trades:
                for window, (begin, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
                    trades = [trips.returns(window, start + cell) for cell in range(len(batch))]
                    out[window] = scoring.objective.each(batch[:, begin:end].copy(), trades)
            elif not isinstance(scoring.objective, str):
                out[:] = scoring.objective.of_windows(batch, starts, ends)
            score_windows(self._workings, self._criteria, self._found, first + start, len(batch))
        if trips:
            self.eligible[:, cells] &= trips.sums[COUNT] >= scoring.min_trades

    def _tabulate(self, candidates: Candidates, transitions: TransitionReturns) -> Tables:
        edges, scoring = candidates.bar_edges(self.windows.edges)[:-1], self.scoring
        session, lengths = candidates.market.session, self.windows.lengths
        return tabulate(
            transitions.returns, session, scoring.rate, scoring.extra, edges, lengths, self._lanes
        )


def summarise(
    scoring: Scoring, returns: Floats, tallies: Floats, edges: Ints, slots: Floats, held: Floats | None = None
) -> int:
    """Fill `slots[stretch, statistic, cell]`. Returns how many of the statistics the objective needs."""
    held = np.empty((len(edges), slots.shape[2])) if held is None else held
    sum_stretches(returns, tallies, edges, scoring.rate, scoring.dated_rates, scoring.extra, slots, held)
    if scoring.needs_paths:
        trace_stretches(returns, edges, scoring.code == ROBUST_MAR, slots)
    return STATISTICS if scoring.needs_paths else ADDITIVE


@lean_kernel
def _score_long_flat(
    market: Market,
    transitions: TransitionReturns,
    tables: Tables,
    targets: Words,
    rules: Floats,
    first: int,
    workings: Workings,
    criteria: Criteria,
    found: tuple[Floats, Bools, Array],
) -> None:
    slots, held = workings.slots, workings.held
    for start in range(0, len(targets), slots.shape[2]):
        part = targets[start : start + slots.shape[2]]
        sum_trades(market, transitions, tables, part, rules[first + start :], slots, held)
        score_windows(workings, criteria, found, first + start, len(part))


def score_series(
    scoring: Scoring, series: Sequence[Floats], trades: Sequence[Floats] | None = None
) -> Floats:
    """The objective of each whole series of session returns. The same series always gives the same bits.

    The `scoring` must be `at` their sessions, end to end. An objective of trades is undefined without the returns
    of each series' `trades`.
    """
    scores = np.full(len(series), np.nan)
    scored = [index for index, returns in enumerate(series) if len(returns)]
    if scoring.scores_trades:
        for index in scored:
            if trades is not None and series[index].min() > -1:
                scores[index] = (
                    scoring.objective(series[index].copy(), trades[index])
                    if callable(scoring.objective)
                    else score_trades(scoring.objective, sums_of(trades[index]))
                )
        scores[np.isinf(scores)] = np.nan
    elif scored:
        # End to end, as the windows of one cell.
        edges = [0, *accumulate(len(series[index]) for index in scored)]
        sheet = Scoresheet(scoring, list(pairwise(edges)), 1)
        joined = np.concatenate([series[index] for index in scored], dtype=float)
        sheet.add_returns(0, joined[None], np.zeros((1, len(edges), 3)))
        scores[scored] = sheet.scores[:, 0]
    return scores


def figures(scoring: Scoring, returns: Floats, trades: Floats | None = None) -> dict[str, float]:
    """What training and testing are compared by. The regressed return is that of a line fitted to log equity."""
    equity, year = np.cumprod(np.append(1.0, 1 + np.maximum(returns, -1))), scoring.sessions_per_year
    slope = np.nan
    if len(returns) > 1 and equity[-1] > 0:
        centred = np.arange(len(returns)) - (len(returns) - 1) / 2
        slope = np.sum(centred * np.log(equity[1:])) / np.sum(centred**2)
    return {
        "objective": float(score_series(scoring, [returns], None if trades is None else [trades])[0]),
        "regressed_annual_return": float(np.expm1(slope * year)),
        "max_drawdown": float(np.max(1 - equity / np.maximum.accumulate(equity))),
        "volatility": float(returns.std(ddof=1) * year**0.5) if len(returns) > 1 else np.nan,
    }
