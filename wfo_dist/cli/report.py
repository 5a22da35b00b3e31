"""`wfo report`: a stored run's report, made again."""

from typing import Annotated

import typer

from wfo_dist.cli import options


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
