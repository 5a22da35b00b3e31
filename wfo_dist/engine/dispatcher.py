"""Hands tasks to the executor, within the budget, and says how far they have got."""

import resource
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from wfo_dist.engine.executors import Executor, Task
from wfo_dist.errors import BudgetError, InputError

_LONGEST_TASK_SECONDS = 30.0


@dataclass(frozen=True)
class Progress:
    """`done` and `total` are predicted CPU-seconds, so their ratio is the share of the stage's work."""

    stage: str
    done: float
    total: float
    backtests: int  # Finished in this stage


Listener = Callable[[Progress], None]


@dataclass(frozen=True)
class Budget:
    """`price` is per CPU-hour."""

    amount: float | None = None
    price: float | None = None

    def __post_init__(self) -> None:
        if self.amount is not None and not self.price:
            raise InputError("--budget needs --price: what a CPU-hour costs, in the same money.")
        for name, value in (("budget", self.amount), ("price", self.price)):
            if value is not None and not 0 <= value < float("inf"):
                raise InputError(f"--{name} is {value}. Give an amount of 0 or more.")

    @property
    def seconds(self) -> float:
        return float("inf") if self.amount is None or not self.price else self.amount / self.price * 3600

    def money(self, cpu_seconds: float) -> float | None:
        return None if self.price is None else cpu_seconds / 3600 * self.price


class Meter:
    """What a run has used so far, over all its attempts, variations and executors."""

    owns_process = False  # The command sets it, since its start-up is paid for too.

    def __init__(self, budget: Budget, listener: Listener | None) -> None:
        self.budget, self.listener = budget, listener
        self.units_computed = self.tasks = self.worker_peak_bytes = 0
        self.worker_seconds = 0.0
        self._cpu_start = 0.0 if self.owns_process else time.process_time()
        self._wall_start = time.monotonic()

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() - self._cpu_start + self.worker_seconds

    def usage(self) -> dict[str, Any]:
        return {
            "tasks": self.tasks,
            "cpu_seconds": self.cpu_seconds,
            "wall_seconds": time.monotonic() - self._wall_start,
            "money": self.budget.money(self.cpu_seconds),
            "driver_peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "worker_peak_bytes": self.worker_peak_bytes,
        }


def task_seconds(total: float, workers: int, budget: float = float("inf")) -> float:
    """How long a task should be: long beside the cost of sending it, short beside the job and its budget."""
    wanted = min(max(total / max(256, 16 * workers), 1.0), _LONGEST_TASK_SECONDS, budget / (20 * workers))
    return min(wanted, total / (2 * workers)) if workers > 1 else wanted


def batched(
    items: Sequence[Any], seconds: Sequence[float], longest: float
) -> Iterator[tuple[list[Any], float]]:
    """Consecutive items, fused until they take `longest`, each batch with its time."""
    batch, total = [], 0.0
    for item, own in zip(items, seconds, strict=True):
        batch.append(item)
        total += own
        if total >= longest:
            yield batch, total
            batch, total = [], 0.0
    if batch:
        yield batch, total


class _Offers(Iterator[Task]):
    """Tasks, for as long as each can be afforded. The number left bounds what the autoscaler is asked for."""

    def __init__(self, tasks: Sequence[Task], afford: Callable[[Task], bool]) -> None:
        self._left, self._afford = deque(tasks), afford

    def __next__(self) -> Task:
        if self._left and self._afford(self._left[0]):
            return self._left.popleft()
        self._left.clear()
        raise StopIteration

    def __length_hint__(self) -> int:
        return len(self._left)


class Dispatcher:
    """A task may have `backtests`, for the progress rate. `planned` is the predicted time of all the stages."""

    def __init__(self, executor: Executor, meter: Meter, planned: float) -> None:
        self.executor, self.meter, self.planned = executor, meter, planned
        self._worker_seconds_before = meter.worker_seconds
        self._predicted = self._actual = 0.0

    @property
    def workers(self) -> int:
        return self.executor.workers

    def task_seconds(self, total: float) -> float:
        return task_seconds(total, self.workers, self.meter.budget.seconds)

    def run(self, stage: str, context: Any, tasks: Sequence[Task]) -> list[Any]:
        """Every task's result, in the tasks' order, or an error: never some of them."""
        total, done, backtests = sum(task.seconds for task in tasks), 0.0, 0
        results: dict[int, Any] = {}
        running: dict[int, float] = {}
        afford = partial(self._afford, running)
        self._report(Progress(stage, 0.0, total, 0))
        for finished in self.executor.run(context, _Offers(tasks, afford)) if tasks else ():
            results[id(finished.task)] = finished.result
            self._predicted += running.pop(id(finished.task))
            self._actual += finished.cpu_seconds
            self.meter.tasks += 1
            self.meter.worker_peak_bytes = max(self.meter.worker_peak_bytes, finished.peak_bytes)
            self.meter.worker_seconds = self._worker_seconds_before + self.executor.cpu_seconds
            done, backtests = done + finished.task.seconds, backtests + getattr(finished.task, "backtests", 0)
            self._report(Progress(stage, done, total, backtests))
        if len(results) < len(tasks):
            raise self._over_budget(max(self.planned - self._predicted, total - done))
        return [results[id(task)] for task in tasks]

    @property
    def _slowdown(self) -> float:
        return max(self._actual / self._predicted, 1.0) if self._predicted else 1.0

    def _afford(self, running: dict[int, float], task: Task) -> bool:
        # Twice the forecast, since a task cannot be stopped half-way without losing its work.
        committed = 2 * self._slowdown * (sum(running.values()) + task.seconds)
        if self.meter.cpu_seconds + committed > self.meter.budget.seconds:
            return False
        running[id(task)] = task.seconds
        return True

    def _over_budget(self, left: float) -> BudgetError:
        budget, meter = self.meter.budget, self.meter
        starting = meter.cpu_seconds - self._actual
        return BudgetError(
            f"Stopped at the budget of {budget.amount:.4g}, having spent {budget.money(meter.cpu_seconds):.4g}. "
            f"Finished work is kept. About {budget.money(starting + 1.2 * left * self._slowdown):.4g} more is "
            "needed to finish: run the same command with that --budget."
        )

    def _report(self, progress: Progress) -> None:
        if self.meter.listener and progress.total:
            self.meter.listener(progress)
