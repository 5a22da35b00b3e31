"""Statistics of stretches of sessions, and how two stretches' statistics combine.

They are kept as `slots[stretch, statistic, cell]`, so that loops vectorise across cells.
"""

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.jit import inline, kernel, summing_kernel
from wfo_dist.simulation.account import FILLS, HELD, RUINS

# Of excess returns: sum (NaN after a ruin) and sum of squares. EXTRA is the squared losses or the log growth.
SUM, SQUARES, FILL_COUNT, EXTRA = range(4)
ADDITIVE = 4
# Of equity that starts at 1: its end, peak and trough, its lowest ratio to the peak so far, and the sums of
# log equity and of log equity times the session's number.
GROWTH, PEAK, TROUGH, KEPT, LOGS, TIMED_LOGS = range(ADDITIVE, ADDITIVE + 6)
STATISTICS = ADDITIVE + 6
NO_EXTRA, LOSSES, LOG_GROWTH = range(3)
_U = np.uint64
_CHUNK = 8  # Sessions between normalisations. More could underflow in a crash.


@summing_kernel
def sum_stretches(
    returns: Floats,
    tallies: Floats,
    edges: Ints,
    rate: float,
    dated: Floats,
    extra: int,
    slots: Floats,
    held: Floats,
) -> None:
    """The risk-free return is `dated[session]`, unless that is empty and it is `rate`."""
    for cell in range(len(returns)):
        row, tally = returns[cell], tallies[cell]
        for stretch in range(_U(len(edges) - 1)):
            start, end = _U(edges[stretch]), _U(edges[stretch + _U(1)])
            total = squares = other = 0.0
            if len(dated):
                for session in range(start, end):
                    excess = row[session] - dated[session]
                    total, squares = total + excess, squares + excess * excess
                    other += excess * excess if excess < 0 and extra == LOSSES else 0.0
            else:
                for session in range(start, end):
                    excess = row[session] - rate
                    total, squares = total + excess, squares + excess * excess
            if extra == LOSSES and not len(dated):
                for session in range(start, end):
                    loss = row[session] - rate if row[session] < rate else 0.0
                    other += loss * loss
            elif extra == LOG_GROWTH:
                growth = 1.0
                for session in range(start, end):
                    growth *= 1 + row[session]
                other = np.log(growth)
            ruined = tally[stretch + _U(1), RUINS] > tally[stretch, RUINS]
            for session in range(start, end if squares > 0.5 else start):
                ruined |= row[session] <= -1  # Accounts that are added up can lose everything between them.
            slots[stretch, SUM, cell] = np.nan if ruined else total
            slots[stretch, SQUARES, cell] = squares
            slots[stretch, EXTRA, cell] = other
            slots[stretch, FILL_COUNT, cell] = tally[stretch + _U(1), FILLS] - tally[stretch, FILLS]
            held[stretch, cell] = tally[stretch, HELD]


@kernel
def trace_stretches(returns: Floats, edges: Ints, regress: bool, slots: Floats) -> None:
    """The statistics that depend on the order of the returns."""
    cells = len(returns)
    growth, paths = np.empty((_CHUNK, cells)), np.empty((5, cells))
    products, powers = np.empty((3, cells)), np.empty((3, cells), np.int64)
    for stretch in range(len(edges) - 1):
        start, end = edges[stretch], edges[stretch + 1]
        paths[:], products[:], powers[:] = 1.0, 1.0, 0
        for session in range(start, end, _CHUNK):
            steps = min(_CHUNK, end - session)
            for cell in range(cells):
                for step in range(_CHUNK):  # Steps past the end multiply by 1, which changes no path.
                    growth[step, cell] = 1 + returns[cell, _U(session + step)] if step < steps else 1.0
            _extend_paths(growth, paths)
            if regress:
                _extend_products(growth, steps, products, powers)
        slot = slots[stretch]
        for cell in range(cells):
            for statistic in range(4):
                slot[GROWTH + statistic, cell] = paths[statistic, cell]
            if regress:
                logs = slot[LOGS, cell] = np.log(products[1, cell]) + powers[1, cell] * np.log(2.0)
                # Session i's equity is in the last product (n - i) times.
                repeated = np.log(products[2, cell]) + powers[2, cell] * np.log(2.0)
                slot[TIMED_LOGS, cell] = (end - start) * logs - repeated


@inline
def _extend_paths(growth: Floats, paths: Floats) -> None:
    for cell in range(growth.shape[1]):
        equity, peak, trough = paths[0, cell], paths[1, cell], paths[2, cell]
        kept, of_peak = paths[3, cell], paths[4, cell]
        for step in range(_CHUNK):
            equity, of_peak = equity * growth[step, cell], of_peak * growth[step, cell]
            of_peak = of_peak if of_peak < 1.0 else 1.0
            kept = of_peak if of_peak < kept else kept
            peak, trough = equity if equity > peak else peak, equity if equity < trough else trough
        paths[0, cell], paths[1, cell], paths[2, cell] = equity, peak, trough
        paths[3, cell], paths[4, cell] = kept, of_peak


@inline
def _extend_products(growth: Floats, steps: int, products: Floats, powers: Ints) -> None:
    """Equity, the product of the equities, and the product of those, each with its power of two kept apart.

    Their logarithms are the sums that a regression needs. A logarithm a session would cost most of the sweep.
    """
    for cell in range(growth.shape[1]):
        equity, once, twice = products[0, cell], products[1, cell], products[2, cell]
        equity_power, once_power, twice_power = powers[0, cell], powers[1, cell], powers[2, cell]
        for step in range(_CHUNK):
            if step < steps:
                equity *= growth[step, cell]
                once, once_power = once * equity, once_power + equity_power
                twice, twice_power = twice * once, twice_power + once_power
        products[0, cell], powers[0, cell] = _normalised(equity, equity_power)
        products[1, cell], powers[1, cell] = _normalised(once, once_power)
        products[2, cell], powers[2, cell] = _normalised(twice, twice_power)


@inline
def _normalised(value: float, power: int) -> tuple[float, int]:
    """The same `value * 2 ** power`, with the value from 1 to 2."""
    bits = np.float64(value).view(np.int64)
    excess = (bits >> 52) - 1023
    return np.int64(bits - (excess << 52)).view(np.float64), power + excess  # type: ignore[return-value]


@inline
def merge_stretches(
    merges: Ints, lengths: Ints, sums: int, with_paths: bool, cells: int, slots: Floats
) -> None:
    """Each row of `merges` names a slot to fill, then the earlier and the later slot to fill it from.

    Only the first `sums` of the additive statistics are wanted.
    """
    for merge in range(len(merges)):
        into, first, second = merges[merge, 0], merges[merge, 1], merges[merge, 2]
        both, a, b = slots[into], slots[first], slots[second]
        for index in range(_U(sums * slots.shape[2])):  # One long loop, idle lanes too, is the quickest.
            both.flat[index] = a.flat[index] + b.flat[index]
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
