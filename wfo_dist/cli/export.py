"""`wfo export`."""

from typing import Annotated

import typer

from wfo_dist.cli import options


def export(
    study: options.StudyFile,
    out: Annotated[str, typer.Option(metavar="FILE", help="The SQLite file to create.")] = "optuna.db",
    symbols: Annotated[
        list[str] | None, typer.Option("--symbol", help="Whose search. Repeatable. Default: the first.")
    ] = None,
    folds: Annotated[
        list[int] | None, typer.Option("--fold", help="Of which fold. Repeatable. Default: the last tested.")
    ] = None,
    store: options.StoreUri = None,
    data: options.DataPath = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a finished sampled search for Optuna's tools."""
    with options.working():
        from wfo_dist import api

        names = api.export(study, out, data, store, symbols=symbols or (), folds=folds or ())
    options.emit({"file": out, "studies": names}, as_json, lambda _: "\n".join([f"Wrote to {out}:", *names]))
