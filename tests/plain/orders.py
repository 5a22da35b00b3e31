"""A bar of a rule that gives orders: every order of events that its prices allow, and the worst of them."""

import math
from copy import copy
from typing import NamedTuple

from tests.plain.sizing import in_whole_lots, units_per_equity, within_volume

SIDES = {"buy": 1, "short": -1}
EVENTS = ("buy", "short", "leave", "stop", "take_profit")


class Order(NamedTuple):
    kind: str  # "market", "stop" or "limit"
    price: float | None = None


def reached(price, order, way, at_the_price=False):
    """`way` is 1 for an order that buys."""
    if math.isclose(price, order.price, rel_tol=1e-11):
        return order.kind == "stop" or at_the_price
    return (price > order.price) == (direction(order, way) > 0)


def direction(order, way):
    return way if order.kind == "stop" else -way


class Path:
    """A way through the bar so far. It moves no money: `events` are replayed on the account afterwards."""

    def __init__(self, account, bar, given, rules):
        self.account, self.bar, self.given, self.rules = account, bar, given, rules
        self.side, self.entries, self.events, self.gain = account.sides[0], account.entries, [], 0.0
        self.stop = max((self.side * level for level in account.stops), default=None) if self.side else None
        self.stop, self.profit = self.stop and self.side * self.stop, account.profit if self.side else None
        self.orders = {name: given[name] for name in SIDES if given.get(name)}
        if self.side:
            self.add = "buy" if self.side > 0 else "short"
            if self.entries > rules.get("max_adds", 0):
                self.orders.pop(self.add, None)
            if leave := given.get("sell" if self.side > 0 else "cover"):
                self.orders["leave"] = leave
        self.is_first_holding, self.seen, self.unsure_from = bool(self.side), set(), None

    def working(self):
        """By event: the order, and whether it buys."""
        orders = dict(self.orders)
        if self.stop is not None:
            orders["stop"] = Order("stop", self.stop)
        if self.profit is not None:
            orders["take_profit"] = Order("limit", self.profit)
        return {name: (orders[name], SIDES.get(name, -self.side)) for name in EVENTS if name in orders}

    def first_of(self, names):
        if not self.side:
            return names
        return sorted(names, key=lambda name: (SIDES.get(name) == self.side, EVENTS.index(name)))[:1]

    def after(self, name, price, quote, is_late=False, is_maker=False):
        path, side = copy(self), SIDES.get(name, 0)
        path.orders = {other: order for other, order in self.orders.items() if other != name}
        path.events = [*self.events, (name, price, quote, is_maker)]
        if side and side == self.side:
            path.entries += 1
        else:
            if self.is_first_holding:
                path.orders = {k: order for k, order in path.orders.items() if k not in ("leave", self.add)}
            path.side, path.entries, path.is_first_holding = side, abs(side), False
            path.stop = path.profit = None
            if side:
                trial = copy(self.account)
                open_exits(trial, self.bar, side, price, quote, self.given, self.rules)
                path.stop = max(trial.stops, key=lambda level: side * level, default=None)
                path.profit, path.unsure_from = trial.profit, price if is_late or side in self.seen else None
        path.gain += (self.side * self.entries - path.side * path.entries) * price
        path.gain -= 1e-7 * abs(self.bar.legs[0].close)
        return path

    def at_one_price(self, price, quote, market, resting):
        """Every way in which the market orders, or the resting ones, can fill at a price."""
        due = [
            name
            for name, (order, way) in self.working().items()
            if (market if order.kind == "market" else resting and reached(price, order, way, True))
        ]
        if not due:
            path = copy(self)
            path.events = (
                [*self.events, ("resize", price, quote, False)]
                if market and self.is_first_holding
                else self.events
            )
            yield path
        for name in self.first_of(due):
            yield from self.after(name, price, quote).at_one_price(price, quote, market, resting)

    def through(self, price, extremes, is_blind):
        """Every way on from `price`. `extremes` are by direction. It `is_blind` where the bar began elsewhere."""
        quote, ahead = self.bar.legs[0], {1: {}, -1: {}}
        resting = {name: each for name, each in self.working().items() if each[0].kind != "market"}
        for name, (order, way) in resting.items():
            if reached(extremes[towards := direction(order, way)], order, way):
                ahead[towards][name] = max(towards * (order.price - price), 0)
        here = [name for name in EVENTS if 0 in (ahead[1].get(name), ahead[-1].get(name))]
        path, nearest = copy(self), [*self.first_of(here)]
        if not here:
            path.seen = self.seen | {towards for towards in ahead if not ahead[towards]}
            for found in ahead.values():
                nearest += self.first_of([name for name in found if found[name] == min(found.values())])
        for name in sorted(nearest, key=EVENTS.index):
            order, way = resting[name]
            is_real = quote.has_high if direction(order, way) > 0 else quote.has_low
            if not is_real or (is_blind and here):
                late = path.after(name, quote.close, quote, is_late=True)
                yield from late.through(quote.close, {1: quote.close, -1: quote.close}, False)
            else:
                at = price if here else order.price
                rested = order.kind == "limit" and not here
                yield from path.after(name, at, quote, is_maker=rested).through(at, extremes, False)
        if not nearest or (
            len(path.seen) == 2
            and not here
            and not any(reached(quote.close, *each) for each in resting.values())
        ):
            path.events = [*path.events, ("trail", path.unsure_from, quote, False)]
            yield path


def open_exits(account, bar, side, price, quote, given, rules):
    entry, _ = account.terms_of_fill(0, side, price, quote)
    account.set_exits(entry, side, rules, account.venue.known[bar.number - 1][0].atr)
    account.stops += [given["stop_loss"]] if "stop_loss" in given else []
    profits = [level for level in (account.profit, given.get("take_profit")) if level is not None]
    account.profit = min(profits, key=lambda level: side * level, default=None)


def worst_path(account, previous, bar, given, rules, timing):
    before, quote = previous.legs[0], bar.legs[0]
    paths = [Path(account, bar, given, rules)]
    if timing == "previous_close":
        paths = list(paths[0].at_one_price(before.close, before, True, False))
    start = min(max(before.close, quote.low), quote.high) if quote.open is None else quote.open
    if quote.open is not None:
        paths = [end for path in paths for end in path.at_one_price(start, quote, timing == "open", True)]
    paths = [
        end
        for path in paths
        for end in path.through(start, {1: quote.high, -1: quote.low}, quote.open is None)
    ]
    if timing == "close":
        paths = [end for path in paths for end in path.at_one_price(quote.close, quote, True, False)]
    gains = [path.gain + path.side * path.entries * quote.close for path in paths]
    return next(
        path for path, gain in zip(paths, gains, strict=True) if gain <= min(gains) + 1e-9 * abs(quote.close)
    )


def trade_orders(account, previous, bar, given, rules, timing):
    """`given` has the previous bar's orders by name, and its `stop_loss` and `take_profit`."""
    size, is_due = rules.get("size", 1), account.resize_is_due(previous, bar)
    if timing == "close" and rules.get("flat_at_close") and bar.ends_session:
        given = {k: order for k, order in given.items() if k not in SIDES or order.kind != "market"}
        is_due = False
    for name, price, quote, is_maker in worst_path(account, previous, bar, given, rules, timing).events:
        side, account.resizing, account.exited = SIDES.get(name, 0), False, None
        account.is_maker = is_maker
        if name == "trail":
            if side := account.sides[0]:
                account.age += 1
                extreme = quote.high if side > 0 else quote.low
                account.trail(bar, extreme if price is None else side * max(side * price, side * quote.close))
        elif name == "resize":
            account.resizing, account.acted_on = is_due, [account.sides[0] * account.entries * size]
            account.follow(bar, account.acted_on, rules, [price], [quote])
        elif not side:
            account.leave(bar, [price], "signal" if name == "leave" else name, [quote])
        elif side == account.sides[0]:
            add(account, bar, side * size, price, quote)
        else:
            account.acted_on, account.entries = [0.0], 1
            account.follow(bar, [side * size], rules, [price], [quote])
            open_exits(account, bar, side, price, quote, given, rules)
    account.is_maker = False
    account.acted_on = [account.sides[0] * account.entries * size]


def add(account, bar, target, price, quote):
    """One more entry, sized on the equity that its own costs leave."""
    known, terms = account.venue.known[bar.number - 1][0], account.venue.terms[0]
    held, wanted = (
        units_per_equity(target * n, price, known, terms) for n in (account.entries, account.entries + 1)
    )
    (per_equity,) = account.weighted([wanted - held], [price])
    before = after = account.equity([price])
    for _ in range(100):
        paid, cost = account.terms_of_fill(0, per_equity * after, price, quote)
        after = before - per_equity * after * (paid - price) - max(cost, 0)
    units = in_whole_lots(within_volume(account.units[0] + per_equity * after, known, terms), terms)
    changes = {0: units - account.units[0]} if units != account.units[0] else {}
    account.trade(bar, changes, [price], [quote], "signal")
    account.units, account.entries = [units], account.entries + 1
