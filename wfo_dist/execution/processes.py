"""Worker processes on this machine, each with its watchdog, and this machine's cores as a cluster of them.

They are started afresh, unless the `wfo` command has a spare, and do not import the program's main module as
`multiprocessing` would. So a script needs no main guard, and a notebook works like a script.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from wfo_dist import activity
from wfo_dist.errors import WfoError
from wfo_dist.execution.executor import Finished, InProcess, Task
from wfo_dist.execution.limits import OutOfTime, interrupt
from wfo_dist.execution.pool import ClusterNode, WorkerInfo
from wfo_dist.execution.spare import SpareProcess, take_spare
from wfo_dist.execution.watchdog import Killed, OverBudget, Watchdog
from wfo_dist.execution.worker import THREAD_VARIABLES, Failure, Reply

# The pipes move off the standard streams, so that users' code can neither read a task nor spoil a reply.
_START = """
import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)
import os, pickle, sys
requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(0 if sys.stderr is None else 2, 1)
sys.path[:], arguments = pickle.load(requests)
from wfo_dist.execution.worker import serve
serve(requests, replies, *arguments)
"""
_PIPE_BYTES = 1 << 18  # A user's pipes may hold 64 MB in all, which is 256 of these.


def _widen(pipe: IO[bytes] | None) -> None:
    """After each read the driver must wait for the GIL, which its own task holds. So reads should be few."""
    if sys.platform == "linux" and pipe:
        with suppress(ImportError, OSError):
            import fcntl

            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class _Call(NamedTuple):
    label: str
    arguments: tuple[Any, ...]

    def run(self, context: Any) -> Any:
        return resolve_name(self.label)(*self.arguments)


class WorkerProcess:
    """Its methods wait for the process. On Linux it ends with the thread that calls `start` or `run`."""

    def __init__(self, preload: Sequence[str]) -> None:
        self._preload = list(preload)
        self._process: subprocess.Popen[bytes] | SpareProcess | None = None
        self._watchdog: Watchdog | None = None
        self._context: bytes | None = None
        self._is_killed = False
        self._ended_cpu_seconds = self._replied_cpu_seconds = 0.0

    @property
    def cpu_seconds(self) -> float:
        watchdog = self._watchdog
        return self._ended_cpu_seconds + max(
            self._replied_cpu_seconds, watchdog.cpu_seconds if watchdog else 0
        )

    def start(self, spare: SpareProcess | None = None) -> None:
        self._watchdog = Watchdog()
        variables = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
        self._process = spare or subprocess.Popen(
            [sys.executable, "-P", "-c", _START], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables
        )
        _widen(self._process.stdout)
        if spare:
            with suppress(OSError):  # The exchange below reports a spare that has ended.
                spare.send(variables)
        self._watchdog.start()
        self._exchange((sys.path, (self._watchdog.path, os.getpid(), self._preload)))

    def run(self, task: bytes, context: bytes | None) -> tuple[bytes, float]:
        """As `TaskRunner.run`. It raises only if the task may not be at fault."""
        self._context = context or self._context
        if self._process is None:
            self.start()
            context = self._context
        try:
            return self._exchange((task, context)), self.cpu_seconds
        except Killed:
            raise
        except OverBudget as stop:
            return pickle.dumps(Reply(OutOfTime(stop.where))), self.cpu_seconds
        except WfoError as error:
            return pickle.dumps(Reply(failure=Failure(error))), self.cpu_seconds

    def call(self, function: str, *arguments: Any) -> Any:
        """Call "module:name" in the process, which spares this one the import."""
        reply: Reply = pickle.loads(self._exchange((pickle.dumps(_Call(function, arguments)), None)))
        if reply.failure:
            raise reply.failure.rebuilt(socket.gethostname())
        return reply.result

    def describe(self) -> str:
        with suppress(ValueError):  # The process has just ended.
            if watchdog := self._watchdog:
                return watchdog.latest().describe()
        return ""

    def kill(self) -> None:
        """From any thread. `close` must follow."""
        self._is_killed = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if process := self._process:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with suppress(OSError):
                    pipe.close()
        if self._watchdog:
            self._watchdog.close()
        self._ended_cpu_seconds, self._replied_cpu_seconds = self.cpu_seconds, 0.0
        self._process = self._watchdog = None

    def _exchange(self, request: Any) -> bytes:
        process, watchdog = self._process, self._watchdog
        assert process and process.stdin and process.stdout and watchdog
        if self._is_killed:  # While it was being started.
            process.kill()
        try:
            process.stdin.write(pickle.dumps(request))
            process.stdin.flush()
            reply, self._replied_cpu_seconds = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            failure = watchdog.failure(status := process.wait())
            self.close()
            raise failure or Killed(f"A worker ended with status {status}.") from None
        return bytes(reply)


class _Thread(threading.Thread):
    """Makes calls in turn. Unlike a ThreadPoolExecutor's, it cannot keep the program from exiting."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self.start()

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        outcome: Future[Any] = Future()
        self._calls.put((outcome, call))
        return outcome

    def finish(self) -> None:
        self._calls.put(None)

    def run(self) -> None:
        while waiting := self._calls.get():
            try:
                waiting[0].set_result(waiting[1]())
            except BaseException as error:
                waiting[0].set_exception(error)


class DriverThread:
    """The driver as a worker. It needs no start, and has its kernels and the context loaded already."""

    def __init__(self) -> None:
        self._thread = _Thread()
        self._lock, self._is_busy, self._is_stopped = threading.Lock(), False, False

    def send(self, task: Task, context: Any) -> Future[Finished]:
        return self._thread.submit(lambda: self._run(task, context))

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._is_busy:
                interrupt(self._thread.ident, KeyboardInterrupt)
        self._thread.finish()
        self._thread.join(1)

    def _run(self, task: Task, context: Any) -> Finished:
        try:
            with self._lock:
                if self._is_stopped:
                    raise KeyboardInterrupt
                self._is_busy = True
            (finished,) = InProcess().run(context, [task])
            return finished
        finally:
            with self._lock:
                self._is_busy = False


class LocalCluster:
    """`cpus` workers, of which the driver is one if `driver_works`."""

    private = True

    def __init__(self, cpus: int, driver_works: bool, preload: Sequence[str]) -> None:
        self._cpus, self._driver_works, self._preload = cpus, driver_works, preload
        self._threads: dict[WorkerProcess, _Thread] = {}
        self._driver: DriverThread | None = None
        self._info = WorkerInfo("local", socket.gethostname(), [])

    def start(self) -> None:
        self._switch_interval = sys.getswitchinterval()
        if self._driver_works:
            # Otherwise each reply would wait 5 ms for the task that the driver is running.
            sys.setswitchinterval(0.0005)

    def stop(self) -> None:
        for handle in [*self._threads, *filter(None, [self._driver])]:
            self.stop_worker(handle)
        for thread in self._threads.values():
            thread.join()
        sys.setswitchinterval(self._switch_interval)

    def nodes(self) -> dict[str, ClusterNode]:
        return {"local": ClusterNode(self._cpus, ("", 0))}

    def start_worker(self, avoiding: set[str]) -> tuple[Any, Future[Any]]:
        if self._driver_works and self._driver is None:
            self._driver, ready = DriverThread(), Future[Any]()
            ready.set_result(self._info._replace(is_driver=True))
            return self._driver, ready
        process, spare = WorkerProcess(self._preload), take_spare()

        def start() -> WorkerInfo:
            process.start(spare)
            return self._info

        self._threads[process] = _Thread()
        return process, self._threads[process].submit(start)

    def share(self, context: bytes) -> Any:
        return context

    def send(self, handle: Any, task: bytes, shared: Any | None) -> Future[Any]:
        return self._threads[handle].submit(lambda: handle.run(task, shared))

    def describe(self, handle: Any) -> str:
        return activity.read().describe() if handle is self._driver else str(handle.describe())

    def stop_worker(self, handle: Any) -> None:
        if isinstance(handle, DriverThread):
            self._driver = None
            handle.stop()
        else:
            handle.kill()
            self._threads[handle].submit(handle.close)
            self._threads[handle].finish()

    def cpu_seconds(self) -> float:
        return sum(process.cpu_seconds for process in self._threads)
