"""What the account will do on the coming bar, for each unit of its equity. Prices are those that are traded."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wfo_dist import order_rows
from wfo_dist.arrays import Floats
from wfo_dist.data.adjustments import TRADED_CLOSE
from wfo_dist.job import Job
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.simulation import fills
from wfo_dist.simulation.costs import AT_CLOSE
from wfo_dist.simulation.market import FEE_RATE, MAKER_RATE, MIN_FEE, UNIT_FEE, roll_factors, tradable
from wfo_dist.simulation.order_book import InstrumentOrders
from wfo_dist.simulation.schedule import NEW_MEMBER, NEW_PERIOD, period_starts
from wfo_dist.simulation.shared_record import SharedRecord
from wfo_dist.simulation.shares import AccountPlan

_ORDERS = {
    "buy": order_rows.BUY,
    "short": order_rows.SHORT,
    "sell": order_rows.SELL,
    "cover": order_rows.COVER,
}


class Holding(NamedTuple):
    """A short's levels are negated, as in the account. Its side is 0 if there is none."""

    side: float = 0.0
    entries: float = 0.0
    stop: float = -np.inf
    profit: float = np.inf
    deadline: float = np.inf  # A bar


@dataclass(frozen=True, eq=False)
class LastBar:
    """What a worker knows of an instrument at its last close, without the account. Arrays are by leg."""

    targets: Floats  # To hold on the coming bar. For a rule that gives Orders, what it holds now
    changes: Floats  # 1 where that takes an order
    slots: (
        Floats | None
    )  # The last bar's Orders, in the account's prices. None for targets, or if it must go flat
    params: Floats
    rebalances: bool | None  # None where the account's `resize` decides
    holdings: Mapping[int, Holding]  # By number under `max_positions`. Otherwise the only one is number 0
    bars: int
    closes: Floats
    half_spreads: Floats
    to_traded: Floats  # The traded close over the account's, which may be adjusted
    exposure: Floats | None
    most_units: Floats
    atr: float


class Order(NamedTuple):
    purpose: str  # "entry", "add", "reversal", "exit", "resize" or "target"
    type: str  # "market", "stop" or "limit"
    price: float | None
    units: float  # Held after it. For an add, what it adds
    # What an entry's levels will be, if it fills at its price or, at the market, at the last close.
    stop_loss: float | None = None
    take_profit: float | None = None
    exit_after_bars: int | None = None


class Coming(NamedTuple):
    """Of one leg. A unit is one point of its price."""

    symbol: str
    multiplier: float
    lot: float
    tick: float | None
    target: float = 0.0
    close: float | None = None
    held: float = 0.0  # Units
    most_units: float = np.inf  # Whatever the equity
    equity: float = 1.0  # The simulation's, in money
    orders: Sequence[Order] = ()
    stop_loss: float | None = None
    take_profit: float | None = None
    exit_after_bars: int | None = None  # 1 is at the coming bar's close
    flat_at_close: bool = False

    @property
    def units(self) -> float:
        """To hold once the market orders have filled."""
        units = self.held
        for order in self.orders:
            if order.type == "market":
                units = units * (order.purpose == "add") + order.units
        return units

    def capped(self, units: float, equity: float | None = None) -> float:
        """Within `max_volume_share`. That acts at an order, so what is simply kept may exceed today's cap."""
        most = max(self.most_units, abs(self.held) * self.equity) if units == self.held else self.most_units
        return math.copysign(min(abs(units), most / (equity or self.equity)), units)

    @property
    def exits(self) -> dict[str, Any]:
        """The levels and the timed exit of what is held by then."""
        source: Any = self
        for order in self.orders:
            source = (
                order if order.type == "market" and order.purpose in ("entry", "reversal", "exit") else source
            )
        return {name: getattr(source, name) for name in ("stop_loss", "take_profit", "exit_after_bars")}


def last_bar(
    loaded: LoadedInstrument, wanted: Floats, params: Floats | None, listed: InstrumentOrders
) -> LastBar:
    """From the last bar's targets or orders. Without `params`, no cell is followed on the coming bar."""
    job, member, market, last = loaded.job, loaded.member, loaded.market, listed.last
    bars, allowed, flat = len(market.session), tradable(market), np.zeros(len(market.close))
    is_out = params is None or market.delisted or not (member.listed is None or member.listed[-1])
    params = np.zeros(fills.MAX_LEVERAGE + 1) if params is None else params
    may_trade, sides = not is_out and (allowed is None or allowed[-1]), np.array(last.sides)
    starts = period_starts(job.panel.days.view(np.int64), 0, int(params[fills.REBALANCE]))
    rebalances = not len(listed.closes) or starts[member.origin + market.session[-1] + 1 :].any()
    slots, acted_on, changes = None, np.array(last.acted_on), flat
    if job.gives_orders:
        targets, changes = (acted_on, flat) if may_trade else (flat, flat + 1)
        if may_trade:
            slots = wanted.copy()
            if market.roll_gap.size:
                slots[: order_rows.PRIORITY] /= roll_factors(market.close[0], market.roll_gap[0])[-1]
    elif is_out:
        targets, changes = flat, flat + 1
    elif params[fills.REBALANCE] and not rebalances:
        targets = acted_on / params[fills.SIZE] * np.abs(sides) + 0.0
    else:
        targets = wanted * may_trade
        if last.pause.until:
            keeps_sign = np.array_equal(np.sign(targets), np.sign(acted_on))
            waits = last.pause.until > bars and (keeps_sign or last.pause.is_strict)
            targets, acted_on = flat if waits else targets, flat
        changes = targets * params[fills.SIZE] != acted_on
        targets = np.where(changes | (sides != 0), targets, 0.0)

    exits = last.exits
    holdings = {0: Holding(exits.side, last.entries, exits.stop, exits.profit, exits.deadline)}
    legs = loaded.instrument.legs or (loaded.instrument,)
    closes = market.close[:, -1].copy()
    traded = np.array([leg.columns.get(TRADED_CLOSE, leg.columns["close"])[-1] for leg in legs])
    return LastBar(
        targets=targets,
        changes=changes,
        slots=slots,
        params=params,
        rebalances=bool(rebalances) if params[fills.REBALANCE] else None,
        holdings=holdings | {int(state[-1]): Holding(*state[:5]) for state in listed.open_holdings.tolist()},
        bars=bars,
        closes=closes,
        half_spreads=market.half_spread[AT_CLOSE, :, -1] if len(market.half_spread) else flat,
        to_traded=np.divide(traded, closes, out=np.ones(len(closes)), where=closes * traded > 0),
        exposure=market.exposure[:, -1].copy() if market.exposure.size else None,
        most_units=market.cap[:, -1].copy() if market.cap.size else flat + np.inf,
        atr=float(market.atr[0, -1]) if market.atr.size else np.nan,
    )


def coming_by_symbol(
    job: Job, plan: AccountPlan, shared: SharedRecord, last_bars: list[LastBar]
) -> dict[str, list[Coming]]:
    """By leg, for every instrument of the study. `last_bars` are as the plan's symbols."""
    found = {
        symbol: [_idle(job, leg) for leg in each.entry.legs or (symbol,)]
        for symbol, each in job.members.items()
    }
    if shared.ruin is not None:
        return found
    plan = plan.with_coming(job.panel.days, [job.members[symbol].live[-1] for symbol in plan.symbols])
    group, shares = plan.shares(np.arange(len(plan.symbols)))
    numbers = shared.holdings or [0] * len(last_bars)
    holdings = [own.holdings[number] for own, number in zip(last_bars, numbers, strict=True)]
    placed = _placed(plan.settings.max_positions, last_bars, holdings)
    for place, (symbol, own, holding) in enumerate(zip(plan.symbols, last_bars, holdings, strict=True)):
        since = int(job.members[symbol].own[-1])
        due, share = np.bitwise_or.reduce(plan.resizes[since + 1 :]), shares[-1, group[place]]
        share = 1.0 if job.is_portfolio_strategy else share
        resizes = bool(due & NEW_PERIOD or (due & NEW_MEMBER and share < shares[since, group[place]]))
        sizer = _Sizer(
            job,
            own,
            shared.instruments[place].costs,
            share,
            shared.next_scale,
            shared.parts[place].position,
            shared.final_equity,
        )
        resizes = resizes if own.rebalances is None else own.rebalances
        found[symbol] = list(_legs(found[symbol], sizer, own, holding, resizes, place in placed))
    return found


def _idle(job: Job, symbol: str) -> Coming:
    terms = job.study.execution.for_symbol(symbol)
    return Coming(symbol, terms.multiplier, terms.lot, terms.tick)


def _placed(places: int | None, last_bars: list[LastBar], holdings: list[Holding]) -> set[int]:
    """The instruments whose entry orders are given."""
    if places is None:
        return set(range(len(holdings)))
    held = {place for place, holding in enumerate(holdings) if holding.side}
    asking = {
        place: -np.nan_to_num(own.slots[order_rows.PRIORITY], nan=-np.inf)
        for place, own in enumerate(last_bars)
        if place not in held and own.slots is not None and not np.isnan(own.slots[: order_rows.SELL]).all()
    }
    return held | set(sorted(asking, key=asking.__getitem__)[: places - len(held)])


class _Sizer:
    """Sizes an instrument's orders as the account will, but at the prices known tonight."""

    def __init__(
        self,
        job: Job,
        own: LastBar,
        costs: Floats,
        share: float,
        scale: float | None,
        units: Floats,
        equity: float,
    ) -> None:
        self.settings, self.equity, self._own, self._costs = job.study.execution, equity, own, costs
        self.bands_changes = job.is_portfolio_strategy  # A rule's new target trades whatever the band.
        self._least = costs[:, MIN_FEE] / equity if equity > 0 else units * 0
        self._share, self._scale, self.held = share, scale, units / equity if equity > 0 else units * 0

    def per_equity(self, targets: Floats, prices: Floats) -> Floats:
        own, most = self._own, self._own.params[fills.MAX_LEVERAGE]
        wanted = targets * own.params[fills.SIZE]
        if own.exposure is not None:
            wanted = np.clip(np.nan_to_num(wanted * own.exposure), -most, most)
        return np.divide(wanted, prices, out=wanted, where=(wanted != 0) & (self.settings.sizing != "atr"))

    def units(self, per_equity: Floats, prices: Floats, replaced: Floats, is_maker: bool = False) -> Floats:
        """With its share of the account, and after the spread and the commission."""
        if self._scale is not None and (gross := np.abs(per_equity * prices).sum()):
            per_equity = per_equity * min(self._scale, self.settings.max_leverage / gross)
        wanted = per_equity * self._share
        ways, half = np.sign(wanted - replaced), self._own.half_spreads
        rates = np.maximum(self._costs[:, MAKER_RATE if is_maker else FEE_RATE], 0)
        fees = rates * np.abs(prices + ways * half) + self._costs[:, UNIT_FEE]
        is_least = (fees * np.abs(wanted - replaced) < self._least) & (ways != 0)
        costs = (np.where(is_least, 0, fees) + half) * ways
        return wanted * (1 + costs @ replaced - self._least @ is_least) / (1 + costs @ wanted)


def _legs(
    idle: list[Coming], sizer: _Sizer, own: LastBar, holding: Holding, resizes: bool, is_placed: bool
) -> Iterator[Coming]:
    held, has_orders = sizer.held, own.slots is not None
    targets = np.array([holding.side * holding.entries]) if has_orders else own.targets
    given = list(_given(sizer, own, holding)) if has_orders and is_placed else []
    at_market = {order.purpose: order for order in given if order.type == "market"}
    if (
        "reversal" in at_market or "exit" in at_market
    ):  # These leave no position to add to, or to close again.
        void = ("add", "exit") if "reversal" in at_market else ("add",)
        given = [order for order in given if order.purpose not in void]
    for order in given:
        if order.type == "market":
            targets = targets * (order.purpose == "add") + np.sign(order.units)
    wanted, added = held, sum(order.units for order in given if order[:2] == ("add", "market"))
    if resizes or own.changes.any():
        wanted = sizer.units(sizer.per_equity(targets, own.closes), own.closes, held)
    for leg, to_traded in enumerate(own.to_traded.tolist()):
        orders, after = [], float(wanted[leg])
        capped = math.copysign(min(abs(after), own.most_units[leg] / sizer.equity), after)
        is_outside = abs(capped - held[leg] - added) > max(sizer.settings.band, 1e-12) * abs(capped)
        if own.changes[leg] and (is_outside if sizer.bands_changes else after or held[leg]):
            purpose = "exit" if not after else "entry" if not held[leg] else "target"
            purpose = "reversal" if after * held[leg] < 0 else purpose
            levels = _levels(own, np.sign(after), own.closes[leg]) if purpose in ("entry", "reversal") else ()
            orders = [Order(purpose, "market", None, after, *levels)]
        elif resizes and at_market.keys() <= {"add"} and is_outside:
            orders = [Order("resize", "market", None, after - added)]
        stop, profit, bars_left = _levels_of(own, holding)
        orders += given
        if sizer.settings.fill == "next_close":
            orders = [_at_the_close(order, stop, profit) for order in orders]
        yield idle[leg]._replace(
            target=float(targets[leg]),
            close=float(own.closes[leg] * to_traded),
            held=float(held[leg] / to_traded),
            most_units=float(own.most_units[leg] / to_traded * (sizer.settings.capital or 1)),
            equity=sizer.equity * (sizer.settings.capital or 1),
            orders=[_as_traded(order, to_traded) for order in orders],
            stop_loss=_times(stop, to_traded),
            take_profit=_times(profit, to_traded),
            exit_after_bars=bars_left,
            flat_at_close=bool(own.params[fills.FLAT_AT_CLOSE]),
        )


def _at_the_close(order: Order, stop: float | None, profit: float | None) -> Order:
    """A market order fills as the coming bar ends. Until then the old levels work, and its own bars start later."""
    if order.type != "market":
        return order
    if order.purpose in ("exit", "reversal"):
        order = order._replace(stop_loss=stop, take_profit=profit)
    return order._replace(exit_after_bars=order.exit_after_bars and order.exit_after_bars + 1)


def _given(sizer: _Sizer, own: LastBar, holding: Holding) -> Iterator[Order]:
    """Those of a rule's Orders that will work, by the position."""
    assert own.slots is not None
    for name, slot in _ORDERS.items():
        stop, limit = own.slots[slot : slot + 2].tolist()
        if np.isnan(stop) and np.isnan(limit):
            continue
        kind = "limit" if np.isnan(stop) else "market" if stop == order_rows.AT_MARKET else "stop"
        price = None if kind == "market" else limit if kind == "limit" else stop
        at, side = (
            own.closes if price is None else np.array([price]),
            1.0 if name in ("buy", "sell") else -1.0,
        )
        if name in ("sell", "cover"):
            yield from [Order("exit", kind, price, 0.0)] if side == holding.side else ()
        elif side != holding.side:
            units = sizer.units(sizer.per_equity(np.array([side]), at), at, sizer.held, kind == "limit")
            purpose = "reversal" if holding.side else "entry"
            yield Order(purpose, kind, price, float(units[0]), *_levels(own, side, at[0]))
        elif holding.entries <= own.params[fills.MAX_ADDS]:
            before, after = (
                sizer.per_equity(np.array([side * n]), at) for n in (holding.entries, holding.entries + 1)
            )
            yield Order(
                "add", kind, price, float(sizer.units(after - before, at, 0 * at, kind == "limit")[0])
            )


def _levels(own: LastBar, side: float, price: float) -> tuple[float | None, float | None, int | None]:
    """Those that an entry at this price would set."""
    params, entry = own.params, side * price
    stops = [params[fills.STOP_LOSS] * abs(price), params[fills.TRAILING_STOP] * abs(price)]
    stops += [params[fills.ATR_STOP] * own.atr, params[fills.ATR_TRAILING_STOP] * own.atr]
    profits = [params[fills.TAKE_PROFIT] * abs(price), params[fills.ATR_TAKE_PROFIT] * own.atr]
    stop = entry - min((away for away in stops if away > 0), default=np.inf)
    profit = entry + min((away for away in profits if away > 0), default=np.inf)
    if own.slots is not None:
        stop = np.fmax(stop, side * own.slots[order_rows.STOP_LEVEL + (side < 0)])
        profit = np.fmin(profit, side * own.slots[order_rows.PROFIT_LEVEL + (side < 0)])
    return _price(side * stop), _price(side * profit), int(params[fills.MAX_BARS]) or None


def _levels_of(own: LastBar, holding: Holding) -> tuple[float | None, float | None, int | None]:
    if not holding.side:
        return None, None, None
    bars_left = int(holding.deadline) - own.bars + 1 if holding.deadline < fills.NO_DEADLINE else None
    return _price(holding.side * holding.stop), _price(holding.side * holding.profit), bars_left


def _price(level: float) -> float | None:
    return float(level) if np.isfinite(level) else None


def _times(price: float | None, factor: float) -> float | None:
    return None if price is None else price * factor


def _as_traded(order: Order, factor: float) -> Order:
    prices = {name: _times(getattr(order, name), factor) for name in ("price", "stop_loss", "take_profit")}
    return order._replace(units=order.units / factor, **prices)  # type: ignore[arg-type]
