"""Running a study, and reading back what has been run."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from wfo_dist.api.arguments import Data, Duration, Place, request_of
from wfo_dist.api.saving import drafted, saved, signed
from wfo_dist.arrays import Floats
from wfo_dist.engine.backtest import backtest_study
from wfo_dist.engine.holdout import holdout_study
from wfo_dist.engine.pipeline import plan_study
from wfo_dist.engine.rescoring import rescore
from wfo_dist.errors import InputError
from wfo_dist.execution.runner import Budget, Listener, Meter
from wfo_dist.ledger import Ledger
from wfo_dist.ledger.history import history
from wfo_dist.nightly.recording import run_study
from wfo_dist.report.reported import Reported, read_result
from wfo_dist.results.instrument_tables import Address
from wfo_dist.results.result import Result
from wfo_dist.results.summary import build_result
from wfo_dist.schemas import LedgerListing, StudyPlan
from wfo_dist.store import open_store
from wfo_dist.study.cells import Value
from wfo_dist.study.study import StudySource


def run(
    study: StudySource,
    data: Data = None,
    store: Place = None,
    *,
    out: Place = None,
    ray: str = "auto",
    workers: int | None = None,
    budget: float | None = None,
    price: float | None = None,
    deadline: Duration = None,
    task_timeout: Duration = None,
    progress: Listener | None = None,
) -> Reported:
    """Walk a study forward, reusing whatever the store already holds.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        out: A folder or an s3:// URI for the result's files. Without it, none are written.
        ray: Where tasks run: "auto", "off" (in this process), "local", or a Ray cluster's address.
        workers: The most workers to use, each with one CPU.
        budget: The most to spend, in the money of `price`.
        price: What a CPU-hour costs.
        deadline: Take the cheapest cluster that finishes in this time: seconds, or text like "10m".
        task_timeout: Stop if one task takes longer than this: seconds, or text like "10m".
        progress: Called as the work goes on, with an object that has `stage`, `done` and `total`.
    """
    meter = Meter(Budget(budget, price), progress, task_timeout, deadline)
    request = request_of(study, data, store, meter, ray, workers, out)
    result = run_study(request, build_result if out is None else drafted)
    return saved(signed(result, "run", study, data, request), out)


def plan(
    study: StudySource,
    data: Data = None,
    store: Place = None,
    *,
    ray: str = "auto",
    workers: int | None = None,
    price: float | None = None,
    deadline: Duration = None,
    task_timeout: Duration = None,
) -> StudyPlan:
    """The folds, trials, tasks, memory, time and cost of a run. Nothing is counted.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        ray: Where tasks run: "auto", "off" (in this process), "local", or a Ray cluster's address.
        workers: The most workers to use, each with one CPU.
        price: What a CPU-hour costs.
        deadline: Take the cheapest cluster that finishes in this time: seconds, or text like "10m".
        task_timeout: Stop if one task takes longer than this: seconds, or text like "10m".
    """
    meter = Meter(Budget(None, price), None, task_timeout, deadline)
    return cast(StudyPlan, plan_study(request_of(study, data, store, meter, ray, workers)))


def backtest(
    study: StudySource,
    parameters: Mapping[str, Value] | None = None,
    data: Data = None,
    store: Place = None,
    *,
    out: Place = None,
) -> Reported:
    """One parameter set over all the data after the warm-up. It counts as a trial on each instrument.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        parameters: One value for each parameter that has several in the study.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        out: A folder or an s3:// URI for the result's files. Without it, none are written.
    """
    request = request_of(study, data, store, Meter(Budget(), None), "off", None, out)
    result = backtest_study(request, parameters or {})
    settings = [word for name, value in (parameters or {}).items() for word in ("--set", f"{name}={value!r}")]
    return saved(signed(result, "backtest", study, data, request, *settings), out)


def holdout(
    study: StudySource,
    data: Data = None,
    store: Place = None,
    *,
    force: bool = False,
    out: Place = None,
    ray: str = "auto",
    workers: int | None = None,
    task_timeout: Duration = None,
    progress: Listener | None = None,
) -> Reported:
    """The one look at the sessions from `validation.holdout_from` on. Asking again gives the recorded result.

    It has `.summary` and `.oos`, of those sessions alone.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        force: Look even though another specification already has.
        out: A folder or an s3:// URI for the result's files. Without it, none are written.
        ray: Where tasks run: "auto", "off" (in this process), "local", or a Ray cluster's address.
        workers: The most workers to use, each with one CPU.
        task_timeout: Stop if one task takes longer than this: seconds, or text like "10m".
        progress: Called as the work goes on, with an object that has `stage`, `done` and `total`.
    """
    request = request_of(study, data, store, Meter(Budget(), progress, task_timeout), ray, workers, out)
    return saved(signed(holdout_study(request, force), "holdout", study, data, request), out)


def load(results: str | Path) -> Reported:
    """Read a result back from its files.

    Args:
        results: The folder or s3:// URI that a run's `out` named.
    """
    return read_result(results)


def instrument_report(
    result: Result, symbol: str, store: Place = None, study: StudySource | None = None, data: Data = None
) -> bytes:
    """A page on one instrument. If the store has lost its scores, `study` makes them again, uncounted."""
    from wfo_dist.report.one_instrument import instrument_page

    store = store or result.summary["work"]["store"]

    def again(address: Address) -> Floats:
        # No code is run on the word of a stored file, so the study has to be named.
        if study is None:
            raise InputError(
                f"The store {store} does not have the scores of {symbol}. Give --store if it has moved, "
                "or --study with the run's study file to compute them again."
            )
        request = request_of(study, data, store, Meter(Budget(), None), "off", None)
        return rescore(request, symbol, address, result.summary["oos"]["last_session"])

    return instrument_page(result, symbol, open_store(store), again)


def trials(store: Place = None) -> LedgerListing:
    """The ledger: everything that has been tried in a store.

    Args:
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
    """
    return history(Ledger(open_store(store)))
