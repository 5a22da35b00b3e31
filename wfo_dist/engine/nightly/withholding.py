"""The instruments whose bars may be incomplete, and which therefore get no target."""

from datetime import UTC, date, datetime

import numpy as np

from wfo_dist.data.calendar import schedule
from wfo_dist.data.sources import find_sources
from wfo_dist.engine.job import Job
from wfo_dist.engine.nightly.history import Run

REASONS = {
    "unfinished": "the last session is not over. Run after the close",
    "future": "the last bar is dated in the future. Correct the file, or the clock",
    "cut": "a file's last line is cut short. Let the download finish, or repeat it",
    "open": "a file's last line has no line end, so it may have lost digits. Let the download finish. "
    "If your files always end that way and are renamed into place, set alerts.trust_last_line = true",
    "shortened": "the history has lost sessions that it had, as if its file were half written. "
    "Download it again, or accept it with `wfo run`",
    "portfolio": "they share their choice with an instrument that has lost sessions",
}
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat")
_START_SLACK = np.timedelta64(10, "D")


def withheld(job: Job, previous: Run | None, run: Run, as_of: date | None) -> dict[str, dict[str, str]]:
    """By symbol, a key of REASONS, with the `first` and `last` session that a shortened one must regain."""
    trusting, (closed, plausible) = job.study.alerts.trust_last_line, latest_sessions(job, as_of)
    series_open = not trusting and _series_ends_open(job)
    same_data = previous and previous["settings"]["data"] == run["settings"]["data"]
    found = {}
    for symbol, member in job.members.items():
        entry, last = member.entry, member.entry.sessions[-1]
        if previous and same_data and (lost := _shortened(previous, run, symbol)):
            found[symbol] = {"reason": "shortened", **lost}
        elif entry.last_line == "cut":
            found[symbol] = {"reason": "cut"}
        elif series_open or (entry.last_line == "open" and not trusting):
            found[symbol] = {"reason": "open"}
        elif last > plausible:
            found[symbol] = {"reason": "future"}
        elif last > closed or (entry.unfinished and member.live[-1]):
            found[symbol] = {"reason": "unfinished"}
    if job.study.selection.scope == "portfolio" and any(f["reason"] == "shortened" for f in found.values()):
        return {symbol: found.get(symbol, {"reason": "portfolio"}) for symbol in job.members}
    return found


def _shortened(previous: Run, run: Run, symbol: str) -> dict[str, str] | None:
    """Files are written oldest row first or newest first. A start that keeps pace with the end is no loss."""
    earlier = previous.get("withheld", {}).get(symbol, {})
    had = earlier if "last" in earlier else previous["instruments"].get(symbol)
    if had is None:
        return None
    has, last = run["instruments"][symbol], had.get("through", had["last"])
    start = np.datetime64(has["first"]) - np.datetime64(had["first"])
    end = np.datetime64(has["last"]) - np.datetime64(last)
    return {"first": had["first"], "last": last} if has["last"] < last or start > end + _START_SLACK else None


def latest_sessions(job: Job, as_of: date | None) -> tuple[np.datetime64, np.datetime64]:
    """The latest that can have closed, and the latest that can have begun in any time zone."""
    today, calendar = np.datetime64(as_of or date.today()), job.study.data.calendar
    if as_of or not calendar:
        # Weekly and monthly bars may be dated by a last day on which the market is shut.
        return today + 3, today + (3 if job.scoring.sessions_per_year < 100 else 1)
    day = int(today.astype(np.int64))
    hours = schedule(calendar, day, day)
    still_open = hours.sessions[hours.closes > datetime.now(UTC).timestamp() * 1e6]
    return still_open[0].astype("M8[D]") - 1, today + 3


def _series_ends_open(job: Job) -> bool:
    sources = (source for series in job.study.data.series.values() for source in find_sources(series.path))
    return any(
        not source.read()[-4:].rstrip(b"\0").endswith((b"\n", b"\r"))
        for source in sources
        if source.name.lower().endswith(_TEXT)
    )
