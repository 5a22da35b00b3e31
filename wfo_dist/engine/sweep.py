"""The whole grid in sample. It is counted as a look, and gives no verdict."""

from dataclasses import replace
from typing import Any

import numpy as np

from wfo_dist.assessment import choices, record_look
from wfo_dist.assessment.in_sample import in_sample
from wfo_dist.assessment.noise import run_noise
from wfo_dist.documents import plain
from wfo_dist.engine.pipeline import Request, plan_run, retry_on_cache_loss
from wfo_dist.errors import StudyError, some
from wfo_dist.execution import executor_for
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.job import Job, identity
from wfo_dist.ledger import Ledger
from wfo_dist.machine import one_thread
from wfo_dist.results import tables
from wfo_dist.results.outcome import Outcome
from wfo_dist.results.summary import Tabulated, about_study
from wfo_dist.search.selector import best_first
from wfo_dist.study.search import SearchSettings
from wfo_dist.study.selection import break_even
from wfo_dist.validation.whole import WholeSplitter

_BEST_CELLS = 10


def sweep_study(request: Request) -> Tabulated:
    study, notes = (
        request.study,
        ["A sweep is in-sample: its best cell is also its luckiest. `wfo run` tests it."],
    )
    if "score" in study.params:
        raise StudyError("params.score has the name of a column of the results. Rename the parameter.")
    if study.search.is_sampled:
        notes.append("A sweep tries every cell, so search.sampler and search.trials were not used.")
    if study.validation.exclude:
        notes.append("A sweep scores every session, including those of validation.exclude.")
    search = SearchSettings(where=study.search.where, seed=study.search.seed)
    request = replace(
        request,
        study=study.changed({"search": search}).without(
            ["selection.shared_peak", "selection.top", "validation.exclude"]
        ),
    )

    def attempt(verify: bool) -> Tabulated:
        job = request.job(verify, walks=False)
        whole = WholeSplitter(job.study, job.panel, lambda _: iter(()))
        whole.events = job.splitter.events
        return _sweep(request, replace(job, splitter=whole), notes)

    return retry_on_cache_loss(attempt)


def _sweep(request: Request, job: Job, notes: list[str]) -> Tabulated:
    planned, ledger = plan_run(request, job), Ledger(job.store)
    (walk,), is_new_store = planned.walks, ledger.is_empty()
    first, last = job.calendar[[job.splitter.first_test, -1]].tolist()
    ledger.record_frame(job.frame)
    walk.record_trials(ledger)
    cells = identity.cell_identities(job, job.grid.cells)
    look = identity.record_backtest(job, ledger, cells, first, is_sweep=True)
    with executor_for(planned.placement) as executor:
        runner = BudgetedRunner(executor, request.meter, planned.work.seconds)
        # The chosen cells are traded, since the ledger weighs a look by its returns.
        outcome = walk.run(runner)
        noise = run_noise(job, planned.noise, outcome.selection.sweeps, runner)
        with one_thread():
            excess = outcome.by_account(lambda account: outcome.excess(account, account.record.returns))
            searched = in_sample(job, outcome, excess, ledger.counts(), runner)
            record_look(ledger, look, outcome, (searched["in_sample"] or {}).get("cell_correlation"))
        workers = runner.workers

    if idle := [symbol for symbol, own in outcome.choices.items() if not own]:
        notes = [*notes, f"{job.splitter.idle_reason} to take part: {some(idle)}."]
    shape = choices.neighbourhood(job, outcome)
    del shape["by_fold"]
    summary = about_study(job, "sweep", outcome.selection.trials, ledger) | {
        "cells": len(job.grid),
        "first_session": first,
        "last_session": last,
        "sessions": len(outcome.sessions),
        **_cells(outcome),
        "evidence": searched | {"neighbourhood": shape, "noise": noise},
        "notes": [
            *job.notes,
            *notes,
            *planned.noise.notes,
            *ledger.holdout_notes(job.ledger_symbols, job.calendar[0].item(), last),
        ],
    }
    summary["work"] = planned.work_done(request.meter, workers, is_new_store)
    surface = tables.surface_table(outcome).drop_columns("fold")
    chosen = tables.folds_table(job, outcome).drop_columns(["fold", "train_start", "train_end"])
    names = {"train_score": "score", "test_start": "first_session", "test_end": "last_session"}
    made = {
        name: table.rename_columns([names.get(column, column) for column in table.column_names])
        for name, table in (("surface", surface), ("chosen", chosen))
    }
    return Tabulated(plain(summary), made)


def _cells(outcome: Outcome) -> dict[str, Any]:
    """The best by their own score and by their neighbourhood's, and how all the cells did."""
    ((_, cells, scores, means),) = outcome.selection.surface().by_fold()

    def leaders(ranking: Any) -> list[dict[str, Any]]:
        return [
            {"parameters": cells[row], "score": scores[row], "neighbourhood_score": means[row]}
            for row in best_first(ranking, _BEST_CELLS).tolist()
        ]

    defined = scores[~np.isnan(scores)]
    return {
        "best": leaders(scores),
        "best_neighbourhoods": leaders(np.where(np.isnan(scores), np.nan, means)),
        "scores": {
            "defined": len(defined),
            "median": np.median(defined) if len(defined) else None,
            "share_positive": np.mean(defined > break_even(outcome.job.objective)) if len(defined) else None,
        },
    }
