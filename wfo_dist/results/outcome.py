"""The one account that the instruments share out of sample, and each one's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Bools, Days, Floats, Ints, Span, Times
from wfo_dist.job import Job
from wfo_dist.results.coming import Coming, LastBar, coming_by_symbol
from wfo_dist.results.figures import performance
from wfo_dist.results.round_trips import OrderBars, holdings, round_trips
from wfo_dist.scoring.round_trips import RoundTrips
from wfo_dist.scoring.scoresheet import figures
from wfo_dist.scoring.sweep import job_scoring
from wfo_dist.search.schedule import Selection
from wfo_dist.search.selector import local_maxima, shared_peak
from wfo_dist.simulation.order_book import InstrumentOrders, order_book
from wfo_dist.simulation.record import BAR, SERIES, Record
from wfo_dist.simulation.shared_account import run_shared
from wfo_dist.simulation.shared_record import SharedRecord, shared_returns, trade_together
from wfo_dist.simulation.shares import AccountPlan
from wfo_dist.validation.split import Choice, Split, sessions_in

_MAXIMA_SHOWN = 10
_NOTHING = np.empty(0)


class Followed(NamedTuple):
    """What an instrument brings to the account of one path. Most schemes have just one."""

    orders: InstrumentOrders
    bars: OrderBars
    # If it is the study's only instrument: its own account, with the session and the time of each fill.
    alone: tuple[Record, Ints, Times] | None


@dataclass(frozen=True, eq=False)
class Account:
    """One instrument. The record's sessions, and those of `held`, count from `origin`."""

    symbol: str
    origin: int
    start: int  # The session on which it joins the series
    record: Record  # Of an account that trades it alone, without the fills. Of several paths it is the mean
    held: Floats  # The returns of such an account with a target of 1
    paths: Sequence[Followed]
    holding: InstrumentOrders  # For a target of 1
    last_bar: LastBar  # Of the first path

    def with_series(self, held: Floats = _NOTHING, **series: Any) -> "Account":
        """Those of the record's series that are not given are left empty."""
        series = {name: series.get(name, _NOTHING) for name in SERIES}
        return replace(self, record=replace(self.record, **series), held=held)


@dataclass(frozen=True, eq=False)
class Outcome:
    """Series run over `sessions`, which start at the calendar's session `first`. It is what a scheme has `Tested`."""

    job: Job
    selection: Selection
    plan: AccountPlan
    accounts: list[Account]  # As the plan's symbols
    first: int
    traded: list[SharedRecord] | None = (
        None  # A portfolio strategy's accounts, which no instrument's orders give
    )

    @property
    def sessions(self) -> Days:
        return self.job.calendar[self.first :]

    @property
    def rates(self) -> Floats:
        """The risk-free returns."""
        return self.job.rates[self.first : -1]

    @property
    def choices(self) -> Mapping[str, Sequence[Choice]]:
        return self.selection.choices

    @property
    def counted(self) -> Bools:
        """By [account, session]: live, and joined."""
        return self.plan.counted[:, self.first :]

    @cached_property
    def shared(self) -> list[SharedRecord]:
        """The account of each path."""
        return self.traded or [self._trade(path) for path in range(len(self.accounts[0].paths))]

    @cached_property
    def path_returns(self) -> Floats:
        return np.array([record.returns[self.first :] for record in self.shared])

    @cached_property
    def returns(self) -> Floats:
        """Paths start with equal parts of the capital and keep what they earn, so that the trades add up.

        One instrument's series is the plain mean of its paths' returns.
        """
        paths = self.path_returns
        if self.plan.is_lone or len(paths) == 1:
            return paths.mean(axis=0)
        before = np.cumprod(np.insert(1 + paths[:, :-1], 0, 1.0, axis=1), axis=1)
        total = before.sum(axis=0)
        return np.divide((before * paths).sum(axis=0), total, out=np.zeros(len(total)), where=total > 0)

    @cached_property
    def held(self) -> Floats:
        if self.plan.is_lone:
            return self.accounts[0].held[self.first :]
        holding = [account.holding for account in self.accounts]
        return shared_returns(self.plan.holding_all(), holding, self.first)[self.first :]

    @cached_property
    def turnover(self) -> Floats:
        if self.plan.is_lone:
            return self.accounts[0].record.turnover[self.first :]
        return np.mean([record.turnover[self.first :] for record in self.shared], axis=0)

    @cached_property
    def exposures(self) -> Floats:
        """By [net or gross, session], over equity."""
        if self.plan.is_lone:
            return np.array([self.accounts[0].record.exposure, self.accounts[0].record.invested])[
                :, self.first :
            ]
        return np.mean([record.exposures[:, self.first :] for record in self.shared], axis=0)

    @cached_property
    def profits(self) -> dict[str, float]:
        """Each instrument's part of the account's."""
        profits = np.mean([[part.profit for part in record.parts] for record in self.shared], axis=0)
        return dict(zip(self.plan.symbols, profits.tolist(), strict=True))

    @cached_property
    def round_trips(self) -> list[list[Floats]]:
        """By account and path."""
        ends = [len(self.job.calendar) if shared.ruin is None else shared.ruin + 1 for shared in self.shared]
        return [
            [
                round_trips(shared.parts[place], followed.orders, followed.bars, end)
                for shared, followed, end in zip(self.shared, account.paths, ends, strict=True)
            ]
            for place, account in enumerate(self.accounts)
        ]

    @cached_property
    def holdings(self) -> list[Floats]:
        """By account, those of the first path."""
        shared, members = self.shared[0], self.job.members
        before = shared.equity_before
        return [
            holdings(trips[0], part, account.paths[0].bars, before, members[account.symbol].own[-1])
            for account, trips, part in zip(self.accounts, self.round_trips, shared.parts, strict=True)
        ]

    @cached_property
    def coming(self) -> dict[str, list[Coming]]:
        """By symbol and leg, what the first path's account will do next."""
        return coming_by_symbol(
            self.job, self.plan, self.shared[0], [each.last_bar for each in self.accounts]
        )

    @property
    def ruin(self) -> int | None:
        """The first session on which the account, or a path's, lost everything."""
        return min((record.ruin for record in self.shared if record.ruin is not None), default=None)

    def _trade(self, path: int) -> SharedRecord:
        followed = [account.paths[path] for account in self.accounts]
        start = self.accounts[0].start if self.plan.is_lone else self.first
        shared = trade_together(self.plan, [each.orders for each in followed], start)
        if followed[0].alone is None:
            return shared
        # A lone instrument's own account is the same but for rounding, and also sees a ruin within a session.
        own, sessions, times = followed[0].alone
        fills = own.fills.copy()
        fills[:, BAR] = sessions
        if own.ruin is not None:  # Its debt is that of its trades, and nothing accrues afterwards.
            shared = replace(shared, interest=0.0)
        part = replace(shared.parts[0], fills=fills, times=times, profit=own.equity - 1 - shared.interest)
        return replace(shared, returns=own.returns, parts=[part], final_equity=own.equity, ruin=own.ruin)

    def by_account(self, series: Callable[[Account], Floats]) -> Floats:
        """One of each account's series as [account, session], with 0 where it is not counted."""
        rows = np.empty(self.counted.shape)
        for account, counted, row in zip(self.accounts, self.counted, rows, strict=True):
            row[:] = self.aligned(account, series(account))
            row[~counted] = 0
        return rows

    def excess(self, account: Account, returns: Floats) -> Floats:
        """Over the risk-free return, of a series that counts from the account's `origin`."""
        return returns - self.job.rates[account.origin :][: len(returns)]

    def aligned(self, account: Account, series: Floats) -> Floats:
        skipped = self.first - account.origin
        return series[skipped:] if skipped >= 0 else np.append(np.zeros(-skipped), series)

    def returns_of(self, symbols: Sequence[str]) -> Floats:
        """Of an account that only these instruments share."""
        members = np.flatnonzero(np.isin(self.plan.symbols, symbols))
        orders = [account.paths[0].orders for account in self.accounts]
        return shared_returns(replace(self.plan, divisor=1), orders, self.first, members)[self.first :]

    def performance(self, returns: Floats) -> Mapping[str, Any]:
        return performance(self.job, self.sessions, returns)

    def figures(
        self, returns: Floats, spans: Sequence[tuple[int, Span]], symbols: Sequence[str] | None = None
    ) -> dict[str, float]:
        """Of the `returns` that some paths' accounts made in these spans. `symbols` is as in `returns_of`."""
        scoring = job_scoring(self.job).at(sessions_in([span for _, span in spans]))
        if not scoring.scores_trades:
            return figures(scoring, returns)
        plan = self.plan if symbols is None else replace(self.plan, divisor=1)
        members = None if symbols is None else np.flatnonzero(np.isin(plan.symbols, symbols))
        start, trades = self.accounts[0].start if plan.is_lone else self.first, []
        for path, span in spans:
            book = order_book([account.paths[path].orders for account in self.accounts])
            done = run_shared(plan, book, members=members, start=start, is_real=True, with_parts=True)
            trades.append(RoundTrips.shared([(span,)], book, done, True).returns(0, 0))
        return figures(scoring, returns, np.concatenate(trades))

    def peaks(self, splits: Sequence[Split]) -> list[dict[str, Any]]:
        """Two choices share a peak if they lie on one hill of the splits' mean surface. A sampler's has no hills."""
        if self.job.study.search.is_sampled:
            return [
                {"local_maxima": [], "local_maxima_count": None, "peak": None, "other_peak": False}
                for _ in splits
            ]
        grid, (ranked, chosen) = self.job.grid, self._ranked
        rankings = np.array([ranked.get(split.number, np.full(len(grid), np.nan)) for split in splits])
        rows = [grid.cells.row_of(chosen.get(split.number)) for split in splits]
        hills, common = shared_peak(grid, rankings, [row for row in rows if row is not None])
        peaks = [None if row is None else int(hills[row]) for row in rows]
        found = []
        for scores, peak in zip(rankings, peaks, strict=True):
            tops = local_maxima(grid, scores).tolist()
            found.append(
                {
                    "local_maxima": [
                        {"parameters": grid.cells[row], "score": scores[row]} for row in tops[:_MAXIMA_SHOWN]
                    ],
                    "local_maxima_count": len(tops),
                    "peak": None if peak is None else grid.cells[peak],
                    "other_peak": peak not in (None, common),
                }
            )
        return found

    @cached_property
    def _ranked(self) -> tuple[dict[int, Floats], dict[int, Any]]:
        """By split: the scores that its cells were ranked by, and the parameters chosen."""
        smoothed = self.job.study.selection.pick == "neighbourhood"
        ranked = {
            fold: means if smoothed else own for fold, _, own, means in self.selection.surface().by_fold()
        }
        return ranked, {
            c.split.number: c.parameters for own in self.choices.values() for c in own if c.is_traded
        }
