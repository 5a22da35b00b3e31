"""A workload's fold scores by other means than the engine, timed on a sample of it.

Rivals are spared reading files, choosing and storing. The peers are also given their targets.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any

import numba
import numpy as np
import pandas as pd

from benchmarks import loops, shared
from benchmarks.measure import timed
from benchmarks.schemes import MOST_CELLS, Accounts, Splits, Windows
from benchmarks.scoring import OBJECTIVES, TEST, TRAIN, WARMUP, fold_count
from benchmarks.workloads import ROLLING, Workload
from wfo_dist.arrays import Floats

PEER_BARS = 1_200_000  # The peers' sample, in bars times cells.
PEER_CHUNKS = (16, MOST_CELLS)  # Cells per call. 64 is slower than 60: its rows alias in the cache.
LOOP_CHUNK = 16


@dataclass(frozen=True)
class Scores:
    """`values[i, fold]` is the score of the workload's cell number `cells[i]`."""

    cells: range
    values: Floats
    nanoseconds: float


class Rivals:
    """The first instrument or, for a portfolio, all of them."""

    def __init__(self, workload: Workload, frames: dict[str, pd.DataFrame], repeats: int = 1) -> None:
        self.workload, self.cells, self.repeats = workload, workload.cells(), repeats
        symbols = dict(list(workload.symbols(frames).items())[: None if workload.scope == "portfolio" else 1])
        self.scheme = None
        if workload.validation != ROLLING or workload.scope == "portfolio":
            kind = Splits if workload.validation.get("scheme") == "cpcv" else Windows
            self.scheme = kind(workload, list(symbols))
        self.instruments = [
            [{name: values.to_numpy(copy=True) for name, values in frames[leg].items()} for leg in legs]
            for legs in symbols.values()
        ]
        months = next(iter(frames.values())).index.month.to_numpy()
        self.resizes, self.is_shared = months != np.roll(months, 1), workload.scope == "portfolio"
        self.bars = workload.sessions * workload.bars_per_session
        self.rows: dict[tuple[Any, ...], int] = {}
        self.table, self.numbers = np.zeros((len(self.cells), 5), np.uint64), np.empty((len(self.cells), 2))
        for n, cell in enumerate(self.cells):
            series, *self.numbers[n] = workload.signal.inputs(**cell)
            self.table[n, : len(series)] = [self.rows.setdefault(one, len(self.rows)) for one in series]

    def loop(self) -> Scores:
        signal, stops = self.workload.signal, self.workload.stops
        build = loops.one_leg_loop if self.workload.legs == 1 else loops.two_leg_loop
        account, buffer = build(signal.decide, **stops), np.empty(LOOP_CHUNK * self.bars)

        def curves(instrument: Any, table: Any, numbers: Any) -> tuple[float, Floats]:
            series, prices, weights = instrument
            if self.is_shared:
                return 0.0, shared.shared_loop(signal.decide)(series, table, numbers, prices, *self._sharing)
            equity = buffer[: len(table) * series.shape[1]].reshape(len(table), -1)
            account(series, table, numbers, prices, weights, equity)
            return 0.0, equity

        return self._fastest(curves, 1, [LOOP_CHUNK])

    def peer(self, peer: Any) -> Scores:
        rule = loops.targets_loop(self.workload.signal.decide)

        def curves(instrument: Any, table: Any, numbers: Any) -> tuple[float, Floats]:
            series, prices, weights = instrument
            if self.is_shared:
                spared, targets = timed(lambda: np.array([rule(own, table, numbers) for own in series]))
                return spared, peer(targets, prices, *self._sharing)
            spared, targets = timed(rule, series, table, numbers)
            return spared, peer(targets, prices, weights, self.workload.stops)

        passes = fold_count(self.workload.sessions) / 2 if self.workload.signal.fitted else 1
        fewest = max(PEER_CHUNKS) if self.instruments[1:] else min(PEER_CHUNKS)
        sample = max(fewest, int(PEER_BARS / self.bars / passes / len(self.instruments)))
        chunks = [chunk for chunk in PEER_CHUNKS if chunk <= sample]
        chunks += [sample] if sample > MOST_CELLS and not self.scheme else []  # Best for `Portfolio`.
        chunks += [1, 4] if self.workload.minutes else []  # Long rows leave the cache sooner.
        return self._fastest(curves, -(-len(self.cells) // sample), chunks, list(self.passes()))

    @property
    def _sharing(self) -> tuple[Any, bool]:
        return self.resizes, bool(self.scheme and self.scheme.by_instrument)

    def passes(self) -> Iterator[tuple[slice, list[Any]]]:
        """The folds that one pass over the bars scores, with each account's series, prices and weights."""
        signal, folds = self.workload.signal, fold_count(self.workload.sessions)
        for fold in range(folds if signal.fitted else 1):
            first = WARMUP + fold * TEST
            end = first + TRAIN if signal.fitted else None
            prepared = []
            for whole in self.instruments:
                legs = [{name: values[:end] for name, values in leg.items()} for leg in whole]
                weights = np.array(signal.weights([{"close": leg["close"][first:]} for leg in legs]))
                series = np.array([function(legs, weights, *settings) for function, *settings in self.rows])
                prices = np.array([[leg[name] for name in ("open", "high", "low", "close")] for leg in legs])
                prepared.append((series, prices, weights))
            if self.is_shared and self.scheme:
                series, prices = (np.array([each[part] for each in prepared]) for part in (0, 1))
                prepared = [(series[own], prices[own, 0], weights) for own in self.scheme.members]
            yield slice(fold, fold + 1 if signal.fitted else folds), prepared

    def _scores(self, curves: Any, stride: int, chunk: int, passes: Any = None) -> Scores:
        """`passes` are those that `self.passes` gives, if preparing them is not to be timed."""
        table, numbers = self.table[::stride].copy(), self.numbers[::stride].copy()
        score, per_session = _score_each(self.workload.objective), self.workload.bars_per_session
        values = np.empty(
            (len(table), self.scheme.folds if self.scheme else fold_count(self.workload.sessions))
        )
        spared = 0.0

        def accounts(instruments: list[Any], part: slice) -> Iterator[Accounts]:
            nonlocal spared
            for instrument in instruments:
                seconds, equity = curves(instrument, table[part], numbers[part])
                spared += seconds
                each = (
                    zip(equity, instrument[0], strict=False) if self.is_shared else [(equity, instrument[0])]
                )
                for curve, series in each:
                    yield Accounts(
                        np.ascontiguousarray(curve[:, per_session - 1 :: per_session]), series, table[part]
                    )

        def sweep() -> None:
            for folds, instruments in passes or self.passes():
                for first in range(0, len(table), chunk):
                    part = slice(first, first + chunk)
                    if self.scheme:
                        self.scheme.score(accounts(instruments, part), values[part])
                    else:
                        score(next(accounts(instruments, part)).equity, values[part], folds.start, folds.stop)

        seconds, _ = timed(sweep)
        work = len(table) * self.bars * len(self.instruments)
        return Scores(range(0, len(self.cells), stride), values, (seconds - spared) / work * 1e9)

    def _fastest(self, curves: Any, stride: int, chunks: Iterable[int], passes: Any = None) -> Scores:
        """Each size of chunk is tried once, and the best is repeated."""

        def run(chunk: int) -> tuple[float, int, Scores]:
            scores = self._scores(curves, stride, chunk, passes)
            return scores.nanoseconds, chunk, scores

        self._scores(curves, len(self.cells) // 2, 2, passes)  # Compiles.
        tried = min(map(run, chunks), key=itemgetter(0))
        return min([tried, *(run(tried[1]) for _ in range(self.repeats - 1))], key=itemgetter(0))[2]


@cache
def _score_each(name: str) -> Any:
    objective = OBJECTIVES[name]

    @numba.njit
    def score(equity, scores, first, end):
        for cell in range(len(equity)):
            objective(equity[cell, first * TEST :], scores[cell, first:end])

    return score
