"""What looks wrong in bars, as events to store with them and as sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.data.bars import ROLL_GAP, Events, SymbolBars, events_on
from wfo_dist.data.clocks import DAY
from wfo_dist.data.splits import jumps
from wfo_dist.study.data import DataSettings

_STALE_SESSIONS = 5
_LONG_GAP_DAYS = 12
_REUSED_AFTER_DAYS = 90
_AFTER_A_HALT = 0.03
_LISTED = 10

# The words for each kind of event. Those of _EACH are listed one by one, those of _TOGETHER are counted, and
# those of _ONCE are said once.
_EACH = {
    "split": "the price moves by a factor of {:.3g}, as in a split that was not adjusted for",
    "jump": "the price moves by a factor of {:.3g}",
    "gap": "the first bar for {:.0f} days",
    "reused": "the first bar for {:.0f} days: the ticker may now be another security's",
    **{
        f"{how}_{name}": f"the {name} is {{:.3g}} times the prices around it"
        for how in ("bad", "odd")
        for name in ("close", "open", "high", "low")
    },
    "dropped": "a price {:.3g} times those around it was dropped",
    "resumed": "the price moves by a factor of {:.3g} after standing still, as if filled forward over a halt",
}
_TOGETHER = {
    "range": "bars whose high and low do not contain their open and close",
    "stale": f"sessions that end {_STALE_SESSIONS} or more in a row at one price",
    "missing": "rows left out for want of a price",
    "filler": "rows left out as copies of the bar before, at times without trading",
    "repeated": "repeated rows, counted once",
    "negative": "closes below zero",
    "no_range": "highs or lows of zero or less, taken as missing",
}
_ONCE = {
    "closes_only": "an adjusted close without a close cannot scale the other prices, so they are left out",
    "cut_in_trading": "session_start falls while the market trades, not in its daily break. If the file's "
    "times are in another zone, set file_timezone",
}
# These are listed as a split, a jump or a range already. They add that it cannot be the market's doing.
_REFUSED = {
    "bad_move": "the price moves by a factor of {:.3g}, as in a split or a change of units",
    "bad_range": "the close keeps lying outside the high and low, as if only it were adjusted",
}
# Stored events hold these numbers, so a change needs a new version of the records.
_UNLISTED = ("low", "first_open", "no_open", "copied_open", "rescaled", "adjusted")
KINDS = {kind: n for n, kind in enumerate((*_UNLISTED, *_TOGETHER, *_ONCE, *_EACH, *_REFUSED, "open_period"))}


@dataclass(frozen=True)
class Suspect:
    symbol: str
    kind: str
    when: str  # The date, or the first of them. Empty if it is about a whole file.
    message: str


def oddities(bars: SymbolBars, settings: DataSettings) -> list[Events]:
    """Ranges that miss their prices, stale prices, long gaps, closes below zero, and jumps."""
    columns, days = bars.columns, bars.sessions
    close = columns["close"][bars.ends - 1] if len(days) < len(bars.time) else columns["close"]
    events = []
    if "high" in columns and "low" in columns:
        outside = (columns["high"] < columns["close"]) | (columns["low"] > columns["close"])
        if "open" in columns:
            outside |= (columns["high"] < columns["open"]) | (columns["low"] > columns["open"])
        if outside.any():
            events += events_on(bars.session[outside], "range")
    unchanged = np.flatnonzero(close[1:] == close[:-1])
    halted = unchanged[_STALE_SESSIONS - 2 :]
    halted = halted[halted - unchanged[: len(halted)] == _STALE_SESSIONS - 2]
    if len(halted):
        events += events_on(days[halted + 1], "stale")
    gaps = days[1:] - days[:-1]
    for at in np.flatnonzero(gaps > max(_LONG_GAP_DAYS, 3 * bars.size // DAY)).tolist():
        events.append(
            Events.one(days[at + 1], "reused" if gaps[at] > _REUSED_AFTER_DAYS else "gap", int(gaps[at]))
        )
    if settings.adjustment == "difference":
        return events
    if close.min() <= 0:
        events += events_on(days[close < 0], "negative")
        # Ratios mean nothing from there on.
        close = np.where(np.minimum.accumulate(close) > 0, close, np.nan)
    before = close[:-1]
    if ROLL_GAP in columns:
        before = before + np.add.reduceat(columns[ROLL_GAP], bars.starts)[1:]
    with np.errstate(all="ignore"):
        events += jumps(bars, close, before, may_split=not (settings.adjustment or ROLL_GAP in columns))
        if "volume" not in columns:  # Nothing shows whether an order could have filled during the halt.
            for at in halted[halted < len(before) - 1] + 1:
                if abs((ratio := close[at + 1] / before[at]) - 1) > _AFTER_A_HALT:
                    events.append(Events.one(days[at + 1], "resumed", float(ratio)))
    return events


def events_of(bars: SymbolBars) -> Floats:
    """The bars' events, as rows of day, kind and value.

    The first open and each new lowest price are among them, so both are known for any stretch from the start.
    """
    prices = [bars.columns[name] for name in ("close", "open", "low") if name in bars.columns]
    if len(bars.sessions) < len(bars.time):
        prices = [np.fmin.reduceat(values, bars.starts) for values in prices]
    lowest = np.minimum.accumulate(reduce(np.fmin, prices))
    new = np.concatenate(([0], np.flatnonzero(lowest[1:] < lowest[:-1]) + 1))
    events = [Events(bars.sessions[new], "low", lowest[new]), *bars.events]
    if "open" in bars.columns and not (missing := np.isnan(prices[1])).all():
        events.append(Events.one(bars.sessions[missing.argmin()], "first_open"))
    table, end = np.empty((sum(len(each.days) for each in events), 3)), 0
    for days, kind, values in events:
        start, end = end, end + len(days)
        table[start:end, 0], table[start:end, 1], table[start:end, 2] = days, KINDS[kind], values
    return table


def of_kind(events: Floats, kind: str) -> Floats:
    """The days and values of one kind of event."""
    return events.compress(events[:, 1] == KINDS[kind], axis=0)[:, ::2]


def suspects_in(symbol: str, events: Floats) -> Iterator[Suspect]:
    counts = np.bincount(events[:, 1].astype(int), minlength=len(KINDS)).tolist()
    for kind in (kind for kind in (*_EACH, *_TOGETHER, *_ONCE) if counts[KINDS[kind]]):
        days, values = of_kind(events, kind).T
        if kind in _EACH:
            for number, (day, value) in enumerate(zip(days[:_LISTED], values, strict=False), 1):
                more = f" ({len(days) - _LISTED} more follow)" if len(days) > _LISTED == number else ""
                yield Suspect(symbol, kind, date_text(day), _EACH[kind].format(value) + more)
        elif kind in _TOGETHER:
            message = f"{_TOGETHER[kind]}: {values.sum():,.0f}, the last on {date_text(days[-1])}"
            yield Suspect(symbol, kind, date_text(days[0]), message)
        else:
            yield Suspect(symbol, kind, date_text(days[0]), _ONCE[kind])


def describe(kind: str, value: float) -> str:
    return (_EACH.get(kind) or _REFUSED[kind]).format(value)


def date_text(day: float) -> str:
    return str(np.datetime64(int(day), "D"))
