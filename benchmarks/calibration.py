"""How often the verdict is wrong, and the interval right, on simulated markets whose truth is known.

    python -m benchmarks.calibration [--studies 400] [--case NAME] [--seed 7] [--compare]

Cases of a few looks go through `wfo_dist.run`. Those of many, marked *, use the engine's ledger and tests on returns
computed from arrays. --compare makes their every look through the engine too, and compares the verdicts. The exit
status is 1 if a rate misses its target by more than sampling error, or a verdict differs.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binom

from benchmarks import markets
from benchmarks.markets import LEAD_IN, SESSIONS, TEN_YEARS, YEAR, Rng, bars_of, garch, hinted, tossed, walk
from benchmarks.portfolio_calibration import CASES as FACTOR_MARKETS
from benchmarks.portfolio_calibration import judged
from benchmarks.research import Arrays, Both, Desk, Engine, Idea, Seen, researcher
from wfo_dist.arrays import Floats

CROSSINGS = {"fast": [5, 10, 20, 40], "slow": [50, 100, 200], "short": [True]}
LONG_CROSSINGS = CROSSINGS | {"short": [False]}
HINTS = {"threshold": [-0.01, 0.0, 0.01], "short": [True]}
_UNRELATED = {"seed": list(range(50)), "short": [True]}
RISING = partial(walk, sharpe=0.7)
# The chance, on each side, that a rate exactly on its target is reported as a miss.
FALSE_ALARM = 0.005

Returns = Callable[[Rng], Floats]


def listed(desk: Desk, bars: list[Any]) -> tuple[str, ...]:
    desk.market.update({f"S{number}": each for number, each in enumerate(bars)})
    return tuple(desk.market)


def forgetting(desk: Desk) -> Desk:
    """The same market in a store that has seen nothing."""
    kind = partial(Both, pairs=desk.pairs) if isinstance(desk, Both) else type(desk)
    return kind(desk.store / "fresh", desk.market)


def one_study(
    rule: Any, params: dict[str, Any], returns: list[Returns], rng: Rng, desk: Desk, **settings: Any
) -> bool:
    symbols = listed(desk, [bars_of(each(rng)) for each in returns])
    return desk.passes(Idea(rule, params, symbols, settings=settings))


def volatile_shorts(combine: str, rng: Rng, desk: Desk) -> bool:
    """Sixty driftless instruments at 5% a day, for three years. Under "sum" they are sized to be as large in all."""
    returns = [partial(walk, sessions=LEAD_IN + 3 * YEAR, volatility=0.05)] * 60
    execution = {"combine": combine, "size": 1 / 60 if combine == "sum" else 1}
    return one_study(
        "bollinger_reversion", {"window": [20], "short": [True]}, returns, rng, desk, execution=execution
    )


def best_specification(count: int, market_sharpe: float, rng: Rng, desk: Desk, forget: bool = False) -> bool:
    symbols = listed(desk, [tossed(rng, walk(rng, sharpe=market_sharpe))])
    ideas = [Idea(markets.coin, {"seed": [n], "short": [market_sharpe == 0]}, symbols) for n in range(count)]
    best = max(ideas, key=lambda idea: desk.run(idea, judged=False).sharpe)
    return (forgetting(desk) if forget else desk).passes(best)


def best_backtest(rng: Rng, desk: Desk) -> bool:
    symbols = listed(desk, [tossed(rng, walk(rng))])
    ideas = [Idea(markets.coin, {"seed": [seed], "short": [True]}, symbols) for seed in range(30)]
    best = max(ideas, key=lambda idea: desk.backtest(idea).sharpe)
    return desk.passes(replace(best, params={**best.params, "threshold": [-0.1, 0.0, 0.1]}))


def best_rotation(rng: Rng, desk: Desk) -> bool:
    symbols = listed(desk, [bars_of(walk(rng)) for _ in range(4)])
    cells = [{"lookback": [2], "count": [1], "skip": [3 * skip], "short": [True]} for skip in range(10)]
    ideas = [Idea("rotation", cell, symbols) for cell in cells]
    best = max(ideas, key=lambda idea: desk.backtest(idea).sharpe)
    return desk.passes(replace(best, params={**best.params, "lookback": [2, 3]}))


def best_ticker(rule: Any, params: dict[str, Any], count: int, rng: Rng, desk: Desk) -> bool:
    symbols = listed(desk, [bars_of(walk(rng)) for _ in range(count)])
    ideas = [Idea(rule, params, (symbol,)) for symbol in symbols]
    return desk.passes(max(ideas, key=lambda idea: desk.run(idea, judged=False).sharpe))


def best_instruments(kept: int, count: int, rng: Rng, desk: Desk, forget: bool = False) -> bool:
    params = CROSSINGS if count < 100 else {"fast": [10], "slow": [50], "short": [True]}
    idea = Idea(markets.trend, params, listed(desk, [bars_of(walk(rng)) for _ in range(count)]))
    sharpes = desk.run(idea, judged=False).by_symbol
    best = replace(idea, symbols=tuple(sorted(sharpes, key=sharpes.__getitem__)[-kept:]))
    return (forgetting(desk) if forget else desk).passes(best)


def best_cell(rule: Any, params: dict[str, Any], rng: Rng, desk: Desk, returns: Returns = walk) -> bool:
    idea = Idea(rule, params, listed(desk, [tossed(rng, returns(rng))]))
    cell = desk.run(idea, judged=False).best_cell
    return desk.passes(replace(idea, params={name: [value] for name, value in cell.items()}))


def best_of_sweep(rng: Rng, desk: Engine) -> bool:
    idea = Idea(markets.coin, _UNRELATED, listed(desk, [tossed(rng, walk(rng))]))
    return desk.passes(replace(idea, params={name: [value] for name, value in desk.sweep(idea).items()}))


def any_look(
    sessions_apart: int,
    rng: Rng,
    desk: Desk,
    rule: Any = markets.trend,
    params: Any = CROSSINGS,
    count: int = 1,
) -> bool:
    idea = Idea(rule, params, listed(desk, [bars_of(walk(rng, TEN_YEARS)) for _ in range(count)]))
    ends = range(LEAD_IN + sessions_apart, TEN_YEARS + 1, sessions_apart)
    return any(desk.passes(replace(idea, sessions=end)) for end in ends)


def on_factor_market(name: str, rng: Rng, _: Desk) -> bool:
    return judged(rng, noise_paths=0, **FACTOR_MARKETS[name])[0]


def late_collapse(rng: Rng, desk: Desk) -> bool:
    """A true Sharpe ratio of 3, and then a loss of 75% in the 100 sessions of an unfinished fold."""
    bars = hinted(rng, 3.0, SESSIONS + 100)
    moves = bars.close.pct_change().fillna(0).to_numpy(copy=True)
    moves[-100:] = np.sign(bars.hint.to_numpy()[-101:-1]) * (0.25 ** (1 / 100) - 1)
    return desk.passes(
        Idea(markets.follow_hint, HINTS, listed(desk, [bars_of(moves, hint=bars.hint.to_numpy())]))
    )


def planted_edge(
    short: bool, rng: Rng, desk: Desk, copies: Callable[[Idea], list[Idea]] = lambda _: []
) -> bool:
    """Ten years with a true Sharpe ratio of 1, judged after any `copies` of the study."""
    idea = Idea(
        markets.follow_hint, HINTS | {"short": [short]}, listed(desk, [hinted(rng, 1.0, short=short)])
    )
    for copy in copies(idea):
        desk.run(copy, judged=False)
    return desk.passes(idea)


def other_costs(idea: Idea) -> list[Idea]:
    return [replace(idea, cost_bps=number / 100) for number in range(1, 12)]


def near_copies(idea: Idea) -> list[Idea]:
    """Other windows and other grids, none of which is a dearer twin."""
    windows = [replace(idea, train=idea.train + change) for change in range(-5, 6) if change]
    grids = [{"threshold": [n / 1000 - 0.01, n / 1000, n / 1000 + 0.01]} for n in range(-5, 6) if n]
    return windows + [replace(idea, params={**idea.params, **grid}) for grid in grids]


def one_of_three(rng: Rng, desk: Desk) -> bool:
    """A true Sharpe ratio of 2.6, after a backtest on all three of an unrelated rule with the same parameters."""
    symbols = listed(desk, [hinted(rng, sharpe, SESSIONS) for sharpe in (2.6, 0, 0)])
    desk.backtest(Idea(markets.buy_dips, {"window": [20]}, symbols))
    return desk.passes(
        Idea(markets.recent_hint, {"window": [1, 20]}, symbols[:1], settings={"selection": {"pick": "best"}})
    )


def covers(returns: Callable[..., Floats], rng: Rng, desk: Engine) -> bool:
    idea = Idea(markets.hold, {}, listed(desk, [bars_of(returns(rng, sharpe=0.5))]))
    idea = replace(idea, settings={"evidence": {"resamples": 1000}})
    low, high = desk.result(idea).summary["evidence"]["sharpe_interval"]
    return bool(low <= 0.5 <= high)


@dataclass(frozen=True)
class Case:
    """The share of studies whose `outcome` is true should lie between `low` and `high`."""

    outcome: Callable[[Rng, Any], bool]
    desk: Callable[[Path, Any], Desk] = Engine
    low: float = 0.0
    high: float = 0.05

    def count(self, studies: int, seed: int) -> int:
        def one(number: int) -> bool:
            with tempfile.TemporaryDirectory() as store:
                return self.outcome(np.random.default_rng([seed, number]), self.desk(Path(store), {}))

        return sum(map(one, range(studies)))

    def holds(self, count: int, studies: int) -> bool:
        too_few, too_many = binom.cdf(count, studies, self.low), binom.sf(count - 1, studies, self.high)
        return min(too_few, too_many) >= FALSE_ALARM


def _unlike(sharpes: Floats) -> list[Returns]:
    return [
        partial(walk, sharpe=sharpe, volatility=0.006 + 0.002 * (n % 5)) for n, sharpe in enumerate(sharpes)
    ]


_UNLIKE_SHARPES, _UNLIKE_DRIFTS = _unlike(np.linspace(0, 1.4, 8)), _unlike(np.linspace(-1.2, 1.2, 8))
_ROTATIONS = {"lookback": [60, 180], "count": [2]}
_RIDGE = {"alpha": [1.0]}
_BY_VOLATILITY = {"sizing": "volatility", "size": 0.1}
_POWER, _FOOLED, _COVERAGE = (
    {"low": 0.8, "high": 1.0},
    {"low": 0.25, "high": 1.0},
    {"low": 0.93, "high": 0.97},
)

CASES = {
    "driftless walk": Case(partial(one_study, "sma_cross", CROSSINGS, [walk])),
    "GARCH": Case(partial(one_study, "sma_cross", CROSSINGS, [garch])),
    "rising walk, long-only trend": Case(partial(one_study, "sma_cross", LONG_CROSSINGS, [RISING])),
    "rising walk, long-only dips": Case(
        partial(one_study, markets.buy_dips, {"window": [20, 50, 200]}, [RISING])
    ),
    "rare crashes": Case(partial(one_study, "rsi_reversion", {"period": [5, 14]}, [markets.crashes])),
    "cash fund": Case(partial(one_study, "momentum", {"lookback": [5, 20, 60]}, [markets.cash_fund])),
    "unlike assets, bought once": Case(
        partial(one_study, markets.hold, {}, _UNLIKE_SHARPES, execution=_BY_VOLATILITY)
    ),
    "unlike drifts, long-only trend": Case(partial(one_study, "sma_cross", LONG_CROSSINGS, _UNLIKE_DRIFTS)),
    "many volatile shorts, mean": Case(partial(volatile_shorts, "mean")),
    "many volatile shorts, sum": Case(partial(volatile_shorts, "sum")),
    "collapse in the last fold": Case(late_collapse),
    "rotation, unlike drifts": Case(partial(one_study, "rotation", _ROTATIONS, _UNLIKE_DRIFTS)),
    "model on noise": Case(partial(one_study, markets.forecast, _RIDGE, [RISING])),
    "rotation, rare crashes": Case(partial(one_study, "rotation", _ROTATIONS, [markets.crashes] * 4)),
    "rotation, cash funds": Case(partial(one_study, "rotation", _ROTATIONS, [markets.cash_fund] * 4)),
    "risk parity, unlike assets": Case(
        partial(one_study, markets.risk_parity, {"window": [60]}, _UNLIKE_SHARPES)
    ),
    "rotation, unlike betas": Case(partial(on_factor_market, "unlike betas and volatilities")),
    "rotation, unlike betas and drifts": Case(partial(on_factor_market, "and unlike drifts")),
    "rotation, long and short": Case(partial(on_factor_market, "and unlike drifts, long and short")),
    "model, rare crashes": Case(partial(one_study, markets.forecast, _RIDGE, [markets.crashes])),
    "model, cash fund": Case(partial(one_study, markets.forecast, _RIDGE, [markets.cash_fund])),
    "model, unlike drifts": Case(partial(one_study, markets.forecast, _RIDGE, _UNLIKE_DRIFTS[1::3])),
    "best 3 of 12 instruments": Case(partial(best_instruments, 3, 12)),
    "best cell": Case(partial(best_cell, "sma_cross", CROSSINGS)),
    "best of 50 unrelated cells": Case(partial(best_cell, markets.coin, _UNRELATED), Arrays),
    "best cell of a sweep": Case(best_of_sweep),
    "best of 300 cells that mostly hold": Case(
        partial(best_cell, markets.sit_out, {"seed": list(range(300))}, returns=partial(walk, sharpe=1.2))
    ),
    "best 10 of 500 instruments": Case(partial(best_instruments, 10, 500), Arrays),
    "best of 12": Case(partial(best_specification, 12, 0.0), Arrays),
    "best of 100": Case(partial(best_specification, 100, 0.0), Arrays),
    "best of 100, rising walk, long-only": Case(partial(best_specification, 100, 0.7), Arrays),
    "best of 30 backtests": Case(best_backtest, Arrays),
    "best of 60 tickers": Case(partial(best_ticker, markets.buy_dips, {"window": [20, 50]}, 60), Arrays),
    "any yearly look": Case(partial(any_look, YEAR), Arrays),
    "any quarterly look": Case(partial(any_look, YEAR // 4), Arrays),
    "rotation, best of 10 backtests": Case(best_rotation),
    "rotation, any yearly look": Case(partial(any_look, YEAR, rule="rotation", params=_ROTATIONS, count=4)),
    "model, best of 6 tickers": Case(partial(best_ticker, markets.forecast, _RIDGE, 6)),
    "model, a look every two years": Case(partial(any_look, 2 * YEAR, rule=markets.forecast, params=_RIDGE)),
    "researcher": Case(researcher, Arrays),
    # Controls: these must fool a store that has not seen the search, or the cases above prove nothing.
    "best of 100, in a fresh store": Case(
        partial(best_specification, 100, 0.0, forget=True), Arrays, **_FOOLED
    ),
    "best 3 of 12 instruments, in a fresh store": Case(
        partial(best_instruments, 3, 12, forget=True), Arrays, **_FOOLED
    ),
    "planted edge, long and short": Case(partial(planted_edge, True), **_POWER),
    "planted edge, long-only": Case(partial(planted_edge, False), **_POWER),
    "planted edge, alone": Case(partial(planted_edge, True), Arrays, **_POWER),
    "planted edge, after 11 other costs": Case(
        partial(planted_edge, True, copies=other_costs), Arrays, **_POWER
    ),
    "planted edge, after 20 near-copies": Case(
        partial(planted_edge, True, copies=near_copies), Arrays, **_POWER
    ),
    # A slow edge is hard to tell from a lean. It has no target.
    "momentum on 30 instruments": Case(partial(on_factor_market, "a real edge"), high=1.0),
    "strong edge on one of three": Case(one_of_three, low=0.95, high=1.0),
    "coverage, normal": Case(partial(covers, walk), **_COVERAGE),
    "coverage, GARCH": Case(partial(covers, garch), **_COVERAGE),
    "coverage, GARCH, autocorrelation 0.3": Case(
        partial(covers, partial(garch, autocorrelation=0.3)), **_COVERAGE
    ),
}


def rate(case: Case, studies: int, seed: int) -> tuple[bool, str]:
    count = case.count(studies, seed)
    found = f"{count:>5} of {studies}{count / studies:>8.1%}   target {case.low:.0%} to {case.high:.0%}"
    return case.holds(count, studies), found


def agreement(case: Case, studies: int, seed: int) -> tuple[bool, str]:
    """Whether arrays give the engine's verdict at every look, and how near their margins of passing are."""
    pairs: list[tuple[Seen, Seen]] = []
    replace(case, desk=partial(Both, pairs=pairs)).count(studies, seed)
    same, passes = sum(a.passed == b.passed for a, b in pairs), sum(a.passed for a, _ in pairs)
    apart = np.nanmax([abs(a.margin - b.margin) for a, b in pairs])
    return same == len(
        pairs
    ), f"{same:>5} of {len(pairs)} verdicts agree, {passes} pass; margins within {apart:.3f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=400, help="for each case")
    parser.add_argument("--case", action="append", choices=CASES, metavar="NAME", help="default: all")
    parser.add_argument(
        "--seed", type=int, default=7, help="tune on another, so that the default stays a fair test"
    )
    parser.add_argument("--compare", action="store_true", help="use a few studies: each look takes 0.1 s")
    arguments = parser.parse_args()
    missed, measure = False, agreement if arguments.compare else rate
    for name in arguments.case or [n for n in CASES if CASES[n].desk is Arrays or not arguments.compare]:
        started = time.process_time()
        held, found = measure(CASES[name], arguments.studies, arguments.seed)
        missed |= not held
        label, seconds = name + " *" * (CASES[name].desk is Arrays), time.process_time() - started
        print(f"{label:<46}{seconds:>5.0f} s{found}{'' if held else ': MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
