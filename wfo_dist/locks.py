"""Keeps two processes from doing the same thing at once, where the file system allows it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """A thread may hold it twice. Where it cannot be had, as on Lustre without `flock`, the work goes ahead."""
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError):
            # The fallback takes the file's existence for the lock, so it waits for ever on one that was copied there.
            lock = FileLock(path, is_singleton=True, fallback_to_soft=False)
            stack.enter_context(lock.acquire(poll_interval=0.002))  # Most holders need a few milliseconds.
        yield
