"""The journal: which permanent records a store should hold, with a copy of each small one.

journal/<number>          the records that one command added, numbered from 1 by create-only writes
cache/ledger/snapshot     all the entries up to some number, so that a command reads only the last few
cache/ledger/recent       those since a large snapshot, which takes too long to write after every command
cache/ledger/new/<key>    a worker has written that record, and left it for a driver to enter

A record is written before its entry, so one that the journal names and the store lacks has been lost.
"""

import json
import threading
import time
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary, proxy

from wfo_dist.errors import StoreError
from wfo_dist.machine import without_collection
from wfo_dist.store import DamageError, Store
from wfo_dist.store.locations import is_s3

ENTRIES = "journal/"
_SNAPSHOT = "cache/ledger/snapshot"
_RECENT = "cache/ledger/recent"
_NEW = "cache/ledger/new/"
_FORMAT = 1
_ENTRIES_PER_SNAPSHOT = 4
_LARGE_SNAPSHOT = 2000  # Records

_journals: WeakKeyDictionary[Store, "Journal"] = WeakKeyDictionary()


def journal_of(store: Store) -> "Journal":
    """One for each opening of a store, which is one for each command."""
    return _journals.setdefault(store, Journal(proxy(store)))


class Journal:
    """`copies` has each record by its key, or None for one that is too large to copy.

    `written_off` are those whose loss the user has accepted. Hold `lock` while using either.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.lock = threading.RLock()
        self.copies: dict[str, Any] = {}
        self.written_off: set[str] = set()
        self.compared = 0.0  # When it was last compared with a listing of the ledger, as a Unix time
        self.is_open = False  # Whether this command has read it and found nothing lost
        self._through = 0
        self._saved_through = 0
        self._snapshot = (
            0,
            0,
        )  # The last entry that it has, and how many of the copies: 0 if any has changed since
        self._folders: dict[str, list[Any]] = {}
        self._filed = 0  # How many of the copies are in the folders

    def under(self, folder: str) -> list[Any]:
        """The copies whose keys are directly in a folder, in the order entered."""
        for key, copy in islice(self.copies.items(), self._filed, None):
            if copy:
                self._folders.setdefault(key[: key.rfind("/") + 1], []).append(copy)
        self._filed = len(self.copies)
        return self._folders.get(folder, [])

    def load(self) -> None:
        if not self._through and (packed := self._store.get_bytes(_SNAPSHOT)):
            with without_collection():
                snapshot = json.loads(zlib.decompress(packed))
            self._apply(snapshot)
            self._through = self._saved_through = snapshot["through"]
            self.compared, self._snapshot = snapshot["compared"], (self._through, len(self.copies))
            recent = self._store.get_json(_RECENT) if len(self.copies) >= _LARGE_SNAPSHOT else None
            if recent and recent["after"] == self._through:
                self._apply(recent)
                self._through = self._saved_through = recent["through"]
        self.catch_up()

    def catch_up(self) -> None:
        """Read the entries that other commands have added."""
        # Listing a folder on disk takes as long as it has files, wherever the listing starts.
        if (
            self.is_open
            and not is_s3(self._store.uri)
            and not self._store.exists(numbered(ENTRIES, self._through + 1))
        ):
            return
        numbers = numbers_in(self._store.list(ENTRIES, after=numbered(ENTRIES, self._through)), ENTRIES)
        for number, entry in zip(numbers, self._store.each(self._read, numbers), strict=True):
            if entry is None or number != self._through + 1:
                # A listing will find the records of an entry that is lost.
                self.compared, self._snapshot = 0.0, (0, 0)
            self._apply(entry or {})
            self._through = number

    def add(self, copies: Mapping[str, Any], written_off: Collection[str] = ()) -> None:
        """Enter records that are already in the store."""
        while True:
            news = {key: copy for key, copy in copies.items() if key not in self.copies}
            if not news and not written_off:
                return
            entry = {"format": _FORMAT, "copies": news, "written_off": sorted(written_off)}
            if self._store.create_json(numbered(ENTRIES, self._through + 1), entry):
                self._apply(json.loads(json.dumps(entry)))  # As other commands will read it
                self._through += 1
                # A command that adds many entries must not leave them all for the next to read.
                if self._through - self._saved_through > 4 * _ENTRIES_PER_SNAPSHOT + len(self.copies) // 200:
                    self.save()
                return
            self.catch_up()

    def add_if_writable(self, copies: Mapping[str, Any]) -> bool:
        """A store that can only be read still shows its ledger."""
        try:
            self.add(copies)
        except StoreError:
            self.copies.update(copies)
            return False
        return True

    def leave_note(self, key: str) -> None:
        """Hundreds of workers would queue for the next number, so they leave their records to a driver."""
        self._store.put_bytes(_NEW + key, b"")

    def noted(self) -> list[str]:
        return [note.removeprefix(_NEW) for note in self._store.list(_NEW)]

    def discard_notes(self, keys: Iterable[str]) -> None:
        with suppress(StoreError):  # A bucket's policy may forbid deleting.
            self._store.delete(_NEW + key for key in keys)

    def save(self, just_compared: bool = False) -> None:
        """Renew the snapshot if it has fallen behind. Any command's will do, however old."""
        if just_compared:
            self.compared = time.time()
        elif self._through - self._saved_through < _ENTRIES_PER_SNAPSHOT:
            return
        (after, held), self._saved_through = self._snapshot, self._through
        with suppress(StoreError):
            if not just_compared and max(_LARGE_SNAPSHOT, 0.9 * len(self.copies)) <= held:
                copies = dict(islice(self.copies.items(), held, None))
                self._store.put_json(_RECENT, {"after": after, "through": self._through, "copies": copies})
                return
            snapshot = {"format": _FORMAT, "copies": self.copies, "written_off": sorted(self.written_off)}
            snapshot |= {"through": self._through, "compared": self.compared}
            self._store.put_bytes(_SNAPSHOT, zlib.compress(json.dumps(snapshot).encode(), 1))
            self._snapshot = self._through, len(self.copies)

    def _read(self, number: int) -> dict[str, Any] | None:
        try:
            return self._store.get_json(numbered(ENTRIES, number))
        except DamageError:
            return None

    def _apply(self, entry: Mapping[str, Any]) -> None:
        if entry.get("format", _FORMAT) > _FORMAT:
            raise StoreError(f"{self._store.uri} was written to by a newer wfo_dist. Upgrade to read it.")
        copies = entry.get("copies", {})
        if entry.get("written_off") or not self.copies.keys().isdisjoint(copies):
            self._folders, self._filed, self._snapshot = {}, 0, (0, 0)
        self.copies.update(copies)
        self.written_off.difference_update(copies)
        for key in entry.get("written_off", ()):
            self.copies.pop(key, None)
            self.written_off.add(key)


def numbered(folder: str, number: int) -> str:
    return f"{folder}{number:08d}"


def is_numbered(key: str) -> bool:
    """False of a copy such as 00000002.bak."""
    name = key.rpartition("/")[2]
    return len(name) == 8 and name.isdigit()


def numbers_in(keys: Iterable[str], folder: str) -> list[int]:
    """Of the numbered objects in a folder, in order."""
    return sorted(int(key[-8:]) for key in keys if key[:-8] == folder and is_numbered(key))


def gaps(folder: str, present: Sequence[int], others: Iterable[int] = ()) -> list[str]:
    """The keys that are absent up to the highest number that is `present`, or that `others` refer to."""
    last, there = max([0, *present, *others]), set(present)
    return [numbered(folder, number) for number in range(1, last + 1) if number not in there]
