"""A user's folder: a study, a strategy, and a module beside it that the strategy imports."""

import json
import subprocess
import sys

import pyarrow.parquet as pq

from tests.bars import market, write_bars

INSTRUMENTS = 12
WFO = [sys.executable, "-c", "from wfo_dist.cli import main; main()"]

STUDY = """
name = "breakout"

[data]
path = "{bars}"

[strategy]
use = "rules.py:breakout"

[params]
window = [10, 20, 40]
margin = [0.0, 0.01]

[execution]
cost_bps = 5

[validation]
train = 250
test = 125

[evidence]
noise_paths = 2
"""

RULES = """
from channel import highest_before

from wfo_dist import strategy


@strategy(warmup=40)
def breakout(bars, window: int, margin: float):
    return bars.close > highest_before(bars.close, window) * (0.97 + margin)
"""

# Sleeps for WFO_TEST_PAUSE seconds an instrument, so that faults land in mid-run. Shuffled prices, which
# are not in whole cents, do not wait.
CHANNEL = """
import os
import time
from functools import cache

import numpy as np

PAUSE = "wfo_test_pause"  # Spelt as it is, its value would count as part of the code.


@cache
def pause_once(first_prices):
    if all(price == round(price, 2) for price in first_prices):
        time.sleep(float(os.environ.get(PAUSE.upper(), 0)))


def highest_before(prices, window):
    prices = np.asarray(prices)
    pause_once(tuple(prices[:5].tolist()))
    padded = np.concatenate([np.full(window, np.inf), prices[:-1]])
    return np.lib.stride_tricks.sliding_window_view(padded, window).max(axis=1)
"""


def set_up(folder, bars="bars"):
    """Returns the bars' folder, whose files the caller uploads if `bars` is a URI."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.toml").write_text(STUDY.format(bars=bars))
    (folder / "rules.py").write_text(RULES)
    (folder / "channel.py").write_text(CHANNEL)
    frames = {symbol: frame.round(2) for symbol, frame in market(INSTRUMENTS, 800).items()}
    return write_bars(frames, folder / "bars")


def answer_in_process(folder, **options):
    set_up(folder)
    command = [*WFO, "run", "study.toml", "--ray", "off", "--store", "store", "--out", "out"]
    subprocess.run(command, cwd=folder, check=True, **options)
    return answer(folder / "out")


def answer(out):
    """All that must not depend on where or how a study ran, the series as its bits."""
    summary = json.loads((out / "summary.json").read_text())
    series = pq.read_table(out / "oos.parquet")
    assert series["return"].to_numpy().std() > 0
    return {
        "sessions": series["session"].to_pylist(),
        "returns": series["return"].to_numpy().tobytes(),
        "folds": pq.read_table(
            out / "folds.parquet", columns=["symbol", "fold", "window", "margin"]
        ).to_pydict(),
        "trials": summary["trials"],
        "specifications": summary["specifications"],
    }
