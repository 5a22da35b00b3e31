"""Side-by-side timings: `python -m benchmarks`."""

import os

# raptorbt would look for a newer version on import, and its idle threads would count against it.
os.environ.update(RAPTORBT_NO_VERSION_CHECK="1", RAYON_NUM_THREADS="1")
