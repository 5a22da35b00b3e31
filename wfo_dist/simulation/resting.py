"""The fills of a rule that gives `Orders`, listed as `orders.py` lists those of targets.

The bars on which each row of prices could fill are found once, as bits, for all the cells that share the row.
The listing jumps from one such bar to the next.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from wfo_dist.arrays import Array, Bools, Floats, Ints, Words
from wfo_dist.bits import WORD, Tile, words_for
from wfo_dist.jit import inline, kernel, lean_kernel, trailing_zeros
from wfo_dist.order_rows import (
    AT_MARKET,
    BUY,
    COVER,
    PRIORITY,
    PROFIT_LEVEL,
    SELL,
    SHORT,
    SLOTS,
    STOP_LEVEL,
    TO_OFFSET,
    OrderTile,
    are_orders,
)
from wfo_dist.simulation.changes import find_changes, for_kernels
from wfo_dist.simulation.exits import ROUNDED
from wfo_dist.simulation.fills import (
    AMOUNT,
    FLAT_AT_CLOSE,
    MAX_ADDS,
    RESIZE,
    RESIZE_IF_SMALLER,
    SIGNAL,
    Orders,
)
from wfo_dist.simulation.market import CLOSE, Market, roll_factors
from wfo_dist.simulation.orders import (
    MOST_ORDERS_A_BAR,
    ListingState,
    ends_session,
    leave_in_time,
    list_orders,
    no_exits,
    roll,
    room_for_orders,
    timing_of,
    until_levels,
)
from wfo_dist.simulation.schedule import (
    BARRED,
    FROZEN,
    NEW_MEMBER,
    NEW_PERIOD,
    ROLLS,
    UNTRADABLE,
    BarSchedule,
    build_schedule,
)
from wfo_dist.simulation.within_bar import Position, Trigger, Working, no_trigger, trade_bar

_FALLS, _RISES = range(2)
_RISING_SLOTS, _FALLING_SLOTS = [BUY, COVER, SHORT + 1, SELL + 1], [SHORT, SELL, BUY + 1, COVER + 1]
_U = np.uint64
_INLINE = {"forceinline": True}


@dataclass(frozen=True, eq=False)
class MarketOrderTile(OrderTile):
    """In the prices that one market traded at."""

    touches: Words  # [row, falls or rises, word]: the bars that may get to the previous bar's price


class Resting(NamedTuple):
    """The same, as kernels take it."""

    prices: Floats
    rows: Ints
    touches: Words


def on_market(market: Market, tile: OrderTile) -> MarketOrderTile:
    """A rule sees prices without the gaps of rolls, so its orders are put back into the contract that they trade."""
    prices = tile.prices
    if missing := len(market.session) - prices.shape[1]:  # The bar that stands for a delisting
        prices = np.pad(prices, ((0, 0), (0, missing)), constant_values=np.nan)
    if market.roll_gap.size:
        assert not tile.rows[:, SLOTS:].any()  # A sum would not be put back to the same bits.
        gap, priced = market.roll_gap[0], np.unique(tile.rows[:, :PRIORITY])
        prices = prices.copy()
        prices[priced] = prices[priced] / roll_factors(market.close[0], gap) + np.append(gap[1:], 0.0)
    wanted = np.zeros((len(prices), 2), bool)
    wanted[tile.rows[:, _FALLING_SLOTS], _FALLS] = wanted[tile.rows[:, _RISING_SLOTS], _RISES] = True
    wanted[0] = False
    touches, pairs = np.zeros((len(prices), 2, words_for(prices.shape[1])), np.uint64), np.argwhere(wanted)
    found = np.zeros((len(pairs), touches.shape[2] * WORD), bool)
    _find_touches(prices, market.low[0], market.high[0], np.ascontiguousarray(pairs), found)
    touches[wanted] = np.packbits(found, -1, "little").view(np.uint64)
    return MarketOrderTile(prices, tile.rows, touches)


def one_cell(market: Market, rows: Array) -> Tile:
    """The tile of one cell's targets by [leg, bar], or of its orders by [slot, bar]."""
    return on_market(market, OrderTile.of(rows)) if are_orders(rows) else rows[None]


def for_listing(tile: Tile) -> Any:
    if isinstance(tile, MarketOrderTile):
        return Resting(tile.prices, tile.rows, tile.touches)
    return for_kernels(tile)


def sides_held(market: Market, tile: Tile, account_params: Floats, start: int = 0) -> Array:
    """By [cell, 1, bar]: the side held after the next bar, which is what a target rule's targets say.

    Its size changes from one holding to the next, so that each is a change of target.
    """
    sides, schedule = (
        np.zeros((len(tile), 1, len(market.session)), np.int8),
        build_schedule(market, account_params, start),
    )
    _find_sides(
        market, schedule, for_listing(tile), account_params, room_for_orders(market, MOST_ORDERS_A_BAR), sides
    )
    return sides


def start_listing(wanted: Any, cell: int, legs: int, bars: int, changes: Ints) -> int:
    """As `find_changes`, for targets or for orders, which need no such list."""
    raise NotImplementedError("for kernels alone")


def list_any(*arguments: Any) -> tuple[int, ListingState]:
    """As `list_orders`, for targets or for orders."""
    raise NotImplementedError("for kernels alone")


@overload(start_listing, jit_options=_INLINE)
def _typed_start_listing(wanted, cell, legs, bars, changes):  # type: ignore[no-untyped-def]
    if isinstance(wanted, types.NamedTuple):
        return lambda wanted, cell, legs, bars, changes: 0
    return lambda wanted, cell, legs, bars, changes: find_changes(wanted, cell, legs, bars, changes)


@overload(list_any, jit_options=_INLINE)
def _typed_list_any(*arguments):  # type: ignore[no-untyped-def]
    lister = _list_resting if isinstance(arguments[2], types.NamedTuple) else list_orders
    return lambda *arguments: lister(*arguments)


@inline
def _list_resting(
    market: Market,
    schedule: BarSchedule,
    resting: Resting,
    account_params: Floats,
    cell: int,
    _: Ints,
    progress: ListingState,
    orders: Orders,
    row: int,
    end: int,
) -> tuple[int, ListingState]:
    bar, position = progress.bar, Position(progress.exits, progress.entries)
    while bar < len(market.session) and row + MOST_ORDERS_A_BAR < end:
        row, position = list_bar(market, schedule, resting, account_params, cell, bar, position, orders, row)
        bar, position = next_bar(market, schedule, resting, account_params, cell, bar, position)
    return row, progress_of(progress, bar, position)


@inline
def progress_of(start: ListingState, bar: int, position: Position) -> ListingState:
    exits, entries = position
    return ListingState(
        bar, start.first, 0, (exits.side * entries,), (exits.side,), exits, start.pause, entries
    )


@inline
def list_bar(
    market: Market,
    schedule: BarSchedule,
    resting: Resting,
    account_params: Floats,
    cell: int,
    bar: int,
    position: Position,
    orders: Orders,
    row: int,
) -> tuple[int, Position]:
    """A roll comes first, and a timed exit last."""
    if not bar:
        return row, position
    now, before, flat, flags = _U(bar), _U(bar - 1), (0.0,), int(np.int64(schedule.flags[_U(bar)]))
    params = account_params[schedule.row_of_bar[before] if len(schedule.row_of_bar) else cell]
    if flags & ROLLS and position.entries:
        row, exits = roll(market, now, position.exits, flat, orders, row)
        position = Position(exits, position.entries)
    timing = timing_of(market, now, before, params, flags & ROLLS != 0, flat)
    is_too_late = timing == CLOSE and params[FLAT_AT_CLOSE] != 0 and ends_session(market, now)
    working = working_orders(resting, cell, before, flags, params, position, is_too_late)
    row, position = trade_bar(market, bar, timing, params, working, position, orders, row)
    if position.exits.deadline == bar:
        return leave_in_time(market, now, position.exits, flat, orders, row), Position(no_exits(), 0)
    return row, position


@inline
def working_orders(
    resting: Resting, cell: int, given: Any, flags: int, params: Floats, position: Position, is_too_late: bool
) -> Working:
    """Those of the bar `given` that work on the next one. It `is_too_late` for a market entry that cannot be kept."""
    rows, side, none = resting.rows[_U(cell)], position.exits.side, no_trigger()
    prices, long_levels, short_levels = resting.prices, (np.nan, np.nan), (np.nan, np.nan)
    if flags & (FROZEN | BARRED | UNTRADABLE):
        leave = Trigger(AT_MARKET, 1.0, False) if side and not flags & FROZEN else none
        return Working(none, none, leave, long_levels, short_levels, SIGNAL)
    is_full = position.entries > params[MAX_ADDS]
    buy = none if is_full and side > 0 else _given(prices, rows, BUY, given, 1.0)
    short = none if is_full and side < 0 else _given(prices, rows, SHORT, given, -1.0)
    if buy.price == buy.price:  # Only an entry needs them.
        long_levels = _level(prices, rows, STOP_LEVEL, given), _level(prices, rows, PROFIT_LEVEL, given)
    if short.price == short.price:
        short_levels = (
            _level(prices, rows, STOP_LEVEL + 1, given),
            _level(prices, rows, PROFIT_LEVEL + 1, given),
        )
    leave = _given(prices, rows, SELL if side > 0 else COVER, given, -side) if side else none
    resize = RESIZE if flags & NEW_PERIOD else RESIZE_IF_SMALLER if flags & NEW_MEMBER else SIGNAL
    if is_too_late:
        buy, short = none if buy.price == AT_MARKET else buy, none if short.price == AT_MARKET else short
    return Working(buy, short, leave, long_levels, short_levels, SIGNAL if is_too_late else resize)


@inline
def _level(prices: Floats, rows: Ints, slot: int, bar: Any) -> float:
    price, offset = prices[_U(rows[slot]), bar], rows[slot + TO_OFFSET]
    return price + prices[_U(offset), bar] if offset else price


@inline
def _given(prices: Floats, rows: Ints, slot: int, bar: Any, way: float) -> Trigger:
    """`way` is 1 for an order that buys, and -1 for one that sells."""
    stop = prices[_U(rows[slot]), bar]
    return Trigger(stop, way, False) if stop == stop else Trigger(prices[_U(rows[slot + 1]), bar], -way, True)


@inline
def next_bar(
    market: Market,
    schedule: BarSchedule,
    resting: Resting,
    account_params: Floats,
    cell: int,
    bar: int,
    position: Position,
) -> tuple[int, Position]:
    """The next bar on which anything may happen, and the position with its stop trailed up to then."""
    (exits, entries), rows, touches = position, resting.rows[_U(cell)], resting.touches
    # Where the cell changes from bar to bar, a later one may allow more entries.
    may_add = len(schedule.row_of_bar) > 0 or entries <= account_params[cell, MAX_ADDS]
    buys, shorts = may_add or exits.side <= 0, may_add or exits.side >= 0
    # The rows of the orders that work, by the way that the price must go. Row 0 is never touched.
    rising = (
        rows[BUY] * buys,
        rows[SHORT + 1] * shorts,
        rows[SELL + 1 if exits.side > 0 else COVER] * (entries > 0),
    )
    falling = (
        rows[BUY + 1] * buys,
        rows[SHORT] * shorts,
        rows[SELL if exits.side > 0 else COVER + 1] * (entries > 0),
    )
    any_works = rising[0] | rising[1] | rising[2] | falling[0] | falling[1] | falling[2]
    until = min(schedule.next_due[_U(entries > 0), _U(bar)], exits.deadline)
    word, later = _U((bar + 1) // WORD), ~_U(0) << _U((bar + 1) % WORD)
    while any_works and word * _U(WORD) < _U(until):
        found = _U(0)
        for order in range(3):
            found |= touches[_U(rising[order]), _RISES, word] | touches[_U(falling[order]), _FALLS, word]
        if found & later:
            until = min(until, np.int64(word * _U(WORD) + trailing_zeros(found & later)))
            break
        word, later = word + _U(1), ~_U(0)
    until, exits = until_levels(market, bar + 1, until, exits)
    return until, Position(exits, entries)


@lean_kernel
def _find_sides(
    market: Market,
    schedule: BarSchedule,
    resting: Resting,
    account_params: Floats,
    orders: Orders,
    sides: Array,
) -> None:
    for cell in range(len(sides)):
        bar, position, size = max(schedule.start, 1), Position(no_exits(), 0), 1
        while bar < len(market.session):
            rows, position = list_bar(
                market, schedule, resting, account_params, cell, bar, position, orders, 0
            )
            for row in range(rows):
                size = (
                    3 - size if orders.tags[row].reason == SIGNAL and orders.numbers[row, AMOUNT, 0] else size
                )
            until, position = next_bar(market, schedule, resting, account_params, cell, bar, position)
            sides[cell, 0, bar - 1 : until - (until < len(market.session))] = int(position.exits.side) * size
            bar = until


@kernel
def _find_touches(prices: Floats, low: Floats, high: Floats, wanted: Ints, touches: Bools) -> None:
    """For each row and way that is `wanted`. It errs towards a touch, by more than a bar allows for rounding."""
    one = _U(1)
    for pair in range(len(wanted)):
        own, way, found = prices[wanted[pair, 0]], wanted[pair, 1], touches[pair]
        for bar in range(_U((len(own) - 1) * (way == _FALLS))):
            found[bar + one] = low[bar + one] <= own[bar] + 2 * ROUNDED * abs(own[bar])
        for bar in range(_U((len(own) - 1) * (way == _RISES))):
            is_near = high[bar + one] >= own[bar] - 2 * ROUNDED * abs(own[bar])
            found[bar + one] = is_near | (own[bar] == AT_MARKET)
