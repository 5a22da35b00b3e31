"""All the evidence on one outcome, as entries of its summary."""

from typing import Any

from wfo_dist.assessment import choices
from wfo_dist.assessment.benchmarks import Benchmarks
from wfo_dist.assessment.in_sample import in_sample
from wfo_dist.assessment.instruments import by_instrument, effective_sample
from wfo_dist.assessment.looks import record_look, series_of
from wfo_dist.assessment.noise import NoisePlan, run_noise
from wfo_dist.assessment.series import describe
from wfo_dist.assessment.verdict import cautions, judge
from wfo_dist.execution.background import in_background
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.job import Job
from wfo_dist.ledger import Ledger
from wfo_dist.machine import one_thread
from wfo_dist.results.outcome import Outcome


def assess(
    job: Job,
    outcome: Outcome,
    runner: BudgetedRunner,
    ledger: Ledger,
    specification: str,
    noise: NoisePlan,
    benchmarks: Benchmarks | None,
    may_use_second_core: bool,
) -> dict[str, Any]:
    """`evidence`, `verdict`, `reasons`, `cautions` and `notes`, for the specification of that identity."""

    def judge_series() -> tuple[str, list[str], dict[str, Any]]:
        with one_thread():  # OpenMP has a limit for each thread.
            series = series_of(outcome, benchmarks)
            cell_correlation = (searched["in_sample"] or {}).get("cell_correlation")
            record_look(ledger, specification, outcome, cell_correlation, series)
            verdict, reasons, evidence = judge(job, series, ledger.standing(specification, job.held_symbols))
            evidence |= describe(series, job.study) | searched
            evidence["effective_sample"] |= effective_sample(job, outcome)
            evidence["instruments"] = by_instrument(job, outcome, excess, evidence["block_length"])
        evidence |= {
            **choices.efficiency(job, outcome),
            "neighbourhood": choices.neighbourhood(job, outcome),
            "stability": choices.stability(job, outcome),
        }
        return verdict, reasons, evidence

    with one_thread():
        excess = outcome.by_account(lambda account: outcome.excess(account, account.record.returns))
        searched = in_sample(job, outcome, excess, ledger.counts(), runner)
        with in_background(judge_series, may_use_second_core) as judged:
            shuffled = run_noise(job, noise, outcome.selection.sweeps, runner)
            verdict, reasons, evidence = judged()
    evidence["noise"] = shuffled
    touched = ledger.holdout_notes(
        job.ledger_symbols, job.calendar[0].item(), job.calendar[-1].item(), specification
    )
    return {
        "evidence": evidence,
        "verdict": verdict,
        "reasons": reasons,
        "cautions": list(cautions(evidence)),
        "notes": [*noise.notes, *touched],
    }
