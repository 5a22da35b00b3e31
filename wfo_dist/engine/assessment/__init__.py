"""How far an outcome can be believed."""

from wfo_dist.engine.assessment.assemble import assess
from wfo_dist.engine.assessment.noise import NoisePlan, plan_noise

__all__ = ["NoisePlan", "assess", "plan_noise"]
