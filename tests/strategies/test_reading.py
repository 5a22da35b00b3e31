"""A data file that a strategy uses never leaves a stale result."""

import pytest

from tests.strategies.made_up import walk
from wfo_dist.errors import StrategyError
from wfo_dist.strategies import Evaluator, load_strategy

RULES = """
import os
from pathlib import Path
import numpy as np
import pandas as pd

FILE = Path(__file__).with_name("size.csv")

def size():
    return float(np.loadtxt(FILE))

SIZE = size()

def constant(bars):
    return np.full(len(bars), SIZE)

def by_environment(bars):
    return np.full(len(bars), float(os.environ["RULE_SIZE"]))

def by_numpy(bars):
    return np.full(len(bars), size())

def by_pandas(bars):
    return np.full(len(bars), pd.read_csv(FILE, header=None)[0][0])

def by_open(bars):
    with open(FILE) as file:
        return np.full(len(bars), float(next(file)))
"""


def load(folder, name, size):
    (folder / "rules.py").write_text(RULES)
    (folder / "size.csv").write_text(f"{size}\n")
    return load_strategy(f"rules.py:{name}", folder)


def test_a_file_read_into_a_constant_counts_as_code(tmp_path):
    before, after = (load(tmp_path, "constant", size) for size in (0.5, 0.25))
    assert before.code != after.code
    assert (Evaluator(after, walk()).targets({}) == 0.25).all()


def test_an_environment_variable_counts_as_code(tmp_path, monkeypatch):
    codes = []
    for name, value in (("RULE_SIZE", "0.5"), ("UNRELATED", "1"), ("RULE_SIZE", "0.25")):
        monkeypatch.setenv(name, value)
        codes.append(load(tmp_path, "by_environment", 1).code)
    assert codes[0] == codes[1] != codes[2]


@pytest.mark.parametrize("name", ["by_numpy", "by_pandas", "by_open"])
def test_a_file_read_on_each_call_is_refused(tmp_path, name):
    strategy = load(tmp_path, name, 0.5)
    with pytest.raises(StrategyError, match=r"reads .*size\.csv as it runs"):
        Evaluator(strategy, walk()).targets({})
    assert strategy.source.value(range(3))[0] == 0.5  # The user's own calls are left alone.
