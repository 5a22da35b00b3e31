"""Simulated markets whose truth is known, and rules to study them with."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.linear_model import Ridge

from wfo_dist import model, portfolio, strategy
from wfo_dist.arrays import Floats
from wfo_dist.indicators import lag, returns, rolling_std, sma

YEAR, VOLATILITY = 252, 0.0126
WARMUP, TRAIN, TEST = 200, 504, 252
LEAD_IN = WARMUP + TRAIN
SESSIONS, TEN_YEARS = LEAD_IN + 6 * YEAR, LEAD_IN + 10 * YEAR
DAYS = np.busday_offset("2000-01-03", np.arange(TEN_YEARS))

Rng = np.random.Generator


@strategy
def trend(bars: Any, fast: int, slow: int, short: bool) -> Any:
    return np.where(sma(bars.close, fast) > sma(bars.close, slow), 1.0, -1.0 * short)


@strategy
def buy_dips(bars: Any, window: int) -> Any:
    return bars.close < sma(bars.close, window)


@strategy
def follow_hint(bars: Any, threshold: float, short: bool) -> Any:
    return np.where(bars["hint"] > threshold, 1.0, -1.0 * short)


@strategy
def recent_hint(bars: Any, window: int) -> Any:
    return np.sign(sma(bars["hint"], window))


@strategy
def coin(bars: Any, seed: int, short: bool, threshold: float = 0.0) -> Any:
    """A position for each week, unrelated to prices and to every other seed's."""
    return np.where(np.sin(bars["toss"] * (100 + seed)) > threshold, 1.0, -1.0 * short)


@strategy
def hold(bars: Any, target: float = 1.0) -> Any:
    return target * (bars.close > 0)


@strategy
def sit_out(bars: Any, seed: int) -> Any:
    """Long, but for one week in twenty. The weeks are unrelated to prices and to every other seed's."""
    return np.sin(bars["toss"] * (100 + seed)) < 0.988


@portfolio
def risk_parity(market: Any, window: int) -> Any:
    inverse = 1 / rolling_std(returns(market.close), window)
    return inverse / market.total(inverse)


@model(estimator=Ridge(), horizon=1)
def forecast(bars: Any) -> Any:
    return [lag(returns(bars.close), ago) for ago in range(3)]


def walk(rng: Rng, sessions: int = SESSIONS, sharpe: float = 0.0, volatility: float = VOLATILITY) -> Floats:
    return volatility * (rng.standard_normal(sessions) + sharpe / math.sqrt(YEAR))


def garch(rng: Rng, sessions: int = SESSIONS, sharpe: float = 0.0, autocorrelation: float = 0.0) -> Floats:
    """GARCH(1, 1) with weights 0.08 and 0.9 and Student's t(8) shocks, at the walk's long-run volatility."""
    shocks, variance = (rng.standard_t(8, sessions) * math.sqrt(6 / 8)).tolist(), 1.0
    for session, shock in enumerate(shocks):
        shocks[session] = shock * math.sqrt(variance)
        variance = 0.02 + 0.08 * shocks[session] ** 2 + 0.9 * variance
    dependent = lfilter([math.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], shocks)
    return VOLATILITY * (dependent + sharpe / math.sqrt(YEAR))


def crashes(rng: Rng, sessions: int = SESSIONS) -> Floats:
    """A fair bet: a calm rise that pays for a fall of 15% on one session in 500."""
    return walk(rng, sessions, volatility=0.003) - 0.15 * ((rng.random(sessions) < 1 / 500) - 1 / 500)


def cash_fund(rng: Rng, sessions: int = SESSIONS) -> Floats:
    """A yearly rate that wanders from 2% and stops at zero, and a little noise in the price."""
    rate = np.maximum(0.02 + np.cumsum(0.0006 * rng.standard_normal(sessions)), 0)
    return rate / YEAR + walk(rng, sessions, volatility=5e-5)


def bars_of(moves: Floats, **columns: Floats) -> pd.DataFrame:
    days = pd.DatetimeIndex(DAYS[: len(moves)], name="time")
    return pd.DataFrame({"close": 100 * np.cumprod(1 + moves), **columns}, days)


def tossed(rng: Rng, moves: Floats) -> pd.DataFrame:
    """With the column that `coin` reads."""
    return bars_of(moves, toss=rng.uniform(0, 2 * np.pi, len(moves))[np.arange(len(moves)) // 5])


def hinted(rng: Rng, sharpe: float, sessions: int = TEN_YEARS, short: bool = True) -> pd.DataFrame:
    """A market without drift, in which `follow_hint` has that true Sharpe ratio."""
    hint, edge = rng.standard_normal(sessions), sharpe * VOLATILITY / math.sqrt(YEAR if short else YEAR / 2)
    return bars_of(walk(rng, sessions) + edge * np.sign(np.roll(hint, 1)), hint=hint)
