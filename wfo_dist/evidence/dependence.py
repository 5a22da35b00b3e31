"""How much less than its length a series is worth, because its sessions are not independent."""

import math
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats
from wfo_dist.evidence.sharpe import SMALLEST_DENOMINATOR

FEWEST_SESSIONS = 20


class BlockLength(NamedTuple):
    """The mean block, in sessions, and the last lag at which autocorrelation stands out (0 if none)."""

    length: float
    memory: int


def autocorrelations(series: Floats) -> Floats:
    """At every lag from 0, each over the whole length. A series that never varies has none."""
    count = len(series)
    if series.std() < SMALLEST_DENOMINATOR:
        return np.eye(1, count)[0]
    size = 1 << (2 * count - 1).bit_length()
    covariances = np.fft.irfft(np.abs(np.fft.rfft(series - series.mean(), size)) ** 2, size)[:count]
    return covariances / covariances[0]


def block_length(series: Floats) -> BlockLength:
    """The mean block length that minimises the error of a stationary bootstrap's variance.

        (G / g)^(2/3) n^(1/3),  G = sum w(k / M) |k| rho(k),  g = sum w(k / M) rho(k),  for |k| <= M

    `w` is the flat-top window. `M` is twice the first lag from which five autocorrelations in a row lie
    within `2 sqrt(log10(n) / n)`. The result is kept between 1 and `min(3 sqrt(n), n / 3)`. Assumes a
    stationary series. Politis and White (2004), as corrected by Patton, Politis and White (2009).
    """
    count = len(series)
    if count < FEWEST_SESSIONS:
        return BlockLength(1.0, 0)
    run = max(5, int(math.log10(count)))
    widest = math.ceil(math.sqrt(count)) + run
    rho = autocorrelations(series)
    quiet = np.abs(rho[:widest]) < 2 * math.sqrt(math.log10(count) / count)
    settled = np.flatnonzero(np.convolve(quiet, np.ones(run), "valid") == run)
    first_quiet = int(settled[0]) if len(settled) else widest
    width = min(2 * first_quiet, widest)
    lags = np.arange(1, width + 1)
    weighted = 2 * np.minimum(1, 2 * (1 - lags / width)) * rho[lags]
    ratio = abs(weighted @ lags) / max(abs(1 + weighted.sum()), SMALLEST_DENOMINATOR)
    longest = math.ceil(min(3 * math.sqrt(count), count / 3))
    return BlockLength(float(np.clip(ratio ** (2 / 3) * count ** (1 / 3), 1, longest)), first_quiet - 1)


def variance_inflation(series: Floats, block: float) -> float:
    """The variance of the mean under the stationary bootstrap, over what independent sessions would give.

        1 + 2 sum_k ((1 - k / n) q^k + (k / n) q^(n - k)) rho(k),  q = 1 - 1 / block

    This is exact, so it needs no resampling. Politis and Romano (1994), "The stationary bootstrap".
    """
    count = len(series)
    lags = np.arange(1, count)
    one_way = (1 - lags / count) * (1 - 1 / block) ** lags
    return float(1 + 2 * (one_way + one_way[::-1]) @ autocorrelations(series)[1:])


def effective_sessions(series: Floats) -> float:
    """`n / variance_inflation` at the measured block length, and never more than `n`."""
    if len(series) < FEWEST_SESSIONS:
        return float(len(series))
    return len(series) / max(1.0, variance_inflation(series, block_length(series).length))


def effective_signals(positions: Array) -> float:
    """The independent decisions in a series of positions: `n (1 - rho) / (1 + rho)`, from 1 to `n`.

    `rho` is their autocorrelation at one session. Assumes that it fades geometrically with the lag.
    """
    centred = positions - positions.mean()
    if (spread := centred @ centred) < SMALLEST_DENOMINATOR:
        return 1.0
    rho = max(0.0, centred[1:] @ centred[:-1] / spread)
    return max(1.0, float(len(positions) * (1 - rho) / (1 + rho)))


def episodes(positions: Array) -> int:
    """The number of holdings: unbroken runs of long positions, or of short ones."""
    side = np.sign(positions)
    return int(np.count_nonzero(side[:1]) + np.count_nonzero((side[1:] != side[:-1]) & (side[1:] != 0)))
