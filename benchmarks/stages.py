"""What the evidence and the report add to a whole command."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

QUICKSTART = Path(__file__).parents[1] / "configs/quickstart.toml"


def rows(bench: Any) -> Iterator[Any]:
    # Imported here, since this file is also the process that is timed.
    from benchmarks import measure
    from benchmarks.table import Row
    from benchmarks.workloads import REFERENCE

    def run(study: Path, name: str) -> tuple[float, dict[str, float], Path]:
        out = bench.folder / name / "out"
        options = "--store", out.with_name("store"), "--out", out, "--ray", "off"
        usage = measure.command(sys.executable, "-m", "benchmarks.stages", "run", study, *options)
        return usage.cpu, json.loads(usage.output.splitlines()[-1]), out

    reference = bench.prepare(REFERENCE).study
    for name, study, most in (
        ("the reference workload", reference, 1 / 3),
        ("the quickstart", QUICKSTART, 0.5),
    ):
        whole, stages, _ = run(study, name)
        rest = whole - stages["evidence"]
        basis = f"{stages['evidence']:.2f} CPU-s on {rest:.2f}"
        yield Row(f"Evidence adds to {name}", stages["evidence"] / rest, "of the rest", basis, at_most=most)

    _, stages, out = run(bench.prepare(replace(REFERENCE, instruments=500)).study, "many")
    yield Row("The report on 500 instruments", stages["report"], "CPU-s", "4,851 cells", at_most=2)
    yield Row(
        "The report on 500 instruments", (out / "report.html").stat().st_size / 1e6, "MB", "", at_most=10
    )


def _timed_command() -> None:
    from wfo_dist.cli import main, options

    seconds: Counter[str] = Counter()

    def clocked(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            started = time.process_time()
            value = function(*arguments, **named)
            seconds[stage] += time.process_time() - started
            return value

        return call

    with options.working():
        from wfo_dist.engine import pipeline
        from wfo_dist.report.reported import Draft, Reported
        from wfo_dist.search import one_pass

    steps = [(pipeline.Assessment, name) for name in ("__init__", "entries", "test_noise")]
    for owner, name in (*steps, (pipeline, "plan_noise"), (one_pass, "summarise_sweep")):
        setattr(owner, name, clocked("evidence", getattr(owner, name)))
    Reported.html, Draft.draw_ahead = clocked("report", Reported.html), clocked("report", Draft.draw_ahead)
    try:
        main()
    finally:
        print(json.dumps(seconds))


if __name__ == "__main__":
    _timed_command()
