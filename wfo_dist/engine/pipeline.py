"""A study from start to finish: prepare, plan, count, run, judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

from wfo_dist import activity
from wfo_dist.assessment import Assessment, NoisePlan, load_benchmarks, plan_noise, record_look
from wfo_dist.data.dataset import BarsLost
from wfo_dist.documents import plain
from wfo_dist.engine.forecast import demand, forecast
from wfo_dist.engine.prepare import prepare
from wfo_dist.engine.rehearsal import rehearsals
from wfo_dist.engine.remedies import with_remedies
from wfo_dist.engine.variations import describe_variant, summarise_variants, varied_studies
from wfo_dist.engine.walk_forward import WalkForward, Work
from wfo_dist.errors import BudgetError, in_decimals
from wfo_dist.execution import executor_for
from wfo_dist.execution.background import in_background
from wfo_dist.execution.placement import Placement, cluster_address, place
from wfo_dist.execution.runner import Budget, BudgetedRunner, Meter
from wfo_dist.execution.spare import has_spare, run_pair
from wfo_dist.execution.stages import ExpectedWorkers, Stage, WorkLost
from wfo_dist.jit.disk_cache import compiling
from wfo_dist.job import Job
from wfo_dist.ledger import Ledger
from wfo_dist.machine import local_cores, one_thread
from wfo_dist.results.outcome import Outcome
from wfo_dist.results.result import Result
from wfo_dist.results.summary import build_result, build_summary, from_user_code
from wfo_dist.schemas import Summary
from wfo_dist.search.one_pass_schedule import share_sweeps
from wfo_dist.store import Store
from wfo_dist.study.study import Study

Answer = TypeVar("Answer")
_Further = Callable[[WalkForward], Sequence[Stage]]
_ATTEMPTS = 4
# A run needs the strategy's speed only to size its tasks, unless money depends on it.
_QUICK_PROBE_SECONDS, _CAREFUL_PROBE_SECONDS = 0.02, 0.2


@dataclass(frozen=True, eq=False)
class Request:
    study: Study
    store: Store
    frames: Any
    meter: Meter
    ray: str = "auto"
    workers: int | None = None
    compiled_before: int = field(default_factory=lambda: compiling.kernels)

    @property
    def may_use_second_core(self) -> bool:
        """Outside its tasks. The bill counts only the driver and the workers, so with a price it may not."""
        return self.ray != "off" and self.workers != 1 and self.meter.budget.price is None

    def job(self, verify: bool, walks: bool = True) -> Job:
        """A holdout stays hidden until this very specification has had its look."""
        hidden = self.hidden_job(verify, walks)
        if walks and self.study.validation.holdout_from:
            identity = WalkForward(hidden).specification().identity
            if Ledger(self.store).holdouts.look_of(identity):
                revealed = self.revealed_job(hidden, verify)
                # Events edited inside the holdout make another specification, which has had no look.
                if not revealed.splitter.events or WalkForward(revealed).specification().identity == identity:
                    return revealed
        return hidden

    def varied_jobs(self, verify: bool) -> list[Job]:
        return [replace(self, study=study).job(verify) for study in varied_studies(self.study)]

    def hidden_job(self, verify: bool, walks: bool = True) -> Job:
        before = self.study.validation.holdout_from
        pair = run_pair if self.may_use_second_core and has_spare() else None
        job = prepare(
            self.study, self.store, self.frames, before=before, verify=verify, walks=walks, run_pair=pair
        )
        if not walks:
            return job
        return with_remedies(job, self.study, lambda other: replace(self, study=other).job(verify))

    def revealed_job(self, hidden: Job, verify: bool, before: date | None = None) -> Job:
        """The same specification with its holdout: later bars may change neither its symbols nor its fill."""
        symbols = {} if self.study.data.universe else {"symbols": list(hidden.members)}
        frozen = self.study.changed({"data": symbols, "execution": {"fill": hidden.study.execution.fill}})
        job = prepare(frozen, self.store, self.frames, before=before, verify=verify)
        return replace(job, frame=hidden.frame, remedies=hidden.remedies)


class Planned(NamedTuple):
    """A job and its variations, ready to run. `document` is what `wfo plan` shows."""

    walks: list[WalkForward]
    work: Work
    document: dict[str, Any]
    noise: NoisePlan
    placement: Placement

    def work_done(self, meter: Meter, workers: int, is_new_store: bool) -> Any:
        """The summary's `work`."""
        units, plan = self.work.estimate.units, self.document
        computed = min(meter.units_computed, units)
        counts = {
            "computed": computed,
            "reused": units - computed,
            "planned_cpu_seconds": plan["cpu_seconds"],
            "new_store": is_new_store,
        }
        return plain(counts | {"ray": plan["ray"], "workers": workers} | meter.usage())


def plan_study(request: Request) -> dict[str, Any]:
    def plan(verify: bool) -> dict[str, Any]:
        job, varied = request.job(verify), request.varied_jobs(verify)
        load_benchmarks(job)  # To report a faulty one
        return _plan(request, job, varied, _CAREFUL_PROBE_SECONDS, to_run=False).document

    return retry_on_cache_loss(plan)


def retry_on_cache_loss(attempt: Callable[[bool], Answer]) -> Answer:
    """Start again, keeping finished work, if something in the store turns out to be damaged."""
    for tried in range(_ATTEMPTS - 1):
        try:
            return attempt(tried > 0)
        except (BarsLost, WorkLost):
            continue
    return attempt(True)


def run_job(request: Request, job: Job, varied: Sequence[Job] = ()) -> Result:
    return run_and_conclude(request, job, varied, build_result)


def plan_run(
    request: Request, job: Job, varied: Sequence[Job] = (), further: _Further | None = None
) -> Planned:
    """Stops if the plan is over the budget. `further` gives the stages that the caller will run beside the job's."""
    budget = request.meter.budget
    probe_seconds = _QUICK_PROBE_SECONDS if budget.amount is None else _CAREFUL_PROBE_SECONDS
    planned = _plan(request, job, varied, probe_seconds, to_run=True, further=further)
    if (plan := planned.document)["cpu_seconds"] > budget.seconds:
        raise BudgetError(
            f"The plan needs about {in_decimals(plan['money'])} to finish, which is over the budget of "
            f"{in_decimals(budget.amount or 0)}. Nothing was run. Make the study smaller, or raise --budget to "
            f"{in_decimals(1.5 * plan['money'])}, which leaves room for the forecast to be wrong."
        )
    return planned


def run_with_outcome(request: Request, job: Job) -> tuple[Summary, Outcome]:
    """All of a run but its tables."""
    return run_and_conclude(request, job, (), lambda summary, outcome: (summary, outcome))


def run_and_conclude(
    request: Request, job: Job, varied: Sequence[Job], conclude: Callable[[Summary, Outcome], Answer]
) -> Answer:
    """`conclude` may run in another thread, beside the noise test, so it must run none of the user's code.

    Its summary gains `evidence.noise`, `cautions` and `work` afterwards.
    """
    meter, benchmarks = request.meter, load_benchmarks(job)
    walks, work, plan, noise, placement = planned = plan_run(request, job, varied)
    ledger, identities = Ledger(job.store), []
    is_new_store = ledger.is_empty()
    ledger.record_frame(job.frame)
    for walk in walks:
        specification = walk.specification()
        walk.record_trials(ledger)
        ledger.record_specification(specification)
        identities.append(specification.identity)
    with executor_for(placement) as executor:
        runner = BudgetedRunner(executor, meter, work.seconds)
        outcome = walks[0].run(runner)
        entries = {"specification": identities[0], "cells": work.estimate.cells, "folds": plan["folds"]}
        runs, last_session = [], min(each.calendar[-1] for each in (job, *varied))
        for number in range(1, len(walks)):
            walks[number].schedule.survey(_QUICK_PROBE_SECONDS)  # To find what was just stored.
            changes, ran = job.study.variations[number - 1], walks[number].run(runner)
            record_look(ledger, identities[number], ran)
            _record_outcome(ledger, identities[number], ran, None)
            runs.append(describe_variant(changes, ran, identities[number], last_session))
        if varied:
            runs.insert(0, describe_variant({}, outcome, identities[0], last_session))
            entries["variations"] = summarise_variants(runs)
        entries |= from_user_code(outcome)

        def summarise() -> tuple[Summary, Answer]:
            with one_thread():  # OpenMP has a limit for each thread.
                assessed = assessment.entries(identities[0], benchmarks)
                summary = build_summary(job, outcome, ledger, entries | assessed)
                return summary, conclude(summary, outcome)

        with one_thread():
            assessment = Assessment(outcome, noise, runner, ledger)
            # It ends before the executor does, since Ray cannot shut down while another thread frees its objects.
            with in_background(summarise, request.may_use_second_core, executor) as summarised:
                assessment.test_noise()
        workers = runner.workers
    summary, answer = summarised()
    assessment.complete(summary)
    _record_outcome(ledger, identities[0], outcome, summary["verdict"])
    summary["work"] = planned.work_done(meter, workers, is_new_store)
    return answer


def _record_outcome(ledger: Ledger, specification: str, outcome: Outcome, verdict: str | None) -> None:
    figures = outcome.performance(outcome.returns)
    judged = {
        "sharpe": figures["sharpe"],
        "sessions": figures["sessions"],
        "last_session": outcome.sessions[-1],
    }
    ledger.record_outcome(specification, plain(judged | {"verdict": verdict}))


def rehearse(like: Study | None = None) -> None:
    """Compile kernels by running tiny studies, in a store that is thrown away."""
    limits = activity.read().limits
    with TemporaryDirectory(prefix="wfo-", ignore_cleanup_errors=True) as folder:
        for study in rehearsals(Path(folder), like):
            request = Request(study, Store(f"{folder}/store"), None, Meter(Budget(), None), "off")
            run_job(request, request.job(verify=False))
    activity.set_limits(limits)


def _is_priced(request: Request, work: Work, to_run: bool) -> bool:
    return (
        not to_run
        or request.meter.budget.price is not None
        or bool(cluster_address(request.ray, work.seconds))
    )


def _plan(
    request: Request,
    job: Job,
    varied: Sequence[Job],
    probe_seconds: float,
    to_run: bool,
    further: _Further | None = None,
) -> Planned:
    walks, workers = [WalkForward(each) for each in (job, *varied)], request.workers or local_cores()
    share_sweeps([walk.schedule for walk in walks])
    works = [
        walk.plan(ExpectedWorkers(1 if request.ray == "off" else workers), probe_seconds) for walk in walks
    ]
    work = reduce(Work.followed_by, works)
    cost = walks[
        0
    ].schedule.cost  # It is that of the noise test too, if it was measured and on plain windows.
    noise = plan_noise(job, cost if cost.cell and job.splitter.is_sequential else None)
    estimate = replace(work.estimate, notes=(*work.estimate.notes, *noise.notes))
    work = Work(
        [*work.stages, *(further(walks[0]) if further else ()), noise.stage(job, noise.paths)], estimate
    )
    if compiling.kernels > request.compiled_before and _is_priced(request, work, to_run):
        # The cache is cold. Once the rest is compiled too, the plan need not guess at it, and workers can have it.
        rehearse(job.study)
    needed = demand(job, work, workers, request.meter, to_run)
    options = place(request.ray, request.workers, needed, request.meter, to_run)
    plan = forecast(job, work, options, request.meter)
    return Planned(walks, work, plan | {"noise": noise.size._asdict()}, noise, options.chosen)
