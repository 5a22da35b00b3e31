"""A grid of a rule: one pass over a group's bars scores a block of cells on every split.

cache/scores/<scores>/<group>-<first cell>-<end cell>   a group's scores in every split, for a run of blocks
cache/choices/<choices>/<part>                          the choices of some groups, which are called a part
cache/surfaces/<part>                                   the sums of that part's surfaces
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints, Span
from wfo_dist.evidence.overfitting import summarise_sweep
from wfo_dist.execution.stages import WorkLost
from wfo_dist.hashing import digest
from wfo_dist.job import Job
from wfo_dist.scoring.scorer import open_sweep
from wfo_dist.scoring.sweep import Sweep, pbo_periods
from wfo_dist.search.selector import NO_CELL, add_defined, neighbourhood_scores, select, shared_peak
from wfo_dist.search.top import select_top, together
from wfo_dist.store import Store
from wfo_dist.validation.split import SelectionGroup

_SCORES_IN_CACHE = 1 << 16

# By group's key: {"picked": a `Pick` for each of its splits, "sweep": `summarise_sweep`, "owner"}.
Part = dict[str, dict[str, Any]]
_Piece = tuple[dict[str, Array], dict[str, Any]]  # The arrays and metadata that are stored for a run of cells


class GridScores(NamedTuple):
    """Of all a group's cells, by [split, cell], and their `summarise_sweep` if it has one."""

    scores: Floats
    eligible: Bools
    summary: dict[str, Any] | None


@dataclass(frozen=True)
class ScoreCache:
    """`scores` identifies all that scores depend on but the group; `choices` adds the way of choosing."""

    scores: str
    choices: str

    def scores_key(self, group: str, cells: Span) -> str:
        return f"{self.scores_stem(group)}-{cells[0]}-{cells[1]}"

    def scores_stem(self, group: str) -> str:
        return f"cache/scores/{self.scores}/{group}"

    def choices_key(self, groups: Iterable[str]) -> str:
        return f"cache/choices/{self.choices}/{digest(sorted(groups))}"

    def surface_key(self, groups: Iterable[str]) -> str:
        return f"cache/surfaces/{digest(self.choices, sorted(groups))}"

    def stored_scores(self, store: Store) -> dict[str, list[Span]]:
        found = defaultdict(list)
        for key in store.list(f"cache/scores/{self.scores}/"):
            group, first, end = key.rpartition("/")[2].split("-")
            found[group].append((int(first), int(end)))
        return found

    def stored_parts(self, store: Store, wanted: Collection[str]) -> tuple[list[Part], list[Part]]:
        """Parts that hold only wanted groups and no group twice, the largest first; and the other parts."""
        whole = store.get_json(self.choices_key(wanted))
        if whole is not None and store.exists(self.surface_key(whole)):
            return [whole], []
        stored = store.each(store.get_json, store.list(f"cache/choices/{self.choices}/"))
        left, parts, others = set(wanted), [], []
        for part in sorted(filter(None, stored), key=len, reverse=True):
            if left.issuperset(part) and store.exists(self.surface_key(part)):
                left.difference_update(part)
                parts.append(part)
            else:
                others.append(part)
        return parts, others

    def surface(self, store: Store, groups: Sequence[str]) -> dict[str, Array]:
        if (stored := store.get_arrays(self.surface_key(groups))) is None:
            raise WorkLost.at(store, self.surface_key(groups))
        return stored[0]

    def discard_outdated(self, store: Store, parts: Iterable[Part], current: Part) -> None:
        """Drop the parts made for bars that have since been restated, or each dividend would leave some."""
        owners = {result.get("owner") for result in current.values()} - {None}
        for part in parts:
            if any(key not in current and result.get("owner") in owners for key, result in part.items()):
                store.delete([self.choices_key(part), self.surface_key(part)])


@dataclass(frozen=True, eq=False)
class GroupWork:
    """A group, the key of its scores, and the runs of cells for which they should be in the store."""

    group: SelectionGroup
    key: str
    stored: tuple[Span, ...] = ()
    companions: tuple["GroupWork", ...] = ()  # Of variations with other splits, which the same pass scores
    # Its choices, if they are stored in a part that cannot be used. Only the averaged surface is then rebuilt.
    known: dict[str, Any] | None = None

    def open(self, job: Job, again: bool = False) -> Sweep:
        """With `again`, it is kept for this process's next piece of the group, indicators and all."""
        splits = tuple(split for each in (self, *self.companions) for split in each.group.splits)
        sweep = job.kept.pop((self.key, len(splits)), None) or open_sweep(
            job, replace(self.group, splits=splits)
        )
        job.kept.clear()
        if again:
            job.kept[self.key, len(splits)] = sweep
        return sweep

    def missing(self, cells: int, stored: Iterable[Span] | None = None) -> list[Span]:
        """The runs of cells that are not stored."""
        found, reached = [], 0
        for first, end in [*sorted(self.stored if stored is None else stored), (cells, cells)]:
            if first > reached:
                found.append((reached, first))
            reached = max(reached, end)
        return found

    def units(self, job: Job, cells: Span) -> int:
        return len(self.group.splits) * -(-(cells[1] - cells[0]) // job.grid.block_cells)


def sweep_pieces(scores: ScoreCache, job: Job, pieces: list[tuple[GroupWork, Span]]) -> list[int]:
    """Score some blocks of a group that is too large for one task. Returns the units computed."""
    return [_score(work.open(job, again=True), scores, work, cells, keep=True)[1] for work, cells in pieces]


def choose_part(scores: ScoreCache, keep: bool, job: Job, works: list[GroupWork]) -> list[tuple[Part, int]]:
    """Finish some groups' sweeps and choose for them. Returns their one part, and the units computed."""
    shape = (2, len(job.splitter.splits), len(job.grid) * job.splitter.has_surface)
    sums, counts = np.zeros(shape), np.zeros(shape, _count_type(len(works)))
    part, computed = {}, 0
    for work in works:
        sweep = cache(partial(work.open, job))
        found, units = all_scores(job, sweep, scores, work, keep)
        computed += units
        rows = _choose_and_add(job, work.group, found, sums, counts)
        part[work.key] = work.known or _confirmed(sweep(), work.group, found, rows)
    job.store.put_arrays(scores.surface_key(part), {"sums": sums, "counts": counts})
    job.store.put_json(scores.choices_key(part), part)
    return [(part, computed)]


def merge_surfaces(scores: ScoreCache, job: Job, parts: list[list[str]]) -> list[list[str]]:
    """Add up the surfaces of some parts, each given as its groups. Returns the groups of their one sum."""
    groups = [group for part in parts for group in part]
    first = scores.surface(job.store, parts[0])
    total = {"sums": first["sums"].copy(), "counts": first["counts"].astype(_count_type(len(groups)))}
    for part in parts[1:]:
        for name, array in scores.surface(job.store, part).items():
            np.add(total[name], array, out=total[name], casting="unsafe")
    job.store.put_arrays(scores.surface_key(groups), total)
    return [groups]


def _count_type(groups: int) -> np.dtype[Any]:
    """Surfaces are most of what a large grid writes, so their counts are narrow."""
    return np.dtype(np.uint16 if groups < 2**16 else np.uint32)


def all_scores(
    job: Job, sweep: Callable[[], Sweep], scores: ScoreCache, work: GroupWork, keep: bool
) -> tuple[GridScores, int]:
    pieces: dict[Span, _Piece] = {}
    units, size = 0, len(job.grid)
    for cells in work.stored:
        if stored := job.store.get_arrays(scores.scores_key(work.key, cells)):
            pieces[cells] = stored
    for cells in work.missing(size, pieces):
        pieces[cells], computed = _score(sweep(), scores, work, cells, keep)
        units += computed
    if (0, size) in pieces:
        arrays, meta = pieces[0, size]
        # Stored arrays are read-only, which is another type to the kernels.
        own = np.require(arrays["scores"], requirements="W")
        return GridScores(own, _eligible(arrays, size), meta["sweep"]), units
    some, _ = next(iter(pieces.values()))
    own, eligible = np.empty((len(some["scores"]), size)), np.empty((len(some["scores"]), size), bool)
    moments = np.empty((*some["moments"].shape[:-1], size), some["moments"].dtype)
    for (first, end), (arrays, _) in pieces.items():
        own[:, first:end], eligible[:, first:end] = arrays["scores"], _eligible(arrays, end - first)
        moments[..., first:end] = arrays["moments"]
    return GridScores(own, eligible, _summary(work.group, moments)), units


def _choose_and_add(job: Job, group: SelectionGroup, found: GridScores, sums: Array, counts: Array) -> Ints:
    """The chosen rows of the grid by [rank, split], having added the scores to the surface."""
    numbers, rows = np.array([split.number for split in group.splits]), []
    selection, step = job.study.selection, _SCORES_IN_CACHE // len(job.grid) + 1
    if selection.shared_peak:  # The splits of one period choose together.
        step = sum(split.train == group.splits[0].train for split in group.splits)
    for some in (slice(first, first + step) for first in range(0, len(numbers), step)):
        scores = found.scores[some]
        means = neighbourhood_scores(job.grid, scores)
        for kind, values in enumerate((scores, means) if sums.size else ()):
            add_defined(values, numbers[some], sums[kind], counts[kind])
        eligible = found.eligible[some]
        if selection.shared_peak:
            chosen = select(selection.pick, scores, means, eligible).tolist()
            hills, peak = shared_peak(
                job.grid, means if selection.pick == "neighbourhood" else scores, chosen
            )
            eligible = eligible & (hills == peak)
        rows.append(select_top(selection, scores, means, eligible))
    return np.hstack(rows)


def _confirmed(sweep: Sweep, group: SelectionGroup, found: GridScores, ranks: Ints) -> dict[str, Any]:
    job = sweep.job
    ranked = [
        sweep.confirm(
            [None if row == NO_CELL else job.grid.cells[row] for row in rows],
            found.scores[range(len(rows)), rows].tolist(),
        )
        for rows in ranks.tolist()
    ]
    return {
        "picked": [together(picks) for picks in zip(*ranked, strict=True)],
        "sweep": found.summary,
        "owner": digest(job.study.name, job.study.data.path, group.label),
    }


def _score(sweep: Sweep, scores: ScoreCache, work: GroupWork, cells: Span, keep: bool) -> tuple[_Piece, int]:
    """Some of a group's cells as they are stored, and the units that took."""
    job, works = sweep.job, (work, *work.companions)
    periods = [pbo_periods(each.group) if job.splitter.has_surface else [] for each in works]
    found = sweep.score(job.grid.cells.take(slice(*cells)), [period for own in periods for period in own])
    pieces: list[_Piece] = []
    splits, blocks = slice(0), slice(0)
    for each, own in zip(works, periods, strict=True):
        splits = slice(splits.stop, splits.stop + len(each.group.splits))
        blocks = slice(blocks.stop, blocks.stop + len(own))
        eligible = np.packbits(found.eligible[splits], axis=1)
        arrays: dict[str, Array] = {"scores": found.scores[splits], "eligible": eligible}
        if cells == (0, len(job.grid)):  # Writing is a fifth of a sweep, and moments serve only the summary.
            pieces.append((arrays, {"sweep": _summary(each.group, found.moments[:, blocks])}))
        else:
            pieces.append((arrays | {"moments": found.moments[:, blocks]}, {}))
        if keep:
            job.store.put_arrays(scores.scores_key(each.key, cells), *pieces[-1])
    return pieces[0], work.units(job, cells)


def _eligible(arrays: dict[str, Array], cells: int) -> Bools:
    return np.unpackbits(arrays["eligible"], axis=1, count=cells).view(bool)


def _summary(group: SelectionGroup, moments: Array) -> dict[str, Any] | None:
    return summarise_sweep(np.diff(pbo_periods(group)).ravel(), *moments) if moments.size else None
