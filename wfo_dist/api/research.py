"""Looking into a study, and setting results side by side."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from wfo_dist.api.arguments import Data, Duration, Place, request_of
from wfo_dist.api.saving import signed, write_out
from wfo_dist.api.studies import load
from wfo_dist.engine.rescoring import finished_work
from wfo_dist.engine.walk_forward import WalkForward
from wfo_dist.execution.runner import Budget, Listener, Meter
from wfo_dist.results.result import Result
from wfo_dist.search.export import export_scores, export_searches
from wfo_dist.study.cells import Value
from wfo_dist.study.study import StudySource

if TYPE_CHECKING:
    import pandas as pd

    from wfo_dist.report.comparison import RunComparison
    from wfo_dist.report.explanation import Explanation
    from wfo_dist.report.matrix import Matrix
    from wfo_dist.report.swept import Swept

Lengths = Iterable[int | str] | int | str


def sweep(
    study: StudySource,
    data: Data = None,
    store: Place = None,
    *,
    out: Place = None,
    ray: str = "auto",
    workers: int | None = None,
    budget: float | None = None,
    price: float | None = None,
    task_timeout: Duration = None,
    progress: Listener | None = None,
) -> "Swept":
    """Score the whole grid on all the data, without folds or a verdict. Every cell counts as a trial.

    The result has `.surface`, `.best` and `.chosen` as DataFrames, `.summary`, and `.figure()` for the heat map.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`. It needs no `[validation]`.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        out: A folder or an s3:// URI for the result's files. Without it, none are written.
        ray: Where tasks run: "auto", "off" (in this process), "local", or a Ray cluster's address.
        workers: The most workers to use, each with one CPU.
        budget: The most to spend, in the money of `price`.
        price: What a CPU-hour costs.
        task_timeout: Stop if one task takes longer than this: seconds, or text like "10m".
        progress: Called as the work goes on, with an object that has `stage`, `done` and `total`.
    """
    from wfo_dist.engine.sweep import sweep_study
    from wfo_dist.report.swept import Swept

    meter = Meter(Budget(budget, price), progress, task_timeout)
    request = request_of(study, data, store, meter, ray, workers, out)
    found = signed(Swept(*sweep_study(request)), "sweep", study, data, request)
    write_out(found, out)
    return found


def matrix(
    study: StudySource,
    data: Data = None,
    store: Place = None,
    *,
    train: Lengths = (),
    test: Lengths = (),
    out: Place = None,
    ray: str = "auto",
    workers: int | None = None,
    budget: float | None = None,
    price: float | None = None,
    task_timeout: Duration = None,
    progress: Listener | None = None,
) -> "Matrix":
    """Walk a study forward with every pair of some training and test lengths, on common dates. Each is counted.

    The result has `.entries`, `.efficiency` and `.returns` as DataFrames, `.summary`, and `.figure()` for the heat map.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        train: Training lengths, in sessions or as text like "3y". By default, five around the study's own.
        test: Test lengths, in the same way.
        out: A folder or an s3:// URI for the result's files. Without it, none are written.
        ray: Where tasks run: "auto", "off" (in this process), "local", or a Ray cluster's address.
        workers: The most workers to use, each with one CPU.
        budget: The most to spend, in the money of `price`.
        price: What a CPU-hour costs.
        task_timeout: Stop if one task takes longer than this: seconds, or text like "10m".
        progress: Called as the work goes on, with an object that has `stage`, `done` and `total`.
    """
    from wfo_dist.engine.matrix import matrix_study
    from wfo_dist.report.matrix import Matrix

    meter = Meter(Budget(budget, price), progress, task_timeout)
    request = request_of(study, data, store, meter, ray, workers, out)
    found = Matrix(*matrix_study(request, _listed(train), _listed(test)))
    tried = found.summary["settings"]["validation"]
    lengths = [f"--{name}={','.join(map(str, tried[name]))}" for name in ("train", "test")]
    signed(found, "matrix", study, data, request, *lengths)
    write_out(found, out)
    return found


def _listed(lengths: Lengths) -> list[int | str]:
    """Text may have several, with commas between them."""
    given = [lengths] if isinstance(lengths, int | str) else lengths
    return [part for length in given for part in str(length).split(",")]


def compare(*results: Result | str | Path) -> "RunComparison":
    """Set results side by side on their common dates, with an interval for each difference. Nothing is counted.

    Args:
        results: Two or more results, or the folders or s3:// URIs that their `out` named.
    """
    from wfo_dist.report.comparison import RunComparison

    named: dict[str, Result] = {}
    for number, result in enumerate(results, 1):
        name = result.summary["name"] if isinstance(result, Result) else str(result)
        named[f"{name} ({number})" if name in named else name] = (
            result if isinstance(result, Result) else load(result)
        )
    return RunComparison(named)


def explain(
    study: StudySource,
    symbol: str,
    date: date | str | None = None,
    data: Data = None,
    store: Place = None,
    *,
    parameters: Mapping[str, Value] | None = None,
    bars: int | None = None,
    path: int = 0,
) -> "Explanation":
    """Why a study that has been run traded an instrument as it did. Nothing is counted, and nothing held back is shown.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        symbol: The instrument.
        date: A session, or a time in one on the bars' own clock. By default, the last session.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        parameters: Explain the backtest that had these values, and not the run.
        bars: How many bars to give around the date. The default is 200, or 20,000 without a date.
        path: Which path of a `cpcv` study.
    """
    from wfo_dist.engine.explain import Question, explain_study
    from wfo_dist.report.explanation import Explanation

    request = request_of(study, data, store, Meter(Budget(), None), "off", None)
    return Explanation(explain_study(request, Question.of(symbol, date, bars, path), parameters))


def scores(
    study: StudySource,
    data: Data = None,
    store: Place = None,
    *,
    symbols: Sequence[str] = (),
    folds: Sequence[int] = (),
) -> "pd.DataFrame":
    """Every trial of a study that has been run, with a row for each instrument, fold and cell. Nothing is counted.

    The columns are `symbol`, `fold`, the parameters, `train_score`, `neighbourhood_score` and `is_eligible`.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        symbols: Whose scores to give. By default, every instrument's.
        folds: Which folds to give. By default, all that were tested.
    """
    return pa.concat_tables(_score_tables(_walk(study, data, store), symbols, folds)).to_pandas()


def export(
    study: StudySource,
    out: str | Path,
    data: Data = None,
    store: Place = None,
    *,
    symbols: Sequence[str] = (),
    folds: Sequence[int] = (),
) -> list[str]:
    """Write a finished search to a new file. Returns the names of any Optuna studies that it holds.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        out: The file to create. A `.csv` or `.parquet` file gets the table that `scores` gives. Any other is an
            SQLite file, with a sampler's searches as Optuna studies.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        symbols: Whose searches to write. By default a table has all, and Optuna gets the first instrument's.
        folds: Which folds to write. By default a table has all, and Optuna gets the last that was tested.
    """
    walk, file = _walk(study, data, store), Path(out).expanduser()
    if file.suffix.lower() not in (".csv", ".parquet"):
        return export_searches(walk.scorer, symbols, folds, file)
    export_scores(_score_tables(walk, symbols, folds), file)
    return []


def _walk(study: StudySource, data: Data, store: Place) -> WalkForward:
    return WalkForward(request_of(study, data, store, Meter(Budget(), None), "off", None).job(verify=False))


def _score_tables(walk: WalkForward, symbols: Sequence[str], folds: Sequence[int]) -> Iterator[pa.Table]:
    from wfo_dist.search.scores import score_tables

    finished_work(walk)
    return score_tables(walk.schedule, symbols, folds)
