"""The evidence that needs each instrument's own account."""

import math
from statistics import median
from typing import Any

import numpy as np

from wfo_dist import evidence
from wfo_dist.arrays import Floats
from wfo_dist.evidence.dependence import FEWEST_SESSIONS
from wfo_dist.evidence.sharpe import sharpe_from_sums
from wfo_dist.job import Job
from wfo_dist.results.outcome import Account, Outcome


def by_instrument(job: Job, outcome: Outcome, excess: Floats, block: float) -> list[dict[str, Any]]:
    """`excess` is [account, session]. `p_value` is corrected for the number of instruments."""
    sessions = outcome.counted.sum(axis=1)
    holding = (
        (outcome.aligned(account, account.held) - outcome.rates)[counted]
        for account, counted in zip(outcome.accounts, outcome.counted, strict=True)
    )
    sharpes, held = (
        sharpe_from_sums(sessions, *np.array([(row.sum(), row @ row) for row in rows]).T)
        * math.sqrt(job.sessions_per_year)
        for rows in (excess, holding)
    )
    sharpes[[account.record.ruin is not None for account in outcome.accounts]] = np.nan
    held[[account.held.min(initial=0) <= -1 for account in outcome.accounts]] = np.nan
    tested = np.isfinite(sharpes) & (sessions >= FEWEST_SESSIONS)
    p_values = np.full(len(sharpes), np.nan)
    if tested.any():
        settings = job.study.evidence.resamples, job.study.search.seed
        p_values[tested] = evidence.stepm(excess if tested.all() else excess[tested], block, *settings)
    return [
        {
            "symbol": account.symbol,
            "sessions": sessions[row],
            "sharpe": sharpes[row],
            "buy_and_hold_sharpe": held[row],
            "total_return": _total_return(job, account),
            "profit": outcome.profits[account.symbol],
            "p_value": p_values[row],
            "significant": p_values[row] <= 0.05,
        }
        for row, account in enumerate(outcome.accounts)
    ]


def _total_return(job: Job, account: Account) -> float:
    """Over several paths, that of their mean returns, as for the study's own series."""
    record = account.record
    return max(float(np.prod(1 + record.returns)) if job.splitter.paths else record.equity, 0) - 1


def effective_sample(job: Job, outcome: Outcome) -> dict[str, Any]:
    """Holdings of different instruments overlap in time, so `episodes` are the median instrument's."""
    episodes = list(map(len, outcome.holdings))
    signals, bars = [], 0.0
    for account in outcome.accounts:
        record, member = account.record, job.members[account.symbol]
        bars += member.entry.bars - job.panel.bars_before([account.symbol], account.start)
        side = np.sign(record.invested if member.entry.legs else record.exposure)[
            account.start - account.origin :
        ]
        if side.any():  # A strategy that is flat at every close leaves no trace here.
            signals.append(evidence.effective_signals(side))
    return {
        "bars": round(bars),
        "holdings": sum(episodes),
        "episodes": median(episodes),
        "independent_signals": median(signals) if signals else None,
    }
