"""The one real account of several instruments, with every fill on record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Floats, Ints, Times
from wfo_dist.simulation.costs import LONG, SHORT
from wfo_dist.simulation.fills import (
    AMOUNT,
    CARRY,
    PRICE,
    RESIZE,
    RESIZE_IF_SMALLER,
    RUIN,
    SIGNAL,
)
from wfo_dist.simulation.market import BORROW
from wfo_dist.simulation.order_book import InstrumentOrders, Payments, order_book
from wfo_dist.simulation.record import BAR, COST, LEG, POSITION, REASON, UNITS
from wfo_dist.simulation.record import PRICE as PAID
from wfo_dist.simulation.shared_account import parts_of, run_shared
from wfo_dist.simulation.shares import AccountPlan

_NONE = np.empty(0)


class Filled(NamedTuple):
    """As in an `InstrumentPart`, but without the rows for carry."""

    fills: Floats
    times: Times
    too_dear: int
    quoted: Floats = _NONE


@dataclass(frozen=True, eq=False)
class InstrumentPart:
    """One instrument's part of the account."""

    fills: Floats  # Rows of LOG_COLUMNS, with the session in place of the bar
    times: Times  # Of the fills
    quoted: Floats  # Their prices before slippage. The last fills may have none
    profit: float  # After its costs, funding and borrowing fees, without interest, for an account that starts at 1
    position: Floats  # Units of each leg at the end
    too_dear: int  # Orders that could not afford one lot
    at_max_leverage: float  # The share of its orders that sizing by volatility would have made larger


@dataclass(frozen=True, eq=False)
class SharedRecord:
    """Series are by session of the calendar. The profits and the interest add up to `final_equity` less 1."""

    returns: Floats
    parts: Sequence[InstrumentPart]
    interest: float
    final_equity: float  # After a ruin it is zero, or the debt
    ruin: int | None  # The session
    limited: int  # The sessions on which `max_leverage` held it below its `target_volatility`
    instruments: Sequence[InstrumentOrders]
    holdings: Sequence[
        int
    ] = ()  # By instrument: under `max_positions`, the number of what is held at the end
    next_scale: float | None = None  # Under `target_volatility`, for the coming session
    scales: Floats | float = 1.0  # By session: what it multiplied the shares of a rule's instruments by

    @cached_property
    def equity(self) -> Floats:
        """At each close."""
        return np.cumprod(1 + self.returns, dtype=np.float64)

    @cached_property
    def equity_before(self) -> Floats:
        """At the close before each session."""
        return np.append(1.0, self.equity[:-1])

    def weights(self, instrument: int) -> Floats:
        """By [leg, session]: its value at the close over the account's equity."""
        values = values_held(self.instruments[instrument], self.parts[instrument].fills, len(self.returns))
        if self.equity.min() > 0:
            return np.divide(values, self.equity, out=values)
        return np.divide(values, self.equity, out=np.zeros(values.shape), where=self.equity > 0)

    @cached_property
    def exposures(self) -> Floats:
        """By [net or gross, session]: the weights added up, with and without their signs."""
        total = np.zeros((2, len(self.returns)))
        for instrument in range(len(self.parts)):
            for weights in self.weights(instrument):
                total[0] += weights
                total[1] += np.abs(weights)
        return total

    @cached_property
    def turnover(self) -> Floats:
        """The value traded in each session, over the equity at the close before."""
        traded, before = np.zeros(len(self.returns)), self.equity_before
        for part in self.parts:
            fills = part.fills
            traded += np.bincount(
                fills[:, BAR].astype(int), np.abs(fills[:, UNITS] * fills[:, PAID]), len(traded)
            )
        return np.divide(traded, before, out=traded, where=before > 0)


def shared_returns(
    plan: AccountPlan, instruments: Sequence[InstrumentOrders], start: int, members: Ints | None = None
) -> Floats:
    """Only the returns of `trade_together`, or of an account that just some of the `members` share."""
    book = order_book(list(instruments))
    return run_shared(plan, book, members=members, start=start, is_real=True).returns[0]


def excess_parts(plan: AccountPlan, instruments: Sequence[InstrumentOrders], start: int) -> Iterator[Floats]:
    """Each instrument's part of the account's excess returns. Each is overwritten by the next."""
    book = order_book(list(instruments))
    done = run_shared(plan, book, start=start, is_real=True, with_parts=True)
    return (parts[0] for parts, _ in parts_of(book, done))


def trade_together(plan: AccountPlan, instruments: Sequence[InstrumentOrders], start: int) -> SharedRecord:
    """Trade one cell's orders, listed with their times, from equity 1 at session `start`. A ruin is final."""
    book = order_book(list(instruments))
    done = run_shared(plan, book, start=start, is_real=True, with_log=True)
    log, filled = done.log.rows[: done.log.written[0]], []
    by_row = np.argsort(log[:, BAR], kind="stable")
    bounds = np.searchsorted(log[by_row, BAR], book.order_bounds)
    for place, own in enumerate(instruments):
        assert own.times is not None
        fills = log.take(by_row[bounds[place] : bounds[place + 1]], axis=0)
        rows = fills[:, BAR].astype(int) - book.order_bounds[place]
        fills[:, BAR] = own.orders.tags["when"][rows]
        quoted = own.orders.numbers[rows, PRICE, fills[:, LEG].astype(int)]
        filled.append(Filled(fills, own.times[rows], int(done.too_dear[place]), quoted))
    record = record_of(plan, instruments, filled, done.returns[0], float(done.interest[0]), done.limited)
    next_scale = float(done.scales[0, -1]) if done.scales.size else None
    scales = done.scales[0, : len(record.returns)] if done.scales.size else 1.0
    return replace(record, holdings=done.holdings[:, 0].tolist(), next_scale=next_scale, scales=scales)


def record_of(
    plan: AccountPlan,
    instruments: Sequence[InstrumentOrders],
    filled: Sequence[Filled],
    returns: Floats,
    interest: float,
    limited: int,
) -> SharedRecord:
    """Of an account that gave these fills and returns. Of the `instruments` it takes only their closes and terms."""
    ruin = int(returns.argmin()) if returns.min() == -1 else None
    end = len(returns) if ruin is None else ruin + 1
    parts = [
        _part(plan, own, its, end, ruin is not None) for own, its in zip(instruments, filled, strict=True)
    ]
    if interest:
        # So that the fills add up to the equity, it is one more row of the first instrument that has bars.
        place = next((place for place, own in enumerate(instruments) if len(own.closes)), 0)
        parts[place] = _with_carry(plan, instruments[place], parts[place], end, -interest)
    final = 1 + interest + sum(part.profit for part in parts)
    return SharedRecord(returns, parts, interest, float(final), ruin, limited, instruments)


def _part(
    plan: AccountPlan, own: InstrumentOrders, filled: Filled, end: int, is_ruined: bool
) -> InstrumentPart:
    """From the fills of the sessions before `end`."""
    (fills, times, too_dear, quoted), legs = filled, len(own.costs)
    position = np.array([np.append(0.0, fills[fills[:, LEG] == leg, POSITION])[-1] for leg in range(legs)])
    closes = last_close(own, end)
    profit = float(position @ closes - np.sum(fills[:, UNITS] * fills[:, PAID] + fills[:, COST]))
    fees = 0.0
    if own.costs[:, BORROW].any() and len(fills):
        has_bar = ~np.isnan(own.closes[: end - own.first, 0])
        shorts = np.minimum(values_held(own, fills, end)[:, own.first :][:, : len(has_bar)], 0) @ has_bar
        fees = -float(own.costs[:, BORROW] @ shorts)
    if own.payments is not None:
        fees += float(funding_after(own.payments, fills, times, end).sum())
    if is_ruined and position.any():
        held = np.flatnonzero(position)
        closing = np.array([[end - 1, leg, -position[leg], closes[leg], 0.0, RUIN, 0.0] for leg in held])
        fills, position = np.vstack([fills, closing]), np.zeros(legs)
        times = np.append(times, [_closing_time(plan, own, times, end - 1)] * len(held))
    part = InstrumentPart(
        fills, times, quoted, profit - fees, position, too_dear, _at_max_leverage(plan, own)
    )
    return _with_carry(plan, own, part, end, fees) if fees else part


def funding_after(payments: Payments, fills: Floats, times: Times, end: int) -> Floats:
    """By fill: what the position that it leaves pays, up to its leg's next fill or else the session `end`."""
    last, paid = payments.sessions.searchsorted(end), np.zeros(len(fills))
    # A fill comes before its bar's payment, and a ruin after it.
    before, through = (payments.times.searchsorted(times, side) for side in ("left", "right"))
    made = np.minimum(np.where(fills[:, REASON] == RUIN, through, before), last)
    for leg in range(payments.totals.shape[1]):
        own = fills[:, LEG] == leg
        each, units = np.diff(payments.totals[:, leg, np.append(made[own], last)]), fills[own, POSITION]
        paid[own] = np.abs(units) * np.where(units > 0, each[LONG], each[SHORT])
    return paid


def _with_carry(
    plan: AccountPlan, own: InstrumentOrders, part: InstrumentPart, end: int, cost: float
) -> InstrumentPart:
    closes = last_close(own, end)
    session = max(min(end, own.first + len(own.closes)) - 1, 0)
    row, time = (
        [session, 0, 0.0, closes[0], cost, CARRY, part.position[0]],
        _closing_time(plan, own, part.times, session),
    )
    return replace(part, fills=np.vstack([part.fills, row]), times=np.append(part.times, time))


def last_close(own: InstrumentOrders, end: int) -> Floats:
    for closes in own.closes[: max(end - own.first, 0)][::-1]:
        if not np.isnan(closes[0]):
            return np.asarray(closes)
    return np.zeros(len(own.costs))


def _closing_time(plan: AccountPlan, own: InstrumentOrders, times: Times, session: int) -> np.datetime64:
    """The bars' times are not kept, so a session is taken to end at the same time of day as the last one."""
    assert own.times is not None
    last = plan.calendar[min(own.first + len(own.closes), len(plan.calendar)) - 1]
    return np.append(times, own.times[-1] + (plan.calendar[session] - last)).max()


def values_held(own: InstrumentOrders, fills: Floats, sessions: int) -> Floats:
    """By [leg, session]: the units held at the close, times the latest close."""
    values = np.zeros((len(own.costs), sessions))
    if not len(own.closes) or own.first >= sessions:
        return values
    closes = own.closes[: sessions - own.first]
    if (missing := np.isnan(closes[:, 0])).any():
        closes = closes[np.maximum.accumulate(np.where(missing, 0, np.arange(len(closes))))]
    for leg, row in enumerate(values):
        its = fills if len(values) == 1 else fills[fills[:, LEG] == leg]
        edges = np.concatenate(([0], its[:, BAR].astype(int), [sessions]))
        row[:] = np.concatenate(([0.0], its[:, POSITION])).repeat(edges[1:] - edges[:-1])
        row[own.first : own.first + len(closes)] *= closes[:, leg]
        row[own.first + len(closes) :] *= closes[-1, leg]
    return values


def _at_max_leverage(plan: AccountPlan, own: InstrumentOrders) -> float:
    if plan.settings.sizing != "volatility":
        return 0.0
    numbers = own.orders.numbers[np.isin(own.orders.tags["reason"], (SIGNAL, RESIZE, RESIZE_IF_SMALLER))]
    leverage = np.abs(numbers[:, AMOUNT] * numbers[:, PRICE]).max(axis=1)
    return float(
        np.sum(leverage > plan.settings.max_leverage * (1 - 1e-9)) / max(np.count_nonzero(leverage), 1)
    )
