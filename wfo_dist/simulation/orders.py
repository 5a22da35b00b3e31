"""What one instrument's targets and exits ask for, and when.

No order's time or price depends on money, so they are listed without an account, which sizes them afterwards.
The listing jumps from one bar on which something may happen to the next.
"""

from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.jit import inline, tuple_setitem
from wfo_dist.simulation.changes import Targets, targets_at
from wfo_dist.simulation.costs import LONG_EARLIER, SHORT_EARLIER
from wfo_dist.simulation.exits import (
    NO_EXIT,
    Trail,
    deadline_of,
    first_touch,
    has_rested,
    levels,
    trail_of,
    triggered,
)
from wfo_dist.simulation.fills import (
    AMOUNT,
    DELISTING,
    EVERY_LEG,
    FLAT_AT_CLOSE,
    HALF_SPREAD,
    HIGH,
    HOLDING,
    IS_MAKER,
    LONG_FUNDED,
    LOW,
    MAX_LEVERAGE,
    MOST_UNITS,
    NO_DEADLINE,
    PRICE,
    REBALANCE,
    RESIZE,
    RESIZE_IF_SMALLER,
    ROLL,
    SESSION_END,
    SHORT_FUNDED,
    SIGNAL,
    SIZE,
    TAG,
    TIME,
    Orders,
    PerLeg,
    differ,
    half_spread_at,
    price_and_fee,
    prices_at,
    quote_at,
    worth,
    zeros_like,
)
from wfo_dist.simulation.market import CLOSE, FEE_RATE, MAKER_RATE, OPEN, PREVIOUS_CLOSE, RANGE_SLIP, Market
from wfo_dist.simulation.schedule import (
    BARRED,
    FROZEN,
    NEW_MEMBER,
    NEW_PERIOD,
    ROLLS,
    UNTRADABLE,
    BarSchedule,
    next_period,
)
from wfo_dist.study.execution import ANY_CHANGE, NEW_SIGNAL, NEXT_SESSION

MOST_ORDERS_A_BAR = 7  # A roll, a resize, two entries, an exit after each, and a timed exit
_U = np.uint64


class Exits(NamedTuple):
    """How the open position may end. A short's levels are negated, so that both sides read alike."""

    side: float
    stop: float
    profit: float
    trail: Trail
    deadline: int  # The bar at whose close it must go
    deadline_reason: int


class Pause(NamedTuple):
    """After an exit, a target that keeps its sign is not acted on."""

    until: int  # The first bar that acts on it again. 0 is no pause
    is_strict: bool  # Nor is any other target


class ListingState(NamedTuple):
    """Where a listing has got to."""

    bar: int  # The orders of all earlier bars are listed
    first: int  # The first bar on which the account can act
    change: int  # A place in the list of the bars that follow a change of target
    acted_on: PerLeg  # The last targets
    sides: PerLeg  # 1, 0 or -1
    exits: Exits
    pause: Pause
    entries: int  # Of a rule that gives Orders: those that make up the position


def nothing_listed(flat: PerLeg) -> ListingState:
    """For Python, which cannot call the kernels' helpers."""
    exits = Exits(0.0, -np.inf, np.inf, Trail(0.0, 0.0), NO_DEADLINE, TIME)
    return ListingState(0, 1, 0, flat, flat, exits, Pause(0, False), 0)


def room_for_orders(market: Market, orders: int) -> Orders:
    has_extras = market.cap.size or market.costs[:, RANGE_SLIP].any()
    fields = HOLDING + 1 if market.has_places else MOST_UNITS + 1 if has_extras else LOW
    has_makers = (market.costs[:, MAKER_RATE] != market.costs[:, FEE_RATE]).any()
    if has_makers or len(market.half_spread) or len(market.funding):
        fields = SHORT_FUNDED + 1
    return Orders(np.empty(orders, TAG), np.empty((orders, fields, len(market.close))))


@inline
def flat_from(bar: int, change: int, flat: PerLeg) -> ListingState:
    """No position, and no target acted on."""
    return ListingState(bar, max(bar, 1), change, flat, flat, no_exits(), Pause(0, False), 0)


@inline
def list_orders(
    market: Market,
    schedule: BarSchedule,
    targets: Targets,
    account_params: Floats,
    cell: int,
    changes: Ints,
    progress: ListingState,
    orders: Orders,
    row: int,
    end: int,
) -> tuple[int, ListingState]:
    """Write a cell's orders from `row` on, until the bars run out or the rows near `end`. Returns the next row.

    On each bar a roll comes first. An order at the open comes before the stops, and one at the close after them.
    A timed exit comes last.
    """
    bar, first, change, acted_on, sides, exits, pause, _ = progress
    flat, params = zeros_like(sides), account_params[cell]
    while bar < len(market.session) and row + MOST_ORDERS_A_BAR < end:
        now, before, flags = _U(bar), _U(max(bar - 1, 0)), int(np.int64(schedule.flags[_U(bar)]))
        if len(schedule.row_of_bar):
            params = account_params[schedule.row_of_bar[before]]
        if pause.until and bar >= pause.until:
            acted_on, pause = flat, Pause(0, False)
        wanted = targets_at(targets, cell, before, flat) if bar else flat
        timing, reason = timing_of(market, now, before, params, flags & ROLLS != 0, flat), SIGNAL
        if flags or params[REBALANCE]:
            is_due = bar == first or next_period(market, schedule, params[REBALANCE], before) == bar
            wanted, reason = _as_scheduled(flags, params, is_due, wanted, acted_on)

        if flags & ROLLS and differ(sides, flat):
            row, exits = roll(market, now, exits, flat, orders, row)
        if timing == CLOSE:
            row, sides, exits, pause = _watch_levels(market, now, params, sides, exits, pause, orders, row)
        if pause.until:
            wanted, acted_on, pause = _while_paused(wanted, acted_on, pause)
        if differ(wanted, acted_on) or (reason != SIGNAL and differ(sides, flat)):
            what, acted_on = (reason, _changed_legs(wanted, acted_on)), wanted
            row, sides, exits = _order(market, bar, timing, params, wanted, what, sides, exits, orders, row)
            if timing == CLOSE and params[FLAT_AT_CLOSE] and ends_session(market, now):
                pause = _pause_after(market, bar, params, SESSION_END)
        if timing != CLOSE:
            row, sides, exits, pause = _watch_levels(market, now, params, sides, exits, pause, orders, row)
        if exits.deadline == bar:
            row = leave_in_time(market, now, exits, flat, orders, row)
            sides, exits, pause = (
                flat,
                no_exits(),
                _pause_after(market, bar, params, exits.deadline_reason),
            )

        while changes[_U(change)] <= bar:
            change += 1
        until = changes[_U(change)]
        if params[REBALANCE]:
            until = first if bar < first else next_period(market, schedule, params[REBALANCE], now)
        until = min(until, schedule.next_due[_U(differ(sides, flat)), now], exits.deadline)
        bar, exits = until_levels(market, bar + 1, min(until, pause.until) if pause.until else until, exits)
    return row, ListingState(bar, first, change, acted_on, sides, exits, pause, 0)


@inline
def until_levels(market: Market, start: int, end: int, exits: Exits) -> tuple[int, Exits]:
    """The first bar that may reach a level, else `end`, and the exits as they stand by then."""
    if not _has_levels(exits):
        return end, exits
    bar, stop = first_touch(market, start, end, exits.side, exits.stop, exits.profit, exits.trail)
    return bar, with_levels(exits, stop, exits.profit)


@inline
def leave_in_time(market: Market, bar: Any, exits: Exits, flat: PerLeg, orders: Orders, row: int) -> int:
    closes = prices_at(market.close, bar, flat)
    return write_order(market, bar, bar, exits.deadline_reason, EVERY_LEG, closes, flat, orders, row)


@inline
def _pause_after(market: Market, bar: int, params: Floats, reason: int) -> Pause:
    """The pause that follows an exit on this bar. It may reach beyond the last one."""
    session, code = market.session[_U(bar)], market.reentry
    if code == ANY_CHANGE:
        return Pause(0, False)
    if reason != SESSION_END and code != NEXT_SESSION:
        return Pause(NO_DEADLINE if code == NEW_SIGNAL else bar + 1 + code, False)
    # A session's last target is stale by the next one, unless it is also the session's first.
    last = market.last_bar[_U(session)] if session < len(market.last_bar) else bar
    is_stale = last > 0 and market.session[_U(last - 1)] == session and not params[REBALANCE]
    return Pause(last + 1 + is_stale, reason == SESSION_END)


@inline
def _while_paused(wanted: PerLeg, acted_on: PerLeg, pause: Pause) -> tuple[PerLeg, PerLeg, Pause]:
    """The targets to act on, and those that count as acted on. A target of 0 or of another sign ends the pause."""
    has_turned = False
    for leg in range(len(wanted)):
        has_turned |= np.sign(wanted[leg]) != np.sign(acted_on[leg])
    if has_turned and not pause.is_strict:
        return wanted, zeros_like(wanted), Pause(0, False)
    return wanted, wanted, pause


@inline
def list_delisting(market: Market, progress: ListingState, orders: Orders, row: int) -> int:
    """A shared account gets cash for what it holds of a delisted instrument."""
    last, flat = _U(len(market.session) - 1), zeros_like(progress.sides)
    if market.delisted and differ(progress.sides, flat):
        return write_order(
            market, last, last, DELISTING, 0, prices_at(market.mark, last, flat), flat, orders, row
        )
    return row


@inline
def _as_scheduled(
    flags: int, params: Floats, rebalances: bool, targets: PerLeg, acted_on: PerLeg
) -> tuple[PerLeg, int]:
    """The targets that the bar acts on, and whether its order is only a SIGNAL or a resize too."""
    flat = zeros_like(targets)
    if flags & FROZEN:
        return acted_on, SIGNAL
    if flags & BARRED:
        return flat, SIGNAL
    targets = flat if flags & UNTRADABLE else targets
    if params[REBALANCE]:
        return (targets, RESIZE) if rebalances else (acted_on, SIGNAL)
    return targets, RESIZE if flags & NEW_PERIOD else RESIZE_IF_SMALLER if flags & NEW_MEMBER else SIGNAL


@inline
def timing_of(market: Market, bar: Any, before: Any, params: Floats, rolls: bool, flat: PerLeg) -> int:
    """No order can have the previous close across a roll, or overnight if positions must be closed then."""
    timing = int(market.timing[bar])
    if timing == PREVIOUS_CLOSE:
        overnight = params[FLAT_AT_CLOSE] != 0 and market.session[bar] != market.session[before]
        if rolls or overnight:
            return CLOSE if np.isnan(worth(0.0, flat, prices_at(market.open, bar, flat))) else OPEN
    return timing


@inline
def roll(market: Market, bar: Any, exits: Exits, flat: PerLeg, orders: Orders, row: int) -> tuple[int, Exits]:
    """The position changes contracts at the previous close, and its levels move by the gap."""
    before, gaps = bar - _U(1), prices_at(market.roll_gap, bar, flat)
    row = write_order(
        market, bar, before, ROLL, EVERY_LEG, prices_at(market.close, before, flat), gaps, orders, row
    )
    return row, with_levels(exits, exits.stop + exits.side * gaps[0], exits.profit + exits.side * gaps[0])


@inline
def _order(
    market: Market,
    bar: int,
    timing: int,
    params: Floats,
    targets: PerLeg,
    what: tuple[int, int],
    sides: PerLeg,
    exits: Exits,
    orders: Orders,
    row: int,
) -> tuple[int, PerLeg, Exits]:
    """`what` has the reason and the legs whose targets changed. Opening or reversing a position sets its exits."""
    reason, legs = what
    now, before, flat, was = _U(bar), _U(bar - 1), zeros_like(sides), sides
    quoted = before if timing == PREVIOUS_CLOSE else now
    prices = prices_at(market.open, now, flat) if timing == OPEN else prices_at(market.close, quoted, flat)
    per_equity = units_per_equity(market, before, params, targets, prices)
    if timing == CLOSE and params[FLAT_AT_CLOSE] and ends_session(market, now):
        per_equity, reason = flat, SIGNAL
    for leg in range(len(sides)):
        if legs >> leg & 1:
            amount = 0.0 if market.cap.size and not market.cap[leg, before] else per_equity[leg]
            sides = tuple_setitem(sides, leg, np.float64(amount > 0) - np.float64(amount < 0))
        elif not sides[leg]:  # A resize reopens nothing.
            per_equity = tuple_setitem(per_equity, leg, 0.0)
    row = write_order(market, now, quoted, reason, legs, prices, per_equity, orders, row)

    if not differ(sides, flat):
        exits = no_exits()
    elif not differ(was, flat) or sides[0] * was[0] < 0:
        exits = exits_of_entry(market, bar, timing, params, 1.0 if sides[0] > 0 else -1.0, prices)
    return row, sides, exits


@inline
def exits_of_entry(
    market: Market, bar: int, timing: int, params: Floats, side: float, prices: PerLeg
) -> Exits:
    quote = quote_at(market, _U(bar - (timing == PREVIOUS_CLOSE)), prices)
    entry, _ = price_and_fee(market.costs, True, quote, 0, side > 0)
    stop, profit = levels(market, _U(bar - 1), params, side * entry)
    deadline, reason = deadline_of(market, bar, params, int(timing == CLOSE))
    return Exits(side, stop, profit, trail_of(params), deadline, reason)


@inline
def units_per_equity(market: Market, bar: Any, params: Floats, targets: PerLeg, prices: PerLeg) -> PerLeg:
    """What the targets of `bar` ask for."""
    for leg in range(len(targets)):
        targets = tuple_setitem(targets, leg, sized(market, leg, bar, params, targets[leg], prices[leg]))
    return targets


@inline
def sized(market: Market, leg: int, bar: Any, params: Floats, target: float, price: float) -> float:
    wanted = target * params[SIZE]
    if market.exposure.size and wanted != 0:
        wanted = max(-params[MAX_LEVERAGE], min(wanted * market.exposure[leg, bar], params[MAX_LEVERAGE]))
    return wanted / price if market.by_value else wanted


@inline
def _watch_levels(
    market: Market,
    bar: Any,
    params: Floats,
    sides: PerLeg,
    exits: Exits,
    pause: Pause,
    orders: Orders,
    row: int,
) -> tuple[int, PerLeg, Exits, Pause]:
    """Leave if the bar reaches the stop or the profit level. Otherwise a trailing stop moves up."""
    if not _has_levels(exits):
        return row, sides, exits, pause
    reason, level = triggered(market, bar, exits.side, exits.stop, exits.profit, exits.trail)
    if reason == NO_EXIT:
        return row, sides, with_levels(exits, level, exits.profit), pause
    flat = zeros_like(sides)
    row = write_order(market, bar, bar, reason, EVERY_LEG, tuple_setitem(flat, 0, level), flat, orders, row)
    note_maker(orders, row, has_rested(market, bar, reason, level, exits.side * exits.profit))
    return row, flat, no_exits(), _pause_after(market, int(np.int64(bar)), params, reason)


@inline
def write_order(
    market: Market,
    bar: Any,
    quoted: Any,
    reason: int,
    legs: int,
    prices: PerLeg,
    amounts: PerLeg,
    orders: Orders,
    row: int,
) -> int:
    """An order that is booked on `bar`, at prices from the bar `quoted`."""
    at, numbers = _U(row), orders.numbers
    tag = orders.tags[at]
    tag.when, tag.reason, tag.legs = bar, reason, legs
    for leg in range(len(prices)):
        numbers[at, PRICE, leg], numbers[at, AMOUNT, leg] = prices[leg], amounts[leg]
        if numbers.shape[1] > LOW:
            numbers[at, LOW, leg], numbers[at, HIGH, leg] = market.low[leg, quoted], market.high[leg, quoted]
            numbers[at, MOST_UNITS, leg] = market.cap[leg, bar - _U(1)] if market.cap.size else np.inf
            if numbers.shape[1] > HALF_SPREAD:
                _write_spread_and_funding(market, bar, quoted, leg, numbers[at, :, leg])
    return row + 1


@inline
def _write_spread_and_funding(market: Market, bar: Any, quoted: Any, leg: int, fields: Floats) -> None:
    fields[HALF_SPREAD] = fields[IS_MAKER] = fields[LONG_FUNDED] = fields[SHORT_FUNDED] = 0.0
    if len(market.half_spread):
        fields[HALF_SPREAD] = half_spread_at(market, leg, quoted, fields[PRICE])
    if len(market.funding):
        fields[LONG_FUNDED] = market.funding[LONG_EARLIER, leg, bar]
        fields[SHORT_FUNDED] = market.funding[SHORT_EARLIER, leg, bar]


@inline
def note_maker(orders: Orders, next_row: int, is_maker: bool) -> None:
    """Whether the order that was just written rested, and fills at its own price."""
    if orders.numbers.shape[1] > IS_MAKER:
        orders.numbers[_U(next_row - 1), IS_MAKER, 0] = is_maker


@inline
def ends_session(market: Market, bar: Any) -> bool:
    return market.last_bar[_U(market.session[bar])] == np.int64(bar)


@inline
def _changed_legs(one: PerLeg, other: PerLeg) -> int:
    legs = 0
    for leg in range(len(one)):
        legs |= int(one[leg] != other[leg]) << leg
    return legs


@inline
def no_exits() -> Exits:
    return Exits(0.0, -np.inf, np.inf, Trail(0.0, 0.0), NO_DEADLINE, TIME)


@inline
def _has_levels(exits: Exits) -> bool:
    return (exits.stop > -np.inf) | (exits.profit < np.inf) | (exits.trail.atrs != 0)


@inline
def with_levels(exits: Exits, stop: float, profit: float) -> Exits:
    return Exits(exits.side, stop, profit, exits.trail, exits.deadline, exits.deadline_reason)
