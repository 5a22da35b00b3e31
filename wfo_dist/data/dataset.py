"""A study's instruments, as its `[data]` table describes them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, reduce
from typing import Any

import numpy as np

from wfo_dist.arrays import ONE_DAY, Days
from wfo_dist.data.adjustments import TRADED_CLOSE
from wfo_dist.data.bad_prices import BadPrice, bad_prices_in
from wfo_dist.data.bars import ROLL_GAP, SymbolBars
from wfo_dist.data.clocks import DAY
from wfo_dist.data.dated import ALWAYS, Membership, Span, misspelling, read_dates, read_universe
from wfo_dist.data.dating import is_dated_by_start
from wfo_dist.data.ingest import Ingested, RunPair, ingest
from wfo_dist.data.instrument import Instrument
from wfo_dist.data.joining import joined, leg_column, own_columns, refuse_unlike_periods, split_legs
from wfo_dist.data.reading.names import ROLL_LIKE, plain
from wfo_dist.data.records import BarRecord, BarsLost, session_hashes, shared_sessions
from wfo_dist.data.resampling import delisted_with_its_period, without_open_periods
from wfo_dist.data.sessions import size_name
from wfo_dist.data.suspects import Suspect, date_text, of_kind, suspects_in
from wfo_dist.errors import DataError, some, suggestion
from wfo_dist.hashing import digest
from wfo_dist.store import Store
from wfo_dist.study.data import DataSettings

__all__ = ["BarsLost", "Dataset", "InstrumentEntry", "Suspect", "load_dataset", "read_dates"]

_WAITS = {
    "copied_open": "Fills wait for the close where a long run of opens only copies the close before, or nearly",
    "no_open": "Fills wait for the close where the open is zero or missing",
}


@dataclass(frozen=True, eq=False)
class InstrumentEntry:
    """Enough to plan with, and to load the bars from on any machine that shares the store."""

    symbol: str
    record: BarRecord
    has_opens: bool
    lowest_price: float
    legs: tuple[str, ...] = ()
    membership: tuple[Span, ...] | None = None  # A span that has not ended runs to 9999-12-31.
    delisting_return: float | None = None
    last_line: str = ""  # "cut" or "open" if one of its files lacks a last line end.
    rescaled: float | None = None  # Adjusted over traded prices, where adjustment first takes them far apart.
    opens_earlier: bool = False  # Whether its bars are weeks or months that are dated by their end.
    rescaled_from_raw: bool = False  # Whether the engine, and not the vendor, adjusted such a leg.

    def __getstate__(self) -> dict[str, Any]:
        """The hashes would be most of what a worker is sent, and it seldom needs them: see `with_hashes`."""
        state = {name: value for name, value in vars(self).items() if name != "sessions"}
        return state | {"record": replace(self.record, hashes=self.record.hashes[:0])}

    def with_hashes(self, store: Store) -> "InstrumentEntry":
        """On a worker, an entry has no `fingerprint` until its hashes are made again from its bars."""
        if not len(self.record.hashes):  # They are kept, since a search asks again for every fold.
            hashes = np.cumsum(session_hashes(self.record.load(store, self.symbol)))
            vars(self)["record"] = replace(self.record, hashes=hashes)
        return self

    @property
    def bars(self) -> int:
        return self.record.rows_in(len(self.record.sessions))

    @cached_property
    def sessions(self) -> Days:
        return shared_sessions(self.record.sessions)[1]

    @property
    def columns(self) -> tuple[str, ...]:
        return own_columns(self.record.names)

    def every_leg_has(self, column: str) -> bool:
        return sum(leg_column(name) == column for name in self.record.names) == max(len(self.legs), 1)

    @property
    def unfinished(self) -> bool:
        """Whether more bars are still to come in the last session."""
        return self.record.unfinished

    @property
    def stops_early(self) -> bool:
        """Whether its bars end partway through its last resampled period."""
        return bool(self.record.sessions[-1] in of_kind(self.record.events, "open_period")[:, 0])

    def fingerprint(self, through: np.datetime64 | None = None) -> str:
        """Identifies everything in the bars up to that session. Later bars do not change it."""
        count = len(self.sessions) if through is None else int(self.sessions.searchsorted(through, "right"))
        return digest(self.record.names, count, int(self.record.hashes[count - 1]) if count else 0)

    def load(self, store: Store) -> Instrument:
        """Raises BarsLost if the store no longer has them."""
        bars = self.record.load(store, self.symbol)
        if not self.legs:
            return _instrument(self.symbol, bars)
        legs = tuple(map(_instrument, self.legs, split_legs(bars, len(self.legs))))
        return replace(legs[0], symbol=self.symbol, legs=legs)


def _instrument(symbol: str, bars: SymbolBars) -> Instrument:
    times, sessions = bars.time.view("M8[us]"), bars.session.view("M8[D]")
    until_end = bars.size if bars.intraday and not bars.end_stamped else 0
    whole = Instrument(symbol, times, sessions, bars.columns, bars.fill_open, until_end=until_end)
    return whole.take(slice(None))  # Read-only views.


@dataclass(frozen=True)
class Dataset:
    entries: dict[str, InstrumentEntry]  # Sorted by symbol.
    suspects: list[Suspect]
    notes: list[str]  # What a run must tell its user.
    bar_size: str
    bad_prices: dict[str, list[BadPrice]]  # By instrument, the doubtful ones included.
    # Instruments and legs that begin, or join the universe, after the last session, with their sessions so far
    to_come: dict[str, Days]

    @property
    def sessions(self) -> list[Days]:
        """Those that make the calendar. A later member's are among them, or the folds would move as it joins."""
        every = (*(entry.sessions for entry in self.entries.values()), *filter(len, self.to_come.values()))
        return list({id(own): own for own in every}.values())


def load_dataset(
    settings: DataSettings,
    store: Store,
    *,
    frames: Any = None,
    before: date | None = None,
    verify: bool = False,
    run_pair: RunPair | None = None,
) -> Dataset:
    """Bring the store up to date with the files, or with `frames`, and list the instruments.

    Nothing dated `before` or later shows in the result. `verify` checks the stored bars and restores them.
    """
    try:
        ingested = ingest(settings, store, frames, wanted_symbols(settings), verify, run_pair)
        if problem := roll_problem(ingested.records, settings):
            raise DataError(problem)
        dataset = assemble(ingested, settings, store, before, verify)
        refuse_unlike_periods({name: entry.record for name, entry in dataset.entries.items()})
        return dataset
    except BarsLost:
        if verify:
            raise
        return load_dataset(settings, store, frames=frames, before=before, verify=True)


def wanted_symbols(settings: DataSettings) -> set[str] | None:
    if not settings.legs:
        return None if settings.symbols is None else set(settings.symbols)
    return {symbol for symbols in _instruments(settings, ()).values() for symbol in symbols}


def roll_problem(records: Mapping[str, BarRecord], settings: DataSettings) -> str | None:
    if settings.roll_column and records and not any(ROLL_GAP in record.names for record in records.values()):
        names = next(iter(records.values())).names
        hint = suggestion(settings.roll_column, names)
        return f"roll_column: the data has no column {settings.roll_column!r}. {hint}"
    for symbol, record in records.items() if settings.roll_column is None else ():
        for name in (name for name in record.names if ROLL_LIKE.fullmatch(plain(name))):
            return (
                f"{symbol} has a column {name!r} that looks like the price gap at each futures roll. "
                f'Ignored, those gaps would count as profit and loss. Set roll_column = "{name}" under [data], '
                "or roll_column = false if it is something else."
            )
    return None


def assemble(
    ingested: Ingested, settings: DataSettings, store: Store, before: date | None, verify: bool
) -> Dataset:
    latest = np.datetime64(before) - ONE_DAY if before else ALWAYS[1]
    last = min(np.datetime64(settings.end or date.max), latest)
    last_day = int(last.astype(np.int64))
    instruments = _instruments(settings, list(ingested.records))
    for symbol in sorted(
        {symbol for symbols in instruments.values() for symbol in symbols} - set(ingested.symbols)
    ):
        raise DataError(
            f"The data has no symbol {symbol!r}. {suggestion(symbol, [*ingested.symbols, *settings.legs])}"
        )
    if settings.resample:
        ingested = replace(ingested, records=without_open_periods(ingested.records, store))
    instruments = {name: its for name, its in instruments.items() if all(s in ingested.records for s in its)}
    whole = joined(instruments, ingested.records, settings, store, verify)
    seen = {symbol: record.through(last_day) for symbol, record in ingested.records.items()}
    universe = (
        read_universe(settings.universe, settings.day_first, settings.timezone) if settings.universe else None
    )
    if universe and (misspelt := misspelling(universe, ingested.symbols)):
        raise DataError(f"{settings.universe} lists {misspelt}")
    entries, outsiders, to_come = {}, [], dict[str, Days]()
    # "cut" comes last and so outranks "open", in whatever order a symbol's files were read.
    files = sorted(ingested.files.values(), key=lambda file: file.last_line == "cut")
    endings = {s: file.last_line for file in files if file.last_line for s in file.symbols}
    for name, symbols in sorted(instruments.items()):
        record = seen[name] if whole[name] is ingested.records.get(name) else whole[name].through(last_day)
        membership = None if universe is None else _membership(universe, symbols, last)
        if membership and settings.resample and len(record.sessions):
            membership = delisted_with_its_period(membership, name, record, store)
        if len(record.sessions) and membership and not membership.spans:
            outsiders.append(name)
        elif len(record.sessions):
            last_line = min((endings[symbol] for symbol in symbols if symbol in endings), default="")
            entries[name] = _entry(
                name, record, {s: seen[s] for s in symbols}, membership, last_line, settings
            )
        if name not in entries and (universe is None or _membership(universe, symbols, ALWAYS[1]).spans):
            to_come |= dict.fromkeys([name, *symbols], record.sessions.astype("M8[D]"))
    if not entries:
        raise DataError(_why_empty(settings, before, outsiders))
    used = {symbol: seen[symbol] for name in entries for symbol in instruments[name]}
    notes = list(_notes(used, entries))
    if outsiders:
        notes.append(f"Left out, as the universe never includes them: {some(outsiders)}.")
    if barless := [s for s in ingested.symbols if s not in seen and s in (wanted_symbols(settings) or [s])]:
        notes.append(f"Left out, as they have no bars: {some(barless)}.")
    suspects = [suspect for symbol in sorted(used) for suspect in suspects_in(symbol, used[symbol].events)]
    suspects += _file_suspects(ingested, used, last_day)
    if universe and settings.symbols is None and not settings.legs:
        suspects += _absent_members(universe, ingested.symbols, settings, last)
    # The bar size is the oldest instrument's, so that neither new bars nor a new listing changes it.
    oldest = min(entries.values(), key=lambda entry: (not entry.record.size, entry.record.sessions[0]))
    bad_prices = {
        name: [
            price
            for s in instruments[name]
            for price in bad_prices_in(s, seen[s].events, settings)
            if _is_in(price, entry)
        ]
        for name, entry in entries.items()
    }
    return Dataset(entries, suspects, notes, size_name(oldest.record.size or DAY), bad_prices, to_come)


def _is_in(price: BadPrice, entry: InstrumentEntry) -> bool:
    """Whether the instrument has that bar, and has not left the universe for good before it."""
    sessions, day = entry.sessions, np.datetime64(price.day, "D")
    at = int(sessions.searchsorted(day))
    if at == len(sessions) or (at == 0 and day < sessions[0] and entry.record.size <= DAY):
        return False
    if entry.legs and entry.record.size <= DAY and day != sessions[at] and not price.lasts:
        return False
    if not entry.membership or day <= (left := entry.membership[-1][1]):
        return True
    return entry.delisting_return is None and at == sessions.searchsorted(left)  # It is sold on that bar.


def _instruments(settings: DataSettings, found: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The symbols that make up each instrument."""
    if not settings.legs:
        return {symbol: (symbol,) for symbol in settings.symbols or found}
    in_legs = {symbol for symbols in settings.legs.values() for symbol in symbols}
    listed = [name for name in settings.symbols or () if name in settings.legs or name not in in_legs]
    chosen = {name: settings.legs.get(name, (name,)) for name in listed}
    return chosen if chosen.keys() & settings.legs.keys() else settings.legs | chosen


def _membership(
    universe: Mapping[str, Membership], symbols: Sequence[str], last: np.datetime64
) -> Membership:
    return reduce(
        Membership.shared_with, (universe.get(symbol, Membership(())).through(last) for symbol in symbols)
    )


def _entry(
    name: str,
    record: BarRecord,
    parts: Mapping[str, BarRecord],
    membership: Membership | None,
    last_line: str,
    settings: DataSettings,
) -> InstrumentEntry:
    return InstrumentEntry(
        name,
        record,
        has_opens=all(len(of_kind(part.events, "first_open")) for part in parts.values()),
        lowest_price=min(
            float(of_kind(part.events, "low")[:, 1].min(initial=np.inf)) for part in parts.values()
        ),
        legs=tuple(parts) if len(parts) > 1 else (),
        membership=membership.spans if membership else None,
        delisting_return=membership.delisting_return if membership else None,
        last_line=last_line,
        rescaled=next(
            (scale for part in parts.values() for scale in of_kind(part.events, "rescaled")[:, 1].tolist()),
            None,
        ),
        opens_earlier=record.size > DAY
        and not is_dated_by_start(record.sessions.astype(np.int64), record.size, settings.week_ends),
        rescaled_from_raw=any(
            TRADED_CLOSE in part.names and len(of_kind(part.events, "rescaled")) for part in parts.values()
        ),
    )


def _why_empty(settings: DataSettings, before: date | None, outsiders: list[str]) -> str:
    if outsiders:
        return (
            f"{settings.universe} includes none of the data's symbols ({some(outsiders)}). Spell them alike."
        )
    limits = {
        "start": settings.start,
        "end": settings.end,
        "holdout_from": before,
        "resample": settings.resample,
    }
    limited = [f"{name} = {value}" for name, value in limits.items() if value]
    limited += ["regular_hours"] * settings.regular_hours
    which = f"within {', '.join(limited)}" if limited else "with a price"
    return f"{settings.path or 'The data'} has no bars {which}."


def _notes(records: Mapping[str, BarRecord], entries: Mapping[str, InstrumentEntry]) -> Iterator[str]:
    about: dict[str, list[str]] = {}
    sizes = {record.size for record in records.values()} - {0}
    for symbol, record in records.items():
        for note in record.notes:
            about.setdefault(note, []).append(symbol)
        if len(of_kind(record.events, "adjusted")):
            about.setdefault(
                "Prices are adjusted for splits and dividends, from the first bar forward", []
            ).append(symbol)
        for kind, note in _WAITS.items():
            if len(found := of_kind(record.events, kind)) and len(of_kind(record.events, "first_open")):
                dates = f"{date_text(found[0, 0])} to {date_text(found[-1, 0])}"
                about.setdefault(note, []).append(f"{symbol} ({found[:, 1].sum():,.0f} bars, {dates})")
        if len(sizes) > 1 and record.size:
            about.setdefault(f"Bar sizes differ. These are {size_name(record.size)}", []).append(symbol)
    said = set(about)
    for name, entry in entries.items():
        for note in (note for note in entry.record.notes if note not in said):
            about.setdefault(note, []).append(name)
        if entry.unfinished:
            about.setdefault("The last session looks unfinished", []).append(name)
    return (f"{note}: {some(symbols)}." for note, symbols in about.items())


def _file_suspects(ingested: Ingested, used: Mapping[str, BarRecord], last_day: int) -> Iterator[Suspect]:
    for location, reading in sorted(ingested.files.items()):
        symbols = [symbol for symbol in reading.symbols if symbol in used] if reading.remarks else []
        # A remark has no date, so it is withheld wherever part of the file is.
        if symbols and all(ingested.records[symbol].sessions[-1] <= last_day for symbol in symbols):
            yield from (
                Suspect(symbols[0], "file", "", f"{location}: {remark}") for remark in reading.remarks
            )


def _absent_members(
    universe: Mapping[str, Membership], symbols: Sequence[str], settings: DataSettings, last: np.datetime64
) -> Iterator[Suspect]:
    for symbol in sorted(universe.keys() - set(symbols)):
        spans = universe[symbol].through(last).spans
        if spans and spans[-1][1] >= np.datetime64(settings.start or date.min):
            yield Suspect(
                symbol, "no_bars", "", "it is in the universe but has no bars, so results may flatter"
            )
