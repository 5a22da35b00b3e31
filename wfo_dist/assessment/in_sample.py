"""What the sweep says of itself: its best Sharpe ratio deflated by the trials, and its PBO."""

import math
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

import numpy as np

from wfo_dist import evidence
from wfo_dist.arrays import Floats, Ints, scattered
from wfo_dist.evidence.looks import mean_correlation
from wfo_dist.evidence.overfitting import LOGIT_EDGES
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.execution.stages import Stage
from wfo_dist.hashing import digest
from wfo_dist.job import Job, identity
from wfo_dist.ledger import Counts
from wfo_dist.parameters.grid import Grid
from wfo_dist.results.outcome import Outcome
from wfo_dist.scoring.scorer import open_sweep
from wfo_dist.study.cells import Cells
from wfo_dist.validation.split import SelectionGroup

_SAMPLED_CELLS, _SAMPLED_NEIGHBOURS, _SAMPLED_MEMBERS, _SAMPLED_INSTRUMENTS = 48, 12, 4, 64
_FEWEST_SHARED = 30  # Sessions that were both trained and tested on
_ALIKE = 0.98  # The correlation at which two cells' Sharpe ratios differ by a fifth of one's standard error


def in_sample(
    job: Job, outcome: Outcome, excess: Floats, counts: Counts, runner: BudgetedRunner
) -> dict[str, Any]:
    """`excess` is each account's out-of-sample returns. The PBO is the mean of the groups'."""
    sweeps = {label: sweep for label, sweep in outcome.selection.sweeps.items() if sweep["cells"]}
    pbos = [sweep["pbo"] for sweep in sweeps.values() if sweep["pbo"] is not None]
    logits = {"edges": LOGIT_EDGES, "counts": np.sum([s["logit_counts"] for s in sweeps.values()], axis=0)}
    return {
        "pbo": fmean(pbos) if pbos else None,
        "pbo_logits": logits if pbos else None,
        "in_sample": _deflated_best(outcome, sweeps, excess, counts, runner) if sweeps else None,
    }


def _deflated_best(
    outcome: Outcome,
    sweeps: dict[str, dict[str, Any]],
    excess: Floats,
    counts: Counts,
    runner: BudgetedRunner,
) -> dict[str, Any]:
    label, best = max(sweeps.items(), key=lambda item: item[1]["best_sharpe"])
    job, everyone = outcome.job, outcome.job.splitter.groups
    group = next(group for group in everyone if group.label == label)
    task = CellSample(group, best, _holding(outcome, group))
    stage = Stage("Comparing cells", _measure, [task], [0.02], lambda _: "a sample of cells")
    (found,) = stage.cached(job.store, [task.key(job)]).run(runner, job)

    independent_groups = 1.0
    if len(everyone) > 1:
        sample = excess[scattered(len(excess), _SAMPLED_INSTRUMENTS)]
        independent_groups = evidence.effective_trials(sample, len(everyone))
    # The ledger's other trials are taken to be as alike as this study's.
    effective = (
        found["effective_cells"] * independent_groups * counts.trials / (task.trials(job) * len(everyone))
    )
    variance = _variance(list(sweeps.values())) or 1 / best["sessions"]

    def deflated(trials: float) -> float:
        shape = found["skew"], found["kurtosis"]
        return evidence.deflated_sharpe(best["best_sharpe"], best["sessions"], trials, variance, *shape)

    yearly = math.sqrt(job.sessions_per_year)
    return {
        "best_sharpe": best["best_sharpe"] * yearly,
        "symbol": None if task.group.is_portfolio else label,
        "parameters": task.cells(job)[best["best_row"]],
        "sessions": best["sessions"],
        "trials": counts.trials,
        "effective_trials": effective,
        "effective_cells": found["effective_cells"],
        "sharpe_by_luck": math.sqrt(variance) * evidence.expected_maximum(counts.trials) * yearly,
        "deflated_sharpe": deflated(counts.trials),
        "deflated_by_effective": deflated(effective) if math.isfinite(effective) else None,
        "neighbour_correlation": found["neighbour_correlation"],
        "cell_correlation": found["cell_correlation"],
        "grid_too_fine": found["neighbour_correlation"] >= _ALIKE,
    }


def _sampled_members(job: Job, group: SelectionGroup) -> tuple[str, ...]:
    return tuple(sorted(group.symbols, key=lambda symbol: job.members[symbol].origin)[:_SAMPLED_MEMBERS])


def _holding(outcome: Outcome, group: SelectionGroup) -> Floats:
    """The excess returns of holding what the sampled cells trade, on the last of the group's training sessions.

    They are known only where it was also tested, which is where picking a cell can flatter a later study.
    """
    job, (first, end) = outcome.job, group.training
    members = group.symbols if job.is_portfolio_strategy else _sampled_members(job, group)
    accounts = [account for account in outcome.accounts if account.symbol in members]
    if not accounts:
        return np.empty(0)
    held = np.mean([outcome.aligned(account, account.held) for account in accounts], axis=0)
    first = max(first, min(account.start for account in accounts))
    return (held - outcome.rates)[first - outcome.first : max(end, first) - outcome.first]


def _variance(sweeps: list[dict[str, Any]]) -> float:
    """Of all the groups' cells together."""
    cells, means, variances = np.array(
        [(s["cells"], s["mean_sharpe"], s["sharpe_variance"]) for s in sweeps]
    ).T
    centre = np.average(means, weights=cells)
    return float(np.average(variances + (means - centre) ** 2, weights=cells))


@dataclass(frozen=True, eq=False)
class CellSample:
    """Trade the best cell and a sample of the others again, since the sweep keeps no returns."""

    group: SelectionGroup
    sweep: dict[str, Any]
    holding: Floats

    def cells(self, job: Job) -> Cells:
        """A sampled search names some of its points, since any other would be a new trial."""
        return Cells.of(self.sweep["examples"]) if job.study.search.is_sampled else job.grid.cells

    def trials(self, job: Job) -> int:
        return self.sweep["trials"] if job.study.search.is_sampled else len(job.grid)

    def key(self, job: Job) -> str:
        group = identity.group_key(job, self.group)
        cells = identity.cell_identities(job, self.cells(job))
        search = (
            (cells, self.trials(job)) if job.study.search.is_sampled else identity.grid_identity(job, cells)
        )
        inputs = identity.scoring_key(job), search, group, self.sweep["best_row"], self.holding
        return f"cache/likeness/{digest(*inputs)}"

    def measure(self, job: Job) -> dict[str, float]:
        cells, span = self.cells(job), self.group.training

        def excess(group: SelectionGroup, rows: Ints) -> Floats:
            returns = open_sweep(job, group.unsplit()).returns(cells.take(rows), span)
            return returns[:, span[0] :] - job.rates[span[0] : returns.shape[1]]

        _, skew, kurtosis = evidence.moments(excess(self.group, np.array([self.sweep["best_row"]]))[0])
        sampled = np.random.default_rng(0).choice(len(cells), min(len(cells), _SAMPLED_CELLS), replace=False)
        pairs = np.empty((0, 2), np.int64)
        if not job.study.search.is_sampled:
            pairs = _neighbours(job.grid, sampled[:_SAMPLED_NEIGHBOURS])
        rows = np.array(sorted({*sampled.tolist(), *pairs.ravel().tolist()}))
        returns = excess(replace(self.group, symbols=_sampled_members(job, self.group)), rows)
        varying = [pair for pair in returns[np.searchsorted(rows, pairs)] if pair.std(axis=1).min() > 1e-12]
        # A sampler's examples gather near its best, so they would seem more alike than its cells are.
        sample = returns[np.searchsorted(rows, sampled)]
        return {
            "cell_correlation": 0.0 if job.study.search.is_sampled else self._timing_correlation(sample),
            "skew": skew,
            "kurtosis": kurtosis,
            "effective_cells": evidence.effective_trials(sample, self.trials(job)),
            "neighbour_correlation": median([np.corrcoef(pair)[0, 1] for pair in varying] or [math.nan]),
        }

    def _timing_correlation(self, returns: Floats) -> float:
        """Cells that are mostly invested have nearly the same returns, and may still differ in all their timing."""
        if len(self.holding) < _FEWEST_SHARED:
            return mean_correlation(returns)
        first, end = self.group.training
        tested = returns[:, end - first - len(self.holding) : end - first]
        return mean_correlation(np.array([evidence.beyond_holding(row, self.holding) for row in tested]))


def _measure(job: Job, samples: list[CellSample]) -> list[dict[str, float]]:
    return [sample.measure(job) for sample in samples]


def _neighbours(grid: Grid, rows: Ints) -> Ints:
    """Pairs of rows: each of `rows` with the next cell along every numeric axis, where there is one."""
    pairs = [np.empty((0, 2), np.int64)]
    for length, stride in grid.numeric_axes:
        places = grid.places[rows]
        beside = np.searchsorted(grid.places, places + stride).clip(max=len(grid) - 1)
        exists = (grid.places[beside] == places + stride) & (places // stride % length < length - 1)
        pairs.append(np.column_stack([rows, beside])[exists])
    return np.vstack(pairs)
