"""`wfo trials`: the ledger."""

import json
from pathlib import Path
from typing import Annotated, Any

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
        _show(listing, ledger.store.uri)


def _show(listing: dict[str, Any], uri: str) -> None:
    from rich.table import Column, Table

    console = options.console()
    for group in listing["strategies"]:
        rows = group["specifications"]
        console.print(
            f"{group['strategy']}: trials {group['trials']:,}, specifications {len(rows):,}", style="bold"
        )
        headings = ("Recorded", "Name", "Out of sample", "Sharpe", "Verdict", "Changed")
        table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None)
        for row in rows:
            table.add_row(
                row["recorded"][:10],
                row["name"],
                f"{row['first_session']} to {row['last_session']}",
                "" if row["sharpe"] is None else f"{row['sharpe']:.2f}",
                row["verdict"] or ("unfinished" if row["sessions"] is None else "variation"),
                "\n".join(row["changes"] + ([f"({row['reason']})"] if row["reason"] else [])),
            )
        console.print(table if rows else "", "")
    for declared in listing["declarations"]:
        console.print(f"Declared on {declared['recorded'][:10]}: {declared['trials']:,} {declared['note']}")
    for look in listing["holdout_looks"]:
        console.print(
            f"Holdout look {look['number']} on {look['recorded'][:10]}: {look['name']}, "
            f"{look['first_session']} to {look['last_session']}{', forced' if look['follows'] else ''}"
        )
    counted, specifications = listing["trials"], listing["specifications"]["global"]
    outside = f" ({counted['declared']:,} declared)" if counted["declared"] else ""
    console.print(
        f"Global trial count in {uri}: "
        f"trials {counted['global']:,}{outside}, specifications {specifications:,}",
        soft_wrap=True,
    )
