"""How often the performance alerts are raised on simulated returns, checked after every session."""

import math
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.table import Row
from tests.nightly.returns import KINDS, alarm_rate

RECORDS = [*((kind, 10) for kind in KINDS), ("normal", 3), ("normal", 20)]


def rows(bench: Bench) -> Iterator[Row]:
    paths = 20 if bench.quick else 10_000
    for kind, years in RECORDS:
        for after, words, bound in ((1, "stays at", {"at_most": 5}), (-1, "falls to", {"at_least": 45})):
            rate = alarm_rate(kind, years, 1, after, paths)
            what = f"{kind.capitalize()} returns, a record of {years} years: Sharpe {words} {after}"
            basis = f"{paths:,} paths, standard error {100 * math.sqrt(rate * (1 - rate) / paths):.1f}"
            yield Row(what, 100 * rate, "% alert in a year", basis, **bound)
