"""Gives each worker one task at a time, and runs a task again if its worker is lost or slow."""

import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from math import inf
from operator import length_hint
from queue import Empty
from statistics import median
from typing import Any, Self

import cloudpickle

from wfo_dist import activity
from wfo_dist.errors import StrategyError, WfoError
from wfo_dist.execution.executor import Finished, InProcess, Outlook, Task
from wfo_dist.execution.placement import Placement
from wfo_dist.execution.pool import Cluster, Event, Worker, WorkerInfo, WorkerPool
from wfo_dist.execution.rental import UNKNOWN_SHAPE, Rental
from wfo_dist.execution.watchdog import Killed, OverBudget, is_overdue, report_overdue
from wfo_dist.execution.worker import Reply

REVIEW_SECONDS = 0.25
STRAGGLER_SLACK_SECONDS = 5.0
STOPPING_SECONDS = 0.75  # from deciding to stop until the workers' CPUs are free
AUTOSCALER_SLACK_SECONDS = 5.0  # It looks for idle machines only so often.
MOST_COPIES = 2
MOST_CRASHES = 4
MOST_MACHINES_LOST = 20
LONGEST_WAIT_SECONDS = 1800.0
_log = logging.getLogger(__name__)


class _CannotSend(Exception):
    """Its cause kept the job from reaching a worker."""


class ClusterExecutor:
    """The executor for any Cluster."""

    def __init__(self, cluster: Cluster, placement: Placement) -> None:
        self._cluster, self._placement = cluster, placement
        self._outlook = lambda: Outlook(0, inf)
        self._pickled: bytes | None = None
        self._context: Any = None
        self._shared: Any = None
        self._is_in_process = False
        self._final_cpu_seconds: float | None = None

    def __enter__(self) -> Self:
        placement = self._placement
        with ExitStack() as stack:
            if placement.driver_works:
                stack.enter_context(InProcess())
            stack.callback(self._cluster.stop)
            self._cluster.start()
            rental = Rental(placement.shape or UNKNOWN_SHAPE, placement.machines, placement.peak_bytes)
            self._pool = WorkerPool(self._cluster, None if self._cluster.private else rental)
            stack.callback(self._pool.close)
            if self._cluster.private:
                self._pool.resize(self.workers)  # they start while the caller plans
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            self._final_cpu_seconds = self.cpu_seconds
            if not self._cluster.private:
                for worker in reversed(list(self._pool.workers)):
                    self._pool.stop_worker(worker)
            self._pool.workers.clear()

    @property
    def workers(self) -> int:
        if self._is_in_process:
            return 1
        self._pool.check_nodes()
        cpus = max(self._pool.cpus, self._placement.workers if self._placement.machines else 1)
        return min(cpus, self._placement.limit or cpus)

    @property
    def cpu_seconds(self) -> float:
        if self._final_cpu_seconds is not None:
            return self._final_cpu_seconds
        if rental := self._pool.rental:
            return rental.cpu_seconds(time.monotonic())
        return max(self._pool.cpu_seconds, self._cluster.cpu_seconds())

    def follow(self, outlook: Callable[[], Outlook]) -> None:
        self._outlook = outlook

    def reserve_driver(self, until: Future[Any]) -> None:
        for worker in [each for each in self._pool.idle if each.is_driver]:
            del self._pool.idle[worker]
            self._pool.watch(worker, until)

    def run(self, context: Any, tasks: Iterable[Task]) -> Iterator[Finished]:
        tasks = iter(tasks)
        if not self._is_in_process:
            scheduler = _Scheduler(self._pool, self._placement, self._outlook, tasks)
            try:
                yield from scheduler.run(context, self._share)
                return
            except _CannotSend as failure:
                cause = failure.__cause__ or failure
                if self._placement.ray != "auto":
                    raise cause from cause.__cause__
                _log.warning(
                    "This run uses one core, because it cannot be sent to other processes. %s", cause
                )
                self._is_in_process, tasks = True, chain(scheduler.unfinished(), tasks)
            finally:
                scheduler.abandon()
            for worker in list(self._pool.workers):
                self._pool.stop_worker(worker)
        yield from InProcess().run(context, tasks)

    def _share(self, context: Any) -> Any:
        """Stages mostly have the same context, which workers then keep, with all that they have cached in it."""
        is_known = self._pickled is not None and context is self._context
        if not is_known and (pickled := _pickled(context)) != self._pickled:
            self._pickled, self._shared = pickled, self._cluster.share(pickled)
        self._context = context
        return self._shared


def _pickled(value: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except (StrategyError, pickle.PicklingError, TypeError) as error:
        raise _CannotSend from error


@dataclass(eq=False)
class _Assignment:
    task: Task
    workers: list[Worker] = field(default_factory=list)
    losses: list[WorkerInfo] = field(default_factory=list)
    lost_at: float = -inf
    is_reported: bool = False


class _Scheduler:
    def __init__(
        self, pool: WorkerPool, placement: Placement, outlook: Callable[[], Outlook], tasks: Iterator[Task]
    ) -> None:
        self._pool, self._limit, self._outlook = pool, placement.limit, outlook
        self._is_optional = placement.ray == "auto"  # Without workers, the job can still run in the driver.
        self._head_cpus = placement.shape.head_cpus if placement.shape else 0
        self._tasks: Iterator[Task] | None = tasks  # None once it has ended
        self._waiting: dict[_Assignment, None] = {}  # an ordered set
        self._running: dict[Worker, _Assignment] = {}
        self._paces = deque([1.0], maxlen=101)  # recent times taken, over times predicted
        self._had_worker = time.monotonic()
        self._next_notice = 5.0

    def run(self, context: Any, share: Callable[[Any], Any]) -> Iterator[Finished]:
        if not self._pull():
            return
        self._context, self._shared = context, share(context)
        reviewed = -REVIEW_SECONDS
        while True:
            # Answers that are already here come first: a review would take them for stragglers.
            if time.monotonic() - reviewed >= REVIEW_SECONDS * (1 if self._pool.events.empty() else 8):
                self._review()
                reviewed = time.monotonic()
            while self._pool.idle and (self._waiting or self._pull()):
                self._send(next(iter(self._waiting)), self._pool.take_idle())
            if not (self._waiting or self._running or self._pull()):
                return
            try:
                event = self._pool.events.get(timeout=REVIEW_SECONDS)
            except Empty:
                continue
            if finished := self._receive(event):
                yield finished

    def unfinished(self) -> list[Task]:
        return [assigned.task for assigned in dict.fromkeys([*self._running.values(), *self._waiting])]

    def abandon(self) -> None:
        """Stop what still runs, and withdraw the demand for more machines."""
        for worker in self._running:
            self._pool.stop_worker(worker)
        self._pool.resize(0)
        self._pool.update_rental()

    def _pull(self) -> bool:
        if self._tasks is None or (task := next(self._tasks, None)) is None:
            self._tasks = None
            return False
        self._waiting[_Assignment(task)] = None
        return True

    def _send(self, assigned: _Assignment, worker: Worker) -> None:
        if worker.is_driver:
            outcome = worker.handle.send(assigned.task, self._context)
        else:
            shared = None if worker.context is self._shared else self._shared
            outcome = self._pool.cluster.send(worker.handle, _pickled(assigned.task), shared)
        del self._waiting[assigned]
        worker.context, worker.since = self._shared, time.monotonic()
        assigned.workers.append(worker)
        self._running[worker] = assigned
        self._pool.watch(worker, outcome)

    def _receive(self, event: Event) -> Finished | None:
        worker = event.worker
        if worker not in self._pool.workers:
            return None
        if worker.info is None:
            if self._is_optional and (error := event.outcome.exception()):
                raise _CannotSend from error
            self._pool.register(worker, event.outcome)
            return None
        if (error := event.outcome.exception()) is not None and not worker.is_driver:
            self._lose(worker, error)
            return None
        if worker.is_driver and worker not in self._running:  # Its other work is done.
            self._pool.release(worker, 0)
            return None
        assigned = self._running.pop(worker)
        self._paces.append((event.time - worker.since) / max(assigned.task.seconds, 0.1))
        if worker.is_driver:
            self._pool.release(worker, 0)
            finished: Finished = event.outcome.result()
            return finished
        pickled, process_seconds = event.outcome.result()
        self._pool.release(worker, process_seconds)
        self._waiting.pop(assigned, None)
        for rival in assigned.workers:
            if self._running.pop(rival, None):
                self._pool.stop_worker(rival)
        reply: Reply = pickle.loads(pickled)
        if reply.failure:
            worker.context = None
            error = reply.failure.rebuilt(worker.info.host)
            if reply.has_context:
                raise error
            self._waiting[assigned] = None
            raise _CannotSend from error
        return Finished(assigned.task, reply.result, reply.cpu_seconds, reply.peak_bytes)

    def _lose(self, worker: Worker, error: BaseException | None) -> None:
        self._pool.stop_worker(worker)
        if (assigned := self._running.pop(worker, None)) is None or worker.info is None:
            return
        assigned.workers.remove(worker)
        # A worker last heard from before the previous loss may have died with that one, while idle.
        if worker.answered > assigned.lost_at:
            assigned.losses.append(worker.info)
            assigned.lost_at = time.monotonic()
        if len(assigned.losses) >= MOST_CRASHES:
            # A process that dies on a machine that stays up points to the task. A lost machine seldom does.
            machines = {loss.node for loss in assigned.losses}
            up = self._pool.still_up(machines)
            if (
                sum(loss.node in up for loss in assigned.losses) >= MOST_CRASHES
                or len(machines) >= MOST_MACHINES_LOST
            ):
                where = f" It was in {error.where}." if isinstance(error, Killed) and error.where else ""
                raise WfoError(
                    f"{assigned.task.label} lost its worker {len(assigned.losses)} times, last on "
                    f"{worker.info.host}.{where} It runs out of memory or crashes Python: use fewer --workers "
                    "or machines with more memory. Finished work is kept."
                ) from error
        _log.info("The worker on %s was lost; %s will run again.", worker.info.host, assigned.task.label)
        if not assigned.workers:
            self._waiting[assigned] = None

    def _review(self) -> None:
        silent = self._pool.check_nodes()
        for host in {worker.info.host for worker in silent if worker.info}:
            _log.warning("%s has stopped answering. Its tasks will run elsewhere.", host)
        for worker in silent:
            self._lose(worker, None)
        self._pool.update_rental()
        self._stop_at_budget()
        self._report_overdue()
        if self._tasks is None and not self._pool.cluster.private:  # One machine is as slow for any worker.
            self._copy_stragglers()
        self._pool.resize(self._wanted())
        self._report_waiting()

    def _stop_at_budget(self) -> None:
        """Held CPUs cost money even while no task uses them, so tasks' own limits are not enough."""
        rental = self._pool.rental
        needed = (self._head_cpus + (rental.cpus_held if rental else 0)) * STOPPING_SECONDS
        needed += rental.cpus_rented * AUTOSCALER_SLACK_SECONDS if rental else 0
        if needed and self._outlook().budget_left < needed:
            stop = OverBudget("Stopped at the budget.")
            if self._running:
                stop.where = self._describe(min(self._running, key=lambda worker: worker.since))
            raise stop

    def _report_overdue(self) -> None:
        for worker, assigned in self._running.items():
            lasted = time.monotonic() - worker.since
            if not assigned.is_reported and is_overdue(lasted, assigned.task.seconds):
                assigned.is_reported = True
                if not (worker.is_driver and activity.is_watched()):  # Or its own watchdog has said so.
                    report_overdue(self._describe(worker), lasted, assigned.task.seconds)
                return  # Asking a worker can take a second.

    def _describe(self, worker: Worker) -> str:
        return (
            self._pool.cluster.describe(worker.handle) or f"the task for {self._running[worker].task.label}"
        )

    def _copy_stragglers(self) -> None:
        now, pace = time.monotonic(), median(self._paces)
        for worker, assigned in self._running.items():
            allowed = 2 * pace * assigned.task.seconds + STRAGGLER_SLACK_SECONDS
            if now - worker.since > allowed and len(assigned.workers) < MOST_COPIES:
                self._waiting[assigned] = None

    def _wanted(self) -> int:
        pool = self._pool
        to_come = 0 if self._tasks is None else length_hint(self._tasks, 10**6)
        usable = min(len(self._running) + len(self._waiting) + to_come, self._limit or 10**6)
        if not pool.rental:
            return min(pool.cpus, usable)
        pool.rental.order(time.monotonic(), pool.cpus, usable, *self._outlook())
        return min(pool.cpus + pool.rental.coming, usable)

    def _report_waiting(self) -> None:
        if self._running or self._pool.idle:
            self._had_worker, self._next_notice = time.monotonic(), 5.0
        waited = time.monotonic() - self._had_worker
        if waited > LONGEST_WAIT_SECONDS:
            raise WfoError(
                f"No Ray worker has been free for {waited / 60:.0f} minutes. "
                "See `ray status` on the head, then run the same command again."
            )
        if waited > self._next_notice and not self._pool.cluster.private:
            self._next_notice += 60
            state = (
                f"its {self._pool.cpus} CPUs are busy or starting"
                if self._pool.cpus
                else "it has no CPUs yet"
            )
            _log.warning("Waiting for a worker from the Ray cluster: %s.", state)
