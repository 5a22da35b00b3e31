"""The one procedure: a splitter cuts the history, a search tries cells, a scorer scores them, and the choices trade."""

from dataclasses import dataclass, replace
from functools import cached_property

from wfo_dist.arrays import Hashes
from wfo_dist.engine.trading import trade_choices, trading_stage
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.execution.stages import Capacity, Stage
from wfo_dist.job import Job, LoadedStudy, identity
from wfo_dist.ledger import Ledger, Specification
from wfo_dist.results.outcome import Outcome
from wfo_dist.scoring.scorer import RuleScorer, Scorer
from wfo_dist.search.by_split_schedule import SampledRuleSchedule
from wfo_dist.search.one_pass_schedule import OnePassSchedule
from wfo_dist.search.schedule import Estimate, Schedule, Selection
from wfo_dist.search.search import search_for
from wfo_dist.study.study import Study


def scorer_type(loaded: LoadedStudy, study: Study) -> type[Scorer]:
    """The other kinds are imported only when wanted, so that a rule starts sooner."""
    if loaded.is_portfolio_strategy:
        from wfo_dist.engine.portfolio_study import PortfolioScorer

        return PortfolioScorer
    if not study.model:
        return RuleScorer
    from wfo_dist.models.scorer import ModelScorer

    return ModelScorer


class WalkForward:
    def __init__(self, job: Job) -> None:
        self.job, self.splitter, self.search = job, job.splitter, search_for(job)
        self.scorer = scorer_type(job, job.study)(job)
        self.splitter.check()
        self.search.check()

    @cached_property
    def schedule(self) -> Schedule:
        if self.job.study.model:
            from wfo_dist.models.schedule import FitSchedule

            return FitSchedule(self.search, self.scorer)
        return (OnePassSchedule if self.search.is_exhaustive else SampledRuleSchedule)(
            self.search, self.scorer
        )

    @cached_property
    def _trials(self) -> Hashes | None:
        """A sampler's are not known beforehand, so each of its tasks records its own."""
        return self.scorer.trials(self.job.grid.cells) if self.search.is_exhaustive else None

    def specification(self) -> Specification:
        search = self.scorer.specified(self.search.identity)
        return identity.specification(self.job, search, self._trials, self.splitter.first_test)

    def record_trials(self, ledger: Ledger) -> None:
        if self._trials is not None:
            identity.record_trials(self.job, ledger, self.splitter.trial_labels, self._trials)

    def plan(self, capacity: Capacity, probe_seconds: float) -> "Work":
        """Look in the store, and time the strategy for about `probe_seconds`. Records and writes nothing."""
        self.schedule.survey(probe_seconds)
        stages = [*self.schedule.stages(capacity), self.trading_stage()]
        return Work(stages, self.schedule.estimate(capacity))

    def run(self, runner: BudgetedRunner) -> Outcome:
        """Called after `plan`, and after the trials are recorded."""
        return self.trade(self.schedule.run(runner), runner)

    def trade(self, selection: Selection, runner: BudgetedRunner) -> Outcome:
        stage, first = self.trading_stage(), self.splitter.first_test
        if self.job.is_portfolio_strategy:
            from wfo_dist.engine.portfolio_trading import by_split, portfolio_outcome

            (traded,) = stage.run(runner, self.job, lambda _: by_split(selection.choices))
            return portfolio_outcome(self.job, selection, traded, first)
        plan, accounts = trade_choices(self.job, selection.choices, stage, runner)
        return Outcome(self.job, selection, plan, accounts, first)

    def trading_stage(self) -> Stage:
        if not self.job.is_portfolio_strategy:
            return trading_stage(self.job, self.schedule.cost)
        from wfo_dist.engine.portfolio_trading import portfolio_stage

        return portfolio_stage(self.job, self.schedule.cost)


@dataclass(frozen=True)
class Work:
    """What is still to do, given what the store holds."""

    stages: list[Stage]
    estimate: Estimate

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)

    def followed_by(self, variation: "Work") -> "Work":
        """This study's cells and trials, with a variation's work added."""
        mine, other = self.estimate, variation.estimate
        added = ("units", "units_stored", "requests", "bytes_written")
        sums = {name: getattr(mine, name) + getattr(other, name) for name in added}
        estimate = replace(mine, **sums, peak_bytes=max(mine.peak_bytes, other.peak_bytes))
        return Work([*self.stages, *variation.stages], estimate)
