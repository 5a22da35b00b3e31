"""Evaluates a rule for many cells at once, by recording what one call of it does.

Anything that cannot be recorded exactly leaves the rule to plain calls, one per cell.
"""

from wfo_dist.strategies.tracing.plan import plan_for, traced_sample
from wfo_dist.strategies.tracing.sweep import Sweep

__all__ = ["Sweep", "plan_for", "traced_sample"]
