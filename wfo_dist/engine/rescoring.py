"""Going over the work of a run again. Nothing is counted, since nothing is new."""

from datetime import date, timedelta

from wfo_dist.arrays import Floats
from wfo_dist.engine.pipeline import Request, retry_on_cache_loss
from wfo_dist.engine.prepare import prepare
from wfo_dist.engine.walk_forward import WalkForward, Work
from wfo_dist.errors import StudyError
from wfo_dist.execution.stages import ExpectedWorkers
from wfo_dist.job import Job
from wfo_dist.ledger import Ledger
from wfo_dist.results.instrument_tables import Address
from wfo_dist.search.one_pass_schedule import OnePassSchedule

_PROBE_SECONDS = 0.02


def has_been_run(walk: WalkForward) -> bool:
    return walk.specification().identity in Ledger(walk.job.store).outcomes()


def finished_work(walk: WalkForward, advice: str = "") -> Work:
    """The plan of a study whose whole search is in the store. Any other is refused."""
    if not has_been_run(walk):
        raise uncounted(walk.job, "This study has not been run", "run", advice)
    work = walk.plan(ExpectedWorkers(1), _PROBE_SECONDS)
    if work.estimate.units_stored < work.estimate.units:
        raise uncounted(walk.job, "The study has new or changed bars, or its work was pruned", "run")
    return work


def uncounted(job: Job, cause: str, verb: str, advice: str = "") -> StudyError:
    return StudyError(
        f"{cause} in the store {job.store.uri}, and this command tries nothing new. "
        f"Use `wfo {verb}` first, or give the --store that has it.{advice}"
    )


def rescore(request: Request, symbol: str, address: Address, last_session: str) -> Floats:
    """Lost scores, by [fold, cell].

    The address proves that the code, settings and bars are those of the run.
    """
    before = date.fromisoformat(last_session) + timedelta(days=1)

    def attempt(verify: bool) -> Floats:
        job = prepare(request.study, request.store, request.frames, before=before, verify=verify)
        schedule = WalkForward(job).schedule
        if not isinstance(schedule, OnePassSchedule) or schedule.addresses().get(symbol) != address:
            raise StudyError(
                f"The study's code, its settings or the bars of {symbol} are not those of this run, so its scores "
                "would be new trials. Give the study as it was, or run it again."
            )
        work = next(work for work in schedule.works if work.group.label == symbol)
        return work.open(job).score(job.grid.cells).scores

    return retry_on_cache_loss(attempt)
