"""Time and memory as the folds, the bars and the instruments grow."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.table import Row
from benchmarks.workloads import MANY_INSTRUMENTS, MINUTE_BARS, RULES, anchored


def rows(bench: Bench) -> Iterator[Row]:
    for name in ("sma_cross", "calmar"):
        like = RULES[name].smaller() if bench.quick else RULES[name]
        pair = [bench.prepare(anchored(folds, like), keep_earlier=folds > 10) for folds in (10, 200)]
        for way, (few, many) in {
            "sweep and selection": [prepared.sweep()[0] for prepared in pair],
            "`wfo run`": [min(prepared.run().cpu for _ in range(bench.repeats)) for prepared in pair],
        }.items():
            what = f"Anchored {like.objective}, 200 folds against 10: {way}"
            basis = f"{many:.2f} CPU-s against {few:.2f}; {like.instruments} instruments"
            yield Row(what, many / few, "times as long", basis, at_most=2)

    minutes = bench.prepare(MINUTE_BARS)
    usage = minutes.run()
    basis = f"{usage.cpu:.1f} CPU-s, {minutes.nanoseconds(usage.cpu):.2f} ns a bar and cell"
    yield Row("Ten years of minute bars by 4,851 cells", usage.largest_gb, "GB", basis, at_most=2)

    tenth = replace(MANY_INSTRUMENTS, instruments=MANY_INSTRUMENTS.instruments // 10)
    few, many = (bench.prepare(workload).run() for workload in (tenth, MANY_INSTRUMENTS))
    what = "2,000 instruments, against 200"
    yield Row(
        what, many.cpu / few.cpu, "times as long", f"{many.cpu:.1f} CPU-s against {few.cpu:.1f}", at_most=10
    )
    basis = f"{many.largest_gb:.2f} GB against {few.largest_gb:.2f}"
    yield Row(what, many.largest_gb / few.largest_gb, "times the memory", basis, at_most=10)
