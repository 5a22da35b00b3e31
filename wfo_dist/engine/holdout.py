"""The one look at a study's held-back period."""

from datetime import date, timedelta
from typing import Any, Final

import numpy as np

from wfo_dist.assessment import load_benchmarks
from wfo_dist.assessment.looks import series_of
from wfo_dist.assessment.series import describe
from wfo_dist.assessment.verdict import judge
from wfo_dist.documents import plain
from wfo_dist.engine.pipeline import Request, retry_on_cache_loss, run_with_outcome
from wfo_dist.engine.walk_forward import WalkForward
from wfo_dist.errors import StudyError
from wfo_dist.ledger import Ledger, Look
from wfo_dist.machine import one_thread
from wfo_dist.results import tables
from wfo_dist.results.figures import performance, without_doubtful
from wfo_dist.results.outcome import Outcome
from wfo_dist.results.result import Result
from wfo_dist.schemas import Summary
from wfo_dist.version import ARITHMETIC_VERSION, mends_since, word_of_mends

_FROM_THE_RUN: Final = (
    "format_version",
    "name",
    "strategy",
    "specification",
    "trials",
    "specifications",
    "settings",
)


def holdout_study(request: Request, force: bool) -> Result:
    if (start := request.study.validation.holdout_from) is None:
        raise StudyError(
            "This study holds nothing back. Set validation.holdout_from to a date whose results you have not seen."
        )
    return retry_on_cache_loss(lambda verify: _holdout(request, start, force, verify))


def _holdout(request: Request, start: date, force: bool, verify: bool) -> Result:
    ledger, hidden = Ledger(request.store), request.hidden_job(verify)
    identity, log = WalkForward(hidden).specification().identity, ledger.holdouts
    is_new_store = ledger.is_empty()
    if (look := log.look_of(identity)) is None:
        # Bars are only read here, so a fault in them does not use up the look.
        whole = request.revealed_job(hidden, verify)
        held_back = whole.calendar[whole.calendar >= np.datetime64(start)]
        if not len(held_back):
            raise StudyError(
                f"The data ends on {whole.calendar[-1]}, before validation.holdout_from = {start}, so there is "
                "nothing to look at yet. No look was recorded."
            )
        load_benchmarks(whole, held_back)
        ledger.record_frame(hidden.frame)
        look = log.claim(
            identity,
            hidden.study.name,
            whole.ledger_symbols,
            (held_back[0].item(), held_back[-1].item()),
            force,
        )
    kept = log.result(look)
    if not (repeated := kept is not None):
        # A look that was interrupted is finished on the sessions that it claimed.
        job = request.revealed_job(hidden, verify, before=look.last_session + timedelta(days=1))
        kept = log.record_result(look, _judged(*run_with_outcome(request, job), look, ledger, is_new_store))
    assert kept is not None
    summary = kept["summary"] | {"holdout": look.describe() | {"repeated": repeated}}
    if mends := mends_since(kept, summary["settings"], len(look.symbols)):
        summary["notes"] = [*summary["notes"], word_of_mends(mends)]
    columns = {name: np.array(values) for name, values in kept["oos"].items()}
    return Result(
        summary, {"oos": tables.table(columns | {"session": columns["session"].astype("M8[D]")})}, {}
    )


def _judged(run: Summary, outcome: Outcome, look: Look, ledger: Ledger, is_new_store: bool) -> dict[str, Any]:
    """The run's held-back sessions, judged alone."""
    job, held_back = outcome.job, outcome.sessions >= np.datetime64(look.first_session)
    series = series_of(outcome, load_benchmarks(job)).take(held_back)
    columns = {"session": series.sessions, "return": series.returns, "buy_and_hold": series.held}
    columns |= tables.rate_column(job, series.sessions)
    standing = ledger.standing(run["specification"], job.arrivals, (look.first_session, look.last_session))
    with one_thread():
        verdict, reasons, evidence = judge(job, series, standing, is_holdout=True)
        evidence |= describe(series, job.study)
    notes = list(job.notes)
    if is_new_store:
        notes.append("The store was new, so it knew of no earlier look at these sessions.")
    if look.follows:
        notes.append("This look was forced: it is not the first at these symbols and sessions.")
    if others := evidence["tests"]["specifications"] - 1:
        notes.append(
            f"These sessions were not unseen: results on them exist for {others:,} other specification(s)."
        )
    summary = {name: run[name] for name in _FROM_THE_RUN} | {
        "oos": {
            "first_session": series.sessions[0],
            "last_session": series.sessions[-1],
            **performance(job, series.sessions, series.returns),
        },
        "without_doubtful": without_doubtful(job, series.sessions, series.returns),
        "buy_and_hold": performance(job, series.sessions, series.held),
        "before_holdout": performance(job, outcome.sessions[~held_back], outcome.returns[~held_back]),
        "evidence": evidence,
        "verdict": verdict,
        "reasons": reasons,
        "notes": notes,
    }
    return plain({"summary": summary, "oos": columns, "arithmetic": ARITHMETIC_VERSION})
