"""Rolling and anchored folds, as positions in the study's calendar.

With warm-up 2, train 4, test 3 and a purge or embargo of 1 (`w` warm-up, `=` training, `-` left out, `T` test):

    session  0 1 2 3 4 5 6 7 8 9 10
    fold 0   w w = = = - T T T
    fold 1             = = = - T T
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from wfo_dist.arrays import ONE_DAY, Bools, Days
from wfo_dist.errors import StudyError
from wfo_dist.study.study import Study
from wfo_dist.study.validation import Period, ValidationSettings, measure
from wfo_dist.validation.presence import warm_from
from wfo_dist.validation.split import Split, clipped, length
from wfo_dist.validation.splitter import Signals, Splitter

MAX_FOLDS = 20_000


class TooEarly(StudyError):
    """`validation.first_test` leaves no room for the training before it."""


class RollingSplitter(Splitter):
    is_sequential = True

    def split(self, study: Study, signals: Signals) -> list[Split]:
        folds = walk_forward(self.panel.calendar, self.panel.coming, self.settings)
        return self._without_excluded(folds) if self.settings.exclude else folds

    def _without_excluded(self, folds: list[Split]) -> list[Split]:
        """The purge comes before each period too, so that no label reaches into it."""
        calendar, kept = self.panel.calendar, ~excluded(self.panel.calendar, self.settings)
        for start in np.flatnonzero(kept[:-1] & ~kept[1:]) + 1:
            kept[max(start - self.purge, 0) : start] = False
        edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).tolist()
        spans = list(zip(edges[::2], edges[1::2], strict=True))
        cut = [replace(fold, train=clipped(spans, fold.training)) for fold in folds]
        if empty := next((fold for fold in cut if not fold.train), None):
            raise StudyError(
                f"validation.exclude leaves fold {empty.number}, which tests from {self.panel.days[empty.testing[0]]}, "
                "no session to train on. Lengthen validation.train, or exclude less."
            )
        if changed := [fold for fold, whole in zip(cut, folds, strict=True) if fold.train != whole.train]:
            self.notes.append(
                f"validation.exclude shortens the training of {len(changed):,} fold(s), to as little as "
                f"{min(length(fold.train) for fold in changed):,} sessions. The account still trades through it."
            )
        else:
            self.notes.append(
                f"validation.exclude does nothing: it has no session that a fold of {calendar[0]} to {calendar[-1]} "
                "trains on."
            )
        return cut

    def own_splits(self, symbol: str) -> Sequence[Split]:
        """An instrument that chooses for itself joins once it has the warm-up and a training window of its own."""
        if self.is_portfolio:
            return self.splits
        assert self.settings.train is not None
        own, days, train = self.panel.members[symbol].own, self.panel.days, measure(self.settings.train)
        if len(own) <= self.warmup:
            return []
        if isinstance(train, Period):
            ready = int(np.searchsorted(days, train.after(days[own[self.warmup]])))
        else:
            ready = int(own[self.warmup + train - 1]) + 1 if len(own) >= self.warmup + train else len(days)
        warm = warm_from(own, self.warmup)
        return [_trained_from(split, warm) for split in self.splits if split.test[0][0] >= ready]

    @property
    def judged_sessions(self) -> int:
        return self.first_test


def excluded(sessions: Days, settings: ValidationSettings) -> Bools:
    """Whether each session lies in a period of `validation.exclude`."""
    found = np.zeros(len(sessions), bool)
    for first, last in settings.exclude or ():
        found |= (np.datetime64(first) <= sessions) & (sessions <= np.datetime64(last))
    return found


def _trained_from(split: Split, first: int) -> Split:
    if split.train[0][0] >= first:
        return split
    end = split.training[1]
    return replace(split, train=clipped(split.train, (first, end)) or ((end, end),))


def walk_forward(calendar: Days, coming: np.datetime64, settings: ValidationSettings) -> list[Split]:
    """`coming` is the session expected after the calendar's last."""
    if settings.train is None or settings.test is None:
        missing = "train" if settings.train is None else "test"
        raise StudyError(f'validation.{missing} is missing. Give sessions (756) or a length ("3y").')
    warmup, purge = settings.warmup or 0, (settings.purge or 0) + (settings.embargo or 0)
    if warmup >= len(calendar):
        raise _too_short(calendar, settings)
    days = np.append(calendar, coming)
    boundaries = _boundaries(days, settings, measure(settings.train), measure(settings.test))
    if boundaries(0)[1] >= len(calendar):
        raise _too_short(calendar, settings)
    if boundaries(0)[0] < warmup:
        raise _too_early(days, settings, boundaries)

    folds: list[Split] = []
    for number in count():
        train_start, test_start = boundaries(number)
        test_end = boundaries(number + 1)[1]
        if test_start > len(calendar):
            break
        if test_end == test_start:  # A calendar period without a session.
            continue
        if settings.walk == "anchored":
            train_start = warmup
        if test_start - purge - train_start < 1:
            raise StudyError(
                f"validation.train = {settings.train!r} with a purge and embargo of {purge} leaves no session "
                f"to train on before {days[test_start]}. Lengthen train, or shorten them."
            )
        if len(folds) == MAX_FOLDS:
            raise StudyError(
                f"validation.test = {settings.test!r} gives over {MAX_FOLDS:,} folds. Lengthen it."
            )
        folds.append(
            Split(
                len(folds),
                ((train_start, test_start - purge),),
                ((test_start, min(test_end, len(calendar))),),
            )
        )
    return folds


def _boundaries(
    days: Days, settings: ValidationSettings, train: int | Period, test: int | Period
) -> Callable[[int], tuple[int, int]]:
    """Fold number to the first sessions of its rolling training and of its test."""
    warmup = settings.warmup or 0

    def session(day: np.datetime64) -> int:
        return int(np.searchsorted(days, day))

    # Every calendar boundary is one step from `origin`, which lies `lead` before the first test.
    lead = Period()
    if settings.first_test:
        origin = np.datetime64(settings.first_test, "D")
    elif isinstance(train, Period):
        origin, lead = days[warmup], train
    else:
        origin = days[warmup + train] if warmup + train < len(days) else days[-1] + ONE_DAY
    first = session(lead.after(origin))

    def boundaries(number: int) -> tuple[int, int]:
        if isinstance(test, int):
            start = first + number * test
            if isinstance(train, int):
                return start - train, start
            anchor, offset = (origin, lead) if number == 0 else (days[min(start, len(days) - 1)], Period())
        else:
            anchor, offset = origin, lead + test * number
            start = session(offset.after(anchor))
            if isinstance(train, int):
                return start - train, start
        opens = (offset + train * -1).after(anchor)
        # Markets close for up to a week, so data that starts that soon after a boundary covers it.
        return (session(opens) if opens > days[0] - 7 * ONE_DAY else -1), start

    return boundaries


def _too_short(calendar: Days, settings: ValidationSettings) -> StudyError:
    have = f"The data has {len(calendar):,} sessions, {calendar[0]} to {calendar[-1]}"
    if settings.first_test and np.datetime64(settings.first_test) > calendar[-1]:
        return StudyError(
            f"validation.first_test = {settings.first_test} is too late. {have}. Set it earlier."
        )
    return StudyError(
        f"The history is too short for validation.warmup = {settings.warmup} and validation.train = "
        f"{settings.train!r}, with a session left to test on. {have}. Shorten them, or give more data."
    )


def _too_early(days: Days, settings: ValidationSettings, at: Callable[[int], tuple[int, int]]) -> StudyError:
    fitting = (at(number) for number in range(MAX_FOLDS))
    start = next((test for train, test in fitting if train >= (settings.warmup or 0)), len(days))
    remedy = f"set it to {days[start]} or later" if start < len(days) - 1 else "shorten them"
    return TooEarly(
        f"validation.first_test = {settings.first_test} leaves too short a history for warmup = "
        f"{settings.warmup} and train = {settings.train!r}: the data starts on {days[0]}. "
        f"Give earlier data, or {remedy}."
    )
