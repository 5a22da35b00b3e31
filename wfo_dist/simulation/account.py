"""The account: the one place where targets become fills, equity and session returns.

It goes from event to event (an order, an exit, a roll), and marks the quiet bars between them
in one vectorised loop.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.simulation.changes import find_orders
from wfo_dist.simulation.fills import (
    NO_EXIT,
    ROLL,
    RUIN,
    SESSION_END,
    SIGNAL,
    TIME,
    PerLeg,
    deal,
    equity_after_costs,
    extremes,
    holds,
    prices_at,
    trailed,
    triggered_exit,
    worth,
)
from wfo_dist.simulation.market import BORROW, CLOSE, OPEN, PREVIOUS_CLOSE, Market

# Columns of `rules`, of the log of fills, and of a tally.
STOP_LOSS, TAKE_PROFIT, TRAILING_STOP, ATR_STOP, MAX_BARS, FLAT_AT_CLOSE, SIZE, MAX_LEVERAGE = range(8)
LOG_COLUMNS = ("bar", "leg", "units", "price", "cost", "reason", "position")
FILLS, HELD, RUINS = range(3)
_U = np.uint64  # Unsigned indices skip numba's check for negative ones, which blocks vectorising.
_RESCALE = 2.0**300


class Books(NamedTuple):
    """What a pass needs beside the market and the targets."""

    edges: Ints  # Bars before which to tally, ascending, then one beyond every bar
    equity: Floats  # Scratch: each bar's closing equity
    orders: Ints  # Scratch
    log: Floats  # Empty for candidates. With a log the account is a real one: ruin is final
    rule_of_bar: Ints  # Empty for candidates. Else the row of `rules` that each bar's target comes with
    start: int  # The first bar


@lean_kernel
def run_accounts(
    market: Market,
    books: Books,
    flat: PerLeg,
    targets: Array,
    rules: Floats,
    returns: Floats,
    tallies: Floats,
) -> int:
    """Run an account for each of `targets[cell, leg, bar]`; `flat` has a zero for each leg.

    Fills `returns[cell, session]`, and `tallies[cell, edge]` with the fills and ruins before each edge
    and whether a position is carried over it. Returns the rows that the last account logged.
    """
    logged = 0
    for cell in range(len(targets)):
        logged = _run(market, books, flat, targets[cell], rules, cell, returns[cell], tallies[cell])
    return logged


@inline
def _run(
    market: Market,
    books: Books,
    flat: PerLeg,
    targets: Array,
    rules: Floats,
    row: int,
    out: Floats,
    tally: Floats,
) -> int:
    bars, legs, log, equity = len(market.session), len(flat), books.log, books.equity
    books.orders[find_orders(targets, legs, bars, books.orders)] = bars
    cash, units, acted, scale = 1.0, flat, flat, 1.0
    side, stop, profit, trail, deadline, timed = 0.0, -np.inf, np.inf, 0.0, bars, TIME
    watching = False
    fills = ruins = logged = written = edge = order = roll = 0
    bar = books.start
    equity[:bar] = 1.0

    while True:
        while books.edges[_U(edge)] <= bar:
            tally[_U(edge), FILLS], tally[_U(edge), HELD], tally[_U(edge), RUINS] = fills, holds(units), ruins
            edge += 1
        if bar >= bars:
            break
        now, before = _U(bar), _U(max(bar - 1, 0))
        while books.orders[_U(order)] <= bar:
            order += 1
        while market.rolls[_U(roll)] <= bar:
            roll += 1
        ordered = False
        for leg in range(legs):
            ordered |= bar > 0 and targets[leg, before] != acted[leg]
        if len(books.rule_of_bar):
            row = books.rule_of_bar[before]
        rule = _U(row)
        timing = market.timing[now]
        if timing == PREVIOUS_CLOSE and (
            (rules[rule, FLAT_AT_CLOSE] and market.session[now] != market.session[before])
            or (roll and market.rolls[_U(roll - 1)] == bar)
        ):
            timing = CLOSE if np.isnan(worth(0.0, flat, prices_at(market.open, now, flat))) else OPEN

        if roll and market.rolls[_U(roll - 1)] == bar:
            cash, logged = _roll(market, now, cash, units, log, logged)
            stop += side * market.roll_gap[0, now]
            profit += side * market.roll_gap[0, now]

        # Exits come after a fill at the open, and before one at the close.
        solvent = True
        for phase in range(2):
            if ordered and solvent and phase == (timing == CLOSE):
                quoted = before if timing == PREVIOUS_CLOSE else now
                prices = prices_at(market.open if timing == OPEN else market.close, quoted, flat)
                closing = phase == 1 and rules[rule, FLAT_AT_CLOSE] != 0 and _ends_session(market, now)
                per_equity, acted = _wanted(market, targets, before, rules, rule, prices, acted, closing)
                left = worth(cash, units, prices)
                if left > 0:
                    left = equity_after_costs(market, quoted, prices, left, units, per_equity)
                solvent = left > 0
                if solvent:
                    was, wanted = units, _capped(market, before, units, per_equity, left, scale)
                    cash, logged, got = _trade(
                        market, now, quoted, prices, cash, was, wanted, SIGNAL, log, logged
                    )
                    units = wanted
                    fills += units != was
                    if not holds(units):
                        watching, deadline = False, bars
                    elif not holds(was) or units[0] * was[0] < 0:
                        side = 1.0 if units[0] > 0 else -1.0
                        stop, profit, trail = _levels(market, before, rules, rule, side, side * got)
                        watching = stop > -np.inf or profit < np.inf
                        deadline, timed = _deadline(market, bar, rules, rule, phase)
                else:
                    cash, logged = _write_off(bar, prices, cash, units, log, logged)
            if phase == 0 and solvent and watching:
                reason, price = triggered_exit(market, now, side, stop, profit)
                if reason == NO_EXIT:
                    stop = trailed(stop, extremes(market, now, side)[1], trail)
                else:
                    prices = tuple_setitem(flat, 0, price)
                    cash, logged, _ = _trade(market, now, now, prices, cash, units, flat, reason, log, logged)
                    units, watching, deadline, solvent = flat, False, bars, cash > 0
                    fills += 1
        if solvent and deadline == bar:
            prices = prices_at(market.close, now, flat)
            cash, logged, _ = _trade(market, now, now, prices, cash, units, flat, timed, log, logged)
            units, watching, deadline = flat, False, bars
            fills += 1

        until = ruin = bar
        if solvent:
            until = min(books.orders[_U(order)], market.rolls[_U(roll)], deadline)
            if watching:
                until, stop = _first_touch(market, bar + 1, until, side, stop, profit, trail)
            cash, ruin = _mark(market, bar, until, cash, units, equity)
            if ruin < until:
                cash, logged = _write_off(ruin, prices_at(market.mark, ruin, flat), cash, units, log, logged)
        if ruin < until or not solvent:
            while books.edges[_U(edge)] <= ruin:
                tally[_U(edge), FILLS], tally[_U(edge), HELD], tally[_U(edge), RUINS] = (
                    fills,
                    holds(units),
                    ruins,
                )
                edge += 1
            session = market.session[ruin]
            _write_returns(market, equity, out, written, session)
            out[session], written = -1.0, session + 1
            until = bars if len(log) else market.last_bar[session] + 1
            equity[market.last_bar[session] : until] = 1.0
            cash, units, acted, scale, watching, deadline = 1.0, flat, flat, 1.0, False, bars
            ruins += 1
        elif not (1 / _RESCALE < equity[now] < _RESCALE) and not len(log) and market.session[now] > 0:
            # Years of churning minute bars would underflow to a false ruin. Powers of two change no return.
            factor = _RESCALE if equity[now] < 1 else 1 / _RESCALE
            session = market.session[now]
            _write_returns(market, equity, out, written, session)
            for index in range(market.last_bar[session - 1], until):
                equity[index] *= factor
            for leg in range(legs):
                units = tuple_setitem(units, leg, units[leg] * factor)
            cash, scale, written = cash * factor, scale * factor, max(written, session)
        bar = until

    _write_returns(market, equity, out, written, len(market.last_bar))
    return logged


@inline
def _wanted(
    market: Market,
    targets: Array,
    bar: Any,
    rules: Floats,
    rule: Any,
    prices: PerLeg,
    acted: PerLeg,
    flat: bool,
) -> tuple[PerLeg, PerLeg]:
    """Units per unit of equity for each leg whose target changed (else NaN), and the targets."""
    per_equity = acted
    for leg in range(len(acted)):
        target = np.float64(targets[leg, bar])
        wanted = target * rules[rule, SIZE]
        if market.exposure.size and target != 0:
            most = rules[rule, MAX_LEVERAGE]
            wanted = max(-most, min(wanted * market.exposure[leg, bar], most))
        if market.by_value:
            wanted /= prices[leg]
        per_equity = tuple_setitem(
            per_equity, leg, 0.0 if flat else wanted if target != acted[leg] else np.nan
        )
        acted = tuple_setitem(acted, leg, target)
    return per_equity, acted


@inline
def _capped(
    market: Market, bar: Any, units: PerLeg, per_equity: PerLeg, equity: float, scale: float
) -> PerLeg:
    for leg in range(len(units)):
        if not np.isnan(per_equity[leg]):
            wanted = per_equity[leg] * equity
            if market.cap.size:
                wanted = max(-market.cap[leg, bar] * scale, min(wanted, market.cap[leg, bar] * scale))
            units = tuple_setitem(units, leg, wanted)
    return units


@inline
def _trade(
    market: Market,
    bar: Any,
    quoted: Any,
    prices: PerLeg,
    cash: float,
    units: PerLeg,
    wanted: PerLeg,
    reason: int,
    log: Floats,
    logged: int,
) -> tuple[float, int, float]:
    """Go from `units` to `wanted`. Returns the cash, the log's length and the price got."""
    got = np.nan
    for leg in range(len(units)):
        bought = wanted[leg] - units[leg]
        if bought != 0:
            got, fee = deal(market, leg, quoted, prices[leg], bought > 0)
            cash -= bought * got + abs(bought) * fee
            logged = _record(log, logged, (bar, leg, bought, got, abs(bought) * fee, reason, wanted[leg]))
    return cash, logged, got


@inline
def _roll(
    market: Market, bar: Any, cash: float, units: PerLeg, log: Floats, logged: int
) -> tuple[float, int]:
    """Close the old contract at the last close, and open the new one the gap away. Both sides pay."""
    before = bar - _U(1)
    for leg in range(len(units)):
        if units[leg] != 0 and market.roll_gap[leg, bar] != 0:
            gaps = ((-units[leg], 0.0, 0.0), (units[leg], market.roll_gap[leg, bar], units[leg]))
            for bought, gap, held in gaps:
                got, fee = deal(market, leg, before, market.close[leg, before], bought > 0)
                cash -= bought * (got + gap) + abs(bought) * fee
                logged = _record(log, logged, (bar, leg, bought, got + gap, abs(bought) * fee, ROLL, held))
    return cash, logged


@inline
def _write_off(
    bar: int, prices: PerLeg, cash: float, units: PerLeg, log: Floats, logged: int
) -> tuple[float, int]:
    for leg in range(len(units)):
        if units[leg] != 0:
            logged = _record(log, logged, (bar, leg, -units[leg], prices[leg], 0.0, RUIN, 0.0))
    return worth(cash, units, prices), logged


@inline
def _record(log: Floats, row: int, fill: tuple[Any, ...]) -> int:
    if not len(log):
        return row
    log[row, 0], log[row, 1], log[row, 2], log[row, 3], log[row, 4], log[row, 5], log[row, 6] = fill
    return row + 1


@inline
def _levels(
    market: Market, bar: Any, rules: Floats, rule: Any, side: float, entry: float
) -> tuple[float, float, float]:
    """The stop level, profit level and trailing distance that an entry sets. A short's are negated."""
    stop, profit = trailed(-np.inf, entry, rules[rule, STOP_LOSS]), np.inf
    if rules[rule, TAKE_PROFIT]:
        profit = entry + rules[rule, TAKE_PROFIT] * abs(entry)
    if rules[rule, ATR_STOP] and not np.isnan(market.atr[0, bar]):
        stop = max(stop, entry - rules[rule, ATR_STOP] * market.atr[0, bar])
    return trailed(stop, entry, rules[rule, TRAILING_STOP]), profit, rules[rule, TRAILING_STOP]


@inline
def _deadline(market: Market, bar: int, rules: Floats, rule: Any, at_close: int) -> tuple[int, int]:
    """The bar at whose close a position opened on `bar` must go, and why."""
    deadline = len(market.session)
    if rules[rule, MAX_BARS]:
        deadline = min(deadline, bar + at_close + int(rules[rule, MAX_BARS]) - 1)
    if rules[rule, FLAT_AT_CLOSE] and market.last_bar[market.session[bar]] < deadline:
        return market.last_bar[market.session[bar]], SESSION_END
    return deadline, TIME


@inline
def _ends_session(market: Market, bar: Any) -> bool:
    return market.last_bar[_U(market.session[bar])] == np.int64(bar)


@inline
def _first_touch(
    market: Market, start: int, end: int, side: float, stop: float, profit: float, trail: float
) -> tuple[int, float]:
    """The first bar that reaches a level, else `end`, and where the stop has trailed to by then."""
    for bar in range(_U(start), _U(end)):
        worst, best = extremes(market, bar, side)
        if worst <= stop or best >= profit:
            return int(np.int64(bar)), stop
        stop = trailed(stop, best, trail)
    return end, stop


@inline
def _mark(
    market: Market, start: int, end: int, cash: float, units: PerLeg, equity: Floats
) -> tuple[float, int]:
    """Write the closing equity of quiet bars. Returns the cash, and the bar of a ruin or else `end`."""
    if not market.accrues:
        ruined = False
        for bar in range(_U(start), _U(end)):
            equity[bar] = value = worth(cash, units, prices_at(market.mark, bar, units))
            ruined |= value <= 0
        if not ruined:
            return cash, end
    for bar in range(_U(start), _U(end)):
        prices = prices_at(market.mark, bar, units)
        if _ends_session(market, bar):
            owed = 0.0
            for leg in range(len(units)):
                held = units[leg] * prices[leg]
                owed += market.interest * (1 - market.financed) * held + market.costs[leg, BORROW] * min(
                    held, 0.0
                )
            cash = cash * (1 + market.interest) + owed
        equity[bar] = worth(cash, units, prices)
        if equity[bar] <= 0:
            return cash, int(np.int64(bar))
    return cash, end


@inline
def _write_returns(market: Market, equity: Floats, out: Floats, start: int, end: int) -> None:
    last_bar, one = market.last_bar, _U(1)
    if start == 0 and end > 0:
        out[0] = equity[last_bar[0]] - 1
    if market.dense:
        for session in range(_U(max(start, 1)), _U(end)):
            out[session] = equity[session] / equity[session - one] - 1
    else:
        for session in range(_U(max(start, 1)), _U(end)):
            out[session] = equity[_U(last_bar[session])] / equity[_U(last_bar[session - one])] - 1
