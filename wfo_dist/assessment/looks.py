"""An outcome as the verdict tests it, and as the ledger keeps it for later verdicts."""

import math
from collections.abc import Container, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from wfo_dist import evidence
from wfo_dist.arrays import Floats, scattered
from wfo_dist.assessment.benchmarks import Benchmarks
from wfo_dist.assessment.series import Series
from wfo_dist.evidence.looks import mean_correlation
from wfo_dist.evidence.timing import Traded, is_cash
from wfo_dist.hashing import digest
from wfo_dist.job import Job, identity
from wfo_dist.ledger import Ledger, Shown
from wfo_dist.results.outcome import Outcome
from wfo_dist.simulation.shared_record import excess_parts

_COSTS = ("cost_bps", "cost_per_unit", "slippage", "slippage_ticks", "borrow_rate")
_SAMPLED_INSTRUMENTS = 32


def series_of(outcome: Outcome, benchmarks: Benchmarks | None = None) -> Series:
    """A fund that only earns interest is cash, so no choice of when to hold it counts as timing."""
    job = outcome.job
    cash = [
        account.symbol
        for account in outcome.accounts
        if only_earns_cash(job, account.symbol, account.start, account.held)
    ]

    def instruments() -> Iterator[Traded]:
        each = zip(outcome.accounts, _traded(outcome, range(len(outcome.accounts))), strict=True)
        return (traded for account, traded in each if account.symbol not in cash)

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
    rows = sampled_instruments(len(outcome.accounts))
    series = series or series_of(outcome)
    timed = [evidence.beyond_holding(each.returns, each.holding) for each in _traded(outcome, rows)]
    record_series(ledger, look, outcome.job, series.returns, series.timing.fitted, timed, cell_correlation)


def record_series(
    ledger: Ledger,
    look: str,
    job: Job,
    returns: Floats,
    timing: Floats,
    timed: Sequence[Floats],
    cell_correlation: float | None = None,
) -> None:
    """The series end with the calendar. `timing` is the return beyond holding, and `timed` some instruments' own."""
    settings, sessions = identity.recorded_settings(job), job.calendar[-len(returns) :]
    execution = dict(settings["execution"])
    costs = [execution.pop(name) or 0 for name in _COSTS]
    further = _further_costs(execution)
    bars = {symbol: member.entry.fingerprint() for symbol, member in job.members.items()}
    others = digest(job.strategy_code, settings | {"execution": execution}, bars, str(sessions[0]))
    correlations = {} if cell_correlation is None else {"cells": cell_correlation}
    if timed:
        correlations["symbols"] = mean_correlation(np.array(timed))
    ledger.record_series(
        look,
        Shown(sessions, returns, evidence.sketch(sessions, timing), others, costs, correlations, further),
    )


def sampled_instruments(count: int) -> list[int]:
    """The places of those whose correlation is measured."""
    return scattered(count, _SAMPLED_INSTRUMENTS).tolist() if count > 1 else []


def _further_costs(execution: dict[str, Any]) -> dict[str, float]:
    """Take out the later settings that can only hurt as they rise. Amounts compare only in one unit and period.

    `funding_rate` stays, as does a series of funding, since either may pay the trader.
    """
    found = {}
    for name in ("maker_bps", "min_commission", "spread", "funding_long", "funding_short"):
        given = execution.get(name)
        if isinstance(given, dict) and given["value"] is not None:
            found[f"{name} in {given['unit']} per {given.get('per')}"] = execution.pop(name)["value"]
        elif isinstance(given, int | float):
            found[name] = execution.pop(name)
        elif given and name == "spread":
            found[f"spread from {execution.pop(name)}"] = 1
    return found


def _traded(outcome: Outcome, rows: Container[int]) -> Iterator[Traded]:
    """Some of the instruments, by the accounts that trade them alone.

    Those know nothing of `max_positions`, so under it each is taken from the shared account instead.
    """
    plan, first = outcome.plan, outcome.first
    groups, shares = plan.shares(np.arange(len(outcome.accounts)))
    if outcome.job.is_portfolio_strategy:  # Each instrument's own account already has its weight.
        shares = np.ones(shares.shape)
    shares = (shares.T * np.array([record.scales for record in outcome.shared]).mean(axis=0))[:, first:]
    orders = [account.paths[0].orders for account in outcome.accounts]
    parts = excess_parts(plan, orders, first) if plan.settings.max_positions else repeat(None)
    for row, (account, part) in enumerate(zip(outcome.accounts, parts, strict=False)):
        if row not in rows:
            continue
        counted, share = outcome.counted[row].astype(float), shares[groups[row]]
        if part is None:
            returns = outcome.aligned(account, outcome.excess(account, account.record.returns))
            position = outcome.aligned(account, np.append(0.0, account.record.exposure[:-1]))
        else:
            carried = np.append(0.0, outcome.shared[0].weights(row)[0, :-1])
            returns, position = (
                each[first:] / np.where(share > 0, share, np.inf) for each in (part, carried)
            )
        holding = outcome.aligned(account, outcome.excess(account, account.held))
        yield Traded(returns * counted, holding * counted, position * counted, share * counted)


def only_earns_cash(job: Job, symbol: str, start: int, held: Floats) -> bool:
    """Sizing scales the returns of holding, so they only say whose prices are worth reading."""
    member, root = job.members[symbol], math.sqrt(job.sessions_per_year)
    held = held[max(start - member.origin, 0) :]
    if (
        not len(held)
        or member.entry.legs
        or ((deviation := held.std()) * root > 0.03 and held.mean() * root < 2 * deviation)
    ):
        return False
    sessions, closes = job.panel.seen(member, len(job.calendar)).session_closes()
    return is_cash(closes[sessions >= job.panel.days[start]], job.sessions_per_year)
