"""The commands that look into a study: `sweep`, `matrix`, `explain`, `compare` and `export`."""

from typing import Annotated

import typer

from wfo_dist.cli import options


def sweep(
    study: options.StudyFile,
    store: options.StoreUri = None,
    out: Annotated[
        str | None, typer.Option(help="A folder or an s3:// URI for the results. Default: out/NAME-sweep")
    ] = None,
    data: options.DataPath = None,
    ray: options.Ray = "auto",
    workers: options.Workers = None,
    budget: options.Budget = None,
    price: options.Price = None,
    task_timeout: options.TaskTimeout = None,
    as_json: options.AsJson = False,
) -> None:
    """Score the whole grid in sample, without folds or a verdict. It is counted."""
    with options.working(ray, [budget, task_timeout]):
        from wfo_dist import api
        from wfo_dist.report.progress import progress_display
        from wfo_dist.report.swept import describe_sweep

        out = out or f"{options.default_out(study)}-sweep"
        with progress_display() as progress:
            found = api.sweep(
                study,
                data,
                store,
                out=out,
                ray=ray,
                workers=workers,
                budget=budget,
                price=price,
                task_timeout=task_timeout,
                progress=progress,
            )
    options.emit(found.summary, as_json, lambda summary: describe_sweep(summary, out))


def matrix(
    study: options.StudyFile,
    train: Annotated[
        list[str] | None,
        typer.Option(metavar="LENGTHS", help="Such as 1y,2y,3y or 250,500. Default: five around the study's"),
    ] = None,
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="LENGTHS", help="Such as 3m,6m,1y or 60,120. Default: five around the study's"),
    ] = None,
    store: options.StoreUri = None,
    out: Annotated[
        str | None, typer.Option(help="A folder or an s3:// URI for the results. Default: out/NAME-matrix")
    ] = None,
    data: options.DataPath = None,
    ray: options.Ray = "auto",
    workers: options.Workers = None,
    budget: options.Budget = None,
    price: options.Price = None,
    task_timeout: options.TaskTimeout = None,
    as_json: options.AsJson = False,
) -> None:
    """Walk a study forward with many training and test lengths. Each pair is counted."""
    with options.working(ray, [budget, task_timeout]):
        from wfo_dist import api
        from wfo_dist.report.matrix import describe_matrix
        from wfo_dist.report.progress import progress_display

        out = out or f"{options.default_out(study)}-matrix"
        with progress_display() as progress:
            found = api.matrix(
                study,
                data,
                store,
                train=train or (),
                test=test or (),
                out=out,
                ray=ray,
                workers=workers,
                budget=budget,
                price=price,
                task_timeout=task_timeout,
                progress=progress,
            )
    options.emit(found.summary, as_json, lambda summary: describe_matrix(summary, out))


def export(
    study: options.StudyFile,
    out: Annotated[
        str, typer.Option(metavar="FILE", help="A .csv or .parquet table, or else an SQLite file for Optuna.")
    ] = "optuna.db",
    symbols: Annotated[
        list[str] | None,
        typer.Option("--symbol", help="Whose search. Repeatable. Default: all, or the first for Optuna."),
    ] = None,
    folds: Annotated[
        list[int] | None,
        typer.Option("--fold", help="Of which fold. Repeatable. Default: all, or the last for Optuna."),
    ] = None,
    store: options.StoreUri = None,
    data: options.DataPath = None,
    as_json: options.AsJson = False,
) -> None:
    """Write each trial's parameters and score as a table, or a sampled search for Optuna's tools."""
    with options.working():
        from wfo_dist import api

        names = api.export(study, out, data, store, symbols=symbols or (), folds=folds or ())
    options.emit(
        {"file": out, "studies": names},
        as_json,
        lambda _: "\n".join([f"Wrote to {out}{':' if names else ''}", *names]),
    )


def explain(
    study: options.StudyFile,
    symbol: Annotated[str, typer.Argument(metavar="SYMBOL", help="The instrument.")],
    date: Annotated[
        str | None,
        typer.Argument(metavar="[DATE]", help='2020-03-16, or "2020-03-16 10:30". Default: the last session'),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Explain the backtest with this value. Repeatable."),
    ] = None,
    bars: Annotated[
        int | None, typer.Option(help="How many bars to chart. Default: 200, or 20,000 without a DATE")
    ] = None,
    path: Annotated[int, typer.Option(help="Which path of a cpcv study.")] = 0,
    store: options.StoreUri = None,
    out: options.Out = None,
    data: options.DataPath = None,
    as_json: options.AsJson = False,
) -> None:
    """Say why an instrument was traded on a date, and chart it. Nothing is counted."""
    parameters = dict(map(options.assignment, settings or ()))
    with options.working():
        from wfo_dist import api
        from wfo_dist.report.explanation import describe_explanation
        from wfo_dist.store.locations import folder_name, write_files

        found = api.explain(study, symbol, date, data, store, parameters=parameters, bars=bars, path=path)
        place, name = (
            out or f"out/{folder_name(found.summary['name'])}",
            f"explain-{folder_name(symbol)}.html",
        )
        write_files(place, {name: found.html()})
    document = found.summary | {"chart": f"{place.rstrip('/')}/{name}"}
    options.emit(document, as_json, describe_explanation)


def compare(
    results: Annotated[
        list[str],
        typer.Argument(metavar="RESULTS...", help="The folders or s3:// URIs that runs' --out named."),
    ],
    out: Annotated[
        str | None, typer.Option(help="A folder or an s3:// URI for compare.html, a page with their equity.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Set results side by side on their common dates. Nothing is counted."""
    with options.working("off"):
        from wfo_dist import api
        from wfo_dist.report.comparison import describe_comparison
        from wfo_dist.store.locations import write_files

        compared = api.compare(*results)
        summary = compared.summary
        if out:
            write_files(out, {"compare.html": compared.html()})
            summary = summary | {"page": f"{out.rstrip('/')}/compare.html"}
    options.emit(summary, as_json, describe_comparison)
