"""The workers that a driver holds: hiring, letting go, and noticing that a machine has fallen silent."""

import socket
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

from wfo_dist.engine.executors.worker import engine_identity
from wfo_dist.errors import WfoError

SURVEY_SECONDS = 2.0
SILENT_AFTER_PROBES = 4
IDLE_SECONDS = 10.0  # long enough to be there for the next stage
_FAILED_STARTS = 20


class Node(NamedTuple):
    cpus: int
    endpoint: tuple[str, int]


class Greeting(NamedTuple):
    node: str
    host: str
    engine: str


class Cluster(Protocol):
    """Processes on machines. A future fails only if its worker is lost, and may never finish."""

    private: bool  # started here for this run: it cannot grow, and runs this very installation

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def nodes(self) -> dict[str, Node]:
        """The machines believed alive."""

    def hire(self, avoiding: set[str]) -> tuple[Any, Future[Any]]:
        """Ask for a worker with one CPU. Until its Greeting comes, it is demand that an autoscaler sees."""

    def share(self, context: bytes) -> Any: ...

    def send(self, handle: Any, task: bytes, shared: Any | None) -> Future[Any]:
        """Call the worker's `Runner.run`."""

    def dismiss(self, handle: Any) -> None: ...

    def cpu_seconds(self) -> float:
        """Of all the cluster's processes, if that can be known. Otherwise 0."""


@dataclass(eq=False)
class Worker:
    handle: Any
    greeting: Greeting | None = None
    context: Any = None  # the one it holds
    since: float = 0  # when it was hired, or last began or ended a task
    answered: float = 0
    cpu_seconds: float = 0


class Event(NamedTuple):
    worker: Worker
    outcome: Future[Any]
    time: float


class Crew:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.events: SimpleQueue[Event] = SimpleQueue()
        # Dictionaries serve as ordered sets.
        self.members: dict[Worker, None] = {}
        self.idle: dict[Worker, None] = {}
        self.cpu_seconds = 0.0
        self._nodes: dict[str, Node] = {}
        self._surveyed = -SURVEY_SECONDS
        self._probes: dict[str, Future[bool]] = {}
        self._unanswered: Counter[str] = Counter()
        self._silent: set[str] = set()
        self._prober = ThreadPoolExecutor(64)
        self._engine = None if cluster.private else engine_identity()
        self._failed_starts = 0

    @property
    def cpus(self) -> int:
        return sum(node.cpus for name, node in self._nodes.items() if name not in self._silent)

    def resize(self, wanted: int) -> None:
        """Hire up to `wanted`. Beyond it, withdraw demand at once, and let idle workers go after a while."""
        for _ in range(wanted - len(self.members)):
            handle, greeting = self.cluster.hire(self._silent)
            worker = Worker(handle, since=time.monotonic())
            self.members[worker] = None
            self.watch(worker, greeting)
        if self.cluster.private or len(self.members) <= wanted:
            return
        unplaced = [worker for worker in reversed(self.members) if worker.greeting is None]
        for worker in unplaced[: max(0, len(self.members) - max(wanted, self.cpus))]:
            self.dismiss(worker)
        for worker in [*unplaced, *self.idle]:
            if len(self.members) > wanted and time.monotonic() - worker.since > IDLE_SECONDS:
                self.dismiss(worker)

    def watch(self, worker: Worker, outcome: Future[Any]) -> None:
        outcome.add_done_callback(lambda _: self.events.put(Event(worker, outcome, time.monotonic())))

    def welcome(self, worker: Worker, outcome: Future[Any]) -> None:
        if (error := outcome.exception()) is not None:
            self.dismiss(worker)
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS and not any(w.greeting for w in self.members):
                raise WfoError(f"Ray's workers keep failing to start. The last said: {error}")
            return
        greeting = Greeting(*outcome.result())
        if self._engine not in (None, greeting.engine):
            self.dismiss(worker)
            raise WfoError(
                f"The worker on {greeting.host} has {greeting.engine}, but this run uses {self._engine}. "
                "Install the same wheel on every machine."
            )
        self._failed_starts = 0
        worker.greeting = greeting
        self.release(worker, 0)

    def release(self, worker: Worker, cpu_seconds: float) -> None:
        """The worker has answered, and is free."""
        self.cpu_seconds += cpu_seconds - worker.cpu_seconds
        worker.cpu_seconds = cpu_seconds
        worker.since = worker.answered = time.monotonic()
        self.idle[worker] = None

    def dismiss(self, worker: Worker) -> None:
        if worker in self.members:
            del self.members[worker]
            self.idle.pop(worker, None)
            self.cluster.dismiss(worker.handle)

    def survey(self) -> list[Worker]:
        """Look at the cluster, if it is time to, and return the workers on machines that do not answer.

        With its default settings, Ray takes a minute or more to give up on a machine that has vanished.
        """
        if time.monotonic() - self._surveyed < SURVEY_SECONDS:
            return []
        self._surveyed, self._nodes = time.monotonic(), self.cluster.nodes()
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
            for worker in [worker for worker in self.members if worker.greeting is None]:
                self.dismiss(worker)
        return [w for w in self.members if w.greeting and w.greeting.node in self._silent]

    def still_up(self, names: set[str]) -> set[str]:
        """Those of the machines that answer at this moment."""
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
