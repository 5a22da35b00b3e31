"""The one cost model, and the short trial sweeps that measure it. They keep nothing and count nothing."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wfo_dist.arrays import Floats, Ints, evenly_spaced
from wfo_dist.jit.disk_cache import compiling
from wfo_dist.job import Job
from wfo_dist.scoring.sweep import Sweep
from wfo_dist.study.cells import Cells
from wfo_dist.validation.split import SelectionGroup

_RUNS_OF_CELLS, _TIMED_MEMBERS = 8, 3
_SHARE_OF_JOB, _LONGEST_SAMPLE_SECONDS = 0.0003, 0.5


@dataclass(frozen=True)
class CostModel:
    """CPU-seconds for each bar of an instrument, or each sample of a model."""

    setup: float = 0.0  # Whatever the number of cells
    cell: float = 0.0  # For each cell that is scored
    chosen: float = 0.0  # For all the chosen cells, which are scattered and so share few indicators
    sample_bytes: int = 0  # Of a model's features

    def seconds(self, bars: float, cells: float) -> float:
        return bars * (self.setup + cells * self.cell)


def measure_sweep(
    job: Job,
    group: SelectionGroup,
    cells: Cells,
    seconds: float,
    open_sweep: Callable[[Job, SelectionGroup], Sweep],
) -> CostModel:
    """Sweep ever more of the cells, until that takes about `seconds`, or longer if the job is long."""
    if job.is_portfolio_strategy:  # It cannot be timed on a few instruments.
        return open_sweep(job, group).measure(cells, seconds)  # type: ignore[attr-defined]
    symbols = sorted(group.symbols, key=lambda symbol: -int(job.members[symbol].live.sum()))
    end, members = group.training[1], len(symbols)
    # A few instruments cannot be split into groups, and those add little to the time.
    splits = tuple(
        {(s.train, s.test): replace(s, train_symbols=(), test_symbols=()) for s in group.splits}.values()
    )

    def timed(rows: Ints, instruments: int = 1, times: int = 1) -> Floats:
        """Seconds a bar. A second time finds the instrument loaded and its indicators computed."""
        some = SelectionGroup(tuple(sorted(symbols[:instruments])), group.is_portfolio, splits)
        clock, sweep = [_clocks()], open_sweep(job, some)
        for _ in range(times):
            sweep.score(cells.take(rows))
            clock.append(_clocks())
        working, passed = np.diff(clock, axis=0).T
        # A strategy that mostly waits still holds its worker. A busy machine alone does not wait this much.
        taken = np.where(passed > 0.1 + 20 * working, passed, working)
        return np.maximum(taken, 1e-6) / max(job.panel.bars_before(some.symbols, end), 1)

    def settled(rows: Ints) -> Floats:
        """Both times, now that the cells are traced. A portfolio keeps no indicators, but shares some work."""
        if not group.is_portfolio:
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

    bars, samples = max(job.panel.bars_before(symbols[:1], end), 1), [neighbours(1)]
    timed(samples[0])
    latest = float(timed(samples[0])[0])
    while (count := len(samples[-1])) < len(cells):
        taken = latest * bars
        whole_job = taken / count * len(cells) * len(job.members)
        # A handful of cells cannot tell the set-up from the time a cell, unless they are slow anyway.
        wanted = _LONGEST_SAMPLE_SECONDS / 4 if count <= _RUNS_OF_CELLS else seconds / 2
        if taken > (wanted := max(wanted, min(whole_job * _SHARE_OF_JOB, _LONGEST_SAMPLE_SECONDS))):
            break
        # The last sample is swept three times, and is paid for, so it should not be far longer than wanted.
        most = math.ceil(2 * count * wanted / taken)
        samples.append(neighbours(min(len(cells) if count * 16 > len(cells) else count * 8, most)))
        latest = float(timed(samples[-1])[0])

    setup, per_cell = _extrapolated([(len(rows), *settled(rows)) for rows in samples[-2:]], len(cells))
    count = 1 if job.strategy.is_fitted else min(len(group.splits), len(cells))
    if count > len(samples[-1]):  # Too slow to time.
        return CostModel(setup, per_cell, setup + count * per_cell)
    return CostModel(setup, per_cell, float(timed(evenly_spaced(len(cells), count))[0]))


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
