"""A user's own objectives beside the built-in `calmar`."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.table import Row
from benchmarks.workloads import RULES, USER_RULES

OWN = {
    "mean_over_deviation": "compiled",
    "gain_to_pain": "compiled",
    "mean_over_size": "given many cells at once",
}


def rows(bench: Bench) -> Iterator[Row]:
    """The sweep and selection, after the plan has compiled the objective."""
    built_in = bench.prepare(RULES["calmar"])
    calmar = built_in.nanoseconds(built_in.sweep()[0])
    for name, how in OWN.items():
        prepared = bench.prepare(replace(RULES["calmar"], objective=f"{USER_RULES}:{name}"))
        own = prepared.nanoseconds(prepared.sweep()[0])
        basis = f"{own:.2f} ns against {calmar:.2f}"
        yield Row(f"`{name}`, {how}, against `calmar`", own / calmar, "times as long", basis, at_most=3)
