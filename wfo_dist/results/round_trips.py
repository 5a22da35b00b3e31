"""Fills put together as holdings, from the entry to the exit. A reversal ends one and starts the next."""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Floats, Ints, Times
from wfo_dist.data.instrument import Instrument
from wfo_dist.jit import kernel
from wfo_dist.simulation.fills import CARRY, ROLL
from wfo_dist.simulation.market import BORROW
from wfo_dist.simulation.order_book import InstrumentOrders
from wfo_dist.simulation.record import BAR, COST, LEG, POSITION, PRICE, REASON, UNITS
from wfo_dist.simulation.shared_record import InstrumentPart, funding_after, last_close, values_held

# Columns of a trip. The first two are rows of the fills, and EXIT is -1 while it is open.
ENTRY, EXIT, TRIP_LEG, LARGEST, BARS_HELD, PROFIT, BEST, WORST = range(8)
# Columns of `OrderBars.prices`. The LATER extremes are of the bars up to the next one with an order.
_BAR, _GAPS, _BEFORE, _OPEN, _HIGH, _LOW, _CLOSE, _LATER_HIGH, _LATER_LOW = range(9)
_NEVER = np.datetime64("9999-12-31")


class OrderBars(NamedTuple):
    """An instrument's bars that have an order, and its last one, without the gaps of rolls."""

    times: Times
    prices: Floats


def order_bars(instrument: Instrument, times: Times | None) -> OrderBars:
    """The orders' `times` end with the last bar's."""
    assert times is not None
    wanted = np.sort(np.minimum(times, times[-1]))
    distinct = wanted[np.concatenate(([True], wanted[1:] != wanted[:-1]))]  # `np.unique` is far slower.
    bars, columns = instrument.time.searchsorted(distinct), instrument.columns
    close = columns["close"]
    gaps = np.cumsum(columns["roll_gap"]) if "roll_gap" in columns else np.zeros(len(close))
    prices = np.array([instrument.fill_open, columns.get("high", close), columns.get("low", close), close])
    return OrderBars(instrument.time[bars], _summarise(prices, gaps, bars))


def round_trips(part: InstrumentPart, own: InstrumentOrders, bars: OrderBars, sessions: int) -> Floats:
    """A row for each holding of each leg. Its profit is after its costs, funding and borrowing fees."""
    quoted = np.append(part.quoted, part.fills[len(part.quoted) :, PRICE])
    places = np.minimum(bars.times.searchsorted(part.times), len(bars.times) - 1)
    trips = _pair(part.fills, quoted, places, bars.prices, last_close(own, sessions))
    if own.costs[:, BORROW].any() and len(trips):
        owed = np.minimum(values_held(own, part.fills, sessions), 0) * own.costs[:, BORROW, None]
        has_bar = np.zeros(sessions, bool)
        has_bar[own.first : own.first + len(own.closes)] = ~np.isnan(own.closes[: sessions - own.first, 0])
        paid = np.pad(np.cumsum(owed * has_bar, axis=1), ((0, 0), (1, 0)))
        entry, last, leg = trips[:, [ENTRY, EXIT, TRIP_LEG]].T.astype(int)
        days = np.append(part.fills[:, BAR], sessions).astype(int)
        trips[:, PROFIT] += paid[leg, days[last]] - paid[leg, days[entry]]
    if own.payments is not None and len(trips):
        paid = funding_after(own.payments, part.fills, part.times, sessions)
        by_leg = paid * (part.fills[:, LEG] == np.arange(len(own.costs))[:, None])
        totals = np.pad(np.cumsum(by_leg, axis=1), ((0, 0), (1, 0)))  # Before each fill, and after the last
        entry, last, leg = trips[:, [ENTRY, EXIT, TRIP_LEG]].T.astype(int)
        trips[:, PROFIT] -= totals[leg, last] - totals[leg, entry]
    return trips


def holdings(
    trips: Floats, part: InstrumentPart, bars: OrderBars, equity_before: Floats, last_session: int
) -> Floats:
    """Of an instrument's `round_trips`: the first and last session, the bars, and the profit over the equity before.

    Legs that are held together make one holding. One that is still open lasts to the `last_session`.
    """
    entry, last = trips[:, [ENTRY, EXIT]].T.astype(int)
    opened, closed = part.fills[entry, BAR], np.where(last < 0, last_session, part.fills[last, BAR])
    stakes = equity_before[opened.astype(int)]
    found = np.column_stack([opened, closed, trips[:, BARS_HELD], trips[:, PROFIT] / stakes])
    if not trips[:, TRIP_LEG].any():
        return found
    order = np.argsort(part.times[entry], kind="stable")
    begins, ends = part.times[entry][order], np.where(last < 0, _NEVER, part.times[last])[order]
    is_new = (begins[1:] > begins[:-1]) & (begins[1:] >= np.maximum.accumulate(ends)[:-1])
    firsts, found = np.flatnonzero(np.append(True, is_new)), found[order]
    entered = bars.prices[bars.times.searchsorted(begins), _BAR]
    closed, left = (np.maximum.reduceat(each, firsts) for each in (found[:, 1], entered + found[:, 2]))
    return np.column_stack(
        [found[firsts, 0], closed, left - entered[firsts], np.add.reduceat(found[:, 3], firsts)]
    )


@kernel
def _summarise(prices: Floats, gaps: Floats, bars: Ints) -> Floats:
    rows = np.empty((len(bars), _LATER_LOW + 1))
    for place, bar in enumerate(bars):
        high, low, row, before = -np.inf, np.inf, rows[place], max(bar - 1, 0)
        for later in range(bar + 1, bars[min(place + 1, len(bars) - 1)]):
            for price in prices[:, later]:  # A comparison with NaN is false.
                high = price - gaps[later] if price - gaps[later] > high else high
                low = price - gaps[later] if price - gaps[later] < low else low
        row[_BAR], row[_GAPS], row[_BEFORE] = bar, gaps[bar], prices[3, before] - gaps[before]
        row[_LATER_HIGH], row[_LATER_LOW] = high, low
        row[_OPEN], row[_CLOSE] = prices[0, bar] - gaps[bar], prices[3, bar] - gaps[bar]
        row[_HIGH] = row[_LOW] = row[_CLOSE]
        for price in prices[:, bar]:
            row[_HIGH] = price - gaps[bar] if price - gaps[bar] > row[_HIGH] else row[_HIGH]
            row[_LOW] = price - gaps[bar] if price - gaps[bar] < row[_LOW] else row[_LOW]
    return rows


@kernel
def _pair(fills: Floats, quoted: Floats, places: Ints, bars: Floats, marks: Floats) -> Floats:
    trips, count = np.empty((len(fills), WORST + 1)), 0
    for leg in range(len(marks)):
        held = 0.0
        for row in range(len(fills)):
            units, after, reason = fills[row, UNITS], fills[row, POSITION], fills[row, REASON]
            if fills[row, LEG] != leg or reason == CARRY:
                continue
            paid, ends = units * fills[row, PRICE] + fills[row, COST], held * after <= 0 and reason != ROLL
            share = (-held / units if ends else 1.0) if held else 0.0  # Of the fill, for the open holding
            if held:
                trip = trips[count - 1]
                trip[PROFIT] -= paid * share
                trip[EXIT] = row if ends else -1
                trip[LARGEST] = after if not ends and abs(after) > abs(trip[LARGEST]) else trip[LARGEST]
            if ends and after:
                trip, count = trips[count], count + 1
                trip[ENTRY], trip[EXIT], trip[TRIP_LEG], trip[LARGEST] = row, -1, leg, after
                trip[PROFIT] = -paid * (1 - share)
            held = held if reason == ROLL else after
        if held:
            trips[count - 1, PROFIT] += held * marks[leg]
    for trip in trips[:count]:
        _measure(trip, fills, quoted, places, bars)
    return trips[:count].copy()


@kernel
def _measure(trip: Floats, fills: Floats, quoted: Floats, places: Ints, bars: Floats) -> None:
    """Excursions count only the prices that the position certainly saw, as fractions of its entry price."""
    entry, last = int(trip[ENTRY]), int(trip[EXIT])
    first, final = places[entry], places[last] if last >= 0 else len(bars) - 1
    entered = quoted[entry] - bars[first, _GAPS]
    left = quoted[last] - bars[final, _GAPS] if last >= 0 else bars[final, _CLOSE]
    from_start = entered == bars[first, _OPEN] or entered == bars[first, _BEFORE]
    high, low = max(entered, left), min(entered, left)
    for place in range(first, final + 1):
        bar = bars[place]
        starts, ends = place > first or from_start, place < final or left == bar[_CLOSE]
        if starts and ends:
            high, low = max(high, bar[_HIGH]), min(low, bar[_LOW])
        elif ends or (starts and left != bar[_BEFORE] and not np.isnan(bar[_OPEN])):
            seen = bar[_CLOSE] if ends else bar[_OPEN]
            high, low = max(high, seen), min(low, seen)
        if place < final:
            high, low = max(high, bar[_LATER_HIGH]), min(low, bar[_LATER_LOW])
    rise, fall = (high - entered) / abs(quoted[entry]), (low - entered) / abs(quoted[entry])
    trip[BEST], trip[WORST] = (rise, fall) if trip[LARGEST] > 0 else (-fall, -rise)
    trip[BARS_HELD] = bars[final, _BAR] - bars[first, _BAR]
