"""The commands on one study: `run`, `plan`, `backtest`, `holdout` and `report`."""

from typing import Annotated

import typer

from wfo_dist.cli import options
from wfo_dist.cli.start import Inputs


def run(
    study: options.StudyFile,
    store: options.StoreUri = None,
    out: options.Out = None,
    data: options.DataPath = None,
    ray: options.Ray = "auto",
    workers: options.Workers = None,
    budget: options.Budget = None,
    price: options.Price = None,
    deadline: options.Deadline = None,
    task_timeout: options.TaskTimeout = None,
    as_json: options.AsJson = False,
) -> None:
    """Walk a study forward. Running it again resumes or extends it."""
    # The bill counts only the driver and the workers.
    inputs = Inputs(study, data, store, may_read_ahead=price is None and workers != 1)
    with options.working(ray, [budget, task_timeout], inputs=inputs):
        from wfo_dist import api
        from wfo_dist.report.progress import progress_display
        from wfo_dist.report.terminal import describe_result

        out = out or options.default_out(study)
        with progress_display() as progress:
            result = api.run(
                study,
                data,
                store,
                out=out,
                ray=ray,
                workers=workers,
                budget=budget,
                price=price,
                deadline=deadline,
                task_timeout=task_timeout,
                progress=progress,
            )
    options.emit(result.summary, as_json, lambda summary: describe_result(summary, out))


def plan(
    study: options.StudyFile,
    store: options.StoreUri = None,
    data: options.DataPath = None,
    ray: options.Ray = "auto",
    workers: options.Workers = None,
    price: options.Price = None,
    deadline: options.Deadline = None,
    task_timeout: options.TaskTimeout = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a study's folds, trials, time, memory and cost. Nothing is counted."""
    with options.working(ray, [task_timeout], inputs=Inputs(study, data, store)):
        from wfo_dist import api
        from wfo_dist.report.terminal import describe_plan

        document = api.plan(
            study,
            data,
            store,
            ray=ray,
            workers=workers,
            price=price,
            deadline=deadline,
            task_timeout=task_timeout,
        )
    options.emit(document, as_json, describe_plan)


def backtest(
    study: options.StudyFile,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A parameter's value. Repeatable.")
    ] = None,
    store: options.StoreUri = None,
    out: options.OptionalOut = None,
    data: options.DataPath = None,
    ray: Annotated[str, typer.Option(hidden=True)] = "auto",
    workers: Annotated[int | None, typer.Option(hidden=True)] = None,
    as_json: options.AsJson = False,
) -> None:
    """Trade one parameter set over all the data, on one core. It counts as a trial."""
    parameters = dict(map(options.assignment, settings or ()))
    with options.working(ray):
        from wfo_dist import api
        from wfo_dist.report.terminal import describe_result

        result = api.backtest(study, parameters, data, store, out=out)
    options.emit(result.summary, as_json, lambda summary: describe_result(summary, out))


def holdout(
    study: options.StudyFile,
    store: options.StoreUri = None,
    out: options.OptionalOut = None,
    data: options.DataPath = None,
    ray: options.Ray = "auto",
    workers: options.Workers = None,
    task_timeout: options.TaskTimeout = None,
    force: Annotated[
        bool, typer.Option("--force", help="Look even though another specification already has.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Take the one look at the held-back period. Asking again shows the recorded result."""
    with options.working(ray, [task_timeout]):
        from wfo_dist import api
        from wfo_dist.report.progress import progress_display
        from wfo_dist.report.terminal import describe_holdout

        with progress_display() as progress:
            result = api.holdout(
                study,
                data,
                store,
                force=force,
                out=out,
                ray=ray,
                workers=workers,
                task_timeout=task_timeout,
                progress=progress,
            )
    options.emit(result.summary, as_json, describe_holdout)


def report(
    results: Annotated[
        str, typer.Argument(metavar="RESULTS", help="The folder or s3:// URI of a run's --out.")
    ],
    symbol: Annotated[str | None, typer.Option(help="Report on this instrument alone.")] = None,
    out: Annotated[str | None, typer.Option(help="A folder or an s3:// URI. Default: RESULTS")] = None,
    store: Annotated[
        str | None, typer.Option(help="Where the instrument's scores are. Default: the run's")
    ] = None,
    study: Annotated[
        str | None, typer.Option(help="The study file, should those scores have been pruned.")
    ] = None,
    data: options.DataPath = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a run's report again from its files. Nothing is counted."""
    with options.working():
        from wfo_dist import api
        from wfo_dist.store.locations import folder_name, write_files

        result, place = api.load(results), out or results
        if symbol is None:
            name, page = "report.html", result.html()
        else:
            name = f"report-{folder_name(symbol)}.html"
            page = api.instrument_report(result, symbol, store, study, data)
        write_files(place, {name: page})
    options.emit({"report": f"{place.rstrip('/')}/{name}"}, as_json, lambda document: document["report"])
