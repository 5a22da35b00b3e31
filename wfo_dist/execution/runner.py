"""Hands tasks to the executor, within the budget, and says how far they have got."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from wfo_dist import activity
from wfo_dist.errors import BudgetError, InputError, in_decimals
from wfo_dist.execution.executor import Executor, Finished, Outlook, Task, peak_bytes
from wfo_dist.execution.limits import LimitedTask, OutOfTime
from wfo_dist.execution.watchdog import BUDGET_GRACE_SECONDS, OverBudget

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SHORTEST_TASK_SECONDS, _SHORTEST_SHARED_TASK_SECONDS = 1.0, 0.1
_LONGEST_TASK_SECONDS = 30.0
_SETTLING_SECONDS = 2.0  # A short first task pays for loading, which says nothing of the pace of the rest.
_SHARE_OF_A_STOPPED_TASK = 0.1  # Unknown, so taken low: an unused budget costs nothing.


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


def duration(option: str, given: float | str | None) -> float | None:
    """Seconds, from a number of them or from text like "90s", "10m" or "2h"."""
    if given is None:
        return None
    written = re.fullmatch(r"(\d*\.?\d+) ?([a-z]*)", str(given).strip().lower())
    if not written or written[2] not in _UNIT_SECONDS or not float(written[1]):
        raise InputError(f"--{option} is {given}. Give a length of time, like 90 (seconds), 10m or 2h.")
    return float(written[1]) * _UNIT_SECONDS[written[2]]


class Meter:
    """What a run may use, and what it has used so far over all its attempts, variations and executors."""

    owns_process = False  # The command sets it, since its start-up is paid for too.

    def __init__(
        self,
        budget: Budget,
        listener: Listener | None,
        task_timeout: float | str | None = None,
        deadline: float | str | None = None,
    ) -> None:
        self.budget, self.listener = budget, listener
        self.task_timeout, self.deadline = (
            duration("task-timeout", task_timeout),
            duration("deadline", deadline),
        )
        self.units_computed = self.tasks = self.worker_peak_bytes = 0
        self.worker_seconds = 0.0
        self.head_cpus = 0  # On a cluster, they are paid for by the clock.
        self.workers_are_on_head = False
        self._cpu_start = 0.0 if self.owns_process else time.process_time()
        self._wall_start = time.monotonic()
        self._start_up = time.process_time() - self._cpu_start
        # Planning calls users' code too, outside any task.
        until = self._cpu_start + budget.seconds - 2 * BUDGET_GRACE_SECONDS
        activity.set_limits(activity.Limits(timeout=self.task_timeout, cpu_until=until))

    @property
    def cpu_seconds(self) -> float:
        own, head = self.own_seconds, self.head_cpus * self.wall_seconds
        if self.workers_are_on_head:
            return max(own + self.worker_seconds, head)
        return max(own, head) + self.worker_seconds

    @property
    def wall_seconds(self) -> float:
        return self._start_up + time.monotonic() - self._wall_start

    @property
    def own_seconds(self) -> float:
        """The driver's CPU time."""
        return time.process_time() - self._cpu_start

    def usage(self) -> dict[str, Any]:
        return {
            "tasks": self.tasks,
            "cpu_seconds": self.cpu_seconds,
            "wall_seconds": time.monotonic() - self._wall_start,
            "money": self.budget.money(self.cpu_seconds),
            "driver_peak_bytes": peak_bytes(),
            "worker_peak_bytes": self.worker_peak_bytes,
        }


def task_seconds(total: float, workers: int, budget: float = float("inf")) -> float:
    """How long a task should be: long beside the cost of sending it, short beside the job and its budget."""
    wanted = max(total / max(256, 16 * workers), _SHORTEST_TASK_SECONDS)
    if workers > 1:  # At the end of a stage, the other workers wait for half a task.
        wanted = min(
            wanted, max(total / (16 * workers), _SHORTEST_SHARED_TASK_SECONDS), total / (2 * workers)
        )
    return min(wanted, _LONGEST_TASK_SECONDS, budget / (20 * workers))


def batched(
    items: Sequence[Any], seconds: Sequence[float], longest: float, shortest: float, workers: int
) -> Iterator[tuple[list[Any], float]]:
    """Consecutive items, fused until they take `longest`, each batch with its time.

    For several workers the last batches shrink toward `shortest`, so that all finish at nearly the same time.
    """
    batch, total, left = [], 0.0, sum(seconds) if workers > 1 else inf
    for item, own in zip(items, seconds, strict=True):
        batch.append(item)
        total += own
        if total >= min(longest, max(left / (2 * workers), shortest)):
            yield batch, total
            batch, total, left = [], 0.0, left - total
    if batch:
        yield batch, total


class _AffordableTasks(Iterator[Task]):
    """Tasks, for as long as each can be afforded. The number left bounds what the autoscaler is asked for."""

    def __init__(self, tasks: Sequence[Task], allow: Callable[[Task, int], LimitedTask | None]) -> None:
        self._left, self._allow = deque(tasks), allow

    def __next__(self) -> Task:
        if self._left and (allowed := self._allow(self._left[0], len(self._left))):
            self._left.popleft()
            return allowed
        self._left.clear()
        raise StopIteration

    def __length_hint__(self) -> int:
        return len(self._left)


class BudgetedRunner:
    """A task may have `backtests`, for the progress rate. `planned` is the predicted time of all the stages."""

    def __init__(self, executor: Executor, meter: Meter, planned: float) -> None:
        self.executor, self.meter, self.planned = executor, meter, planned
        self._worker_seconds_before = meter.worker_seconds
        self._predicted = self._actual = 0.0  # Of finished tasks
        self._in_tasks = 0.0
        # By task: the forecasts of those under way, and the time after which others were stopped.
        self._running: dict[int, float] = {}
        self._stopped: dict[int, float] = {}
        self._stopped_in = ""
        executor.follow(self._outlook)

    @property
    def workers(self) -> int:
        return self.executor.workers

    def task_seconds(self, total: float) -> float:
        # Machines may yet join a cluster, and a task cannot be split once it is under way.
        workers = (
            max(self.workers, 4)
            if self.meter.head_cpus and not self.meter.workers_are_on_head
            else self.workers
        )
        return min(
            task_seconds(total, workers, self.meter.budget.seconds), (self.meter.task_timeout or inf) / 5
        )

    def run(self, stage: str, context: Any, tasks: Sequence[Task]) -> list[Any]:
        """Every task's result, in the tasks' order, or an error: never some of them."""
        total, done, backtests = sum(task.seconds for task in tasks), 0.0, 0
        results: dict[int, Any] = {}
        self._report(Progress(stage, 0.0, total, 0))
        while left := [task for task in tasks if id(task) not in results]:
            handed_out = self.meter.tasks
            try:
                for finished in self.executor.run(context, _AffordableTasks(left, self._allow)):
                    task = finished.task.task
                    if self._account_for(task, finished):
                        results[id(task)] = finished.result
                        done, backtests = done + task.seconds, backtests + getattr(task, "backtests", 0)
                        self._report(Progress(stage, done, total, backtests))
            except OverBudget as stop:
                error = self._over_budget([task for task in left if id(task) not in results])
                raise BudgetError(f"{error} It was in {stop.where}." if stop.where else str(error)) from None
            if self.meter.tasks == handed_out:
                raise self._over_budget(left)
        return [results[id(task)] for task in tasks]

    def _account_for(self, task: Task, finished: Finished) -> bool:
        """Whether it ran to its end."""
        meter = self.meter
        meter.tasks += 1
        meter.worker_peak_bytes = max(meter.worker_peak_bytes, finished.peak_bytes)
        self._count_workers()
        del self._running[id(task)]
        if isinstance(finished.result, OutOfTime):
            self._stopped[id(task)], self._stopped_in = finished.task.cpu_seconds, finished.result.where
            self._in_tasks += finished.task.cpu_seconds
            return False
        self._stopped.pop(id(task), None)
        self._in_tasks += finished.cpu_seconds
        self._predicted += task.seconds
        self._actual += finished.cpu_seconds
        return True

    def _count_workers(self) -> None:
        self.meter.worker_seconds = self._worker_seconds_before + self.executor.cpu_seconds

    def _outlook(self) -> Outlook:
        self._count_workers()
        work_left = max(self.planned - self._predicted, 0) * self._slowdown
        return Outlook(work_left, self.meter.budget.seconds - self.meter.cpu_seconds)

    @property
    def _slowdown(self) -> float:
        return max((self._actual + _SETTLING_SECONDS) / (self._predicted + _SETTLING_SECONDS), 1.0)

    def _forecast(self, task: Task) -> float:
        return max(self._slowdown * task.seconds, 2 * self._stopped.get(id(task), 0))

    def _allow(self, task: Task, left: int) -> LimitedTask | None:
        """Its forecast and a share of what is spare. Others under way count twice, since stopping one wastes it."""
        forecast = self._forecast(task)
        committed = self.meter.cpu_seconds + 2 * sum(self._running.values()) + forecast
        if (spare := self.meter.budget.seconds - committed) < 0:
            return None
        self._running[id(task)] = forecast
        share = spare / min(self.workers, left - 1 + len(self._running))
        # A task in compiled code runs on past its limit until its watchdog ends it.
        return LimitedTask(
            task, forecast + max(share - 2 * BUDGET_GRACE_SECONDS, share / 2), self.meter.task_timeout
        )

    def _over_budget(self, left: Sequence[Task]) -> BudgetError:
        budget, meter = self.meter.budget, self.meter
        stopped = [task for task in left if id(task) in self._stopped]
        slowdown = self._slowdown
        if stopped:
            lasted = sum(self._stopped[id(task)] for task in stopped) / _SHARE_OF_A_STOPPED_TASK
            slowdown = max(slowdown, lasted / max(sum(task.seconds for task in stopped), 1e-3))
        in_stage = sum(task.seconds for task in left)
        later = max(self.planned - self._predicted - in_stage, 0)
        starting = meter.cpu_seconds - self._in_tasks
        needed = starting + 1.5 * (in_stage * slowdown + later * self._slowdown)
        rough = f" It is a rough figure: {self._stopped_in} far outran its forecast, and was stopped." * bool(
            stopped
        )
        amounts = budget.amount, budget.money(meter.cpu_seconds), budget.money(needed)
        limit, spent, more = (in_decimals(amount or 0) for amount in amounts)
        return BudgetError(
            f"Stopped at the budget of {limit}, having spent {spent}. "
            f"Finished work is kept. About {more} more is needed to finish: run the same "
            f"command with that --budget.{rough}"
        )

    def _report(self, progress: Progress) -> None:
        if self.meter.listener and progress.total:
            self.meter.listener(progress)
