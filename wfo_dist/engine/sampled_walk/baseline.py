"""A sampled study's part in the noise test: one fold's search, on real sessions or on shuffled ones."""

from dataclasses import replace

from wfo_dist.engine.job import Job
from wfo_dist.engine.probe import Pace
from wfo_dist.engine.sampled_walk.cost import (
    SearchPace,
    measure_search_pace,
    points_per_fold,
    usual_search_pace,
)
from wfo_dist.engine.sampled_walk.fold_search import Evaluations, FoldSearch, sample
from wfo_dist.engine.sampled_walk.shelf import Shelf, read_folds
from wfo_dist.engine.scoring import Scorer
from wfo_dist.engine.subjects import Subject, subjects
from wfo_dist.hashing import digest
from wfo_dist.study.cells import Cells


def single_folds(job: Job, choosing: list[Subject]) -> list[Subject]:
    """Every search of the study, as a subject with one fold."""
    return [
        replace(subject, folds=(fold,))
        for subject in choosing
        for fold in subject.folds
        if any(job.members[symbol].live[: fold.train_end].any() for symbol in subject.symbols)
    ]


def search_of(job: Job) -> tuple[int, str]:
    """The points in a search, and its identity."""
    points = points_per_fold(job)[0]
    return points, digest(Shelf.of(job).search, points)


def paces(job: Job, typical: Subject, bars: float) -> tuple[Pace, Pace]:
    """The usual and the measured pace of a path on `bars` bars, as if it were a sweep."""

    def as_sweep(pace: SearchPace) -> Pace:
        # The points are scored again for their Sharpe ratios, and so are the real search's.
        return Pace(0, pace.seconds(bars, 1, 2) / max(bars, 1), 0)

    return as_sweep(usual_search_pace(job)), as_sweep(measure_search_pace(job, typical, 0.005))


def points_on_noise(scorer: Scorer, trials: int) -> Cells:
    """What the study's sampler tries when it is told this scorer's scores."""
    evaluations = Evaluations(scorer, scorer.subject.spans[0], FoldSearch.empty(scorer.job))
    return scorer.job.space.cells(sample(evaluations, trials))


def points_tried(job: Job, search: Subject, trials: int) -> Cells:
    """What it did try. They are read back, because any other point on real sessions would be a new trial."""
    whole = next(subject for subject in subjects(job) if subject.symbols == search.symbols)
    place = Shelf.of(job).find(job, [whole])[0].places[whole.folds.index(search.folds[0])]
    found, _ = next(read_folds(job.store, [place]))
    return job.space.cells(found.points[: min(found.sampled, trials)])
