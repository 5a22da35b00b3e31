"""A copy of the `wfo` command that waits to become its first worker, and so has the engine imported already.
Until then it can read half of a study's files. Fewer files are read by an earlier copy, during the imports.

Forking takes 3 ms where a new interpreter takes 0.8 s. It is safe only on Linux, and only before the command
has run any of the user's code or started a thread.
"""

import atexit
import gc
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

from wfo_dist.execution.watchdog import end_with
from wfo_dist.execution.worker import serve
from wfo_dist.machine import local_cores, one_thread

Answer = TypeVar("Answer")
_waiting: list["SpareProcess"] = []


class SpareProcess:
    """It has as much of `subprocess.Popen` as a worker needs."""

    def __init__(self, pid: int, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self.pid, self.stdin, self.stdout = pid, stdin, stdout
        self._status: int | None = None

    def send(self, variables: dict[str, str], call: Callable[[], Any] | None = None) -> None:
        """Give it all that a new process would inherit. Without a `call` to answer, it becomes a worker."""
        folder = Path()
        with suppress(OSError):  # The current folder may have been removed. The spare then stays where it is.
            folder = Path.cwd()
        self.stdin.write(pickle.dumps((folder, variables, call)))
        self.stdin.flush()

    def kill(self) -> None:
        if self._status is None and sys.platform == "linux":
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self._status


def fork_spare() -> None:
    """Does nothing where it would be unsafe or useless."""
    with suppress(OSError):
        if _may_fork():
            (requests, to_spare), (from_spare, replies) = os.pipe(), os.pipe()
            if not (pid := _fork()):
                os.close(to_spare)
                os.close(from_spare)
                _become_worker(os.fdopen(requests, "rb"), os.fdopen(replies, "wb"))
            os.close(requests)
            os.close(replies)
            _waiting.append(SpareProcess(pid, os.fdopen(to_spare, "wb"), os.fdopen(from_spare, "rb")))
            atexit.register(_end_unused)


@contextmanager
def in_a_copy(call: Callable[[], object] | None) -> Iterator[None]:
    """Has another copy make the call meanwhile, if it can. Nothing is heard of it, so it may only fill a cache."""
    pid, parent = 0, os.getpid()
    with suppress(OSError):
        if call and _may_fork() and not (pid := _fork()):
            try:
                _leave_interrupts_to_parent()
                end_with(parent)
                gc.enable()
                call()
            finally:
                os._exit(0)
    try:
        yield
        if pid:
            os.waitpid(pid, 0)
    except BaseException:
        if pid:
            with suppress(OSError):  # It may just have ended.
                os.kill(pid, signal.SIGTERM)
                os.waitpid(pid, 0)
        raise


def _leave_interrupts_to_parent() -> None:
    """As an exception, an interrupt would wait for threads and compiled code, and a callback could swallow it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _may_fork() -> bool:
    return sys.platform == "linux" and hasattr(os, "fork") and threading.active_count() == 1 < local_cores()


def _fork() -> int:
    if sys.platform != "linux":
        raise OSError("Forking is safe only on Linux.")
    # Python warns of Arrow's allocator thread, which has its own handler for a fork.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def has_spare() -> bool:
    return bool(_waiting)


def take_spare() -> SpareProcess | None:
    with suppress(IndexError):  # Several threads may ask at once.
        return _waiting.pop()
    return None


def run_pair(first: Callable[[], Answer], second: Callable[[], Answer]) -> tuple[Answer, Answer]:
    """Has the spare make the second call meanwhile. No watchdog sees it, so it must not run users' code.

    If the spare fails, the call is made again here, where its error can be raised.
    """
    if not (spare := take_spare()):
        return first(), second()
    try:
        with suppress(OSError):
            spare.send(dict(os.environ), second)
        answer = first()
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            both = answer, pickle.load(spare.stdout)
            _waiting.append(spare)
            return both
    finally:
        if spare not in _waiting:
            _end(spare)
    return answer, second()


def _end_unused() -> None:
    if spare := take_spare():
        _end(spare)


def _end(spare: SpareProcess) -> None:
    spare.kill()
    spare.wait()
    for pipe in (spare.stdin, spare.stdout):
        with suppress(OSError):
            pipe.close()


def _become_worker(requests: IO[bytes], replies: IO[bytes]) -> NoReturn:
    try:
        _leave_interrupts_to_parent()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(0 if sys.stderr is None else 2, 1)
        while True:
            folder, variables, call = pickle.load(requests)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(variables)
            if call is None:
                break
            pickle.dump(call(), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
        sys.path[:], arguments = pickle.load(requests)
        with one_thread():
            serve(requests, replies, *arguments)
    finally:  # It must never return into the command.
        os._exit(1)
