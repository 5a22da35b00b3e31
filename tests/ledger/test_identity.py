"""Identities stay as release 0.2.0 made them, and cache keys follow whatever could change a result."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.linear_model import Ridge

import wfo_dist
from tests.bars import market
from tests.ledger import pinned
from tests.studies import small_study
from wfo_dist.hashing import digest
from wfo_dist.ledger import identity
from wfo_dist.strategies import load_strategy
from wfo_dist.study.cells import Cells
from wfo_dist.study.data import DataSettings, Location, SeriesSettings
from wfo_dist.study.execution import ExecutionSettings

PINNED = json.loads(Path(pinned.__file__).with_suffix(".json").read_text())


def own_rule(folder, text):
    (folder / "r.py").write_text(text)
    return load_strategy("r.py:rule", folder)


@pytest.mark.parametrize("name", pinned.TABLES)
def test_settings_hash_as_they_did(name):
    study = wfo_dist.Study.load(pinned.TABLES[name] | {"strategy": {"use": "x"}})
    found = {
        "data": identity.data_settings(study.data),
        "inputs": identity.trial_inputs(study.data),
        "execution": identity.execution_settings(study.execution),
        "validation": identity.validation_settings(study.validation),
        "cells": identity.trial_cells(Cells.of(pinned.CELLS), study.execution, "", (), {"short": False}),
    }
    assert {part: digest(value) for part, value in found.items()} == PINNED["settings"][name]


def test_built_ins_hash_as_they_did(tmp_path):
    assert {name: load_strategy(name, tmp_path).code for name in pinned.BUILT_INS} == PINNED["built-ins"]


@pytest.mark.parametrize("name", pinned.RULES)
def test_users_code_hashes_as_it_did(name, tmp_path):
    source = own_rule(tmp_path, pinned.RULES[name]).source
    assert source.portable == PINNED["portable"].get(name)
    if not source.portable or sys.version_info[:2] == (3, 11):
        assert source.code == PINNED["rules"][name]


@pytest.mark.parametrize(
    "text",
    [
        pinned.RULES["enum"],
        pinned.RULES["named tuple"],
        "import enum\nclass E(enum.Enum):\n A = 7\n @property\n def f(self): return 1\nrule = lambda bars: E.A.f",
        "import enum\nclass E(enum.Enum):\n A = 7\n @classmethod\n def f(cls): return 1\nrule = lambda bars: E.f",
        "import collections\np = collections.namedtuple('P', 'a')(1)\nrule = lambda bars: p",
        "import pathlib\nP = pathlib.Path('1.csv')\nrule = lambda bars: P",
        "from sklearn.linear_model import Ridge\nR = Ridge(alpha=1.0)\nrule = lambda bars: R",
    ],
)
def test_an_edit_changes_the_portable_digest_too(text, tmp_path):
    before, after = (own_rule(tmp_path, one).source.portable for one in (text, text.replace("1", "2")))
    assert before and after and before != after


def test_an_upgrade_of_python_makes_no_new_trials(tmp_path):
    def run(insides):
        (tmp_path / "r.py").write_text(
            f"import enum\nclass Side(enum.Enum):\n LONG = 1\n{insides}\n"
            "rule = lambda bars, fast, slow: (bars.close > 0) * Side.LONG.value"
        )
        study = small_study(strategy={"use": f"{tmp_path}/r.py:rule"})
        return wfo_dist.run(study, market(1, 400), tmp_path / "store", ray="off").summary

    before, after = run(""), run("Side._added_by_a_later_python_ = []")
    assert before["strategy"]["code"] != after["strategy"]["code"]
    assert all(before[key] == after[key] for key in ("specification", "trials", "specifications"))


def test_an_estimators_new_default_leaves_the_portable_digest(tmp_path, monkeypatch):
    text = "from sklearn.linear_model import Ridge\nR = Ridge(alpha=3)\nrule = lambda bars: R"
    before = own_rule(tmp_path, text).source
    monkeypatch.setitem(Ridge.__init__.__kwdefaults__, "tol", 0.5)
    after = own_rule(tmp_path, text).source
    assert before.code != after.code and before.cache_key != after.cache_key
    assert before.portable == after.portable


def test_a_later_setting_counts_only_away_from_its_default():
    class LaterSeries(SeriesSettings):
        dated: str = "end"

    class Later(DataSettings):
        novelty: int | None = None
        side_file: Location | None = None
        series: dict[str, LaterSeries]

    def counted(kind, filled=None, series=(), **settings):
        data = kind(series={"vix": {"path": "v.csv", "lag": "1d", **dict(series)}}, **settings)
        return digest(identity.data_settings(data, filled))

    before = counted(DataSettings)
    assert counted(Later) == counted(Later, {"data.novelty": 3}, novelty=3) == before
    assert counted(Later, side_file="here.csv") == counted(Later, side_file="there.csv")
    others = [
        counted(Later, novelty=3),
        counted(Later, side_file="a"),
        counted(Later, series={"dated": "start"}),
    ]
    assert len({before, *others}) == 4


def test_a_later_exit_counts_only_when_it_is_on(monkeypatch):
    class Later(ExecutionSettings):
        novel_stop: float = 0.0

    def hashes(execution, *cells):
        return identity.trial_cells(Cells.of(cells), execution, "", (), {}).tolist()

    before = hashes(ExecutionSettings(cost_bps=1), {"n": 1})
    monkeypatch.setattr(identity, "ExecutionSettings", Later)
    monkeypatch.setattr(identity, "RULES", (*identity.RULES, "novel_stop"))
    off, on = hashes(Later(cost_bps=1), {"n": 1, "novel_stop": 0}, {"n": 1, "novel_stop": 0.1})
    assert hashes(Later(cost_bps=1), {"n": 1}) == [off] == before
    assert hashes(Later(cost_bps=1, novel_stop=0.1), {"n": 1}) == [on] != before


def test_a_built_ins_later_parameter_counts_only_away_from_its_default():
    def hashes(cell, defaults):
        code, execution = identity.built_in_code("sma_cross"), ExecutionSettings(cost_bps=1)
        return identity.trial_cells(Cells.of([cell]), execution, code, (), {"short": False} | defaults)

    assert (
        hashes({"n": 1}, {}) == hashes({"n": 1}, {"band": 0.0}) != hashes({"n": 1, "band": 1}, {"band": 0.0})
    )


def test_tidying_the_library_changes_cache_keys_and_no_identity(tmp_path):
    for name in ("indicators", "built-ins", "model"):
        (tmp_path / f"{name[:5]}.py").write_text(pinned.RULES[name])
    uses = ["sma_cross", "pair_spread", "indic.py:rule", "built.py:rule", "model.py:rule"]
    package = shutil.copytree(
        Path(wfo_dist.__file__).parent, tmp_path / "wfo_dist", ignore=shutil.ignore_patterns("__pycache__")
    )
    for file, old, new in [
        ("strategies/built_ins.py", r"(?<![.\w])bars\b", "prices"),
        ("strategies/built_ins.py", "_hedge_ratio", "_slope"),
        (
            "indicators/signals.py",
            "\ndef crosses_above",
            "\n@__import__('functools').cache\ndef crosses_above",
        ),
        ("indicators/__init__.py", "indicators.movement", "indicators.moved"),
    ]:
        text, edits = re.subn(old, new, (package / file).read_text())
        assert edits, old
        (package / file).write_text(text)
    shutil.copy(package / "indicators/movement.py", package / "indicators/moved.py")
    script = (
        "import json, pathlib, sys\nfrom wfo_dist.strategies import load_strategy\n"
        "print(json.dumps([(s.code, s.cache_key) for s in (load_strategy(u, pathlib.Path()) for u in sys.argv[1:])]))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "WFO_CACHE": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", script, *uses], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for use, (code, cache_key) in zip(uses, json.loads(done.stdout), strict=True):
        today = load_strategy(use, tmp_path)
        assert (code == today.code, cache_key == today.cache_key) == (True, False), use


@pytest.mark.parametrize(
    ("library", "text"),
    [
        ("pandas", "rule = lambda bars: bars.frame.close"),
        ("numpy", "rule = lambda bars: bars.close.cumsum()"),
        ("scipy", "from scipy.signal import lfilter\nrule = lambda bars: lfilter"),
        ("scipy", "from scipy.special import expit\nrule = lambda bars: expit"),
        ("scipy", "def rule(bars):\n from scipy import stats\n return stats"),
        ("sklearn", pinned.RULES["model"]),
    ],
)
def test_upgrading_a_library_changes_the_cache_key_alone(library, text, tmp_path, monkeypatch):
    before = own_rule(tmp_path, text)
    monkeypatch.setattr(__import__(library), "__version__", "999")
    after = own_rule(tmp_path, text)
    assert after.code == before.code and after.cache_key != before.cache_key
    # A worker goes by the driver's key.
    assert pickle.loads(pickle.dumps(before)).cache_key == before.cache_key


def test_work_is_not_reused_after_a_library_is_upgraded(tmp_path, monkeypatch):
    def run():
        return wfo_dist.run(small_study(), market(1, 400), tmp_path, ray="off").summary

    first, again = run(), run()
    monkeypatch.setattr("pandas.__version__", "999")
    upgraded = run()
    assert (again["work"]["computed"], upgraded["work"]["reused"]) == (0, 0)
    assert [upgraded[key] for key in ("trials", "specifications")] == [first["trials"], {"global": 1}]
