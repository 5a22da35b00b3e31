"""Tasks to workers, one each at a time, whatever dies or dawdles."""

import logging
import pickle
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import inf
from operator import length_hint
from queue import Empty
from statistics import median
from typing import Any, Self

import cloudpickle

from wfo_dist.engine.executors.base import Finished, Task
from wfo_dist.engine.executors.crew import Cluster, Crew, Event, Greeting, Worker
from wfo_dist.engine.executors.worker import Reply
from wfo_dist.errors import WfoError

REVIEW_SECONDS = 0.25
GROW_AFTER_SECONDS = 5.0  # a shorter stage would be over before any machine had started
LEAST_GROWTH = 32
STRAGGLER_SLACK_SECONDS = 5.0
MOST_COPIES = 2
MOST_CRASHES = 4
MOST_MACHINES_LOST = 20
LONGEST_WAIT_SECONDS = 1800.0
_log = logging.getLogger(__name__)


class Pool:
    """The executor for any Cluster. `limit` is the most workers to use, and how many to ask for."""

    def __init__(self, cluster: Cluster, limit: int | None) -> None:
        self._cluster = cluster
        self._limit = limit

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self._cluster.stop)
            self._cluster.start()
            self._crew = Crew(self._cluster)
            stack.callback(self._crew.close)
            if self._cluster.private:
                self._crew.resize(self.workers)  # they start while the caller plans
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            self._crew.cpu_seconds = self.cpu_seconds
            if not self._cluster.private:
                for worker in reversed(list(self._crew.members)):
                    self._crew.dismiss(worker)
            self._crew.members.clear()

    @property
    def workers(self) -> int:
        self._crew.survey()
        cpus = self._crew.cpus or self._limit or 1
        return min(cpus, self._limit or cpus)

    @property
    def cpu_seconds(self) -> float:
        return max(self._crew.cpu_seconds, self._cluster.cpu_seconds())

    def run(self, context: Any, tasks: Iterable[Task]) -> Iterator[Finished]:
        stage = _Stage(self._crew, self._limit, iter(tasks))
        try:
            yield from stage.run(context)
        finally:
            stage.abandon()


@dataclass(eq=False)
class _Job:
    task: Task
    workers: list[Worker] = field(default_factory=list)
    losses: list[Greeting] = field(default_factory=list)
    lost_at: float = -inf


class _Stage:
    def __init__(self, crew: Crew, limit: int | None, tasks: Iterator[Task]) -> None:
        self._crew = crew
        self._limit = limit
        self._tasks: Iterator[Task] | None = tasks  # None once it has ended
        self._waiting: dict[_Job, None] = {}  # an ordered set
        self._running: dict[Worker, _Job] = {}
        self._paces = deque([1.0], maxlen=101)  # recent times taken, over times predicted
        self._started = self._staffed = time.monotonic()
        self._next_notice = 5.0

    def run(self, context: Any) -> Iterator[Finished]:
        if not self._pull():
            return
        self._context = self._crew.cluster.share(cloudpickle.dumps(context))
        reviewed = -REVIEW_SECONDS
        while True:
            # Answers that are already here come first: a review would take them for stragglers.
            if time.monotonic() - reviewed >= REVIEW_SECONDS * (1 if self._crew.events.empty() else 8):
                self._review()
                reviewed = time.monotonic()
            while self._crew.idle and (self._waiting or self._pull()):
                self._send(next(iter(self._waiting)), self._crew.idle.popitem()[0])
            if not (self._waiting or self._running or self._pull()):
                return
            try:
                event = self._crew.events.get(timeout=REVIEW_SECONDS)
            except Empty:
                continue
            if finished := self._receive(event):
                yield finished

    def abandon(self) -> None:
        """Stop what still runs, and withdraw the demand for more machines."""
        for worker in self._running:
            self._crew.dismiss(worker)
        self._crew.resize(0)

    def _pull(self) -> bool:
        if self._tasks is None or (task := next(self._tasks, None)) is None:
            self._tasks = None
            return False
        self._waiting[_Job(task)] = None
        return True

    def _send(self, job: _Job, worker: Worker) -> None:
        del self._waiting[job]
        context = None if worker.context is self._context else self._context
        worker.context, worker.since = self._context, time.monotonic()
        job.workers.append(worker)
        self._running[worker] = job
        self._crew.watch(worker, self._crew.cluster.send(worker.handle, cloudpickle.dumps(job.task), context))

    def _receive(self, event: Event) -> Finished | None:
        worker = event.worker
        if worker not in self._crew.members:
            return None
        if worker.greeting is None:
            self._crew.welcome(worker, event.outcome)
            return None
        if (error := event.outcome.exception()) is not None:
            self._lose(worker, error)
            return None
        job = self._running.pop(worker)
        self._paces.append((event.time - worker.since) / max(job.task.seconds, 0.1))
        pickled, process_seconds = event.outcome.result()
        self._crew.release(worker, process_seconds)
        self._waiting.pop(job, None)
        for rival in job.workers:
            if self._running.pop(rival, None):
                self._crew.dismiss(rival)
        reply: Reply = pickle.loads(pickled)
        if reply.failure:
            worker.context = None
            raise reply.failure.rebuilt(worker.greeting.host)
        return Finished(job.task, reply.result, reply.cpu_seconds, reply.peak_bytes)

    def _lose(self, worker: Worker, error: BaseException | None) -> None:
        self._crew.dismiss(worker)
        if (job := self._running.pop(worker, None)) is None or worker.greeting is None:
            return
        job.workers.remove(worker)
        # A worker last heard from before the previous loss may have died with that one, while idle.
        if worker.answered > job.lost_at:
            job.losses.append(worker.greeting)
            job.lost_at = time.monotonic()
        if len(job.losses) >= MOST_CRASHES:
            # A process that dies on a machine that stays up points to the task. A lost machine seldom does.
            machines = {loss.node for loss in job.losses}
            up = self._crew.still_up(machines)
            if (
                sum(loss.node in up for loss in job.losses) >= MOST_CRASHES
                or len(machines) >= MOST_MACHINES_LOST
            ):
                raise WfoError(
                    f"{job.task.label} lost its worker {len(job.losses)} times, last on "
                    f"{worker.greeting.host}. It runs out of memory or crashes Python: use fewer --workers "
                    "or machines with more memory. Finished work is kept."
                ) from error
        _log.info("The worker on %s was lost; %s will run again.", worker.greeting.host, job.task.label)
        if not job.workers:
            self._waiting[job] = None

    def _review(self) -> None:
        silent = self._crew.survey()
        for host in {worker.greeting.host for worker in silent if worker.greeting}:
            _log.warning("%s has stopped answering. Its tasks will run elsewhere.", host)
        for worker in silent:
            self._lose(worker, None)
        if self._tasks is None:
            self._copy_stragglers()
        self._crew.resize(self._wanted())
        self._mind_the_wait()

    def _copy_stragglers(self) -> None:
        now, pace = time.monotonic(), median(self._paces)
        for worker, job in self._running.items():
            allowed = 2 * pace * job.task.seconds + STRAGGLER_SLACK_SECONDS
            if now - worker.since > allowed and len(job.workers) < MOST_COPIES:
                self._waiting[job] = None

    def _wanted(self) -> int:
        cpus, in_hand = self._crew.cpus, len(self._running) + len(self._waiting)
        if self._crew.cluster.private or (cpus and time.monotonic() - self._started < GROW_AFTER_SECONDS):
            ceiling = min(cpus, self._limit or cpus)
        else:
            ceiling = self._limit or cpus + max(cpus, LEAST_GROWTH)
        to_come = 0 if self._tasks is None else length_hint(self._tasks, ceiling)
        return min(ceiling, in_hand + to_come)

    def _mind_the_wait(self) -> None:
        if self._running or self._crew.idle:
            self._staffed, self._next_notice = time.monotonic(), 5.0
        waited = time.monotonic() - self._staffed
        if waited > LONGEST_WAIT_SECONDS:
            raise WfoError(
                f"No Ray worker has been free for {waited / 60:.0f} minutes. "
                "See `ray status` on the head, then run the same command again."
            )
        if waited > self._next_notice and not self._crew.cluster.private:
            self._next_notice += 60
            state = (
                f"its {self._crew.cpus} CPUs are busy or starting"
                if self._crew.cpus
                else "it has no CPUs yet"
            )
            _log.warning("Waiting for a worker from the Ray cluster: %s.", state)
