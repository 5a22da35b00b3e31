"""Made-up instruments and grids."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from wfo_dist.data.instrument import Instrument
from wfo_dist.strategies import load_strategy
from wfo_dist.study.cells import Cells

FIRST_SEED = int(os.environ.get("WFO_RANDOM_SEED", 0))  # Of the random rules


def walk(bars=600, seed=0, symbol="WALK", per_session=1, **extra):
    random = np.random.default_rng(seed)
    close = (100 * np.exp(np.cumsum(random.normal(0, 0.01, bars)))).round(2)
    opens = (close * np.exp(random.normal(0, 0.004, bars))).round(2)
    columns = {
        "open": opens,
        "high": np.maximum(opens, close) + random.random(bars).round(2),
        "low": np.minimum(opens, close) - random.random(bars).round(2),
        "close": close,
        "volume": random.integers(1, 1000, bars).astype(float),
        **extra,
    }
    session = np.datetime64("2001-01-01") + np.arange(bars) // per_session
    time = session.astype("M8[us]") + np.arange(bars) % per_session * np.timedelta64(5, "m")
    return Instrument(symbol, time, session, columns, opens).take(slice(None))


def pair(bars=600, **extra):
    legs = walk(bars, 1, "A", **extra), walk(bars, 2, "B")
    return replace(legs[0], symbol="A/B", legs=legs)


def grid(**axes):
    return Cells.of([dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())])


def load(use):
    return load_strategy(use, Path())


def swept(evaluator, cells):
    return np.concatenate([tile.astype(float) for tile in evaluator.tiles(cells)])
