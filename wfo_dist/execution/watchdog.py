"""Watches one child process, stops it if it hangs, overspends or eats memory, and says what it was doing.

The child is a worker, or the driver under the `wfo` command. It publishes its activity to a temporary
file. After the mapped page, that file takes the child's notes, and Python's stack if it crashes.
"""

import atexit
import faulthandler
import json
import linecache
import logging
import mmap
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from wfo_dist import activity, machine
from wfo_dist.errors import BudgetError, StrategyError, WfoError

TICK_SECONDS = 0.1
# Past its budget, a process has this long to stop by itself, which it cannot do within compiled code.
BUDGET_GRACE_SECONDS = 0.5
# Without --task-timeout, these bound one call of users' code.
LONGEST_IDLE_SECONDS = 60.0
LONGEST_CALL_SECONDS, LONGEST_CALL_FORECASTS = 1800.0, 100
LARGE_BYTES = 2**31
_KEPT = "Finished work is kept."
_FRAME = re.compile(r'^  File "(.+)", line (\d+) in ', re.MULTILINE)
_NOTE = b"\n\x1e"
_own_files: list[IO[bytes]] = []  # In a child, its watchdog's
_log = logging.getLogger(__name__)


class Killed(WfoError):
    """Something outside ended the process, so its task may well succeed another time."""

    where = ""


class OverBudget(BudgetError):
    where = ""


def is_overdue(seconds: float, forecast: float) -> bool:
    return seconds > 10 * forecast + 10


def report_overdue(where: str, seconds: float, forecast: float) -> None:
    expected = f" in a task forecast to take {forecast:.2g} s" if forecast else ""
    _log.warning(
        f"{_capital(where)} is still running after {seconds:.0f} s{expected}. --task-timeout sets a limit."
    )


def be_watched(path: str, parent: int) -> list[Any]:
    """In the child: publish to the watchdog's file, and end when the parent does. Gives the parent's notes."""
    _own_files.append(file := Path(path).open("a+b", buffering=0))  # noqa: SIM115 (it stays open)
    activity.publish_to(mmap.mmap(file.fileno(), activity.SIZE))
    atexit.register(activity.note_normal_exit)
    faulthandler.enable(file)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, file)
        Path(path).unlink()  # Both processes have it open, and now nothing can be left behind.
    end_with(parent)
    return _read_notes(file)


def end_with(parent: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG works even within compiled code.
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def leave_note(note: Any) -> None:
    """In the child: keep some JSON for the parent, whatever becomes of this process."""
    for file in _own_files:
        file.write(_written([note]))


def _written(notes: Sequence[Any]) -> bytes:
    return b"".join(_NOTE + json.dumps(note).encode() + b"\n" for note in notes)


def _read_notes(file: IO[bytes]) -> list[Any]:
    file.seek(activity.SIZE)
    return [json.loads(part.partition(b"\n")[0]) for part in file.read().split(_NOTE)[1:] if b"\n" in part]


def _exit_after(parent: int) -> None:
    import psutil

    with suppress(psutil.Error):
        psutil.Process(parent).wait()
    os._exit(1)


def note_compiling() -> None:
    """In the child: time spent compiling, or waiting for another process to, is not held against a task."""
    from numba.core import event

    class Listener(event.Listener):
        depth = 0

        def on_start(self, _: Any) -> None:
            self.depth += 1
            activity.note_compiling(True)

        def on_end(self, _: Any) -> None:
            self.depth -= 1
            activity.note_compiling(self.depth > 0)

    event.register("numba:compiler_lock", Listener())


class Watchdog:
    """Give `path` to the child for `be_watched`, then call `start`. After the child has ended, ask `failure`."""

    def __init__(self, reports_overdue: bool = False, notes: Sequence[Any] = ()) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="wfo-")
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._file.write(bytes(activity.SIZE) + _written(notes))
        self._page = mmap.mmap(descriptor, activity.SIZE)
        self._reports_overdue = reports_overdue
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._stopped_for: WfoError | None = None
        self.is_interrupted = False  # By the user, who will not wait for compiled code to return
        self.cpu_seconds = 0.0  # Of the child, when it was last looked at

    def start(self) -> None:
        self._thread.start()

    def latest(self) -> activity.Activity:
        return activity.read(self._page)

    def notes(self) -> list[Any]:
        return _read_notes(self._file)

    def failure(self, exit_code: int) -> WfoError | None:
        """Why the child ended, or None if it ended by itself in the ordinary way."""
        self._end()
        last = self.latest()
        if self._stopped_for or not last.pid:
            return self._stopped_for
        if exit_code in (-9, -15):
            killed = Killed(
                f"{_capital(last.describe())} was killed by the system, probably for lack of memory. "
                f"Use fewer --workers, or a machine with more memory. {_KEPT}"
            )
            killed.where = last.describe()
            return killed
        how = signal.Signals(-exit_code).name if -32 < exit_code < 0 else f"exit status {exit_code}"
        return self._blame(last, f"crashed its process ({how}).")

    def close(self) -> None:
        self._end()
        self._page.close()
        self._file.close()
        with suppress(OSError):
            Path(self.path).unlink()

    def _end(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()

    def _watch(self) -> None:
        seen, looked, reported = self.latest(), time.monotonic(), None
        in_task = in_call = idle = over_budget = cpu_when_busy = large_share = 0.0
        process = None
        while not self._ended.wait(TICK_SECONDS):
            now, before, seen = time.monotonic(), seen, self.latest()
            # A long gap means that this process was suspended, and probably the child too.
            passed, looked = 0.0 if seen.is_compiling else min(now - looked, 2.0), now
            same_task, same_call = seen.limits == before.limits, bool(seen.call) and seen.call == before.call
            in_task = in_task + passed if same_task and seen.limits.label else 0.0
            in_call = in_call + passed if same_call else 0.0
            if not (seen.pid and (seen.limits.label or same_call)):
                idle = over_budget = 0.0
                continue
            import psutil  # Not before it is needed, since most commands never get here.

            try:
                process = process or psutil.Process(seen.pid)
                cpu, resident = sum(process.cpu_times()[:2]), process.memory_info().rss
                # A progress bar uses a little time even in a process that only waits.
                is_idle = same_call and cpu - cpu_when_busy < 0.04 * LONGEST_IDLE_SECONDS
                idle, cpu_when_busy = (idle + passed, cpu_when_busy) if is_idle else (0.0, cpu)
                if idle > LONGEST_IDLE_SECONDS and _has_busy_children(process):
                    idle = 0.0
            except psutil.Error:
                return
            self.cpu_seconds = cpu
            over_budget = over_budget + passed if same_task and cpu > seen.limits.cpu_until else 0.0
            if over_budget > BUDGET_GRACE_SECONDS and (seen.limits.label or in_call > BUDGET_GRACE_SECONDS):
                return self._stop(process, seen, None)
            if self.is_interrupted and in_call > 3:
                return self._stop(process, seen, "was interrupted.")
            large_share = large_share or _large_share()
            too_large = resident > large_share and _too_large(resident)
            if problem := too_large or _too_long(seen.limits, max(in_task, in_call), in_call, idle):
                return self._stop(process, seen, problem)
            lasted, what = max(in_task, in_call), seen.limits if seen.limits.label else seen.call
            if self._reports_overdue and reported != what and is_overdue(lasted, seen.limits.forecast):
                report_overdue(seen.describe(), lasted, seen.limits.forecast)
                reported = what

    def _stop(self, process: Any, last: activity.Activity, problem: str | None) -> None:
        """Without a `problem`, it is for the budget."""
        import psutil

        with suppress(psutil.Error):
            if sys.platform != "win32":
                process.send_signal(signal.SIGUSR1)  # It writes its stack.
                time.sleep(0.05)
            for each in [process, *process.children(recursive=True)]:
                each.kill()
        if problem:
            self._stopped_for = self._blame(last, problem)
        else:
            self._stopped_for = OverBudget(
                f"Stopped at the budget: {last.describe()} far outran its forecast, and was stopped. "
                f"{_KEPT}{self._users_lines()}"
            )
            self._stopped_for.where = last.describe()

    def _blame(self, last: activity.Activity, problem: str) -> WfoError:
        lines = self._users_lines()
        return (StrategyError if last.call or lines else WfoError)(
            f"{_capital(last.describe())} {problem} {_KEPT}{lines}"
        )

    def _users_lines(self) -> str:
        self._file.seek(activity.SIZE)
        if not (frames := _FRAME.findall(self._file.read().decode(errors="replace"))):
            return ""
        from wfo_dist.strategies.user_code.places import is_library_file

        # The script that starts the command lies outside every library too, but does not end in .py.
        own = [(file, line) for file, line in frames if file.endswith(".py") and not is_library_file(file)]
        return "".join(
            f"\n  at {Path(file).name}, line {line}: {linecache.getline(file, int(line)).strip()}"
            for file, line in own[:5]
        )


def _capital(where: str) -> str:
    return re.sub("^the ", "The ", where)


def _too_long(limits: activity.Limits, lasted: float, in_call: float, idle: float) -> str | None:
    if limits.timeout is not None:
        return (
            f"was stopped at the --task-timeout of {limits.timeout:g} s." if lasted > limits.timeout else None
        )
    if idle > LONGEST_IDLE_SECONDS:
        return f"was stopped after doing nothing for {idle:.0f} s. A longer --task-timeout lets it wait."
    if in_call > max(LONGEST_CALL_SECONDS, LONGEST_CALL_FORECASTS * limits.forecast):
        return f"was stopped after {in_call:.0f} s in one call. A longer --task-timeout lets it go on."
    return None


def _too_large(resident: int) -> str | None:
    """Of a process that holds much of the memory, but only when the machine is nearly out of it."""
    total, available = machine.memory()
    if available < min(total / 10, LARGE_BYTES) or resident > 0.9 * total:
        return (
            f"was stopped at {resident / 2**30:.1f} GB of memory, with {available / 2**30:.1f} GB left on the "
            "machine. If it needs that much, use fewer --workers or a machine with more."
        )
    return None


def _large_share() -> float:
    """A smaller process is never the one to stop, so the machine need not be asked at every tick."""
    total = machine.memory().total
    return max(LARGE_BYTES / 4, min(total / 2, max(LARGE_BYTES, total / (2 * machine.local_cores()))))


def _has_busy_children(process: Any) -> bool:
    """A rule may be waiting for a program that it started. The driver's own workers count too."""
    children = process.children(recursive=True)
    before = sum(sum(child.cpu_times()[:2]) for child in children)
    time.sleep(1 if children else 0)
    return bool(sum(sum(child.cpu_times()[:2]) for child in children) - before > 0.05)
