"""An instrument of a study: when it is live, and the account of every cell."""

import csv
import math
from bisect import bisect_left
from datetime import date, timedelta
from pathlib import Path

from tests.plain.account import Venue, simulate
from tests.plain.folds import shifted
from tests.plain.market import Bar, Quote, bars_of

RULES = (
    "stop_loss",
    "take_profit",
    "trailing_stop",
    "atr_stop",
    "max_bars",
    "flat_at_close",
    "atr_trailing_stop",
    "atr_take_profit",
    "max_adds",
    "rebalance",
    "size",
)


def spells_of(symbol, path):
    """(first day, last day, delisting return) of each spell of membership."""
    if path is None:
        return [(date.min, date.max, None)]
    rows = [row for row in csv.DictReader(Path(path).read_text().splitlines()) if row["symbol"] == symbol]
    return [
        (
            *(date.fromisoformat(row[end] or "9999-01-01") for end in ("start", "end")),
            float(row["delisting_return"]) if row["delisting_return"] else None,
        )
        for row in rows
    ]


def delisted(bars, calendar, last, loss):
    """The bars up to the day `last`, with the loss on the first session that is not before it."""
    *earlier, final = [bar for bar in bars if calendar[bar.session] <= last]
    if calendar[final.session] == last:
        return [*earlier, final._replace(recovery=1 + loss, pays_funding=False)]
    price = final.legs[0].close * (1 + loss)
    quote = Quote(price, price, price, price, 0.0, 0.0)
    due = bisect_left(calendar, last)
    return [
        *earlier,
        final,
        Bar(final.number + 1, due, False, True, [quote], takes_orders=False, pays_funding=False),
    ]


class Member:
    def __init__(self, symbol, legs, calendar, study, per_year):
        """`legs` are frames by name."""
        data, self.frames, self.calendar = study.get("data", {}), list(legs.values()), calendar
        self.symbol, self.is_delisted = symbol, False
        self.validation, self.execution = study["validation"], study["execution"]
        bars = bars_of(self.frames, calendar, data.get("roll_column"))
        self.sessions, self.listed = sorted({bar.session for bar in bars}), set()
        spells, self.sold, paying = spells_of(symbol, data.get("universe")), set(), set()
        for first, last, loss in reversed(spells):
            self.listed |= {session for session, day in enumerate(calendar) if first <= day <= last}
            if last > calendar[-1] or any(start <= last + timedelta(1) <= end for start, end, _ in spells):
                continue
            if loss is None:
                self.sold |= {session for session, day in enumerate(calendar) if day == last}
            else:
                bars, self.is_delisted = delisted(bars, calendar, last, loss), True
            paying.update([bar.session for bar in bars if calendar[bar.session] >= last][:1])
        futures = bool(data.get("roll_column") or data.get("adjustment"))
        self.venue = Venue(bars, list(legs), self.execution, per_year, futures, calendar)
        warmup = self.validation["warmup"]
        self.warm_from = next(
            (at for at in range(self.sessions[0], len(calendar)) if self.sessions_before(at) >= warmup),
            math.inf,
        )
        recent = {session + later for session in self.sessions for later in range(6)}
        self.live = {session for session in recent & self.listed | paying if session >= self.warm_from}
        self.orders, self.records = {}, {}

    def try_cell(self, place, cell, rule):
        """Each bar acts on the target of the bar before."""
        targets = rule(*self.frames, **{name: value for name, value in cell.items() if name not in RULES})
        rows = zip(*(targets if len(self.frames) > 1 else [targets]), strict=True)
        wanted = targets  # A bar's orders are a dict.
        if not isinstance(targets[0], dict):
            wanted = [[0.0 if math.isnan(target) else float(target) for target in row] for row in rows]
        rules = {name: value for name, value in (self.execution | cell).items() if name in RULES}
        self.orders[place] = [(row, rules) for row in [wanted[0], *wanted][: len(self.venue.bars)]]
        self.records[place] = simulate(self.venue, self.orders[place])

    def followed(self, places):
        """The orders of each bar, given the cell in force (or None) on each session since it joined."""

        def order(bar):
            if bar.session not in places:
                return None
            if places[bar.session] is None or bar.session not in self.listed or bar.session in self.sold:
                return [0.0] * len(self.frames), {}
            return self.orders[places[bar.session]][bar.number]

        return [order(bar) for bar in self.venue.bars]

    def once_live(self, place):
        """The orders of one cell from the first live session."""
        return self.followed(
            dict.fromkeys(range(min(self.live, default=len(self.calendar)), len(self.calendar)), place)
        )

    def times(self):
        """Of each bar. A delisting after the last real one keeps that one's time of day."""
        bars, times = self.venue.bars, list(self.frames[0].index[: len(self.venue.bars)])
        if not bars[-1].takes_orders:
            gap = self.calendar[bars[-1].session] - self.calendar[bars[-2].session]
            times[len(bars) - 1 :] = [times[len(bars) - 2] + gap]
        return times

    def sessions_before(self, session):
        return bisect_left(self.sessions, session)

    def has_history(self, session):
        warmup, train, days = self.validation["warmup"], self.validation["train"], self.calendar
        if isinstance(train, int):
            return self.sessions_before(session) >= warmup + train
        return (
            self.sessions_before(session) > warmup
            and shifted(days[self.sessions[warmup]], (1, train)) <= days[session]
        )

    def fills(self, place, window):
        """In its own account, with a position carried into the window."""
        record = self.records[place]
        earlier = [session for session in record.holding if session < window.start]
        return (bool(earlier) and record.holding[earlier[-1]]) + sum(record.fill_counts[at] for at in window)
