"""A study from start to finish: prepare, plan, count, run, judge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, TypeVar

from wfo_dist.data.dataset import BarsLost
from wfo_dist.engine.assessment import NoisePlan, assess, plan_noise
from wfo_dist.engine.dispatcher import Dispatcher, Meter
from wfo_dist.engine.executors import open_executor
from wfo_dist.engine.forecast import forecast, local_cores, resolve_ray
from wfo_dist.engine.grid_walk.shelf import WorkLost
from wfo_dist.engine.job import Job
from wfo_dist.engine.prepare import prepare
from wfo_dist.engine.procedure import Procedure, Work
from wfo_dist.engine.procedures import procedure_for
from wfo_dist.engine.result import Result, plain
from wfo_dist.engine.summary import build_result
from wfo_dist.errors import BudgetError
from wfo_dist.ledger import Ledger
from wfo_dist.store import Store
from wfo_dist.study.study import Study

Answer = TypeVar("Answer")
_ATTEMPTS = 4
# A run needs the strategy's speed only to size its tasks, unless money depends on it.
_QUICK_PROBE_SECONDS, _CAREFUL_PROBE_SECONDS = 0.02, 0.5


@dataclass(frozen=True, eq=False)
class Request:
    study: Study
    store: Store
    frames: Any
    meter: Meter
    ray: str = "auto"
    workers: int | None = None

    def job(self, verify: bool, walks: bool = True) -> Job:
        """A holdout stays hidden until this very specification has had its look."""
        hidden = self.hidden_job(verify, walks)
        if walks and self.study.validation.holdout_from:
            identity = procedure_for(hidden).specification().identity
            if Ledger(self.store).holdouts.look_of(identity):
                return self.revealed_job(hidden, verify)
        return hidden

    def hidden_job(self, verify: bool, walks: bool = True) -> Job:
        before = self.study.validation.holdout_from
        return prepare(self.study, self.store, self.frames, before=before, verify=verify, walks=walks)

    def revealed_job(self, hidden: Job, verify: bool, before: date | None = None) -> Job:
        """The same specification with its holdout: later bars may change neither its symbols nor its fill."""
        symbols = {} if self.study.data.universe else {"symbols": list(hidden.members)}
        frozen = self.study.changed({"data": symbols, "execution": {"fill": hidden.study.execution.fill}})
        return prepare(frozen, self.store, self.frames, before=before, verify=verify)


def plan_study(request: Request) -> dict[str, Any]:
    return mending(lambda verify: _plan(request, request.job(verify), _CAREFUL_PROBE_SECONDS)[2])


def run_study(request: Request) -> Result:
    return mending(lambda verify: run_job(request, request.job(verify)))


def mending(attempt: Callable[[bool], Answer]) -> Answer:
    """Start again, keeping finished work, if something in the store turns out to be damaged."""
    for tried in range(_ATTEMPTS - 1):
        try:
            return attempt(tried > 0)
        except (BarsLost, WorkLost):
            continue
    return attempt(True)


def run_job(request: Request, job: Job) -> Result:
    meter, budget = request.meter, request.meter.budget
    probe_seconds = _QUICK_PROBE_SECONDS if budget.amount is None else _CAREFUL_PROBE_SECONDS
    procedure, work, plan, noise = _plan(request, job, probe_seconds)
    if plan["cpu_seconds"] > budget.seconds:
        raise BudgetError(
            f"The plan needs about {plan['money']:.4g} to finish, which is over the budget of {budget.amount:.4g}. "
            "Nothing was run. Raise --budget, or make the study smaller."
        )

    ledger, specification = Ledger(job.store), procedure.specification()
    procedure.record_trials(ledger)
    ledger.record_specification(specification)
    with open_executor(plan["ray"], request.workers) as executor:
        dispatcher = Dispatcher(executor, meter, work.seconds)
        outcome = procedure.run(dispatcher)
        entries = {"specification": specification.identity, "cells": work.cells, "folds": plan["folds"]}
        entries |= assess(job, outcome, dispatcher, ledger, specification.identity, noise)
        workers = dispatcher.workers

    result = build_result(job, outcome, ledger, work.trials, entries)
    summary = result.summary
    judged = {name: summary["oos"][name] for name in ("sharpe", "sessions", "last_session")}
    ledger.record_outcome(specification.identity, judged | {"verdict": summary["verdict"]})
    computed = min(meter.units_computed, work.units)
    counts = {
        "computed": computed,
        "reused": work.units - computed,
        "planned_cpu_seconds": plan["cpu_seconds"],
    }
    summary["work"] = plain(counts | {"ray": plan["ray"], "workers": workers} | meter.usage())
    return result


def _plan(
    request: Request, job: Job, probe_seconds: float
) -> tuple[Procedure, Work, dict[str, Any], NoisePlan]:
    procedure, workers = procedure_for(job), request.workers or local_cores()
    work = procedure.plan(1 if request.ray == "off" else workers, probe_seconds)
    noise = plan_noise(job)
    work = replace(work, seconds=work.seconds + noise.seconds, notes=(*work.notes, *noise.notes))
    ray = resolve_ray(request.ray, request.workers, work)
    plan = forecast(job, work, ray, workers, request.meter.cpu_seconds, request.meter)
    return procedure, work, plan | {"noise": noise.size._asdict()}, noise
