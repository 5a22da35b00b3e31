"""Where and how to hide the future from a strategy, so that few reruns expose a peek."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice
from typing import TypeVar

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.data.instrument import Instrument

Item = TypeVar("Item")

_PRICES = ("open", "high", "low", "close")
_SHORTEST_DATA = 500
_SUSPECTS = 4096


@dataclass(frozen=True)
class Cut:
    """The bars after `bar` are removed or, with a `jump`, moved up or down by that power of two.

    A jump sets off a peek that waits for a large move, wherever the cut is.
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
                future *= 2.0**self.jump
            else:
                # Others stay within their range, since they may be codes, and do not all move together.
                rises = (self.jump > 0) == bool((self.bar >> (place % 3)) & 1)
                future[:] = (np.fmax if rises else np.fmin).reduce(values)
            moved.setflags(write=False)
        return replace(instrument, columns=columns, legs=legs)


def cuts_to_try(
    instrument: Instrument, values: Array, random: np.random.Generator, shortest: int, turn: int
) -> Iterator[Cut]:
    """Cuts, the most telling first, until every bar has had one. Each `turn` starts with other kinds.

    Data is never made shorter than `shortest`, which a rule's own compiled loops may not survive.
    """
    last = len(instrument) - 1
    if last < 1:
        return
    shortest = min(max(shortest, _SHORTEST_DATA), last // 2)
    rows = np.nan_to_num(values.reshape(-1, last + 1))
    steps = np.diff(rows, prepend=0)[:, :last]
    changes = np.flatnonzero(steps.any(axis=0))
    close = instrument.columns["close"]
    move = np.diff(close) / np.maximum(np.abs(close[:-1]), 1e-300)
    blips = changes[:-1][np.diff(changes) == 1]
    anywhere = random.integers(last, size=_SUSPECTS)
    removals: list[Iterable[int]] = [
        changes[_largest((np.sign(steps[0]) * move)[changes])],  # Trades that were luckiest.
        _surprises(instrument, move),
        random.permutation(changes),
        _before_gaps_end(instrument, random),
        random.permutation(blips),
        random.permutation(np.flatnonzero(instrument.session[1:] != instrument.session[:-1])),
        anywhere,
    ]
    early = [2**power - 1 for power in range(shortest.bit_length())]
    kinds = [
        (Cut(int(bar), 0 if bar >= shortest else int(random.choice([-1, 1]))) for bar in bars)
        for bars in removals
    ]
    kinds.insert(1, (Cut(int(bar), jump) for bar in anywhere[::-1] for jump in (1, -4)))
    kinds.insert(3, (Cut(bar, jump) for bar in random.permutation(early).tolist() for jump in (4, -1)))
    start = turn * 4 % len(kinds)
    rest = (Cut(bar, 0 if bar >= shortest else jump) for bar, jump in zip(range(last), cycle((1, -1))))
    tried = set()
    for cut in chain(_in_turn(kinds[start:] + kinds[:start]), rest):
        if cut not in tried:
            tried.add(cut)
            yield cut


def has_gap(instrument: Instrument, bar: int) -> bool:
    return any(np.isnan(values[bar]) for values in _columns(instrument))


def _columns(instrument: Instrument) -> list[Floats]:
    return [values for part in (instrument, *instrument.legs[1:]) for values in part.columns.values()]


def _largest(values: Floats) -> Ints:
    """Positions of the largest values, largest first."""
    top = (
        np.argpartition(-values, _SUSPECTS)[:_SUSPECTS]
        if len(values) > 4 * _SUSPECTS
        else np.arange(len(values))
    )
    return top[np.argsort(-values[top])]


def _surprises(instrument: Instrument, move: Floats) -> Iterator[int]:
    """Bars before the largest falls and rises: of the close, and half as often of the other columns."""

    def extremes(steps: Floats) -> Iterator[int]:
        order = _largest(np.nan_to_num(np.abs(steps)))
        yield from _in_turn([order[steps[order] < 0], order[steps[order] > 0]])

    others = (extremes(np.diff(values)) for values in _columns(instrument))
    yield from _in_turn([extremes(move), _in_turn(others)])


def _before_gaps_end(instrument: Instrument, random: np.random.Generator) -> Iterator[int]:
    gaps = map(np.isnan, _columns(instrument))
    yield from _in_turn(random.permutation(np.flatnonzero(gap[:-1] & ~gap[1:])) for gap in gaps)


def _in_turn(sources: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """One item from each source, then another from each. A source is not started before its turn."""
    waiting = deque(map(iter, sources))
    while waiting:
        for item in islice(source := waiting.popleft(), 1):
            waiting.append(source)
            yield item
