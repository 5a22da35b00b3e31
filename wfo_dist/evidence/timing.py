"""What a strategy earns by when it holds each instrument, apart from what it earns by holding it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.evidence.market import beyond_holding, beyond_known_exposure, without_drift

_JUMP = 6  # Mean absolute returns, which is 4.8 standard deviations of normal ones
_POSITIONS_TRIED = 256


class Traded(NamedTuple):
    """One instrument, by session. Returns are over the risk-free rate, and 0 where it takes no part."""

    returns: Floats  # Of an account that trades it alone, or its part of the shared one over its share
    holding: Floats  # Of one that holds it
    position: Floats  # Carried into the session, in any unit
    share: Floats  # Of the account that all the instruments share

    @property
    def span(self) -> slice | None:
        """From the first session on which it takes part to the last."""
        part = self.share != 0
        return slice(int(part.argmax()), len(part) - int(part[::-1].argmax())) if part.any() else None


class Timing(NamedTuple):
    """The return beyond holding, with each beta `fitted` to the whole period, and the versions to be `tested`.

    For one instrument those are `fitted` and `beyond_known_exposure`. Their small biases would add up over
    several instruments while the noise averaged out, so then the only one is the sum of each one's `without_drift`.
    `missed` is what the sum of their squares lacks because the positions happened to miss jumps.
    """

    fitted: Floats
    tested: tuple[Floats, ...]
    missed: float


def timing(instruments: Iterable[Traded], sessions: int) -> Timing:
    """Each instrument has a beta of its own, so leaning towards those that drift upwards earns nothing.

    A rule that was out during a few crashes shows none of their risk. Without an edge its positions `d` (less
    their mean) could have met the jumps `J` on any session, so the variance that these add is taken as at least

        sum over jumps s of the mean over sessions t of (d[t] . J[s])^2

    which is their variance in a permutation test of the positions.
    """
    (fitted, known, driftless, met), count = np.zeros((4, sessions)), 0
    tried = np.linspace(0, sessions - 1, min(sessions, _POSITIONS_TRIED)).astype(int)
    positions, jumps = [], []
    for traded in instruments:
        if not (own := traded.span):
            continue
        returns, holding, position, share = traded
        beyond = share[own] * beyond_holding(returns[own], holding[own])
        fitted[own] += beyond
        beyond_known = share[own] * beyond_known_exposure(returns[own], holding[own])
        known[own] += beyond_known
        driftless[own] += without_drift(beyond_known, holding[own])
        count += 1
        sizes = np.abs(holding[own])
        if (jumped := sizes > _JUMP * sizes.mean()).any() and (carried := position * holding).any():
            met[own] += beyond * jumped
            # In units of holding, whatever the sizing.
            scale = (carried @ returns) / (carried @ carried)
            positions.append(scale * (position[tried] - position[own].mean()) * (share[tried] > 0))
            jumps.append(np.zeros(sessions, np.float32))
            jumps[-1][own] = share[own] * holding[own] * jumped
    tested = (driftless,) if count > 1 else (fitted, known)
    if not jumps:
        return Timing(fitted, tested, 0.0)
    moves = np.array(jumps)
    outcomes = np.array(positions, np.float32).T @ moves[:, moves.any(axis=0)]
    return Timing(fitted, tested, max(0.0, float(np.square(outcomes).sum() / len(tried) - met @ met)))


def is_cash(closes: Floats, per_year: float) -> bool:
    """Whether prices are those of a fund that only earns interest: they vary by under 1.5% a year, and gain more.

    Years of rates near zero can leave it gaining less. It then still gains more than its deepest fall, of under 1%.
    """
    if len(closes) < 3 or closes.min() <= 0:
        return False
    returns = closes[1:] / closes[:-1] - 1
    variation, fall = returns.std() * np.sqrt(per_year), (1 - closes / np.maximum.accumulate(closes)).max()
    only_gains = variation < returns.mean() * per_year or fall < min(0.01, closes[-1] / closes[0] - 1)
    return bool(variation < 0.015 and only_gains)
