"""Walking a sampled search forward: search each fold by itself, then conclude for each subject."""

from wfo_dist.engine.sampled_walk.walk import SampledWalk

__all__ = ["SampledWalk"]
