"""A lesson is one fit: whose bars it learns from and when, and whose it then forecasts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from wfo_dist.arrays import Bools, Floats
from wfo_dist.data.instrument import Instrument
from wfo_dist.engine.job import Job
from wfo_dist.engine.rig import Rig, delisting_return
from wfo_dist.engine.schemes.block_layout import BlockFold
from wfo_dist.engine.schemes.group_layout import GroupLayout
from wfo_dist.engine.subjects import Subject
from wfo_dist.hashing import digest
from wfo_dist.models import LoadedModel
from wfo_dist.models.inputs import Inputs
from wfo_dist.models.samples import Samples
from wfo_dist.models.training import Candidate, Trainer, same_side
from wfo_dist.search.choice import NO_CELL, choose, neighbourhood_scores
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Parameters
from wfo_dist.study.model import ModelSettings


@dataclass(frozen=True, eq=False)
class Lesson:
    """`number` is its fold's or split's. A `pooled` one uses each teacher only while it is live."""

    label: str
    number: int
    teachers: tuple[str, ...]
    training: tuple[Span, ...]
    traded: tuple[str, ...]
    tests: tuple[Span, ...]
    pooled: bool

    @property
    def is_pending(self) -> bool:
        return self.tests[0][0] == self.tests[0][1]

    @property
    def known(self) -> int:
        """The session before which the fit may read bars."""
        return self.tests[0][0] if self.training[-1][1] <= self.tests[0][0] else self.end

    @property
    def end(self) -> int:
        return max(self.training[-1][1], self.tests[-1][1])


def lessons_of(job: Job, subject: Subject) -> Iterator[Lesson]:
    """One for each of the subject's folds in which it has instruments both to learn from and to trade."""
    for fold in subject.folds:
        training: tuple[Span, ...] = (fold.training,)
        tests: tuple[Span, ...] = ((fold.test_start, fold.test_end),)
        if isinstance(fold, BlockFold):
            training, tests = fold.spans, fold.tests
        teachers = traded = subject.symbols
        if isinstance(job.layout, GroupLayout):
            traded = tuple(job.layout.symbols(fold.number % job.layout.count))
            teachers = tuple(sorted(set(teachers) - set(traded)))
        if subject.is_portfolio:
            teachers, traded = _live(job, teachers, training), _live(job, traded, tests)
        if teachers and traded:
            label = "portfolio" if subject.is_portfolio else subject.label
            yield Lesson(label, fold.number, teachers, training, traded, tests, subject.is_portfolio)


def _live(job: Job, symbols: Sequence[str], spans: Sequence[Span]) -> tuple[str, ...]:
    """A span that ends with the data includes the coming session."""
    windows = [slice(start, end + (end == len(job.calendar))) for start, end in spans]
    return tuple(s for s in symbols if any(job.members[s].live[window].any() for window in windows))


def model_of(job: Job) -> tuple[LoadedModel, ModelSettings]:
    assert isinstance(job.strategy, LoadedModel) and job.study.model is not None
    return job.strategy, job.study.model


def lesson_key(job: Job, lesson: Lesson) -> str:
    """The bars that a lesson reads, and its windows as dates."""
    end, bars = lesson.end, []
    for symbol in sorted({*lesson.teachers, *lesson.traded}):
        member = job.members[symbol]
        left = delisting_return(job, member, end) is not None and str(member.entry.membership)
        bars.append((member.entry.fingerprint(job.calendar[end - 1]), left))
    taught = [job.calendar[_training_sessions(job, lesson, symbol)] for symbol in lesson.teachers]
    # Dates that the data has: the coming session's is only expected.
    windows = [job.calendar[max(start - 1, 0) : stop] for start, stop in lesson.tests]
    return digest(bars, lesson.teachers, taught, lesson.traded, windows, _seed(job, lesson))


def _training_sessions(job: Job, lesson: Lesson, symbol: str) -> Bools:
    taught = np.zeros(len(job.calendar), bool)
    for span in lesson.training:
        taught[slice(*span)] = job.members[symbol].live[slice(*span)] if lesson.pooled else True
    return taught


def _seed(job: Job, lesson: Lesson) -> int:
    """From nothing that a later bar, a new listing or a file's name can change."""
    dates = job.calendar[[(start, end - 1) for start, end in lesson.training]]
    return int(digest(job.study.search.seed, dates)[:8], 16)


class Classroom:
    """What the lessons of one task share. It holds one instrument's bars at a time."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.model, self.settings = model_of(job)
        self._load: Callable[[str], Instrument] = lru_cache(1)(lambda s: job.members[s].entry.load(job.store))

    @cached_property
    def feature_sets(self) -> list[Parameters]:
        """The distinct values of the features' parameters. Cells that differ only in the estimator share one."""
        return [dict(items) for items in dict.fromkeys(self._feature_items)]

    @cached_property
    def candidates(self) -> list[Candidate]:
        place = {tuple(own.items()): index for index, own in enumerate(self.feature_sets)}
        return [
            Candidate(place[items], self.model.estimator_arguments(cell))
            for items, cell in zip(self._feature_items, self._cells, strict=True)
        ]

    @cached_property
    def _cells(self) -> list[Parameters]:
        return list(self.job.strategy_cells(self.job.grid.cells))

    @cached_property
    def _feature_items(self) -> list[tuple]:
        return [tuple(self.model.feature_arguments(cell).items()) for cell in self._cells]

    def rig(self, symbol: str, end: int) -> Rig:
        return Rig(self.job, self.job.members[symbol], end, self._load(symbol))

    def trainer(self, lesson: Lesson) -> Trainer:
        definition = self.model.definition
        return Trainer(
            definition.estimator,
            self.candidates,
            self.settings,
            definition.horizon,
            _seed(self.job, lesson),
            definition.hit or same_side,
            self._pick,
        )

    def samples(self, lesson: Lesson) -> Samples:
        """Every set of features is given the same samples: those for which all of them have values."""
        horizon, parts = self.model.definition.horizon, []
        for owner, symbol in enumerate(lesson.teachers):
            rig = self.rig(symbol, lesson.known)
            inputs, time = Inputs(self.model, rig.seen), rig.seen.time.view(np.int64)
            labels = inputs.labels()
            sessions = np.searchsorted(self.job.calendar, rig.seen.session)
            kept = _training_sessions(self.job, lesson, symbol)[sessions] & ~np.isnan(labels)
            for test in lesson.tests:
                kept[touching(rig.bars(test), horizon)] = False
            rows = np.flatnonzero(kept)
            features = [inputs.features(parameters)[rows] for parameters in self.feature_sets]
            whole = ~np.any([np.isnan(matrix).any(axis=1) for matrix in features], axis=0)
            rows, features = rows[whole], [matrix[whole] for matrix in features]
            parts.append(
                Samples(features, labels[rows], time[rows], time[rows + horizon], np.full(len(rows), owner))
            )
        return Samples.pooled(parts)

    def _pick(self, scores: Floats) -> int | None:
        row = np.ascontiguousarray(scores[None])
        by_neighbours = self.job.study.selection.pick == "neighbourhood"
        ranking = neighbourhood_scores(self.job.grid, row) if by_neighbours else row
        chosen = int(choose(ranking, row, ~np.isnan(row))[0])
        return None if chosen == NO_CELL else chosen


def touching(test: slice, horizon: int) -> slice:
    """The bars whose labels overlap a test window or its labels.

    The purge counts the calendar's sessions, which an instrument that misses some can outrun. This counts its bars.
    """
    return slice(max(test.start - horizon, 0), test.stop + horizon - 1)
