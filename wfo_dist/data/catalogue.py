"""What is known of a set of files from the last time they were read: one object in the store."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.data.records import VERSION, BarRecord, Chunk
from wfo_dist.hashing import digest
from wfo_dist.store import Store

_ARRAYS = ("tail", "sessions", "ends", "hashes", "events")
_PLAIN = tuple(one.name for one in fields(BarRecord) if one.name not in _ARRAYS)
# The first night after an upgrade compares with bars that the earlier release stored.
_PLAIN_IN_0_2 = ("origin", "names", "size", "zoned", "unfinished", "notes", "chunks")


class Reading(NamedTuple):
    """How one file was read."""

    stamp: str | None
    content: str
    size: int
    body: int | None  # Where its rows start, if rows added later can be read on their own.
    symbols: list[str]
    named_by_stem: bool
    columns: dict[str, str]
    remarks: list[str]
    last_line: str = ""  # See `RawTable.last_line`.


@dataclass
class Catalogue:
    """A cache. If two runs write it at once, the next run finds the same bars whichever of them won."""

    files: dict[str, Reading] = field(default_factory=dict)
    records: dict[str, BarRecord] = field(default_factory=dict)
    empty: dict[str, str] = field(default_factory=dict)  # The origin of each symbol that has no bar.

    @classmethod
    def load(cls, store: Store, settings: str, place: str) -> "Catalogue":
        """The catalogue of this path. A new path starts from the last one read with these settings, since it
        is often a copy of that folder.
        """
        found = cls.read(store, _key(settings, place))
        if found is None and (latest := store.get_json(_key(settings, None))):
            found = cls.read(store, _key(settings, latest))
        return found or cls()

    @staticmethod
    def exists(store: Store, settings: str, place: str) -> bool:
        return store.exists(_key(settings, place))

    def save(self, store: Store, settings: str, place: str) -> None:
        self.write(store, _key(settings, place))
        store.put_json(_key(settings, None), place)

    @classmethod
    def read(cls, store: Store, key: str) -> "Catalogue | None":
        if (found := store.get_arrays(key)) is None:
            return None
        arrays, meta = found
        records = {}
        for symbol, (plain, spans) in meta["records"].items():
            values: dict[str, Any] = dict.fromkeys(_PLAIN, False)
            values.update(zip(meta.get("fields", _PLAIN_IN_0_2), plain, strict=True))
            for name, span in zip(_ARRAYS, spans, strict=True):
                values[name] = span and arrays[name][span[0] : span[1]].reshape(span[2])
            values.update(names=tuple(values["names"]), notes=tuple(values["notes"]))
            values["chunks"] = tuple(Chunk(*chunk) for chunk in values["chunks"])
            records[symbol] = BarRecord(**values)
        return cls(
            {name: Reading(*reading) for name, reading in meta["files"].items()}, records, meta["empty"]
        )

    def write(self, store: Store, key: str) -> None:
        parts: dict[str, list[Array]] = {name: [] for name in _ARRAYS}
        filled = dict.fromkeys(_ARRAYS, 0)
        calendars: dict[bytes, Any] = {}

        def span(name: str, values: Array | None) -> Any:
            if values is None:
                return None
            place = [filled[name], filled[name] + values.size, values.shape]
            if name == "sessions" and (shared := calendars.setdefault(values.tobytes(), place)) is not place:
                return shared
            parts[name].append(values.ravel())
            filled[name] += values.size
            return place

        records = {
            symbol: [
                [getattr(r, name) for name in _PLAIN],
                [span(name, getattr(r, name)) for name in _ARRAYS],
            ]
            for symbol, r in self.records.items()
        }
        arrays = {name: np.concatenate(values) for name, values in parts.items() if values}
        store.put_arrays(
            key, arrays, {"fields": _PLAIN, "files": self.files, "records": records, "empty": self.empty}
        )


def _key(settings: str, place: str | None) -> str:
    return f"cache/catalogues/{digest(VERSION, _PLAIN, settings, place)}"
