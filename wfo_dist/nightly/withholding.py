"""The instruments whose inputs may be incomplete, and which therefore get no target."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any

from wfo_dist.data.sources import find_sources
from wfo_dist.job import Job
from wfo_dist.nightly.history import Run
from wfo_dist.nightly.spans import BARS, EVERY_SYMBOL, latest_sessions
from wfo_dist.results.result import Result
from wfo_dist.results.tables import TRADING_FIELDS

REASONS = {
    "unfinished": "the last session is not over. Run after the close",
    "future": "the last bar is dated in the future. Correct the file, or the clock",
    "cut": "a file's last line is cut short. Let the download finish, or repeat it",
    "open": "a file's last line has no line end, so it may have lost digits. Let the download finish. "
    "If your files always end that way and are renamed into place, set alerts.trust_last_line = true",
    "shortened": "the history has lost sessions that it had, as if its file were half written. "
    "Download it again, or accept it with `wfo run`",
    "side": "an outside series, the universe or the events have lost dates that they had, as if half written. "
    "Restore the file, or accept it with `wfo run`",
    "portfolio": "they depend on an instrument whose data is incomplete or gone. "
    "Restore it, or accept a loss with `wfo run`",
    "calendar": "another symbol's faulty dates decide where their folds fall. "
    "Correct its file, or accept a loss with `wfo run`",
}
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat")


def withheld(job: Job, run: Run, as_of: date | None) -> dict[str, dict[str, str]]:
    """By symbol, its `reason`: a key of REASONS."""
    trusting, (closed, plausible) = job.study.alerts.trust_last_line, latest_sessions(job, as_of)
    series_open = not trusting and _series_ends_open(job)
    sides = {symbol for name, lost in run["lost"].items() if name != BARS for symbol in lost}
    found = {}
    for symbol, member in job.members.items():
        entry, last = member.entry, member.entry.sessions[-1]
        if entry.last_line == "cut":
            found[symbol] = "cut"
        elif series_open or (entry.last_line == "open" and not trusting):
            found[symbol] = "open"
        elif last > plausible:
            found[symbol] = "future"
        elif last > closed or (entry.unfinished and member.live[-1]):
            found[symbol] = "unfinished"
        elif symbol in run["lost"].get(BARS, ()):
            found[symbol] = "shortened"
        elif sides.intersection((EVERY_SYMBOL, symbol, *entry.legs)):
            found[symbol] = "side"
    # A session that stopped early some days ago was a halt, and no bar of it is still to come.
    halted = {symbol for symbol, member in job.members.items() if member.own[-1] < len(job.calendar) - 1}
    reasons = {reason for symbol, reason in found.items() if reason != "unfinished" or symbol not in halted}
    if shared := _shared_reason(job, run, reasons):
        found = dict.fromkeys(job.members, shared) | found
    return {symbol: {"reason": reason} for symbol, reason in found.items()}


def without(result: Result, withheld: Mapping[str, Mapping[str, str]]) -> Result:
    """The result with nothing to trade in those instruments."""
    coming: dict[str, Any] = dict(result.next)
    for symbol, why in withheld.items():
        coming[symbol] = coming[symbol] | dict.fromkeys(TRADING_FIELDS) | {"withheld": why["reason"]}
    return replace(result, next=coming)


def _shared_reason(job: Job, run: Run, reasons: set[str]) -> str | None:
    """Why the targets of sound files cannot be trusted either."""
    validation, lost = job.study.validation, run["lost"].get(BARS, {})
    starts_later = any(span["first"] < run["first_session"] for span in lost.values())
    if "future" in reasons or (starts_later and not validation.first_test):
        return "calendar"
    splitter = job.splitter
    trained_on_today = not splitter.trains_on_past or splitter.splits[-1].training[1] == len(job.calendar)
    if job.study.selection.scope == "portfolio" and (
        lost or "side" in reasons or (reasons and trained_on_today)
    ):
        return "portfolio"
    return "portfolio" if job.sizes_together and (lost or reasons) else None


def _series_ends_open(job: Job) -> bool:
    sources = (source for series in job.study.data.series.values() for source in find_sources(series.path))
    return any(
        not source.read()[-4:].rstrip(b"\0").endswith((b"\n", b"\r"))
        for source in sources
        if source.name.lower().endswith(_TEXT)
    )
