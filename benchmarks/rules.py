"""Every kind of rule and every scheme: its sweep and selection beside vectorbt and beside a single-purpose loop."""

import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from benchmarks import peers, shared, user_rules
from benchmarks.agreement import check_loop, check_peer
from benchmarks.bench import Bench, Prepared
from benchmarks.measure import timed
from benchmarks.rivals import Rivals
from benchmarks.table import Row
from benchmarks.workloads import COPIED, COPIED_WITH_STOPS, OWN_LOOP, PANDAS_RULE, RULES, Workload
from wfo_dist import strategy
from wfo_dist.indicators import sma

_inside = SimpleNamespace(seconds=0.0)


def rows(workloads: dict[str, Workload], bench: Bench) -> Iterator[Row]:
    for name, workload in workloads.items():
        prepared = bench.prepare(workload)
        clocked = {PANDAS_RULE.use: _clocked_cross, OWN_LOOP.use: _clocked_loop}.get(workload.use)
        seconds, folds = _beyond_own_code(prepared, clocked) if clocked else prepared.sweep()
        own, rivals = prepared.nanoseconds(seconds), Rivals(prepared.workload, prepared.frames, bench.repeats)
        loop, pace = rivals.loop(), {}
        check_loop(rivals, loop, folds)
        for peer_name, peer in (shared if rivals.is_shared else peers).KERNELS.items():
            scores = rivals.peer(peer)
            check_peer(f"{name}: {peer_name}", scores, loop, workload.peer_is_exact and not rivals.is_shared)
            pace[peer_name] = scores.nanoseconds
        fastest = min(pace, key=pace.__getitem__)
        basis = f"{pace[fastest]:.0f} ns against {own:.2f}; {fastest} on {len(scores.cells)} cells"
        yield Row(f"{name}, against vectorbt", pace[fastest] / own, "times as fast", basis, at_least=20)
        size = f"{prepared.workload.instruments} instruments, {len(rivals.cells):,} cells"
        basis = f"{own:.2f} ns against {loop.nanoseconds:.2f}; {size}"
        bound = 3 if clocked is _clocked_cross else 1.5
        yield Row(f"{name}, against its loop", own / loop.nanoseconds, "times as long", basis, at_most=bound)


def copied_rows(bench: Bench) -> Iterator[Row]:
    built_in = bench.prepare(RULES["sma_cross"]).sweep()[0]
    for what, workload, bound in (("", COPIED, 1.1), (" with stops", COPIED_WITH_STOPS, 3)):
        seconds = bench.prepare(workload).sweep()[0]
        basis = f"{seconds:.2f} CPU-s against {built_in:.2f}"
        what = f"A user's copy of sma_cross{what}, against the built-in"
        yield Row(what, seconds / built_in, "times as long", basis, at_most=bound)


def _beyond_own_code(prepared: Prepared, clocked: Any) -> tuple[float, Any]:
    """The sweep, on a clock that stops inside the user's own code, its reruns for look-ahead included.

    The engine is charged for making `bars.frame`, for its indicators, and for one of the two readings of the clock.
    """
    return prepared.sweep(lambda: time.process_time() - _inside.seconds, strategy={"use": clocked})


@strategy
def _clocked_cross(bars, fast: int, slow: int):
    assert bars.symbol  # A trace has no symbol, so this stands for any pandas rule that cannot be traced.
    return _clocked(user_rules.crossing, bars.frame, fast, slow)


@strategy
def _clocked_loop(bars, fast: int, slow: int):
    return _clocked(user_rules.crossing_loop, sma(bars.close, fast), sma(bars.close, slow))


def _clocked(*call: Any) -> Any:
    seconds, targets = timed(*call)
    _inside.seconds += seconds
    return targets
