"""Backtests of a few bars written out in a test."""

import numpy as np
import pandas as pd

import wfo_dist
from tests.walk_forward.cases import scripted


def frame_of(bars, targets):
    """Each bar is a close, or (open, high, low, close)."""
    columns = ["open", "high", "low", "close"] if isinstance(bars[0], tuple) else ["close"]
    times = pd.bdate_range("2021-01-04", periods=len(bars), name="time")
    return pd.DataFrame(bars, times, columns, dtype=float).assign(
        script0=[float(target) for target in targets]
    )


def backtest(frame, *, warmup=0, data=None, **execution):
    study = {
        "name": "script",
        "data": {"known_at_close": ["script0"]} | (data or {}),
        "strategy": {"use": scripted},
        "execution": {"cost_bps": 0} | execution,
        "validation": {"train": 756, "test": 126, "warmup": warmup},
    }
    return wfo_dist.backtest(study, data={"X": frame})


def given_orders(frame, orders, *, data=None, **execution):
    """`orders` has, by name, `stop`, `limit` or None, and a price or a condition for each bar."""
    makers = {name: make and make.__name__ for name, (make, _) in orders.items()}

    @wfo_dist.strategy(warmup=0)
    def rule(bars):
        made = {"stop": wfo_dist.stop, "limit": wfo_dist.limit, None: lambda values: values}
        return wfo_dist.Orders(**{name: made[kind](bars[f"given_{name}"]) for name, kind in makers.items()})

    study = {
        "name": "orders",
        "data": {"trust_opens": True, "bad_prices": "accept"} | (data or {}),
        "strategy": {"use": rule},
        "execution": {"cost_bps": 0} | execution,
        "validation": {"train": 756, "test": 126},
    }
    columns = {f"given_{name}": np.array(values, float) for name, (_, values) in orders.items()}
    return wfo_dist.backtest(study, data={"X": frame.assign(**columns)})
