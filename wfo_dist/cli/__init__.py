"""The wfo command. Commands import what they need when called, so that `wfo --help` is instant."""

import faulthandler
import gc
import os
import signal
import sys

import typer

from wfo_dist.cli import supervisor
from wfo_dist.cli.compile import compile
from wfo_dist.cli.data import data
from wfo_dist.cli.init import init
from wfo_dist.cli.orders import orders
from wfo_dist.cli.research import compare, explain, export, matrix, sweep
from wfo_dist.cli.revalidate import revalidate, runs
from wfo_dist.cli.store import store, trials
from wfo_dist.cli.studies import backtest, holdout, plan, report, run
from wfo_dist.errors import WfoError
from wfo_dist.version import __version__

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    init,
    data,
    plan,
    run,
    backtest,
    sweep,
    matrix,
    revalidate,
    orders,
    runs,
    holdout,
    report,
    compare,
    explain,
    trials,
    export,
    store,
    compile,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def wfo(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    """Walk-forward optimisation: one out-of-sample series, and how far to believe it."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle BLAS threads spin, which is paid for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = supervisor.interrupt_again
    if sys.stderr:
        faulthandler.enable()  # Without a supervisor, a crash still shows the user's line.
    supervisor.program.is_wfo = True
    try:
        dispatch()
    finally:
        gc.freeze()  # Spares the exit a last collection.


def dispatch() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    try:
        app()
    except WfoError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
