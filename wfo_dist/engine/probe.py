"""Short trial runs of a study's own strategy, which keep nothing: for look-ahead, and for its speed."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wfo_dist.arrays import Ints
from wfo_dist.engine.job import Job
from wfo_dist.engine.rig import Rig
from wfo_dist.engine.scoring import Scorer
from wfo_dist.engine.subjects import Subject
from wfo_dist.search.extremes import spanning_points
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Cells

_CHECKED_CELLS, _CHECKED_INSTRUMENTS, _RERUNS = 6, 2, 512
_RUNS_OF_CELLS, _TIMED_MEMBERS = 8, 3


@dataclass(frozen=True)
class Pace:
    """CPU-seconds for each bar of an instrument."""

    setup: float  # Whatever the number of cells
    cell: float  # For each cell of a sweep
    single: float  # For one cell on its own
    chosen: float = 0.0  # For a scattered cell a fold, which share few indicators

    def sweep(self, bars: float, cells: int) -> float:
        return bars * (self.setup + cells * self.cell)


def typical_cells(job: Job) -> Cells:
    """Cells that span the search."""
    return job.space.cells(spanning_points(job.space)) if job.study.search.is_sampled else job.grid.cells


def refuse_look_ahead(job: Job, training: Span) -> None:
    """Check a few cells before anything is counted or swept. The chosen ones are checked again later."""
    cells = typical_cells(job)
    rows = np.unique(np.linspace(0, len(cells) - 1, _CHECKED_CELLS).round().astype(int))
    oldest = sorted(job.members.values(), key=lambda member: (member.origin, -len(member.own)))
    for member in oldest[:_CHECKED_INSTRUMENTS]:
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

    def timed(rows: Ints, instruments: int) -> float:
        some = Subject(tuple(sorted(symbols[:instruments])), subject.is_portfolio, subject.folds)
        started = time.process_time()
        scorer(job, some, end).score(cells.take(rows), some.spans)
        return (time.process_time() - started) / max(bars_before(job, some.symbols, end), 1)

    def settled(rows: Ints) -> float:
        """Timed again, now that kernels are loaded and the cells traced. A portfolio's members share some work."""
        alone, sample = timed(rows, 1), min(members, _TIMED_MEMBERS)
        if sample == 1:
            return alone
        each = np.clip((timed(rows, sample) * sample - alone) / (sample - 1), alone / 4, alone)
        return float(each + (alone - each) / members)

    def neighbours(count: int) -> Ints:
        """Runs of cells, which share indicators as they will in the sweep."""
        runs = min(_RUNS_OF_CELLS, count)
        starts = ((np.arange(runs) + 0.5) * len(cells) / runs - count / runs / 2).astype(int)
        return np.unique((starts[:, None] + np.arange(-(-count // runs))).clip(0, len(cells) - 1))

    bars = max(bars_before(job, symbols[:1], end), 1)
    timed(neighbours(1), 1)
    points = [(1, timed(neighbours(1), 1))]
    while (count := points[-1][0]) < len(cells):
        taken = points[-1][1] * bars
        if taken > seconds / 4 * math.sqrt(max(taken / count * len(cells) * len(job.members) / 100, 1)):
            break
        rows = neighbours(len(cells) if count * 16 > len(cells) else count * 8)
        first = timed(rows, 1)
        points.append((len(rows), min(first, timed(rows, 1)) if first * bars > seconds / 4 else first))

    (fewer, shorter), (more, longer) = (0, 0.0), (points[-1][0], settled(neighbours(points[-1][0])))
    if len(points) > 1:
        fewer, shorter = points[-2][0], settled(neighbours(points[-2][0]))
    per_cell = min(max((longer - shorter) / (more - fewer), longer / more / 4), longer / more)
    setup, single = longer - more * per_cell, points[0][1]
    count = 1 if job.strategy.is_fitted else min(len(subject.folds), len(cells))
    if count > more:  # Too slow to time.
        return Pace(setup, per_cell, single, setup + count * per_cell)
    scattered = np.linspace(0, len(cells) - 1, count).round().astype(np.int64)
    return Pace(setup, per_cell, single, timed(scattered, 1))
