"""The plain figures of an outcome: performance, and what the trades were like."""

from typing import Any

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.engine.job import Job
from wfo_dist.engine.outcome import Outcome
from wfo_dist.simulation.objectives import Scoring
from wfo_dist.simulation.scoresheet import score_series


def performance(job: Job, returns: Floats) -> dict[str, Any]:
    year = job.scoring.sessions_per_year
    equity = np.cumprod(np.append(1.0, 1 + returns))
    return {
        "sessions": len(returns),
        "sharpe": score_series(Scoring("sharpe", year, job.scoring.risk_free), [returns])[0],
        "total_return": equity[-1] - 1,
        "annual_return": max(equity[-1], 0) ** (year / len(returns)) - 1,
        "volatility": returns.std(ddof=1) * np.sqrt(year) if len(returns) > 1 else None,
        "max_drawdown": np.max(1 - equity / np.maximum.accumulate(equity)),
    }


def trade_statistics(job: Job, outcome: Outcome) -> dict[str, Any]:
    """Overall, and by fold. A holding belongs to the fold in which it was opened."""
    trips = np.vstack(
        [account.record.trips + account.origin * np.array([1, 1, 0, 0]) for account in outcome.accounts]
    )
    invested = outcome.combined(lambda account: account.record.invested)

    def between(start: int, end: int) -> dict[str, Any]:
        first, last, bars, profit = trips[(trips[:, 0] >= start) & (trips[:, 0] < end)].T
        span = slice(max(start - outcome.first, 0), end - outcome.first)
        traded, excess = outcome.turnover[span].mean(), outcome.returns[span].mean() - job.scoring.rate
        lost = -profit[profit < 0].sum()
        return {
            "count": len(profit),
            "hit_rate": np.mean(profit > 0) if len(profit) else None,
            "profit_factor": profit[profit > 0].sum() / lost if lost else None,
            "holding_sessions": np.mean(last - first) if len(profit) else None,
            "holding_bars": bars.mean() if len(profit) else None,
            "exposure": invested[span].mean(),
            "turnover": traded * job.scoring.sessions_per_year,
            # To first order, a further basis point costs that share of the value traded.
            "break_even_cost_bps": job.study.execution.cost_bps + 1e4 * excess / traded if traded else None,
        }

    folds = {
        choice.fold.number: choice.fold
        for choices in outcome.selection.choices.values()
        for choice in choices
    }
    by_fold = [
        {"fold": number, **between(fold.test_start, fold.test_end)}
        for number, fold in sorted(folds.items())
        if not fold.is_pending and not job.layout  # Its folds are no stretches of the one series.
    ]
    return {**between(0, len(job.calendar)), "by_fold": by_fold}
