"""Where holdings begin and end. With an account's returns, that is enough to value its trades."""

from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.jit import inline
from wfo_dist.simulation.fills import PerLeg, differ, worth, zeros_like

# A turn is an entry, an exit or a reversal. `equity` is the account's between the old holding and the new, over its
# equity at the last session's close. Of the instruments that share an account, only the one that turns has moved since.
TURN = np.dtype([("session", "i4"), ("cell", "u2"), ("kind", "u1"), ("equity", "f8")], align=True)
NO_TURN, ENDS, BEGINS = range(3)  # A reversal BEGINS a holding


class TurnLog(NamedTuple):
    """The turns of cells that each have an account to themselves, cell after cell."""

    rows: Array  # Of dtype TURN. Empty if none is kept
    counts: Ints  # The rows written, and the cells finished

    def take(self) -> Array:
        """Empty the log. Its next rows overwrite these."""
        rows, self.counts[:] = self.rows[: self.counts[0]], 0
        return rows


def open_turns(rows: int) -> TurnLog:
    return TurnLog(np.empty(rows, TURN), np.zeros(2, np.int64))


@inline
def write_turn(
    turn: Any, prices: PerLeg, before: tuple[float, PerLeg], after: tuple[float, PerLeg], equity: float
) -> bool:
    """Whether an order is a turn, given the cash and the units on either side of it.

    The cost of a reversal is shared between the two holdings by their units.
    """
    (cash, was), (left, units) = before, after
    held, holds = differ(was, zeros_like(was)), differ(units, zeros_like(units))
    if held == holds and not np.sign(was[0]) * np.sign(units[0]) < 0:
        return False
    closing = was[0] / (was[0] - units[0]) if held and holds else np.float64(held)
    turn.equity = (closing * worth(left, units, prices) + (1 - closing) * worth(cash, was, prices)) / equity
    turn.kind = BEGINS if holds else ENDS
    return True


@inline
def finish_cell(log: TurnLog, first: int, session: Ints, by_bar: Floats) -> None:
    """A cell's turns, from row `first` on, were written by bar and over the last bar's equity. Put them by session."""
    day, reached, growth = -1, 0, 1.0
    for row in range(first, log.counts[0]):
        turn = log.rows[row]
        bar = np.int64(turn.session)
        if session[bar] != day:
            day, reached, growth = session[bar], bar, 1.0  # type: ignore[assignment]
            while reached and session[reached - 1] == day:
                reached -= 1
        while reached < bar:
            growth, reached = growth * (1 + by_bar[reached]), reached + 1
        turn.session, turn.cell, turn.equity = day, log.counts[1], turn.equity * growth
    log.counts[1] += 1
