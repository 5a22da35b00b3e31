"""Every kind of rule: its sweep and selection beside vectorbt and beside a single-purpose loop."""

import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

from benchmarks import peers
from benchmarks.agreement import check_loop, check_peer
from benchmarks.bench import Bench, Prepared
from benchmarks.measure import timed
from benchmarks.rivals import Rivals
from benchmarks.table import Row
from benchmarks.workloads import COPIED, COPIED_WITH_STOPS, PANDAS_RULE, RULES
from wfo_dist.strategies import evaluator


def rows(bench: Bench) -> Iterator[Row]:
    for name, workload in RULES.items():
        prepared = bench.prepare(workload)
        seconds, folds = _beyond_own_code(prepared) if workload is PANDAS_RULE else prepared.sweep()
        own, rivals = prepared.nanoseconds(seconds), Rivals(prepared.workload, prepared.frames)
        loop, pace = rivals.loop(), {}
        check_loop(rivals, loop, folds)
        for peer_name, peer in peers.KERNELS.items():
            scores = rivals.peer(peer)
            check_peer(f"{name}: {peer_name}", scores, loop, workload.peer_is_exact)
            pace[peer_name] = scores.nanoseconds
        fastest = min(pace, key=pace.__getitem__)
        basis = f"{pace[fastest]:.0f} ns against {own:.2f}; {fastest} on {len(scores.cells)} cells"
        yield Row(f"{name}, against vectorbt", pace[fastest] / own, "times as fast", basis, at_least=20)
        size = f"{prepared.workload.instruments} instruments, {len(rivals.cells):,} cells"
        basis = f"{own:.2f} ns against {loop.nanoseconds:.2f}; {size}"
        yield Row(f"{name}, against its loop", own / loop.nanoseconds, "times as long", basis, at_most=1.5)


def copied_rows(bench: Bench) -> Iterator[Row]:
    def least(prepared: Prepared) -> float:
        return min(prepared.sweep()[0] for _ in range(3))

    built_in = least(bench.prepare(RULES["sma_cross"]))
    for what, workload, bound in (("", COPIED, 1.1), (" with stops", COPIED_WITH_STOPS, 3)):
        seconds = least(bench.prepare(workload))
        basis = f"{seconds:.2f} CPU-s against {built_in:.2f}"
        what = f"A user's copy of sma_cross{what}, against the built-in"
        yield Row(what, seconds / built_in, "times as long", basis, at_most=bound)


def _beyond_own_code(prepared: Prepared) -> tuple[float, Any]:
    """The sweep, on a clock that stops inside the user's function."""
    inside = 0.0

    def clocked(function: Callable[..., Any], sign: int) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal inside
            seconds, result = timed(function, *arguments)
            inside += sign * seconds
            return result

        return call

    # `rows` calls the function and then `as_rows`, which is the engine's own work.
    with (
        patch.object(evaluator.Evaluator, "rows", clocked(evaluator.Evaluator.rows, 1)),
        patch.object(evaluator, "as_rows", clocked(evaluator.as_rows, -1)),
    ):
        return prepared.sweep(lambda: time.process_time() - inside)
