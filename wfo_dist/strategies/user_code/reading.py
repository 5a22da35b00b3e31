"""Refuses code that reads a data file while it runs: no digest covers the file, so results would go stale."""

import os
import re
import sys
from functools import cache
from types import CodeType, FrameType
from typing import Any

from wfo_dist.strategies.user_code.places import is_library_file

_READER = re.compile(r"read\w*|load\w*|genfromtxt|fromfile|memmap|(Dict)?Reader|ExcelFile")
_CODE_FILES = (".py", ".pyc", ".nbi", ".nbc")
_SYSTEM = ("/sys/", "/proc/", "/dev/", "/etc/", "/usr/share/")  # Libraries look up cores and time zones.
_CALLERS = ("wfo_dist.strategies", "wfo_dist.indicators", "wfo_dist.models", "wfo_dist.engine.prepare")


def watch_if_reader(code: CodeType, global_names: set[str]) -> None:
    """The hook slows the whole process a little and cannot be removed, so it waits for a suspect."""
    if "open" in global_names or any(map(_READER.fullmatch, code.co_names)):
        _watch()


@cache
def _watch() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_WRONLY:
        return
    path = os.fsdecode(arguments[0])
    if path.endswith(_CODE_FILES) or path.startswith(_SYSTEM):
        return
    if _asked_by_a_rule(sys._getframe(1)) and not is_library_file(path):
        raise RuntimeError(
            f"it reads {path} as it runs, so a change to that file would go unnoticed. Give dated values as "
            "an outside series, under [data.series]. Read anything else into a constant, outside the function"
        )


def _asked_by_a_rule(frame: FrameType | None) -> bool:
    """Whether the engine called the user's code, which asked for the file. Importing a module is no call."""
    asked = False
    while frame is not None and frame.f_code.co_name != "<module>":
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if module.startswith(("wfo_dist.", "numba.")):
            return asked and module.startswith(_CALLERS)
        if not asked and not is_library_file(code.co_filename):
            if not any(name == "open" or _READER.fullmatch(name) for name in code.co_names):
                return False
            asked = True
        frame = frame.f_back
    return False
