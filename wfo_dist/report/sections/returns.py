"""When the returns were made and lost."""

from functools import partial

import numpy as np

from wfo_dist.arrays import Array, Floats
from wfo_dist.report import style
from wfo_dist.report.columns import read
from wfo_dist.report.elements import Chart, Column, ReportSection, Table
from wfo_dist.report.style import PALE_GREY, axis, bars, by_width, figure, floats
from wfo_dist.report.wording import number, percent, whole, whole_percent
from wfo_dist.results.result import Result

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MOST_LABELLED_YEARS, _MOST_DRAWDOWNS = 40, 10


def returns(result: Result) -> ReportSection:
    table, evidence = result.tables["oos"], result.summary.get("evidence", {})
    sessions, own, held = (read(table, name) for name in ("session", "return", "buy_and_hold"))
    regimes = _regimes(evidence.get("regimes", {}))
    years, yearly = _compounded(sessions, own, "Y")
    by_year = Chart(
        "years",
        "By year",
        "An edge should recur, and not rest on one or two years; the first and last may be partial.",
        _beside_holding(years.astype(str).tolist(), yearly, _compounded(sessions, held, "Y")[1]),
        half=bool(regimes),
        note="Returns dwindle significantly over the years."
        * bool(evidence.get("trend", {}).get("dwindles")),
    )
    elements = [by_year, regimes, _years(result), _months(sessions, own), _drawdowns(sessions, own)]
    return ReportSection("Returns", "When was the money made?", elements)


def _years(result: Result) -> Table:
    table = result.tables["oos"]
    sessions, own, held = (read(table, name) for name in ("session", "return", "buy_and_hold"))
    years, yearly = _compounded(sessions, own, "Y")
    starts = np.searchsorted(sessions, years.astype("M8[D]"))
    lengths = np.diff(starts, append=len(sessions))
    columns = {
        Column("Year"): years.astype(str),
        Column("Sessions", whole): lengths,
        Column("Return", percent): yearly,
        Column("Buy and hold", percent): _compounded(sessions, held, "Y")[1],
        Column("Largest drawdown", percent): np.array(
            [_depths(each).max() for each in np.split(own, starts[1:])]
        ),
    }
    if "gross_exposure" in table.column_names:
        sums = {name: np.add.reduceat(read(table, name), starts) for name in ("gross_exposure", "turnover")}
        columns[Column("Mean gross exposure", whole_percent)] = sums["gross_exposure"] / lengths
        columns[Column("Turnover, times equity", partial(number, decimals=1))] = sums["turnover"]
    rows = list(zip(*(values.tolist() for values in columns.values()), strict=True))
    reading = "A year's drawdown is measured from its own peaks, and starts afresh on its first session."
    return Table("returns_by_year", "Year by year", reading, list(columns), rows)


def _depths(session_returns: Floats) -> Floats:
    """How far equity stands below its peak, before the first session and then after each."""
    equity = np.cumprod(np.append(1.0, 1 + session_returns))
    return 1 - equity / np.maximum.accumulate(equity)


def _drawdowns(sessions: Array, session_returns: Floats) -> Table | None:
    depths, days = _depths(session_returns), ["the start", *sessions.astype(str).tolist(), "not yet"]
    peaks = np.flatnonzero(depths == 0)
    deepest, ends, rows = np.maximum.reduceat(depths, peaks), np.append(peaks[1:], len(depths)), []
    for spell in np.argsort(-deepest, kind="stable")[:_MOST_DRAWDOWNS]:
        peak, end = peaks[spell], ends[spell]
        if (trough := peak + depths[peak:end].argmax()) > peak:
            lengths = trough - peak, min(end, len(sessions)) - peak
            rows.append([deepest[spell], days[peak], days[trough], days[end], *lengths])
    if not rows:
        return None
    columns = [Column("Depth", percent), Column("Peak"), Column("Trough"), Column("Recovered")]
    columns += [Column("Sessions to the trough", whole), Column("Sessions in all", whole)]
    reading = "Each runs from a peak of equity to the session on which that peak was regained."
    return Table("drawdowns", "The deepest drawdowns", reading, columns, rows)


def _compounded(sessions: Array, session_returns: Floats, unit: str) -> tuple[Array, Floats]:
    periods = sessions.astype(f"M8[{unit}]")
    starts = np.flatnonzero(np.append(True, periods[1:] != periods[:-1]))
    return periods[starts], np.multiply.reduceat(1 + session_returns, starts) - 1


def _beside_holding(names: list[str], own: Floats, held: Floats) -> style.Spec:
    return figure(
        [bars("Strategy", names, own), bars("Buy and hold", names, held, PALE_GREY)],
        xaxis={"type": "category", "nticks": 9, "tickangle": 0},
        yaxis=axis("Return", "~%"),
        hovermode="x",
    )


def _regimes(regimes: dict[str, dict[str, float | None]]) -> Chart | None:
    if not regimes:
        return None
    names = [
        f"{style.label(name).title()}<br>Sharpe {number(part['sharpe'])}" for name, part in regimes.items()
    ]
    own, held = (
        floats([part[key] for part in regimes.values()]) for key in ("annual_return", "buy_and_hold")
    )
    return Chart(
        "regimes",
        "By regime, at a yearly rate",
        "Quarters are sorted by whether each instrument trended, and by how volatile they were together.",
        _beside_holding(names, own, held),
        half=True,
    )


def _bare_percent(value: float) -> str:
    """Four characters at most, which is what fits a tile on a phone."""
    return f"{100 * value:.{int(abs(value) < 0.0995)}f}"


def _months(sessions: Array, session_returns: Floats) -> Chart:
    months, monthly = _compounded(sessions, session_returns, "M")
    year, month = np.divmod(months.astype(int), 12)
    grid = np.full((year[-1] - year[0] + 1, 12), np.nan)
    grid[year - year[0], month] = monthly
    reach, labelled = float(np.abs(monthly).max()) or 0.01, len(grid) <= _MOST_LABELLED_YEARS
    tiles = {
        "type": "heatmap",
        "x": list(_MONTHS),
        "y": [str(1970 + each) for each in range(year[0], year[-1] + 1)],
        "z": grid,
        "zmin": -reach,
        "zmax": reach,
        "colorscale": style.DIVERGING,
        "showscale": not labelled,
        "colorbar": style.COLOUR_BAR | {"tickformat": "~%"},
        "xgap": 2,
        "ygap": 2 if labelled else 0,
        "hoverongaps": False,
        "hovertemplate": "%{x} %{y}: %{z:.2%}<extra></extra>",
    }
    if labelled:
        texts = (
            [["" if np.isnan(value) else show(value) for value in row] for row in grid.tolist()]
            for show in (percent, _bare_percent)
        )
        tiles |= {"text": by_width(*texts), "texttemplate": "%{text}", "textfont": {"size": by_width(11, 9)}}
    return Chart(
        "months",
        "By month",
        "Returns in percent. Blue months gained and orange ones lost; look for losses that cluster.",
        figure(
            [tiles],
            xaxis={"side": "top", "showline": False, "tickangle": 0, "tickfont": {"size": by_width(11.5, 9)}},
            yaxis={"type": "category", "autorange": "reversed", "showgrid": False},
            margin=by_width({"b": 4}, {"b": 4, "l": 34, "r": 0}),
        ),
        height=40 + (22 * len(grid) if labelled else 600),
    )
