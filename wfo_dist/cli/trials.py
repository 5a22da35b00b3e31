"""`wfo trials`: the ledger."""

import json
from pathlib import Path
from typing import Annotated

import typer

from wfo_dist.cli import options
from wfo_dist.errors import InputError


def trials(
    store: options.StoreUri = None,
    as_json: options.AsJson = False,
    csv: Annotated[Path | None, typer.Option(help="Also write the ledger to this CSV file.")] = None,
    declare: Annotated[
        int | None, typer.Option(help="Add this many trials made elsewhere. It cannot be undone.")
    ] = None,
    note: Annotated[str, typer.Option(help="Where the declared trials were made.")] = "",
) -> None:
    """List everything that has been tried, by strategy."""
    from wfo_dist.ledger import Ledger
    from wfo_dist.ledger.history import history, to_csv
    from wfo_dist.report.ledger import describe_trials
    from wfo_dist.store import open_store

    if note and declare is None:
        raise InputError("--note describes declared trials. Give their number with --declare.")
    ledger = Ledger(open_store(store))
    if declare is not None:
        ledger.declare(declare, note)
        typer.echo(f"Declared {declare:,} trials.", err=True)
    listing = history(ledger)
    if csv is not None:
        try:
            # Excel needs the byte-order mark to read UTF-8.
            csv.write_text(to_csv(listing), encoding="utf-8-sig", newline="")
        except OSError as error:
            raise InputError(f"Cannot write {csv}: {error.strerror}. Give --csv another path.") from error
    if as_json:
        typer.echo(json.dumps(listing, indent=2))
    else:
        typer.echo(describe_trials(listing, ledger.store.uri))
