"""The first run on a machine says that it is compiling, and has a second core compile what it will need last."""

import logging
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from wfo_dist import jit
from wfo_dist.engine.backtest import backtest_study
from wfo_dist.engine.pipeline import Request
from wfo_dist.engine.rehearsal import rehearsals
from wfo_dist.execution.runner import Budget, Meter
from wfo_dist.machine import local_cores
from wfo_dist.simulation.account import total_return
from wfo_dist.store import Store


def compile_ahead(request: Request) -> None:
    """A budget counts only the run's own processes, so under one nothing is started."""
    _begin(request.ray != "off" and request.meter.budget.amount is None)


def rehearse_accounts() -> None:
    """A backtest needs the kernels of the out-of-sample account, and none of a sweep's."""
    with TemporaryDirectory(prefix="wfo-", ignore_cleanup_errors=True) as folder:
        study = rehearsals(Path(folder))[0]
        request = Request(study, Store(f"{folder}/store"), None, Meter(Budget(), None), "off")
        backtest_study(request, {"fast": 3, "slow": 12})


@cache
def _begin(may_start_a_process: bool) -> None:
    if not jit.has_nothing_compiled_beside(total_return):
        return
    logging.getLogger("wfo_dist").warning("Compiling for this machine. It takes a while, and happens once.")
    if may_start_a_process and local_cores() > 1:
        threading.Thread(target=_in_another_process, daemon=True).start()


def _in_another_process() -> None:
    from wfo_dist.execution.processes import WorkerProcess

    process = WorkerProcess([__name__])
    with suppress(Exception):  # The run compiles whatever this does not.
        process.start()
        process.call(f"{__name__}:rehearse_accounts")
    process.close()
