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
from wfo_dist.documents import plain
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.ledger import Ledger
from wfo_dist.results.outcome import Outcome
from wfo_dist.schemas import Summary


class Assessment:
    """The verdict does not rest on the noise test, so `entries` and `test_noise` can run side by side.

    Only `entries` runs none of the user's code. All of them need BLAS held to one thread.
    """

    def __init__(self, outcome: Outcome, noise: NoisePlan, runner: BudgetedRunner, ledger: Ledger) -> None:
        self._outcome, self._noise, self._runner, self._ledger = outcome, noise, runner, ledger
        self._excess = outcome.by_account(lambda account: outcome.excess(account, account.record.returns))
        self._evidence = in_sample(outcome.job, outcome, self._excess, ledger.counts(), runner)

    def entries(self, specification: str, benchmarks: Benchmarks | None) -> dict[str, Any]:
        """`evidence`, `verdict`, `reasons` and `notes`, for the specification of that identity. It records the look."""
        job, outcome, ledger, searched = self._outcome.job, self._outcome, self._ledger, self._evidence
        series = series_of(outcome, benchmarks)
        cell_correlation = (searched["in_sample"] or {}).get("cell_correlation")
        record_look(ledger, specification, outcome, cell_correlation, series)
        verdict, reasons, evidence = judge(job, series, ledger.standing(specification, job.arrivals))
        evidence |= describe(series, job.study) | searched
        evidence["effective_sample"] |= effective_sample(job, outcome)
        self._evidence = evidence | {
            "instruments": by_instrument(job, outcome, self._excess, evidence["block_length"]),
            **choices.efficiency(job, outcome),
            "neighbourhood": choices.neighbourhood(job, outcome),
            "stability": choices.stability(job, outcome),
        }
        del self._excess  # It is as large as the instruments' series.
        touched = ledger.holdout_notes(
            job.ledger_symbols, job.calendar[0].item(), job.calendar[-1].item(), specification
        )
        notes = [*self._noise.notes, *touched]
        return {"evidence": self._evidence, "verdict": verdict, "reasons": reasons, "notes": notes}

    def test_noise(self) -> None:
        outcome = self._outcome
        self._shuffled = run_noise(outcome.job, self._noise, outcome.selection.sweeps, self._runner)

    def complete(self, summary: Summary) -> None:
        """Once both have run, add what rests on the noise test to the summary that has the `entries`."""
        summary["evidence"]["noise"] = plain(self._shuffled)
        summary["cautions"] = list(cautions(self._evidence | {"noise": self._shuffled}))
