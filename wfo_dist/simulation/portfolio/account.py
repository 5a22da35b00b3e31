"""The accounts of many cells, from bar to bar.

Between orders the units are fixed, so only what is held costs any time, and a run of bars is marked at once. All the
cells pass one stretch of bars before the next, which keeps its prices in the CPU's cache.
"""

from typing import Any

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.costs import LONG, SHORT
from wfo_dist.simulation.fills import (
    DUST,
    REBALANCE,
    RUIN,
    SIZE,
    carry,
    funding_due,
    interest_on,
    open_log,
    rescaling,
    write_off,
)
from wfo_dist.simulation.market import CLOSE, LOT, MIN_FEE
from wfo_dist.simulation.portfolio.prices import NO_FILL, TIMING, TRADED_TODAY, Prices
from wfo_dist.simulation.portfolio.state import (
    ACCOUNT,
    EXIT,
    MARKED_AT_ONCE,
    POSITION,
    SETTLED,
    Accounts,
    Run,
    Scratch,
    Targets,
)
from wfo_dist.simulation.portfolio.trading import (
    await_fills,
    has_changed,
    latest_price,
    take_up,
    trade_at_once,
    trade_bar,
)
from wfo_dist.simulation.shared_account import volatility_scales
from wfo_dist.simulation.vectors import LANES, write_values
from wfo_dist.study.execution import ExecutionSettings

_U = np.uint64
_ABSENT, _NO_EDGES = np.empty((0, 0)), np.empty(0, np.int64)
_STRETCH = 48  # Bars
_EXTRA_TERMS = ("cost_per_unit", "slippage", "slippage_ticks", "spread", "min_commission")
_EXTRA_SETTINGS = ("band", "whole_units", "min_volume", "max_volume_share")


def run_portfolio(
    prices: Prices,
    targets: Targets,
    settings: ExecutionSettings,
    sessions_per_year: float,
    bars: tuple[int, int],
    edges: Ints = _NO_EDGES,
    *,
    is_real: bool = False,
    returns: Floats | None = None,
) -> tuple[Run, Accounts, int]:
    """Trade each cell in its own account, from equity 1 at the first of the `bars`, which end with a session.

    An account that `is_real` keeps a log. After a ruin any other starts again with equity 1, at its next order.
    The bits of a cell's returns depend on no other cell and on no later bar. `returns` is room for them.
    Also gives the sessions on which `max_leverage` held a cell below its `target_volatility`.
    """
    cells, symbols = len(targets.bounds), len(prices.costs)
    shape, with_exits = (cells, int(prices.session[bars[1]])), bool(targets.params[:, :REBALANCE].any())
    every_terms = (settings, *settings.instruments.values())
    has_extras = any(getattr(settings, name) for name in _EXTRA_SETTINGS) or any(
        getattr(terms, name) for terms in every_terms for name in _EXTRA_TERMS
    )
    run = Run(
        *bars,
        is_real=False,
        fee_only=not (has_extras or with_exits or is_real or settings.target_volatility),
        with_exits=with_exits,
        band=float(settings.band),
        max_leverage=float(settings.max_leverage),
        scales=_ABSENT,
        edges=np.append(edges, np.iinfo(np.int64).max),
        returns=np.empty(shape) if returns is None else returns[:cells],
        tallies=np.zeros((cells, len(edges), 3)),
        gross=_ABSENT,
        traded=np.zeros((cells, len(targets.resizes)), bool),
        log=open_log(0),
        too_dear=np.zeros(symbols, np.int64),
    )
    limited = 0
    if settings.target_volatility:
        unscaled, in_fractions = run._replace(gross=np.zeros(shape)), prices.costs.copy()
        in_fractions[..., [LOT, MIN_FEE]] = 0
        _run(prices._replace(costs=in_fractions), targets, unscaled)
        wanted = settings.target_volatility / sessions_per_year**0.5
        scales, limited = volatility_scales(
            unscaled.returns, unscaled.gross, settings.volatility_bars, wanted, run.max_leverage
        )
        run = run._replace(scales=scales)
    if is_real:  # Each weight opens or changes a position, which is closed once.
        fills = 2 * int(targets.bounds[0, -1] + np.count_nonzero(prices.roll_gap))
        run = run._replace(is_real=True, log=open_log(fills + 1))
    return run, _run(prices, targets, run), limited


def _run(prices: Prices, targets: Targets, run: Run) -> Accounts:
    shape = len(targets.bounds), len(prices.costs)
    accounts = Accounts(
        np.zeros(shape[0], ACCOUNT),
        np.zeros(shape, POSITION),
        np.empty(shape, np.uint16),
        np.zeros(shape, np.uint8),
        np.zeros(shape if run.with_exits else (0, 0), EXIT),
    )
    totals, room = accounts.totals, shape[1] + 1
    totals["cash"] = totals["equity"] = totals["scale"] = 1
    totals["bar"], totals["row"] = run.start, 0 if len(targets.row_of_order) else np.arange(shape[0])
    scratch = Scratch(
        symbols=np.empty(room, np.uint16),
        changed=np.empty(room, np.uint8),
        prices=np.empty(room),
        values=np.empty(room),
        amounts=np.empty(room),
        rates=np.empty(room),
        seen=np.zeros(room, np.int64),
        orders=np.zeros(1, np.int64),
        marks=np.zeros(MARKED_AT_ONCE + LANES),
        fees=np.zeros(MARKED_AT_ONCE),
        funding=np.zeros(MARKED_AT_ONCE),
    )
    run.returns[:, : prices.session[run.start]] = 0
    _run_bars(prices, targets, run, accounts, scratch)
    return accounts


@lean_kernel
def _run_bars(prices: Prices, targets: Targets, run: Run, accounts: Accounts, scratch: Scratch) -> None:
    until, order = run.start, 0
    while until < run.end:
        while targets.bars[order] < min(until + _STRETCH, run.end):
            order += 1
        until = min(targets.bars[order], run.end)
        for cell in range(_U(len(accounts.totals))):
            while accounts.totals[cell].bar < until:
                _advance(prices, targets, run, accounts, scratch, cell)
    for cell in range(_U(len(accounts.totals))):
        _tally(run, accounts, cell, prices.session[run.end])


@inline
def _advance(
    prices: Prices, targets: Targets, run: Run, accounts: Accounts, scratch: Scratch, cell: Any
) -> None:
    """Trade the account's next bar, and mark it and any that follow until something may happen."""
    account = accounts.totals[cell]
    bar = account.bar
    _tally(run, accounts, cell, prices.session[bar])
    _note_gross(prices, run, accounts, cell, bar, bar - 1)
    while targets.bars[account.order] < bar:
        account.order += 1
    if targets.bars[account.order] == bar:
        order, account.order = _U(account.order), account.order + 1
        if len(targets.row_of_order):
            account.row = targets.row_of_order[order]
        size = targets.params[account.row, SIZE]
        if targets.resizes[order] or has_changed(targets, accounts, cell, order, size):
            changes, run.traded[cell, order] = take_up(targets, accounts, scratch, cell, order, size), True
            is_usual = run.fee_only and not account.waiting and prices.next_event[bar] != bar
            if is_usual and trade_at_once(prices, accounts, scratch, cell, _U(bar)):
                account.fills += changes
            else:
                await_fills(accounts, scratch, cell, run.with_exits)
    is_busy = account.waiting or run.with_exits or prices.next_event[bar] == bar
    timing = (
        trade_bar(prices, targets.params[account.row], run, accounts, scratch, cell, bar) if is_busy else -1
    )
    if timing < 0:
        _note_gross(prices, run, accounts, cell, bar, bar)
        end = _next_bar(prices, targets, run, accounts, cell, bar)
        _mark(prices, accounts, scratch, cell, _U(bar), _U(end - bar))
        bar, timing = _close_bars(prices, run, accounts, scratch, cell, bar, end), CLOSE
        if bar == end:
            account.bar = end
            return
    _ruin(prices, run, accounts, cell, bar, timing)


@inline
def _next_bar(prices: Prices, targets: Targets, run: Run, accounts: Accounts, cell: Any, bar: int) -> int:
    """The next on which anything but the prices can change."""
    account = accounts.totals[cell]
    if (run.with_exits and account.count) or len(run.gross):
        return bar + 1
    end = min(targets.bars[account.order], prices.next_event[bar + 1], run.end, bar + MARKED_AT_ONCE)
    for place in range(account.count if account.waiting and end > bar + 1 else 0):
        symbol, later = accounts.listed[cell, place], bar + 1
        if accounts.waiting[cell, symbol] != SETTLED:
            while later < end and prices.flags[symbol * prices.stride + later] & TIMING == NO_FILL:
                later += 1
            end = later
    return int(end)


@inline
def _mark(prices: Prices, accounts: Accounts, scratch: Scratch, cell: Any, first: Any, bars: Any) -> None:
    """The positions' value at each of some closes, their funding, and the fee for borrowing if a session ends there."""
    positions, listed, marks = accounts.positions[cell], accounts.listed[cell], scratch.marks
    count, stride = _U(accounts.totals[cell].count), _U(prices.stride)
    if bars == 1:
        value = 0.0
        for place in range(count):
            value += positions[listed[place]].units * prices.close[0, listed[place] * stride + first]
        marks[0] = value
    else:
        done = _U(0)
        while done < bars:
            write_values(marks, done, positions, listed[:count], prices.close, stride, first + done)
            done += _U(LANES)
    if len(prices.funding):
        for lane in range(bars):
            scratch.funding[lane] = 0.0
        for place in range(count):
            units, at = positions[listed[place]].units, listed[place] * stride + first
            for lane in range(bars):
                long, short = prices.funding[LONG, 0, at + lane], prices.funding[SHORT, 0, at + lane]
                scratch.funding[lane] += funding_due(units, long, short)
    if prices.borrows:
        for lane in range(bars):
            scratch.fees[lane] = 0.0
        for place in range(count):
            symbol = listed[place]
            units, at, costs = positions[symbol].units, symbol * stride + first, prices.costs[symbol]
            for lane in range(bars if units < 0 else _U(0)):
                fee = carry(costs, 0, units * prices.close[0, at + lane], 0.0)
                scratch.fees[lane] -= fee if prices.flags[at + lane] & TRADED_TODAY else 0.0


@inline
def _close_bars(
    prices: Prices, run: Run, accounts: Accounts, scratch: Scratch, cell: Any, first: int, end: int
) -> int:
    """Pay the interest and write the returns of the sessions that end. Returns the bar of a ruin, else `end`."""
    account, returns = accounts.totals[cell], run.returns[cell]
    cash, before, interest, reached = account.cash, account.equity, account.interest, end
    accrues = len(prices.interest) > 0 or prices.borrows
    for lane in range(_U(end - first)):
        bar, value = _U(first) + lane, scratch.marks[lane]
        session = prices.session[bar]
        ends_session = session != prices.session[bar + _U(1)]
        if len(prices.funding):
            cash -= scratch.funding[lane]
        if accrues and ends_session:
            rate = interest_on(prices.interest, session)
            earned = rate * (cash + (1 - prices.financed) * value)  # Futures are not paid for.
            cash, interest = cash + earned - scratch.fees[lane], interest + earned
        equity = cash + value
        if not equity > DUST * before:
            reached = int(np.int64(bar))
            break
        if ends_session:
            returns[_U(session)], before = equity / before - 1, equity
    account.cash, account.equity, account.interest = cash, before, interest
    factor = rescaling(before)
    if factor != 1 and not run.is_real:
        account.cash, account.equity, account.scale = cash * factor, before * factor, account.scale * factor
        for place in range(account.count):
            accounts.positions[cell, accounts.listed[cell, place]].units *= factor
    return reached


@inline
def _ruin(prices: Prices, run: Run, accounts: Accounts, cell: Any, bar: int, timing: int) -> None:
    account, session = accounts.totals[cell], prices.session[bar]
    _tally(run, accounts, cell, session)
    for place in range(account.count):
        symbol = accounts.listed[cell, place]
        position, at = accounts.positions[cell, symbol], symbol * prices.stride + bar
        write_off((latest_price(prices, at, timing),), 0.0, (position.units,), (run.log, at), RUIN)
        position.units, position.weight, accounts.waiting[cell, symbol] = 0.0, 0.0, SETTLED
        if run.with_exits:
            accounts.exits[cell, symbol].left = accounts.exits[cell, symbol].overnight = 0.0
    account.cash = account.equity = account.scale = 1.0
    account.count = account.wanted = account.waiting = 0
    account.ruins, run.returns[cell, session] = account.ruins + 1, -1.0
    while bar < run.end and (prices.session[bar] == session or run.is_real):
        if prices.session[bar] != session:
            run.returns[cell, prices.session[bar]] = 0.0
        bar += 1
    account.bar = bar


@inline
def _tally(run: Run, accounts: Accounts, cell: Any, session: int) -> None:
    """Record the state at every edge up to `session`, before anything in that session changes it."""
    account = accounts.totals[cell]
    while run.edges[account.edge] <= session:
        tally, held = run.tallies[cell, account.edge], 0
        for place in range(_U(account.count)):
            held += accounts.positions[cell, accounts.listed[cell, place]].units != 0
        tally[FILLS], tally[HELD], tally[RUINS] = account.fills, held, account.ruins
        account.edge += 1


@inline
def _note_gross(prices: Prices, run: Run, accounts: Accounts, cell: Any, bar: int, priced: int) -> None:
    if len(run.gross):
        account, session, gross = accounts.totals[cell], prices.session[bar], 0.0
        for place in range(account.count):
            symbol = accounts.listed[cell, place]
            gross += abs(
                accounts.positions[cell, symbol].units * prices.close[0, symbol * prices.stride + priced]
            )
        run.gross[cell, session] = max(run.gross[cell, session], gross / account.equity)
