"""The one loop that all work goes through: look in the store, batch, run, store.

A plan adds up the same stages that a run executes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from wfo_dist.errors import StoreError
from wfo_dist.execution.runner import BudgetedRunner, batched, task_seconds
from wfo_dist.store import Store


class WorkLost(StoreError):
    """Stored work that a run was counting on is gone or damaged. Planning again will redo it."""

    @classmethod
    def at(cls, store: Store, key: str) -> "WorkLost":
        store.delete([key])
        return cls(f"{store.uri}/{key} keeps being lost or damaged. Check the disk or the server.")


class Capacity(Protocol):
    """What decides the size of tasks: a runner, or the workers that a plan expects."""

    @property
    def workers(self) -> int: ...

    def task_seconds(self, total: float) -> float: ...


@dataclass(frozen=True)
class ExpectedWorkers:
    workers: int

    def task_seconds(self, total: float) -> float:
        return task_seconds(total, self.workers)


@dataclass(frozen=True, eq=False)
class Batch:
    """Some units of a stage, as one task. With `keys`, each result is stored as soon as it is known."""

    function: Callable[[Any, list[Any]], list[Any]]
    units: list[Any]
    keys: Sequence[str]
    seconds: float
    label: str
    backtests: int

    def run(self, job: Any) -> list[Any]:
        if not self.keys:
            return self.function(job, self.units)
        results = []
        for unit, key in zip(self.units, self.keys, strict=True):
            results += self.function(job, [unit])
            job.store.put_json(key, results[-1])
        return results


@dataclass(frozen=True, eq=False)
class Stage:
    """Units of work that do not depend on each other.

    A worker calls `function(job, units)` on a batch of them, and gets a list of small results.
    """

    name: str
    function: Callable[[Any, list[Any]], list[Any]]
    units: Sequence[Any]
    unit_seconds: Sequence[float]  # Predicted CPU time
    label: Callable[[Any], str]  # Names a unit in messages
    backtests: Callable[[Any], int] = lambda _: 0  # In a unit, for the rate that progress shows
    task_seconds: float | None = None  # How long a batch should be, if not as the runner says
    # How short the last batches may get for several workers, if not a quarter of that
    last_task_seconds: float | None = None
    keys: Sequence[str] = ()  # Where each unit's result is kept, if results are
    stored: Sequence[Any] = ()  # What the store had under each key, or None

    def cached(self, store: Store, keys: Sequence[str]) -> "Stage":
        """Keep each unit's result under its key as JSON, and leave out those that the store already has."""
        return replace(self, keys=keys, stored=list(store.each(store.get_json, keys)))

    @property
    def missing(self) -> list[int]:
        return [row for row in range(len(self.units)) if not self.stored or self.stored[row] is None]

    @property
    def seconds(self) -> float:
        return sum(self.unit_seconds[row] for row in self.missing)

    def batches(self, capacity: Capacity) -> Iterator[tuple[list[int], float]]:
        """The rows of each task's units, and its time."""
        rows = self.missing
        longest = capacity.task_seconds(self.seconds) if self.task_seconds is None else self.task_seconds
        shortest = self.last_task_seconds or longest / 4
        # A stage of a task or two is too short to be worth cutting finer.
        workers = capacity.workers if self.seconds > 8 * shortest else 1
        return batched(rows, [self.unit_seconds[row] for row in rows], longest, shortest, workers)

    def run(
        self, runner: BudgetedRunner, job: Any, given: Callable[[Any], Any] = lambda unit: unit
    ) -> list[Any]:
        """All the results, in order. `given` adds to a unit what earlier stages found, which a plan cannot know."""
        tasks = []
        for rows, seconds in self.batches(runner):
            units, keys = [self.units[row] for row in rows], [self.keys[row] for row in rows if self.keys]
            label = self.label(units[0]) + (f" and {len(units) - 1:,} more" if len(units) > 1 else "")
            backtests = sum(map(self.backtests, units))
            tasks.append(Batch(self.function, [*map(given, units)], keys, seconds, label, backtests))
        fresh = (result for results in runner.run(self.name, job, tasks) for result in results)
        if not self.stored:
            return list(fresh)
        return [next(fresh) if old is None else old for old in self.stored]
