"""One account for all of a workload's instruments, by a single-purpose loop and by vectorbt with shared cash.

Series are [instrument, row, bar], targets [instrument, cell, bar] and prices [instrument, open/high/low/close, bar].
Each gives the equity by [cell, bar]. With `by_instrument` it gives each one's part of the returns instead,
compounded by [instrument, cell, bar].
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np

from benchmarks.loops import COST, cell_rows, compiled
from benchmarks.peers import CAPITAL, ENGINES, Direction, SizeType, portfolio, records
from benchmarks.scoring import WARMUP
from wfo_dist.arrays import Bools, Floats


@cache
def shared_loop(decide: Callable[..., float]) -> Any:
    @compiled
    def account(series, table, numbers, prices, resizes, by_instrument):
        count, _, bars = series.shape
        curves = np.ones((count if by_instrument else 1, len(table), bars))
        for cell in range(len(table)):
            rows, x, y = cell_rows(table, cell), numbers[cell, 0], numbers[cell, 1]
            equity, units, held = 1.0, np.zeros(count), np.zeros(count)
            for t in range(numba.uint64(WARMUP), numba.uint64(bars)):
                before, profit = t - numba.uint64(1), 0.0
                for own in range(count):
                    target, last = decide(series[own], rows, x, y, before, held[own]), prices[own, 3, before]
                    made = 0.0
                    if target != held[own] or (resizes[t] and target):
                        held[own], price, weight = target, prices[own, 0, t], target / count
                        made = units[own] * (price - last)
                        wanted = weight * (equity + made) - units[own] * price
                        value = wanted / (1 + weight * (COST if wanted > 0 else -COST))
                        units[own] = units[own] + value / price if target else 0.0
                        made, last = made - COST * abs(value), price
                    made += units[own] * (prices[own, 3, t] - last)
                    profit += made
                    if by_instrument:
                        curves[own, cell, t] = curves[own, cell, before] * (1 + made / equity)
                equity += profit
                if not by_instrument:
                    curves[0, cell, t] = equity
        return curves

    return account


def vectorbt_shared(
    engine: str, targets: Floats, prices: Floats, resizes: Bools, by_instrument: bool, weights: Any = None
) -> Floats:
    """It sizes an order on the equity at all the opens, before its cost, and never borrows.

    `weights[instrument, bar]` multiplies the target of an order that fills on that bar.
    """
    count, cells, bars = targets.shape
    wanted, shape = np.zeros((bars, cells, count)), (bars, cells * count)
    wanted[WARMUP:] = targets.T[WARMUP - 1 : -1] / count
    sizes, ordered = np.full(wanted.shape, np.nan), (wanted[1:] != wanted[:-1]) | resizes[1:, None, None]
    np.copyto(sizes[1:], wanted[1:], where=ordered)
    if weights is not None:
        sizes *= weights.T[:, None]
    opens, closes = (np.tile(prices[:, part].T, cells) for part in (0, 3))
    fills, _ = portfolio.simulate_from_orders(
        shape,
        np.full(cells, count),
        np.full(cells, CAPITAL),
        np.tile(np.arange(count), (bars, cells)),
        size=sizes.reshape(shape),
        size_type=np.asarray(SizeType.TargetPercent),
        direction=np.asarray(Direction.Both),
        auto_call_seq=True,
        price=opens,
        close=closes,
        fees=np.asarray(COST),
        engine=engine,
    )
    columns = records.col_map(fills["col"], shape[1], engine=engine)
    value = portfolio.assets(
        portfolio.asset_flow(shape, fills, columns, Direction.Both, engine=engine), engine=engine
    )
    value *= closes
    value += portfolio.cash(
        portfolio.cash_flow(shape, fills, columns, False, engine=engine),
        np.full(shape[1], CAPITAL / count),
        engine=engine,
    )
    value = value.reshape(wanted.shape)
    equity = value @ np.ones(count)
    if not by_instrument:
        return equity.T[None]
    value[1:], value[0] = 1 + np.diff(value, axis=0) / equity[:-1, :, None], 1
    return np.cumprod(value, axis=0).T


KERNELS = {f"vectorbt kernels ({name})": partial(vectorbt_shared, name) for name in ENGINES}
