"""The workers that a driver holds: starting and stopping them, and noticing that a machine no longer answers."""

import socket
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

from wfo_dist.errors import WfoError
from wfo_dist.execution.rental import Rental
from wfo_dist.execution.worker import installed, refuse_other_versions

CHECK_SECONDS = 2.0
SILENT_AFTER_PROBES = 4
IDLE_SECONDS = 10.0  # long enough to be there for the next stage
_FAILED_STARTS = 20


class ClusterNode(NamedTuple):
    cpus: int
    endpoint: tuple[str, int]
    memory_for: int = 2**30  # how many workers its memory holds

    @property
    def workers(self) -> int:
        return min(self.cpus, self.memory_for)


class WorkerInfo(NamedTuple):
    node: str
    host: str
    versions: list[str]
    is_driver: bool = False  # Its handle takes tasks and the context as they are, not pickled.


class Cluster(Protocol):
    """Processes on machines. A future fails only if its worker is lost, and may never finish."""

    private: bool  # started here for this run: it cannot grow, and runs this very installation

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def nodes(self) -> dict[str, ClusterNode]:
        """The machines believed alive."""

    def start_worker(self, avoiding: set[str]) -> tuple[Any, Future[Any]]:
        """Ask for a worker with one CPU. Until its WorkerInfo comes, it is demand that an autoscaler sees."""

    def share(self, context: bytes) -> Any: ...

    def send(self, handle: Any, task: bytes, shared: Any | None) -> Future[Any]:
        """Call the worker's `TaskRunner.run`."""

    def describe(self, handle: Any) -> str:
        """The call of users' code or the task that the worker is in, or nothing if it does not say."""

    def stop_worker(self, handle: Any) -> None: ...

    def cpu_seconds(self) -> float:
        """Of all the cluster's processes, if that can be known. Otherwise 0."""


@dataclass(eq=False)
class Worker:
    handle: Any
    info: WorkerInfo | None = None
    context: Any = None  # the one it holds
    since: float = 0  # when it was started, or last began or ended a task
    answered: float = 0
    cpu_seconds: float = 0

    @property
    def is_driver(self) -> bool:
        return bool(self.info and self.info.is_driver)


class Event(NamedTuple):
    worker: Worker
    outcome: Future[Any]
    time: float


class WorkerPool:
    def __init__(self, cluster: Cluster, rental: Rental | None) -> None:
        self.cluster, self.rental = cluster, rental
        self.events: SimpleQueue[Event] = SimpleQueue()
        # Dictionaries serve as ordered sets.
        self.workers: dict[Worker, None] = {}
        self.idle: dict[Worker, None] = {}
        self.cpu_seconds = 0.0
        self._nodes: dict[str, ClusterNode] = {}
        self._checked = -CHECK_SECONDS
        self._probes: dict[str, Future[bool]] = {}
        self._unanswered: Counter[str] = Counter()
        self._silent: set[str] = set()
        self._prober = ThreadPoolExecutor(64)
        self._versions = [] if cluster.private else installed()
        self._failed_starts = 0

    @property
    def cpus(self) -> int:
        """How many workers the machines can hold."""
        return sum(node.workers for name, node in self._nodes.items() if name not in self._silent)

    def resize(self, wanted: int) -> None:
        """Start workers up to `wanted`. Beyond it, withdraw demand at once, and let idle workers go after a while."""
        for _ in range(wanted - len(self.workers)):
            handle, info = self.cluster.start_worker(self._silent)
            worker = Worker(handle, since=time.monotonic())
            self.workers[worker] = None
            self.watch(worker, info)
        if self.cluster.private or len(self.workers) <= wanted:
            return
        unplaced = [worker for worker in reversed(self.workers) if worker.info is None]
        for worker in unplaced[: max(0, len(self.workers) - max(wanted, self.cpus))]:
            self.stop_worker(worker)
        for worker in [*unplaced, *self.idle]:
            if len(self.workers) > wanted and time.monotonic() - worker.since > IDLE_SECONDS:
                self.stop_worker(worker)

    def watch(self, worker: Worker, outcome: Future[Any]) -> None:
        # A callback that held `outcome` itself would be a cycle, and keep its result until the next collection.
        outcome.add_done_callback(lambda done: self.events.put(Event(worker, done, time.monotonic())))

    def register(self, worker: Worker, outcome: Future[Any]) -> None:
        if (error := outcome.exception()) is not None:
            self.stop_worker(worker)
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS and not any(w.info for w in self.workers):
                raise WfoError(f"Workers keep failing to start. The last said: {error}")
            return
        info = WorkerInfo(*outcome.result())
        refuse_other_versions(info.host, info.versions, self._versions)
        if self.rental:
            if info.node not in self._nodes:  # It has come up since the last look.
                self._nodes = self.cluster.nodes()
                self.update_rental()
            self.rental.note_start(info.node, time.monotonic() - worker.since)
        self._failed_starts = 0
        worker.info = info
        self.release(worker, 0)

    def release(self, worker: Worker, cpu_seconds: float) -> None:
        """The worker has answered, and is free."""
        self.cpu_seconds += cpu_seconds - worker.cpu_seconds
        worker.cpu_seconds = cpu_seconds
        worker.since = worker.answered = time.monotonic()
        self.idle[worker] = None

    def take_idle(self) -> Worker:
        """The one that was freed last, so that the others can idle out; or the driver, which has all loaded."""
        first = next(iter(self.workers))
        worker = first if first.is_driver and first in self.idle else next(reversed(self.idle))
        del self.idle[worker]
        return worker

    def stop_worker(self, worker: Worker) -> None:
        if worker in self.workers:
            del self.workers[worker]
            self.idle.pop(worker, None)
            self.cluster.stop_worker(worker.handle)

    def check_nodes(self) -> list[Worker]:
        """Look at the cluster, if it is time to, and return the workers on machines that do not answer.

        With its default settings, Ray takes a minute or more to give up on a machine that has vanished.
        """
        if time.monotonic() - self._checked < CHECK_SECONDS:
            return []
        self._checked, self._nodes = time.monotonic(), self.cluster.nodes()
        if self.cluster.private:
            return []
        for name, node in self._nodes.items():
            if probe := self._probes.get(name):
                if not probe.done():
                    continue
                self._unanswered[name] = 0 if probe.result() else self._unanswered[name] + 1
            self._probes[name] = self._prober.submit(answers, node.endpoint)
        before = self._silent
        self._silent = {name for name in self._nodes if self._unanswered[name] >= SILENT_AFTER_PROBES}
        if self._silent != before:
            # Ray may have placed them on a silent machine, or be keeping them off one that is back.
            for worker in [worker for worker in self.workers if worker.info is None]:
                self.stop_worker(worker)
        return [w for w in self.workers if w.info and w.info.node in self._silent]

    def update_rental(self) -> None:
        if self.rental:
            workers = Counter(worker.info.node for worker in self.workers if worker.info)
            self.rental.update(
                time.monotonic(), {name: node.cpus for name, node in self._nodes.items()}, workers
            )

    def still_up(self, names: set[str]) -> set[str]:
        """Those of the machines that answer at this moment."""
        if self.cluster.private:
            return names
        nodes = self.cluster.nodes()
        return {name for name in names if name in nodes and answers(nodes[name].endpoint)}

    def close(self) -> None:
        self._prober.shutdown(wait=False, cancel_futures=True)


def answers(endpoint: tuple[str, int], seconds: float = 1.5) -> bool:
    try:
        socket.create_connection(endpoint, timeout=seconds).close()
    except OSError:
        return False
    return True
