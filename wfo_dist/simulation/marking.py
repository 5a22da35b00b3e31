"""Marking an account to market: bars' returns between events, and sessions' returns from those."""

from typing import Any

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.fills import PerLeg, differ, prices_at, worth
from wfo_dist.simulation.market import BORROW, Market

_U = np.uint64  # Unsigned indices skip numba's check for negative ones, which blocks vectorising.


@inline
def ends_session(market: Market, bar: Any) -> bool:
    return market.last_bar[_U(market.session[bar])] == np.int64(bar)


@inline
def mark(
    market: Market,
    start: int,
    end: int,
    cash: float,
    units: PerLeg,
    flat: PerLeg,
    equity: float,
    out: Floats,
) -> tuple[float, float, int]:
    """Write the returns of bars on which nothing more is traded, given the `equity` before them.

    Returns the cash and the equity after them, and the bar of a ruin or else `end`.
    """
    one, first, last = _U(1), _U(start), _U(end - 1)
    if not market.accrues:
        closing = worth(cash, units, prices_at(market.mark, first, flat))
        out[first] = closing / equity - 1
        ruined = closing <= 0
        if first < last and differ(units, flat):
            for bar in range(first, last):
                closing = worth(cash, units, prices_at(market.mark, bar + one, flat))
                out[bar + one] = closing / worth(cash, units, prices_at(market.mark, bar, flat)) - 1
                ruined |= closing <= 0
            closing = worth(cash, units, prices_at(market.mark, last, flat))
        elif first < last:
            for bar in range(first, last):
                out[bar + one] = 0.0
        if not ruined:
            return cash, closing, end

    for bar in range(first, last + one):
        prices = prices_at(market.mark, bar, flat)
        if ends_session(market, bar):
            earned = 0.0
            for leg in range(len(units)):
                held = units[leg] * prices[leg]
                earned += market.interest * (1 - market.financed) * held + market.costs[leg, BORROW] * min(
                    held, 0.0
                )
            cash = cash * (1 + market.interest) + earned
        previous, equity = equity, worth(cash, units, prices)
        out[bar] = equity / previous - 1
        if equity <= 0:
            return cash, equity, int(np.int64(bar))
    return cash, equity, end


@inline
def compound(market: Market, by_bar: Floats, out: Floats) -> None:
    """Each session's return from its bars', in a fixed order."""
    start = _U(0)
    for session in range(len(out)):
        end = _U(market.last_bar[session] + 1)
        out[session] = by_bar[start] if end == start + _U(1) else total_return(by_bar[start:end])
        start = end


@lean_kernel
def total_return(returns: Floats) -> float:
    a = b = c = d = 1.0  # Four products hide each other's latency.
    whole = _U(len(returns) - len(returns) % 4)
    for at in range(_U(0), whole, _U(4)):
        a, b = a * (1 + returns[at]), b * (1 + returns[at + _U(1)])
        c, d = c * (1 + returns[at + _U(2)]), d * (1 + returns[at + _U(3)])
    for at in range(whole, _U(len(returns))):
        a *= 1 + returns[at]
    return (a * b) * (c * d) - 1
