"""Ends a trace at any of the user's code that could tell stand-ins from real values, however it is reached.

Stand-ins raise where real values would not, and the reverse, so an exception handler could take the wrong path.
And `type`, unlike `isinstance`, cannot be told what they stand for.
"""

import dis
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from wfo_dist.strategies.tracing.graph import Untraceable, line_at_fault
from wfo_dist.strategies.user_code import UserCode

_SWALLOW_NOTHING = {"errstate", "catch_warnings", "option_context"}  # In a `with`

Suspects = dict[CodeType, tuple[int | None, set[int | None]]]  # The lines of a handler, and of any `type`
Refuse = Callable[..., Untraceable]


def undetected(source: UserCode, refuse: Refuse) -> AbstractContextManager[None]:
    """Around a traced call. It raises `refuse(reason=...)`. Most code has nothing suspect, and is not watched."""
    suspects = _suspects(source)
    return _watching(suspects, refuse) if suspects else nullcontext()


@contextmanager
def _watching(suspects: Suspects, refuse: Refuse) -> Iterator[None]:
    def watch(frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code not in suspects:
            return None
        handler, type_tests = suspects[frame.f_code]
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
def _suspects(source: UserCode) -> Suspects:
    found = {code: (_line_of_handler(code), _lines_with_type(code)) for code in source.reached}
    return {code: lines for code, lines in found.items() if any(lines)}


def _line_of_handler(code: CodeType) -> int | None:
    """Of the first `except` or `finally`, or of a `with` that may swallow an exception."""
    may_swallow = "suppress" in code.co_names or _SWALLOW_NOTHING.isdisjoint(code.co_names)
    for entry, step in pairwise(dis.get_instructions(code) if code.co_exceptiontable else ()):
        if entry.opname == "PUSH_EXC_INFO" and (step.opname != "WITH_EXCEPT_START" or may_swallow):
            return (step.positions and step.positions.lineno) or code.co_firstlineno
    return None


def _lines_with_type(code: CodeType) -> set[int | None]:
    steps = dis.get_instructions(code) if "type" in code.co_names else ()
    return {
        step.positions and step.positions.lineno
        for step in steps
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == "type"
    }
