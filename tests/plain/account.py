"""One account, bar by bar, with events in the order in which they happen."""

import math
from collections import Counter
from copy import copy
from dataclasses import dataclass, field
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from tests.plain.costs import commission, funding, half_spread, yearly_rate
from tests.plain.orders import trade_orders
from tests.plain.sizing import in_whole_lots, known_at_each_bar, tradable, units_per_equity, within_volume


class Fill(NamedTuple):
    bar: int
    leg: int
    units: float
    price: float
    cost: float
    reason: str


@dataclass
class Record:
    """What an account did. All but the lists are keyed by session."""

    returns: dict = field(default_factory=dict)
    fill_counts: Counter = field(default_factory=Counter)
    holding: dict = field(default_factory=dict)
    ruins: set = field(default_factory=set)
    fills: list = field(default_factory=list)
    orders: list = field(default_factory=list)  # The session, then the units and the equity before and after


class Venue:
    """An instrument's bars, with each leg's execution settings and what is known of it at each bar."""

    def __init__(self, bars, names, execution, per_year, futures, calendar):
        self.calendar = calendar
        self.bars, self.execution, self.per_year, self.futures = bars, execution, per_year, futures
        self.terms = [execution | execution.get("instruments", {}).get(name, {}) for name in names]
        real = [bar for bar in bars if bar.takes_orders]
        bars_per_year, passed = [per_year], 0
        for before, bar in pairwise(real):  # Judged at the start of each session, from the earlier ones.
            passed += min(bar.session - before.session, 7)
            bars_per_year.append(per_year * bar.number / passed if before.ends_session else bars_per_year[-1])
        legs = zip(*(bar.legs for bar in real), strict=True)
        self.known = list(
            zip(*(known_at_each_bar(leg, execution, bars_per_year) for leg in legs), strict=True)
        )

    def in_fractions(self):
        other = copy(self)
        other.terms = [terms | {"whole_units": False, "min_commission": 0} for terms in self.terms]
        return other

    def starts_period(self, period, previous, bar):
        """Whether the bar is the first in a month, a week or a run of so many sessions."""

        def number(session):
            day = self.calendar[session]
            if period in ("1mo", "1w"):
                return (day.year, day.month) if period == "1mo" else day.isocalendar()[:2]
            return session // int(period)

        return period not in (None, 0, "never") and number(previous.session) != number(bar.session)


class Ruin(Exception):
    pass


def sign(value):
    return (value > 0) - (value < 0)


def beyond(higher, lower):
    """Higher as decimals are, whatever binary rounding did to them."""
    return higher > lower and not math.isclose(higher, lower, rel_tol=1e-11)


class Account:
    def __init__(self, venue, record):
        self.venue, self.record, self.legs = venue, record, range(len(venue.terms))
        self.cash, self.units, self.acted_on = 1.0, [0.0 for _ in self.legs], [0.0 for _ in self.legs]
        self.exits, self.stops, self.profit, self.age = {}, [], None, 0
        self.sides = [
            0 for _ in self.legs
        ]  # Of what is wanted and has not been exited, even if it is too dear
        self.is_new, self.resizing, self.entries = True, False, 0
        self.is_maker = False  # For the fill that is being made
        self.exited = None  # The bar and the reason, until the target may be acted on again

    def resize_is_due(self, previous, bar):
        execution = self.venue.execution
        period = execution.get("resize", "1mo" if execution.get("sizing") == "volatility" else "never")
        return self.venue.starts_period(period, previous, bar)

    def weighted(self, per_equity, prices):
        """A shared account gives each instrument only its share."""
        return per_equity

    def equity(self, prices):
        equity = self.cash + sum(units * price for units, price in zip(self.units, prices, strict=True))
        if equity <= 0:
            raise Ruin
        return equity

    def terms_of_fill(self, leg, units, price, quote):
        """The price after slippage, and the cost."""
        terms, extreme = self.venue.terms[leg], quote.high if units > 0 else quote.low
        half = half_spread(terms, quote.row, quote.rolled_from or price)
        price += terms.get("slippage", 0) * (extreme - price)
        price += sign(units) * (terms.get("slippage_ticks", 0) * terms.get("tick", 0) + half)
        return price, commission(terms, units, price, self.is_maker)

    def pay_funding(self, bar):
        for units, quote, terms in zip(self.units, bar.legs, self.venue.terms, strict=True):
            if bar.pays_funding:
                self.cash -= funding(terms, units, quote.row, bar.ends_session, self.venue.per_year)

    def trade(self, bar, changes, prices, quotes, reason):
        was, before = list(self.units), self.cash + sum(map(mul, self.units, prices))
        for leg, units in changes.items():
            price, cost = self.terms_of_fill(leg, units, prices[leg], quotes[leg])
            self.cash -= units * price + cost
            self.units[leg] += units
            self.record.fills.append(Fill(bar.number, leg, units, price, cost, reason))
        self.record.fill_counts[bar.session] += bool(changes) and reason not in ("roll", "resize")
        if reason != "roll":
            self.record.orders.append((bar.session, was, list(self.units), before, self.equity(prices)))
        self.equity(prices)

    def leave(self, bar, prices, reason, quotes=None):
        if any(self.sides) and self.venue.execution.get("reentry") != "any_change":
            self.exited = bar, reason
        changes = {leg: -self.units[leg] for leg in self.legs if self.units[leg]}
        self.sides = [0 for _ in self.legs]
        self.trade(bar, changes, prices, quotes or bar.legs, reason)

    def roll(self, previous, bar):
        prices, quotes = [quote.close for quote in previous.legs], list(previous.legs)
        for leg in self.legs:
            gap, units, old = bar.legs[leg].roll_gap, self.units[leg], quotes[leg]
            if gap and units:
                self.trade(bar, {leg: -units}, prices, quotes, "roll")
                prices[leg], quotes[leg] = (
                    old.close + gap,
                    old._replace(high=old.high + gap, low=old.low + gap, rolled_from=old.close),
                )
                self.trade(bar, {leg: units}, prices, quotes, "roll")
                self.stops = [level + gap for level in self.stops]
                self.profit = self.profit and self.profit + gap

    def end_pause_by_time(self, previous, bar, rules):
        """After the close, and under "next_session", the next session's first bar must give its own target."""
        (exit_bar, reason), reentry = self.exited, self.venue.execution.get("reentry", "new_signal")
        if reason == "session_end" or reentry == "next_session":
            is_alone = sum(each.session == exit_bar.session for each in self.venue.bars) == 1
            waits = not is_alone and rules.get("rebalance") in (None, 0, "never")
            is_over = (previous if waits else bar).session > exit_bar.session
        else:
            is_over = reentry != "new_signal" and bar.number > exit_bar.number + reentry
        if is_over:
            self.exited, self.acted_on = None, [0.0 for _ in self.legs]

    def follow(self, bar, targets, rules, prices, quotes):
        if self.exited:
            has_turned = [*map(sign, targets)] != [*map(sign, self.acted_on)] and self.exited[
                1
            ] != "session_end"
            self.exited, self.acted_on = (
                (None, [0.0 for _ in self.legs]) if has_turned else (self.exited, targets)
            )
        changed = [leg for leg in self.legs if targets[leg] != self.acted_on[leg]]
        resizing, self.resizing = self.resizing and any(self.sides), False
        if not changed and not resizing:
            return
        known, terms, sides = self.venue.known[bar.number - 1], self.venue.terms, self.sides
        self.acted_on = targets
        self.sides = [sign(targets[leg]) if leg in changed else sides[leg] for leg in self.legs]
        per_equity = self.weighted(
            [
                units_per_equity(targets[leg] * abs(self.sides[leg]), prices[leg], known[leg], terms[leg])
                for leg in self.legs
            ],
            prices,
        )

        def wanted(leg, equity):
            return within_volume(per_equity[leg] * equity, known[leg], terms[leg])

        before = after = self.equity(prices)
        band = self.venue.execution.get("band") or 1e-12
        drifted = [
            leg
            for leg in self.legs
            if abs(self.units[leg] - wanted(leg, before)) > band * abs(wanted(leg, before))
        ]
        trading = sorted({*changed, *(drifted if resizing else ())})
        # The size depends on the costs and the costs on the size: go round until they agree.
        for _ in range(100):
            left = before
            for leg in trading:
                if units := wanted(leg, max(after, 0)) - self.units[leg]:
                    price, cost = self.terms_of_fill(leg, units, prices[leg], quotes[leg])
                    left -= units * (price - prices[leg]) + max(cost, 0)
            if left == after:
                break
            after = left
        final = {leg: in_whole_lots(wanted(leg, max(after, 0)), terms[leg]) for leg in trading}
        changes = {leg: units - self.units[leg] for leg, units in final.items() if units != self.units[leg]}
        self.trade(bar, changes, prices, quotes, "signal" if changed else "resize")
        self.units = [final.get(leg, self.units[leg]) for leg in self.legs]
        if abs(self.cash) < 1e-14 * after:  # Fully invested, but for rounding.
            self.cash = 0.0
        if any(self.sides) and (not any(sides) or self.sides[0] * sides[0] < 0):
            entry, _ = self.terms_of_fill(0, self.sides[0], prices[0], quotes[0])
            self.set_exits(entry, self.sides[0], rules, known[0].atr)

    def set_exits(self, price, side, rules, atr):
        self.exits, self.age = rules, 0
        fractions = filter(None, (rules.get("stop_loss"), rules.get("trailing_stop")))
        self.stops = [price * (1 - side * fraction) for fraction in fractions]
        self.profit = price * (1 + side * rules["take_profit"]) if rules.get("take_profit") else None
        if rules.get("atr_stop") and atr is not None:
            self.stops.append(price - side * rules["atr_stop"] * atr)
        if rules.get("atr_trailing_stop") and atr is not None:
            self.stops.append(price - side * rules["atr_trailing_stop"] * atr)
        if rules.get("atr_take_profit") and atr is not None:
            level = price + side * rules["atr_take_profit"] * atr
            self.profit = level if self.profit is None else side * min(side * level, side * self.profit)

    def trail(self, bar, best):
        if any(self.sides) and (trail := self.exits.get("trailing_stop")):
            self.stops.append(best * (1 - self.sides[0] * trail))
        if any(self.sides) and (atrs := self.exits.get("atr_trailing_stop")):
            atr = self.venue.known[bar.number][0].atr
            self.stops += [] if atr is None else [best - self.sides[0] * atrs * atr]

    def watch_exits(self, bar):
        if not any(self.sides):
            return
        self.age += 1
        side, quote = self.sides[0], bar.legs[0]
        worst, best = (quote.low, quote.high) if side > 0 else (quote.high, quote.low)
        # Multiplied by the side, a higher price is a better one.
        stop = max((side * level for level in self.stops), default=-math.inf)
        profit = math.inf if self.profit is None else side * self.profit
        has_worst, has_best = (quote.has_low, quote.has_high) if side > 0 else (quote.has_high, quote.has_low)
        if quote.open is not None and not beyond(side * quote.open, stop):
            self.leave(bar, [quote.open], "stop")
        elif quote.open is not None and not beyond(profit, side * quote.open):
            self.leave(bar, [quote.open], "take_profit")
        elif not beyond(side * worst, stop):
            at_level = has_worst and not beyond(stop, side * best)
            self.leave(bar, [side * stop if at_level else quote.close], "stop")
        elif beyond(side * best, profit):
            at_level = has_best and not beyond(side * worst, profit)
            self.is_maker = at_level
            self.leave(bar, [side * profit if at_level else quote.close], "take_profit")
            self.is_maker = False
        self.trail(bar, best)

    def step(self, previous, bar, targets, rules):
        known, fill = self.venue.known[previous.number], self.venue.execution.get("fill", "next_open")
        allowed = all(tradable(known[leg], self.venue.terms[leg]) for leg in self.legs)
        if isinstance(targets, dict) and allowed and bar.takes_orders:
            return self.step_orders(previous, bar, targets, rules)
        if self.exited:
            self.end_pause_by_time(previous, bar, rules)
        targets = [0.0] if isinstance(targets, dict) else targets
        targets = [target * rules.get("size", 1) * allowed for target in targets]
        if (period := rules.get("rebalance")) not in (None, 0, "never"):
            acts = self.resizing = self.is_new or self.venue.starts_period(period, previous, bar)
        else:
            acts, self.resizing = True, self.resize_is_due(previous, bar)
        self.is_new, self.resizing = False, self.resizing and bar.takes_orders
        targets = targets if acts and bar.takes_orders else self.acted_on
        opens, closes = [quote.open for quote in bar.legs], [quote.close for quote in bar.legs]
        waits = bar.after_missed_session or any(quote.roll_gap for quote in bar.legs)
        waits = waits or (rules.get("flat_at_close") and previous.ends_session)
        self.roll(previous, bar)
        if fill == "close" and not waits:
            self.follow(bar, targets, rules, [quote.close for quote in previous.legs], previous.legs)
        elif fill != "next_close" and None not in opens:
            self.follow(bar, targets, rules, opens, bar.legs)
        self.watch_exits(bar)
        self.resizing &= not (rules.get("flat_at_close") and bar.ends_session)
        if rules.get("flat_at_close") and bar.ends_session and targets != self.acted_on:
            self.drop_at_close(bar, targets, closes)
        self.follow(bar, targets, rules, closes, bar.legs)
        self.leave_in_time(bar, closes)

    def drop_at_close(self, bar, targets, closes):
        """An order for a session's last close only closes what is held."""
        if self.exited:
            has_turned = [*map(sign, targets)] != [*map(sign, self.acted_on)] and self.exited[
                1
            ] != "session_end"
            if not has_turned:
                return
        self.acted_on = targets
        self.leave(bar, closes, "signal")
        self.exited = None if self.venue.execution.get("reentry") == "any_change" else (bar, "session_end")

    def step_orders(self, previous, bar, given, rules):
        fill, quote = self.venue.execution.get("fill", "next_open"), bar.legs[0]
        waits = (
            bar.after_missed_session
            or quote.roll_gap
            or (rules.get("flat_at_close") and previous.ends_session)
        )
        timing = "open" if fill != "next_close" and quote.open is not None else "close"
        self.roll(previous, bar)
        self.exited, self.is_new = None, False
        trade_orders(
            self, previous, bar, given, rules, "previous_close" if fill == "close" and not waits else timing
        )
        self.leave_in_time(bar, [quote.close])
        self.exited, self.acted_on = None, self.acted_on if any(self.sides) else [0.0]

    def leave_in_time(self, bar, closes):
        if 0 < self.exits.get("max_bars", 0) <= self.age:
            self.leave(bar, closes, "time")
        if self.exits.get("flat_at_close") and bar.ends_session:
            self.leave(bar, closes, "session_end")

    def mark(self, bar):
        self.pay_funding(bar)
        closes = [quote.close * bar.recovery for quote in bar.legs]
        if bar.ends_session:
            earning = self.equity(closes) if self.venue.futures else self.cash
            self.cash += earning * yearly_rate(self.venue.execution, bar.session) / self.venue.per_year
            for units, close, terms in zip(self.units, closes, self.venue.terms, strict=True):
                self.cash -= max(-units, 0) * abs(close) * terms.get("borrow_rate", 0) / self.venue.per_year
        return self.equity(closes)


def simulate(venue, orders, *, restart=True):
    """`orders[t]` is each leg's target as decided before bar `t`, and the rules that come with it.

    The account has not opened while orders are None.
    """
    record = Record()
    account, previous_equity = Account(venue, record), 1.0
    for bar, order in zip(venue.bars, orders, strict=True):
        if order is None or bar.session in record.ruins or (record.ruins and not restart):
            continue
        try:
            if bar.number:
                account.step(venue.bars[bar.number - 1], bar, *order)
            equity = account.mark(bar)
            if bar.ends_session:
                record.returns[bar.session] = equity / previous_equity - 1
                previous_equity = equity
        except Ruin:
            record.returns[bar.session] = -1.0
            record.ruins.add(bar.session)
            account, previous_equity = Account(venue, record), 1.0
        record.holding[bar.session] = any(account.units)
    return record
