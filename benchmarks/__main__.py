"""Time wfo_dist beside its peers and print Markdown tables. Run it on an idle Linux machine."""

import argparse
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import alerts, cluster, nightly, reference, rules, sampling, scale, stages, startup
from benchmarks.bench import Bench
from benchmarks.table import show

PARTS = {
    "reference": ("The reference workload", reference.rows),
    "rules": ("Other rules", rules.rows),
    "copy": ("A user's own file", rules.copied_rows),
    "scale": ("Scale", scale.rows),
    "startup": ("Start-up", startup.rows),
    "stages": ("Evidence and the report", stages.rows),
    "sampling": ("Sampled searches", sampling.timing_rows),
    "search": ("Finding the top 0.1% of a million cells in 1,000 trials", sampling.quality_rows),
    "nightly": ("Nightly revalidation", nightly.rows),
    "alerts": ("Performance alerts", alerts.rows),
    "workers": ("Workers", cluster.worker_rows),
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
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default all")
    parser.add_argument("--quick", action="store_true", help="tiny workloads, whose figures mean nothing")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]!r}. Choose from {', '.join(PARTS)}")
    print("A quick run: the figures mean nothing." if options.quick else machine())
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts or PARTS:
            title, rows = PARTS[part]
            show(title, rows(Bench(Path(folder), options.quick)))


if __name__ == "__main__":
    main()
