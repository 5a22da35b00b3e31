"""The purged splits of a study, with the embargo that its positions or features call for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Floats
from wfo_dist.engine.job import Job, Member
from wfo_dist.engine.rig import Rig
from wfo_dist.errors import StudyError
from wfo_dist.models import LoadedModel
from wfo_dist.models.inputs import Inputs
from wfo_dist.study.cells import Cells, Parameters
from wfo_dist.validation.cpcv import Span, Split, clipped, equal_groups, paths, purged_splits
from wfo_dist.validation.embargo import Memory, measure_memory
from wfo_dist.validation.folds import Fold
from wfo_dist.validation.layout import Layout
from wfo_dist.validation.presence import warm_from

MAX_PATH_RETURNS = 250_000_000  # Paths times instruments times sessions: all are in memory at once.
_FEWEST_IN_A_GROUP = 5
_MEASURED_CELLS, _MEASURED_INSTRUMENTS = 12, 4


@dataclass(frozen=True)
class BlockFold(Fold):
    """It trains on `spans`. Its four edges only enclose those, and the `tests` of the groups in `tested`."""

    spans: tuple[Span, ...]
    tested: tuple[int, ...]
    tests: tuple[Span, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockLayout(Layout):
    """A fold for each split, then one that trains on every group for the sessions that follow them."""

    groups: list[Span]
    splits: list[Split]
    paths: list[tuple[int, ...]]
    embargo: int
    memory: Memory
    remembered: Any  # What has the longest memory


def lay_out_blocks(job: Job) -> BlockLayout:
    settings = job.study.validation
    start, end, purge = settings.warmup or 0, job.before_holdout, settings.purge or 0
    if end - start < _FEWEST_IN_A_GROUP * settings.group_count:
        raise StudyError(
            f"The history is too short for {settings.group_count} groups of {_FEWEST_IN_A_GROUP} sessions: it has "
            f"{end:,}, and validation.warmup takes {start:,}. Lower validation.groups, or give more data."
        )
    groups = equal_groups(start, end, settings.group_count)
    length = groups[0][1] - start
    remembered, memory = max(
        ((what, measure_memory(samples, length)) for what, samples in _series(job, end)),
        key=lambda found: found[1].sessions,
    )
    embargo = memory.sessions if settings.embargo is None else settings.embargo
    splits = purged_splits(groups, settings.tested_count, purge, embargo)
    if not all(split.training for split in splits) or purge >= end - start:
        raise StudyError(
            f"validation.purge = {purge} with an embargo of {embargo} leaves a split nothing to train on, as groups "
            f"have {length:,} sessions. Test fewer groups, set a shorter validation.embargo, or give more data."
        )
    routes = paths(splits)
    if len(routes) * len(job.members) * len(job.calendar) > MAX_PATH_RETURNS:
        raise StudyError(
            f"{len(routes):,} paths of {len(job.members):,} instruments make over {MAX_PATH_RETURNS:,} returns. "
            "Lower validation.groups or validation.test_groups."
        )

    final = Split(len(splits), (), ((end, len(job.calendar)),), ((start, end - purge),))
    folds: list[Fold] = [_fold(split, split.training) for split in (*splits, final)]
    notes = [
        "Most splits train on later dates than they test, so this is no record of what could have been traded."
    ]
    if embargo < memory.sessions or not memory.died_away:
        notes.append(
            f"Autocorrelation outlasts the embargo of {embargo:,} sessions, so some leakage may remain."
        )
    is_portfolio = job.study.selection.scope == "portfolio"
    return BlockLayout(
        folds=folds,
        own_folds={
            symbol: folds if is_portfolio else _own_folds(member, [*splits, final], start, length)
            for symbol, member in job.members.items()
        },
        held_out={split.number: f"groups {', '.join(map(str, split.tested))}" for split in splits},
        scored_on=(groups, settings.tested_count, purge, embargo),
        notes=tuple(notes),
        groups=groups,
        splits=splits,
        paths=routes,
        embargo=embargo,
        memory=memory,
        remembered=remembered,
    )


def _fold(split: Split, spans: tuple[Span, ...]) -> BlockFold:
    edges = spans[0][0], spans[-1][1], split.tests[0][0], split.tests[-1][1]
    return BlockFold(split.number, *edges, spans, split.tested, split.tests)


def _own_folds(member: Member, splits: list[Split], warmup: int, group_length: int) -> list[Fold]:
    """The splits that test an instrument while it is live, and leave it half a group to train on."""
    if len(member.own) <= warmup:
        return []
    life = warm_from(member.own, warmup), int(member.own[-1]) + 1
    folds: list[Fold] = []
    for split in splits:
        spans = clipped(split.training, life)
        tested = any(member.live[start : max(end, start + 1)].any() for start, end in split.tests)
        if tested and 2 * sum(end - start for start, end in spans) >= group_length:
            folds.append(_fold(split, spans))
    return folds if folds and not folds[0].is_pending else []


def _series(job: Job, end: int) -> Iterator[tuple[Any, list[Floats]]]:
    """For cells from all over the grid, the target or each feature at session closes on the longest histories."""
    # Seeded rather than evenly spaced, which could step over a whole axis.
    drawn = np.random.default_rng(0).integers(len(job.grid), size=_MEASURED_CELLS - 2)
    cells = job.grid.cells.take(np.unique([0, len(job.grid) - 1, *drawn]))
    samples: dict[tuple[Any, ...], list[Floats]] = defaultdict(list)
    longest = sorted(job.members.values(), key=lambda member: -member.live[:end].sum())
    for member in longest[:_MEASURED_INSTRUMENTS]:
        if member.live[:end].any():
            rig = Rig(job, member, end)
            closes = np.flatnonzero(np.append(np.diff(rig.seen.session).astype(bool), True))
            for what, rows in _rows(job, rig, cells):
                samples[tuple(what.items())].extend(
                    rows[:, closes[job.study.validation.warmup :]].astype(float)
                )
    return ((dict(what), own) for what, own in samples.items())


def _rows(job: Job, rig: Rig, cells: Cells) -> Iterator[tuple[Parameters, Array]]:
    if not isinstance(model := job.strategy, LoadedModel):
        yield from zip(cells, (legs for tile in rig.tiles(cells, (0, rig.end)) for legs in tile), strict=True)
        return
    inputs = Inputs(model, rig.seen)
    for own in dict.fromkeys(
        tuple(model.feature_arguments(cell).items()) for cell in job.strategy_cells(cells)
    ):
        for number, feature in enumerate(inputs.features(dict(own)).T):
            yield dict(own, feature=number), feature[None]
