"""Outside series, joined to bars as of the time each value was known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.data.bars import PAID, SymbolBars
from wfo_dist.data.cleaning import in_order
from wfo_dist.data.clocks import (
    DAY,
    MINUTE,
    SECOND,
    SUNDAY,
    TUESDAY,
    first_day,
    instants,
    month_of,
    wall_clock,
    weekday,
)
from wfo_dist.data.dating import MONTH, UnclearDates, market_dates, midnight_dates, opens_period
from wfo_dist.data.reading.formats import tables_of
from wfo_dist.data.reading.layout import find_column
from wfo_dist.data.reading.names import plain, role_of
from wfo_dist.data.reading.rows import Rows, placed, read_rows
from wfo_dist.data.sessions import bar_size, ends_stamped
from wfo_dist.data.sources import Source
from wfo_dist.errors import DataError
from wfo_dist.study.data import SeriesSettings, seconds_in

_FOR_EVER = 1 << 60
_DAYS_IN_MONTH = 30.44
_PACES = (7, 14, *(months * _DAYS_IN_MONTH for months in (1, 3, 6, 12)))  # Days between rows.
_ROWS_JUDGED = 12
_LONGEST_CLOSURE = 15 * DAY
_PERIODS_OVERDUE = 3
_PAYMENTS_OVERDUE = 3 * DAY


@dataclass(frozen=True)
class OutsideSeries:
    name: str
    settings: SeriesSettings
    wall: Ints  # Midnights, if the rows have dates and no times.
    utc: Ints | None
    values: Floats  # NaN for a blank row.
    spans: Ints  # How long after each row's stamp the period that it describes is over. 0 if it is already.

    @property
    def dates(self) -> Array:
        """Of the rows that have a value."""
        return (self.wall[~np.isnan(self.values)] // DAY).view("M8[D]")

    @property
    def next_due(self) -> np.datetime64 | None:
        """The date by which its next row should be known, if the rows keep a steady pace."""
        if len(self.wall) < 2 or self.settings.hold or self._lives(self.wall)[-1] == _FOR_EVER:
            return None
        pace = int(np.median(np.diff(self.wall[-_ROWS_JUDGED:])))
        wait = max(seconds_in(self.settings.lag) * SECOND, int(self.spans[-1]))
        return np.datetime64(int(self.wall[-1] + pace + wait) // DAY, "D")

    def known_at(self, bars: SymbolBars) -> tuple[Floats, list[str]]:
        """The value that is known, and still holds, at each bar's time, and what the user should hear of it."""
        lag, dated = seconds_in(self.settings.lag) * SECOND, not (self.wall % DAY).any()
        # A daily series with times, such as another market's closes, is compared with the bars' own stamps.
        by_stamp = bars.intraday or (not dated and bar_size(self.wall) >= DAY)
        stamps, now = self.wall, bars.time if by_stamp else bars.time // DAY * DAY
        if dated:
            lag = lag or DAY * bars.intraday  # A day's figure is not known while that day trades.
            waits = np.maximum(lag, self.spans - DAY + min(lag, DAY))
            if self.settings.timezone and bars.intraday and bars.utc is not None:
                stamps, now = instants(stamps, self.settings.timezone), bars.utc
        else:
            until_close = bars.size * (not bars.end_stamped) if bars.intraday else DAY
            waits = np.maximum(lag, self.spans - until_close)
            if self.utc is not None and bars.utc is not None:
                stamps, now = self.utc, bars.utc if by_stamp else _start_of_date(bars.time, bars.utc)
            elif self.utc is not None and bars.intraday:
                raise DataError(
                    f"The times of series.{self.name} have a zone, and those of the bars have none. "
                    'Give the bars theirs, as in timezone = "America/New_York" under [data].'
                )
        kept = ~np.isnan(self.values)
        if not kept.all():  # A daily series is blank on the market's holidays too, which ends nothing.
            days, daily = self.wall // DAY, dated and bar_size(self.wall) == DAY
            kept |= np.isin(days, bars.sessions) | (days < bars.sessions[0]) if daily else True
        known = np.maximum.accumulate((stamps + waits)[kept])
        ends = known + self._lives(self.wall[kept])
        latest = np.searchsorted(known, now, "right")
        values = np.concatenate(([np.nan], self.values[kept]))[latest]
        values[now >= np.concatenate(([0], ends))[latest]] = np.nan
        notes = []
        if (waits > lag).any() and not self.settings.stamped:
            notes.append(
                f"series.{self.name} is dated at the start of each period, so a value waits for its period's "
                'end. If it was known by its date and lag, set stamped = "end"'
            )
        if np.isnan(values[latest > 0]).any() and not self.settings.hold:
            notes.append(
                f"series.{self.name} is NaN after a blank row, or if its next row is overdue. See hold"
            )
        return values, notes

    def paid_through(self, bars: SymbolBars) -> Floats:
        """The total of the rows dated before each bar's end. NaN before the first, and where they have stopped.

        A payment is made at its own time, whenever it is published.
        """
        stamps, starts = self.wall, bars.time
        if bars.intraday and self.utc is not None and bars.utc is not None:
            stamps, starts = self.utc, bars.utc
        ends = starts + bars.size * (not bars.end_stamped) if bars.intraday else (starts // DAY + 1) * DAY
        paid = ~np.isnan(self.values)
        stamps = np.maximum.accumulate(stamps[paid])
        count = np.searchsorted(stamps, ends)
        life = seconds_in(self.settings.hold) * SECOND if self.settings.hold else _PAYMENTS_OVERDUE
        totals = np.concatenate(([np.nan], np.cumsum(self.values[paid])))[count]
        return np.where(ends - np.concatenate(([0], stamps))[count] > life, np.nan, totals)

    def _lives(self, wall: Ints) -> Ints:
        """How long each value holds if no row follows. Only rows that have kept a steady pace can be overdue."""
        if self.settings.hold:
            return np.full(len(wall), seconds_in(self.settings.hold) * SECOND)
        lives, steps = np.full(len(wall), _FOR_EVER), np.diff(wall) / DAY
        if len(steps) >= _ROWS_JUDGED:
            window = np.ones(_ROWS_JUDGED, np.int8)
            lives[_ROWS_JUDGED:][np.convolve(steps < 1.5, window, "valid") >= 8] = _LONGEST_CLOSURE
            for pace in _PACES:
                steady = np.convolve(np.abs(steps / pace - 1) < 0.2, window, "valid") >= _ROWS_JUDGED - 1
                lives[_ROWS_JUDGED:][steady] = round(_PERIODS_OVERDUE * pace) * DAY
        return lives


def read_series(
    name: str, settings: SeriesSettings, sources: list[Source], zone: str | None
) -> dict[str | None, OutsideSeries]:
    """The series of each symbol that the files name, or under None the one for all."""
    parts: dict[str | None, list[Rows]] = {}
    has_bars = has_closes = False
    for table in tables_of(sources):
        for symbol, rows in read_rows(table, settings, {}, bars=False)[0].items():
            has_bars = "open" in rows.columns
            has_closes = has_bars or "close" in rows.columns
            parts.setdefault(symbol, []).append(replace(rows, columns={name: _chosen(rows, name, settings)}))
    if has_bars and len(parts) == 1:  # An index's own ticker is not that of an instrument.
        parts = {None: next(iter(parts.values()))}
    found, zone = {}, settings.timezone or zone
    for symbol, its in parts.items():
        rows = _from_first_value(in_order(its, settings.file_timezone or zone)[0], name, settings)
        wall = _stamps(rows, settings, zone)
        spans = _spans(rows, wall, name, settings, has_closes)
        found[symbol] = OutsideSeries(name, settings, wall, rows.utc, rows.columns[name], spans)
    if not any(len(series.values) for series in found.values()):
        raise DataError(f"{settings.path} has dates but no value for series.{name}. Fill its column.")
    return found


def with_series(
    symbol: str, bars: SymbolBars, series: Mapping[str, Mapping[str | None, OutsideSeries]]
) -> SymbolBars:
    columns, notes = dict(bars.columns), list(bars.notes)
    for name, by_symbol in series.items():
        if name in columns:
            raise DataError(
                f"series.{name} would hide the column {name!r} of {symbol}. Give it another name."
            )
        own = by_symbol.get(symbol) or by_symbol.get(None)
        absent = np.full(len(bars.time), np.nan), [f"series.{name} has no rows for these, and is NaN"]
        columns[name], said = own.known_at(bars) if own else absent
        notes += said
        if next(iter(by_symbol.values())).settings.payments:
            columns[name + PAID] = own.paid_through(bars) if own else columns[name]
    return replace(bars, columns=columns, notes=tuple(notes))


def _start_of_date(time: Ints, utc: Ints) -> Ints:
    """The instant at which each daily bar's date begins."""
    midnight, start = time // DAY * DAY, utc - time % DAY
    # No zone is that far west. Such a close was stamped on a distant clock, which hides the market's own.
    return np.where(start - midnight > DAY // 2, midnight, start)


def _from_first_value(rows: Rows, name: str, settings: SeriesSettings) -> Rows:
    """Without the blank rows that end nothing."""
    filled = ~np.isnan(rows.columns[name])
    gaps = np.diff(np.flatnonzero(filled)[:_ROWS_JUDGED])
    if not settings.hold and len(gaps) == _ROWS_JUDGED - 1 and np.median(gaps) > 2:
        raise rows.table.error(
            f"most rows of series.{name} are blank, and a blank ends the value before it. Say how long a value "
            'holds, as in hold = "35d" for a monthly figure, or hold = "1d" for one that is good for a day'
        )
    return rows.take(np.flatnonzero(filled if settings.hold else np.logical_or.accumulate(filled)))


def _stamps(rows: Rows, settings: SeriesSettings, zone: str | None) -> Ints:
    """On the wall clock. Dates that another clock shows as times become midnights again."""
    if not (rows.wall % DAY).any():
        return rows.wall
    wall = wall_clock(rows.utc, zone) if zone and rows.utc is not None else rows.wall
    size = bar_size(rows.wall)
    if not (wall % DAY).any() or settings.stamped == "end" or size < DAY:
        return wall
    days = midnight_dates(rows.wall, rows.utc)
    if days is None and not (rows.wall % (30 * MINUTE)).any():
        try:
            found = market_dates(rows.wall, rows.utc, size, zone)
            days = found.days if (found.days > found.wall // DAY).any() else None
        except UnclearDates as unclear:  # It matters if they would be a month's first day, not its last.
            if (month_of(wall // DAY + 1) > month_of(wall // DAY)).all():
                raise rows.table.error(
                    f'{unclear}. Give the series its timezone, or stamped = "end" if these are times of publication'
                ) from None
    return wall if days is None else days * DAY


def _spans(rows: Rows, wall: Ints, name: str, settings: SeriesSettings, has_closes: bool) -> Ints:
    """A time of day is taken for that of publication, unless the rows are bars, which are stamped as they open."""
    stamped, size, dated = settings.stamped, bar_size(wall), not (wall % DAY).any()
    if stamped == "end" or not size or not (dated or has_closes or stamped):
        return np.zeros(len(wall), np.int64)
    if size < DAY:
        return np.full(len(wall), size * (bool(stamped) or not ends_stamped(wall, None, size, None)))
    days = wall // DAY
    ends = _period_ends(days, every_row=bool(stamped))
    weekly = (ends - days > 1) & (ends - days < 25) & (weekday(days) == SUNDAY)
    if not stamped and weekly.any() and seconds_in(settings.lag) * SECOND < 7 * DAY:
        raise rows.table.error(
            f"series.{name} is dated on Sundays, which begin some sources' weeks and end others'. "
            'Set stamped = "start" or stamped = "end" beside its lag'
        )
    return ends * DAY - wall


def _period_ends(days: Ints, every_row: bool) -> Ints:
    """The day after each row's period: a week or months where the rows around it are dated at their starts."""
    pace = _recent(np.diff(days, prepend=2 * days[0] - days[1]), 3, np.median)
    ends, months = days + 1, month_of(days)
    day_of_month = days - first_day(months) + 1
    opens_week = _recent(opens_period(days, 7 * DAY), 6, np.mean) > 0.6
    opens_month = _recent(opens_period(days, MONTH), 6, np.mean) > 0.6
    halfway = _recent(day_of_month == 15, 6, np.mean) == 1  # As some offices date a mean.
    for length in _PACES:
        at_pace = np.abs(pace / length - 1) < 0.2
        if length < 25:
            after_holiday = weekday(days) == TUESDAY
            starts = opens_week & (opens_period(days, 7 * DAY) | after_holiday)
            own = days + int(length) - (starts & after_holiday)
        else:
            count = round(length / _DAYS_IN_MONTH)
            starts = (opens_month & (day_of_month <= 10)) | halfway
            own = first_day(months + np.where(halfway, count // 2 + 1, count))
            own = np.where(starts, own, own + day_of_month - 1)
        ends = np.where(at_pace & (starts | every_row), own, ends)
    return ends


def _recent(values: Array, count: int, summary: Callable[..., Array]) -> Array:
    """A summary of each row and those just before it. The first few rows share that of them all."""
    found = summary(sliding_window_view(values, min(count, len(values))), axis=1)
    return np.concatenate((np.repeat(found[:1], len(values) - len(found)), found))


def _chosen(rows: Rows, name: str, settings: SeriesSettings) -> Floats:
    with placed(rows.table):
        column = _column_for(rows, name, settings)
        if column in rows.table.unreadable:  # Skipping the cell would carry the value before it forward.
            raise rows.table.unreadable[column]
    return rows.columns[column]


def _column_for(rows: Rows, name: str, settings: SeriesSettings) -> str:
    columns = rows.columns
    if settings.column:
        role = role_of(settings.column)[0]  # Columns with a role go by its name.
        wanted = role if role in columns and settings.column not in columns else settings.column
        return list(columns)[find_column(wanted, columns)]
    if own := [column for column in columns if plain(column) == plain(name)]:
        return own[0]
    if "adj_close" in columns and not np.isnan(columns["adj_close"]).all():
        return "adj_close"
    if "close" in columns or len(columns) == 1:
        return "close" if "close" in columns else next(iter(columns))
    listed = ", ".join(columns) or "none"
    raise rows.table.error(f"series.{name}.column must say which of its columns of numbers to use ({listed})")
