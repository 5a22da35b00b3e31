"""Instruments that depend on more than one file: by outside series, several legs or shared periods.

Weekly and monthly bars share one session a period, whichever of its days each file stamps them with.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import get_args

import numpy as np

from wfo_dist.arrays import Ints
from wfo_dist.data.bars import SymbolBars
from wfo_dist.data.catalogue import Catalogue
from wfo_dist.data.clocks import DAY, FRIDAY, SATURDAY, SUNDAY, TUESDAY, month_of, weekday
from wfo_dist.data.dated import misspelling
from wfo_dist.data.dating import MONTH, opens_period
from wfo_dist.data.ingest import reading_key
from wfo_dist.data.records import BarRecord, save
from wfo_dist.data.series import OutsideSeries, read_series, with_series
from wfo_dist.data.sessions import has_breaks, refuse_unlike_stamps, size_name
from wfo_dist.data.sources import find_sources
from wfo_dist.errors import DataError, suggestion
from wfo_dist.hashing import digest
from wfo_dist.store import Store
from wfo_dist.study.data import DataSettings, Weekday

_OF_LEG = "\0"  # Marks the columns of later legs. No file's column has it in its name.
_JUDGED_ON = 12  # Sessions.


def joined(
    instruments: Mapping[str, Sequence[str]],
    records: Mapping[str, BarRecord],
    settings: DataSettings,
    store: Store,
    verify: bool,
) -> dict[str, BarRecord]:
    """A record for each instrument, given the symbols it is made of."""
    moved = shared_sessions(records, settings.week_ends)
    if not settings.series and not settings.legs and not moved:
        return dict(records)
    sources = {name: find_sources(series.path) for name, series in settings.series.items()}
    contents = [(name, [(one.key, bytes(one.read())) for one in its]) for name, its in sources.items()]
    how = {name: series.model_dump(exclude={"path"}) for name, series in settings.series.items()}
    key, place = digest(reading_key(settings), how, settings.legs), digest(settings.path)
    outside = digest(contents)
    catalogue = Catalogue.load(store, key, place)

    @cache
    def series() -> dict[str, dict[str | None, OutsideSeries]]:
        found = {n: read_series(n, one, sources[n], settings.timezone) for n, one in settings.series.items()}
        for name, by_symbol in found.items():
            if misspelt := misspelling(by_symbol, records):
                raise DataError(f"{settings.series[name].path} has rows for {misspelt}")
            if None not in by_symbol and not by_symbol.keys() & records.keys():
                hint = suggestion(next(iter(records)), map(str, by_symbol))
                raise DataError(f"{settings.series[name].path} has none of the study's symbols. {hint}")
        return found

    changed = False
    for name, symbols in instruments.items():
        parts = [records[symbol] for symbol in symbols]
        origin = digest(
            outside,
            [(part.names, part.hashes[-1], part.zoned, part.unfinished, part.notes) for part in parts],
            [moved.get(symbol) for symbol in symbols],
        )
        earlier = catalogue.records.get(name)
        if earlier and verify and not earlier.is_stored(store):
            earlier = None
        if earlier is None or earlier.origin != origin:
            legs = [with_series(symbol, records[symbol].load(store, symbol), series()) for symbol in symbols]
            _refuse_unlike_clocks(name, symbols, legs)
            if not settings.stamped and any(leg.intraday and not has_breaks(leg) for leg in legs):
                refuse_unlike_stamps({symbol: records[symbol].notes for symbol in symbols})
            legs = [
                on_sessions(leg, moved[s]) if s in moved else leg
                for s, leg in zip(symbols, legs, strict=True)
            ]
            bars = legs[0] if len(legs) == 1 else _on_shared_times(name, symbols, legs)
            catalogue.records[name], changed = save(bars, origin, store, earlier), True
    if changed:
        catalogue.save(store, key, place)
    return {name: catalogue.records[name] for name in instruments}


def split_legs(bars: SymbolBars, count: int) -> list[SymbolBars]:
    """The legs that `_on_shared_times` put side by side."""
    legs = [replace(bars, columns={name: bars.columns[name] for name in own_columns(tuple(bars.columns))})]
    for number in range(1, count):
        prefix = f"{_OF_LEG}{number}{_OF_LEG}"
        columns = {
            name.removeprefix(prefix): v for name, v in bars.columns.items() if name.startswith(prefix)
        }
        fill_open = columns.pop("")
        legs.append(replace(bars, columns=columns, fill_open=fill_open))
    return legs


def own_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """The columns of the first or only leg."""
    return tuple(name for name in names if not name.startswith(_OF_LEG))


def leg_column(name: str) -> str:
    """A stored column's name within its own leg. Empty for the opens to fill at."""
    return name.rpartition(_OF_LEG)[2]


def _refuse_unlike_clocks(name: str, symbols: Sequence[str], legs: list[SymbolBars]) -> None:
    """A leg whose bars close later than its partner's would show the rule that partner's future."""
    if len({leg.size for leg in legs} - {0}) > 1:
        sizes = ", ".join(
            f"{symbol} {size_name(leg.size)}" for symbol, leg in zip(symbols, legs, strict=True)
        )
        raise DataError(f"legs.{name} has bars of different sizes ({sizes}). Set resample.")
    zones = {leg.utc is not None: symbol for symbol, leg in zip(symbols, legs, strict=True) if leg.intraday}
    if len(zones) > 1:
        raise DataError(
            f"legs.{name}: the times of {zones[True]} have a zone, and those of {zones[False]} have none. "
            'Set file_timezone, as in file_timezone = "UTC".'
        )
    weekdays = {usual_weekday(leg.sessions) for leg in legs if DAY < leg.size < MONTH}
    if len(weekdays) > 1 and weekdays & set(range(TUESDAY, FRIDAY)):
        raise DataError(
            f"legs.{name}: the weeks of {' and '.join(symbols)} end on different days. "
            'Give daily bars, and set resample = "1w".'
        )


def _on_shared_times(name: str, symbols: Sequence[str], legs: list[SymbolBars]) -> SymbolBars:
    zoned = all(leg.utc is not None for leg in legs)
    # Intraday bars meet by the instant of their start. Daily ones meet by date, whatever the hour.
    clocks = [
        (leg.utc if zoned and leg.utc is not None else leg.time)
        - leg.size * (leg.intraday and leg.end_stamped)
        if len(leg.sessions) < len(leg.time) or leg.intraday
        else leg.sessions
        for leg in legs
    ]
    shared = reduce(lambda one, other: np.intersect1d(one, other, assume_unique=True), clocks)
    if not len(shared):
        raise DataError(
            f"legs.{name}: {' and '.join(symbols)} have no bar at the same time. Check their time zones."
        )
    first, *others = (
        leg.take(np.searchsorted(clock, shared)) for leg, clock in zip(legs, clocks, strict=True)
    )
    columns = dict(first.columns)
    for number, leg in enumerate(others, 1):
        for column, values in {"": leg.fill_open, **leg.columns}.items():
            columns[f"{_OF_LEG}{number}{_OF_LEG}{column}"] = values
    return replace(
        first,
        columns=columns,
        notes=tuple(dict.fromkeys(note for leg in legs for note in leg.notes)),
        unfinished=any(leg.unfinished and leg.sessions[-1] == first.sessions[-1] for leg in legs),
    )


def shared_sessions(records: Mapping[str, BarRecord], week_ends: Weekday) -> dict[str, Ints]:
    """New sessions for the symbols that need them: in each period, the latest date that any symbol gives it."""
    moved = {}
    for size in {record.size for record in records.values() if record.size > DAY}:
        days = {symbol: r.sessions.astype(np.int64) for symbol, r in records.items() if r.size == size}
        periods = _months(days, size) if size >= MONTH else _weeks(days, size, week_ends)
        first = min(own[0] for own in periods.values())
        latest = np.full(max(own[-1] for own in periods.values()) - first + 1, np.iinfo(np.int64).min)
        for symbol, own in periods.items():
            np.maximum.at(latest, own - first, days[symbol])
        for symbol, own in periods.items():
            alone = np.bincount(own - first)[own - first] == 1  # Where a file turns daily, its dates stand.
            sessions = np.where(alone, latest[own - first], days[symbol])
            if (sessions != days[symbol]).any():
                moved[symbol] = sessions
    return moved


def on_sessions(bars: SymbolBars, sessions: Ints) -> SymbolBars:
    time = bars.time + np.repeat(sessions - bars.sessions, bars.ends - bars.starts) * DAY
    note = "Files date one period by different days, so each bar takes the latest of them"
    return replace(bars, time=time, utc=None, sessions=sessions, notes=(*bars.notes, note))


def usual_weekday(days: Ints) -> int:
    return int(np.bincount(weekday(days[:_JUDGED_ON])).argmax())


def refuse_unlike_periods(records: Mapping[str, BarRecord]) -> None:
    """Refuse weekly or monthly bars beside finer ones, where they cannot share sessions.

    A bar dated at its period's start would book its return early, and a long wait between bars would look
    like a delisting.
    """
    finest = min(records, key=lambda symbol: records[symbol].size or np.inf)
    for symbol, record in records.items():
        if record.size <= max(DAY, records[finest].size) or len(record.sessions) < _JUDGED_ON:
            continue
        days = record.sessions[:_JUDGED_ON].astype(np.int64)
        regular = (np.abs(np.diff(days) * DAY / record.size - 1) < 0.2).all()  # Not merely thin trading.
        sparse = record.size > 7 * max(DAY, records[finest].size)
        if regular and (sparse or opens_period(days, record.size).mean() > 0.5):
            size = size_name(record.size)
            remedy = f'Set resample = "{size}", or study' if size in ("1w", "1mo") else "Study"
            raise DataError(
                f"{symbol} has bars of {size} and {finest} of {size_name(records[finest].size)}, which cannot "
                f"share sessions. {remedy} them apart with symbols."
            )


def _months(days: Mapping[str, Ints], size: int) -> dict[str, Ints]:
    return {symbol: month_of(own) // (size // MONTH) for symbol, own in days.items()}


def _weeks(days: Mapping[str, Ints], size: int, week_ends: Weekday) -> dict[str, Ints]:
    last = get_args(Weekday).index(week_ends)
    if week_ends == "fri":
        on_sunday = {usual_weekday(own) == SUNDAY: symbol for symbol, own in days.items()}
        if len(on_sunday) > 1:
            raise DataError(
                f"The weekly bars of {on_sunday[True]} are dated on Sundays, and those of {on_sunday[False]} are "
                'not. Set week_ends = "sun" if a Sunday ends its week, or week_ends = "sat" if it begins it.'
            )
        last = SATURDAY
    weeks = {symbol: (own + 2 - last) // 7 for symbol, own in days.items()}
    oldest = min(own[0] for own in weeks.values())
    return {symbol: (own - oldest) // (size // (7 * DAY)) for symbol, own in weeks.items()}
