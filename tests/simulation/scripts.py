"""Backtests of a few bars written out in a test."""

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
        "data": data or {},
        "strategy": {"use": scripted},
        "execution": {"cost_bps": 0} | execution,
        "validation": {"train": 756, "test": 126, "warmup": warmup},
    }
    return wfo_dist.backtest(study, data={"X": frame})
