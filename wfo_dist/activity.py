"""What this process is doing, written where a watchdog in another process can read it.

A process that has crashed, or that is stuck in compiled code, cannot say so itself. So it writes down
each task and each call of users' code beforehand, in a small file that both processes map.
"""

import ast
import json
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from math import inf
from typing import Any, NamedTuple

# The layout, in bytes. The two records are text that ends at a zero byte.
SIZE = 8192
_PID, _COMPILING, _TASK, _CALL = 0, 8, 16, 4096
_LONGEST_LABEL, _LONGEST_CALL = 300, 4000

Page = bytearray | mmap.mmap
_page: Page = bytearray(SIZE)
_serial = count()


class Limits(NamedTuple):
    """Of a task or, without a `label`, of each call of users' code outside any task."""

    label: str = ""
    forecast: float = 0.0
    timeout: float | None = None
    cpu_until: float = inf  # The CPU time of this process at which its budget is used up
    serial: int = 0


class Activity(NamedTuple):
    pid: int  # 0 before the process has started and after it has ended normally
    is_compiling: bool
    limits: Limits
    call: bytes  # Differs from one call to the next, and is empty between them

    def describe(self) -> str:
        """The call under way with its parameters and symbol, else the task."""
        with suppress(ValueError):
            _, name, symbol, parameters = self.call.decode(errors="replace").split("\x1f")
            with suppress(ValueError, SyntaxError):
                parameters = ", ".join(
                    f"{key}={value!r}" for key, value in ast.literal_eval(parameters).items()
                )
            return (f"{name}({parameters})" if parameters else name) + (f" on {symbol}" if symbol else "")
        return f"the task for {self.limits.label}" if self.limits.label else "wfo"


def publish_to(page: mmap.mmap) -> None:
    global _page
    _page = page
    page[_PID:_COMPILING] = os.getpid().to_bytes(8, "little")


def is_watched() -> bool:
    return isinstance(_page, mmap.mmap)


def note_normal_exit() -> None:
    _page[_PID:_COMPILING] = bytes(8)


def note_compiling(is_compiling: bool) -> None:
    _page[_COMPILING] = is_compiling


def set_limits(limits: Limits) -> None:
    limits = limits._replace(label=limits.label[:_LONGEST_LABEL], serial=next(_serial))
    record = json.dumps(limits).encode() + b"\0"
    _page[_TASK : _TASK + len(record)] = record


def begin_call(name: str, symbol: str, parameters: Mapping[str, Any] | str) -> None:
    """Takes about a microsecond, so it can precede every cell. It takes half that with `parameters` as text."""
    record = f"{next(_serial)}\x1f{name}\x1f{symbol}\x1f{parameters}\0".encode("utf-8", "replace")
    record = record[:_LONGEST_CALL]
    _page[_CALL : _CALL + len(record)] = record


def end_call() -> None:
    _page[_CALL] = 0


@contextmanager
def calling(name: str, symbol: str = "", parameters: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Around a call of users' code, which may be within another."""
    outer = _call()
    begin_call(name, symbol, parameters or {})
    try:
        yield
    finally:
        _page[_CALL : _CALL + len(outer) + 1] = outer + b"\0"


def note_parameters(parameters: Mapping[str, Any]) -> None:
    """The call under way moves on to another cell."""
    if outer := _call():
        _, name, symbol, _ = outer.decode(errors="replace").split("\x1f", 3)
        begin_call(name, symbol, parameters)


def _call() -> bytes:
    return bytes(_page[_CALL : _page.find(b"\0", _CALL)])


def read(page: Page | None = None) -> Activity:
    """From another process's page, or from this one's."""
    content = bytes((_page if page is None else page)[:SIZE])
    limits = Limits()
    with suppress(ValueError, TypeError):  # It is blank, or half written.
        limits = Limits(*json.loads(content[_TASK:_CALL].partition(b"\0")[0]))
    pid = int.from_bytes(content[_PID:_COMPILING], "little")
    return Activity(pid, bool(content[_COMPILING]), limits, content[_CALL:].partition(b"\0")[0])
