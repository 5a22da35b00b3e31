"""The range of drawdowns to expect, from the account's resampled trades."""

from typing import Any

import numpy as np

from wfo_dist.evidence.drawdowns import resampled_drawdowns
from wfo_dist.results.outcome import Outcome

_FEWEST_EXITS, _HISTOGRAM_BINS = 10, 30


def resampled_drawdown(outcome: Outcome) -> dict[str, Any] | None:
    study = outcome.job.study
    sessions = np.vstack(outcome.holdings)[:, 1].astype(np.int64) - outcome.first
    exits = np.flatnonzero(np.bincount(sessions[sessions >= 0]))
    if len(exits) < _FEWEST_EXITS:
        return None
    drawn = resampled_drawdowns(outcome.returns, exits, study.evidence.resamples, study.search.seed)
    # Draws that differ only in their last bits would leave no room for the bins.
    counts, edges = np.histogram(drawn, _HISTOGRAM_BINS, (drawn.min(), max(drawn.max(), drawn.min() + 1e-6)))
    ranks = np.array([0.05, 0.5, 0.95]) * (len(drawn) - 1)
    low, median, high = np.interp(ranks, np.arange(len(drawn)), np.sort(drawn))
    return {"exits": len(exits), "p05": low, "median": median, "p95": high, "edges": edges, "counts": counts}
