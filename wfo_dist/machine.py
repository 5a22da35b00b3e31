"""What this machine offers, within the limits that a container or a batch system has set."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8  # Options of mallopt


class Memory(NamedTuple):
    total: int
    available: int


def local_cores() -> int:
    """The CPUs that this process may run on, or fewer if a quota allows it only the time of fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(
                OSError, ValueError
            ):  # Without a quota, version 2 says "max" and version 1 says -1.
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                cores = min(cores, max(round(quota / period), 1)) if quota > 0 else cores
    return cores


def memory() -> Memory:
    import psutil

    whole = psutil.virtual_memory()
    total, available = whole.total, whole.available
    for folder in _cgroups("memory"):
        for name, held in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with suppress(OSError, ValueError, KeyError):
                if (limit := int((folder / name).read_text())) < whole.total:
                    # Cached files are left out, since the kernel drops them before it kills anything.
                    usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    total, available = min(total, limit), min(available, limit - int(usage[held]))
    return Memory(total, available)


def keep_freed_memory(keep: bool) -> None:
    """While tasks run, glibc should not hand freed arrays back to the system.

    Otherwise each instrument's indicators are faulted in afresh, which is a third of a sweep on minute bars.
    Afterwards it has the thresholds that it reaches by itself in any program with large arrays.
    """
    _mallopt(_MMAP_THRESHOLD, 32 << 20)
    _mallopt(_TRIM_THRESHOLD, 1 << 30 if keep else 64 << 20)
    _mallopt(_TOP_PAD, 64 << 20 if keep else 128 << 10)  # This is what keeps a thread's own heaps.


def share_one_heap() -> None:
    """Lets each thread reuse what another has freed. It cannot be undone, so it is only for our own processes."""
    _mallopt(_ARENA_MAX, 1)


def _mallopt(option: int, value: int) -> None:
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(option, value)


def one_thread() -> AbstractContextManager[Any]:
    """Holds BLAS and OpenMP to one thread, as on a worker: their number changes the last bits of a sum."""
    return _thread_pools(len(sys.modules)).limit(limits=1)


@lru_cache(1)
def _thread_pools(modules: int) -> Any:
    """Finding the libraries takes milliseconds, so it is done again only when an import may have loaded more."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's control group and of those above it, whose limits all apply."""

    def folders() -> Iterator[Path]:
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                yield from (_CGROUPS / controllers / each for each in (own, *own.parents))

    try:
        return [folder for folder in folders() if folder.is_dir()]
    except OSError:  # Only Linux has them.
        return []


@contextmanager
def without_collection() -> Iterator[None]:
    """For work that makes many objects and no garbage, which the collector would search again and again."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
