"""An outcome as the verdict tests it, and as the ledger keeps it for later verdicts."""

import math
from collections.abc import Iterator

import numpy as np

from wfo_dist import evidence
from wfo_dist.arrays import Floats, scattered
from wfo_dist.assessment.benchmarks import Benchmarks
from wfo_dist.assessment.series import Series
from wfo_dist.assessment.significance import sketch_of
from wfo_dist.evidence.looks import mean_correlation
from wfo_dist.evidence.timing import Traded, is_cash
from wfo_dist.hashing import digest
from wfo_dist.job import identity
from wfo_dist.ledger import Ledger, Shown
from wfo_dist.results.outcome import Account, Outcome

_COSTS = ("cost_bps", "cost_per_unit", "slippage", "slippage_ticks", "borrow_rate")
_SAMPLED_INSTRUMENTS = 32


def series_of(outcome: Outcome, benchmarks: Benchmarks | None = None) -> Series:
    """A fund that only earns interest is cash, so no choice of when to hold it counts as timing."""
    job = outcome.job
    cash = [account.symbol for account in outcome.accounts if _is_cash(outcome, account)]
    groups, shares = outcome.plan.shares(np.arange(len(outcome.accounts)))
    if job.is_portfolio_strategy:  # Each instrument's own account already has its weight.
        shares = np.ones(shares.shape)

    def instruments() -> Iterator[Traded]:
        for row, (account, counted) in enumerate(zip(outcome.accounts, outcome.counted, strict=True)):
            if account.symbol not in cash:
                carried = np.append(0.0, account.record.exposure[:-1])
                own = (
                    outcome.excess(account, account.record.returns),
                    outcome.excess(account, account.held),
                    carried,
                )
                returns, holding, position = (outcome.aligned(account, each) * counted for each in own)
                yield Traded(returns, holding, position, shares[outcome.first :, groups[row]] * counted)

    return Series(
        outcome.sessions,
        outcome.returns,
        outcome.held,
        job.sessions_per_year,
        outcome.rates,
        instruments,
        cash,
        benchmarks,
    )


def record_look(
    ledger: Ledger,
    look: str,
    outcome: Outcome,
    cell_correlation: float | None = None,
    series: Series | None = None,
) -> None:
    """Keep the series of the specification or the backtest with the identity `look`. Call before it is shown.

    `cell_correlation` is that of returns beyond holding. `series` is the outcome's, if the caller has it already.
    """
    job, settings = outcome.job, identity.recorded_settings(outcome.job)
    execution = dict(settings["execution"])
    costs = [execution.pop(name) or 0 for name in _COSTS]
    bars = {symbol: member.entry.fingerprint() for symbol, member in job.members.items()}
    others = digest(job.strategy_code, settings | {"execution": execution}, bars, str(outcome.sessions[0]))
    correlations = {} if cell_correlation is None else {"cells": cell_correlation}
    if len(outcome.accounts) > 1:
        rows = scattered(len(outcome.accounts), _SAMPLED_INSTRUMENTS).tolist()
        correlations["symbols"] = mean_correlation(np.array([_timed(outcome, row) for row in rows]))
    series = series or series_of(outcome)
    ledger.record_series(
        look, Shown(series.sessions, series.returns, sketch_of(series), others, costs, correlations)
    )


def _timed(outcome: Outcome, row: int) -> Floats:
    account = outcome.accounts[row]
    own = (
        outcome.aligned(account, outcome.excess(account, each))
        for each in (account.record.returns, account.held)
    )
    return evidence.beyond_holding(*(each * outcome.counted[row] for each in own))


def _is_cash(outcome: Outcome, account: Account) -> bool:
    """Sizing scales the returns of holding, so they only say whose prices are worth reading."""
    job, held = outcome.job, account.held[max(account.start - account.origin, 0) :]
    member, root = job.members[account.symbol], math.sqrt(job.sessions_per_year)
    if (
        not len(held)
        or member.entry.legs
        or (held.std() * root > 0.03 and held.mean() * root < 2 * held.std())
    ):
        return False
    sessions, closes = job.panel.seen(member, len(job.calendar)).session_closes()
    return is_cash(closes[sessions >= job.panel.days[account.start]], job.sessions_per_year)
