"""Time the rules as people type them, on other bars than those of `python -m benchmarks typed`."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench
from benchmarks.table import show
from benchmarks.typed import RULES, rows

parser = argparse.ArgumentParser(prog="python -m benchmarks.typed", description=__doc__)
parser.add_argument("names", nargs="*", metavar="RULE", help=f"by default all of {', '.join(RULES)}")
parser.add_argument("--bars", type=Path, help="a folder of daily bars, in place of made-up ones")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--instruments", type=int, default=16)
parser.add_argument("--sessions", type=int, default=5040)
options = parser.parse_args()
with TemporaryDirectory() as folder:
    show("Rules as people type them", rows(Bench(Path(folder), quick=False), **vars(options)))
