"""The dates that each input covers. One that has lost some since the previous run may be half written."""

from collections.abc import Iterator
from datetime import UTC, date, datetime

import numpy as np

from wfo_dist.arrays import ONE_DAY, Days
from wfo_dist.data.calendar import schedule
from wfo_dist.data.series import OutsideSeries, read_series
from wfo_dist.data.sources import find_sources
from wfo_dist.job import Job
from wfo_dist.nightly.history import Run

Span = dict[str, str]  # Its `first` and `last` date
Spans = dict[str, dict[str, Span]]  # By input, then by symbol
BARS, EVERY_SYMBOL = "bars", ""
_START_SLACK = np.timedelta64(10, "D")


def side_spans(job: Job) -> Spans:
    """The dates that the outside series, the universe and the events cover."""
    spans: Spans = {}
    for name, symbol, days in _side_dates(job):
        if len(days):
            spans.setdefault(name, {})[symbol] = {"first": str(days.min()), "last": str(days.max())}
    return spans


def lost_spans(job: Job, previous: Run | None, run: Run) -> Spans:
    """The spans that inputs had and no longer cover. A plain run records none, and so accepts the loss."""
    if previous is None or previous["settings"]["data"] != run["settings"]["data"]:
        return {}
    had, has, owed = _spans_of(previous, "through"), _spans_of(run, "last"), owed_by(previous)
    if previous["settings"]["validation"] != run["settings"]["validation"]:  # It may name other events.
        had, owed = ({name: each[name] for name in each if name != "events"} for each in (had, owed))
    lost: Spans = {}
    unlisted = (had[BARS] | owed.get(BARS, {})).keys() - has[BARS].keys() if job.study.data.symbols else ()
    for name in had | owed:
        for symbol, span in (had.get(name, {}) | owed.get(name, {})).items():
            if symbol not in unlisted and _falls_short(has.get(name, {}).get(symbol), span):
                lost.setdefault(name, {})[symbol] = span
    return lost


def owed_by(run: Run) -> Spans:
    """The spans that a run found lost. Runs of release 0.2.0 keep them under `withheld`."""
    shortened = {
        symbol: {"first": why["first"], "last": why["last"]}
        for symbol, why in run.get("withheld", {}).items()
        if "last" in why
    }
    return run.get("lost", {BARS: shortened} if shortened else {})


def latest_sessions(job: Job, as_of: date | None) -> tuple[np.datetime64, np.datetime64]:
    """The latest session that can have closed, and the latest that can have begun."""
    # No market closes a session before its date has begun in UTC.
    now, calendar = datetime.now(UTC), job.study.data.calendar
    today = np.datetime64(as_of or now.date())
    tomorrow, after_a_weekend = today + ONE_DAY, today + 3 * ONE_DAY
    if calendar and not as_of:
        day = int(today.astype(np.int64))
        hours = schedule(calendar, day, day)
        next_to_close = hours.sessions[hours.closes > now.timestamp() * 1e6][0].astype("M8[D]")
        return next_to_close - ONE_DAY, after_a_weekend
    # Weekly and monthly bars may be dated by a last day on which the market is shut.
    if job.sessions_per_year < 100:
        return after_a_weekend, after_a_weekend
    return today, np.busday_offset(tomorrow, 0, "forward") if job.study.data.session_start else tomorrow


def outside_series(job: Job) -> list[tuple[str, OutsideSeries]]:
    """Each outside series with the symbol that it is for. They are read once for a job."""
    data = job.study.data
    if outside_series not in job.kept:
        job.kept[outside_series] = [
            (symbol or EVERY_SYMBOL, own)
            for name, settings in data.series.items()
            for symbol, own in read_series(name, settings, find_sources(settings.path), data.timezone).items()
        ]
    return job.kept[outside_series]


def _side_dates(job: Job) -> Iterator[tuple[str, str, Days]]:
    for symbol, own in outside_series(job):
        yield f"series.{own.name}", symbol, own.dates
    for symbol, member in job.members.items():
        if member.entry.membership:
            yield "universe", symbol, np.array([start for start, _ in member.entry.membership])
    for symbol, days in job.splitter.events.items():
        yield "events", symbol, days[days <= job.calendar[-1]][-1:]  # The first go as the data starts later.


def _spans_of(run: Run, end: str) -> Spans:
    bars = {s: {"first": own["first"], "last": own[end]} for s, own in run["instruments"].items()}
    return {BARS: bars} | run.get("spans", {})


def _falls_short(has: Span | None, had: Span) -> bool:
    """Whether an input has lost dates at either end. A start that moves on with the end is no loss."""
    if has is None:
        return True
    start, end = (np.datetime64(has[edge]) - np.datetime64(had[edge]) for edge in ("first", "last"))
    return bool(has["last"] < had["last"] or start > end + _START_SLACK)
