"""Ends a trace at any code, the user's or an installed package's, that could tell stand-ins from real values.

Stand-ins raise where real values would not, and the reverse, so an exception handler could take the wrong path.
And `type`, unlike `isinstance`, cannot be told what they stand for.
"""

import dis
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from wfo_dist.strategies.tracing.graph import Untraceable, line_at_fault, running_frames
from wfo_dist.strategies.user_code import UserCode
from wfo_dist.strategies.user_code.syntax import line_of_handler

_KNOWN = {"wfo_dist", "numpy", "pandas", "talib", "numba", *sys.stdlib_module_names}
# What these call is never given a stand-in, and to stop an import halfway would leave a broken module.
_OWN_BUSINESS = {"numpy", "pandas", "numba", "importlib"}

Refuse = Callable[..., Untraceable]


def undetected(source: UserCode, refuse: Refuse) -> AbstractContextManager[None]:
    """Around a traced call. It raises `refuse(reason=...)`. Most code has nothing suspect, and is not watched."""
    suspects, uses_others = _suspects(source), not _KNOWN.issuperset(source.packages)
    return _watching(suspects, uses_others, refuse) if suspects or uses_others else nullcontext()


@contextmanager
def _watching(suspects: set[CodeType], uses_others: bool, refuse: Refuse) -> Iterator[None]:
    def watch(frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code not in suspects and not (uses_others and _is_suspect_helper(frame)):
            return None
        handler, type_tests = _suspect_lines(frame.f_code)
        if handler:
            raise refuse(reason=line_at_fault(frame.f_code.co_filename, handler, "catches exceptions"))
        if event == "line" and frame.f_lineno in type_tests:
            raise refuse(reason=line_at_fault(frame.f_code.co_filename, frame.f_lineno))
        return watch

    outer = sys.gettrace()
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(outer)


@lru_cache(maxsize=8)
def _suspects(source: UserCode) -> set[CodeType]:
    return {code for code in source.reached if any(_suspect_lines(code))}


def _is_suspect_helper(frame: FrameType) -> bool:
    """An installed package counts by name, so its code is first seen when it runs."""
    if _package(frame) in _KNOWN or not any(_suspect_lines(frame.f_code)):
        return False
    return _OWN_BUSINESS.isdisjoint(_package(caller) for caller, _ in running_frames(frame))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@lru_cache(maxsize=4096)
def _suspect_lines(code: CodeType) -> tuple[int | None, set[int | None]]:
    return line_of_handler(code), _lines_with_type(code)


def _lines_with_type(code: CodeType) -> set[int | None]:
    steps = dis.get_instructions(code) if "type" in code.co_names else ()
    return {
        step.positions and step.positions.lineno
        for step in steps
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == "type"
    }
