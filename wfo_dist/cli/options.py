"""What several commands share."""

import sys
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from wfo_dist.cli.start import Inputs, load_engine
from wfo_dist.cli.supervisor import FinishedParts, program, supervise
from wfo_dist.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

Document = TypeVar("Document")

StudyFile = Annotated[str, typer.Argument(metavar="STUDY", help="A study file.")]
StoreUri = Annotated[
    str | None,
    typer.Option(
        "--store", help="A folder or an s3:// URI. Default: $WFO_STORE, else the nearest .wfo, else yours"
    ),
]
Out = Annotated[str | None, typer.Option(help="A folder or an s3:// URI for the results. Default: out/NAME")]
OptionalOut = Annotated[str | None, typer.Option(help="A folder or an s3:// URI for the results.")]
DataPath = Annotated[str | None, typer.Option("--data", help="Bars to use in place of data.path.")]
Ray = Annotated[str, typer.Option(help="auto, off, local, or a cluster's address.")]
Workers = Annotated[int | None, typer.Option(min=1, help="The most workers to use, each with one CPU.")]
Price = Annotated[float | None, typer.Option(help="What a CPU-hour costs.")]
Budget = Annotated[float | None, typer.Option(help="The most to spend, in the money of --price.")]
TaskTimeout = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Stop the run if one task takes longer: 90 (seconds), 10m, 2h."),
]
Deadline = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Take the cheapest cluster that finishes in 90 (seconds), 10m, 2h."),
]
Positions = Annotated[
    str | None, typer.Option(metavar="FILE", help="What is really held: columns symbol and quantity.")
]
Lot = Annotated[float | None, typer.Option(help="The smallest quantity. Default: the study's lot, else 1.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


@contextmanager
def working(
    ray: str = "auto", limits: Sequence[Any] = (), parts: int = 0, inputs: Inputs | None = None
) -> Iterator[FinishedParts]:
    """Around the engine's work. What a strategy prints must not spoil the JSON on standard output.

    With `--ray off` all stays in one process, for debuggers and profilers, unless there are `limits` to keep.
    Only the commands that plan or hand out tasks have any, and they are None where the user gave none.
    """
    is_supervised = ray != "off" or any(limit is not None for limit in limits)
    progress = supervise(parts) if is_supervised else FinishedParts()
    try:
        load_engine(program.is_wfo and ray == "auto" and bool(limits), inputs)
        with redirect_stdout(sys.stderr):
            yield progress
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept: the same command carries on from there.", err=True)
        raise


def default_out(study: str) -> str:
    from wfo_dist.store.locations import folder_name
    from wfo_dist.study.study import Study

    return f"out/{folder_name(Study.load(study).name)}"


def emit(document: Document, as_json: bool, describe: Callable[[Document], str]) -> None:
    """Print a document for a program, or for a person."""
    from wfo_dist.documents import as_json as encoded

    typer.echo(encoded(document) if as_json else describe(document), nl=not as_json)


def assignment(text: str) -> tuple[str, Any]:
    """What `--set` gives: a name, and its value as TOML reads it or, since shells remove quotes, as text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise InputError(
            f"--set {text!r} is not NAME=VALUE. Write it like --set fast=10 or --set day_first=true."
        )
    try:
        written = value.lower() if value in ("True", "False") else value
        return name, tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value
    except (RecursionError, ValueError):
        raise InputError(f"--set {name:.80} has too many digits or nested brackets. Shorten it.") from None


def console(**settings: Any) -> "Console":
    """A console that prints users' text as it is."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, **settings)
