"""Changes that leave a strategy's identity alone must still discard its stored results."""

import sys

import pandas as pd
import pytest

from wfo_dist.strategies import load_strategy

IMPORTS = """
import functools, importlib, os
import numpy as np, pandas as pd, pydantic
from sklearn.neighbors import KNeighborsRegressor
"""
CASES = {
    "a retrained model": ("M = KNeighborsRegressor(1).fit([[0]], [{k}])", "M.predict([[0]])[0]"),
    "a pydantic default": ("class Config(pydantic.BaseModel):\n    k: int = {k}", "Config().k"),
    "a wrapped partial": ("f = functools.update_wrapper(functools.partial(max, {k}), max)", "f(0)"),
    "a ufunc of a function": ("f = np.frompyfunc(lambda x: x * {k}, 1, 1)", "f(1)"),
    "a mask": ("M = np.ma.masked_greater([1, 2], {k})", "M.sum()"),
    "a series' name": ("S = pd.Series([1], name={k})", "S.name"),
    "a variable read by a helper": ("def setting(name):\n    return int(os.environ[name])", "setting('K')"),
    "a module named in text": ("", "importlib.import_module('named_in_text').K"),
    "a method added to pandas": ("pd.Series.added = lambda self: {k}", "pd.Series().added()"),
}


@pytest.mark.parametrize(("before", "level"), CASES.values(), ids=CASES)
def test_the_cache_key_follows_it(before, level, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(pd.Series, "added", None, raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def loaded(k):
        monkeypatch.setenv("K", str(k))
        sys.modules.pop("named_in_text", None)
        (tmp_path / "named_in_text.py").write_text(f"K = {k}")
        source = f"{IMPORTS}{before.format(k=k)}\ndef rule(bars):\n    return bars.close > {level}\n"
        (tmp_path / "rules.py").write_text(source)
        return load_strategy("rules.py:rule", tmp_path)

    first, again, changed = map(loaded, (1, 1, 3))
    assert first.cache_key == again.cache_key != changed.cache_key
    assert first.code == changed.code


def test_the_cache_key_follows_the_settings_of_ta_lib():
    talib = pytest.importorskip("talib")

    def rule(bars):
        return bars.close > talib.EMA(bars.close, 9)

    before = load_strategy(rule, None).cache_key
    talib.set_unstable_period("EMA", 30)
    try:
        assert load_strategy(rule, None).cache_key != before
    finally:
        talib.set_unstable_period("EMA", 0)
