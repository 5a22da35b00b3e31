"""What a rule may return in place of targets: market, stop and limit orders, with exit levels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wfo_dist import order_rows
from wfo_dist.arrays import Array, Floats
from wfo_dist.data.instrument import Instrument
from wfo_dist.indicators.decorators import Series, frozen
from wfo_dist.jit import kernel
from wfo_dist.order_rows import AT_MARKET, OrderTile
from wfo_dist.strategies.targets import UnusableTargets, as_row, name_bar

_ORDERS = {
    "buy": order_rows.BUY,
    "short": order_rows.SHORT,
    "sell": order_rows.SELL,
    "cover": order_rows.COVER,
}
_LEVELS = {"stop_loss": order_rows.STOP_LEVEL, "take_profit": order_rows.PROFIT_LEVEL}


@dataclass(frozen=True, eq=False)
class PricedOrder:
    price: Series
    when: Series
    is_limit: bool


def stop(price: Series, when: Series = True) -> PricedOrder:
    """An order to buy once the next bar rises to `price`, or to sell once it falls to it.

    Args:
        price: A price for each bar. NaN is no order.
        when: A condition for each bar, without which there is no order.
    """
    return PricedOrder(price, when, is_limit=False)


def limit(price: Series, when: Series = True) -> PricedOrder:
    """An order to buy if the next bar trades below `price`, or to sell if it trades above it.

    Args:
        price: A price for each bar. NaN is no order.
        when: A condition for each bar, without which there is no order.
    """
    return PricedOrder(price, when, is_limit=True)


class Slot(NamedTuple):
    """One of the series in some `Orders`. A market order has no price."""

    number: int
    name: str
    price: Any
    when: Any
    width: int = 1  # 2 for a level that serves both sides


@dataclass(frozen=True, eq=False, kw_only=True)
class Orders:
    """The orders that each bar gives for the next one.

    Each of the four orders is a condition, which is a market order, or a `stop` or a `limit`.

    Args:
        buy: Opens a long position, or reverses a short one.
        sell: Closes a long position.
        short: Opens a short position, or reverses a long one.
        cover: Closes a short position.
        stop_loss: The price of the position's stop, taken from the bar that gave the entry. A pair has
            that of a long entry, then that of a short one.
        take_profit: The price of its profit level, likewise.
        priority: Under `execution.max_positions`, the entries with the highest get the free places.
    """

    buy: Series | PricedOrder | None = None
    sell: Series | PricedOrder | None = None
    short: Series | PricedOrder | None = None
    cover: Series | PricedOrder | None = None
    stop_loss: Series | None = None
    take_profit: Series | None = None
    priority: Series | None = None

    def slots(self) -> Iterator[Slot]:
        for name, number in _ORDERS.items():
            if type(order := getattr(self, name)) is PricedOrder:
                yield Slot(number + order.is_limit, name, order.price, order.when)
            elif order is not None:
                yield Slot(number, name, None, order)
        for name, number in _LEVELS.items():
            if type(prices := getattr(self, name)) is tuple and len(prices) == 2:
                yield from (
                    Slot(number + side, name, own, True) for side, own in enumerate(prices) if own is not None
                )
            elif prices is not None:
                yield Slot(number, name, prices, True, 2)
        if self.priority is not None:
            yield Slot(order_rows.PRIORITY, "priority", self.priority, True)


def as_tile(orders: Orders, instrument: Instrument) -> OrderTile:
    """Of the one cell that gave these orders."""
    if instrument.legs:
        raise UnusableTargets("returned Orders for several legs, which have no one price. Return targets.")
    slots = list(orders.slots())
    tile = OrderTile(np.empty((len(slots) + 1, len(instrument))), np.zeros((1, order_rows.COLUMNS), np.int64))
    tile.prices[0] = np.nan
    for row, slot in enumerate(slots, 1):
        write_slot(slot, instrument, tile.prices[row])
        tile.rows[0, slot.number : slot.number + slot.width] = row
    return tile


def write_slot(slot: Slot, instrument: Instrument, row: Floats) -> None:
    """Its price on the bars that give the order, and NaN on the others."""
    when = _always(len(row)) if slot.when is True else _series(slot, slot.when, instrument)
    if when.dtype != bool:
        if not ((when == 0) | (when == 1) | (when != when)).all():
            remedy = (
                "Write stop(price) or limit(price)" if slot.price is None else "Compare it with something"
            )
            raise UnusableTargets(f"gave `{slot.name}` a condition that is not true or false. {remedy}.")
        when = when == 1
    if slot.price is None:
        row[:] = _NONE_OR_MARKET.take(when.view(np.uint8), mode="clip")
        return
    price = _series(slot, slot.price, instrument)
    if price.dtype == bool and slot.number != order_rows.PRIORITY:
        raise UnusableTargets(f"gave `{slot.name}` a condition where it takes a price.")
    if _write_prices(frozen(np.ascontiguousarray(price, float)), frozen(np.ascontiguousarray(when)), row):
        where = name_bar(instrument, int(np.isinf(row).argmax()))
        raise UnusableTargets(f"gave `{slot.name}` an infinite value at {where}. Use NaN for none.")


@lru_cache(maxsize=1)
def _always(bars: int) -> Array:
    return frozen(np.ones(bars, bool))


def _series(slot: Slot, values: Any, instrument: Instrument) -> Array:
    if type(values) is np.ndarray and values.shape == (len(instrument),) and values.dtype.kind in "bif":
        return values
    if isinstance(values, int | float | np.number | np.bool_):
        return np.full(len(instrument), values)
    if isinstance(values, PricedOrder):
        raise UnusableTargets(
            f"gave `{slot.name}` an order where it takes a series. Leave out stop or limit."
        )
    try:
        return as_row(values, instrument)
    except UnusableTargets as problem:
        raise UnusableTargets(f"has a `{slot.name}` that cannot be used: it {problem}") from None


_NONE_OR_MARKET = np.array([np.nan, AT_MARKET])


@kernel
def _write_prices(price: Floats, when: Array, row: Floats) -> int:
    """Returns how many are infinite."""
    infinite = 0
    for bar in range(len(row)):
        value = price[bar]
        row[bar] = value = value if when[bar] else np.nan
        infinite += abs(value) == np.inf
    return infinite
