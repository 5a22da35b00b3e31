"""The performance of a series of session returns."""

from typing import Any

import numpy as np

from wfo_dist.arrays import Days, Floats
from wfo_dist.job import Job
from wfo_dist.scoring.scoresheet import score_series
from wfo_dist.scoring.sweep import sharpe_scoring


def performance(job: Job, sessions: Days, returns: Floats) -> dict[str, Any]:
    year = job.sessions_per_year
    equity = np.cumprod(np.append(1.0, 1 + returns))
    return {
        "sessions": len(returns),
        "sharpe": score_series(sharpe_scoring(job).at(job.calendar.searchsorted(sessions)), [returns])[0],
        "total_return": equity[-1] - 1,
        "annual_return": max(equity[-1], 0) ** (year / len(returns)) - 1,
        "volatility": returns.std(ddof=1) * np.sqrt(year) if len(returns) > 1 else None,
        "max_drawdown": np.max(1 - equity / np.maximum.accumulate(equity)),
    }


def without_doubtful(job: Job, sessions: Days, returns: Floats) -> dict[str, Any] | None:
    """The performance without the sessions that rest on a doubtful price, if it has any."""
    doubtful = np.isin(sessions, np.array(job.doubtful, "M8[D]"))
    if doubtful.all() or not doubtful.any():
        return None
    return {"left_out": sessions[doubtful], **performance(job, sessions[~doubtful], returns[~doubtful])}
