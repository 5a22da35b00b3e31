"""A call that the driver makes in a second thread, so that a core is not idle meanwhile."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from wfo_dist.execution.executor import Executor

Answer = TypeVar("Answer")


@contextmanager
def in_background(
    call: Callable[[], Answer], allowed: bool = True, executor: Executor | None = None
) -> Iterator[Callable[[], Answer]]:
    """Gives what to call, once, for the answer. Without a thread, that is when the call is made.

    Meanwhile the `executor` gives its tasks to other processes, if it has any.

    No watchdog can tell the threads apart, so the call must not run users' code.
    """
    with ThreadPoolExecutor(1) as thread:
        with suppress(RuntimeError):  # No pool takes work once the program's main thread has ended.
            if allowed:
                call = (answer := thread.submit(call)).result
                if executor:
                    executor.reserve_driver(answer)
        yield call
