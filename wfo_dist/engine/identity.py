"""What makes two trials, two specifications or two pieces of work the same."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from wfo_dist.arrays import Hashes
from wfo_dist.engine.job import Job
from wfo_dist.engine.rig import delisting_return
from wfo_dist.engine.subjects import Subject
from wfo_dist.hashing import digest
from wfo_dist.ledger import Ledger, Specification, find_edition
from wfo_dist.study.axes import Interval
from wfo_dist.study.cells import Cells
from wfo_dist.version import ARITHMETIC_VERSION


def family(job: Job) -> dict[str, Any]:
    """All of a trial but its cell and its instrument."""
    execution = job.study.execution.identity()
    execution.pop("combine", None)
    return {
        "strategy": job.strategy.name,
        "code": job.strategy.code,
        "execution": execution,
        "bar_size": job.bar_size,
        "series": job.study.data.trial_identity(),
    }


def record_trials(job: Job, ledger: Ledger, labels: Sequence[str], cells: Hashes) -> None:
    """An instrument of several legs is those legs, whatever the study calls it."""
    legs = job.study.data.legs
    instruments = [f"legs:{digest(legs[label])}" if label in legs else label for label in labels]
    ledger.record_trials(family(job), instruments, cells)


def cell_identities(job: Job, cells: Cells) -> Hashes:
    """A stop is the same trial whether [execution] gives it or an axis does."""
    own = job.strategy.parameters
    rules = {
        f"execution.{name}" if name in own else name: value
        for name, value in job.study.execution.rules().items()
    }
    return cells.identities({**rules, **job.strategy.defaults})


def settings(job: Job) -> dict[str, Any]:
    """Every setting that can change the series, defaults filled in, for people to read."""
    study = job.study
    return {
        "data": study.data.specification(),
        "params": {
            name: asdict(axis) if isinstance(axis, Interval) else list(axis)
            for name, axis in job.axes.items()
        },
        "search": study.search.model_dump(mode="json"),
        **({"model": study.model.model_dump(mode="json")} if study.model else {}),
        "execution": study.execution.model_dump(mode="json", exclude=set(job.rule_axes)),
        "validation": study.validation.specification(),
        "selection": study.selection.model_dump(mode="json"),
    }


def specification(job: Job, search: Any, cells: Hashes | None, first_session: int) -> Specification:
    """`search` identifies the cells and the way among them: for a grid, `grid_identity`."""
    study, validation = job.study, job.study.validation
    # A dated universe's members come and go without making another study.
    symbols = (
        study.data.symbols and sorted(study.data.symbols) if study.data.universe else sorted(job.members)
    )
    identity = digest(
        job.strategy.code,
        symbols,
        search,
        study.data.specification(),
        study.execution.identity(),
        validation.specification() | ({"layout": job.layout.specified_by} if job.layout else {}),
        study.selection.model_dump(mode="json", exclude_defaults=True) | {"objective": job.objective_code},
    )
    shown, edition = settings(job), None
    if job.layout and job.layout.events:
        edition = find_edition(job.store, identity, job.layout.events, *job.calendar[[0, -1]].tolist())
        identity = digest(identity, edition.number)
        shown["validation"]["events_edition"] = edition.number
    return Specification(
        identity=identity,
        name=study.name,
        strategy=job.strategy.name,
        code=job.strategy.code,
        family=family(job),
        settings=shown,
        symbols=job.shown_symbols,
        cells=cells,
        first_session=job.calendar[first_session].item(),
        last_session=job.calendar[-1].item(),
        reason=validation.reason,
        holdout_from=validation.holdout_from,
        edition=edition,
    )


def grid_identity(job: Job, cells: Hashes) -> str:
    """The cells in order and who neighbours whom, however the study spelt them."""
    return digest(cells, job.grid.places, job.grid.numeric_axes)


def scoring_key(job: Job) -> str:
    """All that a score depends on but the cell, the subject and the window."""
    study = job.study
    return digest(
        ARITHMETIC_VERSION,
        job.strategy.code,
        study.execution.identity(),
        asdict(replace(job.scoring, objective=job.objective_code)),
        bool(study.data.adjustment or study.data.roll_column),
    )


def subject_key(job: Job, subject: Subject, end: int) -> str:
    """A subject's bars before session `end`, its place in the calendar and its training windows."""
    members = [job.members[symbol] for symbol in subject.symbols]
    if subject.is_portfolio:
        members = [member for member in members if member.live[:end].any()]
    origin = 0 if subject.is_portfolio else members[0].origin
    bars = [
        (
            member.symbol,
            member.entry.fingerprint(job.calendar[end - 1]),
            delisting_return(job, member, end) is not None
            and (member.entry.delisting_return, str(member.entry.membership)),
            member.live[:end] if subject.is_portfolio else None,
        )
        for member in members
    ]
    return digest(bars, job.calendar[origin:end], np.array(subject.spans) - origin)
