"""A plan as users see it: the folds, and what the work will take."""

from contextlib import suppress
from typing import Any

from wfo_dist.data.sources import find_sources
from wfo_dist.documents import plain
from wfo_dist.engine.walk_forward import Work
from wfo_dist.errors import WfoError
from wfo_dist.execution.placement import Demand, Options
from wfo_dist.execution.runner import Meter
from wfo_dist.execution.stages import ExpectedWorkers
from wfo_dist.jit.disk_cache import compiling
from wfo_dist.job import Job
from wfo_dist.store.locations import is_s3
from wfo_dist.strategies.loading import BUILT_INS
from wfo_dist.study.axes import combinations_of
from wfo_dist.study.selection import is_own_objective
from wfo_dist.study.study import Study

_KERNEL_LOAD_SECONDS = 0.1
_SMALL_BYTES_BY_CELLS = 1e9  # A few tenths of a second
_ENGINE_BYTES = 300 * 2**20


def is_small(study: Study) -> bool:
    """From its settings and the size of its files alone. Nothing bounds the time of users' own code."""
    path = study.data.path
    is_own = study.strategy.use not in BUILT_INS or is_own_objective(study.selection.objective)
    if is_own or study.search.is_sampled or study.variations or not path or is_s3(path):
        return False
    cells = combinations_of(study.params.values())
    with suppress(WfoError, OSError):  # The run reports it.
        return sum(source.size for source in find_sources(path)) * max(cells, 100) < _SMALL_BYTES_BY_CELLS
    return False


def demand(job: Job, work: Work, workers: int, meter: Meter, to_run: bool) -> Demand:
    """A later run starts and reads the data as a plan has done, but finds compiled what the plan compiled."""
    spent = meter.cpu_seconds
    if not to_run:
        spent = max(spent - compiling.seconds, 0) + _KERNEL_LOAD_SECONDS
    tasks = _task_seconds(work, workers)
    return Demand(
        work.seconds,
        # A stage lasts at least as long as its longest task, however many workers there are.
        serial_seconds=sum(max(own, default=0) for own in tasks),
        tasks=sum(map(len, tasks)),
        peak_bytes=int(_ENGINE_BYTES + work.estimate.peak_bytes),
        driver_seconds=spent + _finishing_seconds(job, work),
    )


def _task_seconds(work: Work, workers: int) -> list[list[float]]:
    return [[seconds for _, seconds in stage.batches(ExpectedWorkers(workers))] for stage in work.stages]


def forecast(job: Job, work: Work, options: Options, meter: Meter) -> dict[str, Any]:
    ray, workers, estimate = options.chosen.ray, options.chosen.workers, work.estimate
    cpu, wall = options.chosen.cpu_seconds, options.chosen.wall_seconds
    held_out = job.splitter.held_out
    document = {
        "name": job.study.name,
        "instruments": len(job.members),
        "sessions": len(job.calendar),
        "sessions_per_year": job.sessions_per_year,
        "warmup": job.study.validation.warmup,
        "cells": estimate.cells,
        "trials": {"study": estimate.trials},
        "folds": [
            {
                "fold": fold.number,
                "train_start": job.calendar[fold.training[0]],
                "train_end": job.calendar[fold.training[1] - 1],
                "test_start": job.calendar[fold.testing[0]],
                "test_end": job.calendar[fold.testing[1] - 1],
            }
            | ({"held_out": held_out[fold.number]} if fold.number in held_out else {})
            for fold in job.splitter.tested
        ],
        "work": {
            "units": estimate.units,
            "to_compute": estimate.units - estimate.units_stored,
            "reused": estimate.units_stored,
        },
        "tasks": sum(map(len, _task_seconds(work, workers))),
        "ray": ray,
        "workers": workers,
        "cpu_seconds": cpu,
        "cpu_hours": cpu / 3600,
        "wall_seconds": wall,
        "peak_bytes": _ENGINE_BYTES + estimate.peak_bytes,
        "storage": {"requests": estimate.requests, "bytes_written": estimate.bytes_written},
        "money": meter.budget.money(cpu),
        "notes": [*job.notes, *estimate.notes, *options.notes],
        **options.document(meter),
    }
    return plain(document)


def _finishing_seconds(job: Job, work: Work) -> float:
    """The evidence, the tables and the report."""
    return (
        0.25
        + work.estimate.comparing_seconds
        + 3e-7 * len(job.members) * len(job.calendar)
        + 2e-7 * min(work.estimate.cells, 10**6) * len(job.splitter.splits)
    )
