"""A rule's `Orders` as rows of prices, which is how the account takes them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints

# A cell's slots. Each order has one for a stop's price, and the next for a limit's.
BUY, SHORT, SELL, COVER = range(0, 8, 2)
# Each level has one for a long entry, and the next for a short one.
STOP_LEVEL, PROFIT_LEVEL, PRIORITY = range(8, 14, 2)
SLOTS = 13
# A level may be the sum of two rows, such as a price and so many ATRs, which far more cells share than their sum.
# The second row's column is TO_OFFSET after the level's slot.
TO_OFFSET, COLUMNS = SLOTS - STOP_LEVEL, SLOTS + PRIORITY - STOP_LEVEL
AT_MARKET = np.inf  # In a stop's slot. NaN is no order.


def are_orders(rows: Array) -> bool:
    """Whether one cell's rows are slots, and not legs' targets, of which there are always fewer."""
    return rows.ndim == 2 and len(rows) == SLOTS


@dataclass(frozen=True, eq=False)
class OrderTile:
    """Some cells' orders. Cells that give the same prices share a row."""

    prices: Floats  # [row, bar]. Row 0 is all NaN, for the slots that a cell does not use
    rows: Ints  # [cell, column]. An offset of row 0 is none

    @classmethod
    def of(cls, slots: Floats) -> "OrderTile":
        """From one cell's prices by [slot, bar]."""
        used = ~np.isnan(slots).all(axis=1)
        return cls(
            np.vstack([np.full(slots.shape[1], np.nan), slots[used]]),
            np.pad(np.where(used, np.cumsum(used), 0), (0, COLUMNS - SLOTS))[None],
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, cells: slice) -> Self:
        return replace(self, rows=self.rows[cells])

    def slots(self) -> Floats:
        """By [cell, slot, bar]."""
        slots = self.prices[self.rows[:, :SLOTS]]
        cells, levels = np.nonzero(self.rows[:, SLOTS:])
        slots[cells, STOP_LEVEL + levels] += self.prices[self.rows[cells, SLOTS + levels]]
        return slots
