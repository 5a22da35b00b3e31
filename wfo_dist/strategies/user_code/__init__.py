"""Users' own functions and objects: loaded afresh, identified by content, and carried to workers."""

import importlib, inspect, runpy
from dataclasses import dataclass
from typing import Any
from wfo_dist.hashing import digest


@dataclass(frozen=True)
class UserCode:
    name: str
    value: Any
    code: str
    place: str = ""

    def explain(self, error):
        return repr(error)


def load_user_code(use, base):
    if isinstance(use, str):
        where, name = use.rsplit(":", 1)
        use = (
            runpy.run_path(str(base / where))[name]
            if where.endswith(".py")
            else getattr(importlib.import_module(where), name)
        )
    return UserCode(use.__name__, use, digest(inspect.unwrap(use).__code__.co_code))
