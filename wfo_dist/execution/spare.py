"""A copy of the `wfo` command that waits to become its first worker, and so has the engine imported already.

Forking takes 3 ms where a new interpreter takes 0.8 s. It is safe only on Linux, and only before the command
has run any of the user's code or started a thread.
"""

import atexit
import os
import pickle
import signal
import sys
import threading
import warnings
from contextlib import suppress
from typing import IO, NoReturn

from wfo_dist.execution.worker import serve
from wfo_dist.machine import local_cores, one_thread

_waiting: list["SpareProcess"] = []


class SpareProcess:
    """It has as much of `subprocess.Popen` as a worker needs."""

    def __init__(self, pid: int, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self.pid, self.stdin, self.stdout = pid, stdin, stdout
        self._status: int | None = None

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
    if sys.platform == "linux" and hasattr(os, "fork") and threading.active_count() == 1 < local_cores():
        # Python warns of Arrow's allocator thread, which has its own handler for a fork.
        with suppress(OSError), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            (requests, to_spare), (from_spare, replies) = os.pipe(), os.pipe()
            if not (pid := os.fork()):
                os.close(to_spare)
                os.close(from_spare)
                _become_worker(os.fdopen(requests, "rb"), os.fdopen(replies, "wb"))
            os.close(requests)
            os.close(replies)
            _waiting.append(SpareProcess(pid, os.fdopen(to_spare, "wb"), os.fdopen(from_spare, "rb")))
            atexit.register(_end_unused)


def has_spare() -> bool:
    return bool(_waiting)


def take_spare() -> SpareProcess | None:
    with suppress(IndexError):  # Several threads may ask at once.
        return _waiting.pop()
    return None


def _end_unused() -> None:
    if spare := take_spare():
        spare.kill()
        spare.wait()


def _become_worker(requests: IO[bytes], replies: IO[bytes]) -> NoReturn:
    """It takes on all that a new process would inherit at the moment when it is needed."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(0 if sys.stderr is None else 2, 1)
        folder, variables = pickle.load(requests)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        sys.path[:], arguments = pickle.load(requests)
        with one_thread():
            serve(requests, replies, *arguments)
    finally:  # It must never return into the command.
        os._exit(1)
