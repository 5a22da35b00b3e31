"""Spreads and funding, from a study's settings and an instrument's columns to an amount for each unit and bar."""

from collections.abc import Iterable, Sequence

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.data.bars import PAID
from wfo_dist.data.instrument import Instrument
from wfo_dist.data.reading.names import plain, quote_of
from wfo_dist.study.costs import FUNDING, QUOTES, RELATIVE_UNITS, Amount, Funding
from wfo_dist.study.data import seconds_in
from wfo_dist.study.execution import ExecutionSettings

AT_OPEN, AT_CLOSE = range(2)  # Rows of `half_spreads`
# Rows of `funding`: what a unit pays at the bar's close, and has paid on the session's earlier bars.
LONG, SHORT, LONG_EARLIER, SHORT_EARLIER = range(4)
NONE = np.empty((0, 0, 0))


def half_spreads(legs: Sequence[Instrument], terms: Sequence[ExecutionSettings]) -> Floats:
    """By [open or close, leg, bar]: how far the ask is above the price, and the bid below it."""
    if not any(own.spread for own in terms):
        return NONE
    found = np.zeros((2, len(legs), len(legs[0])))
    for place, (leg, own) in enumerate(zip(legs, terms, strict=True)):
        closes = leg.columns["close"]
        for row, prices in (
            (AT_OPEN, np.where(np.isnan(leg.fill_open), closes, leg.fill_open)),
            (AT_CLOSE, closes),
        ):
            if own.spread == QUOTES:
                found[row, place] = (
                    bridged(quoted_spreads(leg, "open" if row == AT_OPEN else "close")) * prices
                )
            elif isinstance(own.spread, Amount):
                found[row, place] = for_each_unit(own.spread, bridged(amounts(leg, own.spread)), prices, own)
    return found / 2


def funding(
    legs: Sequence[Instrument], terms: Sequence[ExecutionSettings], year: float, delisted: bool
) -> Floats:
    """By [kind, leg, bar]. A negative amount is received. Nothing is due on the bar of a delisting."""
    if not any(getattr(own, name) for own in terms for name in FUNDING):
        return NONE
    found, sessions = np.zeros((4, len(legs), len(legs[0]))), legs[0].session
    for place, (leg, own) in enumerate(zip(legs, terms, strict=True)):
        both, long, short = (paid_by_bar(leg, getattr(own, name), own, year) for name in FUNDING)
        found[LONG, place], found[SHORT, place] = long + both, short - both
    found[..., -1] *= not delisted
    earlier = found[LONG_EARLIER:]
    np.cumsum(found[:LONG_EARLIER, :, :-1], axis=-1, out=earlier[..., 1:])
    earlier -= earlier[..., np.searchsorted(sessions, sessions)]
    return found


def paid_by_bar(bars: Instrument, given: float | Funding, terms: ExecutionSettings, year: float) -> Floats:
    """What one of the funding settings charges a unit at each bar's close."""
    if not isinstance(given, Funding):
        given = Funding.model_construct(value=given, unit="fraction", per="year")
    due, days = bridged(amounts(bars, given)), bars.session.view(np.int64)
    ends_session = np.append(days[1:] != days[:-1], True)
    if given.per is None:
        due = np.diff(due, prepend=due[0])
    elif given.per == "year":
        due = due * ends_session / year
    elif given.per == "day":
        due[~ends_session] = 0
        due[ends_session] *= np.diff(days[ends_session], prepend=days[0] - 1)
    else:
        last_moments = bars.time + np.timedelta64(bars.until_end - 1, "us")
        periods = last_moments.astype("M8[s]").view(np.int64) // seconds_in(given.per)
        due = due * np.diff(periods, prepend=periods[0])
    return for_each_unit(given, due, bars.columns["close"], terms)


def amounts(bars: Instrument, given: Amount) -> Floats:
    """By bar, as they are written. Payments are a running total. NaN is missing, as is a spread below zero."""
    if given.series is None:
        return np.full(len(bars), given.value)
    is_funding = isinstance(given, Funding)
    name = column_named(given.series + PAID * (is_funding and given.per is None), bars.columns)  # type: ignore[attr-defined]
    values = bars.columns[name or given.series]
    return values if is_funding else np.where(values < 0, np.nan, values)


def column_named(name: str, columns: Iterable[str]) -> str | None:
    """Spelt exactly so, or else but for case and punctuation, as in `<SPREAD>`."""
    alike = [column for column in columns if column == name or plain(column) == plain(name)]
    return name if name in alike else next(iter(alike), None)


def for_each_unit(given: Amount, values: Floats, prices: Floats, terms: ExecutionSettings) -> Floats:
    if given.unit in RELATIVE_UNITS:
        return values / RELATIVE_UNITS[given.unit] * prices
    return values * (terms.tick or 0.0) if given.unit == "ticks" else values


def quoted_spreads(bars: Instrument, role: str) -> Floats:
    """As a share of the midpoint, which suits adjusted prices too. NaN where a side is missing or they cross.

    A file without opening quotes has its closing ones stand for the whole bar.
    """
    columns = {quote_of(name): values for name, values in bars.columns.items()}
    for quoted in (role, "close"):
        if ("bid", quoted) in columns and ("ask", quoted) in columns:
            bid, ask = columns["bid", quoted], columns["ask", quoted]
            return np.divide(2 * (ask - bid), ask + bid, out=bid * np.nan, where=(bid > 0) & (ask >= bid))
    return np.full(len(bars), np.nan)


def bridged(values: Floats) -> Floats:
    """A missing value is the latest one before it, or 0 at the start. A study with long gaps is refused."""
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))
    return np.nan_to_num(values[latest])
