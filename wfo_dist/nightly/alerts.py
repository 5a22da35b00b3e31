"""What calls for a person. An alert has a `kind`, a `message` and the `symbols` that it concerns."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np

from wfo_dist.arrays import ONE_DAY
from wfo_dist.data.calendar import schedule
from wfo_dist.data.reading.names import PRICES
from wfo_dist.errors import some
from wfo_dist.evidence.monitoring import watch_drawdown, watch_returns
from wfo_dist.job import Job
from wfo_dist.nightly.history import Run
from wfo_dist.nightly.recording import series_of
from wfo_dist.nightly.spans import EVERY_SYMBOL, outside_series
from wfo_dist.nightly.withholding import REASONS
from wfo_dist.results.result import Result
from wfo_dist.version import mends_since

Alert = dict[str, Any]
_VERDICTS = ("fail", "inconclusive", "pass")
_NEAR_ZERO = 0.25  # Standard errors
_MONTH = np.timedelta64(31, "D")


def _only_slipped(run: Run, previous: Run, job: Job) -> bool:
    """A Sharpe ratio near zero crosses it on many nights, which is no news until a fold ends."""
    sharpe, years = run["oos"]["sharpe"], run["oos"]["sessions"] / job.sessions_per_year
    is_near_zero = sharpe is not None and sharpe * years**0.5 > -_NEAR_ZERO
    return previous["verdict"] != "pass" and is_near_zero and run["test_starts"] == previous["test_starts"]


def of_changes(changes: Mapping[str, Any], job: Job, run: Run, previous: Run) -> Iterator[Alert]:
    verdict = changes["verdict"]
    has_fallen = verdict and _VERDICTS.index(verdict["to"]) < _VERDICTS.index(verdict["from"])
    if has_fallen and not _only_slipped(run, previous, job):
        fall = f"The verdict has gone from {verdict['from']} to {verdict['to']}"
        if not changes["mended"]:
            yield _alert("verdict", f"{fall}.")
        elif verdict["from"] == "pass":  # Money may rest on it, whatever the cause.
            yield _alert("verdict", f"{fall}, on the first run since wfo_dist's arithmetic was mended.")
    if (folds := changes["folds"]) and not folds["mended"]:
        validation = job.study.validation
        pinned = validation.first_test and isinstance(validation.test, str)
        remedy = "Correct the data" if pinned else _pinning(validation.first_test or folds["first_test"])
        yield _alert(
            "folds",
            f"The folds have moved: a test that started on {folds['from']} now starts on {folds['to']}, "
            f"because {' and '.join(folds['causes']) or 'past sessions were added or removed'}. {remedy}.",
        )
    # Vendors revise volumes all the time, which matters only if the result depends on them.
    mattered = changes["figures"] and not changes["mended"]
    corrected = {
        symbol: how
        for symbol, how in changes["restated"].items()
        if how["kind"] == "corrected" and (mattered or {"time", *PRICES} & set(how["columns"]))
    }
    if corrected:
        listed = some([f"{symbol} from {how['since']}" for symbol, how in corrected.items()])
        yield _alert("restated", f"History was restated beyond a rescaling: {listed}.", list(corrected))
    if unknown := [symbol for symbol, how in changes["restated"].items() if how["kind"] == "unknown"]:
        why = "The earlier bars are no longer in the store, so this may be only a rescaling"
        yield _alert("restated", f"History was restated: {some(unknown)}. {why}.", unknown)
    if (removed := changes["removed"]) and not job.study.data.symbols:
        what = "They have no target, and their past has left the result. Restore their files"
        yield _alert("restated", f"No longer in the data: {some(removed)}. {what}.", removed)


def of_withheld(withheld: Mapping[str, Mapping[str, str]]) -> Iterator[Alert]:
    for reason, words in REASONS.items():
        if symbols := [symbol for symbol, why in withheld.items() if why["reason"] == reason]:
            yield _alert("incomplete", f"No target for {some(symbols)}: {words}.", symbols)


def of_staleness(job: Job, previous: Run | None, today: date) -> Iterator[Alert]:
    missed, allowed = _sessions_missed(job, np.datetime64(today)), job.study.alerts.stale_sessions
    if missed > allowed:
        cause, held = "Check the download", job.study.validation.holdout_from
        if job.study.data.end and job.panel.coming > np.datetime64(job.study.data.end):
            cause = "data.end hides any later bars"
        elif held and job.calendar[-1] < np.datetime64(held) <= job.panel.coming:
            cause = "The holdout hides any later bars until `wfo holdout` has looked at them"
        yield _alert(
            "stale", f"The data ends on {job.calendar[-1]}, {missed:,} sessions before {today}. {cause}."
        )
        return
    yield from _of_stale_series(job)
    was_live = {symbol for symbol, own in previous["instruments"].items() if own["live"]} if previous else ()
    behind = [
        symbol
        for symbol, member in job.members.items()
        if len(job.calendar) - 1 - member.own[-1] + missed > allowed
        and (member.live[-1] or symbol in was_live)
        and (member.listed is None or member.listed[-1])
    ]
    if behind:
        listed = some([f"{symbol} since {job.members[symbol].entry.sessions[-1]}" for symbol in behind])
        yield _alert(
            "stale", f"No new bars: {listed}. Check the download, unless trading has stopped.", behind
        )


def of_performance(
    job: Job, result: Result, previous: Run | None, through: str
) -> tuple[list[Alert], dict[str, Any]]:
    """The alarms that `previous` did not raise, and where each test stands."""
    (sessions, returns), year, limits = series_of(result), job.sessions_per_year, job.study.alerts
    returns = returns[sessions <= np.datetime64(through)]
    if not len(returns):
        return [], {}
    watches = {
        "returns": watch_returns(returns - job.rates_on(sessions[: len(returns)]), year, limits.shortfall),
        "drawdown": watch_drawdown(returns, year, limits.drawdown),
    }
    alerts, standing = [], {}
    for kind, watch in watches.items():
        alarms = sessions[watch.alarms]
        standing[kind] = {"level": watch.level[-1], "last_alarm": alarms[-1] if len(alarms) else None}
        for alarm in watch.alarms[alarms > _told_through(previous, kind, through)][-1:]:
            equity = np.cumprod(np.append(1.0, 1 + returns[alarm + 1 - watch.window : alarm + 1]))
            found = {
                "returns": f"The {watch.window} sessions to {sessions[alarm]} returned {equity[-1] - 1:.1%}",
                "drawdown": f"On {sessions[alarm]} equity was {1 - equity[-1] / equity.max():.1%} below its "
                "peak of the last quarter",
            }
            alerts.append(_alert(kind, f"{found[kind]}, which the earlier record makes implausible."))
    return alerts, standing


def _of_stale_series(job: Job) -> Iterator[Alert]:
    """Outside series whose next row is overdue. Targets would rest on an old value, and then on none."""
    live = [member.entry for member in job.members.values() if member.live[-1]]
    in_use = {EVERY_SYMBOL, *(symbol for entry in live for symbol in (entry.symbol, *entry.legs))}
    overdue: dict[str, list[str]] = {}
    for symbol, series in outside_series(job):
        due = series.next_due if symbol in in_use else None
        if due is not None and np.count_nonzero(job.calendar > due) > job.study.alerts.stale_sessions:
            overdue.setdefault(f"series.{series.name} has no row since {series.dates[-1]}", []).append(symbol)
    for what, symbols in overdue.items():
        named = [symbol for symbol in symbols if symbol != EVERY_SYMBOL]
        whose = f" for {some(named)}" if named else ""
        yield _alert(
            "stale", f"{what}{whose}. Check its download, or lengthen its lag if it comes later.", named
        )


def _told_through(previous: Run | None, kind: str, through: str) -> np.datetime64:
    """The last session whose alarms count as already reported.

    A late file can put an alarm on a past session, so the last month is looked at again, unless it had an alarm.
    """
    if previous is None:
        return np.datetime64(through) - _MONTH
    seen, standing = np.datetime64(previous["through"]), previous.get("monitor", {}).get(kind)
    if mends_since(previous, None, 0):  # An alarm that an upgrade moves into that month is not news.
        return seen
    if standing is None or (
        standing["last_alarm"] and np.datetime64(standing["last_alarm"]) > seen - 2 * _MONTH
    ):
        return seen
    return seen - _MONTH


def _sessions_missed(job: Job, today: np.datetime64) -> int:
    """How many sessions were expected after the data's last, up to and including today."""
    if today < job.panel.coming:
        return 0
    year, calendar = job.sessions_per_year, job.study.data.calendar
    first, last = int(job.panel.coming.astype(np.int64)), int(today.astype(np.int64))
    if not 200 < year < 300:
        return int((last - first) * year / 365) + 1
    if calendar and last - first < 31:
        sessions = schedule(calendar, first, last).sessions
        return int(np.count_nonzero((sessions >= first) & (sessions <= last)))
    return int(np.busday_count(job.panel.coming, today + ONE_DAY))


def _pinning(first_test: object) -> str:
    return f'To pin them, set validation.first_test = {first_test} and calendar lengths, as in test = "6m"'


def _alert(kind: str, message: str, symbols: Sequence[str] = ()) -> Alert:
    return {"kind": kind, "message": message, "symbols": list(symbols)}
