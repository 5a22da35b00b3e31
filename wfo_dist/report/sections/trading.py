"""What the account held and traded, and what that cost."""

import numpy as np

from wfo_dist.report import style
from wfo_dist.report.columns import read, risk_free_returns
from wfo_dist.report.elements import Chart, Facts, ReportSection
from wfo_dist.report.fills import is_fill
from wfo_dist.report.style import BLUE, PALE_BLUE, axis, date_axis, figure, line
from wfo_dist.report.wording import number, percent, span, whole
from wfo_dist.results.result import Result


def trading(result: Result) -> ReportSection | None:
    if not result.summary.get("trades"):
        return None
    elements = [_exposure(result), _costs(result), _statistics(result), _drawdowns(result)]
    return ReportSection("Trading", "What did it hold, and would it survive higher costs?", elements)


def _statistics(result: Result) -> Facts:
    summary = result.summary
    trades, oos = summary["trades"], summary["oos"]
    held = f"{number(trades['holding_sessions'], 1)} sessions"
    if trades["holding_bars"] != trades["holding_sessions"]:
        held += f", {number(trades['holding_bars'], 1)} bars"
    exposure = [("Mean exposure", percent(trades["exposure"]))]
    if account := summary.get("account"):  # Results of release 0.2.0 have none.
        gross, net = account["gross_exposure"], account["net_exposure"]
        exposure = [
            ("Gross exposure", f"mean {percent(gross['mean'])}, at most {percent(gross['max'])}"),
            ("Net exposure", f"mean {percent(net['mean'])}, from {span([net['min'], net['max']], percent)}"),
        ]
    rows = [
        ("Holdings", whole(trades["count"])),
        ("Fills", whole(int(is_fill(result.tables["trades"]).sum()))),
        ("Holdings that made money", percent(trades["hit_rate"])),
        ("Profit factor", number(trades["profit_factor"])),
        ("Mean length", held if trades["count"] else None),
        *exposure,
        ("Turnover a year", f"{number(trades['turnover'], 1)} times the equity"),
        ("Break-even cost, bp", number(trades["break_even_cost_bps"], 1)),
        ("Volatility a year", percent(oos["volatility"])),
        ("Total return", percent(oos["total_return"])),
    ]
    note = "Holdings and fills are those of path 0. Exposure, turnover and returns are the mean of all paths."
    return Facts("Trade statistics", rows, note=note * ("cpcv" in summary))


def _drawdowns(result: Result) -> Chart | None:
    if not (drawn := result.summary["trades"].get("resampled_drawdown")):
        return None
    observed = result.summary["oos"]["max_drawdown"]
    shapes = [
        style.marker_line(observed, f"Observed: {percent(observed)}", BLUE),
        style.marker_line(
            drawn["p95"], f"One in twenty is deeper: {percent(drawn['p95'])}", style.ORANGE, "dot"
        ),
    ]
    return Chart(
        "resampled_drawdowns",
        "The drawdowns to expect",
        f"Each of {sum(drawn['counts']):,} histories of about this length is drawn from the same trades. The typical "
        f"one's largest drawdown is {percent(drawn['median'])}.",
        figure(
            [style.histogram(drawn["edges"], drawn["counts"])],
            shapes=shapes,
            xaxis=axis("Largest drawdown", "~%"),
            yaxis=axis("Share", "~%"),
            showlegend=True,
        ),
        note="It assumes independent trades and a future like the past, so it may be too mild.",
    )


def _exposure(result: Result) -> Chart | None:
    table = result.tables["oos"]
    if "gross_exposure" not in table.column_names:
        return None
    days, gross, net = (read(table, name) for name in ("session", "gross_exposure", "net_exposure"))
    traces = [
        line("Gross: long plus short", days, gross, PALE_BLUE, 1, fill="tozeroy", fillcolor=style.BLUE_WASH),
        line("Net: long less short", days, net, BLUE, 1),
    ]
    return Chart(
        "exposure",
        "Exposure",
        "The value of the account's positions at each close, as a share of its equity.",
        figure(traces, xaxis=date_axis(), yaxis=axis("Share of equity", "~%"), hovermode="x"),
        note="This is the mean of all paths." * ("cpcv" in result.summary),
    )


def _costs(result: Result) -> Chart | None:
    summary, table = result.summary, result.tables["oos"]
    execution, year = summary["settings"]["execution"], summary["settings"]["data"]["sessions_per_year"]
    paid, even = execution["cost_bps"], summary["trades"]["break_even_cost_bps"]
    if even is None or summary["oos"]["sharpe"] is None:
        return None
    excess, turnover = read(table, "return") - risk_free_returns(result), read(table, "turnover")
    costs = np.linspace(0, max(1.25 * even, 2 * paid, 1), 41)
    dearer = excess - (costs[:, None] - paid) / 1e4 * turnover
    sharpes = dearer.mean(axis=1) / np.maximum(dearer.std(axis=1, ddof=1), 1e-12) * np.sqrt(year)
    shapes = [style.marker_line(paid, f"Assumed: {paid:g} bp", style.INK, "dot")]
    if even > 0:
        shapes.append(style.marker_line(even, f"Break-even: {number(even, 1)} bp", style.ORANGE))
    return Chart(
        "costs",
        "Sharpe ratio against cost",
        "The same trades charged at other costs, to first order: the wider the gap to break-even, the safer.",
        figure(
            [line("Sharpe ratio", costs, sharpes, BLUE, 2, showlegend=False)],
            shapes=shapes,
            xaxis=axis("Cost, basis points of the value traded"),
            yaxis=axis("Sharpe ratio"),
            showlegend=True,
        ),
        half=True,
    )
