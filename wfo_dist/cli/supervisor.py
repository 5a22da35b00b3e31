"""Runs the rest of a command in a child process, under a watchdog.

The driver itself calls users' code: to find the warm-up, to check for look-ahead, to time it, and for the
tasks of a short job. So something outside it has to notice a crash or a hang, and name the cell.
"""

import _thread
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from wfo_dist import errors

if TYPE_CHECKING:  # Imported only when needed, for the sake of `wfo --help`.
    from wfo_dist.execution.watchdog import Watchdog

_VARIABLE = "WFO_SUPERVISOR"  # Tells a child that was started afresh its parent and its watchdog's file
_INTERRUPTED = 130

# Only the `wfo` program itself may be run again or forked, not another that calls its commands.
program = SimpleNamespace(is_wfo=False, interrupted_at=-60.0)


@dataclass
class FinishedParts:
    """What earlier children finished of a command in several parts, and what ended the last child."""

    finished: list[Any] = field(default_factory=list)
    failure: errors.WfoError | None = None

    def add(self, result: Any) -> None:
        from wfo_dist.execution import watchdog

        self.finished.append(result)
        watchdog.leave_note({"finished": result})


def interrupt_once(*_: object) -> None:
    """A signal to the whole process group arrives twice, since the supervisor passes it on."""
    if time.monotonic() - program.interrupted_at > 1:
        program.interrupted_at = time.monotonic()
        raise KeyboardInterrupt


def interrupt_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised in a finaliser or a callback, such as those that load kernels."""
    if unraisable.exc_type is KeyboardInterrupt and threading.current_thread() is threading.main_thread():
        program.interrupted_at = -60.0
        # At once, it would be raised within this hook and dropped again.
        timer = threading.Timer(0.02, _thread.interrupt_main, [signal.SIGTERM])
        timer.daemon = True
        timer.start()
    else:
        sys.__unraisablehook__(unraisable)


def supervise(parts: int = 0) -> FinishedParts:
    """Return in the child, and exit in the parent. If one of the `parts` fails, a new child does the rest."""
    from wfo_dist.execution import watchdog

    if not program.is_wfo:
        return FinishedParts()
    if inherited := os.environ.pop(_VARIABLE, None):
        parent, path = inherited.split(" ", 1)
        return _become_child(path, int(parent))
    notes: list[dict[str, Any]] = []
    while True:
        try:
            dog = watchdog.Watchdog(reports_overdue=True, notes=notes)
        except OSError:  # There is no temporary folder.
            return FinishedParts()
        # Nothing heavy is loaded yet and there is one thread, so forking is safe, and costs a millisecond.
        supervisor = os.getpid()
        if sys.platform != "win32" and hasattr(os, "fork") and not notes:
            if not (child := os.fork()):
                return _become_child(dog.path, supervisor)
            status = _wait(dog, child, lambda child=child: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        else:
            variables = os.environ | {_VARIABLE: f"{supervisor} {dog.path}"}
            command = [sys.executable, "-P", "-c", "from wfo_dist.cli import main; main()", *sys.argv[1:]]
            process = subprocess.Popen(command, env=variables)
            status = _wait(dog, process.pid, process.wait)
        failure, finished = dog.failure(status), [note for note in dog.notes() if "finished" in note]
        dog.close()
        if failure is None or dog.is_interrupted:
            os._exit(_INTERRUPTED if failure else status if status >= 0 else 128 - status)
        if not len(notes) <= len(finished) < parts:  # A child that got no further is not started again.
            raise failure
        notes = [*finished, {"failure": str(failure), "exit_status": failure.exit_status}]


def _wait(dog: "Watchdog", child: int, wait: Any) -> int:
    def pass_on(*_: object) -> None:
        dog.is_interrupted = True
        if sys.platform != "win32":  # There, Ctrl-C reaches every process of the console.
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGTERM)

    _handle_interrupts(pass_on)
    dog.start()
    return int(wait())


def _become_child(path: str, parent: int) -> FinishedParts:
    from wfo_dist.execution import watchdog

    _handle_interrupts(interrupt_once)
    progress = FinishedParts()
    for note in watchdog.be_watched(path, parent):
        if "finished" in note:
            progress.finished.append(note["finished"])
        else:
            progress.failure = errors.WfoError(note["failure"])
            progress.failure.exit_status = note["exit_status"]
    return progress


def _handle_interrupts(handler: Any) -> None:
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell's background job ignores it.
        signal.signal(signal.SIGINT, handler)
