"""The Python entry points. Each command of `wfo` is a thin layer over one of them."""

from wfo_dist.api.nights import broken_night, orders, revalidate, revalidate_each, runs
from wfo_dist.api.research import compare, explain, export, matrix, scores, sweep
from wfo_dist.api.studies import backtest, holdout, instrument_report, load, plan, run, trials

__all__ = [
    "backtest",
    "broken_night",
    "compare",
    "explain",
    "export",
    "holdout",
    "instrument_report",
    "load",
    "matrix",
    "orders",
    "plan",
    "revalidate",
    "revalidate_each",
    "run",
    "runs",
    "scores",
    "sweep",
    "trials",
]
