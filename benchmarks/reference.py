"""The reference workload beside the peers."""

from collections.abc import Iterator

from benchmarks import peers
from benchmarks.agreement import check_loop, check_peer
from benchmarks.bench import Bench
from benchmarks.rivals import Rivals
from benchmarks.table import Row
from benchmarks.workloads import REFERENCE

NS = "ns a bar and cell"


def rows(bench: Bench) -> Iterator[Row]:
    prepared = bench.prepare(REFERENCE)
    workload = prepared.workload
    seconds, folds = prepared.sweep()
    whole = min((prepared.run() for _ in range(bench.repeats)), key=lambda usage: usage.cpu)
    on_ray = prepared.run("--ray", "local", "--workers", 2)
    rivals = Rivals(workload, prepared.frames, bench.repeats)
    loop = rivals.loop()
    check_loop(rivals, loop, folds)
    yield Row("Single-purpose loop", loop.nanoseconds, NS, f"{len(rivals.cells):,} cells of one instrument")

    # raptorbt sizes a purchase on the dearer of the open and the previous close: without gaps it is exact.
    gapless = {
        symbol: frame.assign(open=frame["close"].shift().bfill())
        for symbol, frame in [*prepared.frames.items()][:1]
    }
    on_gapless = Rivals(workload, gapless)
    check_peer("raptorbt", on_gapless.peer(peers.raptorbt_batch), on_gapless.loop(), exact=True)
    pace = {}
    for name, peer in (peers.FRONT_DOORS | peers.KERNELS).items():
        scores = rivals.peer(peer)
        check_peer(name, scores, loop, exact=peer is not peers.raptorbt_batch)
        pace[name] = scores.nanoseconds
        yield Row(name, scores.nanoseconds, NS, f"{len(scores.cells)} cells of one instrument")

    size = f"{workload.instruments} instruments, {workload.sessions:,} bars, {len(rivals.cells):,} cells"
    timings = [
        ("Sweep and selection", seconds, 200),
        ("`wfo run --ray off`", whole.cpu, 90),
        ("`wfo run` on two Ray workers", on_ray.cpu, None),
    ]
    for what, cpu, target in timings:
        own = prepared.nanoseconds(cpu)
        yield Row(what, own, NS, f"{cpu:.2f} CPU-s; {size}")
        for peer_name in dict.fromkeys(
            min(among, key=pace.__getitem__) for among in (pace, peers.FRONT_DOORS)
        ):
            basis = f"{pace[peer_name]:.0f} ns against {own:.2f}"
            yield Row(f"{what}, against {peer_name}", pace[peer_name] / own, "times as fast", basis, target)
    for what, usage in (("in process", whole), ("on Ray", on_ray)):
        yield Row(
            f"Largest process, {what}", usage.largest_gb, "GB", f"{usage.wall:.1f} s on the clock", at_most=1
        )
