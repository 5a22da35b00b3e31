"""Every instrument's prices and terms on one run of bars, laid out as the portfolio's account reads them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.simulation.costs import LONG_EARLIER, NONE
from wfo_dist.simulation.market import BORROW, CLOSE, FEE_RATE, LOT, OPEN, PREVIOUS_CLOSE, Market
from wfo_dist.simulation.vectors import LANES
from wfo_dist.study.execution import ExecutionSettings

# `Prices.flags`. The two lowest bits say when an order fills, as `Market.timing` does, or that none can.
TIMING = NO_FILL = 3
HAS_BAR = 4
BARRED = 8  # Outside the universe: the position must go
ILLIQUID = 16  # Short of `min_volume`: a weight counts as 0
ENDS_SESSION = 32  # The instrument's own last bar of the session
TRADED_TODAY = 64  # On the market's last bar of a session in which the instrument had one
USUAL_TIMING = {"next_open": OPEN, "next_close": CLOSE, "close": PREVIOUS_CLOSE}
_ABSENT = np.empty((1, 0))
_LINE = 8  # Prices in a cache line


class Prices(NamedTuple):
    """Series are [0, symbol * stride + bar], which is how the exits read one instrument. Unneeded ones are empty."""

    close: Floats  # The latest, and 0 before the first
    open: Floats  # NaN where no order could fill at it
    usual: Floats  # What an order fills at. NaN where it cannot fill at the study's usual time
    high: Floats
    low: Floats
    has_extreme: Bools  # [low or high, place]
    atr: Floats  # As of the instrument's bar before, like `cap`
    cap: Floats
    roll_gap: Floats
    half_spread: Floats  # [open or close, 0, place]
    funding: Floats  # [long or short, 0, place]
    flags: Array
    stride: int
    costs: Floats  # [symbol, 0, column]
    fee_rates: Floats  # By symbol
    delisted_at: Ints  # By symbol: the bar after which it is worth its `last_prices`, or -1
    last_prices: Floats
    session: Ints  # Of each bar, and then the number of sessions
    next_event: Ints  # The first bar from each on with a roll, a delisting or a departure from the universe
    interest: Floats
    financed: float
    borrows: bool


class Listing(NamedTuple):
    """One instrument. `bars` has the place of each of its own among the market's, and `barred` is by session."""

    market: Market
    bars: Ints
    barred: Bools | None


def lay_out(
    listings: Iterable[Listing], count: int, session: Ints, settings: ExecutionSettings, with_exits: bool
) -> Prices:
    """Takes `count` instruments one at a time. `session` is that of each of the market's bars."""
    bars, usual_timing = len(session), USUAL_TIMING[settings.fill or "next_open"]
    # Marking reads up to LANES places beyond the last bar. With an odd number of cache lines, few collide.
    stride = ((bars + LANES) // _LINE + 1 | 1) * _LINE
    series = {"close": np.zeros((count, stride)), "open": np.full((count, stride), np.nan)}
    if usual_timing != OPEN:
        series["usual"] = np.full((count, stride), np.nan)
    with_range = with_exits or settings.slippage or any(own.slippage for own in settings.instruments.values())
    flags, costs = np.full((count, stride), NO_FILL, np.uint8), np.zeros((count, 1, LOT + 1))
    has_extreme = np.zeros((2, count, stride * with_exits), bool)
    delisted_at, last_prices, events = np.full(count, -1), np.zeros(count), np.zeros(bars + 1, bool)
    session_ends = np.flatnonzero(np.diff(session, append=-1))

    pairs: dict[str, Floats] = {}

    def row(name: str, symbol: int) -> Floats:
        if name not in series:
            series[name] = np.zeros((count, stride))
        return series[name][symbol]

    for symbol, (market, places, barred) in enumerate(listings):
        first, last, close = int(places[0]), int(places[-1]), market.close[0]
        is_whole = last - first + 1 == len(places)
        own = slice(first, last + 1) if is_whole else places
        closes = row("close", symbol)
        closes[first:last] = close[:-1] if is_whole else close[:-1].repeat(np.diff(places))
        closes[last:], row("open", symbol)[own] = close[-1], market.open[0]
        timing = _timing(market, places)
        if usual_timing != OPEN:
            prices = close if usual_timing == CLOSE else np.append(np.nan, close[:-1])
            row("usual", symbol)[own] = np.where(timing == usual_timing, prices, np.nan)
        if with_range:
            row("high", symbol)[own], row("low", symbol)[own] = market.high[0], market.low[0]
        if market.has_extreme.size:
            has_extreme[:, symbol, own] = market.has_extreme
        for name, known in (("atr", market.atr), ("cap", market.cap)):
            if known.size:
                row(name, symbol)[places[1:]] = known[0, :-1]
        for name, pair in (("half_spread", market.half_spread), ("funding", market.funding[:LONG_EARLIER])):
            if len(pair):
                pairs[name] = pairs[name] if name in pairs else np.zeros((2, count, stride))
                pairs[name][:, symbol, own] = pair[:, 0]
        if market.roll_gap.size:
            row("roll_gap", symbol)[own] = market.roll_gap[0]
            events[places[market.roll_gap[0] != 0]] = True

        marks = flags[symbol]
        if len(session_ends) == bars:
            marks[own] = timing | (HAS_BAR | ENDS_SESSION | TRADED_TODAY)
        else:
            marks[own] = timing | HAS_BAR
            marks[places[np.diff(market.session, append=-1) != 0]] |= ENDS_SESSION
            marks[session_ends[np.searchsorted(session_ends, places)]] |= TRADED_TODAY
        if market.exposure.size:
            marks[places[1:][np.isnan(market.exposure[0, :-1])]] |= ILLIQUID
        if barred is not None:
            outside = barred[session]
            marks[:bars][outside] |= BARRED
            events[1:bars] |= outside[1:] > outside[:-1]
        if market.delisted:
            delisted_at[symbol], last_prices[symbol], events[last] = last, market.mark[0, -1], True
        costs[symbol] = market.costs

    flat: dict[str, Floats] = {name: values.reshape(1, -1) for name, values in series.items()}
    flat |= {name: values.reshape(2, 1, -1) for name, values in pairs.items()}
    events[-1] = True
    return Prices(
        close=flat["close"],
        open=flat["open"],
        usual=flat.get("usual", flat["open"]),
        high=flat.get("high", flat["close"]),
        low=flat.get("low", flat["close"]),
        has_extreme=has_extreme.reshape(2, -1),
        atr=flat.get("atr", _ABSENT),
        cap=flat.get("cap", _ABSENT),
        roll_gap=flat.get("roll_gap", _ABSENT),
        half_spread=flat.get("half_spread", NONE),
        funding=flat.get("funding", NONE),
        flags=flags.reshape(-1),
        stride=stride,
        costs=costs,
        fee_rates=costs[:, 0, FEE_RATE].copy(),
        delisted_at=delisted_at,
        last_prices=last_prices,
        session=np.append(session, session[-1] + 1),
        next_event=np.flatnonzero(events)[np.cumsum(events) - events],
        interest=market.interest,
        financed=market.financed,
        borrows=bool(costs[:, 0, BORROW].any()),
    )


def _timing(market: Market, places: Ints) -> Array:
    """No order can have a close from before the bar that gave it, nor the old contract's after a roll."""
    timing = market.timing.astype(np.uint8)
    if (early := timing == PREVIOUS_CLOSE).any():
        stale = np.diff(places, prepend=-2) > 1
        late = early & (stale | (market.roll_gap[0] != 0) if market.roll_gap.size else stale)
        timing[late] = np.where(np.isnan(market.open[0, late]), CLOSE, OPEN)
    if market.final_bar:
        timing[-1] = NO_FILL
    return timing
