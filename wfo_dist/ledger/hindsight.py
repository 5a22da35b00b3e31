"""Noticing a study whose symbols or cells were picked from results that had already been seen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np

from wfo_dist.ledger.chosen_symbols import ChosenSymbols
from wfo_dist.ledger.records import Record
from wfo_dist.ledger.series import sketches
from wfo_dist.ledger.specifications import Entry

Series = Mapping[str, list[Record]]  # By identity
_RENAMED = 0.4  # The correlation from which a rule with the same parameters is taken for an edit of this one


@dataclass(frozen=True)
class Hindsight:
    """A study has `kept` some of the `count` symbols or cells of `source`, seen up to `seen_through`.

    It has `used` so many in all. `correlation` is the mean one between the source's, or 0 if it is not on record.
    """

    narrowed: Literal["symbols", "cells"]
    source: str
    seen_through: date
    kept: float
    count: int
    used: int = 1
    correlation: float = 0.0


def find_hindsight(
    study: Entry, entries: Sequence[Entry], series: Series, arrivals: Mapping[str, date]
) -> list[Hindsight]:
    """Every wider piece of work that the study may have been picked from. `entries` include the study.

    `arrivals` has the symbols that it can hold today. It may have shown others, and so be its own wider work.

    A choice dates from the first look that made it, and only what was on record by then counts against it. So
    a wider study run later taints nothing, and bars that arrive later are unseen.
    """
    found = [*_picked_symbols(study, entries, series, arrivals), *_picked_cells(study, entries, series)]
    return list(dict.fromkeys(one for one in found if one.seen_through >= study.first_session))


def _picked_symbols(
    study: Entry, entries: Sequence[Entry], series: Series, arrivals: Mapping[str, date]
) -> Iterator[Hindsight]:
    """From earlier work of any strategy on a wider set, or of this one on a wider set a part at a time."""
    chosen, parts = ChosenSymbols(study, entries, arrivals), []
    for other in filter(study.shares_dates, entries):
        is_same_rule, symbols = other.is_same_rule(study), other.symbols - chosen.to_come
        parts += [other] * is_same_rule
        is_narrowed = 0 < (kept := chosen.kept(symbols)) < len(symbols)
        if is_narrowed and other.recorded < (time := chosen.since(symbols, is_same_rule)):
            seen, correlation = _seen_through(other, time), _correlation(other, series, "symbols")
            yield Hindsight("symbols", other.name, seen, kept, len(symbols), chosen.count, correlation)
    # One instrument of several that were tried singly is just the best of those looks, which are its rivals.
    tried = _symbols_of(parts) - chosen.to_come
    if 1 < chosen.kept(tried) < len(tried):
        time = chosen.since(tried, is_same_rule=True)
        parts = [part for part in parts if part.recorded < time]
        tried &= _symbols_of(parts)
        if 1 < (kept := chosen.kept(tried)) < len(tried) > max(len(part.symbols) for part in parts):
            seen = max(_seen_through(part, time) for part in parts)
            source = f"earlier runs of {study.strategy}"
            yield Hindsight("symbols", source, seen, kept, len(tried), chosen.count)


def _symbols_of(entries: Sequence[Entry]) -> frozenset[str]:
    return frozenset().union(*{entry.symbols for entry in entries})


def _picked_cells(study: Entry, entries: Sequence[Entry], series: Series) -> Iterator[Hindsight]:
    """A cell that was only backtested is not here: each backtest is a rival."""
    related = [
        other
        for other in entries
        if other.settings.get("params") or other is study
        if other.overlaps(study) and (other.is_same_rule(study) or _is_renamed(study, other, series))
    ]
    chosen = min(
        other.recorded
        for other in related
        if not other.is_backtest and other.cells == study.cells and _axes(other) == _axes(study)
    )
    measured: dict[Any, float] = {}  # A variation has no measure of its own.
    for other in related:
        measured[other.cells] = measured.get(other.cells) or _correlation(other, series, "cells")
    for other in related:
        count = other.cell_count or other.settings.get("search", {}).get("trials") or 1
        if other.recorded < chosen and count > 1 and (kept := _cells_kept(study, other, count)) < count:
            seen, correlation = _seen_through(other, chosen), measured[other.cells]
            yield Hindsight("cells", other.name, seen, kept, count, study.cell_count or 1, correlation)


def _is_renamed(study: Entry, other: Entry, series: Series) -> bool:
    """Editing and renaming a strategy does not make its results unseen. Parameters' names alone prove nothing."""
    if _axes(study).keys() != _axes(other).keys() or not {study.identity, other.identity} <= series.keys():
        return False
    mine, theirs = sketches([series[entry.identity][-1] for entry in (study, other)]).astype(float)
    return bool(mine @ theirs > _RENAMED * np.linalg.norm(mine) * np.linalg.norm(theirs))


def _seen_through(source: Entry, chosen: str) -> date:
    return max(span.last_session for span in source.spans if span.recorded < chosen)


def _correlation(source: Entry, series: Series, between: str) -> float:
    known = (one["correlations"].get(between) for one in series.get(source.identity, ()))
    return next((correlation for correlation in known if correlation is not None), 0.0)


def _axes(entry: Entry) -> dict[str, Any]:
    """Each is a list of values, or a sampler's interval."""
    return entry.settings.get("params", {})


def _cells_kept(study: Entry, other: Entry, count: int) -> float:
    """How many of the earlier cells the study's stand for, however finely they are drawn."""
    mine, theirs = _axes(study), _axes(other)
    share = math.prod(_share(mine.get(name), axis) for name, axis in theirs.items())
    is_smaller = study.cell_count is not None and (share < 1 or mine == theirs)  # As by a stricter `where`
    return max(1, min(count * share, study.cell_count or count) if is_smaller else count * share)


def _share(mine: Any, theirs: Any) -> float:
    """Of an earlier axis, the part that is left. An axis that is gone has been fixed at one value."""
    listed = isinstance(theirs, list)
    if mine is None:
        return 1 / len(theirs) if listed else 0.0
    if listed and isinstance(mine, list) and set(map(_plain, mine)) <= set(map(_plain, theirs)):
        return len(mine) / len(theirs)
    ends, their_ends = _ends(mine), _ends(theirs)
    if ends is None or their_ends is None or not _is_narrower(ends, their_ends):
        return 1.0
    if listed:
        return max(1, sum(ends[0] <= value <= ends[1] for value in theirs)) / len(theirs)
    return (ends[1] - ends[0]) / (their_ends[1] - their_ends[0])


def _plain(value: Any) -> Any:
    return repr(value) if isinstance(value, list | dict) else value


def _ends(axis: Any) -> tuple[float, float] | None:
    values = [axis["low"], axis["high"]] if isinstance(axis, dict) else axis
    return (min(values), max(values)) if all(type(value) in (int, float) for value in values) else None


def _is_narrower(mine: tuple[float, float], theirs: tuple[float, float]) -> bool:
    """Strictly inside, or centred inside and at most half as wide, as when zooming in on an edge."""
    (low, high), (their_low, their_high) = mine, theirs
    inside = their_low <= low and high <= their_high
    zoomed = their_low <= (low + high) / 2 <= their_high and 2 * (high - low) <= their_high - their_low
    return mine != theirs and (inside or zoomed)
