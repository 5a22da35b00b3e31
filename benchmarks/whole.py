"""Whole runs with the default evidence, through the command and through Python, small and ten times as large."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.measure import command
from benchmarks.table import Row
from benchmarks.workloads import Workload


def rows(workloads: dict[str, Workload], bench: Bench) -> Iterator[Row]:
    for name, workload in workloads.items():
        few = max(workload.instruments // 8, workload.fewest_instruments)
        small = bench.prepare(replace(workload, instruments=few))
        large = bench.prepare(replace(workload, instruments=10 * few), keep_earlier=True)
        in_python = command(sys.executable, "-m", "benchmarks.in_python", small.study, large.study)
        for way, ((small_cpu, small_gb), (large_cpu, large_gb)) in {
            "`wfo run`": [(usage.cpu, usage.largest_gb) for usage in (small.run(), large.run())],
            "`wfo_dist.run`": map(json.loads, in_python.output.splitlines()),
        }.items():
            basis = (
                f"{large_cpu:.2f} CPU-s against {small_cpu:.2f}; {large_gb:.2f} GB against {small_gb:.2f}; "
                f"{10 * few} instruments against {few}"
            )
            growth = max(large_cpu / small_cpu, large_gb / small_gb)
            yield Row(f"{name}, {way}", growth, "times the time or memory", basis, at_most=10)
