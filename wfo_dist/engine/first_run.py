"""The first run on a machine says that it is compiling, and has a second core compile what it will need last."""

import atexit
import logging
import threading
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from wfo_dist import jit
from wfo_dist.arrays import Bools
from wfo_dist.engine.backtest import backtest_study
from wfo_dist.engine.pipeline import Request
from wfo_dist.engine.rehearsal import rehearsals
from wfo_dist.execution.runner import Budget, Meter
from wfo_dist.machine import local_cores
from wfo_dist.simulation.account import total_return
from wfo_dist.store import Store
from wfo_dist.strategies import Bars, strategy


def compile_ahead(request: Request) -> None:
    if jit.has_nothing_compiled_beside(total_return):
        _say_so()
        if request.may_use_second_core:
            _start_helper()


def rehearse_accounts(folder: str) -> None:
    """A backtest needs the kernels of the out-of-sample account, and none of a sweep's."""
    study = rehearsals(Path(folder))[0].changed({"strategy": {"use": _alternating}}, "the rehearsal")
    request = Request(study, Store(f"{folder}/store"), None, Meter(Budget(), None), "off")
    backtest_study(request, {"fast": 3, "slow": 12})


@strategy
def _alternating(bars: Bars, fast: int, slow: int) -> Bools:
    """It has no indicator and cannot be traced, so it does not wait for the kernels that the run compiles first."""
    return np.arange(len(bars.close.tolist())) % slow < fast


@cache
def _say_so() -> None:
    logging.getLogger("wfo_dist").warning("Compiling for this machine. It takes a while, and happens once.")


@cache
def _start_helper() -> None:
    from wfo_dist.execution.processes import WorkerProcess

    def rehearse() -> None:
        # The run compiles whatever this does not.
        with suppress(Exception), TemporaryDirectory(prefix="wfo-") as folder, closing(process):
            process.start()
            process.call(f"{__name__}:rehearse_accounts", folder)

    if local_cores() > 1:
        process, thread = WorkerProcess([__name__]), threading.Thread(target=rehearse, daemon=True)
        thread.start()
        # If the program ends first, the process is ended and then its files are removed.
        atexit.register(thread.join, 5)
        atexit.register(process.kill)
