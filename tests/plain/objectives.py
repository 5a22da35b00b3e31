"""The objectives, from their definitions. None is undefined."""

import math
from itertools import accumulate
from statistics import linear_regression


def mean(values):
    return math.fsum(values) / len(values)


def ratio(numerator, denominator):
    return None if denominator < 1e-12 else numerator / denominator


def equities(returns):
    return list(accumulate(returns, lambda equity, change: equity * (1 + change), initial=1.0))


def depths(returns):
    curve = equities(returns)
    return [1 - equity / peak for equity, peak in zip(curve, accumulate(curve, max), strict=True)][1:]


def yearly_growth(returns, per_year):
    return equities(returns)[-1] ** (per_year / len(returns)) - 1


def excess_of(returns, per_year, risk_free):
    """`risk_free` is yearly: one rate, or a list with each session's."""
    rates = risk_free if isinstance(risk_free, list) else [risk_free] * len(returns)
    return [change - rate / per_year for change, rate in zip(returns, rates, strict=True)]


def sharpe(returns, per_year, risk_free):
    if len(returns) < 2:
        return None
    excess = excess_of(returns, per_year, risk_free)
    centre = mean(excess)
    deviation = math.sqrt(math.fsum((change - centre) ** 2 for change in excess) / (len(excess) - 1))
    return ratio(centre * math.sqrt(per_year), deviation)


def sortino(returns, per_year, risk_free):
    excess = excess_of(returns, per_year, risk_free)
    downside = math.sqrt(mean([min(change, 0) ** 2 for change in excess]))
    return ratio(mean(excess) * math.sqrt(per_year), downside)


def total_return(returns, per_year, risk_free):
    return equities(returns)[-1] - 1


def calmar(returns, per_year, risk_free):
    return ratio(yearly_growth(returns, per_year), max(depths(returns)))


def return_over_avg_drawdown(returns, per_year, risk_free):
    return ratio(yearly_growth(returns, per_year), mean(depths(returns)))


def robust_mar(returns, per_year, risk_free):
    if len(returns) < 2:
        return None
    logs = [math.log(equity) for equity in equities(returns)[1:]]
    slope = linear_regression(range(len(logs)), logs).slope
    return ratio(math.exp(per_year * slope) - 1, max(depths(returns)))


OBJECTIVES = {
    objective.__name__: objective
    for objective in (sharpe, total_return, calmar, return_over_avg_drawdown, robust_mar, sortino)
}
