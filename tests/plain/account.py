"""One account, bar by bar, with events in the order in which they happen."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class Fill(NamedTuple):
    bar: int
    units: float
    price: float
    cost: float
    reason: str


@dataclass
class Record:
    """What an account did. All but `fills` are keyed by session."""

    returns: dict = field(default_factory=dict)
    fill_counts: dict = field(default_factory=dict)
    holding: dict = field(default_factory=dict)
    ruins: set = field(default_factory=set)
    fills: list = field(default_factory=list)


class Ruin(Exception):
    pass


def sign(value):
    return (value > 0) - (value < 0)


class Account:
    def __init__(self, execution, record):
        self.cost_rate = execution["cost_bps"] / 10_000
        self.record = record
        self.cash, self.units, self.acted_on = 1.0, 0.0, 0.0
        self.stop = self.profit = None

    def equity(self, price):
        equity = self.cash + self.units * price
        if equity <= 0:
            raise Ruin
        return equity

    def trade(self, bar, units, price, reason):
        cost = self.cost_rate * abs(units * price)
        self.cash -= units * price + cost
        self.units += units
        self.record.fills.append(Fill(bar.number, units, price, cost, reason))
        self.record.fill_counts[bar.session] += 1
        self.equity(price)

    def follow(self, bar, target, price, exits):
        if target == self.acted_on:
            return
        self.acted_on = target
        side = sign(self.units)
        wanted = target * self.equity(price) - self.units * price
        value = wanted / (1 + sign(wanted) * target * self.cost_rate)
        if value:
            self.trade(bar, value / price if target else -self.units, price, "target")
        if sign(target) != side:
            stop, profit = exits.get("stop_loss"), exits.get("take_profit")
            self.stop = price * (1 - sign(target) * stop) if stop else None
            self.profit = price * (1 + sign(target) * profit) if profit else None

    def watch_exits(self, bar):
        side = sign(self.units)
        if not side:
            return
        worst, best = (bar.low, bar.high) if side > 0 else (bar.high, bar.low)
        stop = -side * math.inf if self.stop is None else self.stop
        profit = side * math.inf if self.profit is None else self.profit
        if bar.open is not None and side * bar.open <= side * stop:
            self.trade(bar, -self.units, bar.open, "stop_loss")
        elif bar.open is not None and side * bar.open >= side * profit:
            self.trade(bar, -self.units, bar.open, "take_profit")
        elif side * worst <= side * stop:
            self.trade(bar, -self.units, stop, "stop_loss")
        elif side * best > side * profit:
            self.trade(bar, -self.units, profit, "take_profit")

    def step(self, previous, bar, target, exits, fill):
        if fill == "close" and not bar.after_missed_session:
            early_price = previous.close
        else:
            early_price = None if fill == "next_close" else bar.open
        if early_price is None:
            self.watch_exits(bar)
            self.follow(bar, target, bar.close, exits)
        else:
            self.follow(bar, target, early_price, exits)
            self.watch_exits(bar)


def simulate(bars, orders, execution, sessions_per_year, *, restart=True):
    """`orders[t]` is the target decided before bar `t` and the exit settings that come with it.

    The account is closed while orders are None.
    """
    record = Record()
    account, previous_equity = Account(execution, record), 1.0
    for bar, order in zip(bars, orders, strict=True):
        if order is None or bar.session in record.ruins or (record.ruins and not restart):
            continue
        record.fill_counts.setdefault(bar.session, 0)
        try:
            if bar.number:
                account.step(bars[bar.number - 1], bar, *order, execution.get("fill", "next_open"))
            if bar.ends_session:
                account.cash *= 1 + execution.get("risk_free", 0) / sessions_per_year
            equity = account.equity(bar.close)
            if bar.ends_session:
                record.returns[bar.session] = equity / previous_equity - 1
                previous_equity = equity
        except Ruin:
            record.returns[bar.session] = -1.0
            record.ruins.add(bar.session)
            account, previous_equity = Account(execution, record), 1.0
        record.holding[bar.session] = account.units != 0
    return record
