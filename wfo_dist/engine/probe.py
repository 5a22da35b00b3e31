"""Short trial runs of a study's own strategy, which keep nothing: for look-ahead, and for its speed."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.engine.job import Job, Member
from wfo_dist.engine.rig import Rig
from wfo_dist.engine.scoring import Scorer
from wfo_dist.engine.subjects import Subject
from wfo_dist.jit import compiling
from wfo_dist.search.extremes import spanning_points
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Cells

_CHECKED_CELLS, _CHECKED_INSTRUMENTS, _RERUNS = 6, 2, 512
_RUNS_OF_CELLS, _TIMED_MEMBERS = 8, 3
_SHARE_OF_JOB, _LONGEST_SAMPLE_SECONDS = 0.0003, 0.5


@dataclass(frozen=True)
class Pace:
    """CPU-seconds for each bar of an instrument."""

    setup: float  # Whatever the number of cells
    cell: float  # For each cell of a sweep
    single: float  # For one cell on its own
    chosen: float = 0.0  # For a scattered cell a fold, which share few indicators

    def sweep(self, bars: float, cells: int) -> float:
        return bars * (self.setup + cells * self.cell)


def evenly_spaced(count: int, most: int) -> Ints:
    """At most `most` of the positions below `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def oldest(job: Job, count: int) -> list[Member]:
    return sorted(job.members.values(), key=lambda member: (member.origin, -len(member.own)))[:count]


def typical_cells(job: Job) -> Cells:
    """Cells that span the search."""
    return job.space.cells(spanning_points(job.space)) if job.study.search.is_sampled else job.grid.cells


def refuse_look_ahead(job: Job, training: Span) -> None:
    """Check a few cells before anything is counted or swept. The chosen ones are checked again later."""
    cells = typical_cells(job)
    rows = evenly_spaced(len(cells), _CHECKED_CELLS)
    for member in oldest(job, _CHECKED_INSTRUMENTS):
        if not job.strategy.is_fitted or member.live[slice(*training)].any():
            Rig(job, member, len(job.calendar)).check_causality(cells.take(rows), training, _RERUNS)


def bars_before(job: Job, symbols: Sequence[str], end: int) -> float:
    members = (job.members[symbol] for symbol in symbols)
    return sum(
        member.entry.bars * int(np.searchsorted(member.own, end)) / len(member.own) for member in members
    )


def measure_pace(
    job: Job, subject: Subject, cells: Cells, seconds: float, scorer: type[Scorer] = Scorer
) -> Pace:
    """Sweep ever more of the cells, until that takes about `seconds`, or longer if the job is long."""
    symbols = sorted(subject.symbols, key=lambda symbol: -int(job.members[symbol].live.sum()))
    end, members = subject.searched[1], len(symbols)

    def timed(rows: Ints, instruments: int = 1, times: int = 1) -> Floats:
        """Seconds a bar. A second time finds the instrument loaded and its indicators computed."""
        some = Subject(tuple(sorted(symbols[:instruments])), subject.is_portfolio, subject.folds)
        clock, opened = [_clocks()], scorer(job, some, end)
        for _ in range(times):
            opened.score(cells.take(rows), some.spans)
            clock.append(_clocks())
        working, passed = np.diff(clock, axis=0).T
        # A strategy that mostly waits still holds its worker. A busy machine alone does not wait this much.
        taken = np.where(passed > 0.1 + 20 * working, passed, working)
        return np.maximum(taken, 1e-6) / max(bars_before(job, some.symbols, end), 1)

    def settled(rows: Ints) -> Floats:
        """Both times, now that the cells are traced. A portfolio keeps no indicators, but shares some work."""
        if not subject.is_portfolio:
            return timed(rows, times=2)
        each = alone = timed(rows)[0]
        if (sample := min(members, _TIMED_MEMBERS)) > 1:
            each = np.clip((timed(rows, sample)[0] * sample - alone) / (sample - 1), alone / 4, alone)
        return np.full(2, each + (alone - each) / members)

    def neighbours(count: int) -> Ints:
        """Runs of cells, which share indicators as they will in the sweep."""
        runs = min(_RUNS_OF_CELLS, count)
        starts = ((np.arange(runs) + 0.5) * len(cells) / runs - count / runs / 2).astype(int)
        return np.unique((starts[:, None] + np.arange(-(-count // runs))).clip(0, len(cells) - 1))

    bars, samples = max(bars_before(job, symbols[:1], end), 1), [neighbours(1)]
    timed(samples[0])
    single = latest = float(timed(samples[0])[0])
    while (count := len(samples[-1])) < len(cells):
        taken = latest * bars
        whole_job = taken / count * len(cells) * len(job.members)
        # A handful of cells cannot tell the set-up from the time a cell, unless they are slow anyway.
        wanted = _LONGEST_SAMPLE_SECONDS / 4 if count <= _RUNS_OF_CELLS else seconds / 2
        if taken > max(wanted, min(whole_job * _SHARE_OF_JOB, _LONGEST_SAMPLE_SECONDS)):
            break
        samples.append(neighbours(len(cells) if count * 16 > len(cells) else count * 8))
        latest = float(timed(samples[-1])[0])

    setup, per_cell = _extrapolated([(len(rows), *settled(rows)) for rows in samples[-2:]], len(cells))
    count = 1 if job.strategy.is_fitted else min(len(subject.folds), len(cells))
    if count > len(samples[-1]):  # Too slow to time.
        return Pace(setup, per_cell, single, setup + count * per_cell)
    return Pace(setup, per_cell, single, float(timed(evenly_spaced(len(cells), count))[0]))


def _extrapolated(samples: Sequence[tuple[float, ...]], cells: int) -> tuple[float, float]:
    """The set-up and the time a cell for `cells`, from one or two samples' sizes, first times and second times.

    Second times grow in line with the cells. What the first adds is mostly indicators, which cells come to share.
    """
    if len(samples) == 1:
        return 0.0, samples[0][1] / samples[0][0]
    (fewer, first_few, second_few), (more, first, second) = samples
    second = min(first, second)
    each = min(max((second - second_few) / (more - fewer), second / more / 4), second / more)
    growth = max(first - second, 1e-15) / max(first_few - second_few, first_few / 20)
    power = min(max(math.log(growth) / math.log(more / fewer), 0.0), 1.0)
    indicators = (first - second) * (cells / more) ** power
    return float(second - more * each + (1 - power) * indicators), float(each + power * indicators / cells)


def _clocks() -> tuple[float, float]:
    return time.process_time() - compiling.seconds, time.monotonic() - compiling.seconds
