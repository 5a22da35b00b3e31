"""Sweeps of rules that give Orders, beside a loop written for each alone and beside vectorbt.

vectorbt has no resting entry orders, so a compiled loop finds its fills, and it keeps only the account.
"""

import itertools
import time
from collections.abc import Iterator

import numba
import numpy as np
import pandas as pd
import vectorbt

import wfo_dist
from benchmarks.bench import SWEEP_STAGES, Bench
from benchmarks.loops import COST, compiled
from benchmarks.table import Row
from benchmarks.workloads import COST_BPS
from tests.bars import market
from wfo_dist import Orders, stop
from wfo_dist.indicators import atr, highest, lowest

WARMUP, TRAIN, TEST = 250, 750, 250


def brackets(bars, entry: int, risk: float, reward: float):
    level, unit = highest(bars.high, entry), atr(bars.high, bars.low, bars.close, 14)
    return Orders(buy=stop(level), stop_loss=level - risk * unit, take_profit=level + reward * unit)


GRIDS = {
    "Turtle": ("turtle", {"entry": [*range(10, 210, 4)], "exit": [*range(5, 105, 2)]}),
    "Brackets": (
        brackets,
        {"entry": [*range(10, 210, 8)], "risk": [n / 2 for n in range(2, 12)], "reward": [*range(1, 11)]},
    ),
}


@numba.njit(inline="always", error_model="numpy")
def _turtle_bar(opened, high, low, close, is_long, entry, leave, unit, risk, reward, levels):
    """The prices of the bar's entry and exit, NaN for none, and the position's levels."""
    if is_long:
        return np.nan, min(opened, leave) if low <= leave else np.nan, levels
    return max(opened, entry) if high >= entry else np.nan, np.nan, levels


@numba.njit(inline="always", error_model="numpy")
def _brackets_bar(opened, high, low, close, is_long, entry, leave, unit, risk, reward, levels):
    bought = np.nan
    if not is_long:
        if not high >= entry:
            return np.nan, np.nan, levels
        bought = opened = max(opened, entry)
        levels = (
            entry - risk * unit if unit == unit else -np.inf,
            entry + reward * unit if unit == unit else np.inf,
        )
    if opened <= levels[0] or opened >= levels[1]:
        return bought, opened, levels
    return bought, levels[0] if low <= levels[0] else levels[1] if high > levels[1] else np.nan, levels


def _loops(step):
    @compiled
    def sums(prices, entries, exits, unit, rows, numbers):
        """Each cell's returns and their squares, added up for each run of TEST bars."""
        opens, highs, lows, closes = prices[0], prices[1], prices[2], prices[3]
        found = np.zeros((len(rows), len(closes) // TEST, 2))
        for cell in range(len(rows)):
            entry, leave, risk, reward = (
                entries[rows[cell, 0]],
                exits[rows[cell, 1]],
                numbers[cell, 0],
                numbers[cell, 1],
            )
            cash, units, equity, levels = 1.0, 0.0, 1.0, (0.0, 0.0)
            for run in range(found.shape[1]):
                total = squares = 0.0
                for bar in range(max(run * TEST, 1), (run + 1) * TEST):
                    t, s = numba.uint64(bar), numba.uint64(bar - 1)
                    bought, sold, levels = step(
                        opens[t],
                        highs[t],
                        lows[t],
                        closes[t],
                        units != 0,
                        entry[s],
                        leave[s],
                        unit[s],
                        risk,
                        reward,
                        levels,
                    )
                    if bought == bought:
                        cash, units = 0.0, cash / (bought * (1 + COST))
                    if sold == sold:
                        cash, units = units * sold * (1 - COST), 0.0
                    change, equity = (cash + units * closes[t]) / equity - 1, cash + units * closes[t]
                    total, squares = total + change, squares + change * change
                found[cell, run, 0], found[cell, run, 1] = total, squares
        return found

    @compiled
    def signals(prices, entries, exits, unit, rows, numbers):
        """It takes one order a bar, so a trade that ends on its first bar is left out."""
        shape = len(rows), prices.shape[1]
        buys, sells, paid = np.zeros(shape, np.bool_), np.zeros(shape, np.bool_), np.ones(shape)
        for cell in range(len(rows)):
            entry, leave, risk, reward = (
                entries[rows[cell, 0]],
                exits[rows[cell, 1]],
                numbers[cell, 0],
                numbers[cell, 1],
            )
            is_long, levels = False, (0.0, 0.0)
            for t in range(1, shape[1]):
                opened, high, low, close = prices[0, t], prices[1, t], prices[2, t], prices[3, t]
                bought, sold, levels = step(
                    opened,
                    high,
                    low,
                    close,
                    is_long,
                    entry[t - 1],
                    leave[t - 1],
                    unit[t - 1],
                    risk,
                    reward,
                    levels,
                )
                if (bought == bought) != (sold == sold):
                    is_long = bought == bought
                    buys[cell, t], sells[cell, t], paid[cell, t] = (
                        is_long,
                        not is_long,
                        bought if is_long else sold,
                    )
        return buys, sells, paid

    return sums, signals


def _inputs(frame: pd.DataFrame, grid: dict) -> tuple:
    prices = np.ascontiguousarray(frame[["open", "high", "low", "close"]].to_numpy().T)
    entries = np.array([highest(prices[1], n) for n in grid["entry"]])
    exits = np.array([lowest(prices[2], n) for n in grid.get("exit", [1])])
    axes = range(len(entries)), range(len(exits)), grid.get("risk", [0]), grid.get("reward", [0])
    cells = np.array(list(itertools.product(*axes)), float)
    return prices, entries, exits, atr(*prices[1:], 14), cells[:, :2].astype(np.int64), cells[:, 2:].copy()


def _sharpes(sums: np.ndarray) -> np.ndarray:
    """By [cell, fold]."""
    runs = np.lib.stride_tricks.sliding_window_view(sums[:, WARMUP // TEST : -1], TRAIN // TEST, axis=1).sum(
        -1
    )
    with np.errstate(all="ignore"):
        deviation = np.sqrt((runs[..., 1] - runs[..., 0] ** 2 / TRAIN) / (TRAIN - 1))
        return runs[..., 0] / TRAIN / deviation * 252**0.5


def _by_vectorbt(signals, inputs: tuple) -> np.ndarray:
    buys, sells, paid = signals(*inputs)
    closes = inputs[0][3][:, None]
    equity = (
        vectorbt.Portfolio.from_signals(closes, buys.T, sells.T, price=paid.T, fees=COST).value().to_numpy().T
    )
    returns = np.pad(equity[:, 1:] / equity[:, :-1] - 1, ((0, 0), (1, 0))).reshape(len(equity), -1, TEST)
    return _sharpes(np.stack([returns.sum(-1), (returns**2).sum(-1)], axis=-1))


def _least(repeats: int, work) -> float:
    taken = []
    for _ in range(repeats + 1):  # The first compiles.
        started = time.process_time()
        work()
        taken.append(time.process_time() - started)
    return min(taken)


def _rows(bench: Bench, name: str, step) -> Iterator[Row]:
    (use, grid), frames = GRIDS[name], market(1 if bench.quick else 4, 1500 if bench.quick else 5000)
    study = {
        "name": "orders",
        "strategy": {"use": use},
        "params": grid,
        "execution": {"cost_bps": COST_BPS},
        "validation": {"warmup": WARMUP, "train": TRAIN, "test": TEST},
        "evidence": {"noise_paths": 0, "resamples": 200},
    }
    times, taken, (sums, signals), first = [], [], _loops(step), frames["S000"]

    def listen(progress) -> None:
        times.extend([time.process_time()] * (progress.stage in SWEEP_STAGES))

    by_trades = []
    for repeat in range(bench.repeats + 1):
        for objective, spent in (("sqn", by_trades), ("sharpe", taken)):
            times.clear()
            chosen, store = (
                study | {"selection": {"objective": objective}},
                bench.folder / f"{name}{objective}{repeat}",
            )
            result = wfo_dist.run(chosen, frames, store, ray="off", progress=listen)
            spent.append(times[-1] - times[0])
    scores = np.ma.masked_invalid([_sharpes(sums(*_inputs(frame, grid))) for frame in frames.values()]).mean(
        axis=0
    )
    ours = result.surface["train_score"].to_numpy()[: scores.size].reshape(-1, len(scores)).T
    np.testing.assert_allclose(ours, scores.filled(np.nan), atol=1e-6)

    loop = _least(bench.repeats, lambda: [_sharpes(sums(*_inputs(frame, grid))) for frame in frames.values()])
    own, size = min(taken), len(frames) * len(first) * len(scores)
    basis = f"{own / size * 1e9:.3g} ns a bar and cell"
    yield Row(f"{name}, over its own loop's time", own / loop, "times", basis, at_most=1.5)
    peer = _least(1, lambda: _by_vectorbt(signals, _inputs(first, grid))) * len(frames)
    yield Row(f"{name}, as fast as vectorbt", peer / own, "times", basis, at_least=20)
    yield Row(f"{name}, by SQN, over its time by Sharpe ratio", min(by_trades) / own, "times", basis)


def rows(bench: Bench) -> Iterator[Row]:
    yield from _rows(bench, "Turtle", _turtle_bar)
    yield from _rows(bench, "Brackets", _brackets_bar)
