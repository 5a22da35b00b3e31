"""The arithmetic of one fill: its size, its price and its cost. Every account and shortcut uses it."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.jit import inline, tuple_setitem
from wfo_dist.simulation.costs import AT_CLOSE, AT_OPEN
from wfo_dist.simulation.market import (
    BORROW,
    FEE_RATE,
    FIXED_SLIP,
    LOT,
    MAKER_RATE,
    MIN_FEE,
    RANGE_SLIP,
    UNIT_FEE,
    Market,
)
from wfo_dist.study.cells import Cells
from wfo_dist.study.execution import RULES, ExecutionSettings, period_code

# Columns of `account_params`, which has a row for each cell.
STOP_LOSS, TAKE_PROFIT, TRAILING_STOP, ATR_STOP, MAX_BARS, FLAT_AT_CLOSE = range(6)
ATR_TRAILING_STOP, ATR_TAKE_PROFIT, MAX_ADDS, REBALANCE, SIZE, MAX_LEVERAGE = range(6, 12)
LOG_COLUMNS = ("bar", "leg", "units", "price", "cost", "reason", "position")
REASONS = (
    "signal",
    "stop",
    "take_profit",
    "time",
    "session_end",
    "roll",
    "ruin",
    "carry",
    "resize",
    "delisting",
)
SIGNAL, STOP, PROFIT, TIME, SESSION_END, ROLL, RUIN, CARRY, RESIZE, DELISTING = range(len(REASONS))
# Orders that are recorded under those reasons. The first is a RESIZE if the instrument's share has shrunk, else a
# SIGNAL. The second is a SIGNAL whose amount comes on top of what is held.
RESIZE_IF_SMALLER, ADD = len(REASONS), len(REASONS) + 1
# Rows that only `places.py` reads. The first asks for a place, and the second passes it on or frees it.
ENTRY_ORDER, HANDOVER = ADD + 1, ADD + 2
NO_DEADLINE = 1 << 40
# Fields of `Orders.numbers`. AMOUNT is the units wanted for each unit of equity, or a roll's gap.
PRICE, AMOUNT, LOW, HIGH, MOST_UNITS, HOLDING = range(6)
# The last two are the funding that a long and a short unit have paid so far in the session.
HALF_SPREAD, IS_MAKER, LONG_FUNDED, SHORT_FUNDED = range(6, 10)
# `when` is a bar, or a session in a shared account. `legs` has a bit for each leg that the strategy or an exit
# trades; a resize trades the others too. An order with none is no fill for `min_fills`.
TAG = np.dtype([("when", "i4"), ("cell", "u2"), ("reason", "u1"), ("legs", "u1")], align=True)
EVERY_LEG = 255
# One number for each leg. A tuple stays in registers, so kernels are compiled for each number of legs.
PerLeg = tuple[float, ...]
# Rounding leaves this share of equity in cash beside a full position, which would outlive a total loss.
DUST = 1e-14
NARROWEST_BAND = 1e-12  # A position this near its weight is off it only by rounding.
_RESCALE = 2.0**300
MOST_GUESSES = 50  # At an order's size, where its costs depend on that


class Orders(NamedTuple):
    """Orders, exits and rolls in the order that they happen, with all that an account needs to fill them."""

    tags: Array  # Of dtype TAG
    numbers: Floats  # [order, field, leg]. The fields from LOW on are absent unless the terms need them


class Quote(NamedTuple):
    """The prices at which an order is filled, and the extremes towards which it slips."""

    prices: PerLeg
    lows: PerLeg
    highs: PerLeg
    half_spreads: PerLeg
    is_maker: bool  # It rested, and fills at its own price


class FillTerms(NamedTuple):
    """What an account brings to an order."""

    costs: Floats  # As `Market.costs`
    band: float
    scale: float  # What the account's money has been multiplied by, to keep it in range
    share_shrank: bool
    # A constant. Without it there is no log, limit or lot, and no cost but the fee rate, and they are compiled away.
    extras: bool


class FillLog(NamedTuple):
    rows: Floats  # Of LOG_COLUMNS. Empty if no record is kept
    written: Ints  # One number: how many rows


LogEntry = tuple[FillLog, int]  # A log, and the bar to write in it


def account_params_of(settings: ExecutionSettings, cells: Cells, axes: Collection[str] = ()) -> Floats:
    """Each cell's exits, rebalancing and size. `axes` are those that the cells give in place of the settings."""
    most = settings.max_leverage if settings.sizing == "volatility" else np.inf
    params = np.tile(np.array([*settings.rules().values(), most], float), (len(cells), 1))
    for name in axes:
        axis = cells.names.index(name)
        values = [period_code(value) if isinstance(value, str) else value for value in cells.values[axis]]
        params[:, RULES.index(name)] = np.array(values, float)[cells.positions[:, axis]]
    return params


def open_log(rows: int) -> FillLog:
    return FillLog(np.empty((rows, len(LOG_COLUMNS))), np.zeros(1, np.int64))


@inline
def prices_at(prices: Array, bar: Any, like: PerLeg) -> PerLeg:
    for leg in range(len(like)):
        like = tuple_setitem(like, leg, np.float64(prices[leg, bar]))
    return like


@inline
def quote_at(market: Market, bar: Any, prices: PerLeg) -> Quote:
    halves = zeros_like(prices)
    for leg in range(len(prices) if len(market.half_spread) else 0):
        halves = tuple_setitem(halves, leg, half_spread_at(market, leg, bar, prices[leg]))
    return Quote(
        prices, prices_at(market.low, bar, prices), prices_at(market.high, bar, prices), halves, False
    )


@inline
def half_spread_at(market: Market, leg: int, bar: Any, price: float) -> float:
    """The open's or the close's for a fill at that price, and the wider for one that may be anywhere in the bar."""
    opening, closing = market.half_spread[AT_OPEN, leg, bar], market.half_spread[AT_CLOSE, leg, bar]
    is_open, is_close = price == market.open[leg, bar], price == market.close[leg, bar]
    return max(opening, closing) if is_open == is_close else opening if is_open else closing


@inline
def worth(cash: float, units: PerLeg, prices: PerLeg) -> float:
    for leg in range(len(units)):
        cash += units[leg] * prices[leg]
    return cash


@inline
def scaled(numbers: PerLeg, factor: float) -> PerLeg:
    for leg in range(len(numbers)):
        numbers = tuple_setitem(numbers, leg, numbers[leg] * factor)
    return numbers


@inline
def zeros_like(numbers: PerLeg) -> PerLeg:
    for leg in range(len(numbers)):
        numbers = tuple_setitem(numbers, leg, 0.0)
    return numbers


@inline
def differ(one: PerLeg, other: PerLeg) -> bool:
    different = False
    for leg in range(len(one)):
        different |= one[leg] != other[leg]
    return different


@inline
def price_and_fee(costs: Floats, extras: bool, quote: Quote, leg: int, buying: bool) -> tuple[float, float]:
    """The price after slippage and the spread, and the fee for each unit.

    `extras` is a constant. Without it the fee rate is the only cost, and the rest is compiled away.
    """
    price = quote.prices[leg]
    if not extras:
        return price, costs[leg, FEE_RATE] * price
    worst, fixed = (
        quote.highs[leg] if buying else quote.lows[leg],
        costs[leg, FIXED_SLIP] + quote.half_spreads[leg],
    )
    got = price + costs[leg, RANGE_SLIP] * (worst - price) + (fixed if buying else -fixed)
    return got, costs[leg, MAKER_RATE if quote.is_maker else FEE_RATE] * abs(got) + costs[leg, UNIT_FEE]


@inline
def commission(terms: FillTerms, leg: int, bought: float, fee: float) -> float:
    """For a whole fill, given the `fee` for each unit."""
    least = terms.costs[leg, MIN_FEE] * terms.scale if terms.extras else 0.0
    return max(abs(bought) * fee, least) if least and bought else abs(bought) * fee


@inline
def cost_of_trade(terms: FillTerms, quote: Quote, leg: int, bought: float) -> tuple[float, float]:
    """What a trade of about this size takes from the equity: so much for each unit bought, and a fixed sum."""
    got, fee = price_and_fee(terms.costs, True, quote, leg, bought > 0)
    fee, least = max(fee, 0.0), terms.costs[leg, MIN_FEE] * terms.scale
    if abs(bought) * fee < least:
        return got - quote.prices[leg], least
    return got - quote.prices[leg] + (fee if bought > 0 else -fee), 0.0


@inline
def equity_after_costs(
    costs: Floats, extras: bool, quote: Quote, cash: float, units: PerLeg, per_equity: PerLeg, legs: int
) -> float:
    """The equity left once each of the `legs` holds `per_equity` times that very equity.

    It is linear once the direction of each leg's trade is known. A wrong guess would turn a cost into
    a gain, so the truth is the least over all directions, which takes no branch to find.
    """
    least = np.inf
    for directions in range(1 << len(units)):
        above, below = cash, 1.0
        for leg in range(len(units)):
            buying, price = directions >> leg & 1 == 1, quote.prices[leg]
            got, fee = price_and_fee(costs, extras, quote, leg, buying)
            fee = max(fee, 0.0) if extras else fee  # A rebate is not invested.
            cost = (got - price if extras else -0.0) + (fee if buying else -fee)
            cost = cost if len(units) == 1 or legs >> leg & 1 else 0.0
            above += (price + cost) * units[leg]
            below += cost * per_equity[leg]
        left = above * (1 / below)  # The division need not wait for the previous trade.
        least = left if left < least and below > 0 else least
    return least


@inline
def _after_minimums(
    terms: FillTerms, quote: Quote, cash: float, units: PerLeg, per_equity: PerLeg, legs: int, left: float
) -> float:
    """Corrects what `equity_after_costs` has `left`, for the legs that pay a minimum commission."""
    has_minimum = False
    for leg in range(len(units)):
        has_minimum |= terms.costs[leg, MIN_FEE] != 0
    for _ in range(MOST_GUESSES if has_minimum else 0):
        above, below = worth(cash, units, quote.prices), 1.0
        for leg in range(len(units)):
            if legs >> leg & 1 and (units[leg] or per_equity[leg]):
                cost, fixed = cost_of_trade(terms, quote, leg, per_equity[leg] * left - units[leg])
                above, below = above + cost * units[leg] - fixed, below + cost * per_equity[leg]
        guess, left = left, above / below if below > 0 else 0.0
        if left == guess or not left > 0:
            break
    return left


@inline
def read_order(orders: Orders, extras: bool, row: Any, flat: PerLeg) -> tuple[Quote, PerLeg, PerLeg]:
    """An order's quote, its amounts, and the most units that each leg may hold."""
    prices = amounts = lows = highs = most = halves = flat
    numbers, has_extras = orders.numbers, extras and orders.numbers.shape[1] > LOW
    has_all = extras and numbers.shape[1] > HALF_SPREAD
    for leg in range(len(flat)):
        prices = tuple_setitem(prices, leg, numbers[row, PRICE, leg])
        amounts = tuple_setitem(amounts, leg, numbers[row, AMOUNT, leg])
        lows = tuple_setitem(lows, leg, numbers[row, LOW, leg] if has_extras else prices[leg])
        highs = tuple_setitem(highs, leg, numbers[row, HIGH, leg] if has_extras else prices[leg])
        most = tuple_setitem(most, leg, numbers[row, MOST_UNITS, leg] if has_extras else np.inf)
        halves = tuple_setitem(halves, leg, numbers[row, HALF_SPREAD, leg] if has_all else 0.0)
    return Quote(prices, lows, highs, halves, has_all and numbers[row, IS_MAKER, 0] != 0), amounts, most


@inline
def fill_order(
    terms: FillTerms,
    tag: Any,
    quote: Quote,
    amounts: PerLeg,
    most: PerLeg,
    cash: float,
    units: PerLeg,
    entry: LogEntry,
) -> tuple[float, PerLeg, bool]:
    """The cash and the units after an order, and whether there was any equity to size it on."""
    if not is_sized(tag):
        flat = zeros_like(units)
        if tag.reason == ROLL:
            return roll_over(terms, quote, cash, units, amounts, entry), units, True
        if tag.reason == DELISTING:
            return write_off(quote.prices, cash, units, entry, DELISTING), flat, True
        return trade(terms, quote, cash, units, flat, entry, tag.reason), flat, True

    legs = int(np.int64(tag.legs))
    if tag.reason == RESIZE or (tag.reason == RESIZE_IF_SMALLER and terms.share_shrank):
        legs |= _outside_band(terms, units, amounts, worth(cash, units, quote.prices), most)
    if not legs:
        return cash, units, True
    kept, free, replaced = flat, cash, units
    if tag.reason == ADD:
        kept, free, replaced = units, worth(cash, units, quote.prices), flat
    left = equity_after_costs(terms.costs, terms.extras, quote, free, replaced, amounts, legs)
    if not left > 0:
        return cash, units, False
    if terms.extras:  # An order that cannot pay its minimum only closes what is held.
        left = max(_after_minimums(terms, quote, free, replaced, amounts, legs, left), 0.0)
    wanted = units
    for leg in range(len(units)):
        if legs >> leg & 1:
            lot = terms.costs[leg, LOT] * terms.scale if terms.extras else 0.0
            size = _limited(terms, kept[leg] + amounts[leg] * left, most[leg])
            wanted = tuple_setitem(wanted, leg, in_lots(size, lot))
    cash = trade(terms, quote, cash, units, wanted, entry, SIGNAL if tag.legs else RESIZE)
    return cash if abs(cash) > DUST * left else 0.0, wanted, True


@inline
def is_sized(tag: Any) -> bool:
    return (tag.reason == SIGNAL) | (tag.reason == RESIZE) | (tag.reason >= RESIZE_IF_SMALLER)


@inline
def _outside_band(terms: FillTerms, units: PerLeg, per_equity: PerLeg, equity: float, most: PerLeg) -> int:
    """A bit for each leg that has drifted far enough to be traded back."""
    legs = 0
    for leg in range(len(units)):
        wanted = _limited(terms, per_equity[leg] * equity, most[leg])
        legs |= int(abs(units[leg] - wanted) > max(terms.band, NARROWEST_BAND) * abs(wanted)) << leg
    return legs


@inline
def _limited(terms: FillTerms, units: float, most: float) -> float:
    return max(-most * terms.scale, min(units, most * terms.scale)) if terms.extras else units


@inline
def in_lots(units: float, lot: float) -> float:
    """Rounding towards zero never borrows. The factor keeps 2.9999999999999996 lots from becoming 2."""
    return np.trunc(units / lot * (1 + 1e-12)) * lot if lot else units


@inline
def interest_on(rates: Floats, session: Any) -> float:
    """`rates` are as `Market.interest`."""
    return rates[np.uint64(session)] if len(rates) else 0.0


@inline
def carry(costs: Floats, leg: int, value: float, rate: float) -> float:
    """What a leg earns in a session at `rate` on its value, less the fee for borrowing a short."""
    return rate * value + costs[leg, BORROW] * min(value, 0.0)


@inline
def funding_due(units: float, long: float, short: float) -> float:
    """What a position pays, given what a unit on each side does."""
    return units * (long if units > 0 else -short)


@inline
def is_in_range(equity: float) -> bool:
    return (equity > 1 / _RESCALE) & (equity < _RESCALE)


@inline
def rescaling(equity: float) -> float:
    """Years of churning would underflow to a false ruin. Scaling by a power of two changes no return."""
    return 1.0 if is_in_range(equity) else _RESCALE if equity < 1 else 1 / _RESCALE


@inline
def trade(
    terms: FillTerms, quote: Quote, cash: float, units: PerLeg, wanted: PerLeg, entry: LogEntry, reason: int
) -> float:
    """The cash after going from `units` to `wanted`."""
    for leg in range(len(units)):
        bought = wanted[leg] - units[leg]
        got, fee = price_and_fee(terms.costs, terms.extras, quote, leg, bought > 0)
        paid = commission(terms, leg, bought, fee)
        cash -= bought * got + paid
        if terms.extras and bought != 0:
            _record(entry, (leg, bought, got, paid, reason, wanted[leg]))
    return cash


@inline
def roll_over(
    terms: FillTerms, quote: Quote, cash: float, units: PerLeg, gaps: PerLeg, entry: LogEntry
) -> float:
    """The cash after closing the old contract at the quote and opening the new one the gap away. Both sides pay."""
    for leg in range(len(units)):
        if units[leg] != 0 and gaps[leg] != 0:
            for bought, gap, held in ((-units[leg], 0.0, 0.0), (units[leg], gaps[leg], units[leg])):
                got, fee = price_and_fee(terms.costs, True, quote, leg, bought > 0)
                fee += terms.costs[leg, FEE_RATE] * (abs(got + gap) - abs(got))
                paid = commission(terms, leg, bought, fee)
                cash -= bought * (got + gap) + paid
                _record(entry, (leg, bought, got + gap, paid, ROLL, held))
    return cash


@inline
def write_off(prices: PerLeg, cash: float, units: PerLeg, entry: LogEntry, reason: int) -> float:
    """The cash after a ruin or a delisting has closed the position, at no cost."""
    for leg in range(len(units)):
        if units[leg] != 0:
            _record(entry, (leg, -units[leg], prices[leg], 0.0, reason, 0.0))
    return worth(cash, units, prices)


@inline
def _record(entry: LogEntry, fill: tuple[Any, ...]) -> None:
    log, bar = entry
    if len(log.rows):
        row = log.rows[log.written[0]]
        row[0] = bar
        row[1], row[2], row[3], row[4], row[5], row[6] = fill
        log.written[0] += 1
