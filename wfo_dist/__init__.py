"""Distributed walk-forward optimisation: one out-of-sample series and a global trial count."""

from importlib import import_module
from typing import Any

from wfo_dist.version import __version__

# Imported on first use, so that `wfo --help` loads neither NumPy nor numba.
_HOMES = {
    "run": "wfo_dist.api",
    "plan": "wfo_dist.api",
    "backtest": "wfo_dist.api",
    "holdout": "wfo_dist.api",
    "load": "wfo_dist.api",
    "trials": "wfo_dist.api",
    "revalidate": "wfo_dist.api",
    "runs": "wfo_dist.api",
    "export": "wfo_dist.api",
    "Study": "wfo_dist.study.study",
    "strategy": "wfo_dist.strategies",
    "model": "wfo_dist.models",
    "ahead": "wfo_dist.models",
    "indicator": "wfo_dist.indicators",
    "WfoError": "wfo_dist.errors",
}

__all__ = ["__version__"]
__all__.extend(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wfo_dist' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
