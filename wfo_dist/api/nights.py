"""The nightly job, and the coming session's orders."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from wfo_dist.api.arguments import Data, Duration, Place, request_of
from wfo_dist.api.saving import refuse_out_among_data, saved, signed
from wfo_dist.data.positions import read_positions
from wfo_dist.documents import as_json
from wfo_dist.errors import InputError, WfoError
from wfo_dist.execution.runner import Budget, Listener, Meter
from wfo_dist.nightly.history import listing
from wfo_dist.nightly.night import Night, broken, revalidate_study, told
from wfo_dist.nightly.orders import Funds, OrderList, order_list, orders_of_study
from wfo_dist.results.result import Result
from wfo_dist.store import open_store
from wfo_dist.store.locations import folder_name, write_files
from wfo_dist.study.study import Study, StudySource, salvaged

Positions = str | Path | Mapping[str, float] | None


def revalidate(
    study: StudySource,
    data: Data = None,
    store: Place = None,
    *,
    out: Place = None,
    as_of: date | str | None = None,
    equity: float | None = None,
    positions: Positions = None,
    lot: float | None = None,
    ray: str = "auto",
    workers: int | None = None,
    budget: float | None = None,
    price: float | None = None,
    task_timeout: Duration = None,
    progress: Listener | None = None,
) -> Night:
    """Run on today's data and compare with the previous run of that name.

    A study that breaks raises nothing: see the night's `exit_status`, and the "error" in its `document`.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        out: A folder or an s3:// URI for the result's files. Without it, none are written.
        as_of: The date to take as today's.
        equity: The money in the account, for the quantities in `orders.csv`.
        positions: What is really held, in shares or contracts: a file of `symbol` and `quantity`, or a dict.
        lot: The smallest quantity that can be traded. By default the study's `lot`, or else 1.
        ray: Where tasks run: "auto", "off" (in this process), "local", or a Ray cluster's address.
        workers: The most workers to use, each with one CPU.
        budget: The most to spend, in the money of `price`.
        price: What a CPU-hour costs.
        task_timeout: Stop if one task takes longer than this: seconds, or text like "10m".
        progress: Called as the work goes on, with an object that has `stage`, `done` and `total`.
    """
    today = _today(as_of)
    try:
        request = request_of(
            study, data, store, Meter(Budget(budget, price), progress, task_timeout), ray, workers
        )
        refuse_out_among_data(request.study, out)
        funds = _funds(equity, positions, lot)
    except Exception as error:
        return broken_night(study, error, store)

    def publish(result: Result, changes: dict[str, Any]) -> Result:
        nightly = {"changes.json": as_json(changes), "orders.csv": order_list(result, funds).csv()}
        return saved(signed(result, "run", study, data, request), out, nightly)

    return revalidate_study(request, today, out, publish)


def orders(
    study: StudySource,
    equity: float,
    data: Data = None,
    store: Place = None,
    *,
    positions: Positions = None,
    lot: float | None = None,
    out: Place = None,
    as_of: date | str | None = None,
    ray: str = "auto",
    workers: int | None = None,
    progress: Listener | None = None,
) -> OrderList:
    """The coming session's orders, in shares or contracts, as `.rows`, `.frame` and `.csv()`. Nothing is sent.

    Args:
        study: The path of a study file, the same tables as a dict, or a `Study`.
        equity: The money in the account.
        data: Bars to use in place of `data.path`: a path, a DataFrame, or a dict of DataFrames by symbol.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
        positions: What is really held, in shares or contracts: a file of `symbol` and `quantity`, or a dict.
        lot: The smallest quantity that can be traded. By default the study's `lot`, or else 1.
        out: A folder or an s3:// URI for `orders.csv` and `orders.json`. Without it, none are written.
        as_of: The date to take as today's.
        ray: Where tasks run: "auto", "off" (in this process), "local", or a Ray cluster's address.
        workers: The most workers to use, each with one CPU.
        progress: Called as the work goes on, with an object that has `stage`, `done` and `total`.
    """
    funds, today = _funds(equity, positions, lot), _today(as_of)
    request = request_of(study, data, store, Meter(Budget(), progress), ray, workers, out)
    found = orders_of_study(request, funds, today)
    if out is not None:
        write_files(
            out, {"orders.csv": found.csv().encode(), "orders.json": as_json(found.document).encode()}
        )
    return found


def revalidate_each(
    studies: Sequence[StudySource], out: str, skip: int = 0, **options: Any
) -> Iterator[Night]:
    """`revalidate` one after another, each into a folder of its name under `out`, but for the first `skip`."""
    taken: dict[str, StudySource] = {}
    for number, study in enumerate(studies):
        try:
            folder = folder_name(Study.load(study).name)
            if (first := taken.setdefault(folder.casefold(), study)) != study:
                raise InputError(f"It has the name of {first}, and would replace its results. Rename one.")
        except Exception as error:
            if number >= skip:
                yield broken_night(study, error, options.get("store"))
        else:
            if number >= skip:
                yield revalidate(study, out=f"{out.rstrip('/')}/{folder}", **options)


def broken_night(source: StudySource, error: Exception, store: Place = None) -> Night:
    """Of a study that did not start, or whose process was lost. Its webhook is told."""
    (name, alerts), opened = salvaged(source), None
    with suppress(WfoError):
        opened = open_store(
            store, Path(source).expanduser().parent if isinstance(source, str | Path) else None
        )
    shown = str(source) if isinstance(source, str | Path) else name
    with suppress(Exception):
        shown = Study.load(source).name
    return told(broken(shown, error), alerts, name, opened)


def runs(name: str | None = None, store: Place = None) -> dict[str, Any]:
    """Each study's latest run or, given a name, all that its runs published.

    Args:
        name: A study's name.
        store: The folder or s3:// URI of the store. The default is that of the commands' `--store`.
    """
    return listing(open_store(store), name)


def _today(as_of: date | str | None) -> date | None:
    return date.fromisoformat(str(as_of)[:10]) if as_of else None


def _funds(equity: float | None, positions: Positions, lot: float | None) -> Funds:
    return Funds(equity, None if positions is None else read_positions(positions), lot)
