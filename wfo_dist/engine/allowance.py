"""A task that is stopped once it has used its share of a budget."""

import signal
import threading
from dataclasses import dataclass
from typing import Any

from wfo_dist.engine.executors import Task

_REPEAT_SECONDS = 0.5  # An exception raised within a finaliser is dropped.


class Stopped(BaseException):
    """Not an Exception, so that it passes through a strategy and is never taken for its fault."""


@dataclass(frozen=True, eq=False)
class Allowed:
    """Gives the task's result, or the class `Stopped` after `cpu_seconds`. What it had stored is kept."""

    task: Task
    cpu_seconds: float

    @property
    def seconds(self) -> float:
        return self.task.seconds

    @property
    def label(self) -> str:
        return self.task.label

    def run(self, context: Any) -> Any:
        # Only the main thread receives signals.
        if self.cpu_seconds > 1e8 or threading.current_thread() is not threading.main_thread():
            return self.task.run(context)
        previous = signal.signal(signal.SIGPROF, _stop)
        try:
            try:
                signal.setitimer(signal.ITIMER_PROF, max(self.cpu_seconds, 0.01), _REPEAT_SECONDS)
                return self.task.run(context)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except Stopped:
            return Stopped
        finally:
            signal.signal(signal.SIGPROF, previous or signal.SIG_DFL)


def _stop(*_: object) -> None:
    raise Stopped
