"""The Python entry points. Each command of `wfo` is a thin layer over one of them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wfo_dist.engine.assessment.holdout import holdout_study
from wfo_dist.engine.backtest import backtest_study
from wfo_dist.engine.dispatcher import Budget, Listener, Meter
from wfo_dist.engine.pipeline import Request, plan_study, run_study
from wfo_dist.engine.result import Result
from wfo_dist.ledger import Ledger
from wfo_dist.ledger.history import history
from wfo_dist.store import Store
from wfo_dist.store.locations import write_files
from wfo_dist.study.cells import Value
from wfo_dist.study.study import Study, StudySource

Place = str | Path | None


def run(
    study: StudySource,
    data: Any = None,
    store: Place = None,
    *,
    out: Place = None,
    ray: str = "auto",
    workers: int | None = None,
    budget: float | None = None,
    price: float | None = None,
    progress: Listener | None = None,
) -> Result:
    """Walk a study forward, reusing whatever the store already holds.

    `study` is a path, a dict or a `Study`. `data` replaces `data.path`: a path, a DataFrame, or a dict of
    DataFrames by symbol. `store` defaults to `$WFO_STORE`, else `.wfo`. Files are written only if `out` is
    given. `ray` is "auto", "off", "local" or a cluster's address. `price` is that of a CPU-hour.
    """
    meter = Meter(Budget(budget, price), progress)
    return _saved(run_study(_request(study, data, store, meter, ray, workers)), out)


def plan(
    study: StudySource,
    data: Any = None,
    store: Place = None,
    *,
    ray: str = "auto",
    workers: int | None = None,
    price: float | None = None,
) -> dict[str, Any]:
    """The folds, trials, tasks, memory, time and cost of a run. Nothing is counted."""
    return plan_study(_request(study, data, store, Meter(Budget(None, price), None), ray, workers))


def backtest(
    study: StudySource,
    parameters: Mapping[str, Value] | None = None,
    data: Any = None,
    store: Place = None,
    *,
    out: Place = None,
) -> Result:
    """One parameter set over all the data after the warm-up. It counts as a trial on each instrument."""
    request = _request(study, data, store, Meter(Budget(), None), "off", None)
    return _saved(backtest_study(request, parameters or {}), out)


def holdout(
    study: StudySource,
    data: Any = None,
    store: Place = None,
    *,
    force: bool = False,
    out: Place = None,
    ray: str = "auto",
    workers: int | None = None,
    progress: Listener | None = None,
) -> Result:
    """The one look at the sessions from `validation.holdout_from` on. Asking again gives the recorded result.

    It has `.summary` and `.oos`, of those sessions alone. `force` allows a look at a spent period.
    """
    request = _request(study, data, store, Meter(Budget(), progress), ray, workers)
    return _saved(holdout_study(request, force), out)


def trials(store: Place = None) -> dict[str, Any]:
    """The ledger: everything that has been tried in a store."""
    return history(Ledger(_store(store)))


def _store(store: Place) -> Store:
    return Store(store or os.environ.get("WFO_STORE") or ".wfo")


def _request(
    source: StudySource, data: Any, store: Place, meter: Meter, ray: str, workers: int | None
) -> Request:
    study = Study.load(source)
    if isinstance(data, str | Path):
        moved = study.data.model_copy(update={"path": str(data)}).anchored(Path.cwd())
        study, data = study.model_copy(update={"data": moved}), None
    return Request(study, _store(store), data, meter, ray, workers)


def _saved(result: Result, out: Place) -> Result:
    if out is not None:
        write_files(out, result.files())
    return result
