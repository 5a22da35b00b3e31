"""Distributed walk-forward optimisation: one out-of-sample series and a global trial count."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wfo_dist.version import __version__

if TYPE_CHECKING:
    from wfo_dist.api import (
        backtest,
        compare,
        explain,
        export,
        holdout,
        load,
        matrix,
        orders,
        plan,
        revalidate,
        run,
        runs,
        scores,
        sweep,
        trials,
    )
    from wfo_dist.errors import WfoError
    from wfo_dist.indicators import indicator
    from wfo_dist.models import ahead, model
    from wfo_dist.models.forecaster import forecaster
    from wfo_dist.strategies import Orders, limit, portfolio, stop, strategy
    from wfo_dist.study.study import Study

__all__ = [
    "Orders",
    "Study",
    "WfoError",
    "__version__",
    "ahead",
    "backtest",
    "compare",
    "explain",
    "export",
    "forecaster",
    "holdout",
    "indicator",
    "limit",
    "load",
    "matrix",
    "model",
    "orders",
    "plan",
    "portfolio",
    "revalidate",
    "run",
    "runs",
    "scores",
    "stop",
    "strategy",
    "sweep",
    "trials",
]

# Names are imported on first use, so that `wfo --help` loads neither NumPy nor numba. The rest are in `api`.
_MODULES = {
    "Orders": "strategies",
    "Study": "study.study",
    "WfoError": "errors",
    "ahead": "models",
    "forecaster": "models.forecaster",
    "indicator": "indicators",
    "limit": "strategies",
    "model": "models",
    "portfolio": "strategies",
    "stop": "strategies",
    "strategy": "strategies",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'wfo_dist' has no attribute {name!r}")
        return getattr(import_module(f"wfo_dist.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
