"""The tasks of a sampled search."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Floats, Hashes
from wfo_dist.engine import identity
from wfo_dist.engine.choosing import confirm
from wfo_dist.engine.grid_walk.tasks import Sweep
from wfo_dist.engine.job import Job
from wfo_dist.engine.sampled_walk.fold_search import FoldSearch, search_fold
from wfo_dist.engine.sampled_walk.shelf import Searches, Shelf, counted_as, read_folds, read_run, write_run
from wfo_dist.engine.scoring import Scorer
from wfo_dist.engine.subjects import Subject
from wfo_dist.evidence.overfitting import summarise_sweep
from wfo_dist.ledger import Ledger
from wfo_dist.ledger.records import distinct
from wfo_dist.search.choice import NO_CELL
from wfo_dist.search.samplers import BLIND
from wfo_dist.search.space import first_of_each, grid_order

MOST_SWEPT = 2000
_EXAMPLES = 48


class Run(NamedTuple):
    """Consecutive folds of a subject, which share one record in the ledger and one stored object."""

    searches: Searches
    first: int
    folds: int


@dataclass(frozen=True, eq=False)
class SearchTask:
    shelf: Shelf
    runs: Sequence[Run]
    seconds: float
    backtests: int

    @property
    def label(self) -> str:
        subject, first = self.runs[0].searches.subject, self.runs[0].first
        return f"the searches of {subject.label} from fold {subject.folds[first].number} on"

    def run(self, job: Job) -> None:
        read = lru_cache(1)(partial(read_run, job.store))
        for searches, first, count in self.runs:
            subject, found = searches.subject, []
            for index in range(first, first + count):
                fold, place = subject.folds[index], searches.places[index]
                earlier = read(place.key)[0][place.row] if place else FoldSearch.empty(job)
                found.append(search_fold(Scorer(job, subject, fold.train_end), fold, earlier))
            # The ledger first: no score may be stored for a point that has not been counted.
            _count(job, subject, np.concatenate([_trials(job, each) for each in found]))
            write_run(job.store, self.shelf.run_key(searches, first, count), found, counted_as(job, subject))


@dataclass(frozen=True, eq=False)
class ConcludeTask:
    """For each subject: its confirmed choices, its number of distinct trials, and a sweep to judge it by."""

    shelf: Shelf
    subjects: Sequence[Searches]
    seconds: float

    @property
    def label(self) -> str:
        return f"the choices of {self.subjects[0].subject.label} and {len(self.subjects) - 1} more"

    def run(self, job: Job) -> list[dict[str, Any]]:
        return [self._conclude(job, searches) for searches in self.subjects]

    def _conclude(self, job: Job, searches: Searches) -> dict[str, Any]:
        subject, swept = searches.subject, min(job.trials_per_fold, MOST_SWEPT)
        chosen, trials, blind, counted = [], [], [], set()
        for found, name in read_folds(job.store, searches.places):
            chosen.append(
                None if found.chosen == NO_CELL else job.space.cells(found.points[[found.chosen]])[0]
            )
            trials.append(_trials(job, found))
            unguided = BLIND if job.study.search.sampler == "tpe" else swept
            blind.append(found.points[: min(found.sampled, unguided)].copy())
            counted.add(name)
        cells = distinct(np.concatenate(trials))
        if counted != {counted_as(job, subject)}:  # A portfolio that has gained a member is another.
            _count(job, subject, cells)
        scorer, points = Scorer(job, subject, subject.spans[-1][1]), np.vstack(blind)
        conclusion = {
            "picked": confirm(scorer, chosen, subject.spans),
            "trials": len(cells),
            "evaluations": sum(map(len, trials)),
            "sweep": _sweep(scorer, points[first_of_each(points)[:swept]], len(cells)),
        }
        job.store.put_json(self.shelf.conclusion_key(job, searches), conclusion)
        return conclusion


def _sweep(scorer: Scorer, points: Floats, trials: int) -> dict[str, Any] | None:
    """Points that were drawn without regard to any score, over all the training sessions.

    Those that a sampler was led to would bias the probability of overfitting, and new ones would be trials.
    """
    if not (blocks := Sweep(scorer.subject, "").blocks):
        return None
    cells = scorer.job.space.cells(points[grid_order(points)])
    moments = scorer.score(cells, scorer.subject.spans[:1], blocks).moments
    sweep = summarise_sweep(np.diff(blocks).ravel(), *moments)
    rows = [sweep["best_row"] or 0, *np.random.default_rng(0).permutation(len(cells))[:_EXAMPLES].tolist()]
    return sweep | {"best_row": 0, "examples": [cells[row] for row in dict.fromkeys(rows)], "trials": trials}


def _trials(job: Job, found: FoldSearch) -> Hashes:
    return identity.cell_identities(job, job.space.cells(found.points[: found.used]))


def _count(job: Job, subject: Subject, cells: Hashes) -> None:
    identity.record_trials(job, Ledger(job.store), [subject.label], cells)
