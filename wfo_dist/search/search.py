"""The two ways of searching parameters: every cell of a grid, or a sampler's points."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from wfo_dist.arrays import Bools, Floats
from wfo_dist.errors import StudyError
from wfo_dist.hashing import digest
from wfo_dist.job import Job, identity
from wfo_dist.parameters.space import grid_order, point_keys, rows_of
from wfo_dist.scoring.scorer import Evaluate, Scorer, Tried
from wfo_dist.search import neighbours, samplers
from wfo_dist.search.optuna_backend import tpe_version
from wfo_dist.search.samplers import BATCH, BLIND, Sampler
from wfo_dist.search.selector import NO_CELL, neighbourhood_scores
from wfo_dist.search.top import select_top
from wfo_dist.study.cells import Cells
from wfo_dist.validation.split import SelectionGroup, Split

MAX_SCORES = 200_000_000  # Cells times folds: one group's are in memory at once.
MAX_POINTS = 10_000_000  # A sampler's, over all of one group's folds
_PROBED_BATCHES, _PROBED_HISTORY = 8, 200


class Search(ABC):
    """Decides which cells are tried. A *point* is a cell as a row of numbers, one for each axis."""

    is_exhaustive: bool  # Whether every split tries the same cells, known before any is scored

    def __init__(self, job: Job) -> None:
        self.job = job

    @property
    @abstractmethod
    def points(self) -> tuple[int, int]:
        """The most that it tries in a split, and the most neighbours that it then adds."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """Its part of the study's specification."""

    @abstractmethod
    def key(self, scorer: Scorer) -> str:
        """Identifies all that decides a split's points and their scores, but the split and the budget."""

    @abstractmethod
    def check(self) -> None:
        """Refuse a search that is too large."""

    @abstractmethod
    def cells(self, points: Floats) -> Cells: ...

    @abstractmethod
    def typical_batches(self) -> list[Cells]:
        """Cells as it would ask for them, to time the scorer on."""

    @abstractmethod
    def find(
        self, group: SelectionGroup, split: Split, evaluate: Evaluate, earlier: Tried | None = None
    ) -> Tried:
        """Search one split, and choose."""

    def measure_asking(self) -> float:
        """The CPU-seconds that it takes to come up with a point."""
        return 0.0

    def notes(self) -> Iterator[str]:
        return iter(())

    def ranked(self, points: Floats, scores: Floats, eligible: Bools, means: Floats) -> list[int]:
        """The rows of the points that are traded, best first."""
        order = grid_order(points)
        rows = select_top(
            self.job.study.selection, scores[None, order], means[None, order], eligible[None, order]
        )
        return order[rows[rows != NO_CELL]].tolist()

    def _chosen(
        self, points: Floats, scores: Floats, eligible: Bools, means: Floats, sampled: int, used: int
    ) -> Tried:
        chosen = next(iter(self.ranked(points[:used], scores, eligible, means)), None)
        parameters = None if chosen is None else self.cells(points[[chosen]])[0]
        return Tried(points, scores, eligible, means, sampled, used, chosen, parameters)


class GridSearch(Search):
    is_exhaustive = True

    @property
    def points(self) -> tuple[int, int]:
        return len(self.job.grid), 0

    @cached_property
    def identity(self) -> str:
        return identity.grid_identity(self.job, identity.cell_identities(self.job, self.job.grid.cells))

    def key(self, scorer: Scorer) -> str:
        return digest(scorer.key(), identity.grid_identity(self.job, scorer.cell_key(self.job.grid.cells)))

    def check(self) -> None:
        cells, folds = len(self.job.grid), len(self.job.splitter.splits)
        if cells * folds > MAX_SCORES:
            raise StudyError(
                f"{cells:,} cells in {folds:,} folds make more than {MAX_SCORES:,} scores for each "
                "instrument. Lengthen validation.test, take larger steps in [params], or use a sampler."
            )

    def cells(self, points: Floats) -> Cells:
        return Cells(self.job.grid.cells.names, self.job.grid.cells.values, points.astype(np.int64))

    def typical_batches(self) -> list[Cells]:
        return [self.job.grid.cells]

    def find(
        self, group: SelectionGroup, split: Split, evaluate: Evaluate, earlier: Tried | None = None
    ) -> Tried:
        grid = self.job.grid
        scores, eligible = evaluate(grid.cells)
        means = neighbourhood_scores(grid, np.ascontiguousarray(scores[None]))[0]
        return self._chosen(grid.cells.positions.astype(float), scores, eligible, means, len(grid), len(grid))


class SampledSearch(Search):
    is_exhaustive = False

    @property
    def points(self) -> tuple[int, int]:
        job, size = self.job, self.job.space.survey[1]
        sampled = int(min(job.study.search.trials or 0, size))
        selection = job.study.selection
        around = (
            neighbours.most_neighbours(job.space, selection.top) if selection.pick == "neighbourhood" else 0
        )
        return sampled, int(min(around, size - sampled))

    @property
    def identity(self) -> str:
        return identity.sampled_identity(self.job)

    def key(self, scorer: Scorer) -> str:
        versions = samplers.VERSION, self.job.study.search.sampler == "tpe" and tpe_version()
        return digest(scorer.key(), identity.sequence_identity(self.job), versions)

    def check(self) -> None:
        points, folds = sum(self.points), len(self.job.splitter.splits)
        if points * folds > MAX_POINTS:
            raise StudyError(
                f"{points:,} points in each of {folds:,} folds make more than {MAX_POINTS:,} for each "
                "instrument. Lower search.trials, or lengthen validation.test."
            )

    def cells(self, points: Floats) -> Cells:
        return self.job.space.cells(points)

    def typical_batches(self) -> list[Cells]:
        points = self.job.space.survey[0][: _PROBED_BATCHES * BATCH]
        return [self.cells(points[first : first + BATCH]) for first in range(0, len(points), BATCH)]

    def find(
        self, group: SelectionGroup, split: Split, evaluate: Evaluate, earlier: Tried | None = None
    ) -> Tried:
        space, known = self.job.space, KnownScores(self, evaluate, earlier)
        points = sampled = self.sample(group, split, known, self.job.study.search.trials or 0)
        if (selection := self.job.study.selection).pick == "neighbourhood":
            around = neighbours.neighbours_of_leaders(space, sampled, known.merits(sampled), selection.top)
            points = np.vstack([sampled, around])
        used = len(points)
        if earlier:
            points = np.vstack([points, earlier.points[rows_of(earlier.points, points) < 0]])
        scores, eligible = known.of(points)
        means = np.full(len(points), np.nan)
        means[:used] = neighbours.neighbourhood_means(space, points[:used], scores[:used])
        return self._chosen(points, scores, eligible, means, len(sampled), used)

    def sample(self, group: SelectionGroup, split: Split, known: "KnownScores", trials: int) -> Floats:
        """The sampler's first points. A batch is always asked for whole, so a budget never shapes the sequence."""
        job, earlier, done = self.job, known.earlier, 0
        points, merits = np.empty((trials, len(job.axes))), np.empty(trials)
        if earlier:
            done = trials if earlier.sampled >= trials else earlier.sampled // BATCH * BATCH
            points[:done], merits[:done] = earlier.points[:done], known.merits(earlier.points[:done])
        # A portfolio's symbols are left out of the seed, or a later listing would change earlier folds.
        owner = None if group.is_portfolio else group.label
        seed = digest(job.study.search.seed, owner, str(job.calendar[split.training[1] - 1]))
        sampler = Sampler(job.space, job.study.search.sampler, int(seed, 16), points[:done])
        while done < trials and len(batch := sampler.ask(points[:done], merits[:done])[: trials - done]):
            rows = slice(done, done + len(batch))
            points[rows], merits[rows], done = batch, known.merits(batch), rows.stop
        return points[:done]

    def measure_asking(self) -> float:
        space, trials = self.job.space, self.job.study.search.trials or 0
        history = space.survey[0][:_PROBED_HISTORY]
        if self.job.study.search.sampler != "tpe" or min(trials, len(history)) <= BLIND:
            return 0.0
        for _ in range(2):  # The first loads the backend.
            started = time.process_time()
            Sampler(space, "tpe", 0, history[:0]).ask(history, np.arange(len(history), dtype=float))
        return (time.process_time() - started) / BATCH * (1 - BLIND / trials)

    def notes(self) -> Iterator[str]:
        (sampled, around), size = self.points, self.job.space.survey[1]
        space = "a continuous space" if math.isinf(size) else f"a space of about {size:,.0f}"
        more = ", and the neighbours of the leading ones" if around else ""
        yield f"Each fold tries {sampled:,} points of {space} by {self.job.study.search.sampler}{more}."
        if around and not neighbours.has_diagonals(self.job.space):
            most = neighbours.MOST_AXES_WITH_DIAGONALS
            yield f"With more than {most} numeric axes, a neighbourhood has no diagonals."


class KnownScores:
    """The scores of points on one split, each computed once."""

    def __init__(self, search: Search, evaluate: Evaluate, earlier: Tried | None = None) -> None:
        self._search, self._evaluate, self.earlier = search, evaluate, earlier
        self._known: dict[int, Any] = {}
        if earlier:
            self._add(point_keys(earlier.points).tolist(), earlier.scores, earlier.eligible)

    def of(self, points: Floats) -> tuple[Floats, Bools]:
        """Scores and eligibility."""
        keys = point_keys(points).tolist()
        new = [row for row, key in enumerate(keys) if key not in self._known]
        # Much larger calls take a shortcut whose last bits differ, so a continued search would show.
        for first in range(0, len(new), BATCH):
            rows = new[first : first + BATCH]
            self._add([keys[row] for row in rows], *self._evaluate(self._search.cells(points[rows])))
        scores, eligible = np.array([self._known[key] for key in keys], float).reshape(-1, 2).T
        return scores, eligible.astype(bool)

    def merits(self, points: Floats) -> Floats:
        """The scores of those that may be chosen, and NaN for the others."""
        scores, eligible = self.of(points)
        return np.where(eligible, scores, np.nan)

    def _add(self, keys: list[int], scores: Floats, eligible: Bools) -> None:
        self._known.update(zip(keys, zip(scores.tolist(), eligible.tolist(), strict=True), strict=True))


def search_for(job: Job) -> Search:
    return SampledSearch(job) if job.study.search.is_sampled else GridSearch(job)
