"""A result that can show itself, and a run's files read back as one."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from wfo_dist.errors import InputError, suggestion
from wfo_dist.report.elements import Chart, ReportSection
from wfo_dist.report.page import charts, document, framed, page
from wfo_dist.report.sections import WITHOUT_NOISE, Builder, all_sections
from wfo_dist.report.style import TEMPLATE, settled
from wfo_dist.report.wording import dates, instruments, period
from wfo_dist.results.result import Result
from wfo_dist.results.tables import FORMAT_VERSION
from wfo_dist.schemas import Summary
from wfo_dist.store.backend import Backend
from wfo_dist.store.locations import open_backend

_AGAIN = "Run the study again, which reuses its stored work."

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure


_KINDS = {"Holdout": "Holdout report", "In-sample": "Backtest report", "Out-of-sample": "Walk-forward report"}


class Illustrated(ABC):
    """Whatever has a page. In a notebook it appears as that page."""

    def html(self) -> bytes:
        """The page, as one file that needs no network."""
        return self._page(self._sections())

    @abstractmethod
    def _page(self, sections: list[ReportSection]) -> bytes: ...

    @abstractmethod
    def _sections(self) -> list[ReportSection]: ...

    @property
    def figures(self) -> list[str]:
        """The names of the page's figures."""
        return list(self._charts)

    def figure(self, name: str | None = None, **selections: object) -> "Figure":
        """One figure of the page, by default the first. Its selectors are keywords: `figure("surface", fold=3)`."""
        name = name or next(iter(self._charts), "")
        if (chart := self._charts.get(name)) is None:
            raise InputError(f"This result has no figure {name!r}. {suggestion(name, self._charts)}")
        return plotly_figure(chart, selections)

    def _repr_html_(self) -> str:
        return framed(self.html())

    @cached_property
    def _charts(self) -> dict[str, Chart]:
        return charts(self._sections())


class Reported(Result, Illustrated):
    """The result of a run, a backtest or a holdout. In a notebook it appears as its report."""

    def _page(self, sections: list[ReportSection]) -> bytes:
        return page(self.summary, _KINDS[period(self.summary)], sections)

    def _sections(self) -> list[ReportSection]:
        return all_sections(self)


@dataclass(frozen=True, eq=False, repr=False)
class Draft(Reported):
    """A run's result, whose slowest files and sections can be made before its summary is complete."""

    _encoded: dict[str, bytes] = field(default_factory=dict)
    _drawn: dict[Builder, ReportSection | None] = field(default_factory=dict)

    def encode_tables(self) -> None:
        self._encoded.update(super()._table_files())

    def draw_ahead(self) -> None:
        with suppress(Exception):  # `html` raises it again, when the figures are safe.
            for build in WITHOUT_NOISE:
                self._drawn[build] = section = build(self)
                if section:
                    section.html  # noqa: B018 (it is cached)

    def _table_files(self) -> dict[str, bytes]:
        return self._encoded or super()._table_files()

    def _sections(self) -> list[ReportSection]:
        return all_sections(self, self._drawn)


class Findings(Illustrated):
    """A summary and some tables that are not of one series: a sweep's or a matrix's."""

    summary: Any  # What the command prints with `--json`.
    tables: Mapping[str, pa.Table]  # The tables in Arrow, by the names of their files.
    _kind: str

    def __init__(self, summary: dict[str, Any], tables: Mapping[str, pa.Table]) -> None:
        self.summary = summary | {"files": [f"{name}.parquet" for name in tables]}
        self.tables = tables

    def _page(self, sections: list[ReportSection]) -> bytes:
        summary = self.summary
        subject = [f"{summary['strategy']['name']} on {instruments(summary['instruments'])}", dates(summary)]
        return document(summary["name"], self._kind, subject, sections)

    def files(self) -> dict[str, bytes]:
        """The contents of the tables' files and of summary.json, by name."""
        files = Result(self.summary, self.tables, {}).files()
        del files["next.json"]
        return files

    def _frame(self, name: str) -> "pd.DataFrame":
        return self.tables[name].to_pandas(date_as_object=False)


def plotly_figure(chart: Chart, selections: Mapping[str, object]) -> "Figure":
    from plotly.graph_objects import Figure

    selected = {"narrow": 0} | {key: selector.start for key, selector in chart.selectors.items()}
    selected |= {key: _option(chart, key, str(wanted)) for key, wanted in selections.items()}
    spec = settled(chart.figure, selected)
    layout = {
        "template": TEMPLATE,
        "height": chart.height + 70,
        "margin": {"t": 80},
        "title": chart.title,
    }
    return Figure(spec["data"], spec["layout"] | layout)


def _option(chart: Chart, key: str, wanted: str) -> int:
    if key not in chart.selectors:
        raise InputError(
            f"The figure {chart.name!r} has no selector {key!r}. {suggestion(key, chart.selectors)}"
        )
    options = list(chart.selectors[key].options)
    # A fold's option is its number, then its dates.
    short = [option.partition(": ")[0] for option in options]
    for names in (options, short):
        if wanted in names:
            return names.index(wanted)
    raise InputError(f"The figure {chart.name!r} has no {key} {wanted!r}. {suggestion(wanted, short)}")


def read_result(uri: str | Path) -> Reported:
    from pyarrow import parquet

    place = open_backend(uri)
    if not place.exists("summary.json"):
        raise InputError(f"{uri} has no summary.json. Give the folder or s3:// URI that a run's --out named.")
    name = "summary.json"
    try:
        summary = json.loads(_content(place, name))
        if not isinstance(summary, dict) or summary.get("format_version") != FORMAT_VERSION:
            raise ValueError("it was not written by this version of wfo_dist")
        if kind := summary.get("kind"):
            raise InputError(
                f"{uri} holds a {kind}, which has no one series of returns. Open its report.html, or read its "
                "Parquet files with pandas."
            )
        found: dict[str, Any] = {}
        for name in summary["files"]:
            stem, _, kind = name.rpartition(".")
            content = _content(place, name)
            found[stem] = (
                json.loads(content)
                if kind == "json"
                else parquet.ParquetFile(pa.BufferReader(content)).read()
            )
    except (ValueError, KeyError, OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {name} in {uri}: {error}. {_AGAIN}") from None
    coming = found.pop("next")
    return Reported(cast(Summary, summary), found, coming)


def tables_at(uri: str | Path) -> list[str]:
    """The Parquet files of the result that is there, which a study of another kind would not replace."""
    try:
        names = json.loads(_content(open_backend(uri), "summary.json"))["files"]
        return [name for name in names if re.fullmatch(r"\w+\.parquet", name)]
    except (ValueError, KeyError, TypeError):
        return []


def _content(place: Backend, name: str) -> bytes:
    if Path(name).name != name or (content := place.read(name)) is None:
        raise ValueError("it is missing")
    return bytes(content)
