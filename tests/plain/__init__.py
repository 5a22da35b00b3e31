"""A slow, literal twin of the engine in plain Python. It imports nothing from `wfo_dist`."""
