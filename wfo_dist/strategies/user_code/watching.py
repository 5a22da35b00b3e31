"""Shows the values that the user's code holds or is handed while it runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from wfo_dist.strategies.user_code.places import is_library_file


@contextmanager
def watching(
    see: Callable[[FrameType, dict[str, Any]], None], is_paused: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """`see` is called as each of the user's functions returns, and each function that they call.

    It gets the frame, and the result under the name "" beside the variables of a user's function.
    """

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        if is_paused() or not (is_users(frame) or is_users(frame.f_back)):
            return None
        frame.f_trace_lines = False
        return on_return

    def on_return(frame: FrameType, event: str, result: Any) -> Any:
        if event == "return":
            see(frame, (dict(frame.f_locals) if is_users(frame) else {}) | {"": result})
        return on_return

    outer = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(outer)


def is_users(frame: FrameType | None) -> bool:
    return frame is not None and not is_library_file(frame.f_code.co_filename)
