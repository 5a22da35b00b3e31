"""The instruments' accounts, merged into one out-of-sample series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from wfo_dist.arrays import Bools, Days, Floats, Times
from wfo_dist.engine.job import Job
from wfo_dist.engine.past_targets import Past
from wfo_dist.engine.procedure import Selection
from wfo_dist.simulation.record import Record


@dataclass(frozen=True, eq=False)
class Account:
    """The record's sessions, and those of `held`, count from `origin`."""

    symbol: str
    origin: int
    start: int  # The session on which it joins the series
    record: Record
    fill_times: Times
    held: Floats  # The returns of simply holding the instrument
    coming: Floats  # Each leg's target for the coming session
    past: Past | None = field(default=None, kw_only=True)  # Its earlier targets, if the store lacks them


@dataclass(frozen=True, eq=False)
class Outcome:
    """Series run over `sessions`, which start at the calendar's session `first`."""

    selection: Selection
    accounts: Sequence[Account]
    first: int
    sessions: Days
    counted: Bools  # [account, session]: live, and joined
    weights: Floats  # [account, session]

    def by_account(self, series: Callable[[Account], Floats]) -> Floats:
        """One of each account's series as [account, session], with 0 where it is not counted."""
        rows = np.empty(self.counted.shape)
        for account, counted, row in zip(self.accounts, self.counted, rows, strict=True):
            row[:] = self.aligned(account, series(account))
            row[~counted] = 0
        return rows

    def combined(self, series: Callable[[Account], Floats]) -> Floats:
        """The weighted sum of one of each account's series, added in symbol order."""
        total = np.zeros(len(self.sessions))
        for account, weights in zip(self.accounts, self.weights, strict=True):
            total += weights * self.aligned(account, series(account))
        return total

    @cached_property
    def returns(self) -> Floats:
        return np.maximum(self.combined(lambda account: account.record.returns), -1.0)

    @cached_property
    def held(self) -> Floats:
        return self.combined(lambda account: account.held)

    @cached_property
    def turnover(self) -> Floats:
        return self.combined(lambda account: account.record.turnover)

    def aligned(self, account: Account, series: Floats) -> Floats:
        skipped = self.first - account.origin
        return series[skipped:] if skipped >= 0 else np.append(np.zeros(-skipped), series)


def merge(job: Job, selection: Selection, accounts: Sequence[Account], first: int) -> Outcome:
    sessions = np.arange(first, len(job.calendar))
    counted = np.array([job.members[a.symbol].live[first:-1] & (sessions >= a.start) for a in accounts])
    return Outcome(selection, accounts, first, job.calendar[first:], counted, job.weights(counted))
