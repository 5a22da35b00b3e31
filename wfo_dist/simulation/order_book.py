"""Instruments' orders by session: all that the shared account needs of them, however many bars they have."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints, Times
from wfo_dist.bits import Tile
from wfo_dist.jit import kernel, lean_kernel
from wfo_dist.order_rows import OrderTile
from wfo_dist.simulation.changes import Targets, room_for_changes
from wfo_dist.simulation.costs import LONG_EARLIER, NONE
from wfo_dist.simulation.fills import HIGH, LOW, MOST_UNITS, PRICE, TAG, Orders, PerLeg
from wfo_dist.simulation.market import Market
from wfo_dist.simulation.orders import (
    MOST_ORDERS_A_BAR,
    ListingState,
    flat_from,
    list_delisting,
    nothing_listed,
    room_for_orders,
)
from wfo_dist.simulation.places import STATE_FIELDS, list_holdings
from wfo_dist.simulation.resting import for_listing, list_any, start_listing
from wfo_dist.simulation.schedule import BarSchedule, build_schedule

BOOK_BYTES = 2**28
MOST_CELLS = 1024  # In a book. More would no longer fit the CPU's cache.
_PROBED_CELLS, _ORDER_BYTES = 8, 24
_U = np.uint64
_CELLS_OWN_ROW = np.empty(0, np.int64)


class Payments(NamedTuple):
    """The bars on which an instrument's funding is due."""

    times: Times
    sessions: Ints  # Of the calendar
    totals: Floats  # [long or short, leg, payment]: what a unit has paid before each, and after the last


@dataclass(frozen=True, eq=False)
class InstrumentOrders:
    """One instrument's orders for some cells, by session of the calendar, then by cell, then in time."""

    orders: Orders
    cells: int
    first: int  # The session of the first row of `closes`
    closes: Floats  # [session, leg], up to its last bar. NaN where it has none
    funding: Floats  # [session, long or short, leg]: for each unit, beside `closes`. Empty if there is none
    payments: Payments | None  # Like `times`, only for one cell
    costs: Floats
    interest: Floats
    financed: float
    last: ListingState  # How the last cell ends
    open_holdings: Floats  # In its place under `max_positions`: the state and number of each that may be held
    times: Times | None  # Of each order, then of the last bar. Only for one cell

    @property
    def nbytes(self) -> int:
        return self.orders.tags.nbytes + self.orders.numbers.nbytes


class OrderBook(NamedTuple):
    """The instruments' orders and closes end to end. Legs that one lacks have a price of 0."""

    orders: Orders
    order_bounds: Ints  # Where each instrument's start, and the last one's end
    closes: Floats
    funding: Floats
    close_bounds: Ints
    first: Ints
    costs: Floats  # [instrument, leg, column]
    cells: int
    interest: Floats
    financed: float


def instrument_orders(
    market: Market,
    tiles: Iterable[Tile],
    account_params: Floats,
    may_hold: Bools,
    resizes: Array,
    *,
    row_of_bar: Ints | None = None,
    times: Times | None = None,
) -> InstrumentOrders:
    """List the orders of the cells whose targets are in `tiles`, starting flat when the instrument first `may_hold`.

    `may_hold` and the plan's `resizes` are by session of the calendar. For one cell, `row_of_bar` is as in
    `follow`, and the bars' `times` let `trade_together` date its fills.
    """
    bars, flat = len(market.session), (0.0,) * len(market.close)
    allowed = may_hold[market.origin :].take(market.session, mode="clip")
    start = int(allowed.argmax()) if allowed.any() else bars
    rows = _CELLS_OWN_ROW if row_of_bar is None else row_of_bar
    schedule = build_schedule(market, account_params, start, rows, ~allowed, resizes[market.origin :])
    room_for_a_cell, changes = MOST_ORDERS_A_BAR * (bars + 1) + 1, room_for_changes(bars)
    listed, row, cell = room_for_orders(market, room_for_a_cell * (1 + len(account_params) // 32)), 0, 0
    last, states = nothing_listed(flat), np.zeros((2, bars * market.has_places, STATE_FIELDS + 1))
    for tile in tiles:
        while len(tile):
            if row + room_for_a_cell > len(listed.tags):
                listed = _doubled(market, listed, row)
            if market.has_places and isinstance(tile, OrderTile):
                states[:], first_cell = 0, (for_listing(tile), account_params[cell:], 0)
                if (after := list_holdings(market, schedule, *first_cell, states, listed, row)) < 0:
                    listed = _doubled(market, listed, row)
                else:
                    listed.tags["cell"][row:after], row, tile, cell = cell, after, tile[1:], cell + 1
                continue
            own = for_listing(tile), account_params[cell:], cell, len(tile)
            row, done, last = _list_cells(market, schedule, flat, *own, changes, listed, row, room_for_a_cell)
            tile, cell = tile[done:], cell + done

    sessions = market.session[start:]
    first, end = (sessions[0], sessions[-1] + 1) if len(sessions) else (0, 0)
    last_bar = market.last_bar[first:end]
    if market.dense:
        closes = market.mark.T[first:end].copy()
    else:
        closes = market.mark.T.take(last_bar, axis=0)
        closes[market.session[last_bar] != np.arange(first, first + len(last_bar))] = np.nan
    funding = market.funding
    if len(funding):
        funding = (funding[:LONG_EARLIER, :, last_bar] + funding[LONG_EARLIER:, :, last_bar]).transpose(
            2, 0, 1
        )
    by_session = room_for_orders(market, row)
    _sort_by_session(listed, market.session, market.origin, by_session)
    return InstrumentOrders(
        orders=by_session,
        cells=cell,
        first=int(market.origin + first),
        closes=closes,
        funding=funding,
        payments=_payments(market, times) if times is not None and len(market.funding) else None,
        costs=market.costs,
        interest=market.interest,
        financed=market.financed,
        last=last,
        open_holdings=states[1, states[1, :, -1] > 0],
        times=None if times is None else times[np.append(np.sort(listed.tags["when"][:row]), -1)],
    )


def _payments(market: Market, times: Times) -> Payments:
    bars = np.flatnonzero(market.funding[:LONG_EARLIER].any(axis=(0, 1)))
    totals = np.pad(np.cumsum(market.funding[:LONG_EARLIER, :, bars], axis=-1), ((0, 0), (0, 0), (1, 0)))
    return Payments(times[bars], market.origin + market.session[bars], totals)


def _doubled(market: Market, orders: Orders, rows: int) -> Orders:
    more = room_for_orders(market, 2 * len(orders.tags))
    more.tags[:rows], more.numbers[:rows] = orders.tags[:rows], orders.numbers[:rows]
    return more


def order_book(instruments: list[InstrumentOrders], *, consume: bool = False) -> OrderBook:
    """With `consume` the list is emptied on the way, so that no order is held twice."""
    fields, legs = np.max([own.orders.numbers.shape[1:] for own in instruments], axis=0)
    order_bounds = np.cumsum([0, *(len(own.orders.tags) for own in instruments)])
    close_bounds = np.cumsum([0, *(len(own.closes) for own in instruments)])
    book = OrderBook(
        orders=Orders(np.empty(order_bounds[-1], TAG), np.zeros((order_bounds[-1], fields, legs))),
        order_bounds=order_bounds,
        closes=np.zeros((close_bounds[-1], legs)),
        funding=np.zeros((close_bounds[-1], 2, legs))
        if any(len(own.funding) for own in instruments)
        else NONE,
        close_bounds=close_bounds,
        first=np.array([own.first for own in instruments], np.int64),
        costs=np.zeros((len(instruments), legs, instruments[0].costs.shape[1])),
        cells=instruments[0].cells,
        interest=instruments[0].interest,
        financed=instruments[0].financed,
    )
    for place in reversed(range(len(instruments))):
        own, rows = (
            instruments.pop() if consume else instruments[place],
            slice(*order_bounds[place : place + 2]),
        )
        (own_fields, own_legs), numbers = own.orders.numbers.shape[1:], book.orders.numbers[rows]
        book.orders.tags.view(np.int64)[rows] = own.orders.tags.view(np.int64)  # Far faster than by field.
        numbers[:, :own_fields, :own_legs] = own.orders.numbers
        if own_fields == LOW < fields:
            numbers[:, LOW] = numbers[:, HIGH] = numbers[:, PRICE]
            numbers[:, MOST_UNITS] = np.inf
        book.closes[close_bounds[place] : close_bounds[place + 1], :own_legs] = own.closes
        if len(own.funding):
            book.funding[close_bounds[place] : close_bounds[place + 1], :, :own_legs] = own.funding
        book.costs[place, :own_legs] = own.costs
    return book


def books_of_cells(
    orders_of: Callable[[int, slice], InstrumentOrders],
    bars: Sequence[float],
    cells: int,
    most: int = MOST_CELLS,
) -> Iterator[tuple[slice, OrderBook]]:
    """Runs of cells whose orders fit in memory, each with its book. `bars` has each instrument's number of them.

    `orders_of(instrument, cells)` is called again for each run. Let go of a book before asking for the next.
    """
    size, first, seen = float(most), 0, np.cumsum(bars) / sum(bars)
    if cells > _PROBED_CELLS and sum(bars) * min(cells, most) * _ORDER_BYTES > BOOK_BYTES:
        longest = int(np.argmax(bars))
        probe = orders_of(longest, slice(0, _PROBED_CELLS))
        size = BOOK_BYTES * probe.cells * bars[longest] / max(probe.nbytes * sum(bars), 1)
    while first < cells:
        runs = -(-(cells - first) // int(np.clip(size, 1, min(most, MOST_CELLS))))
        run, instruments, used = slice(first, first - (first - cells) // runs), [], 0
        count = run.stop - first
        for instrument in range(len(bars)):
            instruments.append(orders_of(instrument, run))
            used += instruments[-1].nbytes
            if used > BOOK_BYTES and count > 1:  # These cells trade more than expected: take fewer.
                break
        else:
            yield run, order_book(instruments, consume=True)
            first = run.stop
        size = 0.8 * BOOK_BYTES * count * seen[instrument] / max(used, 1)


@lean_kernel
def _list_cells(
    market: Market,
    schedule: BarSchedule,
    flat: PerLeg,
    targets: Targets,
    params: Floats,
    first_cell: int,
    cells: int,
    changes: Ints,
    orders: Orders,
    row: int,
    room_for_a_cell: int,
) -> tuple[int, int, ListingState]:
    """Returns the next row, for how many cells there was room, and where the last of them ended."""
    bars, end, progress = len(market.session), len(orders.tags), flat_from(0, 0, flat)
    for cell in range(cells):
        if row + room_for_a_cell > end:
            return row, cell, progress
        changes[start_listing(targets, cell, len(flat), bars, changes)] = bars
        start, progress = row, flat_from(schedule.start, 0, flat)
        row, progress = list_any(market, schedule, targets, params, cell, changes, progress, orders, row, end)
        row = list_delisting(market, progress, orders, row)
        for order in range(_U(start), _U(row)):
            orders.tags[order].cell = first_cell + cell
    return row, cells, progress


@kernel
def _sort_by_session(orders: Orders, session: Ints, origin: int, out: Orders) -> None:
    """A counting sort, which keeps the order within a session. Each `when` becomes a session of the calendar."""
    places, one = np.zeros(session[-1] + 2, np.uint64), _U(1)
    for row in range(_U(len(out.tags))):
        places[_U(session[_U(orders.tags[row].when)]) + one] += one
    for place in range(1, len(places)):
        places[place] += places[place - 1]
    source, target, width = (
        orders.numbers.flat,
        out.numbers.flat,
        _U(out.numbers.shape[1] * out.numbers.shape[2]),
    )
    for row in range(_U(len(out.tags))):
        tag = orders.tags[row]
        own = _U(session[_U(tag.when)])
        place, places[own] = places[own], places[own] + one
        into = out.tags[place]
        into.when, into.cell, into.reason, into.legs = np.int64(own) + origin, tag.cell, tag.reason, tag.legs
        target[place * width], target[place * width + one] = source[row * width], source[row * width + one]
        for field in range(_U(2), width):
            target[place * width + field] = source[row * width + field]
