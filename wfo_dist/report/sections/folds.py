"""The folds: where they lie, what they chose and how that held up."""

from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Ints
from wfo_dist.engine.result import Result
from wfo_dist.report import style
from wfo_dist.report.axes import Scale, varied
from wfo_dist.report.blocks import Chart, Column, Section, Table
from wfo_dist.report.columns import is_null, read
from wfo_dist.report.style import (
    BLUE,
    ORANGE,
    PALE_BLUE,
    Spec,
    axis,
    bars,
    date_axis,
    figure,
    floats,
    label,
    line,
)
from wfo_dist.report.terminal import number, percent
from wfo_dist.report.wording import whole, whole_percent

_DAY_MS = 86_400_000
_MOST_FOLDS, _MOST_AXES = 1000, 6


def folds(result: Result) -> Section | None:
    if not (listed := result.summary.get("folds")):
        return None
    summary, shown = result.summary, listed[:: -(-len(listed) // _MOST_FOLDS)]
    note = f"{len(shown):,} of {len(listed):,} folds are shown." * (len(shown) < len(listed))
    choices, held_up = choices_chart(result), _held_up(summary)
    blocks = [_timeline(summary, shown, note), choices, held_up, _table(summary, shown, note)]
    return Section("Folds", "Did the choices hold up?", blocks)


def _dates(rows: list[dict[str, Any]], key: str) -> Array:
    return np.array([row[key] for row in rows], "M8[D]")


def _stretches(name: str, colour: str, numbers: Any, first: Array, last: Array) -> Spec:
    """A bar for each fold, from one date to another, inclusive."""
    text = [f"{start} to {end}" for start, end in zip(first.tolist(), last.tolist(), strict=True)]
    place = {"base": first.astype(str).tolist(), "orientation": "h", "hovertext": text}
    lengths = ((last - first).astype(int) + 1) * _DAY_MS
    return bars(name, lengths.tolist(), numbers, colour, **place, hovertemplate="Fold %{y}: %{hovertext}")


def _timeline(summary: dict[str, Any], rows: list[dict[str, Any]], note: str) -> Chart:
    numbers, validation = [row["fold"] for row in rows], summary["settings"]["validation"]
    begins, trained, tested, ends = (
        _dates(rows, f"{a}_{b}") for a in ("train", "test") for b in ("start", "end")
    )
    traces = [_stretches("Training", PALE_BLUE, numbers, begins, trained)]
    if validation.get("purge"):
        traces.append(_stretches("Purge", ORANGE, numbers, trained + 1, tested - 1))
    traces.append(_stretches("Test", BLUE, numbers, tested, ends))
    first, last = min(each["first_session"] for each in summary["instruments"].values()), ends.max() + 1
    shapes = [style.band(first, str(begins.min()), "Warm-up")] if first < str(begins.min()) else []
    if held := validation.get("holdout_from"):
        # The report may not know where the held-back bars end.
        last = max(last, np.datetime64(held) + (last - np.datetime64(first)) // 15)
        shapes.append(style.band(held, str(last), f"Holdout, from {held}", "rgba(212,105,27,0.2)"))
    return Chart(
        "timeline",
        "The folds in time",
        "Each row chooses parameters on its pale stretch, then trades them on its dark one.",
        figure(
            traces,
            shapes=shapes,
            barmode="overlay",
            bargap=0.25 if len(rows) < 80 else 0,
            xaxis=date_axis(showgrid=True, range=[first, str(last)]),
            yaxis=axis("Fold", "d", autorange="reversed", showgrid=False, zeroline=False, hoverformat="d")
            | ({"dtick": 1} if len(rows) < 12 else {}),
        ),
        height=min(110 + 16 * len(rows), 320),
        note=note,
    )


def choices_chart(result: Result) -> Chart | None:
    summary, table, scales = result.summary, result.tables["folds"], varied(result.summary)[:_MOST_AXES]
    if not scales or not (trading := ~is_null(table, scales[0].name)).any():
        return None
    fold = read(table, "fold")[trading]
    numbers = np.flatnonzero(np.bincount(fold))
    starts = {row["fold"]: row["test_start"] for row in summary["folds"]}
    days = np.array([starts[each] for each in numbers.tolist()], "M8[D]")
    traces, layout, spread = [], {}, False
    for row, scale in enumerate(scales):
        values = (read(table, scale.name) if scale.is_numeric else scale.places(table))[trading]
        low, middle, high = _quartiles(values, fold, numbers)
        suffix = str(row + 1) if row else ""
        on = {"yaxis": f"y{suffix}", "line": {"shape": "hv"}}
        if (low != high).any():
            spread, edge = True, on | {"hoverinfo": "skip", "width": 0}
            filled = {"fill": "tonexty", "fillcolor": style.BLUE_WASH}
            traces += [line("", days, low, **edge), line("", days, high, **edge, **filled)]
        traces.append(line(label(scale.name), days, middle, mode="lines+markers", marker={"size": 4}, **on))
        domain = [1 - (row + 0.86) / len(scales), 1 - row / len(scales)]
        layout[f"yaxis{suffix}"] = _value_axis(scale) | {"domain": domain}
    stability = summary.get("evidence", {}).get("stability") or {}
    changed = f"{whole_percent(stability.get('changed'))} of choices differ from the one before."
    notes = ["The line is the median instrument's choice, and the band holds the middle half."] * spread
    return Chart(
        "choices",
        "The choices over time",
        "Steady values suggest a lasting pattern, and leaps suggest fitted noise.",
        figure(traces, **layout, xaxis=date_axis(anchor=f"y{suffix}"), showlegend=False, margin={"t": 10}),
        height=max(280, 90 * len(scales)),
        half=True,
        note=" ".join(notes + [changed] * (stability.get("changed") is not None)),
    )


def _quartiles(values: Array, fold: Ints, numbers: Ints) -> list[Array]:
    """For each fold, values that were really chosen."""
    ordered, counts = values[np.lexsort((values, fold))], np.bincount(fold)[numbers]
    firsts = np.cumsum(counts) - counts
    return [ordered[firsts + (counts * share).astype(int)] for share in (0.25, 0.5, 0.75)]


def _value_axis(scale: Scale) -> Spec:
    shared = axis(label(scale.name), hoverformat=".6~g", zeroline=False)
    if scale.is_numeric:
        return shared | ({"type": "log"} if not scale.is_listed and scale.values["log"] else {})
    ticks = {"tickvals": list(range(scale.length)), "ticktext": scale.labels(scale.length)}
    return shared | ticks | {"range": [-0.3, scale.length - 0.7]}


def _held_up(summary: dict[str, Any]) -> Chart | None:
    evidence = summary.get("evidence", {})
    if not (rows := evidence.get("growth_by_fold")):
        return None
    trained, tested = (floats([row[key] for row in rows]) for key in ("train", "test"))
    ends = floats([np.fmin.reduce(trained, initial=0), np.fmax.reduce(trained, initial=0)])
    hover = {
        "text": [str(row["fold"]) for row in rows],
        "hovertemplate": "Fold %{text}: %{x}, then %{y}<extra></extra>",
    }
    efficiency = evidence["walk_forward_efficiency"]
    return Chart(
        "in_and_out_of_sample",
        "In sample against out of sample",
        "Each dot is a fold; those below the dotted line did worse than in training.",
        figure(
            [
                line("", ends, ends, style.GREY, 1, line={"dash": "dot"}, hoverinfo="skip"),
                style.dots("Folds", trained, tested, marker={"opacity": 0.8}, **hover),
            ],
            xaxis=axis("Log growth a year in training", "~%", zeroline=True),
            yaxis=axis("In the test that followed", "~%"),
            showlegend=False,
            margin={"t": 10},
        ),
        half=True,
        note=f"Walk-forward efficiency: tests kept {whole_percent(efficiency)} of the growth seen in training."
        * (efficiency is not None),
    )


def _table(summary: dict[str, Any], rows: list[dict[str, Any]], note: str) -> Table:
    growth = {row["fold"]: row for row in summary.get("evidence", {}).get("growth_by_fold", ())}
    trades = {row["fold"]: row for row in summary["trades"]["by_fold"]}
    columns = {
        "fold": Column("Fold", whole),
        "test_start": Column("Test from"),
        "test_end": Column("Test to"),
        "train": Column("Growth in training", percent),
        "test": Column("Growth in test", percent),
        "count": Column("Holdings", whole),
        "hit_rate": Column("Won", whole_percent),
        "profit_factor": Column("Profit factor", number),
        "exposure": Column("Exposure", whole_percent),
    }
    merged = [growth.get(row["fold"], {}) | trades.get(row["fold"], {}) | row for row in rows]
    return Table(
        "folds",
        "Fold by fold",
        "Growth is logarithmic and at a yearly rate; a holding belongs to the fold that opened it.",
        list(columns.values()),
        [list(map(row.get, columns)) for row in merged],
        note=note,
    )
