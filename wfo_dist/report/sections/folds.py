"""The folds: where they lie, what they chose and how that held up."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from wfo_dist.arrays import ONE_DAY, Array
from wfo_dist.report import style
from wfo_dist.report.choices import Typical, quartiles, typical_choices
from wfo_dist.report.columns import Scale, is_null, read, varied
from wfo_dist.report.elements import Chart, Column, ReportSection, Table
from wfo_dist.report.style import (
    BLUE,
    GREY,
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
from wfo_dist.report.wording import fold_word, number, percent, top_note, whole, whole_percent
from wfo_dist.results.result import Result
from wfo_dist.schemas import FoldDates, Summary

_MOST_FOLDS, _MOST_AXES = 1000, 6
Period = tuple[str, int, Any, Any]  # Its kind, its fold, and its first and last dates

_DAY_MS = 86_400_000
_COLOURS = {"Training": PALE_BLUE, "Purge": ORANGE, "Embargo": GREY, "Test": BLUE}


def folds(result: Result) -> ReportSection | None:
    if not (listed := result.summary.get("folds")):
        return None
    summary, shown = result.summary, listed[:: -(-len(listed) // _MOST_FOLDS)]
    word, typical = fold_word(summary), typical_choices(result)
    note = f"{len(shown):,} of {len(listed):,} {word}s are shown." * (len(shown) < len(listed))
    drawn = timeline(result, shown, note)
    if top := top_note(summary):
        note = f"{note} {top} Only the best is shown here, and top_cells.parquet has them all.".lstrip()
    table = None  # K-fold has its own.
    if "cpcv" in summary:
        table = _split_table(summary, shown, typical, note)
    elif "held_out" not in listed[0]:
        table = _table(summary, shown, typical, note)
    elements = [drawn, choices_chart(result, typical), _held_up(summary), table]
    return ReportSection(f"{word.capitalize()}s", "Did the choices hold up?", elements)


def choices_chart(result: Result, typical: dict[int, Typical]) -> Chart | None:
    if not typical:
        return None
    summary, table, scales = result.summary, result.tables["folds"], varied(result.summary)[:_MOST_AXES]
    trading, word = ~is_null(table, scales[0].name), fold_word(summary)
    fold = read(table, "fold")[trading]
    numbers = np.flatnonzero(np.bincount(fold))
    starts = {row["fold"]: row["test_start"] for row in summary["folds"]}
    days = np.array([starts[each] for each in numbers.tolist()], "M8[D]")
    in_order = bool((days[1:] > days[:-1]).all())
    x, across = (days, date_axis()) if in_order else (numbers, style.fold_axis(len(numbers), word))
    traces, layout, spread = [], {}, False
    picks = [each.row for each in typical.values()]
    who: Spec = {"text": [label(each.chosen_by) for each in typical.values()], "hoverinfo": "x+y+text"}
    for row, scale in enumerate(scales):
        values = read(table, scale.name) if scale.is_numeric else scale.places(table)
        low, _, high = quartiles(values[trading], fold, numbers)
        suffix = str(row + 1) if row else ""
        on: Spec = {"yaxis": f"y{suffix}", "line": {"shape": "hv" if in_order else "hvh"}}
        if (low != high).any():
            spread = True
            edge: Spec = on | {"hoverinfo": "skip", "width": 0}
            filled: Spec = {"fill": "tonexty", "fillcolor": style.BLUE_WASH}
            traces += [line("", x, low, **edge), line("", x, high, **edge, **filled)]
        traces.append(
            line(label(scale.name), x, values[picks], mode="lines+markers", marker={"size": 4}, **on | who)
        )
        domain = [1 - (row + 0.86) / len(scales), 1 - row / len(scales)]
        layout[f"yaxis{suffix}"] = _value_axis(scale, np.concatenate([low, high, values[picks]])) | {
            "domain": domain
        }
    stability = summary.get("evidence", {}).get("stability", {})
    changed = f"{whole_percent(stability.get('changed'))} of choices differ from the one before."
    notes = [f"The lines follow each {word}'s most typical choice, which some instrument made."] * any(
        each.chosen_by for each in typical.values()
    )
    notes += ["The band holds the middle half of the instruments."] * spread
    return Chart(
        "choices",
        "The choices over time" if in_order else f"The choices, {word} by {word}",
        "Steady values suggest a lasting pattern, and leaps suggest fitted noise.",
        figure(traces, **layout, xaxis=across | {"anchor": f"y{suffix}"}, showlegend=False, margin={"t": 10}),
        height=max(280, 90 * len(scales)),
        half=True,
        note=" ".join(notes + [changed] * (stability.get("changed") is not None)),
    )


def _value_axis(scale: Scale, drawn: Array) -> Spec:
    shared = axis(label(scale.name), hoverformat=".6~g", zeroline=False)
    if not scale.is_listed and scale.values["log"]:
        marks = np.geomspace(scale.values["low"], scale.values["high"], 3)
        marks, form = (marks.round(), "d") if scale.is_whole else (marks, ".2~r")
        return shared | {"type": "log", "tickvals": marks.tolist(), "tickformat": form}
    if scale.is_numeric:
        return (
            style.whole_axis(label(scale.name), np.ptp(drawn), 4, zeroline=False)
            if scale.is_whole
            else shared
        )
    ticks = {"tickvals": list(range(scale.length)), "ticktext": scale.labels(scale.length)}
    return shared | ticks | {"range": [-0.3, scale.length - 0.7]}


def _held_up(summary: Summary) -> Chart | None:
    evidence = summary.get("evidence", {})
    if not (rows := evidence.get("growth_by_fold")):
        return None
    trained, tested = (floats([row[key] for row in rows]) for key in ("train", "test"))
    names = [f"Fold {row['fold']}" for row in rows]
    axes = axis("Log growth a year in training", "~%"), axis("In the test that followed", "~%")
    efficiency = evidence["walk_forward_efficiency"]
    return Chart(
        "in_and_out_of_sample",
        "In sample against out of sample",
        "Each dot is a fold; those below the dotted line did worse than in training.",
        style.against(names, trained, tested, *axes),
        half=True,
        note=f"Walk-forward efficiency: tests kept {whole_percent(efficiency)} of the growth seen in training."
        * (efficiency is not None),
    )


def _chosen(typical: dict[int, Typical], rows: list[FoldDates]) -> tuple[list[Column], list[list[str]], str]:
    """Columns that give each fold's parameters, their rows, and a note on them."""
    if not typical:
        return [], [[] for _ in rows], ""
    picks = [typical.get(row["fold"]) for row in rows]
    texts = [[pick.parameters, pick.chosen_by or "all"] if pick else ["flat", ""] for pick in picks]
    if not any(each.chosen_by for each in typical.values()):
        return [Column("Parameters")], [text[:1] for text in texts], ""
    note = "Where instruments chose differently, this is the most typical choice. Each one's own is under Instruments. "
    return [Column("Parameters"), Column("Chosen by")], texts, note


def _split_table(summary: Summary, rows: list[FoldDates], typical: dict[int, Typical], note: str) -> Table:
    splits = {split["fold"]: split for split in summary["cpcv"]["splits"]}
    titles, chosen, meaning = _chosen(typical, rows)
    cells = []
    for row, texts in zip(rows, chosen, strict=True):
        # The last split trains on every group, and is tested only on the sessions after them.
        split = splits.get(row["fold"], {"tested": ["later sessions"]})
        tested = ", ".join(map(str, split["tested"]))
        cells.append([row["fold"], tested, split.get("train_score"), split.get("test_score"), *texts])
    scores = [Column("Training score", number), Column("Test score", number)]
    return Table(
        "splits",
        "Split by split",
        "Each split trains on the groups that it does not test, less the purge and the embargo.",
        [Column("Split", whole), Column("Groups tested"), *scores, *titles],
        cells,
        note=meaning + note,
    )


def _table(summary: Summary, rows: list[FoldDates], typical: dict[int, Typical], note: str) -> Table:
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
    columns = {key: column for key, column in columns.items() if any(key in row for row in merged)}
    titles, chosen, meaning = _chosen(typical, rows)
    return Table(
        "folds",
        "Fold by fold",
        "Growth is logarithmic and at a yearly rate; a holding belongs to the fold that opened it."
        if growth and trades
        else "The first and last sessions on which each fold is tested.",
        [*columns.values(), *titles],
        [[*map(row.get, columns), *texts] for row, texts in zip(merged, chosen, strict=True)],
        note=meaning + note,
    )


def timeline(result: Result, rows: list[FoldDates], note: str) -> Chart:
    """`rows` are those of the summary's folds to show."""
    summary, validation = result.summary, result.summary["settings"]["validation"]
    stretches = (
        _of_splits(result, rows)
        if "paths" in result.tables
        else _of_walk(rows, bool(validation.get("purge")))
    )
    kinds = defaultdict(list)
    for kind, *stretch in stretches:
        kinds[kind].append(stretch)
    first = np.datetime64(min(each["first_session"] for each in summary["instruments"].values()))
    begins = np.datetime64(min(row[key] for row in rows for key in ("train_start", "test_start")))
    last = np.datetime64(summary["oos"]["last_session"]) + ONE_DAY
    # Older bars play no part, and would crowd the folds into a corner.
    warmup_days = validation["warmup"] * 365.25 / summary["settings"]["data"]["sessions_per_year"]
    first = max(first, begins - round(warmup_days) * ONE_DAY)
    shapes = [style.band(str(first), str(begins), "Warm-up")] if first < begins else []
    if held := validation.get("holdout_from"):
        # A result does not say where the held-back bars end.
        last = max(last, np.datetime64(held) + (last - first) // 15)
        shapes.append(style.band(held, str(last), f"Holdout, from {held}", "rgba(212,105,27,0.2)"))
    word, groups = fold_word(summary), summary["cpcv"]["groups"] if "cpcv" in summary else []
    reading = f"Each {word} chooses on its training stretch, and trades that choice on its test."
    reading += " The numbers above are those of the groups." * bool(groups)
    above = {"yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
    numbers = [
        {"x": str(start + (end - start) // 2), "text": str(group), **above}
        for group, (start, end) in enumerate(np.array(groups, "M8[D]"))
    ]
    if summary.get("instrument_kfold", {}).get("same_dates"):
        reading = "Every fold trains and tests on the same dates: only the instruments are held out."
    return Chart(
        "timeline",
        f"The {word}s in time",
        reading,
        figure(
            [_bars(kind, word, *zip(*kinds[kind], strict=True)) for kind in _COLOURS if kind in kinds],
            shapes=shapes,
            annotations=numbers,
            legend={"y": 1.09} if groups else {},
            barmode="group" if summary.get("instrument_kfold", {}).get("same_dates") else "overlay",
            bargap=0.25 if len(rows) < 80 else 0,
            xaxis=date_axis(showgrid=True, range=[str(first), str(last)]),
            yaxis=style.fold_axis(len(rows), word, autorange="reversed", showgrid=False, zeroline=False),
        ),
        height=min(100 + 16 * len(rows), 320),
        note=note,
    )


def _of_walk(rows: list[FoldDates], purged: bool) -> Iterator[Period]:
    for row in rows:
        yield "Training", row["fold"], row["train_start"], row["train_end"]
        yield "Test", row["fold"], row["test_start"], row["test_end"]
        if purged:
            yield (
                "Purge",
                row["fold"],
                np.datetime64(row["train_end"]) + ONE_DAY,
                np.datetime64(row["test_start"]) - ONE_DAY,
            )


def _of_splits(result: Result, rows: list[FoldDates]) -> Iterator[Period]:
    """A test is purged on both sides, and the embargo follows the purge after it."""
    cpcv, shown = result.summary["cpcv"], {row["fold"] for row in rows}
    sessions, purge = read(result.tables["oos"], "session"), cpcv["purge"] or 0
    groups = np.searchsorted(sessions, np.array(cpcv["groups"], "M8[D]")).tolist()
    splits = [split for split in cpcv["splits"] if split["fold"] in shown]
    for split in splits:
        yield from (("Training", split["fold"], first, last) for first, last in split["training"])
        for group in split["tested"]:
            first, end = groups[group][0], groups[group][1] + 1
            edges = [first - purge, first, end, end + purge, end + purge + cpcv["embargo"]["sessions"]]
            spans = pairwise(np.clip(edges, 0, groups[-1][1] + 1).tolist())
            # Tests are drawn last, so one that follows at once covers the rest.
            for kind, (start, stop) in zip(("Purge", "Test", "Purge", "Embargo"), spans, strict=True):
                if start < stop:
                    yield kind, split["fold"], sessions[start], sessions[stop - 1]
    split_numbers = {split["fold"] for split in splits}
    yield from _of_walk([row for row in rows if row["fold"] not in split_numbers], bool(cpcv["purge"]))


def _bars(
    kind: str, word: str, folds: tuple[int, ...], firsts: tuple[Any, ...], lasts: tuple[Any, ...]
) -> Spec:
    first, last = np.array(firsts, "M8[D]"), np.array(lasts, "M8[D]")
    lengths = ((last - first).astype(int) + 1) * _DAY_MS
    return bars(
        kind,
        lengths.tolist(),
        list(folds),
        _COLOURS[kind],
        base=first.astype(str).tolist(),
        orientation="h",
        customdata=last.astype(str).tolist(),
        hovertemplate=word.capitalize() + " %{y}: %{base|%Y-%m-%d} to %{customdata}",
    )
