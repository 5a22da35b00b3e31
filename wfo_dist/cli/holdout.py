"""`wfo holdout`: the one look at a study's held-back period."""

from typing import Annotated, Any

import typer

from wfo_dist.cli import options


def holdout(
    study: options.StudyFile,
    store: options.StoreUri = None,
    out: Annotated[str | None, typer.Option(help="A folder or an s3:// URI for the results.")] = None,
    data: options.DataPath = None,
    ray: options.Ray = "auto",
    workers: options.Workers = None,
    force: Annotated[
        bool, typer.Option("--force", help="Look even though another specification already has.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Take the one look at the held-back period. Asking again shows the recorded result."""
    with options.working():
        from wfo_dist import api
        from wfo_dist.report.progress import progress_display

        with progress_display() as progress:
            result = api.holdout(
                study, data, store, force=force, out=out, ray=ray, workers=workers, progress=progress
            )
    options.emit(result.summary, as_json, _describe)


def _describe(summary: dict[str, Any]) -> str:
    from wfo_dist.report.terminal import count, layout, number, percent

    def figures(of: dict[str, Any]) -> str:
        return (
            f"Sharpe {number(of['sharpe'])}, {percent(of['total_return'])} in all, "
            f"largest drawdown {percent(of['max_drawdown'])}"
        )

    look, oos, interval = summary["holdout"], summary["oos"], summary["evidence"]["sharpe_interval"]
    taken = f"recorded on {look['recorded'][:10]}, and shown as it was" if look["repeated"] else "now spent"
    rows = [
        ("Verdict", summary["verdict"].upper()),
        *(("", reason) for reason in summary["reasons"]),
        ("Holdout", f"{oos['first_session']} to {oos['last_session']}, {count(oos['sessions'], 'session')}"),
        ("Strategy", figures(oos)),
        ("95% interval", f"Sharpe {' to '.join(map(number, interval))}" if interval else "undefined"),
        ("Buy and hold", figures(summary["buy_and_hold"])),
        ("Before it", figures(summary["before_holdout"])),
        ("Look", f"number {look['number']} in this store, {taken}"),
        *(("Note", note) for note in summary["notes"]),
    ]
    return layout(f"{summary['name']}: holdout", rows)
