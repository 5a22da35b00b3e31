"""One real account, with every fill on record."""

from dataclasses import dataclass

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.jit import kernel
from wfo_dist.simulation.account import RUINS, AccountBuffers, account_buffers, run_accounts
from wfo_dist.simulation.fills import CARRY, LOG_COLUMNS
from wfo_dist.simulation.market import Market
from wfo_dist.simulation.orders import MOST_ORDERS_A_BAR
from wfo_dist.simulation.resting import one_cell
from wfo_dist.simulation.schedule import BarSchedule, build_schedule

BAR, LEG, UNITS, PRICE, COST, REASON, POSITION = range(len(LOG_COLUMNS))
SERIES = ("returns", "exposure", "invested", "turnover")  # Of a record
_MOST_FILLS_A_BAR = MOST_ORDERS_A_BAR + 2  # A roll takes two, and a ruin one


@dataclass(frozen=True, eq=False)
class Record:
    """Series are by session, from the instrument's first."""

    returns: Floats
    exposure: Floats  # The legs' value at the close, long less short, as a share of equity
    invested: Floats  # The same, long plus short
    turnover: Floats  # Value traded, as a share of equity
    fills: Floats  # Rows of LOG_COLUMNS
    position: Floats  # Units of each leg at the end
    equity: float  # At the end. After a ruin it is zero, or the debt
    ruin: int | None  # The session


def follow(
    market: Market, targets: Floats, account_params: Floats, row_of_bar: Ints, start: int, barred: Bools
) -> Record:
    """Trade `targets[leg, bar]`, or orders, from equity 1 at bar `start`, each under its row of `account_params`.

    A negative row means that no cell is followed there, so the account goes flat without waiting to rebalance.
    It does the same on bars that are `barred`.
    """
    bars, schedule = targets.shape[1], build_schedule(market, account_params, start, row_of_bar, barred)
    returns, buffers, tally = _run(market, targets, account_params, schedule)
    fills = buffers.log.rows[: buffers.log.written[0]].copy()

    by_bar = returns[0] if market.dense else buffers.by_bar
    ruin = int(market.session[np.argmin(by_bar)]) if tally[0, 0, RUINS] else None
    shares, position, equity = _review(fills, market.mark, by_bar, market.last_bar)
    traded = 1 - np.sum(fills[:, UNITS] * fills[:, PRICE] + fills[:, COST]) + position @ market.close[:, -1]
    final = min(float(traded), 0.0) if ruin is not None else float(equity[-1])
    # One last row for interest, borrowing and a delisting, so that the rows add up to the equity.
    if market.accrues or market.mark[0, -1] != market.close[0, -1]:
        fills = np.vstack(
            [fills, [bars - 1, 0, 0.0, market.close[0, -1], traded - final, CARRY, position[0]]]
        )
    exposure, invested, turnover = shares
    return Record(returns[0], exposure, invested, turnover, fills, position, final, ruin)


def follow_returns(
    market: Market, targets: Floats, account_params: Floats, start: int, barred: Bools
) -> Floats:
    """Only the returns of `follow`, under one row of `account_params`."""
    return _run(
        market, targets, account_params, build_schedule(market, account_params, start, barred=barred)
    )[0][0]


def _run(
    market: Market, targets: Floats, account_params: Floats, schedule: BarSchedule
) -> tuple[Floats, AccountBuffers, Floats]:
    buffers, bars = account_buffers(market, schedule, _MOST_FILLS_A_BAR * market.close.size), targets.shape[1]
    returns, tally = np.empty((1, len(market.last_bar))), np.empty((1, 1, 3))
    run_accounts(
        market, buffers, one_cell(market, targets), account_params, np.array([bars, bars + 1]), returns, tally
    )
    return returns, buffers, tally


@kernel
def _review(fills: Floats, mark: Floats, by_bar: Floats, last_bar: Ints) -> tuple[Floats, ...]:
    """Exposure and turnover by session, the last position, and equity by bar."""
    legs, equity, growth = len(mark), np.empty(len(by_bar)), 1.0
    for bar in range(len(by_bar)):
        growth *= 1 + by_bar[bar] if by_bar[bar] > -1 else 1.0
        equity[bar] = growth
    shares, position, row = np.zeros((3, len(last_bar))), np.zeros(legs), 0
    for day in range(len(last_bar)):
        while row < len(fills) and fills[row, BAR] <= last_bar[day]:
            bar = int(fills[row, BAR])
            shares[2, day] += abs(fills[row, UNITS] * fills[row, PRICE]) / (equity[bar - 1] if bar else 1.0)
            position[int(fills[row, LEG])] = fills[row, POSITION]
            row += 1
        for leg in range(legs):
            share = position[leg] * mark[leg, last_bar[day]] / equity[last_bar[day]]
            shares[0, day] += share
            shares[1, day] += abs(share)
    return shares, position, equity
