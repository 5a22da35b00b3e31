"""Who chooses: each instrument for itself, or a portfolio for all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wfo_dist.engine.job import Job
from wfo_dist.errors import StudyError
from wfo_dist.ledger import portfolio_label
from wfo_dist.simulation.windows import Span
from wfo_dist.study.lengths import measure
from wfo_dist.validation.folds import Fold
from wfo_dist.validation.presence import joined_folds


@dataclass(frozen=True, eq=False)
class Subject:
    """`folds` are those for which it makes a choice."""

    symbols: tuple[str, ...]
    is_portfolio: bool
    folds: tuple[Fold, ...] = ()

    @property
    def label(self) -> str:
        return portfolio_label(self.symbols) if self.is_portfolio else self.symbols[0]

    @property
    def spans(self) -> list[Span]:
        return [fold.training for fold in self.folds]

    @property
    def searched(self) -> Span:
        """From its first training session to its last."""
        return min(fold.train_start for fold in self.folds), max(fold.train_end for fold in self.folds)


def without_folds(job: Job) -> list[Subject]:
    """What trials are counted on, even where the data is too short for a fold."""
    if job.study.selection.scope == "portfolio":
        return [Subject(tuple(job.members), True)]
    return [Subject((symbol,), False) for symbol in job.members]


def subjects(job: Job) -> list[Subject]:
    """Every subject, in symbol order, including those with too short a history to choose anything."""
    found = [
        replace(each, folds=tuple(job.folds if each.is_portfolio else _choosable(job, each.label)))
        for each in without_folds(job)
    ]
    choosing = any(not fold.is_pending for subject in found for fold in subject.folds)
    if not choosing or not any(member.live[:-1].any() for member in job.members.values()):
        longest = max(job.members.values(), key=lambda member: len(member.own))
        settings = job.study.validation
        training = f"validation.train = {settings.train!r}" if settings.train else "half a group of training"
        raise StudyError(
            f"No instrument has the history for validation.warmup = {settings.warmup} and "
            f"{training} while it is live. The longest, {longest.symbol}, has {len(longest.own):,} sessions. "
            "Shorten them, or give more data."
        )
    return found


def member_folds(job: Job, symbol: str) -> Sequence[Fold]:
    """The folds that an instrument has joined, live or not."""
    member, settings = job.members[symbol], job.study.validation
    folds = job.layout.own_folds[symbol] if job.layout else job.folds
    if job.study.selection.scope == "portfolio":
        first = int(np.argmax(member.live))
        return [fold for fold in folds if member.live[first] and (first < fold.test_end or fold.is_pending)]
    if job.layout:
        return folds
    assert settings.train is not None and settings.warmup is not None
    return joined_folds(folds, job.days, member.own, settings.warmup, measure(settings.train))


def _choosable(job: Job, symbol: str) -> list[Fold]:
    live, in_order = job.members[symbol].live, job.study.validation.trains_on_past_only
    return [
        fold
        for fold in member_folds(job, symbol)
        if (live[fold.test_start] or not in_order) and fold.train_start < fold.train_end
    ]
