"""Trial fits, which keep nothing: for look-ahead, for repeatability, and for their speed."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from wfo_dist.arrays import Floats
from wfo_dist.engine.job import Job
from wfo_dist.engine.model_walk.fitting import RERUNS, explained
from wfo_dist.engine.model_walk.lessons import Classroom, Lesson
from wfo_dist.engine.probe import evenly_spaced, oldest
from wfo_dist.errors import StrategyError
from wfo_dist.models.estimators import configured, noting_warnings, repeatable, stages
from wfo_dist.models.inputs import Inputs
from wfo_dist.models.training import FEWEST_FITTED
from wfo_dist.strategies import causality

_CHECKED_FEATURE_SETS, _CHECKED_INSTRUMENTS = 4, 2
_TIMED_TEACHERS, _TIMED_PASSES = 8, 4
_SECONDS_A_LESSON = 1e-3


@dataclass(frozen=True)
class FitPace:
    """CPU-seconds, and bytes of features, for a lesson of so many `samples`."""

    samples: float = 1.0
    fitting: float = 0.0
    per_instrument: float = 0.0
    sample_bytes: int = 0

    def seconds(self, job: Job, lesson: Lesson) -> float:
        fitting = self.fitting * sample_count(job, lesson) / self.samples
        return _SECONDS_A_LESSON + fitting + self.per_instrument * len(lesson.traded)


def sample_count(job: Job, lesson: Lesson) -> float:
    sessions = sum(end - start for start, end in lesson.training)
    return sessions * sum(job.members[s].entry.bars / len(job.members[s].own) for s in lesson.teachers)


def refuse_look_ahead(room: Classroom) -> None:
    """Check the label and a few sets of features before anything is counted. The chosen ones are checked again."""
    job, sets = room.job, room.feature_sets
    rows = evenly_spaced(len(sets), _CHECKED_FEATURE_SETS)
    for member in oldest(job, _CHECKED_INSTRUMENTS):
        inputs = Inputs(room.model, room.rig(member.symbol, len(job.calendar)).seen)
        for row in rows:
            inputs.check_features(sets[row], job.study.search.seed, causality.RERUNS // len(rows))
        inputs.check_label(job.study.search.seed, causality.RERUNS)


def measure_fit(room: Classroom, lessons: Sequence[Lesson]) -> FitPace:
    """Fit a middling candidate twice, on a lesson of middling size. The two must agree."""
    job, settings = room.job, room.settings
    lesson = sorted(lessons, key=lambda lesson: sample_count(job, lesson))[len(lessons) // 2]
    lesson = replace(lesson, teachers=lesson.teachers[:_TIMED_TEACHERS])
    started = time.process_time()
    samples, trainer = room.samples(lesson), room.trainer(lesson)
    reading = (time.process_time() - started) / len(lesson.teachers)
    if len(samples) < FEWEST_FITTED:
        return FitPace(per_instrument=reading)

    candidate, passes = room.candidates[len(room.candidates) // 2], settings.passes
    features, timed_passes = samples.features[candidate.feature_set], passes and min(passes, _TIMED_PASSES)
    answers: list[list[Floats]] = [[], []]
    for forecasts in answers:
        with explained(job, lesson), noting_warnings(), repeatable(trainer.seed), threadpool_limits(1):
            clock = [time.process_time()]
            estimator = configured(trainer.estimator, candidate.arguments, trainer.seed)
            for forecaster in stages(estimator, features, samples.labels, timed_passes):
                forecasts.append(forecaster(features))
                clock.append(time.process_time())
    one_fit = clock[1] - clock[0] + ((passes or 1) - 1) * np.diff(clock).min()
    if not np.array_equal(answers[0], answers[1], equal_nan=True):
        raise StrategyError(
            f"The estimator of {room.model.name} gives two answers to the same samples. Give it a `random_state` "
            "parameter and draw its random numbers from that, which the study's seed then fills in."
        )
    # Shuffling stops at the first rival that does as well, so on noise it takes about this many.
    comparisons = 1 + (math.log(settings.shuffles) + np.euler_gamma if settings.has_gate("shuffled") else 0)
    return FitPace(
        samples=sample_count(job, lesson),
        fitting=one_fit * (len(room.candidates) * comparisons + 1),
        per_instrument=reading * (1 + (RERUNS + 3) / len(room.feature_sets)),
        sample_bytes=sum(8 * matrix.shape[1] for matrix in samples.features),
    )
