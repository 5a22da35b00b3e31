"""Ray's start-up and workers, the plan's forecast, and a large study."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import wfo_dist
from benchmarks.bench import Bench
from benchmarks.measure import by_the_clock, timed
from benchmarks.startup import quickstart_command
from benchmarks.table import Row
from benchmarks.workloads import LARGE, LONG_JOBS, PLANNED, REFERENCE, Workload
from wfo_dist.execution import kernels, open_executor
from wfo_dist.execution.processes import WorkerProcess
from wfo_dist.jit.disk_cache import cache_root

JOB_SECONDS = 110  # So that the job takes a minute or more on two workers too.


class _Nothing:
    seconds, label, run = 1.0, "nothing", staticmethod(bool)


def startup_rows(bench: Bench) -> Iterator[Row]:
    """A job so small that what Ray adds is its start, its workers' imports and its end."""
    prepared = bench.prepare(Workload(instruments=2))
    off, on = (
        [prepared.run("--ray", *options) for _ in range(min(bench.repeats, 2))]
        for options in (["off"], ["local", "--workers", 2])
    )
    for clock, unit in (("wall", "s on the clock"), ("cpu", "CPU-s")):
        without, within = (min(getattr(usage, clock) for usage in runs) for runs in (off, on))
        yield Row(
            "Starting and stopping two Ray workers",
            within - without,
            unit,
            f"{within:.1f} against {without:.1f}",
        )
    count = 20 if bench.quick else 1000
    with open_executor("local", 2) as executor:
        list(executor.run(None, [_Nothing() for _ in range(20)]))
        seconds, _ = timed(list, executor.run(None, [_Nothing() for _ in range(count)]))
    yield Row(
        "The driver's share of a task", seconds / count * 1000, "ms of CPU time", f"{count:,} empty tasks"
    )


def core_rows(bench: Bench) -> Iterator[Row]:
    """`--ray auto` against `--ray off`, by the clock."""
    ten_seconds = _with_stops(REFERENCE, 2 if bench.quick else _levels_for(bench, REFERENCE, 7))
    jobs = {"a job of ten seconds": (ten_seconds, 1.7), "the reference run": (REFERENCE, 1.3)}
    for name, (workload, target) in (
        jobs | {"a job too short to share": (Workload(instruments=2), 0.97)}
    ).items():
        prepared, times, series = bench.prepare(workload), {}, set()
        for ray in ("off", "auto") * bench.repeats:
            times[ray] = min(prepared.by_the_clock("--ray", ray), times.get(ray, math.inf))
            series.add(wfo_dist.load(prepared.folder / "out").oos.to_numpy().tobytes())
        assert len(series) == 1, "The series differ."
        yield _against_off(name, times, target, ", with the same bits")
    times = {}
    for ray in ("off", "auto") * (1 if bench.quick else 15):
        times[ray] = min(by_the_clock(*quickstart_command(bench), "--ray", ray), times.get(ray, math.inf))
    yield _against_off("the quickstart", times, 0.97)


def _against_off(name: str, times: dict[str, float], target: float, remark: str = "") -> Row:
    basis = f"{times['off']:.2f} s against {times['auto']:.2f}{remark}"
    return Row(f"`auto` against `off`, {name}", times["off"] / times["auto"], "times as fast", basis, target)


def cold_rows(bench: Bench) -> Iterator[Row]:
    """A worker's first task with and without a cache of its own, and a plan on a machine that has none."""
    prepared = bench.prepare(Workload(instruments=50))
    study, files = prepared.study, kernels.compiled()
    taken = {}
    for name, cache in (("full", cache_root()), ("empty", prepared.folder / "worker")):
        with mock.patch.dict(os.environ, WFO_CACHE=str(cache)):
            worker, started = WorkerProcess(["wfo_dist.api"]), time.perf_counter()
            worker.start()
            if worker.call("wfo_dist.execution.kernels:lacks_any", list(files), kernels.target()):
                worker.call("wfo_dist.execution.kernels:install", files)
            worker.call("wfo_dist.engine.pipeline:rehearse", wfo_dist.Study.load(study))
            taken[name] = time.perf_counter() - started
            worker.close()
    basis = f"{taken['empty']:.1f} s against {taken['full']:.1f}"
    yield Row(
        "A new worker's first task, over one with a full cache",
        taken["empty"] - taken["full"],
        "s",
        basis,
        at_most=3,
    )
    if not bench.quick:
        with mock.patch.dict(os.environ, WFO_CACHE=str(prepared.folder / "cold")):
            planned, actual = prepared.plan()["cpu_seconds"], prepared.run().cpu
        basis = f"{planned:.1f} CPU-s against {actual:.1f}"
        yield Row(
            "A plan made on an empty cache, over the run after it",
            planned / actual,
            "of the actual",
            basis,
            0.75,
            1.25,
        )


def worker_rows(bench: Bench) -> Iterator[Row]:
    for name, workload in LONG_JOBS.items():
        levels = 2 if bench.quick else _levels_for(bench, workload, JOB_SECONDS)
        prepared = bench.prepare(_with_stops(workload, levels))
        one, two = (prepared.by_the_clock("--ray", "local", "--workers", workers) for workers in (1, 2))
        basis = f"{one:.0f} s against {two:.0f} on the clock, with start-up; {len(prepared.workload.cells()):,} cells"
        yield Row(f"Two Ray workers against one, {name}", one / two, "times as fast", basis, at_least=1.8)


def _with_stops(workload: Workload, levels: int) -> Workload:
    stops = [round(0.03 + 0.002 * level, 3) for level in range(levels)]
    return replace(workload, params=workload.params | {"stop_loss": stops})


def _levels_for(bench: Bench, workload: Workload, seconds: float) -> int:
    """How many stop levels make the sweep last that long on this machine, from a sample of it."""
    sample = replace(workload, instruments=min(workload.instruments, 20))
    one, three = (bench.prepare(_with_stops(sample, levels)).sweep()[0] for levels in (1, 3))
    scale = workload.instruments / sample.instruments
    return 1 + math.ceil((seconds / scale - one) / ((three - one) / 2))


def plan_rows(bench: Bench) -> Iterator[Row]:
    for name, workload in PLANNED.items():
        prepared = bench.prepare(workload)
        planned, actual = prepared.plan()["cpu_seconds"], prepared.run().cpu
        basis = f"{planned:.1f} CPU-s against {actual:.1f}"
        yield Row(f"Planned CPU time, {name}", planned / actual, "of the actual", basis, 0.75, 1.25)


def large_rows(bench: Bench) -> Iterator[Row]:
    for scope in ("instrument", "portfolio"):
        prepared = bench.prepare(replace(LARGE, scope=scope))
        usage = prepared.run("--ray", "local", "--workers", 2)
        basis = f"{usage.cpu:.0f} CPU-s, {usage.wall:.0f} s on two workers; largest process {usage.largest_gb:.2f} GB"
        what = f"The driver of 500 instruments by 5,040 bars by 20,000 cells, {scope} scope"
        yield Row(what, usage.driver_gb, "GB", basis, at_most=1)
