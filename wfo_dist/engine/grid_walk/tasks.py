"""The tasks of a grid. Each finds what is stored, computes the rest and stores that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.engine.choosing import confirm
from wfo_dist.engine.grid_walk.shelf import Part, Shelf, WorkLost, gaps
from wfo_dist.engine.job import Job
from wfo_dist.engine.scoring import Scorer, Scores
from wfo_dist.engine.subjects import Subject
from wfo_dist.evidence.overfitting import BLOCKS, summarise_sweep
from wfo_dist.hashing import digest
from wfo_dist.search.choice import NO_CELL, add_defined, choose, neighbourhood_scores
from wfo_dist.simulation.windows import Span
from wfo_dist.store import Store

_SCORES_IN_CACHE = 1 << 16


@dataclass(frozen=True, eq=False)
class Sweep:
    """A subject, the address of its scores, and the runs of cells for which they should be in the store."""

    subject: Subject
    key: str
    stored: tuple[Span, ...] = ()
    scorer: type[Scorer] = Scorer
    companions: tuple["Sweep", ...] = ()  # Of variations with other windows, which the same pass scores
    known: dict[str, Any] | None = None  # Its choices, from a part whose surface no longer holds

    @property
    def end(self) -> int:
        return self.subject.searched[1]

    def open(self, job: Job, again: bool = False) -> Scorer:
        """With `again`, it is kept for this process's next piece of the subject, indicators and all."""
        end = max(sweep.end for sweep in (self, *self.companions))
        scorer = job.kept.pop((self.key, end), None) or self.scorer(job, self.subject, end)
        job.kept.clear()
        if again:
            job.kept[self.key, end] = scorer
        return scorer

    @cached_property
    def blocks(self) -> list[Span]:
        """All its training sessions in equal blocks, for the probability of overfitting."""
        edges = np.linspace(*self.subject.searched, BLOCKS + 1).round().astype(int)
        return list(pairwise(edges.tolist())) if np.diff(edges).all() else []

    def units(self, job: Job, cells: Span) -> int:
        return len(self.subject.folds) * -(-(cells[1] - cells[0]) // job.grid.block_cells)


@dataclass(frozen=True, eq=False)
class SweepTask:
    """Some blocks of a subject that is too large for one task. Returns the units computed."""

    shelf: Shelf
    sweep: Sweep
    cells: Span
    seconds: float
    backtests: int

    @property
    def label(self) -> str:
        return f"cells {self.cells[0]} to {self.cells[1] - 1} of {self.sweep.subject.label}"

    def run(self, job: Job) -> int:
        return _score(self.sweep.open(job, again=True), self.shelf, self.sweep, self.cells, keep=True)[1]


@dataclass(frozen=True, eq=False)
class ChooseTask:
    """Finish some subjects' sweeps and choose for them. Returns their part, and the units computed."""

    shelf: Shelf
    sweeps: Sequence[Sweep]
    keeps_scores: bool
    seconds: float
    backtests: int

    @property
    def label(self) -> str:
        return f"the choices of {self.sweeps[0].subject.label} and {len(self.sweeps) - 1} more"

    def run(self, job: Job) -> tuple[Part, int]:
        shape = (2, len(job.folds), len(job.grid))
        sums, counts = np.zeros(shape), np.zeros(shape, np.int32)
        part, computed = {}, 0
        for sweep in self.sweeps:
            scorer = cache(partial(sweep.open, job))
            found, units = self._all_scores(job, scorer, sweep)
            computed += units
            rows = _choose_and_add(job, sweep, found, sums, counts)
            part[sweep.key] = sweep.known or _chosen(scorer(), sweep, found, rows)
        job.store.put_arrays(self.shelf.surface_key(part), {"sums": sums, "counts": counts})
        job.store.put_json(self.shelf.choices_key(part), part)
        return part, computed

    def _all_scores(self, job: Job, scorer: Callable[[], Scorer], sweep: Sweep) -> tuple[Scores, int]:
        store, pieces = job.store, {}
        for cells in sweep.stored:
            if stored := store.get_arrays(self.shelf.scores_key(sweep.key, cells)):
                pieces[cells] = stored[0]
        missing, units = gaps(pieces, len(job.grid)), 0
        for cells in missing:
            pieces[cells], computed = _score(scorer(), self.shelf, sweep, cells, self.keeps_scores)
            units += computed
        if (everything := pieces.get((0, len(job.grid)))) is not None:
            # Stored arrays are read-only, which is another type to the kernels.
            return Scores(
                **{name: np.require(array, requirements="W") for name, array in everything.items()}
            ), units
        some = next(iter(pieces.values()))
        whole = {
            name: np.empty((*array.shape[:-1], len(job.grid)), array.dtype) for name, array in some.items()
        }
        for cells, arrays in pieces.items():
            for name, array in arrays.items():
                whole[name][..., slice(*cells)] = array
        return Scores(**whole), units


@dataclass(frozen=True, eq=False)
class MergeTask:
    """Add up the surfaces of some parts, each given as its subjects. Returns the subjects of their sum."""

    shelf: Shelf
    parts: Sequence[Sequence[str]]
    seconds: float
    label: str = "a merge of surfaces"

    def run(self, job: Job) -> list[str]:
        subjects = [subject for part in self.parts for subject in part]
        total = {
            name: array.copy() for name, array in read_surface(job.store, self.shelf, self.parts[0]).items()
        }
        for part in self.parts[1:]:
            for name, array in read_surface(job.store, self.shelf, part).items():
                total[name] += array
        job.store.put_arrays(self.shelf.surface_key(subjects), total)
        return subjects


def read_surface(store: Store, shelf: Shelf, subjects: Sequence[str]) -> dict[str, Array]:
    key = shelf.surface_key(subjects)
    if (stored := store.get_arrays(key)) is None:
        store.delete([key])
        raise WorkLost(f"{store.uri}/{key} keeps being lost or damaged. Check the disk or the server.")
    return stored[0]


def _choose_and_add(job: Job, sweep: Sweep, found: Scores, sums: Array, counts: Array) -> list[int]:
    """Each fold's row of the grid, having added its scores to the surface."""
    folds, rows = np.array([fold.number for fold in sweep.subject.folds]), []
    step = _SCORES_IN_CACHE // len(job.grid) + 1
    for some in (slice(first, first + step) for first in range(0, len(folds), step)):
        scores = found.scores[some]
        means = neighbourhood_scores(job.grid, scores)
        for kind, values in enumerate((scores, means)):
            add_defined(values, folds[some], sums[kind], counts[kind])
        ranking = means if job.study.selection.pick == "neighbourhood" else scores
        rows += choose(ranking, scores, found.eligible[some]).tolist()
    return rows


def _chosen(scorer: Scorer, sweep: Sweep, found: Scores, rows: list[int]) -> dict[str, Any]:
    job = scorer.job
    chosen = [None if row == NO_CELL else job.grid.cells[row] for row in rows]
    sessions = np.diff(sweep.blocks).ravel()
    return {
        "picked": confirm(scorer, chosen, sweep.subject.spans, found.scores[range(len(rows)), rows].tolist()),
        "review": scorer.review(chosen),
        "sweep": summarise_sweep(sessions, *found.moments) if found.moments.size else None,
        "owner": digest(job.study.name, job.study.data.path, sweep.subject.label),
    }


def _score(
    scorer: Scorer, shelf: Shelf, sweep: Sweep, cells: Span, keep: bool
) -> tuple[dict[str, Array], int]:
    """The arrays of `Scores` for some of a sweep's cells, and the units that took."""
    job, sweeps = scorer.job, (sweep, *sweep.companions)
    spans = [span for each in sweeps for span in each.subject.spans]
    found = scorer.score(
        job.grid.cells.take(slice(*cells)), spans, [b for each in sweeps for b in each.blocks]
    )
    shares, fold, block = [], 0, 0
    for each in sweeps:
        folds, blocks = slice(fold, fold + len(each.subject.folds)), slice(block, block + len(each.blocks))
        shares.append(vars(Scores(found.scores[folds], found.eligible[folds], found.moments[:, blocks])))
        fold, block = folds.stop, blocks.stop
        if keep:
            job.store.put_arrays(shelf.scores_key(each.key, cells), shares[-1])
    return shares[0], sweep.units(job, cells)
