"""What a sampled search will cost, and whether the whole grid would cost less."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wfo_dist.engine.grid_walk.walk import MAX_SCORES, SECONDS_A_SCORE
from wfo_dist.engine.job import Job
from wfo_dist.engine.probe import bars_before, measure_pace
from wfo_dist.engine.scoring import Scorer
from wfo_dist.engine.subjects import Subject
from wfo_dist.search.grid import MAX_CELLS
from wfo_dist.search.neighbours import most_neighbours
from wfo_dist.search.samplers import BATCH, BLIND, Sampler

_PROBED_BATCHES, _PROBED_HISTORY = 8, 200
_KEEPING_SECONDS = 1.5e-5  # For each point: to identify, count and store it, and to look for its neighbours
_FASTEST_CELL = 1e-10  # Seconds a bar that no grid beats


@dataclass(frozen=True)
class SearchPace:
    """CPU-seconds to come up with a point, and to score one on each bar."""

    asking: float
    scoring: float

    def seconds(self, bars: float, trials: float, neighbours: float = 0) -> float:
        return trials * self.asking + (trials + neighbours) * (bars * self.scoring + _KEEPING_SECONDS)


def usual_search_pace(job: Job) -> SearchPace:
    return SearchPace(1.2e-4 if job.study.search.sampler == "tpe" else 2e-6, 8e-9)


def points_per_fold(job: Job) -> tuple[int, int]:
    """The most that are sampled, and the most neighbours that are added."""
    size = job.space.survey[1]
    sampled = int(min(job.trials_per_fold, size))
    neighbours = most_neighbours(job.space) if job.study.selection.pick == "neighbourhood" else 0
    return sampled, int(min(neighbours, size - sampled))


def measure_search_pace(job: Job, subject: Subject, seconds: float) -> SearchPace:
    """Score a few batches on one instrument's middle fold, and keep nothing."""
    symbol = max(subject.symbols, key=lambda symbol: int(job.members[symbol].live.sum()))
    folds = [fold for fold in subject.folds if job.members[symbol].live[: fold.train_end].any()]
    span, space = (folds or subject.folds)[len(folds) // 2 if folds else -1].training, job.space
    scorer, points = Scorer(job, replace(subject, symbols=(symbol,)), span[1]), space.survey[0]
    batches = np.split(
        points[: _PROBED_BATCHES * BATCH], range(BATCH, min(len(points), _PROBED_BATCHES * BATCH), BATCH)
    )
    scorer.score(space.cells(points[-1:]), [span])  # Loads the kernels.
    started, scored = time.process_time(), 0
    for batch in batches:
        scorer.score(space.cells(batch), [span])
        scored += len(batch)
        if time.process_time() - started > seconds:
            break
    scoring = (time.process_time() - started) / scored / max(bars_before(job, [symbol], span[1]), 1)

    trials, history = job.trials_per_fold, points[:_PROBED_HISTORY]
    if job.study.search.sampler != "tpe" or min(trials, len(history)) <= BLIND:
        return SearchPace(0, scoring)
    for _ in range(2):  # The first loads the backend.
        started = time.process_time()
        Sampler(space, "tpe", 0, history[:0]).ask(history, np.arange(len(history), dtype=float))
    return SearchPace((time.process_time() - started) / BATCH * (1 - BLIND / trials), scoring)


def cheaper_grid(job: Job, subjects: Sequence[Subject], sampling_seconds: float) -> str | None:
    """A sentence, if trying every cell would take less time than sampling."""
    cells, folds = job.space.survey[1], sum(len(subject.folds) for subject in subjects)
    if not job.space.is_listable or cells > MAX_CELLS or cells * len(job.folds) > MAX_SCORES:
        return None
    bars = sum(bars_before(job, subject.symbols, subject.spans[-1][1]) for subject in subjects)
    choosing = cells * folds * SECONDS_A_SCORE
    if bars * cells * _FASTEST_CELL + choosing > sampling_seconds:
        return None
    patch = job.space.cells(job.space.patch(4096))
    seconds = measure_pace(job, subjects[0], patch, 0.1).sweep(bars, int(cells)) + choosing
    if seconds >= sampling_seconds:
        return None
    return (
        f"The whole grid of about {cells:,.0f} cells would be cheaper: about {seconds:.2g} CPU-seconds against "
        f'{sampling_seconds:.3g}, though every cell then counts as a trial. For that, set sampler = "grid", '
        "remove `trials`, and give every range a `step`."
    )
