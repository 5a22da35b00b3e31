"""An instrument and its trading terms, laid out as the account reads them."""

from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Days, Floats, Ints
from wfo_dist.data.bars import PAID
from wfo_dist.data.instrument import Instrument
from wfo_dist.indicators import atr, realised_volatility, sma
from wfo_dist.indicators.decorators import frozen
from wfo_dist.simulation.costs import funding, half_spreads
from wfo_dist.simulation.features import Feature, as_bits, features_of
from wfo_dist.simulation.vectors import BURST
from wfo_dist.study.execution import ExecutionSettings

# When an order fills: the close before the bar, the bar's open, or its close.
PREVIOUS_CLOSE, OPEN, CLOSE = range(3)
# Columns of `Market.costs`. Positions are multiples of a LOT of units, unless it is 0.
FEE_RATE, UNIT_FEE, RANGE_SLIP, FIXED_SLIP, BORROW, MAKER_RATE, MIN_FEE, LOT = range(8)
REACH = BURST  # Bars that the search for an exit can skip at once
_COPIES_IN_A_ROW = 5
_LONGEST_USUAL_GAP = 7  # Sessions: a weekly instrument among ones that trade every day
_ABSENT = np.empty((0, 0))


class Market(NamedTuple):
    """Prices are [leg, bar]; an array that the study does not need is empty.

    A unit is one point of price, so a contract is `multiplier` units. Sessions count from the
    instrument's first, along the study's calendar.
    """

    open: Floats  # NaN where no order could fill at it
    high: Floats  # Just the close, like `low`, unless an exit or a cost depends on it
    low: Floats
    close: Floats
    mark: Floats  # The close, with any delisting return
    exposure: Floats  # Per unit of target, as known at the bar's close: equity's share, or units per equity
    cap: Floats  # The most units that may be held, as known at the bar's close
    atr: Floats
    reach: Floats  # [bar, 2]: the lowest low and highest high of REACH bars from here, to search for exits by
    has_extreme: Bools  # [low or high, bar]: whether the data really gives it. Empty without stops
    roll_gap: Floats
    costs: Floats  # [leg, column]
    half_spread: Floats  # [open or close, leg, bar]
    funding: Floats  # [kind, leg, bar], for each unit held
    timing: Array  # By bar: when an order fills
    session: Ints  # Of each bar
    last_bar: Ints  # At or before each session
    days: Ints  # The sessions' dates
    origin: int  # The number of its first session in the study's calendar
    final_bar: bool  # The last bar stands for a delisting, and takes no order
    delisted: bool
    resize: int  # The period, for an account that trades it alone
    band: float
    reentry: int  # As `ExecutionSettings.reentry_code`
    has_places: bool  # The shared account has `max_positions`
    interest: Floats  # By session of the study's whole calendar. Empty if there is none
    financed: float  # 1 if a position is paid for; 0 for futures, which leave the equity earning interest
    by_value: bool  # Positions are shares of equity. Otherwise `exposure` gives their units
    accrues: bool  # There is interest, funding or a borrowing fee
    dense: bool  # Every session has exactly one bar
    intraday: bool  # Some session has several
    fee_only: bool  # A trade has no cost but the fee rate
    features: int  # A bit for each `Feature` that it uses, whatever the cell


def build_market(
    instrument: Instrument,
    calendar: Days,
    settings: ExecutionSettings,
    sessions_per_year: float,
    *,
    rates: Floats | None = None,
    origin: int = 0,
    futures: bool = False,
    final_bar: bool = False,
    delisting_return: float | None = None,
    with_atr: bool = False,
    with_stops: bool = False,
    with_orders: bool = False,
) -> Market:
    """`calendar` runs from the instrument's first session, which is number `origin`, to the last one wanted.

    A delisting is either a `final_bar` at the delisted price, or a `delisting_return` on the last real bar.
    `rates` are `Job.rates`, without which only a constant `risk_free` is paid.
    """
    legs, with_stops = instrument.legs or (instrument,), with_stops or with_orders
    terms = [settings.for_symbol(leg.symbol) for leg in legs]

    def column(name: str, absent: float = np.nan) -> Floats:
        return _by_leg(
            [leg.columns[name] if name in leg.columns else np.full(len(leg), absent) for leg in legs]
        )

    close, opens = column("close"), _by_leg([leg.fill_open for leg in legs])
    high = low = mark = close
    if with_atr or with_stops or settings.sizing == "atr" or any(leg.slippage for leg in terms):
        high = frozen(np.fmax(np.fmax(column("high"), close), opens))
        low = frozen(np.fmin(np.fmin(column("low"), close), opens))
    roll_gap = column("roll_gap", 0.0).copy() if any("roll_gap" in leg.columns for leg in legs) else _ABSENT
    if delisting_return:
        mark = frozen(np.hstack([close[:, :-1], close[:, -1:] * (1 + delisting_return)]))
    session, last_bar = _number_sessions(instrument.session, calendar)
    dense = session is last_bar
    intraday = not dense and bool((session[1:] == session[:-1]).any())

    ranges = exposure = cap = _ABSENT
    if with_atr or settings.sizing == "atr":
        shift = np.cumsum(roll_gap, axis=1) if roll_gap.size else 0.0
        gapless = zip(high - shift, low - shift, close - shift, strict=True)
        ranges = np.array([atr(*prices, settings.atr_bars) for prices in gapless])
    with np.errstate(divide="ignore", invalid="ignore"):
        if settings.sizing == "atr":
            exposure = np.where(ranges > 1e-12 * np.abs(close), 1 / ranges, np.nan)
        elif settings.sizing == "volatility":
            volatility = _yearly_volatility(instrument, session, settings.volatility_bars, sessions_per_year)
            exposure = np.where(volatility > 1e-12, 1 / volatility, np.nan)
    if settings.min_volume or settings.max_volume_share:
        volume = np.array([sma(row, settings.volume_bars) for row in np.nan_to_num(column("volume"))])
        exposure = np.where(volume >= settings.min_volume, exposure if exposure.size else 1.0, np.nan)
        if settings.max_volume_share and settings.capital:
            multiplier = np.array([[leg.multiplier] for leg in terms])
            cap = np.nan_to_num(volume) * multiplier * settings.max_volume_share / settings.capital

    costs = np.array([_costs(leg, sessions_per_year) for leg in terms])
    if rates is None:
        yearly = settings.risk_free if isinstance(settings.risk_free, float) else 0.0
        rates = np.full(origin + len(calendar) + 1, yearly / sessions_per_year)
    in_data = {
        Feature.ROLLS: roll_gap.size,
        Feature.ROLLS_WITHIN_SESSIONS: roll_gap.size and intraday,
        Feature.ROLLS_THAT_DELAY_FILLS: roll_gap.size and settings.fill == "close",
        Feature.RESIZING: settings.resize_code(shared=False),
        Feature.ORDERS: with_orders,
        Feature.LEGS: len(legs) > 1,
        Feature.INTRADAY: intraday,
        Feature.INTEREST_ON_FUTURES: futures and settings.risk_free,
        Feature.BARS_BEYOND_CALENDAR: session[-1] >= len(last_bar),
    }
    features = {feature for feature, used in in_data.items() if used}.union(*map(features_of, terms))
    delisted = final_bar or delisting_return is not None
    return Market(
        open=opens,
        high=high,
        low=low,
        close=close,
        mark=mark,
        exposure=exposure,
        cap=cap,
        atr=ranges,
        reach=_reach(low[0], high[0]) if with_stops else _ABSENT,
        has_extreme=_has_extreme(legs[0]) if with_stops or with_atr else np.empty((2, 0), bool),
        roll_gap=roll_gap,
        costs=costs,
        half_spread=half_spreads(legs, terms),
        funding=funding(legs, terms, sessions_per_year, delisted),
        timing=_timing(settings.fill, np.asarray(np.isnan(opens).any(axis=0)), session),
        session=session,
        last_bar=last_bar,
        days=np.array(calendar.view(np.int64)),
        origin=int(origin),
        final_bar=final_bar,
        delisted=delisted,
        resize=settings.resize_code(shared=False),
        band=float(settings.band),
        reentry=settings.reentry_code(),
        has_places=settings.max_positions is not None,
        interest=np.array(rates if settings.risk_free else ()),
        financed=0.0 if futures else 1.0,
        by_value=settings.sizing != "atr",
        accrues=not features.isdisjoint({Feature.INTEREST, Feature.BORROWING, Feature.FUNDING}),
        dense=dense,
        intraday=intraday,
        fee_only=features.isdisjoint({Feature.EXTRA_COSTS, Feature.MAKER_FEES, Feature.MINIMUM_FEES}),
        features=as_bits(features),
    )


def fill_prices(market: Market) -> Floats:
    """By [leg, bar]: the price at which an order for that bar fills, unless a roll or a session's end moves it."""
    if (market.timing == OPEN).all():
        return market.open
    prices = np.where(market.timing == OPEN, market.open, market.close)
    np.copyto(prices[:, 1:], market.close[:, :-1], where=market.timing[1:] == PREVIOUS_CLOSE)
    return frozen(prices)


def can_sell_for_nothing(market: Market) -> bool:
    """Whether the costs of selling the first leg could ever take all of its price."""
    costs = market.costs[0]
    slip = costs[FIXED_SLIP] + market.half_spread.max(initial=0)
    return bool((market.low[0].min() - slip) * (1 - costs[FEE_RATE]) <= costs[UNIT_FEE])


def tradable(market: Market) -> Bools | None:
    """The bars whose targets can be sized and have the volume, if any may not."""
    return np.asarray(~np.isnan(market.exposure).any(axis=0)) if market.exposure.size else None


def without_roll_gaps(instrument: Instrument) -> Instrument:
    """The bars that a strategy sees: each new contract scaled to continue the old one's prices.

    Scaling forward uses no later roll, and keeps percentage moves true.
    """
    columns = {name: values for name, values in instrument.columns.items() if not name.endswith(PAID)}
    if (gap := columns.get("roll_gap")) is not None:
        factor = roll_factors(columns["close"], gap)
        columns["traded_close"] = columns["close"]
        for name in {"open", "high", "low", "close"} & columns.keys():
            columns[name] = columns[name] * factor
            columns[name].flags.writeable = False
    legs = tuple(without_roll_gaps(leg) for leg in instrument.legs)
    return Instrument(
        instrument.symbol, instrument.time, instrument.session, columns, instrument.fill_open, legs
    )


def roll_factors(close: Floats, gap: Floats) -> Floats:
    """By bar: the prices that a strategy sees, over those that were traded."""
    before = np.append(np.nan, close[:-1])
    usable = (gap != 0) & (before > 0) & (before + gap > 0)
    return np.cumprod(np.divide(before, before + gap, out=np.ones(len(gap)), where=usable))


def _number_sessions(of_bar: Days, calendar: Days) -> tuple[Ints, Ints]:
    """Each bar's session, and each session's last bar. With a bar a session, they are one array."""
    days, wanted = of_bar.view(np.int64), calendar.view(np.int64)  # Integers compare faster.
    if np.array_equal(wanted, days):
        numbers = np.arange(len(calendar))
        return numbers, numbers
    firsts = np.append(0, np.flatnonzero(days[1:] != days[:-1]) + 1)
    session = np.searchsorted(wanted, days[firsts]).repeat(np.diff(firsts, append=len(days)))
    return session, np.append(firsts, len(days))[np.searchsorted(days[firsts], wanted, "right")] - 1


def _by_leg(rows: list[Floats]) -> Floats:
    return frozen(np.array(rows) if len(rows) > 1 else rows[0][None])


def _yearly_volatility(instrument: Instrument, session: Ints, bars: int, sessions_per_year: float) -> Floats:
    seen = without_roll_gaps(instrument)
    per_bar = np.array([realised_volatility(leg.columns["close"], bars) for leg in seen.legs or (seen,)])
    # Its bars in one of the study's sessions, from those already complete. A five-day market in a seven-day study
    # has fewer than one. A long halt says nothing about the pace.
    starts = np.flatnonzero(np.diff(session, prepend=-1))
    passed = np.cumsum(np.minimum(np.diff(session[starts], prepend=0), _LONGEST_USUAL_GAP))
    pace = (starts / passed).repeat(np.diff(starts, append=len(session)))
    return per_bar * np.sqrt(pace * sessions_per_year)


def _reach(low: Floats, high: Floats) -> Floats:
    low, high = low.copy(), high.copy()
    for shift in 2 ** np.arange(REACH.bit_length() - 1):
        low[:-shift], high[:-shift] = (
            np.minimum(low[:-shift], low[shift:]),
            np.maximum(high[:-shift], high[shift:]),
        )
    return np.column_stack([low, high])


def _has_extreme(bars: Instrument) -> Bools:
    """By [low or high, bar]: whether it is there, and is more than a copy of the open or the close.

    A real bar can run straight from its open to its close, so such bars count as copies only in a run. A range
    around an open that never traded hides the gap before it, so it does not count either.
    """
    close = bars.columns["close"]
    opens, high, low = (bars.columns.get(name, close * np.nan) for name in ("open", "high", "low"))
    top, bottom = np.fmax(opens, close), np.fmin(opens, close)
    has_wick = (high > top) | (low < bottom)
    straight = np.cumsum(~has_wick & (top > bottom))
    in_a_row: Ints = straight - np.maximum.accumulate(straight * has_wick)
    copied = (in_a_row >= _COPIES_IN_A_ROW) | (high == low) | (np.isnan(bars.fill_open) & (np.abs(opens) > 0))
    return np.array([~(copied | np.isnan(low)), ~(copied | np.isnan(high))])


def _costs(terms: ExecutionSettings, sessions_per_year: float) -> tuple[float, ...]:
    return (
        terms.cost_bps / 10_000,
        terms.cost_per_unit / terms.multiplier,
        terms.slippage,
        terms.slippage_ticks * (terms.tick or 0.0),
        terms.borrow_rate / sessions_per_year,
        (terms.cost_bps if terms.maker_bps is None else terms.maker_bps) / 10_000,
        terms.min_commission / (terms.capital or 1),
        terms.lot * terms.multiplier / terms.capital if terms.whole_units and terms.capital else 0.0,
    )


def _timing(fill: str | None, no_open: Array, session: Ints) -> Array:
    if fill == "next_close":
        return np.full(len(session), CLOSE, np.int8)
    timing = np.full(len(session), OPEN, np.int8)
    timing[no_open] = CLOSE
    if fill == "close":
        timing[np.diff(session, prepend=0) <= 1] = PREVIOUS_CLOSE
    return timing
