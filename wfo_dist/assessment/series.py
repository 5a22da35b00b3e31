"""The evidence that needs only the out-of-sample series."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wfo_dist import evidence
from wfo_dist.arrays import Array, Days, Floats
from wfo_dist.assessment.benchmarks import Benchmarks
from wfo_dist.evidence.dependence import FEWEST_SESSIONS, BlockLength
from wfo_dist.evidence.timing import Timing, Traded
from wfo_dist.study.study import Study

_HISTOGRAM_BINS = 30


@dataclass(frozen=True, eq=False)
class Series:
    """A study's returns, and those of simply holding its instruments. `rate` is each session's risk-free return."""

    sessions: Days
    returns: Floats
    held: Floats
    year: float
    rate: float | Floats
    instruments: Callable[[], Iterable[Traded]] = tuple  # One at a time, without those that are `cash`
    cash: Sequence[str] = ()
    benchmarks: Benchmarks | None = None

    def __len__(self) -> int:
        return len(self.sessions)

    def take(self, rows: Array) -> "Series":
        return replace(
            self,
            sessions=self.sessions[rows],
            returns=self.returns[rows],
            held=self.held[rows],
            rate=np.broadcast_to(self.rate, len(self))[rows],
            instruments=lambda: (Traded(*(each[rows] for each in one)) for one in self.instruments()),
        )

    @cached_property
    def excess(self) -> Floats:
        return self.returns - self.rate

    @cached_property
    def holding(self) -> Floats:
        return self.held - self.rate

    @cached_property
    def timing(self) -> Timing:
        return evidence.timing(self.instruments(), len(self))

    @property
    def is_ruined(self) -> bool:
        return bool((self.returns <= -1).any())

    @property
    def sharpe(self) -> float:
        """Yearly."""
        return math.nan if self.is_ruined else evidence.moments(self.excess).sharpe * math.sqrt(self.year)


def describe(series: Series, study: Study) -> dict[str, Any]:
    block = evidence.block_length(series.excess)
    return {
        "block_length": block.length,
        "block_reason": _block_reason(block, len(series)),
        **_intervals(series, block.length, study),
        "effective_sample": _effective_sample(series),
        "market": _market(series, study),
        "regimes": _regimes(series, study),
        "years": _years(series),
        "trend": _trend(series),
    }


def _block_reason(block: BlockLength, sessions: int) -> str:
    if sessions < FEWEST_SESSIONS:
        return f"{sessions} sessions are too few to resample."
    found = f"stands out up to lag {block.memory}" if block.memory else "is faint"
    return f"Autocorrelation {found}, and the Politis-White rule gives blocks of {block.length:.1f} sessions."


def _intervals(series: Series, block: float, study: Study) -> dict[str, Any]:
    names = ("sharpe_interval", "total_return_interval", "annual_return_interval", "max_drawdown_interval")
    if len(series) < FEWEST_SESSIONS:
        return dict.fromkeys((*names, "bootstrap"))
    resamples = study.evidence.resamples
    drawn = evidence.resample_performance(series.returns, block, resamples, study.search.seed, series.rate)
    sharpes = drawn.sharpe * (math.nan if series.is_ruined else math.sqrt(series.year))
    yearly = (1 + drawn.total_return) ** (series.year / len(series)) - 1
    intervals = map(evidence.interval, (sharpes, drawn.total_return, yearly, drawn.max_drawdown))
    counts, edges = np.histogram(sharpes[np.isfinite(sharpes)], _HISTOGRAM_BINS)
    bootstrap = {"resamples": resamples, "sharpe_edges": edges, "sharpe_counts": counts}
    return dict(zip(names, intervals, strict=True)) | {"bootstrap": bootstrap}


def _effective_sample(series: Series) -> dict[str, Any]:
    independent = evidence.effective_sessions(series.excess)
    sharpe, skew, kurtosis = evidence.moments(series.excess)
    needed = evidence.minimum_track_record(sharpe, 0, skew, kurtosis) * len(series) / independent
    return {
        "sessions": len(series),
        "independent_sessions": independent,
        "years": len(series) / series.year,
        "years_needed": math.nan if series.is_ruined else needed / series.year,
    }


def _market(series: Series, study: Study) -> dict[str, Any]:
    """Alpha is a yearly sum of session returns."""
    excess, holding = series.excess, series.holding
    beyond, interval = evidence.beyond_holding(excess, holding), None
    if len(series) >= FEWEST_SESSIONS:
        block = evidence.block_length(beyond).length
        drawn = evidence.resample_alpha(excess, holding, block, study.evidence.resamples, study.search.seed)
        interval = evidence.interval(drawn * series.year)
    beta = evidence.exposure(excess, holding)
    return {"beta": beta, "alpha": beyond.mean() * series.year, "alpha_interval": interval}


def _regimes(series: Series, study: Study) -> dict[str, Any]:
    quarter = max(6, round(series.year / 4))
    kinds = evidence.regimes(series.holding, quarter)
    parts = {name: series.take(marks) for name, marks in kinds.items() if marks.any()}
    of_basket = {
        name: {
            "sessions": len(part),
            "sharpe": part.sharpe,
            "annual_return": part.returns.mean() * part.year,
            "buy_and_hold": part.held.mean() * part.year,
        }
        for name, part in parts.items()
    }
    return of_basket | _trends_by_market(series, quarter, study.execution.combine == "sum")


def _trends_by_market(series: Series, quarter: int, is_summed: bool) -> dict[str, Any]:
    """Markets that trend in opposite ways make a basket that ranges, so each is judged by its own returns.

    A session counts towards a regime by the share of the account's instruments that are in it. Empty for just one.
    """
    names, count = ("trending", "ranging"), 0
    earned, held, inside = np.zeros((3, len(names), len(series)))
    shares = np.zeros(len(series))
    for traded in series.instruments():
        if own := traded.span:
            (returns, holding, _, share), count = traded, count + 1
            shares += share
            kinds = evidence.regimes(holding[own], quarter, by_volatility=False)
            for row, name in enumerate(names if kinds else ()):
                weights = share[own] * kinds[name]
                earned[row, own] += weights * returns[own]
                held[row, own] += weights * holding[own]
                inside[row, own] += weights
    found, shares = {}, np.where(shares > 0, shares, 1)
    for row, name in enumerate(names if count > 1 else ()):
        if sessions := (part := inside[row] / shares).sum():
            interest, holding = np.sum(part * series.rate), held[row] if is_summed else held[row] / shares
            sharpe = math.nan if series.is_ruined else evidence.moments(earned[row, part > 0]).sharpe
            found[name] = {
                "sessions": round(sessions),
                "sharpe": sharpe * math.sqrt(series.year),
                "annual_return": (earned[row].sum() + interest) / sessions * series.year,
                "buy_and_hold": (holding.sum() + interest) / sessions * series.year,
            }
    return found


def _years(series: Series) -> list[dict[str, Any]]:
    years = series.sessions.astype("datetime64[Y]").astype(int) + 1970
    parts = {year: series.take(years == year) for year in sorted(set(years.tolist()))}
    return [
        {
            "year": year,
            "sessions": len(part),
            "sharpe": part.sharpe,
            "return": np.prod(1 + part.returns) - 1,
            "buy_and_hold": np.prod(1 + part.held) - 1,
        }
        for year, part in parts.items()
    ]


def _trend(series: Series) -> dict[str, Any]:
    slope, p_value = evidence.trend(series.excess)
    dwindles = len(series) >= FEWEST_SESSIONS and p_value <= 0.05
    return {"annual_return_change_a_year": slope * series.year**2, "p_value": p_value, "dwindles": dwindles}
