"""What can change a strategy's results without changing its identity, which is permanent. Cache keys include it."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from wfo_dist.indicators.memo import is_pandas
from wfo_dist.strategies.user_code.places import is_library_file

_UNSTABLE = ("ADX", "ATR", "CMO", "DX", "EMA", "KAMA", "MAMA", "MINUS_DI", "NATR", "PLUS_DI", "RSI", "T3")


def is_estimator(kind: type) -> bool:
    return hasattr(kind, "get_params") and hasattr(kind, "set_params")


def hidden_in(value: Any) -> Any:
    """The parts of a value that its identity leaves out, or None."""
    if isinstance(value, type):
        fields = vars(value).get("__pydantic_fields__", {})
        return [(name, field.default, field.default_factory) for name, field in fields.items()] or None
    if is_estimator(type(value)):  # Many keep what they have learned under private names.
        return getattr(value, "__dict__", None)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, np.ufunc):  # One from `frompyfunc` shows its function in no other way.
        return [each for each in gc.get_referents(value) if isinstance(each, FunctionType)] or None
    if isinstance(value, np.ndarray):
        return getattr(value, "mask", None)
    return (value.attrs, value.name if value.ndim == 1 else None) if is_pandas(value) else None


def hidden_behind(reached: list[CodeType], texts: set[str]) -> Iterator[Any]:
    """What the code can find by a name that is only text. `texts` are the strings among the values that it uses."""
    names = {name for code in reached for name in code.co_names}
    texts = texts | {each for code in reached for each in code.co_consts if isinstance(each, str)}
    if names & {"environ", "getenv"}:
        yield sorted((name, os.environ[name]) for name in texts.intersection(os.environ))
    if names & {"import_module", "__import__"}:
        for name in sorted(filter(str.isidentifier, texts)):
            with suppress(ImportError, ValueError):
                if (
                    (found := find_spec(name))
                    and found.has_location
                    and not is_library_file(str(found.origin))
                ):
                    yield import_module(name)
    if pandas := sys.modules.get("pandas"):  # Accessors and methods that the user has added
        for owner in (pandas.Series, pandas.DataFrame):
            for name in sorted(names & vars(owner).keys()):
                added = getattr(vars(owner)[name], "_accessor", vars(owner)[name])
                if isinstance(added, type | FunctionType) and not str(added.__module__).startswith("pandas."):
                    yield added
    if talib := sys.modules.get("talib"):
        changed = {name: talib.get_unstable_period(name) for name in _UNSTABLE} | {
            "": talib.get_compatibility()
        }
        yield from filter(lambda setting: setting[1], changed.items())
