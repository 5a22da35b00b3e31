"""Statistics of stretches of sessions, and how two stretches' statistics combine.

They are kept as `slots[stretch, statistic, cell]`, so that loops vectorise across cells.
"""

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.jit import inline, kernel, summing_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS

# Of excess returns: sum (NaN after a ruin) and sum of squares. EXTRA is the squared losses or the log growth.
SUM, SQUARES, EXTRA, FILL_COUNT = range(4)
ADDITIVE = 4
# Of equity that starts at 1: its end, peak and trough, its lowest ratio to the peak so far, and the sums of
# log equity and of log equity times the session's number.
GROWTH, PEAK, TROUGH, KEPT, LOGS, TIMED_LOGS = range(ADDITIVE, ADDITIVE + 6)
STATISTICS = ADDITIVE + 6
NO_EXTRA, LOSSES, LOG_GROWTH = range(3)
_U = np.uint64
_CHUNK = 8  # Sessions that share two logarithms. More could underflow in a crash.


@summing_kernel
def sum_stretches(
    returns: Floats, tallies: Floats, edges: Ints, rate: float, extra: int, slots: Floats, held: Floats
) -> None:
    for cell in range(len(returns)):
        row, tally = returns[cell], tallies[cell]
        for stretch in range(len(edges) - 1):
            start, end = _U(edges[stretch]), _U(edges[stretch + 1])
            total = squares = other = 0.0
            for session in range(start, end):
                total += row[session] - rate
                squares += (row[session] - rate) ** 2
            if extra == LOSSES:
                for session in range(start, end):
                    loss = row[session] - rate if row[session] < rate else 0.0
                    other += loss * loss
            elif extra == LOG_GROWTH:
                growth = 1.0
                for session in range(start, end):
                    growth *= 1 + row[session]
                other = np.log(growth)
            ruined = tally[stretch + 1, RUINS] > tally[stretch, RUINS]
            slots[stretch, SUM, cell] = np.nan if ruined else total
            slots[stretch, SQUARES, cell] = squares
            slots[stretch, EXTRA, cell] = other
            slots[stretch, FILL_COUNT, cell] = tally[stretch + 1, FILLS] - tally[stretch, FILLS]
            held[stretch, cell] = tally[stretch, HELD]


@kernel
def trace_stretches(returns: Floats, edges: Ints, regress: bool, slots: Floats) -> None:
    """The statistics that depend on the order of the returns."""
    cells = len(returns)
    for stretch in range(len(edges) - 1):
        slot, start, end = slots[stretch], edges[stretch], edges[stretch + 1]
        # Four cells at once hide each other's multiplication latency.
        for first in range(0, cells, 4):
            lanes = (first, min(first + 1, cells - 1), min(first + 2, cells - 1), min(first + 3, cells - 1))
            a = b = c = d = (1.0, 1.0, 1.0, 1.0, 1.0)
            for session in range(_U(start), _U(end)):
                a = _step(a, returns[_U(lanes[0]), session])
                b = _step(b, returns[_U(lanes[1]), session])
                c = _step(c, returns[_U(lanes[2]), session])
                d = _step(d, returns[_U(lanes[3]), session])
            for lane, path in enumerate((a, b, c, d)):
                cell = lanes[lane]
                slot[GROWTH, cell], slot[PEAK, cell], slot[TROUGH, cell], slot[KEPT, cell] = path[:4]
        for cell in range(cells if regress else 0):
            slot[LOGS, cell], slot[TIMED_LOGS, cell] = _log_sums(returns[cell, start:end])


@inline
def _step(path: tuple[float, ...], session_return: float) -> tuple[float, ...]:
    growth, peak, trough, kept, of_peak = path
    growth *= 1 + session_return
    of_peak *= 1 + session_return
    of_peak = of_peak if of_peak < 1.0 else 1.0
    return (
        growth,
        growth if growth > peak else peak,
        growth if growth < trough else trough,
        of_peak if of_peak < kept else kept,
        of_peak,
    )


@inline
def _log_sums(returns: Floats) -> tuple[float, float]:
    """Sums of logarithms as logarithms of products, since a logarithm a session would cost most of the sweep."""
    logs = timed = 0.0
    opening = 1.0
    for start in range(0, len(returns), _CHUNK):
        count = min(_CHUNK, len(returns) - start)
        equity = product = products = 1.0
        for session in range(_U(start), _U(start + count)):
            equity *= 1 + returns[session]
            product *= equity
            products *= product
        # Session i's equity is in `products` (count - i) times.
        level, plain = np.log(opening), np.log(product)
        logs += count * level + plain
        timed += level * count * (start + (count - 1) / 2) + (start + count) * plain - np.log(products)
        opening *= equity
    return logs, timed


@kernel
def merge_stretches(merges: Ints, lengths: Ints, with_paths: bool, cells: int, slots: Floats) -> None:
    """Each row of `merges` names a slot to fill, then the earlier and the later slot to fill it from."""
    for merge in range(len(merges)):
        into, first, second = merges[merge, 0], merges[merge, 1], merges[merge, 2]
        both, a, b = slots[into], slots[first], slots[second]
        for statistic in range(ADDITIVE):
            for cell in range(cells):
                both[statistic, cell] = a[statistic, cell] + b[statistic, cell]
        before, after = lengths[first], lengths[second]
        for cell in range(cells if with_paths else 0):
            growth, level = a[GROWTH, cell], a[EXTRA, cell]
            both[GROWTH, cell] = growth * b[GROWTH, cell]
            both[PEAK, cell] = max(a[PEAK, cell], growth * b[PEAK, cell])
            both[TROUGH, cell] = min(a[TROUGH, cell], growth * b[TROUGH, cell])
            both[KEPT, cell] = min(a[KEPT, cell], b[KEPT, cell], growth * b[TROUGH, cell] / a[PEAK, cell])
            both[LOGS, cell] = a[LOGS, cell] + b[LOGS, cell] + after * level
            shifted = before * b[LOGS, cell] + level * after * (before + (after - 1) / 2)
            both[TIMED_LOGS, cell] = a[TIMED_LOGS, cell] + b[TIMED_LOGS, cell] + shifted


@kernel
def mean_depths(returns: Floats, starts: Ints, ends: Ints, depths: Floats) -> None:
    """Mean drawdown by [window, cell]. It cannot be merged, but windows with one start share a pass."""
    cells = len(returns)
    growth = np.empty((ends.max(), cells))
    for block in range(starts.min(), len(growth), 16):
        for cell in range(cells):
            for session in range(_U(block), _U(min(block + 16, len(growth)))):
                growth[session, cell] = 1 + returns[cell, session]
    of_peak, depth = np.ones(cells), np.zeros(cells)
    for window in range(len(starts)):
        start, end = starts[window], ends[window]
        if window and start == starts[window - 1] and end >= ends[window - 1]:
            start = ends[window - 1]
        else:
            of_peak[:], depth[:] = 1.0, 0.0
        for session in range(start, end - 3, 4):
            _deepen(growth, _U(session), 4, of_peak, depth)
        for session in range(end - (end - start) % 4, end):
            _deepen(growth, _U(session), 1, of_peak, depth)
        for cell in range(cells):
            depths[window, cell] = depth[cell] / (end - starts[window])


@inline
def _deepen(growth: Floats, session: np.uint64, steps: int, of_peak: Floats, depth: Floats) -> None:
    for cell in range(len(of_peak)):
        ratio, total = of_peak[cell], depth[cell]
        for step in range(steps):
            ratio *= growth[session + _U(step), cell]
            ratio = ratio if ratio < 1.0 else 1.0
            total += 1.0 - ratio
        of_peak[cell], depth[cell] = ratio, total
