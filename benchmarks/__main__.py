"""Time wfo_dist beside its peers and print Markdown tables. Run it on an idle Linux machine."""

import argparse
import compileall
import os
import platform
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import wfo_dist
from benchmarks import (
    alerts,
    autoscaler,
    cluster,
    exploring,
    futures,
    ingest,
    looks,
    minutes,
    nightly,
    objectives,
    orders,
    portfolios,
    reference,
    rules,
    s3,
    sampling,
    scale,
    stages,
    startup,
    typed,
    whole,
)
from benchmarks.bench import Bench
from benchmarks.table import show
from benchmarks.workloads import LARGER_PANDAS_RULE, RULES, SCHEMES

USUAL = {
    "reference": ("The reference workload", reference.rows),
    "rules": ("Other rules", partial(rules.rows, RULES | LARGER_PANDAS_RULE)),
    "schemes": ("Validation schemes", partial(rules.rows, SCHEMES)),
    "futures": ("Futures, sized by ATR and rolled", futures.rows),
    "objectives": ("Objectives of a user's own", objectives.rows),
    "copy": ("A user's own file", rules.copied_rows),
    "typed": ("Rules as people type them", typed.rows),
    "whole": ("Whole runs on ten times the instruments", partial(whole.rows, RULES | SCHEMES)),
    "minutes": ("Minute bars", minutes.rows),
    "scale": ("Scale", scale.rows),
    "startup": ("Start-up", startup.rows),
    "stages": ("Evidence and the report", stages.rows),
    "ingest": ("Reading files", ingest.rows),
    "s3": ("A store on S3", s3.rows),
    "ray": ("Ray's start-up", cluster.startup_rows),
}
PARTS = USUAL | {
    "portfolios": ("Portfolio strategies", portfolios.rows),
    "markets": ("Portfolio strategies on 3,000 instruments", portfolios.scale_rows),
    "orders": ("Stop and limit orders", orders.rows),
    "sampling": ("Sampled searches", sampling.timing_rows),
    "search": ("Finding the top 0.1% of a million cells in 1,000 trials", sampling.quality_rows),
    "nightly": ("Nightly revalidation", nightly.rows),
    "research": ("Sweeps, matrices, explanations and comparisons", exploring.rows),
    "looks": ("A long history of research", looks.rows),
    "alerts": ("Performance alerts", alerts.rows),
    "workers": ("Workers", cluster.worker_rows),
    "cores": ("This machine's cores", cluster.core_rows),
    "cold": ("An empty kernel cache", cluster.cold_rows),
    "autoscaler": ("The bill under Ray's autoscaler", autoscaler.rows),
    "plan": ("The plan's forecast", cluster.plan_rows),
    "large": ("A large study", cluster.large_rows),
}


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "ray", "vectorbt", "raptorbt"))
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}; Python {platform.python_version()}, {libraries}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = (
        f"by default {', '.join(USUAL)}; on request {', '.join(part for part in PARTS if part not in USUAL)}"
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=names)
    parser.add_argument("--quick", action="store_true", help="tiny workloads, whose figures mean nothing")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]!r}. Choose from {', '.join(PARTS)}")
    print("A quick run: the figures mean nothing." if options.quick else machine())
    compileall.compile_dir(Path(wfo_dist.__file__).parent, quiet=1)  # As an install does.
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts or USUAL:
            title, rows = PARTS[part]
            show(title, rows(Bench(Path(folder), options.quick)))


if __name__ == "__main__":
    main()
