"""One parameter set over all the data."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wfo_dist.assessment import record_look
from wfo_dist.documents import plain
from wfo_dist.engine.pipeline import Request, retry_on_cache_loss
from wfo_dist.engine.trading import Wanted, settle, shared_plan
from wfo_dist.errors import StudyError
from wfo_dist.job import Job, identity
from wfo_dist.ledger import Ledger
from wfo_dist.results.outcome import Account, Outcome
from wfo_dist.results.result import Result
from wfo_dist.results.summary import build_result, build_summary, from_user_code
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.scorer import open_sweep
from wfo_dist.search.schedule import Selection, Surface, choices_by_symbol
from wfo_dist.study.axes import Interval
from wfo_dist.study.cells import Value
from wfo_dist.study.search import SearchSettings
from wfo_dist.validation.split import Choice, Split


def backtest_study(request: Request, parameters: Mapping[str, Value]) -> Result:
    request = with_one_cell(request, parameters)
    return retry_on_cache_loss(lambda verify: _backtest(request, request.job(verify, walks=False)))


def with_one_cell(request: Request, parameters: Mapping[str, Value]) -> Request:
    search = SearchSettings(seed=request.study.search.seed)
    study = request.study.without(["selection.top"]).changed(
        {"params": dict(parameters), "search": search}, "--set"
    )
    for name, axis in study.params.items():
        if isinstance(axis, Interval) or len(axis) > 1:
            example = axis.low if isinstance(axis, Interval) else axis[0]
            raise StudyError(
                f"params.{name} has several values, and a backtest takes one: --set {name}={example}"
            )
    return replace(request, study=study)


def backtest_outcome(job: Job) -> Outcome:
    """It counts nothing, so the caller must before any of it is shown."""
    cell, end = job.grid.cells, len(job.calendar)
    live = job.panel.live_before(end)
    if not live:
        raise StudyError(
            f"The history is too short: validation.warmup = {job.study.validation.warmup} leaves none of its "
            f"{end:,} sessions. Shorten it, or give more data."
        )
    starts = {member.symbol: int(np.argmax(member.live)) for member in live}
    plan, first, accounts = shared_plan(job, starts), min(starts.values()), list[Account]()
    traded = None
    if job.is_portfolio_strategy:
        from wfo_dist.engine.portfolio_trading import trade_portfolio

        whole = Choice(Split(0, ((0, end),), ((first, end),)), cell[0])
        starts, accounts, traded, _ = trade_portfolio(job, [[whole]], first)
        plan = shared_plan(job, starts)  # With any instrument that joins on the coming session
    for member in () if traded else live:
        loaded = LoadedInstrument(job, member, end)
        loaded.check_causality(cell, (0, end))
        targets = next(loaded.tiles(cell, (0, end)))[0].astype(float)
        wanted = Wanted(targets, job.account_params(cell), np.zeros(len(loaded.instrument), np.int64))
        # As in training: a lone instrument's own candidate brings in its position, and a portfolio's starts flat.
        brings_in = plan.is_lone and job.study.selection.scope == "instrument"
        accounts.append(settle(loaded, [wanted], 0 if brings_in else starts[member.symbol], plan.resizes))
    nothing, trials = np.empty((0, 1)), len(job.splitter.trial_labels)
    selection = Selection(_fold_scores(job), lambda: Surface([], cell, nothing, nothing), trials)
    return Outcome(job, selection, plan, accounts, first, traded)


def _backtest(request: Request, job: Job) -> Result:
    outcome, cell = backtest_outcome(job), job.grid.cells
    ledger, cells = Ledger(job.store), identity.cell_identities(job, cell)
    labels = job.splitter.trial_labels
    is_new_store = ledger.is_empty()
    ledger.record_frame(job.frame)
    identity.record_trials(job, ledger, labels, cells)
    look = identity.record_backtest(job, ledger, cells, outcome.sessions[0].item())
    record_look(ledger, look, outcome)
    entries = {
        **from_user_code(outcome),
        "parameters": cell[0],
        "score": outcome.figures(outcome.returns, [(0, (outcome.first, len(job.calendar)))])["objective"],
        "notes": [
            "A backtest is in-sample: nothing here was held out from the choice of its parameters.",
            *ledger.holdout_notes(job.ledger_symbols, job.calendar[0].item(), job.calendar[-1].item()),
        ],
    }
    result = build_result(build_summary(job, outcome, ledger, entries), outcome)
    result.summary["work"] = plain(
        {"computed": len(outcome.accounts), "reused": 0, "new_store": is_new_store} | request.meter.usage()
    )
    return replace(result, next={})


def _fold_scores(job: Job) -> dict[str, list[Choice]]:
    """What the cell would score in each of the study's folds, if the data is long enough for any."""
    try:
        job.splitter.check()
    except StudyError:
        return {}
    cell = job.grid.cells[0]
    picks = {
        group: open_sweep(job, group).confirm([cell] * len(group.splits)) for group in job.splitter.choosing
    }
    return choices_by_symbol(job, picks)
