"""Where and how to hide the future from a strategy, so that a few reruns expose look-ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice, tee
from typing import TypeVar

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.data.instrument import Instrument

Item = TypeVar("Item")

_PRICES = {"open": 1.0, "high": 1.1, "low": 0.9, "close": 1.0}  # Large jumps widen the bars too.
_SHORTEST_DATA = 500
_MOST_RANKED = 1024
_TURNS_AT_LARGE_MOVES = 6
_JUMPS = (1, -1, 4, -4)


@dataclass(frozen=True)
class Cut:
    """The bars after `bar` are removed or, with a `jump`, moved up or down by that power of two.

    A jump exposes a rule that looks ahead only when a large move is coming.
    """

    bar: int
    jump: int = 0

    def apply(self, instrument: Instrument) -> Instrument:
        if not self.jump:
            return instrument.take(slice(self.bar + 1))
        legs = tuple(
            Cut(self.bar, self.jump * (-1) ** place).apply(leg) for place, leg in enumerate(instrument.legs)
        )
        columns = {}
        for place, (name, values) in enumerate(instrument.columns.items()):
            columns[name] = moved = values.copy()
            future = moved[self.bar + 1 :]
            if name in _PRICES:
                future *= 2.0**self.jump * _PRICES[name] ** (abs(self.jump) - 1)
            else:
                # Others stay within their range, since they may be codes, and do not all move together.
                rises = (self.jump > 0) == bool((self.bar >> (place % 3)) & 1)
                future[:] = (np.fmax if rises else np.fmin).reduce(values)
            moved.setflags(write=False)
        return replace(instrument, columns=columns, legs=legs)


class Cuts:
    """Those of one instrument. What depends on its bars alone is found once, for all the cells."""

    def __init__(self, instrument: Instrument) -> None:
        close, session = instrument.columns["close"], instrument.session
        self._last = len(instrument) - 1
        self._move = np.diff(close) / np.maximum(np.abs(close[:-1]), 1e-300)
        self._session_ends = np.flatnonzero(session[1:] != session[:-1])
        self._near_large_moves = tee(_around_largest_moves(instrument, self._move), 1)[0]  # Read by copies
        gaps = map(np.isnan, _columns(instrument))
        self._gap_ends = [ends for gap in gaps if len(ends := np.flatnonzero(gap[:-1] & ~gap[1:]))]

    def to_try(self, values: Array, random: np.random.Generator, shortest: int, turn: int) -> Iterator[Cut]:
        """Cuts at every bar, those likeliest to expose look-ahead first. Each `turn` starts with other kinds.

        Data is never made shorter than `shortest`, which a rule's own compiled loops may not survive.
        """
        last, session_ends = self._last, self._session_ends
        if last < 1:
            return
        shortest = min(max(shortest, _SHORTEST_DATA), last // 2)
        rows = (values if np.isfinite(values).all() else np.nan_to_num(values)).reshape(-1, last + 1)
        steps = rows[:, :last].copy()
        steps[:, 1:] -= rows[:, : last - 1]
        changes = np.flatnonzero((steps != 0).any(axis=0))

        def removing(find: Callable[[], Iterable[int]]) -> Iterator[Cut]:
            for bar in find():
                yield Cut(int(bar), 0 if bar >= shortest else _JUMPS[random.integers(len(_JUMPS))])

        kinds = [
            # The luckiest trades
            removing(lambda: changes[_largest(np.sign(steps[0, changes]) * self._move[changes])]),
            (
                Cut(int(random.integers(last)), _JUMPS[count % len(_JUMPS)])
                for count in range(turn, turn + last)
            ),
            removing(lambda: islice(copy(self._near_large_moves), turn % _TURNS_AT_LARGE_MOVES, None)),
            removing(lambda: random.permutation(2 ** np.arange(shortest.bit_length()).repeat(2) - 1)),
            removing(lambda: random.permutation(changes)),
            removing(lambda: _in_turn(map(random.permutation, self._gap_ends))),
            removing(lambda: _isolated_one_bar_targets(changes, last)),
            removing(lambda: random.permutation(session_ends) if len(session_ends) < last else ()),
            removing(lambda: random.permutation(last)),
        ]
        start = 2 * turn % len(kinds)
        tried = set()
        for cut in _in_turn(kinds[start:] + kinds[:start]):
            if cut not in tried:
                tried.add(cut)
                yield cut


def has_gap(instrument: Instrument, bar: int) -> bool:
    return any(np.isnan(values[bar]) for values in _columns(instrument))


def _columns(instrument: Instrument) -> list[Floats]:
    return [values for part in (instrument, *instrument.legs[1:]) for values in part.columns.values()]


def _largest(values: Array) -> Ints:
    """Positions of the largest values, largest first."""
    top = (
        np.argpartition(-values, _MOST_RANKED)[:_MOST_RANKED]
        if len(values) > 4 * _MOST_RANKED
        else np.arange(len(values))
    )
    return top[np.argsort(-values[top])]


def _around_largest_moves(instrument: Instrument, move: Floats) -> Iterator[int]:
    """Bars just before the largest falls and rises of each column, and just after those of the close."""

    def extremes(steps: Floats) -> Iterator[int]:
        order = _largest(np.nan_to_num(np.abs(steps)))
        yield from _in_turn([order[steps[order] < 0], order[steps[order] > 0]])

    others = (extremes(np.diff(values)) for values in _columns(instrument))
    yield from _in_turn([extremes(move), _in_turn(others), extremes(np.append(0, move[:-1]))])


def _isolated_one_bar_targets(changes: Ints, last: int) -> Ints:
    """Targets that last one bar, the farthest from other changes first: honest whipsaws come in clusters."""
    gaps = np.diff(changes, prepend=0, append=last)
    single = np.flatnonzero(gaps[1:-1] == 1)
    return changes[single][_largest(np.minimum(gaps[single], gaps[single + 2]))]


def _in_turn(sources: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """One item from each source, then another from each. A source is not started before its turn."""
    waiting = deque(map(iter, sources))
    while waiting:
        for item in islice(source := waiting.popleft(), 1):
            waiting.append(source)
            yield item
