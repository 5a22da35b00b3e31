"""The first screen: should this result be believed?"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wfo_dist.arrays import ONE_DAY, Floats
from wfo_dist.report import style
from wfo_dist.report.columns import read
from wfo_dist.report.elements import Chart, ReportSection, Sentences, Tiles, Verdict
from wfo_dist.report.style import BLUE, GREY, axis, date_axis, figure, line
from wfo_dist.report.wording import assignments, count, number, percent, period, probability, span
from wfo_dist.results.result import Result
from wfo_dist.schemas import Summary

_MOST_RULED_FOLDS = 70


def headline(result: Result) -> ReportSection:
    summary = result.summary
    if "parameters" in summary:
        reasons = ["One parameter set over all the data has no verdict.", assignments(summary["parameters"])]
        verdict = Verdict("backtest", reasons)
    else:
        verdict = Verdict(summary["verdict"], summary["reasons"])
    cautions = list(summary.get("cautions", ()))
    if suspects := summary.get("suspects"):
        cautions.append(f"The data has {count(len(suspects), 'suspect place')}, listed under Data.")
    if rest := summary.get("without_doubtful"):
        cautions.append(
            f"Without the {count(len(rest['left_out']), 'session')} with a doubtful price, the Sharpe ratio is "
            f"{number(rest['sharpe'])} and the total return {percent(rest['total_return'])}."
        )
    if unexcluded := summary.get("without_excluded"):
        cautions.append(
            f"Without the sessions of validation.exclude, the Sharpe ratio is {number(unexcluded['sharpe'])} and the "
            f"total return {percent(unexcluded['total_return'])}. The verdict includes them."
        )
    lists = {"Cautions": cautions, "Notes": summary["notes"]}
    remarks = [Sentences(title, found, half=all(lists.values())) for title, found in lists.items() if found]
    return ReportSection("Verdict", "", [verdict, _tiles(summary), _equity(result), *remarks])


def _tiles(summary: Summary) -> Tiles:
    entries: Mapping[str, Any] = summary  # Untyped, since the keys below vary.
    oos, held, evidence = entries["oos"], entries["buy_and_hold"], entries.get("evidence", {})

    def tile(title: str, key: str, show: Any) -> tuple[str, str, str]:
        lines = [f"95%: {span(interval, show)}"] if (interval := evidence.get(f"{key}_interval")) else []
        lines.append(f"Buy and hold: {show(held[key])}")
        if before := entries.get("before_holdout"):
            lines.append(f"Before the holdout: {show(before[key])}")
        return title, show(oos[key]), "\n".join(lines)

    tiles = [
        tile(f"{period(summary)} Sharpe", "sharpe", number),
        tile("Return a year", "annual_return", percent),
        tile("Largest drawdown", "max_drawdown", percent),
    ]
    if evidence:
        meaning = "Confidence that the Sharpe ratio is more than luck"
        tiles.append(("Deflated Sharpe", probability(evidence["deflated_sharpe"]), meaning))
    specifications = count(summary["specifications"]["global"], "specification")
    behind = f"{summary['trials']['study']:,} in this study\n{specifications} in the store"
    return Tiles([*tiles, ("Global trial count", f"{summary['trials']['global']:,}", behind)])


def _equity(result: Result) -> Chart:
    table = result.tables["oos"]
    starts = sorted({fold["test_start"] for fold in result.summary.get("folds", ())})
    if "paths" in result.tables:  # Its series is a mean of paths, on which no fold has a start.
        starts = []
    sessions = read(table, "session")
    days = np.append(sessions[0] - (np.diff(sessions).min() if len(sessions) > 1 else ONE_DAY), sessions)
    own, held = (np.cumprod(np.append(1.0, 1 + read(table, name))) for name in ("return", "buy_and_hold"))
    below = {"yaxis": "y2", "fill": "tozeroy", "showlegend": False}
    traces = [
        line("Buy and hold", days, held, GREY, 1.1, legendgroup="held", legendrank=2),
        line("Strategy", days, own, BLUE, 1.8, legendgroup="own", legendrank=1),
        line(
            "Buy and hold",
            days,
            _depth(held),
            GREY,
            0.6,
            legendgroup="held",
            fillcolor=style.GREY_WASH,
            **below,
        ),
        line("Strategy", days, _depth(own), BLUE, 1, legendgroup="own", fillcolor=style.BLUE_WASH, **below),
    ]
    ruled = len(starts) <= _MOST_RULED_FOLDS
    marks = {"showgrid": True, "gridcolor": "#dfe3e8"} if ruled else {"ticks": "outside", "tickcolor": GREY}
    folds = {"minor": {"tickmode": "array", "tickvals": starts, **marks}} if starts[1:] else {}
    boundaries = f"; each {'upright line' if ruled else 'tick'} starts a new fold" if starts[1:] else ""
    return Chart(
        "equity",
        f"{period(result.summary)} equity and drawdown",
        f"What 1 grew to after costs, and how far it stood below its peak{boundaries}.",
        figure(
            traces,
            xaxis=date_axis(anchor="y2", **folds),
            yaxis=style.growth_axis(own, held, domain=[0.31, 1]),
            yaxis2=axis("Drawdown", "~%", domain=[0, 0.26], nticks=4),
            hovermode="x",
            hoversubplots="axis",
        ),
        height=410,
    )


def _depth(equity: Floats) -> Floats:
    return equity / np.maximum.accumulate(equity) - 1
