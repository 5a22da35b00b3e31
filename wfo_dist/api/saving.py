"""The folder that `out` names."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from wfo_dist.data.sources import would_read
from wfo_dist.engine.pipeline import Request
from wfo_dist.errors import InputError
from wfo_dist.execution.background import in_background
from wfo_dist.report.reported import Draft, Findings, Reported, tables_at
from wfo_dist.results.outcome import Outcome
from wfo_dist.results.result import Result
from wfo_dist.results.summary import build_result
from wfo_dist.schemas import TABLES, Summary
from wfo_dist.store.locations import normalise, write_files
from wfo_dist.study.study import Study, StudySource

Summarised = TypeVar("Summarised", bound=Result | Findings)
_BESIDE_TABLES = ("next.json", "changes.json", "orders.csv", "orders.json")


def refuse_out_among_data(study: Study, out: str | Path | None) -> None:
    places = {f"data.series.{name}.path": series.path for name, series in study.data.series.items()}
    places |= {"data.path": study.data.path} if study.data.path else {}
    for setting, path in places.items() if out is not None else ():
        if any(would_read(path, f"{out}/{table}.parquet") for table in TABLES):
            raise InputError(
                f"The results would go to {normalise(str(out))}, where the next run would read them as data "
                f"({setting}). Give --out a folder elsewhere."
            )


def signed(
    result: Summarised, verb: str, study: StudySource, data: Any, request: Request, *more: str
) -> Summarised:
    """Note in `work` the store, and the command that gives this result again, where there is one."""
    command, uri = None, request.store.uri
    if isinstance(study, str | Path) and isinstance(data, str | Path | None):
        bars = ("--data", str(data)) if data else ()
        command = shlex.join(["wfo", verb, str(study), *more, *bars, "--store", uri])
    result.summary.setdefault("work", {}).update({"command": command, "store": uri})
    return result


def drafted(summary: Summary, outcome: Outcome) -> Draft:
    """For a run to call while its noise test goes on."""
    result = build_result(summary, outcome)
    draft = Draft(summary, result.tables, result.next)
    with in_background(draft.encode_tables) as encoded:
        draft.draw_ahead()
        encoded()
    return draft


def saved(result: Result, out: str | Path | None, nightly: Mapping[str, str] | None = None) -> Reported:
    result.summary["files"] = [*(f"{name}.parquet" for name in result.tables), "next.json"]
    reported = Reported(result.summary, result.tables, result.next)
    write_out(result if isinstance(result, Draft) else reported, out, nightly)
    return reported


def write_out(
    shown: Reported | Findings, out: str | Path | None, texts: Mapping[str, str] | None = None
) -> None:
    """Replace whatever result the folder holds with this one's files, its report and some `texts`."""
    if out is None:
        return
    with in_background(shown.files) as files:  # Arrow encodes the tables without the GIL.
        page = None
        try:
            page = shown.html()
        finally:  # The figures are kept even if their report cannot be drawn.
            earlier: dict[str, bytes | None] = dict.fromkeys([*tables_at(out), *_BESIDE_TABLES])
            encoded = {name: text.encode() for name, text in (texts or {}).items()}
            write_files(out, earlier | files() | {"report.html": page} | encoded)
