"""The commands that look into a study, against a run and a night, on the reference workload's daily CSV files."""

import shutil
from collections.abc import Iterator

from benchmarks import measure
from benchmarks.bench import Bench
from benchmarks.nightly import Feed
from benchmarks.table import Row
from benchmarks.workloads import REFERENCE


def rows(bench: Bench) -> Iterator[Row]:
    feed = Feed(bench, REFERENCE)
    store, out, other = (feed.folder / name for name in ("store", "out", "other"))
    cold = {}
    for verb, options in (("matrix", ["--train", "126,252"] * bench.quick), ("sweep", []), ("run", [])):
        shutil.rmtree(store, ignore_errors=True)
        cold[verb] = feed.command(verb, *options).cpu
    for what, verb, most in (("A 5 by 5 `wfo matrix`", "matrix", 3), ("`wfo sweep`", "sweep", 1)):
        basis = f"{cold[verb]:.2f} CPU-s against {cold['run']:.2f}"
        yield Row(what, cold[verb] / cold["run"], "times one run", basis, at_most=most)

    shutil.copytree(out, other)
    night, (symbol, frame) = min(feed.night() for _ in range(2)), next(iter(feed.frames.items()))
    day = frame.index[feed.sessions - 50].date()
    commands = {
        "explain": (feed.study, symbol, day, "--store", store, "--out", out),
        "compare": (out, other),
    }
    for verb, arguments in commands.items():
        cpu = min(measure.wfo(verb, *arguments).cpu for _ in range(2))
        basis = f"{cpu:.2f} CPU-s against {night:.2f}"
        yield Row(f"`wfo {verb}`", cpu / night, "of an ordinary night", basis, at_most=1)
