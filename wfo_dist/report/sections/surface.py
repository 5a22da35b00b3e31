"""The parameter surface: how every cell scored in training."""

from dataclasses import replace

from wfo_dist.report.columns import varied
from wfo_dist.report.elements import ReportSection, Tiles
from wfo_dist.report.heat_map import heat_map
from wfo_dist.report.style import Varying
from wfo_dist.report.wording import count, fold_names, fold_word, objective, top_note, whole_percent
from wfo_dist.results.result import Result
from wfo_dist.schemas import Summary

TILES = 340_000  # About 2 MB of the page


def surface(result: Result) -> ReportSection | None:
    summary, scores, scales = result.summary, result.tables.get("surface"), varied(result.summary)
    if not scores or not scales:
        return None
    settings = summary["settings"]
    sampled = settings["search"]["sampler"] != "grid"
    drawn = heat_map(
        scores,
        result.tables.get("top_cells", result.tables["folds"]),
        scales,
        fold_names(summary),
        TILES,
        sampled=sampled,
        word=fold_word(summary),
    )
    notes = [top_note(summary)] if top_note(summary) else []
    if settings["selection"]["scope"] == "instrument" and (many := len(summary["instruments"])) > 1:
        notes.append(
            f"Scores are averaged over {count(many, 'instrument')}, each of which chooses on its own."
        )
        notes.append("Only the commonest choices have a dot. Point at one to see who made it.")
    if sampled:
        notes.append(
            "The sampler tried nothing where it is blank, and scored neighbourhoods only for leaders."
        )
    chart = drawn.chart(
        "surface",
        f"Training score of every cell: {objective(summary)}",
        "Trust a choice (orange dot) that sits on a broad plateau more than one on a lone peak.",
        notes,
    )
    chart = replace(chart, finding=_shapes(summary, drawn.folds))
    return ReportSection("Surface", "Is the choice on a plateau?", [_shape(summary), chart])


def _shapes(summary: Summary, folds: list[int]) -> Varying | None:
    """For each option of the fold selector. The last, their mean, has none. Nor have results of release 0.2.0."""
    if not (rows := summary.get("evidence", {}).get("neighbourhood", {}).get("by_fold")):
        return None
    word = fold_word(summary)
    found = {
        row[
            "fold"
        ]: f"is a {row['shape']}: neighbours keep {whole_percent(row['kept'])} of {_whose(summary)} score."
        for row in rows
    }
    neither = "has no shape, since it has no best cell with a score above zero."
    return Varying(("fold",), [*(f"{word.capitalize()} {n} {found.get(n, neither)}" for n in folds), ""])


def _whose(summary: Summary) -> str:
    is_mean = summary["settings"]["selection"]["scope"] == "instrument" and len(summary["instruments"]) > 1
    return "the best cell's mean" if is_mean else "the chosen cell's"


def _shape(summary: Summary) -> Tiles | None:
    if not (found := summary.get("evidence", {}).get("neighbourhood")) or not found["shape"]:
        return None
    kept = f"Neighbours keep {whole_percent(found['kept'])} of {_whose(summary)} score"
    edges = [
        (f"On the edge in {name}", whole_percent(share), "of choices take its lowest or highest value")
        for name, share in found["on_edge"].items()
    ]
    return Tiles([(f"Shape in the median {fold_word(summary)}", found["shape"].capitalize(), kept), *edges])
