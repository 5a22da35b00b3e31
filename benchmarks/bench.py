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

    def prepare(self, workload: Workload) -> "Prepared":
        for earlier in self.folder.iterdir():
            shutil.rmtree(earlier)
        return Prepared(workload.smaller() if self.quick else workload, Path(mkdtemp(dir=self.folder)))


@dataclass
class Prepared:
    """A workload on disk."""

    workload: Workload
    folder: Path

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
        places = ("--store", self._empty_store(), "--out", self.folder / "out")
        return measure.wfo("run", self.study, *places, *(options or ("--ray", "off")))

    def plan(self) -> dict[str, Any]:
        planned = measure.wfo("plan", self.study, "--store", self._empty_store(), "--ray", "off", "--json")
        return json.loads(planned.output)

    def sweep(self, clock: Any = time.process_time) -> tuple[float, pd.DataFrame]:
        """The CPU time of the sweep and selection within a run in this process, and the choices."""
        study = wfo_dist.Study.load(self.study).changed({"evidence": {"noise_paths": 0}}, "the benchmark")
        times = []

        def listen(progress: Any) -> None:
            if progress.stage in SWEEP_STAGES:
                times.append(clock())

        result = wfo_dist.run(study, store=self._empty_store(), ray="off", progress=listen)
        return times[-1] - times[0], result.folds

    def _empty_store(self) -> Path:
        shutil.rmtree(self.folder / "store", ignore_errors=True)
        return self.folder / "store"
