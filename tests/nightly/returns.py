"""Simulated session returns of known Sharpe ratio, and how often they raise a performance alert."""

from functools import lru_cache

import numpy as np

from wfo_dist.evidence.monitoring import watch_drawdown, watch_returns
from wfo_dist.study.alerts import AlertSettings

YEAR, VOLATILITY = 252, 0.01
KINDS = ("normal", "fat-tailed", "clustered", "skewed", "in and out")


@lru_cache(maxsize=1)
def shocks(kind, sessions, paths):
    """[path, session] with mean 0 and variance 1, and the weight of each session in the mean return."""
    rng, shape = np.random.default_rng([sessions, KINDS.index(kind)]), (sessions, paths)
    if kind == "normal":
        return rng.standard_normal(shape).T, 1.0
    if kind == "fat-tailed":
        return rng.standard_t(4, shape).T / np.sqrt(2), 1.0
    if kind == "skewed":  # A skewness of -1.
        return (4 - rng.gamma(4, size=shape).T) / 2, 1.0
    draws = rng.standard_t(6, shape) / np.sqrt(1.5)
    if kind == "in and out":  # Flat half the time, in spells of a quarter on average.
        invested = (np.cumsum(rng.random(shape) < 4 / YEAR, axis=0) + np.arange(paths)).T % 2
        return draws.T * invested * np.sqrt(2), 2 * invested
    variance = np.ones(paths)
    for row in draws:  # GARCH(1, 1)
        row *= np.sqrt(variance)
        variance = 0.02 + 0.08 * row**2 + 0.9 * variance
    return draws.T, 1.0


def alarm_rate(kind, years, before, after, paths):
    """The share of paths with an alert in the year after a record of `years`, as the Sharpe ratio changes."""
    noise, weight = shocks(kind, (years + 1) * YEAR, paths)
    sharpe, limits = np.repeat([before, after], [years * YEAR, YEAR]), AlertSettings()
    raised = 0
    for returns in VOLATILITY * (noise + weight * sharpe / np.sqrt(YEAR)):
        watches = (
            watch_returns(returns, YEAR, limits.shortfall),
            watch_drawdown(returns, YEAR, limits.drawdown),
        )
        raised += any((watch.alarms >= years * YEAR).any() for watch in watches)
    return raised / paths
