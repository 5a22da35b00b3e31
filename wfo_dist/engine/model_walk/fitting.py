"""The task that fits lessons, and what it stores of each: scores, curves and forecasts, but never a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats
from wfo_dist.engine.grid_walk.shelf import WorkLost
from wfo_dist.engine.job import Job
from wfo_dist.engine.model_walk.lessons import Classroom, Lesson
from wfo_dist.errors import StrategyError, WfoError
from wfo_dist.models.estimators import Forecaster, forecast_rows, noting_warnings, refuse_peeking
from wfo_dist.models.inputs import Inputs
from wfo_dist.models.training import CURVES
from wfo_dist.store import Store

RERUNS = 6  # Of the look-ahead checks, for each instrument of each lesson: every lesson draws other cuts.


class Forecasts(NamedTuple):
    """For a test window's bars and the one before, whose target is the first to be acted on inside it."""

    first_bar: int
    values: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    """How a lesson went. `cell` is a row of the grid. Only an accepted fit has forecasts, by symbol and test."""

    lesson: Lesson
    status: str
    fitted: int
    withheld: int
    cell: int | None
    frozen_pass: int
    rivals: list[float | None]
    warnings: list[str]
    scores: Floats
    curves: Floats
    forecasts: dict[str, list[Forecasts]]

    @property
    def score(self) -> float:
        return np.nan if self.cell is None else float(self.scores[self.cell])


@dataclass(frozen=True, eq=False)
class FitTask:
    lessons: Sequence[tuple[Lesson, str]]  # Each with its key in the store
    seconds: float

    @property
    def label(self) -> str:
        first = self.lessons[0][0]
        return f"the fit of {first.label} in fold {first.number} and {len(self.lessons) - 1} more"

    def run(self, job: Job) -> int:
        room = Classroom(job)
        for lesson, key in self.lessons:
            with explained(job, lesson), noting_warnings() as warned:
                arrays, meta = _learn(room, lesson)
            job.store.put_arrays(key, arrays, meta | {"warnings": warned[:5]})
        return len(self.lessons)


@contextmanager
def explained(job: Job, lesson: Lesson) -> Iterator[None]:
    try:
        yield
    except (WfoError, MemoryError):
        raise
    except Exception as error:
        start, end = job.calendar[[lesson.training[0][0], lesson.training[-1][1] - 1]]
        raise StrategyError(
            f"Fitting {job.strategy.name} on {lesson.label} from {start} to {end} failed: "
            f"{job.strategy.source.explain(error)}"
        ) from error


def read_fits(store: Store, lessons: Sequence[Lesson], keys: Sequence[str]) -> list[Fit]:
    stored = store.each(store.get_arrays, keys)
    if lost := [key for key, found in zip(keys, stored, strict=True) if found is None]:
        store.delete(lost)
        raise WorkLost(f"{store.uri}/{lost[0]} keeps being lost or damaged. Check the disk or the server.")
    return [_fit(lesson, *found) for lesson, found in zip(lessons, stored, strict=True) if found]


def _fit(lesson: Lesson, arrays: dict[str, Array], meta: dict[str, Any]) -> Fit:
    forecasts = {}
    if "forecasts" in arrays:
        pieces = map(Forecasts, arrays["first_bars"].tolist(), np.split(arrays["forecasts"], arrays["ends"]))
        forecasts = {symbol: list(islice(pieces, len(lesson.tests))) for symbol in lesson.traded}
    return Fit(lesson, **meta, scores=arrays["scores"], curves=arrays["curves"], forecasts=forecasts)


def _learn(room: Classroom, lesson: Lesson) -> tuple[dict[str, Array], dict[str, Any]]:
    samples = room.samples(lesson)
    trained = room.trainer(lesson).train(samples)
    compared = trained.comparison
    arrays: dict[str, Array] = {
        "scores": compared.scores if compared else np.full(len(room.candidates), np.nan),
        "curves": compared.curves if compared else np.full((len(CURVES), room.settings.passes or 1), np.nan),
    }
    if trained.forecaster is not None:
        assert compared is not None and compared.chosen is not None
        feature_set = room.candidates[compared.chosen].feature_set
        refuse_peeking(trained.forecaster, samples.features[feature_set], room.model.name)
        first_bars, values = zip(*_forecasts(room, lesson, feature_set, trained.forecaster), strict=True)
        arrays["first_bars"], arrays["ends"] = np.array(first_bars), np.cumsum([*map(len, values)])
        arrays["forecasts"] = np.concatenate(values)
    meta = {
        "status": trained.status,
        "fitted": trained.fitted,
        "withheld": trained.withheld,
        "cell": compared and compared.chosen,
        "frozen_pass": compared.passes if compared else 0,
        "rivals": [score if np.isfinite(score) else None for score in trained.rivals],
    }
    return arrays, meta


def _forecasts(
    room: Classroom, lesson: Lesson, feature_set: int, forecaster: Forecaster
) -> Iterator[Forecasts]:
    parameters, seed = room.feature_sets[feature_set], room.job.study.search.seed + lesson.end + lesson.number
    for symbol in lesson.traded:
        rig = room.rig(symbol, lesson.end)
        inputs = Inputs(room.model, rig.seen)
        inputs.check_features(parameters, seed, RERUNS)
        inputs.check_label(seed, RERUNS)
        features = inputs.features(parameters)
        for bars in map(rig.bars, lesson.tests):
            first = max(bars.start - 1, 0)
            yield Forecasts(first, forecast_rows(forecaster, features[first : bars.stop]))
