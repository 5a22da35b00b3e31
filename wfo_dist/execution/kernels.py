"""Compiled kernels, sent from the driver's cache to workers with the same CPU, so that they need not compile.

They are machine code, so they travel only as tasks do, and never through the store.
"""

import os
from contextlib import suppress
from typing import Any

import numba
from llvmlite import binding

from wfo_dist.jit.disk_cache import cache_roots, write_cached
from wfo_dist.jit.sources import kernel_folders


def target() -> tuple[Any, ...]:
    """What numba compiles for on this machine."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    return binding.get_process_triple(), name or binding.get_host_cpu_name(), features


def compiled() -> dict[str, bytes]:
    """This engine's kernels in this machine's cache, by their paths within it."""
    files: dict[str, bytes] = {}
    for folder in kernel_folders():
        for root in cache_roots():
            with suppress(OSError):
                files |= {
                    f"{folder}/{path.name}": path.read_bytes() for path in (root / folder).glob("*.nbc")
                }
    return files


def lacks_any(names: list[str], compiled_for: tuple[Any, ...]) -> bool:
    return compiled_for == target() and not all(map(_is_cached, names))


def install(files: dict[str, bytes]) -> None:
    for name, content in files.items():
        if not _is_cached(name):
            write_cached(name, content)


def _is_cached(name: str) -> bool:
    return any(os.access(root / name, os.R_OK) for root in cache_roots())
