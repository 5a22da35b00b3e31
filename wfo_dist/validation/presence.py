"""When an instrument takes part in a study."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wfo_dist.arrays import Bools, Days, Ints
from wfo_dist.study.lengths import Period
from wfo_dist.validation.folds import Fold

GRACE_SESSIONS = 5


def live_sessions(own: Ints, warmup: int, sessions: int) -> Bools:
    """Whether an instrument is past its warm-up and has a bar on the session or one of the five before.

    `own` holds the calendar positions of the sessions on which it has bars.
    """
    live = np.zeros(sessions + GRACE_SESSIONS, bool)
    if len(own) >= warmup:
        live[own[0] : own[-1] + GRACE_SESSIONS + 1] = True
        for before in np.flatnonzero(np.diff(own) > GRACE_SESSIONS + 1).tolist():
            live[own[before] + GRACE_SESSIONS + 1 : own[before + 1]] = False
        live[: warm_from(own, warmup)] = False
    return live[:sessions]


def warm_from(own: Ints, warmup: int) -> int:
    """The first calendar session after an instrument's own warm-up."""
    return int(own[warmup - 1]) + 1 if warmup else int(own[0])


def joined_folds(
    folds: Sequence[Fold], days: Days, own: Ints, warmup: int, train: int | Period
) -> list[Fold]:
    """The folds from the first one that the instrument has the history for, clipped to its warm-up.

    `days` is the calendar with the coming session added.
    """
    if len(own) <= warmup:
        return []
    if isinstance(train, Period):
        ready = int(np.searchsorted(days, train.after(days[own[warmup]])))
    else:
        ready = int(own[warmup + train - 1]) + 1 if len(own) >= warmup + train else len(days)
    warm = warm_from(own, warmup)
    return [
        fold if fold.train_start >= warm else replace(fold, train_start=min(warm, fold.train_end))
        for fold in folds
        if fold.test_start >= ready
    ]


def sessions_per_year(calendar: Days) -> int:
    """252, 365, 52 or 12, by the spacing of the sessions."""
    if len(calendar) < 2:
        return 252
    gap = np.median(np.diff(calendar).astype(int))
    if gap > 4:
        return 12 if gap > 20 else 52
    # Two sevenths for a market that never closes; at most a sixth for one that opens on Sundays.
    return 365 if np.mean(~np.is_busday(calendar)) > 0.22 else 252
