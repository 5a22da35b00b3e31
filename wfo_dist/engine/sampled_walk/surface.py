"""The evaluated points of each fold, as a surface."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.engine.job import Job
from wfo_dist.engine.procedure import Surface
from wfo_dist.engine.sampled_walk.cost import points_per_fold
from wfo_dist.engine.sampled_walk.shelf import Searches, read_folds
from wfo_dist.search.space import first_of_each, grid_order, rows_of

MOST_ROWS = 1_000_000  # Instruments seldom meet the same point, so each one adds rows of its own.


def on_surface(job: Job, subjects: Sequence[Searches]) -> list[Searches]:
    """All the subjects, or as many as fit, evenly spaced."""
    each = sum(points_per_fold(job)) * len(job.folds)
    count = min(max(MOST_ROWS // each, 1), len(subjects))
    return [subjects[row * len(subjects) // count] for row in range(count)]


def read_surface(job: Job, subjects: Sequence[Searches]) -> Surface:
    by_fold = defaultdict(list)
    for searches in subjects:
        for fold, (found, _) in zip(
            searches.subject.folds, read_folds(job.store, searches.places), strict=True
        ):
            if not fold.is_pending:
                columns = found.points, found.scores, found.neighbourhood
                by_fold[fold.number].append(np.column_stack(columns)[: found.used])
    folds = sorted(by_fold)
    tables = [_averaged(np.vstack(by_fold.pop(fold))) for fold in folds]
    rows = np.vstack([np.empty((0, len(job.axes) + 2)), *tables])
    bounds = np.cumsum([0, *map(len, tables)])
    return Surface(folds, job.space.cells(rows[:, :-2]), rows[:, -2], rows[:, -1], bounds)


def _averaged(rows: Floats) -> Floats:
    """Each point once, in grid order, with the means of its last two columns where they are defined."""
    points = rows[first_of_each(rows[:, :-2]), :-2]
    points = points[grid_order(points)]
    owner, means = rows_of(rows[:, :-2], points), []
    for values in rows[:, -2:].T:
        defined = ~np.isnan(values)
        count, total = (
            np.bincount(owner[defined], weights, len(points)) for weights in (None, values[defined])
        )
        means.append(total / np.where(count > 0, count, np.nan))
    return np.column_stack([points, *means])
