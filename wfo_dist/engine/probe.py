"""Short trial runs of a study's own strategy, which keep nothing: for look-ahead, and for its speed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wfo_dist.engine.job import Job
from wfo_dist.engine.rig import Rig
from wfo_dist.engine.scoring import Scorer
from wfo_dist.engine.subjects import Subject
from wfo_dist.search.extremes import spanning_points
from wfo_dist.simulation.windows import Span
from wfo_dist.study.cells import Cells

_CHECKED_CELLS, _CHECKED_INSTRUMENTS, _RERUNS = 6, 2, 512
_RUNS_OF_CELLS = 8


@dataclass(frozen=True)
class Pace:
    """CPU-seconds for each bar of an instrument."""

    setup: float  # Whatever the number of cells
    cell: float  # For each cell of a sweep
    single: float  # For one cell on its own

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
    """Sweep ever more of the cells on one of the subject's instruments, until that takes about `seconds`."""
    symbol = max(subject.symbols, key=lambda symbol: int(job.members[symbol].live.sum()))
    one, end = Subject((symbol,), subject.is_portfolio, subject.folds), subject.searched[1]
    bars = max(bars_before(job, one.symbols, end), 1)

    def timed(count: int) -> tuple[int, float]:
        # Runs of neighbours, which share indicators as they will in the sweep.
        runs = min(_RUNS_OF_CELLS, count)
        starts = ((np.arange(runs) + 0.5) * len(cells) / runs - count / runs / 2).astype(int)
        rows = np.unique(starts[:, None] + np.arange(-(-count // runs))).clip(0, len(cells) - 1)
        started = time.process_time()
        scorer(job, one, end).score(cells.take(rows), one.spans)
        return len(rows), (time.process_time() - started) / bars

    timed(1)  # Loads the kernels.
    points = [timed(1)]
    while points[-1][0] < len(cells) and points[-1][1] * bars < seconds / 3:
        count = min(points[-1][0] * 8, len(cells))
        point = timed(count)
        # More cells may reach a kernel that has yet to be loaded.
        points.append(min(point, timed(count)) if point[1] > 4 * points[-1][1] and count <= 512 else point)
    single = points[0][1]
    (fewer, shorter), (more, longer) = points[-2] if len(points) > 1 else (0, 0.0), points[-1]
    per_cell = min(max((longer - shorter) / (more - fewer), longer / more / 4), longer / more)
    return Pace(longer - more * per_cell, per_cell, single)
