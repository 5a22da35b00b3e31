"""Equity curves from vectorbt and raptorbt, each set up as fast as it could be made to go.

Targets are [cells, bars] and prices [legs, open/high/low/close, bars]. Curves are [cells, bars].
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import raptorbt
import vectorbt
from vectorbt.portfolio import dispatch as portfolio
from vectorbt.portfolio.enums import Direction, SizeType
from vectorbt.records import dispatch as records

from benchmarks.loops import COST
from wfo_dist.arrays import Bools, Floats

Peer = Callable[[Floats, Floats, Floats, dict[str, float]], Floats]
# raptorbt books whole cents, so the capital is large.
CAPITAL = 1e9
ENGINES = ("numba", "rust") if find_spec("vectorbt_rust") else ("numba",)


def _changes(targets: Floats, lag: int) -> tuple[Bools, Bools]:
    held = np.zeros((len(targets), targets.shape[1] + 1), bool)
    np.greater(targets[:, : targets.shape[1] - lag], 0, out=held[:, 1 + lag :])
    return held[:, 1:] > held[:, :-1], held[:, 1:] < held[:, :-1]


def _orders(targets: Floats, weights: Floats) -> Floats:
    """The fraction to hold from each bar's open, or NaN for no order, as [bars, cells and legs]."""
    sizes = np.full(targets.shape, np.nan)
    np.copyto(sizes[:, 2:], targets[:, 1:-1], where=targets[:, 1:-1] != targets[:, :-2])
    sizes[:, 1] = targets[:, 0]
    return sizes.T if len(weights) == 1 else (sizes[:, None] * weights[:, None]).reshape(-1, sizes.shape[1]).T


def vectorbt_portfolio(engine: str, targets: Floats, prices: Floats, *_: object) -> Floats:
    """Long or flat, through the `Portfolio` class."""
    opens, _, _, closes = prices[0, :, :, None]
    settings = {"price": opens, "fees": COST, "init_cash": CAPITAL, "engine": engine}
    entries, exits = _changes(targets, lag=1)
    return vectorbt.Portfolio.from_signals(closes, entries.T, exits.T, **settings).value().to_numpy().T


def vectorbt_kernels(
    engine: str, targets: Floats, prices: Floats, weights: Floats, stops: dict[str, float]
) -> Floats:
    """Through the functions beneath `Portfolio`, which spares its broadcasting and its pandas."""
    cells, legs = len(targets), len(prices)
    shape = (targets.shape[1], cells * legs)
    opens, closes = (np.tile(prices[:, part].T, cells if legs > 1 else 1) for part in (0, 3))
    sequence = np.tile(np.arange(legs), (shape[0], cells)) if legs > 1 else np.zeros(shape, np.int64)
    accounts = (shape, np.full(cells, legs), np.full(cells, CAPITAL), sequence)
    settings = {"price": opens, "close": closes, "fees": np.asarray(COST), "engine": engine}
    if stops:
        entries, exits = _changes(targets, lag=1)
        fills, _ = portfolio.simulate_from_signals(
            *accounts,
            entries=entries.T,
            exits=exits.T,
            direction=np.asarray(Direction.LongOnly),
            open=opens,
            high=prices[0, 1, :, None],
            low=prices[0, 2, :, None],
            sl_stop=np.asarray(stops["stop_loss"]),
            tp_stop=np.asarray(stops["take_profit"]),
            stop_entry_price=np.asarray(vectorbt.portfolio.enums.StopEntryPrice.FillPrice),
            **settings,
        )
    else:
        fills, _ = portfolio.simulate_from_orders(
            *accounts,
            size=_orders(targets, weights),
            size_type=np.asarray(SizeType.TargetPercent),
            direction=np.asarray(Direction.Both),
            auto_call_seq=legs > 1,
            **settings,
        )
    columns = records.col_map(fills["col"], shape[1], engine=engine)
    units = portfolio.asset_flow(shape, fills, columns, Direction.Both, engine=engine)
    flows = portfolio.cash_flow(shape, fills, columns, False, engine=engine)
    value = portfolio.assets(units, engine=engine)
    value *= closes
    value += portfolio.cash(flows, np.full(shape[1], CAPITAL / legs), engine=engine)
    return value.T if legs == 1 else value[:, 0::2].T + value[:, 1::2].T


def raptorbt_batch(targets: Floats, prices: Floats, *_: object) -> Floats:
    """Long or flat, in one batch."""
    config = raptorbt.BacktestConfig(initial_capital=CAPITAL, fees=COST, fill_timing="next_bar_open")
    changes = zip(*_changes(targets, lag=0), strict=True)
    items = [raptorbt.BatchSingleItem(str(cell), *signals) for cell, signals in enumerate(changes)]
    bars = targets.shape[1]
    seconds_apart = 86_400 if bars < 100_000 else 60  # So many days would overflow nanoseconds.
    times, volumes = np.arange(bars) * seconds_apart * 10**9, np.full(bars, CAPITAL)
    results = raptorbt.batch_single_backtest(times, *prices[0], volumes, items, config)
    return np.array([result.equity_curve() for _, result in results])


KERNELS: dict[str, Peer] = {f"vectorbt kernels ({name})": partial(vectorbt_kernels, name) for name in ENGINES}
FRONT_DOORS: dict[str, Peer] = {
    **{f"vectorbt Portfolio ({name})": partial(vectorbt_portfolio, name) for name in ENGINES},
    "raptorbt": raptorbt_batch,
}
