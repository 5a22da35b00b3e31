"""Walking an exhaustive grid forward: sweep, choose, then merge the instruments' surfaces."""

from wfo_dist.engine.grid_walk.walk import GridWalk, share_sweeps

__all__ = ["GridWalk", "share_sweeps"]
