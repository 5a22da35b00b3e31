"""A market with an edge planted in it, and small studies of it."""

import numpy as np
import pandas as pd

from wfo_dist import strategy


@strategy(warmup=0)
def follow_hint(bars, threshold: float):
    return np.sign(bars["hint"]) * (np.abs(bars["hint"]) > threshold)


def hinted_bars(sessions=1000, seed=0, sharpe=4.0, drift=0.0):
    """Following the sign of `hint` from each close earns about this yearly Sharpe ratio."""
    hint, noise = np.random.default_rng(seed).standard_normal((sessions, 2)).T
    close = 100 * np.cumprod(
        1 + drift / 252 + 0.01 * (noise + sharpe / np.sqrt(252) * np.sign(np.r_[0, hint[:-1]]))
    )
    columns = {"open": np.r_[100, close[:-1]] * (1 + 1e-6 * hint), "close": close, "hint": hint}
    return pd.DataFrame(columns, pd.bdate_range("2000-01-03", periods=sessions, name="time"))


def hinted_market(instruments=3, **options):
    return {f"S{number}": hinted_bars(seed=number, **options) for number in range(instruments)}


def study(**tables):
    base = {
        "strategy": {"use": follow_hint},
        # Each open is all but the close before, so that the hint pays in full.
        "data": {"trust_opens": True, "known_at_close": ["hint"]},
        "params": {"threshold": [0.0, 0.2, 0.4, 0.6]},
        "execution": {"cost_bps": 0},
        "validation": {"train": 200, "test": 100},
        "evidence": {"noise_paths": 0, "resamples": 200},
    }
    return base | {
        name: base.get(name, {}) | table if isinstance(table, dict) else table
        for name, table in tables.items()
    }
