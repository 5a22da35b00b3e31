"""Whether a result is only the market: the return beyond holding, and results by kind of period."""

import math
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Bools, Floats
from wfo_dist.evidence.bootstrap import resample
from wfo_dist.evidence.dependence import effective_sessions
from wfo_dist.evidence.sharpe import NORMAL, SMALLEST_DENOMINATOR


class Trend(NamedTuple):
    """The change in mean return per session, and the one-sided p-value of a decline."""

    slope: float
    p_value: float


def exposure(excess: Floats, holding: Floats) -> float:
    """Beta: `cov(excess, holding) / var(holding)`, both net of the risk-free rate. 0 if holding is flat."""
    centred = holding - holding.mean()
    spread = centred @ centred
    return float(centred @ excess / spread) if spread > len(holding) * SMALLEST_DENOMINATOR**2 else 0.0


def beyond_holding(excess: Floats, holding: Floats) -> Floats:
    """Each session's `excess - beta * holding`. Its mean is Jensen's (1968) alpha."""
    return excess - exposure(excess, holding) * holding


def beyond_known_exposure(excess: Floats, holding: Floats) -> Floats:
    """As `beyond_holding`, with each session's beta fitted to the sessions before it alone.

    A rule that buys after falls has a low beta in just those samples where the market rose, which lends it an
    alpha that it did not earn (the bias of Stambaugh 1999, "Predictive regressions"). This series has no such
    bias.
    """
    products, squares = excess * holding, holding * holding
    # One average session at no exposure keeps the first few betas tame.
    known = (np.cumsum(products) - products) / (np.cumsum(squares) - squares + squares.mean() + 1e-300)
    return excess - known * holding


def without_drift(beyond_known: Floats, holding: Floats) -> Floats:
    """Takes from `beyond_known_exposure` what any constant drift of the instrument has left in it.

    Each session's extra exposure is offset, evenly, over all the later sessions, so the exposures add up to
    nothing and each is still known in advance. A beta fitted to the whole period would also offset it on the
    earlier sessions, whose returns set it: that counts against every rule that follows trends, and the more so
    the more instruments it trades. This is the recursive demeaning of Hjalmarsson (2006), "Predictive
    regressions with panel data", written as a series of returns.
    """
    squares = holding * holding
    # Five average sessions more keep the last few offsets tame.
    later = np.cumsum(squares[::-1])[::-1] - squares + 5 * squares.mean() + 1e-300
    offsets = beyond_known * holding / later
    return beyond_known - (np.cumsum(offsets) - offsets) * holding


def resample_alpha(
    excess: Floats, holding: Floats, block: float, resamples: int = 1000, seed: int = 0
) -> Floats:
    """The alpha per session of stationary resamples of both series, with beta fitted anew to each."""
    series = np.stack([excess, holding, excess * holding, holding * holding])
    own, held, product, square = resample(series, block, resamples, seed).means.T
    variance = square - held * held
    varies = variance > np.maximum(SMALLEST_DENOMINATOR**2, 1e-11 * square)
    return own - held * np.divide(product - own * held, variance, out=np.zeros(resamples), where=varies)


def regimes(holding: Floats, length: int, by_volatility: bool = True) -> dict[str, Bools]:
    """Mark each session by the kind of stretch of `length` sessions that it lies in.

    A stretch is trending if the market's `|sum| / sum of |returns|` is above the median stretch's, else
    ranging; volatile if its deviation is above the median, else calm. Sessions after the last whole stretch
    are neither. The labels use the stretch's own returns, so they describe and cannot be traded on.
    """
    stretches = holding[: len(holding) // length * length].reshape(-1, length)
    if len(stretches) < 2:
        return {}
    straightness = np.abs(stretches.sum(axis=1)) / np.maximum(
        np.abs(stretches).sum(axis=1), SMALLEST_DENOMINATOR
    )
    kinds = {"trending": (trending := _above_median(straightness)), "ranging": ~trending}
    if by_volatility:
        volatile = _above_median(stretches.std(axis=1))
        kinds |= {"calm": ~volatile, "volatile": volatile}
    rest = np.zeros(len(holding) - stretches.size, bool)
    return {name: np.concatenate([np.repeat(marks, length), rest]) for name, marks in kinds.items()}


def trend(excess: Floats) -> Trend:
    """The least-squares slope of returns on time.

    Its standard error is White's (1980), widened by the `effective_sessions` of the residuals.
    """
    time = np.arange(len(excess)) - (len(excess) - 1) / 2
    if len(excess) < 3:
        return Trend(math.nan, math.nan)
    slope = float(time @ excess / (time @ time))
    residuals = excess - excess.mean() - slope * time
    if residuals.std() < SMALLEST_DENOMINATOR:
        return Trend(slope, math.nan)
    inflation = len(excess) / effective_sessions(residuals)
    error = math.sqrt(inflation * np.square(time * residuals).sum()) / float(time @ time)
    return Trend(slope, NORMAL.cdf(slope / error))


def _above_median(values: Floats) -> Bools:
    return values > np.sort(values)[(len(values) - 1) // 2]
