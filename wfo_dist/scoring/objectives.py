"""The objectives, from a window's statistics."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.jit import inline, lean_kernel
from wfo_dist.scoring import round_trips
from wfo_dist.scoring.own_objective import OwnObjective
from wfo_dist.scoring.stretches import (
    ADDITIVE,
    EXTRA,
    FILL_COUNT,
    KEPT,
    LOG_GROWTH,
    LOGS,
    LOSSES,
    NO_EXTRA,
    SQUARES,
    SUM,
    TIMED_LOGS,
    merge_stretches,
)
from wfo_dist.study.selection import OBJECTIVES, TRADE_OBJECTIVES

# To the kernels, an objective of trades is like the user's OWN: its value is found before they run.
SHARPE, SORTINO, TOTAL_RETURN, CALMAR, ROBUST_MAR, AVERAGE_DRAWDOWN, OWN = range(len(OBJECTIVES) + 1)
SMALLEST_DENOMINATOR = 1e-12


@dataclass(frozen=True)
class Scoring:
    """How a window is scored, and what a cell needs to be chosen on it."""

    objective: str | OwnObjective
    sessions_per_year: float
    risk_free: float | Floats = 0.0  # Yearly if constant. Else each session's return, as `at` lines them up
    min_fills: int = 0
    max_drawdown: float | None = None
    min_trades: int = 0

    @property
    def code(self) -> int:
        return OBJECTIVES.index(self.objective) if self.objective in OBJECTIVES else OWN

    @property
    def lists_trades(self) -> bool:
        """Whether the objective is the user's own, and takes `trades`."""
        return getattr(self.objective, "takes_trades", False)

    @property
    def scores_trades(self) -> bool:
        return self.objective in TRADE_OBJECTIVES or self.lists_trades

    @property
    def needs_trades(self) -> bool:
        return self.scores_trades or self.min_trades > 0

    @property
    def rate(self) -> float:
        """A session's, unless there are `dated_rates`."""
        return 0.0 if isinstance(self.risk_free, np.ndarray) else self.risk_free / self.sessions_per_year

    @property
    def dated_rates(self) -> Floats:
        return self.risk_free if isinstance(self.risk_free, np.ndarray) else np.empty(0)

    def at(self, sessions: slice | Ints) -> "Scoring":
        """For returns that are of these sessions, and not of all from the calendar's first."""
        return replace(self, risk_free=self.dated_rates[sessions]) if len(self.dated_rates) else self

    @property
    def extra(self) -> int:
        return {SHARPE: NO_EXTRA, OWN: NO_EXTRA, SORTINO: LOSSES}.get(self.code, LOG_GROWTH)

    @property
    def needs_paths(self) -> bool:
        return self.code in (CALMAR, ROBUST_MAR) or self.max_drawdown is not None

    @property
    def needs_only_sums(self) -> bool:
        return self.code <= TOTAL_RETURN and not self.needs_paths and not len(self.dated_rates)

    @property
    def criteria(self) -> "Criteria":
        year, deepest = float(self.sessions_per_year), float(self.max_drawdown or np.inf)
        return Criteria(self.code, self.needs_paths, year, self.min_fills, deepest)


class Criteria(NamedTuple):
    """A `Scoring`, as kernels read it."""

    objective: int
    with_paths: bool
    year: float
    min_fills: int
    max_drawdown: float


class Workings(NamedTuple):
    """The statistics of a batch of cells' stretches, and how they merge into windows and then blocks."""

    slots: Floats
    held: Floats
    merges: Ints
    slot_of: Ints
    first_edge: Ints
    lengths: Ints


def score_trades(objective: object, sums: Floats) -> Floats:
    """The profit factor or the SQN, from `RoundTrips.sums`.

    Both are undefined without a losing trade. A few like gains would otherwise make an SQN that beats every real one.
    """
    count, total, lost = sums[round_trips.COUNT], sums[round_trips.TOTAL], sums[round_trips.LOST]
    with np.errstate(all="ignore"):
        if objective == "profit_factor":
            return np.where(lost >= SMALLEST_DENOMINATOR, np.maximum(total / lost + 1, 0), np.nan)
        spread = sums[round_trips.SQUARES] - total * total / count
        has_spread = (count > 1) & (
            spread > 1e-9 * sums[round_trips.SQUARES]
        )  # Equal returns leave rounding.
        sqn = total / np.sqrt(count * spread / (count - 1))
        return np.where(has_spread & (lost >= SMALLEST_DENOMINATOR), sqn, np.nan)


@lean_kernel
def score_windows(
    workings: Workings, criteria: Criteria, found: tuple[Floats, Bools, Array], first: int, cells: int
) -> None:
    """Fill that many cells from `first` on of the scores, eligibility and moments that are `found`.

    The mean depth, or the value of an OWN objective, waits in the scores.
    """
    slots, held, merges, slot_of, first_edge, lengths = workings
    objective, with_paths, year, min_fills, max_drawdown = criteria
    scores, eligible, moments = found
    merge_stretches(merges, lengths, ADDITIVE - (objective == SHARPE), with_paths, cells, slots)
    for block in range(moments.shape[1]):  # These follow the windows in `slot_of`.
        for statistic in (SUM, SQUARES):
            source, target = slots[slot_of[len(scores) + block], statistic], moments[statistic, block, first:]
            for cell in range(cells):
                target[cell] = source[cell]
    for window in range(len(scores)):
        slot, n = slots[slot_of[window]], float(lengths[slot_of[window]])
        out, able = scores[window, first : first + cells], eligible[window, first : first + cells]
        total, squares, extra, kept = slot[SUM], slot[SQUARES], slot[EXTRA], slot[KEPT]
        if objective == SHARPE:
            for cell in range(cells):
                spread = squares[cell] - total[cell] * total[cell] * (1 / n)
                # Equal returns leave only rounding here, which can exceed the smallest denominator.
                spread = spread if spread > 1e-11 * squares[cell] else 0.0
                out[cell] = _ratio(total[cell] * (np.sqrt(year) / n), np.sqrt(spread * (1 / (n - 1))))
        elif objective == SORTINO:
            for cell in range(cells):
                out[cell] = _ratio(total[cell] * (np.sqrt(year) / n), np.sqrt(extra[cell] * (1 / n)))
        elif objective == TOTAL_RETURN:
            for cell in range(cells):
                out[cell] = np.expm1(extra[cell])
        elif objective == ROBUST_MAR:
            for cell in range(cells):
                slope = (slot[TIMED_LOGS, cell] - slot[LOGS, cell] * (n - 1) / 2) / (n * (n * n - 1) / 12)
                out[cell] = _ratio(np.expm1(year * slope), 1 - kept[cell])
        elif objective != OWN:
            for cell in range(cells):
                depth = 1 - kept[cell] if objective == CALMAR else out[cell]
                out[cell] = _ratio(np.expm1(extra[cell] * year / n), depth)

        fills, carried = slot[FILL_COUNT], held[first_edge[window]]
        for cell in range(cells):
            defined = (abs(out[cell]) < np.inf) & (total[cell] == total[cell])
            out[cell] = out[cell] if defined else np.nan
            able[cell] = defined & (fills[cell] + carried[cell] >= min_fills)
        for cell in range(cells if max_drawdown < np.inf else 0):
            able[cell] &= 1 - kept[cell] <= max_drawdown


@inline
def _ratio(numerator: float, denominator: float) -> float:
    return numerator / (denominator if denominator >= SMALLEST_DENOMINATOR else np.nan)
