"""What the engine and an executor promise each other."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self


class Task(Protocol):
    @property
    def seconds(self) -> float:
        """The predicted time. It decides only when a slow task is tried on a second worker."""

    @property
    def label(self) -> str:
        """Names the task in messages."""

    def run(self, context: Any) -> Any:
        """May be cut short, repeated or run twice at once, so it is idempotent. The result is small."""


@dataclass
class Finished:
    task: Any
    result: Any
    cpu_seconds: float
    peak_bytes: int  # of the process that ran the task, over its life so far


class Executor(Protocol):
    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    @property
    def workers(self) -> int:
        """How many tasks can run at once now. At least 1, even on a cluster that has yet to grow."""

    @property
    def cpu_seconds(self) -> float:
        """CPU time used so far outside this process, start-up included."""

    def run(self, context: Any, tasks: Iterable[Task]) -> Iterator[Finished]:
        """Yield each task exactly once, as it finishes.

        After the first, a task is taken from `tasks` only when a worker is free for it, and only once
        that worker's last result has been yielded. An exception in a task is raised here as itself and
        is not retried. Calls follow one another; they do not overlap.
        """
