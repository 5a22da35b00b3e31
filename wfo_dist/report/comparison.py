"""Results side by side on their common dates. Nothing is run, so nothing is counted."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from wfo_dist import evidence
from wfo_dist.arrays import Days, Floats
from wfo_dist.documents import plain
from wfo_dist.errors import InputError
from wfo_dist.evidence.dependence import FEWEST_SESSIONS
from wfo_dist.report import style
from wfo_dist.report.columns import read, risk_free_returns
from wfo_dist.report.elements import Chart, Column, ReportSection, Table
from wfo_dist.report.page import document
from wfo_dist.report.reported import Illustrated
from wfo_dist.report.terminal import layout
from wfo_dist.report.wording import PERFORMANCE, count, dates, number, percent, period, span
from wfo_dist.results.result import Result

if TYPE_CHECKING:
    import pandas as pd

MAX_RESULTS = 50
_RESAMPLES = 2000
_CAVEAT = (
    "An interval that includes zero is no evidence of a difference. None allows for how many you compared."
)


class RunComparison(Illustrated):
    """`summary` is what `wfo compare --json` prints. The properties give its parts in pandas.

    In a notebook it appears as a page.
    """

    def __init__(self, results: Mapping[str, Result]) -> None:
        if not 2 <= len(results) <= MAX_RESULTS:
            raise InputError(f"A comparison takes from 2 to {MAX_RESULTS} results, and has {len(results)}.")
        self._names = names = list(results)
        self._sessions, self._returns, excess, year = _on_common_dates(results)
        equity = np.cumprod(np.insert(1 + self._returns, 0, 1.0, axis=1), axis=1)
        sharpes = np.array([evidence.moments(row).sharpe for row in excess]) * year**0.5
        sharpes[equity[:, -1] <= 0] = np.nan
        yearly = equity[:, -1] ** (year / len(self._sessions)) - 1
        # One seed and one block length draw the same sessions from every series, which keeps them paired.
        block = max(evidence.block_length(row).length for row in excess)
        drawn = [
            evidence.resample_performance(returns, block, _RESAMPLES, 0, returns - own)
            for returns, own in zip(self._returns, excess, strict=True)
        ]
        drawn_sharpes = np.array([each.sharpe for each in drawn]) * year**0.5 + 0 * sharpes[:, None]
        drawn_yearly = (1 + np.array([each.total_return for each in drawn])) ** (
            year / len(self._sessions)
        ) - 1
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = np.atleast_2d(np.corrcoef(self._returns))
        runs = [
            {
                "name": name,
                "kind": period(results[name].summary),
                "sharpe": sharpes[row],
                "annual_return": yearly[row],
                "max_drawdown": np.max(1 - equity[row] / np.maximum.accumulate(equity[row])),
            }
            for row, name in enumerate(names)
        ]
        pairs = [
            {
                "first": names[a],
                "second": names[b],
                "correlation": correlation[a, b],
                "sharpe_difference": sharpes[a] - sharpes[b],
                "sharpe_interval": evidence.interval(drawn_sharpes[a] - drawn_sharpes[b]),
                "annual_return_difference": yearly[a] - yearly[b],
                "annual_return_interval": evidence.interval(drawn_yearly[a] - drawn_yearly[b]),
            }
            for a, b in combinations(range(len(names)), 2)
        ]
        common = {
            "first_session": self._sessions[0],
            "last_session": self._sessions[-1],
            "sessions": len(self._sessions),
        }
        self.summary: dict[str, Any] = plain(common | {"block_length": block, "runs": runs, "pairs": pairs})

    @cached_property
    def returns(self) -> "pd.DataFrame":
        """By common session and result."""
        import pandas as pd

        return pd.DataFrame(self._returns.T, pd.DatetimeIndex(self._sessions, name="session"), self._names)

    @cached_property
    def runs(self) -> "pd.DataFrame":
        """Each result's figures on the common sessions."""
        import pandas as pd

        return pd.DataFrame(self.summary["runs"]).set_index("name")

    @cached_property
    def pairs(self) -> "pd.DataFrame":
        """For each pair, their correlation, and the first less the second with its 95% interval."""
        import pandas as pd

        return pd.DataFrame(self.summary["pairs"]).set_index(["first", "second"])

    def __repr__(self) -> str:
        return describe_comparison(self.summary)

    def _page(self, sections: list[ReportSection]) -> bytes:
        return document(count(len(self._names), "result"), "Comparison", [dates(self.summary)], sections)

    def _sections(self) -> list[ReportSection]:
        columns = {"name": Column("Result"), "kind": Column("Kind")} | PERFORMANCE
        del columns["sessions"]
        runs = Table(
            "runs",
            "Each result",
            "On the sessions that they all have.",
            list(columns.values()),
            [[run[name] for name in columns] for run in self.summary["runs"]],
        )
        return [ReportSection("Comparison", "", [self._curves(), runs, _pairs_table(self.summary["pairs"])])]

    def _curves(self) -> Chart:
        curves = np.cumprod(1 + self._returns, axis=1)
        colours = (style.BLUE, style.ORANGE, style.GREY, style.INK)
        dashes = ("solid", "dash", "dot", "dashdot")
        lines = [
            style.line(
                style.label(name),
                self._sessions,
                curve,
                colours[row % 4],
                line={"dash": dashes[row // 4 % 4]},
            )
            for row, (name, curve) in enumerate(zip(self._names, curves, strict=True))
        ]
        drawn = style.figure(lines, xaxis=style.date_axis(), yaxis=style.growth_axis(*curves), hovermode="x")
        return Chart("equity", "Equity", "What 1 grew to in each, from the first common session.", drawn, 380)


def _pairs_table(pairs: Sequence[Mapping[str, Any]]) -> Table:
    return Table(
        "pairs",
        "The first less the second",
        _CAVEAT,
        [
            Column("First"),
            Column("Second"),
            Column("Correlation", number),
            Column("Sharpe", number),
            Column("95% interval"),
            Column("Return a year", percent),
            Column("95% interval"),
        ],
        [
            [
                *(pair[name] for name in ("first", "second", "correlation", "sharpe_difference")),
                span(pair["sharpe_interval"]),
                pair["annual_return_difference"],
                span(pair["annual_return_interval"], percent),
            ]
            for pair in pairs
        ],
    )


def describe_comparison(summary: dict[str, Any]) -> str:
    rows = [("Common dates", dates(summary))]
    for run in summary["runs"]:
        figures = f"{percent(run['annual_return'])} a year, largest drawdown {percent(run['max_drawdown'])}"
        rows.append((run["kind"], f"{run['name']}: Sharpe {number(run['sharpe'])}, {figures}"))
    for pair in summary["pairs"]:
        sharpe = f"{number(pair['sharpe_difference'])} (95%: {span(pair['sharpe_interval'])})"
        yearly = f"{percent(pair['annual_return_difference'])} (95%: {span(pair['annual_return_interval'], percent)})"
        rows += [
            (
                "Difference",
                f"{pair['first']} less {pair['second']}, whose correlation is {number(pair['correlation'])}",
            ),
            ("", f"Sharpe {sharpe}; return a year {yearly}"),
        ]
    rows += [("Note", _CAVEAT), *([("Page", summary["page"])] if "page" in summary else [])]
    return layout("Comparison", rows)


def _on_common_dates(results: Mapping[str, Result]) -> tuple[Days, Floats, Floats, float]:
    """The sessions, the returns and excess returns by [result, session], and the sessions in a year.

    A session that only some have is compounded into the next common one, so no gain or loss is dropped.
    """
    own = [read(result.tables["oos"], "session") for result in results.values()]
    common = reduce(np.intersect1d, own)
    if len(common) <= FEWEST_SESSIONS:
        spans = "; ".join(f"{name}: {days[0]} to {days[-1]}" for name, days in zip(results, own, strict=True))
        raise InputError(
            f"These results have {len(common)} sessions in common, and a comparison needs over {FEWEST_SESSIONS} "
            f"({spans}). Leave one out, or run them on the same dates."
        )
    places = [np.searchsorted(days, common) for days in own]
    years = {result.summary["settings"]["data"]["sessions_per_year"] for result in results.values()}
    is_alike = len(years) == 1 and all(at[-1] - at[0] + 1 == len(common) for at in places)
    returns, excess = [], []
    for result, at in zip(results.values(), places, strict=True):
        # On unlike calendars, the first common session's return covers unlike periods, so it is left out.
        edges = np.append(at[:1], at + 1) if is_alike else at + 1
        growth = np.multiply.reduceat(1 + read(result.tables["oos"], "return")[: edges[-1]], edges[:-1])
        cash = np.multiply.reduceat(1 + risk_free_returns(result)[: edges[-1]], edges[:-1])
        returns.append(growth - 1)
        excess.append(growth - cash)
    # The common dates lack any that one calendar does, so their pace is not a customary one.
    year = years.pop() if is_alike else (len(common) - 1) / (np.ptp(common).astype(int) / 365.25)
    return common if is_alike else common[1:], np.array(returns), np.array(excess), year
