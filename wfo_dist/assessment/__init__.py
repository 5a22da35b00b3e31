"""How far an outcome can be believed."""

from wfo_dist.assessment.assemble import Assessment
from wfo_dist.assessment.benchmarks import load_benchmarks
from wfo_dist.assessment.looks import record_look
from wfo_dist.assessment.noise import NoisePlan, plan_noise

__all__ = ["Assessment", "NoisePlan", "load_benchmarks", "plan_noise", "record_look"]
