"""One study's revalidation: run, compare, record, publish, tell."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Final

from wfo_dist.documents import plain
from wfo_dist.engine.pipeline import Request, retry_on_cache_loss, run_job
from wfo_dist.errors import WfoError
from wfo_dist.hashing import digest
from wfo_dist.job import Job
from wfo_dist.nightly import alerts
from wfo_dist.nightly.changes import changes_since
from wfo_dist.nightly.history import FORMAT_VERSION, History, Run
from wfo_dist.nightly.recording import append, describe_run, has_later_data, now, seen_by
from wfo_dist.nightly.spans import lost_spans
from wfo_dist.nightly.webhook import deliver
from wfo_dist.nightly.withholding import withheld, without
from wfo_dist.results.result import Result
from wfo_dist.store import Store
from wfo_dist.store.locations import check_writable
from wfo_dist.study.alerts import AlertSettings

ALERT_STATUS = 4
_ATTEMPTS = 4
_FROM_RUN = ("number", "as_of", "last_session", "session", "returns", "changes", "monitor", "alerts")
_FROM_SUMMARY: Final = ("verdict", "oos", "trials", "specifications", "work")
Publisher = Callable[[Result, dict[str, Any]], Result]


@dataclass(frozen=True, eq=False)
class Night:
    """What one study's revalidation found."""

    document: dict[str, Any]  # What `--json` prints of the study. A broken one has an `error` here.
    result: Result | None = None  # The night's result, unless the study broke.

    @property
    def exit_status(self) -> int:
        """The status with which `wfo revalidate` would exit."""
        return int(self.document["exit_status"])

    @property
    def alerts(self) -> list[alerts.Alert]:
        """Each alert's `kind`, `message` and `symbols`."""
        return list(self.document["alerts"])


def revalidate_study(
    request: Request, as_of: date | None, out: str | Path | None, publish: Publisher
) -> Night:
    """The history is written first, so that nothing is published which it does not hold."""
    history, settings = History(request.store, request.study.name), request.study.alerts
    try:
        if out is not None:
            check_writable(out)
        for _ in range(_ATTEMPTS):
            result, run, is_repeat = retry_on_cache_loss(
                lambda verify: _recorded(request, history, as_of, verify)
            )
            if run is None:
                continue
            document = _document(run, result, is_repeat)
            result = publish(result, document)
            # Otherwise these files may have replaced a later run's. Going again reads today's data.
            if not history.is_overtaken(run):
                night = told(Night(document, result), settings, history.name, request.store)
                history.mark_told(run)
                return night
        raise WfoError(
            f"Other runs named {history.name!r} keep overtaking this one. Give each study its own name."
        )
    except Exception as error:
        return told(broken(history.name, error), settings, history.name, request.store)


def broken(name: str, error: Exception) -> Night:
    known = isinstance(error, WfoError)
    document = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "exit_status": error.exit_status if isinstance(error, WfoError) else 1,
        "error": str(error) if known else "".join(traceback.format_exception(error)),
        "alerts": [],
    }
    return Night(document)


def _recorded(
    request: Request, history: History, as_of: date | None, verify: bool
) -> tuple[Result, Run | None, bool]:
    """The result without its unsafe targets; its entry, unless it is out of date; and whether that was there."""
    started, job = now(), request.job(verify)
    result = run_job(request, job, request.varied_jobs(verify))

    def entry(previous: Run | None) -> Run | None:
        run = describe_run(job, result, previous, started, as_of)
        run["lost"] = lost_spans(job, previous, run)
        run["withheld"] = withheld(job, run, as_of)
        run["as_of"] = str(as_of or date.today())
        run["limits"] = digest(job.study.alerts.model_dump(exclude={"webhook", "webhook_always"}))
        if previous and all(
            previous.get(key) == run[key] for key in ("state", "withheld", "as_of", "limits")
        ):
            return previous
        if previous and has_later_data(previous, started):
            return None
        return _compared(run, previous, job, result, history)

    if (run := append(history, job, entry)) is None:
        return result, None, False
    return without(result, run["withheld"]), run, run["started"] != started


def _compared(run: Run, previous: Run | None, job: Job, result: Result, history: History) -> Run:
    for symbol in run["withheld"]:
        run["instruments"][symbol]["target"] = None
    changes = previous and changes_since(previous, run, job, result, seen_by(history, previous))
    performance, monitor = alerts.of_performance(job, result, previous, run["through"])
    untold = history.untold(previous) if previous else []
    raised = [
        # Whether data is stale or incomplete is asked afresh each time.
        *(alert for alert in untold if alert["kind"] not in ("stale", "incomplete")),
        *(alerts.of_changes(changes, job, run, previous) if changes and previous else ()),
        *performance,
        *alerts.of_withheld(run["withheld"]),
        *alerts.of_staleness(job, previous, date.fromisoformat(run["as_of"])),
    ]
    return run | {"command": "revalidate", "changes": changes, "monitor": plain(monitor), "alerts": raised}


def _document(run: Run, result: Result, is_repeat: bool) -> dict[str, Any]:
    late = [
        symbol
        for symbol, own in run["instruments"].items()
        if own["live"] and (own["last"] < run["last_session"] or own.get("stops_early"))
    ]
    return {
        "format_version": FORMAT_VERSION,
        "name": run["name"],
        "exit_status": ALERT_STATUS if run["alerts"] else 0,
        "error": None,
        "repeat": is_repeat,
        **{key: run[key] for key in _FROM_RUN},
        **{key: result.summary[key] for key in _FROM_SUMMARY},
        "late": late,
        "targets": {symbol: own["target"] for symbol, own in run["instruments"].items()},
    }


def told(night: Night, settings: AlertSettings, name: str, store: Store | None) -> Night:
    """The night, once the webhook has been sent its news and whatever it missed before."""
    if settings.webhook is None:
        return night
    document = night.document
    said = document["error"] or " ".join(alert["message"] for alert in night.alerts) or "No alert."
    news = document | {"text": f"{document['name']}: {said}"}
    is_due = night.exit_status or settings.webhook_always
    outcome = deliver(settings.webhook, news if is_due else None, name, store)
    return replace(night, document=document | {"webhook": outcome}) if outcome else night
