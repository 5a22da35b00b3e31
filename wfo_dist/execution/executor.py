"""What an executor promises, the one that runs tasks in this process, and what `--ray` may say."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from wfo_dist.errors import InputError, WfoError
from wfo_dist.machine import keep_freed_memory, one_thread


class Task(Protocol):
    @property
    def seconds(self) -> float:
        """The predicted time. It decides when a slow task is reported, or tried on a second worker."""

    @property
    def label(self) -> str:
        """Names the task in messages."""

    def run(self, context: Any) -> Any:
        """May be cut short, repeated or run twice at once, so it is idempotent. The result is small."""


@dataclass
class Finished:
    task: Any
    result: Any
    cpu_seconds: float  # without compiling, which says nothing of how slow later tasks will be
    peak_bytes: int  # of the process that ran the task, over its life so far


class Outlook(NamedTuple):
    """In CPU-seconds, over all the stages to come."""

    work_left: float
    budget_left: float


class Executor(Protocol):
    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    @property
    def workers(self) -> int:
        """How many tasks can run at once now. At least 1, even on a cluster that has yet to grow."""

    @property
    def cpu_seconds(self) -> float:
        """Used so far outside this process, start-up included. On a cluster, the time that CPUs were held."""

    def follow(self, outlook: Callable[[], Outlook]) -> None:
        """A cluster grows by the work left, and stops when holding it has used up the budget."""

    def reserve_driver(self, until: Future[Any]) -> None:
        """The driver has other work until then. Tasks beside it would only share its GIL."""

    def run(self, context: Any, tasks: Iterable[Task]) -> Iterator[Finished]:
        """Yield each task exactly once, as it finishes.

        After the first, a task is taken from `tasks` only when a worker is free for it, and only once
        that worker's last result has been yielded. An exception in a task is raised here as itself and
        is not retried. Calls follow one another; they do not overlap. A context never changes.
        """


class InProcess:
    workers = 1
    cpu_seconds = 0.0

    def __enter__(self) -> Self:
        keep_freed_memory(True)
        return self

    def __exit__(self, *exception: object) -> None:
        keep_freed_memory(False)

    def follow(self, outlook: Callable[[], Outlook]) -> None:
        return None

    def reserve_driver(self, until: Future[Any]) -> None:
        return None

    def run(self, context: Any, tasks: Iterable[Task]) -> Iterator[Finished]:
        for task in tasks:
            with one_thread():
                finished = measured(task, context)
            yield finished


def measured(task: Task, context: Any) -> Finished:
    from wfo_dist.jit.disk_cache import compiling

    started = time.process_time() - compiling.seconds
    try:
        result = task.run(context)
    except MemoryError as error:
        raise WfoError(
            f"{task.label} ran out of memory. Use fewer --workers, or machines with more memory."
        ) from error
    return Finished(task, result, time.process_time() - compiling.seconds - started, peak_bytes())


def peak_bytes() -> int:
    if sys.platform != "win32":
        with suppress(ImportError):
            import resource

            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
                1 if sys.platform == "darwin" else 1024
            )
    import psutil

    memory = psutil.Process().memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))


def check_placement(ray: str, workers: int | None) -> None:
    """Refuse a slip before anything is planned or counted."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}. Give 1 or more.")
    if ray not in ("auto", "off", "local"):
        endpoint(ray)


def endpoint(address: str) -> tuple[str, int]:
    host, _, port = str(address).rpartition(":")
    if "/" in host or not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(
            f"{address!r} is not where Ray can be found. Give --ray as auto, off, local or the head's HOST:PORT "
            "(usually port 6379), and $RAY_ADDRESS as that or auto. Run the command on one of the cluster's machines."
        )
    return host.strip("[]"), int(port)


@contextmanager
def importing_ray() -> Iterator[None]:
    try:
        with temporary_environment():  # Importing Ray sets variables.
            yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"Ray cannot be imported ({error}). Install it, or use --ray auto, which needs none."
        ) from None


@contextmanager
def temporary_environment(**variables: str) -> Iterator[None]:
    """Undo every change made meanwhile to the variables, and to the hook that Ray puts on exceptions."""
    before, hook = dict(os.environ), sys.excepthook
    os.environ.update(variables)
    try:
        yield
    finally:
        sys.excepthook = hook
        # Not cleared and refilled, since Ray's threads read it.
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())
