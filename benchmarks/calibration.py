"""How often the verdict is wrong, and the interval right, on simulated markets whose truth is known.

    python -m benchmarks.calibration [--studies 400] [--case NAME]

Every study goes through `wfo_dist.run`, without costs. The exit status is 1 if a rate misses its target by
more than sampling error.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import binom

import wfo_dist
from wfo_dist import strategy
from wfo_dist.arrays import Floats
from wfo_dist.indicators import sma

YEAR, VOLATILITY = 252, 0.0126
WARMUP, TRAIN, TEST = 200, 504, 252
LEAD_IN = WARMUP + TRAIN
SESSIONS = LEAD_IN + 6 * YEAR
CROSSINGS = {"fast": [5, 10, 20, 40], "slow": [50, 100, 200]}
# The chance, on each side, that a rate exactly on its target is reported as a miss.
FALSE_ALARM = 0.005

Rng = np.random.Generator
Draws = Iterator[tuple[Rng, Path]]


@strategy
def buy_dips(bars: Any, window: int) -> Any:
    return bars.close < sma(bars.close, window)


@strategy
def follow_hint(bars: Any, threshold: float, short: bool) -> Any:
    return np.where(bars["hint"] > threshold, 1.0, -1.0 * short)


@strategy
def coin(bars: Any, seed: int, short: bool) -> Any:
    """A position for each week, unrelated to prices and to every other seed's."""
    return np.where(np.sin(bars["toss"] * (100 + seed)) > 0, 1.0, -1.0 * short)


@strategy
def hold(bars: Any) -> Any:
    return bars.close > 0


def walk(rng: Rng, sessions: int = SESSIONS, sharpe: float = 0.0) -> Floats:
    return VOLATILITY * (rng.standard_normal(sessions) + sharpe / math.sqrt(YEAR))


def garch(rng: Rng, sessions: int = SESSIONS, sharpe: float = 0.0, autocorrelation: float = 0.0) -> Floats:
    """GARCH(1, 1) with weights 0.08 and 0.9 and Student's t(8) shocks, at the walk's long-run volatility."""
    shocks, variance = (rng.standard_t(8, sessions) * math.sqrt(6 / 8)).tolist(), 1.0
    for session, shock in enumerate(shocks):
        shocks[session] = shock * math.sqrt(variance)
        variance = 0.02 + 0.08 * shocks[session] ** 2 + 0.9 * variance
    dependent = lfilter([math.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], shocks)
    return VOLATILITY * (dependent + sharpe / math.sqrt(YEAR))


def bars_of(returns: Floats, **columns: Floats) -> pd.DataFrame:
    days = pd.DatetimeIndex(np.busday_offset("2000-01-03", np.arange(len(returns))), name="time")
    return pd.DataFrame({"close": 100 * np.cumprod(1 + returns), **columns}, days)


def run(rule: Any, params: dict[str, Any], bars: Any, store: Path) -> Any:
    study = {
        "strategy": {"use": rule},
        "params": params,
        "execution": {"cost_bps": 0, "fill": "close"},
        "validation": {"warmup": WARMUP, "train": TRAIN, "test": TEST},
        "evidence": {"noise_paths": 0},  # They play no part in the verdict.
    }
    return wfo_dist.run(study, bars, store, ray="off")


def passes(*study: Any) -> bool:
    return run(*study).summary["verdict"] == "pass"


def one_study(
    rule: Any, params: dict[str, Any], returns: Callable[[Rng], Floats], draws: Draws
) -> Iterator[bool]:
    return (passes(rule, params, bars_of(returns(rng)), store) for rng, store in draws)


def best_specification(
    count: int, market_sharpe: float, draws: Draws, forget: bool = False
) -> Iterator[bool]:
    """Rerun the best of many. Other bars leave a specification the same, so one ledger serves every draw."""
    short = market_sharpe == 0
    toss = np.random.default_rng(0).uniform(0, 2 * np.pi, SESSIONS)[np.arange(SESSIONS) // 5]
    held = np.array([coin({"toss": toss}, seed, short) for seed in range(count)])[:, LEAD_IN - 1 : -1]
    ledger = None
    for rng, store in draws:
        bars = bars_of(returns := walk(rng, sharpe=market_sharpe), toss=toss)
        if ledger is None and not forget:
            for seed in range(count):
                run(coin, {"seed": seed, "short": short}, bars, ledger := store)
        earned = held * returns[LEAD_IN:]
        best = int(np.argmax(earned.mean(axis=1) / earned.std(axis=1)))
        summary = run(coin, {"seed": best, "short": short}, bars, ledger or store).summary
        assert summary["evidence"]["hindsight"] is None, "deflation alone must do the work here"
        yield summary["verdict"] == "pass"


def best_instruments(draws: Draws, forget: bool = False) -> Iterator[bool]:
    params = CROSSINGS | {"short": True}
    for rng, store in draws:
        market = {f"S{number}": bars_of(walk(rng)) for number in range(12)}
        rows = run("sma_cross", params, market, store).summary["evidence"]["instruments"]
        best = {
            row["symbol"]: market[row["symbol"]] for row in sorted(rows, key=lambda row: -row["sharpe"])[:3]
        }
        yield passes("sma_cross", params, best, store / "fresh" if forget else store)


def best_cell(draws: Draws) -> Iterator[bool]:
    for rng, store in draws:
        bars = bars_of(walk(rng))
        surface = run("sma_cross", CROSSINGS | {"short": True}, bars, store).surface
        fast, slow = surface.groupby(["fast", "slow"])["train_score"].mean().idxmax()
        yield passes("sma_cross", {"fast": fast, "slow": slow, "short": True}, bars, store)


def planted_edge(short: bool, draws: Draws) -> Iterator[bool]:
    """Ten years in which following a hint has a true Sharpe ratio of 1, in a market without drift."""
    sessions, edge = LEAD_IN + 10 * YEAR, VOLATILITY / math.sqrt(YEAR) * (1 if short else math.sqrt(2))
    for rng, store in draws:
        hint = rng.standard_normal(sessions)
        bars = bars_of(walk(rng, sessions) + edge * np.sign(np.roll(hint, 1)), hint=hint)
        yield passes(follow_hint, {"threshold": [-0.01, 0.0, 0.01], "short": short}, bars, store)


def covers(returns: Callable[..., Floats], draws: Draws) -> Iterator[bool]:
    for rng, store in draws:
        low, high = run(hold, {}, bars_of(returns(rng, sharpe=0.5)), store).summary["evidence"][
            "sharpe_interval"
        ]
        yield low <= 0.5 <= high


@dataclass(frozen=True)
class Case:
    """The share of `outcomes` that are true should lie between `low` and `high`."""

    outcomes: Callable[[Draws], Iterator[bool]]
    low: float = 0.0
    high: float = 0.05

    def count(self, studies: int) -> int:
        with tempfile.TemporaryDirectory() as folder:
            draws = ((np.random.default_rng([1, n]), Path(folder, str(n))) for n in range(studies))
            return sum(self.outcomes(draws))

    def holds(self, count: int, studies: int) -> bool:
        too_few, too_many = binom.cdf(count, studies, self.low), binom.sf(count - 1, studies, self.high)
        return min(too_few, too_many) >= FALSE_ALARM


RISING = partial(walk, sharpe=0.7)
CASES = {
    "driftless walk": Case(partial(one_study, "sma_cross", CROSSINGS | {"short": True}, walk)),
    "GARCH": Case(partial(one_study, "sma_cross", CROSSINGS | {"short": True}, garch)),
    "rising walk, long-only trend": Case(partial(one_study, "sma_cross", CROSSINGS, RISING)),
    "rising walk, long-only dips": Case(partial(one_study, buy_dips, {"window": [20, 50, 200]}, RISING)),
    "best of 12": Case(partial(best_specification, 12, 0.0)),
    "best of 100": Case(partial(best_specification, 100, 0.0)),
    "best of 100, rising walk, long-only": Case(partial(best_specification, 100, 0.7)),
    "best 3 of 12 instruments": Case(best_instruments),
    "best cell": Case(best_cell),
    # Controls: these must fool a store that has not seen the search, or the cases above prove nothing.
    "best of 100, in a fresh store": Case(partial(best_specification, 100, 0.0, forget=True), 0.25, 1.0),
    "best 3 of 12 instruments, in a fresh store": Case(partial(best_instruments, forget=True), 0.25, 1.0),
    "planted edge, long and short": Case(partial(planted_edge, True), 0.8, 1.0),
    "planted edge, long-only": Case(partial(planted_edge, False), 0.8, 1.0),
    "coverage, normal": Case(partial(covers, walk), 0.93, 0.97),
    "coverage, GARCH": Case(partial(covers, garch), 0.93, 0.97),
    "coverage, GARCH, autocorrelation 0.3": Case(
        partial(covers, partial(garch, autocorrelation=0.3)), 0.93, 0.97
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=400, help="for each case")
    parser.add_argument("--case", action="append", choices=CASES, metavar="NAME", help="default: all")
    arguments = parser.parse_args()
    missed, studies = False, arguments.studies
    for name in arguments.case or CASES:
        case = CASES[name]
        count = case.count(studies)
        missed |= not (held := case.holds(count, studies))
        target = f"target {case.low:.0%} to {case.high:.0%}{'' if held else ': MISSED'}"
        print(f"{name:<44}{count:>5} of {studies}{count / studies:>8.1%}   {target}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
