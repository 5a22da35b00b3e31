"""Every trial's parameters and score, as a table."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Bools, Floats
from wfo_dist.arrow import column, taken
from wfo_dist.errors import InputError, suggestion
from wfo_dist.search.by_split import split_keys
from wfo_dist.search.by_split_schedule import BySplitSchedule
from wfo_dist.search.one_pass import GroupWork, all_scores
from wfo_dist.search.one_pass_schedule import OnePassSchedule
from wfo_dist.search.schedule import Schedule
from wfo_dist.search.selector import neighbourhood_scores
from wfo_dist.study.axes import Interval
from wfo_dist.study.cells import Cells
from wfo_dist.validation.split import SelectionGroup, Split

_Scored = tuple[
    Split, Cells, Floats, Floats, Bools
]  # With the scores, the neighbourhoods' and who is eligible


def score_tables(schedule: Schedule, symbols: Sequence[str], folds: Sequence[int]) -> Iterator[pa.Table]:
    """A table for each group and fold, of a search that is finished. Without `symbols` or `folds`, all are taken."""
    job, by_symbol = schedule.job, {symbol: each for each in schedule.groups for symbol in each.symbols}
    if "is_eligible" in job.axes:
        raise InputError("params.is_eligible has the name of a column of this table. Rename the parameter.")
    for symbol in symbols:
        if symbol not in by_symbol:
            raise InputError(f"--symbol {symbol!r} has no search. {suggestion(symbol, by_symbol)}")
    groups = list(dict.fromkeys(by_symbol[symbol] for symbol in symbols or by_symbol))
    searched = {split.number for group in groups for split in group.splits}
    for number in set(folds) - searched:
        raise InputError(f"--fold {number}: there are searches of folds {min(searched)} to {max(searched)}.")
    # Every value of an axis decides its type, so that all the tables agree.
    kinds = {
        name: np.array([axis.low, axis.high] if isinstance(axis, Interval) else axis).dtype
        for name, axis in job.axes.items()
    }
    for group, (split, cells, scores, means, eligible) in _scored(schedule, groups):
        if split.number in folds or not (folds or split.is_pending):
            columns = [
                ("symbol", taken([group.name], np.zeros(len(cells), np.int64))),
                ("fold", column(np.full(len(cells), split.number))),
                *((name, column(cells.column(name).astype(kind))) for name, kind in kinds.items()),
                ("train_score", column(np.array(scores))),
                ("neighbourhood_score", column(np.array(means))),
                ("is_eligible", column(np.array(eligible))),
            ]
            yield pa.Table.from_arrays([values for _, values in columns], [name for name, _ in columns])


def _scored(schedule: Schedule, groups: Sequence[SelectionGroup]) -> Iterator[tuple[SelectionGroup, _Scored]]:
    job = schedule.job
    if isinstance(schedule, BySplitSchedule):
        for searches in schedule.cache.find(schedule.scorer, split_keys(schedule.scorer, groups)):
            for split, tried, _ in searches.read(job.store):
                used = slice(tried.used)
                found = tried.scores[used], tried.neighbourhood[used], tried.eligible[used]
                yield searches.group, (split, schedule.search.cells(tried.points[used]), *found)
        return
    assert isinstance(schedule, OnePassSchedule)
    stored, wanted = schedule.cache.stored_scores(job.store), set(groups)
    for work in (work for work in schedule.works if work.group in wanted):
        # Scores that were too many to keep are computed again.
        work = GroupWork(work.group, work.key, tuple(stored.get(work.key, ())))
        scores, _ = all_scores(job, cache(partial(work.open, job)), schedule.cache, work, keep=False)
        by_split = scores.scores, neighbourhood_scores(job.grid, scores.scores), scores.eligible
        for split, own, means, eligible in zip(work.group.splits, *by_split, strict=True):
            yield work.group, (split, job.grid.cells, own, means, eligible)
