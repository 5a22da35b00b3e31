"""What the choices say of overfitting: how they held up, where they lie and how they move."""

import math
from collections.abc import Sequence
from itertools import compress
from operator import ne
from statistics import fmean, median
from typing import Any

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.evidence import walk_forward_efficiency
from wfo_dist.job import Job
from wfo_dist.results.outcome import Outcome
from wfo_dist.strategies.portfolios.definition import Learner
from wfo_dist.study.axes import Axis, Interval, is_numeric
from wfo_dist.study.selection import break_even
from wfo_dist.validation.split import Choice, length

_PLATEAU = 0.7  # The share of a cell's score that its neighbourhood must keep


def efficiency(job: Job, outcome: Outcome) -> dict[str, Any]:
    """By log growth per session, each test window weighing as much as it is long. By fold it is yearly."""
    if job.splitter.held_out:  # Such schemes compare training and testing themselves.
        return {"walk_forward_efficiency": math.nan, "growth_by_fold": []}
    if job.study.selection.scope == "portfolio":
        return efficiency_of(
            job, growth_rows(job, _choosers(job, outcome)[0], outcome.first, outcome.returns)
        )
    choices = outcome.selection.choices
    own = (
        growth_rows(job, choices.get(each.symbol, []), each.origin, each.record.returns)
        for each in outcome.accounts
    )
    return efficiency_of(job, np.vstack([*own]))


def growth_rows(job: Job, choices: Sequence[Choice], origin: int, returns: Floats) -> Floats:
    """A row for each fold that an account traded. Its returns start at session `origin`."""
    growth, rows = np.concatenate(([1.0], 1 + returns)).cumprod().item, []
    fit = job.strategy.declared.fit
    for choice in filter(lambda choice: -1 < choice.train_return < math.inf, _traded(choices)):
        fold = choice.split
        start, end = max(fold.testing[0] - origin, 0), max(fold.testing[1] - origin, 0)
        trained = fit.scored(length(fold.train)) if isinstance(fit, Learner) else length(fold.train)
        share = (end - start) / trained
        rows.append((choice.train_return, share, growth(start), growth(end), fold.number, end - start))
    return np.array(rows).reshape(-1, 6)


def efficiency_of(job: Job, rows: Floats) -> dict[str, Any]:
    """From the `growth_rows` of all the accounts."""
    trained, share, before, after, numbers, sessions = rows.T
    solvent = after > 0
    trained, tested = np.log1p(trained) * share, np.full(len(rows), np.nan)
    tested[solvent] = np.log(after[solvent] / before[solvent])
    years, train, test = (
        np.bincount(numbers.astype(int), each).tolist()
        for each in (sessions / job.sessions_per_year, trained, tested)
    )
    return {
        "walk_forward_efficiency": walk_forward_efficiency(trained, tested) if solvent.all() else math.nan,
        "growth_by_fold": [
            {"fold": fold, "train": train[fold] / tested_for, "test": test[fold] / tested_for}
            for fold, tested_for in enumerate(years)
            if tested_for > 0
        ],
    }


def neighbourhood(job: Job, outcome: Outcome) -> dict[str, Any]:
    """`kept` is the typical fold's neighbourhood score over the chosen cell's own, both beyond breaking even."""
    choosers, kept, even = _choosers(job, outcome), {}, break_even(job.objective)
    numeric = {name: axis for name, axis in job.axes.items() if _ends(axis)}
    if numeric:
        surface = outcome.selection.surface()
        chosen = {choice.split.number: choice.parameters for choice in choosers[0]}
        for fold, cells, scores, means in surface.by_fold():
            ranking = means if job.study.selection.pick == "neighbourhood" else scores
            # Only the mean surface of many instruments is kept, so its own top stands in for their choices.
            cell = _top(ranking) if len(choosers) > 1 else cells.row_of(chosen.get(fold))
            if cell is not None and scores[cell] > even and np.isfinite(means[cell]):
                kept[fold] = (means[cell] - even) / (scores[cell] - even)
    picks = [choice.parameters or {} for own in choosers for choice in _traded(own)]
    on_edge = {
        name: fmean(pick[name] in ends for pick in picks)
        for name, axis in numeric.items()
        if picks and not isinstance(axis, Interval) and len(axis) > 2 and (ends := _ends(axis))
    }
    typical = _shape(median(kept.values())) if kept else {"shape": None, "kept": None}
    return typical | {"on_edge": on_edge, "by_fold": [{"fold": fold} | _shape(kept[fold]) for fold in kept]}


def _shape(kept: float) -> dict[str, Any]:
    return {"shape": "plateau" if kept >= _PLATEAU else "spike", "kept": kept}


def stability(job: Job, outcome: Outcome) -> dict[str, Any]:
    """How often a choice differs from the one before, and the mean move along each axis, as a share of it."""
    traded = [_traded(own) for own in _choosers(job, outcome)]
    picks = [choice.parameters or {} for own in traded for choice in own]
    follows = np.repeat(np.arange(len(traded)), list(map(len, traded)))
    if not (follows := follows[1:] == follows[:-1]).any():
        return {"changed": None, "mean_move": {}}
    moves = {
        name: np.abs(np.diff(_places(axis, np.array([pick[name] for pick in picks], float))))[follows].mean()
        for name, axis in job.axes.items()
        if _ends(axis)
    }
    return {"changed": fmean(compress(map(ne, picks, picks[1:]), follows.tolist())), "mean_move": moves}


def _choosers(job: Job, outcome: Outcome) -> list[list[Choice]]:
    """Each group's choices. A portfolio's are those that any of its instruments followed."""
    choices = list(outcome.selection.choices.values())
    if job.study.selection.scope != "portfolio":
        return choices
    by_fold = {choice.split.number: choice for own in choices for choice in own}
    return [[by_fold[number] for number in sorted(by_fold)]]


def _traded(choices: Sequence[Choice]) -> list[Choice]:
    return [choice for choice in choices if choice.is_traded]


def _ends(axis: Axis) -> tuple[Any, Any] | None:
    """The lowest and highest value of an axis along which there is somewhere to move."""
    ends = (axis.low, axis.high) if isinstance(axis, Interval) else (min(axis), max(axis))
    return ends if is_numeric(axis) and ends[0] != ends[1] else None


def _places(axis: Axis, values: Floats) -> Floats:
    if not isinstance(axis, Interval):
        return np.searchsorted(np.sort(np.array(axis, float)), values) / (len(axis) - 1)
    scale = np.log if axis.log else np.positive
    return (scale(values) - scale(axis.low)) / (scale(axis.high) - scale(axis.low))


def _top(scores: Floats) -> int | None:
    return int(np.nanargmax(scores)) if np.isfinite(scores).any() else None
