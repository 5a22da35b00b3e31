"""A sweep as text, as pandas and as a page."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from wfo_dist.arrow import column
from wfo_dist.report.columns import varied
from wfo_dist.report.elements import Chart, Column, Facts, ReportSection, Sentences, Table
from wfo_dist.report.heat_map import heat_map
from wfo_dist.report.reported import Findings
from wfo_dist.report.sections.luck import search_evidence
from wfo_dist.report.sections.surface import TILES
from wfo_dist.report.terminal import closing_rows, layout, title_of, trials_row
from wfo_dist.report.wording import assignments, count, dates, number, probability, whole_percent
from wfo_dist.study.selection import break_even

if TYPE_CHECKING:
    import pandas as pd

Document = Mapping[str, Any]
_BEST_TOLD = 5


class Swept(Findings):
    """A grid's scores in sample, from `sweep`. In a notebook it appears as a page."""

    _kind = "In-sample sweep"

    @cached_property
    def surface(self) -> "pd.DataFrame":
        """A row for each cell: its parameters, `score` and `neighbourhood_score`."""
        return self._frame("surface")

    @cached_property
    def chosen(self) -> "pd.DataFrame":
        """A row for each instrument: the cell that `[selection]` would choose, with its score."""
        return self._frame("chosen")

    @cached_property
    def best(self) -> "pd.DataFrame":
        """The ten rows of `surface` that have the highest scores."""
        import pandas as pd

        rows = [row["parameters"] | row for row in self.summary["best"]]
        return pd.DataFrame(rows, columns=self.surface.columns)

    def __repr__(self) -> str:
        return describe_sweep(self.summary)

    def _sections(self) -> list[ReportSection]:
        summary = self.summary
        surface = [
            Facts("In short", [*_finding_rows(summary)], half=False),
            self._heat_map(),
            _leaders(summary, "best", "The best cells", "A lone peak is more likely to be luck."),
            _leaders(
                summary,
                "best_neighbourhoods",
                "The best neighbourhoods",
                "Each is the mean of a cell and those next to it.",
            ),
            Sentences("Notes", summary["notes"]),
        ]
        return [
            ReportSection("Surface", "", surface),
            ReportSection("Luck", "Could it be luck?", search_evidence(summary["evidence"])),
        ]

    def _heat_map(self) -> Chart | None:
        if not (scales := varied(self.summary)):
            return None
        titles = {"score": "Score", "neighbourhood_score": "Neighbourhood score"}
        surface, chosen = (_as_one_fold(self.tables[name]) for name in ("surface", "chosen"))
        drawn = heat_map(
            surface,
            chosen,
            scales,
            {0: "{first_session} to {last_session}".format(**self.summary)},
            TILES,
            titles=titles,
        )
        chart = drawn.chart(
            "surface",
            f"In-sample score of every cell: {_objective(self.summary)}",
            "An orange dot is what an instrument would choose. Trust a broad plateau more than a lone peak.",
            [],
        )
        sessions = chart.selectors["fold"]._replace(title="Sessions")
        return replace(chart, selectors={**chart.selectors, "fold": sessions})


def describe_sweep(summary: Document, out: str | None = None) -> str:
    rows = [("In sample", f"{dates(summary)}, {count(summary['cells'], 'cell')}")]
    rows += [
        ("" if place else "Best cells", _told(summary, row))
        for place, row in enumerate(summary["best"][:_BEST_TOLD])
    ]
    rows += [*_finding_rows(summary), trials_row(summary), *closing_rows(summary, out)]
    return layout(title_of(summary), rows)


def _finding_rows(summary: Document) -> Iterator[tuple[str, str]]:
    scores, evidence = summary["scores"], summary["evidence"]
    if not scores["defined"]:
        yield "Scores", "No cell has one. A score needs trading and no ruin, and some objectives need a loss."
        return
    even = "one" if break_even(summary["settings"]["selection"]["objective"]) else "zero"
    yield (
        "Scores",
        f"{_objective(summary)}; the median is {number(scores['median'])}, and "
        f"{whole_percent(scores['share_positive'])} of {count(scores['defined'], 'cell')} are above {even}",
    )
    yield "Neighbourhood", f"the best is around {_told(summary, summary['best_neighbourhoods'][0])}"
    if (shape := evidence["neighbourhood"])["shape"]:
        yield (
            "Shape",
            f"{shape['shape']}: the neighbourhood keeps {whole_percent(shape['kept'])} of the leading cell's score",
        )
    if (real := (noise := evidence["noise"])["real_best_sharpe"]) is not None:
        shuffled = np.median([sharpe for sharpe in noise["best_sharpes"] if sharpe is not None])
        whose = "an instrument's own" if _is_averaged(summary) else "the"
        yield (
            "Noise",
            f"{whose} best Sharpe ratio is typically {number(real)} on the real bars and {number(shuffled)} on "
            f"shuffled ones; {whole_percent(noise['share_at_least_real'])} of "
            f"{count(noise['paths'], 'path')} do as well",
        )
    if (best := evidence["in_sample"]) and evidence["pbo"] is not None:
        yield (
            "Overfitting",
            f"its probability is {whole_percent(evidence['pbo'])}; confidence in the best Sharpe ratio, deflated "
            f"by the store's trials, is {probability(best['deflated_sharpe'])}",
        )


def _is_averaged(summary: Document) -> bool:
    return len(summary["instruments"]) > 1 and summary["settings"]["selection"]["scope"] != "portfolio"


def _objective(summary: Document) -> str:
    selection, several = summary["settings"]["selection"], len(summary["instruments"]) > 1
    whose = (
        ", of the shared account" if selection["scope"] == "portfolio" else ", averaged over the instruments"
    )
    return f"{selection['objective']}{whose * several}"


def _cell(summary: Document, row: Document) -> str:
    names = [scale.name for scale in varied(summary)] or row["parameters"]
    return assignments({name: row["parameters"][name] for name in names}) or "the only cell"


def _told(summary: Document, row: Document) -> str:
    scores = f"score {number(row['score'], 3)}, neighbourhood {number(row['neighbourhood_score'], 3)}"
    return f"{_cell(summary, row)}: {scores}"


def _leaders(summary: Document, name: str, title: str, reading: str) -> Table | None:
    rows = [[_cell(summary, row), row["score"], row["neighbourhood_score"]] for row in summary[name]]
    columns = [
        Column("Parameters"),
        *(Column(each, lambda score: number(score, 3)) for each in ("Score", "Neighbourhood")),
    ]
    return Table(name, title, reading, columns, rows, half=True) if rows else None


def _as_one_fold(table: pa.Table) -> pa.Table:
    return table.append_column("fold", column(np.zeros(len(table), np.int64)))
