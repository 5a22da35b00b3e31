"""A recorded study that is now refused stays the same specification once the setting that it needs is added.

Otherwise a stricter release, or a split in new bars, would lock users out of their own holdouts. The study
must really be refused without the setting, and only the first value that runs is free: any other is a new try.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from wfo_dist.engine.prepare import NoWarmup
from wfo_dist.engine.walk_forward import WalkForward
from wfo_dist.errors import InputError
from wfo_dist.job import Job, identity
from wfo_dist.ledger import aliases, records
from wfo_dist.study.study import Study

_OF_DATA = ("timezone", "file_timezone", "stamped", "week_ends", "prices", "corporate_actions", "bad_prices")
_OF_SERIES = ("stamped", "hold", "timezone")
_UNSET = (None, False, "fri")  # As the ledger records those of [data]


def with_remedies(job: Job, written: Study, attempt: Callable[[Study], object]) -> Job:
    """The job, told which of its settings do not count. `attempt` prepares another study on the same bars."""
    recorded = {
        definition["identity"]: definition["settings"]
        for definition in records.read_all(job.store, records.DEFINITIONS)
        if definition["code"] == job.strategy_code
    }
    if not recorded:
        return job
    now = _values(identity.recorded_settings(job))
    given = {name: value for name, value in now.items() if value not in _UNSET and name not in job.defaults}
    candidates = {
        tuple(
            name
            for name, value in given.items()
            if before.get(name) != value and (name in aliases.JUDGED or before.get(name) in _UNSET)
        )
        for before in map(_values, recorded.values())
    }
    if not any(candidates) or _identity(job) in recorded:
        return job
    for names in sorted(filter(None, candidates)):
        remedies = {name: given[name] for name in names}
        remedied = replace(job, remedies=remedies)
        if (earlier := _identity(remedied)) not in recorded:
            continue
        is_taken = aliases.has_remedies(job.store, earlier, remedies)
        if is_taken or (is_taken is None and all(_is_needed(written, name, attempt) for name in names)):
            return remedied
    return job


def _values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that refusals ask for, by name, from those that the ledger records."""
    data = settings["data"]
    values = {f"data.{name}": data.get(name) for name in (*_OF_DATA, "sessions_per_year")}
    for series, (_column, _lag, *later) in data["series"].items():
        values |= {f"data.series.{series}.{name}": own.get(name) for own in later for name in _OF_SERIES}
    return values | {"validation.warmup": settings["validation"].get("warmup")}


def _identity(job: Job) -> str:
    return WalkForward(job).specification().identity


def _is_needed(written: Study, name: str, attempt: Callable[[Study], object]) -> bool:
    try:
        attempt(written.without([name]))
    except InputError as refusal:
        # A rule without library indicators always needed its warm-up, so the user has only changed it.
        return not isinstance(refusal, NoWarmup)
    return False
