"""Runs workloads through the engine, each time on an empty store."""

import json
import shutil
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import pandas as pd

import wfo_dist
from benchmarks import measure
from benchmarks.workloads import Workload

SWEEP_STAGES = {"Sweeping", "Choosing", "Merging"}


@dataclass
class Bench:
    """`quick` shrinks every workload, to show only that the benchmarks run."""

    folder: Path
    quick: bool

    @property
    def repeats(self) -> int:
        """Of a short timing, on every side. The least counts."""
        return 1 if self.quick else 3

    def prepare(self, workload: Workload, keep_earlier: bool = False) -> "Prepared":
        for earlier in () if keep_earlier else self.folder.iterdir():
            shutil.rmtree(earlier)
        sized = workload.smaller() if self.quick else workload
        return Prepared(sized, Path(mkdtemp(dir=self.folder)), self.repeats)


@dataclass
class Prepared:
    """A workload on disk."""

    workload: Workload
    folder: Path
    repeats: int

    @cached_property
    def frames(self) -> dict[str, pd.DataFrame]:
        return self.workload.frames()

    @cached_property
    def study(self) -> Path:
        """Kernels are compiled by a small run first, so that no timing includes that."""
        small, warm = self.workload.smaller(), self.folder / "warm"
        wfo_dist.run(small.write(warm, small.frames()), store=self._empty_store(), ray="off")
        return self.workload.write(self.folder, self.frames)

    def nanoseconds(self, seconds: float) -> float:
        return seconds / self.workload.size() * 1e9

    def run(self, *options: Any) -> measure.Usage:
        """The whole command, with the default evidence and report."""
        return measure.wfo(*self._command(), *(options or ("--ray", "off")))

    def by_the_clock(self, *options: Any) -> float:
        return measure.by_the_clock(*self._command(), *options)

    def plan(self) -> dict[str, Any]:
        planned = measure.wfo("plan", self.study, "--store", self._empty_store(), "--ray", "off", "--json")
        return json.loads(planned.output)

    def sweep(self, clock: Any = time.process_time, **changes: Any) -> tuple[float, pd.DataFrame]:
        """The least CPU time of the sweep and selection within a run in this process, and the choices."""
        changes["evidence"] = {"noise_paths": 0}
        study = wfo_dist.Study.load(self.study).changed(changes, "the benchmark")
        times, taken = [], []

        def listen(progress: Any) -> None:
            if progress.stage in SWEEP_STAGES:
                times.append(clock())

        for _ in range(self.repeats):
            times.clear()
            result = wfo_dist.run(study, store=self._empty_store(), ray="off", progress=listen)
            taken.append(times[-1] - times[0])
        return min(taken), result.folds

    def _command(self) -> tuple[Any, ...]:
        return "run", self.study, "--store", self._empty_store(), "--out", self.folder / "out"

    def _empty_store(self) -> Path:
        shutil.rmtree(self.folder / "store", ignore_errors=True)
        return self.folder / "store"
