import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import types

import cloudpickle
import numpy as np
import pytest

from tests.strategies.made_up import load, walk
from wfo_dist.errors import StrategyError, StudyError, WfoError
from wfo_dist.strategies import Evaluator, load_strategy
from wfo_dist.strategies.user_code import load_user_code

FILES = {
    "rules.py": '''
from dataclasses import dataclass
from functools import lru_cache
import numba
import numpy as np
from wfo_dist.strategies import strategy
from helpers import OFFSET, bump
import kit.sizes

SCALE = 2
TABLE = {"a": np.array([1.0, 5.0])}

@dataclass
class Setting:
    level: float = 7.0

    def read(self):
        return self.level + 11

def make(n):
    return lambda: n

closed = make(13)

@lru_cache
def remembered():
    return 17

@numba.njit(cache=True)
def compiled(x):
    return bump(x) + OFFSET

def unrelated():
    return 19

@strategy(warmup=3)
def rule(bars, n: int = 1):
    """Words."""
    from late import LATE
    total = SCALE + TABLE["a"][1] + Setting().read() + closed() + remembered() + kit.sizes.size() + LATE
    return np.full(len(bars), total + compiled(1.0) + 1 / n)  # comment
''',
    "helpers.py": "import numba\nOFFSET = 23\n@numba.njit(cache=True)\ndef bump(x):\n    return x + 29\n",
    "late.py": "LATE = 31\n",
    "kit/__init__.py": "",
    "kit/sizes.py": "from .base import BASE\ndef size():\n    return BASE + 37\n",
    "kit/base.py": "BASE = 41\n",
}
TOTAL = 2 + 5 + 18 + 13 + 17 + 78 + 31 + 53 + 1
WORKER = """
import pickle, sys
from tests.strategies.made_up import walk
from wfo_dist.strategies import Evaluator
for strategy in pickle.load(sys.stdin.buffer):
    evaluator = Evaluator(strategy, walk(5))
    print(strategy.code, evaluator.targets({})[0, 0])
    try:
        evaluator.targets({"n": 0})
    except Exception as error:
        print(error)
"""


def write(folder, old="", new=""):
    assert any(old in text for text in FILES.values())
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text.replace(old, new))
    return load_strategy("rules.py:rule", folder)


def value(strategy):
    return Evaluator(strategy, walk(5)).targets({})[0, 0]


@pytest.mark.parametrize(
    "number", ["= 2\n", "5.0", "7.0", "11", "13", "17", "23", "29", "31", "37", "41", "= 1"]
)
def test_editing_anything_it_uses_is_new_code(tmp_path, number):
    before = write(tmp_path)
    assert write(tmp_path, number, number.replace(number.strip("= \n"), "99")).code != before.code


@pytest.mark.parametrize(
    ("old", "new"),
    [("# comment", "# other"), ("Words.", "More words."), ("\ndef ", "\n\n# note\ndef "), ("19", "20")],
)
def test_comments_layout_place_and_unused_code_do_not_count(tmp_path, old, new):
    assert write(tmp_path / "a").code == write(tmp_path / "b", old, new).code


def test_compiled_helpers_follow_edits_in_the_same_process(tmp_path):
    assert value(write(tmp_path)) == TOTAL
    assert value(write(tmp_path, "29", "30")) == TOTAL + 1


def test_compiled_helpers_follow_constants_changed_in_a_notebook(tmp_path):
    (tmp_path / "cell.py").write_text(
        "import numba\nK = 1\n@numba.njit(cache=True)\ndef add(x):\n    return x * 0 + K\n"
        "def rule(bars):\n    return add(bars.close)\n"
    )
    rule = runpy.run_path(tmp_path / "cell.py")["rule"]
    first = load(rule)
    assert value(first) == 1
    rule.__globals__["K"] = 2
    assert load(rule).code != first.code
    assert value(load(rule)) == 2


def test_runs_on_a_worker_without_the_files(tmp_path, monkeypatch):
    from_file = write(tmp_path / "study")
    (tmp_path / "study" / "imported_rules.py").write_text(
        "from functools import cache\n@cache\ndef level():\n    return 4\n"
        "def rule(bars, n=1):\n    return bars.close * 0 + level() / n\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "study")
    from_python = load(importlib.import_module("imported_rules").rule)
    pickled = cloudpickle.dumps([from_file, from_python])
    shutil.rmtree(tmp_path / "study")
    environment = os.environ | {"WFO_CACHE": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", WORKER], input=pickled, env=environment, capture_output=True)
    output = done.stdout.decode()
    assert f"{from_file.code} {TOTAL}.0" in output, done.stderr.decode()
    assert f"{from_python.code} 4.0" in output
    assert f"{tmp_path}/study/rules.py, line 41: return np.full" in output
    assert f"{tmp_path}/study/imported_rules.py, line 6" in output


def test_a_value_that_differs_on_the_worker_is_refused(tmp_path, monkeypatch):
    (tmp_path / "r.py").write_text("import os\nK = os.environ['LEVEL']\nrule = lambda bars: K")
    monkeypatch.setenv("LEVEL", "1")
    pickled = cloudpickle.dumps(load_strategy("r.py:rule", tmp_path))
    monkeypatch.setenv("LEVEL", "2")
    with pytest.raises(StrategyError, match="not the same on a worker"):
        cloudpickle.loads(pickled)


def test_a_function_whose_file_has_since_changed_is_not_taken_for_the_new_one(tmp_path):
    path = tmp_path / "r.py"
    path.write_text("def rule(bars):\n    return bars.close > 1\n")
    old = runpy.run_path(path)["rule"]
    assert load(old).code == load_strategy("r:rule", tmp_path).code
    path.write_text("def rule(bars):\n    return bars.close > 2\n")
    assert load(old).code != load_strategy("r:rule", tmp_path).code


def test_modules_reached_through_sys_path_are_carried_and_reread(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "lib").mkdir()
    (tmp_path / "numpy-1.py").write_text(
        f"import sys\nsys.path.insert(0, {str(tmp_path / 'lib')!r})\nimport far_away\n"
        "def rule(bars):\n    return bars.close * 0 + far_away.K\n"
    )
    for level in (1, 2):
        (tmp_path / "lib" / "far_away.py").write_text(f"K = {level}")
        assert value(load_strategy("numpy-1.py:rule", tmp_path)) == level


def test_notebook_cells_are_read_as_source():
    ipython = pytest.importorskip("IPython.core.interactiveshell")
    from traitlets.config import Config

    main = sys.modules["__main__"]
    shell = ipython.InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
    codes = []
    for body in (
        "return np.sign(bars.close)",
        "'Doc.'\n return np.sign( bars.close )",
        "return np.abs(bars.close)",
    ):
        shell.run_cell(f"import numpy as np\ndef rule(bars):\n {body}", store_history=True)
        codes.append(load(shell.user_ns["rule"]).code)
    sys.modules["__main__"] = main
    assert codes[0] == codes[1] != codes[2]


@pytest.mark.parametrize(
    "text",
    [
        "class C:\n @classmethod\n def f(cls): return 1\nrule = lambda bars: C.f()",
        "class C:\n __slots__ = 'x'\n @property\n def f(self): return 1\nc = C()\nrule = lambda bars: c.f",
        "import enum\nclass E(enum.Enum):\n A = 1\nrule = lambda bars: E.A.value",
        "import typing\nclass T(typing.NamedTuple):\n a: int = 1\nrule = lambda bars: T().a",
        "from dataclasses import *\n@dataclass\nclass D:\n a: list = field(default_factory=lambda: [1])\n"
        "rule = lambda bars: D().a",
        "def f(): return 1\nrule = lambda bars, kind='f': globals()[kind]()",
        "import functools\ndef f(bars, k): return k\nrule = functools.partial(f, k=1)",
        "import functools\n@functools.singledispatch\ndef f(x): pass\nf.register(int, lambda x: 1)\n"
        "rule = lambda bars: f(0)",
        "import numpy\nf = numpy.vectorize(lambda x: x + 1)\nrule = lambda bars: f(0)",
        "import numba\n@numba.vectorize\ndef f(x): return x + 1\nrule = lambda bars: f(0)",
        "import numba\n@numba.experimental.jitclass([])\nclass J:\n def __init__(self): pass\n"
        " def f(self): return 1\nrule = lambda bars: J().f()",
        "import pandas\nS = pandas.Series({'a': 1})\nrule = lambda bars: S.a",
        "import numpy\nR = numpy.random.default_rng(1)\nrule = lambda bars: R.random()",
        "from wfo_dist.indicators import indicator\nf = indicator(lambda: 1)\nrule = lambda bars: f()",
        "from wfo_dist import strategy\nrule = strategy(lambda bars, fitted: fitted, fit=lambda bars: 1)",
    ],
)
def test_every_way_of_holding_code_is_followed(tmp_path, text):
    def code(source):
        (tmp_path / "r.py").write_text(source)
        return load_strategy("r.py:rule", tmp_path).code

    assert code(text) == code(f"# comment\n{text}") != code(text.replace("1", "2"))


def test_an_edit_is_seen_in_a_script_that_a_profiler_runs(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", profiler := types.ModuleType("__main__"))
    profiler.__file__ = runpy.__file__

    def code(answer):
        scope = {"__name__": "__main__"}
        exec(f"class C:\n def f(self): return {answer}\nrule = lambda bars: C().f()", scope)
        return load(scope["rule"]).code

    assert code(1) == code(1) != code(2)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="Python has no lazy imports yet")
def test_a_lazy_import_is_followed(tmp_path):
    def code(answer):
        (tmp_path / "helper.py").write_text(f"def f(): return {answer}")
        (tmp_path / "r.py").write_text("lazy from helper import f\nrule = lambda bars: f()")
        return load_strategy("r.py:rule", tmp_path).code

    assert code(1) == code(1) != code(2)


def test_a_notebooks_indicators_and_compiled_helpers_reach_a_worker_that_ran_the_last_version():
    scope = {"__name__": "__main__", "K": 1}
    exec(
        "import numba\nfrom wfo_dist import strategy\nfrom wfo_dist.indicators import indicator\n"
        "add = indicator(numba.njit(lambda x: x * 0 + K))\nrule = strategy(lambda bars: add(bars.close))",
        scope,
    )
    versions = []
    for scope["K"] in (1, 2):
        versions.append(cloudpickle.dumps(load(scope["rule"])))
    worker = WORKER.replace(
        "pickle.load(sys.stdin.buffer)", "map(pickle.loads, pickle.load(sys.stdin.buffer))"
    )
    done = subprocess.run(
        [sys.executable, "-c", worker], input=cloudpickle.dumps(versions), capture_output=True
    )
    assert re.findall(r"^\w{32} (.*)", done.stdout.decode(), re.M) == ["1.0", "2.0"], done.stderr.decode()


def test_lambdas_on_one_line_differ(tmp_path):
    rules = [lambda bars: bars.close > 1, lambda bars: bars.close > 2]
    assert load(rules[0]).code != load(rules[1]).code


def test_estimators_count_by_class_and_settings(tmp_path):
    linear = pytest.importorskip("sklearn.linear_model")
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    def code(model, transform=np.abs):
        return load_user_code({"model": make_pipeline(FunctionTransformer(transform), model)}, tmp_path).code

    assert code(linear.Ridge(1.0)) == code(linear.Ridge(1.0))
    others = [code(linear.Ridge(2.0)), code(linear.Lasso(1.0)), code(linear.Ridge(1.0), lambda x: x)]
    assert len({code(linear.Ridge(1.0)), *others}) == 4


@pytest.mark.parametrize(
    ("use", "text", "error", "message"),
    [
        ("sma_cros", "", StudyError, "Did you mean 'sma_cross'"),
        ("mine.py", "", StudyError, "file.py:name"),
        ("mien.py:rule", "", StudyError, "no file .* Did you mean 'mine.py'"),
        ("mine.py:rul", "def rule(bars): pass", StudyError, "Did you mean 'rule'"),
        ("absent:rule", "", StudyError, "Cannot import 'absent'"),
        ("mine.py:rule", "\ndef rule(:", StrategyError, "mine.py, line 2"),
        ("mine.py:rule", "\nimport absent", StrategyError, r"(?s)No module named 'absent'.*mine.py, line 2"),
        ("mine.py:rule", "rule = 3", StrategyError, "not a function"),
    ],
)
def test_what_cannot_be_loaded_is_explained(tmp_path, use, text, error, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(error, match=message):
        load_strategy(use, tmp_path)


SIGNED = """
import numpy as np
from numba import njit
@njit("float64[:](float64[:])"{options})
def doubled(x):
    x *= 2
    return x
@njit("int64(float64)"{options})
def whole(x):
    return x
@njit
def through(x):
    return doubled(x)
def rule(bars):
    ratio = (doubled(x=bars.close) + through(bars.frame.close.to_numpy())) / bars.close
    return ratio + whole(1.75)
"""


@pytest.mark.parametrize("options", ["", ", cache=True"])
def test_helpers_with_a_signature_take_the_bars_and_keep_their_return_type(tmp_path, options):
    (tmp_path / "signed.py").write_text(SIGNED.format(options=options))
    from_python = load(runpy.run_path(tmp_path / "signed.py")["rule"])
    from_file = load_strategy("signed.py:rule", tmp_path)
    for rule in (from_file, from_python, cloudpickle.loads(cloudpickle.dumps(from_python))):
        assert value(rule) == 5
    assert from_python.code == from_file.code == load(from_python.source.value).code


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "r.py").write_text("rule = lambda bars: bars.close")
    monkeypatch.setattr("wfo_dist.strategies.user_code.bundle.cache_root", lambda: tmp_path / "r.py")
    with pytest.raises(WfoError, match=r"^The cache .* cannot be written.*WFO_CACHE"):
        load_strategy("r.py:rule", tmp_path)
