"""One account for several instruments, session by session."""

import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import stdev

from tests.plain.account import Account, Fill, Record
from tests.plain.costs import yearly_rate
from tests.plain.sizing import tradable


@dataclass
class Shared:
    """What the account did. `accounts` has each symbol's fills, and `made` its part of each session's return."""

    returns: dict = field(default_factory=dict)
    ruins: set = field(default_factory=set)
    accounts: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    profits: Counter = field(default_factory=Counter)
    made: dict = field(default_factory=dict)
    held: Counter = field(default_factory=Counter)
    gross: Counter = field(default_factory=Counter)

    def fills_within(self, window):
        counts = (record.fill_counts[session] for record in self.accounts.values() for session in window)
        return self.held[window.start - 1] + sum(counts)


class Position(Account):
    """One instrument's orders. Its `cash` is the last close's equity less its own value then, plus its fills since."""

    def __init__(self, venue, record, resize):
        super().__init__(venue, record)
        self.resize, self.closes = resize, [0.0 for _ in self.legs]
        self.share = self.earlier_share = self.largest = 0.0
        self.scale = None

    def value(self, prices):
        return sum(units * price for units, price in zip(self.units, prices, strict=True))

    def gross(self, prices):
        return sum(abs(units * price) for units, price in zip(self.units, prices, strict=True))

    def equity(self, prices):
        """Only the whole account can be ruined."""
        return self.cash + self.value(prices)

    def trade(self, bar, changes, prices, quotes, reason):
        self.largest = max(self.largest, self.gross(prices))
        super().trade(bar, changes, prices, quotes, reason)

    def resize_is_due(self, previous, bar):
        period = self.resize(bar.session)
        shrank = period != "never" and self.share < self.earlier_share and previous.ends_session
        return shrank or self.venue.starts_period(period, previous, bar)

    def weighted(self, per_equity, prices):
        scale, leverage = 1.0, sum(abs(each * price) for each, price in zip(per_equity, prices, strict=True))
        if self.scale is not None and leverage:
            scale = min(self.scale, self.venue.execution.get("max_leverage", 4) / leverage)
        return [each * scale * self.share for each in per_equity]


def shares_of(symbols, execution):
    """For the instruments that count on a session."""
    if "weights" not in execution:
        return dict.fromkeys(symbols, 1 if execution.get("combine") == "sum" else 1 / max(len(symbols), 1))
    weights, sectors = execution["weights"], execution.get("sectors", {})
    names = {
        symbol: symbol if symbol in weights else next(name for name, own in sectors.items() if symbol in own)
        for symbol in symbols
    }
    counts = Counter(names.values())
    total = 1 if execution.get("combine") == "sum" else sum(weights[name] for name in counts)
    return {symbol: weights[name] / counts[name] / total for symbol, name in names.items()}


def scale_for(unscaled, session, execution, per_year):
    """From the unscaled account's latest earlier sessions with a position."""
    length = execution.get("volatility_bars", 60)
    recent = [at for at in range(session) if unscaled.gross[at]][-length:]
    if len(recent) < min(20, length):
        return 0.0
    volatility = stdev(unscaled.returns[at] for at in recent) * math.sqrt(per_year)
    most = execution.get("max_leverage", 4) / max(unscaled.gross[at] for at in recent)
    return min(execution["target_volatility"] / volatility, most) if volatility else most


def share(everyone, taking_part, start=0, *, restart=False, divisor=1, scaled=True):
    """`taking_part` has each member's orders by bar, and the sessions on which it counts."""
    venue, calendar = everyone[0].venue, everyone[0].calendar
    execution = venue.execution
    second = sorted([*(member.sessions[0] for member in everyone), math.inf])[1]

    def resize(session):
        by_risk = execution.get("sizing") == "volatility" or "target_volatility" in execution
        several = session >= second and execution.get("sizing") != "atr"
        return execution.get("resize", "1mo" if by_risk or several else "never")

    unscaled = None
    if scaled and "target_volatility" in execution:
        unscaled = share(everyone, taking_part, start, restart=True, divisor=divisor, scaled=False)
    found, cash, equity, positions, bars = Shared(), 1.0, 1.0, {}, {}
    for member, (orders, _) in taking_part.items():
        own = member.venue if scaled else member.venue.in_fractions()
        positions[member] = Position(own, found.accounts.setdefault(member.symbol, Record()), resize)
        for bar, order in zip(member.venue.bars, orders, strict=True):
            bars.setdefault((member, bar.session), []).extend([(bar, order)] if order else [])

    for session in range(start, len(calendar)):
        rate = yearly_rate(execution, session) / venue.per_year
        shares = shares_of(
            [m.symbol for m, (_, counts) in taking_part.items() if session in counts], execution
        )
        scale, fees = unscaled and scale_for(unscaled, session, execution, venue.per_year), 0.0
        if places := execution.get("max_positions"):
            shares = {member.symbol: 1 / places for member in positions}
            give_out_places(places, positions, bars, session)
        for member, position in positions.items():
            position.cash = opening = equity - position.value(position.closes)
            position.scale, position.largest, fee = scale, 0.0, 0.0
            if today := bars.get((member, session)):
                position.earlier_share, position.share = (
                    position.share,
                    shares.get(member.symbol, 0) / divisor,
                )
                fee = trade_session(member, position, today)
            value, made = position.value(position.closes), position.equity(position.closes) - equity
            cash, fees = cash + position.cash - opening, fees + fee
            found.profits[member.symbol] += made - fee
            found.made[member.symbol, session] = (
                made * (1 + rate) - fee - rate * value * (not venue.futures)
            ) / equity
            found.gross[session] += max(position.largest, position.gross(position.closes)) / equity

        value = sum(position.value(position.closes) for position in positions.values())
        cash += rate * (cash + value if venue.futures else cash) - fees
        found.returns[session], equity = (cash + value) / equity - 1, cash + value
        if found.returns[session] <= -1 + 1e-14:
            found.returns[session], cash, equity = -1.0, 1.0, 1.0
            for record in (found, *found.accounts.values()):
                record.ruins.add(session)
            if not restart:
                break
            for position in positions.values():
                position.units = [0.0 for _ in position.legs]
        for member, position in positions.items():
            if any(position.units):
                found.held[session] += 1
                found.weights[calendar[session], member.symbol] = position.value(position.closes) / equity
    return found


def give_out_places(places, positions, bars, session):
    """Flat instruments beyond the free places lose their entry orders."""
    asking = []
    for member, position in positions.items():
        for bar, (given, _) in bars.get((member, session), ()):
            known, terms = member.venue.known[bar.number - 1][0], member.venue.terms[0]
            enters = isinstance(given, dict) and ("buy" in given or "short" in given)
            if (
                enters
                and bar.number
                and bar.takes_orders
                and tradable(known, terms)
                and not any(position.sides)
            ):
                priority = given.get("priority", math.nan)
                asking.append((math.inf if math.isnan(priority) else -priority, member.symbol, member))
    free = places - sum(any(position.sides) for position in positions.values())
    for *_, member in sorted(asking)[free:]:
        bars[member, session] = [(bar, ({}, rules)) for bar, (_, rules) in bars[member, session]]


def trade_session(member, position, today):
    """Returns the fee for borrowing."""
    venue = position.venue
    for bar, order in today:
        if bar.number:
            position.step(venue.bars[bar.number - 1], bar, *order)
        position.pay_funding(bar)
    position.closes = [quote.close * bar.recovery for quote in bar.legs]
    if member.is_delisted and bar is venue.bars[-1]:
        position.sides = [0]
    if member.is_delisted and bar is venue.bars[-1] and any(position.units):
        position.record.fills.append(
            Fill(bar.number, 0, -position.units[0], position.closes[0], 0.0, "delisting")
        )
        position.largest = max(position.largest, position.gross(position.closes))
        position.cash, position.units = position.equity(position.closes), [0.0]
    owed = zip(position.units, position.closes, venue.terms, strict=True)
    return (
        sum(max(-units * close, 0) * terms.get("borrow_rate", 0) for units, close, terms in owed)
        / venue.per_year
    )
