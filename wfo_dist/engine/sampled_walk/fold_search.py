"""One subject's search of one fold."""

from dataclasses import dataclass, replace

import numpy as np

from wfo_dist.arrays import Bools, Floats
from wfo_dist.engine.job import Job
from wfo_dist.engine.scoring import Scorer
from wfo_dist.hashing import digest
from wfo_dist.search.choice import NO_CELL, choose
from wfo_dist.search.neighbours import neighbourhood_means, neighbours_of_leaders
from wfo_dist.search.samplers import BATCH, Sampler
from wfo_dist.search.space import grid_order, point_keys, rows_of
from wfo_dist.simulation.windows import Span
from wfo_dist.validation.folds import Fold


@dataclass(frozen=True, eq=False)
class FoldSearch:
    """The first `sampled` points are the sampler's, in order, and neighbours follow up to `used`.

    Any others were evaluated under another budget, and are kept only so that they need not be again.
    """

    points: Floats
    scores: Floats
    eligible: Bools
    neighbourhood: Floats
    sampled: int
    used: int
    chosen: int

    @classmethod
    def empty(cls, job: Job) -> "FoldSearch":
        return cls(np.empty((0, len(job.axes))), np.empty(0), np.empty(0, bool), np.empty(0), 0, 0, NO_CELL)


class Evaluations:
    """The scores of points on a window, each computed once."""

    def __init__(self, scorer: Scorer, span: Span, earlier: FoldSearch) -> None:
        self.scorer, self.span, self.earlier = scorer, span, earlier
        results = zip(earlier.scores.tolist(), earlier.eligible.tolist(), strict=True)
        self._known = dict(zip(point_keys(earlier.points).tolist(), results, strict=True))

    def of(self, points: Floats) -> tuple[Floats, Bools]:
        """Scores and eligibility."""
        keys = point_keys(points).tolist()
        new = [row for row, key in enumerate(keys) if key not in self._known]
        # Much larger calls take a shortcut whose last bits differ, so a continued search would show.
        for first in range(0, len(new), BATCH):
            rows = new[first : first + BATCH]
            found = self.scorer.score(self.scorer.job.space.cells(points[rows]), [self.span])
            results = zip(found.scores[0].tolist(), found.eligible[0].tolist(), strict=True)
            self._known.update(zip((keys[row] for row in rows), results, strict=True))
        scores, eligible = np.array([self._known[key] for key in keys], float).reshape(-1, 2).T
        return scores, eligible.astype(bool)

    def merits(self, points: Floats) -> Floats:
        """The scores of those that may be chosen, and NaN for the others."""
        scores, eligible = self.of(points)
        return np.where(eligible, scores, np.nan)


def sample(evaluations: Evaluations, trials: int) -> Floats:
    """The sampler's first points. A batch is always asked for whole, so a budget never shapes the sequence."""
    job, subject, earlier = evaluations.scorer.job, evaluations.scorer.subject, evaluations.earlier
    done = trials if earlier.sampled >= trials else earlier.sampled // BATCH * BATCH
    points, merits = np.empty((trials, len(job.axes))), np.empty(trials)
    points[:done], merits[:done] = earlier.points[:done], evaluations.merits(earlier.points[:done])
    # Not a portfolio's symbols: a later listing would then change earlier folds.
    owner = None if subject.is_portfolio else subject.label
    seed = digest(job.study.search.seed, owner, str(job.calendar[evaluations.span[1] - 1]))
    sampler = Sampler(job.space, job.study.search.sampler, int(seed, 16), points[:done])
    while done < trials and len(batch := sampler.ask(points[:done], merits[:done])[: trials - done]):
        rows = slice(done, done + len(batch))
        points[rows], merits[rows], done = batch, evaluations.merits(batch), rows.stop
    return points[:done]


def search_fold(scorer: Scorer, fold: Fold, earlier: FoldSearch) -> FoldSearch:
    """`earlier` is a search of the same fold under any budget. It saves time and changes nothing."""
    job, evaluations = scorer.job, Evaluations(scorer, fold.training, earlier)
    smooths = job.study.selection.pick == "neighbourhood"
    points = sampled = sample(evaluations, job.trials_per_fold)
    if smooths:
        points = np.vstack([sampled, neighbours_of_leaders(job.space, sampled, evaluations.merits(sampled))])
    used = len(points)
    points = np.vstack([points, earlier.points[rows_of(earlier.points, points) < 0]])
    scores, eligible = evaluations.of(points)
    means = np.full(len(points), np.nan)
    means[:used] = neighbourhood_means(job.space, points[:used], scores[:used])

    order, ranking = grid_order(points[:used]), means if smooths else scores
    row = choose(ranking[None, order], scores[None, order], eligible[None, order])[0]
    found = FoldSearch(points, scores, eligible, means, len(sampled), used, NO_CELL)
    return found if row == NO_CELL else replace(found, chosen=int(order[row]))
