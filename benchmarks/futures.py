"""Futures sized by ATR and rolled each quarter, beside vectorbt with shared cash and beside single-purpose loops.

vectorbt cannot roll, so it is given the stitched prices, and is spared that work.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd

from benchmarks import shared
from benchmarks.agreement import check_loop, check_peer
from benchmarks.bench import Bench
from benchmarks.loops import COST, cell_rows, compiled, targets_loop
from benchmarks.measure import timed
from benchmarks.rivals import LOOP_CHUNK, PEER_CHUNKS, Rivals, Scores
from benchmarks.scoring import WARMUP
from benchmarks.table import Row
from benchmarks.workloads import KFOLD, RULES, Workload
from wfo_dist.arrays import Floats
from wfo_dist.indicators import atr

SIZE, ROLL_EVERY, CARRY = 0.004, 63, 0.01
SETTINGS = {"data": {"roll_column": "gap"}, "execution": {"sizing": "atr", "size": SIZE}}


@dataclass(frozen=True)
class Futures(Workload):
    def frames(self) -> dict[str, pd.DataFrame]:
        """Each new contract starts dearer than the old one by CARRY."""
        frames, rolls = super().frames(), np.arange(self.sessions) % ROLL_EVERY == ROLL_EVERY - 1
        for frame in frames.values():
            frame[["open", "high", "low", "close"]] *= np.cumprod(1 + CARRY * rolls)[:, None]
            frame["gap"] = (frame["close"].shift() * CARRY).where(rolls, 0.0)
        return frames

    def tables(self, frames: dict[str, pd.DataFrame]) -> dict[str, dict[str, Any]]:
        return {name: table | SETTINGS.get(name, {}) for name, table in super().tables(frames).items()}


JOBS = {
    "Portfolio scope": RULES["portfolio scope"],
    "`instrument_kfold`": KFOLD,
    "A continuous forecast": RULES["a trade on every bar"],
}


def rows(bench: Bench) -> Iterator[Row]:
    for name, like in JOBS.items():
        prepared = bench.prepare(Futures(**vars(like)))
        seconds, folds = prepared.sweep()
        own, rivals = (
            prepared.nanoseconds(seconds),
            _Rivals(prepared.workload, prepared.frames, bench.repeats),
        )
        loop = rivals.loop()
        check_loop(rivals, loop, folds)
        basis = f"{own:.2f} ns against {loop.nanoseconds:.2f}"
        yield Row(f"{name}, against its loop", own / loop.nanoseconds, "times as long", basis, at_most=1.5)
        if rivals.is_shared:
            stitched = {symbol: _stitched(frame) for symbol, frame in prepared.frames.items()}
            spared = _Rivals(prepared.workload, stitched, bench.repeats)
            peers, expected = [*map(spared.peer, shared.KERNELS.values())], spared.loop()
            for scores in peers:
                check_peer(name, scores, expected, exact=False)
            pace = min(scores.nanoseconds for scores in peers)
            basis = f"{pace:.0f} ns against {own:.2f}"
            yield Row(f"{name}, against vectorbt", pace / own, "times as fast", basis, at_least=20)


def _stitched(frame: pd.DataFrame) -> pd.DataFrame:
    """As a strategy sees it."""
    before = frame["close"].shift().bfill()
    prices = frame[["open", "high", "low", "close"]].mul((before / (before + frame["gap"])).cumprod(), axis=0)
    return frame.assign(**prices, gap=0.0)


class _Contract(NamedTuple):
    """By [instrument, bar]."""

    opens: Floats
    closes: Floats
    gaps: Floats
    units: Floats  # For a target of 1 and an equity of 1


class _Rivals(Rivals):
    def __init__(self, workload: Workload, frames: dict[str, pd.DataFrame], repeats: int) -> None:
        super().__init__(workload, {symbol: _stitched(frame) for symbol, frame in frames.items()}, repeats)
        self._traded = np.array([*map(self._contract, frames.values())])

    @staticmethod
    def _contract(frame: pd.DataFrame) -> _Contract:
        ranges = atr(*((frame[name] - frame["gap"].cumsum()).to_numpy() for name in ("high", "low", "close")))
        return _Contract(frame["open"], frame["close"], frame["gap"], np.nan_to_num(SIZE / ranges))

    def passes(self) -> Iterator[tuple[slice, list[Any]]]:
        members = self.scheme.members if self.scheme else [0]
        for folds, accounts in super().passes():
            yield folds, [(own[0], self._traded[rows]) for own, rows in zip(accounts, members, strict=True)]

    def loop(self) -> Scores:
        account = (_shared_loop if self.is_shared else _lone_loop)(self.workload.signal.decide)
        return self._fastest(lambda own, *cells: (0.0, account(*own, *cells)), 1, [LOOP_CHUNK])

    def peer(self, peer: Any) -> Scores:
        rule, never = targets_loop(self.workload.signal.decide), np.zeros(self.bars, bool)

        def curves(account: Any, table: Any, numbers: Any) -> tuple[float, Floats]:
            series, traded = account
            spared, targets = timed(lambda: np.array([rule(own, table, numbers) for own in series]))
            weights = traded[:, 0] * np.roll(traded[:, 3], 1, axis=1)
            return spared, peer(targets, traded[:, [0, 0, 0, 1]], never, False, weights)

        return self._fastest(
            curves, -(-len(self.cells) // max(PEER_CHUNKS)), PEER_CHUNKS, list(self.passes())
        )


@numba.njit(error_model="numpy", fastmath={"contract"}, forceinline=True, _nrt=False)
def _bar(contract, t, wanted, units, equity):
    """What one bar makes, and the units after it. `wanted` is NaN unless there is an order."""
    before = t - numba.uint64(1)
    last, made = contract[1, before], 0.0
    gap = contract[2, t]
    if gap:
        made, last = -COST * abs(units) * (2 * last + gap), last + gap
    if wanted == wanted:
        price, per_equity = contract[0, t], wanted * contract[3, before]
        made += units * (price - last)
        change = per_equity * (equity + made) - units
        change /= 1 + per_equity * price * (COST if change > 0 else -COST)
        units, made, last = units + change if wanted else 0.0, made - COST * abs(change) * price, price
    return made + units * (contract[1, t] - last), units


@cache
def _lone_loop(decide: Callable[..., float]) -> Any:
    @compiled
    def account(series, contract, table, numbers):
        curves = np.ones((len(table), series.shape[1]))
        for cell in range(len(table)):
            rows, equity, units, held = cell_rows(table, cell), 1.0, 0.0, 0.0
            for t in range(numba.uint64(1), numba.uint64(series.shape[1])):
                target = decide(series, rows, 0.0, 0.0, t - numba.uint64(1), held)
                target *= contract[3, t - numba.uint64(1)] > 0
                made, units = _bar(contract, t, target if target != held else np.nan, units, equity)
                held, equity = target, equity + made
                curves[cell, t] = equity
        return curves

    return account


@cache
def _shared_loop(decide: Callable[..., float]) -> Any:
    @compiled
    def account(series, contracts, table, numbers):
        count, _, bars = series.shape
        curves = np.ones((1, len(table), bars))
        for cell in range(len(table)):
            rows, equity, units, held = cell_rows(table, cell), 1.0, np.zeros(count), np.zeros(count)
            for t in range(numba.uint64(WARMUP), numba.uint64(bars)):
                profit = 0.0
                for own in range(count):
                    target = decide(series[own], rows, 0.0, 0.0, t - numba.uint64(1), held[own])
                    wanted = target / count if target != held[own] else np.nan
                    made, units[own] = _bar(contracts[own], t, wanted, units[own], equity)
                    held[own], profit = target, profit + made
                equity = curves[0, cell, t] = equity + profit
        return curves

    return account
