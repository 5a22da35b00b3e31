"""Scores by fold and cell as a figure of bounded size: two heat maps, or two lines if there is one axis."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Floats, Ints
from wfo_dist.documents import plain
from wfo_dist.errors import some
from wfo_dist.report import style
from wfo_dist.report.columns import Scale, distinct, is_null, listed, positions, read, spaced
from wfo_dist.report.elements import Chart, Selector
from wfo_dist.report.style import BLUE, ORANGE, PALE_BLUE, Spec, Varying, axis, dots, figure, label, line

_SCORES = {"train_score": "Training score", "neighbourhood_score": "Neighbourhood score"}
_MOST_VIEWS, _MOST_STEPS, _FEWEST_STEPS = 15, 400, 40
_MOST_FRAMES, _MOST_ROWS = 2000, 4_000_000
_MARKS_A_FRAME, _MOST_MARKS = 12, 6000
_BAR_BELOW = style.COLOUR_BAR | {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"}


@dataclass(frozen=True, eq=False)
class HeatMap:
    figure: Varying
    selectors: dict[str, Selector]
    notes: list[str]
    height: int
    folds: list[int]  # Those shown, in the order of their selector

    def chart(self, name: str, title: str, reading: str, notes: Sequence[str]) -> Chart:
        note = " ".join([*self.notes, *notes])
        return Chart(name, title, reading, self.figure, self.height, selectors=self.selectors, note=note)


class _Mark(NamedTuple):
    owner: int
    fold: int
    tile: int
    weight: float  # How often it was chosen, as a share of the commonest tile's count
    chosen_by: str


@dataclass(frozen=True, eq=False)
class _Rows:
    """A table's rows that are shown: each one's frame (instrument, then fold) and its step on every axis."""

    kept: Any
    frames: Ints
    places: dict[str, Ints]

    def tiles(self, view: Sequence[Scale], steps: Sequence[int]) -> Ints:
        tiles = np.zeros(len(self.frames), np.int64)
        for scale, count in zip(view, steps, strict=True):
            places = self.places[scale.name]
            tiles = tiles * count + (places if count == scale.length else places * count // scale.length)
        return tiles


def heat_map(
    scores: pa.Table,
    choices: pa.Table,
    scales: Sequence[Scale],
    fold_names: dict[int, str],
    tiles: int,
    symbols: Sequence[str] = (),
    sampled: bool = False,
    word: str = "fold",
    titles: Mapping[str, str] = _SCORES,
) -> HeatMap:
    """At most about `tiles` tiles in all. With `symbols`, each of them has frames of its own.

    `titles` names the columns of `scores` to draw.
    """
    views = [view[::-1] for view in combinations(scales, min(len(scales), 2))]
    # Switches and other short axes make dull maps, so they come last.
    views = sorted(views, key=lambda view: -sum(min(scale.length, 5) for scale in view))[:_MOST_VIEWS]
    every_fold, owners = distinct(read(scores, "fold")), len(symbols) or 1
    most_steps, most_folds = _fitted(views, len(every_fold), tiles // owners)
    if sampled:  # A few hundred points would be specks among fine tiles.
        most_steps = min(most_steps, _FEWEST_STEPS)
    most_folds = min(
        most_folds, _MOST_FRAMES // (owners * len(views)), _MOST_ROWS * len(every_fold) // len(scores)
    )
    folds = every_fold[spaced(len(every_fold), most_folds)]
    cells, chosen = (_rows(table, scales, folds, symbols) for table in (scores, choices))
    values = {name: read(scores, name)[cells.kept] for name in titles}

    options = [fold_names.get(fold, str(fold)) for fold in folds.tolist()]
    options += [f"Mean of these {word}s"] * (len(folds) > 1)
    figures, most_marks = [], min(max(_MOST_MARKS // (owners * len(options) * len(views)), 1), _MARKS_A_FRAME)
    choosers = listed(choices, "symbol", np.arange(len(choices))[chosen.kept])
    for view in views:
        steps = [min(scale.length, most_steps) for scale in view]
        places, shape = (
            cells.frames * math.prod(steps) + cells.tiles(view, steps),
            (owners, len(folds), *steps),
        )
        best = {title: _best(values[name], places, shape) for name, title in titles.items()}
        best = {title: each for title, each in best.items() if not np.isnan(each).all()} or best
        names = [scale.labels(count) for scale, count in zip(view, steps, strict=True)]
        marks = _marks(chosen, chosen.tiles(view, steps), choosers, shape, most_marks)
        figures.append(_draw(view, names, best, marks, bool(symbols)))

    selectors = {"instrument": Selector("Instrument", symbols)} if symbols else {}
    selectors["axes"] = Selector("Axes", [", ".join(scale.name for scale in view[::-1]) for view in views])
    selectors["fold"] = Selector(f"{word.capitalize()}, and what it trained on", options, len(folds) - 1)
    merged = len(scales) > 2 or any(scale.length > most_steps or not scale.is_listed for scale in scales)
    notes = ["Where a tile covers several cells, it shows the best of them."] * merged
    notes += [f"{len(folds):,} of {len(every_fold):,} {word}s are shown."] * (len(folds) < len(every_fold))
    return HeatMap(
        Varying(("axes",), figures), selectors, notes, 380 if len(scales) > 1 else 290, folds.tolist()
    )


def _fitted(views: Sequence[Sequence[Scale]], folds: int, tiles: int) -> tuple[int, int]:
    """How many steps an axis may have, and how many folds fit. Axes are made coarser before folds are dropped."""

    def size(steps: int) -> int:
        return sum(math.prod(min(scale.length, steps) for scale in view) for view in views)

    steps = _MOST_STEPS
    while size(steps) * (folds + 1) > tiles and (
        steps > _FEWEST_STEPS or (size(steps) > tiles and steps > 2)
    ):
        steps -= 1
    return steps, min(folds, tiles // size(steps) - 1)


def _rows(table: pa.Table, scales: Sequence[Scale], folds: Ints, symbols: Sequence[str]) -> _Rows:
    fold = read(table, "fold")
    frames = np.searchsorted(folds, fold).clip(max=len(folds) - 1)
    shown = (folds[frames] == fold) & ~is_null(table, scales[0].name)
    kept = slice(None) if shown.all() else shown
    if symbols:
        frames += positions(table, "symbol", symbols) * len(folds)
    return _Rows(kept, frames[kept], {scale.name: scale.places(table)[kept] for scale in scales})


def _best(values: Floats, places: Ints, shape: tuple[int, ...]) -> Floats:
    """By [instrument, fold, ...tile]. Several folds are followed by their mean."""
    best = np.full(shape, np.nan)
    np.fmax.at(best.reshape(-1), places, values)
    defined = np.isfinite(best)
    if shape[1] == 1:
        return best
    counts = defined.sum(axis=1, keepdims=True)
    mean = best.sum(axis=1, keepdims=True, where=defined) / np.where(counts, counts, np.nan)
    return np.concatenate([best, mean], axis=1)


def _marks(
    chosen: _Rows, tiles: Ints, symbols: Sequence[str], shape: tuple[int, ...], most: int
) -> list[list[list[_Mark]]]:
    """By instrument and fold, as `_best`: the tiles chosen most."""
    owners, folds = shape[:2]
    choosers = [
        [defaultdict[int, list[str]](list) for _ in range(folds + (folds > 1))] for _ in range(owners)
    ]
    for frame, tile, symbol in zip(chosen.frames.tolist(), tiles.tolist(), symbols, strict=True):
        own = choosers[frame // folds]
        own[frame % folds][tile].append(symbol)
        if folds > 1:
            own[-1][tile].append(symbol)

    def commonest(owner: int, fold: int) -> list[_Mark]:
        by_tile = choosers[owner][fold]
        found = Counter({tile: len(each) for tile, each in by_tile.items()}).most_common(most)
        return [
            _Mark(owner, fold, tile, times / found[0][1], label(some([*dict.fromkeys(by_tile[tile])], 3)))
            for tile, times in found
        ]

    return [[commonest(owner, fold) for fold in range(len(choosers[0]))] for owner in range(owners)]


def _draw(
    view: Sequence[Scale], names: list[list[str]], best: dict[str, Floats], marks: Any, own: bool
) -> Spec:
    def varying(values: Any, coarse: bool = False) -> Varying:
        return (
            Varying(("instrument", "fold"), values, coarse) if own else Varying(("fold",), values[0], coarse)
        )

    def marked(part: Callable[[_Mark], Any]) -> Varying:
        return varying([[list(map(part, frame)) for frame in frames] for frames in marks])

    across = names[-1]
    x = marked(lambda mark: across[mark.tile % len(across)])
    size = marked(lambda mark: round(6 + 5 * mark.weight))
    ring = {"size": size, "opacity": 1, "line": {"color": "white", "width": 1.5}}
    who: Spec = {
        "text": marked(lambda mark: mark.chosen_by),
        "hovertemplate": "Chosen by %{text}<extra></extra>",
    }
    # On a phone, each of the two maps has room for about 16 characters of labels.
    fitting = max((16 if len(view) > 1 else 36) // (max(map(len, across)) + 2), 1)
    horizontal = {
        "title": {"text": label(view[-1].name)},
        "type": "category",
        "nticks": 11,
        "tickangle": 0,
        "tickmode": style.by_width("auto", "linear"),
        "dtick": -(-len(across) // fitting),
    }
    if len(view) == 1:
        raw = next(iter(best.values()))
        y = marked(lambda mark: plain(raw[mark.owner, mark.fold, mark.tile]))
        mode = "lines+markers" if len(across) <= _FEWEST_STEPS else "lines"
        traces = [
            line(title, across, varying(values, True), colour, 2, mode=mode)
            for (title, values), colour in zip(best.items(), (BLUE, PALE_BLUE), strict=False)
        ]
        traces.append(dots("Chosen", x, y, ORANGE, marker=ring, **who))
        return figure(traces, xaxis=horizontal, yaxis=axis("Score", hoverformat=".3~r"), hovermode="x")

    y, traces = marked(lambda mark: names[0][mark.tile // len(across)]), []
    hover = f"{label(view[1].name)} %{{x}}, {label(view[0].name)} %{{y}}: %{{z:.3~r}}<extra></extra>"
    gap = int(max(map(len, names)) <= _FEWEST_STEPS)
    layout: Spec = {"annotations": []}
    for side, (title, values) in enumerate(best.items()):
        suffix, width = "2" * side, 1 / len(best)
        tiles = {
            "type": "heatmap",
            "x": across,
            "y": names[0],
            "z": varying(values, True),
            "xaxis": f"x{suffix}",
        }
        look = {
            "coloraxis": "coloraxis",
            "xgap": gap,
            "ygap": gap,
            "hoverongaps": False,
            "hovertemplate": hover,
        }
        traces += [
            tiles | look,
            dots("Chosen", x, y, ORANGE, marker=ring, xaxis=f"x{suffix}", cliponaxis=False, **who),
        ]
        domain = [side * (width + 0.015), min(side * (width + 0.015) + width - 0.015, 1)]
        layout[f"xaxis{suffix}"] = horizontal | {"domain": domain, "range": [-0.5, len(across) - 0.5]}
        place = {
            "x": domain[0],
            "y": 1,
            "xref": "paper",
            "yref": "paper",
            "xanchor": "left",
            "yanchor": "bottom",
        }
        layout["annotations"].append({"text": title, "showarrow": False, **place})
    upright = {"title": {"text": label(view[0].name)}, "type": "category", "nticks": 12, "showgrid": False}
    return figure(
        traces,
        **layout,
        yaxis=upright | {"range": [-0.5, len(names[0]) - 0.5]},
        coloraxis={"colorscale": style.SEQUENTIAL, "colorbar": style.by_width(style.COLOUR_BAR, _BAR_BELOW)},
        margin=style.by_width({}, {"l": 36, "r": 4, "b": 84}),
        showlegend=False,
    )
