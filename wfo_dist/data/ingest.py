"""Files or frames to records in the store, doing only what their changes since last time require."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import xxhash

from wfo_dist.data.adjustments import Actions
from wfo_dist.data.appending import Addition, addition, extended
from wfo_dist.data.catalogue import Catalogue, Reading
from wfo_dist.data.corporate_actions import check_symbols, read_actions
from wfo_dist.data.preparing import prepare
from wfo_dist.data.reading.formats import frame_table, tables_in
from wfo_dist.data.reading.rows import Rows, read_rows
from wfo_dist.data.reading.table import RawTable
from wfo_dist.data.records import BarRecord, save
from wfo_dist.data.resampling import delisting_days
from wfo_dist.data.sources import Source, find_sources
from wfo_dist.errors import DataError, StudyError
from wfo_dist.hashing import digest
from wfo_dist.machine import local_cores
from wfo_dist.store import Store
from wfo_dist.store.locations import is_s3
from wfo_dist.study.data import DataSettings

MOST_INSTRUMENTS = 50_000
# Settings that do not change how a file's own rows are read.
_APPLIED_LATER = {
    "path",
    "symbols",
    "end",
    "sessions_per_year",
    "series",
    "legs",
    "universe",
    "corporate_actions",
    "known_at_close",
}
_PROBLEMS_SHOWN = 200
_WORTH_THREADS = 1 << 20  # New files are read in threads if they hold more bytes than this.
_WORTH_A_PROCESS = 40  # A second process reads half of so many files, which is quicker than threads are.
_MOST_FILES_AHEAD, _BYTES_AHEAD = 400, range(1 << 20, 100 << 20)

Item = TypeVar("Item")
# Makes two calls at once, the second in another process, and gives both answers.
RunPair = Callable[[Callable[[], Any], Callable[[], Any]], tuple[Any, Any]]


@dataclass
class Ingested:
    records: dict[str, BarRecord]
    symbols: list[str]  # All that were seen, wanted or not.
    files: dict[str, Reading]  # By location.


def reading_key(settings: DataSettings) -> str:
    """Identifies the settings that decide what a file's bars are."""
    return digest(settings.model_dump(mode="json", exclude=_APPLIED_LATER), bool(settings.corporate_actions))


def is_worth_reading_ahead(settings: DataSettings, store: Store) -> bool:
    """Whether these are local files, new to the store, that one process reads in about the time of an import."""
    if not settings.path or is_s3(settings.path) or is_s3(store.uri):
        return False
    if Catalogue.exists(store, reading_key(settings), digest(settings.path)):
        return False
    sizes = [source.size for source in find_sources(settings.path)]
    return len(sizes) <= _MOST_FILES_AHEAD and sum(sizes) in _BYTES_AHEAD


def ingest(
    settings: DataSettings,
    store: Store,
    frames: Any,
    wanted: Collection[str] | None,
    verify: bool,
    run_pair: RunPair | None = None,
) -> Ingested:
    """The records of the wanted symbols (None for all). Every file's problem is in the one DataError."""
    if frames is None and settings.path is None:
        raise StudyError(
            "data.path is missing. Give the file, folder, glob or s3:// URI that holds the bars."
        )
    named = frames if frames is None or isinstance(frames, Mapping) else {None: frames}
    place = digest(settings.path if named is None else sorted(map(str, named)))
    catalogue = Catalogue.load(store, reading_key(settings), place)
    if verify:
        catalogue.records = {symbol: r for symbol, r in catalogue.records.items() if r.is_stored(store)}
    before = dict(catalogue.files), dict(catalogue.records), dict(catalogue.empty)
    ingestion = _Ingestion(
        settings, store, catalogue, wanted, read_actions(settings), delisting_days(settings), run_pair
    )
    if named is None:
        others = [
            settings.universe,
            settings.corporate_actions,
            *(series.path for series in settings.series.values()),
        ]
        ingestion.read_files(
            find_sources(str(settings.path), [other for other in others if other and other != settings.path])
        )
    else:
        ingestion.read_frames(named)
    if before != (catalogue.files, catalogue.records, catalogue.empty):
        catalogue.save(store, reading_key(settings), place)
    ingestion.raise_problems()
    symbols = sorted(ingestion.holders)
    records = {s: catalogue.records[s] for s in symbols if ingestion.wants(s) and s in catalogue.records}
    return Ingested(records, symbols, ingestion.readings)


@dataclass
class _Ingestion:
    settings: DataSettings
    store: Store
    catalogue: Catalogue
    wanted: Collection[str] | None
    actions: Mapping[str, Actions]
    delisted: Mapping[str, int]
    run_pair: RunPair | None = None
    readings: dict[str, Reading] = field(default_factory=dict)  # By location.
    holders: dict[str, list[Source]] = field(default_factory=dict)  # The files that hold each symbol.
    parsed: dict[str, dict[str, list[Rows]]] = field(default_factory=dict)  # By location, then symbol.
    grown: list[tuple[Source, Reading, Addition]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def wants(self, symbol: str) -> bool:
        return self.wanted is None or symbol in self.wanted

    def read_frames(self, frames: Mapping[Any, Any]) -> None:
        def read(key: Any) -> None:
            source, stem = ("the DataFrame", "data") if key is None else (f"the DataFrame of {key}", str(key))
            found, self.readings[source] = self._read([frame_table(frames[key], source, stem)])
            if key is not None and len(found) == 1:
                found = {stem: next(iter(found.values()))}
            for symbol, parts in found.items():
                rows.setdefault(symbol, []).extend(parts)

        rows: dict[str, list[Rows]] = {}
        self._each(read, frames, threads=1)
        self.holders = {symbol: [] for symbol in rows}
        if not self.problems:
            check_symbols(self.actions, rows, self.settings)
        self._limit()
        self.catalogue.files = {}
        self.catalogue.records = {s: record for s, record in self.catalogue.records.items() if s in rows}
        self._each(lambda symbol: self._store(symbol, rows[symbol], ""), filter(self.wants, rows), threads=1)

    def read_files(self, sources: list[Source]) -> None:
        stems: dict[str, list[Source]] = {}
        for source in sources:
            stems.setdefault(source.stem, []).append(source)
        if len(stems) > MOST_INSTRUMENTS and self.wanted is None:
            raise _too_many(len(stems))
        likely = [source for stem, its in stems.items() if self.wants(stem) for source in its]
        self._survey(likely, stems)
        # If every wanted symbol has a file named after it, the other files need not be opened.
        by_stem = all(reading.named_by_stem for reading in self.readings.values())
        if self.wanted is not None and not (by_stem and all(symbol in stems for symbol in self.wanted)):
            self._survey(
                [source for stem, its in stems.items() if not self.wants(stem) for source in its], stems
            )
        for source in sources:
            for symbol in self.readings[source.location].symbols if source.location in self.readings else ():
                self.holders.setdefault(symbol, []).append(source)
        self._limit()
        if not self.problems:
            check_symbols(self.actions, self.holders.keys() | stems.keys(), self.settings)
        stale = [symbol for symbol in self.holders if self.wants(symbol) and not self._is_current(symbol)]
        needed = {
            s.location: s for symbol in stale for s in self.holders[symbol] if s.location not in self.parsed
        }
        self._each(
            lambda source: self._parse(source, source.read()), needed.values(), self._threads(needed.values())
        )
        self._each(self._gather, stale, self._threads(sources))
        names = {source.key for source in sources}
        self.catalogue.files = {
            name: reading for name, reading in self.catalogue.files.items() if name in names
        }
        held = {symbol for reading in self.catalogue.files.values() for symbol in reading.symbols}
        self.catalogue.records = {s: record for s, record in self.catalogue.records.items() if s in held}

    def raise_problems(self) -> None:
        problems = sorted(set(self.problems))
        if len(problems) > 1:
            more = [f"... and {len(problems) - _PROBLEMS_SHOWN} more."] * (len(problems) > _PROBLEMS_SHOWN)
            problems = [f"The data has {len(problems)} problems:", *problems[:_PROBLEMS_SHOWN], *more]
        if problems:
            raise DataError("\n".join(problems))

    def _survey(self, sources: list[Source], stems: Mapping[str, list[Source]]) -> None:
        """Learn which symbols each file holds. A file that holds only the symbol it is named after is stored now."""
        changed = []
        for source in sources:
            old = self.catalogue.files.get(source.key)
            if old and source.stamp and old.stamp == source.stamp:
                self.readings[source.location] = old
            else:
                changed.append(source)
        files, threads = (
            [(source, len(stems[source.stem]) == 1) for source in changed],
            self._threads(changed),
        )
        if self.run_pair and len(files) >= _WORTH_A_PROCESS and self._is_first_local_read():
            self._update_in_halves(self.run_pair, files, threads)
        else:
            self._update_all(files, threads)
        grown, self.grown, unsafe = self.grown, [], []
        records = extended([added for _, _, added in grown], self.settings)
        for (source, reading, _), record in zip(grown, records, strict=True):
            if record is None:
                unsafe.append(source)
            else:
                self.catalogue.records[reading.symbols[0]] = replace(record, origin=_origin([reading]))
                self._note(source, reading)
        self._each(
            lambda source: self._read_whole(source, source.read(), len(stems[source.stem]) == 1),
            unsafe,
            self._threads(unsafe),
        )

    def _is_first_local_read(self) -> bool:
        return not (self.catalogue.files or self.catalogue.records or self.catalogue.empty or self._uses_s3())

    def _update_in_halves(self, run_pair: RunPair, files: list[tuple[Source, bool]], threads: int) -> None:
        """Nothing is known of any file yet, so the halves only add to what is known, and never the same thing."""
        self._update_all(files[:1], 1)
        if self.parsed:  # The files do not hold a symbol each, so their rows must meet in this process.
            self._update_all(files[1:], threads)
            return
        other, each = (
            _Ingestion(self.settings, self.store, Catalogue(), self.wanted, self.actions, self.delisted),
            threads // 2,
        )
        _, (catalogue, readings, problems) = run_pair(
            partial(self._update_all, files[2::2], each), partial(other._update_all, files[1::2], each)
        )
        self.catalogue.files |= catalogue.files
        self.catalogue.records |= catalogue.records
        self.catalogue.empty |= catalogue.empty
        self.readings |= readings
        self.problems += problems

    def _update_all(
        self, files: list[tuple[Source, bool]], threads: int
    ) -> tuple[Catalogue, dict[str, Reading], list[str]]:
        """Each file comes with whether it is the only one of its stem. Returns what another process must know."""
        self._each(lambda file: self._update(*file), files, threads)
        return self.catalogue, self.readings, self.problems

    def _update(self, source: Source, own_stem: bool) -> None:
        data, old = source.read(), self.catalogue.files.get(source.key)
        hasher = xxhash.xxh3_128(memoryview(data)[: old.size] if old else data)
        if old and hasher.hexdigest() == old.content:
            hasher.update(memoryview(data)[old.size :])
            reading = old._replace(stamp=source.stamp, content=hasher.hexdigest(), size=len(data))
            if len(data) == old.size:
                self._note(source, reading)
                return
            if added := self._addition(old, data):
                self.grown.append((source, reading, added))
                return
        self._read_whole(source, data, own_stem)

    def _read_whole(self, source: Source, data: Any, own_stem: bool) -> None:
        found = self._parse(source, data)
        # Not holding every file's rows until the end keeps memory to that of one file.
        if own_stem and list(found) == [source.stem] and self.wants(source.stem):
            self._store(
                source.stem,
                found[source.stem],
                self._with_actions(source.stem, _origin([self.readings[source.location]])),
            )
            del self.parsed[source.location]

    def _addition(self, old: Reading, data: Any) -> Addition | None:
        record = self.catalogue.records.get(old.symbols[0]) if len(old.symbols) == 1 else None
        if record is None or record.origin != _origin([old]) or old.remarks:
            return None
        return addition(record, old, data, self.settings)

    def _parse(self, source: Source, data: Any) -> dict[str, list[Rows]]:
        found, reading = self._read(tables_in(data, source.location, source.stem, source.partitions))
        by_stem = reading.named_by_stem and list(found) == [source.stem]
        content = xxhash.xxh3_128_hexdigest(data)
        self._note(
            source,
            reading._replace(stamp=source.stamp, content=content, size=len(data), named_by_stem=by_stem),
        )
        self.parsed[source.location] = found
        return found

    def _read(self, tables: list[RawTable]) -> tuple[dict[str, list[Rows]], Reading]:
        found: dict[str, list[Rows]] = {}
        by_stem = True
        for table in tables:
            symbols, columns = read_rows(table, self.settings, self.settings.columns)
            by_stem &= None in symbols
            for symbol, rows in symbols.items():
                found.setdefault(symbol or table.stem, []).append(rows)
        remarks = [remark for table in tables for remark in table.remarks]
        body, last_line = tables[0].body, tables[0].last_line
        return found, Reading(None, "", 0, body, list(found), by_stem, columns, remarks, last_line)

    def _note(self, source: Source, reading: Reading) -> None:
        self.readings[source.location] = self.catalogue.files[source.key] = reading

    def _origin_of(self, symbol: str) -> str:
        return self._with_actions(
            symbol, _origin([self.readings[source.location] for source in self.holders[symbol]])
        )

    def _with_actions(self, symbol: str, origin: str) -> str:
        """Splits, dividends and a delisting are part of its origin, so a new one has only that symbol read again."""
        if symbol in self.delisted:
            origin = digest(origin, self.delisted[symbol])
        return digest(origin, *self.actions[symbol]) if symbol in self.actions else origin

    def _is_current(self, symbol: str) -> bool:
        record = self.catalogue.records.get(symbol)
        return self._origin_of(symbol) == (record.origin if record else self.catalogue.empty.get(symbol))

    def _gather(self, symbol: str) -> None:
        files = [self.parsed.get(source.location, {}) for source in self.holders[symbol]]
        if not all(symbol in found for found in files):
            if self.problems:
                return
            raise DataError(f"The files of {symbol} changed while they were being read. Run again.")
        self._store(symbol, [rows for found in files for rows in found[symbol]], self._origin_of(symbol))

    def _store(self, symbol: str, parts: Sequence[Rows], origin: str) -> None:
        bars = prepare(parts, self.settings, symbol, self.actions.get(symbol), self.delisted.get(symbol))
        earlier = self.catalogue.records.get(symbol)
        if bars is None:
            self.catalogue.records.pop(symbol, None)
            self.catalogue.empty[symbol] = origin
        else:
            self.catalogue.records[symbol] = save(bars, origin, self.store, earlier)
            self.catalogue.empty.pop(symbol, None)

    def _limit(self) -> None:
        if self.wanted is None and len(self.holders) > MOST_INSTRUMENTS:
            raise _too_many(len(self.holders))

    def _uses_s3(self) -> bool:
        return is_s3(self.store.uri) or is_s3(self.settings.path or "")

    def _threads(self, sources: Collection[Source]) -> int:
        if self._uses_s3():
            return 16
        # A small Parquet file is read so quickly that threads would only wait for one another.
        slow = (one for one in sources if one.size > _WORTH_THREADS or not one.name.endswith(".parquet"))
        unread = sum(source.size for source in slow if source.key not in self.catalogue.files)
        return min(local_cores(), 8) if unread > _WORTH_THREADS else 1

    def _each(self, work: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
        def attempt(item: Item) -> None:
            try:
                work(item)
            except DataError as problem:
                self.problems.append(str(problem))

        items = list(items)
        if min(threads, len(items)) <= 1:
            for item in items:
                attempt(item)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(attempt, items))


def _origin(readings: list[Reading]) -> str:
    return readings[0].content if len(readings) == 1 else digest([reading.content for reading in readings])


def _too_many(count: int) -> DataError:
    return DataError(
        f"The data has {count:,} symbols, and the limit is {MOST_INSTRUMENTS:,}. Choose some with symbols."
    )
