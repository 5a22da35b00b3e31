"""What a portfolio's kernels are given, and what they keep of each cell's account."""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.simulation.fills import FillLog

MARKED_AT_ONCE = 128  # Bars
# `Accounts.waiting`: why an instrument has yet to trade to its weight. A resize is no fill for `min_fills`.
SETTLED, TO_RESIZE, TO_FOLLOW = range(3)
ACCOUNT = np.dtype(
    [
        *((name, "f8") for name in ("cash", "equity", "scale", "fills", "ruins", "interest")),
        *((name, "i8") for name in ("bar", "order", "edge", "count", "wanted", "waiting", "row")),
    ],
    align=True,
)
POSITION = np.dtype([("units", "f8"), ("weight", "f8")], align=True)
# A short's levels are negated. `left` is the side that an exit closed, which stays closed while it is wanted,
# unless it is closed only `overnight`.
EXIT = np.dtype(
    [(name, "f8") for name in ("stop", "profit", "trail", "bars", "at_close", "left", "overnight")],
    align=True,
)


class Targets(NamedTuple):
    """Some cells' weights on the bars where they may trade. Only those that are not 0 are listed."""

    bars: Ints  # Ascending, then one beyond them all. Each fills the weights of the bar before
    resizes: Bools  # For each: whether it trades even if no weight has changed
    bounds: Ints  # [cell, order]: where its weights start, and where the last one's end
    symbols: Array  # uint16
    weights: Floats
    params: Floats  # The `account_params`: a row for each cell, unless there is a `row_of_order`
    row_of_order: Ints
    are_equal: bool = False  # Each cell's weights are, so that `weights` has just one for each cell


class Run(NamedTuple):
    """What a run is asked for, and what it finds. An array that is not wanted is empty."""

    start: int  # The first bar
    end: int
    is_real: bool  # A ruin is final
    fee_only: bool  # An order needs only each instrument's price and fee rate
    with_exits: bool
    band: float
    max_leverage: float
    scales: Floats  # [cell, session]: what `target_volatility` multiplies every weight by
    edges: Ints  # Ascending sessions, then one beyond them all
    returns: Floats  # [cell, session]
    tallies: Floats  # [cell, edge]: the fills and ruins before it, and the positions carried over it
    gross: Floats  # [cell, session]: the most that the positions were worth together, over equity
    traded: Bools  # [cell, order]: whether the instruments traded together then
    log: FillLog  # Its bars are places in the prices
    too_dear: Ints  # By symbol: the orders that could not afford one lot


class Accounts(NamedTuple):
    """By cell, then by symbol.

    `equity` is that of the last session's close. `scale` is what the money has been multiplied by, to keep it in
    range. The first `count` symbols of `listed` may have units, and the first `wanted` of them have a weight.
    """

    totals: Array  # Of dtype ACCOUNT
    positions: Array  # Of dtype POSITION
    listed: Array
    waiting: Array
    exits: Array  # Of dtype EXIT


class Scratch(NamedTuple):
    """Shared by the cells. By place in an order, unless they say otherwise."""

    symbols: Array
    changed: Array
    prices: Floats
    values: Floats
    amounts: Floats
    rates: Floats
    seen: Ints  # By symbol: the last order that gave it a weight
    orders: Ints  # One number: how many have been taken up
    marks: Floats  # By bar
    fees: Floats  # By bar
    funding: Floats  # By bar
