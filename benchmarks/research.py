"""Research in one store, done through the engine or, where it takes hundreds of looks a study, on arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numba import njit

import wfo_dist
from benchmarks.markets import DAYS, TEST, TRAIN, WARMUP, YEAR, Rng, buy_dips, coin, tossed, trend, walk
from wfo_dist import evidence
from wfo_dist.arrays import Bools, Floats, scattered
from wfo_dist.assessment.series import Series
from wfo_dist.assessment.significance import put_to_tests, sketch_of
from wfo_dist.evidence.looks import mean_correlation, needed_score
from wfo_dist.hashing import digest
from wfo_dist.ledger import Ledger, Shown, Specification
from wfo_dist.search.selector import NO_CELL, choose
from wfo_dist.store import Store

Market = dict[str, pd.DataFrame]
_MONTHS = DAYS.astype("M8[M]")
_NEVER, _MONTHLY = np.zeros(len(DAYS), bool), np.append(False, _MONTHS[1:] != _MONTHS[:-1])


@dataclass(frozen=True)
class Idea:
    """A study on the first so many `sessions` of some symbols. `settings` are further tables, for the engine."""

    rule: Any
    params: Mapping[str, list[Any]]
    symbols: tuple[str, ...]
    train: int = TRAIN
    cost_bps: float = 0.0
    sessions: int | None = None
    settings: Mapping[str, dict[str, Any]] = field(default_factory=dict)


class Seen(NamedTuple):
    """What a researcher takes from a result. `best_cell` is by its mean training score.

    `margin` is how far the lowest score lies above what a pass needs.
    """

    passed: bool
    sharpe: float
    by_symbol: dict[str, float]
    best_cell: dict[str, Any]
    margin: float = math.nan


class Engine:
    """Every look goes through `wfo_dist.run` or `wfo_dist.backtest`."""

    def __init__(self, store: Path, market: Market) -> None:
        self.store, self.market = store, market

    def result(self, idea: Idea) -> Any:
        return wfo_dist.run(self._study(idea), self._bars(idea), self.store, ray="off")

    def passes(self, idea: Idea) -> bool:
        return bool(self.result(idea).summary["verdict"] == "pass")

    def run(self, idea: Idea, judged: bool = True) -> Seen:
        result = self.result(idea)
        summary, surface = result.summary, result.surface
        best = surface.groupby(list(idea.params))["train_score"].mean().reset_index()
        cell = best.sort_values("train_score", na_position="first").drop(columns="train_score")
        by_symbol = {row["symbol"]: row["sharpe"] or 0 for row in summary["evidence"]["instruments"]}
        passed, sharpe = summary["verdict"] == "pass", summary["oos"]["sharpe"] or 0
        tests = summary["evidence"]["tests"]
        margin = _margin(
            tests["scores"], sum(pick["gain"] for pick in tests["picks"]), tests["effective_looks"]
        )
        return Seen(passed, sharpe, by_symbol, cell.to_dict("records")[-1], margin)

    def backtest(self, idea: Idea) -> Seen:
        summary = wfo_dist.backtest(self._study(idea), {}, self._bars(idea), self.store).summary
        by_symbol = {symbol: math.log(row["equity"]) for symbol, row in summary["instruments"].items()}
        return Seen(False, summary["oos"]["sharpe"] or 0, by_symbol, summary["parameters"])

    def sweep(self, idea: Idea) -> dict[str, Any]:
        """The best cell in sample."""
        swept = wfo_dist.sweep(self._study(idea), self._bars(idea), self.store, ray="off")
        return dict(swept.summary["best"][0]["parameters"])

    def _bars(self, idea: Idea) -> Market:
        return {symbol: self.market[symbol].iloc[: idea.sessions] for symbol in idea.symbols}

    def _study(self, idea: Idea) -> dict[str, Any]:
        study = {
            "strategy": {"use": idea.rule},
            "params": dict(idea.params),
            "execution": {"cost_bps": idea.cost_bps, "fill": "close"},
            "validation": {"warmup": WARMUP, "train": idea.train, "test": TEST},
            "evidence": {"noise_paths": 0, "resamples": 200},  # They play no part in the verdict.
        }
        return study | {name: study.get(name, {}) | table for name, table in idea.settings.items()}


class Arrays:
    """The engine's ledger and tests, on the returns of a small account of its own. It is twenty times as fast."""

    def __init__(self, store: Path, market: Market) -> None:
        self.store, self.market, self.ledger = store, market, Ledger(Store(store))
        self.tests_every_look = False
        self._bars: dict[str, _Bars] = {}
        self._targets: dict[Any, Floats] = {}
        self._effective_looks = 1.0

    def passes(self, idea: Idea) -> bool:
        return self.run(idea).passed

    def run(self, idea: Idea, judged: bool = True) -> Seen:
        """A look that is not `judged` is still recorded."""
        first, cells = WARMUP + idea.train, _cells(idea)
        searches = [self._search(idea, symbol) for symbol in idea.symbols]
        series, traded = self._trade(idea, [search.targets for search in searches], first)
        correlations = {}
        if len(cells) > 1:
            trained = slice(WARMUP, first + (len(series) - 1) // TEST * TEST)
            best = np.argmax([np.nanmax(_sharpes(search.returns[:, trained])) for search in searches])
            tested = searches[best].returns[:48, first : trained.stop]
            holding = traded[best].holding[: tested.shape[1]]
            timed = [evidence.beyond_holding(row, holding) for row in tested if len(row)]
            correlations["cells"] = mean_correlation(
                np.array(timed) if timed else searches[best].returns[:48, trained]
            )
        identity = self._record(idea, series, traded, correlations, is_backtest=False)
        # Testing is slow, so it is left out where a result could not pass with even half as many looks as before.
        lowest = np.min(_sharpes(np.array([series.excess, *series.timing.tested]))) * math.sqrt(len(series))
        may_pass = judged and lowest >= needed_score(max(1, self._effective_looks / 2))
        passed, margin = False, math.nan
        if may_pass or self.tests_every_look:
            tests = put_to_tests(series, self.ledger.standing(identity))
            passed, margin = (
                may_pass and tests.passed,
                _margin(tests.scores, tests.gain, tests.effective_looks),
            )
            self._effective_looks = tests.effective_looks if may_pass else self._effective_looks
        own = np.nan_to_num(_sharpes(np.array([one.returns for one in traded]))) * math.sqrt(YEAR)
        cell = cells[np.nanargmax(np.nanmean([search.scores for search in searches], axis=(0, 1)))]
        return Seen(
            passed, np.nan_to_num(series.sharpe), dict(zip(idea.symbols, own, strict=True)), cell, margin
        )

    def backtest(self, idea: Idea) -> Seen:
        (cell,) = _cells(idea)
        targets = [self._cell_targets(idea, symbol, cell) for symbol in idea.symbols]
        series, traded = self._trade(idea, targets, WARMUP, brings_in=len(targets) == 1)
        self._record(idea, series, traded, {}, is_backtest=True)
        growth = [np.log1p(one.returns).sum() for one in traded]
        return Seen(False, np.nan_to_num(series.sharpe), dict(zip(idea.symbols, growth, strict=True)), cell)

    def _bars_of(self, symbol: str) -> "_Bars":
        if symbol not in self._bars:
            self._bars[symbol] = _Bars({name: each.to_numpy() for name, each in self.market[symbol].items()})
        return self._bars[symbol]

    def _cell_targets(self, idea: Idea, symbol: str, cell: dict[str, Any]) -> Floats:
        if (key := (idea.rule, symbol, *cell.items())) not in self._targets:
            self._targets[key] = np.asarray(idea.rule(self._bars_of(symbol), **cell), float)
        return self._targets[key][: idea.sessions]

    def _search(self, idea: Idea, symbol: str) -> "_Search":
        """Each fold takes the cell with the best neighbourhood."""
        wanted = np.array([self._cell_targets(idea, symbol, cell) for cell in _cells(idea)])
        closes = self._bars_of(symbol).close[None, : idea.sessions]
        returns = np.array([_account(closes, row[None], idea.cost_bps, 1, _NEVER)[0] for row in wanted])
        starts = range(WARMUP + idea.train, closes.shape[1], TEST)
        scores = np.array([_sharpes(returns[:, start - idea.train : start]) for start in starts]).reshape(
            len(starts), len(wanted)
        )
        places = np.array(list(np.ndindex(*map(len, idea.params.values()))))
        near, defined = (np.abs(places[:, None] - places) <= 1).all(axis=2), ~np.isnan(scores)
        means = np.nan_to_num(scores) @ near / np.maximum(defined @ near.astype(float), 1)
        targets = np.zeros(closes.shape[1])
        for start, chosen in zip(starts, choose(means, scores, defined), strict=True):
            targets[start - 1 :] = 0 if chosen == NO_CELL else wanted[chosen, start - 1 :]
        return _Search(targets, scores, returns)

    def _trade(
        self, idea: Idea, targets: list[Floats], first: int, brings_in: bool = False
    ) -> tuple[Series, list[evidence.Traded]]:
        """The account that the instruments share, and one for each alone."""
        closes = np.array([self._bars_of(symbol).close[: idea.sessions] for symbol in idea.symbols])
        wanted = np.array(targets)

        def accounts(rows: slice, resizes: Bools) -> tuple[Floats, Floats, Floats]:
            start = 1 if brings_in else first
            own, exposure = _account(closes[rows], wanted[rows], idea.cost_bps, start, resizes)
            held, _ = _account(closes[rows], np.ones(wanted[rows].shape), idea.cost_bps, first, resizes)
            return own[first:], held[first:], exposure[first - 1 : -1]

        share = np.full(closes.shape[1] - first, 1 / len(closes))
        traded = [
            evidence.Traded(*accounts(slice(row, row + 1), _NEVER), share) for row in range(len(closes))
        ]
        returns, held = traded[0][:2] if len(traded) == 1 else accounts(slice(None), _MONTHLY)[:2]
        return Series(DAYS[first : closes.shape[1]], returns, held, YEAR, 0.0, lambda: traded), traded

    def _record(
        self,
        idea: Idea,
        series: Series,
        traded: list[evidence.Traded],
        correlations: dict[str, float],
        is_backtest: bool,
    ) -> str:
        name, period = idea.rule.__name__, series.sessions[[0, -1]].tolist()
        family = {"strategy": name, "code": name, "execution": {"cost_bps": idea.cost_bps}}
        hashes = np.array([int(digest(cell)[:16], 16) for cell in _cells(idea)], np.uint64)
        settings = {"params": dict(idea.params), "validation": {"train": idea.train}}
        others = digest(name, settings, sorted(idea.symbols), is_backtest)
        if is_backtest:
            identity = self.ledger.record_backtest(family, idea.symbols, hashes, *period)
        else:
            identity = digest(others, idea.cost_bps)
            self.ledger.record_specification(
                Specification(identity, name, name, name, family, settings, idea.symbols, hashes, *period)
            )
        if len(traded) > 1:
            timed = [evidence.beyond_holding(*traded[row][:2]) for row in scattered(len(traded), 32)]
            correlations = correlations | {"symbols": mean_correlation(np.array(timed))}
        but_for_costs, costs = digest(others, str(period[1])), [idea.cost_bps]
        self.ledger.record_series(
            identity,
            Shown(series.sessions, series.returns, sketch_of(series), but_for_costs, costs, correlations),
        )
        return identity


class Both:
    """Makes every look through the engine and on arrays, in two stores, and keeps what each saw in `pairs`."""

    def __init__(self, store: Path, market: Market, pairs: list[tuple[Seen, Seen]]) -> None:
        self.store, self.market, self.pairs = store, market, pairs
        self._engine, self._arrays = Engine(store / "engine", market), Arrays(store / "arrays", market)
        self._arrays.tests_every_look = True

    def passes(self, idea: Idea) -> bool:
        return self.run(idea).passed

    def run(self, idea: Idea, judged: bool = True) -> Seen:
        self.pairs.append((self._engine.run(idea), self._arrays.run(idea)))
        return self.pairs[-1][0]

    def backtest(self, idea: Idea) -> Seen:
        self._arrays.backtest(idea)
        return self._engine.backtest(idea)


class _Bars(dict[str, Floats]):
    @property
    def close(self) -> Floats:
        return self["close"]


class _Search(NamedTuple):
    targets: Floats  # Of the chosen cells
    scores: Floats  # By [fold, cell]
    returns: Floats  # By [cell, session]


def _cells(idea: Idea) -> list[dict[str, Any]]:
    return [dict(zip(idea.params, cell, strict=True)) for cell in product(*idea.params.values())]


def _sharpes(returns: Floats) -> Floats:
    """Of each row, per session."""
    deviations = returns.std(axis=1, ddof=1)
    return returns.mean(axis=1) / np.where(deviations > 1e-12, deviations, np.nan)


def _margin(scores: Mapping[str, float | None], gain: float, effective_looks: float) -> float:
    return float(np.min(np.array(list(scores.values()), float))) - gain - needed_score(effective_looks)


@njit(cache=True)
def _account(
    closes: Floats, targets: Floats, cost_bps: float, first: int, resizes: Bools
) -> tuple[Floats, Floats]:
    """The returns and exposures of equal shares, with `fill = "close"`. The arrays are by [instrument, session]."""
    count, sessions = closes.shape
    returns, exposures, units, acted = (
        np.zeros(sessions),
        np.zeros(sessions),
        np.zeros(count),
        np.zeros(count),
    )
    cash, equity, cost = 1.0, 1.0, cost_bps / 1e4
    for session in range(first, sessions):
        value = 0.0
        for row in range(count):
            target, price = targets[row, session - 1], closes[row, session - 1]
            if target != acted[row] or resizes[session]:
                lacking = target / count * equity - units[row] * price
                bought = lacking / (1 + np.sign(lacking) * target / count * cost)
                cash -= bought + abs(bought) * cost
                units[row], acted[row] = units[row] + bought / price, target
            value += units[row] * closes[row, session]
        returns[session], equity = max((cash + value) / equity - 1, -1), cash + value
        if equity <= 0:
            if first > 1:
                break
            cash, equity, value, units[:], acted[:] = 1.0, 1.0, 0.0, 0.0, 0.0  # A candidate starts again.
        exposures[session] = value / equity
    return returns, exposures


Desk = Engine | Arrays | Both


def researcher(rng: Rng, desk: Desk, moves: int = 200) -> bool:
    """Whether someone who keeps pursuing the best result on noise gets a pass that survives a rerun."""
    tried: dict[tuple[Any, ...], dict[str, float]] = {}

    def fresh(count: int) -> tuple[str, ...]:
        symbols = tuple(f"S{len(desk.market) + number}" for number in range(count))
        desk.market.update({symbol: tossed(rng, walk(rng)) for symbol in symbols})
        return symbols

    def rule_of(idea: Idea) -> tuple[Any, ...]:
        return idea.rule, *idea.params.get("seed", ())

    def another_rule(symbols: tuple[str, ...]) -> Idea:
        rule, grid = [
            (trend, {"fast": [5, 10, 20, 40], "slow": [50, 100, 200], "short": [True]}),
            (buy_dips, {"window": [5, 10, 20, 50, 100, 200]}),
            (
                coin,
                {
                    "seed": [int(rng.integers(10**4))],
                    "threshold": [-0.6, -0.3, 0.0, 0.3, 0.6],
                    "short": [True],
                },
            ),
        ][rng.choice(3, p=[0.15, 0.15, 0.7])]
        return Idea(rule, grid, symbols, cost_bps=1)

    def near(axis: list[Any], value: Any) -> list[Any]:
        place = axis.index(value)
        return axis[max(place - 1, 0) : place + 2] if len(axis) > 3 else [axis[place]]

    best = another_rule(fresh(1))
    seen, is_run = desk.run(best), True
    if seen.passed and desk.passes(best):
        return True
    for _ in range(moves - 1):
        ranked = tried.setdefault(rule_of(best), {})
        ranked.update(seen.by_symbol)
        move, idea = rng.integers(8) if is_run else None, best
        if move in (0, 1):
            idea = another_rule(best.symbols)
        elif move == 2:
            idea = replace(best, symbols=fresh(int(rng.choice([1, 1, 1, 4]))))
        elif move == 3:
            idea = replace(best, symbols=tuple(sorted(ranked, key=ranked.__getitem__)[-rng.integers(1, 5) :]))
        elif move == 4:
            idea = replace(best, params={n: near(axis, seen.best_cell[n]) for n, axis in best.params.items()})
        elif move == 5:
            idea = replace(best, train=int(rng.integers(100, 1000)))
        elif move == 6:
            idea = replace(best, sessions=int(rng.integers(1500, len(desk.market["S0"]) + 1)))
        elif move == 7:
            idea = replace(best, cost_bps=float(rng.choice([0, 0.5, 1, 2, 5])))
        if move in (0, 1):
            cell = {name: [axis[rng.integers(len(axis))]] for name, axis in idea.params.items()}
            found = desk.backtest(replace(idea, params=cell))
        elif (found := desk.run(idea)).passed and desk.passes(idea):
            return True
        tried.setdefault(rule_of(idea), {}).update(found.by_symbol)
        if move is None or found.sharpe > seen.sharpe:  # A promising backtest is run as a study next.
            best, seen, is_run = idea, found, move not in (0, 1)
    return False
