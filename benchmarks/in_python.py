"""Run studies on DataFrames, the smallest first, and print each one's CPU time and the peak memory so far."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import wfo_dist
from benchmarks.measure import peak_gb, timed


def seconds(study: Path) -> float:
    frames = {path.stem: pd.read_parquet(path) for path in sorted(study.with_name("bars").iterdir())}
    with TemporaryDirectory(dir=study.parent) as store:
        return timed(lambda: wfo_dist.run(study, frames, store, ray="off"))[0]


if __name__ == "__main__":
    studies = [Path(argument) for argument in sys.argv[1:]]
    seconds(studies[0])  # Imports and loading kernels would hide any growth.
    for study in studies:
        print(json.dumps([seconds(study), peak_gb(os.getpid())]))
