"""What one bar does with the orders that rest during it, and with the position's exit levels.

A bar shows its open, its extremes and its close, but not the path between them. Where that matters, every order of
events that some path allows is tried, and the one that leaves the trader with the least at the close is taken.
"""

from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.jit import inline, trailing_zeros, tuple_setitem
from wfo_dist.simulation.exits import ROUNDED, margin_of, precision_of, trailed
from wfo_dist.simulation.fills import ADD, EVERY_LEG, PROFIT, SIGNAL, STOP, Orders, PerLeg
from wfo_dist.simulation.market import CLOSE, OPEN, PREVIOUS_CLOSE, Market
from wfo_dist.simulation.orders import (
    Exits,
    exits_of_entry,
    no_exits,
    note_maker,
    units_per_equity,
    with_levels,
    write_order,
)
from wfo_dist.simulation.vectors import count_bits

# What can happen next. The last is that nothing more does.
_BUY, _SHORT, _LEAVE, _STOP_LEVEL, _PROFIT_LEVEL, _NOTHING = range(6)
_BEFORE_OPEN, _AT_OPEN, _IN_RANGE, _AT_CLOSE = range(4)
# As shares of the price. Of two paths that end alike, the one with more fills is the worse.
_COST_OF_A_FILL, _TIE = 1e-7, 1e-9
_U = np.uint64


class Trigger(NamedTuple):
    price: float  # NaN for none, and infinite for a market order
    direction: float  # 1 if the price must rise to it, and -1 if it must fall
    is_limit: bool


class Working(NamedTuple):
    """The orders that work on a bar, and the levels that an entry takes."""

    buy: Trigger
    short: Trigger
    leave: Trigger
    long_levels: tuple[float, float]  # The stop's and the profit's
    short_levels: tuple[float, float]
    resize: int  # The reason for one that is due, else SIGNAL


class Position(NamedTuple):
    exits: Exits  # Its side is 0 when flat
    entries: int


class _Place(NamedTuple):
    """Where a path has got to in the bar."""

    stage: int
    price: float
    high: float
    low: float
    seen_high: bool  # The path may have been there already
    seen_low: bool


@inline
def no_trigger() -> Trigger:
    return Trigger(np.nan, 1.0, False)


@inline
def trade_bar(
    market: Market,
    bar: int,
    timing: int,
    params: Floats,
    working: Working,
    position: Position,
    orders: Orders,
    row: int,
) -> tuple[int, Position]:
    """Write the fills of the worst path. `timing` is that of market orders."""
    end, after = _lone_fill(market, bar, timing, params, working, position, orders, row)
    if end > row:
        return end, after
    tie = _TIE * abs(market.close[0, _U(bar)])
    path, paths, worst, least, earliest, is_final = 0, 1, 0, np.inf, np.inf, False
    while True:
        end, after, gain, rank, found = _follow(
            market, bar, timing, params, working, position, path, orders, row
        )
        if gain < least - tie or (gain <= least + tie and rank < earliest):
            worst, least, earliest = path, gain, rank
        paths = max(paths, found)
        if is_final or (path + 1 == paths and path == worst):
            return end, after
        is_final = path + 1 == paths
        path = worst if is_final else path + 1


@inline
def _lone_fill(
    market: Market,
    bar: int,
    timing: int,
    params: Floats,
    working: Working,
    position: Position,
    orders: Orders,
    row: int,
) -> tuple[int, Position]:
    """Most bars reach one order or level and come near no other, so their path does not matter.

    This writes their fills, as `_follow` would but far sooner. For any other bar it returns the same `row`.
    """
    now, exits = _U(bar), position.exits
    opening, high, low = market.open[0, now], market.high[0, now], market.low[0, now]
    triggers = (working.buy, working.short, working.leave, _stop_of(exits), _profit_of(exits))
    near, event, trigger = 0, _NOTHING, no_trigger()
    for each in range(_NOTHING):
        if _is_near(triggers[each], high, low):
            near, event, trigger = near + 1, each, triggers[each]
    side = 1.0 if event == _BUY else -1.0 if event == _SHORT else 0.0
    is_whole = market.has_extreme[0, now] & market.has_extreme[1, now] & (opening == opening)
    is_plain = (
        (working.resize == SIGNAL) & (side != exits.side) & ((trigger.price < np.inf) | (timing == OPEN))
    )
    if not ((near == 1) & is_whole & is_plain):
        return row, position
    rests = (trigger.price < np.inf) & (trigger.direction * (trigger.price - opening) > 0)
    if rests and not _is_passed(trigger, opening, high, low):
        return row, position
    price, exits = (trigger.price if rests else opening,), no_exits()
    end = _write_turn(market, bar, now, params, event, price, orders, row)
    note_maker(orders, end, rests and trigger.is_limit)
    if not side:
        return end, Position(exits, 0)
    exits = _with_own_levels(exits_of_entry(market, bar, OPEN, params, side, price), working)
    stops, profits = _is_near(_stop_of(exits), high, low), _is_near(_profit_of(exits), high, low)
    if (exits.trail.fraction != 0) | (exits.trail.atrs != 0) | (stops & profits):
        return row, position
    if not stops | profits:
        return end, Position(exits, 1)
    # A stop is taken to come after the entry, since that is the worse. A profit level must lie further on.
    level, event = (_stop_of(exits), _STOP_LEVEL) if stops else (_profit_of(exits), _PROFIT_LEVEL)
    if (profits and rests and level.direction != trigger.direction) or not _is_passed(
        level, price[0], high, low
    ):
        return row, position
    end = _write_turn(market, bar, now, params, event, (level.price,), orders, end)
    note_maker(orders, end, level.is_limit)
    return end, Position(no_exits(), 0)


@inline
def _is_passed(trigger: Trigger, start: float, high: float, low: float) -> bool:
    """Whether its price lies between `start` and the bar's extreme, by more than any rounding."""
    beyond = high - trigger.price if trigger.direction > 0 else trigger.price - low
    return min(trigger.direction * (trigger.price - start), beyond) > ROUNDED * abs(trigger.price)


@inline
def _is_near(trigger: Trigger, high: float, low: float) -> bool:
    """Whether the bar gets to within any rounding of it. A market order always is near."""
    beyond = high - trigger.price if trigger.direction > 0 else trigger.price - low
    return beyond >= -ROUNDED * abs(trigger.price)


@inline
def _write_turn(
    market: Market, bar: int, quoted: Any, params: Floats, event: int, price: PerLeg, orders: Orders, row: int
) -> int:
    """An entry, a reversal or an exit."""
    side = 1.0 if event == _BUY else -1.0 if event == _SHORT else 0.0
    reason = STOP if event == _STOP_LEVEL else PROFIT if event == _PROFIT_LEVEL else SIGNAL
    amounts = units_per_equity(market, _U(bar - 1), params, (side,), price)
    return write_order(market, _U(bar), quoted, reason, EVERY_LEG, price, amounts, orders, row)


@inline
def _follow(
    market: Market,
    bar: int,
    timing: int,
    params: Floats,
    working: Working,
    position: Position,
    path: int,
    orders: Orders,
    row: int,
) -> tuple[int, Position, float, float, int]:
    """Write the fills of one path, whose number has a digit for each choice on the way.

    Also returns its gain for one entry, its place among paths that tie, and how many paths its choices make.
    """
    now, before, (exits, entries), resize = _U(bar), _U(bar - 1), position, working.resize
    opening, close, high, low = (
        market.open[0, now],
        market.close[0, now],
        market.high[0, now],
        market.low[0, now],
    )
    market_stage = _BEFORE_OPEN if timing == PREVIOUS_CLOSE else _AT_OPEN if timing == OPEN else _AT_CLOSE
    place = _Place(_BEFORE_OPEN, market.close[0, before], high, low, False, False)
    if timing != PREVIOUS_CLOSE:
        place = _next_stage(place, opening, close)
    triggers = (working.buy, working.short, working.leave, _stop_of(exits), _profit_of(exits))
    precision, is_first_holding, has_moved = precision_of(close), True, False
    gain, rank, weight, paths, best = 0.0, 0.0, 1.0, 1, high if exits.side > 0 else -low

    while True:
        options, place = _options(triggers, place, place.stage == market_stage, exits.side, close, precision)
        if options & (options - 1):
            count = int(np.int64(count_bits(_U(options))))
            for _ in range(path % count):
                options &= options - 1
            path, paths, weight = path // count, paths * count, weight / 8
            rank += weight * trailing_zeros(options)
        event = int(trailing_zeros(options))
        at = timing if place.stage == market_stage else OPEN
        quoted = before if place.stage == _BEFORE_OPEN else now

        if event == _NOTHING:
            if place.stage == market_stage and resize != SIGNAL and is_first_holding and entries:
                amounts = units_per_equity(market, before, params, (exits.side * entries,), (place.price,))
                row = write_order(market, now, quoted, resize, 0, (place.price,), amounts, orders, row)
            if place.stage == _IN_RANGE and entries:
                exits = with_levels(exits, trailed(market, now, exits.stop, best, exits.trail), exits.profit)
            if place.stage == _AT_CLOSE or (place.stage == _IN_RANGE and timing != CLOSE):
                return row, Position(exits, entries), gain + exits.side * entries * close, rank, paths
            place = _next_stage(place, opening, close)
            continue

        trigger, is_late, moves = triggers[event], False, False
        if place.stage == _IN_RANGE:
            moves = trigger.direction * (trigger.price - place.price) > 0
            # Without the open or the extreme, nothing shows that the price was to be had. The close stands in.
            is_late = not market.has_extreme[_U(trigger.direction > 0), now]
            is_late |= np.isnan(opening) and not (moves or has_moved)
            place, has_moved = _moved(place, trigger.price if moves else place.price, is_late, close), True
        price, was = (place.price,), exits.side * entries
        side = 1.0 if event == _BUY else -1.0 if event == _SHORT else 0.0
        triggers = tuple_setitem(triggers, event, no_trigger())

        if side and side == exits.side:
            (held,) = units_per_equity(market, before, params, (was,), price)
            (wanted,) = units_per_equity(market, before, params, (was + side,), price)
            row, entries = (
                write_order(market, now, quoted, ADD, 1, price, (wanted - held,), orders, row),
                entries + 1,
            )
        else:
            if is_first_holding and entries:  # Its exit and its order to add go with it.
                triggers = tuple_setitem(triggers, _BUY if exits.side > 0 else _SHORT, no_trigger())
            row = _write_turn(market, bar, quoted, params, event, price, orders, row)
            exits, entries, is_first_holding = no_exits(), int(side != 0), False
            if side:
                exits = _with_own_levels(exits_of_entry(market, bar, at, params, side, price), working)
                # An extreme that may have come before the entry does not move a trailing stop.
                is_unsure = is_late or (place.seen_high if side > 0 else place.seen_low)
                best = max(side * place.price, side * close) if is_unsure else high if side > 0 else -low
            triggers = (triggers[_BUY], triggers[_SHORT], no_trigger(), _stop_of(exits), _profit_of(exits))
        note_maker(orders, row, trigger.is_limit and moves and not is_late)
        gain += (was - exits.side * entries) * place.price - _COST_OF_A_FILL * abs(close)


@inline
def _options(
    triggers: Any, place: _Place, takes_market: bool, side: float, close: float, precision: float
) -> tuple[int, _Place]:
    """A bit for each thing that can happen next, and the place with the extremes that can be seen before it."""
    distances, up, down, before_close = (np.inf, np.inf, np.inf, np.inf, np.inf), np.inf, np.inf, False
    for event in range(_NOTHING):
        trigger, distance = triggers[event], np.inf
        ahead, margin = trigger.direction * (trigger.price - place.price), margin_of(trigger.price, precision)
        if trigger.price == np.inf:
            distance = 0.0 if takes_market else np.inf
        elif place.stage == _AT_OPEN:
            distance = 0.0 if ahead <= margin else np.inf
        elif place.stage == _IN_RANGE and _reaches(
            place.high if trigger.direction > 0 else place.low, trigger, margin
        ):
            distance, before_close = max(ahead, 0.0), before_close | _reaches(close, trigger, margin)
        distances = tuple_setitem(distances, event, distance)
        up, down = (min(up, distance), down) if trigger.direction > 0 else (up, min(down, distance))
    if min(up, down) == np.inf:
        return 1 << _NOTHING, place

    is_here, rising, falling = min(up, down) == 0, 0, 0
    for event in range(_NOTHING):
        rises = is_here or triggers[event].direction > 0
        nearest = 0.0 if is_here else up if rises else down
        found = int((distances[event] == nearest) & (nearest < np.inf)) << event
        rising, falling = (rising | found, falling) if rises else (rising, falling | found)
    options = _first_of(rising, side) | _first_of(falling, side)
    if is_here:
        return options, place
    seen_high, seen_low = place.seen_high | (up == np.inf), place.seen_low | (down == np.inf)
    may_end = seen_high & seen_low & (not before_close)
    return options | int(may_end) << _NOTHING, _Place(
        _IN_RANGE, place.price, place.high, place.low, seen_high, seen_low
    )


@inline
def _first_of(events: int, side: float) -> int:
    """Of those at one price, a reversal comes first, then an exit, and an add last. When flat, either entry may."""
    if not side:
        return events
    add = 1 << (_BUY if side > 0 else _SHORT)
    others = events & ~add
    return others & -others if others else events


@inline
def _reaches(price: float, trigger: Trigger, margin: float) -> bool:
    """A stop need only be touched, and a limit must be traded through."""
    beyond = trigger.direction * (price - trigger.price)
    return beyond > margin if trigger.is_limit else beyond >= -margin


@inline
def _next_stage(place: _Place, opening: float, close: float) -> _Place:
    """A bar without an open is taken to start as near the previous close as its range allows."""
    stage, price = place.stage + 1, place.price
    if stage == _AT_OPEN and np.isnan(opening):
        stage, price = _IN_RANGE, max(place.low, min(price, place.high))
    price = opening if stage == _AT_OPEN else close if stage == _AT_CLOSE else price
    return _Place(stage, price, place.high, place.low, False, False)


@inline
def _moved(place: _Place, price: float, is_late: bool, close: float) -> _Place:
    if is_late:
        return _Place(_IN_RANGE, close, close, close, True, True)
    return _Place(_IN_RANGE, price, place.high, place.low, place.seen_high, place.seen_low)


@inline
def _stop_of(exits: Exits) -> Trigger:
    return Trigger(exits.side * exits.stop, -exits.side, False) if exits.stop > -np.inf else no_trigger()


@inline
def _profit_of(exits: Exits) -> Trigger:
    return Trigger(exits.side * exits.profit, exits.side, True) if exits.profit < np.inf else no_trigger()


@inline
def _with_own_levels(exits: Exits, working: Working) -> Exits:
    """The nearer of the rule's level and the study's holds."""
    stop, profit = working.long_levels if exits.side > 0 else working.short_levels
    stop, profit = exits.side * stop, exits.side * profit
    return with_levels(
        exits, stop if stop > exits.stop else exits.stop, profit if profit < exits.profit else exits.profit
    )
