"""A portfolio strategy's account, one bar and one instrument at a time."""

import math
from collections import defaultdict

import pandas as pd

from tests.plain.costs import commission, funding, half_spread, with_gaps, yearly_rate

EXITS = ("stop_loss", "take_profit", "trailing_stop", "max_bars", "flat_at_close")


def period_of(period, session, day):
    if period == "1mo":
        return day.year, day.month
    return tuple(day.isocalendar())[:2] if period == "1w" else session // period if period != "never" else 0


class Market:
    """`spells` has each symbol's last day in the universe, and its delisting return or None."""

    def __init__(self, frames, warmup, spells=None):
        self.symbols, self.spells = sorted(frames), spells or {}
        self.times = sorted({time for frame in frames.values() for time in frame.index})
        self.days = sorted({time.normalize() for time in self.times})
        number = {day: session for session, day in enumerate(self.days)}
        self.session = [number[time.normalize()] for time in self.times]
        self.bars, self.live, self.close = {}, {}, {}
        for symbol, frame in frames.items():
            left, loss = self.spells.get(symbol, (pd.Timestamp.max, None))
            frame = frame if loss is None else frame[frame.index.normalize() <= left]
            own = sorted({number[time.normalize()] for time in frames[symbol].index})
            recent = {session + later for session in own for later in range(6)}
            warm = own[warmup - 1] + 1 if 0 < warmup <= len(own) else math.inf if warmup else 0
            self.live[symbol] = [
                session in recent and session >= warm and not self.is_barred(symbol, session)
                for session in self.session
            ]
            days = frame.index.normalize()
            frame = with_gaps(frame).assign(
                mean_volume=frame["volume"].rolling(30).mean().shift(),
                last=~days.duplicated(keep="last"),
            )
            rows = {row.Index: row for row in frame.itertuples()}
            self.bars[symbol] = [rows.get(time) for time in self.times]
            self.close[symbol] = frame["close"]

    def is_barred(self, symbol, session):
        left, loss = self.spells.get(symbol, (pd.Timestamp.max, None))
        return self.days[session] > left or (loss is None and self.days[session] == left)


def rotation(market, lookback, count, skip=0, short=False):
    """By bar, each symbol's weight."""
    past = {
        s: (close / close.shift(lookback) - 1).shift(skip).dropna().to_dict()
        for s, close in market.close.items()
    }
    rows = []
    for bar, time in enumerate(market.times):
        known = [symbol for symbol in market.symbols if market.live[symbol][bar] and time in past[symbol]]
        row = defaultdict(float)
        for side in (1, -1) if short else (1,):
            for symbol in sorted(known, key=lambda symbol: -side * past[symbol][time])[:count]:
                row[symbol] += side / count / (1 + short)
        rows.append(row)
    return rows


class Account:
    def __init__(self, market, execution, year=252):
        self.market, self.execution, self.year = market, execution, year
        self.latest, self.fills = {}, 0
        self.restart()

    def restart(self):
        self.cash, self.units, self.acted_on = 1.0, defaultdict(float), {}
        self.waiting, self.exits, self.shut, self.overnight = {}, {}, {}, set()

    def term(self, symbol, name, default=0.0):
        return (
            self.execution.get("instruments", {}).get(symbol, {}).get(name, self.execution.get(name, default))
        )

    def equity(self, prices):
        return self.cash + sum(units * prices[symbol] for symbol, units in self.units.items() if units)

    def terms(self, symbol):
        return self.execution | self.execution.get("instruments", {}).get(symbol, {})

    def paid(self, symbol, units, price, row, is_maker=False):
        """For buying so many units, and the price that they got."""
        got = price + self.term(symbol, "slippage") * ((row.high if units > 0 else row.low) - price)
        got += half_spread(self.terms(symbol), row._asdict(), price) * (1 if units > 0 else -1)
        return units * got + commission(self.terms(symbol), units, got, is_maker), got

    def timing(self, symbol, bar):
        row, fill = self.market.bars[symbol][bar], self.execution.get("fill", "next_open")
        overnight = (
            self.execution.get("flat_at_close") and self.market.session[bar] != self.market.session[bar - 1]
        )
        if row is None:
            return None
        if fill == "close" and self.market.bars[symbol][bar - 1] and not overnight:
            return "before"
        return "close" if fill == "next_close" or math.isnan(row.open) else "open"

    def fill(self, bar, timing):
        """False if there is no equity to trade with."""
        market, execution, prices = self.market, self.execution, dict(self.latest)
        if not (due := [symbol for symbol in self.waiting if self.timing(symbol, bar) == timing]):
            return True
        for symbol in market.symbols:
            if (
                (row := market.bars[symbol][bar])
                and timing != "before"
                and not math.isnan(getattr(row, timing))
            ):
                prices[symbol] = getattr(row, timing)

        def wanted(symbol, equity):
            row, weight = market.bars[symbol][bar], self.acted_on.get(symbol, 0.0)
            limited = execution.get("min_volume") or execution.get("max_volume_share")
            is_thin = limited and not row.mean_volume >= execution.get("min_volume", 0)
            is_late = timing == "close" and execution.get("flat_at_close") and row.last
            if is_thin or is_late or symbol in self.shut or market.is_barred(symbol, market.session[bar]):
                return 0.0
            most = (
                row.mean_volume * share / execution["capital"]
                if (share := execution.get("max_volume_share"))
                else math.inf
            )
            return max(-most, min(weight * equity / prices[symbol], most))

        def cost(symbol, units):
            bought = units - self.units[symbol]
            return self.paid(symbol, bought, prices[symbol], market.bars[symbol][bar - (timing == "before")])

        equity = left = self.equity(prices)
        band = max(execution.get("band", 0), 1e-12)
        traded = [s for s in due if abs(self.units[s] - wanted(s, equity)) > band * abs(wanted(s, equity))]
        for _ in range(25):
            left = equity - sum(
                cost(s, wanted(s, left))[0] - (wanted(s, left) - self.units[s]) * prices[s] for s in traded
            )
        if min(equity, left) <= 0:
            return False
        for symbol in traded:
            units, was = wanted(symbol, left), self.units[symbol]
            if execution.get("whole_units"):
                units = math.trunc(units * execution["capital"] * (1 + 1e-12)) / execution["capital"]
            paid, got = cost(symbol, units)
            self.cash, self.units[symbol] = self.cash - paid, units
            self.fills += self.waiting[symbol] and abs(units - was) > 1e-15
            if units and units * was <= 0:
                self.exits[symbol] = self.levels(math.copysign(1, units), got, timing == "close")
        self.waiting = {symbol: changed for symbol, changed in self.waiting.items() if symbol not in due}
        return True

    def levels(self, side, entry, at_close):
        loss, profit, trail, bars, _ = (self.execution.get(name, 0) for name in EXITS)
        stops = [side * entry - fraction * entry for fraction in (loss, trail) if fraction]
        target = side * entry + profit * entry if profit else math.inf
        return {
            "stop": max(stops, default=-math.inf),
            "profit": target,
            "bars": bars + at_close if bars else math.inf,
        }

    def leave(self, symbol, price, row, is_maker=False):
        side = math.copysign(1, self.units[symbol])
        self.cash -= self.paid(symbol, -self.units[symbol], price, row, is_maker)[0]
        self.units[symbol], self.fills = 0.0, self.fills + 1
        if side * self.acted_on.get(symbol, 0) > 0:
            self.shut[symbol] = side

    def held(self, bar):
        rows = (
            (symbol, self.market.bars[symbol][bar]) for symbol, units in list(self.units.items()) if units
        )
        return [(symbol, row) for symbol, row in rows if row]

    def watch(self, bar):
        for symbol, row in self.held(bar):
            side, exits = math.copysign(1, self.units[symbol]), self.exits[symbol]
            worst, best = sorted((side * row.low, side * row.high))
            if side * row.open <= exits["stop"] or side * row.open >= exits["profit"]:
                self.leave(symbol, row.open, row)
            elif worst <= exits["stop"]:
                self.leave(symbol, side * exits["stop"] if best >= exits["stop"] else row.close, row)
            elif best > exits["profit"]:
                rested = worst <= exits["profit"]
                self.leave(symbol, side * exits["profit"] if rested else row.close, row, rested)
            elif trail := self.execution.get("trailing_stop"):
                exits["stop"] = max(exits["stop"], best - trail * abs(best))

    def order(self, weights):
        for symbol in {*weights, *(symbol for symbol, units in self.units.items() if units)}:
            changed = weights.get(symbol) != self.acted_on.get(symbol) or symbol not in weights
            self.waiting[symbol] = self.waiting.get(symbol, False) or changed
        self.waiting = {s: changed for s, changed in self.waiting.items() if s in weights or self.units[s]}
        self.shut = {symbol: side for symbol, side in self.shut.items() if side * weights.get(symbol, 0) > 0}
        self.acted_on, self.overnight = weights, self.overnight & self.shut.keys()

    def trade_bar(self, bar):
        market = self.market
        for symbol, units in self.units.items():
            if units and market.is_barred(symbol, market.session[bar]):
                self.waiting[symbol] = True
        if not (self.fill(bar, "before") and self.fill(bar, "open")):
            return False
        self.watch(bar)
        if not self.fill(bar, "close"):
            return False
        reopening = {symbol for symbol in self.overnight if market.bars[symbol][bar]}
        for symbol, row in self.held(bar):
            self.exits[symbol]["bars"] -= 1
            if not self.exits[symbol]["bars"] or (self.execution.get("flat_at_close") and row.last):
                self.leave(symbol, row.close, row)
                if self.exits[symbol]["bars"] and self.execution.get("rebalance"):
                    self.shut.pop(symbol, None)
                elif self.exits[symbol]["bars"] and symbol in self.shut:
                    (reopening if len(market.times) == len(market.days) else self.overnight).add(symbol)
        for symbol in reopening:
            self.overnight.discard(symbol)
            self.waiting[symbol] = bool(self.shut.pop(symbol))
        return True

    def mark(self, bar):
        market = self.market
        self.latest |= {symbol: bars[bar].close for symbol, bars in market.bars.items() if bars[bar]}
        for symbol, row in self.held(bar):
            left, loss = market.spells.get(symbol, (None, None))
            if loss is None or not (row.last and row.Index.normalize() == left):
                self.cash -= funding(
                    self.terms(symbol), self.units[symbol], row._asdict(), row.last, self.year
                )
        if market.session[bar + 1 : bar + 2] == [market.session[bar]]:
            return
        day = market.days[market.session[bar]]
        for symbol, (left, loss) in market.spells.items():
            if loss is not None and day >= left and self.units[symbol]:
                self.cash += self.units[symbol] * self.latest[symbol] * (1 + loss)
                self.units[symbol] = 0.0
        self.cash *= 1 + yearly_rate(self.execution, market.session[bar]) / self.year
        for symbol, units in self.units.items():
            if units < 0 and (market.close[symbol].index.normalize() == day).any():
                self.cash += units * self.latest[symbol] * self.term(symbol, "borrow_rate") / self.year


def simulate(market, weights, execution, start, *, is_real=True):
    """The returns of the sessions from `start`, and the fills so far after each. `weights` are by bar."""
    account, returns, fills, before, ruined = Account(market, execution), [], [], 1.0, None
    rebalance, first = execution.get("rebalance"), max(market.session.index(start), 1)
    period = rebalance or execution.get("resize", "1mo")
    periods = [period_of(period, session, market.days[session]) for session in market.session]
    for bar, session in enumerate(market.session):
        is_open = ruined is None or (ruined < session and not is_real)
        if bar >= first and is_open:
            wanted = {
                s: w * execution.get("size", 1)
                for s, w in weights[bar - 1].items()
                if w and market.live[s][bar - 1]
            }
            if periods[bar] != periods[bar - 1] or (
                bar == first if rebalance else wanted != account.acted_on
            ):
                account.order(wanted)
        is_solvent = bar < first or not is_open or account.trade_bar(bar)
        if session >= start and is_open:
            account.mark(bar)
        else:
            account.latest |= {symbol: bars[bar].close for symbol, bars in market.bars.items() if bars[bar]}
        if not is_solvent or account.equity(account.latest) <= 0:
            account.restart()
            ruined, before = session, 1.0
        if session >= start and market.session[bar + 1 : bar + 2] != [session]:
            equity = account.equity(account.latest)
            returns.append(-1.0 if ruined == session else equity / before - 1)
            fills.append(account.fills)
            before = equity
    return returns, fills
