"""Noticing a study whose symbols or cells were picked from results that had already been seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np

from wfo_dist.arrays import Hashes
from wfo_dist.ledger.specifications import Entry

CellReader = Callable[[str], Hashes]


@dataclass(frozen=True)
class Hindsight:
    """A study narrows the `symbols` or `cells` of `source`, whose results were known up to `seen_through`."""

    narrowed: Literal["symbols", "cells"]
    source: str
    seen_through: date


def find_hindsight(
    study: Entry, specifications: Sequence[Entry], backtests: Sequence[Entry], read_cells: CellReader
) -> Hindsight | None:
    """The finding that rules out the most sessions.

    A choice dates from the first specification that made it, and only what was on record by then counts
    against it. So a wider study run later taints nothing, and bars that arrive later are unseen.
    """
    same_symbols = [other for other in specifications if other.symbols == study.symbols]
    same_rule = [other for other in specifications if _same_rule(study, other) and other.overlaps(study)]
    symbols_chosen = min(other.recorded for other in same_symbols)
    cells_chosen = min(other.recorded for other in same_rule if _same_cells(study, other))
    wider_symbols = _wider_symbols(study, _before(symbols_chosen, [*specifications, *backtests]))
    wider_cells = [
        *(other for other in _before(cells_chosen, same_rule) if _narrows_cells(study, other, read_cells)),
        *_backtested(study, _before(cells_chosen, backtests), read_cells),
    ]
    findings = [
        *_findings("symbols", study, wider_symbols, symbols_chosen),
        *_findings("cells", study, wider_cells, cells_chosen),
    ]
    return max(findings, key=lambda finding: finding.seen_through, default=None)


def _findings(narrowed: Any, study: Entry, sources: Sequence[Entry], chosen: str) -> Iterator[Hindsight]:
    for source in sources:
        seen_through = max(span.last_session for span in source.spans if span.recorded < chosen)
        if source.overlaps(study) and seen_through >= study.first_session:
            yield Hindsight(narrowed, source.name, seen_through)


def _before(time: str, entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.recorded < time]


def _same_rule(study: Entry, other: Entry) -> bool:
    """Editing or renaming a strategy does not make its results unseen."""
    same_parameters = study.settings.get("params") and _ranges(study).keys() == _ranges(other).keys()
    return study.code == other.code or study.strategy == other.strategy or bool(same_parameters)


def _same_cells(study: Entry, other: Entry) -> bool:
    return study.cells == other.cells and _ranges(study) == _ranges(other)


def _wider_symbols(study: Entry, earlier: list[Entry]) -> list[Entry]:
    """Earlier work of any strategy on a wider set, or of this strategy on a wider set a part at a time."""
    wider = [other for other in earlier if _picked_from(study.symbols, other.symbols)]
    parts = [other for other in earlier if other.code == study.code]
    if _picked_from(study.symbols, frozenset().union(*(part.symbols for part in parts))):
        wider += parts
    return wider


def _picked_from(symbols: frozenset[str], seen: frozenset[str]) -> bool:
    """A strict subset, or mostly a minority of the seen symbols: adding a new one hides nothing."""
    kept = len(symbols & seen)
    return symbols < seen or len(symbols) < 2 * kept <= len(seen)


def _narrows_cells(study: Entry, other: Entry, read_cells: CellReader) -> bool:
    """A strict subset of the earlier cells, or a smaller part of one of their axes, however finely drawn."""
    mine, theirs = _ranges(study), _ranges(other)
    if any(_narrower(mine[name], theirs[name]) for name in mine.keys() & theirs.keys()):
        return True
    if study.cells is None or other.cells is None or (study.cell_count or 0) >= (other.cell_count or 0):
        return False
    return bool(np.isin(read_cells(study.cells), read_cells(other.cells), assume_unique=True).all())


def _backtested(study: Entry, earlier: list[Entry], read_cells: CellReader) -> list[Entry]:
    """The backtests that between them had already shown every cell of the study."""
    related = [other for other in earlier if _same_rule(study, other) and other.overlaps(study)]
    if study.cells is None or (study.cell_count or 0) > sum(other.cell_count or 0 for other in related):
        return []
    shown = np.concatenate([read_cells(other.cells) for other in related if other.cells])
    return related if np.isin(read_cells(study.cells), shown).all() else []


Extent = tuple[float, float] | frozenset[str]


def _ranges(entry: Entry) -> dict[str, Extent]:
    return {name: _extent(axis) for name, axis in entry.settings.get("params", {}).items()}


def _extent(axis: Any) -> Extent:
    """The ends of a numeric axis, or the members of any other."""
    if isinstance(axis, dict):
        axis = [axis["low"], axis["high"]]
    values = axis if isinstance(axis, list) else [axis]
    if all(type(value) in (int, float) for value in values):
        return min(values), max(values)
    return frozenset(map(repr, values))


def _narrower(mine: Extent, theirs: Extent) -> bool:
    """Strictly inside, or centred inside and at most half as wide, as when zooming in on an edge."""
    if not (isinstance(mine, tuple) and isinstance(theirs, tuple)):
        return set(mine) < set(theirs)
    (low, high), (their_low, their_high) = mine, theirs
    inside = their_low <= low and high <= their_high
    zoomed = their_low <= (low + high) / 2 <= their_high and 2 * (high - low) <= their_high - their_low
    return mine != theirs and (inside or zoomed)
