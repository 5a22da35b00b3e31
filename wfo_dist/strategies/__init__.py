"""From bars to targets: users' rules and the built-in ones, run quickly and checked for look-ahead."""

from wfo_dist.strategies.bars import Bars
from wfo_dist.strategies.causality import check_causal, check_causality
from wfo_dist.strategies.definition import Strategy, strategy
from wfo_dist.strategies.evaluator import Evaluator, tracing_of
from wfo_dist.strategies.loading import BUILT_INS, load_strategy
from wfo_dist.strategies.orders import Orders, limit, stop
from wfo_dist.strategies.portfolios.definition import portfolio
from wfo_dist.strategies.warmup import declared_warmup, traced_warmup, warmup_bars

__all__ = [
    "BUILT_INS",
    "Bars",
    "Evaluator",
    "Orders",
    "Strategy",
    "check_causal",
    "check_causality",
    "declared_warmup",
    "limit",
    "load_strategy",
    "portfolio",
    "stop",
    "strategy",
    "traced_warmup",
    "tracing_of",
    "warmup_bars",
]
