"""This machine's copies of immutable S3 objects, which its processes map instead of downloading again."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress

from wfo_dist.errors import StoreError
from wfo_dist.hashing import digest
from wfo_dist.locks import locked
from wfo_dist.store import format
from wfo_dist.store.folder import Folder

MOST_BYTES = 8 * 2**30
_LOCKS = 256  # So many that fetches of different objects seldom wait for each other.


def mirrored(uri: str, fetch: Callable[[], memoryview | None]) -> memoryview | None:
    """The content of the object at `uri`, fetched by one process and kept for the others."""
    from wfo_dist.jit.disk_cache import cache_root

    folder, name = Folder(cache_root() / "objects"), digest(uri)
    key = f"copies/{name}"
    if (content := _held(folder, key)) is not None:
        return content
    # A full or read-only disk costs a download per process, not the run.
    with suppress(OSError):
        folder.root.mkdir(mode=0o700, exist_ok=True)
        with locked(folder.root / f"{int(name, 16) % _LOCKS}.lock"):
            if (content := _held(folder, key)) is not None or (content := fetch()) is None:
                return content
            with suppress(StoreError):
                _make_room(folder, name, len(content))
                folder.write(key, format.seal([content]), durable=False)
            return _held(folder, key) or content
    return fetch()


def _held(folder: Folder, key: str) -> memoryview | None:
    with suppress(OSError, StoreError):
        os.utime(folder.root / key)
        if sealed := folder.read(key):
            return format.unseal(sealed, key)
    return None


def _make_room(folder: Folder, name: str, needed: int) -> None:
    """Drop the least recently used copies. Processes that have mapped one keep reading it."""
    # Listing the copies is slow, so only some writes do it: the larger the object, the likelier.
    if int(name[:8], 16) / 16**8 > needed * 256 / MOST_BYTES:
        return
    copies = sorted(folder.entries("copies/") + folder.drafts("copies/"), key=lambda entry: entry.modified)
    held = sum(entry.size for entry in copies)
    limit = min(MOST_BYTES, (held + shutil.disk_usage(folder.root).free) // 2)
    for entry in copies:
        if held + needed <= limit:
            break
        folder.delete([entry.key])
        held -= entry.size
