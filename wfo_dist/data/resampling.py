"""Coarser bars, each within one session (or week, or month), and none before it has closed.

A symbol's last period may be open because it is under way or because the symbol has stopped trading. Only the other
symbols can tell which, so it is stored with an event, and `without_open_periods` decides.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

import numpy as np

from wfo_dist.arrays import ONE_MONTH, Floats, Ints
from wfo_dist.data.bars import ROLL_GAP, Events, SymbolBars, per_bar, runs
from wfo_dist.data.calendar import next_trading_day
from wfo_dist.data.clocks import DAY, SECOND, weekday
from wfo_dist.data.dated import Membership, read_universe
from wfo_dist.data.dating import MONTH
from wfo_dist.data.reading.names import quoted_role
from wfo_dist.data.records import BarRecord, save
from wfo_dist.data.sessions import SIZED_ON, bar_size, ends_early, size_name, strictly_increasing
from wfo_dist.data.suspects import of_kind
from wfo_dist.errors import DataError
from wfo_dist.store import Store
from wfo_dist.study.data import DataSettings, Weekday, seconds_in


def resampled(bars: SymbolBars, settings: DataSettings, source: str, delisted: int | None) -> SymbolBars:
    """The result has no events but its own. `delisted` is the symbol's day from `delisting_days`."""
    size = MONTH if settings.resample == "1mo" else seconds_in(settings.resample or "0s") * SECOND
    if not size or not len(bars.time):
        return replace(bars, events=[])
    if bars.size == DAY and len(bars.sessions) < len(bars.time):  # Daily history, then intraday bars.
        bars = replace(bars, unfinished=ends_early(bars))
    elif size == bars.size:
        if 0 < (latest := bar_size(bars.time[-SIZED_ON:])) <= size // 2:
            raise DataError(
                f"{source}: its bars change from {size_name(size)} to {size_name(latest)}, and resample needs "
                "one size. Remove the rows of either size."
            )
        return replace(bars, events=[])
    if size < bars.size or (size < DAY and size % (bars.size or DAY)) or bars.size > DAY:
        raise DataError(
            f"{source}: its {size_name(bars.size or DAY)} bars do not add up to bars of {settings.resample}. "
            "Change resample, or use finer data."
        )
    return _within_sessions(bars, size) if size < DAY else _across_sessions(bars, size, settings, delisted)


def delisting_days(settings: DataSettings) -> dict[str, int]:
    """The day on which each symbol is delisted with a return, if that can fall within a resampled bar."""
    if not settings.universe or settings.resample not in ("1w", "1mo"):
        return {}
    legs = {symbol for symbols in settings.legs.values() for symbol in symbols}  # They are sold instead.
    return {
        symbol: int(own.spans[-1][1].astype(np.int64))
        for symbol, own in read_universe(settings.universe, settings.day_first, settings.timezone).items()
        if own.delisting_return is not None and symbol not in legs
    }


def without_open_periods(records: Mapping[str, BarRecord], store: Store) -> dict[str, BarRecord]:
    """Drop each last bar whose period is open, unless another symbol has finished that session.

    A day that stops early stays `unfinished` until a later one begins, as it would without resampling.
    """
    still_open = {symbol for symbol, own in records.items() if len(of_kind(own.events, "open_period"))}
    finished = (
        own.sessions[: -1 if name in still_open or own.unfinished else None] for name, own in records.items()
    )
    latest, found = max((own[-1] for own in finished if len(own)), default=-np.inf), dict(records)
    begun = max((own.sessions[-1] for own in records.values()), default=None)
    for symbol in still_open:
        if (record := records[symbol]).sessions[-1] <= latest:
            found[symbol] = replace(
                record, unfinished=bool(record.size <= DAY and record.sessions[-1] == begun)
            )
        elif (rows := record.rows_in(len(record.sessions)) - 1) == 0:
            del found[symbol]
        elif record.size >= DAY:
            found[symbol] = record.through(record.sessions[-2])
        else:
            closed = save(record.load(store, symbol).take(np.arange(rows)), record.origin, store, record)
            found[symbol] = replace(closed, events=record.events)
    return found


def delisted_with_its_period(
    membership: Membership, symbol: str, record: BarRecord, store: Store
) -> Membership:
    """A week or a month is dated by its last day, so a delisting before that would leave its whole bar out.

    That is still right if the file's own weekly or monthly bar has prices from after the delisting.
    """
    if membership.delisting_return is None or not membership.spans or record.size <= DAY:
        return membership
    *earlier, (start, end) = membership.spans
    bars = record.load(store, symbol)
    ended = bars.sessions[bars.time // DAY <= end.astype(np.int64)].view("M8[D]")
    return replace(membership, spans=(*earlier, (start, np.append(ended, end).max())))


def _within_sessions(bars: SymbolBars, size: int) -> SymbolBars:
    """Periods count from each session's first bar, taken back to the clock's half hour or whole period."""
    clock = bars.time if bars.utc is None else bars.utc
    begins = clock - bars.size * bars.end_stamped
    step = np.gcd(size, 1800 * SECOND) if 1800 * SECOND % bars.size == 0 else bars.size
    origins = begins[bars.starts] - (bars.time[bars.starts] - bars.size * bars.end_stamped) % step * (
        step > bars.size
    )
    origin = np.repeat(origins, bars.ends - bars.starts)
    period_end = origin + ((begins - origin) // size + 1) * size
    last_in_session = np.zeros(len(clock), bool)
    last_in_session[bars.ends - 1] = True
    lasts = np.flatnonzero(last_in_session | (np.diff(period_end, append=0) != 0))
    # A session's last period is cut short where trading stopped.
    stopped = begins[lasts] + bars.size
    stopped += (origin[lasts] - stopped) % step
    closed = np.where(last_in_session[lasts], stopped, period_end[lasts])
    merged = _merged(bars, lasts)
    time = np.add(merged.time, closed - clock[lasts])
    time = strictly_increasing(time)
    utc = None if bars.utc is None else time if bars.utc is bars.time else closed
    is_open = bars.unfinished and begins[-1] + bars.size < period_end[-1]
    events = [Events.one(bars.sessions[-1], "open_period")] if is_open else []
    return replace(merged, time=time, utc=utc, size=size, end_stamped=True, events=events)


def _across_sessions(bars: SymbolBars, size: int, settings: DataSettings, delisted: int | None) -> SymbolBars:
    days = bars.sessions
    if size == DAY:
        labels = days
    elif size == MONTH:
        labels = (days.view("M8[D]").astype("M8[M]") + ONE_MONTH).astype("M8[D]").view(np.int64) - 1
    else:
        labels = days + (get_args(Weekday).index(settings.week_ends) - weekday(days)) % 7
    has_days_left = labels[-1] > days[-1] and next_trading_day(settings.calendar, days) <= labels[-1]
    if delisted is not None and days[0] <= delisted:  # That period closes on the last price while listed.
        kept = (days <= delisted) | (labels != labels[days <= delisted][-1])
        bars, days, labels = bars.take(np.flatnonzero(per_bar(kept, bars.ends))), days[kept], labels[kept]
    sessions, stops = runs(labels)
    merged = _merged(bars, bars.ends[stops - 1] - 1)
    ends = np.arange(1, len(sessions) + 1)
    return replace(
        merged,
        time=days[stops - 1] * DAY,
        utc=None,
        sessions=sessions,
        ends=ends,
        size=size,
        unfinished=False,
        events=[Events.one(labels[-1], "open_period")] if bars.unfinished or has_days_left else [],
    )


def _merged(bars: SymbolBars, lasts: Ints) -> SymbolBars:
    """One bar for each stretch that ends at one of these."""
    merged = bars.take(lasts)
    firsts = np.concatenate(([0], lasts[:-1] + 1))
    if ROLL_GAP in bars.columns:
        bars = _on_closing_contract(bars, np.repeat(lasts, lasts - firsts + 1))
    columns = {
        name: _combined(quoted_role(name) or name, values[: lasts[-1] + 1], firsts)
        for name, values in bars.columns.items()
    }
    return replace(merged, columns=columns, fill_open=bars.fill_open[firsts])


def _on_closing_contract(bars: SymbolBars, last_of_bar: Ints) -> SymbolBars:
    """Prices moved by the gaps still to come in their period, since an account rolls before a bar opens."""
    rolled = np.cumsum(bars.columns[ROLL_GAP])
    to_come = rolled[last_of_bar] - rolled
    moved = {
        name: values + to_come
        for name, values in bars.columns.items()
        if (quoted_role(name) or name) in ("open", "high", "low")
    }
    return replace(bars, columns=bars.columns | moved, fill_open=bars.fill_open + to_come)


def _combined(name: str, values: Floats, firsts: Ints) -> Floats:
    if name == "open":
        return values[firsts]
    if name in ("high", "low"):
        return (np.fmax if name == "high" else np.fmin).reduceat(values, firsts)
    latest = np.maximum.reduceat(np.where(np.isnan(values), -1, np.arange(len(values))), firsts)
    summed = name in ("volume", ROLL_GAP)
    return np.where(
        latest < 0, np.nan, np.add.reduceat(np.nan_to_num(values), firsts) if summed else values[latest]
    )
