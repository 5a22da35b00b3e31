"""A walk-forward matrix as text, as pandas and as a page."""

from collections.abc import Callable, Mapping
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from wfo_dist.report import style
from wfo_dist.report.elements import UNDEFINED, Chart, Column, Element, ReportSection, Sentences, Table, Tiles
from wfo_dist.report.reported import Findings
from wfo_dist.report.terminal import aligned, closing_rows, layout, title_of, trials_row
from wfo_dist.report.wording import PERFORMANCE, count, dates, number, whole, whole_percent

if TYPE_CHECKING:
    import pandas as pd

Document = Mapping[str, Any]
_SHOWN: dict[str, tuple[str, Callable[[float], str]]] = {
    "efficiency": ("Walk-forward efficiency", whole_percent),
    "sharpe": ("Out-of-sample Sharpe ratio", number),
}
_PALE = [[0, "#e89a5c"], [0.5, "#f7f6f3"], [1, "#6aa5d4"]]  # So that dark figures can be read on every tile


class Matrix(Findings):
    """A study under many training and test lengths, from `matrix`. In a notebook it appears as a page."""

    _kind = "Walk-forward matrix"

    @cached_property
    def entries(self) -> "pd.DataFrame":
        """By training and test length: the out-of-sample figures and the walk-forward `efficiency`."""
        return self._frame("matrix").drop(columns=["train", "test"]).set_axis(self._lengths)

    @cached_property
    def efficiency(self) -> "pd.DataFrame":
        """The walk-forward efficiency, with a row for each training length and a column for each test length."""
        return self.entries["efficiency"].unstack(sort=False)

    @cached_property
    def returns(self) -> "pd.DataFrame":
        """The out-of-sample returns, with a row for each session and a column for each entry."""
        import pandas as pd

        rows, sessions = self._frame("returns"), self.summary["sessions"]
        days = pd.DatetimeIndex(rows["session"][:sessions])
        return pd.DataFrame(rows["return"].to_numpy().reshape(-1, sessions).T, days, self._lengths)

    @property
    def _lengths(self) -> "pd.MultiIndex":
        import pandas as pd

        pairs = [(row["train"], row["test"]) for row in self.summary["entries"]]
        return pd.MultiIndex.from_tuples(pairs, names=["train", "test"])

    def __repr__(self) -> str:
        return describe_matrix(self.summary)

    def _sections(self) -> list[ReportSection]:
        summary = self.summary
        tiles = [
            (
                "Above zero",
                whole_percent(summary["share_positive"]),
                f"of {count(len(summary['entries']), 'Sharpe ratio')}",
            ),
            ("Median Sharpe ratio", number(_median(summary, "sharpe")), "out of sample"),
            (
                "Median efficiency",
                whole_percent(_median(summary, "efficiency")),
                "of the growth seen in training",
            ),
        ]
        columns = {
            "train": Column("Training"),
            "test": Column("Test"),
            "folds": Column("Folds", whole),
            **{name: column for name, column in PERFORMANCE.items() if name != "sessions"},
            "efficiency": Column("Efficiency", whole_percent),
        }
        elements: list[Element] = [
            Tiles(tiles),
            _heat_map(
                summary,
                "efficiency",
                "Growth in the tests over that in training, unless training lost money.",
            ),
            _heat_map(
                summary, "sharpe", "A real edge holds across the map. One good tile among poor ones is luck."
            ),
            Table(
                "entries",
                "Every entry",
                "Each is a whole walk-forward, on the same sessions as the others.",
                list(columns.values()),
                [[row[name] for name in columns] for row in summary["entries"]],
            ),
            Sentences("Notes", summary["notes"]),
        ]
        return [ReportSection("Matrix", "Does it depend on the lengths of its windows?", elements)]


def describe_matrix(summary: Document, out: str | None = None) -> str:
    found = (
        f"{whole_percent(summary['share_positive'])} of {len(summary['entries']):,} have a positive Sharpe ratio; its "
        f"median is {number(_median(summary, 'sharpe'))}, and that of the efficiency "
        f"{whole_percent(_median(summary, 'efficiency'))}"
    )
    rows = [("Out of sample", dates(summary)), ("Entries", found), trials_row(summary)]
    trains, tests = _lengths(summary)
    parts = [layout(title_of(summary), rows + closing_rows(summary, out))]
    for name, (title, _) in _SHOWN.items():
        lines = [
            [f"train {train}", *row] for train, row in zip(trains, _texts(summary, name, "-"), strict=True)
        ]
        parts.append(aligned([[title, *(f"test {test}" for test in tests)], *lines]))
    return "\n\n".join(parts)


def _lengths(summary: Document) -> list[list[str]]:
    return [list(map(str, summary["settings"]["validation"][name])) for name in ("train", "test")]


def _values(summary: Document, name: str) -> Any:
    """By [training, test]."""
    return style.floats([row[name] for row in summary["entries"]]).reshape(*map(len, _lengths(summary)))


def _texts(summary: Document, name: str, undefined: str) -> list[list[str]]:
    show = _SHOWN[name][1]
    return [
        [undefined if np.isnan(value) else show(value) for value in row] for row in _values(summary, name)
    ]


def _median(summary: Document, name: str) -> float | None:
    defined = [row[name] for row in summary["entries"] if row[name] is not None]
    return median(defined) if defined else None


def _heat_map(summary: Document, name: str, reading: str) -> Chart:
    (trains, tests), values = _lengths(summary), _values(summary, name)
    # An efficiency is huge where training earned next to nothing, which must not wash out the other colours.
    reach = 1.0 if name == "efficiency" else float(np.fmax.reduce(np.abs(values), axis=None, initial=0.1))
    tiles = {
        "type": "heatmap",
        "x": tests,
        "y": trains,
        "z": values,
        "zmin": -reach,
        "zmax": reach,
        "colorscale": _PALE,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
        "text": _texts(summary, name, UNDEFINED),
        "texttemplate": "%{text}",
        "textfont": {"color": style.INK},
        "hovertemplate": "Training %{y}, test %{x}: %{text}<extra></extra>",
    }
    across = {"title": {"text": "Test length"}, "type": "category", "showline": False, "dtick": 1}
    upright = across | {"title": {"text": "Training length"}, "autorange": "reversed", "showgrid": False}
    drawn = style.figure([tiles], xaxis=across, yaxis=upright, margin={"t": 8})
    return Chart(name, _SHOWN[name][0], reading, drawn, 80 + 40 * min(len(trains), 12), half=len(tests) <= 8)
