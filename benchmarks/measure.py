"""CPU time and peak memory, of a function in this process or of a command and all its descendants."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import psutil

Value = TypeVar("Value")
WFO = Path(sys.executable).with_name("wfo")
POLL_SECONDS, POLLS_A_SEARCH = 0.02, 5  # Searching for descendants is the slow part.


@dataclass(frozen=True)
class Usage:
    cpu: float
    wall: float
    driver_gb: float
    largest_gb: float
    output: str


def timed(function: Callable[..., Value], *arguments: Any) -> tuple[float, Value]:
    """The CPU seconds of all this process's threads during a call, and its result."""
    started = time.process_time()
    value = function(*arguments)
    return time.process_time() - started, value


def wfo(*arguments: Any) -> Usage:
    return command(WFO, *arguments)


def by_the_clock(*arguments: Any) -> float:
    """The seconds that a `wfo` command takes. It is not polled, which would take time from a core that it uses."""
    started = time.perf_counter()
    done = subprocess.run([WFO, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{done.args!r} exited with {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - started


def command(*arguments: Any) -> Usage:
    """Run a command to its end. Needs Linux.

    Ray's workers are never waited for, so the kernel's totals leave them out: they are polled instead,
    and each may lose its last moment. The kernel's peak memory would include this process's.
    """
    cpu: dict[int, float] = {}
    peaks: dict[int, float] = {}
    finished = threading.Event()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        started = time.perf_counter()
        child = subprocess.Popen([str(argument) for argument in arguments], stdout=output, stderr=messages)
        poller = threading.Thread(target=_poll, args=(psutil.Process(child.pid), cpu, peaks, finished))
        poller.start()
        try:
            _, status, waited = os.wait4(child.pid, 0)
        finally:
            wall = time.perf_counter() - started
            finished.set()
            poller.join()
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        if child.returncode:
            raise RuntimeError(f"{child.args!r} exited with {child.returncode}:\n{messages.read()}")
        total = max(waited.ru_utime + waited.ru_stime, sum(cpu.values()))
        # The command's first process may only supervise. Then the driver is the next.
        driver = max(
            [*peaks.values()][:2] if "off" not in child.args else [peaks.get(child.pid, 0)], default=0
        )
        return Usage(total, wall, driver, max(peaks.values(), default=0), output.read())


def peak_gb(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0.0


def _poll(root: psutil.Process, cpu: dict[int, float], peaks: dict[int, float], end: threading.Event) -> None:
    for turn in count():
        if end.wait(POLL_SECONDS):
            return
        with suppress(psutil.Error):
            for process in [root, *(() if turn % POLLS_A_SEARCH else root.children(recursive=True))]:
                with suppress(psutil.Error, OSError):
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    peaks[process.pid] = max(peak_gb(process.pid), peaks.get(process.pid, 0))
