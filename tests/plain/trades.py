"""The trades of a window, and their objectives. None is undefined."""

import math
from statistics import mean, stdev


def opening_equities(returns, sessions):
    """At the close before each session. An account starts again after a ruin."""
    equities = [1.0]
    for session in range(sessions):
        equities.append(equities[-1] * (1 + returns.get(session, 0.0)) or 1.0)
    return equities


def trades_in(window, orders, returns, made):
    """(session, return) of one instrument's trades that are entered in the window, as they stand at its end.

    `made(session)` is the instrument's part of the account's return, beyond interest.
    """
    opening, trades, trade = opening_equities(returns, window.stop), [], None
    for session in window:
        counted = 0.0  # Of what the instrument has made in this session
        for _, was, units, before, after in (order for order in orders if order[0] == session):
            reverses = was[0] * units[0] < 0
            if reverses or any(was) != any(units):
                closing = abs(was[0]) / abs(was[0] - units[0]) if reverses else any(was)
                equity = before + closing * (after - before)
                if trade:
                    trade["profit"] += equity - opening[session] - counted
                trade = {"session": session, "stake": equity, "profit": 0.0} if any(units) else None
                trades += [trade] if trade else []
                counted = equity - opening[session]
        if trade:
            trade["profit"] += made(session) * opening[session] - counted
    return [(trade["session"], trade["profit"] / trade["stake"]) for trade in trades]


def lost(trades):
    return -math.fsum(trade for trade in trades if trade < 0)


def profit_factor(trades):
    return math.fsum(trade for trade in trades if trade > 0) / lost(trades) if lost(trades) >= 1e-12 else None


def sqn(trades):
    if lost(trades) < 1e-12 or len(trades) < 2 or stdev(trades) < 1e-12:
        return None
    return math.sqrt(len(trades)) * mean(trades) / stdev(trades)


TRADE_OBJECTIVES = {"profit_factor": profit_factor, "sqn": sqn}
