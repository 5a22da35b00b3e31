"""How much of the result luck and overfitting could explain."""

import numpy as np

from wfo_dist.report import style
from wfo_dist.report.elements import Chart, Facts, ReportSection
from wfo_dist.report.style import ORANGE, PALE_BLUE, PALE_ORANGE, axis, figure, histogram, marker_line
from wfo_dist.report.wording import (
    assignments,
    count,
    number,
    percent,
    probability,
    span,
    whole,
    whole_percent,
)
from wfo_dist.results.result import Result
from wfo_dist.schemas import Evidence

_SHARE = axis("Share", "~%")


def luck(result: Result) -> ReportSection | None:
    if not (evidence := result.summary.get("evidence")):
        return None
    elements = [
        _noise(evidence),
        _bootstrap(evidence, result.summary["oos"]["sharpe"]),
        _overfitting(evidence),
        _search(evidence),
        _tests(evidence),
        _sample(evidence),
    ]
    return ReportSection("Luck", "Could it be luck?", elements)


def search_evidence(evidence: Evidence) -> list[Chart | Facts | None]:
    """What needs no out-of-sample series."""
    return [_noise(evidence), _overfitting(evidence), _search(evidence)]


def _noise(evidence: Evidence) -> Chart | None:
    noise = evidence.get("noise", {})
    if (real := noise.get("real_best_sharpe")) is None:
        return None
    best = [sharpe for sharpe in noise["best_sharpes"] if sharpe is not None]
    counts, edges = np.histogram(best, min(max(len(best) // 3, 5), 30))
    several = len(set(noise["real_best_sharpes"])) > 1
    return Chart(
        "noise",
        "The real best against noise",
        f"Bars show the best Sharpe ratio that the search finds in {count(len(best), 'shuffled path')}, of which "
        f"{whole_percent(noise['share_at_least_real'])} match or beat the real one.",
        figure(
            [histogram(edges.tolist(), counts.tolist(), style.PALE_GREY)],
            shapes=[
                marker_line(real, f"Real best{', median instrument' * several}: {number(real)}", style.BLUE)
            ],
            xaxis=axis("Best in-sample Sharpe ratio"),
            yaxis=_SHARE,
            showlegend=True,
        ),
        height=250,
        half=True,
        note="Each path is compared with the real best of the instrument that it shuffles." * several,
    )


def _bootstrap(evidence: Evidence, sharpe: float | None) -> Chart | None:
    drawn, interval = evidence.get("bootstrap"), evidence.get("sharpe_interval")
    if not drawn or sharpe is None or not interval or None in interval:
        return None
    edges = drawn["sharpe_edges"]
    colours = [PALE_ORANGE if edge <= 0 else PALE_BLUE for edge in edges[1:]]
    shapes = [
        marker_line(sharpe, f"Observed: {number(sharpe)}", style.BLUE),
        style.band(interval[0], interval[1], "95% interval"),
    ]
    return Chart(
        "bootstrap",
        "The Sharpe ratio, resampled",
        f"The spread of {drawn['resamples']:,} block resamples of the returns shows how little the data pins it "
        "down; look for an interval clear of zero.",
        figure(
            [histogram(edges, drawn["sharpe_counts"], colours)],
            shapes=shapes,
            xaxis=axis("Sharpe ratio", zeroline=True, zerolinecolor=style.GREY),
            yaxis=_SHARE,
            showlegend=True,
        ),
        height=250,
        half=True,
        note=evidence["block_reason"],
    )


def _overfitting(evidence: Evidence) -> Chart | None:
    if not (logits := evidence.get("pbo_logits")):
        return None
    colours = [ORANGE if edge <= 0 else PALE_BLUE for edge in logits["edges"][1:]]
    return Chart(
        "pbo",
        f"Probability of backtest overfitting: {whole_percent(evidence['pbo'])}",
        "Left of zero, the best cell on half of the history fell in the worse half of the cells on the rest; "
        "choosing blindly gives 50%.",
        figure(
            [histogram(logits["edges"], logits["counts"], colours)],
            shapes=[marker_line(0, "", dash="dot")],
            xaxis=axis("Logit of its rank on the other half"),
            yaxis=_SHARE,
        ),
        height=250,
        half=True,
    )


def _search(evidence: Evidence) -> Facts | None:
    if not (best := evidence.get("in_sample")):
        return None
    rows = [
        ("Best cell", assignments(best["parameters"]) or None),
        ("On", best["symbol"]),
        ("Its in-sample Sharpe ratio", number(best["best_sharpe"])),
        (f"Expected of the luckiest of {count(best['trials'], 'trial')}", number(best["sharpe_by_luck"])),
        ("Deflated by all trials", probability(best["deflated_sharpe"])),
        ("Independent trials, estimated", number(best["effective_trials"], 1)),
        ("Deflated by independent trials", probability(best["deflated_by_effective"])),
        ("Correlation of neighbouring cells", number(best["neighbour_correlation"])),
    ]
    return Facts("The search's best, in sample", rows)


def _tests(evidence: Evidence) -> Facts:
    tests, market = evidence["tests"], evidence["market"]
    beyond = tests.get("beyond_benchmarks")
    rows = [
        (
            "Sessions tested",
            tests["first_session"] and f"{tests['first_session']} to {tests['last_session']}",
        ),
        ("Specifications on these instruments and dates", whole(tests["specifications"])),
        ("Looks at related results", whole(tests.get("looks"))),
        ("The independent looks that they are worth", number(tests.get("effective_looks"), 1)),
        ("Confidence in the Sharpe ratio", probability(tests["deflated_sharpe"])),
        ("Confidence in a return beyond holding", probability(tests["beyond_holding"])),
        *(
            [("Confidence in a return beyond the benchmarks", probability(beyond))]
            if beyond is not None
            else []
        ),
        ("Confidence that a pass needs", probability(tests.get("needed", 0.95))),
        ("Beta to buy and hold", number(market["beta"])),
        ("Alpha a year", percent(market["alpha"])),
        ("Its 95% interval", span(market["alpha_interval"], percent)),
    ]
    return Facts("The tests behind the verdict", rows)


def _sample(evidence: Evidence) -> Facts:
    sample = evidence["effective_sample"]
    counts = {
        "bars": "Bars",
        "sessions": "Sessions",
        "independent_sessions": "Independent sessions",
        "episodes": "Holdings of the typical instrument",
        "independent_signals": "Its independent signals",
    }
    rows = [(title, whole(sample[key])) for key, title in counts.items() if key in sample]
    rows += [
        ("Years", number(sample["years"], 1)),
        ("More years like these that a pass needs", number(evidence["tests"].get("years_to_pass"), 1)),
    ]
    return Facts("How much evidence there is", rows)
