"""Where a portfolio strategy's profit came from."""

import numpy as np

from wfo_dist.results.outcome import Outcome
from wfo_dist.results.round_trips import LARGEST, PROFIT
from wfo_dist.schemas import PortfolioSummary
from wfo_dist.simulation.shares import sectors_by_symbol


def portfolio_figures(outcome: Outcome) -> PortfolioSummary:
    """The two sides add up to the instruments' profits, and so do the sectors if every symbol has one."""
    trips, profits = np.vstack([own for by_path in outcome.round_trips for own in by_path]), outcome.profits
    long, short = (
        float(trips[side * trips[:, LARGEST] > 0, PROFIT].sum()) / len(outcome.shared) for side in (1, -1)
    )
    sector_of = sectors_by_symbol(outcome.job.study.execution)
    sectors = dict.fromkeys(sector_of.values(), 0.0)
    for symbol in sorted(profits.keys() & sector_of.keys()):
        sectors[sector_of[symbol]] += profits[symbol]
    return {"long_profit": long, "short_profit": short, "sector_profits": sectors}
