"""A whole run of 10,000 crossovers on 200,000 minute bars, beside raptorbt on a sample of the cells."""

from collections.abc import Iterator

import numpy as np

from benchmarks import loops, peers
from benchmarks.bench import Bench
from benchmarks.measure import timed
from benchmarks.rivals import Rivals
from benchmarks.table import Row
from benchmarks.workloads import Workload, span

SAMPLED_CELLS = 16
MINUTES = Workload(
    params={"fast": span(2, 200, 2), "slow": span(205, 700, 5)},
    instruments=1,
    sessions=513,
    minutes=1,
    validation={"warmup": 2, "train": 126, "test": 21},
)


def rows(bench: Bench) -> Iterator[Row]:
    prepared = bench.prepare(MINUTES)
    whole = min((prepared.run() for _ in range(bench.repeats)), key=lambda usage: usage.cpu)

    # raptorbt sizes a purchase on the dearer of the open and the previous close: without gaps it is exact.
    gapless = {
        name: bars.assign(open=bars["close"].shift().bfill()) for name, bars in prepared.frames.items()
    }
    rivals, decide = Rivals(prepared.workload, gapless), MINUTES.signal.decide
    ((series, prices, weights),) = next(rivals.passes())[1]
    step = -(-len(rivals.cells) // SAMPLED_CELLS)
    cells = rivals.table[::step].copy(), rivals.numbers[::step].copy()
    targets = loops.targets_loop(decide)(series, *cells)
    seconds, equity = min(
        (timed(peers.raptorbt_batch, targets, prices) for _ in range(3)), key=lambda run: run[0]
    )
    expected = np.empty(targets.shape)
    loops.one_leg_loop(decide)(series, *cells, prices, weights, expected)
    np.testing.assert_allclose(equity[:, -2] / peers.CAPITAL, expected[:, -2], rtol=1e-6)

    pace, own = seconds / targets.size * 1e9, prepared.nanoseconds(whole.cpu)
    basis = f"{pace:.0f} ns against {own:.2f}; {whole.cpu:.2f} CPU-s, {whole.largest_gb:.2f} GB"
    yield Row("`wfo run --ray off`, against raptorbt", pace / own, "times as fast", basis, at_least=90)
