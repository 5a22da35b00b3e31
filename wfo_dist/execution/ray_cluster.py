"""Ray as a source of workers.

Each worker is an actor with one CPU, not a Ray task. The driver then knows which machine holds which task
and since when, and no task is queued behind a machine that has vanished. The actor runs the tasks in a
process of its own, so that it outlives a crash and can say which cell it was.
"""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import inf
from typing import Any

import ray

from wfo_dist import machine
from wfo_dist.errors import WfoError
from wfo_dist.execution import kernels
from wfo_dist.execution.executor import endpoint
from wfo_dist.execution.pool import ClusterNode, answers
from wfo_dist.execution.ray_internals import LocalRay, autoscaler_shape, quiet_init
from wfo_dist.execution.rental import UNKNOWN_SHAPE, ClusterShape

_LAST_ANSWER_SECONDS = 1.0  # A machine that has vanished never answers.
_log = logging.getLogger(__name__)


class RayCluster:
    def __init__(
        self,
        address: str,
        limit: int | None,
        peak_bytes: int,
        shape: ClusterShape | None,
        preload: Sequence[str],
    ) -> None:
        self._address, self._limit, self._preload = address, limit, list(preload)
        self._peak_bytes, self._shape = peak_bytes, shape
        self._local: LocalRay | None = None
        self._cleanup = ExitStack()
        self.private = False
        self._latest: dict[Any, Future[Any]] = {}  # The answer that each worker owes
        self._owed_by_stopped: list[Future[Any]] = []

    def start(self) -> None:
        if ray.is_initialized():
            _log.info("Using the Ray instance that this program has already started.")
        elif self._address == "local":
            self._cleanup.enter_context(_unwinding_on_sigterm())
            self._local, self.private = LocalRay(), True
            self._cleanup.callback(self._local.stop)
            self._local.start(self._limit or machine.local_cores())
        else:
            self._cleanup.enter_context(_unwinding_on_sigterm())
            self._cleanup.enter_context(_connected(self._address))
        self._memory = _memory_to_request(self._peak_bytes, self._shape)
        # A second thread lets the driver ask what a busy worker is doing.
        options = {"num_cpus": 1, "max_restarts": 0, "max_concurrency": 2, "enable_task_events": False}
        self._actor = ray.remote(memory=self._memory or None, **options)(_actor_class())
        if self.private:  # Its workers get back the user's home, and import what the driver can.
            self._setting: dict[str, Any] = {"home": os.path.expanduser("~"), "path": sys.path}  # noqa: PTH111
        else:
            files = kernels.compiled()
            self._setting = {"kernels": (list(files), kernels.target(), ray.put(files))}

    def stop(self) -> None:
        # Ray ends the whole process if an answer, such as word of a worker's end, arrives as it shuts down.
        with self._cleanup:
            wait(self._owed_by_stopped, _LAST_ANSWER_SECONDS)

    def nodes(self) -> dict[str, ClusterNode]:
        return _nodes(self._memory)

    def start_worker(self, avoiding: set[str]) -> tuple[Any, Future[Any]]:
        elsewhere = {"ray.io/node-id": f"!in({','.join(avoiding)})"}
        actor = (self._actor.options(label_selector=elsewhere) if avoiding else self._actor).remote()
        self._latest[actor] = actor.start.remote(self._preload, **self._setting).future()
        return actor, self._latest[actor]

    def share(self, context: bytes) -> Any:
        return ray.put(context)

    def send(self, handle: Any, task: bytes, shared: Any | None) -> Future[Any]:
        self._latest[handle] = handle.run.remote(task, shared).future()
        return self._latest[handle]

    def describe(self, handle: Any) -> str:
        try:
            return str(ray.get(handle.describe.remote(), timeout=1))
        except ray.exceptions.RayError:
            return ""

    def stop_worker(self, handle: Any) -> None:
        ray.kill(handle)
        if not (owed := self._latest.pop(handle)).done():
            self._owed_by_stopped.append(owed)

    def cpu_seconds(self) -> float:
        return self._local.cpu_seconds() if self._local else 0


def survey(address: str, peak_bytes: int) -> tuple[str, ClusterShape]:
    """The cluster's address as HOST:PORT, what it has now, and what its autoscaler would add."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(_connected(address))
        here = ray.get_runtime_context()
        shape = (autoscaler_shape(here.gcs_address) or UNKNOWN_SHAPE).with_environment()
        nodes = _nodes(_memory_to_request(peak_bytes, shape))
        # A head that runs no tasks is paid for whole. On any other machine, the driver holds one CPU.
        head_cpus = 1 if nodes[here.get_node_id()].cpus else machine.local_cores()
        standing = sum(node.workers for node in nodes.values())
        more = max(shape.most_machines - (len(nodes) - 1), 0)
        address = here.gcs_address if address == "auto" else address
        return address, replace(shape, standing=standing, head_cpus=head_cpus, most_machines=more)


def _nodes(memory: int) -> dict[str, ClusterNode]:
    return {
        node["NodeID"]: ClusterNode(
            int(node["Resources"].get("CPU", 0)),
            (node["NodeManagerAddress"], node["NodeManagerPort"]),
            int(node["Resources"].get("memory", 0) // memory) if memory else 2**30,
        )
        for node in ray.nodes()
        if node["Alive"]
    }


def _memory_to_request(peak_bytes: int, shape: ClusterShape | None) -> int:
    """What the plan expects, but never more than the largest machine has: Ray would wait for ever."""
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    sizes = [offer.get("memory", 0) for offer in offers if offer.get("CPU")]
    if shape and shape.is_known and shape.most_machines:
        if shape.machine_gb == inf:  # The autoscaler starts no machine for a resource that its file omits.
            return 0
        sizes.append(0.6 * shape.machine_gb * 2**30)
    return int(min(peak_bytes, max(sizes, default=peak_bytes)))


def _actor_class() -> type:
    """Defined in a function so that it is pickled whole, and can report on a machine without the engine."""

    class WfoWorker:
        def start(
            self, preload: list[str], home: str | None = None, path: Sequence[str] = (), kernels: Any = None
        ) -> tuple[str, str, list[str]]:
            import socket

            if home:
                os.environ["HOME"] = os.environ["USERPROFILE"] = home
                sys.path[:0] = path
            versions, engine = [], "no wfo_dist"
            try:
                import wfo_dist

                engine = f"wfo_dist {wfo_dist.__version__}"
                from wfo_dist.execution.processes import WorkerProcess
                from wfo_dist.execution.worker import installed

                self._process = WorkerProcess(preload)
                versions = [] if home else installed()
            except Exception as error:
                if home:
                    raise
                versions = [f"{engine} ({type(error).__name__}: {error})"]
            else:
                self._process.start()
                if kernels and self._process.call("wfo_dist.execution.kernels:lacks_any", *kernels[:2]):
                    self._process.call("wfo_dist.execution.kernels:install", ray.get(kernels[2]))
            host = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
            return ray.get_runtime_context().get_node_id(), host, versions

        def run(self, task: bytes, context: bytes | None) -> tuple[bytes, float]:
            return self._process.run(task, context)

        def describe(self) -> str:
            return self._process.describe()

    return WfoWorker


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """`address` may be "auto", for the cluster that was started on this machine."""
    # Ray would keep trying for minutes.
    if address != "auto" and not answers(endpoint(address), seconds=10):
        raise WfoError(f"Nothing answers at {address}. Check the address, and that the Ray head is up.")
    try:
        try:
            quiet_init(address=address)
        except ray.exceptions.AuthenticationError:
            raise WfoError(
                f"The Ray cluster at {address} needs its token. Set RAY_AUTH_TOKEN to the one its head has."
            ) from None
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise WfoError(
                f"Cannot join the Ray cluster at {address}. Run the command on one of its machines, "
                f"with the same versions of Python and Ray. Ray said: {error}"
            ) from error
        yield
    finally:
        ray.shutdown()


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that workers are stopped, unless the program handles it itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM):
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
