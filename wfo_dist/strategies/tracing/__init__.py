"""Evaluates a rule for many cells at once, by recording what one call of it does.

Anything that cannot be recorded exactly leaves the rule to plain calls, one per cell.
"""

from wfo_dist.strategies.tracing.graph import STEP_ERRORS
from wfo_dist.strategies.tracing.library_steps import bars_needed
from wfo_dist.strategies.tracing.order_sweep import OrderSweep
from wfo_dist.strategies.tracing.plan import (
    OrderPlan,
    plan_for,
    trace_of,
    traced_sample,
    traces_orders,
    why_untraceable,
)
from wfo_dist.strategies.tracing.sweep import TracedSweep, suits

__all__ = [
    "STEP_ERRORS",
    "OrderPlan",
    "OrderSweep",
    "TracedSweep",
    "bars_needed",
    "plan_for",
    "suits",
    "trace_of",
    "traced_sample",
    "traces_orders",
    "why_untraceable",
]
