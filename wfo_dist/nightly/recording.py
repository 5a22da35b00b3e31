"""A result as an entry of the history, and the bars it saw, for the next run to compare with.

cache/seen/<name>/<number>-<state>   where the latest run's bars are: their chunks' names, and their last rows
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any, TypeVar

import numpy as np

from wfo_dist.arrays import ONE_DAY, Days, Floats
from wfo_dist.arrow import values_of
from wfo_dist.data.catalogue import Catalogue
from wfo_dist.data.dataset import InstrumentEntry
from wfo_dist.data.records import BarRecord
from wfo_dist.documents import plain
from wfo_dist.engine.pipeline import Request, retry_on_cache_loss, run_and_conclude
from wfo_dist.hashing import digest
from wfo_dist.job import Job
from wfo_dist.job.identity import recorded_settings
from wfo_dist.nightly.history import FORMAT_VERSION, History, Run
from wfo_dist.nightly.spans import latest_sessions, owed_by, side_spans
from wfo_dist.results.figures import performance
from wfo_dist.results.outcome import Outcome
from wfo_dist.results.result import Result
from wfo_dist.schemas import Summary
from wfo_dist.version import ARITHMETIC_VERSION

Concluded = TypeVar("Concluded", bound=Result)
_HASH_DIGITS = 12
_SEEN_VERSION = 2  # Of how bars are stored. A change in how files are read must not lose the last run's.


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def run_study(request: Request, conclude: Callable[[Summary, Outcome], Concluded]) -> Concluded:
    """A plain run, which compares nothing but is what the next revalidation compares with."""

    def run(verify: bool) -> Concluded:
        started, job = now(), request.job(verify)
        result = run_and_conclude(request, job, request.varied_jobs(verify), conclude)
        record_run(job, result, started)
        return result

    return retry_on_cache_loss(run)


def record_run(job: Job, result: Result, started: str) -> None:
    history = History(job.store, job.study.name)

    def entry(previous: Run | None) -> Run | None:
        run = describe_run(job, result, previous, started)
        if previous is None:
            return run
        if previous["state"] == run["state"] and not owed_by(previous):
            return previous
        return None if has_later_data(previous, started) else run | {"alerts": history.untold(previous)}

    append(history, job, entry)


def append(history: History, job: Job, entry: Callable[[Run | None], Run | None]) -> Run | None:
    """Add `entry(latest)` to the history, calling it again if another run is added first.

    `entry` may return the latest run itself, or None, and then nothing is added.
    """
    while True:
        previous = history.latest()
        if (run := entry(previous)) is None:
            return None
        key = _seen_key(history, run)
        if not job.store.exists(key):
            seen = {symbol: _located(member.entry.record) for symbol, member in job.members.items()}
            Catalogue(records=seen).write(job.store, key)
        if run is previous or history.append(run):
            kept = job.store.list(f"cache/seen/{history.folder}/")
            job.store.delete(other for other in kept if other < key.rpartition("-")[0])
            return run


def has_later_data(previous: Run, started: str) -> bool:
    """Whether a run began after this one did, and yet finished first. A clock that was wrong does not count."""
    return bool(started < previous["started"] <= now())


def seen_by(history: History, run: Run) -> dict[str, BarRecord]:
    """The bars that a run saw, by symbol. Empty if the cache has been pruned since."""
    found = Catalogue.read(history.store, _seen_key(history, run))
    return found.records if found else {}


def describe_run(
    job: Job, result: Result, previous: Run | None, started: str, as_of: date | None = None
) -> Run:
    closed = latest_sessions(job, as_of)[0]
    summary, (sessions, returns) = result.summary, series_of(result)
    instruments = {
        symbol: {
            # Under `selection.top` they are a list, so that a change in any of them is told.
            "parameters": result.next[symbol].get("top_cells") or result.next[symbol]["parameters"],
            "target": result.next[symbol]["target"],
            "live": bool(member.live[-1]),
            **_extent(member.entry, closed),
            **({"stops_early": True} if member.entry.stops_early else {}),
        }
        for symbol, member in job.members.items()
    }
    # A session that is still open is published on the night that completes it.
    is_open = any(m.entry.unfinished and m.own[-1] == len(job.calendar) - 1 for m in job.members.values())
    through = _last_whole(job.calendar, is_open, closed)
    whole = sessions <= through
    new = whole & (sessions > np.datetime64(previous["through"] if previous else through - ONE_DAY))
    state = {
        "specification": summary["specification"],
        "settings": {
            table: digest(settings)[:_HASH_DIGITS] for table, settings in recorded_settings(job).items()
        },
        "first_session": job.calendar[0],
        "last_session": job.calendar[-1],
        "through": through,
        "session": job.panel.coming,
        "test_starts": job.calendar[[split.testing[0] for split in job.splitter.tested]]
        if job.splitter.is_sequential
        else [],
        "verdict": summary["verdict"],
        "oos": figures(job, result, through),
    }
    state = plain(state) | {"instruments": instruments, "spans": side_spans(job)}
    return {
        "format_version": FORMAT_VERSION,
        "name": job.study.name,
        "number": History(job.store, job.study.name).next_number(previous),
        "command": "run",
        "started": started,
        "arithmetic": ARITHMETIC_VERSION,
        "state": digest(state, returns),
        **state,
        "returns": dict(zip(map(str, sessions[new]), plain(returns[new]), strict=True)),
        "alerts": [],
    }


def series_of(result: Result) -> tuple[Days, Floats]:
    oos = result.tables["oos"]
    return values_of(oos["session"], np.int32).astype("M8[D]"), values_of(oos["return"], np.float64)


def figures(job: Job, result: Result, through: np.datetime64) -> dict[str, Any] | None:
    sessions, returns = series_of(result)
    if sessions[0] > through:
        return None
    found = performance(job, sessions[sessions <= through], returns[sessions <= through])
    return plain({name: found[name] for name in ("sessions", "sharpe", "total_return", "max_drawdown")})


def bars_hash(entry: InstrumentEntry, through: str) -> str:
    return entry.fingerprint(np.datetime64(through))[:_HASH_DIGITS]


def _extent(entry: InstrumentEntry, closed: np.datetime64) -> dict[str, str]:
    """`through` is its last session that was known to be whole."""
    doubtful = entry.unfinished or entry.last_line == "open"
    through = str(_last_whole(entry.sessions, doubtful, closed))
    first, last = map(str, entry.sessions[[0, -1]])
    return {"first": first, "last": last, "through": through, "hash": bars_hash(entry, through)}


def _last_whole(sessions: Days, last_is_open: bool, closed: np.datetime64) -> np.datetime64:
    count = min(len(sessions) - last_is_open, int(sessions.searchsorted(closed, "right")))
    return sessions[count - 1] if count else sessions[0] - ONE_DAY


def _located(record: BarRecord) -> BarRecord:
    """The record with only what is needed to load its bars."""
    return replace(record, hashes=record.hashes[:0], events=record.events[:0])


def _seen_key(history: History, run: Run) -> str:
    return f"cache/seen/{history.folder}/{run['number']:08d}-{digest(_SEEN_VERSION, run['state'])}"
