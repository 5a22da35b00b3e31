"""Folds that follow dated events, as positions.

With train 3 and purge 1 (`E` event, `=` training, `-` purged, `T` test):

    events  . E . . . . . . E . . . . .
    fold 0      = = - T T T T
    fold 1                    = = - T T

An event may be news to the market, so nothing reacts to it until its own session is over.
"""

import numpy as np

from wfo_dist.arrays import Days
from wfo_dist.validation.folds import Fold


def event_folds(days: Days, events: Days, train: int, purge: int, ready: int) -> list[Fold]:
    """A fold for each event that leaves a session to test before the next, and trains from `ready` on.

    `days` is the calendar with the coming session added, and `events` are in order.
    """
    coming = len(days) - 1
    starts = np.searchsorted(days, events[events >= days[0]], "right").tolist()
    folds: list[Fold] = []
    for start, following in zip(starts, [*starts[1:], len(days)], strict=False):
        if start >= ready and start + train < following:
            folds.append(
                Fold(len(folds), start, start + train - purge, start + train, min(following, coming))
            )
    return folds
