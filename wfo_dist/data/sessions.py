"""Each bar's size, wall-clock time and session."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from wfo_dist.arrays import Bools, Ints
from wfo_dist.data.bars import Events, SymbolBars, runs
from wfo_dist.data.breaks import daily_break, dated_ahead, first_week, infer_sessions, nights_to_next_day
from wfo_dist.data.calendar import ExchangeHours, schedule
from wfo_dist.data.clocks import DAY, HOUR, MINUTE, SECOND, instants, shown, wall_clock, weekday
from wfo_dist.data.dating import MONTH, UnclearDates, market_dates
from wfo_dist.data.reading.rows import Rows
from wfo_dist.errors import DataError
from wfo_dist.study.data import DataSettings, length_name

SIZED_ON = 200  # Bars. Later ones cannot change the size.
_BREAK = 45 * MINUTE
_SEEMS_END_STAMPED = "Times mark the end of each bar, to judge by the first and last bars of each day"
_QUARTER_HOUR = 15 * MINUTE
_RECENT_SESSIONS = 10


def size_name(size: int) -> str:
    return f"{size // MONTH}mo" if size >= MONTH else length_name(size / SECOND)


def bar_size(time: Ints) -> int:
    """The usual step between the first bars."""
    steps = np.sort(np.diff(time[:SIZED_ON]))
    if not len(steps):
        return 0
    # Quiet markets skip bars, so the size is the shortest step that is not rare.
    short = int(steps[len(steps) // 4])
    if short < 20 * HOUR:
        distinct, ends = runs(steps[steps <= short])
        counts = np.diff(ends, prepend=0)
        return int(distinct[(3 * counts >= counts.max()).argmax()])
    if short < 4 * DAY + 12 * HOUR:
        return DAY
    return 7 * DAY * round(short / (7 * DAY)) if short < 25 * DAY else MONTH * round(short / (30.4 * DAY))


def in_sessions(rows: Rows, size: int, settings: DataSettings) -> SymbolBars:
    """Sorted rows as bars. `fill_open` is a placeholder until `fillable_opens` has judged the opens."""
    if 0 < size < DAY:
        return _intraday(rows, size, settings)
    zone = settings.timezone
    if settings.calendar and not zone and rows.utc is not None and (rows.wall % DAY).any():
        zone = schedule(settings.calendar, rows.wall[-1] // DAY, rows.wall[-1] // DAY).zone
    try:
        session, wall = market_dates(rows.wall, rows.utc, size, zone)
    except UnclearDates as unclear:
        clock = ', or to "Asia/Riyadh"' if unclear.from_sunday else ', or to "UTC"'
        if rows.utc is None:
            clock = ', and file_timezone = "UTC" if the times are in UTC'
        raise rows.table.error(
            f'{unclear}. Set timezone to the market\'s, as in "Asia/Tokyo"{clock}'
        ) from None
    notes: tuple[str, ...] = ()
    if (moved := session != wall // DAY).any():
        wall = strictly_increasing(np.where(moved, session * DAY, wall))
        side = "after" if (session > rows.wall // DAY).any() else "before"
        notes = (
            f"The stamps seem to be on a distant clock, so bars take the date {side}. See data.timezone",
        )
    return SymbolBars(wall, rows.utc, *runs(session), rows.columns, rows.columns["close"], size, notes=notes)


def _intraday(rows: Rows, size: int, settings: DataSettings) -> SymbolBars:
    exchange = None
    if settings.calendar:
        rows = _within_calendar(rows, settings.calendar, settings.start)
        exchange = schedule(settings.calendar, rows.wall[0] // DAY, rows.wall[-1] // DAY)
    wall, utc, notes, events = rows.wall, rows.utc, [], []
    zone = settings.timezone or (exchange.zone if exchange else None)
    if exchange and utc is None:
        written_in = _zone_written_in(rows, size, exchange)
        utc = instants(wall, written_in)
        notes.append(
            f"Times without a zone fit {settings.calendar}'s hours as {written_in}, and were read so"
        )
    if zone and utc is not None:
        wall = wall_clock(utc, zone)
    if utc is not None and utc is not wall:
        wall = strictly_increasing(wall)
    end_stamped = settings.stamped == "end"
    if settings.stamped in (None, "mixed") and (end_stamped := ends_stamped(wall, utc, size, exchange)):
        notes.append(_SEEMS_END_STAMPED)
    regular: Bools | None = None
    if exchange and utc is not None:
        begins = utc - size * end_stamped
        at = exchange.nearest(begins)
        session, cut = exchange.sessions[at], f"by the {settings.calendar} calendar"
        regular = exchange.is_open(begins) if settings.regular_hours else None
    elif (start := settings.session_start) is not None:
        edge = start.hour * HOUR + start.minute * MINUTE + start.second * SECOND + end_stamped
        session = (wall - edge) // DAY + dated_ahead(first_week(wall), edge)
        session = nights_to_next_day(session, wall)
        cut = f"at {start:%H:%M} {zone or 'on the clock of the file'}"
        begins_at, pause = daily_break(first_week(wall), size)
        if pause and (edge - begins_at + size) % DAY > pause + size:
            events.append(Events.one(session[0], "cut_in_trading"))
    else:
        session, how = infer_sessions(wall - 1 if end_stamped else wall, size)  # The last moment of each bar
        cut = f"at {how}"
    notes.append(f"Sessions are cut {cut}" + (", regular hours only" if regular is not None else ""))
    close = rows.columns["close"]
    bars = SymbolBars(
        wall, utc, *runs(session), rows.columns, close, size, False, end_stamped, tuple(notes), events
    )
    if regular is not None:
        bars = bars.take(np.flatnonzero(regular))
    return replace(bars, unfinished=len(bars.time) > 0 and _unfinished(bars, exchange))


def _within_calendar(rows: Rows, name: str, start: date | None) -> Rows:
    """Bars on days that the calendar does not know would all fall into its first or last session."""
    days = rows.wall // DAY
    first, last = schedule(name, days[0], days[-1]).bounds
    if start and np.datetime64(start).astype(np.int64) >= first and days[0] < first <= days[-1]:
        rows, days = rows.take(np.flatnonzero(days >= first)), days[days >= first]
    if days[0] < first or days[-1] > last:
        early = days[0] < first
        bound, bar = (shown(day * DAY) for day in ((first, days[0]) if early else (last, days[-1])))
        raise DataError(
            f"{rows.table.source} has bars on {bar}, but the calendar {name} {'begins' if early else 'ends'} on "
            f"{bound}. {f'Set start = {bound}, or use' if early else 'Use'} timezone and session_start instead."
        )
    return rows


def strictly_increasing(wall: Ints) -> Ints:
    """In the hour that autumn repeats, each bar comes a microsecond after the one before."""
    if (wall[1:] > wall[:-1]).all():
        return wall
    count = np.arange(len(wall))
    return np.maximum.accumulate(wall - count) + count


def _zone_written_in(rows: Rows, size: int, exchange: ExchangeHours) -> str:
    """Whether bare times are the exchange's or UTC, by how well each fits its hours."""
    if exchange.zone == "UTC":
        return "UTC"
    wall = rows.wall[:500_000]
    fits = {zone: _fit(np.sort(instants(wall, zone)), size, exchange) for zone in (exchange.zone, "UTC")}
    best, other = sorted(fits, key=fits.__getitem__, reverse=True)
    if fits[best] - fits[other] < 0.05 and not np.array_equal(instants(wall, exchange.zone), wall):
        raise rows.table.error(
            f"its times name no zone, and could be in {exchange.zone} or in UTC. "
            f'Set file_timezone = "{exchange.zone}" or file_timezone = "UTC"'
        )
    return best


def _fit(utc: Ints, size: int, exchange: ExchangeHours) -> float:
    """A point each for filling the hours, resuming at the open, and pausing around the middle of the night."""
    fit = float(exchange.is_open(utc).mean())
    after = np.flatnonzero(np.diff(utc) - size >= 30 * MINUTE) + 1
    if not len(after):
        return fit
    pauses, resumes = utc[after - 1] + size, utc[after]
    at = exchange.nearest(resumes)
    late = resumes - exchange.opens[at]
    off_centre = (pauses + resumes - exchange.closes[at - 1] - exchange.opens[at]) // 2
    tests = (late > -size) & (late <= size), np.abs(off_centre) < 150 * MINUTE
    return fit + sum(float(np.average(test, weights=resumes - pauses)) for test in tests)


def ends_stamped(wall: Ints, utc: Ints | None, size: int, exchange: ExchangeHours | None) -> bool:
    """Markets open and close on the quarter hour. Bars stamped at their end start one bar after it."""
    week = first_week(wall)
    after = np.flatnonzero(np.diff(week) - size >= _BREAK) + 1
    if size < _QUARTER_HOUR:
        first, last = week[after] % _QUARTER_HOUR, week[after - 1] % _QUARTER_HOUR
        last = np.where(last, last - _QUARTER_HOUR, 0)
    elif exchange and utc is not None:
        first = utc[after] - exchange.opens[exchange.nearest(utc[after])]
        last = utc[after - 1] - exchange.closes[exchange.nearest(utc[after - 1])]
    else:
        return False
    for_end = np.count_nonzero(first == size) + np.count_nonzero(last == 0)
    for_start = np.count_nonzero(first == 0) + np.count_nonzero(last == -size)
    return bool(for_end >= 2 and for_end > 2 * for_start)


def refuse_unlike_stamps(notes: Mapping[str, Sequence[str]]) -> None:
    """For symbols whose intraday bars must meet, by their notes, which outlast resampling.

    A thin market's stamps can be misjudged, and a 24-hour market's not judged at all. One symbol would then be
    a bar ahead of the rest.
    """
    judged = {_SEEMS_END_STAMPED in own: symbol for symbol, own in notes.items()}
    if len(judged) > 1:
        raise DataError(
            f"The times of {judged[True]} seem to mark the end of each bar, and those of {judged[False]} do not. "
            'If the files are alike, set stamped = "start" or "end" under [data]. If they really differ so, set '
            'stamped = "mixed".'
        )


def has_breaks(bars: SymbolBars) -> bool:
    """Whether its first week has any pause by which to judge its stamps."""
    return bool((np.diff(first_week(bars.time)) - bars.size >= _BREAK).any())


def _unfinished(bars: SymbolBars, exchange: ExchangeHours | None) -> bool:
    """By the calendar, unless the bars usually run on past its close or stop short of it."""
    if exchange and bars.utc is not None:
        begins = bars.utc[bars.ends[-_RECENT_SESSIONS:] - 1] - bars.size * bars.end_stamped
        short = exchange.closes[exchange.nearest(begins)] - begins - bars.size
        exact = (short <= 0) & (short > -bars.size)
        if exact[:-1].all() or (exact[-1] and not (short <= -bars.size).any()):
            return bool(short[-1] > 0)
    return ends_early(bars)


def ends_early(bars: SymbolBars) -> bool:
    """Whether the last session stops sooner than those before it did."""
    days = bars.sessions[-_RECENT_SESSIONS - 1 :]
    if len(days) < 2:
        return False
    starts, ends = (bars.time[rows[-len(days) :]] - days * DAY for rows in (bars.starts, bars.ends - 1))
    usual = np.sort(ends[:-1])[(len(ends) - 1) // 2]
    spread = np.abs(ends[:-1] - usual)
    slack = min(4 * int(np.median(spread)), 30 * MINUTE)
    if ((spread > 0) & (spread <= 5 * MINUTE)).any():  # The last minutes are sometimes without a trade.
        slack = max(slack, 5 * MINUTE)
    opens_later = starts[-1] - np.sort(starts[:-1])[(len(starts) - 1) // 2]
    if abs(opens_later - HOUR) <= slack and usual - starts[-1] < DAY - 3 * HOUR:  # The clocks went back.
        return bool(ends[-1] < usual + HOUR - slack)
    same_weekday = ends[:-1][weekday(days[:-1]) == weekday(days)[-1]]
    as_ever = len(same_weekday) > 1 and (np.abs(same_weekday - ends[-1]) <= slack).all()
    clocks_changed = abs(ends[-1] + HOUR - usual) <= slack and starts[-1] + HOUR <= starts[:-1].max() + slack
    return not (ends[-1] >= usual - slack or as_ever or (clocks_changed and starts[-1] < np.median(starts)))
