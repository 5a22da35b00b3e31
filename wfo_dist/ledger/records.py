"""Immutable records in the store, and the sets of cells that they refer to.

Commands read them from the journal, so the requests that one makes do not grow with the ledger. A listing
finds the records that the journal lacks, such as those of release 0.2.0, and those that have been lost.
"""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

import numpy as np

from wfo_dist.arrays import Hashes
from wfo_dist.errors import StoreError, some
from wfo_dist.ledger.identity import cells_name, family_identity, portfolio_label, record_name
from wfo_dist.ledger.journal import Journal, gaps, is_numbered, journal_of, numbered, numbers_in
from wfo_dist.store import DamageError, Store
from wfo_dist.store.locations import is_s3
from wfo_dist.version import ARITHMETIC_VERSION

Record = dict[str, Any]

FORMAT = 1
LEDGER, HOLDOUT, RUNS = "ledger/", "holdout/", "runs/"
TRIALS, CELLS, BACKTESTS = "ledger/trials/", "ledger/cells/", "ledger/backtests/"
DEFINITIONS, SPANS, OUTCOMES = "ledger/specifications/", "ledger/spans/", "ledger/outcomes/"
LOOKS, RESULTS = "holdout/looks/", "holdout/results/"
SERIES = "ledger/series/"
BULK = "bulk"  # The part of a record that the journal does not copy
COPIED_CELLS = 32  # The journal has a copy of each set up to this size.

_RECORD_KEY = re.compile(r"ledger/\w+(/[0-9a-f]{32})+|holdout/(looks|results)/\d{8}")
# A listing of a bucket takes a request for each thousand keys, so a larger ledger is listed once a week.
# So is one on disk whose listing would take a tenth of a second.
_ALWAYS_LISTED, _ALWAYS_LISTED_ON_DISK, _WEEK = 2000, 10_000, 7 * 86400


def append(store: Store, key: str, record: Record, cells: Hashes | None = None) -> bool:
    """Write a record with the time, unless its key is taken. True if this call wrote it.

    `cells` are the `distinct` ones that it refers to. They go first, so that they are never missing.
    """
    journal, entered = journal_of(store), {}
    with journal.lock:
        if key in journal.copies:
            return False
        if cells is not None:
            record = record | describe_cells(cells)
            entered = _put_cells(store, journal, CELLS + record["cells"], cells)
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        record = record | {"format": FORMAT, "arithmetic": ARITHMETIC_VERSION, "recorded": now}
        if key in journal.written_off:  # Its damaged remains may still be there.
            store.put_json(key, record)
            wrote = True
        else:
            wrote = store.create_json(key, record)
        if journal.is_open:
            kept = record if wrote else _read(store, key)
            journal.add(entered | {key: None if key.startswith(RESULTS) else _brief(kept)})
        else:
            journal.leave_note(key)
    return wrote


def find(store: Store, key: str) -> Record | None:
    with (journal := open_journal(store)).lock:
        return (journal.copies[key] or _read(store, key)) if key in journal.copies else None


def read_all(store: Store, folder: str) -> list[Record]:
    """The records in a folder, oldest first."""
    with (journal := open_journal(store)).lock:
        return sorted(journal.under(folder), key=itemgetter("recorded"))


def refresh(store: Store, workers_too: bool = False) -> None:
    """Take in what others have recorded since this command last looked."""
    if (journal := journal_of(store)).is_open:
        with journal.lock:
            journal.catch_up()
            if workers_too:
                _enter_noted(store, journal)


def open_journal(store: Store, listing: bool = False) -> Journal:
    """A command's first use of it stops if a record is lost. `listing` checks even a large ledger."""
    journal = journal_of(store)
    with journal.lock:
        if listing or not journal.is_open:
            journal.load()
            is_large = len(journal.copies) > (_ALWAYS_LISTED if is_s3(store.uri) else _ALWAYS_LISTED_ON_DISK)
            is_due = is_large and not 0 <= time.time() - journal.compared < _WEEK
            folders = [HOLDOUT] if is_large and not (is_due or listing) else [LEDGER, HOLDOUT]
            unentered, lost = survey(store, journal, folders)
            if lost:
                raise loss(store, lost)
            if unentered:  # Whatever wrote those has not entered its runs either.
                runs = [
                    key for key in store.list(RUNS) if is_numbered(key) and key not in journal.written_off
                ]
                journal.add_if_writable(unentered | dict.fromkeys(runs))
            _enter_noted(store, journal)
            journal.save(just_compared=is_due)
            journal.is_open = True
    return journal


def survey(
    store: Store, journal: Journal, folders: Sequence[str], every: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """Copies of the records that the journal lacks, and the keys of those that are lost.

    What records refer to is checked as they are entered or, with `every`, for all of them.
    """
    # A listing can miss an object that is written meanwhile, yet show a later one. So only a key that two
    # listings in a row both miss is lost.
    missed: set[str] = set()
    while True:
        listed = {key for folder in folders for key in store.list(folder)}
        unentered = _copies(store, journal, listed - journal.copies.keys())
        known = journal.copies | unentered
        lost = [key for key in known if key not in listed and key.startswith(tuple(folders))]
        lost += _unmet_references(known if every else unentered, known)
        lost += gaps(LOOKS, numbers_in(known, LOOKS), numbers_in(known, RESULTS))
        missed_before, missed = missed, set(lost) - journal.written_off
        if not missed or not missed.isdisjoint(missed_before):
            return unentered, sorted(missed & missed_before)


def loss(store: Store, keys: Sequence[str]) -> DamageError:
    return DamageError(
        f"The store {store.uri} has lost {some(keys, 4)}. Restore what is lost from a backup, or run "
        "`wfo store --repair`, which puts back what it can and writes off the rest."
    )


def is_record(key: str) -> bool:
    """False of a stray file, such as a copy that ends in .bak."""
    return bool(_RECORD_KEY.fullmatch(key))


def distinct(cells: Hashes) -> Hashes:
    """The cells in order, each once. Sorting beats `np.unique`'s hash table several times over."""
    ordered = np.sort(np.asarray(cells, "<u8"))
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def describe_cells(cells: Hashes) -> Record:
    """How records refer to a set of `distinct` cells, which is stored once for all of them."""
    return {"cells": cells_name(cells), "cell_count": len(cells)}


def get_cells(store: Store, name: str) -> Hashes:
    """Empty if the set has been written off."""
    journal, key = journal_of(store), CELLS + name
    if (copy := journal.copies.get(key)) is not None or key in journal.written_off:
        return np.array(copy or (), "<u8")
    if (stored := store.get_arrays(key)) is None:
        raise loss(store, [key])
    return stored[0]["cells"]


def put_back(store: Store, key: str, copy: Any) -> None:
    if key.startswith(CELLS):
        store.put_arrays(key, {"cells": np.array(copy, "<u8")})
    else:
        store.put_json(key, copy)


def _put_cells(store: Store, journal: Journal, key: str, cells: Hashes) -> dict[str, Any]:
    if key in journal.written_off or (key not in journal.copies and not store.exists(key)):
        store.put_arrays(key, {"cells": cells})
    return {key: cells.tolist() if len(cells) <= COPIED_CELLS else None}


def _read(store: Store, key: str) -> Record:
    if (record := store.get_json(key)) is None:
        raise loss(store, [key])
    if record["format"] > FORMAT:
        raise StoreError(f"{key} in {store.uri} was written by a newer wfo_dist. Upgrade to read it.")
    return record


def _brief(record: Record) -> Record:
    return {name: value for name, value in record.items() if name != BULK}


def _enter_noted(store: Store, journal: Journal) -> None:
    noted = journal.noted()
    if noted and journal.add_if_writable(_copies(store, journal, set(noted) - journal.copies.keys())):
        journal.discard_notes(noted)


def _copies(store: Store, journal: Journal, keys: Iterable[str]) -> dict[str, Any]:
    """What the journal keeps of those records, and of the sets of cells that they refer to."""
    keys = sorted(key for key in keys if is_record(key) and key not in journal.written_off)
    small = [key for key in keys if not key.startswith((CELLS, RESULTS))]
    read = zip(small, store.each(lambda key: _read(store, key), small), strict=True)
    copies: dict[str, Any] = {key: _brief(record) for key, record in read if _is_in_place(key, record)}
    sizes = {CELLS + one["cells"]: one["cell_count"] for one in copies.values() if one.get("cells")}
    sets = [key for key in sizes if key not in journal.copies and key not in journal.written_off]

    def copy_of_set(key: str) -> list[int] | None:
        stored = store.get_arrays(key) if sizes[key] <= COPIED_CELLS else None
        return stored[0]["cells"].tolist() if stored else None

    copies |= zip(sets, store.each(copy_of_set, sets), strict=True)
    return copies | {key: None for key in keys if key.startswith(RESULTS)}


def _is_in_place(key: str, record: Record) -> bool:
    """A specification or a look that has been copied to another name is not another one."""
    if key.startswith(DEFINITIONS):
        return key == DEFINITIONS + record_name(record["identity"])
    return not key.startswith(LOOKS) or key == numbered(LOOKS, record["number"])


def _unmet_references(checked: Mapping[str, Any], known: Mapping[str, Any]) -> Iterator[str]:
    """The losses that other records reveal, in a store that had no journal when they happened."""
    if not checked:
        return
    # By family, and by set of cells or else None for any: a sampler's specification names none.
    counted: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for key, record in known.items():
        if key.startswith(TRIALS):
            family = family_identity(record["family"])
            for cells in (record["cells"], None):
                counted[family, cells].update(record["instruments"])
    finished = {record["identity"] for key, record in known.items() if key.startswith(OUTCOMES)}
    for key, record in checked.items():
        if key.startswith((SPANS, OUTCOMES, LOOKS)):
            definition = DEFINITIONS + record_name(record.get("identity") or record["specification"])
            # A look is claimed before its specification is recorded, and may have been interrupted.
            ran = not key.startswith(LOOKS) or numbered(RESULTS, record["number"]) in known
            if ran and definition not in known:
                yield definition
        elif key.startswith((DEFINITIONS, BACKTESTS)):
            cells = record.get("cells")
            instruments = counted[family_identity(record["family"]), cells]
            # A sampler counts as it goes, and only on instruments with the history for a fold.
            if not (
                _covers(instruments, record) if cells else instruments or record["identity"] not in finished
            ):
                yield f"the file in {TRIALS} that counts {record['name']!r} ({key})"


def _covers(instruments: Collection[str], record: Record) -> bool:
    """Whether trials on these instruments can be those of a specification or a backtest."""
    symbols, settings = record["symbols"], record.get("settings", {})
    singly, jointly = all(one in instruments for one in symbols), portfolio_label(symbols) in instruments
    # The labels of legs, and of groups of instruments, cannot be told from the symbols alone.
    has_others = any(label.startswith(("legs:", "portfolio:")) for label in instruments)
    if "selection" not in settings or settings["data"]["legs"]:
        return singly or has_others
    if "stratify" in settings["validation"]:  # It holds out groups of instruments.
        return has_others or (singly and len(symbols) == 2)
    return jointly if settings["selection"]["scope"] == "portfolio" else singly
