"""A worker process: it runs the tasks that arrive on its standard input, and answers on its standard output."""

import gc
import os
import pickle
import sys
import time
import traceback
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

from wfo_dist.errors import WfoError
from wfo_dist.execution import watchdog
from wfo_dist.execution.executor import measured
from wfo_dist.hashing import digest
from wfo_dist.machine import keep_freed_memory
from wfo_dist.version import __version__

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Another version of one of these can change a result's last bits, or what a pickled task means.
_NUMERIC_LIBRARIES = ("numpy", "pandas", "numba", "scipy", "pyarrow", "optuna", "rustuna")


@dataclass
class Reply:
    result: Any = None
    cpu_seconds: float = 0
    peak_bytes: int = 0
    failure: "Failure | None" = None
    has_context: bool = True  # False if the failure came from loading it


class Failure:
    """An exception in parts, since one whose constructor takes its own arguments does not unpickle."""

    def __init__(self, error: BaseException) -> None:
        import cloudpickle

        self._trace = "".join(traceback.format_exception(error))
        try:
            self._parts = cloudpickle.dumps((type(error), error.args, vars(error)))
        except Exception:
            self._parts = cloudpickle.dumps((type(error), (str(error),), {}))

    def rebuilt(self, host: str) -> BaseException:
        kind, args, attributes = pickle.loads(self._parts)
        error: BaseException = kind.__new__(kind, *args)
        error.args = args
        vars(error).update(attributes)
        error.__cause__ = RuntimeError(f"on {host}:\n{self._trace}")
        return error


class TaskRunner:
    """Runs tasks against the context that it was last sent."""

    def __init__(self) -> None:
        self._context: Any = None

    def run(self, task: bytes, context: bytes | None) -> tuple[bytes, float]:
        """The pickled Reply, and this process's CPU time so far."""
        import cloudpickle

        has_context = False
        try:
            if context is not None:
                if self._context is not None:
                    self._context = None
                    gc.collect()  # The last stage's may hold an instrument's indicators.
                self._context = pickle.loads(context)
            loaded, has_context = pickle.loads(task), True
            done = measured(loaded, self._context)
            reply = cloudpickle.dumps(Reply(done.result, done.cpu_seconds, done.peak_bytes))
        except BaseException as error:  # A user's sys.exit() too: it must not pass for a lost worker.
            reply = cloudpickle.dumps(Reply(failure=Failure(error), has_context=has_context))
        return reply, time.process_time()


def serve(
    requests: IO[bytes], replies: IO[bytes], watchdog_file: str, parent: int, preload: list[str]
) -> None:
    """The life of the process. `preload` names the modules that its tasks will need."""
    watchdog.be_watched(watchdog_file, parent)
    if sys.platform != "win32":
        # If a process that users' code forks kept the pipe open, the driver would not see this one end.
        os.register_at_fork(after_in_child=lambda: os.dup2(0, replies.fileno(), inheritable=False))
    gc.disable()  # Imports make many objects but no garbage.
    for module in preload:
        import_module(module)
    if "numba" in sys.modules:
        watchdog.note_compiling()
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    keep_freed_memory(True)
    runner, answer = TaskRunner(), (b"", time.process_time())
    while True:
        try:
            replies.write(pickle.dumps(answer))
            replies.flush()
            request = pickle.load(requests)
        except (EOFError, OSError):  # The parent has gone.
            os._exit(0)
        answer = runner.run(*request)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()


def engine_identity() -> str:
    """The version, with a digest of the source: two checkouts may differ under one version number."""
    package = Path(__file__).parents[1]
    sources = {path.relative_to(package).as_posix(): path.read_bytes() for path in package.rglob("*.py")}
    return f"wfo_dist {__version__} (source {digest(sources)[:12]})"


def installed() -> list[str]:
    """What must be the same on every machine of a cluster."""
    return [engine_identity(), *(f"{name} {version(name)}" for name in _NUMERIC_LIBRARIES)]


def refuse_other_versions(host: str, theirs: list[str], ours: list[str]) -> None:
    for their, our in zip(theirs, ours, strict=False):
        if their != our:
            raise WfoError(
                f"The worker on {host} has {their}, but this run uses {our}. Install the same wheel on every "
                "machine, with the versions that `pip freeze` lists on this one."
            )
